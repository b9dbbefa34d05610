# SPDX-License-Identifier: MIT
"""Callers: known ones in subjects/callers.c, and perf's own on Debian's programs."""
import collections
import pathlib
import random
import re
import shutil
import tempfile

import pytest

import live
import pages
import perfdata as pd
import rig
from reports import limits, report, text
from subject import SOURCES, Program, run

FAULTS = "-e", "page-faults:u", "-c", "1"
REGION = 0x20000000
LEAF, SIGNAL, THREAD, PLUGIN, SHALLOW, DEEP, COMPILED, FRAMELESS, VDSO, SAVES_BP = range(10)
BUILDS = {
    "plain": ["-fomit-frame-pointer"],
    "debug-frame": ["-fomit-frame-pointer", "-fno-asynchronous-unwind-tables"],
    "frame-pointers": ["-fno-omit-frame-pointer"],
}


@pytest.fixture(scope="module")
def built():
    """built(name) is the command line of that build."""
    with tempfile.TemporaryDirectory(prefix="dsd-") as name:
        folder = pathlib.Path(name)
        folder.chmod(0o755)

        def build(kind):
            paths = [folder / kind, folder / f"{kind}.so"]
            for path, more in zip(paths, (["-no-pie"], ["-shared", "-fPIC", "-DLIBRARY"])):
                if not path.exists():
                    Program(path, "-O2", "-fno-builtin", *BUILDS[kind], *more, source="callers.c")
            return paths

        yield build


def record(daemon, *args, **options):
    records = rig.parse(daemon.dsctl("record", *args, **options).stdout)
    assert not any({"user_regs", "user_stack"} & set(each) for each in records)
    return records


def named(records):
    """Each sample with the names of its stack, which come from the frame records alone."""
    frames = {int(frame["address"], 16): frame.get("sym", "?")
              for frame in rig.of_type(records, "frame")}
    for sample in rig.of_type(records, "sample"):
        yield sample, [frames.get(int(address, 16) - (n > 0), "?")
                       for n, address in enumerate(sample["stack"])]


def by_page(records):
    """For each page of the subject's region: the names, and whether the stack is cut."""
    return {(int(sample["addr"], 16) - REGION) // 4096: (names, sample.get("stack_cut", False))
            for sample, names in named(records) if 0 <= int(sample["addr"], 16) - REGION < 65536}


def assert_all_in_code(records):
    code = [(int(m["start"], 16), int(m["end"], 16))
            for m in rig.of_type(records, "map") if "x" in m["prot"]]
    for address in {a for sample in rig.of_type(records, "sample") for a in sample["stack"]}:
        assert any(start <= int(address, 16) <= end for start, end in code), address


@pytest.mark.parametrize("kind", BUILDS)
def test_known_callers(daemon, built, kind):
    records = record(daemon, *FAULTS, "-g", "--symbols", "--", *built(kind), user=rig.NOBODY)
    stacks = by_page(records)
    names = {page: names for page, (names, _) in stacks.items()}
    assert {page for page, (_, cut) in stacks.items() if cut} == {DEEP, FRAMELESS, SAVES_BP}
    assert names[LEAF][1:4] == ["parse", "handle", "main"] and names[LEAF][-1] == "_start"
    assert names[SIGNAL][:2] == ["touch", "on_signal"] and names[SIGNAL][3:5] == ["trap", "main"]
    assert names[THREAD][:2] == ["touch", "in_thread"] and len(names[THREAD]) == 4
    assert names[PLUGIN][:3] == ["plugin_leaf", "plugin_entry", "main"]
    assert names[SHALLOW][:23] == ["touch", *["recurse"] * 21, "main"]
    assert set(names[DEEP][1:]) == {"recurse"} and len(names[DEEP]) > 100
    assert names[COMPILED][:5] == ["touch", "from_compiled", "?", "compile", "main"]
    assert names[FRAMELESS] == names[SAVES_BP] == ["?"]
    assert names[VDSO][-5:-3] == ["read_clock", "main"] and len(names[VDSO]) > 6
    assert_all_in_code(records)
    nameless = by_page(record(daemon, *FAULTS, "-g", "--", *built(kind)))
    assert all(len(nameless[page][0]) == len(names[page]) for page in set(names) - {DEEP})


