# SPDX-License-Identifier: MIT
"""The verdicts of `dsctl report sharing`: from breakpoints live, and from made-up HitM samples."""
import re

import pytest

import perfdata as pd
import reports
import rig
import subject
from reports import limits, report, text

FALSE, TRUE = "false sharing", "true sharing"
WRITES = 200
WATCHED = [word for field in ("rx", "tx", "apart") for word in ("-e", f"mem:stats.{field}:w")]
LINE = 0x10000040
LOCKED = pd.data_src(level="L3", snoop="hitm", locked=True)


def verdicts(answer):
    return [(line["verdict"], {each["offset"]: each["verdict"] for each in line["offsets"]})
            for line in answer["lines"]]


@pytest.mark.parametrize("layout, expected", [
    ("neighbours", [(FALSE, {0: FALSE, 8: FALSE})]),
    ("same", [(TRUE, {0: TRUE, 8: "none"})]),
    ("padded", [])])
def test_verdicts_from_breakpoints(daemon, tools, layout, expected):
    answer = report(daemon, "sharing", *WATCHED, "--", tools["contenders"], layout)
    assert verdicts(answer) == expected
    assert answer["samples"] == 2 * WRITES + 3
    for line in answer["lines"]:
        first = line["offsets"][0]
        assert line["writes"] == 2 * WRITES + 2 and line["handoffs"] == 2 * WRITES
        assert "hitm" not in line and "hitm" not in first
        assert (first["object"], first["threads"][0]["writes"]) == ("stats.rx", WRITES)
        source = (rig.SOURCE / "tests/workloads/contenders.c").read_text().splitlines()
        assert "the contended write" in source[int(first["code"][0]["line"].split(":")[-1]) - 1]


def test_a_recording_of_breakpoints_reads_the_same(daemon, tools, scratch):
    daemon.dsctl("record", "-o", scratch / "run", *WATCHED, "--", tools["contenders"], "neighbours")
    assert "False sharing of stats.rx and stats.tx" in text(daemon, "sharing", scratch / "run")


def test_breakpoints_are_known_under_any_name(daemon, tools, scratch):
    daemon.dsctl("record", "-o", scratch / "run", "-e", "mem:stats.rx:w/name=in/",
                 "-e", "mem:stats.tx:w/name=out/", "--", tools["contenders"], "neighbours")
    daemon.dsctl("export", "perf", scratch / "run", "-o", scratch / "perf.data")
    for name in "run", "perf.data":
        assert verdicts(report(tools, "sharing", scratch / name)) == [(FALSE, {0: FALSE, 8: FALSE})]


def test_an_atomic_is_written_at_the_line_that_uses_it(daemon, scratch):
    program = subject.Program(scratch / "atomics", source="atomics.cc", compiler="g++")
    answer = report(daemon, "sharing", "-e", "mem:ends[0]:w,mem:ends[1]:w", "--", program.path)
    assert [each["code"][0]["line"] for each in answer["lines"][0]["offsets"]] == [
        subject.line_of("the contended write", "atomics.cc")] * 2


def test_a_long_function_gives_way_to_its_line(tools):
    records = [subject.sample(addr=LINE + 8 * i, tid=subject.PID + i, comm="c", sym="f" * 200,
                              line="/a_longer_name.cc:1234", mem={"raw": hex(pd.HITM)})
               for i in range(2)] * 2
    shown = text(tools, "sharing", input=subject.recording(records))
    assert "(a_longer_name.cc:1234)" in shown


def test_breakpoints_that_see_reads_give_no_verdict(daemon, tools):
    answer = report(daemon, "sharing", "-e", "mem:stats.rx", "--", tools["contenders"], "same")
    assert answer["lines"] == [] and "end each with :w" in limits(answer)["partial"]


