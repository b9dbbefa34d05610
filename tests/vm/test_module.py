# SPDX-License-Identifier: MIT
"""dsd.ko against the model, without the daemon."""

import errno
import mmap
import re
import select
import struct
import subprocess

import pytest

from harness import GuestError
from module_audit import UNKNOWN, Ring, assert_lossless, audit, total
from module_device import (ATOM, BTS_KERNEL, BTS_USER, CONFIGURE, CORE, EVEN, FILTER, FLUSH, FOLLOW,
                           HALTED, INFO, INHERIT, KERNEL, MEMORY, OFFLINE, PROBE, REGS, RUNNING,
                           START, STOP, STOPPED, SUSPENDED, TAIL_OFFSET, USER, Event, Header,
                           Machine, Refusal, Refused, request)

DRIVER, MODEL, MUTANT = "/modules/dsd.ko", "/modules/dsd_model.ko", "/modules/mutant/dsd.ko"

LOADS = Event(0x81d0)
LATENCY = Event(0x01cd, 1037, USER | MEMORY, ldlat=4)
BRANCHES = Event(0x00c4, flags=USER | REGS)
BIG_LITTLE = [Event(0x01cd, 3001, USER | MEMORY, 4, CORE),
              Event(0x05d0, 3001, USER | MEMORY, 4, ATOM),
              Event(0x02cd, core_type=CORE), Event(0x06d0, core_type=ATOM)]
FIXED = Event(0x00c0, 7001, USER | KERNEL | REGS | EVEN)

# The PEBS format of each CPU, and events that between them use all that is special about it.
CPUS = {
    "core2": (0, [Event(0x00c0, 1999, USER | KERNEL | REGS)]),
    "nehalem": (1, [Event(0x100b, 3001, USER | MEMORY, 4), Event(0x020b)]),
    "haswell": (2, [LATENCY, Event(0x82d0), Event(0x01c0, flags=USER | KERNEL | REGS)]),
    "skylake": (3, [LATENCY, LOADS, Event(0x01c0, flags=USER | KERNEL | REGS)]),
    "icelake": (4, [LATENCY, Event(0x82d0), FIXED]),
    "sapphirerapids": (4, [LATENCY, Event(0x02cd), LOADS, FIXED]),
    "alderlake": (4, [*BIG_LITTLE, FIXED]),
    "graniterapids": (5, [LATENCY, Event(0x02cd), FIXED]),
    "lunarlake": (6, [*BIG_LITTLE, FIXED]),
}

# One copy of the driver holds all the faults, and its parameter `fault` picks one.
FAULTS = [
    ("kmod/dsd.h", "extern struct mutex dsd_lock;",
     "extern struct mutex dsd_lock;\nextern int fault;"),
    ("kmod/main.c", "DEFINE_MUTEX(dsd_lock);",
     "DEFINE_MUTEX(dsd_lock);\nint fault;\nmodule_param(fault, int, 0);"),
    ("kmod/pmu.c", "buffer->maximum - headroom * record;",
     "buffer->maximum - (fault == 1 ? bytes / 16 : headroom * record);"),
    ("kmod/pmu.c", "} else if (!pmu_pause(cpu, false)) {",
     "} else if (fault == 2) {\npmu_quiesce(cpu);\n} else if (!pmu_pause(cpu, false)) {"),
    ("kmod/drain.c", "u32 bytes = pebs_record_bytes(cpu->info.pebs_format, 0);\n\tu64 groups;",
     "u32 bytes = pebs_record_bytes(cpu->info.pebs_format, 0);\n\tu64 groups;\n"
     "if (fault == 3)\nreturn pebs_record_bytes(cpu->info.pebs_format, cpu->groups);"),
    ("kmod/session.c", "vfree(links[cpu]->bts);",
     "if (fault == 4)\ncontinue;\nvfree(links[cpu]->bts);"),
]


@pytest.fixture(scope="module")
def options(kernel, build, tmp_path_factory):
    """What a guest needs. Without debug information, a module loads in half the time."""
    folder = tmp_path_factory.mktemp("modules")
    for module in kernel.build("kmod", make=["DSD_MODEL=1"]):
        subprocess.run(["objcopy", "--strip-debug", module, folder / module.name], check=True)
    return {"programs": [build / "tests/vm/module_exerciser"], "modules": [*folder.iterdir()]}


