# SPDX-License-Identifier: MIT
"""Debian's Prometheus, unpacked and not installed."""
import contextlib
import functools
import http.server
import importlib
import json
import os
import pathlib
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Callable, Iterator

import pytest

import protocol

Series = list[tuple[dict[str, str], float]]

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def prometheus_programs() -> pathlib.Path:
    """The folder of prometheus and promtool."""
    sys.path.append(str(pathlib.Path(__file__).parents[1] / "vm"))
    host = importlib.import_module("harness.host")

    def fill(folder: pathlib.Path) -> None:
        # From Debian 13 on, promtool has a package of its own.
        host.output("apt-get", "download", "~n^prometheus$|~n^promtool$", cwd=folder)
        host.output("sh", "-ec", "for deb in *.deb; do dpkg -x $deb .; rm $deb; done", cwd=folder)

    try:
        return pathlib.Path(host.cached("prometheus", fill), "usr/bin")
    except host.Unavailable as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


class Prometheus:
    """A server on loopback that scrapes one port five times a second."""

    def __init__(self, folder: pathlib.Path, port: int) -> None:
        config = {"global": {"scrape_interval": "200ms", "scrape_timeout": "200ms"},
                  "scrape_configs": [{"job_name": "dsd", "static_configs": [
                      {"targets": [f"127.0.0.1:{port}"]}]}]}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self.address = f"127.0.0.1:{protocol.free_port()}"
        self.log = folder / "prometheus.log"
        self.moment: dict[str, float] = {}
        with open(self.log, "wb") as log:
            self.process = subprocess.Popen(
                [prometheus_programs() / "prometheus", "--config.file=prometheus.yml",
                 "--storage.tsdb.path=data", f"--web.listen-address={self.address}"],
                cwd=folder, stderr=log)

    def __enter__(self) -> "Prometheus":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def query(self, expression: str) -> Series:
        """Labels and value of each series; none while the server is starting."""
        assert self.process.poll() is None, self.log.read_text()
        params = urllib.parse.urlencode({"query": expression, **self.moment})
        url = f"http://{self.address}/api/v1/query?{params}"
        try:
            with direct.open(url, timeout=protocol.TIMEOUT) as reply:
                return [(series["metric"], float(series["value"][1]))
                        for series in json.load(reply)["data"]["result"]]
        except urllib.error.HTTPError as error:
            assert error.code == 503, (expression, error.read())
        except urllib.error.URLError:
            pass
        return []

    def wait_for(self, expression: str) -> Series:
        return protocol.wait_for(lambda: self.query(expression), expression, pause=0.05)

    def stay_at_next_scrape(self) -> None:
        """Later queries see one good scrape. After one that timed out, every series is absent."""
        (_, self.moment["time"]), = self.wait_for(f"timestamp(up) > {time.time()} and up == 1")


@contextlib.contextmanager
def relayed(folder: pathlib.Path) -> Iterator[tuple[Prometheus, Callable[[str], None]]]:
    """A server for a guest, which has no network, and a function that passes a page on to it."""
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, format: str, *args: object) -> None:
            pass

    def relay(page: str) -> None:
        (folder / "next").write_text(page)
        (folder / "next").rename(folder / "metrics")

    handler = functools.partial(Handler, directory=str(folder))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            with Prometheus(folder, server.server_port) as prometheus:
                yield prometheus, relay
        finally:
            server.shutdown()
