# SPDX-License-Identifier: MIT
"""No descriptors, a full disk, kill -9 at any moment, and a daemon that stands still."""
import contextlib
import errno
import itertools
import json
import os
import pathlib
import random
import resource
import signal
import subprocess
import threading
import time

import pytest

import live
import rig
from live import Faulter

EARLIER = b"an earlier recording\n"
SAVED = {"name": "s", "uid": os.geteuid(), "gid": os.getegid(), "access": "root",
         "spec": {"event": ["page-faults"], "period": 1, "all_cpus": True}, "state": "paused"}
RECORD = ["record", "-e", "page-faults", "--buffer", "256K"]


def save_a_paused_session(daemon, folder):
    daemon.stop()
    (folder / "sessions.json").write_text(json.dumps({"format": 1, "sessions": [SAVED]}))
    daemon.argv += ["--state-dir", folder]
    daemon.start()


def check_cut_recording(daemon, path):
    """It gives every whole line that is in it, and says that it is incomplete."""
    data = subprocess.run(["zstd", "-dcf", path], capture_output=True).stdout
    whole = rig.parse(data[:data.rfind(b"\n") + 1])
    run = daemon.dsctl("decode", path, check=False)
    assert run.returncode == 1 and b"is incomplete" in run.stderr, run.stderr
    records = rig.parse(run.stdout)
    assert rig.check_balance(records)["reason"] == "truncated"
    samples = rig.of_type(whole, "sample")
    assert rig.of_type(records, "sample")[:len(samples)] == samples
    return records


@contextlib.contextmanager
def descriptors_left(daemon, count):
    pid = daemon.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    free = (number for number in itertools.count() if number not in used)
    resource.prlimit(pid, resource.RLIMIT_NOFILE,
                     (next(itertools.islice(free, count, None)), limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("user", [rig.SELF, rig.NOBODY], ids=["root", "user"])
def test_a_daemon_without_descriptors_refuses_and_streams_on(daemon, user):
    faulter = Faulter(daemon, "thread", user=user)
    watcher = live.start(daemon, faulter, user=user, buffer="256K")
    held = live.holdings(daemon)
    for left in itertools.count():
        with daemon.connect(user) as connection:
            connection.call("session.status")
            with descriptors_left(daemon, left):
                faulter("touch 2")
                connection.call("session.flush", name="s")
                reply = connection.request("session.start", name="t", pid=faulter.pid,
                                           event="page-faults", buffer="16K")
        if "result" in reply:
            break
        assert os.strerror(errno.EMFILE) in reply["error"]["message"], left
        assert live.holdings(daemon) == held
    assert left > 2
    assert live.pages(live.stop(daemon, watcher, user=user)) == list(range(faulter.count))


def test_a_connection_that_gets_no_descriptor_is_told_so(daemon):
    with daemon.connect() as earlier:
        earlier.call("session.status")
        with descriptors_left(daemon, 0):
            for _ in range(3):
                run = daemon.dsctl("status", check=False)
                # The descriptor of a client that has just left may serve one more.
                assert run.returncode == 0 or b"raise its limit of open files" in run.stderr
            with contextlib.ExitStack() as stack:
                replies = [stack.enter_context(daemon.connect()).request("session.status")
                           for _ in range(3)]
            assert replies[-1]["error"]["data"]["reason"] == "quota"
            earlier.call("session.status")
    rig.wait_for(lambda: daemon.dsctl("status", check=False).returncode == 0, "room")


def test_a_client_without_descriptors_keeps_the_earlier_recording(daemon, scratch):
    path = scratch / "out"
    path.write_bytes(EARLIER)
    for limit in itertools.count(4):
        run = daemon.dsctl(*RECORD, "-o", path, "--", "true", check=False, preexec_fn=lambda:
                           resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)))
        if run.returncode == 0:
            break
        assert os.strerror(errno.EMFILE).encode() in run.stderr, limit
        assert path.read_bytes() == EARLIER
    assert limit > 4 and rig.check_balance(rig.parse(path.read_bytes()))["reason"] == "exited"


@pytest.fixture
def disk(scratch):
    """A folder on a file system of 256 KiB, which is mounted in a namespace of its own."""
    folder = scratch / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=256k none "$0" && echo && exec cat'
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script, folder],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("mounting a small file system needs CAP_SYS_ADMIN")
        yield pathlib.Path(f"/proc/{holder.pid}/root{folder}")


def fill(disk):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (disk / "filler").write_bytes(bytes(1 << 20))


@pytest.mark.parametrize("name", ["out", "out.zst"])
def test_a_disk_that_fills_up_leaves_a_recording_that_opens(daemon, disk, name):
    faulter = Faulter(daemon, "thread")
    client = daemon.spawn("dsctl", *RECORD, "-p", faulter.pid, "-o", disk / name,
                          stderr=subprocess.PIPE)
    rig.wait_for((disk / name).exists, "the recording")
    first = faulter("touch 5")
    rig.wait_for(lambda: faulter("touch 1000") and client.poll() is not None, "a full disk")
    assert client.returncode == 1 and b"No space left on device; make room" in client.stderr.read()
    assert set(first) <= set(live.pages(check_cut_recording(daemon, disk / name)))
    rig.wait_for(lambda: not daemon.call("session.status")["sessions"], "the session's end")