@pytest.fixture(scope="module")
def guest(boot_shared, options):
    return boot_shared(**options, args="nopti rcupdate.rcu_expedited=1")


@pytest.fixture(scope="module")
def loader(guest):
    return Machine(guest)


@pytest.fixture
def model(guest, loader):
    """model(cpu, **parameters) loads both modules afresh, with a workload on each CPU."""
    machines = []

    def unload():
        while machines:
            machines.pop().close()
            loader.rmmod()

    def load(cpu, busy=True, fault=None, allow_perfmon6=0, **parameters):
        unload()
        if fault is None:
            loader.insmod(DRIVER, allow_perfmon6=allow_perfmon6)
        else:
            loader.insmod(MUTANT, fault=fault)
        loader.insmod(MODEL, cpu=cpu, **parameters)
        machines.append(machine := Machine(guest))
        if busy:
            machine.load(0)
            machine.load(1)
        return machine

    yield load
    unload()
    guest.assert_clean_log()


def allow_dump(guest):
    guest.allow_log(r"\] dsd: (a CPU has halted|driver|session|halt|pmu| )")


@pytest.mark.parametrize("cpu", CPUS)
def test_every_record_arrives_once_and_whole(model, cpu):
    """Also with each record and each PMI late, and with others' NMIs in between."""
    machine = model(cpu, branches=10, allow_perfmon6=int(cpu == "lunarlake"))
    pebs_format, events = CPUS[cpu]
    session = machine.start(*events, flags=BTS_USER, pebs_bytes=16001, bts_bytes=8000)
    session.pump_each("interrupts", 4, flush_ms=0)
    machine.set(late_record=1, late_pmi=1)
    session.pump_each("interrupts", 4, flush_ms=0)
    session.pump_each("written", 500, flush_ms=1)
    machine.set(stray_nmi=1)
    session.pump_each("written", 200)
    rings = audit(machine, session)

    assert {ring.cpu.format for ring in rings} == {pebs_format}
    assert total(rings, "lost_ring") == total(rings, "lost_hardware") == 0
    assert machine.stat("pebs", "dropped") == machine.stat("bts", "dropped") == 0
    assert machine.stat("cpu", "late_pmis") > 0
    for ring, pid in zip(rings, machine.loads):
        mine = [event for event in events if event.core_type in (0, ring.cpu.core_type)]
        assert len(ring.serials) == len(mine) + 1
        assert len({tid for owner, tid in ring.tasks if owner == pid}) == 2
        assert any(0 <= ip - machine.spin < 128 for ip in ring.ips)
    assert any(pid == UNKNOWN for ring in rings for pid, _ in ring.tasks) == (pebs_format < 3)


def test_load_latency_where_a_hypervisor_lowers_the_perfmon_version(model):
    machine = model("icelake", version=2)
    session = machine.start(LATENCY, cpus=(1,))
    session.pump("written", 100)
    assert_lossless(audit(machine, session))


def test_anothers_nmi_near_the_threshold(model):
    """A tick's records end before the threshold, or at it with the PMI still on its way."""
    machine = model("icelake", events=0, stray_nmi=1, late_pmi=1)
    session = machine.start(Event(0x81d0, 999, USER | KERNEL | MEMORY | REGS), pebs_bytes=4096)
    threshold = int(re.search(r"threshold=(\d+)", machine.dump())[1]) // 208
    for records in threshold - 1, threshold:
        machine.set(events=records * 1000)
        session.pump_each("written", 40 * records, flush_ms=0)
    assert_lossless(audit(machine, session))
    assert machine.stat("cpu", "late_pmis") > 0


@pytest.mark.parametrize("cpu, last", [("haswell", 0), ("icelake", -1), ("icelake", 1)])
def test_a_full_hardware_buffer_is_a_possible_loss_and_recording_goes_on(model, cpu, last):
    machine = model(cpu, late_pmi=100, events=200000, branches=200, last_record=last)
    session = machine.start(LOADS, flags=BTS_USER, pebs_bytes=4096, bts_bytes=4096)
    session.pump("possible", 20, flush_ms=0)
    audit(machine, session)
    assert machine.stat("pebs", "dropped") > 2 and machine.stat("bts", "dropped") > 0


