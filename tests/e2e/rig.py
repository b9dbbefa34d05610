# SPDX-License-Identifier: MIT
"""Real daemons, sockets and users for the end-to-end tests."""
import dataclasses
import os
import pathlib
import shutil
import signal
import subprocess

import pytest

import protocol
from protocol import TIMEOUT, check_balance, free_port, of_type, parse, wait_for  # noqa: F401

SOURCE = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("DSD_BUILD", SOURCE / "build"))
CAPTURES = pathlib.Path(os.environ.get("DSD_CAPTURES", SOURCE.parent / "shared" / "captures"))
GROUP = 64900
# For `perf record`, which loses samples whenever it waits for a CPU with its default of 512 KiB.
PERF_RING = ("-m", "8M") if os.geteuid() == 0 else ()


@dataclasses.dataclass(frozen=True)
class User:
    uid: int
    groups: tuple = ()

    def options(self):
        """The arguments of subprocess.Popen() that run a program as this user."""
        if self.uid == os.geteuid() and not self.groups:
            return {}
        if os.geteuid() != 0:
            pytest.skip("acting as another user needs root")
        return {"user": self.uid, "group": self.uid, "extra_groups": list(self.groups)}


SELF = User(os.geteuid())
ROOT = User(0)
NOBODY = User(65534)
OTHER = User(64901)
MEMBER = User(64902, (GROUP,))


def cannot_sample():
    paranoid = int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    if os.geteuid() != 0 and paranoid > 2:
        return f"perf_event_paranoid is {paranoid}, so sampling needs root"
    return None


def catches(pid, number):
    """Whether that process has a handler for that signal."""
    mask = pathlib.Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return bool(int(mask, 16) >> (number - 1) & 1)


def wait_until_asleep(pid):
    """A workload that has answered still runs, and may fault, until it waits for the next order."""
    stat = pathlib.Path(f"/proc/{pid}/stat")
    wait_for(lambda: stat.read_bytes().rpartition(b") ")[2][:1] in b"SZ", f"{pid} to sleep",
             pause=0.0002)


def daemon_facts(kind):
    """The rest of each line of daemon_facts.c that begins with that word."""
    lines = subprocess.check_output(BUILD / "tests/e2e/daemon_facts", text=True).splitlines()
    return [line.split(" ", 1)[1] for line in lines if line.startswith(f"{kind} ")]


class Tools:
    """tools["dsctl"] is a copy of that program or workload, made on first use."""

    def __init__(self, folder):
        self.folder = folder
        folder.chmod(0o755)

    def __getitem__(self, name):
        copy = self.folder / name
        if not copy.exists():
            places = (BUILD / folder / name for folder in (".", "tests/workloads", "tests/e2e"))
            shutil.copy(next(place for place in places if place.is_file()), copy)
            if name == "dsctl":
                self["libdsd-heap.so"]
        return str(copy)

    def dsctl(self, *args, user=SELF, check=True, **options):
        """Runs dsctl to its end. With check, it must succeed."""
        run = subprocess.run([self["dsctl"], *map(str, args)], capture_output=True,
                             timeout=TIMEOUT, **user.options(), **options)
        assert b"Sanitizer" not in run.stderr and b"runtime error" not in run.stderr, run.stderr
        assert not check or run.returncode == 0, run.stderr
        return run


class Connection(protocol.Connection):
    """A connection that the daemon sees as coming from `user`."""

    def __init__(self, path, user=SELF):
        if not user.options():
            super().__init__(path)
            return
        gid, groups = os.getegid(), os.getgroups()
        try:
            os.setgroups(user.groups)
            os.setegid(user.uid)
            os.seteuid(user.uid)
            super().__init__(path)
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)


class Daemon:
    """A private dsd. `config` follows a [daemon] section that makes MEMBER a member."""

    def __init__(self, tools, folder, config="", user=SELF, program="dsd", args=(), env=None):
        self.tools, self.folder = tools, folder
        self.socket, self.config = folder / "sock", folder / "dsd.conf"
        self.children = []
        folder.mkdir()
        folder.chmod(0o1777)
        self.configure(config)
        self.argv = [tools[program], "--config", self.config, "--socket", self.socket,
                     "--state-dir", folder / "state", *args]
        self.options = {"env": {**os.environ, **(env or {})}, **user.options()}
        self.start()

    def configure(self, config):
        self.config.write_text(f"[daemon]\ngroup = {GROUP}\n{config}")

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(self.argv, stderr=log, **self.options)
        wait_for(self._answers, "the daemon")

    def _answers(self):
        assert self.process.poll() is None, self.log()
        try:
            return self.call("session.status")
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def log(self):
        return (self.folder / "log").read_text()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        status = self.process.wait(TIMEOUT)
        assert status == (-how if how == signal.SIGKILL else 0), self.log()

    def close(self):
        for child in self.children:
            child.kill()
            with child:
                pass
        if self.process.returncode is None:
            self.stop()

    def connect(self, user=SELF):
        return Connection(self.socket, user)

    def call(self, method, user=SELF, **params):
        with self.connect(user) as connection:
            return connection.call(method, **params)

    def refusal(self, method, user=SELF, **params):
        """The reason and the message of a request that must fail."""
        with self.connect(user) as connection:
            return protocol.refusal(connection.request(method, **params))

    def stream(self, method, user=SELF, **params):
        """A connection on which records follow."""
        connection = self.connect(user)
        connection.result = connection.call(method, **params)
        return connection

    def dsctl(self, *args, **options):
        return self.tools.dsctl("--socket", self.socket, *args, **options)

    def spawn(self, program, *args, user=SELF, **options):
        """Starts dsctl or a workload with pipes on stdin and stdout. It is killed at the end."""
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **user.options(),
                   "env": {**os.environ, "DSD_SOCKET": str(self.socket)}, **options}
        self.children.append(subprocess.Popen([self.tools[program], *map(str, args)], **options))
        return self.children[-1]
