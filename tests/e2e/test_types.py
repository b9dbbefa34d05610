# SPDX-License-Identifier: MIT
"""`data_type` and `member`, held to programs that log their own objects, and to Debian's."""
import collections
import json
import os
import random
import re
import shutil

import pytest

import exports
import reports
import subject
import typed
from subject import WRITES, Program, Waiting, column, run
from typed import FAULTS, HEAP, TYPES

pytestmark = pytest.mark.usefixtures("bounded")

BUILDS = {
    "gcc": ("gcc", "ways.c"),
    "gcc-fixed-dwarf4": ("gcc", "ways.c", "-fno-pie", "-no-pie", "-gdwarf-4"),
    "gcc-pic": ("gcc", "ways.c", "-fPIC", "-fno-plt", "-ftls-model=initial-exec"),
    "gcc-O3-lto": ("gcc", "ways.c", "-O3", "-flto", "-fno-omit-frame-pointer"),
    "gcc-O0": ("gcc", "ways.c", "-O0"),
    "gcc-split": ("gcc", "ways.c", "-gsplit-dwarf"),
    "clang": ("clang", "ways.c"),
    "g++": ("g++", "ways.cc"),
    "clang++": ("clang++", "ways.cc", "-std=c++17"),
    "rustc": ("/usr/bin/rustc", "ways.rs"),
}


@pytest.mark.parametrize("name", BUILDS)
def test_accesses_to_the_heap_are_named_and_right(daemon, tools, scratch, name):
    path, truth = typed.traced(daemon, typed.build(scratch, *BUILDS[name]))
    verdicts = truth.judge(typed.samples_in(tools, path))
    right, wrong, unnamed = (typed.count(verdicts, each) for each in ("right", "wrong", "unnamed"))
    others = [f"{key} {n}" for key, n in verdicts.items() if key[1] != "right"]
    print(f"{name}: {right} right, {wrong} wrong, {unnamed} unnamed", *others, sep="\n  ")

    assert right >= 500
    assert right + wrong >= (0.8 if name == "rustc" else 0.85) * (right + wrong + unnamed), others
    assert right >= 0.99 * (right + wrong), others
    assert all(key[1] == "unnamed" for key in verdicts if key[0] == "conflict")
    assert all(key[1] != "wrong" for key in verdicts if key[0].startswith("either"))
    if name in ("gcc", "gcc-fixed-dwarf4", "gcc-pic", "gcc-O0", "clang"):
        ways = {key[0] for key in verdicts if key[0].startswith("way_")}
        assert ways <= {key[0] for key in verdicts if key[1] == "right"}


PYTHON = "/usr/bin/python3"
PYTHON_JOB = """
import collections, json, re
for _ in range(6):
    rows = [{"id": i, "name": f"row {i}", "tags": [i % 7, i / 3]} for i in range(8000)]
    rows = sorted(json.loads(json.dumps(rows)), key=lambda row: row["name"])
    collections.Counter(re.sub("[0-9]", "x", row["name"]) for row in rows)
"""


def real_program(name, folder):
    """A period that gives some hundred stops, and the command."""
    archive = run("g++", "-print-file-name=libstdc++.a").strip()
    if name == "python":
        return 1200, PYTHON, "-c", PYTHON_JOB
    if name == "objdump":
        return 2400, "/usr/bin/objdump", "-d", archive
    start = run("g++", "-print-file-name=crtbeginS.o").strip()
    return (250, "/usr/bin/ld.gold", "-shared", start, "--whole-archive", archive, "-o",
            folder / "linked")


def python_verdicts(tools, path, samples, memory):
    """Whether the object that a name implies has that type: its second word points to it. One
    that is just being made may not yet."""
    classes = {"PyListObject": "PyList_Type", "PyTupleObject": "PyTuple_Type",
               "PyUnicodeObject": "PyUnicode_Type", "PyCompactUnicodeObject": "PyUnicode_Type"}
    exported = {name: int(address, 16) for address, _, name in map(
        str.split, run("nm", "-D", "--defined-only", PYTHON).splitlines())}
    offsets = {(row["data_type"], each["member"]): each["offset"]
               for row in reports.report(tools, "types", path, "-n", 1000)["types"]
               if row["data_type"] in classes for each in row["members"]
               if "[]" not in each.get("member", "[]")}
    return collections.Counter(
        words.get(int(each["addr"], 16) - offsets[name] + 8) == exported[classes[name[0]]]
        for each, words in zip(samples, memory, strict=True)
        if (name := (each.get("data_type"), each.get("member"))) in offsets)


