# SPDX-License-Identifier: MIT
"""/dev/dsd on the emulated PMU: what it refuses, and how it lives with the rest of the kernel."""

import errno
import mmap
import re
import select
import struct

import pytest

from harness import GuestError
from live_rig import until
from module_audit import assert_lossless, audit
from module_device import (ATOM, BRANCHES, BTS_KERNEL, BTS_USER, CONFIGURE, DEBUGCTL, DRIVER,
                           FILTER, FIXED_CTRL, FLUSH, FOLLOW, IGNORE, INFO, INHERIT, KERNEL,
                           LATENCY, LOADS, MEMORY, OFFLINE, PROBE, REGS, RUNNING, START, STOP,
                           STOPPED, SUSPENDED, TAIL_OFFSET, USER, Event, Header, Machine, Refusal,
                           Refused, registers, request)

pytest_plugins = ["module_device"]

BLOCKER = "/sys/class/misc/dsd/blocker"
KVM = "/sys/module/dsd_test_kvm/parameters"


@pytest.fixture
def guest(bench):
    return bench.guest


def assert_refused(machine, pebs, bts):
    info = machine.open().probe(1)
    assert (info.pebs_refusal, info.bts_refusal, info.blockers) == (pebs, bts, 1 << (pebs or bts))
    for code, got in (pebs, machine.refusal(LOADS)), (bts, machine.refusal(flags=BTS_USER)):
        how = ("start", "EBUSY") if code >= Refusal.COUNTERS_HELD else ("configure", "EOPNOTSUPP")
        assert got == ((*how, code) if code else None)


@pytest.mark.parametrize("settings, pebs, bts", [
    ({"no_ds": 1}, Refusal.NO_DS, Refusal.NO_DS),
    ({"no_pebs": 1}, Refusal.NO_PEBS, Refusal.NONE),
    ({"no_bts": 1}, Refusal.NONE, Refusal.NO_BTS),
    ({"version": 1}, Refusal.PERFMON_VERSION, Refusal.PERFMON_VERSION),
    ({"version": 7}, Refusal.PERFMON_VERSION, Refusal.PERFMON_VERSION),
    ({"format": 7}, Refusal.PEBS_FORMAT, Refusal.NONE),
    ({"format": 3}, Refusal.PEBS_FORMAT, Refusal.NONE),
    ({"format": 15}, Refusal.PEBS_FORMAT, Refusal.NONE),
    ({"model": 0xfe}, Refusal.CPU_MODEL, Refusal.NONE),
    ({"vmx": 1}, Refusal.VMX, Refusal.VMX),
], ids=str)
def test_refusals_of_the_machine(guest, cpu, settings, pebs, bts):
    machine = cpu("icelake", busy=False, **settings)
    assert_refused(machine, pebs, bts)
    assert guest.read_text(BLOCKER).strip() == (pebs.name.lower().replace("_", "-")
                                                if pebs and bts else "")
    if pebs == Refusal.NO_DS:
        assert machine.pmu.counts()["msr_accesses"] == 0


@pytest.mark.parametrize("register, value", [(0x187, 0x4300c0), (FIXED_CTRL, 0xb0),
                                             (DEBUGCTL, 1 << 12)])
def test_another_user_of_the_pmu_is_refused(guest, cpu, register, value):
    machine = cpu("icelake", busy=False)
    before = machine.pmu.read_msr(1, register)
    machine.pmu.write_msr(1, register, value)
    assert_refused(machine, Refusal.FOREIGN_USER, Refusal.FOREIGN_USER)
    machine.pmu.write_msr(1, register, before)


def test_other_refusals(guest, cpu):
    cpu("icelake", busy=False)
    contained = Machine(guest, prefix="unshare -p -f")
    assert contained.refusal(LOADS) == ("configure", "EOPNOTSUPP", Refusal.PID_NAMESPACE)
    contained.close()
    assert cpu("core2", busy=False, model=0x0f).refusal(Event(0xc0))[2] == Refusal.ERRATUM

    machine = cpu("kvm", busy=False)
    for event in LOADS, Event(0x00c0, flags=USER | REGS), Event(0x01cd, flags=USER):
        assert machine.refusal(event) == ("configure", "EOPNOTSUPP", Refusal.EVENT)


def test_refusals_of_events(cpu):
    machine = cpu("haswell", busy=False)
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


def test_sessions_in_each_others_way(cpu):
    machine = cpu("skylake", busy=False)
    first = machine.start(LATENCY, LOADS, flags=BTS_USER, cpus=(1,), ring_bytes=16384)
    generation = re.search(r"pmu cpu=1 generation=\d+ ", machine.dump())[0]
    for events, flags, code in [([LOADS] * 3, 0, Refusal.NO_COUNTER),
                                ([Event(0x01cd, ldlat=30)], 0, Refusal.LATENCY_CONFLICT),
                                ([], BTS_KERNEL, Refusal.BTS_CONFLICT)]:
        assert machine.refusal(*events, flags=flags) == ("start", "EBUSY", code)
    assert generation in machine.dump() and "pmu cpu=0" not in machine.dump()
    for _ in range(7):
        machine.start(flags=BTS_USER, ring_bytes=16384)
    assert first.probe(1).sessions == 8
    assert machine.refusal(LOADS) == ("start", "EBUSY", Refusal.TOO_MANY_SESSIONS)


