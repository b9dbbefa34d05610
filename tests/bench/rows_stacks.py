# SPDX-License-Identifier: MIT
"""The rows about call stacks."""
from typing import Iterator

from bench import BUILD, DSCTL, Bench, File, cost, need_sampling, run
from daemon import serve
from figures import Figure, middle, nothing_lost, number
from rows_files import race
from rows_live import EVERY_FAULT, pager

RATE = 100_000


def unwind(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    path, output = bench.folder / "dwarf.data", bench.folder / "output"
    job = (f"import json\nfor i in range({bench.scaled(150_000)}): "
           "json.loads(json.dumps([{'id': i, 'tags': [str(i), i / 3]}] * 20))")
    run(["perf", "record", "-N", "-e", "cpu-clock:u", "-F", 10_000, "--call-graph", "dwarf",
         "-o", path, "/usr/bin/python3", "-c", job])
    run([DSCTL, "decode", "--fields", "ip", "-o", output, path])
    file = File(path, output.read_bytes().count(b'"type":"sample"'))
    yield race(bench, "`decode` of python's stack dumps, speed beside `perf script`", file,
               [DSCTL, "decode", path],
               ["perf", "script", "-f", "--no-inline", "-F", "comm,tid,time,ip", "-i", path], 10)
    path.unlink()


def stacks(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    faults, output = bench.scaled(300_000), bench.folder / "output"

    def live() -> tuple[float, int, float]:
        before = daemon.cpu()
        cpu = cost(daemon.dsctl("record", *EVERY_FAULT, "-g", "--fields", "addr,stack,stack_cut",
                                "-o", output, "--", *pager(bench, faults, RATE))).cpu
        whole = sum(b'"addr":"0x200000' in line and b"stack_cut" not in line
                    for line in output.read_bytes().splitlines())
        took = int((bench.folder / "took").read_text()) / 1e9
        return faults / took, faults - whole, (cpu + daemon.cpu() - before) * 1e6 / faults

    def peak(count: int) -> float:
        return bench.peak_memory(daemon.dsctl("report", "code", *EVERY_FAULT, "-g", "--",
                                              *pager(bench, count, RATE // 2)))

    with serve(bench) as daemon:
        rounds, = bench.interleave(3, live)
        small, big = peak(faults // 3), peak(faults // 3 * 10)
    yield Figure("live samples unwound a second, of a workload that aims at 100,000",
                 [rate for rate, _, _ in rounds], "", ("at least", 0.99 * RATE),
                 f"{middle((cpu for _, _, cpu in rounds), ' us')} of CPU each, workload included")
    yield nothing_lost((lost for _, lost, _ in rounds), "a cut stack counts as lost")
    yield Figure("... peak memory of `report code` with ten times the samples", [big / small], "x",
                 ("at most", 1.25),
                 f"{number(big)} MiB, and {number(small)} MiB at first")


def exports(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    path, output = bench.folder / "stacks.data", bench.folder / "output"
    run(["perf", "record", "-N", "--no-bpf-event", "-e", "page-faults:u", "-c", 1, "-g",
         "-m", "16M", "-o", path, BUILD / "tests/bench/wanderer", bench.scaled(1_000_000)])

    def peak(*verb: object) -> list[float]:
        return [bench.peak_memory([DSCTL, *verb, path]) * 2**20 / 1e6]

    folded = peak("export", "folded", "-o", output)
    with output.open("rb") as lines:
        count = sum(1 for _ in lines)
    output.unlink()
    yield Figure("`export folded` of a million distinct stacks, peak memory", folded, " MB",
                 ("under", 200), f"{count:,} stacks")
    for verb in ("export", "pprof"), ("export", "html"), ("report", "code"):
        yield Figure(f"... `{' '.join(verb)}`", peak(*verb), " MB", ("under", 200))
    path.unlink()
