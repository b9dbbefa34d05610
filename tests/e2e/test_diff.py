# SPDX-License-Identifier: MIT
"""`dsctl diff` on real runs and made-up ones. The unit tests have its error rates."""
import itertools
import json
import re

import pytest

import perfdata as pd
import reports
import subject
from reports import KINDS, limits


def diff(runner, *args, status=0, **options):
    run = runner.dsctl("diff", "--json", *args, check=False, **options)
    assert run.returncode == status, run.stderr
    return json.loads(run.stdout)


def changes(answer, verdict="verdict"):
    return {row["name"]: row[verdict] for row in answer["rows"] if row[verdict] != "noise"}


def record(daemon, path, program, period, *args):
    daemon.dsctl("record", "-o", path, "-e", "page-faults:u", "-c", period, "--buffer", "4M", *args,
                 "--", program)
    return path


def build(path, *flags):
    return subject.Program(path, *flags, source="phases.c").path


def made_up(path, *records):
    path.write_bytes(subject.recording(records))
    return path


def spent(**counts):
    return [subject.sample(sym=name) for name, n in counts.items() for _ in range(n)]


def test_a_notice_of_both_inputs_is_told_once(tools, scratch):
    notice = {"type": "state", "state": "notice", "active": True, "reason": "no event was given"}
    path = made_up(scratch / "run", notice, *spent(work=5))
    for form in [], ["--json"]:
        run = tools.dsctl("diff", "code", path, path, *form)
        assert (run.stdout + run.stderr).count(b"no event was given") == 1


def test_like_runs_agree_and_a_planted_change_is_found(daemon, scratch):
    """Across a rebuild under another name, address randomization and periods."""
    old = build(scratch / "old")
    new = build(scratch / "new", "-DGROWN=6000", "-DPADDING=100000")
    like = [record(daemon, scratch / f"like{i}", old, period)
            for i, period in enumerate((1, 2, 3, 3))]
    grown = [record(daemon, scratch / f"grown{period}", new, period) for period in (1, 3)]
    for before, after in itertools.combinations(like, 2):
        for kind in "code", "data":
            answer = diff(daemon, kind, before, after, "--fail-above", "0")
            assert answer["summary"] == "No change exceeds sampling noise."
    for before, after in itertools.product(like, grown):
        answer = diff(daemon, "code", before, after, "--fail-above", "10", status=1)
        assert changes(answer) == {"grown": "more"}
        assert answer["rows"][0]["change"] == pytest.approx(0.2, abs=0.005)

    for kind in "data", "mem", "pages":
        answer = diff(daemon, kind, grown[0], like[0], "--fail-above", "0")
        assert changes(answer) == {"[anon] in grown": "less"}
    assert answer["before"]["page_bytes"] - answer["after"]["page_bytes"] == pytest.approx(
        1000 * 4096, rel=0.02)
    assert diff(daemon, "code", like[0], grown[0], "--fail-above", "25%")["failed"] is False
    shown = daemon.dsctl("diff", "code", like[0], grown[0]).stdout.decode()
    assert re.search(r" 5000 +6000 +\+20\.0% +more +grown\n", shown), shown
    assert max(map(len, shown.splitlines())) <= 100 and "\nLimits: " in shown


def test_a_program_that_was_rebuilt_in_place(daemon, scratch):
    program = build(scratch / "program")
    named = record(daemon, scratch / "named", program, 1, "--symbols")
    bare = record(daemon, scratch / "bare", program, 1)
    after = record(daemon, scratch / "after", build(program, "-DGROWN=6000"), 1)
    assert changes(diff(daemon, "code", named, after)) == {"grown": "more"}

    answer = diff(daemon, "code", bare, after)
    assert set(changes(answer).values()) == {"unknown"} and answer["totals"][0]["verdict"] == "more"
    assert "Record with --symbols" in limits(answer)["symbols"]


def heap_run(path, *sites):
    where = {"addr": 0x10000000, "sym": "fill"}
    return made_up(path, subject.mapping(0x10000000, 0x10001000, "[heap]", prot="rw-p"), *[
        subject.sample(**where, **({"site": site} if site else {})) for site in sites])


