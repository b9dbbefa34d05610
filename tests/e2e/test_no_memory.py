# SPDX-License-Identifier: MIT
"""Each allocation of each kind of request fails in turn, inside json-c, libevent and libc too.

The answer must be whole, or a refusal that names memory, or none; and the daemon must be as it was.
The run under ASan finds what leaks.
"""
import contextlib
import errno
import http.client
import itertools
import json
import os
import re
import select
import signal

import pytest

import live
import rig
import schemas
from faults import FOREVER, start_faulty
from live import Faulter

SPEC = {"event": "page-faults", "buffer": "64K"}
VIEW = {"fields": ["addr", "comm"], "where": f'{live.OURS} and comm ~ "faul*"'}
SAVED = {"name": "saved", "uid": os.geteuid(), "gid": os.getegid(), "access": "root",
         "spec": {"event": ["page-faults"], "period": 7, "all_cpus": True}, "state": "paused"}
both_ways = pytest.mark.parametrize("times", [1, FOREVER], ids=["once", "from-then-on"])


@pytest.fixture
def faulty(start_daemon, scratch):
    return start_faulty(start_daemon, scratch)


def each_failure(faults, times, stride=1):
    """Yields a context for each allocation, or for each fifth if all after it fail too, until one
    is left with nothing having failed."""
    for skip in itertools.count(0, stride if times == 1 else 5 * stride):
        yield faults.failing("any_alloc", errno.ENOMEM, skip, times)
        if not faults.failed:
            assert skip
            return


def ask(daemon, failing, line):
    """Connects and sends a line. Gives the reply, or None if the daemon hung up."""
    with failing, daemon.connect() as connection, contextlib.suppress(ConnectionError):
        connection.socket.sendall(line)
        return connection.read()
    return None


def request(method, **params):
    # The id is longer than json-c's first buffer.
    return {"jsonrpc": "2.0", "id": "i" * 40, "method": method, "params": params}


def line_of(message):
    return json.dumps(message).encode() + b"\n"


def is_refusal(reply, expected=False):
    if reply and "error" in reply and not expected:
        assert "memory" in reply["error"]["message"].lower(), reply
    return not reply or "error" in reply and "memory" in reply["error"]["message"].lower()


def shape(reply):
    """All of a reply but its numbers."""
    return re.sub(r"\d+", "0", json.dumps(reply)).split(", ")


def sessions(daemon):
    return daemon.call("session.status")["sessions"]


@both_ways
@pytest.mark.parametrize("message, stride", [
    (request("session.status"), 1),
    (request("session.flush", name="s"), 1),
    (request("daemon.dump"), 1),
    (request("daemon.info"), 1),
    (request("daemon.events"), 3),
    (request("rpc.discover"), 41),
    (request("session.start", name="t", perod=1.5), 1),
    ([request("session.status", name="none"), request("nothing"), 1], 1),
], ids=["status", "flush", "dump", "info", "events", "discover", "mistake", "batch"])
def test_a_question(faulty, message, stride, times):
    daemon, faults = faulty
    daemon.call("session.start", name="s", pid=Faulter(daemon).pid, keep=9, **SPEC)
    held = live.holdings(daemon)
    whole = ask(daemon, contextlib.nullcontext(), line_of(message))
    for failing in each_failure(faults, times, stride):
        reply = ask(daemon, failing, line_of(message))
        for part, expected in zip(reply, whole, strict=True) if isinstance(reply, list) else [
                (reply, whole)]:
            if not is_refusal(part, True):
                assert shape(part) == shape(expected)
    assert live.holdings(daemon) == held
    assert daemon.call("daemon.info")["usage"]["sessions"] == 1


@both_ways
@pytest.mark.parametrize("verb", ["start", "set", "pause", "resume", "stop"])
def test_a_change_is_made_whole_or_not_at_all(faulty, verb, times):
    daemon, faults = faulty
    faulter = Faulter(daemon)
    idle = live.holdings(daemon)
    start = {"pid": faulter.pid, "keep": 9, **SPEC}
    params = {"start": start, "set": {"stack": True}}.get(verb, {})

    def outcome():
        return [(status["state"], status["spec"]) for status in sessions(daemon)]

    def attempt(failing):
        watcher = None if verb == "start" else live.start(daemon, faulter, **SPEC)
        if verb == "resume":
            daemon.call("session.pause", name="s")
        before = outcome()
        reply = ask(daemon, failing, line_of(request(f"session.{verb}", name="s", **params)))
        after = outcome()
        if after:
            daemon.call("session.resume", name="s")
            faulter("touch 2")
            last = daemon.call("session.stop", name="s")
            assert last["produced"] >= 2 and not any(last["lost"].values())
        if watcher:
            watcher.thread.join(rig.TIMEOUT)
            check_stream(watcher.so_far())
        assert live.holdings(daemon) == idle
        return reply, before, after

    whole, _, done = attempt(contextlib.nullcontext())
    for failing in each_failure(faults, times):
        reply, before, after = attempt(failing)
        if is_refusal(reply):
            assert after in (before, done), reply
        else:
            schemas.check_reply(f"session.{verb}", reply)
            assert after == done and reply["result"].keys() >= whole["result"].keys() - {"reason"}


