# SPDX-License-Identifier: MIT
"""Who may call what and see what, with real uids. A method or field without a row fails.

System-wide sessions are tried in the VM. Here a replayed recording stands in for what only they
and real hardware produce.
"""
import ctypes
import json
import os
import re
import subprocess
import urllib.request

import pytest

import interface
import live
import pages
import rig
import schemas
from container import Relayed, unshare
from pages import FAULTS

# Root inside a user namespace comes in two kinds: mapped to the real root, and to a user.
USERS = {"owner": rig.NOBODY, "other": rig.OTHER, "member": rig.MEMBER, "root": rig.ROOT}
NAMESPACED = {"mapped-root": rig.ROOT, "mapped-user": rig.OTHER}
# Root of a container has pid and mount namespaces too, and none of its maker's rights.
CONTAINED = {"contained-owner": rig.NOBODY, "contained-member": rig.MEMBER,
             "contained-root": rig.ROOT}
EVERYONE = {*USERS, *NAMESPACED, *CONTAINED}
WATCHERS, CHANGERS = {"owner", "member", "root"}, {"owner", "root"}
GROUP, ROOT = {"member", "root"}, {"root"}

NAME = "canary"
KERNEL_ADDRESS = re.compile(r"0x[89a-f][0-9a-f]{15}")

# Who may call it on the owner's process or session; and on a session of the config file.
METHODS = {
    "session.record": (CHANGERS, None),
    "session.start": (CHANGERS, None),
    "session.watch": (WATCHERS, GROUP),
    "session.status": (WATCHERS, GROUP),
    "session.set": (CHANGERS, ROOT),
    "session.flush": (CHANGERS, ROOT),
    "session.pause": (CHANGERS, ROOT),
    "session.resume": (CHANGERS, ROOT),
    "session.stop": (CHANGERS, ROOT),
    "daemon.info": (EVERYONE, None),
    "daemon.events": (EVERYONE, None),
    "daemon.dump": (EVERYONE, None),
    "rpc.discover": (EVERYONE, None),
}

# Who, of those who may watch, sees a field of a sample: in user mode, and in the kernel.
OWN = {"owner", "root"}
SAMPLE_FIELDS = {
    **dict.fromkeys(("type gen event time cpu pid tid comm mode dso period latency instr_latency "
                     "retire_latency mem tsx tsx_cycles counts mispredicted inlined line "
                     "stack_cut cgroup unit container").split(),
                    (WATCHERS, WATCHERS)),
    **dict.fromkeys(("ip exact offset addr page_size object data_type member site site_offset "
                     "stack lbr from to").split(),
                    (WATCHERS, ROOT)),
    **dict.fromkeys(("sym", "kernel_stack"), (GROUP, GROUP)),
    **dict.fromkeys(("phys", "node"), (ROOT, ROOT)),
    **dict.fromkeys(("regs", "user_regs", "user_stack"), (OWN, ROOT)),
}

# These go to whoever may watch the session, and hold no kernel address.
RECORD_FIELDS = {
    "header": "type format session source clock version cpu kernel access request events view "
              "notices history realtime_offset_ns window origins",
    "config": "type gen time gap_ns events source cpus notices cause",
    "task": "type change time pid tid ppid ptid comm cgroup unit container",
    "map": "type time pid start end offset from prot path build_id device inode mtime",
    "lost": "type gen time cpu stage count possible",
    "state": "type time state active reason duration_ns cpu pid tid realtime_offset_ns",
    "end": "type reason message produced delivered filtered lost exact missing_ns heap_filtered",
    # Only dsctl writes these, from the user's own files.
    "frame": "type pid address dso file_address sym label start size line inlined",
    "raw": "type data",  # a DS dump: only root can ask for it
}
REPLY_FIELDS = {
    "stream": "session stream",
    "status": "name owner uid kind state reason source gen events notices gap_ns spec target "
              "watchers shared produced filtered lost unsampled_ns history counters trackers",
    "counter": "event id cpu tid cgroup group counter attr more",
    "error": "code message data",
}
# These go to everyone, and say nothing of another user.
INFO_FIELDS = "version pid uid capabilities kernel cpu paranoid access group quotas usage checks"
# The members of those, which go with their parent.
NESTED_FIELDS = {
    "checks": "detail id ok remedy title",
    "counters": "attr cgroup counter cpu event group id more tid",
    "cpu": "family model name stepping vendor",
    "data": "reason",
    "events": "available batched breakpoint description frequency group kind name period precise "
              "reason",
    "history": "asked_ns bytes held_ns holds keep_ns shortened",
    "holds": "since_realtime_ns until_realtime_ns",
    "inlined": "called_at sym",
    "lbr": "cycles from mispredicted to",
    "lost": "client hardware kernel",
    "mem": "blocked hit hops level locked op raw region snoop tlb",
    "origins": "at device folder",  # only for root and the group: see test_containers.py
    "request": "all_cpus buffer cgroup cpus event frequency lbr max_delay max_rate period phys "
               "pid pinned regs source stack call_graph",
    "spec": "all_cpus buffer cgroup cpus event frequency lbr max_delay max_rate period phys pid "
            "pinned regs source stack call_graph",
    "trackers": "attr cgroup counter cpu event group id more tid",
    "tsx": "code raw",
    "unsampled_ns": "error gap multiplexed paused throttled waiting yielded",
    "view": "fields where",
    "window": "since_realtime_ns until_realtime_ns",
}
METRIC_LABELS = ("version mem_loads mem_stores precise bts kmod capability stage cause reason "
                 "state le")


