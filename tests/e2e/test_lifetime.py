# SPDX-License-Identifier: MIT
"""However a client goes, nothing stays behind; and one socket has one daemon."""
import os
import pathlib
import signal
import subprocess

import pytest

import pages
import rig


def is_gone(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_bytes().rsplit(b")", 1)[1].split()[0] == b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("how", ["ctrl-c", "closed pipe", "killed"])
def test_a_client_that_goes_leaves_nothing_behind(daemon, tools, scratch, how):
    def settled():
        return not pages.holdings(daemon) - before

    before = pages.holdings(daemon)
    with open(scratch / "touched", "wb") as log:
        client = daemon.spawn("dsctl", "record", "--", tools["pages"], "chains", user=rig.NOBODY,
                              stderr=log, start_new_session=True)
    lines = [client.stdout.readline() for _ in range(200)]
    pid = next(item["pid"] for item in rig.parse(b"".join(lines)) if item["type"] == "sample")
    assert pages.holdings(daemon)["perf_event"] > 0

    if how == "ctrl-c":
        os.killpg(client.pid, signal.SIGINT)
        rig.check_balance(rig.parse(b"".join(lines) + client.stdout.read()))
    elif how == "closed pipe":
        client.stdout.close()
    else:
        client.kill()
    client.wait(rig.TIMEOUT)

    rig.wait_for(lambda: is_gone(pid), "the command's end")
    rig.wait_for(settled, "the daemon to let go")
    assert daemon.call("session.status")["sessions"] == []


def test_a_silent_watcher_that_hangs_up_is_noticed(daemon):
    daemon.call("session.start", name="s", pid=pages.Server(daemon).pid)
    daemon.stream("session.watch", name="s").close()
    rig.wait_for(lambda: daemon.call("session.status")["sessions"][0]["watchers"] == 0, "that")


def second(daemon, *args):
    return subprocess.run([daemon.tools["dsd"], "--config", daemon.config, *args], text=True,
                          capture_output=True, timeout=rig.TIMEOUT)


def test_a_second_daemon_refuses_the_socket_and_the_state(daemon):
    run = second(daemon, "--socket", daemon.socket)
    assert run.returncode == 1 and "already running" in run.stderr
    run = second(daemon, "--socket", daemon.folder / "other",
                 "--state-dir", daemon.folder / "state")
    assert run.returncode == 1 and "--state-dir" in run.stderr
    assert daemon.call("daemon.info")["pid"] == daemon.process.pid


def test_a_dead_daemons_socket_is_taken_over_but_no_other_file(daemon):
    daemon.stop(signal.SIGKILL)
    assert daemon.socket.exists()
    daemon.start()
    daemon.stop()
    assert not daemon.socket.exists()

    daemon.socket.write_text("precious")
    run = second(daemon, "--socket", daemon.socket)
    assert run.returncode == 1 and "no socket" in run.stderr
    assert daemon.socket.read_text() == "precious"


def test_a_missing_daemon_is_a_clear_error(tools, scratch):
    run = tools.dsctl("--socket", scratch / "none", "record", "--", "touch", scratch / "ran",
                      check=False)
    assert run.returncode == 1 and b"none" in run.stderr and b"systemctl start dsd" in run.stderr
    assert not (scratch / "ran").exists()
