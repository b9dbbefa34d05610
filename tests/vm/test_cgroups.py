# SPDX-License-Identifier: MIT
"""The cgroups of samples, against a workload whose addresses say where it was."""

import collections
import json
import re
import subprocess

import pytest

import protocol
from live_rig import BASE, CPU1, OURS, PAGE, Rig, until

FAULTS = {"event": "page-faults:u", "period": 1}
VIEW = {"where": OURS, "fields": "addr,tid,cgroup,unit,container"}
RECORD = f"dsctl record -e page-faults:u -c 1 --where '{OURS}' --fields addr,cgroup,unit"
TRACEFS = "/sys/kernel/tracing"
ID = "0123456789abcdef" * 4


@pytest.fixture(scope="module")
def machine(boot_shared, build):
    programs = [build / "dsd", build / "dsctl", build / "tests/vm/cgroup_workload", "socat", "perf"]
    guest = boot_shared(programs=programs, slub_debug=False,
                        args="nopti rcupdate.rcu_expedited=1 cgroup_disable=pressure")
    guest.run(f"mount -t tracefs none {TRACEFS} && mount -o remount,favordynmods /sys/fs/cgroup")
    return Rig(guest)


@pytest.fixture
def rig(machine):
    yield machine
    machine.daemon.signal(18)
    machine.clean_up()


def wide(rig, **more):
    rig.call("start", name="s", **FAULTS, **more)
    return rig.watch(**VIEW)


def finish(rig, stream):
    rig.call("stop", name="s")
    assert not any(stream.finish()["lost"].values())
    return stream.records()


def truth(sample):
    number = (int(sample["addr"], 16) - BASE) // PAGE
    return f"/t.slice/{'u2.service/' * (number > 65000)}u{number}.service"


def verdicts(records):
    """How many samples have the right cgroup, and how many none. A wrong one fails."""
    found = collections.Counter()
    for sample in protocol.of_type(records, "sample"):
        if "cgroup" in sample:
            assert re.sub(r"/u0+(?=\d)", "/u", sample["cgroup"]) == truth(sample)
            assert sample["unit"] == sample["cgroup"].split("/")[2]
        found["right" if "cgroup" in sample else "absent"] += 1
    return found


def stopped(rig, command):
    """All that the command starts is gone before the daemon reads of it."""
    pid = rig.daemon.pid
    rig.guest.run(f"kill -STOP {pid}; {command}; status=$?; kill -CONT {pid}; exit $status")


def test_the_root_id_of_a_kernel_without_controllers_is_not_believed(rig):
    """It must come first: perf gives other ids only once a controller has been enabled."""
    stream = wide(rig)
    stopped(rig, "cgroup_workload short 10 stay")
    assert verdicts(finish(rig, stream))["right"] >= 6
    rig.guest.write("/sys/fs/cgroup/cgroup.subtree_control", "+pids")


def test_a_thousand_short_processes_live_and_in_the_history(rig):
    assert "sees tasks enter cgroups" in rig.guest.run("dsctl doctor", check=False).stdout
    rig.guest.write("/sys/fs/cgroup/cgroup.subtree_control", "+pids")
    stream = wide(rig, keep=600)
    stopped(rig, "cgroup_workload short 100 vanish")
    rig.guest.run("cgroup_workload short 900 stay")
    rig.call("flush", name="s")
    past = rig.watch(last=600, **VIEW)
    past.finish()
    records = finish(rig, stream)
    assert verdicts(records) == verdicts(past.records()) == {"right": 1000}

    # The task records alone say the same.
    homes = {}
    for record in records:
        if record["type"] == "task":
            homes[record["tid"]] = record.get("cgroup")
        elif record["type"] == "sample":
            assert homes[record["tid"]] == record["cgroup"]


def test_the_processes_of_a_command(rig):
    records = protocol.parse(rig.guest.run(f"{RECORD} -- cgroup_workload short 50 vanish").stdout)
    assert verdicts(records) == {"right": 50}
    forks = [task for task in protocol.of_type(records, "task") if task["change"] == "fork"]
    assert [task["unit"] for task in forks[:6]] == [
        f"u{number}.service" for number in (0, 0, 0, 103, 104, 104)]


