# SPDX-License-Identifier: MIT
"""The order that `report types` proposes, applied and sampled again on the emulated PMU."""
import collections
import json
import subprocess

import pytest

from harness import BUILD, SOURCE
from harness.shell import USER, start_daemon

ITEM = {"id": "long id", "name": "char name[60]", "price": "double price", "note": "char note[56]",
        "quantity": "int quantity", "history": "long history[7]", "urgent": "char urgent",
        "owner": "char owner[55]"}
STATS = {"limit": "long limit", "rx": "long rx", "tx": "long tx", "errors": "int errors"}
EVENTS = "-e cpu/mem-loads,ldlat=3/upp -e cpu/mem-stores/upp -c 101"


@pytest.fixture(scope="module")
def guest(boot_shared):
    guest = boot_shared(pmu="icelake", programs=[BUILD / "dsd", BUILD / "dsctl"],
                        files={"/etc/dsd.conf": SOURCE / "systemd/dsd.conf"})
    guest.run("mkdir -p /run/dsd")
    start_daemon(guest)
    return guest


def in_order(members, proposal):
    return {part["member"]: "alignas(64) " * ("align" in part) + members[part["member"]]
            for part in proposal["order"]}


def install(guest, folder, item=ITEM, stats=STATS):
    macros = (f"-D{name}={'; '.join(members.values())};"
              for name, members in (("ITEM", item), ("STATS", stats)))
    subprocess.run(["gcc", "-O2", "-g", "-pthread", *macros, "-o", folder / "planted",
                    SOURCE / "tests/e2e/subjects/types/planted.c"], check=True)
    guest.run("rm -f /usr/local/bin/planted")
    guest.install(folder / "planted")


def record(guest, folder, job):
    """Samples the program in the guest. The host, which is faster, reads the recording."""
    guest.run(f"dsctl record {EVENTS} -o run.jsonl -- planted {job}", user=USER)
    guest.get("/tmp/run.jsonl", folder / "run.jsonl")


def dsctl(folder, *args):
    return subprocess.run([BUILD / "dsctl", *args, folder / "run.jsonl", "--symfs", folder],
                          check=True, stdout=subprocess.PIPE).stdout


def row_of(folder, name):
    rows = json.loads(dsctl(folder, "report", "types", "--json"))["types"]
    return next(row for row in rows if row["data_type"] == name)


def sampled_lines(folder, size):
    """In how many of an object's lines the addresses of the scan lie. The array begins a line."""
    records = map(json.loads, dsctl(folder, "decode", "--where", "sym == scan").splitlines())
    addresses = [int(each["addr"], 16) for each in records if "addr" in each]
    assert size % 64 == 0 and len(addresses) > 200
    counts = collections.Counter(address % size // 64 for address in addresses)
    return sum(count > len(addresses) / 50 for count in counts.values())


def test_the_proposed_order_halves_the_hot_lines(guest, tmp_path):
    install(guest, tmp_path)
    record(guest, tmp_path, "scan")
    before = row_of(tmp_path, "struct item")
    assert {each["member"] for each in before["members"]} == {"id", "price", "quantity", "urgent"}
    assert before["hot_lines"] == sampled_lines(tmp_path, before["size"]) == 4
    proposal = before["proposal"]

    install(guest, tmp_path, item=in_order(ITEM, proposal))
    record(guest, tmp_path, "scan")
    after = row_of(tmp_path, "struct item")
    assert after["hot_lines"] == proposal["hot_lines"] == 1
    assert sampled_lines(tmp_path, after["size"]) == 1
    assert after["size"] == proposal["size"] and "proposal" not in after


def test_the_proposed_order_ends_false_sharing_on_the_heap(guest, tmp_path):
    install(guest, tmp_path)
    record(guest, tmp_path, "threads")
    sharing = json.loads(dsctl(tmp_path, "report", "sharing", "--json"))
    assert "False sharing of struct stats.rx and struct stats.tx" in sharing["summary"]
    proposal = row_of(tmp_path, "struct stats")["proposal"]
    assert proposal["gain"] == "ends the false sharing of rx and tx"

    install(guest, tmp_path, stats=in_order(STATS, proposal))
    record(guest, tmp_path, "threads")
    assert json.loads(dsctl(tmp_path, "report", "sharing", "--json"))["lines"] == []
    after = row_of(tmp_path, "struct stats")
    assert after["size"] == proposal["size"] and "proposal" not in after
