# SPDX-License-Identifier: MIT
"""dsctl with the real daemon."""
import fcntl
import json
import os
import pathlib
import signal
import subprocess
import sys
import termios

import pytest

import live
import rig
import schemas

FAULTS = ["-e", "page-faults", "-c", "1"]
# Says the pids of a shell, its child and an orphan, and then waits.
FAMILY = ["sh", "-c", "sleep 600 & echo $$ $! $(sleep 600 >/dev/null & echo $!); wait"]
TOUCHER = """
import ctypes, mmap, sys
for line in sys.stdin:
    pages = mmap.mmap(-1, 4096 * int(line))
    pages[::4096] = bytes(int(line))
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    pages.close()
    print(start, flush=True)
"""


class Toucher:
    """A process that faults fresh pages in on request."""

    def __init__(self):
        self.process = subprocess.Popen([sys.executable, "-Sc", TOUCHER], stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, bufsize=0)
        self.pid = self.process.pid
        self.touch(1)

    def touch(self, count):
        self.process.stdin.write(b"%d\n" % count)
        start = int(self.process.stdout.readline())
        rig.wait_until_asleep(self.pid)
        return {hex(start + 4096 * page) for page in range(count)}


@pytest.fixture
def toucher():
    toucher = Toucher()
    with toucher.process:
        yield toucher


def addresses(records):
    return {record.get("addr") for record in records}


def alive(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def begun(client):
    """Waits for a client's header, and returns a function that gives all its records."""
    header = client.stdout.readline()
    assert header
    return lambda: rig.parse(header + client.stdout.read())


def record_family(daemon, **options):
    """A running `dsctl record`, and the pids of all that it has started."""
    client = daemon.spawn("dsctl", "record", *FAULTS, "--fields", "pid", "--", *FAMILY,
                          stderr=subprocess.PIPE, **options)
    while (line := client.stderr.readline()).startswith(b"dsctl:"):
        pass
    keeper = pathlib.Path(f"/proc/{client.pid}/task/{client.pid}/children").read_text()
    pids = [int(pid) for pid in line.split() + keeper.split()]
    assert len(pids) == 4 and all(map(alive, pids))
    return client, pids


def check_nothing_is_left(daemon, pids):
    rig.wait_for(lambda: not any(map(alive, pids)), "the command's end")
    rig.wait_for(lambda: not daemon.call("session.status")["sessions"], "the session's end")


@pytest.mark.parametrize("user", [rig.SELF, rig.NOBODY], ids=["self", "nobody"])
def test_record_samples_a_command_from_its_exec_on(daemon, user):
    run = daemon.dsctl("record", *FAULTS, "--", "echo", "hello", user=user)
    records = rig.parse(run.stdout)
    schemas.check_records(records)
    assert rig.check_balance(records)["reason"] == "exited"
    assert {sample["comm"] for sample in rig.of_type(records, "sample")} == {"echo"}
    assert b"hello\n" in run.stderr


def test_the_default_event_is_named(daemon):
    run = daemon.dsctl("record", "true")
    assert rig.parse(run.stdout)[1]["events"][0]["name"].encode() in run.stderr


@pytest.mark.parametrize("script, status", [("exit 3", 3), ("kill -TERM $$", 143), ("cat", 0)])
def test_record_exits_with_the_commands_status(daemon, script, status):
    run = daemon.dsctl("record", *FAULTS, "sh", "-c", script, check=False, input=b"")
    assert run.returncode == status
    rig.check_balance(rig.parse(run.stdout))


def test_the_command_inherits_nothing_of_dsctl(daemon, scratch):
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    for command in ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]:
        run = daemon.dsctl("record", "-o", scratch / "out", "--", *command, preexec_fn=ignore)
        assert run.stdout == subprocess.check_output(command, preexec_fn=ignore)


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.zst"])
def test_a_recording_replaces_the_earlier_one_and_decodes(daemon, scratch, name):
    (scratch / name).write_text("earlier")
    run = daemon.dsctl("record", *FAULTS, "-o", scratch / name, "--", "echo", "hello")
    records = rig.parse(subprocess.check_output(["zstd", "-dcf", scratch / name]))
    assert run.stdout == b"hello\n"
    assert b"wrote %d samples" % rig.check_balance(records)["delivered"] in run.stderr
    assert (scratch / name).read_bytes().startswith(b"{") != name.endswith(".zst")
    decoded = rig.parse(daemon.dsctl("decode", scratch / name).stdout)
    assert rig.of_type(decoded, "sample") == rig.of_type(records, "sample")


def test_maps_have_build_ids(daemon):
    program = os.path.realpath("/bin/true")
    records = rig.parse(daemon.dsctl("record", *FAULTS, program).stdout)
    notes = subprocess.check_output(["readelf", "-n", program], text=True)
    ids = {one.get("build_id") for one in rig.of_type(records, "map") if one["path"] == program}
    assert ids == {notes.split("Build ID: ")[1].split()[0]}


