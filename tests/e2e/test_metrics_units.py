# SPDX-License-Identifier: MIT
"""The metrics by unit and container, of made-up samples. tests/vm/test_service.py has live ones."""
import pytest

import perfdata
from scraping import (CONTAINER, METRICS, OPENMETRICS, Page, replay_section, wait_until_played,
                      write_cgroups)

EVENTS = "dsd_unit_event_weighted_total"


@pytest.fixture
def play(start_daemon, scratch):
    def play(loads, accept="*/*"):
        daemon = start_daemon(METRICS + replay_section("u", write_cgroups(scratch / "u", loads)))
        wait_until_played(daemon)
        page = Page(daemon, accept)
        assert page.sum(EVENTS) == page.sum("dsd_event_weighted_total") == sum(
            load[1] for load in loads)
        return page
    return play


def by_unit(page, name=EVENTS, **labels):
    return {(has["unit"], has.get("container")): value
            for has, value in page.select(name, **labels)}


def test_latency_remote_and_hitm_go_to_their_unit(play):
    page = play([("/system.slice/db.service", 1, 300, perfdata.RAM),
                 ("/system.slice/web.service", 10, 64, perfdata.HITM),
                 ("/system.slice/db.service/worker", 100, 900, perfdata.REMOTE_HITM),
                 ("/system.slice/web.service", 1000, 4, perfdata.L1)])
    db, web = ("db.service", None), ("web.service", None)
    assert by_unit(page, "dsd_unit_memory_weighted_total") == {db: 101, web: 1010}
    assert by_unit(page, "dsd_unit_remote_weighted_total") == {db: 100, web: 0}
    assert by_unit(page, "dsd_unit_hitm_weighted_total") == {db: 100, web: 10}
    latency = "dsd_unit_load_latency_weighted_cycles"
    assert by_unit(page, f"{latency}_sum") == {db: 90300, web: 4640}
    assert by_unit(page, f"{latency}_bucket", le="512.0") == {db: 1, web: 1010}
    assert page.sum("dsd_unit_miss_latency_weighted_cycles_count") is None


def test_no_name_that_a_user_chose_is_a_label(play):
    labels = {
        "/user.slice/user-1000.slice/session-3.scope": ("user.slice", None),
        "/user.slice/user-1000.slice/user@1000.service/app.slice/secret.service": (
            "user.slice", None),
        f"/user.slice/user-1.slice/user@1.service/user.slice/libpod-{CONTAINER}.scope": (
            "user.slice", None),
        "/user.slice.d": ("none", None),
        "/system.slice/ci.service/lxc.payload.secret": ("ci.service", None),
        f"/system.slice/ci.service/{CONTAINER}": ("ci.service", None),
        "/system.slice/system-vpn.slice/vpn@secret.service": ("vpn@.service", None),
        "/system.slice/system-sshd.slice/sshd@3-10.0.0.1:22-10.0.0.9:4711.service": (
            "sshd@.service", None),
        "/machine.slice/systemd-nspawn@box.service/payload/system.slice/secret.service": (
            "systemd-nspawn@.service", "box"),
        f"/docker/{CONTAINER}/lxc.payload.secret": ("none", CONTAINER),
        "/secret": ("none", None),
        "/": ("none", None),
        None: ("unknown", None),
    }
    loads = [(path, 1 << i, 4, perfdata.L1) for i, path in enumerate(labels)]
    page = play(loads)
    assert by_unit(page) == {key: sum(load[1] for load in loads if labels[load[0]] == key)
                             for key in labels.values()}
    assert "secret" not in page.text


def test_a_name_with_quotes_and_control_characters_stays_text(play):
    parser = pytest.importorskip("prometheus_client.openmetrics.parser")
    page = play([('/lxc.payload.a"} 1\n\x1b[2J\\é', 5, 4, perfdata.L1)], OPENMETRICS)
    assert [(sample.labels["container"], sample.value)
            for family in parser.text_string_to_metric_families(page.text)
            for sample in family.samples if sample.name == EVENTS] == [
        ('a"} 1\\x0a\\x1b[2J\\é', 5)]


def test_ten_thousand_transient_units_leave_the_series_bounded(play):
    db = ("/system.slice/db.service", 7, 300, perfdata.RAM)
    page = play([db, *((f"/system.slice/run-u{i}.service", 1, 4, perfdata.L1)
                       for i in range(10000)), db])
    counts = by_unit(page)
    assert len(counts) == 256 + 1 and page.text.count('unit="') == 257 * 19
    assert (counts["db.service", None], counts["other", None]) == (14, 10000 - 255)