def test_threads_move_with_their_process_or_alone(rig):
    stream = wide(rig)
    job = rig.guest.start("mkfifo /tmp/go; exec cgroup_workload threads <>/tmp/go")
    rig.jobs.append(job)
    for done in range(1, 5):
        until(lambda: len(stream.of_type("sample")) == 3 * done, "a round")
        rig.guest.run("echo >/tmp/go")
    job.wait()
    records = finish(rig, stream)
    assert verdicts(records) == {"right": 12}
    assert len({sample["cgroup"] for sample in protocol.of_type(records, "sample")[-3:]}) == 3


def test_a_user_sees_a_move_that_another_orders_and_odd_names_stay_text(rig):
    odd = '/a "b"\\\t\x1b[2J\x07 (deleted)'
    paths = [f"{odd}/docker/{ID}", "/machine.slice/machine-a\\x2db.scope/payload"]
    job = rig.guest.start("mkfifo /tmp/turn; while read n; do cgroup_workload touch $n; done "
                          "<>/tmp/turn", "alice")
    rig.jobs.append(job)
    rig.guest.wait_for("test -p /tmp/turn")
    rig.call("start", "alice", name="s", pid=job.pid, **FAULTS)
    stream = rig.watch(user="alice", **VIEW)
    for count, path in enumerate(paths, 1):
        rig.guest.run(["sh", "-c", f'mkdir -p "$0"; echo {job.pid} >"$0/cgroup.procs"; '
                       "echo 1 >/tmp/turn", "/sys/fs/cgroup" + path])
        until(lambda: len(stream.of_type("sample")) == count, "the sample")
    assert [(sample["cgroup"], sample.get("unit"), sample["container"])
            for sample in stream.of_type("sample")] == [
        (paths[0], None, ID), (paths[1], "machine-a\\x2db.scope", "a-b")]
    assert not re.search("[\x00-\x09\x0b-\x1f]", stream.job.stdout())


def test_moves_that_were_missed_leave_no_wrong_cgroup(rig):
    stream = wide(rig)
    stopped(rig, "taskset 1 cgroup_workload units 400")
    rig.call("flush", name="s")
    until(lambda: verdicts(stream.records())["absent"], "the loss")

    # A CPU loses its events while it is offline.
    rig.guest.run(f"echo 0 >{CPU1}; echo 1 >{CPU1}")
    until(lambda: len(stream.of_type("config")) > 1, "the CPU")
    before = verdicts(stream.records())
    rig.guest.run("sleep 0.2")  # dsd looks for such CPUs in a drain, but not in every one
    rig.call("flush", name="s")
    rig.guest.run("taskset 2 cgroup_workload short 10 stay")
    until(lambda: sum((verdicts(stream.records()) - before).values()) == 10, "the samples")
    assert verdicts(stream.records()) - before == {"right": 10}


def test_a_perf_data_has_the_cgroups_that_perf_reports(rig, build, tmp_path):
    rig.guest.run("perf record -q -N -B --no-bpf-event --all-cgroups -e page-faults:u -c 1 -d "
                  "-o /tmp/perf.data -- cgroup_workload short 20 stay")
    rig.guest.get("/tmp/perf.data", tmp_path / "perf.data")

    def output(*argv):
        return subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    assert verdicts(protocol.parse(output(build / "dsctl", "decode", "perf.data", "--where", OURS,
                                          "--fields", "addr,cgroup,unit"))) == {"right": 20}
    ours = json.loads(output(build / "dsctl", "report", "processes", "perf.data", "--by", "cgroup",
                             "--json"))["processes"]
    theirs = re.findall(r"^ *[\d.]+% +(\d+) +(/\S*)", output(
        "perf", "report", "--stdio", "-n", "--sort", "cgroup", "-i", "perf.data"), re.MULTILINE)
    assert len(ours) > 7
    assert {row["cgroup"]: row["samples"] for row in ours} == {path: int(n) for n, path in theirs}


def test_without_tracefs_software_events_still_tell(rig):
    rig.daemon.stop()
    rig.guest.run(f"umount {TRACEFS}")
    rig.start_daemon()
    assert "software events" in rig.guest.run("dsctl doctor", check=False).stdout
    stream = wide(rig)
    stopped(rig, "cgroup_workload short 50 stay")
    stopped(rig, "cgroup_workload short 10 vanish")
    found = verdicts(finish(rig, stream))
    assert found["right"] >= 52 and found["right"] + found["absent"] == 60