def test_a_counter_that_missed_its_reload_is_a_possible_loss_and_goes_on(model):
    machine = model("icelake", corrupt=3)
    session = machine.start(LATENCY, cpus=(1,))
    session.pump("written", 100)
    assert total(audit(machine, session), "possible") == 1


@pytest.mark.parametrize("cpu", ["nehalem", "haswell", "skylake", "icelake"])
def test_one_record_for_two_counters(model, cpu):
    """Before format 3 it is nobody's, and counted. From then on it is both sessions'."""
    machine = model(cpu, collide=7, events=0)
    first, second = machine.start(BRANCHES), machine.start(Event(0x00c5, flags=USER | REGS))
    machine.set(events=20000)
    first.pump_each("written", 100)
    machine.set(events=0)
    rings = audit(machine, first, second)
    for ring in rings:
        shared = [serial for serials in ring.serials.values() for serial in serials
                  if serial % 7 == 0]
        exact = ring.cpu.format >= 3
        assert (bool(shared), bool(ring.header.lost_hardware)) == (exact, not exact)


@pytest.mark.parametrize("size, interrupts", [(4096, 2000), (5000, 100), (65536, 20), (100003, 10)])
def test_rule_1_thresholds_are_whole_records(model, size, interrupts):
    machine = model("skylake", branches=500, late_pmi=3)
    session = machine.start(flags=BTS_USER, bts_bytes=size, ring_bytes=16 << 20)
    session.pump("interrupts", interrupts, flush_ms=0)
    count = size // 24
    assert f"threshold={(count - count // 16) * 24} maximum={count * 24}" in machine.dump()
    assert_lossless(audit(machine, session))


def come_and_go(machine, rounds, pause):
    """A load-latency group on one process starts and stops beside a system-wide session."""
    wide = machine.start(Event(0x81d0, 10003, USER | REGS), ring_bytes=16 << 20)
    group = machine.open().configure(LATENCY, Event(0x82d0, 10007, USER | MEMORY), flags=FILTER,
                                     ring_bytes=16 << 20)
    plain = machine.start(Event(0x00c4, 10009, USER), cpus=(0,))
    assert group.follow(machine.loads[0]) == 0
    start, stop = f"ioctl {group.fd} {START} {'00' * 16}", f"ioctl_value {group.fd} {STOP} 0"
    replies = machine.batch([start, f"pause {pause}", stop, f"pause {pause}"] * rounds)
    assert {error for error, _ in replies} == {0}
    return wide, group, plain


@pytest.mark.parametrize("cpu, rounds", [("sapphirerapids", 500), ("skylake", 50)])
def test_rule_2_flush_before_reprogramming_and_size_each_record(model, cpu, rounds):
    machine = model(cpu, late_record=1, late_pmi=2)
    wide, group, plain = come_and_go(machine, rounds, 1000)
    rings = audit(machine, wide, group, plain)
    assert_lossless(rings)
    assert len(rings[1].generations) == 2 * rounds + 1
    assert len(rings[2].generations) == rounds and rings[2].header.written > 0
    assert {pid for ring in rings[2:4] for pid, _ in ring.tasks} == {machine.loads[0]}
    assert (machine.stat("cpu", "mixed_buffers") > 0) == (cpu == "sapphirerapids")


@pytest.mark.parametrize("cpu", ["skylake", "icelake"])
def test_rule_3_no_poison_and_no_field_of_another_session(model, cpu):
    """The audit compares every word. The rings here are small, so that they are reused."""
    machine = model(cpu)
    sessions = [machine.start(Event(0x81d0, flags=USER | flags), ring_bytes=16384, pebs_bytes=4096)
                for flags in (MEMORY, REGS, MEMORY | REGS)]
    for session in sessions:
        session.pump_each("head", 33000)
    assert all(ring.header.written for ring in audit(machine, *sessions))


