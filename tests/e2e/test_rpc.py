# SPDX-License-Identifier: MIT
"""JSON-RPC as its specification and the OpenRPC document say, with bad requests too."""
import json
import re
import socket
import subprocess

import pytest

import pages
import rig
import schemas
from pages import FAULTS

STATUS = b'{"jsonrpc":"2.0","id":7,"method":"session.status"}'


def exchange(daemon, data):
    """Sends bytes, half-closes, and returns every line of the answer."""
    with daemon.connect() as connection:
        connection.socket.sendall(data)
        connection.socket.shutdown(socket.SHUT_WR)
        return connection.read_all()


def test_every_method_answers_as_the_document_says(daemon):
    assert daemon.call("rpc.discover") == schemas.OPENRPC
    target = pages.Server(daemon)
    calls = [
        ("session.start", {"name": "s", "pid": [target.pid], "keep": "5s", **FAULTS}),
        ("session.watch", {"name": "s", "fields": ["pid", "addr"], "duration": 5}),
        ("session.watch", {"name": "s", "last": "1s"}),
        ("session.record", {"pid": target.pid, "where": "pid > 0", "symbols": True}),
        ("session.set", {"name": "s", "period": 2, "stack": True}),
        *((f"session.{verb}", {"name": "s"}) for verb in ("flush", "pause", "resume", "status")),
        *((method, {}) for method in ("session.status", "daemon.info", "daemon.events",
                                      "daemon.dump", "rpc.discover")),
        ("session.stop", {"name": "s"}),
    ]
    assert {method for method, _ in calls} == set(schemas.METHODS)
    for method, params in calls:
        schemas.check_params(method, params)
        with daemon.connect() as connection:
            reply = connection.request(method, **params)
        assert "result" in reply, reply
        schemas.check_reply(method, reply)


@pytest.mark.parametrize("line, code, why", [
    (b"hello", -32700, "not JSON"),
    (b'{"jsonrpc":"2.0","id":1,"method":"session.status"} x', -32700, "not JSON"),
    (b"\x00\xff\x01", -32700, "binary"),
    (b"[" * 5000, -32700, "nested"),
    (b"x" * 200000, -32600, "128K"),
    (b"42", -32600, "object"),
    (b"null", -32600, "object"),
    (b"[]", -32600, "batch"),
    (b'{"id":1,"method":"session.status"}', -32600, "jsonrpc"),
    (b'{"jsonrpc":"2.0","id":1}', -32600, "method"),
    (b'{"jsonrpc":"2.0","id":{},"method":"daemon.info"}', -32600, "id"),
    (b'{"jsonrpc":"2.0","id":NaN,"method":"daemon.info"}', -32700, "byte 23"),
    (b'{"jsonrpc":"2.0","id":1.,"method":"daemon.info"}', -32700, "number"),
    (b'{"jsonrpc":"2.0","id":1,"method\\u0000x":"daemon.info"}', -32700, "name"),
    (b'{"jsonrpc":"2.0","id":18446744073709551615,"method":"daemon.info"}', -32600, "id"),
    (b'{"jsonrpc":"2.0","id":1e999,"method":"daemon.info"}', -32600, "id"),
    (b'{"jsonrpc":"2.0","id":"\xff","method":"daemon.info"}', -32600, "id"),
    (b'{"jsonrpc":"2.0","id":1,"method":"daemon.info","params":3}', -32600, "params"),
    (b'{"jsonrpc":"2.0","id":1,"method":"session.stop","params":["s"]}', -32602, "by name"),
    (b'{"jsonrpc":"2.0","id":1,"method":"session.wach"}', -32601, "session.watch"),
    (b'{"jsonrpc":"2.0","method":"session.watch","params":{"name":"s"}}', -32600, "needs an id"),
], ids=lambda value: str(value)[:24])
def test_a_malformed_request_gets_an_error_and_the_connection_goes_on(daemon, line, code, why):
    refusal, reply = exchange(daemon, line + b"\n" + STATUS + b"\n")
    assert refusal["error"]["code"] == code and why in refusal["error"]["message"]
    schemas.check_reply("session.status", refusal)
    assert reply == {"jsonrpc": "2.0", "id": 7, "result": {"sessions": []}}


def test_text_beyond_ascii_is_taken_as_it_is(daemon):
    line = '{"jsonrpc":"2.0","id":"caf\u00e9 \u20ac","method":"session.status"}\n'
    assert [reply["id"] for reply in exchange(daemon, line.encode())] == ["caf\u00e9 \u20ac"]


def test_an_id_beyond_64_bits_is_refused(daemon):
    """Whether json-c itself refuses it depends on its version."""
    line = b'{"jsonrpc":"2.0","id":123456789012345678901,"method":"daemon.info"}\n'
    assert exchange(daemon, line)[0]["error"]["code"] in (-32600, -32700)


