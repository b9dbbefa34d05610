# SPDX-License-Identifier: MIT
"""The rows that load the daemon from a file or from synthetic rings."""
import contextlib
import dataclasses
import os
import time
from typing import Iterator

import inputs
from bench import Bench, Cost, File, cost
from daemon import SYNTHETIC, Daemon, background, finish, lost, replaying, serve
from figures import Figure, middle, nothing_lost, number, ratios
from protocol import wait_for

SERVER_RATE = 2_560_000  # samples a second, from all CPUs together


@dataclasses.dataclass(frozen=True)
class Replay(Cost):
    user_cpu: float = 0  # of the daemon
    memory: float = 0
    missing: int = 0


def play(bench: Bench, file: File, watchers: int) -> Replay:
    with serve(bench, replaying(file.path)) as daemon, contextlib.ExitStack() as stack:
        daemon.call("session.pause", name="file")
        argv = daemon.dsctl("watch", "file", "--fail-on-loss")
        log = stack.enter_context((bench.folder / "watchers.log").open("w"))
        clients = [stack.enter_context(background(argv, stderr=log)) for _ in range(watchers)]
        wait_for(lambda: int(daemon.status("file")["watchers"]) == watchers, "the watchers")
        start = time.monotonic()
        daemon.call("session.resume", name="file")
        for client in clients:
            finish(client)
        wall, status = time.monotonic() - start, daemon.status("file")
        result = Replay(wall, daemon.cpu(), daemon.user_cpu(), daemon.peak_memory(),
                        file.samples - status["produced"] + lost(status))
    return result


def replay(bench: Bench) -> Iterator[Figure]:
    file = bench.file("faults")
    played: list[Replay] = []

    def ours() -> float:
        played.append(play(bench, file, 1))
        return played[-1].wall

    dsd, perf = bench.interleave(
        5, ours, lambda: cost(inputs.INPUTS["faults"].perf_script(file.path)).wall)
    yield Figure("a replay through the daemon to `dsctl watch`, speed beside `perf script`",
                 ratios(perf, dsd), "x", ("at least", 5),
                 middle((file.samples / 1e6 / wall for wall in dsd), " M samples/s"))
    yield nothing_lost(run.missing for run in played)

    large = play(bench, bench.file("faults", 10), 1)
    yield Figure("... the daemon's peak memory with ten times the samples",
                 [large.memory / max(run.memory for run in played)], "x", ("at most", 1.25),
                 f"{number(large.memory)} MiB")


def watchers(bench: Bench) -> Iterator[Figure]:
    file = bench.file("faults")
    one, many = bench.interleave(5, lambda: play(bench, file, 1), lambda: play(bench, file, 32))
    each_user, each_all = ([time * 1e9 / file.samples for time in times] for times in (
        [run.user_cpu for run in many], [run.cpu for run in many]))
    yield Figure("32 watchers with one view, the daemon's user time beside 1 watcher",
                 ratios((run.user_cpu for run in many), (run.user_cpu for run in one)), "x",
                 ("at most", 2),
                 f"{middle(each_user, ' ns')} a sample; {middle(each_all, ' ns')} with the kernel")


@contextlib.contextmanager
def spare_core() -> Iterator[set[int]]:
    """Keeps this process, and what it starts, off one core, and gives that core."""
    cores = os.sched_getaffinity(0)
    spare = {min(cores)}
    os.sched_setaffinity(0, cores - spare or spare)
    try:
        yield spare
    finally:
        os.sched_setaffinity(0, cores)


@contextlib.contextmanager
def server(bench: Bench, cpus: int) -> Iterator[Daemon]:
    """A synthetic server whose session `server` streams to a `dsctl watch`."""
    with spare_core() as core, serve(bench, program=SYNTHETIC) as daemon:
        period = round(cpus * 1e9 / (SERVER_RATE * min(bench.size, 1)))
        daemon.call("session.start", name="server", event="mem-loads", period=period,
                    cpus=f"0-{cpus - 1}")
        os.sched_setaffinity(int(daemon.proc.name), core)
        with (bench.folder / "watchers.log").open("w") as log, \
                background(daemon.dsctl("watch", "server"), stderr=log) as client:
            wait_for(lambda: int(daemon.status("server")["watchers"]), "the watcher")
            yield daemon
            daemon.call("session.stop", name="server")
            finish(client)


@dataclasses.dataclass(frozen=True)
class Load:
    rate: float  # million samples a second
    each: float  # ns of the daemon's CPU time
    lost: int
    lost_in_queue: int


def carry(bench: Bench, cpus: int) -> Load:
    with server(bench, cpus) as daemon:
        before = daemon.call("session.flush", name="server")
        cpu, start = daemon.cpu(), time.monotonic()
        time.sleep(max(2 * bench.size, 0.2))
        after = daemon.call("session.flush", name="server")
        cpu, wall = daemon.cpu() - cpu, time.monotonic() - start
    drained = after["produced"] - before["produced"]
    drained -= after["lost"]["kernel"] - before["lost"]["kernel"]
    in_queue = after["lost"]["client"] - before["lost"]["client"]
    return Load((drained - in_queue) / wall / 1e6, cpu * 1e9 / drained, lost(after) - lost(before),
                in_queue)


def rings(bench: Bench) -> Iterator[Figure]:
    few, many = bench.interleave(5, lambda: carry(bench, 2), lambda: carry(bench, 256))
    few_each, many_each = ([load.each for load in loads] for loads in (few, many))
    yield Figure("256 synthetic rings, the daemon's CPU time a sample beside 2 rings",
                 ratios(many_each, few_each), "x", ("at most", 2),
                 f"{middle(many_each, ' ns')}; with 2 rings {middle(few_each, ' ns')}")
    yield Figure("... carried to a watcher, of 2.56 M/s", [load.rate for load in many], " M/s",
                 beside=middle((load.rate * load.each / 10 for load in many), "% of one core"))
    yield nothing_lost((load.lost for load in many),
                       f"{sum(load.lost_in_queue for load in many):,} in the watcher's queue")
