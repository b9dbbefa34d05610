# SPDX-License-Identifier: MIT
"""The workload `faulter`, and the audit of a stream against the truth that it writes."""

import bisect
import collections
import contextlib
import os
import re
import signal
import struct
import threading

import rig
from pages import holdings as all_holdings
import schemas

BASE, PAGE, PAGES = 0x200000000000, 4096, 1 << 22
WORDS = [f"mem:{0x100000000000 + 8 * i:#x}/8:w" for i in range(4)]
OURS = f"addr >= {BASE:#x} and addr < {BASE + PAGE * PAGES:#x}"

KERNEL = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])

Fault = collections.namedtuple("Fault", "before after tid")


class Faulter:
    """faulter("touch 10") has it do that, and gives the range of the pages that it touched."""

    def __init__(self, daemon, *commands, user=rig.SELF):
        self.path = daemon.folder / f"truth-{len(daemon.children)}"
        self.process = daemon.spawn("faulter", self.path, user=user, bufsize=0)
        self.pid = self.process.pid
        self.count = 0
        self("touch 0", *commands)

    def __call__(self, *commands):
        first = self.count
        for command in commands:
            self.process.stdin.write(f"{command}\n".encode())
            self.count = int(self.process.stdout.readline())
        rig.wait_until_asleep(self.pid)
        return range(first, self.count)

    def allow(self, most, least=0):
        """Busy workers stop after `most` further faults, so that no ring overflows while the daemon
        waits for a CPU. Returns once they have begun `least` of them."""
        with self.path.open("r+b", buffering=0) as file:
            def count():
                return struct.unpack("Q", os.pread(file.fileno(), 8, 0))[0]

            first = count()
            os.pwrite(file.fileno(), struct.pack("Q", first + most), 8)
            rig.wait_for(lambda: count() >= first + least, "faults", pause=0.0002)

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait(rig.TIMEOUT) == 0

    def truth(self):
        with self.path.open("rb") as file:
            file.seek(PAGE)
            return [Fault(*fault) for fault in struct.iter_unpack("3Q", file.read(24 * self.count))]


class Watcher:
    """Reads a stream in the background, so that it never falls behind."""

    def __init__(self, daemon, name, user=rig.SELF, **view):
        self.connection = daemon.stream("session.watch", user, name=name, **view)
        self.data = bytearray()
        self.thread = threading.Thread(target=self._read, daemon=True)
        self.thread.start()

    def _read(self):
        with self.connection:
            while data := self.connection.file.read1(1 << 20):
                self.data += data

    def so_far(self):
        return rig.parse(bytes(self.data[:self.data.rfind(b"\n") + 1]))

    def finish(self):
        """The whole stream, checked against the schema and its own balance."""
        self.thread.join(rig.TIMEOUT)
        records = self.so_far()
        rig.check_balance(records)
        alike = collections.Counter()
        for record in records:
            shape = (*record, record.get("cause"), record.get("state"), record.get("change"))
            alike[shape] += 1
            if alike[shape] <= 3:
                schemas.check_record(record)
        return records


def start(daemon, faulter, name="s", user=rig.SELF, **spec):
    """Starts a session on the workload, by default of every fault, and a watcher of it."""
    daemon.call("session.start", user, name=name, pid=faulter.pid,
                **{"event": "page-faults", **spec})
    return Watcher(daemon, name, user)


def stop(daemon, watcher, name="s", user=rig.SELF):
    daemon.call("session.stop", user, name=name)
    return watcher.finish()


def status(daemon, name="s", user=rig.SELF):
    return schemas.check_result("session.status",
                                daemon.call("session.status", user, name=name))["sessions"][0]


def page_of(record):
    """The page that a sample is of, or None if it is none of the workload's."""
    if record["type"] == "sample" and "addr" in record:
        page = (int(record["addr"], 16) - BASE) // PAGE
        return page if 0 <= page < PAGES else None
    return None


def pages(records):
    return [page for page in map(page_of, records) if page is not None]


def generations(records):
    """Each `config`, with the records between it and the next."""
    found = []
    for record in records[1:]:
        if record["type"] == "config":
            found.append((record, []))
        else:
            found[-1][1].append(record)
    return found


def states(records, state):
    return [record for record in rig.of_type(records, "state") if record["state"] == state]


def audit(records, truth):
    """Holds a stream to the rules of the barrier. Returns how many faults fell into gaps.

    Every sample is a real fault, once, within its generation. In a generation of period 1, every
    fault is there unless it overlaps time that the stream reports as unsampled.
    """
    parts = generations(records)
    starts = [config["time"] for config, _ in parts]
    ends = [config["time"] - config["gap_ns"] for config, _ in parts[1:]] + [2**64]
    assert [config["gen"] for config, _ in parts] == list(range(1, len(parts) + 1))
    # Some kernels cut a sample short beside one with fewer registers; see docs/sessions.md.
    lost = sum(records[-1]["lost"].values())
    assert not lost or (6, 1) < KERNEL < (7, 3)

    seen = set()
    for (config, members), begin, end in zip(parts, starts, ends):
        for sample in rig.of_type(members, "sample"):
            assert sample["gen"] == config["gen"] and begin <= sample["time"] < end, sample
            if (page := page_of(sample)) is not None:
                fault = truth[page]
                assert page not in seen, f"doubled: {sample}"
                assert fault.before <= sample["time"] <= fault.after, sample
                assert sample["tid"] == fault.tid, sample
                seen.add(page)

    late = collections.defaultdict(int)
    for state in states(records, "unsampled"):
        late[state["tid"]] = state["time"]
    in_gaps = 0
    for page, fault in enumerate(truth):
        at = bisect.bisect_right(starts, fault.before) - 1
        if page in seen or at < 0 or parts[at][0]["events"][0]["period"] != 1:
            continue
        if fault.after >= ends[at] or fault.before <= late[fault.tid]:
            in_gaps += 1
            continue
        lost -= 1
        assert lost >= 0, f"{fault} is missing from {parts[at][0]}, which ends at {ends[at]}"
    return in_gaps


def holdings(daemon):
    """What the daemon holds for sessions: its events, pidfds and rings."""
    kinds = all_holdings(daemon)
    return [kinds[kind] for kind in ("perf_event", "pidfd", "rings")]


@contextlib.contextmanager
def frozen(daemon):
    """Stops the daemon for a while."""
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)
