# SPDX-License-Identifier: MIT
"""`dsctl export perf`, as perf and llvm-profgen read it."""
import glob
import os
import re

import pytest

import exports
import perfdata
import rig
from exports import perf

PROGRAM = """
__attribute__((noinline)) void spin(volatile int *count)
{
    do
        --*count;
    while (*count);
}
int main(int argc, char **argv) { spin(&argc); }
"""


def convert(tools, scratch, source):
    """Exports a file by way of a recording, or the bytes of a recording."""
    data = source if isinstance(source, bytes) else tools.dsctl("decode", source).stdout
    tools.dsctl("export", "perf", "-o", scratch / "out.data", input=data)
    return scratch / "out.data"


def script(path, fields, *args):
    """perf's lines, without the slots of a branch stack that the hardware never filled."""
    text = perf("script", "-f", "--ns", "-i", path, "-F", fields, *args)
    return sorted(re.sub(r" 0x0/0x0/\S+ ", "", text).splitlines())


def rows(report):
    return sorted(" ".join(line.split()) for line in report.splitlines()
                  if "%" in line and not line.startswith("#"))


def samples(tools, *args, **options):
    records = rig.parse(tools.dsctl("decode", *args, **options).stdout)
    return [record for record in records if record["type"] in ("sample", "branch")]


def test_perf_names_our_samples_as_it_names_its_own(tools, scratch):
    original = exports.record_faults(tools, scratch / "perf.data")
    ours = convert(tools, scratch, original)
    fields = "comm,pid,tid,time,event,period,addr,ip,sym,dso"
    assert script(ours, fields, "-G") == script(original, fields, "-G")
    # perf also shows what follows a function without a frame pointer.
    stacks, theirs = (perf("script", "-i", path, "-F", "ip,sym", "--no-inline").split("\n\n")
                      for path in (ours, original))
    assert all(other.startswith(stack) for stack, other in zip(stacks, theirs, strict=True))
    assert sum(" main" in stack for stack in stacks) > 18000

    report = perf("report", "-i", ours, "--stdio", "--no-children", "-g", "none",
                  "-F", "sample,sym")
    assert re.search(r" 8192 +\[\.\] read_chunk", report)
    assert set(perf("buildid-list", "-i", original).splitlines()) <= set(
        perf("buildid-list", "-i", ours).splitlines())


@pytest.mark.parametrize("name, fields", [
    ("mem-skylakesp-weight-struct", "addr,weight,data_src"),
    ("mem-coffeelake-perf5.4-weight", "addr,weight,data_src"),
    ("lbr-pebs-skylake", "brstack"),
    ("callchain-sandybridge-perf3.8", "period"),
    ("hybrid-raptorlake-pebs", "period"),
    ("i686-atom", "period"),
])
def test_real_captures_come_through_whole(tools, scratch, captures, name, fields):
    original = captures / f"{name}.data"
    ours = convert(tools, scratch, original)
    fields = "comm,tid,time,event,ip," + fields
    assert script(ours, fields) == script(original, fields) != []
    assert samples(tools, ours) == samples(tools, original)

    if name.startswith("mem"):
        levels = [rows(perf("mem", "report", "-f", "-i", path, "--stdio", "--sort", "mem"))
                  for path in (ours, original)]
        assert levels[0] == levels[1] != []


def test_layouts_may_change_in_mid_stream(tools, scratch):
    base = {"type": "sample", "gen": 1, "event": "loads", "pid": 7, "tid": 8, "mode": "user",
            "ip": "0x1000", "period": 3}
    extras = [
        {},
        {"latency": 70000, "addr": "0x10", "cpu": 0},
        {"stack": ["0xffffffff81000000", "0x1000", "0x2000"], "regs": {"ax": "0x1", "r8": "0x2"}},
        {"lbr": [{"from": "0x1", "to": "0x2", "mispredicted": True, "cycles": 9}]},
        {"latency": 5, "instr_latency": 6, "retire_latency": 7, "phys": "0x20", "page_size": 4096},
        {"event": "other", "tsx": {"sync": True, "raw": "0x4"}, "tsx_cycles": 12},
        {},
    ]
    sent = [{**base, "time": 10 + i, **extra} for i, extra in enumerate(extras)]
    data = exports.recording(*sent)
    ours = convert(tools, scratch, data)
    assert samples(tools, ours) == sent
    assert len(script(ours, "event")) == len(sent)

    piped = tools.dsctl("export", "perf", input=data).stdout
    assert samples(tools, "-", input=piped) == sent
    assert perf("script", "-i", "-", "-G", "-F", "event", input=piped).split() == [
        sample["event"] + ":" for sample in sent]

    regs = [{"regs": {"ax": "0x1"}}, {"regs": {"bx": "0x2", "cx": "0x3"}}, {"regs": {"ax": "0x4"}}]
    ours = convert(tools, scratch, exports.recording(*regs))
    assert [sample["regs"] for sample in samples(tools, ours)] == [item["regs"] for item in regs]


