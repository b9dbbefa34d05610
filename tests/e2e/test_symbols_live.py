# SPDX-License-Identifier: MIT
"""Names in live streams, and breakpoints by name, through a real daemon."""
import json
import os
import pathlib
import shutil
import subprocess
import tempfile

import pytest

import exports
import reports
import rig
import schemas
from subject import PAGE, PAGES, WRITES, Program, Waiting, check_regions, column, line_of, run

FAULTS = "-e", "page-faults", "-c", 1

pytestmark = pytest.mark.usefixtures("bounded")


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory(prefix="dsd-subject-") as name:
        os.chmod(name, 0o755)
        yield pathlib.Path(name)


@pytest.fixture(scope="module")
def program(folder):
    (folder / "mapped").write_bytes(bytes((PAGES + 2) * PAGE))
    return Program(folder / "subject", "-fPIE", "-pie")


def record(daemon, *args, **options):
    records = rig.parse(daemon.dsctl("record", *args, **options).stdout)
    rig.check_balance(records)
    return records


def samples_of(daemon, *args, **options):
    return rig.of_type(record(daemon, *args, **options), "sample")


def check_hot(subject):
    subject.attach("record", *FAULTS, "--symbols", "-p", subject.pid)
    hot = subject.step(PAGES, lambda each: "subject" in each.get("dso", ""))
    assert column(hot, "object")[-1].startswith("zeroed[") and hot[-1]["sym"] == "hot"
    assert hot[-1]["line"] == line_of("in poke")


def test_each_kind_of_memory_has_its_name(daemon, program, folder):
    records = record(daemon, *FAULTS, "--symbols", "--", program.path, "all", cwd=folder)
    schemas.check_records(records)
    check_regions(rig.of_type(records, "sample"), folder)


def test_where_and_fields_on_names_keep_the_books(daemon, program):
    where = 'sym == "hot" and object ~ "zeroed*"'
    records = record(daemon, *FAULTS, "--fields", "line", "--where", where, "--", program.path,
                     "hot")
    assert rig.of_type(records, "sample") == [
        {"type": "sample", "line": line_of("in poke")}] * PAGES
    assert records[0]["view"] == {"fields": ["line"], "where": where}
    assert records[-1]["filtered"] > 0


def test_a_recording_has_build_ids_and_refuses_a_rebuilt_binary(daemon, program, scratch):
    path, file = shutil.copy(program.path, scratch), scratch / "out.jsonl"
    daemon.dsctl("record", *FAULTS, "-o", file, "--", path, "hot")
    code = [each for each in rig.of_type(rig.parse(file.read_bytes()), "map")
            if each["path"] == path and "x" in each["prot"]]
    assert set(column(code, "build_id")) == {program.build_id}
    assert b'"sym"' not in file.read_bytes()
    assert daemon.dsctl("decode", file, "--symbols").stdout.count(b'"sym":"hot"') >= PAGES

    Program(path, "-DHOT=other")
    after = daemon.dsctl("decode", file, "--symbols")
    assert b'"sym":"hot"' not in after.stdout and b'"sym":"other"' not in after.stdout
    assert b"its build id is" in after.stderr


def test_a_recording_notices_a_rebuild_without_a_build_id_also_through_a_pipe(daemon, scratch):
    def functions(recording):
        decoded = daemon.dsctl("decode", "--symbols", input=recording).stdout
        return {each.get("sym") for each in rig.of_type(rig.parse(decoded), "sample")}

    path, other = scratch / "subject", scratch / "other"
    Program(path, "-Wl,--build-id=none")
    Program(other, "-Wl,--build-id=none", "-DHOT=other")
    recording = daemon.dsctl("record", *FAULTS, "--", path, "hot").stdout
    assert "hot" in functions(recording)
    path.write_bytes(other.read_bytes())
    assert not {"hot", "other"} & functions(recording)


def test_a_deleted_binary_is_named_while_it_runs(daemon, program, scratch):
    path = shutil.copy(program.path, scratch)
    subject = Waiting(daemon, path, "wait", "hot", "wait",
                      user=rig.SELF if os.geteuid() else rig.NOBODY)
    os.unlink(path)
    shutil.copy(shutil.which("true"), path)
    check_hot(subject)


def test_a_binary_in_another_mount_namespace(daemon, program, scratch):
    if subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("a mount namespace needs CAP_SYS_ADMIN")
    inside = scratch / "inside"
    inside.mkdir()
    shutil.copy(shutil.which("true"), inside / "subject")
    # Run through the loader, it is not /proc/PID/exe; and only its namespace has the debug file.
    check_hot(Waiting(daemon, "unshare", "-m", "sh", "-ec",
                      'mount -t tmpfs none "$1"; cd "$1"; objcopy --only-keep-debug "$2" debug; '
                      'objcopy -S --add-gnu-debuglink=debug "$2" subject; '
                      'exec /lib64/ld-linux-x86-64.so.2 ./subject wait hot wait',
                      "sh", inside, program.path))


