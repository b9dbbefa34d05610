# SPDX-License-Identifier: MIT
"""What --heap costs a program, beside heaptrack."""
import os
import shutil
import subprocess
from typing import Iterator

from bench import BUILD, Argv, Bench, Failed, Unavailable, cost, need_sampling, run
from daemon import Daemon, serve
from figures import Figure, middle

JSON_LOOP = """import json, sys
rows = [{"id": i, "name": "x" * (i % 900), "tags": list(range(i % 90))} for i in range(1000)]
for _ in range(int(sys.argv[1])):
    json.loads(json.dumps(rows))
"""
TEMPLATES = """#include <map>
#include <random>
#include <regex>
#include <sstream>
bool g(const char *s, const char *p) { return std::regex_search(s, std::regex(p)); }
std::string f(std::map<std::string, std::vector<double>> m, std::mt19937 &g)
{
    std::ostringstream out;
    for (auto [k, v] : m) m[k + k].push_back(std::gamma_distribution<>(v[0])(g)), out << k;
    return out.str();
}
"""


def sampled(daemon: Daemon, command: Argv) -> Argv:
    return daemon.dsctl("report", "data", "-e", "page-faults", "-c", 100, "--", *command)


def run_whole(argv: Argv) -> None:
    if "log of allocations" in run(argv).stderr:
        raise Failed("the log of allocations was full")


def heaptrack(bench: Bench, command: Argv) -> Argv:
    return ["heaptrack", "-o", bench.folder / "heaptrack", *command]


def pair_cost(bench: Bench, daemon: Daemon) -> Figure:
    took = bench.folder / "took"

    def loop(pairs: int) -> Argv:
        return [BUILD / "tests/bench/allocator", bench.scaled(pairs), 1000, took]

    def time_of(argv: Argv) -> float:
        run_whole(argv)
        return float(took.read_text())

    alone, ours, theirs = bench.interleave(
        5, lambda: time_of(loop(30_000_000)),
        lambda: time_of(sampled(daemon, loop(30_000_000))),
        lambda: time_of(heaptrack(bench, loop(2_000_000))))
    return Figure("CPU time that `--heap` adds to a malloc and its free",
                  [a - b for a, b in zip(ours, alone)], " ns", ("at most", 40),
                  f"they take {middle(alone, ' ns')}; heaptrack adds "
                  f"{middle((a - b for a, b in zip(theirs, alone)), ' ns')}")


def program_cost(bench: Bench, daemon: Daemon, name: str, command: Argv,
                 with_heaptrack: bool = True) -> Figure:
    """Two runs differ by more than the effect, so this takes the library's share of one run."""
    profile = bench.folder / "heap.data"

    def share() -> float:
        run_whole(["perf", "record", "-N", "-e", "cpu-clock", "-c", 250_000, "-g",
                   "--user-callchains", "-o", profile, "--", *sampled(daemon, command)])
        # A sample in the kernel has the user's instruction that led there.
        places = run(["perf", "script", "-i", profile, "--comms", os.path.basename(str(command[0])),
                      "--max-stack", 1, "-F", "ip,dso"], subprocess.PIPE).stdout
        ours = places.count("/libdsd-heap.so)")
        return 100 * ours / max(places.count(")\n") - ours, 1)

    beside = ""
    if with_heaptrack:
        theirs = cost(heaptrack(bench, command)).wall / cost(command).wall
        beside = f"under heaptrack it runs {theirs:.1f} times as long"
    return Figure(f"... to {name}", bench.interleave(3, share)[0], "%", ("under", 3), beside)


def memory(bench: Bench, daemon: Daemon) -> Iterator[Figure]:
    def peak(pairs: int, live: int) -> float:
        return bench.peak_memory(sampled(daemon, [
            BUILD / "tests/bench/allocator", bench.scaled(pairs), bench.scaled(live), "/dev/null"]))

    few, many, large = peak(6_000_000, 1000), peak(60_000_000, 1000), peak(6_000_000, 2_000_000)
    yield Figure("dsctl's peak memory, with ten times the calls", [many / few], "x",
                 ("at most", 1.5), f"{few:.0f} MiB, most of it the log")
    yield Figure("... for each live object",
                 [(large - few) * 2**20 / bench.scaled(2_000_000)], " bytes")


def heap(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    if not shutil.which("heaptrack"):
        raise Unavailable("heaptrack is not installed")
    source, expanded = bench.folder / "unit.cc", bench.folder / "unit.ii"
    source.write_text(TEMPLATES if bench.size >= 0.1 else "int f() { return 1; }")
    run(["g++", "-E", source, "-o", expanded])
    cc1plus = run(["g++", "-print-prog-name=cc1plus"], subprocess.PIPE).stdout.strip()
    with serve(bench) as daemon:
        yield pair_cost(bench, daemon)
        yield program_cost(bench, daemon, "a JSON loop in python",
                           ["/usr/bin/python3", "-c", JSON_LOOP, bench.scaled(100)])
        # heaptrack 1.4 ends with std::bad_alloc on this one.
        yield program_cost(bench, daemon, "`cc1plus -O2`",
                           [cc1plus, "-quiet", "-fpreprocessed", "-O2", expanded, "-o", "-"], False)
        yield from memory(bench, daemon)
