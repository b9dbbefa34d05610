# SPDX-License-Identifier: MIT
"""Allocation sites on the emulated PMU, with no flag given."""
import json
import re
import subprocess

import pytest

from harness import BUILD, SOURCE
from harness.shell import USER, start_daemon

SUBJECTS = SOURCE / "tests/e2e/subjects"
QUICK = ("-static-libstdc++", "-static-libgcc")  # loading them takes the emulator long


@pytest.fixture(scope="module")
def guest(boot_shared, build):
    guest = boot_shared(pmu="icelake", programs=[build / "dsd", build / "dsctl"],
                        files={"/etc/dsd.conf": SOURCE / "systemd/dsd.conf"})
    guest.run("mkdir -p /run/dsd")
    start_daemon(guest)
    return guest


def install(guest, path, compiler, source, *flags):
    subprocess.run([compiler, "-O2", "-g", "-pthread", *flags, "-o", path, SUBJECTS / source],
                   check=True)
    guest.run(f"rm -f /usr/local/bin/{path.name}")
    guest.install(path)


def site(function, source, words):
    lines = (SUBJECTS / source).read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if words in line)
    return f"{function} ({source.split('/')[1]}:{number})"


def dsctl(guest, *args):
    run = guest.run(["dsctl", *args[:2], "--json", *args[2:]], user=USER)
    return json.loads(run.stdout)


def test_false_sharing_on_the_heap_has_both_members_and_the_site(guest, tmp_path):
    install(guest, tmp_path / "stats", "gcc", "heap/stats.c")
    where = site("main", "heap/stats.c", "calloc")
    answer = dsctl(guest, "report", "sharing", "--", "stats")
    assert (f"False sharing of struct stats.rx and struct stats.tx, allocated in {where}:"
            in answer["summary"])
    assert [(each["member"], each["site"]) for each in answer["lines"][0]["offsets"]] == [
        ("rx", where), ("tx", where)]


def test_the_slow_member_is_named_with_its_site_and_diff_shows_the_fix(guest, tmp_path):
    install(guest, tmp_path / "server", "g++", "heap/orders.cc", "-DNOTE=1000", *QUICK)
    where = site("add_order", "heap/orders.cc", "new order")
    summary = dsctl(guest, "report", "data", "--", "server")["summary"]
    share = re.match(rf"struct order\.price, allocated in {re.escape(where)}, has ([\d.]+)% of "
                     "the latency", summary)
    assert share and float(share[1]) > 40, summary

    for name, note in (("before", 1000), ("after", 8)):
        install(guest, tmp_path / "server", "g++", "heap/orders.cc", f"-DNOTE={note}", *QUICK)
        guest.run("dsctl record --heap -e mem-loads:u -c 2003 -o run.jsonl -- server", user=USER)
        guest.get("/tmp/run.jsonl", tmp_path / name)
    diff = subprocess.check_output([BUILD / "dsctl", "diff", "data", "before", "after", "--json"],
                                   cwd=tmp_path)
    assert re.search(r"0 rows have more and \d less: add_order \(orders.cc\)",
                     json.loads(diff)["summary"])
