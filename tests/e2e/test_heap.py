# SPDX-License-Identifier: MIT
"""--heap, held to programs whose page faults tell which line allocated the object (touch.h)."""
import collections
import ctypes
import errno
import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess

import pytest

import rig
import subject

SOURCES = subject.SOURCES / "heap"
FAULTS = ("-e", "page-faults", "-c", 1)
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
JEMALLOC, TCMALLOC = f"{LIBRARIES}/libjemalloc.so.2", f"{LIBRARIES}/libtcmalloc_minimal.so.4"


@pytest.fixture(scope="module")
def build(tools):
    """Builds a program once, at -O2 and so without frame pointers."""
    def build(source, *flags, compiler=None):
        compiler = compiler or ("g++" if source.endswith(".cc") else "gcc")
        path = tools.folder / re.sub(r"\W", "_", "".join((source, compiler, *flags)))
        if not path.exists():
            subject.run(compiler, "-O2", "-g", "-w", "-pthread", SOURCES / source, *flags,
                        "-o", path)
        return path
    return build


def lines_with(words, source):
    lines = (SOURCES / source).read_text().splitlines()
    return {n for n, line in enumerate(lines, 1) if words in line and "#define" not in line}


def line_of(site):
    return int(re.search(r":(\d+)\)$", site)[1])


def touches(records):
    """The true line and the site's, or None, for each fault that touch() made."""
    return [(int(each["addr"], 16) % 4096, line_of(each["site"]) if "site" in each else None)
            for each in rig.of_type(records, "sample")
            if each.get("sym", "").startswith("touch")
            and each["object"].startswith(("[heap]", "[anon:"))]


def notices(records):
    return " ".join(each["reason"] for each in rig.of_type(records, "state")
                    if each["state"] == "notice")


def record(daemon, *command, **options):
    run = daemon.dsctl("record", *FAULTS, "--heap", "--", *command, **options)
    records = [json.loads(line) for line in run.stdout.splitlines()]
    assert records[-1]["delivered"] == len(rig.of_type(records, "sample"))
    return records


def report(daemon, *args, **options):
    return json.loads(daemon.dsctl("report", "data", "--json", *args, **options).stdout)


def sites(answer):
    return {row["site"]: row for row in answer["objects"] if row["kind"] == "allocation"}


class Stepped:
    """A recording of a program that waits at each pause_for_test()."""

    def __init__(self, daemon, *command):
        self.path = daemon.folder / "out.jsonl"
        self.dsctl = daemon.spawn("dsctl", "record", *FAULTS, "--heap", "-o", self.path, "--",
                                  *command, bufsize=0)
        assert self.dsctl.stdout.readline() == b"ready\n"

    def records(self):
        text = self.path.read_text() if self.path.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def step(self):
        self.dsctl.stdin.write(b"\n")

    def finish(self):
        self.step()
        assert self.dsctl.wait(rig.TIMEOUT) == 0
        return self.records()


@pytest.mark.parametrize("compiler, flags, preload", [
    ("g++", (), None), ("g++", ("-O0", "-no-pie"), None), ("clang++", ("-std=c++17",), None),
    ("g++", (), JEMALLOC), ("g++", (), TCMALLOC)])
def test_the_site_is_the_first_frame_outside_allocator_containers_and_wrappers(
        daemon, build, compiler, flags, preload):
    if preload and not os.path.exists(preload):
        pytest.skip(f"{preload} is not installed")
    # In a build with sanitizers dsctl itself could not run on another allocator.
    prefix = ("sh", "-c", f'LD_PRELOAD=$LD_PRELOAD:{preload} exec "$0"') if preload else ()
    found = touches(record(daemon, *prefix, build("ways.cc", *flags, compiler=compiler)))
    assert sorted(found) == sorted([(n, n) for n in lines_with("TOUCH(", "ways.cc")] * 3)


@pytest.mark.parametrize("perturb", ["0", "77"], ids=["constructors", "malloc"])
def test_three_containers_get_their_shares_whoever_touches_them_first(daemon, build, perturb):
    answer = report(daemon, *FAULTS, "--", "env", f"MALLOC_PERTURB_={perturb}",
                    build("containers.cc"))
    rows = sites(answer)
    for words, pages in {"the vector": 4000, "the map": 2000, "the list": 1000}.items():
        site = f"main (containers.cc:{min(lines_with(words, 'containers.cc'))})"
        assert rows[site]["samples"] == pytest.approx(pages, rel=0.03)
    unnamed = sum(row["samples"] for row in answer["objects"] if row["kind"] == "heap")
    assert unnamed <= 0.01 * 3000
    assert re.search(r"allocated in main \(containers.cc:\d+\)", answer["summary"])
    assert "dsd-heap" not in json.dumps(answer)


