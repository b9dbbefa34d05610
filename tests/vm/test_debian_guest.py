# SPDX-License-Identifier: MIT
"""The guest with systemd as PID 1."""

import subprocess

import pytest

from harness import SERIES, SOURCE, Kernel, derived_root

DKMS_BUILD = """
    mkdir /usr/src/pmu-1
    mv Kbuild dsd_test_pmu.c /usr/src/pmu-1
    printf '%s\\n' PACKAGE_NAME=pmu PACKAGE_VERSION=1 BUILT_MODULE_NAME=dsd_test_pmu \\
        DEST_MODULE_LOCATION=/updates/dkms >/usr/src/pmu-1/dkms.conf
    for release in $(ls /lib/modules); do dkms install pmu/1 -k $release; done
    groupadd --system dsd
"""


@pytest.fixture(scope="module")
def guest(boot_shared, tmp_path_factory):
    root = derived_root(tmp_path_factory.mktemp("image"), DKMS_BUILD,
                        [SOURCE / "tests/vm/pmu" / name for name in ("Kbuild", "dsd_test_pmu.c")])
    guest = boot_shared(root=root)
    root.unlink()
    return guest


def test_systemd_runs_with_no_failed_unit(guest):
    assert guest.read_text("/proc/1/comm") == "systemd\n"
    assert guest.run("systemctl is-system-running", user="alice").stdout == "running\n"


def test_carol_joins_a_group_that_the_image_has(guest):
    assert guest.run("id -Gn", user="carol").stdout == "carol dsd\n"
    assert guest.read_text("/etc/group").count("\ndsd:") == 1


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


def test_dkms_builds_for_both_kernels(guest):
    for release in (Kernel(series).release for series in SERIES):
        vermagic = guest.run(["modinfo", "-k", release, "-F", "vermagic", "dsd_test_pmu"]).stdout
        assert vermagic.split()[0] == release
    guest.run("modprobe dsd_test_pmu && test -d /sys/bus/event_source/devices/dsd_test")
