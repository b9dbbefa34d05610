# SPDX-License-Identifier: MIT
"""The records of dsd.ko on the emulated PMU, without the daemon.

One guest serves all CPUs: the emulator changes its profile while Linux's own driver is idle.
"""

import errno
import re
import select

import pytest

from module_audit import UNKNOWN, Ring, assert_lossless, audit, thread_of, total
from module_device import (BIG_LITTLE, BRANCHES, BTS_KERNEL, BTS_USER, DS_AREA, EVEN, FILTER,
                           FIXED_CTRL, GLOBAL_CTRL, HALTED, INHERIT, KERNEL, LATENCY, LOADS, MEMORY,
                           REGS, RUNNING, START, STOPPED, USER, Event, Refusal, Workload,
                           allow_dump, come_and_go)

pytest_plugins = ["module_device"]

FIXED = Event(0x00c0, 7001, USER | KERNEL | REGS | EVEN)
STORES, STORE_SAMPLE = Event(0x82d0), Event(0x02cd)

# The PEBS format of each CPU, and events that between them use all that is special about it.
CPUS = {
    "core2": (0, [Event(0x00c0, 1999, USER | KERNEL | REGS)]),
    "nehalem": (1, [Event(0x100b, 307, USER | MEMORY, 3), Event(0x020b)]),
    "haswell": (2, [LATENCY, STORES, Event(0x01c0, 4999, USER | KERNEL | REGS)]),
    "skylake": (3, [LATENCY, LOADS, Event(0x01c0, 4999, USER | KERNEL | REGS)]),
    "icelake": (4, [LATENCY, STORES, FIXED]),
    "kvm": (4, [Event(0x81d0, flags=USER), Event(0x00c0, 4999, USER | KERNEL)]),
    "sapphirerapids": (4, [LATENCY, STORE_SAMPLE, LOADS, FIXED]),
    "alderlake": (4, [*BIG_LITTLE, FIXED]),
    "graniterapids": (5, [LATENCY, STORE_SAMPLE, FIXED]),
    "lunarlake": (6, [*BIG_LITTLE, FIXED]),
    "pantherlake": (15, [*BIG_LITTLE, FIXED]),
}

# One copy of the driver holds all the faults, and its parameter `fault` picks one.
MUTANT = "/modules/mutant/dsd.ko"
FAULTS = [
    ("kmod/dsd.h", "extern struct mutex dsd_lock;",
     "extern struct mutex dsd_lock;\nextern int fault;"),
    ("kmod/main.c", "DEFINE_MUTEX(dsd_lock);",
     "DEFINE_MUTEX(dsd_lock);\nint fault;\nmodule_param(fault, int, 0);"),
    ("kmod/pmu.c", "buffer->maximum - headroom * record;",
     "buffer->maximum - (fault == 1 ? bytes / 16 : headroom * record);"),
    ("kmod/pmu.c", "} else if (!pmu_pause(cpu, false)) {",
     "} else if (fault == 2) {\ndsd_hw_quiesce(cpu);\n} else if (!pmu_pause(cpu, false)) {"),
    ("kmod/drain.c", "if (groups & ~cpu->groups ||",
     "if (fault == 3)\nbytes = pebs_record_bytes(PEBS_ADAPTIVE, groups = cpu->groups);\n"
     "if (groups & ~cpu->groups ||"),
    ("kmod/session.c", "vfree(links[cpu]->bts);",
     "if (fault == 4)\ncontinue;\nvfree(links[cpu]->bts);"),
]


@pytest.mark.parametrize("profile", CPUS)
def test_every_record_arrives_once_and_whole(cpu, profile):
    """Also with each record and each PMI late, in fragments, and one event after overflow."""
    machine = cpu(profile, arm=0, fragments=0)
    pebs_format, events = CPUS[profile]
    flags = 0 if profile == "kvm" else BTS_USER
    session = machine.start(*events, flags=flags, pebs_bytes=16001, bts_bytes=16001,
                            ring_bytes=8 << 20)
    session.pump_each("interrupts", 3, flush_ms=0)
    machine.pmu.set(late_record=1, late_pmi=1, arm=1, fragments=1)
    session.pump_each("interrupts", 3, flush_ms=0)
    session.pump_each("written", 500, flush_ms=1)
    rings = audit(machine, session)

    assert {ring.cpu.format for ring in rings} == {pebs_format}
    assert total(rings, "lost_ring") == 0
    counts = machine.pmu.counts()
    assert counts["pebs_dropped"] == counts["bts_dropped"] == 0 < counts["late_pmis"]
    for ring, load in zip(rings, machine.loads):
        mine = [event for event in events if event.core_type in (0, ring.cpu.core_type)]
        assert len(ring.records) == len(mine) + bool(flags)
        assert {tid for pid, tid in ring.tasks if pid == load.pid} == set(load.tids)
    assert any(pid == UNKNOWN for ring in rings for pid, _ in ring.tasks) == (pebs_format < 3)


