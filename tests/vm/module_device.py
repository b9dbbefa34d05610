# SPDX-License-Identifier: MIT
"""/dev/dsd in a guest, by way of module_exerciser.c, and the emulated PMU behind it."""

import contextlib
import enum
import errno
import itertools
import mmap
import os
import re
import signal
import struct
import subprocess
from collections import namedtuple
from dataclasses import dataclass

import pytest

from live_rig import until

USER, KERNEL, MEMORY, REGS, EVEN = 1, 2, 4, 8, 16
BTS_USER, BTS_KERNEL, FILTER, INHERIT = 1, 2, 4, 8
ATOM, CORE = 0x20, 0x40
STOPPED, RUNNING, OFFLINE, SUSPENDED, HALTED = range(5)
BITMAP_ADDRESS = 0x10000000

Refusal = enum.IntEnum("Refusal", """NONE NO_DS KPTI PERFMON_VERSION PERFMON_6 NO_PEBS NO_BTS
    PEBS_FORMAT CPU_MODEL ERRATUM PID_NAMESPACE EVENT PERIOD TOO_MANY_EVENTS COUNTERS_HELD
    FOREIGN_USER VMX NO_COUNTER LATENCY_CONFLICT BTS_CONFLICT TOO_MANY_SESSIONS OFFLINE INVALID
    CORRUPT""", start=0)

Header = namedtuple("Header", """head written lost_ring lost_hardware possible foreign paused_ns
    interrupts state reason cpu ring_bytes throttled_ns guest_ns tail""")
Cpu = namedtuple("Cpu", """cpu pebs_refusal bts_refusal blockers capabilities counters family model
    stepping core core_type perfmon_version format counter_width fixed_width sessions""")
HEADER = struct.Struct("<8Q4I32x3Q")
CPU = struct.Struct("<I2H3QH8BH20x")
CONFIG = struct.Struct("<2IQ6I2Q16x")
EVENT = struct.Struct("<QI2HB6xB")
TAIL_OFFSET = HEADER.size - 8


def offset_of(field):
    """Of a total in a ring's header. Reserved words lie before the last two."""
    return 8 * (Header._fields.index(field) + 2 * (field in ("throttled_ns", "guest_ns")))


def request(direction, number, size):
    return direction << 30 | size << 16 | 0xD5 << 8 | number


INFO = request(2, 0, 64)
PROBE = request(3, 1, CPU.size)
CONFIGURE = request(3, 2, CONFIG.size + 16 * EVENT.size)
FOLLOW = request(1, 3, 4)
START = request(2, 4, 16)
FLUSH = request(0, 5, 0)
STOP = request(0, 6, 0)
IGNORE = request(1, 7, 4)

DRIVER = "/modules/dsd.ko"
RECORD_NS = "/sys/module/dsd/parameters/record_ns"
DEBUGCTL, FIXED_CTRL, GLOBAL_CTRL, DS_AREA = 0x1d9, 0x38d, 0x38f, 0x600
# What perf may have left in registers that it does not write again. PEBS_BASE, PEBS_INDEX, CFG_C.
LEFT_BY_PERF = {DEBUGCTL: 1 << 14, DS_AREA: 0xfffffe0000001000, 0x3f2: 0x1f00000c,
                GLOBAL_CTRL: 0x700000003, 0x3f4: 0x7000004, 0x3f5: 0x1100000000,
                **{0x1903 + 4 * counter: 1 << 63 | 0xffff0000 for counter in (*range(10), 32)}}
REGISTERS = [*LEFT_BY_PERF, FIXED_CTRL, 0x3f1, *range(0x186, 0x18e), 0x1921, 0x1925]


@dataclass(frozen=True)
class Event:
    config: int
    period: int = 499
    flags: int = USER | MEMORY | REGS
    ldlat: int = 0
    core_type: int = 0
    reserved: int = 0


LOADS = Event(0x81d0)
LATENCY = Event(0x01cd, 307, USER | MEMORY, ldlat=3)
BRANCHES = Event(0x00c4, 37, USER | REGS)
BIG_LITTLE = [Event(0x01cd, 307, USER | MEMORY, 3, CORE),
              Event(0x05d0, 307, USER | MEMORY, 3, ATOM),
              Event(0x02cd, core_type=CORE), Event(0x06d0, core_type=ATOM)]


