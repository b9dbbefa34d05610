# SPDX-License-Identifier: MIT
"""Seeded random walks through the session state machine, against a model, checked at each step.

The workload faults only between the steps, so the model knows exactly which pages each watcher
must get, and in which generation. DSD_WALKS sets the number of walks.
"""
import errno
import os
import random
import signal

import pytest

import faults
import live
import rig

STEPS = 120
# With three breakpoints, two generations do not fit side by side.
LAYOUTS = [{"event": ["page-faults"]}, {"event": ["minor-faults"]},
           {"event": ["page-faults", *live.WORDS[:3]]}]


class Reader:
    """One watcher, what it is owed, and what it has read."""

    def __init__(self, daemon, session):
        self.connection = daemon.stream("session.watch", name=session.name)
        self.base = session.status()["produced"]
        self.gen, self.state = session.gen, session.state
        self.owed, self.records, self.accounted = [], [], 0
        self.stalled = self.has_stalled = False

    def read(self):
        record = self.connection.read()
        assert record is not None and record["type"] != "end", record
        self.take(record)

    def take(self, record):
        self.records.append(record)
        self.accounted += record["type"] == "sample"
        self.accounted += record.get("count", 0) if record["type"] == "lost" else 0

    def told(self):
        """The generation and the state that the stream is in, having checked the way there."""
        gen, state, begin = None, "running", 0
        for record in self.records:
            if record["type"] == "config":
                assert record["gen"] == (gen + 1 if gen else self.gen)
                assert gen is None or (state == "running" and record["gap_ns"] >= 0)
                gen, begin = record["gen"], record["time"]
            elif record["type"] == "state" and record["state"] in ("paused", "error"):
                assert state == ("running" if record["active"] else record["state"])
                state = record["state"] if record["active"] else "running"
            elif record["type"] == "sample":
                assert (record["gen"], state) == (gen, "running") and record["time"] >= begin
        return gen, state

    def check_pages(self):
        got = [(live.page_of(record), record["gen"], "stack" in record)
               for record in self.records if live.page_of(record) is not None]
        lost = sum(record["count"] for record in rig.of_type(self.records, "lost"))
        assert self.has_stalled or not lost
        assert got == sorted(set(got)) and set(got) <= set(self.owed)
        assert 0 <= len(self.owed) - len(got) <= lost

    def catch_up(self, session, status):
        while self.accounted < status["produced"] - self.base:
            self.read()
        while self.told() != (session.gen, session.state):
            self.read()
        assert self.accounted == status["produced"] - self.base
        self.check_pages()

    def finish(self, reason):
        for record in self.connection.read_all():
            self.take(record)
        self.connection.close()
        self.told()
        assert rig.check_balance(self.records)["reason"] == reason
        if reason != "error":
            self.check_pages()


class Session:
    def __init__(self, daemon, name):
        self.daemon, self.name = daemon, name
        self.workload = live.Faulter(daemon, "touch 1")
        self.state, self.readers = None, []

    def begin(self, spec):
        self.state, self.gen, self.spec = "running", 1, spec

    def end(self, reason):
        for reader in self.readers:
            reader.finish(reason)
        self.state, self.readers = None, []

    def is_crowded(self):
        return len(self.spec["event"]) > 1

    def request(self, verb, **params):
        with self.daemon.connect() as connection:
            return connection.request(f"session.{verb}", name=self.name, **params)

    def status(self):
        return self.request("status")["result"]["sessions"][0]