def test_load_latency_where_a_hypervisor_lowers_the_perfmon_version(cpu):
    machine = cpu("icelake", version=2)
    session = machine.start(LATENCY, cpus=(1,))
    session.pump("written", 100)
    assert_lossless(audit(machine, session))


def test_the_fixed_counters_of_firmware_go_on_counting(cpu):
    machine = cpu("icelake", firmware_fixed=0x330, timed=1)
    session = machine.start(FIXED, LOADS)
    session.pump_each("written", 100)
    assert machine.pmu.read_msr(1, FIXED_CTRL) & 0xff0 == 0x330
    assert machine.pmu.read_msr(1, GLOBAL_CTRL) >> 33 == 3
    assert_lossless(audit(machine, session))

    machine = cpu("icelake", busy=False, firmware_fixed=0x333)
    assert machine.refusal(FIXED) == ("configure", "EOPNOTSUPP", Refusal.EVENT)
    assert machine.refusal(Event(0x00c0)) is None


@pytest.mark.parametrize("profile, last", [("haswell", 0), ("icelake", -1), ("icelake", 1),
                                           ("pantherlake", 0)])
def test_a_full_hardware_buffer_is_a_possible_loss_and_recording_goes_on(cpu, profile, last):
    machine = cpu(profile, late_pmi=400, last_record=last)
    session = machine.start(Event(0x81d0, 37), flags=BTS_USER, pebs_bytes=4096, bts_bytes=4096)
    session.pump("possible", 20, flush_ms=0)
    session.wait(lambda: machine.pmu.counts()["bts_dropped"], flush=False)
    audit(machine, session)
    assert machine.pmu.counts()["pebs_dropped"] > 2


def test_a_counter_that_missed_its_reload_is_a_possible_loss_and_goes_on(cpu):
    machine = cpu("icelake", corrupt=3)
    session = machine.start(LATENCY, cpus=(1,))
    session.pump("written", 100)
    assert total(audit(machine, session), "possible") == 1


@pytest.mark.parametrize("profile", ["nehalem", "haswell", "skylake", "icelake", "pantherlake"])
def test_one_record_for_two_counters(cpu, profile):
    """Before format 3 it is nobody's, and counted. From then on it is both sessions'."""
    machine = cpu(profile, collide=7)
    first, second = machine.start(BRANCHES), machine.start(Event(0x01c0, 4999, USER | REGS))
    first.pump_each("written", 100)
    rings = audit(machine, first, second)
    collisions = machine.pmu.counts()["collisions"]
    assert collisions > 10
    assert total(rings, "lost_hardware") == (2 * collisions if rings[0].cpu.format < 3 else 0)