def test_rule_4_the_dump_names_every_event(model):
    machine = model("sapphirerapids")
    session = machine.open().configure(LATENCY, flags=FILTER | BTS_USER, cpus=(1,))
    session.follow(machine.loads[1])
    session.start()
    assert re.fullmatch(rf"""driver abi=1 hardware=sapphirerapids
session id=1 uid=0 pid={machine.job.pid} comm=module_exercise started .* bts_user filter
  task pid={machine.loads[1]}
  ring cpu=1 state=running .*
    event counter=\d config=0x1cd period=1037 ldlat=4 user memory
    event counter=\d config=0x8203 user kernel auxiliary
pmu cpu=1 generation=1 model=0x8f format=4 .*
  pebs index=\d+ threshold=61440 maximum=65536
  bts index=\d+ threshold=61440 maximum=65520
""", machine.dump())


@pytest.mark.parametrize("events, flags, parameter, value, reason", [
    ([LOADS], 0, "corrupt", 1, Refusal.CORRUPT),
    ([LOADS], 0, "corrupt", 2, Refusal.CORRUPT),
    ([], BTS_USER, "corrupt", 2, Refusal.CORRUPT),
    ([LOADS], 0, "vmx", 1, Refusal.VMX),
    ([LOADS], 0, "foreign", 1, Refusal.FOREIGN_USER),
])
def test_rule_4_a_halt_dumps_the_state_and_rule_5_it_is_sticky(guest, model, events, flags,
                                                               parameter, value, reason):
    machine = model("icelake")
    allow_dump(guest)
    logged = len(guest.kernel_log())
    session = machine.start(*events, flags=flags, cpus=(1,))
    session.pump("written", 10)
    machine.set(**{parameter: value})
    session.wait(lambda: session.poll() & select.POLLERR)
    machine.set(**{parameter: 0})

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
    assert machine.breaches() == ""


@pytest.fixture(scope="module")
def mutant(kernel, guest):
    driver, = kernel.build("kmod", make=["C=0", "KCFLAGS=-g0"], edits=FAULTS)
    guest.put(driver, MUTANT)
    guest.allow_log("dsd_model: .* the first: .*(not a whole number|without a flush)")


def test_a_misaligned_threshold_is_caught(model, mutant):
    machine = model("skylake", fault=1, branches=500)
    session = machine.start(flags=BTS_USER, bts_bytes=4096)
    session.wait(lambda: machine.stat("bts", "dropped"), flush=False)
    assert machine.stat("cpu", "pmis") == 0
    with pytest.raises(AssertionError, match="not a whole number of records"):
        audit(machine, session)


def test_a_missing_flush_is_caught(model, mutant, monkeypatch):
    machine = model("sapphirerapids", fault=2)
    sessions = come_and_go(machine, 20, 5000)
    with pytest.raises(AssertionError, match="without a flush"):
        audit(machine, *sessions)
    monkeypatch.setattr(machine, "breaches", str)
    with pytest.raises(AssertionError, match="do not balance"):
        audit(machine, *sessions)


def test_a_fixed_record_size_is_caught(guest, model, mutant):
    allow_dump(guest)
    machine = model("sapphirerapids", fault=3)
    sessions = come_and_go(machine, 20, 5000)
    assert machine.breaches() == ""
    with pytest.raises(AssertionError):
        assert_lossless(audit(machine, *sessions))


def test_the_mutant_passes_without_a_fault(model, mutant):
    machine = model("sapphirerapids", fault=0)
    assert_lossless(audit(machine, *come_and_go(machine, 20, 5000)))


