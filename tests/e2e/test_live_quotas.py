# SPDX-License-Identifier: MIT
"""Each quota binds its user, names its key, spares the others, and is given back.

BTS time needs the modelled hardware, and is in tests/vm.
"""

import contextlib
import os

import live
import protocol
import rig
from live import Faulter
from rig import NOBODY, OTHER, ROOT

# Too much for 2,000 samples a second, also if the daemon waits for a CPU halfway through it.
BURST = "touch 7000"


def usage(daemon, user=NOBODY):
    return daemon.call("daemon.info", user)["usage"]


def refused(daemon, key, method, **params):
    reason, message = daemon.refusal(method, NOBODY, **params)
    assert reason == "quota" and key in message, message


def spec(faulter, name="s", **more):
    return {"name": name, "pid": faulter.pid, "event": "page-faults", **more}


def test_connections(start_daemon):
    daemon = start_daemon("max-connections = 3\n")
    with contextlib.ExitStack() as stack:
        for user in [NOBODY] * 3 + [OTHER] + [ROOT] * 5:
            stack.enter_context(daemon.connect(user)).call("session.status")
        run = daemon.dsctl("status", user=NOBODY, check=False)
        assert run.returncode == 1 and b"max-connections" in run.stderr
    rig.wait_for(lambda: not daemon.dsctl("status", user=NOBODY, check=False).returncode, "room")


def test_sessions(start_daemon):
    daemon = start_daemon("max-sessions = 2\n")
    first, second = Faulter(daemon, user=NOBODY), Faulter(daemon, user=NOBODY)
    daemon.call("session.start", NOBODY, **spec(first, "a"))
    daemon.call("session.start", NOBODY, **spec(second, "b"))
    refused(daemon, "max-sessions", "session.start", **spec(second, "c"))
    refused(daemon, "max-sessions", "session.record", pid=second.pid)
    for name in "abc":
        daemon.call("session.start", ROOT, **spec(second, name))

    first.exit()
    rig.wait_for(lambda: live.status(daemon, "a", NOBODY)["state"] == "ended", "the end")
    daemon.call("session.start", NOBODY, **spec(second, "c"))


def test_descriptors(start_daemon):
    """On each CPU, the session and its tracker have one for the ring and one for each thread."""
    cpus = os.cpu_count()
    daemon = start_daemon(f"max-descriptors = {7 * cpus}\n")
    faulter = Faulter(daemon, "thread", user=NOBODY)
    watcher = live.start(daemon, faulter, user=NOBODY)
    assert usage(daemon)["descriptors"] == 6 * cpus
    refused(daemon, "max-descriptors", "session.start", **spec(faulter, "t"))
    refused(daemon, "max-descriptors", "session.set", name="s", event=["page-faults", "cpu-clock"])
    daemon.call("session.set", NOBODY, name="s", stack=True)
    touched = faulter("each 10")
    assert live.pages(live.stop(daemon, watcher, user=NOBODY)) == list(touched)
    assert usage(daemon)["descriptors"] == 0


def test_ring_memory(start_daemon):
    cpus = os.cpu_count()
    daemon = start_daemon(f"max-ring-memory = {4 * cpus}M\n")
    faulter = Faulter(daemon, user=NOBODY)
    refused(daemon, "max-ring-memory", "session.start", **spec(faulter, buffer="8M"))
    daemon.call("session.start", NOBODY, **spec(faulter, buffer="2M"))
    refused(daemon, "max-ring-memory", "session.start", **spec(faulter, "t", buffer="2M"))
    refused(daemon, "max-ring-memory", "session.set", name="s", buffer="4M")
    daemon.call("session.set", NOBODY, name="s", period=3)
    assert 2 * cpus << 20 < usage(daemon)["ring_memory"] <= 4 * cpus << 20
    daemon.call("session.stop", NOBODY, name="s")
    assert usage(daemon)["ring_memory"] == 0


def test_the_memory_of_all_users_together(start_daemon):
    daemon = start_daemon(f"total-memory = {8 * os.cpu_count()}M\n")
    daemon.call("session.start", OTHER, **spec(Faulter(daemon, user=OTHER), buffer="2M"))
    refused(daemon, "total-memory", "session.start", **spec(Faulter(daemon, user=NOBODY),
                                                            buffer="2M"))


