# SPDX-License-Identifier: MIT
"""What /metrics says."""
import json
import re
import signal
import subprocess

import perfdata
import pytest
import rig
from scraping import (METRICS, OPENMETRICS, Page, fetch, port_of, replay_section,
                      wait_until_played, write_mixture)


def reload(daemon, config):
    before = daemon.log().count("reloaded")
    daemon.configure(METRICS + config)
    daemon.process.send_signal(signal.SIGHUP)
    rig.wait_for(lambda: daemon.log().count("reloaded") > before, "the reload")


@pytest.fixture
def mixed(start_daemon, scratch):
    daemon = start_daemon(METRICS + replay_section("m", write_mixture(scratch / "m.data")))
    wait_until_played(daemon)
    return daemon


@pytest.fixture
def workload(tools):
    """A process of ours, and a function that has it fault on so many pages."""
    with subprocess.Popen([tools["pages"], "serve"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, bufsize=0) as process:
        def touch(pages):
            process.stdin.write(b"%d\n" % pages)
            assert process.stdout.readline()

        assert process.stdout.readline()
        yield process.pid, touch


@pytest.mark.parametrize("accept", ["*/*", OPENMETRICS])
def test_samples_and_weights(mixed, accept):
    page = Page(mixed, accept)

    def both(name, **labels):
        return tuple(page.sum(f"dsd_{name}_{kind}_total", session="m", **labels)
                     for kind in ("samples", "weighted"))

    assert both("event", event="mem-loads") == both("memory", op="load") == (5, 11111)
    assert both("memory", level="L1", hit="true", remote="false") == (2, 11)
    assert both("memory", op="store", level="L1", hit="false") == (1, 100000)
    assert both("memory", level="RAM", remote="true") == (1, 10000)
    assert both("remote") == (2, 11000)
    assert (both("hitm", remote="false"), both("hitm", remote="true")) == ((1, 100), (1, 1000))
    assert (both("tlb_miss", op="load"), both("tlb_miss", op="store")) == ((1, 10000), (0, 0))
    assert (both("branch"), both("mispredict")) == ((3, 21), (1, 7))

    for bound, expected in {"4.0": (1, 1), "8.0": (2, 11), "32.0": (2, 11), "64.0": (3, 111),
                            "4096.0": (3, 111), "8192.0": (4, 1111), "+Inf": (5, 11111)}.items():
        assert (page.sum("dsd_load_latency_cycles_bucket", le=bound),
                page.sum("dsd_load_latency_weighted_cycles_bucket", le=bound)) == expected
    assert page.sum("dsd_load_latency_cycles_sum") == 4 + 5 + 64 + 8192 + 8193
    assert page.sum("dsd_load_latency_weighted_cycles_sum") == 54 + 6400 + 8192000 + 81930000

    assert page.sum("dsd_samples_total") == 10
    assert page.sum("dsd_samples_lost_total", stage="kernel") == 3
    assert page.sum("dsd_session_samples_lost_total", session="m", stage="kernel") == 3
    assert page.sum("dsd_session_info", session="m", source="replay") == 1
    assert page.sum("dsd_session_state", state="ended") == page.sum("dsd_session_state") == 1


def test_bts_records_weigh_one(start_daemon, scratch):
    data = perfdata.PerfData()
    event = data.bts_event()
    data.comm(10, "prog")
    data.bts(event, [(0x1000, 0x2000, True), (0x2010, 0x1000), (0x1004, 0x3000)], pid=10)
    data.write(scratch / "bts.data")
    daemon = start_daemon(METRICS + replay_section("b", scratch / "bts.data"))
    wait_until_played(daemon)
    page = Page(daemon)
    assert page.sum("dsd_event_weighted_total", event="bts") == 3
    assert page.sum("dsd_branch_weighted_total") == 3
    assert page.sum("dsd_mispredict_weighted_total") == 1


def test_a_sample_without_a_period_gets_no_weight(start_daemon, tools, scratch):
    tools.dsctl("decode", write_mixture(scratch / "m.data"), "--fields", "event,mem", "-o",
                scratch / "bare.jsonl")
    daemon = start_daemon(METRICS + replay_section("m", scratch / "bare.jsonl"))
    wait_until_played(daemon)
    page = Page(daemon)
    assert page.sum("dsd_session_samples_unweighted_total") == 7
    assert (page.sum("dsd_memory_samples_total"), page.sum("dsd_memory_weighted_total")) == (6, 0)
    assert page.sum("dsd_load_latency_cycles_count") is None


def test_counters_outlive_their_session(mixed, scratch):
    reload(mixed, "")
    assert Page(mixed).sum("dsd_memory_samples_total", session="m") == 6
    assert Page(mixed).sum("dsd_session_state") is None
    reload(mixed, replay_section("m", scratch / "m.data"))
    wait_until_played(mixed)
    assert Page(mixed).sum("dsd_memory_samples_total", session="m") == 12


def test_a_live_session_counts_without_a_watcher(start_daemon, workload):
    pid, touch = workload
    daemon = start_daemon(f"{METRICS}[session live]\npid = {pid}\nevent = page-faults/period=4/\n")
    touch(4000)
    rig.wait_for(lambda: (Page(daemon).sum("dsd_event_samples_total") or 0) >= 990, "samples")
    produced = daemon.call("session.pause", name="live")["produced"]
    page = Page(daemon)
    assert page.select("dsd_event_weighted_total") == [
        ({"session": "live", "event": "page-faults/period=4/"}, 4 * produced)]
    assert page.sum("dsd_samples_total") == produced
    assert page.sum("dsd_unit_event_weighted_total") == 4 * produced
    assert not re.search(r"dsd_(unit_)?(memory|load|remote|hitm|tlb|branch|mispredict)", page.text)

    paused = page.sum("dsd_session_unsampled_seconds_total", cause="paused")
    unsampled = daemon.call("session.resume", name="live")["unsampled_ns"]
    assert 0 < paused < unsampled["paused"] / 1e9 == Page(daemon).sum(
        "dsd_session_unsampled_seconds_total", cause="paused")


def test_health(start_daemon, workload):
    daemon = start_daemon(METRICS)
    daemon.call("session.start", name="secret", pid=workload[0], event="page-faults")
    daemon.call("session.set", name="secret", period=5)
    daemon.call("session.pause", name="secret")
    daemon.refusal("session.stop", name="nothing")
    with daemon.stream("session.watch", name="secret"), daemon.connect():
        rig.wait_for(lambda: Page(daemon).sum("dsd_clients") == 2, "two clients")
        first, page = Page(daemon), Page(daemon)

    assert page.sum("dsd_watchers") == 1
    assert page.sum("dsd_sessions", state="paused") == page.sum("dsd_sessions") == 1
    assert page.sum("dsd_reprograms_total", cause="set") == page.sum("dsd_reprograms_total") == 1
    assert page.sum("dsd_refusals_total", reason="not-found") == 1
    status = daemon.call("session.status")["sessions"][0]
    assert page.sum("dsd_reprogram_gap_seconds_sum") == status["gap_ns"] / 1e9
    assert page.sum("dsd_drain_duration_seconds_count") > 0
    assert (0 < first.sum("dsd_unsampled_seconds_total", cause="paused")
            < page.sum("dsd_unsampled_seconds_total", cause="paused"))
    assert "secret" not in page.text

    info = daemon.call("daemon.info")
    checks = {check["id"]: json.dumps(check["ok"]) for check in info["checks"]}
    assert page.sum("dsd_build_info", version=info["version"]) == 1
    assert page.sum("dsd_capability_info", mem_loads=checks["mem-loads"], bts=checks["bts"]) == 1
    assert [has["capability"] for has, _ in page.select("dsd_privilege_info")] == info[
        "capabilities"]


def test_labels_are_never_a_files_or_a_clients_text(start_daemon, scratch, workload):
    pid, touch = workload
    data = perfdata.PerfData()
    names = ['se"cret\n', "mem:0x7f001234:w", "cpu/mem-loads,secret=1/P"]
    for event in [data.event(name) for name in names]:
        data.sample(event)
    data.write(scratch / "n.data")
    daemon = start_daemon(METRICS + replay_section("file", scratch / "n.data")
                          + f"[session live]\npid = {pid}\nevent = minor-faults\n")
    daemon.call("session.set", name="live", event="page-faults/name=secret/")
    touch(10)
    daemon.call("session.flush", name="live")
    wait_until_played(daemon)
    page = Page(daemon)
    assert [has["event"] for has, _ in page.select("dsd_event_samples_total", session="file")] == [
        "other", "breakpoint", "mem-loads"]
    assert page.sum("dsd_event_samples_total", session="live", event="other") >= 10
    assert not re.search("cret|0x7f", page.text)


def test_a_session_has_at_most_16_event_labels(start_daemon, workload):
    pid, touch = workload
    daemon = start_daemon(f"{METRICS}[session live]\npid = {pid}\nbuffer = 64K\n" + "".join(
        f"event = page-faults/name=e{i}/\n" for i in range(10)))
    touch(1)
    reload(daemon, f"[session live]\npid = {pid}\nbuffer = 64K\n" + "".join(
        f"event = page-faults/name=f{i}/\n" for i in range(10)))
    touch(1)
    status = daemon.call("session.pause", name="live")
    page = Page(daemon)
    assert len(page.select("dsd_event_samples_total")) == 16
    assert page.sum("dsd_event_samples_total", event="other") >= 5
    assert page.sum("dsd_event_samples_total") == status["produced"] - status["filtered"]


@pytest.mark.parametrize("accept, is_open", [
    ("*/*", False), ("text/plain", False), (f"{OPENMETRICS};q=0", False),
    (f"{OPENMETRICS}; q=0.2, text/plain", False), (OPENMETRICS.upper(), True),
    (f"{OPENMETRICS};version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.3,*/*;q=0.1", True)])
def test_the_format_is_negotiated(start_daemon, accept, is_open):
    kind, text = fetch(port_of(start_daemon(METRICS)), accept)
    assert kind.startswith(OPENMETRICS if is_open else "text/plain; version=0.0.4")
    assert text.endswith("# EOF\n") == is_open
    assert ("# TYPE dsd_samples counter" if is_open else "# TYPE dsd_samples_total counter") in text


def test_openmetrics_as_the_reference_parser_reads_it(mixed):
    parser = pytest.importorskip("prometheus_client.openmetrics.parser")
    page = Page(mixed, OPENMETRICS)
    families = list(parser.text_string_to_metric_families(page.text))
    assert sum(len(family.samples) for family in families) == len(page.series)
    assert {family.type for family in families} == {"counter", "gauge", "histogram", "info"}


@pytest.fixture
def ibs(start_daemon, scratch):
    """Beside the mixture, 99 hits in L1 that have no latency, and one miss."""
    data = perfdata.PerfData()
    event = data.event("ibs_op", perfdata.MEMORY, type=9, config=0)
    for latency, source in [(0, perfdata.L1)] * 99 + [(400, perfdata.HITM)]:
        data.sample(event, period=16, latency=latency, data_src=source)
    data.write(scratch / "ibs.data")
    daemon = start_daemon(METRICS + replay_section("ibs", scratch / "ibs.data")
                          + replay_section("m", write_mixture(scratch / "m.data")))
    wait_until_played(daemon)
    return daemon


def test_the_latency_of_misses_does_not_pass_for_that_of_all_loads(ibs):
    page = Page(ibs)
    assert page.sum("dsd_memory_samples_total", session="ibs") == 100
    assert page.sum("dsd_miss_latency_weighted_cycles_sum", session="ibs") == 16 * 400
    assert not re.search(r'_load_latency.*"ibs"|_miss_latency.*"m"', page.text)


def test_the_manual_lists_exactly_the_metrics(ibs):
    served = set(re.findall(r"# TYPE (\w+)", Page(ibs).text)) | {"dsd_privilege_info"}
    rows = re.findall(r"(?m)^\| ([^|]+)", (rig.SOURCE / "docs/metrics.md").read_text())
    assert set(re.findall(r"`((?:dsd|process)_\w+)`", " ".join(rows))) == served
