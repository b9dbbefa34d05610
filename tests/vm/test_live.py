# SPDX-License-Identifier: MIT
"""Live sessions where the kernel matters: cgroups, hotplug, and a PMU with too few counters."""

import json
import signal

import pytest

import protocol
from live_rig import BASE, CPU1, FAULTS, OURS, PAGE, boot_rig, until

TICKS = {"period": 20_000_000, "buffer": "64K"}
PAIR = "{dsd_test/ticks/,dsd_test/halves/}:S"


@pytest.fixture(scope="module")
def shared(kernel, boot_shared, build):
    rig = boot_rig(boot_shared, build, kernel.build("tests/vm/pmu"))
    rig.guest.run("insmod /modules/dsd_test_pmu.ko")
    return rig


@pytest.fixture
def rig(shared):
    yield shared
    shared.clean_up()


def test_a_member_watches_the_whole_system_at_paranoid_3(rig):
    assert rig.guest.read_text("/proc/sys/kernel/perf_event_paranoid") == "3\n"
    rig.guest.run("dsctl start s -a -e page-faults")
    assert rig.refusal("watch", "alice", name="root/s")[0] == "denied"
    stream = rig.watch("root/s", where=OURS)
    rig.fault("cpu 0", "touch 50", "cpu 1", "touch 50")
    rig.call("set", "root", name="s", cpus="1")
    rig.fault("cpu 0", "touch 50", "cpu 1", "touch 50")
    rig.call("stop", "root", name="s")

    stream.finish()
    assert stream.pages(gen=1, cpu=0, comm="faulter") == list(range(50))
    assert stream.pages(gen=1, cpu=1) == stream.pages(gen=2) == list(range(50, 100))


def test_an_ordinary_user_records_at_paranoid_3(rig):
    output = rig.guest.run(["dsctl", "record", "-e", "page-faults", "--where", OURS, "--",
                            "faulter", "/tmp/truth-alice", "touch 50"], "alice").stdout
    assert json.loads(output.splitlines()[-1])["delivered"] == 50


def test_software_events_that_overflow_together_each_get_their_sample(rig):
    """6.12 gives all those samples the id of one event, and the size of the largest."""
    target = rig.background(user="carol")
    task = {"pid": target.pid, **FAULTS}
    specs = {"two": {**task, "event": ["page-faults", "page-faults:u"]},
             "regs": {**task, "regs": "ax,r12"}, "wide": FAULTS, "stack": {**task, "stack": True}}
    rig.calls([("start", {"name": name, **spec}) for name, spec in specs.items()])
    streams = {name: rig.watch(name, where=OURS) for name in specs}
    rig.tell(target, "thread", "each 20", "touch 20")
    rig.call("start", name="fewer", regs="ax", **task)
    rig.tell(target, "touch 10")
    rig.calls([("stop", {"name": name}) for name in specs])

    ends = {name: stream.finish() for name, stream in streams.items()}
    for name, event in [("two", "page-faults"), ("two", "page-faults:u"), ("wide", "page-faults"),
                        ("stack", "page-faults")]:
        assert streams[name].pages(event=event) == list(range(50)), name
    regs = [int(sample["regs"]["r12"], 16) for sample in streams["regs"].of_type("sample")]
    assert regs == streams["regs"].pages() and regs[:40] == list(range(40))
    assert len(regs) + ends["regs"]["lost"]["kernel"] >= 50


def test_reprograms_miss_and_double_nothing_while_threads_are_born(rig):
    target = rig.background("thread", user="carol")
    rig.call("start", name="s", pid=target.pid, **FAULTS)
    stream = rig.watch(where=OURS, fields="addr,gen")
    rig.tell(target, "churn 300000")
    rig.calls([("set", {"name": "s", "stack": stack}) for stack in [True, False] * 5])
    rig.tell(target, "halt")
    rig.call("stop", name="s")

    assert not any(stream.finish()["lost"].values())
    pages = stream.pages()
    assert len(pages) == len(set(pages)) > 0
    unsampled = [(config["time"] - config["gap_ns"], config["time"], None)
                 for config in stream.of_type("config")[1:]]
    unsampled += [(0, state["time"], state["tid"]) for state in stream.states("unsampled")]
    truth = rig.truth(target)
    for page in set(range(len(truth))) - set(pages):
        before, after, tid = truth[page]
        assert any(before <= end and after >= begin and whose in (None, tid)
                   for begin, end, whose in unsampled), page