def test_the_size_of_the_copy(daemon, built):
    stacks = by_page(record(daemon, *FAULTS, "--call-graph", "dwarf,1K", "--", *built("plain")))
    assert stacks[SHALLOW][1] and 5 < len(stacks[SHALLOW][0]) < 12 and not stacks[LEAF][1]


def test_every_instruction_of_a_plt_entry(daemon, built):
    entry = int(re.search(r"(\w+) <memset@plt>:", run("objdump", "-d", built("plain")[0]))[1], 16)
    events = [f"-emem:{entry + offset:#x}:x" for offset in (0, 6, 11)]
    records = record(daemon, *events, "-g", "--symbols", "--", *built("plain"))
    assert [names[1:4] for _, names in named(records)] == [["parse", "handle", "main"]] * 3


@pytest.mark.parametrize("link", ["", "-s -w"], ids=["whole", "stripped"])
@pytest.mark.parametrize("how", ["dwarf", "fp"])
def test_go(daemon, scratch, how, link):
    run("go", "build", f"-ldflags={link}", "-o", scratch / "slots", SOURCES / "slots.go",
        env={"GOCACHE": str(rig.BUILD / "go-cache"), "PATH": "/usr/bin"})
    records = record(daemon, *FAULTS, "--call-graph", how, "--symbols", "--", scratch / "slots")
    own = [(sample, names) for sample, names in named(records) if "runtime.main" in names]
    assert own and all(names[-2] == "runtime.main" and names[-1].startswith("runtime.goexit") and
                       "stack_cut" not in sample for sample, names in own)
    # The top of the system stack holds an old return address, which is no caller.
    switched = [(sample, names) for sample, names in named(records)
                if any(name.startswith("runtime.systemstack") for name in names[1:])]
    assert switched
    if how == "dwarf":
        assert all(names[-1].startswith("runtime.systemstack") and sample["stack_cut"]
                   for sample, names in switched)
    assert_all_in_code(records)


@pytest.mark.parametrize("kind", ["plain", "frame-pointers"])
@pytest.mark.parametrize("source", ["live", "perf"])
def test_frame_pointer_chains_are_cut_before_a_wrong_caller(daemon, scratch, built, kind, source):
    truth = by_page(record(daemon, *FAULTS, "-g", "--symbols", "--", *built(kind)))
    if source == "live":
        records = record(daemon, *FAULTS, "--call-graph", "fp", "--symbols", "--", *built(kind))
    else:
        run("perf", "record", "-N", *FAULTS, "-d", "-g", "-o", scratch / "p", *built(kind))
        records = rig.parse(daemon.dsctl("decode", "--symbols", scratch / "p").stdout)
    stacks = by_page(records)
    for page in set(stacks) - {DEEP, FRAMELESS, SAVES_BP}:
        names, cut = stacks[page]
        assert cut and names == truth[page][0][:len(names)], page
    assert len(stacks[LEAF][0]) == 1
    assert any("main" in names for _, names in named(records)) or kind == "plain"
    assert_all_in_code(records)