def test_without_a_pmu_it_says_what_to_run_and_runs_nothing(daemon, scratch):
    if any(event["available"] for event in daemon.call("daemon.events")["events"]
           if event["name"] in ("mem-loads", "ibs_op")):
        pytest.skip("this machine can sample loads")
    run = daemon.dsctl("report", "sharing", "--", "touch", scratch / "ran", check=False)
    assert run.returncode == 1 and b"-e mem:stats.rx:w" in run.stderr
    assert not (scratch / "ran").exists()


def made_up(accesses):
    """From (thread, offset from LINE, data source[, times])."""
    data, loads, stores = reports.memory_data()
    for thread, offset, source, *times in accesses:
        for _ in range(times[0] if times else 30):
            data.sample(stores if source == pd.STORE_HIT else loads, 10, 10 + thread,
                        addr=LINE + offset, latency=90, data_src=source)
    return data.file()


def updates(thread, offset, source=pd.HITM):
    return [(thread, offset, source), (thread, offset, pd.STORE_HIT)]


@pytest.mark.parametrize("accesses, expected", [
    pytest.param(updates(1, 0) + updates(2, 8), [(FALSE, {0: FALSE, 8: FALSE})], id="neighbours"),
    pytest.param(updates(1, 0) + updates(2, 0), [(TRUE, {0: TRUE})], id="same"),
    pytest.param(updates(1, 0, pd.L1) + updates(2, 64, pd.L1), [], id="padded"),
    pytest.param([(1, 0, pd.HITM), (2, 8, pd.HITM)], [(FALSE, {0: FALSE, 8: FALSE})], id="loads"),
    pytest.param([(1, 0, LOCKED), (2, 0, LOCKED)], [(TRUE, {0: TRUE})], id="atomic"),
    pytest.param([(1, 0, pd.STORE_HIT, 1), (2, 0, pd.HITM, 500)], [(TRUE, {0: TRUE})],
                 id="rare-producer"),
    pytest.param([(1, 0, pd.STORE_HIT), (2, 8, pd.HITM), (3, 8, pd.HITM)],
                 [(FALSE, {0: FALSE, 8: FALSE})], id="readers-beside-a-writer"),
    pytest.param(updates(1, 0) + updates(2, 8) + [(0, 0, pd.STORE_HIT, 1), (0, 8, pd.L1, 1)],
                 [(FALSE, {0: FALSE, 8: FALSE})], id="set-up-by-a-third"),
    pytest.param(updates(1, 0) + updates(2, 0) + updates(3, 16), [("both", {0: TRUE, 16: FALSE})],
                 id="both"),
    pytest.param([(1, 0, pd.HITM)], [("unknown", {0: "unknown"})], id="unseen-writer"),
    pytest.param([(1, 0, pd.L2), (2, 0, pd.L2)], [], id="read-only")])
def test_verdicts_from_hitm(tools, accesses, expected):
    assert verdicts(report(tools, "sharing", input=made_up(accesses))) == expected
    text(tools, "sharing", input=made_up(accesses))


def test_the_summary_names_data_of_different_threads(tools):
    answer = report(tools, "sharing", input=made_up(
        updates(1, 0) + updates(1, 8) + [(3, 16, pd.HITM, 4)] + updates(2, 32)))
    assert "]+0x40 and [anon:0x10000000]+0x60: threads" in answer["summary"]


def test_the_table_has_the_offsets_with_most_hitm_and_those_of_the_summary(tools):
    busy = [(1, offset, pd.L1, 60) for offset in range(0, 8, 2)]
    fought = [each for offset in range(8, 56, 8) for thread in (1, 2)
              for each in updates(thread, offset)]
    shown = text(tools, "sharing", input=made_up(fought + busy + [(3, 60, pd.HITM, 3)]))
    assert "False sharing of [anon:0x10000000]+0x7c:" in " ".join(shown.split())
    assert re.findall(r"(?m)^  \+(\d+) +(\w+)", shown) == [
        *((str(offset), "true") for offset in range(8, 56, 8)), ("60", "false")]


