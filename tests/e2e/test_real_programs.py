# SPDX-License-Identifier: MIT
"""Reports on programs that we did not write, held to perf, addr2line, /proc and their own word."""
import bisect
import collections
import dataclasses
import json
import os
import pathlib
import re
import shutil
import subprocess
import tempfile

import pytest

import rig
from reports import report
from subject import PAGE, Program, column, run

FAULTS = "-e", "page-faults:u", "-c", "1"

PYTHON = """
import ctypes, json, mmap, sys, threading
grown = []
for i in range(1500000):
    grown.append(None)
threads = [threading.Thread(target=json.loads, args=("[" * 900 + "]" * 900,)) for _ in range(3)]
for thread in threads:
    thread.start()
    thread.join()
shared = mmap.mmap(-1, 777 * 4096)
shared.write(bytes(777 * 4096))
print("ready", hex(ctypes.addressof(ctypes.c_char.from_buffer(shared))), sys.getsizeof(grown),
      flush=True)
sys.stdin.read()
"""
SQL = """
create table t(a, b);
insert into t select value, randomblob(200) from generate_series(1, 40000);
pragma mmap_size = 100000000;
select count(distinct b) from t;
select 'ready', page_count * page_size from pragma_page_count, pragma_page_size;
"""
REDIS = """
redis-server --port 0 --unixsocket redis.sock --save '' --enable-debug-command yes >log &
ask() { redis-cli -s redis.sock "$@"; }
until ask ping >/dev/null 2>&1; do sleep 0.05; done
ask debug populate 100000 key 100 >/dev/null
echo ready $! $(ask info memory | tr -d '\\r' | sed -n 's/^used_memory://p')
read -r _
ask shutdown nosave
wait
"""


@dataclasses.dataclass
class Workload:
    argv: list
    input: str = ""
    program: str = ""  # whose memory is looked at; by default argv[0]


@dataclasses.dataclass
class Run:
    """One workload, recorded by dsd and then by perf."""
    name: str
    program: str
    folder: pathlib.Path
    said: list  # the words after "ready"
    pid: int
    maps: list  # (start, end, offset, path) from /proc, after all its work
    records: list


def installed(path):
    if not os.path.exists(path):
        pytest.skip(f"{path} is not installed")
    return os.path.realpath(path)


def workload(name, folder):
    if name == "python3":
        return Workload([installed("/usr/bin/python3"), "-I", "-c", PYTHON])
    if name == "sqlite3":
        return Workload([installed("/usr/bin/sqlite3"), "-separator", " ", "test.db"], SQL)
    if name == "go":
        return Workload([str(Program.of_go(folder / "slots").path), "wait"])
    # The server is the same program as this tool, whose package starts no service.
    server = installed("/usr/bin/redis-check-rdb")
    (folder / "redis-server").symlink_to(server)
    return Workload(["sh", "-c", f"PATH=.:$PATH; {REDIS}"], program=server)


def read_maps(pid):
    lines = pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines()
    rows = (re.fullmatch(r"(\w+)-(\w+) \S+ (\w+) \S+ \d+ *(.*)", line).groups() for line in lines)
    return [(int(start, 16), int(end, 16), int(at, 16), path) for start, end, at, path in rows]


@pytest.fixture(scope="module", params=["python3", "sqlite3", "redis", "go"])
def real(request, tools):
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    folder = pathlib.Path(tempfile.mkdtemp(prefix="dsd-"))
    request.addfinalizer(lambda: shutil.rmtree(folder))
    work = workload(request.param, folder)
    daemon = rig.Daemon(tools, folder / "daemon")
    request.addfinalizer(daemon.close)

    client = daemon.spawn("dsctl", "record", *FAULTS, "-o", "run.jsonl", "--", "sh", "-c",
                          'echo $$; exec "$@"', "sh", *work.argv, cwd=folder, text=True)
    pid = client.stdout.readline()
    client.stdin.write(work.input)
    client.stdin.flush()
    said = next(line for line in client.stdout if line.startswith("ready")).split()[1:]
    pid = int(said.pop(0) if work.program else pid)
    maps = read_maps(pid)
    client.communicate("\n", timeout=rig.TIMEOUT)
    assert client.returncode == 0

    records = rig.parse(tools.dsctl("decode", folder / "run.jsonl", "--symbols").stdout)
    assert not any(rig.check_balance(records)["lost"].values())
    (folder / "again").mkdir()
    if work.program:
        (folder / "again/redis-server").symlink_to(work.program)
    subprocess.run(["perf", "record", "-qNd", *FAULTS, *rig.PERF_RING, "-o", "../perf.data",
                    *work.argv], cwd=folder / "again", input=work.input, text=True,
                   capture_output=True, check=True, timeout=rig.TIMEOUT)
    return Run(request.param, work.program or work.argv[0], folder, said, pid, maps, records)


def own_samples(real):
    return [each for each in rig.of_type(real.records, "sample") if each["pid"] == real.pid]


