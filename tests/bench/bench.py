# SPDX-License-Identifier: MIT
"""What every row works with: the programs, the inputs, and ways to run and time them."""
import dataclasses
import functools
import os
import pathlib
import resource
import subprocess
import time
from typing import Callable, Optional, Sequence, TypeVar

import inputs

BUILD = pathlib.Path(os.environ.get("DSD_BUILD", inputs.SOURCE / "build"))
DSCTL = BUILD / "dsctl"
TIMEOUT = 300

Argv = Sequence[object]
T = TypeVar("T")


class Unavailable(Exception):
    """The row cannot be measured here."""


class Failed(Exception):
    """A program under measurement did not do its job."""


@dataclasses.dataclass(frozen=True)
class Cost:
    wall: float  # seconds
    cpu: float  # user and system, with the children that it waited for


def strings(argv: Argv) -> list[str]:
    return [str(word) for word in argv]


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(argv: Argv, stdout: int = subprocess.DEVNULL) -> "subprocess.CompletedProcess[str]":
    done = subprocess.run(strings(argv), stdin=subprocess.DEVNULL, stdout=stdout,
                          stderr=subprocess.PIPE, text=True, errors="replace", timeout=TIMEOUT)
    if done.returncode:
        raise Failed(f"`{' '.join(strings(argv))}` gave {done.returncode}: {done.stderr.strip()}")
    return done


def cost(argv: Argv) -> Cost:
    """Runs a program to its end, with its output going to /dev/null."""
    wall, cpu = time.monotonic(), children_cpu()
    run(argv)
    return Cost(time.monotonic() - wall, children_cpu() - cpu)


def on_one_core(argv: Argv) -> Argv:
    return ["taskset", "-c", max(os.sched_getaffinity(0)), *argv]


def need_sampling() -> None:
    paranoid = int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    if os.geteuid() != 0 and paranoid > 2:
        raise Unavailable(f"perf_event_paranoid is {paranoid}, so sampling needs root")


@dataclasses.dataclass(frozen=True)
class File:
    path: pathlib.Path
    samples: int


@dataclasses.dataclass(frozen=True)
class Bench:
    folder: pathlib.Path
    size: float  # 1 is the size that the targets are for
    rounds: Optional[int]  # in place of each row's own number

    def scaled(self, count: float) -> int:
        return max(1, round(count * self.size))

    @functools.cache
    def file(self, kind: str, times: float = 1) -> File:
        """One of inputs.INPUTS, at so many times its usual size."""
        source, path = inputs.INPUTS[kind], self.folder / f"{kind}-{times}.data"
        samples = self.scaled(source.samples * times)
        if not source.is_available():
            raise Unavailable(f"{inputs.CAPTURES / str(source.capture)} is not there")
        if source.capture:
            return File(path, source.make(path, samples))
        if times > 1:
            usual = self.file(kind)
            return File(path, inputs.repeat(usual.path, path, round(usual.samples * times)))
        need_sampling()
        return File(path, source.make(path, samples))

    def interleave(self, rounds: int, *sides: Callable[[], T]) -> list[list[T]]:
        """Each side's results. The sides take turns, and each round begins with another."""
        results: list[list[T]] = [[] for _ in sides]
        for number in range(self.rounds or rounds):
            for turn in range(len(sides)):
                side = (number + turn) % len(sides)
                results[side].append(sides[side]())
        return results

    def peak_memory(self, argv: Argv) -> float:
        """In MiB. A child of Python would begin with Python's own peak, hence time(1)."""
        report = self.folder / "peak"
        run(["/usr/bin/time", "-f", "%M", "-o", report, *argv])
        return int(report.read_text()) / 1024
