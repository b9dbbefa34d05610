# SPDX-License-Identifier: MIT
"""dsd in a guest, as root and on its default paths, with carol of the dsd group as its client."""

import functools
import json
import struct
import time

import protocol
from harness import TIMEOUT
from protocol import request

BASE, PAGE = 0x200000000000, 4096  # of tests/workloads/faulter.c
OURS = f"addr >= {BASE:#x} and addr < {BASE + (PAGE << 22):#x}"
CONFIG = "/tmp/dsd.conf"
STATE = "/tmp/state/sessions.json"
CPU1 = "/sys/devices/system/cpu/cpu1/online"
FAULTS = {"event": "page-faults", "buffer": "256K"}

until = functools.partial(protocol.wait_for, pause=0.05, timeout=TIMEOUT)


def boot_rig(boot, build, modules):
    programs = [build / "dsd", build / "dsctl", build / "tests/workloads/faulter", "socat"]
    return Rig(boot(programs=programs, modules=modules, slub_debug=False,
                    args="nopti rcupdate.rcu_expedited=1"))


class Stream:
    """A watcher, which has joined by the time that it is made."""

    def __init__(self, rig, name, user, view):
        line = request("session.watch", {"name": name, **view})
        self.job = rig.guest.start(rig.SOCAT, user, line)
        rig.jobs.append(self.job)
        until(lambda: self.job.poll() or self.of_type("config"), "the stream")

    def records(self):
        reply, *records = [json.loads(line) for line in self.job.stdout().split("\n")[:-1]] or [{}]
        assert "error" not in reply, reply
        return records

    def of_type(self, kind):
        return protocol.of_type(self.records(), kind)

    def states(self, state):
        return [record for record in self.of_type("state") if record["state"] == state]

    def causes(self):
        return [config["cause"] for config in self.of_type("config")]

    def pages(self, **wanted):
        return [(int(sample["addr"], 16) - BASE) // PAGE for sample in self.of_type("sample")
                if wanted.items() <= sample.items()]

    def finish(self):
        """Waits for the `end`, checks its balance, and returns it."""
        self.job.wait()
        return protocol.check_balance(self.records())


class Rig:
    SOCAT = "socat -t 600 - UNIX-CONNECT:/run/dsd/dsd.sock"

    def __init__(self, guest):
        self.guest, self.jobs = guest, []
        guest.write(CONFIG, "")
        guest.run("mkdir -p /run/dsd")
        self.start_daemon()

    def start_daemon(self, program="dsd"):
        self.daemon = self.guest.start(f"{program} --config {CONFIG} --state-dir /tmp/state")
        until(lambda: self.daemon.poll() or "listening" in self.daemon.stderr(), "the daemon")
        assert not self.daemon.poll(), str(self.daemon.poll())

    def reload(self, config):
        before = self.daemon.stderr().count("reloaded")
        self.guest.write(CONFIG, config)
        self.daemon.signal(1)
        until(lambda: self.daemon.stderr().count("reloaded") > before, "the reload")

    def clean_up(self):
        while self.jobs:
            self.jobs.pop().stop(9)
        self.guest.write(CPU1, "1")
        if ended := self.daemon.poll():
            self.start_daemon()
        if self.guest.read(CONFIG):
            self.reload("")
        if sessions := self.call("status", "root")["sessions"]:
            self.calls([("stop", {"name": session["name"]}) for session in sessions], "root")
        assert not ended, str(ended)

    def requests(self, requests, user="carol"):
        """Sends (method, parameters) pairs on one connection. A bare method is a session's."""
        lines = "".join(request(method if "." in method else f"session.{method}", params)
                        for method, params in requests)
        return protocol.parse(self.guest.run(self.SOCAT, user, lines).stdout)

    def calls(self, requests, user="carol"):
        replies = self.requests(requests, user)
        assert len(replies) == len(requests), replies
        return [protocol.result(reply) for reply in replies]

    def call(self, method, user="carol", **params):
        return self.calls([(method, params)], user)[0]

    def refusal(self, method, user="carol", **params):
        return protocol.refusal(self.requests([(method, params)], user)[0])

    def status(self, name="s", user="carol"):
        return self.call("status", user, name=name)["sessions"][0]

    def watch(self, name="s", user="carol", **view):
        return Stream(self, name, user, view)

    def fault(self, *commands, user="bob"):
        """Runs the workload to its end."""
        self.guest.run(["faulter", f"/tmp/truth-{user}", *commands], user)

    def background(self, *commands, user="bob"):
        """Starts the workload, which does that and stays. tell() gives it more to do."""
        pipe = f"/tmp/pipe-{time.monotonic_ns()}"
        words = " ".join(f"'{command}'" for command in ("touch 0", *commands))
        job = self.guest.start(f"mkfifo {pipe}; exec faulter {pipe}.truth {words} <>{pipe}", user)
        job.pipe = pipe
        self.jobs.append(job)
        until(lambda: job.stdout().count("\n") > len(commands), "the workload")
        return job

    def truth(self, job):
        """The time before and after each fault of a workload at rest, and its thread."""
        size = PAGE + 24 * int(job.stdout().split()[-1])
        self.guest.run(f"head -c {size} {job.pipe}.truth >/tmp/head")
        return list(struct.iter_unpack("3Q", self.guest.read("/tmp/head")[PAGE:]))

    def tell(self, job, *commands):
        lines = job.stdout().count("\n") + len(commands)
        self.guest.run(f"printf '%s\\n' {' '.join(map(repr, commands))} >>{job.pipe}")
        until(lambda: job.stdout().count("\n") == lines, "the workload")
