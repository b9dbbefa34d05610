# SPDX-License-Identifier: MIT
"""SIGHUP, SIGTERM, the state file, and many sessions in one daemon's life.

The saved sessions here are paused, so nothing samples the whole system; tests/vm runs them.
"""

import errno
import json
import os
import pathlib
import re
import signal

import pytest

import live
import rig
from faults import start_faulty
from live import Faulter


def section(name, faulter, extra=""):
    return f"[session {name}]\npid = {faulter.pid}\nevent = page-faults\n{extra}\n"


def reload(daemon, config, outcome="reloaded the config"):
    before = daemon.log().count(outcome)
    daemon.configure(config)
    daemon.process.send_signal(signal.SIGHUP)
    rig.wait_for(lambda: daemon.log().count(outcome) > before, "the reload")


def gens(daemon):
    return {status["name"]: status["gen"] for status in daemon.call("session.status")["sessions"]}


def test_sighup_reprograms_only_what_changed(daemon):
    faulter = Faulter(daemon)
    reload(daemon, "".join(section(name, faulter) for name in ("same", "changed", "gone", "kept")))
    watchers = {name: live.Watcher(daemon, name) for name in ("same", "changed", "gone")}
    watchers["named"] = live.start(daemon, faulter, "named")
    faulter("touch 10")
    reload(daemon, section("new", faulter) + section("changed", faulter, "stack = yes")
           + section("same", faulter) + section("kept", faulter, "keep = 1m"))
    faulter("touch 10")

    assert gens(daemon) == {"same": 1, "changed": 2, "kept": 1, "new": 1, "named": 1}
    assert live.pages(watchers.pop("gone").finish()) == list(range(10))
    assert live.pages(live.Watcher(daemon, "kept", last=60).finish()) == list(range(10, 20))
    for name, watcher in watchers.items():
        records = live.stop(daemon, watcher, name)
        assert live.pages(records) == list(range(20))
        assert [config["cause"] for config in rig.of_type(records, "config")] == \
            ["start", "reload"][:1 + (name == "changed")]


def test_a_bad_config_keeps_the_old_one(daemon):
    faulter = Faulter(daemon)
    reload(daemon, "max-sessions = 5\n" + section("s", faulter))
    watcher = live.Watcher(daemon, "s")
    reload(daemon, "max-sessions = 6\n" + section("s", faulter, "period = 9\nperoid = 9"),
           "the old config stays in force")
    assert "dsd.conf:8" in daemon.log()
    assert daemon.call("daemon.info")["quotas"]["sessions"] == 5
    reload(daemon, section("s", faulter, "event = no-such-event"), "runs on as it was")
    touched = faulter("touch 10")
    (_, members), = live.generations(live.stop(daemon, watcher))
    assert live.pages(members) == list(touched)


def test_a_stopped_config_session_says_how_it_begins_again(daemon):
    config = section("s", Faulter(daemon), "keep = 1m")
    reload(daemon, config)
    daemon.call("session.stop", name="s")
    _, message = daemon.refusal("session.resume", name="s")
    assert "watch --last" in message and "reloaded" in message
    reload(daemon, config)
    assert live.status(daemon)["state"] == "running"


def test_sigterm_drains_and_ends_every_stream_with_its_balance(daemon):
    faulter = Faulter(daemon)
    spec = {"pid": faulter.pid, "event": "page-faults", "max_delay": "10s"}
    watchers = [live.start(daemon, faulter, max_delay="10s"), live.Watcher(daemon, "s")]
    late = daemon.stream("session.record", **spec)
    stalled = daemon.stream("session.watch", name="s")
    with late, stalled:
        # This is more than a socket holds. It comes first, since the daemon waits only 3 seconds.
        faulter("touch 15000")
        for name in "s", late.result["session"]:
            daemon.call("session.flush", name=name)
        with live.frozen(daemon):
            faulter("touch 1000")
            daemon.process.send_signal(signal.SIGTERM)
        for records in [late.read_all(), *(watcher.finish() for watcher in watchers)]:
            assert rig.check_balance(records)["reason"] == "shutdown"
            assert live.pages(records) == list(range(16000))
        # It waits for one that never reads, but not for ever.
        assert daemon.process.wait(rig.TIMEOUT) == 0
    assert not daemon.socket.exists()


def entry(name="s", **changes):
    return {"name": name, "uid": os.geteuid(), "gid": os.getegid(), "access": "root",
            "spec": {"event": ["page-faults"], "period": 7, "all_cpus": True},
            "state": "paused", "reason": "by request", **changes}


def restart(daemon, text=None, how=signal.SIGTERM):
    daemon.stop(how)
    path = daemon.folder / "state" / "sessions.json"
    if text is not None:
        path.write_text(text if isinstance(text, str) else json.dumps(text))
    daemon.start()
    return path


