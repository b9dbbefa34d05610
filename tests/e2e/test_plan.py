# SPDX-License-Identifier: MIT
"""The planner's attributes against perf's: stored in captures, and printed by perf record -vv."""
import json
import re
import shutil
import struct
import subprocess

import pytest

import rig

FLAGS = {"pinned": 2, "exclusive": 3, "exclude_user": 4, "exclude_kernel": 5, "exclude_hv": 6,
         "exclude_idle": 7, "freq": 10}
SAMPLE = {"READ": 1 << 4, "CALLCHAIN": 1 << 5, "BRANCH_STACK": 1 << 11, "REGS_INTR": 1 << 18}
ADDR, DATA_SRC = 1 << 3, 1 << 15
WORDS = ["type", "config", "config1", "config2", "bp_type", "sample_period", "branch_sample_type",
         "sample_regs_intr"]
SYNONYMS = {"bp_addr": "config1", "bp_len": "config2", "sample_freq": "sample_period"}
DUMMY = (1, 9)


def plan(machine, changes, options):
    result = json.loads(subprocess.run(
        [rig.BUILD / "tests/machines/show_plan", machine, changes, *options], cwd=rig.SOURCE,
        check=True, stdout=subprocess.PIPE, timeout=rig.TIMEOUT).stdout)
    assert "error" not in result, result["error"]
    return [{SYNONYMS.get(key, key): int(str(value), 0)
             for key, value in attr.items() if key != "name"} for attr in result["opened"]]


def meaning(attr, keys=(), fields=0):
    """What is sampled, and how often. The rest is each tool's own way to collect it."""
    result = {key: attr.get(key, 0) for key in [*WORDS, *FLAGS, *keys]}
    if result["sample_period"]:
        result["fields"] = attr["sample_type"] & (sum(SAMPLE.values()) | fields)
    return result


def unpack_attr(data):
    size = struct.unpack_from("<I", data, 4)[0]
    values = struct.unpack_from("<I4xQQQ8xQ4xIQQQ16xQ", data[:size].ljust(104, b"\0"))
    attr = dict(zip(["type", "config", "sample_period", "sample_type", "flags", "bp_type",
                     "config1", "config2", "branch_sample_type", "sample_regs_intr"], values))
    attr["precise_ip"] = attr["flags"] >> 15 & 3
    return attr | {name: attr["flags"] >> bit & 1 for name, bit in FLAGS.items()}


def stored_attrs(path):
    data = path.read_bytes()
    header, entry, start, size = struct.unpack_from("<4Q", data, 8)
    if header != 16:
        offsets = list(range(start, start + size, entry))
    else:
        offsets, at = [], header
        while at < len(data):
            kind, length = struct.unpack_from("<I2xH", data, at)
            offsets += [at + 8] * (kind == 64)
            at += length
    attrs = [unpack_attr(data[at:at + 256]) for at in offsets]
    return [attr for attr in attrs if (attr["type"], attr["config"]) != DUMMY]


def model(number, stepping=0):
    return f"[proc]\ncpuinfo += model\t: {number}\ncpuinfo += stepping\t: {stepping}\n"


# The CPU and the options are those in each file's header, with perf's defaults written out.
CAPTURES = {
    "mem-coffeelake-perf5.4-weight":
        ("skylake", model(158), "event=cpu/mem-loads,ldlat=30/P,cpu/mem-stores/P freq=4000"),
    "mem-skylakesp-weight-struct":
        ("skylake", model(85, 4), "event=MEM_TRANS_RETIRED.LOAD_LATENCY:ldlat=64:ppD count=10009"),
    "hybrid-raptorlake-pebs":
        ("alder-lake", model(186) + "[pmu cpu_atom]\ntype = 7", "event=cycles:ppp freq=4000"),
    "pebs-cascadelake-rhel8-cgroup": ("skylake", model(85, 7), "event=cycles:P freq=99 stack"),
    "pebs-cometlake-perf6.16": ("skylake", model(165), "event=cycles:Pu freq=4000"),
    "pebs-haswell-lost-samples":
        ("skylake", model(69),
         "event={cycles:pp,instructions:pp,branch-instructions:pp} count=20003"),
    "lbr-pebs-haswell-perf6.8": ("skylake", model(63), "event=cycles:P freq=4000 lbr"),
    "lbr-pebs-skylake": ("skylake", model(78), "event=cycles:ppp freq=4000 lbr"),
    "lbr-skylakesp-throttle": ("skylake", model(85, 4), "event=cycles:u freq=4000 lbr"),
    "lbr-amd-spec": ("zen4", "", "event=rc4 count=50 lbr"),
    "group-desc": ("skylake", model(78), "event={cache-references,branch-misses} freq=4000"),
    "group-desc-pipe-perf6.8": ("skylake", model(85, 4), "event={cycles,instructions}:u freq=4000"),
    "hw-and-sw-throttle":
        ("skylake", model(42), "event=cycles,branch-misses,cpu-clock count=1000000"),
}