def test_the_offsets_of_a_real_mutex_are_one_thing(daemon, scratch):
    program = subject.Program(scratch / "mutex", source="mutex.c")
    answer = report(daemon, "sharing", "-e", "mem:words[0]:w,mem:words[2]:w,mem:words[3]:w", "--",
                    program.path)
    assert [(each["offset"], each["lock"]) for each in answer["lines"][0]["offsets"]] == [
        (0, 0), (8, 0), (12, 0)]
    assert "the same lock" in answer["summary"] and "apart" not in answer["summary"]


@pytest.mark.parametrize("writers, expected", [
    (["wide"], TRUE), (["narrow"], FALSE), (["narrow", "wide"], FALSE)])
def test_a_wide_store_shares_what_it_covers(tools, scratch, writers, expected):
    program = subject.Program(scratch / "widths", "-fcf-protection=none", source="widths.c")
    stores = [subject.sample(program.at(name), LINE, exact=True, mem={"raw": hex(pd.STORE_HIT)})
              for name in writers]
    load = subject.sample(addr=LINE + 8, tid=subject.PID + 1, mem={"raw": hex(pd.HITM)})
    recording = subject.recording([*program.maps(), *[*stores, load] * 30])
    assert verdicts(report(tools, "sharing", input=recording)) == [
        (expected, {0: expected, 8: expected})]


def test_samples_that_cannot_show_sharing_are_told_of(tools):
    answer = report(tools, "sharing", input=subject.recording([
        subject.sample(addr=LINE, mem={"raw": hex(pd.L1)}), subject.sample(addr=LINE + 8)]))
    assert limits(answer)["partial"].startswith("1 of 2 samples have no data source")


def test_the_worst_line_is_first(tools):
    answer = report(tools, "sharing", input=made_up([
        (1, 0, pd.HITM, 5), (2, 8, pd.HITM, 5), (1, 0, pd.L1, 100),
        (1, 128, pd.HITM, 20), (2, 128, pd.REMOTE_HITM, 7)]))
    assert [(line["addr"], line["hitm"], line["remote_hitm"]) for line in answer["lines"]] == [
        (hex(LINE + 128), 27, 7), (hex(LINE), 10, 0)]
    assert [each["tid"] for each in answer["lines"][0]["offsets"][0]["threads"]] == [11, 12]


@pytest.mark.parametrize("prot, bases, expected", [
    ("rw-s", (0x10000, 0x70000), [FALSE]), ("rw-p", (0x10000, 0x10000), ["unknown"] * 2)])
def test_processes_share_only_shared_mappings(tools, prot, bases, expected):
    records = []
    for i, base in enumerate(bases):
        ids = {"pid": subject.PID + i, "tid": subject.PID + i}
        records += [subject.mapping(base, base + 4096, "/dev/shm/made-up", prot=prot, inode=7,
                                    device="0:25", pid=ids["pid"]),
                    *[subject.sample(addr=base + 8 * i, mem={"raw": hex(pd.HITM)}, **ids)] * 4]
    answer = report(tools, "sharing", input=subject.recording(records))
    assert [line["verdict"] for line in answer["lines"]] == expected


def test_idle_lines_are_forgotten_and_no_others(tools):
    sweep = [(3, 4096 + 64 * i, pd.L1, 1) for i in range(140_000)]
    early = [(1, 0, pd.HITM, 15), (2, 8, pd.HITM, 14)]
    busy, idle = (1, 64, pd.STORE_HIT, 1), (1, 128, pd.STORE_HIT, 1)
    answer = report(tools, "sharing", input=made_up([
        *early, busy, idle, *sweep[:50_000], busy, *sweep[50_000:100_000], busy, *sweep[100_000:],
        busy, (2, 72, pd.HITM, 23), (2, 136, pd.HITM, 22)]))
    assert [(line["hitm"], line["writes"], line["verdict"]) for line in answer["lines"]] == [
        (29, 0, FALSE), (23, 4, FALSE), (22, 0, "unknown")]
    assert "idle lines without HitM were forgotten" in limits(answer)["partial"]