def test_refusals_of_the_machine(guest, model):
    machine = model("icelake", busy=False)
    session = machine.open()
    for name, value, usual, pebs, bts in [
        ("no_ds", 1, 0, Refusal.NO_DS, Refusal.NO_DS),
        ("no_pebs", 1, 0, Refusal.NO_PEBS, Refusal.NONE),
        ("no_bts", 1, 0, Refusal.NONE, Refusal.NO_BTS),
        ("version", 1, -1, Refusal.PERFMON_VERSION, Refusal.PERFMON_VERSION),
        ("version", 7, -1, Refusal.PERFMON_VERSION, Refusal.PERFMON_VERSION),
        ("version", 6, -1, Refusal.PERFMON_6, Refusal.PERFMON_6),
        ("format", 15, -1, Refusal.PEBS_FORMAT, Refusal.NONE),
        ("format", 3, -1, Refusal.PEBS_FORMAT, Refusal.NONE),
        ("model", 0xfe, -1, Refusal.CPU_MODEL, Refusal.NONE),
        ("hold_counters", 1, 0, Refusal.COUNTERS_HELD, Refusal.COUNTERS_HELD),
        ("foreign", 1, 0, Refusal.FOREIGN_USER, Refusal.FOREIGN_USER),
        ("vmx", 1, 0, Refusal.VMX, Refusal.VMX),
    ]:
        machine.set(**{name: value})
        cpu = session.probe(1)
        assert (cpu.pebs_refusal, cpu.bts_refusal, cpu.blockers) == (pebs, bts, 1 << (pebs or bts))
        for code, got in (pebs, machine.refusal(LOADS)), (bts, machine.refusal(flags=BTS_USER)):
            busy = code >= Refusal.COUNTERS_HELD
            how = ("start", "EBUSY") if busy else ("configure", "EOPNOTSUPP")
            assert got == ((*how, code) if code else None)
        if name == "no_ds":
            assert machine.stat("cpu", "msr_accesses") == 0
        machine.set(**{name: usual})

    contained = Machine(guest, prefix="unshare -p -f")
    assert contained.refusal(LOADS) == ("configure", "EOPNOTSUPP", Refusal.PID_NAMESPACE)
    contained.close()
    assert machine.breaches() == ""

    assert model("lunarlake", busy=False).refusal(LOADS)[2] == Refusal.PERFMON_6
    assert model("core2", busy=False, model=0x0f).refusal(Event(0xc0))[2] == Refusal.ERRATUM


def test_refusals_of_events(model):
    machine = model("haswell", busy=False)
    for events, code in [
        ([Event(0x003c)], Refusal.EVENT),
        ([Event(0x81d0 | 1 << 20)], Refusal.EVENT),
        ([Event(0x81d0 | 1 << 32)], Refusal.EVENT),
        ([Event(0x81d0, core_type=ATOM)], Refusal.EVENT),
        ([Event(0x81d0, 31)], Refusal.PERIOD),
        ([Event(0x01c0, 127)], Refusal.PERIOD),
        ([LOADS] * 5, Refusal.TOO_MANY_EVENTS),
        ([Event(0x01c0)] * 2, Refusal.TOO_MANY_EVENTS),
        ([LATENCY, Event(0x01cd, ldlat=30)], Refusal.TOO_MANY_EVENTS),
    ]:
        assert machine.refusal(*events) == ("configure", "EOPNOTSUPP", code)
    assert machine.refusal(LOADS, LOADS, LOADS, Event(0x01c0)) is None
    assert machine.breaches() == ""


def test_sessions_in_each_others_way(model):
    machine = model("skylake", busy=False)
    first = machine.start(LATENCY, LOADS, flags=BTS_USER, cpus=(1,), ring_bytes=16384)
    for events, flags, code in [([LOADS] * 3, 0, Refusal.NO_COUNTER),
                                ([Event(0x01cd, ldlat=30)], 0, Refusal.LATENCY_CONFLICT),
                                ([], BTS_KERNEL, Refusal.BTS_CONFLICT)]:
        assert machine.refusal(*events, flags=flags) == ("start", "EBUSY", code)
    assert "pmu cpu=1 generation=1 " in machine.dump() and "pmu cpu=0" not in machine.dump()
    others = [machine.start(flags=BTS_USER, ring_bytes=16384) for _ in range(7)]
    assert first.probe(1).sessions == 8
    assert machine.refusal(LOADS) == ("start", "EBUSY", Refusal.TOO_MANY_SESSIONS)

    for session in first, *others:
        with pytest.raises(OSError) as error:
            machine.set(hold_counters=1)
        assert error.value.errno == errno.EBUSY
        session.stop()
    machine.set(hold_counters=1)
    assert machine.breaches() == ""


def test_two_sessions_get_the_same_branches(model):
    machine = model("skylake", branches=0)
    sessions = [machine.start(flags=BTS_USER | BTS_KERNEL, cpus=(1,), bts_bytes=size)
                for size in (65536, 70001)]
    machine.set(branches=50)
    sessions[0].pump("written", 3000)
    machine.set(branches=0)
    for session in sessions:
        session.stop()
    first, second = (audit(machine, session)[0] for session in sessions)
    assert first.serials == second.serials and first.tasks == second.tasks


