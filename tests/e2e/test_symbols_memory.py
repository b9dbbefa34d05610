# SPDX-License-Identifier: MIT
"""Memory that moves, is shared or is a thread's stack, and code whose file is hard to come by.

What needs the daemon to see munmap() and mremap() is in tests/vm/test_remaps.py.
"""
import collections
import os
import pathlib
import re
import shutil
import signal
import subprocess
import tempfile
import time

import pytest

import rig
from reports import limits, report, text
from subject import (NAMED, PAGE, PAGES, PID, Program, Waiting, column, hot_sample, line_of,
                     mapping, names, objects, recording, run, sample, task)

FAULTS = "-e", "page-faults:u", "-c", 1
MIB = 1 << 20
GROWN = 8 * MIB // PAGE - 4  # the faults of touch() in the step `grow`


@pytest.fixture(scope="module")
def program():
    with tempfile.TemporaryDirectory(prefix="dsd-subject-") as name:
        folder = pathlib.Path(name)
        folder.chmod(0o755)
        (folder / "input").write_bytes(bytes(MIB))
        yield Program(folder / "memory", source="memory.c")


def touched(output):
    return [each for each in rig.of_type(rig.parse(output), "sample") if each.get("sym") == "touch"]


def record(daemon, program, *step, options=()):
    return daemon.dsctl("record", *FAULTS, *options, "--symbols", "--", program.path, *step,
                        cwd=program.path.parent)


def perf_record(program, scratch, *step):
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    run("perf", "record", "-qNd", *FAULTS, "-o", scratch / "perf.data", program.path, *step,
        cwd=program.path.parent)
    return scratch / "perf.data"


def unmapping(start, end):
    return mapping(start, end, "[unmapped]", prot="---p", time=1)


@pytest.mark.parametrize("bits", ["-m64", "-m32"])
def test_a_buffer_that_realloc_grows_is_anonymous_memory(daemon, scratch, bits, monkeypatch):
    monkeypatch.delenv("MALLOC_PERTURB_", raising=False)  # malloc would touch the pages first
    built = Program(scratch / "memory", bits, source="memory.c")
    samples = touched(record(daemon, built, "grow").stdout)
    assert len(samples) == GROWN
    assert all(each.get("object", "").startswith("[anon:") for each in samples)


@pytest.mark.parametrize("step", ["read-only-file", "writable-file"])
def test_a_moved_buffer_is_not_named_after_the_file_that_was_there(daemon, program, scratch, step):
    named = daemon.dsctl("decode", perf_record(program, scratch, step), "--symbols")
    for samples in touched(record(daemon, program, step).stdout), touched(named.stdout):
        assert len(samples) >= MIB // PAGE
        assert not [each for each in samples if "input" in each.get("object", "")]


def test_a_file_that_has_grown_is_not_called_anonymous(daemon, program):
    samples = touched(record(daemon, program, "grow-file").stdout)
    assert len(samples) == MIB // PAGE
    assert not [each for each in samples if each.get("object") == "[anon:remapped]"]


def test_the_limits_count_the_moved_memory_of_a_perf_data(tools, program, scratch):
    answer = report(tools, "data", perf_record(program, scratch, "grow"))
    unknown = sum(row["samples"] for row in answer["objects"] if row["kind"] == "unknown")
    assert unknown > GROWN / 2
    assert f"{unknown} in memory that mremap() moved or grew" in limits(answer)["unnamed"]


def test_records_of_munmap_and_mremap(tools, scratch):
    def move(old, start, end):
        return mapping(start, end, **{"from": hex(old)})

    life = [mapping(0x50000, 0x60000), sample(addr=0x50008),
            move(0x50000, 0x50000, 0x70000), sample(addr=0x60008),
            move(0x50000, 0x100000, 0x140000), unmapping(0x50000, 0x70000), sample(addr=0x130008),
            unmapping(0x100000, 0x140000)]
    assert objects(tools, [
        *life, sample(addr=0x50008), sample(addr=0x130008),
        mapping(0x50000, 0x60000), unmapping(0x50000, 0x60000), mapping(0x40000, 0x60000),
        sample(addr=0x50008),
        mapping(0x200000, 0x400000, prot="---p"), unmapping(0x200000, 0x280000),
        sample(addr=0x280008),
    ]) == ["[anon:0x50000]+0x8", "[anon:0x50000]+0x10008", "[anon:0x100000]+0x30008", None, None,
           "[anon:0x40000]+0x10008", "[anon:0x280000]+0x8"]

    rows = report(tools, "data", "-", input=recording(life * 3))["objects"]
    assert [(row["object"], row["size"], row["samples"]) for row in rows] == [
        ("[anon:0x100000]", 0x40000, 9)]