def test_perf_and_the_driver_exclude_each_other(bench, cpu):
    machine, bench.found = cpu("icelake", busy=False), None
    counter = machine.call("perf_open")
    assert_refused(machine, Refusal.COUNTERS_HELD, Refusal.COUNTERS_HELD)
    assert bench.guest.read_text(BLOCKER) == "\n"
    machine.call("close", counter)

    for session in [machine.start(LOADS, cpus=(1,)), machine.start(flags=BTS_USER, cpus=(0,))]:
        assert machine.batch(["perf_open"])[0][0] == errno.EBUSY
        session.stop()
    machine.call("close", machine.call("perf_open"))


@pytest.mark.parametrize("only_entry", [0, 1])
def test_an_idle_kvm_is_no_obstacle_and_a_cpu_stops_before_it_enters_a_guest(guest, cpu,
                                                                             only_entry):
    machine = cpu("icelake", vmx=1)
    machine.insmod("/modules/dsd_test_kvm.ko", only_entry=only_entry)
    session = machine.start(LOADS, flags=BTS_USER, ring_bytes=16 << 20)
    session.pump_each("written", 100)
    assert session.total("guest_ns") == 0
    guest.run(f"taskset 2 sh -c 'echo 20 >{KVM}/run'")
    session.pump_each("written", 100)
    rings = audit(machine, session)
    machine.call("rmmod", "dsd_test_kvm")
    assert_lossless(rings)
    assert rings[0].header.guest_ns == 0 < rings[1].header.guest_ns
    assert rings[1].states == [RUNNING, STOPPED]


def test_the_real_kvm_has_the_tracepoints(kernel, bench, cpu):
    """Whichever of the two modules comes first, and whichever goes first."""
    machine = cpu("icelake", busy=False)
    for name in "irqbypass", "kvm":
        bench.guest.write(f"/modules/{name}.ko", kernel.module(name))
        machine.insmod(f"/modules/{name}.ko")
    assert machine.dump() == "driver abi=1 kvm\n"
    bench.load(None)
    bench.load(bench.DRIVER)
    assert machine.dump() == "driver abi=1 kvm\n"
    machine.call("rmmod", "kvm")
    assert machine.dump() == "driver abi=1\n"


def test_only_the_privileged_may_open(guest, cpu):
    cpu("skylake", busy=False)
    assert guest.run("stat -c %a:%u /dev/dsd").stdout == "600:0\n"
    guest.run("chmod 666 /dev/dsd")
    assert "not permitted" in guest.run(": </dev/dsd", user="alice", check=False).stderr


def test_bad_ioctls(cpu):
    machine = cpu("icelake", busy=False)
    session = machine.open()

    def mapping(number, size, offset, flags=mmap.MAP_SHARED):
        return machine.batch([f"map {session.fd} {number} {size} {offset} {flags}"])[0][0]

    for number in request(0, 7, 0), request(3, 2, 8), request(2, 1, 64), 0:
        assert session.ioctl(number)[0] == errno.ENOTTY
    for number in INFO, PROBE, CONFIGURE, FOLLOW, IGNORE:
        for address in 0, 0xffffffff81000000:
            assert session.ioctl(number, address)[0] == errno.EFAULT
    for number in START, FLUSH, STOP:
        assert session.ioctl(number)[0] == errno.ENXIO
    assert mapping(0, 20480, 0) == errno.ENXIO and session.poll() == 0
    assert session.follow(1) == session.ignore(1) == errno.EINVAL
    for number in 2, 0xffffffff:
        assert session.ioctl(PROBE, struct.pack("<I60x", number))[0] == errno.EINVAL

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
    assert session.follow(0) == session.follow(-1) == session.ignore(1) == errno.EINVAL
    assert session.follow(0x7fffffff) == errno.ESRCH
    assert session.ioctl(START, 8)[0] == errno.EFAULT and session.header(1).state == STOPPED
    assert session.ioctl(FLUSH, 1)[0] == session.ioctl(STOP, 1)[0] == errno.EINVAL
    session.stop()
    session.start()
    audit(machine, session)


def test_a_full_ring_counts_its_loss_and_keeps_its_frames(cpu):
    machine = cpu("icelake")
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


