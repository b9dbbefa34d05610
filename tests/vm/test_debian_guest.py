# SPDX-License-Identifier: MIT
"""The guest with systemd as PID 1."""

import subprocess

import pytest

from harness import SERIES, Kernel, debian_root


@pytest.fixture(scope="module")
def guest(boot_shared):
    return boot_shared(root=debian_root())


def test_systemd_runs_with_no_failed_unit(guest):
    assert guest.read_text("/proc/1/comm") == "systemd\n"
    assert guest.run("systemctl --failed --no-legend").stdout == ""
    assert guest.run("systemctl is-system-running", user="alice").stdout == "running\n"
    assert guest.run("id -Gn", user="carol").stdout == "carol dsd\n"


def test_a_package_installs(guest, tmp_path):
    package = tmp_path / "package"
    (package / "DEBIAN").mkdir(parents=True)
    (package / "DEBIAN/control").write_text(
        "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: none\n"
        "Depends: dkms, libjson-c5\nDescription: a test\n")
    (package / "greeting").write_text("hello\n")
    subprocess.run(["dpkg-deb", "--root-owner-group", "--nocheck", "-b", package,
                    tmp_path / "greeting.deb"], check=True, timeout=60)
    guest.put(tmp_path / "greeting.deb", "/tmp/greeting.deb")
    guest.run("dpkg -i greeting.deb")
    assert guest.read_text("/greeting") == "hello\n"


@pytest.mark.parametrize("series", SERIES)
def test_headers_are_where_dkms_looks(guest, series):
    build = f"/lib/modules/{Kernel(series).release}/build"
    guest.run(f"test -f {build}/Module.symvers && test -x {build}/scripts/mod/modpost")
