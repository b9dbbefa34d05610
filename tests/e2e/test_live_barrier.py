# SPDX-License-Identifier: MIT
"""set, flush, pause and resume, held to the truth that the workload takes itself."""

import collections
import itertools
import os

import pytest

import live
import rig
from live import WORDS, Faulter

FAMILY = ("thread", "thread", "child", "orphan")
ROOM = 1000  # faults from one change to the next, which a ring of 1M holds
QUIET = {"max_delay": "10s"}  # no timer drains sooner than the daemon's tick


def test_rule_2_no_record_is_decoded_under_another_configuration(daemon):
    """1,000 reprograms of a busy family, each to another period, event or layout."""
    faulter = Faulter(daemon, "thread")
    watcher = live.start(daemon, faulter, regs="r12", buffer="1M")
    faulter.allow(ROOM)
    faulter("thread", "child", "orphan", "run 100000")
    changes = [{"period": period, "event": event, "stack": stack, "regs": regs}
               for period, event, stack, regs in zip(
                   itertools.cycle([1, 3, 1]), itertools.cycle(["page-faults", "page-faults:u"]),
                   itertools.cycle([True, False, False, True, False]),
                   ["r12", "ax,r12", "r12,r13,r14", "bx,cx,dx,r12", "ip,r12", "r12", "sp"] * 143)]
    changes = changes[:1000]
    with daemon.connect() as control:
        for gen, change in enumerate(changes, 2):
            assert control.call("session.set", name="s", **change)["gen"] == gen
            faulter.allow(ROOM, least=16)
    faulter("halt")
    gaps = live.status(daemon)["unsampled_ns"]["gap"]
    records = live.stop(daemon, watcher)

    in_gaps = live.audit(records, faulter.truth())
    parts = live.generations(records)[1:]
    assert len(parts) == 1000
    assert gaps == sum(config["gap_ns"] for config, _ in parts)
    assert len(live.pages(records)) > max(1000, in_gaps)
    for change, (config, members) in zip(changes, parts):
        assert [(event["name"], event["period"]) for event in config["events"]] == \
            [(change["event"], change["period"])]
        for sample in members:
            if (page := live.page_of(sample)) is None:
                continue
            assert (sample["event"], sample["period"]) == (change["event"], change["period"])
            assert sample.get("stack", [None])[0] == (sample["ip"] if change["stack"] else None)
            assert set(sample["regs"]) == set(change["regs"].split(","))
            assert int(sample["regs"].get("r12", hex(page)), 16) == page


def test_threads_that_are_born_during_a_reprogram_are_sampled_once(daemon):
    faulter = Faulter(daemon, "thread", "thread")
    watcher = live.start(daemon, faulter, buffer="1M")
    faulter.allow(ROOM)
    faulter("churn 30000")
    with daemon.connect() as control:
        for stack in [True, False] * 50:
            control.call("session.set", name="s", stack=stack)
            faulter.allow(ROOM, least=16)
    faulter("halt")
    truth = faulter.truth()
    live.audit(live.stop(daemon, watcher), truth)
    assert len({fault.tid for fault in truth}) > 20


def test_threads_children_and_orphans_follow_the_new_period(daemon):
    faulter = Faulter(daemon)
    watcher = live.start(daemon, faulter, period=10)
    faulter(*FAMILY, "each 3000")
    daemon.call("session.set", name="s", period=100)
    faulter(*FAMILY, "each 3000")
    daemon.call("session.set", name="s", period=1)
    last = faulter("each 100")
    parts = live.generations(live.stop(daemon, watcher))

    for (config, members), workers in zip(parts, (4, 8)):
        counts = collections.Counter(sample["tid"] for sample in members
                                     if live.page_of(sample) is not None)
        expected = 3000 // config["events"][0]["period"]
        assert len(counts) == workers
        # Related threads swap what is left of their periods at a task switch.
        assert all(expected / 2 < count < expected * 2 for count in counts.values()), counts
    assert sorted(live.pages(parts[2][1])) == list(last)


def test_the_gap_of_a_target_with_16_threads_is_the_guard_interval(daemon):
    faulter = Faulter(daemon, *["thread"] * 15)
    live.start(daemon, faulter)
    gaps = [daemon.call("session.set", name="s", period=period)["gap_ns"] for period in (2, 3, 4)]
    assert gaps == [100_000] * 3