def test_queue_memory(start_daemon):
    daemon = start_daemon("max-queue-memory = 2M\n")
    faulter = Faulter(daemon, user=NOBODY)
    unharmed = live.start(daemon, faulter, user=NOBODY)
    member = daemon.stream("session.watch", rig.MEMBER, name=f"{NOBODY.uid}/s", fields="addr")
    stalled = [daemon.stream("session.watch", NOBODY, name="s") for _ in range(3)]
    for _ in range(40):
        faulter("touch 500")
        daemon.call("session.flush", NOBODY, name="s")
        rig.wait_for(lambda: b'"0x%x"' % (live.BASE + (faulter.count - 1) * live.PAGE)
                     in unharmed.data[-2000:], "the watcher that reads")
    assert 1 << 20 < usage(daemon)["queue_memory"] < 3 << 20

    assert live.pages(live.stop(daemon, unharmed, user=NOBODY)) == list(range(20000))
    for stream in member, *stalled:
        with stream:
            end = rig.check_balance(stream.read_all())
        assert bool(end["lost"]["client"]) == (stream != member)
    assert usage(daemon)["queue_memory"] == 0


def test_sample_rate(start_daemon):
    daemon = start_daemon("max-sample-rate = 2000\n")
    faulter, calm = Faulter(daemon, user=NOBODY), Faulter(daemon, user=NOBODY)
    watcher = live.start(daemon, faulter, user=NOBODY)
    bystander = live.start(daemon, calm, "calm", NOBODY)
    unlimited = live.start(daemon, faulter, user=ROOT)
    with live.frozen(daemon):
        faulter(BURST)
    rig.wait_for(lambda: live.status(daemon, user=NOBODY)["gen"] == 2, "the throttling to pass")
    touched = faulter("touch 10")
    throttled_ns = live.status(daemon, user=NOBODY)["unsampled_ns"]["throttled"]

    records = live.stop(daemon, watcher, user=NOBODY)
    began, ended = live.states(records, "throttled")
    assert "max-sample-rate" in began["reason"] and ended["duration_ns"] == throttled_ns > 0
    config, members = live.generations(records)[1]
    assert (config["cause"], live.pages(members)) == ("quota", list(touched))
    assert not rig.of_type(live.stop(daemon, bystander, "calm", NOBODY), "state")
    assert not rig.of_type(live.stop(daemon, unlimited, user=ROOT), "state")


def test_a_session_with_a_budget_is_steered_before_it_is_throttled(start_daemon):
    """Else it would come back at the period that broke the quota, again and again."""
    daemon = start_daemon("max-sample-rate = 2000\n")
    faulter = Faulter(daemon, user=NOBODY)
    watcher = live.start(daemon, faulter, user=NOBODY, max_rate=20)
    with live.frozen(daemon):
        faulter(BURST)

    def resumed():
        return [config for config in rig.of_type(watcher.so_far(), "config")
                if config["cause"] == "quota"]

    rig.wait_for(resumed, "the throttling to pass")
    assert resumed()[0]["events"][0]["period"] > 1
    live.stop(daemon, watcher, user=NOBODY)


def test_the_defaults_leave_room_for_ordinary_use(daemon):
    quotas = daemon.call("daemon.info")["quotas"]
    assert quotas["sample_rate"] > 16 * 420_000
    assert quotas["descriptors"] > 1000 * 256 * 3  # threads, CPUs, and two events with a tracker


def test_a_backlog_with_many_views_does_not_hold_up_the_daemon(daemon):
    """A request that comes with the backlog is answered before that is worked off."""
    faulter = Faulter(daemon, user=NOBODY)
    daemon.call("session.start", NOBODY, **spec(faulter, buffer="4M"))
    with contextlib.ExitStack() as stack:
        for view in range(40):
            where = " or ".join(f"tid == {4_200_000 + view + n}" for n in range(100))
            stack.enter_context(daemon.stream("session.watch", NOBODY, name="s", where=where))
        # Another user's turn would depend on how long the daemon was preempted in their last one.
        control = stack.enter_context(daemon.connect(NOBODY))
        control.call("session.status")
        with live.frozen(daemon):
            faulter("touch 20000")
            control.socket.sendall(protocol.request("session.status", {}).encode())
        assert protocol.result(control.read())["sessions"][0]["produced"] < 20000
        flushed = daemon.call("session.flush", NOBODY, name="s")
        assert flushed["produced"] >= 20000 and not flushed["lost"]["kernel"]


def test_the_names_in_a_history_are_bounded(daemon):
    faulter = Faulter(daemon, user=NOBODY)
    daemon.call("session.start", NOBODY, **spec(faulter, keep="1s", buffer="16K"))
    with daemon.connect(NOBODY) as connection:
        for turn in range(40):
            events = [f"page-faults/name=e{turn}_{n}{'x' * 220}/" for n in range(60)]
            reply = connection.request("session.set", name="s", event=events)
            if "error" in reply:
                break
            faulter("touch 1")
    assert reply["error"]["data"]["reason"] == "quota" and "names" in reply["error"]["message"]