class Walk:
    def __init__(self, daemon, injector, seed):
        self.daemon, self.injector, self.random = daemon, injector, random.Random(seed)
        self.sessions = [Session(daemon, name) for name in ("a", "b", "configured")]
        daemon.configure("queue-size = 64K\n[session configured]\nevent = page-faults\n"
                         f"pid = {self.sessions[-1].workload.pid}\n")
        self.restart(None)

    def spec(self):
        return {**self.random.choice(LAYOUTS), "stack": self.random.random() < 0.5}

    def start(self, session):
        spec = self.spec()
        reply = session.request("start", pid=session.workload.pid, **spec)
        if session.state or session.name == "configured":
            assert reply["error"]["data"]["reason"] == "exists"
        else:
            assert "result" in reply, reply
            session.begin(spec)

    def touch(self, session):
        flood = all(reader.stalled for reader in session.readers)
        pages = session.workload(f"touch {self.random.choice([1, 10, 100, 5000 if flood else 2])}")
        for reader in session.readers:
            if session.state == "running":
                reader.owed += [(page, session.gen, session.spec["stack"]) for page in pages]

    def watch(self, session):
        session.readers.append(Reader(self.daemon, session))

    def stall(self, session):
        for reader in session.readers:
            reader.stalled = self.random.random() < 0.7
            reader.has_stalled |= reader.stalled

    def disconnect(self, session):
        if session.readers:
            session.readers.pop(self.random.randrange(len(session.readers))).connection.close()

    def set(self, session):
        session.spec = self.spec()
        assert session.request("set", **session.spec)["result"]["state"] == session.state
        session.gen += session.state == "running"

    def flush(self, session):
        assert session.request("flush")["result"]["state"] == session.state

    def pause(self, session):
        assert ("error" in session.request("pause")) == (session.state == "error")
        session.state = "error" if session.state == "error" else "paused"

    def resume(self, session):
        assert "result" in session.request("resume")
        session.gen += session.state != "running"
        session.state = "running"

    def stop(self, session):
        assert session.request("stop")["result"]["state"] == "ended"
        session.end("stopped")

    def fail(self, session):
        """The source refuses everything for the length of one request."""
        code = self.random.choice([errno.EBUSY, errno.EBUSY, errno.EMFILE])
        with self.injector.failing("perf_open", code, times=faults.FOREVER):
            if session.state == "running":
                assert "error" in session.request("set", **LAYOUTS[-1])
            else:
                assert "error" in session.request("resume")
        # It closed the old events to make room, and could not open them again.
        if session.state == "running" and session.is_crowded():
            session.state = "error"

    def corrupt(self, session):
        if session.state != "running":
            return
        with self.injector.failing("decode", errno.EBADMSG):
            session.workload("touch 1")
            rig.wait_for(lambda: session.status()["state"] == "ended", "the session's end")
        session.end("error")

    def restart(self, _):
        how = self.random.choice([signal.SIGTERM, signal.SIGKILL])
        self.daemon.process.send_signal(how)
        for session in self.sessions:
            while how == signal.SIGKILL and session.readers:
                self.disconnect(session)
            session.end("shutdown")
        assert self.daemon.process.wait(rig.TIMEOUT) == (0 if how == signal.SIGTERM else -how)
        self.daemon.start()
        self.sessions[-1].begin({**LAYOUTS[0], "stack": False})

    def check(self):
        listed = {status["name"] for status in self.daemon.call("session.status")["sessions"]
                  if status["state"] != "ended"}
        assert listed == {session.name for session in self.sessions if session.state}
        for session in filter(lambda session: session.state, self.sessions):
            status = session.request("flush")["result"]
            assert (status["state"], status["gen"]) == (session.state, session.gen)
            assert status["filtered"] == status["lost"]["kernel"] == 0
            for reader in session.readers:
                if not reader.stalled:
                    reader.catch_up(session, status)

    def step(self):
        weights = {self.touch: 30, self.watch: 10, self.set: 14, self.flush: 3, self.pause: 5,
                   self.resume: 9, self.stall: 7, self.disconnect: 3, self.fail: 12, self.start: 1,
                   self.stop: 1.5, self.corrupt: 1, self.restart: 1.5}
        session = self.random.choice(self.sessions)
        (action,) = self.random.choices(list(weights), list(weights.values()))
        if not session.state and action not in (self.touch, self.restart):
            action = self.start
        print(action.__name__, session.name, session.state)
        action(session)
        self.check()


@pytest.mark.parametrize("seed", range(int(os.environ.get("DSD_WALKS", 6))))
def test_a_random_walk_keeps_the_balance_the_barrier_and_the_error(start_daemon, scratch, seed):
    walk = Walk(*faults.start_faulty(start_daemon, scratch), seed)
    reached = set()
    for _ in range(STEPS):
        walk.step()
        reached.update(session.state for session in walk.sessions)
    assert seed >= 6 or reached >= {"running", "paused", "error"}
    walk.restart(None)