def test_functions_have_the_counts_that_perf_gives_them(tools, real):
    script = run("perf", "script", "-i", real.folder / "perf.data", "-F", "ip,sym,dso")
    # Newer versions of perf print the parameters of a C++ function.
    theirs = collections.Counter(
        re.fullmatch(r" *\w+ (.*?)(?:\([^()]*\)(?: const)?)? \(([^()]*)\)", line).groups()
        for line in script.splitlines())
    ours = collections.Counter()
    for row in report(tools, "code", real.folder / "perf.data", "-n", 100000)["functions"]:
        stripped = row["function"].startswith(os.path.basename(row.get("dso", "")) + "+0x")
        ours["[unknown]" if stripped else row["function"], row.get("dso")] += row["samples"]

    # perf misnames stubs, and gives stripped code to a symbol without a size before it.
    doubtful = {dso for name, dso in (*ours, *theirs) if "@plt" in name or name == "[unknown]"}
    for (name, dso), count in ours.items():
        # perf 6.12 names nothing in the vDSO of a recording without its cache of build ids.
        if name != "[unknown]" and "@plt" not in name and (dso != "[vdso]" or theirs[name, dso]):
            ok = theirs[name, dso] == count or (dso in doubtful and theirs[name, dso] > count)
            assert ok, (name, dso)
    assert sum(ours.values()) == sum(theirs.values()) > 200
    assert sum((ours & theirs).values()) > 0.97 * sum(theirs.values())


def test_lines_equal_addr2lines(real):
    checked = 0
    for dso in {each["dso"] for each in own_samples(real) if "line" in each}:
        loads = [[int(word, 16) for word in line.split()[1:5]]
                 for line in run("readelf", "-lW", dso).splitlines() if line.startswith("  LOAD")]
        ours = {next(hex(at - offset + start) for offset, start, _, size in loads
                     if 0 <= at - offset < size): each.get("line", "??:0")
                for each in own_samples(real) if each["dso"] == dso
                for at in [int(each["offset"], 16)]}
        theirs = run("llvm-addr2line", "-e", dso, *ours).splitlines()
        assert [os.path.basename(line) for line in ours.values()] == [
            re.sub(r".*:0$", "??:0", os.path.basename(line.split(" (")[0])) for line in theirs]
        checked += len(ours)
    if not checked:
        pytest.skip("none of its files has DWARF; install libc6-dbg")


def test_objects_are_what_proc_has_at_their_addresses(real):
    """Of each page, this takes the last fault, unless something else was mapped there later."""
    last = {}
    for each in real.records:
        if each.get("pid") == real.pid and each["type"] == "sample":
            last[int(each["addr"], 16) // PAGE] = each
        elif each.get("pid") == real.pid and each.get("change") == "exec":
            last.clear()
        elif each.get("pid") == real.pid and each["type"] == "map":
            pages = range(int(each["start"], 16) // PAGE, int(each["end"], 16) // PAGE)
            for page in [page for page in last if page in pages]:
                if each["path"] != "[heap]" and not (each["path"] == "[anon]" and last[page].get(
                        "object", "").startswith(("[anon", "[stack:"))):
                    del last[page]

    kinds = collections.Counter()
    for each in last.values():
        address, name = int(each["addr"], 16), each.get("object")
        index = bisect.bisect(real.maps, (address, 2**64)) - 1
        start, end, offset, path = real.maps[index]
        if address >= end:
            continue
        kinds[name and name[0]] += 1
        if name is None:
            continue
        if name.startswith("/"):
            assert name == f"{path}+{address - start + offset:#x}"
        elif name.startswith(("[anon", "[stack:")):
            assert path in ("", "/dev/zero (deleted)") or path.startswith("[anon:"), each
        elif name.startswith("["):
            assert name.split("+")[0] == path
        else:
            assert (path or real.maps[index - 1][3]).startswith("/") or real.name == "go", each
    assert kinds["/"] and kinds["["] and kinds[None] < 0.01 * len(last)


def test_the_data_report_has_what_the_program_says_of_itself(tools, real):
    rows = report(tools, "data", real.folder / "run.jsonl", "-n", 100000)["objects"]
    faults = collections.Counter()
    for row in rows:
        faults[row["object"]] += row["samples"]
    anonymous = sum(row["samples"] for row in rows
                    if row["kind"] == "anonymous" and row.get("pid") == real.pid)

    if real.name == "python3":
        shared, list_bytes = real.said
        assert faults[f"[anon:{shared}]"] == 777
        assert anonymous + faults["[heap]"] >= int(list_bytes) // PAGE * 0.85  # it has room to grow
        assert faults["[unknown]"] == 0 and faults["[thread stacks]"] > 20
    elif real.name == "sqlite3":
        # A fault maps up to 2 MiB of the file.
        size = int(real.said[0])
        assert size >> 21 <= faults[str(real.folder / "test.db")] <= size // PAGE
    elif real.name == "redis":
        assert anonymous >= int(real.said[0]) // PAGE * 0.85
    else:
        assert faults["main.slots"] in (199, 200)


def test_the_limits_count_the_code_without_a_name(tools, real):
    limits = report(tools, "code", real.folder / "run.jsonl")["limits"]
    counted = sum(limit["samples"] for limit in limits if limit["kind"] == "unnamed")
    assert counted == column(rig.of_type(real.records, "sample"), "sym").count(None), json.dumps(
        limits)
