# SPDX-License-Identifier: MIT
"""The books balance, and `produced` is the kernel's own count of the target's faults."""
import os
import threading

import live
import pages
import rig
from pages import FAULTS


def test_the_books_balance_with_a_tiny_buffer(daemon):
    target = pages.Server(daemon, rig.NOBODY)
    before = target.faults()
    with daemon.stream("session.record", user=rig.NOBODY, pid=target.pid, buffer="4K",
                       **FAULTS) as stream:
        target.order(20000)
        with live.frozen(daemon):
            target.order(1000)
        touch = target.order(20000)
        target.kill()
        records = stream.read_all()
    end = rig.check_balance(records)
    assert end["produced"] == target.faults() - before >= 41000
    assert end["lost"]["kernel"] > 0 and end["exact"]
    assert set(pages.hits(records, touch)) <= {0, 1}


def test_the_books_balance_when_the_target_exits_on_a_full_ring(daemon):
    target = pages.Server(daemon, rig.NOBODY)
    before = target.faults()
    with daemon.stream("session.record", user=rig.NOBODY, pid=target.pid, buffer="16K",
                       **FAULTS) as stream:
        with live.frozen(daemon):
            target.order(5000)
            target.kill()
        end = rig.check_balance(stream.read_all())
    assert (end["reason"], end["produced"]) == ("exited", target.faults() - before)
    assert 0 < end["delivered"] < 1000 and end["exact"]


def test_a_stalled_watcher_loses_alone_and_memory_stays_bounded(start_daemon):
    daemon = start_daemon("queue-size = 4M")
    target = pages.Server(daemon, rig.NOBODY)
    before = target.faults()
    daemon.call("session.start", user=rig.NOBODY, name="s", pid=target.pid, **FAULTS)
    stalled = daemon.stream("session.watch", user=rig.NOBODY, name="s")
    reading = daemon.stream("session.watch", user=rig.NOBODY, name="s")
    seen = []
    reader = threading.Thread(target=lambda: seen.extend(reading.file))
    reader.start()

    # In steps that fit a queue, so that the reader's speed does not matter.
    for step in range(1, 31):
        target.order(10000)
        rig.wait_for(lambda: len(seen) > step * 10000, "the second watcher")
        if step == 15:
            daemon.call("session.flush", user=rig.NOBODY, name="s")
    status = daemon.call("session.stop", user=rig.NOBODY, name="s")
    reader.join()
    truth = target.faults() - before

    end = rig.parse(seen[-1])[0]
    assert end["produced"] == end["delivered"] == truth
    records = stalled.read_all()
    end = rig.check_balance(records)
    assert end["produced"] == truth and end["lost"]["client"] > truth * 0.8
    assert status["lost"] == end["lost"]
    assert len(rig.of_type(records, "map")) == sum(b'"type":"map"' in line for line in seen)
    if not pages.is_sanitized(daemon):
        rings = 5 * 2**20 * os.cpu_count()
        assert pages.resident(daemon) < (16 + 2 * 4) * 2**20 + rings


def test_a_watcher_past_its_reserve_ends_with_overrun(start_daemon, tools):
    daemon = start_daemon("queue-size = 64K")
    target = daemon.spawn("pages", "serve")
    target.stdout.readline()
    with daemon.stream("session.record", pid=target.pid, **FAULTS) as stream:
        for _ in range(200):
            target.stdin.write(b"1\n" * 500)
            target.stdin.flush()
            for _ in range(500):
                target.stdout.readline()
            with daemon.connect() as control:
                if "error" in control.request("session.flush", name=stream.result["session"]):
                    break
        assert rig.check_balance(stream.read_all())["reason"] == "overrun"