def test_a_buffer_that_grows_towards_the_stack_is_not_the_stack(tools):
    assert objects(tools, [
        mapping(0xf7f00000, 0xf7f80000), mapping(0xff800000, 0xff821000, "[stack]"),
        sample(addr=0xf9000000), sample(addr=0xff7ff000), sample(addr=0x10),
    ]) == ["[anon:remapped]", "[stack]", None]


def test_what_is_mapped_beside_a_malloc_arena_is_not_part_of_it(tools):
    arena = 0x7f0004000000
    assert objects(tools, [
        mapping(arena - 16 * MIB, arena + 112 * MIB, prot="---p"), mapping(arena, arena + 0x21000),
        mapping(arena + 80 * MIB, arena + 81 * MIB), sample(addr=arena + 8),
        sample(addr=arena + 80 * MIB),
    ]) == [f"[anon:{arena:#x}]+0x8", f"[anon:{arena + 80 * MIB:#x}]+0x0"]


@pytest.mark.parametrize("size", [128 * MIB, 64 * MIB])
def test_a_stack_where_an_arena_was_just_reserved_is_not_part_of_it(tools, size):
    """No record tells that glibc has unmapped the ends, or else all of it."""
    reserved = 0x7f0001000000
    first, second = reserved + 4 * MIB, reserved - 4 * MIB
    assert objects(tools, [
        mapping(reserved, reserved + size, prot="---p"),
        mapping(first, first + 8 * MIB, prot="---p"), mapping(first + PAGE, first + 8 * MIB),
        mapping(second, first + PAGE, prot="---p"), mapping(second + PAGE, first),
        sample(addr=second + 7 * MIB),
    ]) == [f"[anon:{second:#x}]+0x700000"]


def test_two_arenas_whose_reservations_merge_stay_apart(tools):
    upper, lower = 0x7f0010000000, 0x7f0008000000
    assert objects(tools, [
        mapping(upper - 16 * MIB, upper + 112 * MIB, prot="---p"),
        mapping(lower, upper + 64 * MIB, prot="---p"),
        mapping(upper, upper + MIB), mapping(lower, lower + MIB),
        sample(addr=upper), sample(addr=lower),
    ]) == [f"[anon:{upper:#x}]+0x0", f"[anon:{lower:#x}]+0x0"]


@pytest.mark.parametrize("n_buffers", [1, 9])
def test_a_stack_where_buffers_were_freed_is_not_named_after_them(tools, n_buffers):
    top = 0x7f0001000000
    stack = top - 8 * MIB
    assert objects(tools, [
        *(mapping(top - i * MIB, top) for i in range(1, n_buffers + 1)),
        mapping(stack, top, prot="---p"), mapping(stack + PAGE, top), sample(addr=top - PAGE),
    ]) == [f"[anon:{stack:#x}]+{8 * MIB - PAGE:#x}"]


def test_other_reservations_are_not_taken_for_arenas(tools):
    at = 0x7f0001000000
    reserved = mapping(at, at + 128 * MIB, prot="---p")
    assert objects(tools, [
        reserved, mapping(at - 8 * MIB, at, prot="---p"), mapping(at - 4 * MIB, at, prot="---p"),
        mapping(at + MIB, at + 2 * MIB), sample(addr=at + MIB)]) == [f"[anon:{at:#x}]+0x100000"]
    assert objects(tools, [
        reserved, mapping(at + 28 * MIB, at + 128 * MIB, prot="---p"),
        mapping(at + 60 * MIB, at + 61 * MIB), sample(addr=at + 60 * MIB),
    ]) == [f"[anon:{at + 28 * MIB:#x}]+{32 * MIB:#x}"]


