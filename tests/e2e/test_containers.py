# SPDX-License-Identifier: MIT
"""Clients in containers, and the names of a container's code outside it."""
import collections
import json
import os
import pathlib
import re
import shutil
import subprocess
import time

import pytest

import exports
import live
import rig
import schemas
from container import Container, unshare

FAULTS = ("-e", "page-faults:u", "-c", "1")
STAND_INS = 1 << 22


def ids(records):
    return {record[key] for record in records for key in ("pid", "tid", "ppid", "ptid")
            if key in record}


def parsed(run):
    records = rig.parse(run.stdout)
    rig.check_balance(records)
    schemas.check_records([record for record in records if record["type"] != "sample"][:200])
    return records


def test_a_command_is_recorded_under_its_own_pid(daemon):
    run = Container(daemon, rig.NOBODY).dsctl(
        "record", *FAULTS, "--symbols", "--", "sh", "-c",
        f"echo $$; exec {daemon.tools['wordcount']} >/dev/null")
    (pid,) = map(int, re.findall(rb"^\d+$", run.stderr, re.M))
    records = parsed(run)

    assert records[0]["access"] == "user" and records[0]["request"]["pid"] == [pid]
    assert all(number < 20 or number >= STAND_INS for number in ids(records))
    names = collections.Counter((sample["pid"], sample["comm"], sample.get("sym"))
                                for sample in rig.of_type(records, "sample"))
    assert names[pid, "wordcount", "read_chunk"] == 8192
    assert not {"cgroup", "unit", "container"} & set().union(*records)


def test_doctor_says_why_a_container_is_told_no_cgroups(daemon):
    checks = json.loads(Container(daemon, rig.NOBODY).dsctl("doctor", "--json").stdout)["checks"]
    (check,) = (check for check in checks if check["id"] == "units")
    assert not check["ok"] and "outside the container" in check["remedy"]


def test_a_task_that_is_gone_before_its_pid_is_read_gets_an_id_that_no_other_has(daemon):
    box = Container(daemon, rig.NOBODY)
    shell = box.spawn("sh", "-c", "echo $$; read _; /bin/true; /bin/true; echo; read _")
    pid = int(shell.stdout.readline())
    box.dsctl("start", "s", *FAULTS, "-p", pid, "--keep", "1m")
    with live.frozen(daemon):
        shell.stdin.write(b"\n")
        shell.stdout.readline()
    run = box.dsctl("watch", "s", "--last", "1m")
    records = parsed(run)

    # The history tells of the shell only if it took a fault of its own.
    assert ids(records) - {pid} == {STAND_INS, STAND_INS + 1} and b"ids from 4194304" in run.stderr
    assert {sample["pid"] for sample in rig.of_type(records, "sample")
            if sample.get("dso", "").endswith("/true")} == {STAND_INS, STAND_INS + 1}


def test_nothing_outside_is_seen_or_named(start_daemon):
    daemon = start_daemon(f"[session outside]\npid = {os.getpid()}\nevent = cpu-clock\n")
    theirs = live.Faulter(daemon, user=rig.NOBODY)
    daemon.call("session.start", rig.NOBODY, name="twin", pid=theirs.pid, event="page-faults")
    box, other = Container(daemon, rig.NOBODY), Container(daemon, rig.NOBODY)
    other.dsctl("start", "neighbour", *FAULTS, "-p", 1)
    faulter = box.spawn("sh", "-c", f"echo $$; exec {daemon.tools['faulter']} {daemon.folder}/t")
    pid = int(faulter.stdout.readline())

    def order(command):
        faulter.stdin.write(f"{command}\n".encode())
        faulter.stdout.readline()

    order("thread")
    with box.connect() as connection:
        assert connection.call("session.status") == {"sessions": []}
        for name in "twin", "outside", "neighbour":
            replies = [connection.request(method, name=name)["error"] for method in (
                "session.status", "session.watch", "session.stop")]
            assert {reply["data"]["reason"] for reply in replies} == {"not-found"}
            connection.call("session.start", name=name, pid=pid, event="page-faults", keep=60)
        refusals = [connection.request("session.record", event="page-faults", **params)["error"]
                    for params in ({"pid": theirs.pid}, {"command": theirs.pid}, {"all_cpus": True},
                                   {"cgroup": "/"}, {"pid": pid, "where": 'unit == "a"'})]
        assert [refusal["data"]["reason"] for refusal in refusals] == \
            ["not-found"] * 2 + ["denied"] * 3
        connection.call("session.set", name="twin", pid=pid, period=1, stack=True)
        order("child")
        order("each 50")
        answers = [connection.call(method) for method in ("daemon.dump", "daemon.info")]
    records = parsed(box.dsctl("watch", "twin", "--last", "1m"))
    child = int(box.spawn("cat", f"/proc/{pid}/task/{pid}/children").stdout.read())

    assert len(live.pages(records)) == 100 and ids(records) == {pid, pid + 1, child}
    for status in answers[0]["sessions"]:
        assert status["target"] == f"pid {pid}"
        assert ids(status["counters"] + status["trackers"]) == {pid, pid + 1}
    assert not {"pid", "uid", "group", "usage"} & set(answers[1])
    assert not re.search(rf"nobody|\b65534\b|\b{rig.GROUP}\b|{daemon.folder}/state",
                         json.dumps([answers, refusals, records[0]]))
    assert b"yes  Sample your own processes" in box.dsctl("doctor").stdout

    # Outside, the user has their own session of that name, and root sees all three.
    assert live.status(daemon, "twin", rig.NOBODY)["target"] == f"pid {theirs.pid}"
    inside = f"nobody@{os.stat(f'/proc/{box.init}/ns/pid').st_ino}/twin"
    assert live.status(daemon, inside)["target"] == f"pid {pid}"
    assert b"owner's pid namespace" in daemon.dsctl("watch", inside, "--last", "1m").stderr