def test_the_filter_follows_children_only_if_asked(model):
    machine = model("icelake")
    parent = machine.load(1, forks=True)
    alone, family = (machine.open().configure(LOADS, flags=FILTER | flag) for flag in (0, INHERIT))
    family.start()
    assert alone.follow(parent) == family.follow(parent) == 0
    alone.start().pump("written", 10)
    family.pump("written", 300)
    rings = audit(machine, alone, family)
    assert {pid for pid, _ in rings[1].tasks} == {parent}
    assert len(pids := {pid for pid, _ in rings[3].tasks}) > 2 and min(pids) == parent
    assert rings[0].header.written == rings[2].header.written == 0 < rings[2].header.foreign


def test_more_switches_than_the_log_holds(model):
    machine = model("haswell", events=2000, late_record=1)
    session = machine.start(LOADS, pebs_bytes=4 << 20, cpus=(1,))
    session.pump("written", 100, flush_ms=0)
    rings = audit(machine, session)
    assert_lossless(rings)
    assert total(rings, "interrupts") == 0


def test_kpti_and_the_real_cpu_are_refused(boot, options):
    """QEMU's CPU has no Debug Store. The kernel's own tracepoints show that no MSR is touched."""
    guest = boot(**options, args="pti=on")
    tracing = "/sys/kernel/tracing"
    guest.run(f"""mount -t tracefs none {tracing}; cd {tracing}
        echo 'msr >= 0xc1 && msr <= 0x600 || msr >= 0x1900 && msr < 0x2000' >events/msr/filter
        echo 1 >events/msr/enable; insmod /modules/dsd.ko""")
    machine = Machine(guest)
    session = machine.open()
    info = session.ioctl(INFO, b"\xff" * 64)[1]
    assert struct.unpack("<III4x32s16s", info) == (1, 0, 2, b"native".ljust(32, b"\0"), bytes(16))
    assert session.probe(1).blockers == 1 << Refusal.NO_DS | 1 << Refusal.KPTI
    assert machine.refusal(LOADS, flags=BTS_USER) == ("configure", "EOPNOTSUPP", Refusal.NO_DS)
    assert guest.run("insmod /modules/dsd_model.ko", check=False).status != 0
    session.close()
    guest.run("rmmod dsd")
    assert guest.read_text(f"{tracing}/events/msr/enable") == "1\n"
    assert "_msr:" not in guest.read_text(f"{tracing}/trace")

    guest.run("insmod /modules/dsd.ko; insmod /modules/dsd_model.ko")
    assert machine.refusal(LOADS) == ("configure", "EOPNOTSUPP", Refusal.KPTI)
    assert machine.refusal(flags=BTS_USER) == ("configure", "EOPNOTSUPP", Refusal.KPTI)


def test_only_the_privileged_may_open(guest, model):
    model("skylake", busy=False)
    assert guest.run("stat -c %a:%u /dev/dsd").stdout == "600:0\n"
    guest.run("chmod 666 /dev/dsd")
    assert "not permitted" in guest.run(": </dev/dsd", user="alice", check=False).stderr


