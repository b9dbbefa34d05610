# SPDX-License-Identifier: MIT
"""The rows that sample the page faults of pager.c as it runs."""
import dataclasses
import functools
import os
import re
import shlex
import subprocess
import time
from typing import Callable, Iterator

import inputs
from bench import BUILD, Argv, Bench, Failed, cost, need_sampling, run, strings
from daemon import Daemon, background, finish, serve
from figures import Figure, middle, nothing_lost, number, percentile_99, ratios
from protocol import wait_for
from rows_daemon import server

EVERY_FAULT = ["-e", "page-faults", "-c", "1"]
PERF_RECORD = ["perf", "record", "-q", "-N", "-B", "--no-bpf-event", *EVERY_FAULT, "-d",
               "--sample-cpu"]
# The time of a fault on one of pager's pages, which lie at 0x200000000000.
DSD_TIME = re.compile(rb'"time":(\d+)(),.*"addr":"0x200000\w{6}"')
PERF_TIME = re.compile(rb"(\d+)\.(\d{9}): +200000\w{6}\b")


def pager(bench: Bench, faults: int, rate: int = 0) -> Argv:
    return [BUILD / "tests/bench/pager", faults, rate, bench.folder / "took"]


def pipeline(*commands: Argv) -> Argv:
    return ["bash", "-o", "pipefail", "-c", " | ".join(shlex.join(strings(c)) for c in commands)]


@dataclasses.dataclass(frozen=True)
class Sampled:
    took: float  # seconds, by the workload's own clock
    lost: int = 0