def connect(daemon, who):
    if who in USERS:
        return daemon.connect(USERS[who])
    if who in CONTAINED:
        return Relayed(daemon, unshare(CONTAINED[who]), CONTAINED[who])
    if subprocess.run(["unshare", "-r", "true"], **NAMESPACED[who].options()).returncode:
        pytest.skip("user namespaces are not allowed here")
    return Relayed(daemon, ["unshare", "--map-root-user"], NAMESPACED[who])


def ask(daemon, who, method, **params):
    with connect(daemon, who) as connection:
        reply = connection.request(method, **params)
    inside = params.get("pid", 1) == 1 and "name" not in params
    return {**reply, "outside": who in CONTAINED and not inside}


def allowed(reply):
    """What is outside a container does not exist for it."""
    assert "result" in reply or reply["error"]["data"]["reason"] == (
        "not-found" if reply["outside"] else "denied"), reply
    return "result" in reply


def test_everything_that_is_published_has_a_row():
    def members(schema):
        return set(schema["properties"])

    records, replies = schemas.RECORD["$defs"], schemas.OPENRPC["components"]["schemas"]
    assert set(METHODS) == set(schemas.METHODS) == set(rig.daemon_facts("method"))
    assert {"sample", "branch", *RECORD_FIELDS} == {
        kind for case in schemas.RECORD["allOf"] for test in [case["if"]["properties"]["type"]]
        for kind in test.get("enum") or [test["const"]]}
    assert set(SAMPLE_FIELDS) == members(records["sample"])
    for table, source in (RECORD_FIELDS, records), (REPLY_FIELDS, replies):
        for name, fields in table.items():
            assert set(fields.split()) == members(source[name]), name
    assert set(INFO_FIELDS.split()) == members(schemas.METHODS["daemon.info"]["result"]["schema"])


def test_every_nested_member_has_a_row():
    paths = (re.fullmatch(r".*?[a-z]((?:\.\w+)+) is \w+", re.sub(r"\[\]|method \w+\.", "", line))
             for line in interface.protocol())
    nested = {tuple(path[1].split(".")[-2:]) for path in paths if path and path[1].count(".") > 1}
    assert nested == {(parent, name) for parent, names in NESTED_FIELDS.items()
                      for name in names.split()}


@pytest.mark.parametrize("who", sorted(EVERYONE))
def test_methods(daemon, who):
    target = pages.Server(daemon, rig.NOBODY)
    daemon.stop()
    daemon.configure(f"[session configured]\npid = {target.pid}\n")
    daemon.start()
    daemon.call("session.start", rig.NOBODY, name=NAME, pid=target.pid)

    for method, (on_own, on_configured) in METHODS.items():
        params = {"session.record": {"pid": target.pid}, "session.set": {"period": 5},
                  "session.start": {"name": "new", "pid": target.pid}}.get(method, {})
        name = {"name": f"nobody/{NAME}"} if on_configured else {}
        assert allowed(ask(daemon, who, method, **name, **params)) == (who in on_own), method
        if on_configured:
            reply = ask(daemon, who, method, name="configured", **params)
            assert allowed(reply) == (who in on_configured), method

    access = ask(daemon, who, "daemon.info")["result"]["access"]
    assert access == {"root": "root", "member": "group"}.get(who, "user")


@pytest.mark.parametrize("who", sorted({*USERS, *CONTAINED} - ROOT))
def test_a_user_may_sample_their_own_process(daemon, who):
    """So the refusals of the next test are for what it adds."""
    own = {"pid": 1 if who in CONTAINED else pages.Server(daemon, USERS[who]).pid, **FAULTS}
    assert allowed(ask(daemon, who, "session.record", **own, regs="ax", where="addr > 0"))