def test_saved_sessions_keep_their_state_and_their_changes(daemon):
    sessions = [entry(keep_ns=30 * 10**9), entry("broken", state="error", reason="no counter")]
    path = restart(daemon, {"format": 1, "sessions": sessions})
    live.start(daemon, Faulter(daemon), "per-task")
    daemon.call("session.set", name="s", period=9)
    restart(daemon, how=signal.SIGKILL)

    paused, broken = daemon.call("session.status")["sessions"]
    assert (paused["state"], paused["spec"]["period"]) == ("paused", 9)
    assert paused["history"]["keep_ns"] == 30 * 10**9
    assert (broken["state"], broken["reason"]) == ("error", "no counter")
    daemon.call("session.stop", name="s")
    assert json.loads(path.read_text()) == {"format": 1, "sessions": sessions[1:]}
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("text, why", [
    ("", "cannot restore"),
    (json.dumps({"format": 1, "sessions": [entry()]})[:-20], "cannot restore"),
    (json.dumps({"format": 2, "sessions": [entry()]}), "from a newer dsd"),
    (json.dumps({"format": 1, "sessions": [entry(), entry("t", uid=-1)]}), "session 2"),
    (json.dumps({"format": 1, "sessions": [entry(state="asleep")]}), "session 1"),
    ("[]", "no state file"),
], ids=["empty", "cut", "newer", "bad-member", "bad-state", "other"])
def test_a_state_file_that_cannot_be_read_is_kept_aside(daemon, text, why):
    path = restart(daemon, text)
    assert daemon.call("session.status")["sessions"] == []
    kept, = path.parent.iterdir()
    assert kept.read_text() == text and kept != path
    assert why in daemon.log() and kept.name in daemon.log()


def test_a_saved_session_that_is_no_longer_allowed_stays_in_the_file(daemon):
    former = entry("former", uid=rig.MEMBER.uid, access="group", group=rig.GROUP + 1)
    path = restart(daemon, {"format": 1, "sessions": [former, entry()]})
    assert daemon.call("session.stop", name="s")["state"] == "ended"
    assert daemon.call("session.status")["sessions"] == []
    assert json.loads(path.read_text())["sessions"] == [former]


def test_a_failed_write_leaves_the_old_state_file_whole_and_is_told(start_daemon, scratch):
    daemon, faults = start_faulty(start_daemon, scratch)
    path = restart(daemon, {"format": 1, "sessions": [entry()]})
    before = path.read_text()
    with faults.failing("rename", errno.ENOSPC):
        status = daemon.call("session.set", name="s", period=9)
    assert "No space left on device" in status["notices"][-1]
    assert [*path.parent.iterdir()] == [path] and path.read_text() == before
    assert "notices" not in daemon.call("session.set", name="s", period=11)
    assert json.loads(path.read_text())["sessions"][0]["spec"]["period"] == 11


def test_the_state_file_is_synced_before_its_rename_and_its_folder_after(start_daemon, scratch):
    daemon, faults = start_faulty(start_daemon, scratch)
    path = restart(daemon, {"format": 1, "sessions": [entry()]})
    for skip, renamed in (0, False), (1, True):
        with faults.failing("sync", errno.EIO, skip):
            status = daemon.call("session.set", name="s", period=99)
        assert "Input/output error" in status["notices"][-1]
        assert ('"period":99' in path.read_text()) == renamed


def footprint(daemon):
    folder = pathlib.Path(f"/proc/{daemon.process.pid}")
    rig.wait_for(lambda: len(os.listdir(folder / "task")) == 1, "the daemon's threads to end")
    return {"descriptors": len(os.listdir(folder / "fd")),
            "mappings": len((folder / "maps").read_text().splitlines()),
            "kib": int(re.search(r"RssAnon:\s*(\d+)", (folder / "status").read_text())[1])}


def test_10000_starts_and_stops_leave_descriptors_mappings_and_memory_flat(daemon):
    # A sanitizer holds on to freed memory, and finds leaks by itself at the exit.
    sanitized = "libasan" in pathlib.Path(f"/proc/{daemon.process.pid}/maps").read_text()
    faulter = Faulter(daemon)
    with daemon.connect() as control:
        def cycles(count):
            for i in range(count):
                control.call("session.start", name=f"s{i}", pid=faulter.pid, event="page-faults",
                             buffer="4K", keep=1)
                if i % 10 == 0:
                    with daemon.stream("session.watch", name=f"s{i}") as stream:
                        faulter("touch 1")
                        control.call("session.stop", name=f"s{i}")
                        assert stream.read_all()[-1]["delivered"]
                else:
                    control.call("session.stop", name=f"s{i}")
            return footprint(daemon)

        warm = cycles(205)
        after = cycles(505 if sanitized else 10000)
    assert after["descriptors"] == warm["descriptors"]
    if not sanitized:
        # glibc keeps a stack and a guard for each thread that began before the last had ended.
        cached = max(after["mappings"] - warm["mappings"], 0)
        assert cached <= 32  # the smallest leak would make it 1,000
        assert after["kib"] - 10 * cached <= warm["kib"] + 128  # and this 312