def test_samples_that_arrive_before_their_allocation_returns_have_its_site(daemon, build):
    def cleared(records):
        return [each.get("site") for each in rig.of_type(records, "sample")
                if int(each["addr"], 16) >> 32 == 0x1234]

    library = build("slow_valloc.c", "-shared", "-fPIC")
    run = Stepped(daemon, build("lives.c", "-Wl,--no-as-needed", str(library)), "slow")
    rig.wait_for(lambda: len(cleared(run.records())) == 16, "the faults inside valloc")
    site = f"slow (lives.c:{min(lines_with('valloc(', 'lives.c'))})"
    assert cleared(run.finish()) == [site] * 16 + [None] * 16


def test_rusts_containers(daemon, scratch):
    subject.run("/usr/bin/rustc", "-O", "-g", SOURCES / "ways.rs", "-o", scratch / "ways")
    first = list(sites(report(daemon, *FAULTS, "--", scratch / "ways")))[:2]
    assert set(first) == {f"ways::fill (ways.rs:{n})" for n in lines_with("// the", "ways.rs")}


def test_a_stock_program_has_its_heap_named(daemon, monkeypatch):
    monkeypatch.delenv("MALLOC_PERTURB_", raising=False)  # free would touch what has no owner
    script = "import json; x = [json.dumps(list(range(i))) for i in range(200, 1500)]"
    samples = rig.of_type(record(daemon, "/usr/bin/python3", "-c", script), "sample")
    on_heap = [each for each in samples if each.get("object", "").startswith("[heap]")]
    assert len(on_heap) > 1000
    assert sum("site" in each for each in on_heap) >= 0.99 * len(on_heap)
    assert not [each for each in on_heap if re.match(r"\w*[mM]alloc\b", each.get("site", ""))]


