# SPDX-License-Identifier: MIT
"""The module beside Linux's own driver, which has found the same CPU at boot.

Each Intel profile boots once, on a kernel that knows it, so --kernel does not apply.
"""

import collections
import json

import pytest

from harness import Guest, Kernel
from kmod_rig import Rig, Stream, guest_options
from live_rig import CPU1

KERNELS = {"core2": "6.1", "nehalem": "6.1", "haswell": "6.1", "icelake": "6.1", "kvm": "6.1",
           "skylake": "6.12", "sapphirerapids": "6.12", "alderlake": "6.12",
           "graniterapids": "6.12", "lunarlake": "6.12", "arrowlake-h": "newest",
           "pantherlake": "newest", "clearwaterforest": "newest"}
CORE_TYPES = {"alderlake": 2, "lunarlake": 2, "pantherlake": 2, "arrowlake-h": 3}
EVENTS = {"core2": "instructions:up", "nehalem": "mem-loads:up,instructions:up",
          "kvm": "r81d0:upp,r82d0:upp"}
KNOWN_LABEL, KNOWN_BASE = 1, 0x200000000000  # of kmod_workload.c


@pytest.fixture(params=KERNELS)
def rig(request, build, tmp_path_factory):
    profile = request.param
    kernel = Kernel(KERNELS[profile])
    options = guest_options(kernel, build, tmp_path_factory.mktemp("modules"))
    with Guest(kernel, **options, pmu=profile, cpus=max(CORE_TYPES.get(profile, 1), 2),
               args="rcupdate.rcu_expedited=1") as guest:
        yield Rig(guest, workloads=0)


def of_workload(stream):
    return [sample for sample in stream.samples if sample.get("dso", "").endswith("/kmod_workload")]


def is_known(address):
    return address >> 32 == KNOWN_BASE >> 32


def usual_values(stream):
    """For each event and instruction of the workload's loop, what most of its samples say."""
    found = collections.defaultdict(collections.Counter)
    for sample in of_workload(stream):
        values = sample | dict.fromkeys({"time", "pid", "tid", "ip"} & {*sample})
        if int(sample.get("addr", "0"), 16) >= KNOWN_BASE + 4096:
            values["addr"] = "in the array"
        # Linux 6.1 leaves out the bits that say that a store has no level number.
        if "mem" in sample and stream.header["kernel"].startswith("6.1."):
            values["mem"] = sample["mem"] | {"raw": None}
        found[sample["event"], sample["offset"]][json.dumps(values, sort_keys=True)] += 1
    return {key: json.loads(values.most_common(1)[0][0]) for key, values in found.items()
            if values.total() >= 5}


def compare_sources(rig, cpu):
    events = EVENTS.get(rig.pmu.profile, "mem-loads:u,mem-stores:u")
    regs = "" if rig.pmu.profile == "kvm" else "--regs r12"
    values, totals = {}, {}
    for source in "perf", "kmod":
        rig.pmu.reset()
        stream = Stream(rig.guest.run(
            f"taskset -c {cpu} dsctl record --source {source} -e {events} -c 997 {regs} "
            "-- kmod_workload 100000").stdout)
        assert stream.header["source"] == source and stream.end["exact"]
        log = rig.pmu.counts()
        # A record that serves two counters is one for the PMU, and two for dsd.
        assert 0 <= stream.end["produced"] - log.of_label(KNOWN_LABEL, "pebs") <= log["collisions"]
        assert stream.lost <= 2 * log["collisions"]
        values[source] = usual_values(stream)
        # Only the workload's own accesses are the same in every run; the loader's are not.
        totals[source] = collections.Counter(sample["event"] for sample in of_workload(stream))
    assert values["kmod"].keys() == values["perf"].keys() and len(values["kmod"]) >= 4
    differences = [(key, name, ours.get(name), values["perf"][key].get(name))
                   for key, ours in values["kmod"].items() for name in ours | values["perf"][key]
                   if ours.get(name) != values["perf"][key].get(name)]
    assert not differences, str(differences)
    assert totals["kmod"] == pytest.approx(totals["perf"], rel=0.02, abs=2)


def check_selftest(rig):
    report = json.loads(rig.guest.run("dsctl selftest --source kmod --json", user="carol",
                                      timeout=600).stdout)
    assert {result["verdict"] for result in report["results"]} == {"passed"}, report
    assert len(report["results"]) >= 5


def check_perf_is_kept_out(rig):
    """From perfmon version 6, perf's events open, and get no counter until the module is done."""
    def through_perf(event):
        """On CPU 0, since after hotplug Linux can misread its records (docs/emulator.md)."""
        return rig.guest.run(f"taskset 1 dsctl record --source perf -e {event} -- "
                             "kmod_workload 20000", check=False)

    rig.pmu.set(timed=1)
    rig.guest.write("/proc/sys/kernel/nmi_watchdog", "1")
    assert "holds the counters" in rig.refusal("start", name="s", all_cpus=True, source="kmod")[1]
    rig.guest.write("/proc/sys/kernel/nmi_watchdog", "0")

    rig.pmu.reset()
    rig.pmu.set(log=1)
    recorder = rig.record("-a -e mem-loads:u -c 997 --source kmod --where 'comm == kmod_workload'")
    rig.guest.write(CPU1, "0")
    rig.guest.write(CPU1, "1")
    recorder.await_text('"state":"cpu-offline","active":false')
    assert '"type":"sample"' not in through_perf("mem-stores:u").stdout
    assert through_perf("bts:u").status == 1
    stream = recorder.stop()
    # A label can get an earlier process's records with its page table. Only its data is sure.
    made = [word for record in rig.pmu.records() for word in record.words if is_known(word)]
    assert [addr for sample in stream.samples if is_known(addr := int(sample["addr"], 16))] == made
    assert len(made) > 50
    assert stream.end["exact"] and not stream.lost
    assert len(Stream(through_perf("mem-stores:u -c 997").stdout).samples) > 40


def test_the_module_beside_linuxs_driver(rig):
    profile = rig.pmu.profile
    for cpu in range(CORE_TYPES.get(profile, 1)):
        compare_sources(rig, cpu)
    if profile in ("lunarlake", "pantherlake"):
        check_perf_is_kept_out(rig)
    if profile in ("icelake", "skylake", "clearwaterforest"):
        check_selftest(rig)