@pytest.mark.parametrize("who", sorted(EVERYONE - ROOT))
def test_what_is_for_root_alone(daemon, who):
    own = {"pid": 1 if who in CONTAINED else pages.Server(daemon, (USERS | NAMESPACED)[who]).pid,
           **FAULTS}
    for params in ({**own, "phys": True}, {**own, "raw": True}, {**own, "where": "node == 0"},
                   {**own, "event": "mem:0xffffffff81000000:x"},
                   {"pid": pages.Server(daemon, rig.ROOT).pid, **FAULTS},
                   {"all_cpus": True, "regs": "ax", **FAULTS},
                   {"all_cpus": True, "call_graph": "dwarf", **FAULTS}):
        assert not allowed(ask(daemon, who, "session.record", **params)), params


@pytest.mark.parametrize("who", sorted(EVERYONE - WATCHERS))
def test_a_stranger_learns_nothing_from_lists_errors_or_streams_of_others(daemon, who):
    # A pid may happen to equal one of the numbers that everybody is told.
    public = json.dumps([ask(daemon, who, method) for method in ("daemon.info", "daemon.events")])
    while re.search(rf"\b{(target := live.Faulter(daemon, user=rig.NOBODY)).pid}\b",
                    public + " 32000"):
        pass
    daemon.call("session.start", rig.NOBODY, name=NAME, pid=target.pid, event=live.WORDS)
    with daemon.stream("session.watch", rig.NOBODY, name=NAME) as stream:
        replies = [ask(daemon, who, method) for method in
                   ("session.status", "daemon.dump", "daemon.info", "daemon.events")]
        replies.append(ask(daemon, who, "session.watch", name=NAME[:-1]))
        replies.append(ask(daemon, who, "session.stop", stream=stream.result["stream"]))
        assert live.status(daemon, NAME, rig.NOBODY)["watchers"] == 1

    assert replies[0]["result"] == replies[1]["result"] == {"sessions": []}
    assert who in CONTAINED or replies[2]["result"]["usage"]["sessions"] == 0
    assert not re.search(rf"{NAME}|nobody|\b{target.pid}\b|0x1000000", json.dumps(replies))
    there, absent = (ask(daemon, who, "session.status", name=f"nobody/{name}")
                     for name in (NAME, "absent"))
    assert json.dumps(there).replace(NAME, "absent") == json.dumps(absent)


def test_the_dump_shows_a_watched_address_only_to_its_owner_and_root(daemon):
    target = live.Faulter(daemon, user=rig.NOBODY)
    daemon.call("session.start", rig.NOBODY, name=NAME, pid=target.pid,
                event=live.WORDS[0] + "/name=word/")
    for who in WATCHERS:
        (status,) = ask(daemon, who, "daemon.dump")["result"]["sessions"]
        assert {counter["tid"] for counter in status["counters"]} == {target.pid}
        assert ("0x100000000000" in json.dumps(status["counters"])) == (who in CHANGERS)


def test_metrics_are_public_and_say_nothing_of_any_user(start_daemon):
    address = f"127.0.0.1:{rig.free_port()}"
    daemon = start_daemon(f"metrics = {address}")
    target = live.Faulter(daemon, user=rig.NOBODY)
    daemon.call("session.start", rig.NOBODY, name=NAME, pid=target.pid,
                event=["page-faults", live.WORDS[0]])
    target("touch 10", "write 10")
    daemon.call("session.flush", rig.NOBODY, name=NAME)
    daemon.refusal("session.watch", rig.NOBODY, name=NAME + "2")

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(f"http://{address}/metrics", timeout=rig.TIMEOUT).read().decode()
    series = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert float(dict(series)["dsd_samples_total"]) >= 20
    names = " ".join(name for name, _ in series)
    assert set(re.findall(r'(\w+)="', names)) <= set(METRIC_LABELS.split())
    assert not re.search(rf"{NAME}|nobody|65534|faulter|\b{target.pid}\b|0x", names)