def test_addresses_that_threads_reuse_are_never_named_wrongly(daemon, build):
    records = record(daemon, build("lives.c"), "threads")
    found = touches(records)
    assert len(found) == 4000
    assert all(given in (true, None) for true, given in found)
    assert sum(given == true for true, given in found) >= 0.99 * len(found)
    users = collections.defaultdict(set)
    for each in rig.of_type(records, "sample"):
        users[int(each["addr"], 16) // 4096].add((each["tid"], each.get("site")))
    assert max(map(len, users.values())) >= 6


def test_threads_that_have_ended_give_their_part_of_the_log_back(daemon, build):
    run = Stepped(daemon, build("lives.c"), "short-threads")
    for batch in 1, 2, 3:
        rig.wait_for(lambda: run.path.exists() and run.path.read_bytes().count(b'"sym":"touch')
                     >= batch, "the end of the batch", pause=0.05)
        run.step()
        assert run.dsctl.stdout.readline() == b"ready\n"
    records = run.finish()
    assert "full" not in notices(records)
    assert [true == given for true, given in touches(records)] == [True] * 4


def test_forks_and_execs(daemon, build):
    records = record(daemon, build("lives.c"), "forks")
    assert [true == given for true, given in touches(records)] == [True] * 7
    assert "site" not in notices(records)


def test_the_library_causes_no_fault_in_libc_after_a_fork(daemon, build):
    folded = daemon.dsctl("export", "folded", *FAULTS, "-g", "--heap", "--", build("lives.c"),
                          "forks").stdout.decode()
    assert ";touch" in folded
    assert not re.findall(r"after_fork_in_child.*;\w*(errno_location|syscall|get[pt]id) ", folded)


def test_objects_outlive_more_events_than_are_kept(daemon, build):
    found = touches(Stepped(daemon, build("lives.c"), "busy").finish())
    assert [true == given for true, given in found] == [True] * 20


def test_a_full_log_withholds_names_and_says_so(daemon, build):
    run = Stepped(daemon, build("lives.c"), "flood")
    rig.wait_for(lambda: touches(run.records()), "the first object")
    run.dsctl.send_signal(signal.SIGSTOP)
    run.step()
    assert run.dsctl.stdout.readline() == b"ready\n"
    run.dsctl.send_signal(signal.SIGCONT)
    rig.wait_for(lambda: "log of allocations was full" in notices(run.records()), "the notice")
    before, during, again, after = touches(run.finish())
    assert (before[1], during[1], again[1], after[1]) == (before[0], None, None, after[0])


def test_samples_that_come_too_late_for_their_sites_are_counted(daemon, build):
    run = Stepped(daemon, build("lives.c"), "lag")
    run.dsctl.send_signal(signal.SIGSTOP)
    run.step()
    assert run.dsctl.stdout.readline() == b"ready\n"
    run.dsctl.send_signal(signal.SIGCONT)
    records = run.finish()
    by_object = collections.defaultdict(list)
    for each in rig.of_type(records, "sample"):
        by_object[each.get("object", "").partition("+")[0]].append(each)
    large = max(by_object.values(), key=len)
    told = re.search(r"(\d+) samples may lack an allocation site", notices(records))
    assert len(large) > 16000
    assert sum("site" not in each for each in large) <= int(told[1] if told else 0)


@pytest.mark.parametrize("start, end, stride", [
    (0, 1 << 20, 8), (64, 2048, 8), (263296, 267000, 8),
    (790528, 900000, 8), (790528, 900000, 24)],
    ids=["all", "counters", "heads", "events", "some-words"])
def test_a_program_that_overwrites_the_log_loses_only_sites(daemon, build, start, end, stride):
    run = Stepped(daemon, build("lives.c"), "scribble", start, end, stride)
    rig.wait_for(lambda: touches(run.records()), "the first object")
    records = run.finish()
    found = touches(records)
    assert len(found) == 3 and found[0][0] == found[0][1]
    assert all(given in (true, None) for true, given in found)
    assert all(given for _, given in found) or "log of" in notices(records)
    assert records[-1]["reason"] == "exited"


@pytest.mark.parametrize("flags", [(), ("-DOWN_NEW",)])
def test_the_program_does_what_it_would_do_without(daemon, build, flags):
    library = build("locale.c", "-shared", "-fPIC")
    command = [build("lives.c", "-Wl,--no-as-needed", str(library)), "observe",
               build("plugin.cc", "-shared", "-fPIC", *flags)]
    alone = subprocess.run(command, capture_output=True)
    assert alone.returncode == 7 and alone.stdout.count(b"handler ran\nbad_alloc was thrown") == 2
    run = daemon.dsctl("record", *FAULTS, "--heap", "-o", daemon.folder / "out", "--", *command,
                       check=False, user=rig.NOBODY)
    assert (run.returncode, run.stdout) == (7, alone.stdout)
    records = [json.loads(line) for line in (daemon.folder / "out").read_text().splitlines()]
    assert [true == given for true, given in touches(records)] == [True] * 2


def started(daemon, *command):
    run = daemon.dsctl("record", *FAULTS, "--heap", "-o", daemon.folder / "out", "--", *command)
    return run.stdout.decode().splitlines(), [line for line in run.stderr.splitlines()
                                              if not line.startswith(b"dsctl: ")]


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", ("-m32",)), ("musl-gcc", ()), ("gcc", ("-static",))])
def test_a_child_that_cannot_load_the_library_is_not_given_it(daemon, build, compiler, flags):
    child = build("starts.c", *flags, compiler=compiler)
    assert started(daemon, build("starts.c"), child) == (["- -"] * 13, [])
    assert started(daemon, child) == (["- -"], [])


def test_a_child_keeps_the_users_own_preloads_and_a_script_is_its_interpreter(
        daemon, build, scratch):
    script = scratch / "script"
    for flags in (), ("-static",):
        script.write_text(f"#! {build('starts.c', *flags)} -\n")
        script.chmod(0o755)
        lines, errors = started(daemon, "sh", "-c", 'LD_PRELOAD=libm.so.6:$LD_PRELOAD:libdl.so.2 '
                                f'exec {build("starts.c")} {script}')
        rest = "libdl.so.2 -" if flags else f"{daemon.tools['libdsd-heap.so']}:libdl.so.2 log"
        assert (lines, errors) == ([f"libm.so.6:{rest}"] * 13, [])


def test_a_child_is_examined_once_whether_or_not_it_gets_the_library(daemon, build, scratch):
    """Only the library and the kernel open a script, so both kinds are opened equally often."""
    libc, opens = ctypes.CDLL(None), []
    in_close_nowrite, in_open = 0x10, 0x20
    script = scratch / "script"
    for flags in (), ("-static",):
        script.write_text(f"#! {build('starts.c', *flags)} -\n")
        script.chmod(0o755)
        with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb") as events:
            # Equal events in a row would be merged, so the closes are watched too.
            assert libc.inotify_add_watch(events.fileno(), bytes(script),
                                          in_open | in_close_nowrite) >= 0
            started(daemon, build("starts.c"), script)
            opens.append(sum(mask == in_open
                             for _, mask, _, _ in struct.iter_unpack("iIII", events.read())))
    assert opens[0] == opens[1] >= 13


def test_a_child_is_found_as_execvp_finds_it(daemon, scratch):
    """Past a folder of its name; and a script without #! is run by the shell."""
    (scratch / "first/script").mkdir(parents=True)
    (scratch / "script").write_text('echo "${DSD_HEAP:+log}"\n')
    (scratch / "script").chmod(0o755)
    assert started(daemon, "env", f"PATH={scratch}/first:{scratch}", "script") == (["log"], [])


def test_execvp_takes_little_stack(daemon, build):
    (used,), _ = started(daemon, "env", "PATH=/usr/bin:/bin", build("execs.c"), "no-such-program")
    assert 0 < int(used) < 4096


def test_another_preloaded_library_keeps_its_execvp(daemon, build):
    shim = build("execs.c", "-DSHIM", "-shared", "-fPIC")
    lines, _ = started(daemon, "sh", "-c",
                       f"LD_PRELOAD=$LD_PRELOAD:{shim} exec {build('execs.c')} true")
    assert lines[:2] == ["shim", "shim"]


def test_a_child_in_a_chroot_is_not_given_the_library(daemon, build, scratch):
    if os.geteuid():
        pytest.skip("chroot needs root")
    for path in "/bin/sh", "/lib64/ld-linux-x86-64.so.2", f"{LIBRARIES}/libc.so.6":
        (scratch / path[1:]).parent.mkdir(parents=True)
        shutil.copy(path, scratch / path[1:])
    program = build("starts.c")
    shutil.copy(program, scratch / "bin/starts")
    assert started(daemon, program, "/bin/starts", scratch) == (["- -"] * 13, [])


def test_a_child_of_a_user_who_cannot_read_the_library_is_not_given_it(daemon, build, scratch):
    if os.geteuid():
        pytest.skip("changing the user needs root")
    (scratch / "private").mkdir(0o700)
    for name in "dsctl", "libdsd-heap.so":
        shutil.copy(daemon.tools[name], scratch / "private")
    run = subprocess.run([scratch / "private/dsctl", "--socket", daemon.socket, "record", "--heap",
                          "-e", "page-faults", "-o", scratch / "out", "--", "setpriv",
                          f"--reuid={rig.NOBODY.uid}", build("starts.c")], capture_output=True,
                         timeout=rig.TIMEOUT)
    assert run.stdout == b"- -\n" and b"ld.so" not in run.stderr


@pytest.mark.parametrize("user", [rig.NOBODY, rig.SELF], ids=["limited", "self"])
def test_the_log_does_not_count_against_locked_memory(daemon, build, user):
    if 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] < 8 << 20:
        pytest.skip("the limit of locked memory is below Linux's default of 8 MiB")
    plain, preloaded = (
        daemon.dsctl("record", *FAULTS, heap, "-o", daemon.folder / f"locked-{user.uid}", "--",
                     build("locked.c"), user=user).stdout.decode().splitlines()
        for heap in ("--heap=no", "--heap"))
    assert preloaded == plain and plain[1:] == ["0 0 1 1", "small"]
    assert user.uid == 0 or plain[0] == f"-1 {errno.ENOMEM} 0 0"


