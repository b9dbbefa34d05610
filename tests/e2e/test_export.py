# SPDX-License-Identifier: MIT
"""`dsctl export`: its command line, folded stacks and pprof."""
import collections
import json
import os
import pty
import random
import re
import subprocess

import pytest

import exports
import perfdata
import rig
import subject

FORMATS = ("pprof", "folded", "perf", "html")
HOSTILE = "a;b\n\x1b[2J 7"


@pytest.fixture(scope="module")
def faults(tools, tmp_path_factory):
    return exports.record_faults(tools, tmp_path_factory.mktemp("faults") / "perf.data")


def export(tools, *args, **options):
    return tools.dsctl("export", *args, **options).stdout


def test_folded_stacks_have_the_known_counts(tools, faults):
    stacks = exports.read_folded(export(tools, "folded", faults))
    assert exports.known_faults(stacks) == exports.FAULTS
    assert sum(stacks.values()) == len(exports.perf("script", "-i", faults, "-F", "tid").split())
    assert {frames[0] for frames in stacks if frames[-1] == "read_chunk"} == {"wordcount"}


def test_a_recording_gives_what_its_perf_data_gives(tools, faults):
    recording = tools.dsctl("decode", faults).stdout
    for name in ("folded", "pprof"):
        assert export(tools, name, "-", input=recording) == export(tools, name, faults)


def test_a_live_command_gives_the_known_counts(daemon, scratch):
    def live(name):
        daemon.dsctl("export", name, *exports.FAULT_SPEC, "--call-graph", "fp", "--buffer", "8M",
                     "-o", scratch / name, "--", daemon.tools["wordcount"])
        return (scratch / name).read_bytes()

    assert exports.known_faults(exports.read_folded(live("folded"))) == exports.FAULTS
    profile = exports.Profile(live("pprof"))
    assert exports.known_faults(profile.sums("samples", by="stack")) == exports.FAULTS
    assert profile.text[profile.raw.mapping[0].build_id]

    live("perf")
    names = exports.perf("script", "-i", scratch / "perf", "-G", "-F", "ip,sym").split()
    assert (names.count("read_chunk"), names.count("merge_runs")) == (8192, 4096)


def test_a_session_is_read_and_a_commands_status_passed_on(start_daemon, tools, faults):
    daemon = start_daemon(f"[session faults]\nsource = replay\nfile = {faults}\n")
    stacks = exports.read_folded(daemon.dsctl("export", "folded", "--session", "faults").stdout)
    assert exports.known_faults(stacks) == exports.FAULTS

    run = daemon.dsctl("export", "folded", *exports.FAULT_SPEC, "--", "sh", "-c", "echo hi; exit 3",
                       check=False)
    assert run.returncode == 3 and b"hi\n" in run.stderr and exports.read_folded(run.stdout)


def test_pprof_has_counts_lines_and_the_binary(tools, faults):
    profile = exports.Profile(export(tools, "pprof", faults))
    assert profile.units == {"samples": "count", "page-faults:u": "count"}
    assert exports.known_faults(profile.sums("samples", by="stack")) == exports.FAULTS
    assert profile.sums("samples", by="object")["buckets"] == 4096

    program = profile.raw.mapping[0]
    assert profile.text[program.filename] == tools["wordcount"] and program.has_line_numbers
    assert f"Build ID: {profile.text[program.build_id]}\n".encode() in exports.run(
        "readelf", "-n", tools["wordcount"]).stdout

    inlined = next(sample for sample in profile.samples if sample["stack"][-1] == "append_word")
    told = exports.run("addr2line", "-fie", tools["wordcount"], hex(inlined["address"])).stdout
    assert [(name, line) for name, _, line in inlined["lines"][:2]] == [
        (name, int(line)) for name, line in re.findall(r"(\w+)\n.*:(\d+)", told.decode())]


