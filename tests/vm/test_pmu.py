# SPDX-License-Identifier: MIT
"""dsd's perf source against a workload's known answer, stock perf and the PMU's own count."""

import json
from collections import Counter

import pytest

from harness.guest import MAX_SAMPLE_RATE
from pmu_rig import address_of, on, samples_at, states
from protocol import of_type

ROUNDS, PERIOD = 100000, 503
IBS_PERIOD = 4000
MIXED = f"mixed {ROUNDS}"
OPERATION_BITS = 5


def lines_of(array):
    return set(range(address_of(array), address_of(array) + 4096, 64))


def perf_loads(machine, pmu):
    event = f"{pmu}/mem-loads,ldlat=3/upp"
    if machine.profile in ("sapphirerapids", "alderlake") and pmu != "cpu_atom":
        return f"'{{{pmu}/mem-loads-aux/u,{event}}}'"
    return event


def assert_agreement(ours, theirs, operation, array, count):
    assert len(ours) == count and len(theirs) == count
    assert {int(sample["addr"], 16) for sample in ours} <= lines_of(array)
    assert {sample.addr for sample in theirs} <= lines_of(array)
    assert len({sample["addr"] for sample in ours}) > 16
    assert {sample["mem"]["op"] for sample in ours} == {operation}

    # All but the first touch of each line hit the first cache.
    def usual(values):
        values = list(values)
        value = max(set(values), key=values.count)
        assert values.count(value) >= 0.9 * len(values)
        return value

    level = usual(sample["mem"]["level"] for sample in ours)
    assert level == "L1" and level in usual(sample.level for sample in theirs)
    assert (usual(int(sample["mem"]["raw"], 16) >> OPERATION_BITS for sample in ours)
            == usual(sample.source >> OPERATION_BITS for sample in theirs))
    assert (usual(sample.get("latency", 0) for sample in ours)
            == usual(sample.latency for sample in theirs))


@on(but=("kvm", "zen4"))
def test_loads_stores_and_branches_agree_with_perf(machine):
    count = pytest.approx(ROUNDS / PERIOD, abs=2)
    branches = "event=0xc4" + ",umask=4" * (machine.profile in ("haswell", "skylake"))
    for cpu, pmu in machine.cores:
        machine.pmu.reset()
        records = machine.record(f"-c {PERIOD} -e mem-loads:u -e mem-stores:u -e branches:upp",
                                 MIXED, cpu)
        assert records[-1]["produced"] == machine.pmu.counts()["pebs"] + shared(machine)
        assert records[-1]["exact"] and not of_type(records, "state")
        assert {sample["cpu"] for sample in of_type(records, "sample")} == {cpu}

        machine.perf_record("", f"-d -W -c {PERIOD} -e {perf_loads(machine, pmu)} "
                            f"-e {pmu}/mem-stores/upp -e {pmu}/{branches}/upp", MIXED, cpu)
        assert_agreement(samples_at(records, "mixed_load"), machine.perf_samples("mixed_load"),
                         "load", "loaded", count)
        assert_agreement(samples_at(records, "mixed_store"), machine.perf_samples("mixed_store"),
                         "store", "stored", count)
        assert len(samples_at(records, "mixed_jump")) == count
        assert machine.perf_ips().count(address_of("mixed_jump")) == count


def shared(machine):
    """One record can serve several counters, and is then a sample of each."""
    counts = machine.pmu.counts()
    return sum(event.records for event in counts.events) - counts["pebs"]


@on("zen4")
def test_ibs_agrees_with_perf(machine):
    """IBS picks its instructions at random, so the PMU's log says how many each has."""
    def assert_as_logged(ips):
        made, given = Counter(record.words[1] for record in machine.pmu.records()), Counter(ips)
        for address in map(address_of, ("mixed_load", "mixed_store", "mixed_jump")):
            assert given[address] == pytest.approx(made[address], abs=3)

    options, work = f"-c {IBS_PERIOD} -e ibs_op/cnt_ctl=1/", f"mixed {10 * ROUNDS}"
    count = pytest.approx(10 * ROUNDS / IBS_PERIOD, rel=0.5)
    with machine.pmu.settings(log=1):
        records = machine.record(options, work)
        assert records[-1]["produced"] == pytest.approx(machine.pmu.counts()["ibs"], abs=3)
        assert_as_logged(int(sample.get("ip", "0"), 16) for sample in of_type(records, "sample"))

        machine.pmu.reset()
        machine.perf_record("", f"-d -W {options}", work)
        assert_as_logged(machine.perf_ips())
    for label, operation, array in ("mixed_load", "load", "loaded"), ("mixed_store", "store",
                                                                      "stored"):
        assert_agreement(samples_at(records, label), machine.perf_samples(label), operation, array,
                         count)
    assert len(samples_at(records, "mixed_jump")) == count
    assert machine.perf_ips().count(address_of("mixed_jump")) == count


