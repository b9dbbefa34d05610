# SPDX-License-Identifier: MIT
"""What the builds for other platforms share."""
import os
import pathlib
import shutil
import subprocess

import pytest

SOURCE = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("DSD_BUILD", SOURCE / "build"))
RELEASED = SOURCE / "tests/released/0.1.0"


def run(*argv, check=True, **options):
    if not shutil.which(argv[0]):
        pytest.skip(f"{argv[0]} is not installed")
    done = subprocess.run(argv, capture_output=True, timeout=1500, **options)
    assert not check or not done.returncode, (done.stdout[-6000:] + done.stderr[-4000:]).decode()
    return done


def record_orders(folder):
    """A perf.data of the example, which leaves all names and callers for dsctl to find."""
    if os.geteuid():
        pytest.skip("perf needs root for stack dumps on some kernels")
    # With MALLOC_PERTURB_, calloc() itself would take the faults.
    run("env", "-u", "MALLOC_PERTURB_",
        "perf", "record", "-qNd", "-e", "page-faults:u", "-c", "37", "--call-graph", "dwarf",
        "-m", "16M", "-o", folder / "perf.data", BUILD / "examples/orders")
    return folder / "perf.data"
