# SPDX-License-Identifier: MIT
"""Reports and metrics from live PEBS and IBS samples, as an ordinary user gets them."""

import json
import re

import pytest

from pmu_rig import PACKAGED, address_of, on, until
from prometheus import relayed

CONFIG = PACKAGED
ROUNDS = 300000
# An interrupt may empty L1, so NEAR has one line. Only in FAR's first pass can L3 have a line.
NEAR, FAR = f"chase 64 {ROUNDS}", f"chase {8 << 20} {ROUNDS}"


def report(machine, kind, options, work):
    done = machine.dsctl(f"report {kind} --json {options} -- accesses {work}", user="alice")
    return json.loads(done.stdout)


def period(machine):
    return "-c 4016" if machine.profile == "zen4" else "-c 503"


@on("icelake", "alderlake", "zen4")
@pytest.mark.parametrize("kind", ["false", "true", "none"])
def test_sharing_is_told_from_hitm(machine, kind):
    rounds = ROUNDS * (6 if machine.profile == "zen4" else 1)
    lines = report(machine, "sharing", period(machine), f"sharing {kind} {rounds}")["lines"]
    if kind == "none":
        assert lines == []
        return
    assert [(line["addr"], line["verdict"]) for line in lines] == [
        (hex(address_of("counters")), f"{kind} sharing")]
    assert lines[0]["hitm"] >= 20
    assert {offset["object"] for offset in lines[0]["offsets"]} == {
        "counters.first", "counters.second" if kind == "false" else "counters.first"}


@on("icelake")
def test_perf_c2c_names_the_same_line(machine):
    """dsd has its default events and periods here."""
    ours = report(machine, "sharing", "", f"sharing false {10 * ROUNDS}")["lines"]
    machine.serve("")  # real-time threads on all CPUs could keep the daemon from giving way
    machine.perf_record("c2c", "-- -c 503", f"sharing false {ROUNDS}")
    theirs = machine.on_host("perf", "c2c", "report", "--stdio", "--no-source")
    first = re.search(r"(?s)Shared Data Cache Line Table.*?^\s+0\s+(0x\w+)", theirs, re.M)[1]
    assert [(line["addr"], line["verdict"]) for line in ours] == [(first, "false sharing")]


@on("icelake")
def test_loads_alone_claim_no_writer(machine):
    for kind, verdict in ("false", "false sharing"), ("true", "unknown"):
        answer = report(machine, "sharing", "-e mem-loads:u -c 101", f"sharing {kind} {ROUNDS}")
        assert [line["verdict"] for line in answer["lines"]] == [verdict], answer["summary"]


@on("graniterapids", "zen4")
def test_mem_tells_a_chase_in_l1_from_one_in_ram(machine):
    options = f"{period(machine)} --where 'ip == {address_of('chase_load')}'"
    near, far = (max(report(machine, "mem", options, work)["levels"], key=lambda row: row["share"])
                 for work in (NEAR, FAR))
    assert (near["level"], far["level"]) == ("L1", "RAM")
    assert near["share"] > 0.95 and far["share"] > 0.7
    assert far["latency"]["median"] >= 200
    if machine.profile == "zen4":
        assert "latency" not in near
    else:
        assert near["latency"]["median"] < 10


@on("icelake", "zen4")
def test_prometheus_scrapes_live_levels_and_latencies(machine, tmp_path):
    timed, absent = "dsd_load_latency", "dsd_miss_latency"
    if machine.profile == "zen4":
        timed, absent = absent, timed
        machine.serve(PACKAGED + "period = 16016\n")
    machine.guest.run(f"accesses chase 4096 {10 * ROUNDS}")

    with relayed(tmp_path) as (prometheus, relay):
        def ask(query):
            """A scrape that is late leaves no series until the next."""
            return {labels.get("level"): value for labels, value in prometheus.wait_for(query)}

        def page_with_samples_of_ram():
            machine.guest.run(f"accesses chase {8 << 20} {2 * ROUNDS}; dsctl flush memory")
            page = machine.guest.run("wget -qO- http://127.0.0.1:10737/metrics").stdout
            counts = re.findall(r'(?m)^dsd_memory_samples_total{.*"load".*"RAM".*} (\d+)', page)
            return sum(map(int, counts)) > 10 and page

        relay(until(page_with_samples_of_ram, "samples of RAM"))
        loads = ask('sum by (level) (dsd_memory_weighted_total{op="load"})')
        medians = ask("histogram_quantile(0.5, sum by (le, level) "
                      f"({timed}_weighted_cycles_bucket))")
        assert 128 < medians["RAM"] <= 512
        assert not prometheus.query(f"last_over_time({absent}_weighted_cycles_count[1h])")
        if machine.profile == "zen4":
            assert loads["L1"] and "L1" not in medians
        else:
            # The rest of the system adds its own.
            assert loads["RAM"] > ROUNDS
            assert loads["L1"] > 5 * ROUNDS and medians["L1"] <= 8