@pytest.mark.parametrize("name", ["python", "objdump", "gold"])
def test_most_accesses_of_debians_programs_are_named(tools, scratch, name, monkeypatch):
    # A large memcpy is one access by REP, as on Intel. On AMD, newer glibc would make it hundreds.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.cpu.x86_rep_movsb_threshold=2112:"
                                         "glibc.cpu.x86_rep_stosb_threshold=2048")
    # Samples come in bursts, so a run's share varies by two points. More runs decide a close case.
    samples, verdicts = [], collections.Counter()
    for _ in range(60):
        path, memory = typed.stepped(scratch, *real_program(name, scratch))
        samples += (last := typed.samples_in(tools, path))
        named = sum("data_type" in each for each in samples)
        if name == "python":
            verdicts += python_verdicts(tools, path, last, memory)
        right = name != "python" or verdicts[True] > max(100, 20 * verdicts[False])
        if len(samples) > 2000 and named >= 0.85 * len(samples) and right:
            break
    print(f"{name}: {named} of {len(samples)}, {named / len(samples):.1%}")
    assert len(samples) > 2000
    assert named >= 0.85 * len(samples), collections.Counter(
        each.get("sym") for each in samples if "data_type" not in each).most_common(10)
    assert right, verdicts


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("server") / "server", "-O2", source=TYPES / "server.c")


def names(samples):
    return collections.Counter(zip(column(samples, "data_type"), column(samples, "member")))


def uses(answer):
    row = next(row for row in answer["types"] if row["data_type"] == "struct page")
    return [(each["member"], each["samples"]) for each in row["members"]]


def test_a_running_process_and_its_history(daemon, server):
    running = Waiting(daemon, server.path)
    daemon.dsctl("start", "faults", *FAULTS, "-p", running.pid, "--keep", "5m")
    running.attach("record", *FAULTS, "--symbols", "-p", running.pid)
    samples = running.step(WRITES, lambda each: each.get("sym") == "count")
    assert names(samples) == {("struct page", "uses"): WRITES}

    daemon.dsctl("flush", "faults")
    assert uses(reports.report(daemon, "types", "--session", "faults", "--last", "5m")) == [
        ("uses", WRITES)]


def test_a_perf_data(tools, scratch, server):
    exports.perf("record", *FAULTS, "-Nd", "-o", scratch / "perf.data", server.path, input=b"\n")
    assert uses(reports.report(tools, "types", scratch / "perf.data")) == [("uses", WRITES)]


def test_a_recording_keeps_its_types_when_the_program_is_gone(daemon, tools, scratch, server):
    copy = shutil.copy(server.path, scratch)
    daemon.dsctl("record", *FAULTS, "--symbols", "-o", scratch / "run", "--", copy, input=b"\n")
    os.remove(copy)
    assert uses(reports.report(tools, "types", scratch / "run")) == [("uses", WRITES)]


@pytest.mark.parametrize("target, name", [("stats->rx", ("struct stats", "rx")),
                                          ("stats->queues[2].depth", ("struct queue", "depth"))])
def test_a_breakpoint_through_pointers(daemon, server, target, name):
    running = Waiting(daemon, server.path)
    running.attach("record", "-e", f"mem:{target}:w", "-c", 1, "--symbols", "-p", running.pid)
    samples = running.step(WRITES + (name[1] == "rx"), lambda each: True)
    assert set(column(samples, "event")) == {f"mem:{target}:w"}
    assert names(samples[:WRITES]) == {name: WRITES}
    # The write that covers tx and rx begins at tx, which is not what was watched.
    assert all("member" not in each for each in samples[WRITES:])


@pytest.mark.parametrize("target, words", [
    ("stats->none->rx", "stats->none is a null pointer"),
    ("stats->context->rx", "what stats->context points to is not known"),
    ("stats->rx->depth", "stats->rx is no pointer"),
    ("stats.rx", "stats is a pointer; write stats->rx"),
    ("stats->ry", "did you mean"),
])
def test_a_bad_path_is_refused(daemon, server, target, words):
    running = Waiting(daemon, server.path)
    done = daemon.dsctl("record", "-e", f"mem:{target}:w", "-p", running.pid, check=False)
    assert done.returncode and words in done.stderr.decode()


