# SPDX-License-Identifier: MIT
"""Holds every byte of a ring against dsd_abi.h and against the emulator's log of records."""

import struct
from collections import Counter, defaultdict

from module_device import HALTED, MEMORY, REGS, RUNNING, STOPPED

PAD, PROGRAM, CLOCK, PEBS, BTS, LOST, STATE, UNSAMPLED = range(8)
UNKNOWN = -1
LEGACY_BYTES = (144, 176, 192, 200)
ARCHITECTURAL = 15
MARK = 1 << 40  # of kmod_workload.c


def parts(pebs_format, words):
    """A logged record of format 4 or later: IP, TSC, retire latency, memory and registers."""
    if pebs_format != ARCHITECTURAL:
        memory = words[4:8] if words[0] & 1 else ()
        return words[1], words[3], words[0] >> 32 & 0xffff, memory, words[4 + len(memory):]
    basic, memory, regs = words[2:8], (), ()
    while words:
        header, at = words[0], 8 if words[0] >> 63 else 2
        if header >> 62 & 1:
            memory, at = (words[at], *words[at + 5:at + 8]), at + 8
        if header >> 61 & 1:
            regs = words[at:at + 18]
        words = words[(header & 0xffff) // 8:]
    return basic[0], basic[2], basic[3], memory, regs


def as_in_ring(pebs_format, words, counter, flags):
    """What dsd_abi.h says that an event with these flags gets of a record."""
    wants_memory, wants_regs = bool(flags & MEMORY), bool(flags & REGS)
    if pebs_format < 4:
        words += (0,) * 7
        kept = (*words[:2], *(word * wants_regs for word in words[2:18]), 1 << counter,
                *(word * wants_memory for word in words[19:22]), words[22],
                words[23] * wants_memory, words[24])[:LEGACY_BYTES[pebs_format] // 8]
    else:
        ip, tsc, retire, memory, regs = parts(pebs_format, words)
        if pebs_format == ARCHITECTURAL:
            rest = (0, ip, 1 << counter, tsc, retire, 0, 0,
                    *((memory[0], 0, 0, 0, 0, *memory[1:]) if wants_memory else ()),
                    *((*regs, 0, 0) if wants_regs else ()))
            kept = (1 << 63 | wants_memory << 62 | wants_regs << 61 | 8 + 8 * len(rest), *rest)
        else:
            rest = (ip, 1 << counter, tsc, *memory * wants_memory, *regs * wants_regs)
            kept = (8 + 8 * len(rest) << 48 | retire << 32 | wants_regs << 1 | wants_memory, *rest)
    return struct.pack(f"<{len(kept)}Q", *kept)


def thread_of(record):
    """A workload's thread, or 0 for any other task. In the kernel, the FS base does not tell."""
    if not record.user:
        return None
    return record.fs_base - MARK if record.fs_base >> 32 == MARK >> 32 else 0


def assert_among(found, made, what):
    """Each of `found` is one of `made`, in order. Both are of (value, thread or None)."""
    rest = iter(made)
    for number, (value, thread) in enumerate(found):
        assert any(value == other and (thread == its or None in (thread, its))
                   for other, its in rest), \
            f"{what}: record {number} is doubled, changed, out of order or of another task: " \
            f"{value.hex(' ', 8) if isinstance(value, bytes) else value}, thread {thread}"


class Ring:
    """All that one session got from one CPU."""

    def __init__(self, session, cpu):
        self.cpu = cpu
        self.records = defaultdict(list)  # (bytes, tid), by (counter, event) or "bts"
        self.tasks = Counter()
        self.lost, self.unsampled = [0, 0, 0], [0, 0]
        self.states = []
        self.generations = []
        self.events = {}
        self.clock = (0, 0, 0, 0)

        data = session.frames(cpu.cpu)
        assert b"\xdf" * 8 not in data, "poison reached the ring"
        at = 0
        while at < len(data):
            kind, size = struct.unpack_from("<II", data, at)
            assert size >= 8 and size % 8 == 0
            assert at % session.ring_bytes + size <= session.ring_bytes, "a frame wraps"
            self._frame(session, kind, data[at + 8:at + size])
            at += size

        self.header = header = session.header(cpu.cpu)
        assert (header.head, header.state, self.states[-1]) == (at, STOPPED, STOPPED)
        assert header.written == sum(map(len, self.records.values()))
        assert self.lost == [header.lost_ring, header.lost_hardware, header.possible]
        assert self.unsampled == [header.throttled_ns, header.guest_ns]

    def _frame(self, session, kind, body):
        if kind == PROGRAM:
            generation, _, _, _, count, zero = struct.unpack_from("<IIQQII", body)
            assert zero == 0 and len(body) == 32 + 32 * count
            assert generation > max(self.generations[-1:], default=0)
            self.generations.append(generation)
            self.states.append(RUNNING)
            self.events = {index: (counter, session.events[index])
                           for index, counter in struct.iter_unpack("<II24x", body[32:])}
        elif kind == CLOCK:
            clock = struct.unpack("<4Q", body)
            assert self.clock[2] <= clock[0] <= clock[2] and self.clock[3] <= clock[1] <= clock[3]
            self.clock = clock
        elif kind == LOST:
            self.lost = [*map(sum, zip(self.lost, struct.unpack("<16x3Q", body)))]
        elif kind == UNSAMPLED:
            self.unsampled = [*map(sum, zip(self.unsampled, struct.unpack("<8x2Q", body)))]
        elif kind == STATE:
            state, reason, _ = struct.unpack("<IIQ", body)
            assert state != RUNNING and bool(reason) == (state == HALTED)
            self.states.append(state)
        elif kind != PAD:
            self._records(kind, body)

    def _records(self, kind, body):
        generation, count, pid, tid, index, zero, begin, end = struct.unpack_from("<IIiiIIQQ", body)
        assert (generation, zero, self.states[-1]) == (self.generations[-1], 0, RUNNING)
        assert self.clock[0] <= begin <= end <= self.clock[2]
        assert kind in (PEBS, BTS) and count > 0 and (len(body) - 40) % count == 0
        size = (len(body) - 40) // count
        found = [body[at:at + size] for at in range(40, len(body), size)]
        if pid == UNKNOWN:
            assert tid == UNKNOWN and kind == PEBS and self.cpu.format < 3
        if kind == PEBS and self.cpu.format >= 3:
            at = {3: 192, ARCHITECTURAL: 32}.get(self.cpu.format, 24)
            assert all(begin <= struct.unpack_from("<Q", record, at)[0] <= end for record in found)
        self.records["bts" if kind == BTS else self.events[index]] += [(r, tid) for r in found]
        self.tasks[pid, tid] += count

    def check(self, log, marked):
        """`log` has what this CPU wrote, and `marked` the threads that it names."""
        for key, records in self.records.items():
            if key == "bts":
                made = ((r.data, thread_of(r)) for r in log if r.kind == "bts")
            else:
                counter, event = key
                made = ((as_in_ring(self.cpu.format, r.words, counter, event.flags), thread_of(r))
                        for r in log if r.counters >> counter & 1)
            found = ((data, None if tid == UNKNOWN else tid if tid in marked else 0)
                     for data, tid in records)
            assert_among(found, made, f"CPU {self.cpu.cpu}, {key}")


def audit(machine, *sessions):
    """Stop all the sessions that the PMU has served, balance the books, and return the rings.

    At most one of them may trace branches, of which each would get a copy.
    """
    for session in sessions:
        session.stop()
    for load in machine.loads:
        load.pause()
    machine.pmu.assert_no_breaches()
    rings = [Ring(session, session.probe(cpu)) for session in sessions for cpu in session.cpus]
    owners = {tid: load.pid for load in machine.loads for tid in load.tids}
    log = machine.pmu.records()

    for cpu in {ring.cpu.cpu for ring in rings}:
        here = [ring for ring in rings if ring.cpu.cpu == cpu]
        written = [record for record in log if record.cpu == cpu and not record.dropped]
        assert sum(record.counters.bit_count() or 1 for record in written) == sum(
            total(here, field) for field in ("written", "lost_ring", "lost_hardware", "foreign")
        ), f"the books of CPU {cpu} do not balance"
        dropped = any(record.cpu == cpu and record.dropped for record in log)
        assert not dropped or total(here, "possible"), "silent loss"
        for ring in here:
            ring.check(written, owners)
            assert all(owners.get(tid, pid) == pid for pid, tid in ring.tasks), "wrong pid"
    return rings


def total(rings, field):
    return sum(getattr(ring.header, field) for ring in rings)


def assert_lossless(rings):
    """Formats 1 and 2 cannot tell whose a record is that two counters asked for at once."""
    assert total(rings, "lost_ring") == total(rings, "possible") == 0
    assert total([ring for ring in rings if ring.cpu.format not in (1, 2)], "lost_hardware") == 0