def test_sites_in_only_one_run_are_no_change(tools, scratch):
    runs = (heap_run(scratch / "sites", *["make (a.c:3)"] * 500),
            heap_run(scratch / "plain", *[None] * 500))
    for before, after in runs, reversed(runs):
        answer = diff(tools, "data", before, after)
        assert changes(answer) == {"make (a.c)": "unknown", "[heap]": "unknown"}
        assert "Record both with --heap" in limits(answer)["partial"]
    assert "partial" not in limits(diff(tools, "code", *runs))


def test_sites_in_stripped_code_go_by_their_file(tools, scratch):
    answer = diff(tools, "data", heap_run(scratch / "before", *["libz.so.1+0x3340"] * 500),
                  heap_run(scratch / "after", *["libz.so.1+0x3360"] * 500))
    assert [(row["name"], row["verdict"]) for row in answer["rows"]] == [("[libz.so]", "noise")]


@pytest.mark.parametrize("where", [{"mode": "kernel", "ip": 2**64 - 4096}, {"ip": 0x10000}])
def test_kernel_or_jit_names_in_only_one_run_are_no_change(tools, scratch, where):
    def run(name, **more):
        sample = subject.sample(**where, **more)
        if name == "bare" and "mode" in where:
            del sample["ip"]  # as an ordinary user gets it
        return made_up(scratch / name, subject.mapping(0x10000, 0x20000, prot="r-xp"),
                       *[sample] * 500)

    answer = diff(tools, "code", run("bare"), run("named", sym="hot"))
    assert list(changes(answer).values()) == ["unknown"] * 2


def test_shared_memory_with_a_random_name_is_one_row(tools, scratch):
    def run(name):
        return made_up(scratch / name,
                       subject.mapping(0x10000, 0x20000, f"/dev/shm/{name}", prot="rw-s"),
                       *[subject.sample(addr=0x10000)] * 500)

    answer = diff(tools, "data", run("psm_c865577b"), run("psm_f4e2be64"), "--fail-above", 10)
    assert [(row["name"], row["verdict"]) for row in answer["rows"]] == [("psm_*", "noise")]


def test_a_fix_shows_in_latency_levels_and_sharing(tools, scratch):
    def run(name, apart, source, latency):
        data, loads, stores = reports.memory_data()
        for i in range(400):
            where = {"addr": 0x10000000 + i % 2 * apart}
            data.sample(loads, 10, 11 + i % 2, latency=latency, data_src=source, **where)
            data.sample(stores, 10, 11 + i % 2, data_src=pd.STORE_HIT, **where)
        return data.write(scratch / name)

    runs = run("before", 8, pd.HITM, 100), run("after", 64, pd.L1, 5)
    answer = diff(tools, "code", *runs)
    assert changes(answer) == {} and answer["rows"][0]["wait_verdict"] == "less"
    assert "95.0% less of the latency of mem-loads" in answer["summary"]
    assert changes(diff(tools, "mem", *runs)) == {"L3 load": "less", "L1 load": "more"}
    total = diff(tools, "sharing", *runs)["totals"][0]
    assert (total["before"]["estimate"], total["change"], total["verdict"]) == (40000, -1, "less")
    diff(tools, "code", *reversed(runs), "--fail-above", "100", status=1)


def test_the_branches_of_one_sample_count_as_one_piece_of_evidence(tools, scratch):
    def run(samples):
        return made_up(scratch / str(samples), *[subject.sample(
            lbr=[{"from": "0x10", "to": "0x20"}] * 32)] * samples)

    assert changes(diff(tools, "branches", run(50), run(60))) == {}
    assert changes(diff(tools, "branches", run(50), run(150))) == {
        "[unknown] -> [unknown]": "more"}


def test_a_small_row_does_not_fail_the_gate(tools, scratch):
    before = made_up(scratch / "before", *spent(hot=5000))
    assert changes(diff(tools, "code", before, "-", "--fail-above", "5",
                        input=subject.recording(spent(hot=5000, new=40)))) == {"new": "more"}
    answer = diff(tools, "code", before, made_up(scratch / "after", *spent(hot=5000, new=80)),
                  "--fail-above", "5", status=1)
    assert answer["rows"][0]["fails"] and "change" not in answer["rows"][0]