def test_shared_memory_is_one_object_for_all_processes(daemon, program):
    rows = report(daemon, "data", *FAULTS, "--", program.path, "share")["objects"][:6]
    assert [(row["samples"], len(row["threads"]), row["shared"], "pid" in row) for row in rows] == [
        (4 * size * PAGES, 4, True, False) for size in range(6, 0, -1)]
    assert [row["object"][:6] for row in rows] == ["/SYSV0"] * 2 + ["/memfd"] * 2 + ["[anon:"] * 2


@pytest.mark.parametrize("options", [(), ("--regs", "sp")])
@pytest.mark.parametrize("kind", ["plain", "own-guards", "carved"])
def test_a_stack_has_the_name_of_its_own_thread_or_none(daemon, program, kind, options):
    done = record(daemon, program, "threads", kind, options=options)
    stacks = {f"[stack:{tid}]": range(int(low, 16) - PAGE, int(low, 16) + int(size))
              for tid, low, size in re.findall(r"stack (\d+) (\w+) (\d+)", done.stderr.decode())}
    assert len(stacks) == 8
    for each in rig.of_type(rig.parse(done.stdout), "sample"):
        if each.get("object", "").startswith("[stack:"):
            assert int(each["addr"], 16) in stacks[each["object"]]

    named = collections.Counter(each["object"] == f"[stack:{each['tid']}]"
                                for each in touched(done.stdout))
    assert named[kind != "carved"] >= 8 * (PAGES - 2) and len(named) == 1


def test_thread_stacks_are_one_row_with_the_threads_beneath_it(daemon, program, scratch):
    daemon.dsctl("record", *FAULTS, "-o", scratch / "run", "--", program.path, "threads", "plain")
    answer = report(daemon, "data", scratch / "run", "-n", 1000, "--details")
    row, *others = answer["objects"]
    assert (row["object"], row["kind"]) == ("[thread stacks]", "stack")
    assert [each["object"] for each in others if each["kind"] == "stack"] == ["[stack]"]
    assert all(each["object"] == f"[stack:{each['tid']}]" and each["samples"] > PAGES
               for each in row["stacks"])
    # That has what the first thread wrote there before the stack's own thread was born.
    assert row["samples"] == sum(column(row["stacks"], "samples")) and len(row["stacks"]) == 8
    assert row["samples"] == sum(column(row["threads"], "samples")) and len(row["threads"]) == 9
    assert re.search(r"\[thread stacks\].*\n +\d+    \[stack:\d+\]",
                     text(daemon, "data", scratch / "run"))


def test_stacks_are_named_only_on_evidence(tools):
    def stack(at):
        return mapping(at, at + 0x21000, prot="---p"), mapping(at + 0x1000, at + 0x21000)

    def born(tid):
        return task("fork", tid, ppid=PID, ptid=PID)

    def on(at, tid):
        return sample(addr=at, tid=tid, regs={"sp": hex(at)})

    top = 0x7ffc00000000
    expected = [
        ([mapping(top - 0x21000, top, "[stack]"), sample(addr=top - 0x100000)], "[stack]"),
        ([sample(addr=top - 2**30)], None),
        ([*stack(0x100000), born(11), sample(addr=0x110000)], "[anon:0x100000]+0x10000"),
        ([sample(addr=0x110000, tid=11)], "[stack:11]"),
        # Two at once: either may be the first thread's, and a touch proves nothing.
        ([*stack(0x200000), *stack(0x300000), born(12), born(13), sample(addr=0x210000, tid=13)],
         "[anon:0x200000]+0x10000"),
        ([sample(addr=0x110000, tid=12)], "[stack:11]"),
        ([on(0x310000, 12)], "[stack:12]"),
        # A new thread takes one over before the last one's exit is recorded.
        ([born(14), on(0x110000, 14), task("exit", 11)], "[stack:14]"),
        ([task("exit", 14), sample(addr=0x110000)], "[anon:0x100000]+0x10000"),
        # A coroutine's stack goes from thread to thread.
        ([on(0x210000, 13)], "[stack:13]"),
        ([on(0x210000, 12)], "[anon:0x200000]+0x10000"),
        ([on(0x210000, 13)], "[anon:0x200000]+0x10000"),
        # The kernel had merged this stack with a buffer before sampling began.
        ([mapping(0x1000000, 0x1001000, prot="---p"), mapping(0x1001000, 0x1902000),
          on(0x1800000, 15)], "[stack:15]"),
        ([sample(addr=0x1801010, tid=15)], "[anon:0x1001000]+0x800010"),
    ]
    assert objects(tools, [each for records, _ in expected for each in records]) == [
        name for _, name in expected]


