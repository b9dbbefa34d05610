#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Runs fuzz targets side by side, and says what each one got and found.

A long run gives each target SECONDS of CPU time, and keeps its corpus, its log and any finding in
BUILD/fuzz/TARGET. A short run starts from the seeds alone, with a fixed random seed. Both first run
the inputs in findings/TARGET.
"""
import argparse
import concurrent.futures
import os
import pathlib
import re
import shutil
import signal
import subprocess
import sys
import time

import seeds

BUILD = seeds.BUILD
SHORT = ["-seed=1", "-runs=10000", "-max_total_time=3"]
LIMITS = ["-max_len=8192", "-timeout=30", "-rss_limit_mb=1536", "-malloc_limit_mb=512"]


def prepare(target, folder):
    """Writes the seeds and the dictionary, and returns the command without its length."""
    program, make_seeds, words = seeds.TARGETS[target]
    findings = pathlib.Path(__file__).parent / "findings" / target
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(make_seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    quoted = (word.replace("\\", "\\\\").replace('"', '\\"') for word in sorted(words))
    (folder / "words").write_text("".join(f'"{word}"\n' for word in quoted))
    return [BUILD / "tests" / "fuzz" / f"fuzz_{program}", *LIMITS, "-print_final_stats=1",
            f"-artifact_prefix={folder}/", *([f"-dict={folder}/words"] if words else []), corpus,
            *([findings] if findings.is_dir() else [])]


def stop_after(pid, seconds):
    """libFuzzer's own limit is by the clock, so a busy machine would fuzz less."""
    while True:
        fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        if fields[0] == "Z":
            return
        if int(fields[11]) + int(fields[12]) >= seconds * os.sysconf("SC_CLK_TCK"):
            os.kill(pid, signal.SIGUSR1)
            return
        time.sleep(1)


def fuzz(target, seconds):
    """Returns whether the target found nothing."""
    folder = BUILD / ("fuzz" if seconds else "fuzz-short") / target
    if not seconds:
        shutil.rmtree(folder, ignore_errors=True)
    command = prepare(target, folder) + ([] if seconds else SHORT)
    env = {"UBSAN_OPTIONS": "print_stacktrace=1", "ASAN_OPTIONS": "quarantine_size_mb=64",
           **os.environ, "DSD_SOURCE": str(seeds.SOURCE)}
    started = time.monotonic()
    with open(folder / "log", "wb") as log, subprocess.Popen(command, stderr=log, env=env) as child:
        if seconds:
            stop_after(child.pid, seconds)
        _, status, usage = os.wait4(child.pid, 0)

    text = (folder / "log").read_text(errors="replace")
    progress = [None, *re.finditer(r"^#\d+\s.* cov: (\d+) .*\n", text, re.MULTILINE)][-1]
    runs = re.search(r"number_of_executed_units: (\d+)", text)
    verdict = f"FAILED; see {folder}/log\n{text[progress.end() if progress else 0:]}"
    print(f"{target:10} {time.monotonic() - started:5.0f} s wall "
          f"{usage.ru_utime + usage.ru_stime:5.0f} s CPU {int(runs[1]) if runs else 0:12,} runs "
          f"{int(progress[1]) if progress else 0:6,} edges  {verdict if status else 'ok'}",
          flush=True)
    return not status


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__,
                                     usage="%(prog)s [SECONDS] [TARGET...]")
    parser.add_argument("--short", action="store_true", help="as in ./dev test")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)),
                        help="targets at a time; by default one for each CPU")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(seeds.TARGETS))
    args = parser.parse_args()
    seconds = int(args.targets.pop(0)) if args.targets and args.targets[0].isdecimal() else 600
    if not seconds or args.jobs < 1:
        parser.error("SECONDS and --jobs are at least 1")
    for target in set(args.targets) - set(seeds.TARGETS):
        parser.error(f"'{target}' is not among the targets: {' '.join(seeds.TARGETS)}")

    with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda target: fuzz(target, 0 if args.short else seconds),
                                dict.fromkeys(args.targets or seeds.TARGETS)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