@on("kvm")
def test_a_kvm_guest_is_promised_only_what_it_has(machine):
    listed = json.loads(machine.dsctl("events --json").stdout)["events"]
    events = {event["name"]: event for event in listed}
    assert not any(events[name]["available"] for name in ("mem-loads", "mem-stores", "cycles:pp"))
    checks = json.loads(machine.dsctl("doctor --json", check=False).stdout)["checks"]
    assert {check["id"] for check in checks if not check["ok"]} >= {"mem-loads", "mem-stores"}

    records = machine.record("", MIXED)
    assert [event["name"] for event in records[0]["events"]] == ["page-faults"]
    assert all("addr" in sample for sample in of_type(records, "sample"))

    machine.pmu.reset()
    records = machine.record(f"-c {PERIOD} -e mem_inst_retired.all_loads:upp", MIXED)
    assert records[-1]["produced"] == machine.pmu.counts()["pebs"]
    assert not records[0]["events"][0]["batched"]
    assert any("no data addresses" in notice for notice in records[0]["notices"])
    machine.perf_record("", f"-d -c {PERIOD} -e r81d0:upp", MIXED)
    count = pytest.approx(ROUNDS / PERIOD, abs=2)
    assert len(samples_at(records, "mixed_load")) == count
    assert machine.perf_ips().count(address_of("mixed_load")) == count


@on(but=("kvm",))
def test_the_default_event_has_addresses_on_every_core_and_the_books_balance(machine):
    """The filter passes half of the loads. A ring of one page, left unread, loses most of them."""
    def record(options, command, user):
        machine.pmu.reset()
        records = machine.record_command(f"-c {period} {where} {options}", command, cpu, user)
        end, counts = records[-1], machine.pmu.counts()
        assert end["produced"] == pytest.approx(counts["pebs"] + counts["ibs"],
                                                abs=3 if counts["ibs"] else 0)
        assert end["filtered"] and end["exact"]
        return records

    period = {"zen4": IBS_PERIOD, "haswell": 2003}.get(machine.profile, 211)
    work = f"mixed {200 * period}"
    where = f"--where 'addr < {address_of('loaded') + 2048}'"
    pid = machine.daemon.pid
    unread = f"sh -c 'kill -STOP {pid}; accesses {work}; kill -CONT {pid}'"
    for cpu, _ in machine.cores:
        records = record("", f"accesses {work}", "carol")
        assert {sample["cpu"] for sample in of_type(records, "sample")} == {cpu}
        addresses = {int(sample["addr"], 16) for sample in samples_at(records, "mixed_load")}
        assert addresses and addresses <= set(sorted(lines_of("loaded"))[:32])
        assert record("--buffer 4K", unread, "root")[-1]["lost"]["kernel"]


@on("haswell")
def test_records_that_collide_are_counted_as_lost(machine):
    with machine.pmu.settings(collide=1):
        records = machine.record(f"-c {PERIOD} -e r81d0:upp -e r82d0:upp", MIXED)
    assert records[-1]["lost"]["hardware"] > 0
    assert records[-1]["produced"] == machine.pmu.counts()["pebs"] + shared(machine)


@on("icelake")
def test_a_stack_begins_at_the_exact_instruction(machine):
    with machine.pmu.settings(late_pmi=3):
        records = machine.record(f"-g -c {PERIOD} -e mem-loads:u", MIXED)
    assert samples_at(records, "mixed_load")
    assert all(sample["stack"][0] == sample["ip"] for sample in of_type(records, "sample"))


@on("sapphirerapids")
def test_throttling_is_told_though_the_companion_leads_the_group(machine):
    sysctl = "/proc/sys/kernel/perf_"
    machine.guest.run(f"echo 25 >{sysctl}cpu_time_max_percent; "
                      f"echo 250 >{sysctl}event_max_sample_rate")
    machine.guest.allow_log("interrupt took too long|interrupt throttling disabled")
    try:
        records = machine.record("-g -c 101 -e mem-loads:u", MIXED)
    finally:
        machine.guest.run(f"echo {MAX_SAMPLE_RATE} >{sysctl}event_max_sample_rate; "
                          f"echo 0 >{sysctl}cpu_time_max_percent")
    assert len(samples_at(records, "mixed_load")) < ROUNDS / 101 / 2
    assert sum(state.get("duration_ns", 0) for state in states(records, "throttled")) > 0


@on()
def test_the_selftest_passes(machine):
    report = json.loads(machine.dsctl("selftest --source perf --json", check=False).stdout)
    assert not report["failed"], [result for result in report["results"]
                                  if result["verdict"] == "failed"]
    passed = {result["workload"] for result in report["results"] if result["verdict"] == "passed"}
    assert passed - {"faults", "faults-side-by-side"} == {
        "kvm": set(), "zen4": {"ibs-near", "ibs-far"},
    }.get(machine.profile, {"chase-near", "chase-far", "stores", "branches", "side-by-side",
                            "trace"})
    assert "faults-side-by-side" in passed and not report["hardware"]