def check_pool(subject):
    subject.attach("record", *FAULTS, "--symbols", "-p", subject.pid)
    last = subject.step(PAGES, lambda each: each.get("sym") == "touch")[-1]
    assert (last["line"], last["object"]) == (line_of("in touch", "memory.c"),
                                              f"pool[{(PAGES - 1) * PAGE}]")
    return last


@pytest.mark.parametrize("step", [["copy-code"], ["copy-code", "whole"]])
def test_code_that_was_copied_to_anonymous_memory(daemon, program, bounded, step):
    assert check_pool(Waiting(daemon, program.path, *step))["dso"] == "[anon]"


@pytest.mark.parametrize("path", ["[anon]", "/dev/hugepages/libhugetlbfs.tmp.x (deleted)"])
def test_a_copy_of_code_may_reach_into_the_segments_beside_it(tools, tmp_path, path):
    built = Program(tmp_path / "subject", "-static")
    headers, code, constants, *_ = maps = list(built.maps())
    assert "x" in code["prot"]
    copy = mapping(int(headers["start"], 16), int(constants["start"], 16) + 2 * PAGE, path,
                   prot="r-xp")
    assert names(tools, [*maps, copy, hot_sample(built)[-1]]) == (NAMED, "")


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
@pytest.mark.parametrize("layout", ["separate-code", "noseparate-code"])
def test_segments_that_libhugetlbfs_has_copied_whole(tools, tmp_path, layout, kind):
    """Each has a file of its own, and the one with the ELF header has the build id."""
    huge = 2 << 20
    built = Program(tmp_path / "subject", kind,
                    f"-Wl,-z,{layout},-z,max-page-size={huge},-z,common-page-size={huge}")
    built.base -= built.base % huge
    copies = [mapping(built.base + start, built.base - (-(start + size) // huge) * huge,
                      f"/dev/hugepages/libhugetlbfs.tmp.{offset} (deleted)",
                      prot="r-xp" if executable else "r--p",
                      **({} if offset else {"build_id": built.build_id}))
              for (offset, start, _, _, size), executable in built.segments[:-1]]
    *maps, sample = hot_sample(built)
    if kind == "-pie":  # the kernel first maps the whole range, and unmaps it without a record
        maps.insert(0, {**maps[0], "end": maps[-1]["end"]})
    assert names(tools, [*maps, *copies, sample]) == (NAMED, "")


def test_a_deleted_program_whose_first_thread_has_exited(daemon, program, scratch, bounded):
    path = shutil.copy(program.path, scratch)
    subjects = [Waiting(daemon, path, "first-exits") for _ in range(2)]
    os.unlink(path)
    check_pool(subjects[0])
    subjects[1].attach("record", "-e", "mem:pool[0]:w:u", "-c", 1, "-p", subjects[1].pid)
    assert subjects[1].step(1, lambda each: True)[0]["event"] == "mem:pool[0]:w:u"


def test_a_child_has_the_compiled_code_of_its_parent(daemon, program):
    records = rig.parse(record(daemon, program, "fork").stdout)
    os.unlink(f"/tmp/perf-{rig.of_type(records, 'map')[0]['pid']}.map")
    assert [each.get("sym") for each in rig.of_type(records, "sample")
            if each.get("object", "").startswith("pool[")] == ["compiled", None]


def test_compiled_code_does_not_get_the_name_of_what_replaced_it(daemon, scratch, bounded):
    """dsctl is stopped while the program compiles two functions at one address, and runs each."""
    subject = Waiting(daemon, Program(scratch / "subject").path, "wait", "first", "wait", "second",
                      "wait", "third", "wait")
    try:
        subject.attach("record", *FAULTS, "--symbols", "-p", subject.pid)
        subject.client.send_signal(signal.SIGSTOP)
        for _ in range(2):
            subject.step(0, None)
            assert subject.process.stdout.readline() == b"ready\n"
            time.sleep(0.02)  # a file's times move in ticks
        subject.client.send_signal(signal.SIGCONT)
        found = subject.step(3, lambda each: each.get("dso") == "[anon]")
    finally:
        pathlib.Path(f"/tmp/perf-{subject.pid}.map").unlink(missing_ok=True)
    assert column(found, "sym") in ([None, "second", "third"], [None, None, "third"])


def test_go_names_in_a_recording_outlive_the_file(tools):
    given = [("main.bump", "main.slots[3].hits"), ("main.bump", "a.org/b/c.stats.rx"),
             ("count.part.0", "stats.rx")]
    records = [sample(1, 0x1000, sym=sym, object=name) for sym, name in given]
    rows = report(tools, "data", "-", input=recording(records))["objects"]
    assert sorted(column(rows, "object")) == ["a.org/b/c.stats", "main.slots", "stats"]


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_program_without_a_path_ends_while_dsctl_is_busy(daemon, scratch, bounded, build_id):
    """dsctl is held up by a full pipe, as it would be by the symbols of a large library."""
    program = Program(scratch / "memory", f"-Wl,--build-id={build_id}", source="memory.c")
    os.mkfifo(scratch / "go")
    client = daemon.spawn("dsctl", "record", *FAULTS, "--symbols", "--", "sh", "-c",
                          '"$1" grow; exec "$1" memfd <"$2"', "sh", program.path, scratch / "go",
                          stderr=subprocess.PIPE)
    with open(scratch / "go", "wb", buffering=0) as go:
        assert client.stderr.readline() == b"ready\n"
        fds = pathlib.Path(f"/proc/{client.pid}/fd")
        rig.wait_for(lambda: b"nameless" in subprocess.run(["ls", "-l", fds],
                                                           capture_output=True).stdout, "the file")
        go.write(b"\n")
    child = pathlib.Path(f"/proc/{client.pid}/task/{client.pid}/children").read_text().split()[0]
    rig.wait_for(lambda: ") Z " in pathlib.Path(f"/proc/{child}/stat").read_text(), "its end")
    assert sum("memfd" in each["dso"] for each in touched(client.stdout.read())) == PAGES


def test_breakpoints_on_go_names(daemon, scratch):
    path = Program.of_go(scratch / "slots").path
    events = ["mem:main.bump:x", "mem:main.slots[2].hits:w:u", "mem:main.(*slot).reset:x",
              "mem:main.slots+12300/4:w:u"]
    done = daemon.dsctl("record", "-e", ",".join(events), "-c", 1, "--", path)
    assert column(rig.of_type(rig.parse(done.stdout), "sample"), "event") == events

    refused = daemon.dsctl("record", "-e", "mem:main.slot:w", "--", path, check=False)
    assert b"did you mean 'main.slots'?" in refused.stderr
    run("strip", path)
    done = daemon.dsctl("record", "-e", "mem:net/url.Parse:x", "-c", 1, "--symbols", "--", path)
    assert column(rig.of_type(rig.parse(done.stdout), "sample"), "sym") == ["net/url.Parse"]


def test_shortened_names_can_be_told_apart(tools):
    table = ("std::_Hashtable<{0}, std::pair<{0} const, int>, std::allocator<std::pair<{0} const, "
             "int> >, std::__detail::_Select1st, std::equal_to<{0}>, std::hash<{0}> >::{1}")
    functions = [(table.format("long", "_M_find_before_node"), "hashtable.h:2155"),
                 (table.format("long", "_M_rehash_aux"), "hashtable.h:2155"),
                 (table.format("Order", "_M_rehash_aux"), "hashtable.h:2155"),
                 (table.format("long", "operator<<"), "hashtable.h:7"),
                 ("github.com/some/long/path/to/a/module/of/many/words/server.(*Conn).Serve", "")]
    records = [sample(1, 0x1000, sym=name, object=f"{'variable_' * 5}{i}{'_of_many' * 5}",
                      **({"line": f"/usr/include/{line}"} if line else {}))
               for i, (name, line) in enumerate(functions) for _ in range(9 - i)]
    rows = [line for line in text(tools, "data", "-", input=recording(records)).splitlines()
            if re.match(r" *[\d.]+% ", line)]
    wanted = [["_M_find_before_node (hashtable.h:2155)"], ["long", "_M_rehash_aux", ":2155)"],
              ["Order", "_M_rehash_aux", ":2155)"], ["operator<< (hashtable.h:7)"],
              ["server.(*Conn).Serve"]]
    for i, (row, words) in enumerate(zip(rows, wanted, strict=True)):
        assert all(word in row for word in [f"_{i}_", *words]), row
