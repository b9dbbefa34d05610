# SPDX-License-Identifier: MIT
"""The main job: every fault arrives once and rightly named, for a client without root."""
import os
import select
import subprocess

import pytest

import live
import pages
import rig
import schemas
from pages import FAULTS

# Large enough for a daemon that gets no CPU for a while.
ROOMY = ("-e", "page-faults", "-c", 1, "--buffer", "16M")


def record(daemon, scratch, *command, user=rig.NOBODY, options=ROOMY):
    output = scratch / "out.jsonl"
    run = daemon.dsctl("record", *options, "-o", output, "--", *command, user=user)
    return rig.parse(output.read_bytes()), pages.touches(run.stdout)


def test_200000_pages_arrive_once_each_with_the_right_names(start_daemon, tools, scratch):
    daemon = start_daemon("queue-size = 128M")
    records, touches = record(daemon, scratch, tools["pages"], "spread", 4, 4, 10000)
    end = rig.check_balance(records)
    assert (end["reason"], end["delivered"], end["exact"]) == ("exited", end["produced"], True)
    assert sum(touch.pages for touch in touches) == 200000
    assert len({touch.pid for touch in touches}) == 5

    found = pages.by_page(records)
    for touch in touches:
        for page in touch.addresses():
            (sample,) = found[touch.pid, page]
            assert (sample["tid"], sample["comm"], sample["dso"], sample["mode"]) == (
                touch.tid, touch.name.decode(), tools["pages"], "user")
            assert touch.began <= sample["time"] <= touch.ended

    samples = rig.of_type(records, "sample")
    for cpu in {sample["cpu"] for sample in samples}:
        times = [sample["time"] for sample in samples if sample["cpu"] == cpu]
        assert times == sorted(times)
    schemas.check_records(records[:300] + records[-30:])


