# SPDX-License-Identifier: MIT
"""cgroup, unit and container in streams and files, and `report processes`.

Moves between real cgroups are tried in the VM.
"""
import json
import pathlib
import re

import pytest

import pages
import perfdata as pd
import rig
import schemas
import subject
from reports import HOSTILE, limits, report, text

ID = "ab" * 32
DB, WEB, BOX = "/system.slice/db.service", "/system.slice/web.service", f"/docker/{ID}"
NAMES = {"cgroup", "unit", "container"}


def task(change, pid, comm, cgroup, tid=None, **more):
    return subject.task(change, tid or pid, pid=pid, comm=comm, **more,
                        **({"cgroup": cgroup} if cgroup else {}))


def loads(count, pid, latency, tid=None, period=10):
    return [subject.sample(pid=pid, tid=tid or pid, latency=latency, period=period)] * count


def machine(slow=1):
    """A database whose leader has no sample, a server that moves, a container and a stranger."""
    return subject.recording([
        task("present", 10, "db", DB), task("present", 10, "writer", DB, 11),
        task("present", 10, "reader", DB, 12), task("present", 20, "web", "/"),
        task("present", 30, "app", BOX), task("present", 40, "stranger", None),
        *loads(30 * slow, 10, 300, 11), *loads(10, 10, 100, 12, period=20), *loads(5, 20, 10),
        task("rename", 20, "web", WEB), *loads(20, 20, 10), *loads(15, 30, 50), *loads(10, 40, 10)])


def rows(tools, by, *keys, data=None):
    answer = report(tools, "processes", "-", "--by", by, input=data or machine())
    assert answer["by"] == by
    assert sum(row["estimate"] for row in answer["processes"]) == answer["events"][0]["estimate"]
    return [tuple(row.get(key) for key in keys) for row in answer["processes"]]


def test_rows_of_each_kind_add_up_to_the_whole(tools):
    assert rows(tools, "process", "pid", "comm", "share") == [
        (10, "db", .5), (30, "app", .15), (20, "web", .25), (40, "stranger", .1)]
    assert rows(tools, "thread", "pid", "tid", "comm")[:2] == [(10, 11, "writer"),
                                                               (10, 12, "reader")]
    assert rows(tools, "cgroup", "cgroup", "unknown", "samples") == [
        (DB, None, 40), (BOX, None, 15), (WEB, None, 20), (None, True, 10), ("/", None, 5)]
    assert rows(tools, "unit", "unit", "unknown", "samples") == [
        ("db.service", None, 40), (None, None, 20), ("web.service", None, 20), (None, True, 10)]
    assert rows(tools, "container", "container", "samples") == [(None, 65), (ID, 15), (None, 10)]


def test_a_row_has_its_latencies_and_its_parts(tools):
    answer = report(tools, "processes", "-", "--by", "unit", input=machine())
    first = answer["processes"][0]
    assert first["latency"] == {"median": 300, "p99": 300, "max": 300}
    assert first["latency_share"] == pytest.approx(110000 / 121000, abs=1e-5)
    assert [(part["pid"], part["comm"]) for part in first["processes"]] == [(10, "db")]
    assert answer["summary"] == "db.service has 90.9% of the latency of made-up."
    assert "cgroup of 10 of 90 samples is unknown" in limits(answer)["partial"]

    web = report(tools, "processes", "-", "--sort", "name", input=machine())["processes"][-1]
    assert [(part["cgroup"], part["share"]) for part in web["cgroups"]] == [(WEB, .8), ("/", .2)]
    shown = text(tools, "processes", "-", input=machine())
    assert re.search(r"PID +PROCESS +IN\n.* 10 +db +db\.service\n", shown), shown
    shown = text(tools, "processes", "-", "--by", "unit", input=machine())
    assert re.search(r"\[none\] +app 9\d%\n", shown) and "[unknown]" in shown, shown


def test_diff_and_top_take_the_same_rows(tools, scratch):
    (scratch / "before").write_bytes(machine())
    (scratch / "after").write_bytes(machine(slow=20))
    diff = json.loads(tools.dsctl("diff", "processes", scratch / "before", scratch / "after",
                                  "--by", "cgroup", "--json").stdout)
    assert [row["name"] for row in diff["rows"] if row["verdict"] != "noise"] == [DB]
    top = json.loads(tools.dsctl("top", scratch / "before", "--by", "unit", "--json").stdout)
    assert top["processes"][0]["unit"] == "db.service"


def test_a_wrong_kind_of_row_is_refused(tools):
    done = tools.dsctl("report", "processes", "-", "--by", "line", input=machine(), check=False)
    assert done.returncode == 2
    assert b"is not process, thread, cgroup, unit or container" in done.stderr


