# SPDX-License-Identifier: MIT
"""Reading /metrics: directly, and through Debian's Prometheus, unpacked and not installed."""
import json
import re
import urllib.error
import urllib.parse
import urllib.request

import perfdata
import rig
from prometheus import direct

METRICS = "metrics = 127.0.0.1:0\n"
OPENMETRICS = "application/openmetrics-text"
CONTAINER = "0123456789abcdef" * 4
MONITORING = rig.SOURCE / "systemd/monitoring"


def port_of(daemon):
    return int(re.findall(r"serving http://.*:(\d+)/metrics", daemon.log())[-1])


def fetch(port, accept="*/*"):
    request = urllib.request.Request(f"http://127.0.0.1:{port}/metrics", headers={"Accept": accept})
    with direct.open(request, timeout=rig.TIMEOUT) as reply:
        return reply.headers["Content-Type"], reply.read().decode()


class Page:
    """One scrape."""

    def __init__(self, daemon, accept="*/*"):
        self.text = fetch(port_of(daemon), accept)[1]
        self.series = [
            (name, dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), json.loads(value))
            for name, labels, value in re.findall(r"(?m)^(\w+)(\{.*\})? (\S+)$", self.text)]

    def select(self, name, **labels):
        return [(has, value) for found, has, value in self.series
                if found == name and labels.items() <= has.items()]

    def sum(self, name, **labels):
        """None if there is no such series."""
        values = [value for _, value in self.select(name, **labels)]
        return sum(values) if values else None


def replay_section(name, path):
    return f"[session {name}]\nsource = replay\nfile = {path}\nwait = no\n"


def wait_until_played(daemon):
    rig.wait_for(lambda: all(session["state"] == "ended"
                             for session in daemon.call("session.status")["sessions"]
                             if session.get("source") == "replay"), "the replays")


def write_mixture(path):
    """Made-up samples of every kind that a meter counts, with periods that tell them apart."""
    data = perfdata.PerfData()
    loads = data.event("mem-loads", perfdata.MEMORY, type=perfdata.TYPE_RAW, config=0x1cd)
    stores = data.event("mem-stores", perfdata.MEMORY, type=perfdata.TYPE_RAW, config=0x82d0)
    cycles = data.event("cycles", perfdata.LBR, type=perfdata.TYPE_HARDWARE, config=0)
    for period, latency, source in [
            (1, 4, perfdata.L1), (10, 5, perfdata.L1), (100, 64, perfdata.HITM),
            (1000, 8192, perfdata.REMOTE_HITM),
            (10000, 8193, perfdata.data_src(level="remote-RAM", tlb_hit=False))]:
        data.sample(loads, period=period, latency=latency, data_src=source)
    data.sample(stores, period=100000, latency=7, data_src=perfdata.STORE_MISS)
    data.sample(cycles, period=7, lbr=[(1, 2, True), (3, 4, False), (5, 6, False), (7, 8),
                                       (0, 0, True)])
    data.lost(3)
    data.write(path)
    return path


def write_cgroups(path, loads):
    """A recording of made-up loads, each of a new process: (cgroup, period, latency, source)."""
    records = [{"type": "header", "format": 1, "source": "model", "clock": "monotonic"},
               {"type": "config", "gen": 1, "events": [{"name": "mem-loads"}]}]
    for pid, (cgroup, period, latency, source) in enumerate(loads, 100):
        task = {"type": "task", "pid": pid, "tid": pid}
        records += [{**task, "change": "present", "comm": "c", "cgroup": cgroup or ""},
                    {**task, "type": "sample", "gen": 1, "event": "mem-loads", "time": pid,
                     "period": period, "latency": latency, "mem": {"raw": hex(source)}},
                    {**task, "change": "exit", "time": pid}]
    records.append({"type": "end", "reason": "finished", "produced": len(loads),
                    "delivered": len(loads), "filtered": 0, "exact": True,
                    "lost": {"hardware": 0, "kernel": 0, "client": 0}})
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
