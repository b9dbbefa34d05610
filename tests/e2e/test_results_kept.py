# SPDX-License-Identifier: MIT
"""dsctl's results are private, survive Ctrl-C, and say when they are incomplete or empty."""
import json
import os
import signal
import subprocess
import sys

import pytest

import exports
import live
import rig
import scripted

SAMPLE = {"gen": 1, "event": "loads", "pid": 5, "tid": 5, "ip": "0x10", "addr": "0x1000"}
RECORDING = exports.recording(*[SAMPLE] * 3)
*BODY, END = RECORDING.splitlines(keepends=True)


def samples_in(verb, text):
    if verb.startswith("decode"):
        return rig.check_balance(rig.parse(text))["delivered"]
    if verb.startswith("export"):
        return sum(exports.read_folded(text).values())
    return json.loads(text.splitlines()[-1])["samples"]


def mode_of(path):
    return path.stat().st_mode & 0o7777


@pytest.mark.parametrize("earlier", [None, 0o666])
@pytest.mark.parametrize("verb", ["decode -o out", "decode -o out.zst", "export perf -o out",
                                  "export pprof -o out", "export folded -o out",
                                  "export html -o out", "watch s -o out", "record -a -o out"])
def test_a_written_file_is_for_its_owner_alone(tools, scratch, verb, earlier):
    args = verb.split()
    out = scratch / args[-1]
    if earlier:
        out.touch()
        out.chmod(earlier)
    if args[0] in ("watch", "record"):
        with scripted.Scripted(scratch, scripted.stream(scripted.end())) as daemon:
            tools.dsctl("--socket", daemon.path, *args, cwd=scratch, umask=0)
    else:
        tools.dsctl(*args, input=RECORDING, cwd=scratch, umask=0)
    assert out.stat().st_size and mode_of(out) == 0o600


@pytest.mark.parametrize("verb", ["decode", "export html", "export pprof", "export perf"])
@pytest.mark.parametrize("source", ["run", "link", "-"])
def test_an_output_never_replaces_its_input(tools, scratch, verb, source):
    (scratch / "run").write_bytes(RECORDING)
    (scratch / "link").symlink_to("run")
    with (scratch / "run").open("rb") as stdin:
        run = tools.dsctl(*verb.split(), source, "-o", "run", cwd=scratch, stdin=stdin, check=False)
    assert run.returncode == 2 and b"would replace the input" in run.stderr
    assert (scratch / "run").read_bytes() == RECORDING


def test_a_file_that_is_written_in_place_becomes_private(tools, scratch):
    rig.OTHER.options()
    out = scratch / "closed" / "out"
    out.parent.mkdir(0o755)
    out.touch(0o644)
    os.chown(out, rig.OTHER.uid, -1)
    tools.dsctl("decode", "-o", out, input=RECORDING, user=rig.OTHER)
    assert samples_in("decode", out.read_bytes()) == 3 and mode_of(out) == 0o600


def test_samples_never_go_into_the_file_of_another_user(tools, scratch):
    rig.OTHER.options()
    out = scratch / "out"
    out.write_text("earlier")
    out.chmod(0o666)
    run = tools.dsctl("decode", "-o", out, input=RECORDING, user=rig.OTHER, check=False)
    assert run.returncode == 1 and b"belongs to another user" in run.stderr
    assert out.read_text() == "earlier"

    os.chown(out, rig.OTHER.uid, -1)
    tools.dsctl("decode", "-o", out, input=RECORDING)
    assert (out.stat().st_uid, mode_of(out)) == (0, 0o600)


READERS = ["decode -o out", "export folded - --weight samples -o out", "report data - --json",
           "top - --json"]


