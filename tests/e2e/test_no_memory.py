# SPDX-License-Identifier: MIT
"""A failed allocation ends dsctl, and a small one the daemon. What a client sizes is refused."""
import contextlib
import errno
import json
import os
import resource
import select
import subprocess
import termios

import pytest

import live
import rig
from faults import FOREVER, start_faulty


def test_a_small_allocation_ends_the_daemon_and_a_restart_brings_its_sessions_back(start_daemon,
                                                                                   scratch):
    daemon, faults = start_faulty(start_daemon, scratch)
    (daemon.folder / "state").mkdir(exist_ok=True)
    daemon.stop()
    (daemon.folder / "state" / "sessions.json").write_text(
        '{"format":1,"sessions":[{"name":"s","uid":0,"gid":0,"access":"root","state":"paused",'
        '"spec":{"event":["page-faults"],"all_cpus":true}}]}')
    daemon.start()
    with daemon.connect() as connection:
        connection.call("session.status")
        with faults.failing("alloc", errno.ENOMEM), contextlib.suppress(ConnectionError):
            assert connection.request("session.status") is None
    assert daemon.process.wait(rig.TIMEOUT) == 1
    assert "dsd: out of memory; exiting" in daemon.log()
    assert "Restart=on-failure" in (rig.BUILD / "systemd/dsd.service").read_text()
    daemon.start()
    assert [status["name"] for status in daemon.call("session.status")["sessions"]] == ["s"]


def test_a_history_without_memory_begins_again_and_says_so(start_daemon, scratch):
    daemon, faults = start_faulty(start_daemon, scratch)
    faulter = live.Faulter(daemon)
    daemon.call("session.start", name="s", pid=faulter.pid, event="page-faults", keep=600)
    with faults.failing("large_alloc", errno.ENOMEM, times=FOREVER):
        faulter("touch 30000")
        daemon.call("session.flush", name="s")
    touched = faulter("touch 10")
    with daemon.stream("session.watch", name="s", last=600) as stream:
        records = stream.read_all()
    pages = live.pages(records)
    assert records[0]["history"]["shortened"] and 10 <= len(pages) < 30000
    assert pages == list(range(touched.stop - len(pages), touched.stop))


def starve():
    resource.setrlimit(resource.RLIMIT_DATA, (16 << 20, 16 << 20))


def many_threads(scratch):
    """A recording whose threads' names take twice the memory that starve() leaves."""
    path = scratch / "threads.jsonl"
    path.write_text("".join(
        json.dumps({"type": "sample", "pid": 1, "tid": tid, "comm": f"{tid:04000}"}) + "\n"
        for tid in range(1, 4000)))
    return path


def test_dsctl_exits_without_memory_and_keeps_the_earlier_output(scratch):
    recording, output = many_threads(scratch), scratch / "out" / "stacks.folded"
    output.parent.mkdir()
    output.write_text("earlier\n")
    done = subprocess.run([rig.BUILD / "dsctl", "export", "folded", recording, "-o", output],
                          preexec_fn=starve, capture_output=True, timeout=rig.TIMEOUT)
    assert done.returncode == 1 and b"dsctl: out of memory" in done.stderr
    assert output.read_text() == "earlier\n" and list(output.parent.iterdir()) == [output]


def test_top_restores_the_terminal_before_it_exits_without_memory(scratch):
    ours, terminal = os.openpty()
    modes, shown = termios.tcgetattr(terminal), b""
    with subprocess.Popen([rig.BUILD / "dsctl", "top", many_threads(scratch)], preexec_fn=starve,
                          stdin=terminal, stdout=terminal, stderr=terminal,
                          env={**os.environ, "TERM": "xterm"}) as top:
        while b"out of memory" not in shown and select.select([ours], [], [], rig.TIMEOUT)[0]:
            shown += os.read(ours, 65536)
        try:
            assert top.wait(rig.TIMEOUT) == 1
        finally:
            top.kill()
    assert b"\x1b[?1049l" in shown.partition(b"dsctl: out of memory")[0]  # the normal screen
    assert termios.tcgetattr(terminal) == modes
    os.close(ours)
    os.close(terminal)


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_the_check_of_allocations_works_over_a_preloaded_allocator(start_daemon, allocator):
    """As when a user preloads one for the command."""
    daemon = start_daemon(env={"LD_PRELOAD": allocator})
    run = daemon.dsctl("report", "data", "-e", "page-faults", "--", daemon.tools["wordcount"],
                       env={"DSD_SOCKET": str(daemon.socket), "LD_PRELOAD": allocator})
    assert b"wordcount.c" in run.stdout and b"cannot be preloaded" not in run.stderr
