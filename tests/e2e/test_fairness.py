# SPDX-License-Identifier: MIT
"""What one user asks for costs no other, and a refusal names the limit that binds."""
import contextlib
import os
import pwd
import re
import resource
import signal

import live
import protocol
import rig
import schemas
from faults import start_faulty
from live import Faulter
from rig import MEMBER, NOBODY, OTHER


def test_200_views_of_one_user_cost_the_other_readers_nothing(daemon):
    faulter = Faulter(daemon, user=NOBODY)
    owner = live.start(daemon, faulter, user=NOBODY, buffer="4M")
    first = live.Watcher(daemon, "65534/s", MEMBER, fields="addr")
    with contextlib.ExitStack() as stack:
        slow = " or ".join(f"tid == {5_000_000 + n}" for n in range(100))
        crowd = [stack.enter_context(daemon.stream("session.watch", MEMBER, name="65534/s",
                                                   where=f"{slow} or cpu == {9000 + view}"))
                 for view in range(199)]
        touched = faulter("touch 20000")
        assert live.pages(live.stop(daemon, owner, user=NOBODY)) == list(touched)
        assert live.pages(first.finish()) == list(touched)
        for connection in crowd:
            records = rig.parse(connection.file.read())
            end = rig.check_balance(records)
            assert end["produced"] >= 20000 and end["lost"]["client"]
            assert sum("max-view-time" in notice["reason"]
                       for notice in live.states(records, "notice")) == 1


def test_a_user_whose_look_up_hangs_keeps_nobody_else_waiting(start_daemon, scratch):
    daemon, faults = start_faulty(start_daemon, scratch)
    slow, prompt = Faulter(daemon, user=NOBODY), Faulter(daemon, user=OTHER)

    def owners():
        return {session["owner"] for session in daemon.call("session.status")["sessions"]}

    with daemon.connect(NOBODY) as connection, faults.failing("user", NOBODY.uid):
        connection.socket.sendall(protocol.request(
            "session.start", {"name": "s", "event": "page-faults", "pid": slow.pid}).encode())
        rig.wait_for(lambda: faults.failed, "the look-up")
        daemon.call("session.start", OTHER, name="s", event="page-faults", pid=prompt.pid)
        assert protocol.result(rig.parse(connection.file.readline())[0])["owner"] == "65534"
        assert owners() == {"65534", "64901"}
    rig.wait_for(lambda: pwd.getpwuid(NOBODY.uid).pw_name in owners(), "the late answer")


def test_a_reload_whose_group_look_up_hangs_keeps_nobody_waiting(start_daemon, scratch):
    daemon, faults = start_faulty(start_daemon, scratch)
    daemon.config.write_text("[daemon]\ngroup = root\n")
    with faults.failing("user", 0):
        daemon.process.send_signal(signal.SIGHUP)
        rig.wait_for(lambda: faults.failed, "the look-up")
        assert daemon.call("daemon.info")["group"] == str(rig.GROUP)
    rig.wait_for(lambda: daemon.call("daemon.info")["group"] == "root", "the reload")


def thread_limit(daemon):
    checks = {check["id"]: check for check in daemon.call("daemon.info", NOBODY)["checks"]}
    threads, limit = re.fullmatch(r"(\d+) with .*, by (.*)", checks["threads"]["detail"]).groups()
    return int(threads), limit


def check_the_limit_is_exact(daemon, name):
    threads, limit = thread_limit(daemon)
    assert name in limit
    faulter = Faulter(daemon, *["thread"] * (threads - 1), user=NOBODY)
    spec = {"name": "s", "event": "page-faults", "pid": faulter.pid}
    daemon.call("session.start", NOBODY, **spec)
    daemon.call("session.stop", NOBODY, name="s")
    faulter("thread")
    reason, message = daemon.refusal("session.start", NOBODY, **spec)
    assert reason == "quota" and f"have {limit} raised" in message
    assert f"takes {(threads + 2) * 2 * os.cpu_count()} descriptors" in message


def with_open_files(daemon, limit):
    daemon.stop()
    daemon.options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit,) * 2)
    daemon.start()
    return daemon


def test_doctor_and_the_refusal_name_the_quota_where_it_binds(start_daemon):
    daemon = start_daemon(f"max-descriptors = {20 * os.cpu_count()}\n")
    check_the_limit_is_exact(daemon, "max-descriptors")


def test_doctor_and_the_refusal_name_the_limit_of_open_files_where_it_binds(daemon):
    check_the_limit_is_exact(with_open_files(daemon, 96 * os.cpu_count()), "LimitNOFILE")


def test_set_closes_first_if_the_old_and_the_new_descriptors_do_not_fit(daemon):
    """Twelve events on 16 threads take over half of the limit."""
    with_open_files(daemon, 400 * os.cpu_count())
    faulter = Faulter(daemon, *["thread"] * 15)
    events = ["page-faults"] + [f"cpu-clock/name=c{n},period=1000000000/" for n in range(11)]
    watcher = live.start(daemon, faulter, event=events, buffer="64K")
    daemon.call("session.set", name="s", stack=True)
    touched = faulter("each 3")
    assert sorted(live.pages(live.stop(daemon, watcher))) == list(touched)


def test_a_dump_that_takes_many_steps_is_whole(daemon):
    faulter = Faulter(daemon, *["thread"] * (600 // os.cpu_count()))
    for name in "ab":
        daemon.call("session.start", name=name, event="page-faults", pid=faulter.pid)
    tids = sorted(map(int, os.listdir(f"/proc/{faulter.pid}/task")))
    sessions = schemas.check_result("daemon.dump", daemon.call("daemon.dump"))["sessions"]
    assert [session["name"] for session in sessions] == ["a", "b"]
    for session in sessions:
        assert sorted((counter["tid"], counter["cpu"]) for counter in session["counters"]) == [
            (tid, cpu) for tid in tids for cpu in range(os.cpu_count())]
        assert len({counter["id"] for counter in session["trackers"]}) == len(session["trackers"])
