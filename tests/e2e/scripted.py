# SPDX-License-Identifier: MIT
"""A stand-in for the daemon, for what the real one cannot be made to say on cue."""
import json
import socket
import threading

import rig

HEADER = {"type": "header", "format": 1, "session": "s", "source": "perf", "clock": "monotonic"}
CONFIG = {"type": "config", "gen": 1, "time": 1, "events": [{"name": "mem-loads", "period": 7}]}
BEGIN = {"jsonrpc": "2.0", "id": 1, "result": {"session": "s", "stream": 7}}


def lines(*records):
    return b"".join(json.dumps(one, separators=(",", ":")).encode() + b"\n" for one in records)


def result(value):
    return lines({"jsonrpc": "2.0", "id": 1, "result": value})


def refusal(reason, message):
    error = {"code": -32000, "message": message, "data": {"reason": reason}}
    return lines({"jsonrpc": "2.0", "id": None, "error": error})


def end(reason="stopped", delivered=0, exact=True, **lost):
    return {"type": "end", "reason": reason, "produced": delivered + sum(lost.values()),
            "delivered": delivered, "filtered": 0,
            "lost": {"hardware": 0, "kernel": 0, "client": 0, **lost}, "exact": exact}


def stream(*records):
    return lines(BEGIN, HEADER, CONFIG, *records)


class Scripted:
    """Answers one request with `answer`, sent `piece` bytes at a time, and hangs up."""

    def __init__(self, folder, answer, piece=1 << 30):
        self.path, self.request = folder / "scripted", None
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.settimeout(rig.TIMEOUT)
        self.listener.bind(str(self.path))
        self.listener.listen()
        self.thread = threading.Thread(target=self._serve, args=(answer, piece))
        self.thread.start()

    def _serve(self, answer, piece):
        connection, _ = self.listener.accept()
        with connection, connection.makefile("rb") as requests:
            self.request = json.loads(requests.readline())
            try:
                for start in range(0, len(answer), piece):
                    connection.sendall(answer[start:start + piece])
            except ConnectionError:
                pass  # the client has had enough

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.thread.join()
        self.listener.close()
        self.path.unlink()