class Refused(OSError):
    def __init__(self, error, refusal):
        code, self.cpu, self.event = struct.unpack_from("<Iii", refusal)
        self.code = Refusal(code)
        super().__init__(error, f"{self.code.name} on CPU {self.cpu}, event {self.event}")


class Session:
    """One open file."""

    def __init__(self, machine):
        self.machine = machine
        self.fd = int(machine.call("open"))
        self.cpus = ()
        self.events = ()
        machine.sessions.append(self)

    def ioctl(self, number, argument=0):
        """Returns the errno, and what became of an argument of bytes."""
        if isinstance(argument, int):
            return self.machine.batch([f"ioctl_value {self.fd} {number} {argument}"])[0]
        error, result = self.machine.batch([f"ioctl {self.fd} {number} {argument.hex()}"])[0]
        return error, bytes.fromhex(result)

    def probe(self, cpu):
        error, result = self.ioctl(PROBE, struct.pack("<I", cpu).ljust(CPU.size, b"\xff"))
        assert error == 0 and result[-20:] == bytes(20)
        return Cpu(*CPU.unpack(result))

    def configure(self, *events, flags=0, cpus=(0, 1), pebs_bytes=0, bts_bytes=0,
                  ring_bytes=4 << 20, wakeup_bytes=0, version=1, address=BITMAP_ADDRESS,
                  cpus_bytes=128, count=None, reserved=0):
        self.machine.call("bitmap", sum(1 << cpu for cpu in cpus).to_bytes(128, "little").hex())
        config = CONFIG.pack(version, flags, address, cpus_bytes,
                             len(events) if count is None else count, pebs_bytes, bts_bytes,
                             ring_bytes, wakeup_bytes, 0, reserved)
        config += b"".join(EVENT.pack(*vars(event).values()) for event in events)
        error, result = self.ioctl(CONFIGURE, config.ljust(CONFIG.size + 16 * EVENT.size, b"\0"))
        if error:
            raise Refused(error, result[CONFIG.size - 16:])
        self.cpus, self.events = cpus, events
        self.pebs_bytes, self.bts_bytes, self.ring_bytes = CONFIG.unpack_from(result)[5:8]
        for cpu in cpus:
            self.machine.call("map", self.fd, cpu, 4096 + self.ring_bytes, cpu << 32,
                              mmap.MAP_SHARED)
        return self

    def follow(self, pid):
        return self.ioctl(FOLLOW, struct.pack("<i", pid))[0]

    def ignore(self, pid):
        return self.ioctl(IGNORE, struct.pack("<i", pid))[0]

    def start(self):
        error, refusal = self.ioctl(START, bytes(16))
        if error:
            raise Refused(error, refusal)
        return self

    def flush(self):
        assert self.ioctl(FLUSH)[0] == 0

    def stop(self):
        assert self.ioctl(STOP)[0] == 0

    def close(self):
        self.machine.call("close", self.fd)
        self.machine.sessions.remove(self)

    def poll(self):
        return int(self.machine.call("poll", self.fd))

    def header(self, cpu):
        return Header(*HEADER.unpack(bytes.fromhex(self.machine.call("header", self.fd, cpu))))

    def total(self, field):
        return sum(getattr(self.header(cpu), field) for cpu in self.cpus)

    def pump(self, field, more, flush_ms=20):
        """Read the rings until a total has grown by so much."""
        self.machine.call("pump", self.fd, offset_of(field), self.total(field) + more, flush_ms)

    def pump_each(self, field, more, flush_ms=20):
        """The same, for the total of each CPU."""
        goals = {cpu: getattr(self.header(cpu), field) + more for cpu in self.cpus}
        for _ in range(100):
            if all(getattr(self.header(cpu), field) >= goal for cpu, goal in goals.items()):
                return
            self.pump(field, more, flush_ms)
        raise TimeoutError(f"a CPU is silent: {[self.header(cpu) for cpu in self.cpus]}")

    def wait(self, condition, flush=True):
        """Leave the rings unread until the condition holds."""
        for _ in range(3000):
            if condition():
                return
            self.machine.call("pause", 20000)
            if flush:
                self.flush()
        raise TimeoutError(f"still waiting, with {[self.header(cpu) for cpu in self.cpus]}")

    def frames(self, cpu):
        self.machine.call("consume", self.fd)
        file = self.machine.call("file", self.fd, cpu)
        return self.machine.guest.read(f"/proc/{self.machine.job.pid}/fd/{file}")