def test_only_the_owner_gets_the_stack_and_no_history_keeps_it(daemon):
    target = pages.Server(daemon, rig.NOBODY)
    daemon.call("session.start", rig.NOBODY, name="s", pid=target.pid, keep=60, call_graph="dwarf",
                **pages.FAULTS)
    watchers = [live.Watcher(daemon, "nobody/s", user) for user in (rig.NOBODY, rig.MEMBER)]
    assert daemon.refusal("session.watch", rig.MEMBER, name="nobody/s",
                          where="user_stack")[0] == "denied"
    printers = [daemon.spawn("dsctl", "watch", "s", *fields, user=rig.NOBODY)
                for fields in ([], ["--fields", "stack,user_stack,user_regs"])]
    for printer in printers:
        printer.stdout.readline()
    target.order(30)
    daemon.call("session.flush", rig.NOBODY, name="s")
    watchers += [live.Watcher(daemon, "nobody/s", user, last=60) for user in (rig.NOBODY, rig.ROOT)]
    daemon.call("session.stop", rig.NOBODY, name="s")

    owner, *others = (rig.of_type(watcher.finish(), "sample") for watcher in watchers)
    assert len(owner) >= 30 and all(len(sample["user_stack"]) > 100 for sample in owner)
    for samples in others:
        assert len(samples) == len(owner)
        for sample in samples:
            assert not {"user_stack", "user_regs", "regs"} & set(sample)
            assert sample["stack"] == [sample["ip"]] and sample["stack_cut"]
    for printer in printers:
        output = printer.stdout.read()
        samples = rig.of_type(rig.parse(output), "sample")
        assert b'"user_stack":' not in output and b'"user_regs":' not in output
        assert len(samples) == len(owner) and all(len(each["stack"]) > 3 for each in samples)


