# SPDX-License-Identifier: MIT
"""`./dev demo`, `./dev shell` and the tutorial, from the point where everything is built."""
import os
import pathlib
import re
import shutil
import subprocess

import pytest

import manual
import rig

each_user = pytest.mark.parametrize("user", [rig.SELF, rig.NOBODY], ids=["self", "nobody"])


@pytest.fixture
def dev(scratch):
    """Runs a function of the demo in a copy that every user can read, and checks that it tidies."""
    (scratch / "examples").mkdir()
    for name in ("dsd", "dsctl", "libdsd-heap.so", "examples/orders", "examples/orders-fixed"):
        shutil.copy(rig.BUILD / name, scratch / name)
    shutil.copy(rig.SOURCE / "examples/orders.c", scratch / "examples")
    for name in ("common.sh", "demo.sh"):
        shutil.copy(rig.SOURCE / "tools" / name, scratch)

    def run(*words, user=rig.SELF, **options):
        paranoid = int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text())
        if user.uid and paranoid > 2:
            pytest.skip(f"perf_event_paranoid is {paranoid}, so sampling needs root")
        # With MALLOC_PERTURB_, which meson sets, calloc() would touch the example's pages first.
        env = {**os.environ, "TMPDIR": str(scratch), "SHELL": "/bin/sh", "MALLOC_PERTURB_": "0"}
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", '. ./common.sh; . ./demo.sh; "$@"', "dev", *words],
            cwd=scratch, env=env, text=True, capture_output=True, timeout=rig.TIMEOUT,
            **user.options(), **options)
        assert not list(scratch.glob("dsd-demo.*"))
        return done
    return run


def percent(words, text):
    return float(re.search(words.replace(" ", r"\s+").replace("N", r"([\d.]+)"), text)[1])


@each_user
def test_the_demo_prints_what_the_readme_shows(dev, user):
    done = dev("demo_run", ".", user=user)
    assert done.returncode == 0, done.stderr
    manual.check_output(done.stdout, manual.blocks("README.md", "text")[0] + "...\n")
    assert len((done.stdout + done.stderr).splitlines()) <= 24
    assert percent("has N% of page-faults", done.stdout) > 95
    assert percent("has N% less", done.stdout) > 95
    assert "./dev guest" in done.stdout.splitlines()[-1]


@each_user
def test_the_tutorial_prints_what_it_shows(dev, scratch, user):
    printed = ""
    for command, shown in manual.steps("docs/tutorial.md"):
        if not command.startswith("./dev guest"):  # tests/vm/test_emulator.py runs that one
            done = dev("demo_shell", ".", ".", command, user=user)
            assert done.returncode == 0, done.stderr
            manual.check_output(done.stdout, shown)
            printed += done.stdout
    assert percent("has N% of page-faults", printed) > 95
    assert percent("-N% less open_book", printed) > 95
    page = (scratch / "orders.html").read_text()
    assert "its member price" in page and "open_book (orders.c:48)" in page


def test_the_shell_passes_on_its_input_and_status(dev):
    done = dev("demo_shell", ".", "examples", input="dsctl status --json && ls *.c; exit 7\n")
    assert (done.returncode, done.stdout) == (7, '{"sessions":[]}\norders.c\n')
