# SPDX-License-Identifier: MIT
"""Programs with many mappings and many forks keep their names, for every watcher."""
import json
import os
import pathlib
import shutil
import subprocess

import pytest

import live
import rig
from faults import start_faulty
from mapper import COMMON, DATA, OWN, PAGE, Mapper, code_samples, is_code


def follow(records):
    """Reads a stream by the rules of release 0.1.0, and checks each sample's `dso` against that.

    Returns the workload's pages of code in each process, with their paths.
    """
    tables = {}
    for record in records:
        if record["type"] == "task" and record["change"] == "fork":
            tables[record["pid"]] = dict(tables[record["ppid"]])
        elif record["type"] == "task":
            tables.setdefault(record["pid"], {})
        elif record["type"] == "map" and is_code(record["start"]):
            for page in range(int(record["start"], 16), int(record["end"], 16), PAGE):
                tables[record["pid"]][page] = record["path"]
        elif record["type"] == "sample" and is_code(record["ip"]):
            assert tables[record["pid"]][int(record["ip"], 16)] == record["dso"]
    return {pid: {page: path for page, path in table.items() if path != "[unmapped]"}
            for pid, table in tables.items()}


def true_table(pid):
    lines = pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {int(line.split("-")[0], 16): line.split(None, 5)[5] for line in lines
            if is_code(line.split("-")[0])}


def start(daemon, mapper, user=rig.SELF, **spec):
    daemon.call("session.start", user, name="s", pid=mapper.pid, event="page-faults:u", **spec)