def test_a_command_has_no_pointers_to_follow_yet(daemon, server):
    done = daemon.dsctl("record", "-e", "mem:stats->rx:w", "--", server.path, check=False,
                        input=b"")
    assert done.returncode and b"give -p PID" in done.stderr and b"ready" not in done.stdout


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return typed.Structs(tmp_path_factory.mktemp("pair"), {"pair": ["long a", "long b"]},
                         prelude="struct { int hits; long totals[100]; } table[4];\n")


def test_only_the_instruction_that_made_the_access_counts(tools, pair):
    at = pair.program.at("pair_b")
    done = tools.dsctl("decode", "-", "--symbols", input=pair.recording(
        pair.samples("pair_b", HEAP, 1), pair.samples("pair_b", HEAP, 1, exact=False),
        [subject.sample(at, at, event="made-up"), subject.sample(at, HEAP, event="unheard-of"),
         subject.sample(at + 1, HEAP, exact=True), subject.sample(at, exact=True)]))
    samples = [each for each in map(json.loads, done.stdout.splitlines()) if "ip" in each]
    assert column(samples, "member") == ["b", None, None, None, None, None]


def test_a_global_is_named_by_its_address(tools, pair):
    samples, _ = subject.decode(tools, [*pair.program.maps(), *(
        subject.sample(addr=pair.program.at("table", offset), exact=False)
        for offset in (808, 808 + 8 + 80, 4))])
    assert list(zip(column(samples, "data_type"), column(samples, "member"))) == [
        ("struct {hits, ...}", "hits"), ("struct {hits, ...}", "totals[]"), (None, None)]


def sections(path):
    rows = re.findall(r"\] (\.debug_\w+) +\w+ +\w+ (\w+) (\w+)", run("readelf", "-SW", path))
    return {name: range(int(at, 16), int(at, 16) + int(size, 16)) for name, at, size in rows}


def test_corrupt_dwarf_costs_names_and_nothing_else(tools, scratch):
    run("gcc", "-c", TYPES / "arena.c", "-o", scratch / "arena.o")
    program = Program(scratch / "ways", "-O2", scratch / "arena.o", source=TYPES / "ways.c")
    records = [*program.maps(), *(
        subject.sample(program.at(name, offset), HEAP, exact=True)
        for name, (_, size) in program.symbols.items() if name.startswith("way_")
        for offset in range(size))]
    whole, _ = subject.decode(tools, records)
    assert sum("data_type" in each for each in whole) > 40

    rng, original, spans = random.Random(15), program.path.read_bytes(), sections(program.path)
    for section in (".debug_info", ".debug_abbrev", ".debug_loclists", ".debug_rnglists") * 5:
        damaged = bytearray(original)
        for at in rng.choices(spans[section], k=rng.choice((1, 4, 30))):
            damaged[at] = rng.randrange(256)
        program.path.write_bytes(damaged)
        samples, _ = subject.decode(tools, records)
        assert column(samples, "sym") == column(whole, "sym")
        reports.text(tools, "types", "-", "--details", input=subject.recording(records))


def test_an_enormous_function_or_type_costs_only_its_own_names(tools, scratch):
    prelude = "struct n0 { long x; };\n" + "".join(
        f"struct n{i + 1} {{ struct n{i} a, b; }};\n" for i in range(34)) + """
        long deep(struct n34 *p) { return *(long *)p; }
        long huge(struct n0 *p) { long x = *(volatile long *)&p->x;
                                  asm volatile(".fill 2000000, 1, 0x90"); return x; }
        """
    built = typed.Structs(scratch, {"pair": ["long a", "long b"]}, prelude=prelude)
    answer = reports.report(tools, "types", "-", input=built.recording(
        *(built.samples(name, HEAP, 1) for name in ("huge", "deep", "pair_b"))))
    assert [row["data_type"] for row in answer["types"]] == ["struct pair"]
    assert "2 of 3 samples have no type" in reports.limits(answer)["unnamed"]
