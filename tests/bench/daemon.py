# SPDX-License-Identifier: MIT
"""A private dsd, and what it costs."""
import contextlib
import os
import pathlib
import socket
import subprocess
from typing import Any, Iterator

from bench import BUILD, DSCTL, TIMEOUT, Argv, Bench, Failed, strings
from protocol import Connection, free_port, wait_for

SYNTHETIC = "tests/bench/dsd_synthetic"


@contextlib.contextmanager
def background(argv: Argv, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A process that is ended, if it still runs, when the block is left."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
    with subprocess.Popen(strings(argv), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def finish(process: "subprocess.Popen[bytes]") -> None:
    if process.wait(TIMEOUT):
        raise Failed(f"{process.args!r} gave {process.returncode}")


class Daemon:
    def __init__(self, pid: int, path: pathlib.Path, port: int) -> None:
        self.path, self.port = path, port
        self.proc = pathlib.Path(f"/proc/{pid}")

    def dsctl(self, *args: object) -> Argv:
        return [DSCTL, "--socket", self.path, *args]

    def call(self, method: str, **params: object) -> Any:
        with Connection(self.path) as connection:
            return connection.call(method, **params)

    def status(self, name: str) -> Any:
        return self.call("session.status", name=name)["sessions"][0]

    def scrape(self) -> None:
        with socket.create_connection(("127.0.0.1", self.port), TIMEOUT) as connection:
            connection.sendall(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")
            with connection.makefile("rb") as reply:
                if b"\ndsd_" not in reply.read():
                    raise Failed("/metrics gave no metrics")

    def cpu(self) -> float:
        """Seconds of user and system time so far."""
        return int((self.proc / "schedstat").read_text().split()[0]) / 1e9

    def user_cpu(self) -> float:
        """The kernel's estimate from its ticks, and never less than one."""
        ticks = int((self.proc / "stat").read_text().rpartition(")")[2].split()[11])
        return max(ticks, 1) / os.sysconf("SC_CLK_TCK")

    def peak_memory(self) -> float:
        """In MiB, with the rings and queues."""
        return int((self.proc / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    def ring_memory(self) -> float:
        """In MiB: as much of the kernel's rings as counts as the daemon's."""
        rings = (self.proc / "smaps").read_text().split("[perf_event]")[1:]
        return sum(int(ring.split("Rss:")[1].split()[0]) for ring in rings) / 1024


@contextlib.contextmanager
def serve(bench: Bench, config: str = "", program: str = "dsd") -> Iterator[Daemon]:
    path, file, log = (bench.folder / name for name in ("sock", "dsd.conf", "dsd.log"))
    port = free_port()
    file.write_text(config)
    argv = [BUILD / program, "--config", file, "--socket", path, "--metrics", f"127.0.0.1:{port}"]
    with log.open("w") as errors, background(argv, stderr=errors) as process:
        wait_for(lambda: "listening on" in log.read_text() or process.poll() is not None, "dsd")
        if process.returncode is None:
            yield Daemon(process.pid, path, port)
            process.terminate()
        if process.wait(TIMEOUT):
            raise Failed(f"dsd gave {process.returncode}: {log.read_text()}")


def replaying(path: pathlib.Path) -> str:
    """The config for a session `file`, which waits for its first watcher."""
    return f"[session file]\nsource = replay\nfile = {path}\nwait = yes\n"


def lost(status: Any) -> int:
    return int(sum(status["lost"].values()))
