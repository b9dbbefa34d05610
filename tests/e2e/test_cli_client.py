# SPDX-License-Identifier: MIT
"""dsctl without a daemon, and against a scripted one."""
import base64
import json
import os
import re
import resource
import socket
import subprocess
import time

import pytest

import exports
import rig
import scripted
from scripted import CONFIG, HEADER, Scripted, end, lines, stream

SAMPLE = {"type": "sample", "gen": 1, "pid": 5, "tid": 5, "addr": "0x1000"}
NASTY = "a\x1b[2J\nb\u009b"
ESCAPED = rb"a\x1b[2J\x0ab"


@pytest.fixture
def ask(tools, scratch):
    """Runs dsctl against a scripted answer. The run also has the `request` that dsctl made."""
    def run(answer, *args, piece=1 << 30, **options):
        with Scripted(scratch, answer, piece) as daemon:
            done = tools.dsctl("--socket", daemon.path, *args, check=False, **options)
        done.request = daemon.request
        return done
    return run


@pytest.mark.parametrize("args, message", [
    ("recrod", "did you mean 'record'"),
    ("record --durtion 1 -- true", "did you mean --duration"),
    ("record --dur 1 -- true", "option --dur"),
    ("record", "nothing to sample"),
    ("record --", "no command follows"),
    ("record -c", "--period needs a value"),
    ("record -c 1 -F 1 -- true", "contradict"),
    ("record --duration 0 -- true", "more than 0"),
    ("record --duration soon -- true", "soon"),
    ("record --fields adr -- true", "addr"),
    ("record --where latency> -- true", "column"),
    ("record -o x --ds-dump x -a", "different files"),
    ("watch", "usage: dsctl watch NAME"),
    ("watch a b", "unexpected argument 'b'"),
    ("watch a -e cycles", "no option -e"),
    ("watch a --last 1 --duration 1", "give one"),
    ("watch a --last 1 --since -1m", "--last T is short for --since -T"),
    ("diff data --session a", "diff has no option --session"),
    ("start a --keep long", "--keep"),
    ("set a", "nothing to change"),
])
def test_bad_usage_exits_2_before_any_daemon_is_needed(tools, scratch, args, message):
    run = tools.dsctl("--socket", scratch / "none", *args.split(), check=False, cwd=scratch)
    assert (run.returncode, run.stdout) == (2, b"")
    assert run.stderr.startswith(b"dsctl: ") and message in run.stderr.decode()
    assert not os.listdir(scratch)


def test_times_are_read_as_journalctl_takes_them_and_as_reports_print_them(tools):
    header, rest = exports.recording({"time": 1, "pid": 1, "tid": 1}).split(b"\n", 1)
    data = json.dumps({**json.loads(header), "realtime_offset_ns": "1"}).encode() + b"\n" + rest

    def since(text, zone="UTC"):
        run = tools.dsctl("decode", "--since", text, input=data, env={**os.environ, "TZ": zone},
                          check=False)
        return run.stdout and int(rig.parse(run.stdout)[0]["window"]["since_realtime_ns"]) // 10**9

    for text, back, step in (("now", 0, 1), ("5 minutes ago", 300, 1), ("2d ago", 172800, 1),
                             ("today", 0, 86400), ("yesterday", 86400, 86400)):
        before, got, after = int(time.time()), since(text), int(time.time())
        assert before - before % step <= got + back <= after and got % step == 0, text
    berlin, repeated = "CET-1CEST,M3.5.0,M10.5.0/3", "2026-10-25 02:30:00"
    assert since(f"{repeated} CEST", berlin) == since("2026-10-25T00:30Z") > 0
    assert since(f"{repeated} CET", berlin) == since("2026-10-25T01:30Z")
    assert not since("2026-01-25 02:30 CEST", berlin) and not since("long ago")


def test_every_verb_has_help_and_the_manual_has_the_options(tools):
    overview = tools.dsctl("help").stdout.decode()
    verbs = re.findall(r"^  ([a-z]+)  ", overview, re.M)
    manual = (rig.SOURCE / "docs/dsctl.md").read_text()
    assert {"record", "watch", "set", "doctor"} <= set(verbs)
    for verb in verbs:
        text = tools.dsctl("help", verb).stdout.decode()
        assert text.startswith(f"Usage: dsctl {verb} ")
        assert tools.dsctl(verb, "--help").stdout.decode() == text
        assert re.search(f"`(dsctl )?{verb}", manual)
        if verb in ("record", "watch", "start"):
            for option in set(re.findall(r"--[a-z-]+", text)) - {"--help", "--version"}:
                assert option in manual