def test_a_report_tells_the_librarys_own_accesses_from_a_filters(daemon, build, scratch):
    def left_out(*args):
        return [limit["text"] for limit in report(daemon, scratch / "run", *args)["limits"]
                if limit["kind"] == "filtered"]

    daemon.dsctl("record", *FAULTS, "--heap", "-o", scratch / "run", "--", build("lives.c"), "once")
    end = rig.parse((scratch / "run").read_bytes())[-1]
    own = f"{end['heap_filtered']} samples of --heap's own accesses were left out."
    assert 0 < end["heap_filtered"] <= end["filtered"] and left_out()[-1] == own
    rest = end["produced"] - end["heap_filtered"]
    assert left_out("--where", "addr == 1") == [
        f"{rest} of {rest} samples were left out on purpose, as by --where, --since or --until.",
        own]


def test_a_new_librarys_calls_are_not_looked_up_in_the_file_that_was_there(daemon, build, scratch):
    """dsctl reads the log ahead of the stream, which tells of the library only later."""
    (scratch / "notes").write_text("no program")
    run = daemon.dsctl("record", *FAULTS, "--heap", "--", build("replaces.c"),
                       build("replaces.c", "-shared", "-fPIC"), scratch / "notes")
    assert b"notes" not in run.stderr


def test_a_program_with_address_sanitizer_runs(daemon, build):
    program = build("lives.c", "-fsanitize=address")
    found = touches(record(daemon, "env", "ASAN_OPTIONS=detect_leaks=0", program, "once"))
    assert [true == given for true, given in found] == [True]


