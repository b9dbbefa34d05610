# SPDX-License-Identifier: MIT
"""The RPM packages, built as for RHEL 9, which has no Zydis."""
import json

import pytest

from ports import BUILD, SOURCE, record_orders, run


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The packages, unpacked. Debian's rpm knows of no installed package, hence --nodeps."""
    top = tmp_path_factory.mktemp("rpm")
    version = run(BUILD / "dsctl", "--version").stdout.split()[1].decode()
    names = [path.name for path in SOURCE.iterdir() if not path.name.startswith(("build", "."))]
    run("tar", "-czf", top / f"dsd-{version}.tar.gz", f"--transform=s,^,dsd-{version}/,S",
        "--exclude=tests", *names, cwd=SOURCE)
    run("rpmbuild", "-tb", "--nodeps", "--without=zydis", f"--define=_topdir {top}",
        f"--define=_dbpath {top}/db", "--define=optflags -O0", top / f"dsd-{version}.tar.gz")
    packages = sorted(top.glob("RPMS/x86_64/*.rpm"))
    assert {path.name.partition(f"-{version}-")[0] for path in packages} == {
        "dsd", "libdsd", "libdsd-devel"}
    (top / "root").mkdir()
    for package in packages:
        run("tar", "-xz", "-C", top / "root",
            input=run("rpm2archive", "-", input=package.read_bytes()).stdout)
    return top / "root"


def test_the_unit_finds_its_program_and_config(root):
    assert "ExecStart=/usr/bin/dsd\n" in (root / "usr/lib/systemd/system/dsd.service").read_text()
    run(root / "usr/bin/dsd", "--check-config", "--config", root / "etc/dsd/dsd.conf")
    assert list(root.glob("usr/lib*/dsd/libdsd-heap.so"))
    assert (root / "usr/share/doc/dsd/README.md").exists()


def test_without_zydis_types_are_absent_and_that_is_said(root, tmp_path):
    orders = record_orders(tmp_path)
    report = run(root / "usr/bin/dsctl", "report", "data", "--json", orders)
    assert b"built without Zydis" in report.stderr
    assert b"set_prices" in report.stdout and b"struct order" not in report.stdout
    whole = run(BUILD / "dsctl", "report", "data", "--json", orders).stdout
    assert json.loads(report.stdout)["samples"] == json.loads(whole)["samples"]
    assert b";main" in run(root / "usr/bin/dsctl", "export", "folded", "-o", "-", orders).stdout