@pytest.mark.parametrize("method", ["set", "flush", "pause", "stop"])
def test_ten_samples_below_the_wake_up_mark_are_queued_before_the_reply(daemon, method):
    faulter = Faulter(daemon)
    daemon.call("session.start", name="s", pid=faulter.pid, event="page-faults", **QUIET)
    streams = [daemon.stream("session.watch", name="s", **view)
               for view in ({}, {}, {"where": live.OURS})]
    with daemon.connect() as control:
        touched = faulter("touch 10")
        control.call(f"session.{method}", name="s", **({"period": 5} if method == "set" else {}))

    # What a stopped daemon has not written by now cannot come.
    with live.frozen(daemon):
        for stream in streams:
            with stream:
                stream.socket.setblocking(False)
                records = stream.read_all()
            assert live.pages(records) == list(touched)
            last = {"set": "config", "pause": "state", "stop": "end"}.get(method)
            assert not last or records[-1]["type"] == last


def test_the_last_samples_of_a_target_come_before_the_end(daemon):
    faulter = Faulter(daemon)
    watcher = live.start(daemon, faulter, **QUIET)
    touched = faulter("touch 10")
    faulter.exit()
    records = watcher.finish()
    assert live.pages(records) == list(touched)
    assert records[-1]["reason"] == "exited"
    assert live.status(daemon)["state"] == "ended"
    assert daemon.refusal("session.set", name="s", period=2)[0] == "not-found"


def test_a_session_ends_with_the_last_of_its_targets_even_when_paused(daemon):
    first, second = Faulter(daemon), Faulter(daemon)
    daemon.call("session.start", name="s", pid=[first.pid, second.pid], event="page-faults")
    watcher = live.Watcher(daemon, "s")
    first.exit()
    daemon.call("session.set", name="s", stack=True)
    touched = second("touch 10")
    daemon.call("session.pause", name="s")
    second.exit()
    records = watcher.finish()
    assert (live.pages(records), records[-1]["reason"]) == (list(touched), "exited")


def test_set_changes_events_and_cpus(daemon):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("this needs two CPUs")
    faulter = Faulter(daemon, f"cpu {cpus[0]}")
    watcher = live.start(daemon, faulter)
    daemon.dsctl("set", "s", "-C", cpus[1])
    faulter("touch 10", f"cpu {cpus[1]}")
    touched = faulter("touch 10")
    daemon.dsctl("set", "s", "-e", "cpu-clock", "-e", WORDS[0])
    faulter("spin 20", "write 7", "touch 10")
    _, (narrow, faults), (mixed, others) = live.generations(live.stop(daemon, watcher))

    assert (narrow["cpus"], live.pages(faults)) == (str(cpus[1]), list(touched))
    counts = collections.Counter(sample["event"] for sample in rig.of_type(others, "sample"))
    clock, word = (event["name"] for event in mixed["events"])
    assert counts.keys() == {clock, word} and counts[word] == 7


def test_a_refused_set_changes_nothing(daemon):
    faulter = Faulter(daemon)
    watcher = live.start(daemon, faulter)
    before = live.status(daemon)
    for change, reason in [({"event": ["page-faults", "no-such-event"]}, "invalid"),
                           ({"period": 9, "cpus": "4000"}, "invalid"),
                           ({"period": 9, "pid": os.getpid()}, "unsupported"), ({}, "invalid")]:
        assert daemon.refusal("session.set", name="s", **change)[0] in (reason, "not-found")
        assert live.status(daemon)["spec"] == before["spec"]
    touched = faulter("touch 10")
    (_, members), = live.generations(live.stop(daemon, watcher))
    assert live.pages(members) == list(touched)


@pytest.mark.parametrize("words", [1, 4])
def test_a_breakpoint_misses_no_store_around_a_barrier(daemon, words):
    """Its hits are all alike, and none may be taken for an echo. Four do not fit twice."""
    faulter = Faulter(daemon, f"cpu {min(os.sched_getaffinity(0))}")
    watcher = live.start(daemon, faulter, event=WORDS[:words])
    for stack in [True, False] * 3:
        faulter("write 10")
        daemon.call("session.set", name="s", stack=stack)
    faulter("write 10")
    parts = live.generations(live.stop(daemon, watcher))
    assert [len(rig.of_type(members, "sample")) for _, members in parts] == [10 * words] * 7