class Workload:
    """A kmod_workload on one CPU. `tids` are those of its threads that mark their records."""

    def __init__(self, guest, cpu, argument="", user="root"):
        self.guest = guest
        self.job = guest.start(f"taskset -c {cpu} kmod_workload {argument}", user=user)
        until(lambda: self.job.poll() or self.job.stdout().endswith("\n"), "the workload")
        assert not self.job.poll(), str(self.job.poll())
        self.pid, *others = map(int, self.job.stdout().split())
        self.tids = [self.pid, *others] if others else []

    def pause(self):
        """Its threads have stopped on return, so that what the PMU has made of them is final."""
        self.job.signal(signal.SIGSTOP, group=True)
        for tid in self.tids:
            until(lambda: ") T " in self.guest.read_text(f"/proc/{self.pid}/task/{tid}/stat"),
                  "a stop", pause=0.005)

    def resume(self):
        self.job.signal(signal.SIGCONT, group=True)


def modules(kernel, folder, *sources):
    """The driver and others for a guest. Without debug information they load in half the time."""
    for source in "kmod", *sources:
        for module in kernel.build(source):
            subprocess.run(["objcopy", "--strip-debug", module, folder / module.name], check=True)
    return [*folder.iterdir()]


def registers(pmu, cpu):
    """Those of the registers that the driver programs which this CPU has."""
    found = {}
    for number in REGISTERS:
        with contextlib.suppress(ValueError):
            found[hex(number)] = hex(pmu.read_msr(cpu, number))
    return found


class Machine:
    """An exerciser in a guest."""

    serial = itertools.count()

    def __init__(self, guest, prefix=""):
        self.guest, self.pmu = guest, guest.pmu
        self.sessions = []
        self.loads = []
        self.folder = f"/tmp/exerciser-{next(self.serial)}"
        self.history = []
        self.job = guest.start(f"{prefix} module_exerciser {self.folder}")
        while not self.job.stdout():
            assert not self.job.poll(0.01), self.job.poll()

    def close(self):
        self.job.signal(signal.SIGKILL, group=True)
        self.job.wait()

    def batch(self, commands):
        """The errno and the result of each command."""
        self.history += commands
        self.guest.write(f"{self.folder}/requests", "\n".join(commands))
        lines = self.guest.read_text(f"{self.folder}/replies").splitlines()
        return [(int(error), result) for result, error in (line.split(" ") for line in lines)]

    def call(self, *words):
        (error, result), = self.batch([" ".join(map(str, words))])
        if error:
            raise OSError(error, f"{words}: {os.strerror(error)}")
        return result

    def insmod(self, path, **parameters):
        self.call("insmod", path, ",".join(f"{name}={value}" for name, value in parameters.items()))

    def rmmod(self):
        self.call("rmmod", "dsd")

    def open(self):
        return Session(self)

    def start(self, *events, **options):
        return self.open().configure(*events, **options).start()

    def refusal(self, *events, **options):
        """Why a session does not start: the ioctl, its errno and the code."""
        session, stage = self.open(), "configure"
        try:
            session.configure(*events, **options)
            stage = "start"
            session.start()
        except Refused as refused:
            return stage, errno.errorcode[refused.errno].replace("ENOTSUP", "EOPNOTSUPP"), \
                refused.code
        finally:
            session.close()
        return None

    def dump(self):
        return self.guest.read_text("/sys/kernel/debug/dsd/state")


def allow_dump(guest):
    guest.allow_log(r"\] dsd: (a CPU has halted|driver|session|halt|pmu| )")


