# SPDX-License-Identifier: MIT
"""A container of a test's own: pid, mount and user namespaces that last until the daemon's end."""
import pathlib
import socket
import subprocess

import pytest

import rig


class Relayed(rig.Connection):
    """A connection that a socat makes, which `prefix` starts as `user`."""

    def __init__(self, daemon, prefix, user):
        self.socket, far = socket.socketpair()
        self.socket.settimeout(rig.TIMEOUT)
        with far:
            daemon.children.append(subprocess.Popen(
                [*prefix, "socat", "FD:0", f"UNIX-CONNECT:{daemon.socket}"], stdin=far,
                **user.options()))
        self.file = self.socket.makefile("rb")


def unshare(user):
    """The command that makes root of a container out of `user`."""
    prefix = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*prefix, "true"], capture_output=True, **user.options()).returncode:
        pytest.skip("user namespaces are not allowed here")
    return prefix


class Container:
    def __init__(self, daemon, user):
        self.daemon, self.user = daemon, user
        self.process = subprocess.Popen([*unshare(user), "sh", "-c", "echo; exec cat"],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        **user.options())
        daemon.children.append(self.process)
        self.process.stdout.readline()
        pid = self.process.pid
        self.init = int(pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text())
        self.enter = ["nsenter", "--user", "--pid", "--mount", "--preserve-credentials",
                      f"--target={self.init}"]

    def connect(self):
        return Relayed(self.daemon, self.enter, self.user)

    def spawn(self, *argv):
        self.daemon.children.append(subprocess.Popen(
            [*self.enter, *map(str, argv)], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            bufsize=0, **self.user.options()))
        return self.daemon.children[-1]

    def dsctl(self, *args, check=True):
        run = subprocess.run([*self.enter, self.daemon.tools["dsctl"], "--socket",
                              self.daemon.socket, *map(str, args)], capture_output=True,
                             timeout=rig.TIMEOUT, **self.user.options())
        assert not check or run.returncode == 0, run.stderr
        return run
