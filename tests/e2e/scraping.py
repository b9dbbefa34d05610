# SPDX-License-Identifier: MIT
"""Reading /metrics: directly, and through Debian's Prometheus, unpacked and not installed."""
import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request

import pytest

import perfdata
import rig

METRICS = "metrics = 127.0.0.1:0\n"
OPENMETRICS = "application/openmetrics-text"
MONITORING = rig.SOURCE / "systemd/monitoring"

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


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


def prometheus_programs():
    """The folder of prometheus and promtool."""
    sys.path.append(str(rig.SOURCE / "tests/vm"))
    from harness import host

    def fill(folder):
        host.output("apt-get", "download", "prometheus", cwd=folder)
        host.output("sh", "-c", "dpkg -x prometheus_*.deb . && rm *.deb", cwd=folder)

    try:
        return host.cached("prometheus", fill) / "usr/bin"
    except host.Unavailable as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


class Prometheus:
    """A server on loopback that scrapes one daemon five times a second."""

    def __init__(self, folder, daemon):
        config = {"global": {"scrape_interval": "200ms", "scrape_timeout": "200ms"},
                  "scrape_configs": [{"job_name": "dsd", "static_configs": [
                      {"targets": [f"127.0.0.1:{port_of(daemon)}"]}]}]}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self.address = f"127.0.0.1:{rig.free_port()}"
        self.log = folder / "prometheus.log"
        with open(self.log, "wb") as log:
            self.process = subprocess.Popen(
                [prometheus_programs() / "prometheus", "--config.file=prometheus.yml",
                 "--storage.tsdb.path=data", f"--web.listen-address={self.address}"],
                cwd=folder, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def query(self, expression):
        """Labels and value of each series; none while the server is starting."""
        assert self.process.poll() is None, self.log.read_text()
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with direct.open(url, timeout=rig.TIMEOUT) as reply:
                return [(series["metric"], float(series["value"][1]))
                        for series in json.load(reply)["data"]["result"]]
        except urllib.error.HTTPError as error:
            assert error.code == 503, (expression, error.read())
        except urllib.error.URLError:
            pass
        return []

    def wait_for(self, expression):
        return rig.wait_for(lambda: self.query(expression), expression)