def come_and_go(machine, rounds, wide=Event(0x81d0, 1009, USER | REGS), between=(),
                enough=lambda counts: True, **sizes):
    """A load-latency group on one process starts and stops beside two system-wide sessions.

    The rounds are repeated until the PMU's counts are `enough`.
    """
    sizes["ring_bytes"] = 16 << 20
    latency = Event(0x05d0 if machine.pmu.profile == "clearwaterforest" else 0x01cd, 307,
                    USER | MEMORY, 3)
    wide = machine.start(wide, **sizes)
    group = machine.open().configure(latency, Event(0x82d0, 1013, USER | MEMORY), flags=FILTER,
                                     **sizes)
    plain = machine.start(Event(0x00c4, 53, USER), cpus=(0,), **sizes)
    assert group.follow(machine.loads[0].pid) == 0
    start, stop = f"ioctl {group.fd} {START} {'00' * 16}", f"ioctl_value {group.fd} {STOP} 0"

    def go_round():
        replies = machine.batch([start, "pause 1000", *between, stop, "pause 1000",
                                 f"consume {wide.fd}"] * rounds)
        assert {error for error, _ in replies} == {0}
        return enough(machine.pmu.counts())

    until(go_round, "enough rounds", pause=0)
    return wide, group, plain


class Bench:
    """A guest that many tests share, with the driver loaded and a workload for each CPU."""

    DRIVER = (DRIVER, {})

    def __init__(self, guest):
        self.guest, self.pmu = guest, guest.pmu
        # The report of a slow NMI is printed inside it, for longer than any headroom lasts.
        guest.write("/sys/kernel/debug/x86/nmi_longest_ns", str(1 << 60))
        self.machine = Machine(guest)
        self.machine.loads = [Workload(guest, cpu) for cpu in (0, 1)]
        self.driver = self.undo = self.found = None
        self.pause()

    def pause(self):
        for load in self.machine.loads:
            load.pause()

    def load(self, driver):
        """`driver` is a path and its parameters, or None."""
        if driver != self.driver and self.driver:
            self.machine.rmmod()
        if driver != self.driver and driver:
            self.machine.insmod(driver[0], **driver[1])
        self.driver = driver

    def begin(self, profile, busy=True, driver=DRIVER, **settings):
        """Gives the machine, with this CPU and these settings of the emulator."""
        self.end()
        self.load(driver)
        self.undo = self.pmu.set(profile=profile, **{
            "log": 1, "poison": 1, "late_pmi": 0, "late_record": 0, "chaos": 0, **settings})
        for cpu in 0, 1:
            for number, value in LEFT_BY_PERF.items():
                with contextlib.suppress(ValueError):
                    self.pmu.write_msr(cpu, number, value)
        self.found = [registers(self.pmu, cpu) for cpu in (0, 1)]
        self.pmu.reset()
        for load in self.machine.loads if busy else ():
            load.resume()
        return self.machine

    def end(self):
        """Closes all sessions. The registers must then be as they were, unless `found` is None."""
        if not self.undo:
            return
        self.pause()
        while self.machine.sessions:
            self.machine.sessions[-1].close()
        left = [registers(self.pmu, cpu) for cpu in (0, 1)]
        self.pmu.set(**self.undo)
        self.undo = None
        self.pmu.reset()
        assert left == (self.found or left), "the registers were not given back as they were"
        self.guest.assert_clean_log()

    def leaks(self):
        """Each allocation names its caller, which is a bare address once its module has gone."""
        text = self.guest.run("cat /proc/vmallocinfo /sys/kernel/debug/slab/kmalloc-*/alloc_traces")
        return re.findall(r"^ *(\d+|\S+-\S+ +\d+) 0xffffffffc", text.stdout, re.M)


@pytest.fixture(scope="module")
def bench(kernel, boot_shared, build, tmp_path_factory):
    return Bench(boot_shared(
        pmu="icelake", slub_debug=True, args="rcupdate.rcu_expedited=1",
        programs=[build / "tests/vm/module_exerciser", build / "tests/vm/kmod_workload"],
        modules=modules(kernel, tmp_path_factory.mktemp("modules"), "tests/vm/module_standins")))


@pytest.fixture
def cpu(bench):
    """cpu(profile, **settings) is Bench.begin()."""
    yield bench.begin
    bench.end()