@pytest.mark.parametrize("name", ["mem-skylakesp-weight-struct", "mem-coffeelake-perf5.4-weight"])
def test_pprof_totals_equal_perfs(tools, captures, name):
    path = captures / f"{name}.data"
    rows = [line.split() for line in exports.perf(
        "script", "-f", "-i", path, "-F", "event,period,weight").splitlines()]
    profile = exports.Profile(export(tools, "pprof", path))
    periods = collections.Counter()
    for period, event, _ in rows:
        periods[event.removesuffix(":")] += int(period)

    assert profile.units["latency"] == "cycles"
    assert profile.sums("samples", by="event").total() == len(rows)
    assert profile.sums("latency", by="level").total() == sum(
        int(period) * int(latency) for period, _, latency in rows)
    for event, period in periods.items():
        assert profile.sums(event, by="event") == {event: period}


def test_events_are_kept_apart_and_weighed(tools):
    sample = {"comm": "t", "sym": "f", "mem": {"raw": hex(perfdata.RAM)}}
    data = exports.recording({**sample, "event": "loads", "period": 10, "latency": 200},
                             {**sample, "event": "loads", "period": 30, "latency": 100},
                             {**sample, "event": "cpu-clock", "period": 1000, "mem": None},
                             {"type": "branch", "event": "bts", "from": "0x1", "to": "0x2"})
    bts = "bts;[unknown];[unknown] 1\n"
    for weight, lines in [("samples", bts + "cpu-clock;t;f 1\nloads;t;f 2\n"),
                          ("period", bts + "cpu-clock;t;f 1000\nloads;t;f 40\n"),
                          ("latency", "loads;t;f 5000\n")]:
        assert export(tools, "folded", "--weight", weight, input=data).decode() == lines
    assert export(tools, "folded", "--where", "latency > 100", input=data) == b"t;f 10\n"

    profile = exports.Profile(export(tools, "pprof", input=data))
    assert profile.units == {"samples": "count", "latency": "cycles", "loads": "count",
                             "cpu-clock": "nanoseconds", "bts": "count"}
    assert profile.sums("latency", by="level") == {"RAM": 5000}
    assert profile.text[profile.raw.default_sample_type] == "loads"
    assert "source model; 4 samples" in profile.text[profile.raw.comment[0]]


def test_every_format_weighs_by_the_period_of_the_time(tools, scratch):
    """As under --max-rate, and with --fields that leave the period out."""
    def config(gen, period):
        return {"type": "config", "gen": gen, "events": [{"name": "page-faults", "period": period}]}

    def sample(name):
        return {"pid": 1, "tid": 1, "time": 1, "comm": "t", "sym": name}

    data = exports.recording(config(2, 1), *[sample("rare")] * 10, config(3, 990), sample("busy"))
    assert export(tools, "folded", input=data) == b"t;busy 990\nt;rare 10\n"
    profile = exports.Profile(export(tools, "pprof", input=data))
    assert profile.sums(profile.text[profile.raw.default_sample_type], by="stack") == {
        ("busy",): 990, ("rare",): 10}
    export(tools, "perf", "-o", scratch / "perf.data", input=data)
    assert exports.perf("script", "-i", scratch / "perf.data", "-F", "period").split() == [
        *["1"] * 10, "990"]


def test_names_stay_text(tools):
    data = perfdata.PerfData()
    event = data.event()
    data.comm(1, HOSTILE.encode() + b"\xe2\x82")
    data.sample(event)
    assert export(tools, "folded", input=data.pipe()) == (
        b"a:b\\x0a\\x1b[2J 7\\xe2\\x82;[unknown] 1\n")
    profile = exports.Profile(export(tools, "pprof", input=data.pipe()))
    assert profile.samples[0]["thread"] == HOSTILE + "\ufffd"


def test_code_without_a_name_is_told_by_its_file(tools):
    data = exports.recording({"comm": "t", "dso": "/lib/libz.so.1"},
                             {"comm": "t", "mode": "kernel"})
    assert export(tools, "folded", input=data) == b"t;[kernel] 1\nt;[libz.so.1] 1\n"


