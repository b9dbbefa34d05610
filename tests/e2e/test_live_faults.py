# SPDX-License-Identifier: MIT
"""A failure at each step of an open or a reprogram, a broken invariant, and the dump."""

import errno
import itertools
import json
import os

import pytest

import live
import rig
import schemas
from faults import FOREVER, Faults, start_faulty
from live import WORDS, Faulter

STEPS = [("perf_open", errno.EMFILE), ("perf_open", errno.ENOMEM), ("perf_open", errno.EBUSY),
         ("mmap", errno.ENOMEM), ("ioctl", errno.EINVAL), ("open", errno.EMFILE),
         ("event_add", errno.ENOMEM)]
each_step = pytest.mark.parametrize(
    "call, code", STEPS, ids=[f"{call}-{errno.errorcode[code]}" for call, code in STEPS])


@pytest.fixture
def faulty(start_daemon, scratch):
    return start_faulty(start_daemon, scratch)


def sweep(daemon, faults, call, code, method, **params):
    """Fails the first such call of a request, then the second, and so on. Yields each reply."""
    for skip in itertools.count():
        with daemon.connect() as connection:
            connection.call("session.status")
            with faults.failing(call, code, skip):
                reply = connection.request(method, **params)
        if not faults.failed:
            assert skip and "result" in reply, reply
        yield reply
        if not faults.failed:
            return


def check_cause(reply, call, code):
    message = reply["error"]["message"]
    if code == errno.ENOMEM:
        assert "memory" in message, message
    else:
        assert os.strerror(code) in message, message
    if call in ("perf_open", "mmap"):
        assert "CPU " in message, message
    assert reply["error"]["data"]["reason"] == ("busy" if code == errno.EBUSY else "failed")


@each_step
def test_a_failed_start_leaves_nothing_behind(faulty, call, code):
    daemon, faults = faulty
    faulter = Faulter(daemon, "thread")
    idle, refused = live.holdings(daemon), 0
    for reply in sweep(daemon, faults, call, code, "session.start", name="s", pid=faulter.pid,
                       event=["page-faults", WORDS[0]], buffer="64K", keep=1):
        if "error" in reply:
            check_cause(reply, call, code)
            refused += 1
        else:
            watcher = live.Watcher(daemon, "s")
            touched = faulter("each 3", "touch 3")
            assert sorted(live.pages(live.stop(daemon, watcher))) == list(touched)
        assert daemon.call("session.status")["sessions"] == []
        assert live.holdings(daemon) == idle
    assert refused >= 2


@each_step
@pytest.mark.parametrize("words", [1, 3], ids=["beside", "in-place"])
def test_a_failed_reprogram_rolls_back(faulty, call, code, words):
    daemon, faults = faulty
    faulter = Faulter(daemon, "thread")
    watcher = live.start(daemon, faulter, event=["page-faults", *WORDS[:words]], buffer="64K")
    held, refused = live.holdings(daemon), 0
    for reply in sweep(daemon, faults, call, code, "session.set", name="s", stack=True):
        status = live.status(daemon)
        assert status["state"] == "running", reply
        assert status["spec"].get("stack", False) == ("result" in reply), reply
        assert live.holdings(daemon) == held
        faulter("each 2", "touch 2")
        if "error" in reply:
            check_cause(reply, call, code)
            refused += 1
        else:
            daemon.call("session.set", name="s", stack=False)
    records = live.stop(daemon, watcher)

    assert live.audit(records, faulter.truth()) == 0
    causes = {config["cause"] for config in rig.of_type(records, "config")}
    # Where the old events may be what is busy, dsd closes them and tries again.
    assert refused >= 2 or (code == errno.EBUSY and words == 1)
    assert causes == {"start", "set"} | ({"rollback"} if words == 3 else set())


def test_a_rollback_that_fails_too_is_an_error_until_resumed(faulty):
    daemon, faults = faulty
    faulter = Faulter(daemon)
    watcher = live.start(daemon, faulter, event=WORDS[:3])
    with faults.failing("perf_open", errno.EMFILE, times=FOREVER):
        _, message = daemon.refusal("session.set", name="s", period=5)
        assert "could not be opened again" in message and "Too many open files" in message
        assert daemon.refusal("session.resume", name="s")[0] == "failed"
    assert live.status(daemon)["state"] == "error"
    assert daemon.refusal("session.pause", name="s")[0] == "failed"
    assert daemon.call("session.resume", name="s")["state"] == "running"
    faulter("write 10")
    records = live.stop(daemon, watcher)
    assert [state["active"] for state in live.states(records, "error")] == [True, False]
    assert records[-1]["delivered"] == 30


def logged_dump(daemon):
    """By session: its status, and then its events."""
    found = {}
    for line in daemon.log().splitlines():
        if line.startswith("dsd: dump: "):
            name, text = line.split(" ", 3)[2:]
            found.setdefault(name, []).append(json.loads(text))
    return found