@pytest.mark.parametrize("name", CAPTURES)
def test_attributes_are_those_in_the_capture(captures, name):
    machine, changes, options = CAPTURES[name]
    theirs = stored_attrs(captures / f"{name}.data")
    if name == "mem-coffeelake-perf5.4-weight":
        # That perf ORed ldlat=30 with the 3 in sysfs.
        assert theirs[0]["config1"] == 30 | 3
        theirs[0]["config1"] = 30
    if name == "pebs-haswell-lost-samples":
        # For branches, dsd takes the code that Intel lists for PEBS.
        theirs[2].update(type=4, config=0x04c4)
    ours = plan(machine, changes, options.split())
    assert ([meaning(attr, ["precise_ip"], ADDR | DATA_SRC) for attr in ours] ==
            [meaning(attr, ["precise_ip"], ADDR | DATA_SRC) for attr in theirs])


def printed_attr(block):
    attr = {}
    for key, value in re.findall(r"^  (\w+|\{.*\}) +(\S+)", block, re.M):
        key = key.strip("{ }").split(", ")[-1]
        if key == "sample_type":
            attr[key] = sum(SAMPLE.get(name, 0) for name in value.split("|"))
        elif value[0].isdigit():
            attr[SYNONYMS.get(key, key)] = int(value, 0)
    return attr


def perf_attrs(arguments, folder):
    if reason := rig.cannot_sample() or (not shutil.which("perf") and "perf is not installed"):
        pytest.skip(reason)
    done = subprocess.run(
        ["perf", "record", "-vv", "-B", "-N", "--no-bpf-event", "-o", folder / "perf.data",
         *arguments, "--", "true"], capture_output=True, text=True, timeout=rig.TIMEOUT)
    if done.returncode and "perf_event_paranoid" in done.stderr:
        pytest.skip("perf may not sample these events here")
    assert done.returncode == 0, done.stderr[-2000:]
    if "trying to fall back" in done.stderr:
        pytest.skip("perf may not sample the kernel here")
    attrs = map(printed_attr, re.findall(r"^perf_event_attr:\n(.*?)^---", done.stderr, re.M | re.S))
    return [attr for attr in attrs if (attr.get("type"), attr.get("config")) != DUMMY]


@pytest.mark.parametrize("events, theirs, ours", [
    ("page-faults,faults:u,minor-faults:k,major-faults:uk,cs:h,migrations:I,cgroup-switches,"
     "cpu-clock:D,task-clock:e,alignment-faults,emulation-faults", "-c 20000", "count=20000"),
    ("cpu-clock,page-faults/period=7/u,task-clock/freq=11,call-graph=no/", "-F 99 -g",
     "freq=99 stack"),
    ("{page-faults:u,cs}:k,{minor-faults,major-faults}:D", "-c 3 -Iax,sp,r8",
     "count=3 regs=ax,sp,r8"),
    ("{cpu-clock,page-faults,cs}:Su", "-c 100000", "count=100000"),
    ("mem:0x1000/8:w,mem:0x2004,mem:4097:x,mem:0x3002/2:rw:u", "-c 1", ""),
])
def test_attributes_are_those_of_perf_record(tmp_path, events, theirs, ours):
    arguments = [word for event in re.findall(r"\{.*?\}:\w+|mem:[^,]*|[^,/]+(?:/.*?/\w*)?", events)
                 for word in ("-e", event)]
    expected = perf_attrs([*arguments, *theirs.split()], tmp_path)
    planned = plan("", "", [f"event={events}", *ours.split()])
    assert [meaning(attr) for attr in planned] == [meaning(attr) for attr in expected]