def test_many_stacks_are_summed_sorted_and_made_a_tree(tools):
    """With names that begin alike, in two files, and more of them than one byte can number."""
    chance = random.Random(1)
    names = ["a", "a b", "a.b", "a~", "ab", *(f"f{i}" for i in range(200))]
    stacks = [tuple(chance.choice(names[:chance.choice([5, 5, None])])
                    for _ in range(chance.randint(1, 5))) for _ in range(3000)]
    data = exports.recording(*(
        {"event": "e", "comm": "t", "mode": "kernel", "sym": stack[-1], "kernel_stack": stack[::-1],
         "line": f"a.c:{chance.randint(1, 2)}"} for stack in stacks))

    lines = collections.Counter(";".join(("t", *stack)) for stack in stacks)
    assert export(tools, "folded", input=data).decode() == "".join(
        f"{line} {lines[line]}\n" for line in sorted(lines))
    assert exports.Profile(export(tools, "pprof", input=data)).sums(
        "samples", by="stack") == collections.Counter(stacks)

    page = export(tools, "html", input=data).decode()
    flame = json.loads(re.search(r'application/json">(.*?)</script>', page, re.S)[1])["flame"]
    paths = []
    for parent, name, *_ in flame["nodes"]:
        paths.append((*(paths[parent] if parent >= 0 else ()), flame["names"][name]))
    assert list(zip(paths, flame["samples"])) == list(collections.Counter(
        ("e", "t", *stack)[:depth + 1]
        for stack in stacks for depth in range(len(stack) + 2)).items())


def test_many_stacks_survive_compression_in_pieces(tools):
    data = exports.recording(*({"sym": f"f{i * 2654435761:x}"} for i in range(8000)))
    sums = exports.Profile(export(tools, "pprof", input=data)).sums("samples", by="stack")
    assert len(sums) == sums.total() == 8000


@pytest.mark.parametrize("name", FORMATS)
def test_empty_cut_and_bad_inputs(tools, scratch, name):
    out = scratch / "out"
    empty = tools.dsctl("export", name, "-o", out, input=exports.recording())
    assert b"no samples" in empty.stderr
    nothing = out.read_bytes()

    bad = tools.dsctl("export", name, "-o", out, input=b"neither format\n", check=False)
    assert bad.returncode == 1 and out.read_bytes() == nothing

    whole = exports.recording({"pid": 1, "time": 5})
    cut = tools.dsctl("export", name, "-o", out, input=whole[:-20], check=False)
    assert cut.returncode == 1 and cut.stderr and out.read_bytes() != nothing

    full = tools.dsctl("export", name, "-o", "/dev/full", input=whole, check=False)
    assert full.returncode == 1 and b"No space left" in full.stderr


@pytest.mark.parametrize("args, status, message", [
    (["svg"], 2, "no format 'svg'"),
    ([], 2, "an argument is missing"),
    (["pprof", "--weight", "latency"], 2, "--weight is for folded"),
    (["folded", "--weight", "mass"], 2, "not samples, period or latency"),
    (["folded", "--weight", "latency"], 1, "no sample has a latency"),
    (["html", "/nonexistent"], 1, "cannot read /nonexistent"),
])
def test_mistakes_are_explained(tools, args, status, message):
    run = tools.dsctl("export", *args, input=exports.recording({"pid": 1}), check=False)
    assert (run.returncode, run.stdout) == (status, b"")
    assert message in run.stderr.decode()


def test_binary_data_is_not_sent_to_a_terminal(tools):
    ends = pty.openpty()
    run = subprocess.run([tools["dsctl"], "export", "pprof"], input=b"", stdout=ends[1],
                         stderr=subprocess.PIPE, timeout=rig.TIMEOUT)
    for end in ends:
        os.close(end)
    assert run.returncode == 2 and b"give -o FILE" in run.stderr


def test_pprof_tells_misses_and_remote_levels_from_hits(tools):
    sources = perfdata.L1, perfdata.L1 ^ 0b110 << 5, perfdata.REMOTE_HITM
    recording = subject.recording(subject.sample(mem={"raw": hex(raw)}) for raw in sources)
    profile = exports.Profile(export(tools, "pprof", "-", input=recording))
    assert profile.sums("samples", by="level") == {"L1": 1, "L1 miss": 1, "remote cache": 1}


def test_a_breakpoint_counts_for_the_access(daemon, scratch):
    program = subject.Program(scratch / "atomics", source="atomics.cc", compiler="g++")
    stacks = exports.read_folded(export(daemon, "folded", "-e", "mem:ends[0]:w:u", "--",
                                        program.path))
    assert {frames[-1].split("::")[-1]: n for frames, n in stacks.items()} == {"fetch_add": 20}
