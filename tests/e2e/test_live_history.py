# SPDX-License-Identifier: MIT
"""Always-on sampling: the flight recorder, and --max-rate."""

import subprocess
import time

import live
import rig
from live import Faulter


def last(daemon, span, user=rig.SELF, **view):
    return live.Watcher(daemon, "s", user, last=span, **view).finish()


def outlast(moment, ns):
    rig.wait_for(lambda: time.monotonic_ns() > moment + ns, "time to pass")


def check_stands_alone(records):
    """Every sample of the workload comes after its barrier, its task and its mappings."""
    gen, tids, maps = None, set(), []
    for record in records:
        if record["type"] == "config":
            gen = record["gen"]
        elif record["type"] == "task":
            tids.add(record["tid"])
        elif record["type"] == "map":
            maps.append(range(int(record["start"], 16), int(record["end"], 16)))
        elif live.page_of(record) is not None:
            assert record["gen"] == gen and record["tid"] in tids
            assert record["comm"] == "faulter" and record["dso"].endswith("/faulter")
            for address in record["ip"], record["addr"]:
                assert any(int(address, 16) in span for span in maps)


def test_the_history_is_the_stream_as_often_as_it_is_asked_for(daemon):
    faulter = Faulter(daemon)
    daemon.dsctl("start", "s", "-p", faulter.pid, "-e", "page-faults", "--keep", "10m")
    watcher = live.Watcher(daemon, "s")
    faulter("thread", "child", "each 500")
    daemon.dsctl("set", "s", "-g", "--regs", "r12")
    faulter("each 500")
    daemon.dsctl("pause", "s")

    copies = [last(daemon, "10m") for _ in range(2)]
    filtered = last(daemon, "10m", where="gen == 2 and " + live.OURS, fields="addr")
    stream = live.stop(daemon, watcher)
    for records in copies:
        assert rig.check_balance(records)["reason"] == "finished"
        assert not records[0]["history"]["shortened"]
        assert sorted(live.pages(records)) == list(range(2000))
        assert rig.of_type(records, "state") == rig.of_type(stream, "state")[:1]
        for kind in "sample", "config":
            assert rig.of_type(records, kind) == rig.of_type(stream, kind)
        check_stands_alone(records)
    assert sorted(live.pages(filtered)) == list(range(1000, 2000))