def made_up_sample(base, mode):
    def at(offset):
        return hex(base + offset)

    return {
        "type": "sample", "gen": 1, "event": "e", "time": 5, "cpu": 0, "pid": 7, "tid": 7,
        "comm": "c", "mode": mode, "ip": at(1), "exact": True, "dso": "/d", "offset": "0x1",
        "period": 1, "addr": at(2), "latency": 1, "instr_latency": 1, "retire_latency": 1,
        "mem": {"raw": "0x10668100842"}, "phys": "0x3000", "page_size": 4096, "node": 0,
        "tsx": {"raw": "0x2"}, "tsx_cycles": 1, "regs": {"ax": at(3), "ip": at(1)},
        "user_regs": {"sp": at(9)}, "user_stack": "c3RhY2s=", "stack_cut": True,
        "counts": {"e": 1}, "stack": [at(1), at(4)], "lbr": [{"from": at(5), "to": at(6)}],
        "from": at(7), "to": at(8), "mispredicted": True, "sym": "f", "inlined": ["g"],
        "line": "a.c:1", "object": "o", "data_type": "struct s", "member": "m",
        "site": "f (a.c:2)", "site_offset": 8, "kernel_stack": ["f"],
        "cgroup": "/a.service", "unit": "a.service", "container": "c",
    }


