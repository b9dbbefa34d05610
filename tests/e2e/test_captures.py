# SPDX-License-Identifier: MIT
"""`dsctl decode` against perf: on captures from real CPUs, and on recordings made here."""
import collections
import csv
import shutil
import subprocess
import sys

import pytest

import perfdata as pd
import rig
import schemas

FAULTER = """
import mmap, os, threading
def work():
    mmap.mmap(-1, 4096 * 2000, flags=mmap.MAP_PRIVATE)[::4096] = bytes(2000)
threading.Thread(target=work).start()
if not os.fork():
    os.execv("/bin/true", ["true"])
work()
os.wait()
"""


def decode(tools, *args, **options):
    return rig.parse(tools.dsctl("decode", *args, **options).stdout)


def perf(*args, **options):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    return subprocess.run(["perf", *map(str, args)], capture_output=True, check=True,
                          timeout=rig.TIMEOUT, **options).stdout


def test_every_capture_matches_perfs_table(tools, captures):
    run = subprocess.run([sys.executable, captures / "compare.py", tools["dsctl"]],
                         capture_output=True, text=True, timeout=5 * rig.TIMEOUT)
    assert run.stdout == "37 of 37 captures match\n"


def test_every_capture_gives_its_count_in_order(tools, captures):
    with open(captures / "sources.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert sum(row["name"].startswith("unchecked/") for row in rows) == 4
    for row in rows:
        records = decode(tools, captures / row["name"], "--fields", "time,event")
        samples = rig.of_type(records, "sample")
        assert rig.check_balance(records)["delivered"] == int(row["samples"]), row["name"]
        times = [sample["time"] for sample in samples]
        assert times == sorted(times), row["name"]
        names = {event["name"] for event in records[1]["events"]}
        assert {sample["event"] for sample in samples} <= names, row["name"]
        if "type=" not in row["events"]:
            assert names <= set(row["events"].split(" ; ")), row["name"]


@pytest.mark.parametrize("name", [
    "mem-coffeelake-perf5.4-weight.data", "lbr-pebs-skylake.data", "pipe-throttled-perf3.4.data",
    "group-desc.data", "zstd-arm64-pipe.data", "unchecked/simpleperf-x86-sample-read.data",
    "unchecked/zstd2-pebs-pipe-dwarf.data"])
def test_a_capture_reads_the_same_piped_and_as_a_recording(tools, captures, name):
    lines = tools.dsctl("decode", captures / name).stdout
    schemas.check_records(rig.parse(lines))
    assert tools.dsctl("decode", "-", input=(captures / name).read_bytes()).stdout == lines
    assert tools.dsctl("decode", input=lines).stdout == lines


def test_intel_pt_is_skipped_with_a_notice(tools, captures):
    for name in "aux-intel-pt.data", "unchecked/aux-intel-pt-pipe.data":
        notice, = rig.of_type(decode(tools, captures / name), "state")
        assert notice["state"] == "notice" and "bytes of Intel PT data" in notice["reason"]


def test_losses_and_throttling_of_real_machines(tools, captures):
    assert decode(tools, captures / "pebs-haswell-lost-samples.data")[-1]["lost"]["hardware"] == 2
    assert decode(tools, captures / "simpleperf-x86-lbr-lost.data")[-1]["lost"]["kernel"] == 461
    states = rig.of_type(decode(tools, captures / "hw-and-sw-throttle.data"), "state")
    assert collections.Counter((state["state"], state["active"]) for state in states) == {
        ("throttled", True): 27, ("throttled", False): 26}


def test_build_ids_are_perfs(tools, captures):
    path = captures / "mem-coffeelake-perf5.4-weight.data"
    listed = {tuple(line.split()) for line in
              perf("buildid-list", "-f", "-i", path).decode().replace(".kallsyms", "").splitlines()}
    maps = rig.of_type(decode(tools, path), "map")
    assert {(m["build_id"], m["path"]) for m in maps if "build_id" in m} == listed


def check_against_perf_script(tools, path):
    """Also the names, which perf's tables of the captures lack."""
    script = perf("script", "-f", "--ns", "-G", "-F", "comm,pid,tid,time,ip,dso", "-i", path)
    want = collections.Counter()
    for line in script.decode().splitlines():
        head, _, dso = line.rstrip()[:-1].partition(" (")
        comm, ids, time, ip = head.strip().rsplit(None, 3)
        in_kernel = int(ip, 16) >> 63
        want[None if comm == "swapper" or comm[0] == ":" else comm, ids,
             int(time[:-1].replace(".", "")), int(ip, 16), "kernel" if in_kernel else dso] += 1
    got = collections.Counter(
        (s.get("comm"), f"{s['pid']}/{s['tid']}", s["time"], int(s["ip"], 16),
         "kernel" if int(s["ip"], 16) >> 63 else s.get("dso", "[unknown]"))
        for s in rig.of_type(decode(tools, path), "sample"))
    assert got and (got - want, want - got) == ({}, {})


@pytest.mark.parametrize("name", [
    "mem-coffeelake-perf5.4-weight.data", "remmap-perf3.4.data",
    "pebs-cascadelake-rhel8-cgroup.data", "lbr-westmere-perf3.3.data"])
def test_names_in_a_capture_are_perfs(tools, captures, name):
    check_against_perf_script(tools, captures / name)


@pytest.mark.parametrize("how", ["file", "pipe", "compressed"])
def test_a_recording_made_here_reads_as_in_perf(tools, scratch, how):
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    path = scratch / "perf.data"
    options = {"file": ["-g", "-o", path], "pipe": ["-o", "-"], "compressed": ["-z", "-o", path]}
    piped = perf("record", "-q", "-N", "--no-bpf-event", "-e", "page-faults:u", "-c", "1", "-d",
                 "--sample-cpu", *rig.PERF_RING, *options[how], "--", sys.executable, "-S", "-c",
                 FAULTER)
    if how == "pipe":
        path.write_bytes(piped)
    check_against_perf_script(tools, path)

    want = perf("script", "-f", "-F", "cpu,addr", "-i", path).decode().splitlines()
    got = rig.of_type(decode(tools, path), "sample")
    assert sorted((s["cpu"], int(s["addr"], 16)) for s in got) == sorted(
        (int(line.split()[0][1:-1]), int(line.split()[1], 16)) for line in want)


def test_perf_reads_synthetic_memory_samples_alike(tools, scratch):
    data = pd.PerfData()
    loads = data.event("mem-loads", pd.MEMORY, type=pd.TYPE_RAW, config=0x1cd, precise=2)
    data.comm(10, "prog", execed=True)
    data.mmap(10, 0x400000, 0x1000, "/none/prog")
    data.fork(11, 10)
    data.sample(loads, pid=11, ip=0x400010, latency=96, instr_latency=120, data_src=pd.HITM)
    path = data.write(scratch / "perf.data")
    check_against_perf_script(tools, path)
    line = perf("script", "-f", "-F", "data_src,weight,ins_lat", "-i", path).decode()
    assert "L3 hit|SNP HitM" in line and line.split()[-2:] == ["96", "120"]


def test_perf_reads_synthetic_bts_data_alike(tools, scratch):
    data = pd.PerfData()
    bts = data.bts_event()
    data.comm(10, "prog", execed=True)
    # perf leaves out the last record of a buffer, so that one is padding.
    data.bts(bts, [(0x401000 + i, 0x402000 + i) for i in range(50)] + [(0, 0)], pid=10)
    data.exit(10)
    data.write(scratch / "perf.data")
    script = perf("script", "-f", "--itrace=b", "-F", "tid,ip,addr", "-i", scratch / "perf.data")
    want = [line.replace("=>", "").split() for line in script.decode().splitlines()]
    got = rig.of_type(decode(tools, scratch / "perf.data"), "branch")
    assert len(got) == 50 and [[str(b["tid"]), b["from"][2:], b["to"][2:]] for b in got] == want