def test_rule_4_a_broken_invariant_dumps_the_state(faulty):
    """Once in a while, that is; and it ends only the session that it broke in."""
    daemon, faults = faulty
    bystander = Faulter(daemon)
    unharmed = live.start(daemon, bystander, name="bystander")
    for name in "first", "second":
        victim = Faulter(daemon)
        watcher = live.start(daemon, victim, name=name, period=3)
        with faults.failing("decode", errno.EBADMSG):
            victim("touch 100")
            end = watcher.finish()[-1]
        assert (end["reason"], end["exact"]) == ("error", False)
        assert "does not fit its event" in end["message"]
        assert live.status(daemon, name)["state"] == "ended"

    assert daemon.log().count("an invariant is broken") == 1
    assert daemon.log().count("has ended: error: the ring of CPU") == 2
    dump = {name.split("/")[1]: lines for name, lines in logged_dump(daemon).items()}
    assert dump.keys() == {"bystander", "first"}
    status, *events = dump["bystander"]
    assert status["uid"] == os.geteuid()
    assert {(event["event"], event["tid"]) for event in events} == {
        ("page-faults", bystander.pid), ("task and mapping records", bystander.pid)}
    touched = bystander("touch 10")
    assert live.pages(live.stop(daemon, unharmed, "bystander")) == list(touched)


def test_rule_4_the_dump_is_there_on_demand_cut_to_the_caller(daemon):
    own, foreign = Faulter(daemon, "thread", user=rig.NOBODY), Faulter(daemon, user=rig.OTHER)
    live.start(daemon, own, "own", rig.NOBODY, event=f"{{page-faults,{WORDS[0]}}}", period=7)
    live.start(daemon, foreign, "foreign", rig.OTHER)

    def dump(user):
        result = json.loads(daemon.dsctl("dump", "--json", user=user).stdout)
        return {session["name"].split("/")[-1]: session
                for session in schemas.check_result("daemon.dump", result)["sessions"]}

    assert dump(rig.NOBODY).keys() == {"own"}
    assert b"foreign" not in daemon.dsctl("dump", user=rig.NOBODY).stdout
    tids = {int(tid) for tid in os.listdir(f"/proc/{own.pid}/task")}
    for user in rig.NOBODY, rig.MEMBER, rig.ROOT:
        session = dump(user)["own"]
        counters = session["counters"]
        assert session["uid"] == rig.NOBODY.uid
        assert len({counter["id"] for counter in counters}) == 2 * len(tids) * os.cpu_count()
        assert {counter["tid"] for counter in counters + session["trackers"]} == tids
        for leader, member in zip(counters[::2], counters[1::2]):
            assert leader["id"] == leader["group"] == member["group"]
            assert leader["attr"]["sample_period"] == 7 and all(leader["attr"].values())
            assert ("bp_addr" in member["attr"]) == (user != rig.MEMBER)
    assert dump(rig.MEMBER).keys() == dump(rig.ROOT).keys() == {"own", "foreign"}


@pytest.fixture
def old_kernel(start_daemon, scratch):
    """A daemon to which the kernel refuses PERF_FORMAT_LOST, as Linux 5.15 does."""
    with Faults(scratch / "faults").failing("lost_count", errno.EINVAL, times=FOREVER):
        yield start_daemon(program="dsd_faulty", env={"DSD_FAULTS": str(scratch / "faults")})


def test_without_the_kernels_count_of_losses_no_balance_is_exact(old_kernel):
    faulter = Faulter(old_kernel, f"cpu {min(os.sched_getaffinity(0))}")
    old_kernel.call("session.start", name="s", event="page-faults", period=1, pid=faulter.pid,
                    buffer=16384, keep="1m")
    watcher = live.Watcher(old_kernel, "s", where=live.OURS)
    faulter("touch 10")
    old_kernel.call("session.flush", name="s")
    history = rig.parse(old_kernel.dsctl("watch", "s", "--last", "1m").stdout)
    assert not rig.check_balance(history)["exact"]
    with live.frozen(old_kernel):
        faulter("touch 5000")
    old_kernel.call("session.flush", name="s")
    faulter("touch 1")  # brings the LOST record of its CPU
    records = live.stop(old_kernel, watcher)

    end = rig.check_balance(records)
    assert not end["exact"] and end["lost"]["kernel"] > 4000
    assert 5011 <= end["delivered"] + end["lost"]["kernel"] < 5100
    schemas.check_records(records)


def test_a_command_is_recorded_whole_there_and_dsctl_says_what_is_unknown(old_kernel):
    run = old_kernel.dsctl("record", "-e", "page-faults", "-c", "1", "--", "true")
    end = rig.check_balance(rig.parse(run.stdout))
    assert end["delivered"] > 10 and not any(end["lost"].values()) and not end["exact"]
    assert b"does not report the last samples that it drops" in run.stderr
