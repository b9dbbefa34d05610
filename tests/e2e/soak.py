# SPDX-License-Identifier: MIT
"""soak.py [MINUTES]: clients come and go on a private daemon, which must end as it began.

It runs outside CI, as root, for 20 minutes by default. Once a minute it lets the daemon come to
rest and prints its memory and descriptors.
"""
import collections
import os
import pathlib
import random
import sys
import tempfile
import time

import live
import pages
import rig
from mapper import Mapper, code_samples

SLACK = 2**20
USERS = [rig.NOBODY, rig.OTHER, rig.MEMBER]


class Soak:
    def __init__(self, daemon):
        self.daemon, self.random = daemon, random.Random(1)
        self.done = collections.Counter()
        self.workloads = {user: daemon.spawn("pages", "serve", user=user) for user in USERS}
        for user, workload in self.workloads.items():
            workload.stdout.readline()
            daemon.call("session.start", user, name="kept", pid=workload.pid, keep=2)

    def touch(self, user, count):
        """In a new image each time, so that the workload's mappings do not pile up."""
        workload = self.workloads[user]
        for line in count, "exec " + self.daemon.tools["pages"]:
            workload.stdin.write(f"{line}\n".encode())
            workload.stdin.flush()
            workload.stdout.readline()

    def record(self, user):
        run = self.daemon.dsctl("record", "-g", "--", self.daemon.tools["pages"], "spread", 2, 2,
                                200, user=user)
        self.done["samples"] += rig.check_balance(rig.parse(run.stdout))["produced"]

    def kill_a_client(self, user):
        client = self.daemon.spawn("dsctl", "record", "-e", "page-faults", "-p",
                                   self.workloads[user].pid, user=user)
        time.sleep(self.random.random() * 0.02)
        client.kill()
        with self.daemon.children.pop():
            pass

    def watch_and_reprogram(self, user):
        watcher = live.Watcher(self.daemon, "kept", user, symbols=True,
                               where=f"period != {self.random.randrange(2, 99)}")
        self.daemon.call("session.set", user, name="kept", stack=self.random.random() < 0.5)
        self.touch(user, 500)
        for verb in "pause", "resume", "flush":
            self.daemon.call(f"session.{verb}", user, name="kept")
        self.daemon.call("session.stop", user, stream=watcher.connection.result["stream"])
        self.done["samples"] += watcher.finish()[-1]["produced"]

    def stall(self, user):
        with self.daemon.stream("session.watch", user, name="kept"):
            self.touch(user, 10000)
            self.done["samples"] += 10000

    def map_and_fork(self, user):
        """Watchers join a large process, one after it has forked and one that never reads."""
        mapper = Mapper(self.daemon, f"code {self.random.choice([300, 3000, 20000])}", "workers 2",
                        user=user)
        self.daemon.call("session.start", user, name="large", pid=[mapper.pid, *mapper.workers()],
                         event="page-faults:u", keep=60)
        mapper("merged 1000", "forks 10", "workers 5")
        with self.daemon.stream("session.watch", user, name="large"):
            late = live.Watcher(self.daemon, "large", user, fields=["ip", "dso"])
            mapper("wake 2")
            live.Watcher(self.daemon, "large", user, last=60).finish()
            records = live.stop(self.daemon, late, "large", user)
        assert all("dso" in sample for sample in code_samples(records))
        self.done["samples"] += records[-1]["produced"]
        mapper.process.kill()
        with self.daemon.children.pop():
            pass

    def watch_with_many_views(self, user):
        watchers = [live.Watcher(self.daemon, "kept", user, where=f"period != {period}")
                    for period in range(2, 32)]
        self.touch(user, 200)
        for watcher in watchers:
            self.daemon.call("session.stop", user, stream=watcher.connection.result["stream"])
            self.done["samples"] += watcher.finish()[-1]["produced"]

    def read_the_history(self, user):
        with self.daemon.stream("session.watch", user, name="kept", last=0.1) as stream:
            stream.file.read(self.random.choice([100, -1]))

    def be_refused(self, user):
        self.daemon.refusal("session.record", user, pid=self.daemon.process.pid)
        with self.daemon.connect(user) as connection:
            connection.request("daemon.dump")
            connection.socket.sendall(b'{"jsonrpc":')

    def step(self):
        action = self.random.choice([self.record, self.kill_a_client, self.watch_and_reprogram,
                                     self.stall, self.read_the_history, self.be_refused,
                                     self.map_and_fork, self.watch_with_many_views])
        action(self.random.choice(USERS))
        self.done["clients"] += 1
        time.sleep(0.05)

    def rest(self):
        """Its anonymous memory and its descriptors, once the histories have run out."""
        def is_at_rest():
            return [(status["watchers"], status.get("history", {}).get("bytes")) for status in
                    self.daemon.call("session.status")["sessions"]] == [(0, 0)] * len(USERS)

        rig.wait_for(is_at_rest, "the daemon to rest")
        self.read_the_history(USERS[0])
        time.sleep(2)
        return (pages.resident(self.daemon, "RssAnon"),
                len(os.listdir(f"/proc/{self.daemon.process.pid}/fd")))


def main():
    minutes = int(sys.argv[1]) if sys.argv[1:] else 20
    if os.geteuid() != 0 or minutes < 2:
        sys.exit("soak.py: run it as root, for 2 minutes or more")

    with tempfile.TemporaryDirectory(prefix="dsd-soak-") as name:
        folder = pathlib.Path(name)
        daemon = rig.Daemon(rig.Tools(folder), folder / "daemon", "queue-size = 1M")
        try:
            soak, readings = Soak(daemon), []
            for minute in range(1, minutes + 1):
                end = time.monotonic() + 60
                while time.monotonic() < end:
                    soak.step()
                readings.append(soak.rest())
                print(f"minute {minute:2}: {readings[-1][0] // 1024:6} KiB, {readings[-1][1]} "
                      f"descriptors, {soak.done['clients']} clients, {soak.done['samples']} "
                      "samples", flush=True)
        finally:
            daemon.close()

    early = max(memory for memory, _ in readings[:max(1, minutes // 4)])
    if readings[-1][0] > early + SLACK or readings[-1][1] != readings[0][1]:
        sys.exit("soak.py: the daemon has grown")
    print("memory and descriptors are flat")


if __name__ == "__main__":
    main()
