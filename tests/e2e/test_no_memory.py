# SPDX-License-Identifier: MIT
"""A small allocation that fails ends the daemon. One that a client has sized is refused."""
import contextlib
import errno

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
        faulter("touch 3000")
        daemon.call("session.flush", name="s")
    touched = faulter("touch 10")
    with daemon.stream("session.watch", name="s", last=600) as stream:
        records = stream.read_all()
    assert records[0]["history"]["shortened"] and live.pages(records) == list(touched)