def test_a_cgroup_is_sampled_until_it_is_removed(rig):
    inside = "echo $$ >/sys/fs/cgroup/box/cgroup.procs; exec faulter /tmp/truth 'touch 50'"
    rig.guest.run("mkdir /sys/fs/cgroup/box")
    assert "cgroup.subtree_control" in rig.refusal("start", name="s", cgroup="box", **FAULTS)[1]
    rig.guest.write("/sys/fs/cgroup/cgroup.subtree_control", "+pids")
    rig.calls([("start", {"name": name, "cgroup": "box", **FAULTS}) for name in ("s", "idle")]
              + [("pause", {"name": "idle"})])
    stream = rig.watch(where=OURS)
    rig.guest.run(inside)
    rig.fault("touch 80")
    counters = rig.call("daemon.dump")["sessions"][0]["counters"]
    assert [(counter["cpu"], counter["cgroup"]) for counter in counters] == [(0, "box"), (1, "box")]
    rig.call("set", name="s", stack=True)
    rig.guest.run(inside)
    rig.guest.wait_for("rmdir /sys/fs/cgroup/box")

    end = stream.finish()
    assert end["reason"] == "cgroup-removed" and "'box' was removed" in end["message"]
    assert end["message"] in rig.status()["reason"] and end["message"] in rig.daemon.stderr()
    assert stream.pages(gen=1) == stream.pages(gen=2) == list(range(50))
    assert rig.refusal("resume", name="idle")[0] == "not-found"


def wait_for_state(rig, state, name="db", user="root"):
    return until(lambda: (status := rig.status(name, user))["state"] == state and status, state)


def test_a_session_of_the_config_waits_for_its_cgroup_and_follows_it(rig):
    section = "[session db]\ncgroup = {}\nevent = page-faults\nbuffer = 256K\nkeep = 10m\n"
    cgroup = "/sys/fs/cgroup/slice/db"

    def work():
        wait_for_state(rig, "running")
        rig.guest.run(f"echo $$ >{cgroup}/cgroup.procs; exec faulter /tmp/truth 'touch 50'")

    rig.guest.write("/sys/fs/cgroup/cgroup.subtree_control", "+pids")
    rig.reload(section.format("slice/db"))
    assert wait_for_state(rig, "waiting")["reason"] == "its cgroup does not exist"
    assert "waits until there is a cgroup 'slice/db'" in rig.daemon.stderr()
    assert rig.guest.run("dsctl watch db --last 1m").stdout.count('"waiting"') == 1
    watcher = rig.guest.start(["dsctl", "watch", "db", "--where", OURS], "carol")
    rig.jobs.append(watcher)
    until(lambda: '"waiting"' in watcher.stdout(), "the watcher")
    rig.guest.run(f"mkdir -p {cgroup}")
    work()

    # A restart that is over before dsd looks.
    rig.daemon.signal(signal.SIGSTOP)
    rig.guest.wait_for(f"rmdir {cgroup} && mkdir {cgroup}")
    replaced = float(rig.guest.read_text("/proc/uptime").split()[0]) * 1e9
    rig.daemon.signal(signal.SIGCONT)
    until(lambda: rig.status("db")["gen"] == 2, "the second generation")
    work()

    # It can be paused, changed and resumed while it waits. A cgroup that is mistyped is refused.
    rig.guest.wait_for(f"rmdir {cgroup}")
    wait_for_state(rig, "waiting")
    replies = rig.calls([("pause", {"name": "db"}), ("set", {"name": "db", "stack": True}),
                         ("resume", {"name": "db"})], "root")
    assert [reply["state"] for reply in replies] == ["paused", "paused", "waiting"]
    assert rig.refusal("set", "root", name="db", cgroup="slice/bd")[0] == "not-found"
    rig.guest.run(f"mkdir {cgroup}")
    work()

    rig.reload(section.format("slice/next"))
    assert wait_for_state(rig, "waiting")["target"] == "cgroup slice/next"
    rig.guest.run(f"mkdir {cgroup}/../next")
    waited = wait_for_state(rig, "running")["unsampled_ns"]["waiting"]
    rig.reload("")

    records = protocol.parse(watcher.wait().stdout)
    protocol.check_balance(records)
    assert [(sample["gen"], int(sample["addr"], 16))
            for sample in protocol.of_type(records, "sample")] == [
        (gen, BASE + page * PAGE) for gen in (1, 2, 3) for page in range(50)]
    assert [config["cause"] for config in protocol.of_type(records, "config")] == [
        "start", "resume", "resume", "resume"]
    waits = [state for state in protocol.of_type(records, "state")
             if state["state"] == "waiting" and not state["active"]]
    assert len(waits) == 5 and sum(wait["duration_ns"] for wait in waits) == waited
    # /proc/uptime has hundredths of a second.
    assert waits[1]["time"] - waits[1]["duration_ns"] < replaced + 1e7 < waits[1]["time"] + 1e7
    report = rig.guest.run("dsctl report data /dev/stdin", stdin=watcher.stdout()).stdout
    assert "waited for the cgroup 5 times" in report