@pytest.mark.parametrize("stale", [False, True])
def test_a_missing_daemon_is_named_and_nothing_happens(tools, scratch, stale):
    path, old = scratch / "sock", scratch / "old"
    old.write_text("earlier")
    if stale:
        with socket.socket(socket.AF_UNIX) as left:
            left.bind(str(path))
    for args in [], ["stop", "a"], ["record", "-o", old, "--", "touch", scratch / "ran"]:
        run = tools.dsctl(*args, check=False, env={**os.environ, "DSD_SOCKET": str(path)})
        assert run.returncode == 1
        assert str(path) in run.stderr.decode() and b"systemctl start dsd" in run.stderr
    assert old.read_text() == "earlier" and set(os.listdir(scratch)) <= {"old", "sock"}


def test_doctor_helps_without_a_daemon(tools, scratch):
    run = tools.dsctl("--socket", scratch / "none", "doctor", "--json", check=False)
    checks = {check["id"]: check for check in json.loads(run.stdout)["checks"]}
    assert run.returncode == 1 and not checks["daemon"]["ok"]
    assert "systemctl start dsd" in checks["daemon"]["remedy"]
    with open("/proc/sys/kernel/perf_event_paranoid") as paranoid:
        assert f"is {paranoid.read().strip()}," in checks["paranoid"]["detail"]
    assert any(check["ok"] and "page-faults" in check["detail"] for check in checks.values())
    text = tools.dsctl("--socket", scratch / "none", "doctor", check=False).stdout.decode()
    assert "has run on an emulated PMU only" in text


def test_doctor_notices_another_version(ask):
    run = ask(scripted.result({"version": "0.0.1", "checks": []}), "doctor")
    assert run.returncode == 0 and b"the daemon is 0.0.1" in run.stdout


def test_flags_become_parameters(ask):
    run = ask(stream(end()), "record", "-gc100", "-e", "a", "--event=b", "-p", "1,2", "--fields",
              "addr", "--where", "cpu == 1", "--duration", "1.5")
    assert run.request["method"] == "session.record"
    assert run.request["params"] == {
        "stack": True, "period": 100, "event": ["a", "b"], "pid": [1, 2], "fields": "addr",
        "where": "cpu == 1", "duration": "1500ms", "call_graph": "dwarf,16384"}


@pytest.mark.parametrize("piece, count", [(1, 20), (4099, 30000), (1 << 30, 30000)])
def test_lines_pass_unchanged_however_they_arrive(ask, piece, count):
    records = [{"type": "novel", "x": [1]}, *[SAMPLE] * count, end(delivered=count)]
    run = ask(stream(*records), "watch", "s", piece=piece)
    assert (run.returncode, run.stderr) == (0, b"")
    assert run.stdout == lines(HEADER, CONFIG, *records)


@pytest.mark.parametrize("name", ["cut.jsonl", "cut.jsonl.zst"])
def test_a_stream_that_breaks_off_keeps_its_whole_lines(ask, tools, scratch, name):
    run = ask(stream(SAMPLE) + b'{"type":"sam', "watch", "s", "-o", scratch / name)
    assert run.returncode == 1 and b"daemon went away" in run.stderr
    kept = subprocess.check_output(["zstd", "-dcf", scratch / name])
    assert kept == lines(HEADER, CONFIG, SAMPLE)


def test_no_line_leaves_the_earlier_recording(ask, scratch):
    (scratch / "old").write_text("earlier")
    assert ask(lines(scripted.BEGIN), "watch", "s", "-o", scratch / "old").returncode == 1
    assert (scratch / "old").read_text() == "earlier" and os.listdir(scratch) == ["old"]


@pytest.mark.parametrize("name", ["old", "old.zst"])
def test_no_room_for_the_header_leaves_the_earlier_recording(ask, scratch, name):
    (scratch / name).write_text("earlier")
    run = ask(stream(end()), "watch", "s", "-o", scratch / name,
              preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)))
    assert run.returncode == 1 and b"File too large; make room" in run.stderr
    assert (scratch / name).read_text() == "earlier" and os.listdir(scratch) == [name]


def test_a_full_disk_is_a_clear_error(ask):
    run = ask(stream(end()), "watch", "s", "-o", "/dev/full")
    assert run.returncode == 1
    assert b"cannot write to /dev/full: No space left on device" in run.stderr


def test_a_recording_goes_through_a_link_and_keeps_its_mode(ask, scratch):
    (scratch / "file").touch(0o600)
    (scratch / "link").symlink_to("file")
    assert ask(stream(end()), "watch", "s", "-o", scratch / "link").returncode == 0
    assert (scratch / "link").is_symlink() and (scratch / "file").stat().st_mode & 0o777 == 0o600
    assert (scratch / "file").read_bytes() == lines(HEADER, CONFIG, end())


@pytest.mark.parametrize("lost, last, told", [
    ({"stage": "kernel", "count": 3}, end(kernel=6), b"lost 6 of 6 samples (kernel: 6)"),
    ({"stage": "hardware", "possible": True}, end(exact=False), b"may have been lost"),
])
def test_loss_is_told_and_fails_only_on_request(ask, lost, last, told):
    answer = stream(*[{"type": "lost", "gen": 1, **lost}] * 2, last)
    run = ask(answer, "watch", "s")
    assert run.returncode == 0 and told in run.stderr and run.stderr.count(b"losing") == 1
    assert ask(answer, "watch", "s", "--fail-on-loss").returncode == 1
    assert ask(stream(end()), "watch", "s", "--fail-on-loss").returncode == 0