def test_every_sample_and_loss_counts(tools, scratch):
    withheld = {"pid": 1, "tid": 1, "mode": "kernel", "counts": {"a": 1}}
    deep = {"pid": 1, "ip": "0x1", "stack": ["0x1"] * 9000}
    lost = {"type": "lost", "gen": 1, "stage": "hardware", "count": 41}
    run = tools.dsctl("export", "perf", "-o", scratch / "out.data", input=exports.recording(
        withheld, deep, lost, {"type": "lost", "gen": 1, "stage": "client", "count": 5},
        *({"time": i} for i in range(1, 70000))))
    assert b"'counts' is left out" in run.stderr and b"1 stacks were cut" in run.stderr
    report = perf("report", "-i", scratch / "out.data", "--stdio", "-g", "none")
    assert "Event count (approx.): 70001" in report and "Total Lost Samples: 46" in report
    end = rig.parse(tools.dsctl("decode", scratch / "out.data").stdout)[-1]
    assert end["lost"] == {"hardware": 41, "kernel": 5, "client": 0}


def test_bts_branches_are_branches_for_perf(tools, scratch):
    task = {"type": "task", "change": "exec", "time": 5, "pid": 1, "tid": 1, "comm": "loop"}
    branch = {"type": "branch", "pid": 1, "tid": 1, "from": "0x20", "to": "0x10"}
    ours = convert(tools, scratch, exports.recording(
        task, *({**branch, "mispredicted": i < 3} for i in range(10))))
    report = perf("report", "-i", ours, "--stdio", "-n", "--sort", "comm,mispredict")
    assert rows(report) == ["30.00% 3 loop Y", "70.00% 7 loop N"]
    assert {" ".join(line.split()) for line in script(ours, "ip,addr")} == {"20 => 10"}


def test_an_empty_file_is_a_file(tools, scratch):
    assert script(convert(tools, scratch, exports.recording()), "ip") == []


def test_a_bad_temporary_folder_is_named(tools):
    run = tools.dsctl("export", "perf", input=b"", check=False,
                      env={**os.environ, "TMPDIR": "/nonexistent"})
    assert run.returncode == 1 and b"temporary file in /nonexistent" in run.stderr


def test_llvm_profgen_counts_made_up_branch_stacks(tools, scratch):
    program, base = scratch / "spin", 0x555555554000
    exports.run("gcc", "-g", "-O1", "-pie", "-fPIE", "-xc", "-", "-o", program,
                input=PROGRAM.encode())
    code = exports.run("objdump", "--disassemble=spin", "--no-show-raw-insn", program).stdout
    source, target = (base + int(word, 16) for word in
                      re.search(rb"(\w+):\s+jne\s+(\w+)", code).groups())

    data = perfdata.PerfData()
    event = data.event("branches:upp", perfdata.LBR, type=perfdata.TYPE_RAW, precise=2)
    data.comm(9, "spin", execed=True)
    data.mmap(9, base + 0x1000, 0x1000, str(program), offset=0x1000, build_id=re.search(
        rb"Build ID: (\w+)", exports.run("readelf", "-n", program).stdout)[1].decode())
    for _ in range(100):
        data.sample(event, pid=9, ip=target, lbr=[(source, target, False)] * 16)
    ours = convert(tools, scratch, data.write(scratch / "made-up.data"))

    profgen = max(glob.glob("/usr/bin/llvm-profgen*"), default="llvm-profgen")
    exports.run(profgen, f"--binary={program}", f"--perfdata={ours}", "--format=text",
                f"--output={scratch / 'profile'}", cwd=scratch)
    profile = (scratch / "profile").read_text()
    # Sixteen branches enclose fifteen runs of the loop: lines 3 and 4 after the function's own.
    assert profile.startswith("spin:")
    counts = dict(re.findall(r"^ (\d+): ([1-9]\d*)", profile, re.M))
    # LLVM 19 also counts the instruction at which the sample was taken.
    assert counts in ({"3": "1500", "4": "1500"}, {"3": "1500", "4": "1600"})
