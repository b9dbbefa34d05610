# SPDX-License-Identifier: MIT
"""The rows about programs with many mappings and many forks."""
import contextlib
import pathlib
import subprocess
import time
from typing import Callable, Iterator

from bench import BUILD, DSCTL, Argv, Bench, Failed, cost, need_sampling, on_one_core, run
from daemon import Daemon, background, finish, serve
from figures import Figure, middle, number, percentile_99, ratios
from protocol import wait_for

MAPPER = BUILD / "tests/workloads/mapper"
FAULTS = "-e", "page-faults:u", "-c", 1
NAMED_CODE = b'"dso":"/memfd:'
VERBS = [("report", "data"), ("report", "code"), ("report", "pages"), ("report", "sharing"),
         ("decode", "--symbols"), ("export", "pprof"), ("export", "folded"), ("export", "html"),
         ("export", "perf")]


@contextlib.contextmanager
def mapper() -> Iterator[tuple[int, Callable[[str, int], None]]]:
    """The workload's pid, and a function that has it carry out a command."""
    with background([MAPPER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        def tell(command: str, count: int) -> None:
            assert process.stdin and process.stdout
            process.stdin.write(f"{command} {count}\n".encode())
            if not process.stdout.readline():
                raise Failed(f"the workload failed at `{command} {count}`")

        tell("code", 0)
        yield process.pid, tell


def record(daemon: Daemon, path: pathlib.Path, *commands: object) -> float:
    """Returns the daemon's CPU time."""
    before = daemon.cpu()
    run(daemon.dsctl("record", *FAULTS, "-o", path, "--", MAPPER, *commands))
    return daemon.cpu() - before


def record_with_perf(path: pathlib.Path, *commands: object) -> Argv:
    """Returns the command with which perf names the code of those samples."""
    run(["perf", "record", "-N", "--no-bpf-event", *FAULTS, "-d", "-m", "32M", "-o", path, MAPPER,
         *commands])
    return ["perf", "script", "-f", "-F", "comm,pid,addr,ip,dso", "-i", path]


def beside_perf(bench: Bench, what: str, path: pathlib.Path, theirs: Argv) -> Figure:
    dsd, perf = bench.interleave(3, lambda: cost(on_one_core([DSCTL, "decode", path])).cpu,
                                 lambda: cost(on_one_core(theirs)).cpu)
    return Figure(f"... `decode` of {what}, speed beside `perf script`", ratios(perf, dsd), "x",
                  None, f"{middle((1e3 * cpu for cpu in dsd), ' ms')}; "
                  f"perf {middle((1e3 * cpu for cpu in perf), ' ms')}")


def tenfold(what: str, small: list[float], big: list[float]) -> Figure:
    return Figure(what, ratios(big, small), "x", ("at most", 12),
                  f"{middle((1e3 * cpu for cpu in big), ' ms')}, and "
                  f"{middle((1e3 * cpu for cpu in small), ' ms')} at first")


def mappings(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    tenth, lost = bench.scaled(1000), 0
    paths = {times: bench.folder / f"mappings-{times}.jsonl" for times in (1, 10)}

    def commands(times: int) -> Argv:
        return ["code", 3 * tenth * times, "apart", 3 * tenth * times, "merged", 4 * tenth * times]

    def live(times: int) -> float:
        nonlocal lost
        cpu = record(daemon, paths[times], *commands(times))
        text = paths[times].read_bytes()
        lost += 3 * tenth * times - text.count(NAMED_CODE) + text.count(b"mappings were lost")
        return cpu

    def history(times: int) -> float:
        with mapper() as (pid, tell):
            before = daemon.cpu()
            tell("code", 3 * tenth * times)
            run(daemon.dsctl("start", "kept", *FAULTS, "-p", pid, "--keep", "1m"))
            tell("apart", 3 * tenth * times)
            tell("merged", 4 * tenth * times)
            run(daemon.dsctl("watch", "kept", "--last", "1m"))
            daemon.call("session.stop", name="kept")
            return daemon.cpu() - before

    def client(verb: Argv) -> Figure:
        small, big = bench.interleave(1, lambda: cost([DSCTL, *verb, paths[1]]).cpu,
                                      lambda: cost([DSCTL, *verb, paths[10]]).cpu)
        return tenfold(f"... the report or export that grows most, `{verb[0]} {verb[1]}`",
                       small, big)

    with serve(bench) as daemon:
        yield tenfold("the daemon's CPU time for ten times the mappings",
                      *bench.interleave(3, lambda: live(1), lambda: live(10)))
        yield Figure("... names lost, in all rounds", [lost], "", ("at most", 0))
        yield tenfold("... to keep a history and play it back",
                      *bench.interleave(3, lambda: history(1), lambda: history(10)))
    yield max(map(client, VERBS), key=lambda figure: max(figure.values))
    path = bench.folder / "mappings.data"
    yield beside_perf(bench, "100,000 mappings", path, record_with_perf(path, *commands(10)))


def forks(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    count, path = bench.scaled(600), bench.folder / "forks.data"
    commands = "apart", bench.scaled(5000), "code", 2, "forks", count
    with serve(bench) as daemon:
        record(daemon, bench.folder / "forks.jsonl", *commands)
        peak = daemon.peak_memory()
    named = (bench.folder / "forks.jsonl").read_bytes().count(NAMED_CODE)
    yield Figure("names lost in 600 forks of 5,000 mappings", [2 + 2 * count - named], "",
                 ("at most", 0), f"the daemon's peak memory is {number(peak)} MiB")
    theirs = record_with_perf(path, *commands)
    yield beside_perf(bench, "those forks", path, theirs)
    yield Figure("... its peak memory", [bench.peak_memory([DSCTL, "decode", path])], " MiB", None,
                 f"perf {number(bench.peak_memory(theirs))} MiB")


def late(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    workers, path = bench.scaled(150), bench.folder / "late.jsonl"

    def watchers() -> int:
        return int(daemon.status("server")["watchers"])

    def watch() -> tuple[float, int, float]:
        wait_for(lambda: watchers() == 1, "the first watcher")
        path.unlink(missing_ok=True)
        before = daemon.cpu()
        with background(daemon.dsctl("watch", "server", "-o", path),
                        stderr=subprocess.DEVNULL) as watcher:
            wait_for(path.exists, "the second watcher")  # only then does it catch signals
            tell("wake", 1)
            watcher.terminate()
            finish(watcher)
        text = path.read_bytes()
        return len(text) / 1e6, 2 * workers - text.count(NAMED_CODE), daemon.cpu() - before

    with serve(bench) as daemon, mapper() as (pid, tell):
        tell("code", 1 + bench.scaled(3000))
        run(daemon.dsctl("start", "server", *FAULTS, "-p", pid))
        with background(daemon.dsctl("watch", "server")):
            tell("workers", workers)
            rounds, = bench.interleave(3, watch)
    yield Figure("the stream of a second watcher of 150 workers with 3,000 mappings each",
                 [size for size, _, _ in rounds], " MB", ("under", 8),
                 f"{middle((1e3 * cpu for _, _, cpu in rounds), ' ms')} of the daemon's CPU time")
    yield Figure("... samples without a name, in all rounds",
                 [sum(unnamed for _, unnamed, _ in rounds)], "", ("at most", 0))

    waits: list[float] = []
    with serve(bench) as daemon, mapper() as (pid, tell):
        tell("apart", bench.scaled(60_000))
        for _ in range(bench.rounds or 3):
            with background(daemon.dsctl("record", *FAULTS, "-p", pid, "--duration", "1s")) as job:
                while not waits or job.poll() is None:
                    tell("code", 1)
                    start = time.monotonic()
                    daemon.call("session.status")
                    waits.append(1e3 * (time.monotonic() - start))
                    time.sleep(0.002)
                finish(job)
    yield Figure("... a request while a process with 60,000 mappings is read and sent, 99th "
                 "percentile", [percentile_99(waits)], " ms", ("under", 10),
                 f"at worst {number(max(waits))} ms")
