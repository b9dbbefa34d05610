# SPDX-License-Identifier: MIT
"""The perf.data files on which `dsctl decode` is measured beside `perf script`.

usage: inputs.py faults|memory|lbr FILE [SAMPLES]
"""
import dataclasses
import os
import pathlib
import struct
import subprocess
import sys
from typing import Iterator, Optional

SOURCE = pathlib.Path(__file__).resolve().parents[2]
CAPTURES = pathlib.Path(os.environ.get("DSD_CAPTURES", SOURCE.parent / "shared" / "captures"))

EXIT, SAMPLE, FINISHED_ROUND = 4, 9, 68
BEFORE_TIME = 1 << 16 | 1 << 1 | 1 << 0  # the identifier, the task and the ip

# Two threads that fault in the same pages again and again.
FAULTER = """
import mmap, sys, threading
def work(rounds):
    pages = mmap.mmap(-1, 4096 * 1000, flags=mmap.MAP_PRIVATE)
    for _ in range(rounds):
        pages[::4096] = bytes(1000)
        pages.madvise(mmap.MADV_DONTNEED)
for _ in range(2):
    threading.Thread(target=work, args=(int(sys.argv[1]) // 2000,)).start()
"""


@dataclasses.dataclass(frozen=True)
class Input:
    capture: Optional[str]  # of a real CPU; None for one that is recorded here
    samples: int  # the usual size
    perf_fields: str  # for `perf script -F`: what `dsctl decode` prints of it by default

    def is_available(self) -> bool:
        return self.capture is None or (CAPTURES / self.capture).exists()

    def make(self, path: pathlib.Path, samples: Optional[int] = None) -> int:
        """Writes the file, and returns how many samples it holds."""
        if self.capture:
            return repeat(CAPTURES / self.capture, path, samples or self.samples)
        return record_faults(path, samples or self.samples)

    def perf_script(self, path: pathlib.Path | str, *more_fields: str) -> list[str]:
        fields = ",".join([self.perf_fields, *more_fields])
        return ["perf", "script", "-f", "--ns", "-F", fields, "-i", str(path)]


INPUTS = {
    "faults": Input(None, 2_000_000, "comm,pid,tid,cpu,time,event,addr,ip,dso"),
    "memory": Input("mem-coffeelake-perf5.4-weight.data", 1_000_000,
                    "comm,pid,tid,time,event,period,addr,ip,dso,weight,data_src"),
    "lbr": Input("lbr-skylakesp-throttle.data", 100_000,
                 "comm,pid,tid,time,event,period,ip,dso,brstack"),
}


def records(file: bytes) -> Iterator[tuple[int, bytes]]:
    at, size = struct.unpack_from("<QQ", file, 40)
    end = at + size
    while at < end:
        kind, _, length = struct.unpack_from("<IHH", file, at)
        yield kind, file[at:at + length]
        at += length


def record_faults(path: pathlib.Path, samples: int) -> int:
    """Has perf record about that many page faults; past 2 million, repeats them to size."""
    real = min(samples, 2_000_000)
    # A copy that does not lead to python's debug symbols, which may or may not be installed.
    python = path.resolve().with_name("python")
    if not python.exists():
        subprocess.run(["objcopy", "-R", ".note.gnu.build-id", "-R", ".gnu_debuglink",
                        os.path.realpath(sys.executable), python], check=True)
    subprocess.run(["perf", "record", "-q", "-N", "--no-bpf-event", "-e", "page-faults", "-c", "1",
                    "-d", "--sample-cpu", "-o", str(path), "--", str(python), "-S", "-c",
                    FAULTER, str(real)], check=True)
    if samples > real:
        return repeat(path, path, samples)
    return sum(kind == SAMPLE for kind, _ in records(path.read_bytes()))


def repeat(capture: pathlib.Path, path: pathlib.Path, samples: int) -> int:
    """Copies a perf.data whose events share a layout, with its samples repeated in later times.

    Its tasks and mappings come once, and no task exits. Returns the number of samples.
    """
    file = capture.read_bytes()
    attrs, _, start, size = struct.unpack_from("<4Q", file, 24)
    sample_type, = struct.unpack_from("<Q", file, attrs + 24)
    time_word = 1 + bin(sample_type & BEFORE_TIME).count("1")

    first, again, time_words = bytearray(), bytearray(), []
    for kind, record in records(file):
        if kind == SAMPLE:
            time_words.append(len(again) // 8 + time_word)
        if kind in (SAMPLE, FINISHED_ROUND):
            again += record
        if kind != EXIT:
            first += record
    again += struct.pack("<IHH", FINISHED_ROUND, 0, 8)
    words = memoryview(again).cast("Q")
    span = max(words[i] for i in time_words) - min(words[i] for i in time_words) + 1000
    copies = max(1, round(samples / len(time_words)))

    with path.open("wb") as out:
        out.write(file[:start] + first)
        for _ in range(copies - 1):
            for i in time_words:
                words[i] += span
            out.write(again)
        grown = out.tell() - start - size

        tail = bytearray(file[start + size:])
        for entry in range(bin(int.from_bytes(file[72:104], "little")).count("1")):
            offset, = struct.unpack_from("<Q", tail, 16 * entry)
            struct.pack_into("<Q", tail, 16 * entry, offset + grown)
        out.write(tail)
        out.seek(48)
        out.write(struct.pack("<Q", size + grown))
    return copies * len(time_words)


def main() -> None:
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in INPUTS:
        sys.exit(__doc__)
    samples = int(sys.argv[3]) if len(sys.argv) == 4 else None
    print(INPUTS[sys.argv[1]].make(pathlib.Path(sys.argv[2]), samples), "samples")


if __name__ == "__main__":
    main()