def test_breakpoints_that_do_not_fit_roll_back_and_name_the_holder(daemon):
    faulter = Faulter(daemon)
    live.start(daemon, faulter, name="holder", event=WORDS[3])
    watcher = live.start(daemon, faulter, event=WORDS[:3])
    faulter("write 10")
    reason, message = daemon.refusal("session.set", name="s", event=WORDS)
    assert reason == "busy" and "breakpoint registers" in message and "held by holder" in message
    faulter("write 10")

    reason, message = daemon.refusal("session.start", name="t", pid=faulter.pid, event=WORDS[0])
    assert reason == "busy" and "held by holder, s" in message
    (first, before), (second, after) = live.generations(live.stop(daemon, watcher))
    assert (second["cause"], second["events"]) == ("rollback", first["events"])
    assert second["gap_ns"] > 0
    assert [len(rig.of_type(members, "sample")) for members in (before, after)] == [30, 30]


def test_the_refusal_does_not_name_what_the_caller_may_not_see(daemon):
    faulter = Faulter(daemon, user=rig.NOBODY)
    live.start(daemon, faulter, name="secret", user=rig.ROOT, event=WORDS)
    reason, message = daemon.refusal("session.start", rig.NOBODY, name="s", pid=faulter.pid,
                                     event=WORDS[0])
    assert reason == "busy" and "1 other session" in message and "secret" not in message


def test_pause_gives_the_counters_back_and_set_waits_for_resume(daemon):
    faulter = Faulter(daemon)
    watcher = live.start(daemon, faulter, period=1000)
    for _ in range(2):
        daemon.dsctl("pause", "s")
    assert daemon.call("daemon.dump")["sessions"][0]["counters"] == []
    assert daemon.call("session.set", name="s", period=1)["state"] == "paused"
    late = live.Watcher(daemon, "s")
    faulter("touch 2000", *FAMILY)
    for _ in range(2):
        daemon.dsctl("resume", "s")
    touched = faulter("each 10")
    paused_ns = live.status(daemon)["unsampled_ns"]["paused"]

    for records in live.stop(daemon, watcher), late.finish():
        began, ended = live.states(records, "paused")
        assert (began["active"], ended["active"]) == (True, False)
        assert ended["duration_ns"] == ended["time"] - began["time"] == paused_ns
        assert [config["cause"] for config in rig.of_type(records, "config")] == ["start", "resume"]
        assert sorted(live.pages(records)) == list(touched)


def test_a_pause_is_reported_to_the_nanosecond(daemon):
    faulter = Faulter(daemon)
    watcher = live.start(daemon, faulter, buffer="1M")
    faulter.allow(ROOM)
    faulter(*FAMILY, "run 50000")
    with daemon.connect() as control:
        for method in ["pause", "resume"] * 50:
            control.call(f"session.{method}", name="s")
            faulter.allow(ROOM, least=16)
    faulter("halt")
    records = live.stop(daemon, watcher)
    live.audit(records, faulter.truth())
    ends = live.states(records, "paused")[1::2]
    assert [(state["time"], state["duration_ns"]) for state in ends] \
        == [(config["time"], config["gap_ns"]) for config in rig.of_type(records, "config")[1:]]


def test_a_group_has_counts(daemon):
    if live.KERNEL < (6, 12):
        pytest.skip("counts on inherited events need Linux 6.12")
    faulter = Faulter(daemon, f"cpu {min(os.sched_getaffinity(0))}")
    watcher = live.start(daemon, faulter, event=f"{{page-faults,{WORDS[0]}}}:S")
    for _ in range(5):
        faulter("write 3", "touch 1")
    records = live.stop(daemon, watcher)
    leader, word = (event["name"] for event in records[1]["events"])
    assert {sample["event"] for sample in rig.of_type(records, "sample")} == {leader}
    assert [sample["counts"][word] for sample in records
            if live.page_of(sample) is not None] == [3, 6, 9, 12, 15]


def test_rule_5_pinning_a_per_task_session_says_what_cannot_be_seen(daemon):
    faulter = Faulter(daemon)
    header = live.stop(daemon, live.start(daemon, faulter, pinned=True))[0]
    assert any("cannot be seen" in notice for notice in header["notices"])
