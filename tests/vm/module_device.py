# SPDX-License-Identifier: MIT
"""/dev/dsd in a guest, by way of module_exerciser.c, with the modules behind it."""

import enum
import errno
import itertools
import mmap
import os
import signal
import struct
from collections import namedtuple
from dataclasses import dataclass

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
    interrupts state reason cpu ring_bytes tail""")
Cpu = namedtuple("Cpu", """cpu pebs_refusal bts_refusal blockers capabilities counters family model
    stepping core core_type perfmon_version format counter_width fixed_width sessions""")
HEADER = struct.Struct("<8Q4I48xQ")
CPU = struct.Struct("<I2H3QH8BH20x")
CONFIG = struct.Struct("<2IQ6I2Q16x")
EVENT = struct.Struct("<QI2HB6xB")
TAIL_OFFSET = HEADER.size - 8


def request(direction, number, size):
    return direction << 30 | size << 16 | 0xD5 << 8 | number


INFO = request(2, 0, 64)
PROBE = request(3, 1, CPU.size)
CONFIGURE = request(3, 2, CONFIG.size + 16 * EVENT.size)
FOLLOW = request(1, 3, 4)
START = request(2, 4, 16)
FLUSH = request(0, 5, 0)
STOP = request(0, 6, 0)


@dataclass(frozen=True)
class Event:
    config: int
    period: int = 4999
    flags: int = USER | MEMORY | REGS
    ldlat: int = 0
    core_type: int = 0
    reserved: int = 0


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
        self.machine.call("pump", self.fd, 8 * Header._fields.index(field),
                          self.total(field) + more, flush_ms)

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


class Machine:
    """An exerciser in a guest, and the model's parameters and files."""

    serial = itertools.count()

    def __init__(self, guest, prefix=""):
        self.guest = guest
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
        self.call("rmmod", "dsd_model")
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

    def load(self, cpu, forks=False):
        """Start a workload, and return its pid."""
        pid, self.spin = map(int, self.call("load", cpu, int(forks)).split(","))
        self.loads.append(pid)
        return pid

    def freeze_loads(self):
        self.job.signal(signal.SIGSTOP, group=True)
        self.job.signal(signal.SIGCONT)

    def set(self, **parameters):
        for name, value in parameters.items():
            self.guest.write(f"/sys/module/dsd_model/parameters/{name}", str(value))

    def breaches(self):
        return self.guest.read_text("/sys/kernel/debug/dsd_model/breaches")

    def stats(self, kind):
        lines = self.guest.read_text("/sys/kernel/debug/dsd_model/stats").splitlines()
        return [{key: int(value, 0) for key, value in (word.split("=") for word in words)}
                for first, *words in map(str.split, lines) if first == kind]

    def stat(self, kind, key):
        return sum(line[key] for line in self.stats(kind))

    def dump(self):
        return self.guest.read_text("/sys/kernel/debug/dsd/state")