def test_corrupt_call_frame_information_costs_its_own_frames(daemon, scratch, built):
    program, plugin = built("plain")[0], shutil.copy(built("plain")[1], scratch / "plugin.so")
    run("perf", "record", "-N", *FAULTS, "-d", "--call-graph", "dwarf", "-m", "8M", "-o",
        scratch / "p", program, plugin)
    start, size = (int(word, 16) for word in re.search(
        r"\.eh_frame +\w+ +\w+ (\w+) (\w+)", run("readelf", "-SW", plugin)).groups())

    def decode():
        records = rig.parse(daemon.dsctl("decode", "--symbols", scratch / "p").stdout)
        assert_all_in_code(records)
        stacks = by_page(records)
        return stacks.pop(PLUGIN), stacks

    (whole, _), others = decode()
    original, chance, cut = plugin.read_bytes(), random.Random(1), 0
    for _ in range(6):
        data = bytearray(original)
        for at in chance.sample(range(size), size // 8):
            data[start + at] = chance.randrange(256)
        plugin.write_bytes(data)
        (names, is_cut), rest = decode()
        assert rest == others and names == whole[:len(names)]
        cut += is_cut
    assert cut


def test_a_recording_has_the_same_stacks_without_its_programs(daemon, scratch, built):
    command = [shutil.copy(path, scratch) for path in built("plain")]
    plain, full = scratch / "plain.jsonl", scratch / "full.jsonl"
    daemon.dsctl("record", *FAULTS, "-g", "-o", plain, "--", *command)
    daemon.dsctl("decode", "--symbols", "-o", full, plain)

    def results(path):
        rows = [report(daemon, "code", *view, path)[key] for view, key in (
            ([], "functions"), (["--by", "line"], "lines"), (["--inclusive"], "functions"))]
        return rows, daemon.dsctl("export", "folded", path).stdout

    before = results(plain)
    assert b"main;plugin_entry;plugin_leaf 1" in before[1]
    for path in command:
        pathlib.Path(path).unlink()
    assert results(full) == before
    assert b"plugin_entry" not in daemon.dsctl("export", "folded", plain).stdout
    own = collections.Counter(sample["offset"] for sample in rig.of_type(
        rig.parse(plain.read_bytes()), "sample") if sample["dso"] == command[0])
    assert own == {row["offset"]: row["samples"] for row in report(
        daemon, "code", "--by", "line", plain)["lines"] if row["dso"] == command[0]}

    frames = rig.of_type(rig.parse(full.read_bytes()), "frame")
    assert len({frame["address"] for frame in frames}) == len(frames)
    again = rig.parse(daemon.dsctl("decode", "--symbols", full).stdout)
    assert rig.of_type(again, "frame") == frames


def test_unwound_stacks_survive_an_export_to_perf(daemon, scratch, built):
    daemon.dsctl("record", *FAULTS, "-g", "-o", scratch / "r", "--", *built("plain"))
    daemon.dsctl("export", "perf", "-o", scratch / "p", scratch / "r")
    assert b"main;handle;parse;" in daemon.dsctl("export", "folded", scratch / "p").stdout


def test_the_inclusive_view_and_the_hottest_paths(daemon, scratch, built):
    path = scratch / "r.jsonl"
    daemon.dsctl("record", *FAULTS, "-g", "--symbols", "-o", path, "--", *built("plain"))
    stacks = list(named(rig.parse(path.read_bytes())))
    answer = report(daemon, "code", "--inclusive", path)
    rows = {row["function"]: row for row in answer["functions"]}
    for name in "main", "recurse", "handle", "touch":
        assert rows[name]["samples"] == sum(name in names for _, names in stacks)
        assert rows[name]["self_samples"] == sum(name == names[0] for _, names in stacks)
    assert [caller["function"] for caller in rows["parse"]["callers"]] == ["handle"]
    cut = sum("stack_cut" in sample for sample, _ in stacks)
    assert limits(answer)["stack-cut"].startswith(f"{cut} of {len(stacks)} stacks")
    assert "SELF" in text(daemon, "code", "--inclusive", path)

    only = "--where", "sym == plugin_leaf and addr == 0x20003000", path
    (row,) = report(daemon, "code", *only)["functions"]
    assert [path["stack"][:3] for path in row["paths"]] == [["plugin_leaf", "plugin_entry", "main"]]
    assert "plugin_leaf < plugin_entry < main" in text(daemon, "code", "--details", *only)


def test_callers_from_last_branches(tools, tmp_path):
    data = pd.PerfData()
    event = data.event("cycles", pd.LBR | pd.CALLCHAIN, branches=1 << 11 | 1)
    data.sample(event, ip=0x401234, stack=[0x401234, 0xdead],
                lbr=[(0x402010, 0x401200), (0x403020, 0x402000)])
    data.write(tmp_path / "p")
    (sample,) = rig.of_type(rig.parse(tools.dsctl("decode", tmp_path / "p").stdout), "sample")
    assert sample["stack"] == ["0x401234", "0x402011", "0x403021"] and sample["stack_cut"]


def test_deferred_user_stacks(tools, tmp_path):
    kernel, deferred = 0xffffffff81000010, 2**64 - 640
    data = pd.PerfData()
    event = data.event("cycles", pd.BASIC | pd.CALLCHAIN, flags=3 << 38)
    for cookie in 7, 7, 8:
        data.sample(event, ip=kernel, stack=[kernel, deferred, cookie])
        data.round()
    data.side(22, pd.words(7, 2, 0x401000, 0x402000), 1)
    data.write(tmp_path / "p")
    samples = rig.of_type(rig.parse(tools.dsctl("decode", tmp_path / "p").stdout), "sample")
    assert [(sample["stack"], "stack_cut" in sample) for sample in samples] == [
        *[([hex(kernel), "0x401000", "0x402000"], False)] * 2, ([hex(kernel)], True)]


def debian_command(name, folder):
    if not shutil.which("g++" if name == "cc1plus" else name, path="/usr/bin"):
        pytest.skip(f"{name} is not installed")
    if name == "python3":
        return ["/usr/bin/python3", "-I", "-c", "import json, re\nfor i in range(9000): "
                "re.findall('[a-z]+', json.dumps(json.loads(json.dumps([{'id': i}] * 20))))"]
    if name == "sqlite3":
        return ["/usr/bin/sqlite3", ":memory:", "create table t(a, b); create index i on t(b); "
                "insert into t select value, hex(randomblob(20)) from generate_series(1, 150000);"]
    (folder / "a.cc").write_text("#include <map>\n#include <string>\n"
                                 "int f(std::map<std::string, int> m) { return m[\"a\"]; }\n")
    run("g++", "-E", folder / "a.cc", "-o", folder / "a.ii")
    return [run("g++", "-print-prog-name=cc1plus").strip(), "-quiet", "-O2", "-fpreprocessed",
            folder / "a.ii", "-o", "/dev/null"]


def in_files(records):
    """Each sample's stack as perf prints it: offsets in files, and callers less 1."""
    maps = [(int(m["start"], 16), int(m["end"], 16), int(m["offset"], 16))
            for m in reversed(rig.of_type(records, "map")) if "x" in m.get("prot", "")]
    for sample in rig.of_type(records, "sample"):
        yield [next(a - start + offset for start, end, offset in maps if start <= a < end)
               for n, address in enumerate(sample["stack"]) for a in [int(address, 16) - (n > 0)]]


CLOCK = "-e", "cpu-clock:u", "-F", "4000"


def compare_with_perf(daemon, path, command):
    """How many stacks of one run are equal to perf's, longer, or other."""
    run("perf", "record", "-N", *CLOCK, "--call-graph", "dwarf", "-m", "16M", "-o", path, *command)
    script = run("perf", "script", "-i", path, "--no-inline", "--max-stack", "1000", "-F", "tid,ip")
    theirs = [[address for word in block.split()[1:] if (address := int(word, 16)) < 2**63]
              for block in script.strip().split("\n\n")]
    records = rig.parse(daemon.dsctl("decode", path).stdout)
    stacks = in_files(records)
    if max(map(max, filter(None, theirs))) > 2**40:  # newer versions of perf print addresses
        stacks = ([int(address, 16) - (n > 0) for n, address in enumerate(sample["stack"])]
                  for sample in rig.of_type(records, "sample"))
    assert_all_in_code(records)
    return collections.Counter(
        "equal" if ours == other else "longer" if ours[:len(other)] == other else "other"
        for ours, other in zip(stacks, theirs, strict=True))


@pytest.mark.parametrize("name", ["python3", "sqlite3", "cc1plus"])
def test_stacks_equal_those_of_perf(daemon, scratch, name):
    # A run has a handful that differ, and few samples on a fast machine. More runs decide that.
    command, verdicts = debian_command(name, scratch), collections.Counter()
    for _ in range(12):
        verdicts += compare_with_perf(daemon, scratch / "perf.data", command)
        if verdicts.total() > 500 and verdicts["equal"] >= 0.99 * verdicts.total():
            break
    print(name, verdicts)
    assert verdicts.total() > 500 and verdicts["equal"] >= 0.99 * verdicts.total(), verdicts


@pytest.mark.parametrize("event", [CLOCK, FAULTS], ids=["clock", "faults"])
@pytest.mark.parametrize("name", ["python3", "sqlite3", "cc1plus"])
def test_live_stacks_reach_the_entry(daemon, scratch, name, event):
    command = debian_command(name, scratch)
    records = record(daemon, *event, "-g", "--", *command, user=rig.NOBODY)
    # The loader has an entry of its own, from which it runs before the program's.
    entries = [int(re.search(r"Entry point address: +(\w+)", run("readelf", "-h", path))[1], 16)
               for path in (command[0], "/lib64/ld-linux-x86-64.so.2")]
    samples = rig.of_type(records, "sample")
    reached = [any(0 <= stack[-1] - entry % 0x400000 < 128 or
                   0 <= int(sample["stack"][-1], 16) - entry < 128 for entry in entries)
               for sample, stack in zip(samples, in_files(records))]
    print(name, sum(reached), "of", len(reached))
    assert len(reached) > 300 and sum(reached) >= 0.97 * len(reached)
    assert reached == ["stack_cut" not in sample for sample in samples]
    assert_all_in_code(records)


def test_a_page_with_whole_stacks_as_an_ordinary_user(daemon, scratch):
    daemon.dsctl("export", "html", "-g", "-o", scratch / "p.html", "--",
                 *debian_command("sqlite3", scratch), user=rig.NOBODY)
    page = (scratch / "p.html").read_text()
    assert all(name in page for name in ("__libc_start_main", "sqlite3_step"))