def test_a_thread_that_was_there_before_gets_its_stack(daemon, program):
    subject = Waiting(daemon, program.path, "thread", "wait")
    subject.attach("record", *FAULTS, "--symbols", "-p", subject.pid)
    hot = subject.step(PAGES - 2, lambda each: each.get("sym") == "hot")
    assert set(column(hot, "object")) == {f"[stack:{hot[0]['tid']}]"}


def test_a_jit_map_is_followed_as_it_grows(daemon, program):
    subject = Waiting(daemon, program.path, "wait", "first", "wait", "second <2>", "wait")
    try:
        subject.attach("record", *FAULTS, "--symbols", "-p", subject.pid)
        for name in ("first", "second <2>"):
            assert subject.step(1, lambda each: each.get("dso") == "[anon]")[0]["sym"] == name
    finally:
        pathlib.Path(f"/tmp/perf-{subject.pid}.map").unlink(missing_ok=True)


def test_a_jit_map_inside_a_container(daemon, program):
    if subprocess.run(["unshare", "-mpf", "true"], capture_output=True).returncode:
        pytest.skip("namespaces need CAP_SYS_ADMIN")
    subject = Waiting(daemon, "unshare", "-mpf", "--kill-child", "sh", "-ec",
                      'cd "$1"; mount -t tmpfs none /tmp; exec ./subject wait inside wait',
                      "sh", program.path.parent)
    inner = pathlib.Path(f"/proc/{subject.pid}/task/{subject.pid}/children").read_text().strip()
    subject.attach("record", *FAULTS, "--symbols", "-p", inner)
    assert subject.step(1, lambda each: each.get("dso") == "[anon]")[0]["sym"] == "inside"


def test_a_node_programs_hot_function_is_named(daemon, scratch):
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    (scratch / "spin.js").write_text("""
        function spinHot(n) { let x = 0; while (n--) x = (x * 31 + n) | 0; return x }
        require("fs").writeFileSync("pid", String(process.pid));
        for (let sum = 0; ; ) sum += spinHot(1e5);""")
    client = daemon.spawn("dsctl", "record", "-e", "cpu-clock:u", "-F", 1000, "--where",
                          'sym ~ "*spinHot*"', "--", "node", "--perf-basic-prof", "spin.js",
                          cwd=scratch)
    named = (each for each in map(json.loads, client.stdout) if each["type"] == "sample")
    try:
        assert all("spin.js" in next(named)["sym"] for _ in range(50))
    finally:
        client.terminate()
        client.communicate()
        pathlib.Path(f"/tmp/perf-{(scratch / 'pid').read_text()}.map").unlink(missing_ok=True)


def test_kernel_names_come_from_the_daemon_for_those_allowed(daemon, program):
    args = *FAULTS, "-g", "--symbols", "--", program.path

    def in_kernel(user):
        return [each for each in samples_of(daemon, *args, user=user) if each["mode"] == "kernel"]

    known = set(pathlib.Path("/proc/kallsyms").read_text().split())
    member, other = in_kernel(rig.MEMBER), in_kernel(rig.OTHER)
    assert member and all(each["sym"] in known and "ip" not in each for each in member)
    assert all(each["kernel_stack"][0] == each["sym"] for each in member)
    assert other and not any("sym" in each or "kernel_stack" in each for each in other)


def test_a_perf_data_without_build_ids_gets_the_running_kernel_and_its_vdso(tools, scratch):
    if reason := rig.cannot_sample() or os.geteuid() and "the kernel's addresses need root":
        pytest.skip(reason)
    exports.perf("record", "-z", "-e", "cpu-clock", "-o", scratch / "data", "/usr/bin/python3",
                 "-c", "import time\nfor _ in range(2000000): time.monotonic()")
    answer = reports.report(tools, "code", scratch / "data", "-n", 0)
    assert {("[kernel]", "unchecked"), ("[vdso]", "unchecked")} <= {
        (each["path"], each["kind"]) for each in answer["symbol_problems"]}
    assert {each["function"] for each in answer["functions"] if each.get("dso") == "[kernel]"} & {
        *pathlib.Path("/proc/kallsyms").read_text().split()}


def test_watch_names_a_session_that_has_a_named_breakpoint(daemon, program):
    subject = Waiting(daemon, program.path, "wait", "count", "wait")
    daemon.dsctl("start", "named", "-e", "mem:stats.tx:w", "-c", 1, "-p", subject.pid)
    subject.attach("watch", "named", "--symbols")
    assert set(column(subject.step(WRITES, lambda each: True), "object")) == {"stats.tx"}


