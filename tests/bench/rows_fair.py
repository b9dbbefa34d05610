# SPDX-License-Identifier: MIT
"""The rows that show what one user's load, and the always-on session, cost everybody else."""
import array
import concurrent.futures
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import time
import unittest.mock
from typing import Callable, ContextManager, Iterator

from bench import Bench, Unavailable, need_sampling
from daemon import SYNTHETIC, Daemon, background, serve
from figures import Figure, middle, nothing_lost, number, percentile_99
from protocol import Connection, wait_for
from rows_live import pager

MEMBER = 64902  # a uid, and the gid of the daemon's group
CPUS = 256
IDLE_TIME = 60  # seconds, so that it holds one round of reads
SLEEPERS = """
import sys, threading
threading.stack_size(1 << 17)
for _ in range(int(sys.argv[1]) - 1):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""
# The model cannot be reprogrammed, so its budget is far above its rate.
ALWAYS_ON = f"""
[session memory]
cpus = 0-{CPUS - 1}
event = mem-loads
period = {CPUS * 10 ** 9 // 2000}
max-rate = 100000
keep = 30s
"""


@contextlib.contextmanager
def serve_two_users(bench: Bench) -> Iterator[Daemon]:
    if os.geteuid() != 0:
        raise Unavailable("acting as another user needs root")
    bench.folder.chmod(0o755)
    with serve(bench, f"[daemon]\ngroup = {MEMBER}\n") as daemon:
        yield daemon


def connect_as_member(daemon: Daemon) -> Connection:
    try:
        os.setegid(MEMBER)
        os.seteuid(MEMBER)
        return Connection(daemon.path)
    finally:
        os.seteuid(0)
        os.setegid(0)


@dataclasses.dataclass(frozen=True)
class Waits:
    wall: float  # the 99th percentile, in ms
    cpu: float  # the same of the daemon's CPU time in each wait


def ask_until(daemon: Daemon, connection: Connection, done: Callable[[int], bool]) -> Waits:
    walls: list[float] = []
    cpus: list[float] = []
    while not walls or not done(len(walls)):
        time.sleep(0.001)
        wall, cpu = time.monotonic(), daemon.cpu()
        connection.call("session.status")
        cpus.append((daemon.cpu() - cpu) * 1e3)
        walls.append((time.monotonic() - wall) * 1e3)
    return Waits(percentile_99(walls), percentile_99(cpus))


def waited(what: str, rounds: list[Waits]) -> Figure:
    return Figure(f"another user's request {what}, 99th percentile", [r.wall for r in rounds],
                  " ms", ("under", 10),
                  f"the daemon ran for {middle((r.cpu for r in rounds), ' ms')} of it")


def crowd(bench: Bench) -> Iterator[Figure]:
    with serve_two_users(bench) as daemon, contextlib.ExitStack() as stack:
        workload = stack.enter_context(background(pager(bench, 10 ** 10, bench.scaled(200_000))))
        daemon.call("session.start", name="busy", event="page-faults", pid=workload.pid)
        ours = stack.enter_context(Connection(daemon.path))
        stream = ours.call("session.watch", name="busy")["stream"]
        last_line = stack.enter_context(read_away(ours, "tail", "-1"))
        for view in range(200):
            theirs = stack.enter_context(connect_as_member(daemon))
            theirs.call("session.watch", name="0/busy", where=f"tid != {view}")
            stack.enter_context(read_away(theirs, "wc", "-c"))

        with Connection(daemon.path) as connection:
            rounds, = bench.interleave(
                3, lambda: ask_until(daemon, connection, lambda n: n >= bench.scaled(500)))
        daemon.call("session.stop", stream=stream)
        end = json.loads(last_line.communicate()[0])
    yield waited("beside 200 watchers with a `--where` each", rounds)
    yield nothing_lost([sum(end["lost"].values())])


def read_away(connection: Connection,
              *argv: str) -> ContextManager["subprocess.Popen[bytes]"]:
    connection.socket.setblocking(True)
    return background(argv, stdin=connection.socket, stdout=subprocess.PIPE)


def threads(bench: Bench) -> Iterator[Figure]:
    count = bench.scaled(1500)
    argv = [sys.executable, "-c", SLEEPERS, count]

    def start_set_and_stop() -> None:
        daemon.call("session.start", name="many", event="page-faults", pid=workload.pid)
        daemon.call("session.set", name="many", period=7)
        daemon.call("session.stop", name="many")

    def one_round() -> Waits:
        changes = pool.submit(start_set_and_stop)
        waits = ask_until(daemon, member, lambda _: changes.done())
        changes.result()
        return waits

    with serve_two_users(bench) as daemon, connect_as_member(daemon) as member, \
            background(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, user=MEMBER,
                       group=MEMBER) as workload, \
            concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert workload.stdout and workload.stdout.readline()
        rounds, = bench.interleave(5, one_round)
        member.call("session.start", name="own", event="page-faults", pid=workload.pid)
        quota = member.call("daemon.info")["quotas"]["descriptors"]
        counters = member.call("daemon.dump")["sessions"][0]["counters"]
    # One more is for task records. Those for remaps are opened only where there is room.
    each = len({counter["event"] for counter in counters}) + 1
    yield waited(f"during `start`, `set` and `stop` on {count:,} threads", rounds)
    yield Figure(f"... threads that `max-descriptors` allows on {CPUS} CPUs",
                 [quota // (each * CPUS) - 1], "", ("at least", 1000),
                 f"{each} for each thread and CPU")


@dataclasses.dataclass(frozen=True)
class Idle:
    share: float  # per cent of one core
    reads: float  # a second, of the CPU with the most
    wakeups: float  # of the daemon, a second


def observe_idle(bench: Bench, daemon: Daemon) -> Idle:
    def totals() -> tuple[float, float, int, "array.array[int]"]:
        status = (daemon.proc / "status").read_text()
        return (time.monotonic(), daemon.cpu(),
                int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0]),
                array.array("Q", (bench.folder / "reads").read_bytes()))

    before = totals()
    time.sleep(max(IDLE_TIME * bench.size, 0.1))
    after = totals()
    seconds = after[0] - before[0]
    return Idle((after[1] - before[1]) / seconds * 100,
                max(now - then for then, now in zip(before[3], after[3])) / seconds,
                (after[2] - before[2]) / seconds)


def idle(bench: Bench) -> Iterator[Figure]:
    need_sampling()
    reads = bench.folder / "reads"
    reads.write_bytes(bytes(8 * CPUS))
    with unittest.mock.patch.dict(os.environ, DSD_MODEL_READS=str(reads)), \
            serve(bench, ALWAYS_ON, SYNTHETIC) as daemon:
        wait_for(lambda: str(daemon.status("memory")["state"]) == "running", "the session")
        time.sleep(15 * min(bench.size, 1))  # until the history knows nearly every process
        alone = observe_idle(bench, daemon)
        status = daemon.status("memory")
        assert status["state"] == "running" and status["gen"] == 1, status
    yield Figure(f"the always-on session at 2,000 samples a second on {CPUS} idle synthetic CPUs",
                 [alone.share], "% of one core", ("under", 1),
                 f"{number(alone.wakeups)} wake-ups a second")
    yield Figure("... interrupts of an idle CPU, by reads of its counters", [alone.reads], "/s",
                 ("at most", 1))