@pytest.mark.parametrize("args, statuses, message", [
    (["-e", "no-such-event", "--", "touch", "ran"], (1, 2), b"no-such-event"),
    (["--", "no-such-program"], (127,), b"cannot run no-such-program: not found"),
    (["--", "./old"], (126,), b"cannot run ./old: Permission denied"),
])
def test_a_failed_start_leaves_the_earlier_recording(daemon, scratch, args, statuses, message):
    (scratch / "old").write_text("earlier")
    run = daemon.dsctl("record", "-o", "old", *args, check=False, cwd=scratch)
    assert run.returncode in statuses and message in run.stderr
    assert (scratch / "old").read_text() == "earlier"
    assert sorted(os.listdir(scratch)) == ["d0", "old"]


def test_a_refusal_exits_1(daemon):
    run = daemon.dsctl("record", "-a", *FAULTS, check=False, user=rig.NOBODY)
    assert (run.returncode, run.stdout) == (1, b"") and b"group" in run.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_stream_with_its_end(daemon, how):
    client, pids = record_family(daemon, preexec_fn=lambda: signal.signal(how, signal.SIG_DFL))
    client.send_signal(how)
    assert rig.check_balance(rig.parse(client.stdout.read()))["reason"] == "stopped"
    assert client.wait(rig.TIMEOUT) == 0 and not any(map(alive, pids))
    check_nothing_is_left(daemon, pids)


def test_ctrl_c_lets_the_command_clean_up(daemon):
    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    # A shell misses a signal that comes just before it blocks in `read`.
    script = "trap 'sleep 0.1; exit 9' INT; echo ready; while :; do sleep 0.05; done"
    keyboard, terminal = os.openpty()
    client = daemon.spawn("dsctl", "record", *FAULTS, "--", "sh", "-c", script, stdin=terminal,
                          stderr=subprocess.PIPE, start_new_session=True, preexec_fn=take_terminal)
    assert b"ready\n" in iter(client.stderr.readline, b"")
    os.write(keyboard, b"\x03")
    rig.check_balance(rig.parse(client.stdout.read()))
    assert client.wait(rig.TIMEOUT) == 9
    os.close(keyboard)
    os.close(terminal)


def test_a_closed_pipe_ends_everything_quietly(daemon):
    client, pids = record_family(daemon)
    client.stdout.close()
    assert client.wait(rig.TIMEOUT) == 0 and client.stderr.read() == b""
    check_nothing_is_left(daemon, pids)


def test_a_killed_client_leaves_nothing(daemon):
    client, pids = record_family(daemon)
    client.kill()
    check_nothing_is_left(daemon, pids)


def test_a_command_that_ignores_sigterm_is_killed(daemon):
    run = daemon.dsctl("record", *FAULTS, "--duration", "100ms", "--", "sleep", "600",
                       preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN))
    assert rig.check_balance(rig.parse(run.stdout))["reason"] == "duration"


def test_what_a_finished_command_started_is_left_alone(daemon, scratch):
    run = daemon.dsctl("record", "-o", scratch / "out", "sh", "-c",
                       "sleep 600 >/dev/null 2>&1 & echo $!")
    assert alive(int(run.stdout))
    os.kill(int(run.stdout), signal.SIGKILL)


def test_a_client_whose_daemon_died_says_so(daemon):
    client, pids = record_family(daemon)
    daemon.stop(signal.SIGKILL)
    client.stdout.read()
    assert client.wait(rig.TIMEOUT) == 1 and b"the daemon went away" in client.stderr.read()
    assert not any(map(alive, pids))


def test_a_compressed_recording_is_readable_while_it_grows(daemon, scratch, toucher):
    def so_far():
        return subprocess.run(["zstd", "-dc", path], capture_output=True).stdout.decode()

    path = scratch / "run.zst"
    client = daemon.spawn("dsctl", "record", *FAULTS, "-p", toucher.pid, "-o", path)
    rig.wait_for(path.exists, "the recording")
    pages = toucher.touch(3)
    rig.wait_for(lambda: f'"addr":"{max(pages)}"' in so_far(), "the samples")
    client.kill()
    client.wait()
    run = daemon.dsctl("decode", path, check=False)
    assert pages <= addresses(rig.parse(run.stdout))
    assert rig.parse(run.stdout)[-1]["reason"] == "truncated"


def test_fail_on_loss(daemon, toucher):
    client = daemon.spawn("dsctl", "record", *FAULTS, "-p", toucher.pid, "--buffer", "4K",
                          "--fail-on-loss", stderr=subprocess.PIPE)
    records = begun(client)
    with live.frozen(daemon):
        toucher.touch(5000)
    client.send_signal(signal.SIGINT)
    lost = rig.check_balance(records())["lost"]["kernel"]
    assert lost and client.wait(rig.TIMEOUT) == 1
    assert b"(kernel: %d)" % lost in client.stderr.read()