def test_a_scribbled_header_harms_nothing(cpu):
    machine = cpu("icelake")
    session = machine.start(LOADS, cpus=(1,), ring_bytes=16384, flags=FILTER)
    load = machine.loads[1]
    session.follow(load.pid)
    session.pump("written", 100)
    load.pause()
    session.flush()
    machine.call("consume", session.fd)
    before = session.header(1)

    for tail in before.head + 8, before.head - 16392, 1 << 63, (1 << 64) - 1:
        for offset in range(0, TAIL_OFFSET, 8):
            machine.call("store", session.fd, 1, offset, (1 << 64) - 9)
        machine.call("store", session.fd, 1, TAIL_OFFSET, tail % (1 << 64))
        session.flush()
        lost = session.header(1).lost_ring
        load.resume()
        session.wait(lambda: session.header(1).lost_ring > lost)
        assert session.header(1)[:2] == before[:2]

    machine.call("store", session.fd, 1, TAIL_OFFSET, before.tail)
    session.pump("written", 100)
    audit(machine, session)


def test_hotplug_under_load(bench, guest, cpu):
    machine = cpu("icelake", late_pmi=2, late_record=1, reset_on_init=1)
    online = "/sys/devices/system/cpu/cpu1/online"
    guest.allow_log(r"no longer affine|IRQ ?\d+: set affinity")
    early = machine.start(LATENCY, flags=BTS_USER, ring_bytes=16 << 20)
    late, bench.found = machine.open(), None
    for _ in range(3):
        guest.write(online, "0")
        assert (early.header(1).state, early.probe(1).pebs_refusal) == (OFFLINE, Refusal.OFFLINE)
        assert machine.pmu.read_msr(1, 0x3f1) == machine.pmu.read_msr(1, DEBUGCTL) & 0x7c0 == 0
        if not late.cpus:
            late.configure(LOADS, cpus=(1,)).start()
        early.pump("written", 100)
        guest.write(online, "1")
        guest.run(f"taskset -ap 2 {machine.loads[1].pid}")
        late.pump("written", 50)
    rings = audit(machine, early, late)
    assert_lossless(rings)
    for ring in rings[1:]:
        assert [state for state in ring.states if state != RUNNING] == [OFFLINE] * 3 + [STOPPED]


def test_sleep(bench, guest, cpu):
    """Opening the snapshot device announces hibernation, and closing it the return."""
    machine = cpu("icelake", late_record=1)
    session = machine.start(LOADS, flags=BTS_USER, ring_bytes=16 << 20)
    session.pump("written", 100)
    sleeper = guest.start("exec sleep 1000 </dev/snapshot")
    session.wait(lambda: session.header(0).state == session.header(1).state == SUSPENDED)
    assert [registers(machine.pmu, number) for number in (0, 1)] == bench.found
    sleeper.stop()
    session.pump("written", 100)
    rings = audit(machine, session)
    assert_lossless(rings)
    assert rings[0].states == rings[1].states == [RUNNING, SUSPENDED, RUNNING, STOPPED]


def test_the_death_of_the_owner_stops_everything(guest, cpu):
    machine = cpu("icelake", late_pmi=2, late_record=1)
    victim = Machine(guest)
    victim.start(LOADS, flags=BTS_USER, pebs_bytes=4096, bts_bytes=4096).pump("interrupts", 10)
    assert machine.batch(["rmmod dsd"])[0][0] == errno.EWOULDBLOCK
    victim.close()
    assert machine.dump() == "driver abi=1\n"


def test_100_rounds_of_loading_leak_nothing(bench, guest, cpu):
    def kib(name):
        return int(re.search(rf"{name}: +(\d+)", guest.read_text("/proc/meminfo"))[1])

    def available():
        """Freed pages do not count while they are on a CPU's own list, which compacting empties."""
        guest.write("/proc/sys/vm/compact_memory", "1")
        return kib("MemAvailable")

    for profile in "haswell", "pantherlake":
        machine = cpu(profile, busy=False, driver=None, late_pmi=1, log=0)
        before = kib("Percpu"), kib("MemAvailable")
        machine.history.clear()
        machine.insmod(DRIVER)
        session = machine.start(Event(0x81d0, 1037, USER | KERNEL | REGS), pebs_bytes=1 << 20,
                                flags=BTS_USER | FILTER, ring_bytes=16384)
        assert session.ignore(1) == 0
        machine.call("pump", session.fd, 8 * Header._fields.index("foreign"), 1, 2)
        session.close()
        machine.rmmod()
        assert {error for error, _ in machine.batch(machine.history * 49)} == {0}
        assert kib("Percpu") - before[0] < 512
        until(lambda: before[1] - available() < 40 << 10, "freed memory to return", pause=0.5)
    until(lambda: not bench.leaks(), "what RCU frees later", pause=0.5)


def test_reboot_stops_the_hardware(bench, guest, cpu):
    """This ends the guest, so it comes after all that share it."""
    machine = cpu("icelake")
    machine.insmod("/modules/dsd_test_observer.ko")
    machine.start(Event(0x81d0, 4999, USER | KERNEL), flags=BTS_USER).pump("written", 10)
    guest.assert_clean_log()
    bench.undo = None
    with pytest.raises(GuestError, match="the PMU is idle at reboot"):
        guest.run("reboot -f")