def test_samples_have_the_fields_only_where_they_are_named(start_daemon, scratch):
    (scratch / "run").write_bytes(machine())
    daemon = start_daemon("".join(f"[session s{i}]\nsource = replay\nfile = {scratch}/run\n"
                                  for i in range(3)))
    for i, (view, count, fields) in enumerate([
            ([], 90, set()), (["--where", 'unit == "web.service"'], 20, {"unit"}),
            (["--fields", "pid,container,cgroup", "--where", "pid == 30"], 15,
             {"cgroup", "container"})]):
        for source in ("decode", scratch / "run"), ("watch", f"s{i}"):
            records = rig.parse(daemon.dsctl(*source, *view).stdout)
            schemas.check_records(records)
            samples = rig.of_type(records, "sample")
            assert [NAMES & set(sample) for sample in samples] == [fields] * count
            assert {(each["cgroup"], each.get("unit"), each.get("container"))
                    for each in rig.of_type(records, "task") if each["pid"] in (10, 30)} == {
                (DB, "db.service", None), (BOX, None, ID)}


def test_a_name_with_quotes_and_control_characters_stays_text(tools):
    path = f'/"\\{HOSTILE}/lxc.payload."\x07'
    data = subject.recording([task("present", 1, "a", path), *loads(1, 1, 5)])
    assert rows(tools, "cgroup", "cgroup", data=data) == [(path,)]
    assert rows(tools, "container", "container", data=data) == [('"\x07',)]
    for by in "process", "cgroup", "container":
        assert "\\x07" in text(tools, "processes", "-", "--by", by, "--details", input=data)


def test_transient_units_leave_the_daemons_memory_bounded(start_daemon, scratch):
    def job(pid):
        path = f"/{'s' * 240}.slice" * 2 + f"/u{pid}.service"
        return [task("present", pid, "job", path), *loads(1, pid, 5),
                task("exit", pid, "job", path)]

    (scratch / "run").write_bytes(subject.recording(
        record for pid in range(1, 40001) for record in job(pid)))
    daemon = start_daemon(f"queue-size = 1M\n[session s]\nsource = replay\nfile = {scratch}/run\n")
    before = pages.resident(daemon)
    samples = daemon.dsctl("watch", "s", "--where", 'unit ~ "u3999?.service"').stdout
    assert samples.count(b'{"type":"sample"') == 10
    # The caches are full after 10,000 of them. To keep all 40,000 would take 50 MiB.
    assert pages.is_sanitized(daemon) or pages.resident(daemon) - before < 24 << 20


def test_a_command_is_in_the_cgroup_that_proc_names(daemon):
    own = re.search("^0::(.*)", pathlib.Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    listed = daemon.call("daemon.info")["checks"]
    checks = {each["id"]: each for each in listed}
    assert len(checks) == len(listed)
    if not own or not checks["units"]["ok"]:
        pytest.skip("dsd cannot tell cgroups on this machine")
    records = rig.parse(daemon.dsctl("record", "-e", "page-faults:u", "--fields", "cgroup", "--",
                                     "sh", "-c", "/bin/true; /bin/true").stdout)
    samples = rig.of_type(records, "sample")
    assert len(samples) > 10 and {each.get("cgroup") for each in samples} == {own[1]}
    # Without the tracepoints, nothing tells where a task is between its samples.
    by_samples = "software events" in json.dumps(checks["units"])
    assert {task.get("cgroup") for task in rig.of_type(records, "task")
            if task["change"] in ("fork", "exec", "exit")} == {None if by_samples else own[1]}


def test_a_perf_data_follows_the_id_of_each_sample(tools):
    data = pd.PerfData()
    event = data.event("page-faults", pd.FAULTS | pd.CGROUP)
    for number, path in (1, "/"), (7, DB):
        data.side(19, pd.words(number) + pd.padded(path))
    data.comm(10, "prog", execed=True)
    for number in 1, 7, 7, 8, 7:
        data.sample(event, pid=10, cgroup=number)
    data.exit(10)
    data.sample(event, pid=10, cgroup=7)
    data.fork(10, 1)
    data.sample(event, pid=10, cgroup=7)

    recording = tools.dsctl("decode", "-", input=data.file()).stdout
    for source in data.file(), recording:
        records = rig.parse(tools.dsctl("decode", "-", "--fields", "cgroup", input=source).stdout)
        assert [each.get("cgroup") for each in rig.of_type(records, "sample")] == [
            "/", DB, DB, None, DB, DB, DB]


def test_a_perf_data_without_cgroups_says_what_it_takes(tools):
    data = pd.PerfData()
    data.sample(data.event())
    answer = report(tools, "processes", "-", "--by", "unit", input=data.file())
    assert "perf record --all-cgroups" in answer["summary"]