def test_capabilities_that_the_client_lacks_keep_it_out(daemon):
    box = Container(daemon, rig.NOBODY)
    box.enter += ["setpriv", "--bounding-set=-sys_ptrace"]
    assert b"process 1 holds capabilities" in box.dsctl("start", "s", "-p", 1, check=False).stderr
    assert parsed(box.dsctl("record", *FAULTS, "--", "true"))[-1]["delivered"]


def test_root_in_a_pid_namespace_alone_stays_root(daemon):
    live.start(daemon, live.Faulter(daemon))
    inside = ["unshare", "--pid", "--fork", "--mount-proc", daemon.tools["dsctl"], "--socket",
              daemon.socket]
    if subprocess.run([*inside[:4], "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a pid namespace")
    records = parsed(exports.run(*inside, "record", *FAULTS, "--", "true"))
    assert records[0]["access"] == "root" and ids(records) == set(records[0]["request"]["pid"])
    assert max(ids(records)) < 10
    assert b"dsd's pid namespace" in exports.run(*inside, "watch", "s", "--duration", "1ms").stderr


# Each puts the folder `image` at /mnt, for the container alone.
MOUNTS = {"bind": "mount --bind 'an image' /mnt",
          "overlay": 'mount -t overlay none -o "lowerdir=$PWD/empty:$PWD/an image" /mnt'}


@pytest.mark.parametrize("known_by", ["build-id", "inode"])
@pytest.mark.parametrize("mount", sorted(MOUNTS))
def test_the_code_of_a_container_that_is_gone_is_named_from_its_image(daemon, scratch, mount,
                                                                      known_by):
    """Of a process that is older than the session, the kernel tells no build id."""
    for folder in "empty", "an image":
        (scratch / folder).mkdir()
    shutil.copy(daemon.tools["faulter"], scratch / "an image" / "server")
    prefix = [*unshare(rig.OTHER), "sh", "-c"]
    if subprocess.run([*prefix, MOUNTS[mount]], cwd=scratch, **rig.OTHER.options()).returncode:
        pytest.skip(f"a user may not make a {mount} mount here")
    script = f"echo; read _; exec \"$@\" '{MOUNTS[mount]} && exec /mnt/server truth'".replace(
        "'an image'", "an\\ image")
    server = subprocess.Popen(["sh", "-c", script, "sh", *prefix], cwd=scratch, bufsize=0,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE, **rig.OTHER.options())
    daemon.children.append(server)
    server.stdout.readline()
    pid = server.pid
    if known_by == "inode":
        server.stdin.write(b"\ntouch 0\n")
        server.stdout.readline()
        pid = int(pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text())
    daemon.dsctl("start", "s", *FAULTS, "-p", pid, "--keep", "1m")

    def names(user):
        run = daemon.dsctl("watch", "root/s", "--last", "1m", "--symbols", "--where", live.OURS,
                           user=user)
        return [sample.get("sym") for sample in rig.parse(run.stdout)
                if live.page_of(sample) is not None]

    server.stdin.write(b"touch 10\n" if known_by == "inode" else b"\ntouch 10\n")
    server.stdout.readline()
    alive = names(rig.ROOT)
    assert len(alive) == 10 and all(alive)
    server.stdin.close()
    server.wait(rig.TIMEOUT)
    assert names(rig.ROOT) == names(rig.MEMBER) == alive

    (scratch / "an image").chmod(0o700)  # as Docker's folder is
    run = daemon.dsctl("report", "code", "--session", "root/s", "--last", "1m", user=rig.MEMBER)
    assert b"no permission to read those; run as root" in b" ".join(run.stdout.split())

    other = "wordcount" if known_by == "build-id" else "faulter"  # an inode proves no content
    shutil.copy(daemon.tools[other], scratch / "an image" / "server")
    assert names(rig.ROOT) == [None] * 10


def test_a_file_is_also_found_in_another_container_of_the_image(daemon, scratch):
    def start(command):
        return subprocess.Popen(
            [*unshare(rig.ROOT), "sh", "-c",
             f"mount -t tmpfs none /mnt && cp {daemon.tools['wordcount']} /mnt && {command}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def named():
        run = daemon.dsctl("decode", scratch / "run", "--where", 'sym == "read_chunk"')
        return rig.parse(run.stdout)[-1]["delivered"]

    with start(f"{daemon.tools['dsctl']} --socket {daemon.socket} record {' '.join(FAULTS)} "
               f"-o {scratch}/run -- /mnt/wordcount") as first:
        first.communicate(timeout=rig.TIMEOUT)
    assert named() == 0
    with start("echo; read _") as second:
        second.stdout.readline()
        assert named() == 8192


MANY_MOUNTS = """
import ctypes, mmap, os, sys
deep = os.path.join("/mnt", *["x" * 250] * 15).encode()
mount = ctypes.CDLL(None).mount
assert mount(b"none", b"/mnt", b"tmpfs", 0, None) == 0
os.makedirs(deep)
for _ in range(300):
    assert mount(b"none", deep, b"tmpfs", 0, None) == 0
print(flush=True)
sys.stdin.readline()
for _ in range(2000):
    with open(os.memfd_create("code"), "wb") as file:
        file.truncate(4096)
        mmap.mmap(file.fileno(), 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC).read(1)
print(flush=True)
sys.stdin.readline()
"""


def test_a_megabyte_of_mounts_is_not_read_for_each_mapping(daemon):
    def bytes_read():
        return int(pathlib.Path(f"/proc/{daemon.process.pid}/io").read_text().split()[1])

    box = Container(daemon, rig.NOBODY)
    program = box.spawn("/usr/bin/python3", "-c", MANY_MOUNTS)
    assert program.stdout.readline()
    pid = int(pathlib.Path(f"/proc/{program.pid}/task/{program.pid}/children").read_text())
    daemon.dsctl("start", "s", *FAULTS, "-p", pid, "--keep", "1m")
    before, began = bytes_read(), time.monotonic()
    program.stdin.write(b"\n")
    assert program.stdout.readline()
    daemon.dsctl("flush", "s")
    # 4 MB at once and 10 MB a second; a read may take twice the megabyte that is the limit.
    assert 0 < bytes_read() - before < 10e6 * (1 + time.monotonic() - began)


def test_a_start_reads_the_counters_once_however_many_ids_it_has_to_look_up(daemon):
    def reads():
        text = pathlib.Path(f"/proc/{daemon.process.pid}/io").read_text()
        return int(re.search(r"syscr: (\d+)", text)[1])

    threads, events = 140, [f"cpu-clock/name=e{i}/u" for i in range(6)]
    box = Container(daemon, rig.NOBODY)
    faulter = box.spawn("sh", "-c", f"echo $$; exec {daemon.tools['faulter']} {daemon.folder}/t")
    pid = int(faulter.stdout.readline())
    for _ in range(threads - 1):
        faulter.stdin.write(b"thread\n")
        faulter.stdout.readline()

    with box.connect() as connection:
        began, before = time.monotonic(), reads()
        connection.call("session.start", name="s", pid=pid, event=events)
        per_thread = (reads() - before) / threads
        # Each tick of a tenth of a second may read them too, and /proc takes a few for a thread.
        rounds = 3 + 10 * (time.monotonic() - began)
    assert per_thread < 40 + rounds * len(events) * os.cpu_count()