REQUIRED = {"header": {"format", "source", "clock", "session"},
            "config": {"gen", "time", "cause", "events"}, "state": {"state", "active", "time"},
            "end": {"reason", "produced", "delivered", "filtered", "lost", "exact"}}


def check_stream(records):
    """A stream may break off, which a client notices. What it does say must be whole and true."""
    for record in records:
        assert record.keys() >= REQUIRED.get(record["type"], set()), record
    generations = [config["gen"] for config in rig.of_type(records, "config")]
    assert generations == list(range(generations[0], generations[-1] + 1)) if generations else True
    if records and records[-1]["type"] == "end":
        end = rig.check_balance(records)
        assert end["lost"].keys() == {"hardware", "kernel", "client"}
        assert end["reason"] != "error" or "memory" in end["message"]
        return end["reason"] != "error"
    return False


@both_ways
@pytest.mark.parametrize("kind", ["record", "watch", "history"])
def test_a_stream_from_its_request_to_its_end(faulty, kind, times):
    daemon, faults = faulty
    faulter = Faulter(daemon)
    if kind != "record":
        daemon.call("session.start", name="s", pid=faulter.pid, keep=600, **SPEC)
    kept = faulter("touch 3")
    if kind != "record":
        # Or their drain could meet a failure, and the history would begin again without them.
        daemon.call("session.flush", name="s")
    held, count = live.holdings(daemon), len(sessions(daemon))
    message = {"record": request("session.record", pid=faulter.pid, **SPEC, **VIEW, duration=600),
               "watch": request("session.watch", name="s", **VIEW, duration=600),
               "history": request("session.watch", name="s", **VIEW, last=600)}[kind]

    for failing in each_failure(faults, times):
        with daemon.connect() as control, daemon.connect() as stream:
            control.call("session.status")
            reply = None
            with failing, contextlib.suppress(ConnectionError):
                stream.socket.sendall(line_of(message))
                reply = stream.read()
                if not is_refusal(reply) and kind != "history":
                    kept = faulter("touch 3")
                    control.request("session.stop", stream=reply["result"]["stream"])
                elif not is_refusal(reply):
                    rig.wait_for(lambda: has_hung_up(stream), "the end")
            if reply and not is_refusal(reply):
                with daemon.connect() as again:
                    again.request("session.stop", stream=reply["result"]["stream"])
                records = stream.read_all()
                if check_stream(records) and not any(records[-1]["lost"].values()):
                    assert live.pages(records) == list(kept) or rig.of_type(records, "state")
        rig.wait_for(lambda: [item["watchers"] for item in sessions(daemon)] == [0] * count, "that")
        assert live.holdings(daemon) == held


def has_hung_up(connection):
    poll = select.poll()
    poll.register(connection.socket, 0)
    return poll.poll(0)


@both_ways
def test_the_state_file_is_the_old_or_the_new(faulty, times):
    daemon, faults = faulty
    path = daemon.folder / "state" / "sessions.json"
    daemon.stop()
    path.write_text(json.dumps({"format": 1, "sessions": [SAVED]}))
    daemon.start()
    daemon.call("session.set", name="saved", period=7)
    old = path.read_text()
    for failing in each_failure(faults, times):
        reply = ask(daemon, failing, line_of(request("session.set", name="saved", period=9)))
        assert path.read_text() in (old, old.replace('"period":7', '"period":9'))
        if path.read_text() == old and not is_refusal(reply):
            assert "will not come back" in reply["result"]["notices"][-1]
        daemon.call("session.set", name="saved", period=7)


def test_a_reload_leaves_the_old_config_or_the_new(faulty):
    daemon, faults = faulty
    faulter = Faulter(daemon)
    text = f"[session c]\nevent = page-faults\npid = {faulter.pid}\nbuffer = 64K\nperiod = %d\n"

    def reload(period, failing):
        daemon.configure(text % period)
        with daemon.connect() as connection, failing, contextlib.suppress(ConnectionError):
            daemon.process.send_signal(signal.SIGHUP)
            # The signal is served in the turn of the first request at the latest.
            connection.request("nothing")
        daemon.call("session.status")
        return [(status["spec"]["period"], status["state"]) for status in sessions(daemon)]

    for failing in each_failure(faults, 1):
        assert reload(7, contextlib.nullcontext()) == [(7, "running")]
        assert reload(9, failing) in ([(7, "running")], [(9, "running")], [(9, "error")])


@both_ways
def test_a_scrape_is_whole_or_fails(start_daemon, scratch, times):
    daemon, faults = start_faulty(start_daemon, scratch, "metrics = 127.0.0.1:0\n")
    port = int(re.findall(r":(\d+)/metrics", daemon.log())[-1])

    def scrape(failing):
        """The names on the page, if a client would take it for one."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=1)) as client:
            with failing, contextlib.suppress(OSError, http.client.HTTPException):
                client.request("GET", "/metrics")
                reply = client.getresponse()
                if reply.status == 200:
                    return re.findall(r"^\w+", reply.read().decode(), re.MULTILINE)
        return None

    whole = rig.wait_for(lambda: scrape(contextlib.nullcontext()), "a page")
    for failing in each_failure(faults, times):
        assert scrape(failing) in (None, whole)
        assert daemon.process.poll() is None, daemon.log()
    assert rig.wait_for(lambda: scrape(contextlib.nullcontext()), "a page") == whole
