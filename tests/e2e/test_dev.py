# SPDX-License-Identifier: MIT
"""Which packages ./dev asks for. The package managers and the build tools are stand-ins."""
import shutil
import subprocess

import pytest

import rig

PLAIN_TOOLS = "awk bash cat dirname env flock grep mkdir readlink sed xargs".split()
APT = {
    "dpkg-query": ":",
    "sudo": '"$@"',
    "apt-get": 'echo "$*" >>asked',
    # This release has every package but Zydis.
    "apt-cache": 'shift 2; for name; do [ $name = libzydis-dev ] || echo "Package: $name"; done',
}
RPM = {"rpm": '[ "$3" != json-c-devel ]'}


@pytest.fixture
def dev(tmp_path):
    """Runs a copy of ./dev that finds only plain tools and these scripts."""
    shutil.copytree(rig.SOURCE / "tools", tmp_path / "tools")
    shutil.copy(rig.SOURCE / "dev", tmp_path)
    (tmp_path / "bin").mkdir()
    for name in PLAIN_TOOLS:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))

    def run(scripts, *args, **env):
        for name, script in {"meson": "echo No tests defined.", "ninja": ":", **scripts}.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        return subprocess.run([tmp_path / "dev", *args], env={"PATH": tmp_path / "bin", **env},
                              capture_output=True, text=True, timeout=rig.TIMEOUT)
    return run


def test_without_apt_the_build_goes_on(dev):
    done = dev(RPM, "build")
    assert (done.returncode, done.stderr) == (0, "")


def test_without_apt_what_is_missing_is_named_for_dnf(dev):
    done = dev({**RPM, "meson": "exit 1"}, "build")
    assert done.returncode and "dnf install" in done.stderr
    assert done.stderr.split()[-1] == "json-c-devel" and "libcap-devel" not in done.stderr


def test_a_package_that_apt_lacks_is_named_and_stops_only_ci(dev, tmp_path):
    done = dev(APT, "build")
    assert done.returncode == 0 and "no package libzydis-dev; going on" in done.stderr
    asked = (tmp_path / "asked").read_text().split()
    assert "libjson-c-dev" in asked and "libzydis-dev" not in asked
    assert dev(APT, "build", CI="true").returncode == 1


@pytest.mark.parametrize("suites, wanted, unwanted", [
    ([], "python3-pytest", {"seabios", "mmdebstrap", "libclang-rt-dev", "qemu-user"}),
    (["unit"], "libcmocka-dev", {"python3-pytest", "clang"})])
def test_a_test_run_installs_only_what_it_needs(dev, tmp_path, suites, wanted, unwanted):
    dev(APT, "test", *suites)
    asked = set((tmp_path / "asked").read_text().split())
    assert wanted in asked and not asked & unwanted