@pytest.mark.parametrize("method, params, reason, why", [
    ("session.start", {}, "invalid", "name"),
    ("session.start", {"name": "a/b"}, "invalid", "session name"),
    ("session.start", {"name": "a\0b"}, "invalid", "NUL"),
    ("session.start", {"name": "s", "perod": 3}, "invalid", "'period'"),
    ("session.start", {"name": "s", "period": -1}, "invalid", "period"),
    ("session.start", {"name": "s", "keep": "soon"}, "invalid", "keep"),
    ("session.start", {"name": "s", "period": 1, "frequency": 1}, "invalid", "frequency"),
    ("session.start", {"name": "s", "pid": 2**22 + 9}, "not-found", "no process"),
    ("session.record", {"pid": 2**22 + 9, "duration": 0}, "invalid", "duration"),
    ("session.record", {"command": True}, "invalid", "pid"),
    ("session.watch", {"name": "s", "fields": ["adr"]}, "invalid", "addr"),
    ("session.watch", {"name": "none"}, "not-found", "none"),
    ("session.stop", {"stream": 99}, "not-found", "99"),
    ("daemon.info", {"name": "s"}, "invalid", "name"),
])
def test_bad_parameters_are_named(daemon, method, params, reason, why):
    refusal = daemon.refusal(method, **params)
    assert refusal[0] == reason and why in refusal[1]


def test_a_bad_filter_leaves_no_session(daemon):
    target = pages.Server(daemon)
    reason, message = daemon.refusal("session.record", pid=target.pid, where="latncy > 3")
    assert reason == "invalid" and "latency" in message
    assert daemon.call("session.status")["sessions"] == []


def test_batches_notifications_and_ids(daemon):
    target = pages.Server(daemon)
    start = {"jsonrpc": "2.0", "method": "session.start",
             "params": {"name": "s", "pid": target.pid}}
    watch = {"jsonrpc": "2.0", "id": None, "method": "session.watch", "params": {"name": "s"}}
    batch = [start, {**json.loads(STATUS), "id": "\u20ac"}, 5, watch]
    lines = [json.dumps(batch), "", json.dumps([start]), json.dumps(start) + "\r", STATUS.decode()]
    replies, last = exchange(daemon, "\n".join(lines).encode())
    assert [reply["id"] for reply in replies] == ["\u20ac", None, None]
    assert replies[0]["result"]["sessions"][0]["name"] == "s"
    assert [reply["error"]["code"] for reply in replies[1:]] == [-32600, -32600]
    assert last["id"] == 7


def test_a_request_may_come_a_byte_at_a_time(daemon):
    with daemon.connect() as connection:
        for byte in STATUS + b"\n":
            connection.socket.send(bytes([byte]))
        assert connection.read()["id"] == 7


def test_a_thousand_pipelined_requests_are_answered_in_order(daemon):
    lines = b"".join(STATUS.replace(b"7", b"%d" % i) + b"\n" for i in range(1000))
    assert [reply["id"] for reply in exchange(daemon, lines)] == list(range(1000))


def test_names_are_per_owner(start_daemon):
    daemon = start_daemon("[session reserved]\nsource = replay\nfile = /nonexistent\n")
    for user in rig.NOBODY, rig.OTHER:
        pid = pages.Server(daemon, user).pid
        assert daemon.call("session.start", user=user, name="s", pid=pid)["name"] == "s"
        assert daemon.refusal("session.start", user=user, name="s", pid=pid)[0] == "exists"
        assert daemon.refusal("session.start", user=user, name="reserved", pid=pid)[0] == "exists"

    def names(user):
        return [status["name"] for status in daemon.call("session.status", user=user)["sessions"]]

    assert names(rig.NOBODY) == ["s"]
    assert names(rig.MEMBER) == names(rig.ROOT) == ["reserved", "nobody/s", "64901/s"]
    for name in "nobody/s", "nobody/none":
        assert daemon.refusal("session.watch", user=rig.OTHER, name=name)[0] == "denied"
    assert daemon.refusal("session.stop", user=rig.MEMBER, name="nobody/s")[0] == "denied"
    assert daemon.call("session.stop", name="nobody/s")["state"] == "ended"


def test_the_socat_client_works_as_the_manual_writes_it(start_daemon, tools, captures):
    path = next(path for path in sorted(captures.glob("*.data"))
                if re.search(rb'"latency":\d{4}|"latency":[3-9]\d\d',
                             tools.dsctl("decode", path).stdout))
    daemon = start_daemon(f"[session memory]\nsource = replay\nfile = {path}\n")
    script = (rig.SOURCE / "docs/protocol.md").read_text().split("```sh\n")[1].split("```")[0]
    script = script.replace("/run/dsd/dsd.sock", str(daemon.socket)).strip() + " -c"

    def run(user):
        return rig.parse(subprocess.check_output(["sh", "-c", script], timeout=rig.TIMEOUT,
                                                 **user.options()))

    assert run(rig.NOBODY)[0]["error"]["data"]["reason"] == "denied"
    decoded = rig.parse(tools.dsctl("decode", path).stdout)
    assert run(rig.ROOT) == [item for item in decoded if item.get("latency", 0) > 200] != []


def test_a_half_closed_client_is_streamed_to_until_it_hangs_up(daemon):
    target = pages.Server(daemon)
    with daemon.stream("session.record", pid=target.pid, **FAULTS) as stream:
        stream.socket.shutdown(socket.SHUT_WR)
        page = hex(target.order(1).start)
        while stream.read().get("addr") != page:
            pass
        assert daemon.call("session.status")["sessions"][0]["watchers"] == 1
    rig.wait_for(lambda: not daemon.call("session.status")["sessions"], "the session's end")