def test_breakpoints_by_name_in_a_command(daemon, program):
    events = "mem:stats.rx:w:u", "mem:stats+8/4:w:u", "mem:calls:w:u", "mem:count:x"
    done = daemon.dsctl("record", "-e", ",".join(events), "-c", 1, "--symbols", "--", program.path,
                        "count", "fail", check=False, user=rig.SELF if os.geteuid() else rig.NOBODY)
    assert done.returncode == 7, done.stderr
    samples = rig.of_type(rig.parse(done.stdout), "sample")
    assert [(each["event"], each.get("object")) for each in samples] == [
        (events[3], None), (events[2], "calls"),
        *[(events[0], "stats.rx"), (events[1], "stats.tx")] * WRITES]
    assert set(column(samples, "sym")) == {"count"}


def test_a_breakpoint_by_name_in_a_running_process(daemon, program):
    subject = Waiting(daemon, program.path, "wait", "count")
    subject.attach("record", "-e", "mem:stats.rx:w/name=rx/", "-c", 1, "-p", subject.pid)
    subject.process.stdin.write(b"\n")
    samples = rig.of_type(rig.parse(subject.client.stdout.read()), "sample")
    assert column(samples, "event") == ["rx"] * WRITES
    assert int(samples[0]["addr"], 16) % PAGE == program.at("stats") % PAGE


def test_a_breakpoint_by_name_in_a_library(daemon, program):
    samples = samples_of(daemon, "-e", "mem:tzset:x", "-c", 1, "--", program.path, "zone", "zone")
    assert len(samples) == 2 and "libc" in samples[0]["dso"]


def test_exports_filter_on_names_too(daemon, program):
    folded = daemon.dsctl("export", "folded", *FAULTS, "--where", 'object ~ "zeroed*"', "-o", "-",
                          "--", program.path, "hot").stdout.decode()
    assert "hot" in folded and sum(int(line.split()[-1]) for line in folded.splitlines()) == PAGES


def test_a_breakpoint_by_a_cxx_name(daemon, scratch):
    path = Program(scratch / "mangled", source="mangled.cc", compiler="g++").path
    samples = samples_of(daemon, "-e", "mem:net::queue.depth:w:u,mem:queue.id:w:u", "-c", 1,
                         "--symbols", "--", path)
    assert column(samples, "object") == ["net::queue.depth"]
    events = ["mem:parse:x", "mem:split:x", "mem:name:x"]
    samples = samples_of(daemon, "-e", ",".join(events), "-c", 1, "--", path)
    assert column(samples, "event") == events
    refused = daemon.dsctl("record", "-e", "mem:twin:w", "--", path, check=False)
    assert b"more than one 'twin'" in refused.stderr and refused.stderr.count(b"::twin at") == 2


@pytest.mark.parametrize("event, complaint", [
    ("mem:stat.rx:w", "did you mean 'stats'?"),
    ("mem:stats.rxx:w", "stats has no member 'rxx'; did you mean 'rx'?"),
    ("mem:table[8].hits:w", "table has only 8 elements"),
    ("mem:table[x]:w", "expected .MEMBER, ->MEMBER or [NUMBER]"),
    ("mem:stats.rx[0]:w", "stats.rx is not an array"),
    ("mem:stats.grid:w", "stats.grid has 60 bytes"),
    ("mem:stats.rx+8:w", "past the end of stats.rx"),
    ("mem:count:w", "functions take :x"),
    ("mem:strlen:x", "only picks the version"),
])
def test_a_bad_name_is_refused_before_the_command_runs(tools, program, scratch, event, complaint):
    done = tools.dsctl("--socket", scratch / "none", "record", "-e", event, "--", program.path,
                       "wait", input=b"", check=False)
    assert done.returncode in (1, 2) and complaint in done.stderr.decode()
    assert b"ready" not in done.stderr


def test_other_refusals_of_names(daemon, program, scratch):
    def refusal(*args):
        done = daemon.dsctl("record", "-e", "mem:stats.rx:w", *args, check=False)
        return done.returncode, done.stderr.decode()

    assert refusal("--", scratch / "missing")[0] == 127
    assert "needs a process" in refusal("-a")[1]
    run("objcopy", "--strip-debug", program.path, scratch / "plain")
    assert "build it with -g" in refusal("--", scratch / "plain")[1]
    if pathlib.Path("/proc/sys/kernel/randomize_va_space").read_text() != "0\n":
        pids = ",".join(str(Waiting(daemon, program.path, "wait").pid) for _ in range(2))
        assert "different addresses" in refusal("-p", pids)[1]