def test_the_rings_are_merged_by_time(daemon):
    """One thread is on one CPU at a time, so no sample is stamped and then overtaken."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    faulter = live.Faulter(daemon)
    watcher = live.start(daemon, faulter)
    with live.frozen(daemon):
        for cpu in cpus * 20:
            faulter(f"cpu {cpu}", "touch 500")
    assert live.pages(live.stop(daemon, watcher)) == list(range(faulter.count))


def test_tasks_and_mappings_come_before_the_samples_that_need_them(daemon, tools, scratch):
    records, _ = record(daemon, scratch, tools["pages"], "spread", 3, 2, 50)
    names, files = {}, {}
    for item in records:
        if item["type"] == "task":
            names[item["tid"]] = item["comm"]
            if item["change"] == "fork" and item["pid"] != item["ppid"]:
                files[item["pid"]] = list(files[item["ppid"]])
        elif item["type"] == "map":
            files.setdefault(item["pid"], []).append(item)
        elif item["type"] == "sample":
            assert names[item["tid"]] == item["comm"]
            if item["mode"] == "user":
                ip = int(item["ip"], 16)
                mapping = next(mapping for mapping in reversed(files[item["pid"]])
                               if int(mapping["start"], 16) <= ip < int(mapping["end"], 16))
                assert mapping["path"] == item["dso"]
                assert ip - int(mapping["start"], 16) + int(mapping["offset"], 16) == int(
                    item["offset"], 16)


def test_perf_counts_the_same_faults(daemon, scratch):
    target = pages.Server(daemon)
    control, ack = os.pipe(), os.pipe()
    perf = subprocess.Popen(
        ["perf", "record", "-q", "-e", "page-faults", "-c", "1", "-d", "-p", str(target.pid),
         "-D", "-1", f"--control=fd:{control[0]},{ack[1]}", "-o", scratch / "perf.data"],
        pass_fds=(control[0], ack[1]))
    daemon.children.append(perf)
    os.write(control[1], b"enable\n")
    assert select.select([ack[0]], [], [], rig.TIMEOUT)[0]
    with daemon.stream("session.record", pid=target.pid, **FAULTS) as stream:
        target.order(500)
        target.kill()
        ours = [(s["tid"], s["addr"], s["ip"]) for s in rig.of_type(stream.read_all(), "sample")]
    os.write(control[1], b"stop\n")
    perf.wait(rig.TIMEOUT)

    script = subprocess.check_output(["perf", "script", "-i", scratch / "perf.data", "-F",
                                      "tid,addr,ip"], text=True)
    theirs = [(int(tid), "0x" + addr, "0x" + ip) for tid, addr, ip in
              map(str.split, script.splitlines())]
    assert len(ours) >= 500 and sorted(ours) == sorted(theirs)


@pytest.mark.parametrize("attempt", range(8))
def test_attaching_amid_thread_creation_misses_and_doubles_none(daemon, scratch, attempt):
    with open(scratch / "touched", "wb") as log:
        target = daemon.spawn("pages", "chains", user=rig.NOBODY, stdout=log)
    rig.wait_for(lambda: (scratch / "touched").stat().st_size > 2000, "threads")
    with daemon.stream("session.record", user=rig.NOBODY, pid=target.pid, **FAULTS) as stream:
        size = (scratch / "touched").stat().st_size
        rig.wait_for(lambda: (scratch / "touched").stat().st_size > size + 30000, "more threads")
        target.stdin.close()
        records = stream.read_all()

    assert rig.check_balance(records)["reason"] == "exited"
    found, began = pages.by_page(records), records[1]["time"]
    # A thread that was in the middle of its creation all through the attach is announced.
    late = {state["tid"]: state["time"] for state in rig.of_type(records, "state")
            if state["state"] == "unsampled"}
    touches = pages.touches((scratch / "touched").read_bytes())
    due = [touch for touch in touches if touch.began > max([began, *late.values()])]
    assert len(due) > 200 or late
    assert [touch for touch in due if len(found[touch.pid, touch.start]) != 1] == []
    assert all(len(found[touch.pid, touch.start]) <= 1 for touch in touches)


def test_500_short_lived_children_are_all_named(daemon, tools, scratch):
    records, touches = record(daemon, scratch, tools["pages"], "children", 500)
    found = pages.by_page(records)
    assert [touch.name for touch in touches] == [b"child-%d" % i for i in range(500)]
    for touch in touches:
        (sample,) = found[touch.pid, touch.start]
        assert (sample["comm"], sample["dso"]) == (touch.name.decode(), tools["pages"])


def test_odd_thread_names_give_valid_json(daemon, tools, scratch):
    names = [b'say "hi"\\', b"two\nlines\x1b[2J", b"half \xe2\x82", "12345678901234\u20ac".encode()]
    records, touches = record(daemon, scratch, tools["pages"], "named", *map(os.fsdecode, names))
    found = pages.by_page(records)
    assert sorted(found[touch.pid, touch.start][-1]["comm"] for touch in touches) == sorted(
        ['say "hi"\\', "two\nlines\x1b[2J", "half \ufffd", "12345678901234\ufffd"])


def test_a_running_process_is_named_from_proc(daemon, tools):
    first, second = pages.Server(daemon, rig.NOBODY), pages.Server(daemon, rig.NOBODY)
    with daemon.stream("session.record", user=rig.NOBODY, pid=[first.pid, second.pid],
                       **FAULTS) as stream:
        touches = [first.order(5)]
        first.kill()
        touches.append(second.order(7))
        second.kill()
        records = stream.read_all()
    assert [pages.hits(records, touch) for touch in touches] == [{1: 5}, {1: 7}]
    sample = pages.by_page(records)[second.pid, touches[1].start][0]
    assert (sample["comm"], sample["dso"]) == ("pages", tools["pages"])
    schemas.check_records(records)


def test_a_watcher_that_joins_late_gets_what_it_needs(daemon, tools):
    target = pages.Server(daemon)
    daemon.call("session.start", name="s", pid=target.pid, **FAULTS)
    with daemon.stream("session.watch", name="s") as early:
        before = target.order(10)
        with daemon.stream("session.watch", name="s") as late:
            after = target.order(20)
            daemon.call("session.stop", name="s")
            early, late = early.read_all(), late.read_all()
    assert (pages.hits(early, before), pages.hits(early, after)) == ({1: 10}, {1: 20})
    assert (pages.hits(late, before), pages.hits(late, after)) == ({0: 10}, {1: 20})
    opening = late[:late.index(rig.of_type(late, "sample")[0])]
    assert tools["pages"] in {item["path"] for item in rig.of_type(opening, "map")}
    assert [item["comm"] for item in rig.of_type(opening, "task")] == ["pages"]
    rig.check_balance(late)


def test_each_watcher_has_its_own_fields_and_filter(daemon):
    target = pages.Server(daemon)
    daemon.call("session.start", name="s", pid=target.pid, **FAULTS)
    views = [{}, {"fields": "tid,addr"}, {"where": "mode == user and not (tid != %d)" % target.pid},
             {"where": "tid == 1 or period > 1"}]
    streams = [daemon.stream("session.watch", name="s", **view) for view in views]
    target.order(100)
    daemon.call("session.stop", name="s")
    whole, narrow, same, none = (stream.read_all() for stream in streams)

    samples = rig.of_type(whole, "sample")
    assert rig.of_type(narrow, "sample") == [
        {key: sample[key] for key in ("type", "tid", "addr")} for sample in samples]
    assert rig.of_type(same, "sample") == [s for s in samples if s["mode"] == "user"]
    assert rig.check_balance(none)["filtered"] == len(samples) >= 100
    for records in whole, narrow, same:
        rig.check_balance(records)
        schemas.check_records(records)


def test_clock_samples_carry_stacks_and_registers(daemon, tools, scratch):
    options = ("-e", "cpu-clock", "-c", 100000, "-g", "--regs", "ip,sp")
    records, _ = record(daemon, scratch, tools["pages"], "spread", 1, 0, 50000, options=options)
    samples = rig.of_type(records, "sample")
    user = [sample for sample in samples if sample["mode"] == "user"]
    assert user and len(user) < len(samples)
    assert all(sample["stack"][0] == sample["ip"] == sample["regs"]["ip"] for sample in user)
    assert not any("addr" in sample or "latency" in sample for sample in samples)


def test_a_daemon_of_an_ordinary_user_samples_that_user(start_daemon, tools, scratch):
    daemon = start_daemon(user=rig.NOBODY)
    info = daemon.call("daemon.info", user=rig.NOBODY)
    if info["paranoid"] > 2:
        pytest.skip("perf_event_paranoid is above 2, so an ordinary user cannot sample")
    assert info["capabilities"] == []

    records, (touch,) = record(daemon, scratch, tools["pages"], "spread", 1, 0, 1000, options=())
    assert pages.hits(records, touch) == {1: 1000}
    if info["paranoid"] == 2:
        assert {sample["mode"] for sample in rig.of_type(records, "sample")} == {"user"}
        assert any("only user code" in notice for notice in records[0]["notices"])
    stranger = pages.Server(daemon, rig.OTHER)
    for user in rig.NOBODY, rig.OTHER:
        assert daemon.refusal("session.record", user=user, pid=stranger.pid)[0] == "denied"
