# SPDX-License-Identifier: MIT
"""What all suites and the benchmark know of dsd's protocol: requests, records and the balance."""
import contextlib
import json
import os
import socket
import time
from typing import Any, Callable, Optional, TypeVar

TIMEOUT = 180  # only a test that fails waits so long
Record = dict[str, Any]
T = TypeVar("T")
_reserved_ports: list[socket.socket] = []


def wait_for(condition: Callable[[], T], what: str, pause: float = 0.005,
             timeout: float = TIMEOUT) -> T:
    """Polls until condition() gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(pause)
    return result


def free_port() -> int:
    """A port for a server that sets SO_REUSEADDR. The kernel will not give it to anyone else."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved_ports.append(holder)
    return int(holder.getsockname()[1])


def request(method: str, params: Record, number: int = 1) -> str:
    """A request's line, for a socket or for socat in a guest."""
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"


def result(reply: Optional[Record]) -> Any:
    """The result of a request that must have succeeded."""
    assert reply and "result" in reply, reply
    return reply["result"]


def refusal(reply: Optional[Record]) -> tuple[str, str]:
    """The reason and the message of a request that must have failed."""
    assert reply and "error" in reply, reply
    return reply["error"]["data"]["reason"], reply["error"]["message"]


def parse(data: bytes | str) -> list[Record]:
    """JSON lines, which must be valid UTF-8, as a list of records."""
    text = data if isinstance(data, str) else data.decode()
    return [json.loads(line) for line in text.split("\n") if line]


def of_type(records: list[Record], *kinds: str) -> list[Record]:
    return [record for record in records if record["type"] in kinds]


def check_balance(records: list[Record]) -> Record:
    """Checks a whole stream's `end` against itself and against the records, and returns it."""
    end = records[-1]
    assert (records[0]["type"], end["type"]) == ("header", "end")
    assert end["produced"] == end["delivered"] + end["filtered"] + sum(end["lost"].values())
    assert end["delivered"] == len(of_type(records, "sample", "branch"))
    for stage, count in end["lost"].items():
        told = (lost.get("count", 0) for lost in of_type(records, "lost") if lost["stage"] == stage)
        assert sum(told) == count, stage
    return end


class Connection:
    """A connection to a daemon on this machine."""

    def __init__(self, path: "os.PathLike[str] | str") -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        self.socket.connect(str(path))
        self.file = self.socket.makefile("rb")

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.file.close()
        self.socket.close()

    def read(self) -> Optional[Record]:
        line = self.file.readline()
        return parse(line)[0] if line else None

    def read_all(self) -> list[Record]:
        return parse(self.file.read())

    def request(self, method: str, **params: object) -> Optional[Record]:
        """The whole reply, error or not."""
        # A daemon that refuses a connection says why and hangs up, perhaps before the request.
        with contextlib.suppress(BrokenPipeError):
            self.socket.sendall(request(method, params).encode())
        return self.read()

    def call(self, method: str, **params: object) -> Any:
        return result(self.request(method, **params))