def overhead(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    faults, output = bench.scaled(1_000_000), bench.folder / "output"
    workload = pager(bench, faults)

    def under(*sampler: object) -> Sampled:
        output.unlink(missing_ok=True)
        run([*sampler, *workload])
        return Sampled(int((bench.folder / "took").read_text()) / 1e9)

    def under_dsd() -> Sampled:
        took = under(*daemon.dsctl("record", *EVERY_FAULT, "-o", output, "--")).took
        return Sampled(took, faults - output.read_bytes().count(b'"addr":"0x200000'))

    with serve(bench) as daemon:
        dsd, perf, alone = bench.interleave(
            7, under_dsd, lambda: under(*PERF_RECORD, "-o", output, "--"), under)
    dsd_took, perf_took, alone_took = ([r.took for r in runs] for runs in (dsd, perf, alone))
    yield Figure("a workload that faults flat out, its time beside that under `perf record`",
                 ratios(dsd_took, perf_took), "x", ("at most", 1.05),
                 f"beside no sampling, {middle(ratios(dsd_took, alone_took), 'x')}; "
                 f"perf {middle(ratios(perf_took, alone_took), 'x')}")
    yield nothing_lost((r.lost for r in dsd),
                       middle((faults / took for took in dsd_took), " samples/s"))


def cpu(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    faults, report = bench.scaled(1_000_000), bench.folder / "cpu"
    workload = ["/usr/bin/time", "-f", "%U %S", "-o", report, *pager(bench, faults)]

    def beyond_workload(argv: Argv) -> float:
        total = cost(argv).cpu
        return (total - sum(map(float, report.read_text().split()))) * 1e9 / faults

    def ours() -> float:
        before = daemon.cpu()
        client = beyond_workload(daemon.dsctl("record", *EVERY_FAULT, "--", *workload))
        return client + (daemon.cpu() - before) * 1e9 / faults

    theirs = pipeline([*PERF_RECORD, "-o", "-", "--", *workload],
                      inputs.INPUTS["faults"].perf_script("-"))
    with serve(bench) as daemon:
        dsd, perf = bench.interleave(5, ours, lambda: beyond_workload(theirs))
    yield Figure("CPU time a live sample, daemon and client, beside `perf record | perf script`",
                 ratios(dsd, perf), "x", ("at most", 0.2),
                 f"{middle(dsd, ' ns')}; perf {middle(perf, ' ns')}")


def delays(argv: Argv, pattern: "re.Pattern[bytes]") -> list[float]:
    """The milliseconds from each sample to the read that completes its line."""
    reads = []
    with background(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        while data := os.read(process.stdout.fileno(), 1 << 16):
            reads.append((time.monotonic_ns(), data))
        finish(process)

    found, rest = [], b""
    for now, data in reads:
        lines, _, rest = (rest + data).rpartition(b"\n")
        found += [(now - int(high + low)) / 1e6 for high, low in pattern.findall(lines)]
    if not found:
        raise Failed(f"no sample of the workload came from {strings(argv)}")
    return found


def latency(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    with serve(bench) as daemon:
        for rate, seconds in ((10, 3.4), (100_000, 1)):
            command = ["--", *pager(bench, bench.scaled(rate * seconds), rate)]
            perf = pipeline([*PERF_RECORD, "--no-buffering", "-k", "CLOCK_MONOTONIC", "-o", "-",
                             *command],
                            ["stdbuf", "-oL", "perf", "script", "--ns", "-F", "time,addr", "-i-"])
            usual, hurried, theirs = ([percentile_99(r) for r in runs] for runs in bench.interleave(
                3, lambda: delays(daemon.dsctl("record", *EVERY_FAULT, *command), DSD_TIME),
                lambda: delays(daemon.dsctl("record", *EVERY_FAULT, "--max-delay", "1ms", *command),
                               DSD_TIME),
                lambda: delays(perf, PERF_TIME)))
            yield Figure(f"sample to reader at {rate:,} a second, 99th percentile", usual, " ms",
                         ("under", 20), f"perf with `--no-buffering` {middle(theirs, ' ms')}")
            yield Figure("... with `--max-delay 1ms`", hurried, " ms", ("under", 3))


def probe(bench: Bench, daemon: Daemon) -> list[list[float]]:
    """For a control request and for a scrape, each round's 99th percentile in milliseconds."""
    def ask(question: Callable[[], object]) -> float:
        times = []
        for _ in range(bench.scaled(300)):
            time.sleep(0.001)
            start = time.monotonic()
            question()
            times.append((time.monotonic() - start) * 1e3)
        return percentile_99(times)

    return bench.interleave(3, lambda: ask(lambda: daemon.call("session.status")),
                            lambda: ask(daemon.scrape))


def control(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    with serve(bench) as daemon:
        idle = probe(bench, daemon)
        with background(daemon.dsctl("record", *EVERY_FAULT, "--", *pager(bench, 10 ** 10)),
                        stderr=subprocess.DEVNULL):
            wait_for(lambda: any(s["produced"] for s in daemon.call("session.status")["sessions"]),
                     "the first samples")
            faulting = probe(bench, daemon)
    with server(bench, 256) as daemon:
        serving = probe(bench, daemon)
    for i, what in enumerate(("a control request", "a scrape")):
        yield Figure(f"{what} while a workload faults flat out, 99th percentile", faulting[i],
                     " ms", ("under", 10), f"idle {middle(idle[i], ' ms')}")
        yield Figure("... while 256 rings give 2.56 M samples/s", serving[i], " ms", ("under", 10))


def startup(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    output = bench.folder / "output"

    def record(*argv: object) -> float:
        time.sleep(1.5 * bench.size)  # until the kernel has switched its perf hooks off again
        return cost([*argv, "-o", output, "--", "true"]).wall * 1e3

    with serve(bench) as daemon:
        dsd, perf = bench.interleave(3, functools.partial(record, *daemon.dsctl("record")),
                                     functools.partial(record, "perf", "record", "-q", "-N"))
    yield Figure("`dsctl record -- true`", dsd, " ms", ("under", 100),
                 f"perf {middle(perf, ' ms')}")


def footprint(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    with serve(bench) as daemon, background(pager(bench, 10 ** 10)) as workload:
        idle = daemon.peak_memory()
        daemon.call("session.start", name="live", event="page-faults", period=1, pid=workload.pid)
        run(daemon.dsctl("watch", "live", "--duration", f"{bench.scaled(2000)}ms"))
        peak, rings = daemon.peak_memory(), daemon.ring_memory()
    yield Figure("the daemon's peak memory less its rings, streaming flat out", [peak - rings],
                 " MiB", ("under", 16), f"rings {number(rings)} MiB; idle {number(idle)} MiB")


def gap(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    argv = [BUILD / "tests/workloads/faulter", bench.folder / "truth", *["thread"] * 15,
            "run 100000"]
    gaps, took = [], []
    with serve(bench) as daemon, \
            background(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdout
        for _ in argv[2:]:
            target.stdout.readline()
        daemon.call("session.start", name="live", event="page-faults", period=1, pid=target.pid)
        for i in range(bench.scaled(100)):
            start = time.monotonic()
            gaps.append(daemon.call("session.set", name="live", period=2 - i % 2)["gap_ns"] / 1e6)
            took.append((time.monotonic() - start) * 1e3)
    yield Figure("the gap of a reprogram, for a busy target with 16 threads", gaps, " ms",
                 ("under", 1), f"the request takes {middle(took, ' ms')}")