@pytest.mark.parametrize("verb, before, after, status", [
    *((verb, BODY, [END], 0) for verb in READERS),
    # perf may write nothing until it is interrupted itself.
    (READERS[2], [], [RECORDING], 0),
    (READERS[0], BODY, [], 1),
])
def test_an_interrupt_gives_the_result_so_far(tools, scratch, verb, before, after, status):
    with subprocess.Popen([tools["dsctl"], *verb.split()], cwd=scratch, bufsize=0,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as dsctl:
        dsctl.stdin.writelines(before)
        rig.wait_for(lambda: dsctl.poll() is not None or rig.catches(dsctl.pid, signal.SIGINT),
                     "dsctl to catch signals")
        dsctl.send_signal(signal.SIGINT)
        if after:
            dsctl.stdin.writelines(after)
            dsctl.stdin.close()
        result = dsctl.stdout.read() or (scratch / "out").read_bytes()
    assert (dsctl.returncode, samples_in(verb, result)) == (status, 3)


def test_an_interrupted_file_ends_as_truncated(tools, scratch):
    (scratch / "in").write_bytes(exports.recording(*[SAMPLE] * 30000))
    # Unread, the pipe holds decode back.
    with subprocess.Popen([tools["dsctl"], "decode", scratch / "in"], stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as dsctl:
        first = dsctl.stdout.readline()
        dsctl.send_signal(signal.SIGINT)
        end = rig.check_balance(rig.parse(first + dsctl.stdout.read()))
        assert b"interrupted" in dsctl.stderr.read()
    assert (dsctl.returncode, end["reason"]) == (1, "truncated") and 0 < end["delivered"] < 30000


@pytest.mark.parametrize("reason, status", [("overrun", 1), ("error", 1), ("quota", 1),
                                            ("truncated", 1), ("shutdown", 0)])
def test_every_verb_gives_one_status_for_an_end(tools, scratch, reason, status):
    answer = scripted.stream({"type": "sample", **SAMPLE}, scripted.end(reason, 1))
    for verb in READERS:
        run = tools.dsctl(*verb.split(), input=answer, cwd=scratch, check=False)
        assert run.returncode == status and (run.stderr or not status), verb
    for verb in ("record -a", "watch s", "report data --session s", "top s",
                 "export folded --session s"):
        with scripted.Scripted(scratch, answer) as daemon:
            run = tools.dsctl("--socket", daemon.path, *verb.split(), check=False)
        assert run.returncode == status and run.stderr, verb


ABSENT = "No sample so far has the field 'latency' or 'stack', which the filter reads"


@pytest.mark.parametrize("verb", READERS)
def test_a_filter_on_a_field_that_a_file_lacks_says_so(tools, scratch, verb):
    def run(where, data=RECORDING):
        return tools.dsctl(*verb.split(), "--where", where, input=data, cwd=scratch)

    told = run("latency > 9 or stack or pid == 6")
    assert told.stderr.decode().count(ABSENT) == 1
    if "--json" in verb:
        assert any(ABSENT in limit["text"] for limit in rig.parse(told.stdout)[-1]["limits"])
    only_the_last = exports.recording(*[SAMPLE] * 2000, {**SAMPLE, "latency": 1})
    for quiet in run("latency > 9", only_the_last), run("latency > 9", exports.recording()):
        assert b"has the field" not in quiet.stderr


@pytest.mark.parametrize("verb", ["record", "report data"])
def test_a_filter_on_a_field_that_a_session_lacks_says_so(daemon, verb):
    def stderr(where):
        return daemon.dsctl(*verb.split(), "-e", "page-faults", "-c", 1, "--where", where, "--",
                            "true").stderr.decode()

    assert stderr("latency > 9 or stack").count(ABSENT) == 1
    assert "has the field" not in stderr("addr == 1")


@pytest.mark.parametrize("where", ["latency > 9 or stack", "latency > 9 or stack or sym == none"])
def test_a_live_stream_says_so_before_its_end(daemon, where):
    dsctl = daemon.spawn("dsctl", "record", "-e", "page-faults", "-c", 1, "--where", where, "--",
                         sys.executable, "-c", "import mmap; pages = mmap.mmap(-1, 16 << 20);"
                         "pages[::4096] = bytes(4096); input()")
    notice = next(record for record in map(json.loads, dsctl.stdout) if "reason" in record)
    assert notice["type"] == "state" and "'latency' or 'stack'" in notice["reason"]
    dsctl.stdin.write(b"\n")
    dsctl.stdin.close()
    assert b"has the field" not in dsctl.stdout.read() and dsctl.wait(rig.TIMEOUT) == 0


@pytest.mark.parametrize("where", ["regs.r12 > 0", "regs.r12 > 0 or sym == none"])
def test_a_field_that_comes_late_is_not_called_absent(daemon, where):
    """As `container` does, in a history from before the first container."""
    faulter, where = live.Faulter(daemon), f"{live.OURS} and ({where})"
    daemon.dsctl("start", "s", "-p", faulter.pid, "-e", "page-faults", "-c", 1, "--keep", "1m")
    watch = daemon.spawn("dsctl", "watch", "s", "--where", where, bufsize=0)
    lines = [watch.stdout.readline()]
    faulter("touch 20000")
    while b"has the field" not in lines[-1]:
        lines.append(watch.stdout.readline())
        assert lines[-1]
    daemon.dsctl("set", "s", "--regs", "r12")
    faulter("touch 10")
    daemon.dsctl("pause", "s")
    history = daemon.dsctl("report", "code", "--session", "s", "--last", "1m", "--where", where)
    daemon.dsctl("stop", "s")
    stream = b"".join(lines) + watch.stdout.read()
    report = daemon.dsctl("report", "code", "-", input=stream)

    assert [(state["active"], state.get("duration_ns"))
            for state in rig.of_type(rig.parse(stream), "state")
            if "has the field" in state.get("reason", "")] == [(True, None), (False, 0)]
    for text in history.stderr, history.stdout, report.stdout:
        assert b"has the field" not in b" ".join(text.split())
    assert history.stdout.startswith(b"10 samples") and report.stdout.startswith(b"10 samples")