def test_a_saved_session_waits_if_dsd_starts_before_its_service(rig):
    rig.guest.run("mkdir /sys/fs/cgroup/late; echo +pids >/sys/fs/cgroup/cgroup.subtree_control")
    rig.call("start", name="s", cgroup="late", **FAULTS)
    assert rig.daemon.stop().status == 0
    rig.guest.run("rmdir /sys/fs/cgroup/late")
    rig.start_daemon()
    wait_for_state(rig, "waiting", "s", "carol")
    assert rig.daemon.stop().status == 0
    rig.start_daemon()
    wait_for_state(rig, "waiting", "s", "carol")
    rig.guest.run("mkdir /sys/fs/cgroup/late")
    assert wait_for_state(rig, "running", "s", "carol")["gen"] == 1


def test_a_cpu_that_was_offline_is_sampled_again(rig):
    """By a system-wide session, one of that CPU alone, and one that attached meanwhile."""
    rig.calls([("start", {"name": "s", **FAULTS}),
               ("start", {"name": "one", "cpus": "1", **FAULTS})])
    streams = [rig.watch(name, where=OURS) for name in ("s", "one")]
    rig.guest.write(CPU1, "0")
    until(lambda: all(stream.states("cpu-offline") for stream in streams), "the state")
    target = rig.background("touch 20", user="carol")
    rig.call("start", name="task", pid=target.pid, **FAULTS)
    task = rig.watch("task", where=OURS)
    rig.guest.write(CPU1, "1")
    until(lambda: all(stream.states("cpu-offline")[1:] for stream in streams), "its end")
    rig.tell(target, "cpu 1", "touch 30")
    rig.calls([("stop", {"name": name}) for name in ("s", "one", "task")])

    for stream in *streams, task:
        stream.finish()
        assert stream.pages(cpu=1, comm="faulter") == list(range(20, 50))
    assert streams[0].pages(cpu=0) == list(range(20))
    for stream in streams:
        began, ended = stream.states("cpu-offline")
        assert (began["cpu"], ended["duration_ns"]) == (1, ended["time"] - began["time"])
        assert stream.causes() == ["start", "hotplug"]


def test_a_cpu_that_was_back_before_dsd_looked_is_sampled_again(rig):
    """Also by sessions that share a pinned group, which does not fit twice."""
    pinned = {"event": PAIR, "pinned": True, **TICKS}
    rig.calls([("start", {"name": "s", **FAULTS}), ("start", {"name": "a", **pinned}),
               ("start", {"name": "b", **pinned})])
    streams = [rig.watch(where=OURS),
               *(rig.watch(name, where='comm == "faulter"') for name in "ab")]
    pid = rig.daemon.pid
    rig.guest.run(f"kill -STOP {pid}; echo 0 >{CPU1}; echo 1 >{CPU1}; kill -CONT {pid}")
    until(lambda: all(stream.states("cpu-offline")[1:] or stream.states("error")
                      for stream in streams), "the CPU")
    rig.fault("cpu 1", "touch 30")
    until(lambda: rig.fault("cpu 1", "spin 100") or all(
        any(sample["cpu"] == 1 for sample in stream.of_type("sample")) for stream in streams),
        "samples of the CPU")
    assert [status["shared"] for status in rig.call("status")["sessions"]] == [False, True, True]
    rig.calls([("stop", {"name": name}) for name in "sab"])

    for stream in streams:
        stream.finish()
        assert stream.causes() == ["start", "hotplug"]
        assert [state["active"] for state in stream.of_type("state")
                if state["state"] != "notice"] == [True, False]
    assert streams[0].pages() == list(range(30))


def test_rule_5_an_error_is_sticky(rig):
    target = rig.background("thread")
    holder = {"event": "dsd_test/quarters/", "pinned": True, **TICKS}
    rig.calls([("start", {"name": "holder", **holder}),
               ("start", {"name": "s", "event": PAIR, "pinned": True, **TICKS})])
    stream = rig.watch()
    target.stop()
    rig.fault("thread", "child", "cpu 0", "spin 60", "cpu 1", "spin 60")

    reason, message = rig.refusal("resume", name="s")
    assert reason == "busy" and "got no counter" in message and "held by holder" in message
    *_, status = rig.calls([("stop", {"name": "holder"}), ("set", {"name": "s", "stack": True}),
                            ("flush", {"name": "s"})])
    assert (status["state"], status["produced"] - status["filtered"]) == ("error", 0)
    assert status["unsampled_ns"]["error"] > 0 == status["unsampled_ns"]["multiplexed"]
    until(lambda: stream.states("error"), "the error")
    assert [record["type"] for record in stream.records()] == ["header", "config", "state"]

    assert rig.call("resume", name="s")["state"] == "running"
    until(lambda: rig.fault("spin 50") or len(stream.of_type("sample")) > 2, "samples")
    rig.call("stop", name="s")
    stream.finish()
    assert [state["active"] for state in stream.states("error")] == [True, False]
    for sample in stream.of_type("sample"):
        ticks, halves = sample["counts"].values()
        assert ticks > halves > 0