def test_bad_ioctls(model):
    machine = model("icelake", busy=False)
    session = machine.open()

    def mapping(cpu, size, offset, flags=mmap.MAP_SHARED):
        return machine.batch([f"map {session.fd} {cpu} {size} {offset} {flags}"])[0][0]

    for number in request(0, 7, 0), request(3, 2, 8), request(2, 1, 64), 0:
        assert session.ioctl(number)[0] == errno.ENOTTY
    for number in INFO, PROBE, CONFIGURE, FOLLOW:
        for address in 0, 0xffffffff81000000:
            assert session.ioctl(number, address)[0] == errno.EFAULT
    for number in START, FLUSH, STOP:
        assert session.ioctl(number)[0] == errno.ENXIO
    assert mapping(0, 20480, 0) == errno.ENXIO and session.poll() == 0
    assert session.follow(1) == errno.EINVAL
    for cpu in 2, 0xffffffff:
        assert session.ioctl(PROBE, struct.pack("<I60x", cpu))[0] == errno.EINVAL

    bad = [([LOADS], options) for options in (
        {"version": 0}, {"version": 2}, {"flags": 16}, {"flags": INHERIT}, {"reserved": 1},
        {"count": 17}, {"count": 2}, {"count": 0, "flags": BTS_USER}, {"cpus": ()},
        {"cpus": (0, 2)}, {"cpus": (1023,)}, {"cpus_bytes": 0}, {"cpus_bytes": 1025},
        {"pebs_bytes": 4095}, {"pebs_bytes": (4 << 20) + 1}, {"bts_bytes": 0xffffffff},
        {"flags": BTS_KERNEL, "bts_bytes": 4096}, {"ring_bytes": 8192}, {"ring_bytes": 20480},
        {"ring_bytes": 1 << 31}, {"wakeup_bytes": (2 << 20) + 1})]
    bad += [([event], {}) for event in (
        Event(0x81d0, 0), Event(0x81d0, 1 << 31), Event(0x81d0, flags=MEMORY),
        Event(0x81d0, flags=USER | 32), Event(0x81d0, core_type=1), Event(0x81d0, reserved=1))]
    for events, options in [*bad, ([], {})]:
        with pytest.raises(Refused) as refused:
            session.configure(*events, **options)
        assert (refused.value.errno, refused.value.code) == (errno.EINVAL, Refusal.INVALID), options
    for options, error in ({"address": 8}, errno.EFAULT), ({"ring_bytes": 256 << 20}, errno.ENOMEM):
        with pytest.raises(Refused) as refused:
            session.configure(LOADS, **options)
        assert refused.value.errno == error

    session.configure(LOADS, flags=FILTER, cpus=(1,), ring_bytes=16384)
    with pytest.raises(Refused) as refused:
        session.configure(LOADS)
    assert refused.value.errno == errno.EALREADY
    for arguments in [(0, 20480, 0), (1, 4096, 1 << 32), (1, 24576, 1 << 32), (2, 20480, 2 << 32),
                      (1, 20480, (1 << 32) + 4096), (1, 20480, 1 << 32, mmap.MAP_PRIVATE)]:
        assert mapping(*arguments) == errno.EINVAL
    assert session.follow(0) == session.follow(-1) == errno.EINVAL
    assert session.follow(0x7fffffff) == errno.ESRCH
    assert session.ioctl(START, 8)[0] == errno.EFAULT and session.header(1).state == STOPPED
    assert session.ioctl(FLUSH, 1)[0] == session.ioctl(STOP, 1)[0] == errno.EINVAL
    session.stop()
    session.start()
    audit(machine, session)


def test_a_full_ring_counts_its_loss_and_keeps_its_frames(model):
    machine = model("icelake")
    session = machine.start(LOADS, flags=BTS_USER, ring_bytes=16384, wakeup_bytes=8192)
    for _ in range(2):
        lost = session.header(1).lost_ring
        session.wait(lambda: session.header(1).lost_ring > lost)
        assert session.poll() & select.POLLIN
        machine.start(BRANCHES, flags=FILTER, cpus=(1,)).stop()
        machine.call("consume", session.fd)
    session.wait(lambda: session.header(1).head - session.header(1).tail > 12000)
    rings = audit(machine, *machine.sessions)
    assert rings[1].header.written > 0 and session.poll() == 0


def test_a_scribbled_header_harms_nothing(model):
    machine = model("icelake")
    session = machine.start(LOADS, cpus=(1,), ring_bytes=16384)
    session.pump("written", 100)
    machine.set(events=0)
    session.flush()
    machine.call("consume", session.fd)
    before = session.header(1)

    for tail in before.head + 8, before.head - 16392, 1 << 63, (1 << 64) - 1:
        for offset in range(0, TAIL_OFFSET, 8):
            machine.call("store", session.fd, 1, offset, (1 << 64) - 9)
        machine.call("store", session.fd, 1, TAIL_OFFSET, tail % (1 << 64))
        session.flush()
        lost = session.header(1).lost_ring
        machine.set(events=20000)
        session.wait(lambda: session.header(1).lost_ring > lost)
        assert session.header(1)[:2] == before[:2]

    machine.call("store", session.fd, 1, TAIL_OFFSET, before.tail)
    session.pump("written", 100)
    audit(machine, session)


