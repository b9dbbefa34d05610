# SPDX-License-Identifier: MIT
"""dsd and dsctl compile for arm64, and there dsctl answers for a file as it does here."""
import os
import sys

import pytest

from ports import BUILD, RELEASED, SOURCE, record_orders, run

sys.path.append(str(SOURCE / "tests/vm"))
from harness.host import Unavailable  # noqa: E402
from harness.sysroot import sysroot  # noqa: E402

CROSS_FILE = """
[binaries]
c = ['clang', '--target=aarch64-linux-gnu', '--sysroot={root}']
c_ld = 'mold'
ar = 'llvm-ar'
strip = 'llvm-strip'
pkgconfig = 'pkg-config'
[properties]
sys_root = '{root}'
pkg_config_libdir = ['{root}/usr/lib/aarch64-linux-gnu/pkgconfig', '{root}/usr/share/pkgconfig']
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
"""


@pytest.fixture(scope="module")
def arm64(tmp_path_factory):
    """Runs a program of the arm64 build under QEMU, which has no perf events."""
    rows = map(str.split, (SOURCE / "tools/packages").read_text().splitlines())
    libraries = [row[1] for row in rows if row[0] == "build" and row[1].endswith("-dev")]
    try:
        root = sysroot("bookworm", "arm64", [*libraries, "libgcc-12-dev"])
    except Unavailable as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))
    build = tmp_path_factory.mktemp("arm64")
    (build / "cross.ini").write_text(CROSS_FILE.format(root=root))
    run("meson", "setup", build, SOURCE, f"--cross-file={build}/cross.ini", "--buildtype=plain",
        "--fatal-meson-warnings", "-Dtests=false", "-Dzydis=enabled", "-Dwerror=true",
        "-Dc_args=-Wno-unused-variable")  # clang takes a variable with only a cleanup for unused
    run("ninja", "-C", build)
    return lambda program, *args, **options: run("qemu-aarch64", "-L", root, build / program,
                                                 *args, **options)


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    return record_orders(tmp_path_factory.mktemp("orders"))


def same_answer(arm64, *args):
    answer = run(BUILD / "dsctl", *args).stdout
    assert answer and arm64("dsctl", *args).stdout == answer
    return answer


@pytest.mark.parametrize("name", ["recording.jsonl.zst", "made-up.jsonl", "model.dsdump"])
def test_files_decode_alike(arm64, name):
    same_answer(arm64, "decode", RELEASED / name)


@pytest.mark.parametrize("verb", ["report mem", "report data", "report code", "report sharing",
                                  "report pages", "export folded -o -", "export perf -o -"])
def test_reports_and_exports_are_alike(arm64, verb):
    same_answer(arm64, *verb.split(), RELEASED / "made-up.jsonl")


def test_the_types_and_callers_of_an_x86_program_are_named(arm64, orders):
    assert b"struct order" in same_answer(arm64, "report", "data", orders)
    assert b";main" in same_answer(arm64, "export", "folded", "-o", "-", orders)
    same_answer(arm64, "diff", "data", orders, orders)


def test_the_daemon_reads_its_config(arm64):
    assert b"with 3 sessions" in arm64("dsd", "--check-config", "--config",
                                       RELEASED / "dsd.conf").stdout


def test_the_self_test_says_why_it_cannot_run(arm64):
    refused = arm64("dsctl", "selftest", check=False)
    assert refused.returncode == 1 and b"for x86-64" in refused.stderr
