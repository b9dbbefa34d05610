# SPDX-License-Identifier: MIT
"""dsd.ko with NMIs and records at any of its instructions, and at rates that would stop a CPU."""

import re

import pytest

from module_audit import assert_lossless, audit, total
from module_device import (BTS_KERNEL, BTS_USER, FILTER, FLUSH, KERNEL, MEMORY, REGS, USER, Event,
                           come_and_go)

pytest_plugins = ["module_device"]

THRESHOLDS = "/sys/module/dsd_test_observer/parameters/thresholds"


@pytest.fixture
def observer(bench):
    bench.machine.insmod("/modules/dsd_test_observer.ko")
    yield
    bench.end()
    seen = bench.guest.read_text(THRESHOLDS)
    bench.machine.call("rmmod", "dsd_test_observer")
    assert seen == "0\n", "perf would have seen the PEBS threshold"


def start_chaos(machine, seed):
    size, address = re.search(r"(?m)^dsd (\d+) .* (0x\w+)",
                              machine.guest.read_text("/proc/modules")).groups()
    machine.pmu.set(seed=seed, chaos_begin=int(address, 16),
                    chaos_end=int(address, 16) + int(size), chaos=1500)


@pytest.mark.parametrize("profile, seed", [("skylake", 1), ("sapphirerapids", 2),
                                           ("clearwaterforest", 3)])
def test_nmis_and_records_at_any_instruction_lose_and_double_nothing(cpu, observer, profile, seed):
    machine = cpu(profile, late_pmi=1, late_record=1)
    start_chaos(machine, seed)
    trace = machine.open().configure(flags=BTS_USER | FILTER, bts_bytes=4096, ring_bytes=16 << 20)
    trace.follow(machine.loads[1].pid)
    trace.start()
    sessions = come_and_go(machine, 25, wide=Event(0x81d0, 2003, USER | KERNEL | REGS),
                           pebs_bytes=4096, between=[f"ioctl_value {trace.fd} {FLUSH} 0"])
    rings = audit(machine, *sessions, trace)
    counts = machine.pmu.counts()
    assert_lossless(rings)
    assert counts["nmis"] > 300 and counts.chaos_places > 300 and counts["late_pmis"] > 20
    print(f"{counts['nmis']} NMIs, {counts.chaos_places} places, {total(rings, 'written')} records")


def test_anothers_nmi_near_the_threshold(cpu, observer):
    """The smallest buffer, at the shortest period that is granted for the kernel."""
    machine = cpu("icelake", late_pmi=1)
    start_chaos(machine, 4)
    session = machine.start(Event(0x00c0, 512, USER | KERNEL | MEMORY | REGS), pebs_bytes=4096,
                            ring_bytes=16 << 20, cpus=(1,))
    session.pump("interrupts", 200, flush_ms=0)
    assert_lossless(audit(machine, session))
    assert machine.pmu.counts()["nmis"] > 20


def test_an_nmi_that_finds_the_driver_busy_stops_the_trace_too(cpu, observer):
    """A PMI that is late leaves little room for the NMI's own branches."""
    machine = cpu("icelake", busy=False, late_pmi=60)
    start_chaos(machine, 5)
    session = machine.open().configure(flags=BTS_KERNEL | FILTER, ring_bytes=16 << 20, cpus=(1,))
    session.follow(machine.loads[1].pid)
    machine.loads[1].resume()
    session.start().pump("written", 30000, flush_ms=1)
    assert_lossless(audit(machine, session))


@pytest.mark.parametrize("events, options", [
    ([Event(0x003c, 2, USER | KERNEL | REGS)], {"pebs_bytes": 4 << 20}),
    ([Event(0x003c, 32, USER | KERNEL)], {}),
    ([], {"flags": BTS_USER | BTS_KERNEL}),
], ids=["period-2", "period-32", "bts"])
def test_the_shortest_period_in_the_kernel_leaves_the_guest_responsive(cpu, events, options):
    machine = cpu("icelake", busy=False, log=0)
    session = machine.start(*events, **options)
    for _ in range(3):
        assert machine.guest.run("echo alive", timeout=120).stdout == "alive\n"
    session.stop()
    counts = machine.pmu.counts()
    assert counts["pebs"] + counts["bts"] == session.total("written") + session.total("lost_ring")
    assert session.total("throttled_ns") > 0 == session.total("possible")