def test_a_burst_of_mappings_loses_no_name_while_the_daemon_cannot_run(daemon):
    if os.geteuid() != 0:
        pytest.skip("large rings need root")
    mapper = Mapper(daemon)
    start(daemon, mapper, buffer="4M")
    watcher = live.Watcher(daemon, "s", fields=["ip", "dso", "pid"])
    # With the tracepoints, a mapping takes up to 400 bytes of one CPU's ring.
    burst = min(2**25 // os.sysconf("SC_NPROCESSORS_CONF") // 400, 20_000)
    with live.frozen(daemon):
        mapper(f"code {burst}")
    records = live.stop(daemon, watcher)
    assert [sample.get("dso") for sample in code_samples(records)] == [COMMON] * burst
    assert not live.states(records, "notice")


def test_a_flood_of_mappings_leaves_others_their_names_and_makes_none_wrong(daemon, scratch):
    flooder, grows, forks, swaps, exits = mappers = [Mapper(daemon, "code 2") for _ in range(5)]
    for mapper in mappers:
        os.sched_setaffinity(mapper.pid, {min(os.sched_getaffinity(0))})
    daemon.call("session.start", name="s", pid=[mapper.pid for mapper in mappers],
                event="page-faults:u")
    watcher = live.Watcher(daemon, "s")
    with live.frozen(daemon):
        exits("run 1")
        flooder("flood 100000")  # over 8 MiB of records, so that the rest are lost
        grows("code 50")
        forks("workers 1", "wake 1")
        swaps("swap 1", "run 1")
        exits("swap 1", "run 1")
        exits.process.stdin.close()
        exits.process.wait()
    daemon.call("session.flush", name="s")
    worker, = forks.workers()
    forks("wake 1")
    swaps("run 1")
    records = live.stop(daemon, watcher)
    (scratch / "r.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    decoded = rig.parse(daemon.dsctl("decode", scratch / "r.jsonl").stdout)

    def names(stream, pid):
        return [(sample.get("comm"), sample.get("dso")) for sample in code_samples(stream)
                if sample["pid"] == pid]

    assert "were lost" in live.states(records, "notice")[0]["reason"]
    for stream in records, decoded:
        assert names(stream, grows.pid) == [("mapper", COMMON)] * 50
        assert names(stream, worker) == [(None, COMMON), (None, OWN),
                                         ("mapper", COMMON), ("mapper", OWN)]
        assert names(stream, swaps.pid) == [(None, None), ("swapped", OWN)]
        assert names(stream, exits.pid) == [("mapper", COMMON), (None, None)]


def test_mappings_that_merge_stay_objects_of_their_own(daemon, scratch):
    daemon.dsctl("record", "-e", "page-faults:u", "-c", 1, "-o", scratch / "r.jsonl", "--",
                 daemon.tools["mapper"], "merged", 300, stdin=subprocess.DEVNULL)
    run = daemon.dsctl("decode", "--fields", "addr,object", scratch / "r.jsonl")
    named = {int(sample["addr"], 16): sample["object"]
             for sample in rig.of_type(rig.parse(run.stdout), "sample")}
    for page in range(DATA - 300 * PAGE, DATA, PAGE):
        assert named[page].split("+")[0] == f"[anon:{page:#x}]"


def test_forks_of_a_large_process_keep_their_names(daemon):
    mapper = Mapper(daemon, "apart 20000", "code 10")
    start(daemon, mapper)
    watcher = live.Watcher(daemon, "s", fields=["ip", "dso"])
    mapper("forks 110")
    records = live.stop(daemon, watcher)
    assert [sample.get("dso") for sample in code_samples(records)] == [COMMON, OWN] * 110
    assert len(rig.of_type(records, "map")) < 20000 + 10 * 110


@pytest.fixture
def server(daemon):
    """A session on a process with 3,000 mappings and 20 workers, and its first watcher."""
    mapper = Mapper(daemon, "code 3000")
    start(daemon, mapper, keep=600)
    first = live.Watcher(daemon, "s")
    mapper("workers 20", "code 5")
    daemon.call("session.flush", name="s")
    return mapper, first


def test_a_late_watcher_learns_of_each_worker_as_it_needs_to(daemon, server):
    mapper, first = server
    idle = live.Watcher(daemon, "s")
    daemon.call("session.stop", stream=idle.connection.result["stream"])
    late, other_view = live.Watcher(daemon, "s"), live.Watcher(daemon, "s", where="pid > 0")
    mapper("wake 2")
    daemon.call("session.stop", name="s")

    assert len(rig.of_type(idle.finish(), "map")) < 3000 + 20 * 20
    for watcher in first, late, other_view:
        records = watcher.finish()
        tables = follow(records)
        assert records[-1]["reason"] == "stopped"
        assert [sample["dso"] for sample in code_samples(records)][-80:] == [COMMON, OWN] * 40
        assert all(tables[pid] == true_table(pid) for pid in mapper.workers())
        assert len(rig.of_type(records, "map")) < 3000 + 20 * 20


def test_a_history_keeps_the_workers_as_forks(daemon, server):
    mapper, _ = server
    mapper("wake 1")
    records = live.Watcher(daemon, "s", last=600).finish()
    tables = follow(records)
    assert [sample["dso"] for sample in code_samples(records)][-40:] == [COMMON, OWN] * 20
    assert all(tables[pid] == true_table(pid) for pid in mapper.workers())
    assert len(rig.of_type(records, "map")) < 3000 + 20 * 20


def test_a_large_process_outlasts_its_place_in_the_history(daemon):
    mapper = Mapper(daemon, "code 3000")
    start(daemon, mapper, keep=1)
    mapper("code 1")
    daemon.call("session.flush", name="s")
    rig.wait_for(lambda: not live.status(daemon)["history"]["bytes"], "the history to run out")

    def sampled():
        mapper("code 1")
        records = live.Watcher(daemon, "s", last=1).finish()
        return code_samples(records) and records

    assert follow(rig.wait_for(sampled, "a sample"))[mapper.pid] == true_table(mapper.pid)


def test_perf_names_the_samples_of_workers_that_were_forked_earlier(daemon, scratch):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    mapper = Mapper(daemon)
    start(daemon, mapper, keep=600)
    mapper("apart 1", "code 300", "workers 3", "wake 1")
    records = live.Watcher(daemon, "s", last=600).finish()
    assert any(task["change"] == "fork" and "time" not in task
               for task in rig.of_type(records, "task"))
    (scratch / "r.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    daemon.dsctl("export", "perf", "-o", scratch / "perf.data", scratch / "r.jsonl")
    script = subprocess.check_output(["perf", "script", "-f", "-F", "ip,dso", "-i",
                                      scratch / "perf.data"], text=True, stderr=subprocess.DEVNULL)
    names = [line.split(None, 1)[1][1:-1] for line in script.splitlines()
             if is_code(line.split()[0])]
    assert names == [COMMON] * 300 + [COMMON, OWN] * 3


def test_processes_that_were_forked_before_the_session_share_their_tables(daemon):
    mapper = Mapper(daemon, "code 3000", "workers 10", "code 5")
    daemon.call("session.start", name="s", pid=[*mapper.workers(), mapper.pid],
                event="page-faults:u")
    watcher = live.Watcher(daemon, "s")
    mapper("wake 1")
    records = live.stop(daemon, watcher)
    tables = follow(records)
    assert [sample["dso"] for sample in code_samples(records)] == [COMMON, OWN] * 10
    assert all(tables[pid] == true_table(pid) for pid in mapper.workers())
    assert len(rig.of_type(records, "map")) < 3000 + 20 * 10


def test_descriptions_larger_than_the_queue_wait_for_a_reader_who_has_stopped(start_daemon):
    daemon = start_daemon("queue-size = 1M")
    mappers = [Mapper(daemon, "apart 30000") for _ in range(3)]
    daemon.call("session.start", name="s", pid=[mapper.pid for mapper in mappers],
                event="page-faults:u")
    with daemon.stream("session.watch", name="s") as stream:
        for mapper in mappers:
            mapper("code 1")
        daemon.call("session.stop", name="s")
        text = stream.file.read()
    end = json.loads(text.splitlines()[-1])
    assert text.count(b'"type":"map"') > 90_000 and len(text) > 9 * 2**20
    assert text.count(b'"dso":"/memfd:common') == 3
    assert end["reason"] == "stopped" and not end["lost"]["client"]


def test_a_user_with_too_many_mappings_loses_only_their_own_names(start_daemon):
    daemon = start_daemon("max-queue-memory = 1M")
    greedy, modest = Mapper(daemon, user=rig.NOBODY), Mapper(daemon, user=rig.OTHER)
    daemon.call("session.start", name="s", pid=[greedy.pid, modest.pid], event="page-faults:u")
    watcher = live.Watcher(daemon, "s")
    for _ in range(30):
        greedy("code 400")
        daemon.call("session.flush", name="s")
    modest("code 400")
    records = live.stop(daemon, watcher)

    def names(mapper):
        return [sample.get("dso") for sample in code_samples(records)
                if sample["pid"] == mapper.pid]

    assert names(modest) == [COMMON] * 400
    assert names(greedy)[:4000] == [COMMON] * 4000 and names(greedy)[-1] is None
    reason = live.states(records, "notice")[0]["reason"]
    assert f"process {greedy.pid} " in reason and "max-queue-memory" in reason


def test_a_process_whose_maps_block_stalls_nobody_else(start_daemon, scratch):
    daemon, faults = start_faulty(start_daemon, scratch)
    stuck, other = (Mapper(daemon, "code 2", "workers 1", user=user)
                    for user in (rig.NOBODY, rig.OTHER))
    worker, = stuck.workers()

    def names(mapper, user):
        watcher = live.Watcher(daemon, "s", user)
        mapper("wake 1")
        daemon.call("session.stop", user, stream=watcher.connection.result["stream"])
        return [sample.get("dso") for sample in code_samples(watcher.finish())]

    with daemon.connect(rig.NOBODY) as connection, faults.failing("maps", worker):
        connection.socket.sendall(rig.protocol.request(
            "session.start", {"name": "s", "event": "page-faults:u", "pid": worker}).encode())
        rig.wait_for(lambda: faults.failed, "the read")
        daemon.call("session.start", rig.OTHER, name="s", event="page-faults:u",
                    pid=other.workers())
        assert names(other, rig.OTHER) == [COMMON, OWN]

        rig.protocol.result(rig.parse(connection.file.readline())[0])
        watcher = live.Watcher(daemon, "s", rig.NOBODY)
        assert names(stuck, rig.NOBODY) == [None, None]
        notice, *_ = rig.wait_for(lambda: live.states(watcher.so_far(), "notice"), "the notice")
        assert notice["pid"] == worker and "/proc has not answered" in notice["reason"]
    rig.wait_for(lambda: names(stuck, rig.NOBODY) == [COMMON, OWN], "the names")
    live.stop(daemon, watcher, user=rig.NOBODY)