def test_a_notice_says_where_it_cannot_apply(daemon, build, scratch):
    def told(*command, **options):
        answer = report(daemon, *FAULTS, "--", *command, **options)
        assert not [site for site in sites(answer) if "lives.c" in site]
        return json.dumps(answer["limits"])

    static, plain = build("lives.c", "-static"), build("lives.c")
    assert "is linked statically, so its objects have no allocation sites" in told(static, "once")
    assert "has no allocation sites: it is static" in told("env", static, "once")
    assert "no 64-bit program for this system's glibc" in told(build("starts.c", "-m32"))
    assert "a new environment" in told("env", "-i", plain, "once")
    assert "ulimit -v" in told("sh", "-c", f"ulimit -v 200000; exec {plain} once")
    assert "its own malloc" in told(build("lives.c", str(SOURCES / "own_malloc.c")), "once")
    assert "first in LD_PRELOAD" in told(
        "sh", "-c", f"LD_PRELOAD={JEMALLOC}:$LD_PRELOAD exec {plain} once")
    assert "its own LD_PRELOAD" in told("env", f"LD_PRELOAD={JEMALLOC}", "/usr/bin/python3", "-c",
                                        "[b'x' * 4000 + bytes(i) for i in range(2000)]")
    assert "is a Go program" in told(subject.Program.of_go(scratch / "go").path, input=b"",
                                     check=False)
    os.chmod(shutil.copy(plain, scratch / "setuid"), 0o4755)
    assert "is setuid" in told(scratch / "setuid", "once", user=rig.NOBODY)


@pytest.mark.parametrize("heap", ["--heap", "--heap=no"])
def test_a_breakpoint_is_on_the_malloc_that_the_program_calls(daemon, build, heap):
    run = daemon.dsctl("record", heap, "-e", "mem:malloc:x", "-c", 1, "--",
                       build("lives.c", JEMALLOC), "once")
    assert {each["dso"] for each in rig.of_type(rig.parse(run.stdout), "sample")} == {
        os.path.realpath(JEMALLOC)}


@pytest.mark.parametrize("args, preloads", [
    *((("report", kind), True) for kind in ("data", "types", "pages")),
    (("report", "sharing"), True), (("top",), True), (("export", "html"), True),
    (("record", "--heap"), True), (("record", "--fields", "site"), True),
    (("report", "code", "--where", 'site ~ "*"'), True),
    (("record",), False), (("record", "--symbols"), False), (("report", "code"), False),
    (("export", "folded"), False), (("report", "data", "--heap=no"), False)])
def test_which_verbs_preload_the_library(daemon, args, preloads):
    run = daemon.dsctl(*args, *FAULTS, "--", "sh", "-c", "echo preload=$LD_PRELOAD. >&2")
    assert (b"/libdsd-heap.so." if preloads else b"preload=.") in run.stderr


def test_heap_needs_a_command(daemon):
    for args, words in ((("--heap", "-p", os.getpid()), b"needs `-- COMMAND`"),
                        (("--heap=maybe", "true"), b"not yes or no")):
        run = daemon.dsctl("record", *args, check=False)
        assert run.returncode == 2 and words in run.stderr


def test_a_recording_stands_alone_and_every_view_uses_its_sites(daemon, tools, build, scratch):
    program, path = shutil.copy(build("containers.cc"), scratch / "gone"), scratch / "out.jsonl"
    daemon.dsctl("record", *FAULTS, "--heap", "-o", path, "--", program)
    os.unlink(program)
    site = f"main (containers.cc:{min(lines_with('the map', 'containers.cc'))})"
    assert sites(report(daemon, path))[site]["samples"] > 1900
    assert list(sites(report(daemon, path, "--where", f'site == "{site}"'))) == [site]
    for args in (("report", "data"), ("report", "pages", "--json"), ("top", "--json"),
                 ("export", "html")):
        assert site.encode() in tools.dsctl(*args, path).stdout, args
    tools.dsctl("export", "pprof", path, "-o", scratch / "profile")
    tags = subject.run("go", "tool", "pprof", "-tags", "-symbolize=none", scratch / "profile")
    assert site in tags.split(" site:")[1].split("\n\n")[0]
