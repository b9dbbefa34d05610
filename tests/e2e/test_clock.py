# SPDX-License-Identifier: MIT
"""Clock time, and --since and --until."""
import collections
import datetime
import json
import os
import random
import time

import pytest

import exports
import live
import rig
import schemas
from live import Faulter

S = 10**9
BERLIN = {**os.environ, "TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}


def at(text):
    return int(datetime.datetime.fromisoformat(text).timestamp()) * S


# The sample with the address N is taken N minutes later, so the one with 10 at midnight.
START = at("2026-02-28T23:50:00+01:00")


def minutes(*numbers):
    return [{"time": S + 60 * S * n, "addr": hex(n), "pid": 1, "tid": 1} for n in numbers]


def dated(*records, start=START):
    header, rest = exports.recording(*records).split(b"\n", 1)
    header = {**json.loads(header), "realtime_offset_ns": str(start - S)}
    return json.dumps(header).encode() + b"\n" + rest


def decode(tools, scratch, data, *args, **options):
    (scratch / "run").write_bytes(data)
    return tools.dsctl("decode", scratch / "run", *args, env=BERLIN, **options)


def taken(run):
    records = rig.parse(run.stdout)
    rig.check_balance(records)
    schemas.check_records(records)
    return [int(sample["addr"], 16) for sample in rig.of_type(records, "sample")]


@pytest.mark.parametrize("args, first, last, missing", [
    ("--since 23:55 --until 00:05", 5, 14, 0),
    ("--since 00:05", 15, 29, 0),
    ("--until 23:52:00.5", 0, 2, 0),
    ("--since 2026-03-01 --until 00:02", 10, 11, 0),
    ("--since 2026-02-28T23:00Z --until 2026-03-01T01:02+02:00", 10, 11, 0),
    (f"--since @{START // S + 60} --until +3m", 1, 2, 0),
    ("--since -5m", 25, 29, 0),
    ("--since -5m --until -2m", 25, 27, 0),
    ("--since 23:40 --until 23:52", 0, 1, 600),
    ("--since 00:18 --until 00:30", 28, 29, 660),
    ("--since 03:10 --until 03:15", 0, -1, 300),
])
def test_a_file_is_cut_to_the_window(tools, scratch, args, first, last, missing):
    run = decode(tools, scratch, dated(*minutes(*range(30))), *args.split())
    assert taken(run) == list(range(first, last + 1))
    assert round(rig.parse(run.stdout)[-1].get("missing_ns", 0) / S) == missing
    assert (b"from 2026-02-28 23:50:00 to 2026-03-01 00:19:00 CET" in run.stderr) == bool(missing)


def test_a_window_with_one_end_is_told_as_it_was_given(tools, scratch):
    for option, told in (("--since=03:10", "begins at 2026-03-01 03:10:00"),
                         ("--until=23:00", "ends at 2026-02-28 23:00:00")):
        run = decode(tools, scratch, dated(*minutes(0, 5)), option)
        assert f"missing: it {told}" in run.stderr.decode()


def test_a_time_of_day_is_found_in_a_long_file_and_across_the_change_to_summer_time(tools, scratch):
    data = dated(*minutes(*range(0, 1200, 60)), start=at("2026-03-29T00:00:00+01:00"))
    assert taken(decode(tools, scratch, data, "--since", "19:00")) == [1080, 1140]
    assert taken(decode(tools, scratch, data, "--since", "01:00", "--until", "04:00")) == [60, 120]


def test_a_pipe_is_cut_too_but_cannot_count_from_its_end(tools):
    pipe = {"input": dated(*minutes(*range(30))), "env": BERLIN}
    assert taken(tools.dsctl("decode", "--since", "00:01", "--until", "+13m", **pipe)) == [11, 12]
    run = tools.dsctl("decode", "--since", "-5m", check=False, **pipe)
    assert (run.returncode, run.stdout) == (2, b"") and b"save it to a file" in run.stderr


def test_a_clock_that_steps_dates_the_samples_after_it(tools, scratch):
    def step(minute, by):
        return {"type": "state", "state": "clock-step", "active": True,
                "time": S + 60 * S * minute - 1, "realtime_offset_ns": str(START - S + by * 60 * S)}

    data = dated(*minutes(0, 1), step(2, 60), *minutes(2, 3), step(4, -4), *minutes(4, 5, 6))
    assert taken(decode(tools, scratch, data, "--since", "00:53", "--until", "01:00")) == [3]
    assert taken(decode(tools, scratch, data, "--since", "23:51", "--until", "23:52")) == [1, 5]


def test_only_the_losses_pauses_and_configs_of_the_window_count(tools, scratch):
    def control(kind, minute, **members):
        return {"type": kind, "time": S + 60 * S * minute, **members}

    data = dated(*minutes(0), control("lost", 0, gen=1, stage="kernel", count=7),
                 control("config", 1, gen=2, events=[]), control("config", 2, gen=3, events=[]),
                 control("state", 2, state="paused", active=True),
                 control("state", 6, state="paused", active=False, duration_ns=240 * S),
                 *minutes(6), control("lost", 6, gen=3, stage="kernel", count=2),
                 control("config", 9, gen=4, events=[]), *minutes(9))
    records = rig.parse(decode(tools, scratch, data, "--since", "23:55", "--until", "23:58").stdout)
    end = rig.check_balance(records)
    assert (end["delivered"], end["filtered"], end["lost"]["kernel"]) == (1, 2, 2)
    assert [config["gen"] for config in rig.of_type(records, "config")] == [1, 3]
    assert [state["duration_ns"] for state in rig.of_type(records, "state")] == [60 * S]


@pytest.mark.parametrize("dated_loss", [False, True])
@pytest.mark.parametrize("since, until, exact", [
    ("23:50", "23:51", True), ("23:53", "23:55", False), ("23:59", "00:05", True)])
def test_a_loss_that_is_told_outside_the_window_may_reach_into_it(tools, scratch, dated_loss, since,
                                                                  until, exact):
    """CPU 0 loses all between the minutes 1 and 8, while CPU 1 goes on."""
    def on(cpu, *numbers):
        return [{**sample, "cpu": cpu} for sample in minutes(*numbers)]

    lost = {"type": "lost", "gen": 1, "cpu": 0, "stage": "kernel", "count": 7}
    middle = [*on(1, 2, 4, 6), {**lost, "time": S + 60 * S * 8}] if dated_loss else \
        [lost, *on(1, 2, 4, 6)]
    data = dated(*on(0, 0, 1), *middle, *on(0, 8, 9))
    records = rig.parse(decode(tools, scratch, data, "--since", since, "--until", until).stdout)
    schemas.check_records(records)
    end = rig.check_balance(records)
    assert (end["exact"], end["lost"]["kernel"]) == (exact, 0)
    assert len(rig.of_type(records, "lost")) == (not exact)


def test_a_window_of_a_history_within_a_loss_is_not_exact(daemon):
    faulter = Faulter(daemon)
    os.sched_setaffinity(faulter.pid, [min(os.sched_getaffinity(0))])
    daemon.dsctl("start", "s", "-p", faulter.pid, "-e", "page-faults", "-c", "1", "--buffer", "16K",
                 "--keep", "10m")
    with live.frozen(daemon):
        faulter("touch 2000")
        time.sleep(0.02)  # the offset between the clocks is exact to 10 ms
        since = time.time()
        time.sleep(0.02)
        faulter("touch 10")
    daemon.dsctl("flush", "s")
    faulter("touch 10")
    records = rig.parse(daemon.dsctl("watch", "s", "--since", f"@{since:.3f}").stdout)
    end = rig.check_balance(records)
    assert len(live.pages(records)) == 10
    assert not end["exact"] or end["lost"]["kernel"] >= 10


@pytest.mark.parametrize("args, status, message", [
    ("--since 03:10", 1, "does not say at what clock time"),
    ("--until 2026-03-01", 1, "does not say at what clock time"),
    ("--since 25:00", 2, "is not a time"),
    ("--since 5m", 2, "is not a time"),
    ("--since 2026-02-30", 2, "there is no"),
    ("--since 2026-03-29T02:30", 2, "there is no"),
    ("--since -1m --until -2m", 2, "the window is empty"),
])
def test_a_window_that_cannot_be_is_refused(tools, scratch, args, status, message):
    run = decode(tools, scratch, exports.recording(*minutes(0, 5)), *args.split(), check=False)
    assert (run.returncode, run.stdout) == (status, b"") and message in run.stderr.decode()


@pytest.mark.parametrize("clock", ["monotonic", "monotonic_raw", "realtime", None])
def test_a_perf_data_has_a_date_if_perf_wrote_one(tools, scratch, clock):
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    path, before = scratch / "perf.data", time.time_ns()
    exports.perf("record", "-e", "page-faults:u", "-c", "1", "--no-buildid-cache", "--no-bpf-event",
                 *(["-k", clock] if clock else []), "-o", path, "true")
    after = time.time_ns()
    records = rig.parse(tools.dsctl("decode", path, "--since", "-1h").stdout)
    times = [sample["time"] for sample in rig.of_type(records, "sample")]
    assert times and ("realtime_offset_ns" in records[0]) == bool(clock)
    if clock:
        assert before < times[0] + int(records[0]["realtime_offset_ns"]) < after
    else:
        assert b"-k monotonic" in tools.dsctl("decode", path, "--since", "3:10", check=False).stderr


def test_a_history_is_cut_to_the_window_and_says_what_it_lacks(daemon):
    def now():
        time.sleep(0.02)  # the offset between the clocks is exact to 10 ms
        moment = datetime.datetime.now(datetime.timezone.utc)
        time.sleep(0.02)
        return moment.strftime("%H:%M:%S.%f")

    def watch(*args):
        run = daemon.dsctl("watch", "s", *args, env={**os.environ, "TZ": "UTC"})
        records = rig.parse(run.stdout)
        schemas.check_records(records[:2] + records[-2:])
        return records, rig.check_balance(records), run.stderr

    faulter = Faulter(daemon)
    daemon.dsctl("start", "s", "-p", faulter.pid, "-e", "page-faults", "--keep", "10m")
    faulter("touch 10")
    daemon.dsctl("set", "s", "-g")
    since, inside, until = now(), faulter("touch 10"), now()
    daemon.dsctl("set", "s", "--regs", "r12")
    faulter("touch 10")

    records, end, _ = watch("--since", since, "--until", until)
    assert live.pages(records) == list(inside) and "missing_ns" not in end
    assert [config["gen"] for config in rig.of_type(records, "config")] == [2]
    assert live.pages(watch("--until", until)[0]) == list(range(20))

    records, end, stderr = watch("--since", "-1h")
    assert len(live.pages(records)) == 30 and b"of the window is missing" in stderr
    assert 3000 * S < end["missing_ns"] < 3600 * S
    report = json.loads(daemon.dsctl("report", "data", "--session", "s", "--json",
                                     "--since", "-2h", "--until", "-1h").stdout)
    assert report["samples"] == 0
    assert any("all of the window is missing" in limit["text"] for limit in report["limits"])
    assert daemon.refusal("session.watch", name="s", since=2, until="1.5")[0] == "invalid"


def test_reports_pages_and_profiles_have_the_date_if_the_input_has_one(tools):
    def outputs(data):
        return [tools.dsctl(*args, input=data, env=BERLIN).stdout for args in (
            ["report", "data"], ["report", "data", "--json"], ["export", "html"],
            ["export", "pprof"])]

    text, answer, page, profile = outputs(dated(*minutes(1, 3)))
    for shown in text, page:
        assert b"from 2026-02-28 23:51:00 to 23:53:00 CET" in shown
    assert json.loads(answer)["span"] == {"since_realtime_ns": str(START + 60 * S),
                                          "until_realtime_ns": str(START + 180 * S)}
    assert exports.Profile(profile).raw.time_nanos == START + 60 * S

    text, answer, page, profile = outputs(exports.recording(*minutes(1, 3)))
    assert b"1970" not in text and b'"when"' not in page and "span" not in json.loads(answer)
    assert not exports.Profile(profile).raw.time_nanos


def profiles(folder):
    return [exports.Profile(path.read_bytes()) for path in sorted(folder.glob("*.pb.gz"))]


def test_consecutive_profiles_of_a_file_add_up_to_it(tools, scratch):
    chance = random.Random(1)
    samples = [{"time": S + i * S // 10 + chance.randrange(S // 2), "pid": tid, "tid": tid,
                "event": "loads", "ip": hex(chance.randrange(9)), "latency": chance.randrange(999)}
               for i in [*range(70, 900), *range(2000, 2500)] if (tid := 1 + chance.randrange(2))]
    tasks = [{"type": "task", "change": "present", "pid": tid, "tid": tid, "comm": "a",
              "cgroup": f"/system.slice/{tid}.service"} for tid in (1, 2)]
    config = {"type": "config", "gen": 2, "events": [{"name": "loads", "period": 7}]}
    lost = {"type": "lost", "gen": 2, "stage": "kernel", "count": 5}
    (scratch / "run").write_bytes(dated(config, *tasks, *samples[:500], lost, *samples[500:]))
    tools.dsctl("export", "pprof", scratch / "run", "--every", "1m", "-o", scratch / "out")

    parts = profiles(scratch / "out")
    assert sorted(os.listdir(scratch / "out"))[1:] == [
        f"run-20260228T22{m}00.000Z-00000{n}.pb.gz" for n, m in ((2, 51), (3, 53), (4, 54))]
    assert [part.raw.time_nanos + part.raw.duration_nanos - START for part in parts[:3]] == \
        [60 * S, 120 * S, 240 * S]
    assert [part.text[part.raw.comment[0]].split(", ")[1] for part in parts] == \
        ["5 lost", "0 lost", "0 lost", "0 lost"]
    for value, weigh in {"samples": lambda _: 1, "loads": lambda _: 7,
                         "latency": lambda sample: 7 * sample["latency"]}.items():
        assert sum((part.sums(value, "unit") for part in parts), collections.Counter()) == {
            f"{tid}.service": sum(weigh(sample) for sample in samples if sample["tid"] == tid)
            for tid in (1, 2)}


def test_consecutive_live_profiles_come_unasked_and_add_up_to_the_stream(daemon):
    faulter, folder = Faulter(daemon, "thread"), daemon.folder / "out"
    watcher = live.start(daemon, faulter)
    export = daemon.spawn("dsctl", "export", "pprof", "--session", "s", "--every", "20ms",
                          "-o", folder)
    rig.wait_for(lambda: live.status(daemon)["watchers"] == 2, "the export")
    faulter("each 500")
    daemon.dsctl("flush", "s")
    produced = live.status(daemon)["produced"]
    rig.wait_for(lambda: sum(part.sums("samples", None)[None] for part in profiles(folder))
                 >= produced, "the profiles of an idle session")
    faulter("each 2000")
    stream = live.stop(daemon, watcher)
    assert export.wait(rig.TIMEOUT) == 0

    parts = profiles(folder)
    assert len(os.listdir(folder)) == len(parts) > 1
    assert sum(part.sums("page-faults", None)[None] for part in parts) == stream[-1]["delivered"]
    for part, following in zip(parts, parts[1:]):
        assert part.raw.time_nanos + part.raw.duration_nanos <= following.raw.time_nanos


@pytest.mark.parametrize("args, status, message", [
    ("html --every 1s -o out", 2, "is for pprof"),
    ("pprof --every 1s", 2, "-o FOLDER"),
    ("pprof --every 0 -o out", 2, "at least 10ms"),
    ("pprof --every 1s -o file", 1, "Not a directory"),
])
def test_every_needs_pprof_and_a_folder(tools, scratch, args, status, message):
    (scratch / "file").write_text("earlier")
    run = tools.dsctl("export", *args.split(), input=dated(), cwd=scratch, check=False)
    assert run.returncode == status and message in run.stderr.decode()
    assert os.listdir(scratch) == ["file"]