@pytest.mark.parametrize("name", ["out", "out.zst"])
@pytest.mark.parametrize("owner", [rig.SELF, rig.NOBODY], ids=["own", "anothers"])
def test_a_disk_that_is_full_keeps_the_earlier_recording(daemon, disk, name, owner):
    (disk / name).write_bytes(EARLIER)
    os.chown(disk / name, owner.uid, -1)
    fill(disk)
    run = daemon.dsctl(*RECORD, "-o", disk / name, "--", "no-such-command", check=False)
    assert run.returncode != 0 and (disk / name).read_bytes() == EARLIER
    if owner == rig.SELF:
        run = daemon.dsctl(*RECORD, "-o", disk / name, "--", "true", check=False)
        assert run.returncode == 1 and b"No space left on device" in run.stderr
        assert (disk / name).read_bytes() == EARLIER
    assert sorted(os.listdir(disk)) == ["filler", name]


def test_a_full_state_folder_is_told_and_keeps_the_old_file(daemon, disk):
    save_a_paused_session(daemon, disk)
    before = (disk / "sessions.json").read_bytes()
    fill(disk)
    status = daemon.call("session.set", name="s", period=9)
    assert status["spec"]["period"] == 9 and "No space left on device" in status["notices"][-1]
    assert "No space left on device" in daemon.log()
    assert (disk / "sessions.json").read_bytes() == before
    assert sorted(os.listdir(disk)) == ["filler", "sessions.json"]

    # Once there is room, what could not be saved is, at the latest when the daemon stops.
    (disk / "filler").unlink()
    daemon.stop()
    daemon.start()
    assert live.status(daemon)["spec"]["period"] == 9


def moments(seed, daemon, count):
    """Delays that spread over the start of a recording, however long that takes here."""
    dice, started = random.Random(seed), time.monotonic()
    daemon.dsctl(*RECORD, "--", "true")
    span = time.monotonic() - started
    return [dice.uniform(0, 1.5 * span) for _ in range(count)] + [None]


def children_named(word):
    """The live processes that have `word` in their command line."""
    found = []
    for path in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [path] if word.encode() in path.read_bytes() else []
    return found


@pytest.mark.parametrize("name", ["out", "out.zst"])
@pytest.mark.parametrize("victim", ["daemon", "client"])
def test_kill_9_at_any_moment(daemon, scratch, victim, name):
    path, truth = scratch / name, str(scratch / "truth")
    idle = live.holdings(daemon)
    for delay in moments(victim + name, daemon, 10):
        path.write_bytes(EARLIER)
        client = daemon.spawn("dsctl", *RECORD, "-o", path, "--", daemon.tools["faulter"], truth,
                              "thread", "run 200000", stderr=subprocess.PIPE)
        if delay is None:
            rig.wait_for(lambda: path.stat().st_size > 2000, "some samples")
        else:
            time.sleep(delay)

        if victim == "daemon":
            daemon.stop(signal.SIGKILL)
            assert client.wait(rig.TIMEOUT) == 1
            said = client.stderr.read()
            assert b"went away" in said or b"systemctl start dsd" in said, said
            daemon.start()
        else:
            client.kill()
            client.wait()
        rig.wait_for(lambda: not children_named(truth), "the command's end")
        rig.wait_for(lambda: not daemon.call("session.status")["sessions"], "the session's end")
        rig.wait_for(lambda: live.holdings(daemon) == idle, "the daemon to let go")
        if path.read_bytes() != EARLIER:
            check_cut_recording(daemon, path)


def test_kill_9_while_the_state_is_saved_loses_no_change_that_was_answered(daemon):
    dice = random.Random(1)
    save_a_paused_session(daemon, daemon.folder / "state")
    for _ in range(10):
        period = live.status(daemon)["spec"]["period"]
        killer = threading.Timer(dice.uniform(0, 0.02), daemon.process.kill)
        with daemon.connect() as connection, contextlib.suppress(ConnectionError):
            killer.start()
            while connection.request("session.set", name="s", period=period + 1):
                period += 1
        killer.join()
        daemon.stop(signal.SIGKILL)
        daemon.start()
        assert live.status(daemon)["spec"]["period"] in (period, period + 1)


def test_a_daemon_that_is_stopped_and_continued_loses_no_sample_and_no_request(daemon):
    faulter = Faulter(daemon, "thread")
    watcher = live.start(daemon, faulter)
    faulter("child")
    for number in range(4):
        with daemon.connect() as early:
            early.call("session.status")
            with live.frozen(daemon):
                faulter("each 20", "thread")
                late = daemon.spawn("dsctl", "flush", "s")
                early.socket.sendall(b'{"jsonrpc":"2.0","id":%d,"method":"daemon.dump"}\n' % number)
            assert early.read()["id"] == number and late.wait(rig.TIMEOUT) == 0
    records = live.stop(daemon, watcher)
    assert live.audit(records, faulter.truth()) == 0
    assert sorted(live.pages(records)) == list(range(faulter.count))
