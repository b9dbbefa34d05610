# SPDX-License-Identifier: MIT
"""The emulated PMU of a running guest: its settings, and what it has produced.

tests/emulator/settings.h explains the settings. A breach is a broken rule of the hardware: a buffer
or DS area that is not writable, a threshold between two records or beyond the buffer, an index or
address changed while recording, an event on a counter that cannot sample it, a latency threshold
below 3, or a period below Haswell's minimum. Any breach fails the test, unless take_breaches()
took it.
"""

import contextlib
import json
import os
import socket
import struct
import tempfile
from dataclasses import dataclass
from typing import Any, Iterator, Mapping, NamedTuple

from .emulator import plugin

# Each profile, with the oldest of our kernels whose driver knows the CPU.
PROFILES = {
    "core2": "6.1", "nehalem": "6.1", "haswell": "6.1", "skylake": "6.1", "icelake": "6.1",
    "kvm": "6.1", "sapphirerapids": "6.1", "alderlake": "6.1", "zen4": "6.1",
    "graniterapids": "6.12", "lunarlake": "6.12", "arrowlake-h": "newest", "pantherlake": "newest",
    "clearwaterforest": "newest",
}
RECORD_KINDS = ("bts", "pebs", "ibs")
LOG_ENTRY = struct.Struct("<BB??IQQQQ")


class EventCounts(NamedTuple):
    """One event on one counter. Fixed counters are numbered from 32."""

    cpu: int
    counter: int
    config: int
    events: int
    overflows: int  # those that ask for an interrupt
    records: int  # with the dropped ones
    dropped: int


class Space(NamedTuple):
    """The records made in one address space. Its label is 0 unless it called emulator_label()."""

    cr3: int
    label: int
    bts: int
    pebs: int
    ibs: int


class Record(NamedTuple):
    cpu: int
    kind: str
    dropped: bool
    user: bool
    counters: int  # a mask
    offset: int  # in its buffer
    fs_base: int
    cr3: int
    data: bytes

    @property
    def words(self) -> tuple[int, ...]:
        return struct.unpack(f"<{len(self.data) // 8}Q", self.data)


@dataclass(frozen=True)
class Counts:
    """`counts["pebs"]` sums a key of `cpus`.

    The keys are pebs, bts and ibs (records, including dropped ones), pebs_dropped, bts_dropped,
    overflows, collisions, mixed_buffers, pmis, late_pmis, nmis and msr_accesses.
    """

    cpus: list[dict[str, int]]
    events: list[EventCounts]
    spaces: list[Space]
    chaos_places: int

    def __getitem__(self, key: str) -> int:
        return sum(cpu[key] for cpu in self.cpus)

    def of_event(self, config: int, key: str = "records") -> int:
        return sum(getattr(event, key) for event in self.events if event.config == config)

    def of_label(self, label: int, key: str) -> int:
        return sum(getattr(space, key) for space in self.spaces if space.label == label)


def words(settings: Mapping[str, int | str]) -> str:
    return " ".join(f"{name}={value if isinstance(value, str) else int(value)}"
                    for name, value in settings.items())


class Pmu:
    """All of it works from the host, so it disturbs nothing and answers even if the guest hangs."""

    def __init__(self, profile: str, settings: Mapping[str, int]) -> None:
        if profile not in PROFILES:
            raise ValueError(f"no emulated CPU {profile!r}: choose from {', '.join(PROFILES)}")
        self.profile = profile
        library = plugin()
        self._log = tempfile.TemporaryFile()
        self._socket, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(120)
        self.fds = [self._log.fileno(), self._theirs.fileno()]
        self.environment = {
            "QEMU_HOOKS_PLUGIN": str(library), "QEMU_HOOKS_FD": str(self._theirs.fileno()),
            "QEMU_HOOKS_ARGUMENT": f"{self._log.fileno()} profile={profile} {words(settings)}"}
        # Without ERMS, Linux and glibc copy in words: QEMU runs REP MOVSB a byte at a time.
        self.cpu = "EPYC,-svm,-topoext" if profile == "zen4" else "Skylake-Server,-erms"

    def started(self) -> None:
        """QEMU has its own copy now, and the socket is to close when QEMU ends."""
        self._theirs.close()

    def close(self) -> None:
        self._log.close()
        self._socket.close()
        self._theirs.close()

    def _ask(self, command: str) -> Any:
        self._socket.send(command.encode())
        reply = json.loads(self._socket.recv(1 << 20))
        if "error" in reply:
            raise ValueError(f"`{command}`: {reply['error']}")
        return reply

    def set(self, **settings: int | str) -> dict[str, int | str]:
        """Change settings, or the `profile`, and return what they were."""
        before = self._ask(f"set {words(settings)}")
        self.profile = str(settings.get("profile", self.profile))
        return {name: before[name] for name in settings}

    @contextlib.contextmanager
    def settings(self, **settings: int | str) -> Iterator[None]:
        before = self.set(**settings)
        try:
            yield
        finally:
            self.set(**before)

    def reset(self) -> None:
        """Zero the counts and empty the log of records, once the breaches have been checked."""
        try:
            self.assert_no_breaches()
        finally:
            self._ask("reset")

    def counts(self) -> Counts:
        reply = self._ask("counts")
        events = [EventCounts(number, *row) for number, cpu in enumerate(reply["cpus"])
                  for row in cpu.pop("events") if row[2]]
        return Counts(reply["cpus"], events, [Space(*row) for row in reply["spaces"]],
                      reply["chaos_places"])

    def records(self) -> list[Record]:
        """Each record made while the setting `log` was on, in the order in which they landed."""
        self._ask("counts")
        log = os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0)
        records, at = [], 0
        while at + LOG_ENTRY.size <= len(log):
            cpu, kind, dropped, user, size, counters, offset, fs_base, cr3 = \
                LOG_ENTRY.unpack_from(log, at)
            at += LOG_ENTRY.size + size
            if at <= len(log):
                records.append(Record(cpu, RECORD_KINDS[kind], dropped, user, counters, offset,
                                      fs_base, cr3, log[at - size:at]))
        return records

    def read_msr(self, cpu: int, number: int) -> int:
        return int(self._ask(f"msr {cpu} {number}")["value"])

    def write_msr(self, cpu: int, number: int, value: int) -> None:
        self._ask(f"msr {cpu} {number} {value}")

    def breaches(self) -> list[str]:
        """The hardware's rules that were broken. Each fails the test, unless it was taken."""
        return list(self._ask("counts")["breaches"])

    def take_breaches(self) -> list[str]:
        """For a test that expects some. Also resets."""
        found = self.breaches()
        self._ask("reset")
        return found

    def assert_no_breaches(self) -> None:
        if found := self.breaches():
            raise AssertionError("the PMU was programmed against its rules:\n" + "\n".join(found))
