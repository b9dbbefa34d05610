# SPDX-License-Identifier: MIT
"""dsd.ko with NMIs and records at any of its instructions, and at rates that would stop a CPU."""

import re

import pytest

from module_audit import assert_lossless, audit, total
from module_device import (BTS_KERNEL, BTS_USER, FILTER, FLUSH, KERNEL, MEMORY, RECORD_NS, REGS,
                           USER, Event, Refusal, come_and_go)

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
    sessions = come_and_go(
        machine, 25, wide=Event(0x81d0, 2003, USER | KERNEL | REGS), pebs_bytes=4096,
        between=[f"ioctl_value {trace.fd} {FLUSH} 0"],
        enough=lambda made: min(made["nmis"], made.chaos_places) > 300 and made["late_pmis"] > 20)
    rings = audit(machine, *sessions, trace)
    counts = machine.pmu.counts()
    assert_lossless(rings)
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
    machine = cpu("icelake", busy=False, late_pmi=300)
    start_chaos(machine, 5)
    session = machine.open().configure(flags=BTS_KERNEL | FILTER, ring_bytes=16 << 20, cpus=(1,))
    session.follow(machine.loads[1].pid)
    machine.loads[1].resume()
    session.start().pump("written", 30000, flush_ms=1)
    assert_lossless(audit(machine, session))


@pytest.mark.parametrize("size", [4096, 4 << 20])
def test_kernel_cycles_at_the_shortest_period_leave_the_guest_responsive(cpu, size):
    machine = cpu("icelake", busy=False, log=0)
    flags = USER | KERNEL | REGS
    assert machine.refusal(Event(0x003c, 511, flags), pebs_bytes=size)[2] == Refusal.PERIOD
    session = machine.start(Event(0x003c, 512, flags), pebs_bytes=size)
    for _ in range(3):
        assert machine.guest.run("echo alive").stdout == "alive\n"
    session.stop()
    assert session.total("possible") == 0 < session.total("written")
    assert machine.pmu.counts()["pebs"] == session.total("written") + session.total("lost_ring")


@pytest.mark.parametrize("size", [64 << 10, 4 << 20])
def test_a_system_wide_trace_of_the_kernel_leaves_the_guest_responsive(cpu, size):
    machine = cpu("icelake", busy=False, log=0)
    session = machine.open().configure(flags=BTS_USER | BTS_KERNEL, bts_bytes=size).start()
    for _ in range(3):
        assert machine.guest.run("echo alive").stdout == "alive\n"
    session.stop()
    assert session.total("possible") == 0 < session.total("written")
    assert machine.pmu.counts()["bts"] == session.total("written") + session.total("lost_ring")


def test_a_cpu_whose_records_take_half_its_time_is_throttled(cpu):
    """The emulator needs far longer for a record than a CPU does."""
    machine = cpu("icelake")
    machine.guest.write(RECORD_NS, "200000")
    session = machine.start(Event(0x003c, 8, USER), pebs_bytes=4096, ring_bytes=16 << 20,
                            cpus=(1,))
    session.pump("throttled_ns", 500_000_000)
    machine.guest.write(RECORD_NS, "250")
    session.pump("written", 1000)
    assert_lossless(audit(machine, session))