def test_the_first_brk_is_the_heap_for_readers_who_missed_the_exec(daemon):
    """Since Linux 6.6 the kernel's record calls it anonymous memory, unlike /proc."""
    with subprocess.Popen(["sh", "-c", "echo; read line; exec cat"], bufsize=0,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        daemon.call("session.start", name="s", pid=process.pid, event="page-faults", keep="10m")
        process.stdin.write(b"exec\necho\n")
        process.stdout.readline()
        with open(f"/proc/{process.pid}/maps") as maps:
            heap, = ["0x" + line.split("-")[0].lstrip("0") for line in maps if "[heap]" in line]
        daemon.call("session.set", name="s", stack=True)  # the daemon has then read the rings
        late = live.Watcher(daemon, "s")
    for records in late.finish(), last(daemon, "10m"):
        assert {each["path"] for each in rig.of_type(records, "map")
                if each["start"] == heap} == {"[heap]"}


def test_last_cuts_by_time_and_brings_what_came_before(daemon):
    faulter = Faulter(daemon)
    daemon.call("session.start", name="s", pid=faulter.pid, event="page-faults", keep="10m")
    faulter("thread", "child", "each 2000")
    daemon.call("session.set", name="s", stack=True)
    outlast(time.monotonic_ns(), 300_000_000)
    begin = time.monotonic_ns()
    recent = faulter("each 10")
    # The history of a session that has ended counts back from its end.
    faulter.exit()
    rig.wait_for(lambda: live.status(daemon)["state"] == "ended", "the end")
    seen = time.monotonic_ns()

    records = last(daemon, (seen - begin) / 1e9)
    assert sorted(live.pages(records))[-20:] == list(recent)
    check_stands_alone(records)
    whole = last(daemon, "10m")
    assert len(live.pages(whole)) == 4020
    started = whole[1]["time"]
    short = last(daemon, (whole[0]["history"]["held_ns"] - (begin - started) + 1e8) / 1e9)
    assert [config["gen"] for config in rig.of_type(short, "config")] == [2]
    assert sorted(live.pages(short)) == list(recent)
    check_stands_alone(short)


def test_what_is_older_than_keep_is_dropped(daemon):
    faulter = Faulter(daemon)
    daemon.call("session.start", name="s", pid=faulter.pid, event="page-faults", keep="200ms")
    faulter("touch 20000")
    daemon.call("session.pause", name="s")
    rig.wait_for(lambda: not live.status(daemon)["history"]["bytes"], "the history to expire")
    header, config, end = last(daemon, "10s")
    assert (config["gen"], end["delivered"], header["history"]["shortened"]) == (1, 0, False)
    assert "keeps less than was asked for" in header["notices"][-2]
    assert "'paused' all that time" in header["notices"][-1]


def test_a_history_that_the_cap_shortened_says_so(start_daemon):
    daemon = start_daemon("history-size = 256K\n")
    faulter = Faulter(daemon)
    daemon.call("session.start", name="s", pid=faulter.pid, event="page-faults", keep="10m")
    faulter("thread")
    # Where faults come at an even pace, a sample packs to less than a byte.
    while not live.status(daemon)["history"]["shortened"]:
        assert faulter("each 2000").stop < 4_000_000
        daemon.call("session.flush", name="s")
    history = live.status(daemon)["history"]
    assert history["shortened"] and 0 < history["bytes"] <= 256 << 10

    run = daemon.dsctl("watch", "s", "--last", "10m")
    records = rig.parse(run.stdout)
    pages = live.pages(records)
    assert records[0]["history"]["shortened"] and b"history-size" in run.stderr
    assert 500 < len(pages) < faulter.count
    assert pages == list(range(faulter.count - len(pages), faulter.count))
    check_stands_alone(records)


def test_last_needs_keep(daemon):
    live.start(daemon, Faulter(daemon))
    reason, message = daemon.refusal("session.watch", name="s", last=1)
    assert reason == "invalid" and "--keep" in message


def test_max_rate_steers_up_under_load_and_back_when_idle(daemon):
    faulter = Faulter(daemon, "thread")
    watcher = live.start(daemon, faulter, max_rate=500)

    def period():
        return live.status(daemon)["events"][0]["period"]

    faulter.allow(5000)
    faulter("run 50000")
    rig.wait_for(lambda: live.status(daemon)["gen"] > 1, "a longer period")
    faulter("halt")
    rig.wait_for(lambda: period() == 1, "the first period")
    assert "period" not in live.status(daemon)["spec"]
    records = live.stop(daemon, watcher)

    live.audit(records, faulter.truth())
    assert rig.of_type(records, "config")[1]["events"][0]["period"] > 1
    for config, members in live.generations(records)[1:]:
        assert (config["cause"], config["gap_ns"]) == ("max-rate", 100_000)
        assert {sample["period"] for sample in rig.of_type(members, "sample")} <= \
            {config["events"][0]["period"]}


def test_max_rate_holds_a_steady_load_to_the_budget(daemon):
    faulter = Faulter(daemon)
    watcher = live.start(daemon, faulter, max_rate=200)
    began = time.monotonic()

    def settled():
        """The load follows the clock, not its share of a CPU. A stall may call for more steps."""
        faulter(f"touch {int((time.monotonic() - began) * 10000) - faulter.count}")
        for config, members in live.generations(watcher.so_far()):
            samples = rig.of_type(members, "sample")
            seconds = (samples[-1]["time"] - config["time"]) / 1e9 if samples else 0
            if config["cause"] == "max-rate" and seconds > 1.5:
                if 100 <= len(samples) / seconds <= 200:
                    return True
        return False

    rig.wait_for(settled, "a period that gives between half the budget and all of it", pause=0.02)
    live.stop(daemon, watcher)


def test_max_rate_pays_for_a_burst_before_the_period_falls(daemon):
    faulter = Faulter(daemon)
    watcher = live.start(daemon, faulter, max_rate=500)
    with live.frozen(daemon):
        faulter("touch 1600")
    rig.wait_for(lambda: (status := live.status(daemon))["gen"] > 2
                 and status["events"][0]["period"] == 1, "the first period again")
    records = live.stop(daemon, watcher)

    samples = rig.of_type(records, "sample")
    _, rise, fall, *_ = rig.of_type(records, "config")
    assert fall["events"][0]["period"] < rise["events"][0]["period"]
    assert 1600 <= len(samples) <= 500 * ((fall["time"] - samples[0]["time"]) / 1e9 + 1)


def test_max_rate_keeps_the_ratio_of_the_periods(daemon):
    faulter = Faulter(daemon, "thread")
    watcher = live.start(daemon, faulter, max_rate=100,
                         event=["page-faults", "cpu-clock", "major-faults/period=7/"])
    faulter("run 50000")
    rig.wait_for(lambda: live.status(daemon)["gen"] > 1, "a step")
    first, *steps = ([event["period"] for event in config["events"]]
                     for config in rig.of_type(live.stop(daemon, watcher), "config"))
    assert first[0] == 1 and steps[0][0] > 1
    assert steps == [[step[0], step[0] * first[1], 7] for step in steps]


def test_max_rate_is_set_and_lifted_on_a_running_session(daemon):
    faulter = Faulter(daemon, "thread", "run 50000")
    live.start(daemon, faulter, event="cpu-clock", period=200_000)
    daemon.dsctl("set", "s", "--max-rate", 20)
    rig.wait_for(lambda: live.status(daemon)["events"][0]["period"] > 200_000, "a longer period")
    assert daemon.call("session.set", name="s", max_rate=0)["events"][0]["period"] == 200_000
