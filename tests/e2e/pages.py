# SPDX-License-Identifier: MIT
"""Drives the workload tests/workloads/pages.c, and reads its account of what it touched."""
import collections
import os
import pathlib

import rig

PAGE = 4096
FAULTS = {"event": "page-faults", "period": 1}


class Touch(collections.namedtuple("Touch", "pid tid start pages began ended name")):
    @classmethod
    def parse(cls, line):
        pid, tid, start, pages, began, ended, name = line.decode().split()
        return cls(int(pid), int(tid), int(start, 16), int(pages), int(began), int(ended),
                   bytes.fromhex(name))

    def addresses(self):
        return range(self.start, self.start + self.pages * PAGE, PAGE)


def touches(output):
    return [Touch.parse(line) for line in output.splitlines() if line[:1].isdigit()]


def by_page(records):
    """The samples, listed under their (pid, addr)."""
    found = collections.defaultdict(list)
    for sample in rig.of_type(records, "sample"):
        if "addr" in sample:
            found[sample["pid"], int(sample["addr"], 16)].append(sample)
    return found


def hits(records, touch):
    """How often each page of `touch` was sampled, as {times: pages}."""
    found = by_page(records)
    return dict(collections.Counter(len(found[touch.pid, page]) for page in touch.addresses()))


class Server:
    """`pages serve`, past its start-up and waiting."""

    def __init__(self, daemon, user=rig.SELF, program="pages", **options):
        self.process = daemon.spawn(program, "serve", user=user, **options)
        self.pid = self.process.pid
        self.process.stdout.readline()
        self.order(1)

    def send(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()

    def order(self, line):
        self.send(line)
        touch = Touch.parse(self.process.stdout.readline())
        rig.wait_until_asleep(self.pid)
        return touch

    def faults(self):
        """The kernel's own count of its page faults; also right for a zombie."""
        fields = pathlib.Path(f"/proc/{self.pid}/stat").read_bytes().rsplit(b")", 1)[1].split()
        return int(fields[7]) + int(fields[9])

    def kill(self):
        """Ends it without another fault, and leaves it a zombie."""
        self.process.kill()
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)


def holdings(daemon):
    """What the daemon's descriptors and perf mappings are."""
    folder = pathlib.Path(f"/proc/{daemon.process.pid}")
    kinds = collections.Counter()
    for entry in (folder / "fd").iterdir():
        try:
            kinds[os.readlink(entry).split(":[")[-1].strip("0123456789]")] += 1
        except FileNotFoundError:
            pass
    kinds["rings"] = (folder / "maps").read_text().count("perf_event")
    return kinds


def resident(daemon, key="VmHWM"):
    status = pathlib.Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.split(f"{key}:")[1].split()[0]) * 1024


def is_sanitized(daemon):
    return "libasan" in pathlib.Path(f"/proc/{daemon.process.pid}/maps").read_text()