def test_rule_5_a_per_task_error_outlives_the_thread_that_had_it(rig):
    """It comes when a system-wide pinned group takes the counters."""
    first, second = (rig.background(user="carol") for _ in range(2))
    rig.call("start", name="s", pid=[first.pid, second.pid], event="dsd_test/ticks/", pinned=True,
             **TICKS)
    stream = rig.watch()
    rig.call("start", name="holder", event=PAIR, pinned=True, **TICKS)
    rig.tell(first, "spin 10")
    error, = until(lambda: stream.states("error"), "the error")
    assert "held by holder" in error["reason"]
    first.stop()
    rig.call("stop", name="holder")
    rig.tell(second, "spin 100")
    assert rig.call("flush", name="s")["state"] == "error"
    assert stream.records()[-1]["type"] != "sample"
    assert rig.call("resume", name="s")["state"] == "running"


def test_counts_with_inheritance_are_granted_or_refused_with_the_reason(rig, kernel):
    params = {"name": "s", "pid": rig.background(user="carol").pid, "event": PAIR, **TICKS}
    if kernel.series == "6.1":
        reason, message = rig.refusal("start", **params)
        assert reason == "unsupported" and "before Linux 6.12" in message
    else:
        assert rig.call("start", **params)["state"] == "running"


@pytest.mark.parametrize("per_task", [False, True], ids=["wide", "per-task"])
def test_multiplexing_is_reported_as_time(rig, per_task):
    """A flexible group gets no counter at all beside a pinned one, and loses nothing alone."""
    target = rig.background(user="carol")
    rig.call("start", name="s", event="{dsd_test/ticks/,dsd_test/halves/}", **TICKS,
             **({"pid": target.pid} if per_task else {}))
    stream = rig.watch(fields="time")
    rig.tell(target, "cpu 0", "spin 50", "cpu 1", "spin 50")
    alone = rig.call("flush", name="s")["unsampled_ns"]["multiplexed"]
    rig.call("start", name="holder", event="dsd_test/quarters/", pinned=True, **TICKS)
    rig.tell(target, *["spin 20"] * 20)
    total = rig.calls([("stop", {"name": "holder"}),
                       ("stop", {"name": "s"})])[1]["unsampled_ns"]["multiplexed"]

    stream.finish()
    assert alone == 0
    told = stream.states("multiplexed")
    assert total == sum(state["duration_ns"] for state in told)
    # A task's CPU time includes parts of its context switches that perf's time leaves out. If the
    # host stalls there, that takes one spin.
    assert 320e6 <= total <= told[-1]["time"] - stream.of_type("config")[0]["time"]


def test_groups_that_take_turns_are_both_sampled(rig):
    rig.call("start", name="s", event=[PAIR, "{dsd_test/quarters/,dsd_test/event=8/}:S"],
             period=2_000_000, buffer="256K")
    stream = rig.watch(fields="event")
    until(lambda: rig.fault("spin 100") or
          len({sample["event"] for sample in stream.of_type("sample")}) == 2, "both groups")
    assert rig.call("stop", name="s")["unsampled_ns"]["multiplexed"] > 0


def test_the_kernels_throttling_is_reported_as_time(rig):
    limit = "/proc/sys/kernel/perf_event_max_sample_rate"
    before = rig.guest.read(limit)
    rig.guest.write(limit, "250")
    try:
        rig.call("start", name="s", event="cpu-clock", period=500_000, cpus="1", buffer="256K")
        stream = rig.watch(fields="time")
        until(lambda: rig.fault("cpu 1", "spin 200") or stream.states("throttled")[1:], "a spell")
        total = rig.call("stop", name="s")["unsampled_ns"]["throttled"]
    finally:
        rig.guest.write(limit, before)

    stream.finish()
    told = stream.states("throttled")
    assert all(state["cpu"] == 1 and "max_sample_rate" in state["reason"] for state in told)
    assert not told[-1]["active"]
    assert 0 < sum(state.get("duration_ns", 0) for state in told) <= total
    assert total < told[-1]["time"] - stream.of_type("config")[0]["time"]
