# SPDX-License-Identifier: MIT
"""The harness itself, and the test PMU under the real kernel's scheduler."""

import errno
import hashlib
import random
import signal

import pytest

from harness import GuestError


@pytest.fixture(scope="module")
def guest(boot_shared):
    return boot_shared(programs=["sha256sum"], files={"/etc/greeting": "hello\n"}, args="nopti")


def test_boot_options(kernel, guest):
    assert guest.run("uname -r").stdout == f"{kernel.release}\n"
    assert kernel.release.startswith(f"{kernel.series}.")
    assert {"slub_debug", "nopti"} <= set(guest.read_text("/proc/cmdline").split())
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
    data = random.Random(1).randbytes(8 << 20)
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
