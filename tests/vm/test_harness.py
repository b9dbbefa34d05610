# SPDX-License-Identifier: MIT
"""The harness itself, and the test PMU under the real kernel's scheduler."""

import errno
import hashlib
import json
import random
import signal

import pytest

from harness import BuildError, GuestError


@pytest.fixture(scope="module")
def guest(kernel, boot_shared, build):
    guest = boot_shared(programs=["perf", build / "tests/vm/pmu_probe"], args="nopti",
                        modules=kernel.build("tests/vm/pmu"), files={"/etc/greeting": "hello\n"})
    guest.run("insmod /modules/dsd_test_pmu.ko")
    return guest


def probe(guest, what, target):
    pmu = guest.read_text("/sys/bus/event_source/devices/dsd_test/type").strip()
    lines = guest.run(["pmu_probe", pmu, what, target]).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_boot_options(kernel, guest):
    assert guest.run("uname -r").stdout == f"{kernel.release}\n"
    assert kernel.release.startswith(f"{kernel.series}.")
    assert "nopti" in guest.read_text("/proc/cmdline").split()
    for check in ("sanity_checks", "red_zone", "poison", "store_user"):
        assert guest.read_text(f"/sys/kernel/slab/kmalloc-64/{check}") == "1\n"
    assert guest.read_text("/sys/devices/system/cpu/online") == "0-1\n"
    assert guest.run("cat /etc/greeting", user="bob").stdout == "hello\n"
    mounted = {line.split()[2] for line in guest.read_text("/proc/mounts").splitlines()}
    assert {"proc", "sysfs", "devtmpfs", "debugfs", "cgroup2", "tmpfs"} <= mounted


def test_commands(guest):
    result = guest.run("cat; echo err >&2; exit 3", user="alice", stdin="in", check=False)
    assert (result.status, result.stdout, result.stderr) == (3, "in", "err\n")
    assert guest.run(["printf", "%s|", "a b", "$c", 4]).stdout == "a b|$c|4|"
    with pytest.raises(GuestError, match="status 1"):
        guest.run("false")
    with pytest.raises(GuestError, match="ran for over"):
        guest.run("sleep 1000", timeout=0.2)


def test_users(guest):
    groups = {user: guest.run("id -G", user=user).stdout.split()
              for user in ("root", "alice", "bob", "carol")}
    assert groups == {"root": ["0"], "alice": ["1000"], "bob": ["1001"], "carol": ["1002", "900"]}


def test_background(guest):
    job = guest.start("sleep 1000 2>&1", user="alice")
    guest.wait_for(f"grep -qx sleep /proc/{job.pid}/comm")
    assert job.poll() is None
    assert job.stop().status == -signal.SIGTERM


def test_files(guest):
    data = random.Random(1).randbytes(2 << 20)
    guest.write("/tmp/new/folder/data", data)
    assert guest.read("/tmp/new/folder/data") == data
    assert hashlib.sha256(data).hexdigest() in guest.run("sha256sum new/folder/data").stdout
    with pytest.raises(OSError) as error:
        guest.read("/tmp/missing")
    assert error.value.errno == errno.ENOENT


def test_log_check(guest):
    guest.assert_clean_log()
    guest.write("/dev/kmsg", "BUG: planted\n")
    assert "BUG: planted" in guest.kernel_log()
    with pytest.raises(AssertionError, match="BUG: planted"):
        guest.assert_clean_log()


def test_module_warning_fails_the_build(kernel):
    edit = ("tests/vm/pmu/dsd_test_pmu.c", "static struct pmu test_pmu", "struct pmu test_pmu")
    with pytest.raises(BuildError, match="Should it be static"):
        kernel.build("tests/vm/pmu", edits=[edit])


@pytest.mark.parametrize("target", ["task", "cpu"])
def test_pmu_multiplexes_groups(guest, target):
    groups = probe(guest, "multiplex", target)
    assert len(groups) == 3
    for group in groups:
        assert 0 < group["running"] < group["enabled"]
        assert group["counts"][0] > group["counts"][1] > 0
    # They take turns. Side by side, they would run for three times as long as they are enabled.
    assert sum(group["running"] for group in groups) < 2 * max(g["enabled"] for g in groups)


@pytest.mark.parametrize("target", ["task", "cpu"])
def test_pmu_fails_a_pinned_group_until_it_is_enabled(guest, target):
    crowded, alone, enabled = probe(guest, "pinned", target)
    assert crowded == alone == "error"
    assert min(enabled["counts"]) > 0


def test_pmu_refuses_a_group_that_can_never_fit(guest):
    assert probe(guest, "oversize", "task") == [errno.EINVAL]


@pytest.mark.parametrize("target", ["--per-thread", "-a"])
def test_perf_samples_the_pmu(guest, target):
    guest.run(["perf", "record", "-o", "pmu.data", "-B", "-N", "--no-bpf-event", "--synth=no",
               target, "-c", 1000000, "-e", "{dsd_test/event=1/,dsd_test/halves/}:Su", "--",
               "sh", "-c", "i=0; while [ $i -lt 10000 ]; do i=$((i + 1)); done"])
    lines = guest.run("perf script -i pmu.data -F event,ip").stdout.splitlines()
    samples = [line.split() for line in lines]
    assert {event for event, _ in samples} == {"dsd_test/event=1/:", "dsd_test/halves/:"}
    assert all(0 < int(ip, 16) < 1 << 47 for _, ip in samples)
