# SPDX-License-Identifier: MIT
"""Runs dsd and perf side by side, and prints each figure with its spread and its target.

It exits with 1 if a row fails, and with 3 if all ran but a target is missed.
"""
import argparse
import os
import pathlib
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from typing import Callable, Iterator

import inputs
import rows_daemon
import rows_fair
import rows_files
import rows_heap
import rows_live
import rows_stacks
import rows_tables
from bench import Bench, Failed, Unavailable, run
from figures import Figure, as_markdown, as_text

PAGE = inputs.SOURCE / "docs" / "performance.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
MISSED = 3

ROWS: dict[str, Callable[[Bench], Iterator[Figure]]] = {row.__name__: row for row in (
    rows_files.faults, rows_files.memory, rows_files.lbr, rows_files.symbols, rows_files.reports,
    rows_files.zstd, rows_files.types, rows_files.growth,
    rows_daemon.replay, rows_daemon.watchers, rows_daemon.rings,
    rows_fair.crowd, rows_fair.threads, rows_fair.idle,
    rows_live.overhead, rows_live.cpu, rows_live.latency, rows_live.control, rows_live.startup,
    rows_live.footprint, rows_live.gap, rows_heap.heap, rows_stacks.unwind, rows_stacks.stacks,
    rows_stacks.exports, rows_tables.mappings, rows_tables.forks, rows_tables.late,
    rows_files.ds)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; default all")
    parser.add_argument("--size", type=float, default=1, help="scale the inputs; default 1")
    parser.add_argument("--rounds", type=int, help="in place of each row's 3 to 7")
    parser.add_argument("--write", nargs="?", type=pathlib.Path, const=PAGE, metavar="PAGE",
                        help="replace the table in docs/performance.md, if every row ran")
    args = parser.parse_args()
    for row in args.rows:
        if row not in ROWS:
            parser.error(f"there is no row '{row}'; choose from {', '.join(ROWS)}")
    if not args.size > 0 or (args.rounds is not None and args.rounds < 1):
        parser.error("--size and --rounds must be above 0")
    if args.write == PAGE and (args.rows or args.size != 1):
        parser.error("the table in the docs is of all rows at full size; name another page")
    if args.write and not (args.write.is_file() and TABLE.search(args.write.read_text())):
        parser.error(f"{args.write} has no lines <!-- table --> and <!-- end of table -->")
    if not shutil.which("perf"):
        parser.error("perf is not installed; `./dev bench` installs it")
    return args


def describe_machine() -> str:
    info = pathlib.Path("/proc/cpuinfo").read_text()
    model, family = (re.findall(rf"^{key}\s*: (.*)", info, re.MULTILINE)[0]
                     for key in ("model name", "cpu family"))
    kind = "virtual CPUs" if " hypervisor" in info else "CPUs"
    kernel = ".".join(platform.release().split(".")[:2])
    perf = run(["perf", "--version"], subprocess.PIPE).stdout.split()[-1]
    send_buffer = int(pathlib.Path("/proc/sys/net/core/wmem_max").read_text())
    return (f"Measured on {len(os.sched_getaffinity(0))} {kind} ({model}, family {family}) with "
            f"Linux {kernel} and perf {perf}.\n`net.core.wmem_max` was {send_buffer >> 10} KiB, "
            f"and the load average before the run {os.getloadavg()[0]:.1f}.")


def measure(bench: Bench, rows: list[str]) -> tuple[dict[str, list[Figure]], bool]:
    """The figures of the rows that ran to their end, and whether any row failed."""
    results, failed = {}, False
    for row in rows:
        figures = []
        try:
            for figure in ROWS[row](bench):
                print(as_text(row, figure), flush=True)
                figures.append(figure)
            results[row] = figures
        except Unavailable as reason:
            print(f"{row:10}skipped: {reason}", flush=True)
        except (AssertionError, Failed, OSError, subprocess.SubprocessError) as reason:
            print(f"{row:10}FAILED: {reason}", flush=True)
            failed = True
    return results, failed


def main() -> int:
    args = parse_arguments()
    os.environ.pop("DEBUGINFOD_URLS", None)
    machine = describe_machine()
    print(machine.replace("`", ""), end="\n\n", flush=True)
    rows = args.rows or list(ROWS)
    with tempfile.TemporaryDirectory(prefix="dsd-bench-") as folder:
        results, failed = measure(Bench(pathlib.Path(folder), args.size, args.rounds), rows)

    missed = [row for row, figures in results.items() if not all(f.holds() for f in figures)]
    if missed:
        print(f"\ntargets were missed in: {' '.join(missed)}")
    if args.write and set(results) != set(rows):
        print(f"{args.write} is unchanged, since not every row ran", file=sys.stderr)
        return 1
    if args.write:
        table = f"{machine}\n\n{as_markdown(results)}"
        args.write.write_text(TABLE.sub(lambda _: table, args.write.read_text()))
    return 1 if failed else MISSED if missed else 0


if __name__ == "__main__":
    sys.exit(main())
