# SPDX-License-Identifier: MIT
"""System-wide sessions, on one kernel: sharing, restarts, reused pids, faults, BTS time."""

import errno
import json
import os
import signal
import struct

import pytest

from live_rig import FAULTS, OURS, STATE, boot_rig, until

WORDS = [f"mem:{0x100000000000 + 8 * i:#x}/8:w" for i in range(4)]


@pytest.fixture(scope="module")
def shared(boot_shared, build):
    return boot_rig(boot_shared, build, [])


@pytest.fixture
def rig(shared):
    yield shared
    shared.clean_up()


def counter_ids(rig):
    return {session["name"]: [counter["id"] for counter in session["counters"]]
            for session in rig.call("daemon.dump", "root")["sessions"]}


def test_equal_requests_share_counters_and_never_disturb_each_other(rig):
    rig.call("start", "root", name="s", **FAULTS)
    rig.call("start", name="s", **FAULTS)
    steady, restless = rig.watch("root/s", where=OURS), rig.watch(where=OURS)
    ids = counter_ids(rig)
    assert ids["s"] == ids["carol/s"] and len(ids["s"]) == 2 and rig.status()["shared"]

    busy = rig.background("thread", "run 2000000")
    moves = [("set", {"period": 5}), ("set", {"period": 1}), ("pause", {}), ("resume", {}),
             ("set", {"max_delay": "20ms"})]
    results = rig.calls([(method, {"name": "s", **params}) for method, params in moves * 4])
    assert [result["shared"] for result in results[:5]] == [False, True, False, True, True]
    rig.call("stop", name="s")
    rig.tell(busy, "halt", "touch 10")
    assert counter_ids(rig) == {"s": ids["s"]}
    rig.call("stop", "root", name="s")

    restless.finish()
    assert len(restless.pages()) == len(set(restless.pages()))
    assert not any(steady.finish()["lost"].values())
    assert steady.causes() == ["start"] and not steady.of_type("state")
    assert sorted(steady.pages()) == list(range(int(busy.stdout().split()[-1])))


def test_when_counters_run_out_the_refusal_names_who_holds_them(rig):
    request = {"event": WORDS[:3], "buffer": "64K"}
    rig.call("start", "root", name="first", **request)
    assert rig.call("start", name="s", **request)["shared"]
    stream = rig.watch("root/first")
    for method, params, holders in [("start", {"name": "t", "event": WORDS[2:]}, "root/first, s"),
                                    ("set", {"name": "s", "period": 2}, "root/first")]:
        reason, message = rig.refusal(method, **params)
        assert reason == "busy" and message.endswith(f"held by {holders}")
    rig.fault("write 5")
    assert [status["gen"] for status in rig.call("status")["sessions"]] == [1, 1]
    rig.call("stop", "root", name="first")
    assert stream.finish()["delivered"] == 15


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_named_sessions_come_back(rig, how):
    target = rig.background(user="carol")
    rig.calls([("start", {"name": "s", "keep": 600, "period": 9, **FAULTS}),
               ("set", {"name": "s", "period": 1, "cpus": "1"}),
               ("start", {"name": "paused", **FAULTS}), ("pause", {"name": "paused"}),
               ("start", {"name": "stopped", **FAULTS}), ("stop", {"name": "stopped"}),
               ("start", {"name": "task", "pid": target.pid, **FAULTS})])
    before = rig.call("status")["sessions"][:2]
    assert json.loads(rig.guest.read(STATE))["format"] == 1
    assert rig.daemon.stop(how).status == (0 if how == signal.SIGTERM else -how)
    rig.start_daemon()

    keys = ("name", "owner", "state", "spec")
    assert [[status[key] for key in keys] for status in rig.call("status")["sessions"]] == \
        [[status[key] for key in keys] for status in before]
    rig.tell(target, "cpu 1", "touch 30")
    history = rig.watch(last=600, where=OURS)
    history.finish()
    assert history.pages(comm="faulter") == list(range(30))
    assert rig.call("resume", name="paused")["state"] == "running"


def test_a_session_that_is_stopped_while_throttled_stays_stopped(rig):
    rig.reload("[daemon]\nmax-sample-rate = 1\n")
    rig.call("start", name="s", **FAULTS)
    until(lambda: rig.status()["state"] == "throttled", "the quota")
    rig.call("stop", name="s")
    assert json.loads(rig.guest.read(STATE))["sessions"] == []


def test_a_reused_pid_is_neither_followed_nor_misnamed(rig):
    first, second = (rig.background(user="carol") for _ in range(2))
    rig.calls([("start", {"name": "s", "pid": [first.pid, second.pid], **FAULTS}),
               ("start", {"name": "wide", **FAULTS})])
    followed, wide = rig.watch(where=OURS), rig.watch("wide", where=OURS)
    rig.tell(first, "touch 5")
    rig.guest.run("cp /usr/local/bin/faulter /tmp/heir")

    # The daemon gets the old process's exit and the new one's birth all at once.
    rig.daemon.signal(signal.SIGSTOP)
    first.stop()
    rig.guest.write("/proc/sys/kernel/ns_last_pid", str(first.pid - 1))
    heir = rig.guest.start(f"exec /tmp/heir /tmp/truth 'touch 7' <>{first.pipe}", "carol")
    heir.pipe = first.pipe
    rig.jobs.append(heir)
    rig.daemon.signal(signal.SIGCONT)
    assert heir.pid == first.pid
    until(heir.stdout, "the heir")
    rig.call("set", name="s", stack=True)
    rig.tell(heir, "touch 3")
    second.stop()

    assert followed.finish()["reason"] == "exited"
    assert followed.pages() == list(range(5))
    rig.call("stop", name="wide")
    wide.finish()
    assert wide.pages(pid=first.pid, comm="faulter") == list(range(5))
    assert wide.pages(pid=first.pid, comm="heir", dso="/tmp/heir") == list(range(10))


def test_a_failure_on_any_cpu_leaves_the_old_events_running(rig, build):
    """Each CPU takes two opens: first all the rings, then all the counters."""
    rig.guest.install(build / "tests/e2e/dsd_faulty")
    rig.guest.write("/tmp/faults", bytes(40))
    rig.daemon.stop()
    rig.start_daemon("env DSD_FAULTS=/tmp/faults dsd_faulty")
    rig.call("start", name="s", **FAULTS)
    stream, ids = rig.watch(where=OURS), counter_ids(rig)
    for skip, code in enumerate([errno.ENOMEM, errno.EMFILE, errno.EMFILE, errno.EBUSY]):
        plan = struct.pack("5Q", 1, skip, 1, code, 0)  # see tests/e2e/faults.c
        rig.guest.run("dd of=/tmp/faults conv=notrunc", stdin=plan)
        message = rig.refusal("set", name="s", period=7)[1]
        assert f"on CPU {skip % 2} ({os.strerror(code)})" in message
    assert counter_ids(rig) == ids
    rig.fault("cpu 0", "touch 10", "cpu 1", "touch 10")
    rig.call("stop", name="s")
    stream.finish()
    assert (stream.causes(), stream.pages()) == (["start"], list(range(20)))
