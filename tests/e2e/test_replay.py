# SPDX-License-Identifier: MIT
"""A capture through the daemon and its socket gives what `dsctl decode` gives."""
import pytest

import rig
import schemas

KERNEL = 1 << 63


def replay(path, name="capture", more=""):
    return f"[session {name}]\nsource = replay\nfile = {path}\n{more}"


def samples(lines):
    return [line for line in lines.splitlines()
            if line.startswith((b'{"type":"sample"', b'{"type":"branch"'))]


@pytest.fixture
def memory_capture(captures, tools):
    """The first capture with PEBS load latencies."""
    for path in sorted(captures.glob("*.data"), key=lambda path: path.stat().st_size):
        decoded = tools.dsctl("decode", path).stdout
        if decoded.count(b'"latency":') > 10 and b'"addr":"0xffff' in decoded:
            return path, rig.parse(decoded)
    raise AssertionError("no capture has memory samples")


def test_every_capture_replays_as_it_decodes(start_daemon, tools, captures):
    paths = sorted(captures.glob("**/*.data"))
    assert len(paths) >= 41
    daemon = start_daemon("".join(replay(path, f"c{i}") for i, path in enumerate(paths)))
    for i, path in enumerate(paths):
        replayed = daemon.dsctl("watch", f"c{i}").stdout
        assert samples(replayed) == samples(tools.dsctl("decode", path).stdout), path
        end = rig.parse(replayed.splitlines()[-1])[0]
        assert (end["reason"], end["delivered"]) == ("finished", len(samples(replayed)))


def test_a_member_gets_pebs_samples_without_kernel_addresses(start_daemon, memory_capture):
    path, decoded = memory_capture
    daemon = start_daemon(replay(path))
    assert daemon.refusal("session.watch", user=rig.NOBODY, name="capture")[0] == "denied"
    with daemon.stream("session.watch", user=rig.MEMBER, name="capture") as stream:
        records = stream.read_all()
    schemas.check_records(records)
    assert records[0]["source"] == "replay" and rig.check_balance(records)["filtered"] == 0

    for ours, whole in zip(rig.of_type(records, "sample"), rig.of_type(decoded, "sample"),
                           strict=True):
        assert (ours.get("latency"), ours["mem"]) == (whole.get("latency"), whole["mem"])
        for key in "addr", "ip":
            shown = key in whole and int(whole[key], 16) < KERNEL
            assert ours.get(key) == (whole[key] if shown else None)


def test_a_replay_waits_for_its_slowest_watcher(start_daemon, tools, captures):
    path = max(captures.glob("*.data"), key=lambda path: len(tools.dsctl("decode", path).stdout))
    daemon = start_daemon("queue-size = 64K\n" + replay(path))
    assert daemon.call("session.status")["sessions"][0]["state"] == "waiting"
    with daemon.stream("session.watch", name="capture") as stream:
        rig.wait_for(lambda: daemon.call("session.status")["sessions"][0]["produced"], "a start")
        assert samples(stream.file.read()) == samples(tools.dsctl("decode", path).stdout)
    reason, message = daemon.refusal("session.watch", name="capture")
    assert reason == "not-found" and "plays once" in message


def test_without_wait_it_plays_at_once(start_daemon, memory_capture):
    path, decoded = memory_capture
    daemon = start_daemon(replay(path, more="wait = no"))
    rig.wait_for(lambda: daemon.call("session.status")["sessions"][0]["state"] == "ended", "it")
    assert daemon.call("session.status")["sessions"][0]["produced"] == decoded[-1]["produced"]


def test_a_truncated_capture_gives_all_before_the_cut(start_daemon, tools, captures, scratch):
    path = max(captures.glob("*.data"), key=lambda path: path.stat().st_size)
    cut = scratch / "cut.data"
    cut.write_bytes(path.read_bytes()[:path.stat().st_size * 3 // 4])
    run = start_daemon(replay(cut)).dsctl("watch", "capture", check=False)
    assert run.returncode == 1 and b"cut.data" in run.stderr
    assert rig.check_balance(rig.parse(run.stdout))["reason"] == "truncated"
    assert samples(run.stdout) == samples(tools.dsctl("decode", cut, check=False).stdout) != []


def test_a_recording_replays(start_daemon, daemon, tools, scratch):
    recording = scratch / "own.jsonl.zst"
    daemon.dsctl("record", "-o", recording, "--", tools["pages"], "spread", 2, 1, 100)
    replayed = start_daemon(replay(recording)).dsctl("watch", "capture").stdout
    assert samples(replayed) == samples(tools.dsctl("decode", recording).stdout)
    assert rig.check_balance(rig.parse(replayed))["delivered"] > 400


def test_a_file_that_cannot_be_played_is_an_error_of_its_session(start_daemon, scratch):
    (scratch / "junk").write_text("no capture at all\n")
    daemon = start_daemon(replay(scratch / "absent", "absent") + replay(scratch / "junk", "junk"))
    for name in "absent", "junk":
        (status,) = daemon.call("session.status", name=name)["sessions"]
        assert status["state"] == "error" and str(scratch / name) in status["reason"]
        assert status["reason"] in daemon.refusal("session.watch", name=name)[1]
    assert daemon.refusal("session.start", name="x", source="replay")[0] == "denied"