def test_hotplug_under_load(guest, model):
    machine = model("alderlake", late_pmi=2, late_record=1, branches=10)
    online = "/sys/devices/system/cpu/cpu1/online"
    guest.allow_log(r"no longer affine|IRQ ?\d+: set affinity")
    early = machine.start(*BIG_LITTLE[:2], flags=BTS_USER, ring_bytes=16 << 20)
    late = machine.open()
    for _ in range(3):
        guest.write(online, "0")
        assert (early.header(1).state, early.probe(1).pebs_refusal) == (OFFLINE, Refusal.OFFLINE)
        if not late.cpus:
            late.configure(LOADS, cpus=(1,)).start()
        early.pump("written", 100)
        guest.write(online, "1")
        guest.run(f"taskset -p 2 {machine.loads[1]}")
        late.pump("written", 50)
    rings = audit(machine, early, late)
    assert_lossless(rings)
    for ring in rings[1:]:
        assert [state for state in ring.states if state != RUNNING] == [OFFLINE] * 3 + [STOPPED]


def test_sleep(guest, model):
    """Opening the snapshot device announces hibernation, and closing it the return."""
    machine = model("icelake", late_record=1)
    session = machine.start(LOADS, flags=BTS_USER)
    session.pump("written", 100)
    sleeper = guest.start("exec sleep 1000 </dev/snapshot")
    session.wait(lambda: session.header(0).state == session.header(1).state == SUSPENDED)
    sleeper.stop()
    session.pump("written", 100)
    rings = audit(machine, session)
    assert_lossless(rings)
    assert rings[0].states == rings[1].states == [RUNNING, SUSPENDED, RUNNING, STOPPED]


def test_the_death_of_the_owner_stops_everything(guest, model):
    machine = model("icelake", late_pmi=2, late_record=1, branches=200)
    victim = Machine(guest)
    victim.start(LOADS, flags=BTS_USER, pebs_bytes=4096, bts_bytes=4096).pump("interrupts", 10)
    assert machine.batch(["rmmod dsd_model"])[0][0] == errno.EWOULDBLOCK
    victim.close()
    assert machine.dump() == "driver abi=1 hardware=icelake\n"
    machine.set(hold_counters=1)
    assert machine.breaches() == ""


def leaks(guest):
    """Each allocation names its caller, which is a bare address once its module has gone."""
    text = guest.run("cat /proc/vmallocinfo /sys/kernel/debug/slab/kmalloc-*/alloc_traces").stdout
    return re.findall(r"^ *(\d+|\S+-\S+ +\d+) 0xffffffffc", text, re.M)


def test_100_rounds_of_loading_leak_nothing(guest, loader):
    def percpu_kib():
        return int(re.search(r"Percpu: +(\d+)", guest.read_text("/proc/meminfo"))[1])

    before = percpu_kib()
    loader.history.clear()
    for cpu in "haswell", "icelake":
        loader.insmod(DRIVER)
        loader.insmod(MODEL, cpu=cpu, late_pmi=1)
        session = loader.start(Event(0x81d0, 1037, USER | KERNEL | REGS), pebs_bytes=4096,
                               flags=BTS_USER | FILTER, ring_bytes=16384)
        loader.call("pump", session.fd, 8 * Header._fields.index("interrupts"), 1, 2)
        session.close()
        loader.rmmod()
    two_rounds = loader.history[:]
    for _ in range(49):
        assert {error for error, _ in loader.batch(two_rounds)} == {0}

    assert percpu_kib() - before < 512
    assert leaks(guest) == []
    guest.assert_clean_log()


def test_a_leak_is_caught(guest, loader, mutant):
    """This and the next test spoil the guest, so they come last."""
    loader.insmod(MUTANT, fault=4)
    loader.insmod(MODEL)
    loader.start(flags=BTS_USER, cpus=(1,)).close()
    loader.rmmod()
    assert {"-" in leak for leak in leaks(guest)} == {True, False}, "a buffer and a slab object"


def test_reboot_stops_the_hardware(guest, loader):
    loader.insmod(DRIVER)
    loader.insmod(MODEL)
    loader.start(Event(0x81d0, flags=KERNEL), flags=BTS_KERNEL).pump("written", 10)
    guest.assert_clean_log()
    with pytest.raises(GuestError, match="the PMU is idle at reboot"):
        guest.run("reboot -f")
