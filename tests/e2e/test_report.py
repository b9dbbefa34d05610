# SPDX-License-Identifier: MIT
"""`dsctl report`: against workloads with known answers, against perf, and on made-up samples."""
import bisect
import collections
import json
import os
import pathlib
import random
import re
import signal
import subprocess

import pytest

import live
import perfdata as pd
import reports
import rig
import subject
from reports import KINDS, limits, report, text

MEMORY_CAPTURES = ("mem-coffeelake-perf5.4-weight.data", "mem-skylakesp-weight-struct.data")
PERF_LEVELS = {"L1 or L1 hit": "L1", "L1 hit": "L1", "L1 miss": "L1 miss", "L2 or L2 hit": "L2",
               "LFB/MAB or LFB/MAB hit": "LFB", "L3 or L3 hit": "L3", "Local RAM or RAM hit": "RAM"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return subject.Program(tmp_path_factory.mktemp("report") / "subject")


def rows(answer, key, *columns):
    return [tuple(row.get(column) for column in columns) for row in answer[key]]


def check_objects(answer):
    """Each piece of memory that the step `all` sweeps is one row, with its faults and line."""
    swept = collections.defaultdict(list)
    for row in answer["objects"]:
        for code in row["code"]:
            if code.get("line") == subject.line_of("in poke"):
                assert (code["function"], code["inlined"]) == ("hot", "poke")
                swept[row["kind"]].append((row["object"], code["samples"], row["samples"]))
    pages = subject.PAGES
    assert sorted(swept["global"]) == [("filled", pages, pages), ("zeroed", pages, pages)]
    assert [counts for _, *counts in swept["anonymous"]] == [[pages, pages]] * 2
    assert [(os.path.basename(name), n) for name, _, n in swept["file"]] == [("mapped", pages)]
    # The first call on a stack takes the fault of one of its pages.
    assert [pages - 2 <= n <= pages for name, n, _ in swept["stack"] if name == "[stack]"] == [True]


def test_each_object_is_one_row_from_any_input(daemon, program, scratch):
    (scratch / "mapped").write_bytes(bytes(50 * subject.PAGE))
    command = ("-e", "page-faults", "--", program.path, "all")
    check_objects(report(daemon, "data", *command, cwd=scratch))

    daemon.dsctl("record", "-o", scratch / "run.zst", *command, cwd=scratch)
    check_objects(report(daemon, "data", scratch / "run.zst"))
    shown = text(daemon, "data", scratch / "run.zst")
    line = os.path.basename(subject.line_of("in poke"))
    assert re.search(rf" 40  zeroed +160K  hot \({line}\)\n", shown)
    assert len(shown.splitlines()) <= 24

    subject.run("perf", "record", "-qNd", "-c1", "-o", "perf.data", *command, cwd=scratch)
    check_objects(report(daemon, "data", scratch / "perf.data"))


def test_a_session_is_read_until_ctrl_c_or_from_its_history(daemon, program, tools):
    with subprocess.Popen([program.path, "wait", "hot", "wait"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdout.readline()
        daemon.dsctl("start", "faults", "-e", "page-faults", "-p", child.pid, "--keep", "5m")
        live = daemon.spawn("dsctl", "report", "data", "--json", "--session", "faults")
        rig.wait_for(lambda: rig.catches(live.pid, signal.SIGINT), "the report to listen")
        child.stdin.write(b"\n")
        child.stdout.readline()
        daemon.dsctl("flush", "faults")
        live.send_signal(signal.SIGINT)
        answers = [json.loads(live.stdout.read()),
                   report(daemon, "data", "--session", "faults", "--last", "5m")]
    assert live.wait(rig.TIMEOUT) == 0
    for answer in answers:
        assert rows(answer, "objects", "object", "samples")[0] == ("zeroed", subject.PAGES)


def test_without_a_pmu_each_report_helps(daemon, program, scratch):
    daemon.dsctl("record", "-o", scratch / "run", "-e", "page-faults", "--", program.path, "hot")
    shown = {kind: " ".join(text(daemon, kind, scratch / "run").split()) for kind in KINDS}
    assert "-e mem-loads" in shown["mem"] and "zeroed 160K hot" in shown["mem"]
    assert "-e mem:stats.rx:w" in shown["sharing"]
    assert "-e cpu-clock" in shown["code"] and "-e cpu-clock -g" in shown["branches"]
    assert "first used" in shown["pages"]


def test_the_commands_status_is_passed_on(daemon, program):
    run = daemon.dsctl("report", "code", "-e", "page-faults", program.path, "--", program.path,
                       check=False)
    assert run.returncode == 2 and b"is read as a file" in run.stderr
    run = daemon.dsctl("report", "code", "--", program.path, "fail", check=False)
    assert run.returncode == 7 and b"Limits: " in run.stdout


@pytest.mark.parametrize("name", MEMORY_CAPTURES)
def test_levels_equal_perfs(tools, captures, name):
    expected, event = {}, None
    for line in subject.run("perf", "mem", "report", "-f", "-i", captures / name, "--stdio", "-n",
                            "--sort", "mem").splitlines():
        if match := re.match(r"# Samples: .* of event '(.*)'", line):
            event = match[1]
        elif match := re.match(r" +[\d.]+% +(\d+) +(.*?) *$", line):
            expected[event, PERF_LEVELS[match[2]]] = int(match[1])
    answer = report(tools, "mem", captures / name)
    assert len(expected) >= 4
    assert {(row["event"], row["level"]): row["samples"] for row in answer["levels"]} == expected


@pytest.mark.parametrize("name", ["lbr-pebs-skylake.data", "lbr-skylakesp-throttle.data",
                                  "lbr-sandybridge-raw-callchain.data", "lbr-amd-spec.data"])
def test_top_edges_equal_perfs(tools, captures, name):
    counts, wrong, weights = (collections.Counter() for _ in range(3))
    script = subject.run("perf", "script", "-f", "-i", captures / name, "-F", "period,brstack")
    for line in script.splitlines():
        for source, target, flag in re.findall(r"(0x\w+)/(0x\w+)/(.)", line):
            counts[source, target] += 1
            wrong[source, target] += flag == "M"
            weights[source, target] += int(line.split()[0])
    del counts["0x0", "0x0"], weights["0x0", "0x0"]
    heaviest = report(tools, "branches", captures / name)["edges"][0]
    assert heaviest["estimate"] == max(weights.values())
    assert heaviest["share"] == pytest.approx(heaviest["estimate"] / weights.total(), rel=1e-5)

    answer = report(tools, "branches", "--sort", "samples", captures / name)
    assert answer["branches"] == sum(counts.values())
    assert answer.get("mispredicted", 0) == sum(wrong[edge] for edge in counts)

    # perf's own table also adds up the processes that map one file in different places.
    table = subject.run("perf", "report", "-f", "-i", captures / name, "--stdio", "-n", "--sort",
                        "addr_from,addr_to")
    theirs = [int(n) for n, ends in re.findall(r"(?m)^ +[\d.]+% +(\d+) +(.*)", table)
              if ends.count(" 0000000000000000") < 2]
    assert [edge["count"] for edge in answer["edges"][:10]] == theirs[:10]
    for edge in answer["edges"][:3]:
        assert edge["count"] == counts[edge["from"]["addr"], edge["to"]["addr"]]


@pytest.mark.parametrize("name", [MEMORY_CAPTURES[0], "lbr-pebs-haswell-callchain.data",
                                  "hybrid-raptorlake-pebs.data"])
def test_every_kind_fits_one_screen(tools, captures, name):
    for kind in KINDS:
        assert len(text(tools, kind, captures / name).splitlines()) <= 36
        text(tools, kind, captures / name, "--details")


def test_latencies_and_counts_by_level(tools):
    data, loads, stores = reports.memory_data()
    for latency in range(200, 0, -1):
        data.sample(loads, 10, addr=0x10000000, latency=latency, data_src=pd.data_src(
            level="L2", tlb_hit=latency > 7, locked=latency > 197))
    data.sample(loads, 10, addr=0x10000000, latency=60300, data_src=pd.REMOTE_HITM)
    data.sample(stores, 10, addr=0x10000000, data_src=pd.STORE_MISS)
    remote, near, store = report(tools, "mem", "-", input=data.file())["levels"]
    assert near["latency"] == {"median": 100, "p99": 198, "max": 200}
    assert (near["tlb_misses"], near["locked"], near["remote"], near["hitm"]) == (7, 3, 0, 0)
    assert (near["share"], near["latency_share"]) == pytest.approx((200 / 201, 0.25))
    assert (remote["level"], remote["remote"], remote["hitm"]) == ("remote cache", 1, 1)
    assert remote["latency"]["median"] == pytest.approx(60300, rel=1 / 2048)
    assert (store["event"], store["level"], store["share"]) == ("mem-stores", "L1 miss", 1)
    assert not {"latency", "latency_share", "hitm"} & set(store)
    by_samples = report(tools, "mem", "-", "--sort", "samples", input=data.file())
    assert by_samples["levels"] == [near, remote, store]


def test_the_slow_data_comes_first_with_its_members(tools, program):
    def load(name, offset, latency):
        return subject.sample(program.at("count"), program.at(name, offset), latency=latency)

    recording = subject.recording([*program.maps(), *[load("table", 0, 5)] * 20,
                                   *[load("stats", 8, 300)] * 3, load("stats", 0, 100)])
    answer = report(tools, "data", "-", input=recording)
    assert rows(answer, "objects", "object", "samples") == [("stats", 4), ("table", 20)]
    assert rows(answer["objects"][0], "members", "member", "latency_share") == [
        ("stats.tx", 0.9), ("stats.rx", 0.1)]
    assert answer["summary"].startswith("stats has 90.9% of the latency")
    assert "stats.tx" in text(tools, "data", "-", "--details", input=recording)
    answer = report(tools, "data", "-", "--sort", "samples", "--limit", "1", input=recording)
    assert (rows(answer, "objects", "object"), answer["omitted"]) == ([("table",)], 1)


def test_code_by_function_and_line_with_callers(tools, program):
    def called(name, caller, period):
        ip = program.at(name, 1)
        return subject.sample(ip, period=period, stack=[hex(ip), hex(program.at(caller, 9))])

    recording = subject.recording([*program.maps(), *[called("count", "main", 10)] * 4,
                                   called("hot", "main", 15), called("hot", "on_stack", 45)])
    answer = report(tools, "code", "-", input=recording)
    assert rows(answer, "functions", "function", "samples", "share") == [
        ("hot", 2, 0.6), ("count", 4, 0.4)]
    assert rows(answer["functions"][0], "callers", "function", "share") == [
        ("on_stack", 0.75), ("main", 0.25)]
    assert "weigh each sample" in limits(answer)["method"]
    line = subject.run("addr2line", "-e", program.path, hex(program.symbols["hot"][0] + 1))
    by_line = report(tools, "code", "-", "--by", "line", input=recording)["lines"][0]
    assert (by_line["line"], len(by_line["callers"])) == (line.split()[0], 2)


def test_branches_from_lbr_and_bts(tools):
    data = pd.PerfData()
    cycles, bts = data.event("cycles", pd.LBR, type=pd.TYPE_HARDWARE, config=0), data.bts_event()
    for pid, base in (10, 0x400000), (11, 0x800000):
        data.mmap(pid, base, 0x1000, "/made/up")
        data.sample(cycles, pid, ip=base, lbr=[(base + 8, base, False, pid)] * 3 + [(0, 0)])
    data.bts(bts, [(0x400020, 0x400040, wrong) for wrong in (True, True, False, True)], 10)
    answer = report(tools, "branches", "-", input=data.file())
    assert rows(answer, "edges", "count", "mispredicted", "cycles") == [(6, 0, 10.5), (4, 3, None)]
    assert [edge["from"]["offset"] for edge in answer["edges"]] == ["0x8", "0x20"]
    worst = report(tools, "branches", "-", "--sort", "mispredicts", input=data.file())
    assert worst["edges"] == answer["edges"][::-1]


def test_pages_regions_nodes_and_the_working_set(tools):
    def touch(second, address, **more):
        return subject.sample(addr=address, time=(5 + second) * 10**9, **more)

    answer = report(tools, "pages", "-", input=subject.recording([
        *(touch(0, 0x200000 + page * 4096, node=0) for page in range(10)),
        *(touch(1, 0x203000 + byte, node=0) for byte in range(20)),
        *(touch(2, 0x600000 + i * 8192, node=1, page_size=2 << 20) for i in range(5))]))
    assert rows(answer, "pages", "addr", "size", "samples")[:2] == [
        ("0x203000", 4096, 21), ("0x600000", 2 << 20, 5)]
    assert rows(answer, "regions", "addr", "pages", "samples") == [
        ("0x200000", 10, 30), ("0x600000", 1, 5)]
    assert rows(answer, "nodes", "node", "samples") == [(0, 30), (1, 5)]
    working = answer["working_set"]
    assert (working["pages"], working["bytes"]) == (11, 10 * 4096 + (2 << 20))
    used = [window for window in working["windows"] if window["pages"]]
    assert [(window["pages"], window["new_pages"]) for window in used] == [(10, 10), (1, 0), (1, 1)]
    for second, window in enumerate(used):
        assert 0 <= (5 + second) * 10**9 - window["time"] < working["window_ns"]


@pytest.mark.parametrize("event, advised", [
    ("minor-faults", True), ("page-faults", False), ("faults", False)])
def test_phys_is_advised_only_where_it_gives_page_sizes(tools, event, advised):
    answer = report(tools, "pages", "-",
                    input=subject.recording([subject.sample(addr=0x200000, event=event)]))
    limit, = (each["text"] for each in answer["limits"] if "taken to be 4K" in each["text"])
    assert ("--phys" in limit) == advised


def test_the_unnamed_share_does_not_add_nanoseconds_to_faults(tools):
    answer = report(tools, "code", "-", input=subject.recording([
        *[subject.sample(event="page-faults", period=1)] * 90,
        *[subject.sample(event="cpu-clock", period=250000, sym="hot")] * 10]))
    limit, = (each for each in answer["limits"] if each["kind"] == "unnamed")
    assert limit["share"] == 0.9 and "90 of 100 samples (90%)" in limit["text"]


def test_an_event_that_only_counts_has_no_estimate(tools):
    answer = report(tools, "code", "-", input=subject.recording([
        {"type": "config", "gen": 2, "events": [{"name": "cpu-clock"}, {"name": "page-faults"}]},
        subject.sample(gen=2, event="cpu-clock", period=1000, counts={"page-faults": 7})]))
    assert {"name": "page-faults", "samples": 0} in answer["events"]
    assert any("(:S) are left out" in each["text"] for each in answer["limits"])


def test_a_page_takes_under_100_bytes(tools, scratch):
    """Eight pages to a region, as when a large heap is sampled."""
    def peak_kib(pages):
        (scratch / "run").write_text("".join(
            '{"type":"sample","pid":1,"tid":1,"ip":"0x1","time":%d,"addr":"%#x"}\n'
            % (i + 1, i % pages << 18) for i in range(200_000)))
        # The report does not fit the pipe, so dsctl is still there after its first line.
        with subprocess.Popen([tools["dsctl"], "report", "pages", "-n", "200", scratch / "run"],
                              stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0,
                              pipesize=4096) as child:
            child.stdout.readline()
            with open(f"/proc/{child.pid}/status") as status:
                peak = int(re.search(r"VmHWM:\s+(\d+)", status.read())[1])
            assert child.stdout.read().startswith(b"%d pages" % pages)
        return peak

    grown = peak_kib(200_000) - peak_kib(2000)
    with open(tools["dsctl"], "rb") as program:
        assert b"__asan_init" in program.read() or grown * 1024 / 198_000 < 100


def test_a_page_is_named_after_its_busiest_object(tools):
    answer = report(tools, "pages", input=subject.recording(
        subject.sample(addr=0x1000 + 8 * i, object=name)
        for i, name in enumerate(["cold", "hot", "hot", "warm", "hot", "warm"])))
    assert rows(answer, "pages", "object", "samples") == [("hot", 6)]
    assert rows(answer["regions"][0], "objects", "object", "samples") == [
        ("hot", 3), ("warm", 2), ("cold", 1)]


def test_a_recording_without_kernel_names_says_how_to_get_them(tools):
    def told(**more):
        records = [subject.sample(0xffffffff81000000, mode="kernel", **more)]
        return limits(report(tools, "code", input=subject.recording(records))).get("symbols", "")

    assert "record with --symbols" in told()
    assert told(sym="schedule") == ""


def test_withheld_and_generated_code_say_why_they_have_no_name(tools):
    def told(*more):
        withheld = subject.sample(mode="kernel")
        del withheld["ip"]
        return limits(report(tools, "code", input=subject.recording([
            subject.mapping(0x1000, 0x2000, prot="rwxp"), withheld, subject.sample(0x1000),
            *more])))["unnamed"]

    assert "1 in code that is named only for root and the group dsd ([kernel])" in told()
    assert "1 in generated code that no /tmp/perf-PID.map names" in told()
    assert "root" not in told(subject.sample(0xffffffff81000000, mode="kernel", sym="schedule"))


def test_withheld_addresses_say_that_they_are_for_root(tools):
    branch = {"type": "branch", "gen": 1, "pid": subject.PID, "tid": subject.PID, "to": "0x1000"}
    told = limits(report(tools, "branches", input=subject.recording([branch])))["unnamed"]
    assert "only for root ([kernel])" in told and "group" not in told

    withheld = subject.sample(mode="kernel")
    del withheld["ip"]
    recording = subject.recording([withheld, subject.sample(), subject.sample(addr=0x1000)])
    for kind in "data", "pages":
        told = limits(report(tools, kind, input=recording))["partial"]
        assert "2 of 3 samples have no data address" in told
        assert "only root is given kernel addresses: that accounts for 1 " in told


def test_a_thread_whose_exit_is_told_twice_ends_once(tools):
    def task(change, tid):
        return {"type": "task", "change": change, "pid": 1, "tid": tid, "ppid": 1, "ptid": 1}

    answer = report(tools, "code", input=subject.recording([
        {"type": "config", "gen": 1, "events": [{"name": "made-up", "period": 10}]},
        subject.sample(pid=1, tid=2), task("exit", 2), task("exit", 2), task("exit", 3),
        task("exit", 3), task("fork", 2), task("exit", 2)]))
    assert "2 of the 3 threads that ended had no sample" in str(answer["limits"])


def test_more_instructions_than_are_cached_are_all_counted(tools):
    answer = report(tools, "code", input=subject.recording(
        subject.sample(ip=0x1000 + i, dso="/gone", offset=hex(1 + i), latency=latency)
        for i in range(9000) for latency in (1, 2, 3)))
    function, = answer["functions"]
    assert function["samples"] == 27_000 and function["latency"]["median"] == 2
    assert [line["samples"] for line in function["lines"]] == [3] * 9000


def test_stacks_past_the_budget_of_paths_still_count_for_their_callers(tools):
    chance = random.Random(1)
    stacks = [chance.choices("abcdefgh", k=3) + [f"f{i % 90}", *"x" * 400, f"g{i // 90}"]
              for i in range(2700)]
    data = subject.recording(subject.sample(mode="kernel", sym=stack[0], kernel_stack=stack)
                             for stack in stacks)
    answer = report(tools, "code", input=data)
    assert "too many different stacks" in limits(answer)["partial"]
    assert dict(rows(answer, "functions", "function", "samples")) == collections.Counter(
        stack[0] for stack in stacks)
    answer = report(tools, "code", "--inclusive", input=data)
    assert dict(rows(answer, "functions", "function", "samples")) == collections.Counter(
        name for stack in stacks for name in set(stack))


def test_a_kernel_function_runs_from_its_last_alias_to_the_next_symbol(tools):
    lines = [line.split() for line in pathlib.Path("/proc/kallsyms").read_text().splitlines()]
    symbols = [(int(line[0], 16), *line[1:]) for line in lines if len(line) == 3]
    first, last = (next((at for at, _, name in symbols if name == wanted), 0)
                   for wanted in ("_text", "_etext"))
    notes = pathlib.Path("/sys/kernel/notes")
    ident = re.search(rb"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0(.{20})",
                      notes.read_bytes() if notes.exists() else b"", re.S)
    if not first or not ident:
        pytest.skip("the kernel shows no addresses or no build id here")
    starts = sorted({at for at, *_ in symbols if first <= at < last})
    names = {at: name for at, kind, name in symbols if kind in "tTwW"}
    aliased = [a[0] for a, b in zip(symbols, symbols[1:]) if a[0] == b[0] and first < a[0] < last]
    ips = [first, last - 1, *(at + step for step in (-1, 0, 1) for at in
                              aliased[:100] + random.Random(1).sample(starts[1:-1], 300))]

    data = pd.PerfData()
    event = data.event()
    data.kernel_map(first, last - first)
    data.build_id("[kernel.kallsyms]", ident[1].hex())
    for ip in ips:
        data.sample(event, ip=ip)
    samples = rig.of_type(rig.parse(tools.dsctl("decode", "--symbols", input=data.file()).stdout),
                          "sample")
    for ip, sample in zip(ips, samples, strict=True):
        name = names.get(starts[bisect.bisect(starts, ip) - 1])
        if not re.match(r"_[RZ]", name or ""):  # those are demangled
            assert sample.get("sym") == name, hex(ip)


def test_the_default_event_is_told_once(daemon):
    run = daemon.dsctl("report", "data", "--", "true")
    assert (run.stdout + run.stderr).count(b"no event was given") == 1


def test_whoever_reads_a_session_is_not_told_to_choose_its_event(daemon):
    daemon.dsctl("start", "s", "-p", live.Faulter(daemon).pid, "--keep", "1m")
    run = daemon.dsctl("report", "data", "--session", "s", "--last", "1m")
    assert b"-e chooses" not in run.stdout + run.stderr


def test_data_of_several_processes_says_whose_it_is(tools):
    def shown(*pids):
        data = pd.PerfData()
        loads = data.event("mem-loads", pd.MEMORY, type=pd.TYPE_RAW, config=0x1cd, period=100)
        for pid in pids:
            data.comm(pid, f"server{pid}", execed=True)
            data.mmap(pid, 0x10000000, 4 << 20, prot="rw-p")
            data.sample(loads, pid=pid, tid=pid, addr=0x10000000)
        return text(tools, "data", input=data.pipe())

    assert re.findall(r"\[anon.* (server\S+)\n", shown(10, 11)) == ["server10/10", "server11/11"]
    assert "server" not in shown(10)


def test_every_report_ends_with_its_limits(tools):
    def state(name, active, **more):
        return {"type": "state", "state": name, "active": active, **more}

    config = {"type": "config", "gen": 2, "gap_ns": 41000, "notices": ["this stands in for that."],
              "events": [{"name": "made-up", "period": 1000}]}
    lines = subject.recording([
        subject.sample(addr=1), config, subject.task("exit", 7),
        subject.task("exit"), {"type": "lost", "gen": 2, "stage": "kernel", "count": 3},
        state("throttled", True), state("throttled", False, duration_ns=2 * 10**6),
        state("multiplexed", False, duration_ns=10**9)]).splitlines(keepends=True)
    for kind in KINDS:
        run = tools.dsctl("report", kind, "--json", input=b"".join(lines[:-1]), check=False)
        assert run.stdout, run.stderr
        told = limits(json.loads(run.stdout))
        assert run.returncode == 1 and "ended early" in told["incomplete"]
        assert told["loss"].startswith("3 of 4 samples (75%) were lost in the kernel")
        assert "1 time, for 2.00ms" in told["throttled"] and "1.00s" in told["multiplexed"]
        assert "41.0us" in told["gap"] and told["notice"] == "this stands in for that."
        assert told["short-tasks"].startswith("1 of the 2 threads")
    whole = subject.recording(subject.sample(addr=i, sym="f", object="o") for i in (1, 2))
    assert report(tools, "data", input=whole)["limits"] == []
    assert list(limits(report(tools, "data", "--where", "addr == 1", input=whole))) == ["filtered"]


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text(tools, kind):
    recording = reports.hostile_recording()
    assert r"\x1b[2J" in text(tools, kind, input=recording)
    text(tools, kind, "--details", input=recording)
    assert limits(report(tools, kind, input=recording))["notice"] == reports.HOSTILE + "."


@pytest.mark.parametrize("kind", KINDS)
def test_no_samples_is_an_answer(tools, kind):
    assert "There are no samples." in text(tools, kind, input=subject.recording([]))


@pytest.mark.parametrize("name, kinds", [(MEMORY_CAPTURES[0], KINDS[:5]),
                                         ("lbr-pebs-skylake.data", KINDS[4:])])
def test_the_form_of_a_recording_does_not_matter(tools, captures, name, kinds):
    plain = tools.dsctl("decode", captures / name).stdout
    forms = [plain, plain.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + plain,
             plain.replace(b"\n", b"\n\n"), subject.run("jq", "-cS", ".", input=plain).encode()]
    for kind in kinds:
        expected = report(tools, kind, "-", input=(captures / name).read_bytes())
        for form in forms:
            assert report(tools, kind, "-", input=form) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_memory_follows_distinct_things(tools, kind):
    lines = subject.recording(
        subject.sample(i % 7, i * 512, time=i + 1, latency=i, mem={"raw": hex(pd.HITM)},
                       lbr=[{"from": "0x10", "to": hex(i % 9)}])
        for i in range(500)).replace(b" ", b"").splitlines(keepends=True)
    peaks_kib = []
    with subprocess.Popen([tools["dsctl"], "report", kind], stdin=subprocess.PIPE,
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        for part in lines[:2] + lines[2:-1] * 20, lines[2:-1] * 100:
            child.stdin.write(b"".join(part))
            child.stdin.flush()
            with open(f"/proc/{child.pid}/status") as status:
                peaks_kib.append(int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]))
    assert peaks_kib[1] - peaks_kib[0] < 350  # 8 bytes a sample would show


@pytest.mark.parametrize("args, words", [
    (["shareing"], "did you mean 'sharing'"), (["run.data"], "give mem, data"),
    (["mem", "--sort", "mispredicts"], "one of cost, samples, latency"),
    (["mem", "--by", "line"], "is for the report `code`"), (["code", "--by", "x"], "or line"),
    (["code", "-n", "many"], "--limit")])
def test_bad_usage_names_the_way_out(tools, args, words):
    run = tools.dsctl("report", *args, input=b"", check=False)
    assert (run.returncode, run.stdout) == (2, b"") and words in run.stderr.decode()
