# SPDX-License-Identifier: MIT
"""Holds every byte of a ring against dsd_abi.h and against what kmod/model/README.md promises."""

import struct
from collections import Counter, defaultdict

from module_device import HALTED, MEMORY, REGS, RUNNING, STOPPED

PAD, PROGRAM, CLOCK, PEBS, BTS, LOST, STATE = range(7)
POISON = b"\xdf" * 8
STALE = 0x5151515151515151
UNKNOWN = -1
LEGACY_BYTES = (144, 176, 192, 200)
LEGACY_ORDER = (0, 3, 1, 2, 6, 7, 5, 4, *range(8, 16))
CORE_HASWELL, CORE_GOLDEN_COVE = 4, 7


def untag(tag):
    assert tag >> 46 == 1 and tag % 16 == 0, f"{tag:#x} is not a tag"
    return tag >> 4 & 0x3ffffff, tag >> 30 & 0xffff


def memory_words(cpu, config, tag):
    serial = untag(tag)[0]
    latency = 32 + serial % 512
    if cpu.core >= CORE_GOLDEN_COVE:
        latency = latency << 32 | latency + 7
    if config in (0x100b, 0x01cd, 0x05d0, 0x02cd, 0x06d0):
        return tag, serial & 0x3f, latency
    if cpu.core >= CORE_HASWELL and 0xd0 <= config & 0xff <= 0xd4:
        return tag, serial & 0x3f if config == 0x82d0 else STALE, STALE
    return STALE, STALE, STALE


class Ring:
    """All that one session got from one CPU."""

    def __init__(self, session, cpu):
        self.cpu = cpu
        self.serials = defaultdict(list)  # by counter, or "bts"
        self.tasks = Counter()
        self.ips = Counter()
        self.lost = [0, 0, 0]
        self.states = []
        self.generations = []
        self.events = {}
        self.untagged = 0
        self.clock = (0, 0, 0, 0)

        data = session.frames(cpu.cpu)
        assert POISON not in data, "poison reached the ring"
        at = 0
        while at < len(data):
            kind, size = struct.unpack_from("<II", data, at)
            assert size >= 8 and size % 8 == 0
            assert at % session.ring_bytes + size <= session.ring_bytes, "a frame wraps"
            self._frame(session, kind, data[at + 8:at + size])
            at += size

        self.header = header = session.header(cpu.cpu)
        assert (header.head, header.state, self.states[-1]) == (at, STOPPED, STOPPED)
        assert header.written == sum(map(len, self.serials.values()))
        assert self.lost == [header.lost_ring, header.lost_hardware, header.possible]
        for serials in self.serials.values():
            assert all(map(int.__lt__, serials, serials[1:])), "repeated or out of order"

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
            self.lost = [sum(pair) for pair in zip(self.lost, struct.unpack("<16x3Q", body))]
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
        assert kind in (PEBS, BTS) and count > 0
        if kind == BTS:
            key, found = "bts", list(self._branches(body[40:]))
        else:
            key, event = self.events[index]
            found = list(self._samples(body[40:], key, event, range(begin, end + 1)))
        assert len(found) == count
        serials, tids, ips = zip(*found)
        if pid == UNKNOWN:
            assert tid == UNKNOWN and kind == PEBS and self.cpu.format < 3
        else:
            assert set(tids) <= {tid & 0xffff, None}, "wrong task"
        self.serials[key] += serials
        self.tasks[pid, tid] += count
        self.ips.update(ips)

    @staticmethod
    def _branches(data):
        for source, target, flags in struct.iter_unpack("<3Q", data):
            serial, tid = untag(target)
            assert flags == (16 if serial % 8 else 0)
            yield serial, tid, source

    def _samples(self, data, counter, event, turn):
        """Rebuilds each record from its tag, address and time, and compares the whole."""
        memory, regs = bool(event.flags & MEMORY), bool(event.flags & REGS)
        legacy = self.cpu.format < 4
        size = LEGACY_BYTES[self.cpu.format] if legacy else 32 + 32 * memory + 144 * regs
        assert len(data) % size == 0, "wrong record size"
        for words in struct.iter_unpack(f"<{size // 8}Q", data):
            if not memory and not regs:
                yield self._bare(words, counter, turn)
                continue
            if legacy:
                tag, ip, tsc = words[2 if regs else 19], words[1] - 1, words[-1]
                expected = (0x202, ip + 1, *(tag + n if regs else 0 for n in LEGACY_ORDER),
                            1 << counter,
                            *(memory_words(self.cpu, event.config, tag) if memory else (0, 0, 0)),
                            ip, 0, tsc)[:size // 8]
            else:
                tag, ip, tsc = words[-16 if regs else 4], words[1], words[3]
                groups = memory | regs << 1
                expected = (size << 48 | (tag >> 4 & 0xffff) << 32 | groups, ip, 1 << counter, tsc)
                if memory:
                    expected += (*memory_words(self.cpu, event.config, tag), 0)
                if regs:
                    expected += (0x202, ip + 1, *range(tag, tag + 16))
            assert words == expected
            assert self.cpu.format < 3 or tsc in turn
            yield *untag(tag), ip

    def _bare(self, words, counter, turn):
        """A record without a tag has a serial number only in an adaptive header, and no thread."""
        if self.cpu.format < 4:
            assert words[2:22] == (0,) * 16 + (1 << counter, 0, 0, 0)
            self.untagged += 1
            return -1 << 32 | self.untagged, None, words[1] - 1
        assert (words[0] & ~(0xffff << 32), words[2]) == (32 << 48, 1 << counter)
        assert words[3] in turn
        return words[0] >> 32 & 0xffff, None, words[1]


def audit(machine, *sessions):
    """Stop all the sessions that the model has served, balance the books, and return the rings."""
    for session in sessions:
        session.stop()
    machine.freeze_loads()
    assert machine.breaches() == ""
    rings = [Ring(session, session.probe(cpu)) for session in sessions for cpu in session.cpus]

    # At most one of them may trace branches, of which each would get a copy.
    lines = machine.stats("pebs") + machine.stats("bts")
    for cpu in {ring.cpu.cpu for ring in rings}:
        here = [ring for ring in rings if ring.cpu.cpu == cpu]
        produced, dropped = (sum(line[key] for line in lines if line["cpu"] == cpu)
                             for key in ("produced", "dropped"))
        assert produced == dropped + sum(
            ring.header.written + ring.header.lost_ring + ring.header.lost_hardware +
            ring.header.foreign for ring in here), f"the books of CPU {cpu} do not balance"
        assert not dropped or any(ring.header.possible for ring in here), "silent loss"
        for key in {key for ring in here for key in ring.serials}:
            serials = [serial for ring in here for serial in ring.serials.get(key, ())]
            assert len(set(serials)) == len(serials), "delivered twice"

    for pid, tid in {task for ring in rings for task in ring.tasks if task[0] > 0}:
        try:
            status = machine.guest.read_text(f"/proc/{tid}/status")
        except (FileNotFoundError, ProcessLookupError):
            assert pid not in machine.loads
        else:
            assert f"\nTgid:\t{pid}\n" in status, "wrong pid"
    return rings


def total(rings, field):
    return sum(getattr(ring.header, field) for ring in rings)


def assert_lossless(rings):
    assert [total(rings, field) for field in ("lost_ring", "lost_hardware", "possible")] == [0] * 3
