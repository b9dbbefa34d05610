# SPDX-License-Identifier: MIT
"""The metrics, the alert rules and the dashboard, against Debian's Prometheus."""
import collections
import json
import re
import signal
import subprocess

import pytest

import perfdata
import rig
import scraping
from prometheus import Prometheus, prometheus_programs
from scraping import CONTAINER, METRICS, MONITORING, replay_section

CAPTURES = ["mem-coffeelake-perf5.4-weight", "mem-skylakesp-weight-struct"]
UNITS = [("/system.slice/db.service", 100, 400, perfdata.RAM),
         ("/system.slice/db.service", 100, 500, perfdata.REMOTE_HITM),
         ("/system.slice/web.service", 500, 4, perfdata.L1),
         (f"/system.slice/docker-{CONTAINER}.scope", 200, 40, perfdata.HITM),
         ('/lxc.payload."a"\t\\', 0, 4, perfdata.L1)]
MANUAL = (rig.SOURCE / "docs/metrics.md").read_text()


def promtool(*args, **options):
    done = subprocess.run([prometheus_programs() / "promtool", *args], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=rig.TIMEOUT,
                          **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def scraped(tools, tmp_path_factory):
    """A daemon that has played the captures, and the made-up samples before and after a scrape."""
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("p")
    config = METRICS + "".join(replay_section(name, rig.CAPTURES / f"{name}.data")
                               for name in CAPTURES if rig.CAPTURES.is_dir())
    first, second = (scraping.write_mixture(folder / name) for name in ("1.data", "2.data"))
    units = [replay_section("units", scraping.write_cgroups(folder / name, UNITS))
             for name in ("1.jsonl", "2.jsonl")]
    daemon = rig.Daemon(tools, folder / "d", config + units[0] + replay_section("mixture", first))
    try:
        scraping.wait_until_played(daemon)
        with Prometheus(folder, scraping.port_of(daemon)) as prometheus:
            prometheus.wait_for("up == 1")
            daemon.configure(config + units[1] + replay_section("mixture", second))
            daemon.process.send_signal(signal.SIGHUP)
            daemon.call("session.start", name="live", pid=daemon.spawn("pages", "serve").pid,
                        event="page-faults")
            daemon.call("session.set", name="live", period=2)
            prometheus.wait_for('dsd_reprograms_total > 0 and on () '
                                'dsd_session_samples_lost_total{session="mixture"} == 6 and on () '
                                'dsd_event_samples_total{session="units"} == 10')
            prometheus.stay_at_next_scrape()
            yield daemon, prometheus
    finally:
        daemon.close()


@pytest.mark.parametrize("name", CAPTURES)
def test_promql_agrees_with_decode(captures, scraped, tools, name):
    samples = rig.of_type(rig.parse(tools.dsctl("decode", captures / f"{name}.data").stdout),
                          "sample")
    loads = [sample for sample in samples if sample["mem"]["op"] == "load"]
    assert sum(sample.get("latency", 0) for sample in samples) > 0

    def ask(metric):
        series = scraped[1].query(f'sum by (level) ({metric}{{session="{name}"}})')
        return {labels["level"]: value for labels, value in series}

    def by_level(samples, value):
        sums = collections.Counter()
        for sample in samples:
            sums[sample["mem"]["level"]] += value(sample)
        return dict(sums)

    assert ask("dsd_memory_samples_total") == by_level(samples, lambda s: 1)
    assert ask("dsd_memory_weighted_total") == by_level(samples, lambda s: s["period"])
    assert ask("dsd_load_latency_cycles_count") == by_level(loads, lambda s: 1)
    assert ask("dsd_load_latency_cycles_sum") == by_level(samples, lambda s: s.get("latency", 0))
    assert ask("dsd_load_latency_weighted_cycles_sum") == by_level(
        loads, lambda s: s["latency"] * s["period"])


def test_units_get_their_shares_and_add_up_to_the_session(scraped):
    def shares(metric):
        total = metric.replace("unit_", "")
        series = scraped[1].query(f'rate({metric}{{session="units"}}[1h]) '
                                  f'/ scalar(sum(rate({total}{{session="units"}}[1h])))')
        return {labels.get("container", labels["unit"]): value for labels, value in series}

    assert shares("dsd_unit_event_weighted_total") == pytest.approx(
        {"db.service": 2 / 9, "web.service": 5 / 9, CONTAINER: 2 / 9, '"a"\\x09\\': 0})
    assert shares("dsd_unit_load_latency_weighted_cycles_sum") == pytest.approx(
        {"db.service": 0.9, "web.service": 0.02, CONTAINER: 0.08, '"a"\\x09\\': 0})


def test_promtool_finds_the_page_clean(scraped):
    assert promtool("check", "metrics", input=scraping.Page(scraped[0]).text) == ""


def test_every_query_of_the_dashboard_has_data(scraped):
    def ask(query):
        for name, value in {"$instance": ".+", "$session": ".+", "$__rate_interval": "1h"}.items():
            query = query.replace(name, value)
        assert "$" not in query
        assert not re.search(r"dsd_\w+_samples_total|dsd_load_latency_cycles", query)
        series = scraped[1].query(query)
        assert any(value >= 0 for _, value in series), query
        return series

    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    mixture = {}
    for panel in dashboard["panels"]:
        assert panel["type"] == "row" or panel["targets"]
        for target in panel.get("targets", []):
            series = ask(target["expr"])
            for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
                assert any(label in labels for labels, _ in series), (panel["title"], label)
            mixture.update((panel["title"], value) for labels, value in series
                           if labels.get("session") == "mixture")
    for variable in dashboard["templating"]["list"][1:]:
        query, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert all(label in labels for labels, _ in ask(query))

    # rate() extrapolates each counter by its own first value, which here is its increase.
    for title, value in {"Remote accesses": 11000 / 111111, "HitM accesses": 1100 / 111111,
                         "TLB misses": 10000 / 111111, "Mispredicted branches": 1 / 3,
                         "Remote accesses by unit": 11000 / 111111,
                         "HitM accesses by unit": 1100 / 111111, "Share of load latency by unit": 1,
                         "Mean load latency": 90128454 / 11111}.items():
        assert mixture[title] == pytest.approx(value), title


def test_every_query_of_the_manual_has_data(scraped):
    lines = "".join(re.findall(r"(?s)```promql\n(.*?)```", MANUAL)).splitlines()
    for query in (line for line in lines if not line.startswith("#")):
        assert any(value > 0 for _, value in scraped[1].query(query)), query


def test_the_rules_select_series_that_exist(scraped):
    selectors = re.findall(r"(?<!:)\bdsd_\w+(?:\{.*?\})?", (MONITORING / "alerts.yml").read_text())
    assert selectors
    for selector in selectors:
        assert scraped[1].query(selector), selector


def test_every_alert_passes_its_test():
    alerts = re.findall(r"- alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert re.findall(r"alertname: (\w+)", (MONITORING / "alerts_test.yml").read_text()) == alerts
    promtool("test", "rules", MONITORING / "alerts_test.yml")


def test_the_manuals_scrape_config_is_valid(tmp_path):
    (tmp_path / "prometheus.yml").write_text(re.search(r"(?s)```yaml\n(.*?)```", MANUAL)[1])
    (tmp_path / "alerts.yml").symlink_to(MONITORING / "alerts.yml")
    promtool("check", "config", tmp_path / "prometheus.yml")
