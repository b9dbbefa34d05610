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
    """A recording of the example with stacks and sites, from this machine's own build."""
    if os.geteuid() and int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("perf_event_paranoid is above 2, so sampling needs root")
    run("bash", "-ec", '. tools/common.sh; . tools/demo.sh; demo_shell "$@"', "dev", BUILD, folder,
        f"dsctl record --heap -g -e page-faults -o orders.zst -- {BUILD}/examples/orders",
        cwd=SOURCE)
    return folder / "orders.zst"