def test_a_named_session_from_start_to_stop(daemon, toucher):
    def ask(*args):
        return json.loads(daemon.dsctl(*args, "--json").stdout)

    started = daemon.dsctl("start", "s", *FAULTS, "-p", toucher.pid, "--keep", "1m").stdout
    assert started.startswith(b"s: running, generation 1: page-faults every 1, on ")
    watcher = daemon.spawn("dsctl", "watch", "s", "--fields", "gen,addr", stderr=subprocess.PIPE)
    records = begun(watcher)
    pages = toucher.touch(10)
    assert ask("flush", "s")["produced"] >= 10
    assert pages <= addresses(rig.parse(daemon.dsctl("watch", "s", "--last", "1m").stdout))

    assert ask("pause", "s")["state"] == "paused"
    assert ask("resume", "s")["state"] == "running"
    changed = ask("set", "s", "-c", "5")
    assert changed["events"][0]["period"] == 5
    schemas.check_result("session.status", ask("status", "s"))
    schemas.check_result("daemon.dump", ask("dump"))

    title, row = daemon.dsctl().stdout.decode().splitlines()
    assert title.split()[:4] == ["NAME", "STATE", "SOURCE", "WATCHERS"]
    assert row.split()[:4] == ["s", "running", "perf", "1"]
    assert b"Event:  page-faults every 5" in daemon.dsctl("status", "s").stdout
    assert b"sample_period=5" in daemon.dsctl("dump").stdout

    assert daemon.dsctl("stop", "s").stdout.startswith(b"s: stopped; ")
    seen = records()
    assert rig.check_balance(seen)["reason"] == "stopped" and pages <= addresses(seen)
    assert rig.of_type(seen, "config")[-1]["gen"] == changed["gen"]
    assert watcher.wait(rig.TIMEOUT) == 0 and b"sampling is paused" in watcher.stderr.read()
    assert daemon.dsctl("stop", "s", check=False).returncode == 1
    assert daemon.dsctl("status").stdout.startswith(b"No sessions.")


def test_set_on_a_paused_session_does_not_answer_with_the_old_period(daemon, toucher):
    daemon.dsctl("start", "s", "-e", "page-faults", "-c", 77, "-p", toucher.pid)
    daemon.dsctl("pause", "s")
    assert daemon.dsctl("set", "s", "-c", 5).stdout == \
        b"s: stored; it takes effect when the session resumes (it is now: paused)\n"
    assert b"every 5," in daemon.dsctl("resume", "s").stdout


def test_ctrl_c_in_watch_leaves_the_session_running(daemon, toucher):
    daemon.dsctl("start", "s", *FAULTS, "-p", toucher.pid)
    watcher = daemon.spawn("dsctl", "watch", "s")
    records = begun(watcher)
    pages = toucher.touch(10)
    watcher.send_signal(signal.SIGINT)
    seen = records()
    assert rig.check_balance(seen)["reason"] == "stopped" and pages <= addresses(seen)
    assert watcher.wait(rig.TIMEOUT) == 0
    assert daemon.call("session.status")["sessions"][0]["state"] == "running"


def test_events(daemon):
    everything = json.loads(daemon.dsctl("events", "--json").stdout)
    assert everything == daemon.call("daemon.events")
    text = daemon.dsctl("events").stdout.decode()
    assert all(event["name"] in text for event in everything["events"])
    assert b"cpu-clock" not in daemon.dsctl("events", "FAULT").stdout
    assert daemon.dsctl("events", "no-such-word", check=False).returncode == 1


def test_doctor_gives_the_daemons_checks(daemon):
    report = json.loads(daemon.dsctl("doctor", "--json", user=rig.NOBODY).stdout)
    theirs = daemon.call("daemon.info", user=rig.NOBODY)["checks"]
    assert report["checks"][0]["ok"] and report["checks"][1:] == theirs
    text = " ".join(daemon.dsctl("doctor", user=rig.NOBODY).stdout.decode().split())
    for check in theirs:
        assert all(check.get(key, "") in text for key in ("title", "detail", "remedy"))
    assert "has run on an emulated PMU only" in text


def folded_total(run):
    return sum(int(line.split()[-1]) for line in run.stdout.splitlines())


def test_consumers_read_a_history_and_its_recording_alike(daemon, scratch, toucher):
    daemon.dsctl("start", "s", *FAULTS, "-p", toucher.pid, "--keep", "1m")
    pages = sorted(toucher.touch(10))
    daemon.dsctl("flush", "s")
    daemon.dsctl("watch", "s", "--last", "1m", "-o", scratch / "run")
    whole = (scratch / "run").read_bytes()
    where = f"addr >= {pages[0]} and addr <= {pages[-1]}"
    export = ["export", "folded", "-o", "-", "--where", where]

    assert folded_total(daemon.dsctl(*export, "--session", "s", "--last", "1m")) == 10
    assert folded_total(daemon.dsctl(*export, scratch / "run")) == 10
    cut = daemon.dsctl(*export, input=whole[:-20], check=False)
    assert (cut.returncode, folded_total(cut)) == (1, 10) and b"incomplete" in cut.stderr
    assert daemon.dsctl(*export, scratch / "run", "--session", "s", check=False).returncode == 2


def test_consumers_run_a_command(daemon):
    run = daemon.dsctl("export", "folded", "-o", "-", *FAULTS, "--", "sh", "-c", "echo hi; exit 3",
                       check=False)
    assert run.returncode == 3 and b"hi\n" in run.stderr and folded_total(run) > 10
