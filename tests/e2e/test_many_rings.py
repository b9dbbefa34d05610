# SPDX-License-Identifier: MIT
"""A daemon that has fallen behind on many rings. They are the benchmark's modelled ones."""
import collections
import shutil
import time

import live
import rig


def test_catching_up_keeps_each_cpu_in_order_and_the_barrier(start_daemon, tools):
    shutil.copy(rig.BUILD / "tests/bench/dsd_synthetic", tools.folder)
    daemon = start_daemon("queue-size = 256M", program="dsd_synthetic")
    daemon.call("session.start", name="s", event="mem-loads", period=500000, cpus="0-63")
    watcher = live.Watcher(daemon, "s", fields="gen,time,cpu,pid,comm,dso")
    with live.frozen(daemon):
        time.sleep(0.2)
    daemon.call("session.pause", name="s")
    records = live.stop(daemon, watcher)

    samples, times, told = rig.of_type(records, "sample"), collections.defaultdict(list), set()
    for record in records:
        if record["type"] == "task":
            told.add(record["pid"])
        elif record["type"] == "sample":
            assert record["pid"] in told and "libmodel" in record["dso"]
            times[record["cpu"]].append(record["time"])
    assert len(times) == 64 and all(run == sorted(run) for run in times.values())
    assert max(sample["time"] for sample in samples) < live.states(records, "paused")[0]["time"]

    latest, ahead = 0, 0
    for sample in samples:
        latest, ahead = max(latest, sample["time"]), max(ahead, latest - sample["time"])
    assert 0 < ahead <= 2_000_000