@pytest.mark.parametrize("size, interrupts", [(4096, 2000), (5000, 100), (65536, 10), (100003, 5)])
def test_rule_1_thresholds_are_whole_records(cpu, size, interrupts):
    machine = cpu("skylake", late_pmi=60)
    session = machine.start(flags=BTS_USER, bts_bytes=size, ring_bytes=16 << 20)
    session.pump("interrupts", interrupts, flush_ms=0)
    count = size // 24
    headroom = min(max(count // 16, 170), count // 2)
    assert f"threshold={(count - headroom) * 24} maximum={count * 24}" in machine.dump()
    assert_lossless(audit(machine, session))


@pytest.mark.parametrize("profile, rounds", [("sapphirerapids", 500), ("skylake", 50),
                                             ("clearwaterforest", 50)])
def test_rule_2_flush_before_reprogramming_and_size_each_record(cpu, profile, rounds):
    machine = cpu(profile, late_record=1, late_pmi=2)
    wide, group, plain = come_and_go(machine, rounds)
    rings = audit(machine, wide, group, plain)
    assert_lossless(rings)
    assert len(rings[1].generations) == 2 * rounds + 1
    assert len(rings[2].generations) == rounds and rings[2].header.written > 0
    assert {pid for ring in rings[2:4] for pid, _ in ring.tasks} == {machine.loads[0].pid}
    assert (machine.pmu.counts()["mixed_buffers"] > 0) == (profile != "skylake")


def test_a_counter_keeps_its_count_through_reprograms(cpu):
    """Its period is far longer than the time between two of them."""
    def loads(counts):
        return sum(event.events for event in counts.events
                   if (event.cpu, event.config) == (0, 0x81d0))

    machine = cpu("icelake")
    slow = machine.start(Event(0x81d0, 100003, USER), cpus=(0,))
    others = come_and_go(machine, 100, wide=Event(0x00c0, 10003, USER | REGS),
                         enough=lambda counts: loads(counts) > 300000)
    ring = audit(machine, slow, *others)[0]
    assert ring.header.written == pytest.approx(loads(machine.pmu.counts()) // 100003, abs=1)


@pytest.mark.parametrize("profile", ["skylake", "icelake", "pantherlake"])
def test_rule_3_no_poison_and_no_field_of_another_session(cpu, profile):
    """The audit compares every word. The rings here are small, so that they are reused."""
    machine = cpu(profile, collide=2)
    sessions = [machine.start(Event(0x81d0, flags=USER | flags), ring_bytes=16384, pebs_bytes=4096)
                for flags in (MEMORY, REGS, MEMORY | REGS)]
    for session in sessions:
        session.pump_each("head", 33000)
    assert all(ring.header.written for ring in audit(machine, *sessions))


def test_rule_4_the_dump_names_every_event(cpu):
    machine = cpu("sapphirerapids")
    session = machine.open().configure(LATENCY, flags=FILTER | BTS_USER, cpus=(1,))
    session.follow(machine.loads[1].pid)
    session.start()
    assert re.fullmatch(rf"""driver abi=1
session id=\d+ uid=0 pid={machine.job.pid} comm=module_exercise started .* bts_user filter
  task pid={machine.loads[1].pid}
  ring cpu=1 state=running .*
    event counter=\d config=0x1cd period=307 ldlat=3 user memory
    event counter=\d config=0x8203 user kernel auxiliary
pmu cpu=1 generation=\d+ model=0x8f format=4 .*
  pebs index=\d+ threshold=61440 maximum=65536
  bts index=\d+ threshold=61440 maximum=65520
""", machine.dump())


@pytest.mark.parametrize("profile, events, flags, setting, value, reason", [
    ("icelake", [LOADS], 0, "corrupt", 1, Refusal.CORRUPT),
    ("icelake", [LOADS], 0, "corrupt", 2, Refusal.CORRUPT),
    ("icelake", [], BTS_USER, "corrupt", 2, Refusal.CORRUPT),
    ("pantherlake", [LOADS], 0, "corrupt", 1, Refusal.CORRUPT),
    ("pantherlake", [LOADS], 0, "corrupt", 2, Refusal.CORRUPT),
    ("icelake", [LOADS], 0, "vmx", 1, Refusal.VMX),
    ("icelake", [LOADS], 0, None, None, Refusal.FOREIGN_USER),
])
def test_rule_4_a_halt_dumps_the_state_and_rule_5_it_is_sticky(bench, cpu, profile, events, flags,
                                                               setting, value, reason):
    machine, guest = cpu(profile), bench.guest
    allow_dump(guest)
    bench.load(None)  # the dump of a later test is to show no halt
    bench.load(bench.DRIVER)
    logged = len(guest.kernel_log())
    session = machine.start(*events, flags=flags, cpus=(1,))
    session.pump("written", 10)
    if setting:
        machine.pmu.set(**{setting: value})
    else:
        machine.pmu.write_msr(1, DS_AREA, int(bench.found[1][hex(DS_AREA)], 16))
    session.wait(lambda: session.poll() & select.POLLERR)
    machine.pmu.set(corrupt=0, vmx=0)
    assert bool(machine.pmu.take_breaches()) <= (setting is None or value == 2)

    halted = session.header(1)
    assert (halted.state, halted.reason, halted.possible) == (HALTED, reason, 1)
    other = machine.start(LOADS, cpus=(1,))
    other.pump("written", 10)
    other.close()
    session.flush()
    assert session.ioctl(START, bytes(16))[0] == errno.EALREADY
    assert session.header(1) == halted

    log = guest.kernel_log()[logged:]
    assert f"halt cpu=1 reason={reason:d} " in log and "ring cpu=1 state=halted" in log
    assert f"uid=0 pid={machine.job.pid}" in log and ("config=0x81d0" in log or "bts_user" in log)
    session.stop()
    session.start().pump("written", 10)
    session.stop()
    assert Ring(session, session.probe(1)).states == [RUNNING, HALTED, STOPPED, RUNNING, STOPPED]


def test_two_sessions_get_the_same_branches(cpu):
    machine = cpu("skylake", busy=False)
    load, sessions = machine.loads[1], []
    for size in 65536, 70001:
        sessions.append(machine.open().configure(flags=BTS_USER | BTS_KERNEL | FILTER, cpus=(1,),
                                                 bts_bytes=size, ring_bytes=16 << 20).start())
        sessions[-1].follow(load.pid)
    load.resume()
    sessions[0].pump("written", 10000)
    load.pause()
    machine.guest.wait_for(f"! grep -x running /proc/{load.pid}/task/*/syscall")  # off the CPU
    sessions[1].stop()
    first, second = (audit(machine, session)[0] for session in sessions)
    assert first.records == second.records


def test_bts_is_on_only_for_tasks_that_a_session_wants(cpu):
    machine = cpu("icelake")
    target, other = machine.loads[1], Workload(machine.guest, 1)
    session = machine.open().configure(flags=BTS_USER | FILTER)
    session.follow(target.pid)
    session.start().pump("written", 5000)
    rings = audit(machine, session)
    assert {thread_of(record) for record in machine.pmu.records()} == set(target.tids)
    assert total(rings, "foreign") == 0

    machine = cpu("icelake")
    session = machine.open().configure(flags=BTS_USER, cpus=(1,))
    assert session.ignore(other.pid) == session.ignore(machine.job.pid) == 0
    session.start().pump("written", 5000)
    other.job.stop(9)
    pids = {pid for pid, _ in audit(machine, session)[0].tasks}
    assert target.pid in pids and not pids & {other.pid, machine.job.pid}
    assert not {thread_of(record) for record in machine.pmu.records()} & set(other.tids)


def test_the_filter_follows_children_only_if_asked(cpu):
    machine = cpu("icelake")
    parent = Workload(machine.guest, 1, "forks")
    alone, family = (machine.open().configure(LOADS, flags=FILTER | flag) for flag in (0, INHERIT))
    family.start()
    assert alone.follow(parent.pid) == family.follow(parent.pid) == 0
    alone.start().pump("written", 10)
    family.pump("written", 300)
    parent.job.stop(9)
    rings = audit(machine, alone, family)
    assert {pid for pid, _ in rings[1].tasks} == {parent.pid}
    assert len(pids := {pid for pid, _ in rings[3].tasks}) > 2 and min(pids) == parent.pid
    assert rings[0].header.written == rings[2].header.written == 0 < rings[2].header.foreign


def test_more_switches_than_the_log_holds(cpu):
    machine = cpu("haswell", late_record=1)
    session = machine.start(Event(0x81d0, 4999), pebs_bytes=4 << 20, cpus=(1,))
    session.pump("written", 200, flush_ms=0)
    rings = audit(machine, session)
    assert_lossless(rings)
    assert total(rings, "interrupts") == 0


@pytest.fixture(scope="module")
def mutant(kernel, bench):
    driver, = kernel.build("kmod", make=["C=0", "KCFLAGS=-g0"], edits=FAULTS)
    bench.guest.put(driver, MUTANT)
    return lambda fault: (MUTANT, {"fault": fault})


def test_a_misaligned_threshold_is_caught(cpu, mutant):
    machine = cpu("skylake", driver=mutant(1))
    session = machine.start(flags=BTS_USER, bts_bytes=4096)
    session.wait(lambda: machine.pmu.counts()["bts_dropped"], flush=False)
    assert machine.pmu.counts()["pmis"] == 0
    with pytest.raises(AssertionError, match="not a whole number of records"):
        audit(machine, session)
    machine.pmu.take_breaches()


def test_a_missing_flush_is_caught(cpu, mutant):
    machine = cpu("sapphirerapids", driver=mutant(2))
    with pytest.raises(AssertionError, match="do not balance"):
        audit(machine, *come_and_go(machine, 20))


def test_a_fixed_record_size_is_caught(cpu, mutant):
    machine = cpu("sapphirerapids", driver=mutant(3))
    allow_dump(machine.guest)
    sessions = come_and_go(machine, 20)
    with pytest.raises(AssertionError, match="do not balance|poison|^assert"):
        assert_lossless(audit(machine, *sessions))


def test_the_mutant_passes_without_a_fault(cpu, mutant):
    machine = cpu("sapphirerapids", driver=mutant(0))
    assert_lossless(audit(machine, *come_and_go(machine, 20)))


def test_a_leak_is_caught(bench, cpu, mutant):
    machine = cpu("skylake", busy=False, driver=mutant(4))
    machine.start(flags=BTS_USER, cpus=(1,)).close()
    bench.load(None)
    assert {"-" in leak for leak in bench.leaks()} == {True, False}, "a buffer and a slab object"
