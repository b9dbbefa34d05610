# SPDX-License-Identifier: MIT
"""`./dev demo`, from the point where everything is installed and built."""
import os
import pathlib
import shutil
import subprocess

import pytest

import rig


@pytest.fixture
def demo(scratch):
    """Runs the demo from a copy that every user can read, and checks that it tidies up."""
    (scratch / "tests/workloads").mkdir(parents=True)
    for name in ("dsd", "dsctl", "tests/workloads/demo"):
        shutil.copy(rig.BUILD / name, scratch / name)
    for name in ("common.sh", "demo.sh"):
        shutil.copy(rig.SOURCE / "tools" / name, scratch)

    def run(*options, user=rig.SELF):
        paranoid = int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text())
        if user.uid and paranoid > 2:
            pytest.skip(f"perf_event_paranoid is {paranoid}, so sampling needs root")
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", '. ./common.sh; . ./demo.sh; demo_run . "$@"',
             "dev", *options], cwd=scratch, env={**os.environ, "TMPDIR": str(scratch)},
            capture_output=True, timeout=rig.TIMEOUT, **user.options())
        assert not list(scratch.glob("dsd-demo.*"))
        return done
    return run


@pytest.mark.parametrize("user", [rig.SELF, rig.NOBODY], ids=["self", "nobody"])
def test_streams_samples_of_the_workload(demo, user):
    done = demo(user=user)
    assert done.returncode == 0, done.stderr
    records = rig.parse(done.stdout)
    rig.check_balance(records)
    assert any(sample.get("comm") == "demo" for sample in rig.of_type(records, "sample"))


def test_a_daemon_without_privileges_gives_stacks(demo):
    done = demo("-g", user=rig.NOBODY)
    assert done.returncode == 0, done.stderr
    samples = rig.of_type(rig.parse(done.stdout), "sample")
    assert samples and all(sample["stack"][0] == sample["ip"] for sample in samples)


def test_a_bad_option_is_explained(demo):
    done = demo("--no-such-option")
    assert done.returncode == 2
    assert b"--no-such-option" in done.stderr.partition(b"\ndsctl: ")[2]
