# SPDX-License-Identifier: MIT
"""What each release has promised still holds, and what it stored opens. See tests/released."""
import json
import shutil

import pytest

import interface
import rig

RELEASES = sorted(path for path in (rig.SOURCE / "tests/released").iterdir() if path.is_dir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def includes(now, then):
    """Whether `now` is `then`, with at most more members."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(includes(now.get(key), then[key]) for key in then)
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(includes, now, then))
    return now == then


@each_release
def test_the_interface_has_only_grown(tools, scratch, release):
    current = set(interface.promises(tools, scratch))
    promised = (release / "interface.txt").read_text().splitlines()
    assert len(promised) > 500
    assert [promise for promise in promised if not interface.kept(promise, current)] == []


@each_release
@pytest.mark.parametrize("name", ["recording.jsonl", "recording.jsonl.zst", "made-up.jsonl"])
def test_a_recording_opens_whole(tools, release, name):
    stored = rig.parse((release / name.removesuffix(".zst")).read_bytes())
    run = tools.dsctl("decode", release / name)
    records = rig.parse(run.stdout)
    assert rig.check_balance(records) == stored[-1]
    for kind in "sample", "branch", "config", "task", "map", "lost", "state":
        assert includes(rig.of_type(records, kind), rig.of_type(stored, kind)), kind


@each_release
def test_a_ds_dump_opens_whole(tools, release):
    stored = rig.of_type(rig.parse((release / "model.jsonl").read_bytes()), "sample")
    records = rig.parse(tools.dsctl("decode", release / "model.dsdump").stdout)
    assert stored and includes(rig.of_type(records, "sample"), stored)


@each_release
def test_reports_keep_their_members(tools, release):
    for kind, stored in json.loads((release / "reports.json").read_text()).items():
        run = tools.dsctl("report", kind, "--json", release / "made-up.jsonl")
        assert includes(json.loads(run.stdout), stored), kind


@each_release
def test_the_config_is_valid(tools, release):
    run = interface.output(tools["dsd"], "--config", release / "dsd.conf", "--check-config")
    assert "with 3 sessions" in run


@each_release
def test_saved_sessions_come_back(daemon, release):
    """They are paused or in error, so nothing is sampled."""
    stored = json.loads((release / "sessions.json").read_text())["sessions"]
    daemon.stop()
    shutil.copy(release / "sessions.json", daemon.folder / "state")
    daemon.config.write_text("[daemon]\ngroup = 900\n")
    daemon.start()
    statuses = daemon.call("session.status")["sessions"]
    assert len(statuses) == len(stored) == 2
    for status, entry in zip(statuses, stored):
        assert status["name"].split("/")[-1] == entry["name"]
        assert includes(status, {key: entry[key] for key in ("uid", "spec", "state")})
        assert status.get("history", {}).get("keep_ns") == entry.get("keep_ns")
