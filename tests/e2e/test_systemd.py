# SPDX-License-Identifier: MIT
"""What can be shown of the service without systemd as PID 1. The rest is in the vm suite."""
import os
import pathlib
import queue
import re
import resource
import shutil
import signal
import socket
import subprocess
import threading
import time
import types

import pytest

import rig
from scraping import METRICS, Page, fetch, port_of

UNITS = [rig.BUILD / "systemd/dsd.service", rig.BUILD / "systemd/dsd-kmod.service",
         rig.SOURCE / "systemd/dsd.socket"]


@pytest.fixture
def datagrams(scratch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(str(scratch / "datagrams"))
        yield datagrams


@pytest.fixture
def manager(datagrams):
    """It reads all the time, as systemd does: sd_notify() blocks once ten notices are unread."""
    def read():
        while data := datagrams.recv(4096):
            manager.notices.put(dict(line.split("=", 1) for line in data.decode().split("\n")))

    manager = types.SimpleNamespace(notices=queue.SimpleQueue(),
                                    env={"NOTIFY_SOCKET": datagrams.getsockname()})
    reader = threading.Thread(target=read)
    reader.start()
    yield manager
    datagrams.shutdown(socket.SHUT_RD)
    reader.join()


def notice(manager, key=None):
    """The next notice, or the next that has that key."""
    while True:
        found = manager.notices.get(timeout=rig.TIMEOUT)
        if not key or key in found:
            return found


def analyze(*args, **options):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    return subprocess.run(["systemd-analyze", *args], stdout=subprocess.PIPE, text=True,
                          stderr=subprocess.STDOUT, timeout=rig.TIMEOUT, **options)


def test_readiness_status_reload_and_stop(manager, start_daemon):
    daemon = start_daemon(env=manager.env)
    assert notice(manager) == {"READY": "1", "STATUS": "No sessions"}
    daemon.call("session.start", name="s", pid=daemon.spawn("pages", "serve").pid)
    assert notice(manager) == {"STATUS": "Sessions: 1 running"}
    daemon.call("session.pause", name="s")
    assert notice(manager) == {"STATUS": "Sessions: 1 paused"}

    daemon.configure("user\x1b = all\n")
    before = time.monotonic_ns() // 1000
    daemon.process.send_signal(signal.SIGHUP)
    reloading, ready = notice(manager), notice(manager)
    assert reloading["RELOADING"] == "1" and int(reloading["MONOTONIC_USEC"]) >= before
    assert ready["READY"] == "1" and "\x1b" not in ready["STATUS"]
    assert re.match(r"Sessions: 1 paused\. The last reload failed: .*dsd\.conf:3", ready["STATUS"])

    daemon.configure("")
    daemon.process.send_signal(signal.SIGHUP)
    assert "RELOADING" in notice(manager)
    assert notice(manager) == {"READY": "1", "STATUS": "Sessions: 1 paused"}
    daemon.stop()
    assert notice(manager)["STOPPING"] == "1"


def test_a_section_that_cannot_be_applied_fails_the_reload(manager, start_daemon):
    daemon = start_daemon(METRICS, env=manager.env)
    section = f"[session s]\npid = {daemon.spawn('pages', 'serve').pid}\nevent = "
    for event, whole in ("page-faults", 1), ("no-such-event", 0), ("page-faults", 1):
        daemon.configure(METRICS + section + event)
        daemon.process.send_signal(signal.SIGHUP)
        notice(manager, "RELOADING")
        trouble = "reload failed: session s runs on as it was: event 'no-such-event'"
        assert (trouble not in notice(manager, "READY")["STATUS"]) == whole
        assert f"dsd_config_last_reload_successful {whole}" in fetch(port_of(daemon))[1]


def test_the_watchdog_is_fed(manager, start_daemon):
    start_daemon(env={**manager.env, "WATCHDOG_USEC": "200000"})
    notice(manager, "READY")
    assert [notice(manager) for _ in range(3)] == [{"WATCHDOG": "1"}] * 3


def test_the_watchdog_is_fed_when_no_descriptor_is_left(manager, start_daemon):
    daemon = start_daemon(env={**manager.env, "WATCHDOG_USEC": "100000"})
    pid = daemon.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")), limits[1]))
    with daemon.connect() as first, daemon.connect() as second:
        for connection in first, second:
            connection.request("session.status")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as marker:
            marker.sendto(b"FROM_NOW=1", manager.env["NOTIFY_SOCKET"])
        notice(manager, "FROM_NOW")
        assert [notice(manager) for _ in range(3)] == [{"WATCHDOG": "1"}] * 3
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def with_journal(datagrams, argv):
    """In a mount namespace of the command's own, `datagrams` stands in for the journal."""
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("a mount namespace needs CAP_SYS_ADMIN")
    script = ("mount -t tmpfs none /run && mkdir -p /run/systemd/journal && "
              'ln -s "$0" /run/systemd/journal/socket && '
              'JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) exec "$@"')
    datagrams.settimeout(rig.TIMEOUT)
    return ["unshare", "--mount", "sh", "-c", script, datagrams.getsockname(), *argv]


def test_dsd_outlives_its_last_entry_so_that_the_journal_finds_its_unit(datagrams, tools, scratch):
    (scratch / "dsd.conf").write_text("[daemon]\nmetric = off\n")
    argv = [tools["dsd"], "--check-config", "--config", scratch / "dsd.conf"]
    with subprocess.Popen(with_journal(datagrams, argv), stderr=subprocess.DEVNULL) as check:
        assert "did you mean 'metrics'" in datagrams.recv(4096).decode()
        with pytest.raises(subprocess.TimeoutExpired):
            check.wait(0.2)
        assert datagrams.recv(4096) == b""
    assert check.returncode == 1


def test_a_journal_that_stalls_holds_nothing_up(datagrams, daemon):
    daemon.stop()
    daemon.argv = with_journal(datagrams, daemon.argv)
    daemon.start()
    assert datagrams.recv(4096).decode().startswith(
        f"MESSAGE=listening on {daemon.socket}\nPRIORITY=6\nSYSLOG_IDENTIFIER=dsd\n")
    daemon.call("session.start", name="s", pid=daemon.spawn("pages", "serve").pid)
    assert {"DSD_ACTION": "start", "DSD_CLIENT_PID": str(os.getpid())}.items() <= dict(
        line.split("=", 1) for line in datagrams.recv(4096).decode().splitlines()).items()

    def overflows():
        for period in range(1, 20):
            daemon.call("session.set", name="s", period=period)
        return "set root/s" in daemon.log()

    daemon.call("session.pause", name="s")
    with datagrams:
        rig.wait_for(overflows, "the log to go to stderr")


def test_an_idle_daemon_has_no_timer_and_never_wakes(manager, start_daemon):
    daemon = start_daemon(METRICS, env=manager.env)
    daemon.dsctl("record", "-e", "page-faults", "--", "true")
    Page(daemon)
    proc = pathlib.Path(f"/proc/{daemon.process.pid}")

    def switches():
        return re.findall(r"ctxt_switches:\s+(\d+)", (proc / "status").read_text())

    def sleeps_for_good():
        before = switches()
        time.sleep(0.5)
        try:
            timers = [re.findall(r"it_value: (.*)", info.read_text())
                      for info in (proc / "fdinfo").iterdir()]
        except FileNotFoundError:
            return False
        return sum(timers, []) == ["(0, 0)"] and switches() == before

    with daemon.connect():
        rig.wait_for(sleeps_for_good, "the daemon to sleep")


def test_the_units_verify(tmp_path):
    for unit in UNITS:
        text = re.sub(r"=/\S+/dsd-kmod ", f"={rig.SOURCE}/systemd/dsd-kmod ", unit.read_text())
        (tmp_path / unit.name).write_text(re.sub(r"=/\S+/bin/dsd\b", f"={rig.BUILD}/dsd", text))
    for page in (rig.BUILD / "man").glob("*.[1-8]"):
        (tmp_path / f"man{page.suffix[1:]}").mkdir()
        shutil.copy(page, tmp_path / f"man{page.suffix[1:]}")
    done = analyze("verify", *(tmp_path / unit.name for unit in UNITS),
                   env={**os.environ, "MANPATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (0, "")


def test_the_exposure_is_at_most_3():
    done = analyze("security", "--offline=true", "--threshold=30", UNITS[0])
    assert done.returncode == 0, done.stdout


def test_the_packaged_config_is_valid_also_with_its_comments_taken_up(tools, tmp_path):
    packaged = (rig.SOURCE / "systemd/dsd.conf").read_text()
    for text in (packaged, re.sub(r"(?m)^#(?=\w)", "", packaged)):
        (tmp_path / "dsd.conf").write_text(text)
        assert subprocess.check_output([tools["dsd"], "--check-config", "--config",
                                        tmp_path / "dsd.conf"]).endswith(b"with 1 session\n")
