# SPDX-License-Identifier: MIT
"""Writes synthetic perf.data that perf and dsd both read. Every value in it is made up.

    data = PerfData()
    loads = data.event("mem-loads", MEMORY, type=TYPE_RAW, config=0x1cd, period=1000, precise=2)
    data.comm(10, "prog", execed=True)
    data.mmap(10, 0x400000, 0x1000, "/usr/bin/prog")
    data.sample(loads, pid=10, ip=0x400123, addr=0x7000, latency=200, data_src=HITM)
    data.write(path)                      # or data.file(), data.pipe(): bytes

Records are written in the order of the calls. One without `time` gets the previous time plus 1 us.
Add all events before the first record.
"""
import dataclasses
import itertools
import struct
import subprocess

(IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID, RAW, BRANCH_STACK, REGS_USER,
 STACK_USER, WEIGHT, DATA_SRC, IDENTIFIER, TRANSACTION, REGS_INTR, PHYS_ADDR, AUX, CGROUP,
 DATA_PAGE_SIZE, CODE_PAGE_SIZE, WEIGHT_STRUCT) = (1 << bit for bit in range(25))
BASIC = IDENTIFIER | IP | TID | TIME | CPU | PERIOD
FAULTS = BASIC | ADDR
MEMORY = BASIC | ADDR | WEIGHT_STRUCT | DATA_SRC
LBR = BASIC | BRANCH_STACK

TYPE_HARDWARE, TYPE_SOFTWARE, TYPE_RAW, TYPE_BTS = 0, 1, 4, 9
KERNEL, USER = 1, 2
CONTEXT_KERNEL, CONTEXT_USER = 2**64 - 128, 2**64 - 512
NONE = 2**32 - 1

# The old level flag and the level's number.
LEVELS = {"L1": (0x08, 1), "LFB": (0x10, 12), "L2": (0x20, 2), "L3": (0x40, 3), "RAM": (0x80, 13),
          "remote-RAM": (0x100, 13), "remote-cache": (0x400, 11)}
SNOOPS = {None: 1, "none": 2, "hit": 4, "miss": 8, "hitm": 16}


def data_src(op="load", level="L1", snoop="none", hit=True, tlb_hit=True, locked=False):
    """perf's data source word, as the kernel makes it on Intel CPUs."""
    flag, number = LEVELS[level]
    return ({"load": 2, "store": 4}[op] | (flag | (2 if hit else 4)) << 5 | SNOOPS[snoop] << 19
            | (2 if locked else 0) << 24 | (0x1a if tlb_hit else 0x14) << 26 | number << 33
            | level.startswith("remote") << 37)


L1, L2, L3 = (data_src(level=level) for level in ("L1", "L2", "L3"))
RAM = data_src(level="RAM", snoop="miss")
HITM = data_src(level="L3", snoop="hitm")
REMOTE_HITM = data_src(level="remote-cache", snoop="hitm")
STORE_HIT, STORE_MISS = (data_src("store", snoop=None, hit=hit) for hit in (True, False))


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def padded(text, to=8):
    data = text if isinstance(text, bytes) else text.encode()
    return data + bytes(to - len(data) % to)


def string(text):
    data = padded(text, 64)
    return struct.pack("<I", len(data)) + data