@pytest.mark.parametrize("who", sorted(GROUP))
def test_every_field_of_a_sample(start_daemon, scratch, who):
    kernel = 0xffffffff81000000
    made_up = [made_up_sample(0x400000, "user"), made_up_sample(kernel, "kernel"),
               made_up_sample(kernel, "user")]
    assert set(made_up[0]) == set(SAMPLE_FIELDS)
    mapping = {"type": "map", "start": hex(kernel), "end": hex(kernel + 4096), "offset": "0x0",
               "path": "[kernel]"}
    lines = [{"type": "header", "format": 1}, {"type": "config", "gen": 1, "events": []}, mapping]
    (scratch / "all.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines + made_up))
    daemon = start_daemon(f"[session all]\nsource = replay\nfile = {scratch}/all.jsonl\n")

    for field in "phys", "node", "regs.ax":
        if who != "root":
            assert not allowed(ask(daemon, who, "session.watch", name="all", where=f"{field} > 0"))
    with daemon.stream("session.watch", USERS[who], name="all",
                       fields=list(SAMPLE_FIELDS)[1:]) as stream:
        records = stream.read_all()
    for sample, column in zip(rig.of_type(records, "sample"), (0, 1, 1), strict=True):
        assert set(sample) == {name for name, row in SAMPLE_FIELDS.items() if who in row[column]}
    assert bool(KERNEL_ADDRESS.search(json.dumps(records))) == (who == "root")


@pytest.mark.parametrize("history", [False, True], ids=["live", "history"])
@pytest.mark.parametrize("started_by", ["owner", "root"])
def test_the_fields_of_live_streams_and_histories(daemon, started_by, history):
    target = pages.Server(daemon, rig.NOBODY)
    daemon.call("session.start", USERS[started_by], name=NAME, pid=target.pid, keep=60,
                event="cpu-clock/period=50000/,page-faults/period=50/", stack=True, regs="ip,sp",
                phys=started_by == "root")
    name = f"{'nobody' if started_by == 'owner' else 'root'}/{NAME}"
    watchers = WATCHERS if started_by == "owner" else GROUP
    views = [(who, where) for who in watchers for where in (None, "ip >= 0xffff000000000000")]

    def watch(**more):
        return {(who, where): live.Watcher(daemon, name, USERS[who], symbols=True, where=where,
                                           **more) for who, where in views}

    streams = {} if history else watch()
    target.order(20000)
    streams = watch(last=60) if history else streams
    for who in EVERYONE - watchers:
        assert not allowed(ask(daemon, who, "session.watch", name=name, last=60))
    daemon.call("session.stop", name=name)

    seen = {}
    for (who, where), stream in streams.items():
        records = stream.finish()
        samples = rig.of_type(records, "sample")
        assert bool(KERNEL_ADDRESS.search(json.dumps(records[1:]))) == (who == "root")
        if where:
            assert bool(samples) == (who == "root")
            continue
        # A sample in the kernel may still have its user's data address and the user's frames.
        seen[who] = [set().union(*(s for s in samples if s["mode"] == "user")),
                     set().union(*(s for s in samples if s["mode"] == "kernel"))
                     - {"addr", "page_size", "stack"}]

    assert "regs" in seen["root"][0] and "ip" in seen["root"][1]
    for who, columns in seen.items():
        for column, fields in enumerate(columns):
            assert fields == {name for name in seen["root"][column]
                              if who in SAMPLE_FIELDS[name][column]}, (who, column)


def test_a_watcher_of_the_group_loses_access_with_a_reload(daemon):
    daemon.call("session.start", name="s", pid=pages.Server(daemon).pid)
    with daemon.stream("session.watch", rig.MEMBER, name="root/s") as stream:
        daemon.config.write_text("[daemon]\ngroup = 64999\n")
        daemon.process.send_signal(1)
        assert "no longer grants" in rig.check_balance(stream.read_all())["message"]
    assert not allowed(ask(daemon, "member", "session.watch", name="root/s"))


def spawn_with_pid(pid, user, argv):
    """Runs a program under a chosen pid, through clone3(). Returns its stdin and stdout."""
    child_in, to_child = os.pipe()
    from_child, child_out = os.pipe()
    wanted = ctypes.c_int(pid)
    arguments = (ctypes.c_uint64 * 10)(0, 0, 0, 0, 17, 0, 0, 0, ctypes.addressof(wanted), 1)
    result = ctypes.PyDLL(None, use_errno=True).syscall(435, arguments, ctypes.sizeof(arguments))
    if result == 0:
        os.dup2(child_in, 0)
        os.dup2(child_out, 1)
        os.setgid(user.uid)
        os.setuid(user.uid)
        os.execv(argv[0], argv)
    os.close(child_in)
    os.close(child_out)
    if result < 0:
        pytest.skip(f"cannot choose a pid: {os.strerror(ctypes.get_errno())}")
    return open(to_child, "wb", 0), open(from_child, "rb")


@pytest.mark.parametrize("reopen", ["session.set", "session.resume"])
def test_a_pid_that_another_user_has_taken_over_is_not_sampled(daemon, tools, reopen):
    first, second = pages.Server(daemon, rig.NOBODY), pages.Server(daemon, rig.NOBODY)
    daemon.call("session.start", rig.NOBODY, name=NAME, pid=[first.pid, second.pid], **FAULTS)
    watcher = live.Watcher(daemon, NAME, rig.NOBODY)
    if reopen == "session.resume":
        daemon.call("session.pause", rig.NOBODY, name=NAME)

    with daemon.connect(rig.NOBODY) as connection:
        connection.call("daemon.info")
        with live.frozen(daemon):
            first.process.kill()
            first.process.wait()
            orders, answers = spawn_with_pid(first.pid, rig.OTHER, [tools["pages"], "serve"])
            answers.readline()
        connection.call(reopen, name=NAME, **({"stack": True} if reopen == "session.set" else {}))

    with orders, answers:
        orders.write(b"50\n")
        theirs, ours = pages.Touch.parse(answers.readline()), second.order(50)
        (status,) = daemon.call("daemon.dump")["sessions"]
    os.waitpid(first.pid, 0)
    records = live.stop(daemon, watcher, NAME, rig.NOBODY)
    assert theirs.pid == first.pid
    assert (pages.hits(records, theirs), pages.hits(records, ours)) == ({0: 50}, {1: 50})
    assert {counter["tid"] for counter in status["counters"]} == {second.pid}


def test_the_history_of_a_target_that_turns_non_dumpable_stops_there(daemon):
    secret, other = pages.Server(daemon, rig.NOBODY), pages.Server(daemon, rig.NOBODY)
    daemon.call("session.start", rig.NOBODY, name=NAME, pid=[secret.pid, other.pid], keep=60,
                **FAULTS)
    touches = [secret.order("secret"), secret.order(30)]
    daemon.call("session.set", rig.NOBODY, name=NAME, stack=True)
    touches += [secret.order(30), other.order(30)]
    records = live.Watcher(daemon, NAME, rig.NOBODY, last=60).finish()
    assert [pages.hits(records, touch) for touch in touches] == [{0: 1}, {0: 30}, {0: 30}, {1: 30}]
    assert [state["pid"] for state in live.states(records, "detached")] == [secret.pid]
    assert not any(item["start"] == hex(touches[2].start) for item in rig.of_type(records, "map")
                   if item["pid"] == secret.pid)


def test_a_kernel_breakpoint_that_cannot_begin_is_still_roots_alone(start_daemon):
    daemon = start_daemon("[session s]\nevent = mem:0xffffffff81000000/8:w\n"
                          f"pid = {os.getpid()}\n")
    assert [one["state"] for one in daemon.call("session.status")["sessions"]] == ["error"]
    assert daemon.call("session.status", rig.MEMBER)["sessions"] == []


def test_another_users_session_is_suggested_only_to_those_who_may_see_it(daemon):
    faulter = live.Faulter(daemon, user=rig.NOBODY)
    daemon.call("session.start", rig.NOBODY, name="theirs", pid=faulter.pid, event="page-faults")
    assert "/theirs'?" in daemon.refusal("session.status", name="theirs")[1]
    assert "/theirs" not in daemon.refusal("session.status", rig.OTHER, name="theirs")[1]
