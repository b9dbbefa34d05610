# SPDX-License-Identifier: MIT
"""The rows that read a file with no daemon."""
import subprocess
from typing import Iterator

import inputs
from bench import (BUILD, DSCTL, Argv, Bench, File, Unavailable, cost, need_sampling, on_one_core,
                   run)
from figures import Figure, middle, number, ratios


def race(bench: Bench, what: str, file: File, ours: Argv, theirs: Argv, target: float) -> Figure:
    dsd, perf = bench.interleave(5, lambda: cost(on_one_core(ours)).cpu,
                                 lambda: cost(on_one_core(theirs)).cpu)
    dsd_rate, perf_rate = (middle((file.samples / 1e6 / time for time in times), " M")
                           for times in (dsd, perf))
    return Figure(what, ratios(perf, dsd), "x", ("at least", target),
                  f"{dsd_rate} samples/s; perf {perf_rate}")


def race_script(bench: Bench, kind: str, what: str, target: float) -> Figure:
    file = bench.file(kind)
    return race(bench, f"`decode` of {what}, speed beside `perf script`", file,
                [DSCTL, "decode", file.path], inputs.INPUTS[kind].perf_script(file.path), target)


def faults(bench: Bench) -> Iterator[Figure]:
    yield race_script(bench, "faults", "page faults", 10)


def memory(bench: Bench) -> Iterator[Figure]:
    yield race_script(bench, "memory", "PEBS memory samples", 10)


def lbr(bench: Bench) -> Iterator[Figure]:
    yield race_script(bench, "lbr", "LBR samples", 5)


def symbols(bench: Bench) -> Iterator[Figure]:
    file = bench.file("faults")
    yield race(bench, "`decode --symbols`, speed beside `perf script` with `sym`", file,
               [DSCTL, "decode", "--symbols", file.path],
               inputs.INPUTS["faults"].perf_script(file.path, "sym"), 8)


def reports(bench: Bench) -> Iterator[Figure]:
    loads, pages = bench.file("memory"), bench.file("faults", 0.5)
    for kind, what, file, verb in (("mem", "memory samples", loads, ["mem", "report"]),
                                   ("code", "memory samples", loads, ["report"]),
                                   ("code", "page faults, with symbols", pages, ["report"])):
        yield race(bench, f"`report {kind}` of {what}, speed beside `perf {' '.join(verb)}`", file,
                   [DSCTL, "report", kind, file.path],
                   ["perf", *verb, "-f", "--stdio", "-i", file.path], 6)


def zstd(bench: Bench) -> Iterator[Figure]:
    file, recording = bench.file("memory"), bench.folder / "memory.jsonl.zst"
    run([DSCTL, "decode", "-o", recording, file.path])
    for kind, verb in ("mem", ["mem", "report"]), ("code", ["report"]):
        what = f"`report {kind}` of a `.jsonl.zst`, speed beside `perf {' '.join(verb)}`"
        yield race(bench, what, file, [DSCTL, "report", kind, recording],
                   ["perf", *verb, "-f", "--stdio", "-i", file.path], 2.5)


def types(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    path = bench.folder / "python.data"
    job = ("import json; rows = [{'id': i, 'name': str(i), 'tags': [i, i / 3]} "
           f"for i in range({bench.scaled(200_000)})]; json.loads(json.dumps(rows))")
    run(["perf", "record", "-N", "-e", "page-faults", "-c", 1, "-d", "-o", path,
         "/usr/bin/python3", "-c", job])
    names, typed = ([DSCTL, "decode", "--fields", fields, path]
                    for fields in ("sym,line,object", "sym,line,object,data_type,member"))
    output = run(typed, subprocess.PIPE).stdout
    if "struct _object" not in output and "struct pool_header" not in output:
        raise Unavailable("python3 has no DWARF; install python3-dbg")

    before, after = bench.interleave(5, lambda: cost(on_one_core(names)).cpu,
                                     lambda: cost(on_one_core(typed)).cpu)
    samples = output.count('"type":"sample"')
    yield Figure("`decode` of python's page faults, time that types add to names",
                 [both - own for own, both in zip(before, after)], " s", ("under", 1),
                 f"names alone {middle(before, ' s')}; {samples:,} samples")


def growth(bench: Bench) -> Iterator[Figure]:
    usual, large = bench.file("faults"), bench.file("faults", 10)
    short, long = bench.interleave(5, lambda: cost(on_one_core([DSCTL, "decode", usual.path])).cpu,
                                   lambda: cost(on_one_core([DSCTL, "decode", large.path])).cpu)
    yield Figure("`decode` of ten times the samples, time", ratios(long, short), "x",
                 ("at most", 11), f"{middle(long, ' s')} for {large.samples:,} samples")

    small, big = (bench.peak_memory([DSCTL, "decode", file.path]) for file in (usual, large))
    perf = bench.peak_memory(inputs.INPUTS["faults"].perf_script(usual.path))
    yield Figure("... peak memory", [big / small], "x", ("at most", 1.25),
                 f"{number(big)} MiB, and {number(small)} MiB at the usual size")
    yield Figure("... beside `perf script`'s at the usual size", [big / perf], "x", ("under", 1),
                 f"perf {number(perf)} MiB")


def ds(bench: Bench) -> Iterator[Figure]:
    argv = on_one_core([BUILD / "tests/bench/ds_decode", f"{bench.scaled(100)}ms"])
    outputs, = bench.interleave(5, lambda: run(argv, subprocess.PIPE).stdout.splitlines())
    for lines in zip(*outputs):
        name, size, *_ = lines[0].split()
        yield Figure(f"Debug Store records decoded, `{name}`",
                     [float(line.split()[3]) / 1e6 for line in lines], " M/s",
                     beside=f"{size} bytes each")