def record(kind, body=b"", misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def branch_entry(source, target, mispredicted=None, cycles=0):
    return words(source, target, {None: 0, True: 1, False: 2}[mispredicted] | cycles << 4)


def bts_records(branches):
    """Raw BTS records from (from, to) or (from, to, mispredicted)."""
    return b"".join(words(source, target, 0 if rest and rest[0] else 16)
                    for source, target, *rest in branches)


@dataclasses.dataclass
class Event:
    name: str
    id: int
    sample_type: int
    type: int = TYPE_SOFTWARE
    config: int = 2  # page faults
    period: int = 1
    frequency: int = 0
    precise: int = 0
    regs: int = 0  # the mask, for REGS_INTR or REGS_USER
    read_format: int = 0
    branches: int = 8  # branch_sample_type
    flags: int = 0  # more bits of the attribute

    def attr(self, size):
        flags = bool(self.frequency) << 10 | self.precise << 15 | 1 << 18 | self.flags
        has = self.sample_type
        attr = struct.pack("<II5Q2I", self.type, size, self.config, self.frequency or self.period,
                           has, self.read_format, flags, 0, 0)
        attr += words(0, 0, self.branches if has & BRANCH_STACK else 0,
                      self.regs if has & REGS_USER else 0, 0, self.regs if has & REGS_INTR else 0)
        return attr.ljust(size, b"\0")[:size]


class PerfData:
    def __init__(self, attr_size=128, arch="x86_64", cpus=4, cpuid="GenuineIntel,6,143,8"):
        self.attr_size, self.arch, self.cpus, self.cpuid = attr_size, arch, cpus, cpuid
        self.events, self.records, self.build_ids, self.groups = [], [], [], []
        self.time = 1_000_000_000
        self.aux_heads = {}

    def event(self, name="page-faults", sample_type=FAULTS, **attributes):
        self.events.append(Event(name, 100 + len(self.events), sample_type, **attributes))
        return self.events[-1]

    def bts_event(self, snapshots=False):
        event = self.event("intel_bts//", IDENTIFIER | IP | TID | TIME, type=TYPE_BTS, config=0)
        self.add(record(70, words(2, TYPE_BTS, 0, 1, 0, 1, snapshots)))
        return event

    def group(self, leader, members):
        self.groups.append((self.events.index(leader), members))

    def add(self, data):
        self.records.append(data)

    def _stamp(self, time):
        self.time = self.time + 1000 if time is None else time
        return self.time

    def side(self, kind, body, pid=0, tid=None, misc=0, time=None, cpu=0, event=None):
        """A kernel record that is no sample, with the identity that trails it."""
        event = event or self.events[0]
        parts = ((TID, pid | (pid if tid is None else tid) << 32), (TIME, self._stamp(time)),
                 (ID, event.id), (STREAM_ID, event.id), (CPU, cpu), (IDENTIFIER, event.id))
        trailer = words(*(value for bit, value in parts if event.sample_type & bit))
        self.add(record(kind, body + trailer, misc))

    def comm(self, pid, name, tid=None, execed=False, **where):
        body = struct.pack("<II", pid, tid or pid) + padded(name)
        self.side(3, body, pid, tid, execed << 13, **where)

    def fork(self, pid, ppid, tid=None, ptid=None, time=None, kind=7, **where):
        """A new process, or with pid == ppid a new thread `tid`."""
        body = struct.pack("<4IQ", pid, ppid, tid or pid, ptid or ppid, self._stamp(time))
        self.side(kind, body, pid, tid, time=self.time, **where)

    def exit(self, pid, tid=None, **where):
        self.fork(pid, 1, tid, kind=4, **where)

    def mmap(self, pid, start, size, path="//anon", offset=0, prot="r-xp", build_id=None,
             device=(0, 0), inode=0, **where):
        """`build_id` is in hex. Without one the record has `device` and `inode`."""
        ident = struct.pack("<IIQQ", *device, inode, 0)
        if build_id:
            ident = struct.pack("<I20s", len(build_id) // 2, bytes.fromhex(build_id))
        bits = sum(1 << i for i, letter in enumerate("rwx") if letter in prot)
        body = (struct.pack("<II3Q", pid, pid, start, size, offset) + ident
                + struct.pack("<II", bits, 1 if "s" in prot else 2) + padded(path))
        self.side(10, body, pid, misc=USER | bool(build_id) << 14 | ("x" not in prot) << 13,
                  **where)

    def kernel_map(self, start=0xffffffff81000000, size=0x1000000, path="[kernel.kallsyms]_text"):
        time = self.time
        offset = start if path.startswith("[kernel") else 0
        self.side(1, struct.pack("<II3Q", NONE, 0, start, size, offset) + padded(path),
                  misc=KERNEL, time=0)
        self.time = time

    def build_id(self, path, build_id):
        """An entry of the file's table of build ids, which perf writes when it ends."""
        body = struct.pack("<I20sI", NONE, bytes.fromhex(build_id), len(build_id) // 2)
        mode = KERNEL if path.startswith("[kernel") else USER
        self.build_ids.append(record(67, body + padded(path, 64), mode | 1 << 15))

    def sample(self, event, pid=1, tid=None, ip=0x400000, time=None, cpu=0, addr=0, period=None,
               latency=0, instr_latency=0, retire_latency=0, data_src=L1, phys=0, page_size=0,
               stack=(), lbr=(), regs=(), counts=(), tsx=0, mode=None, exact=True, cgroup=0):
        """`lbr` holds (from, to[, mispredicted[, cycles]]), newest first; `stack` is leaf first;
        `counts` are the words that the event's read_format asks for."""
        mode = mode or (KERNEL if ip >> 63 else USER)
        has = event.sample_type
        body = words(*(value for bit, value in (
            (IDENTIFIER, event.id), (IP, ip), (TID, pid | (tid or pid) << 32),
            (TIME, self._stamp(time)), (ADDR, addr), (ID, event.id), (STREAM_ID, event.id),
            (CPU, cpu), (PERIOD, period or event.period)) if has & bit))
        if has & READ:
            body += words(*counts)
        if has & CALLCHAIN:
            body += words(len(stack) + 1, CONTEXT_KERNEL if mode == KERNEL else CONTEXT_USER,
                          *stack)
        if has & BRANCH_STACK:
            body += words(len(lbr)) + b"".join(branch_entry(*entry) for entry in lbr)
        registers = words(2, *regs) if regs else words(0)
        if has & REGS_USER:
            body += registers
        body += words(*(value for bit, value in (
            (WEIGHT, latency),
            (WEIGHT_STRUCT, latency | instr_latency << 32 | retire_latency << 48),
            (DATA_SRC, data_src), (TRANSACTION, tsx)) if has & bit))
        if has & REGS_INTR:
            body += registers
        body += words(*(value for bit, value in (
            (PHYS_ADDR, phys), (CGROUP, cgroup), (DATA_PAGE_SIZE, page_size)) if has & bit))
        self.add(record(9, body, mode | (exact and event.precise > 0) << 14))

    def lost(self, count, **where):
        self.side(2, words(self.events[0].id, count), **where)

    def lost_samples(self, count, **where):
        """Dropped by the hardware; or, with time=0 and PERF_FORMAT_LOST, perf's final total."""
        self.side(13, words(count), **where)

    def throttle(self, active, time=None, **where):
        body = words(self._stamp(time), self.events[0].id, self.events[0].id)
        self.side(5 if active else 6, body, time=self.time, **where)

    def round(self):
        self.add(record(68))

    def aux(self, event, offset, size, pid, tid=None, truncated=False, **where):
        """The kernel's note that it wrote an extent of a thread's AUX buffer."""
        self.side(11, words(offset, size, truncated), pid, tid, event=event, **where)

    def auxtrace(self, offset, payload, tid, cpu=NONE):
        """perf's copy of that buffer."""
        payload += bytes(-len(payload) % 8)
        self.add(record(71, struct.pack("<3Q4I", len(payload), offset, self.time, 0, tid, cpu, 0))
                 + payload)

    def bts(self, event, branches, pid, tid=None, truncated=False):
        """The next (from, to[, mispredicted]) branches of a thread, as `intel_bts` gives them."""
        payload, offset = bts_records(branches), self.aux_heads.get(tid or pid, 0)
        self.aux_heads[tid or pid] = offset + len(payload)
        self.aux(event, offset, len(payload), pid, tid, truncated)
        self.auxtrace(offset, payload, tid or pid)

    def compress(self, kind=81, piece=1000):
        """Packs the records so far as `perf record -z` does; kind 83 is the newer record."""
        packed = zstd(b"".join(self.records))
        pieces = (packed[at:at + piece] for at in range(0, len(packed), piece))
        self.records = [record(81, data) if kind == 81 else
                        record(83, words(len(data)) + data + bytes(-len(data) % 8))
                        for data in pieces]

    def features(self):
        names = struct.pack("<II", len(self.events), self.attr_size) + b"".join(
            event.attr(self.attr_size) + struct.pack("<I", 1) + string(event.name) + words(event.id)
            for event in self.events)
        features = {4: string("6.1.0-synthetic"), 6: string(self.arch),
                    7: struct.pack("<II", self.cpus, self.cpus), 8: string("Synthetic CPU"),
                    9: string(self.cpuid), 12: names}
        if self.groups:
            features[17] = struct.pack("<I", len(self.groups)) + b"".join(
                string("{anon_group}") + struct.pack("<II", *group) for group in self.groups)
        return features

    def head(self, data_size):
        """What comes before and what comes after `data_size` bytes of records in a file."""
        features = self.features()
        if self.build_ids:
            features[2] = b"".join(self.build_ids)
        if any(event.sample_type & BRANCH_STACK for event in self.events):
            features[15] = b""
        ids = words(*(event.id for event in self.events))
        attrs = b"".join(event.attr(self.attr_size) + words(104 + 8 * i, 8)
                         for i, event in enumerate(self.events))
        start = 104 + len(ids) + len(attrs)
        if any(event.type == TYPE_BTS for event in self.events):
            places = itertools.accumulate(map(len, self.records), initial=start)
            index = [words(at, 48) for at, data in zip(places, self.records) if data[0] == 71]
            features[18] = words(len(index)) + b"".join(index)
        head = b"PERFILE2" + words(104, self.attr_size + 16, 104 + len(ids), len(attrs), start,
                                   data_size, 0, 0, sum(1 << bit for bit in features), 0, 0, 0)
        at, table, sections = start + data_size + 16 * len(features), b"", b""
        for bit in sorted(features):
            table += words(at + len(sections), len(features[bit]))
            sections += features[bit]
        return head + ids + attrs, table + sections

    def file(self):
        data = b"".join(self.records)
        head, tail = self.head(len(data))
        return head + data + tail

    def pipe(self):
        """As `perf record -o -` writes it."""
        attrs = (record(64, event.attr(self.attr_size) + words(event.id)) for event in self.events)
        features = (record(80, words(bit) + data) for bit, data in self.features().items())
        return b"".join([b"PERFILE2", words(16), *attrs, *features, *self.build_ids, *self.records])

    def write(self, path):
        path.write_bytes(self.file())
        return path
