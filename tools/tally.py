#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Count the single cases behind meson's test logs: tally.py FOLDER/meson-logs/SUITE.json...

Meson counts programs. The cases of a program are in its JUnit file (pytest) or in its TAP output
(cmocka); any other program is one case. A program that failed without a failed case, by a crash,
a timeout or a leak found at exit, adds one failure.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, Iterator, NamedTuple
from xml.etree import ElementTree

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
OUTPUT_LINES = 200

Program = dict[str, Any]  # one line of meson's log


class Case(NamedTuple):
    outcome: str
    name: str
    reason: str = ""


def junit_cases(path: Path, started: float) -> Iterator[Case]:
    """Nothing, if the file is cut short or left from an earlier run."""
    try:
        if path.stat().st_mtime < started:
            return
        tree = ElementTree.parse(path)
    except (OSError, ElementTree.ParseError):
        return
    for case in tree.iter("testcase"):
        name = case.get("name", "")
        if case.find("failure") is not None or case.find("error") is not None:
            yield Case(FAILED, name)
        elif (skipped := case.find("skipped")) is not None:
            yield Case(SKIPPED, name, skipped.get("message", ""))
        else:
            yield Case(PASSED, name)


def tap_cases(output: str) -> Iterator[Case]:
    """cmocka's dialect: a skip carries the name, and its reason is the line printed before it."""
    said = ""
    for line in output.splitlines():
        result = re.fullmatch(r"(not )?ok \d+ (?:(# SKIP)|-) (.*)", line)
        if result and result[2]:
            yield Case(SKIPPED, result[3], said)
        elif result:
            yield Case(FAILED if result[1] else PASSED, result[3])
        said = "" if result or re.match(r"#|1\.\.", line) else line


def output_of(program: Program) -> str:
    return "\n".join(program.get(stream) or "" for stream in ("stdout", "stderr")).strip()


def program_cases(program: Program, build: Path) -> list[Case]:
    junit = re.search(r"\0--junit-?xml[=\0]([^\0]+)", "\0".join(program["command"]))
    if junit:
        cases = list(junit_cases(build / junit[1], program["starttime"]))
    else:
        cases = list(tap_cases(program["stdout"]))

    result = program["result"]
    if result not in ("OK", "SKIP", "EXPECTEDFAIL"):
        if result == "TIMEOUT" or all(case.outcome != FAILED for case in cases):
            cases.append(Case(FAILED, f"the program ({result}, status {program['returncode']})"))
    elif not cases and result == "SKIP":
        cases.append(Case(SKIPPED, "the program", output_of(program).rpartition("\n")[2]))
    elif not cases:
        cases.append(Case(FAILED, "no JUnit report") if junit else Case(PASSED, "the program"))
    return cases


def log_cases(log: Path) -> Iterator[Case]:
    """The cases of one suite. Prints the output of each program that failed."""
    build = log.parent.parent
    lines = log.read_text().splitlines() if log.exists() else []
    if not lines:
        yield Case(FAILED, f"{build} {log.stem}: the suite ran no test")
    for program in map(json.loads, lines):
        title = f"{build} {program['name']}"
        cases = program_cases(program, build)
        if any(case.outcome == FAILED for case in cases):
            print(f"\n===== {title} (in full: {log.with_suffix('.txt')})")
            print(*output_of(program).splitlines()[-OUTPUT_LINES:], sep="\n")
        yield from (case._replace(name=f"{title}: {case.name}") for case in cases)


def main(logs: list[str]) -> int:
    cases = [case for log in logs for case in log_cases(Path(log))]
    print()
    reasons = Counter(case.reason or case.name for case in cases if case.outcome == SKIPPED)
    for reason, count in reasons.items():
        print(f"SKIPPED ({count}) {reason}")
    for case in cases:
        if case.outcome == FAILED:
            print(f"FAILED {case.name}")

    totals = Counter(case.outcome for case in cases)
    if totals[SKIPPED]:
        print(f"{totals[SKIPPED]} skipped")
    print(f"{totals[PASSED]} passed, {totals[FAILED]} failed")
    return 1 if totals[FAILED] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
