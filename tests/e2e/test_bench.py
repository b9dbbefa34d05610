# SPDX-License-Identifier: MIT
"""The benchmark's rows run, at a size at which their figures mean nothing."""
import os
import re
import shutil
import subprocess
import sys

import pytest

import rig

NEED_CAPTURES = ["memory", "lbr", "reports", "zstd"]
OTHERS = ["faults", "symbols", "types", "growth", "replay", "watchers", "rings",
          "crowd", "threads", "idle", "overhead", "cpu",
          "latency", "control", "startup", "footprint", "gap", "heap", "unwind", "stacks",
          "exports", "mappings", "forks", "late", "ds"]
MISSED = 3


def bench(*args):
    return subprocess.run([sys.executable, "-B", rig.SOURCE / "tests/bench/run.py", *args],
                          env={**os.environ, "DSD_BUILD": str(rig.BUILD),
                               "PYTHONPATH": str(rig.SOURCE / "tests/lib")},
                          capture_output=True, text=True, timeout=500)


@pytest.fixture(autouse=True)
def perf():
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")


def test_every_row_gives_figures(tmp_path):
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    rows = OTHERS + (NEED_CAPTURES if rig.CAPTURES.is_dir() else [])
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- table -->\nold\n<!-- end of table -->\nafter\n")

    run = bench(*rows, "--size", "0.002", "--rounds", "1", "--write", page)
    text = page.read_text()
    assert run.returncode == (MISSED if "MISSED" in text else 0), run.stdout + run.stderr
    assert re.findall(r"^\| `(\w+)` \|[^\n]*? \| -?\d", text, re.MULTILINE) == rows
    assert text.startswith("before\n<!-- table -->\nMeasured on")
    assert text.endswith("|\n<!-- end of table -->\nafter\n")


def test_an_unknown_row_is_refused_with_the_known_ones():
    run = bench("speed")
    assert run.returncode == 2
    assert set(run.stderr.split("choose from ")[1].strip().split(", ")) == {*OTHERS, *NEED_CAPTURES}


@pytest.mark.parametrize("args", [["ds"], ["--size", "0.1"]])
def test_the_docs_take_no_partial_table(args):
    run = bench(*args, "--write")
    assert run.returncode == 2 and "all rows at full size" in run.stderr