def test_lost_samples_are_no_improvement(tools, scratch):
    before = made_up(scratch / "before", *spent(hot=2000))
    records = [json.loads(line) for line in subject.recording(spent(hot=1000)).splitlines()]
    records[-1].update(produced=2000, lost={"hardware": 0, "kernel": 1000, "client": 0})
    records.insert(-1, {"type": "lost", "gen": 1, "stage": "kernel", "count": 1000})
    lines = [json.dumps(record).encode() + b"\n" for record in records]
    answer = diff(tools, "code", before, "-", input=b"".join(lines))
    assert changes(answer) == {"hot": "unknown"} and limits(answer)["loss"].startswith("After: ")
    assert "incomplete" in limits(diff(tools, "code", before, "-", input=b"".join(lines[:-2]),
                                       status=1))


@pytest.mark.parametrize("kept, lost, status", [
    (2000, 2000, 1), (1000, 2000, 1), (0, 2000, 1), (2000, None, 1), (1999, 1, 0), (2000, 0, 0)])
def test_a_gate_fails_if_lost_samples_could_hide_a_rise(tools, scratch, kept, lost, status):
    """A loss of None is one that nobody could count."""
    whole = made_up(scratch / "whole", *spent(hot=2000))
    *lines, end = subject.recording(spent(hot=kept)).splitlines(keepends=True)
    end = json.loads(end) | {"produced": kept + (lost or 0), "exact": lost is not None,
                             "lost": {"hardware": 0, "kernel": lost or 0, "client": 0}}
    (scratch / "lossy").write_bytes(b"".join(lines) + json.dumps(end).encode() + b"\n")
    answer = diff(tools, "code", whole, scratch / "lossy", "--fail-above", "10", status=status)
    assert ("could hide a rise" in answer["summary"]) == answer["failed"] == bool(status)
    assert answer["totals"][0]["verdict"] == ("unknown" if status else "noise")
    if kept >= 1999:
        assert not diff(tools, "code", scratch / "lossy", whole, "--fail-above", "10")["failed"]


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text(tools, scratch, kind):
    recording = reports.hostile_recording().replace(b'"time"', b'"period":1,"time"')
    (scratch / "run").write_bytes(recording)
    shown = tools.dsctl("diff", kind, scratch / "run", scratch / "run").stdout.decode()
    assert r"\x1b[2J" in shown and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", shown)
    assert max(map(reports.width, shown.splitlines())) <= 100


@pytest.mark.parametrize("args, status, words", [
    (["code", "run"], 2, "an argument is missing"),
    (["cod", "run", "run"], 2, "did you mean 'code'"),
    (["code", "-", "-"], 2, "only one of"),
    (["code", "run", "run", "--fail-above", "nan"], 2, "not a percentage"),
    (["code", "run", "run", "--fail-above=-3"], 2, "not a percentage"),
    (["code", "run", "none"], 1, "cannot read none"),
    (["code", "run", "other"], 1, "no event in common"),
    (["code", "run", "unweighed"], 1, "samples of AFTER have no period"),
    (["data", "run", "run"], 1, "cannot compare BEFORE: These samples have no data addresses"),
    (["sharing", "run", "run"], 1, "cannot show sharing")])
def test_mistakes_are_explained(tools, scratch, args, status, words):
    plain = made_up(scratch / "run", *spent(f=1)).read_bytes()
    (scratch / "other").write_bytes(plain.replace(b"made-up", b"other"))
    (scratch / "unweighed").write_bytes(plain.replace(b"period", b"frequency"))
    run = tools.dsctl("diff", *args, cwd=scratch, input=b"", check=False)
    assert (run.returncode, run.stdout) == (status, b"") and words in run.stderr.decode()


def test_a_capture_is_like_itself(tools, captures):
    path = captures / "mem-coffeelake-perf5.4-weight.data"
    for kind in "mem", "data", "code":
        answer = diff(tools, kind, path, path, "--fail-above", "0")
        assert [total["before"]["estimate"] for total in answer["totals"]] == [
            event["estimate"] for event in reports.report(tools, "code", path)["events"]]
        assert {row["change"] for row in answer["rows"]} == {0}