def test_the_advice_on_loss_fits_the_command(ask, scratch):
    def advice(*args, header=HEADER, config=CONFIG):
        lost = {"type": "lost", "gen": 1, "stage": "client", "count": 3}
        answer = stream(lost, end(client=3)).replace(lines(HEADER, CONFIG), lines(header, config))
        return ask(answer, *args).stderr.decode().split("too slowly; try ")[1].split("\n")[0]

    assert advice("watch", "s") == "-o FILE, --fields or a longer period (-c)"
    assert advice("watch", "s", "-o", scratch / "out") == "--fields or a longer period (-c)"
    assert advice("export", "folded", "--session", "s").startswith("recording to a file first")
    assert "dwarf,SIZE" in advice("watch", "s",
                                  header={**HEADER, "request": {"call_graph": "dwarf,16384"}})
    assert "(-F)" in advice("watch", "s",
                            config={**CONFIG, "events": [{"name": "cpu-clock", "frequency": 9}]})


@pytest.mark.parametrize("reason, status, told", [
    ("exited", 0, False), ("duration", 0, False), ("novel", 0, False), ("shutdown", 0, True),
    ("detached", 0, True), ("overrun", 1, True), ("error", 1, True), ("truncated", 1, True)])
def test_the_reason_of_the_end_sets_the_status(ask, reason, status, told):
    run = ask(stream(end(reason)), "watch", "s")
    assert (run.returncode, bool(run.stderr)) == (status, told)


def test_notices_are_told_once_and_escaped(ask):
    config = {**CONFIG, "notices": [NASTY]}
    state = {"type": "state", "state": "throttled", "active": True, "reason": "too fast"}
    told = ask(stream(config, state, config, state, end()), "watch", "s").stderr.splitlines()
    assert told[0].startswith(b"dsctl: " + ESCAPED) and told[1:] == [b"dsctl: throttled: too fast"]


@pytest.mark.parametrize("args", ["status", "status s", "dump", "events", "doctor", "pause s"])
def test_tables_escape_users_text(ask, args):
    event = {"name": NASTY, "kind": NASTY, "description": NASTY, "reason": NASTY}
    status = {"name": NASTY, "owner": NASTY, "target": NASTY, "events": [event], "notices": [NASTY],
              "spec": {"cgroup": NASTY}, "counters": [{"event": NASTY, "cgroup": NASTY}]}
    run = ask(scripted.result({
        **status, "sessions": [status], "events": [event, {**event, "available": True}],
        "checks": [{"title": NASTY, "detail": NASTY, "remedy": NASTY}]}), *args.split())
    assert run.returncode == 0 and ESCAPED in run.stdout
    assert not re.search("[\x1b\x9b]|^b", run.stdout.decode(), re.M)


@pytest.mark.parametrize("answer, status, message", [
    (scripted.refusal("quota", "too many " + NASTY), 1, b"too many " + ESCAPED),
    (scripted.refusal("invalid", "bad name"), 2, b"bad name"),
    (b"HTTP/1.1 400 Bad Request\r\n", 1, b"is that dsd's socket"),
    (b"", 1, b"went away before it answered"),
])
def test_refusals_and_strange_answers(ask, answer, status, message):
    run = ask(answer, "status")
    assert (run.returncode, run.stdout) == (status, b"") and message in run.stderr


def test_a_line_without_end_is_refused(ask):
    run = ask(stream() + b"x" * (4 << 20), "watch", "s")
    assert run.returncode == 1 and b"a line of more than" in run.stderr


def test_raw_records_join_into_the_ds_dump(ask, scratch):
    raw = [{"type": "raw", "data": base64.b64encode(data).decode()} for data in (b"ab", b"\0c")]
    run = ask(stream(raw[0], SAMPLE, raw[1], end(delivered=1)), "record", "-a", "--ds-dump",
              scratch / "dump")
    assert run.request["params"]["raw"] is True
    assert run.stdout == lines(HEADER, CONFIG, SAMPLE, end(delivered=1))
    assert (scratch / "dump").read_bytes() == b"ab\0c"
    assert (scratch / "dump").stat().st_mode & 0o777 == 0o600


def test_a_command_that_is_no_longer_sampled_runs_to_its_end(ask):
    run = ask(stream(end("detached")), "record", "--", "sh", "-c", "sleep 0.2; exit 7")
    assert run.returncode == 7


def test_a_shutdown_that_cuts_the_command_short_is_a_failure(ask):
    run = ask(stream(end("shutdown")), "record", "--", "sleep", "600")
    assert run.returncode == 1 and b"ending the command" in run.stderr
