# SPDX-License-Identifier: MIT
"""The kmod source: daemon and driver on the emulated PMU, and a client without root.

One guest serves all CPUs: the emulator changes its profile while Linux's own driver is idle.
System-wide sessions have long periods, or dsd would be busy with the samples of its own work.
"""

import re
import signal
import subprocess
import time

import pytest

from kmod_rig import FORMATS, Rig, Stream, guest_options
from live_rig import CPU1, until
from module_audit import thread_of
from module_device import DEBUGCTL, RECORD_NS, Workload

LOADS = "cpu/event=0xd0,umask=0x81/upp"
LATENCY = "cpu/mem-loads,ldlat=3/upp"
WATCHDOG = "/proc/sys/kernel/nmi_watchdog"


@pytest.fixture(scope="module")
def options(kernel, build, tmp_path_factory):
    return guest_options(kernel, build, tmp_path_factory.mktemp("modules"))


@pytest.fixture(scope="module")
def shared(boot_shared, options):
    return Rig(boot_shared(**options, pmu="alderlake", args="rcupdate.rcu_expedited=1"))


@pytest.fixture
def rig(shared):
    yield shared
    shared.clean_up()


def decode(build, path):
    return subprocess.run([build / "dsctl", "decode", path], capture_output=True, text=True,
                          timeout=120)


def bare(samples):
    """What a dump can tell of samples, CPU by CPU and event by event."""
    names = ("comm", "dso", "offset", "gen")
    return [{key: value for key, value in sample.items() if key not in names}
            for sample in sorted(samples, key=lambda sample: (sample["cpu"], sample["event"]))]


def test_bts_time_is_a_quota(rig):
    """Sessions too short for the daemon's tick count too. No BTS time may be used before this."""
    rig.reload("[daemon]\nmax-bts-time = 500ms\n")
    bts = {"name": "s", "event": "bts:u", "source": "kmod", "buffer": "64K"}
    *_, info = rig.calls([("start", bts), ("stop", {"name": "s"}), ("daemon.info", {})])
    assert info["usage"]["bts_time_ns"] > 0

    rig.requests([("start", bts)])
    until(lambda: all(status["state"] == "ended" for status in rig.call("status")["sessions"]),
          "the quota")
    # The debt shrinks as time passes, and may be a microsecond over the limit.
    rig.reload("[daemon]\nmax-bts-time = 400ms\n")
    reason, message = rig.refusal("start", **bts)
    assert reason == "quota" and "max-bts-time" in message
    assert rig.call("start", "root", **bts)["state"] == "running"


@pytest.mark.parametrize("profile", [name for name in FORMATS if name != "clearwaterforest"])
def test_every_record_arrives_once_and_whole(rig, build, tmp_path, profile):
    """Two sessions share each CPU, whose records and PMIs come late and collide."""
    events = {"core2": "bts:u", "nehalem": "mem-loads:u", "kvm": "r81d0:up"}.get(
        profile, "mem-loads:u,mem-stores:u")
    regs = "" if profile == "kvm" else "--regs all"
    rig.begin(profile, late_pmi=profile != "core2", late_record=1, fragments=1,
              collide=7 * (FORMATS[profile] < 3))
    full = rig.record(f"{rig.both} -e instructions:u -c 4999 {regs} --ds-dump /tmp/dump", "root")
    plain = rig.record(f"{rig.both} -e {events} {'-c 2003' * (profile != 'core2')}")
    rig.produce(100)
    plain, full = plain.stop(), full.stop()

    assert rig.audit(plain, full, root=True) == {*events.split(","), "instructions:u"}
    for stream in plain, full:
        assert stream.end["exact"] and stream.lost == stream.end["lost"]["hardware"]
        assert not stream.lost or FORMATS[profile] in (1, 2), "only collisions cost records"

    decoded = decode(build, rig.guest.get("/tmp/dump", tmp_path / "dump"))
    assert decoded.returncode == 0, decoded.stderr
    dump = Stream(decoded.stdout)
    assert dump.header["source"] == "kmod" and "mulated" in dump.header["cpu"]["name"]
    assert bare(dump.samples) == bare(full.samples) and dump.end["lost"] == full.end["lost"]


@pytest.mark.parametrize("size", [4096, 5003])
def test_rule_1_a_bts_buffer_of_any_size_interrupts(rig, size):
    """A threshold between two records would stay silent, and the buffer would overflow."""
    rig.begin("skylake", late_pmi=3)
    rig.set(log=0)
    recorder = rig.record(f"-p {rig.loads[1].pid} -e bts:u --buffer {size} --where 'cpu > 1'")
    rig.resume()
    until(lambda: rig.pmu.counts()["pmis"] > 500, "interrupts")
    rig.pause()
    end, counts = recorder.stop().end, rig.pmu.counts()
    assert counts["bts_dropped"] == 0 == end["lost"]["hardware"]
    assert end["produced"] == counts["bts"] and end["exact"]


def test_bts_on_one_process_leaves_a_busy_other_one_alone(rig):
    rig.begin("icelake")
    rig.set(log=0)
    target, other = rig.loads[1], Workload(rig.guest, 1)
    rig.jobs.append(other.job)
    recorder = rig.record(f"-p {target.pid} -e bts --where 'cpu > 1'")
    target.resume()
    until(lambda: rig.made("bts")[1] > 30000, "branches")
    rig.pause()
    end, counts = recorder.stop().end, rig.pmu.counts()
    print(f"{counts.of_label(target.pid, 'bts')} of {counts['bts']} records are the target's")
    assert counts.of_label(target.pid, "bts") >= 0.9 * counts["bts"]
    assert end["produced"] >= 0.9 * counts["bts"]


def test_a_system_wide_trace_does_not_feed_on_its_readers(rig):
    rig.begin("icelake")
    recorder = rig.record("-a -e bts:u --buffer 1M")
    rig.guest.run("true")

    def is_quiet():
        before = rig.pmu.counts()["bts"]
        time.sleep(0.5)
        return rig.pmu.counts()["bts"] == before
    until(is_quiet, "the trace to dry up")
    stream = recorder.stop()
    assert stream.samples and not stream.lost
    assert not {sample["pid"] for sample in stream.samples} & {rig.daemon.pid, recorder.job.pid}
    assert "left out" in " ".join(stream.header["notices"])


def test_a_throttled_cpu_is_reported_as_time(rig):
    rig.begin("icelake")
    rig.set(log=0)
    rig.guest.write(RECORD_NS, "200000")
    recorder = rig.record(f"-p {rig.loads[0].pid} -C 1 -e cycles:upp -c 64 --buffer 4K", "root")
    rig.loads[1].resume()
    recorder.await_text('"state":"throttled"')
    rig.guest.write(RECORD_NS, "250")
    rig.pause()
    status = rig.status(recorder.session, "root")
    state = recorder.stop().states("throttled")[0]
    assert state["cpu"] == 1 and 0 < state["duration_ns"] <= status["unsampled_ns"]["throttled"]


def test_rule_2_a_process_joins_and_leaves_a_wide_session(rig):
    rig.begin("icelake", late_record=1)
    target = rig.loads[0].pid
    wide = rig.record(f"-a -e {LOADS} -c 50021 --regs all", user="root")
    assert wide.text().count('"batched":true')

    groups = []
    for _ in range(4):
        group = rig.record(f"-p {target} -e '{{{LATENCY},cpu/event=0xc4/upp}}' -c 1037")
        rig.produce(300)  # one in 60 is of a branch
        groups.append(group.stop())
        assert {sample["pid"] for sample in groups[-1].samples} == {target}

    stream = wide.stop()
    assert len(rig.audit(stream, *groups, root=True, whole=False)) == 3
    assert not any(stream.lost for stream in [stream, *groups])
    counts = rig.pmu.counts()
    counter, = {event.counter for event in counts.events if event.config == 0x81d0}
    assert counts["mixed_buffers"] > 0
    assert len(rig.ours(stream)) == sum(record.counters >> counter & 1
                                        for record in rig.pmu.records() if thread_of(record))


def test_rule_2_a_thousand_reprograms(rig):
    """Each changes the event, and with it the meaning of the records, and the period.

    The samples are of dsd's own work.
    """
    rig.begin("icelake", late_record=1)
    specs = [{"event": LOADS, "period": 10003}, {"event": LATENCY, "period": 10037},
             {"event": "mem-stores:u", "period": 10061}]
    recorder = rig.record(f"-C 0 -e {LOADS} -c 10003 --buffer 4K --max-delay 1s")
    rig.guest.run(f"taskset -ap 1 {rig.daemon.pid}; taskset -ap 1 {recorder.job.pid}")
    for first in range(1, 1001, 50):
        results = rig.calls([("set", {"name": recorder.session, **specs[n % 3]})
                             for n in range(first, first + 50)])
        assert [result["gen"] for result in results] == [*range(first + 1, first + 51)]
    stream = recorder.stop()
    rig.guest.run(f"taskset -ap 3 {rig.daemon.pid}")

    # While two generations overlap, the records of the new one are not yet the session's.
    rig.audit(stream, whole=False)
    assert [config["gen"] for config in stream.of_type("config")] == [*range(1, 1002)]
    assert len({sample["gen"] for sample in stream.samples}) > 100
    assert all(("latency" in sample) == (sample["event"] == LATENCY) for sample in stream.samples)
    assert not stream.lost and stream.end["exact"]


def test_a_dump_spans_reprograms_and_is_for_root(rig, build, tmp_path):
    rig.begin("haswell")
    recorder = rig.record("-a -e mem-loads:u -c 20011 --ds-dump /tmp/dump", user="root")
    rig.produce(20)
    rig.guest.run(f"dsctl set {recorder.session} -e mem-stores:u")
    rig.produce(20)
    stream = recorder.stop()

    path, counts = rig.guest.get("/tmp/dump", tmp_path / "dump"), rig.pmu.counts()
    dump = Stream(decode(build, path).stdout)
    assert dump.end["produced"] == sum(event.records for event in counts.events)
    assert dump.end["produced"] >= stream.end["produced"]
    assert {(s["gen"], s["event"]) for s in dump.samples} == {(1, "mem-loads:u"),
                                                              (2, "mem-stores:u")}
    path.write_bytes(path.read_bytes()[:-100])
    cut = decode(build, path)
    assert cut.returncode == 1 and Stream(cut.stdout).end["reason"] == "truncated"

    denied = rig.guest.run("dsctl record -a --ds-dump /tmp/hers", user="carol", check=False)
    assert denied.status == 1 and "root" in denied.stderr


@pytest.mark.parametrize("profile", ["haswell", "skylake"])
def test_a_command_is_followed_from_its_exec_with_its_children(rig, profile):
    rig.begin(profile)
    stream = rig.record("-e mem-loads:u,bts:u -c 101 --buffer 1M -- sh -c '(exit); exit'").wait()
    rig.audit(stream, whole=False)
    named = [sample for sample in stream.samples if "pid" in sample]
    assert stream.end["reason"] == "exited" and not stream.lost
    assert len({sample["pid"] for sample in named}) == 2
    assert [sample for sample in named if sample.get("comm") != "sh"] == []
    assert all("dso" in sample for sample in named if "ip" in sample)


def test_a_flush_brings_records_that_have_no_time(rig):
    rig.begin("haswell")
    rig.guest.run(f"dsctl start s -p {rig.loads[1].pid} -e mem-loads:u,bts:u -c 2003 "
                  "--max-delay 10s", user="carol")
    rig.loads[1].resume()
    until(lambda: rig.made()[1] > 10, "records", pause=0.005)
    rig.pause()
    status = rig.call("flush", name="s")
    assert status["source"] == "kmod"
    assert status["produced"] == rig.made()[1] + rig.made("bts")[1]
    counters = rig.call("daemon.dump", "root")["sessions"][0]["counters"]
    assert sorted((counter["cpu"], counter["event"]) for counter in counters) == [
        (0, "bts:u"), (0, "mem-loads:u"), (1, "bts:u"), (1, "mem-loads:u")]


def checks(rig):
    return {check["id"]: check for check in rig.call("daemon.info")["checks"]}


def refusal(rig, user="carol", **spec):
    return rig.refusal("start", user, name="refused", source="kmod", **spec)


def assert_blocked(rig, blocker, reason, words, remedy):
    """--source kmod is refused, doctor has the remedy, and auto takes perf and says why."""
    got, message = refusal(rig, all_cpus=True, event="mem-loads")
    assert got == reason and words in message and remedy in message, message
    check = checks(rig)[f"kmod-{blocker}"]
    assert not check["ok"] and words in check["detail"] and remedy in check["remedy"]
    status, _ = rig.calls([("start", {"name": "auto", "all_cpus": True}),
                           ("stop", {"name": "auto"})])
    assert status["source"] == "perf" and words in " ".join(status["notices"]), status


def test_each_blocker_is_refused_with_its_remedy(rig):
    rig.begin("alderlake", timed=1)
    assert [name for name in checks(rig) if "kmod" in name] == ["source-kmod"]
    offered = {e["name"] for e in rig.call("daemon.events")["events"] if e["available"]}
    assert offered >= {"mem-loads", "bts", "page-faults"}
    for settings, blocker, reason, words, remedy in [
            ({"no_ds": 1}, "no-ds", "unsupported", "no Intel Debug Store", "--source perf"),
            ({"no_pebs": 1}, "no-pebs", "unsupported", "PEBS is unavailable", "firmware"),
            ({"format": 7}, "pebs-format", "unsupported", "(format 7)", "--source perf"),
            ({"version": 7}, "perfmon-version", "unsupported", "version (7)", "--source perf"),
            ({"model": 0xfe}, "cpu-model", "unsupported", "model 0xfe", "--source perf")]:
        # Linux would go on to program a PMU that is not the one it found, so perf is left out.
        with rig.pmu.settings(**settings):
            got, message = refusal(rig, all_cpus=True, event="mem-loads")
            check = checks(rig)[f"kmod-{blocker}"]
        assert got == reason and words in message and remedy in message, message
        assert not check["ok"] and words in check["detail"] and remedy in check["remedy"]

    with rig.pmu.settings(vmx=1):
        assert_blocked(rig, "vmx", "busy", "other than KVM", "--source perf")
    rig.guest.write(WATCHDOG, "1")
    assert_blocked(rig, "counters-held", "busy", "NMI watchdog", "nmi_watchdog=0")
    rig.guest.write(WATCHDOG, "0")
    rig.pmu.write_msr(1, DEBUGCTL, 1 << 12)
    assert_blocked(rig, "foreign-user", "busy", "another driver", "unload")
    rig.pmu.write_msr(1, DEBUGCTL, 0)

    rig.set(no_bts=1, vmx=1)
    assert "BTS is unavailable" in refusal(rig, all_cpus=True, event="bts")[1]
    doctor = " ".join(rig.guest.run("dsctl doctor", user="carol", check=False).stdout.split())
    for words in "BTS is unavailable", "other than KVM", "on an emulated PMU only":
        assert words in doctor


def test_what_the_module_cannot_serve_whole_is_refused(rig):
    stream = Stream(rig.guest.run("dsctl record -- true", user="alice").stdout)
    assert stream.header["source"] == "perf"
    assert "outside the dsd group" in " ".join(stream.header["notices"])

    rig.begin("nehalem")
    assert "exact" in refusal(rig, all_cpus=True, event="mem-loads:pp")[1]
    rig.begin("kvm")
    assert "only an instruction and a time" in refusal(rig, all_cpus=True, event="mem-loads")[1]

    rig.begin("skylake")
    cases = {"call stacks": {"stack": True}, "last branches": {"lbr": True},
             "frequency": {"frequency": 100}, "cgroup": {"cgroup": "/"}, "physical": {"phys": True},
             "segment": {"regs": "cs"}, "neither PEBS nor BTS": {"event": "mem-loads,page-faults"},
             "group": {"event": "{mem-loads,instructions}:S"},
             "no counter that can sample": {"event": "r0149:p"},
             "period is too short": {"period": 3},
             "do not fit": {"event": "r81d0,r82d0,r11d0,r12d0,r41d0"}}
    for words, spec in cases.items():
        reason, message = refusal(rig, "root", **{"all_cpus": True, "event": "mem-loads", **spec})
        assert reason == "unsupported" and words in message, message


def test_sessions_that_are_in_the_way_are_named(rig):
    rig.begin("skylake")
    rig.call("start", name="s", pids=[rig.loads[0].pid], event=f"{LATENCY},r81d0:u,r82d0:u,bts:u")
    for words, event in [("another load-latency threshold", "cpu/mem-loads,ldlat=9/"),
                         ("other privilege levels", "bts"), ("every counter", "r11d0,r12d0")]:
        reason, message = refusal(rig, all_cpus=True, event=event)
        assert reason == "busy" and words in message, message
    # Not beside the old threshold, but in its place.
    assert rig.call("set", name="s", event="cpu/mem-loads,ldlat=9/")["source"] == "kmod"


def test_a_halt_is_an_error_until_it_is_resumed(rig):
    rig.begin("skylake")
    rig.call("start", name="s", all_cpus=True, event="mem-loads:u", period=20011, source="kmod")
    watcher = rig.follow("s")
    rig.guest.allow_log(r"\] dsd: ")
    with rig.pmu.settings(vmx=1):
        watcher.await_text('"state":"error"')
    assert rig.status()["state"] == "error"
    rig.call("resume", name="s")
    rig.produce(20)
    rig.call("stop", name="s")
    stream = watcher.wait()
    assert "VMX" in stream.states("error")[0]["reason"]
    rig.audit(stream)


def test_rule_4_a_corrupt_record_ends_the_session_with_a_dump(rig):
    rig.begin("icelake")
    recorder = rig.record("-a -e mem-loads:u")
    rig.guest.allow_log(r"\] dsd: ")
    rig.set(corrupt=1)
    rig.resume()
    stream = recorder.wait(status=1)
    rig.audit(stream, whole=False)
    assert stream.end["reason"] == "error" and not stream.end["exact"]
    assert "impossible index or record" in stream.end["message"]
    assert re.search(r"mem-loads.*sample_period", rig.daemon.stderr())


def test_a_full_ring_is_a_counted_loss(rig):
    rig.begin("skylake")
    recorder = rig.record(f"-p {rig.loads[1].pid} -e mem-loads:u -c 211 --buffer 64K")
    rig.daemon.signal(signal.SIGSTOP)
    rig.produce(3500)
    rig.daemon.signal(signal.SIGCONT)
    recorder.await_text('"stage":"kernel"')
    rig.produce(100)
    stream = recorder.stop()
    rig.audit(stream, whole=False)
    assert stream.end["produced"] == rig.made()[1] and stream.end["exact"]
    assert stream.end["lost"]["kernel"] == stream.lost > 2000


def test_a_full_buffer_is_a_possible_loss(rig):
    rig.begin("skylake", late_pmi=50)
    recorder = rig.record(f"{rig.both} -e mem-loads:u -c 1009 --buffer 4K")
    until(lambda: rig.produce(200) or rig.pmu.counts()["pebs_dropped"], "a full buffer")
    stream = recorder.stop()
    rig.audit(stream)
    assert not stream.end["exact"]
    assert {lost["stage"] for lost in stream.of_type("lost") if "possible" in lost} == {"hardware"}


def test_a_killed_daemon_leaves_nothing_behind(boot, options):
    """In a guest of its own: a change of profile clears a register whose value Linux remembers."""
    rig = Rig(boot(**options, pmu="alderlake", args="rcupdate.rcu_expedited=1"))
    rig.begin("alderlake")
    recorder = rig.record(f"{rig.both} -e mem-loads:u -c 2003")
    rig.produce(50)
    rig.daemon.stop(signal.SIGKILL)
    result = recorder.job.wait()
    assert result.status == 1 and result.stderr
    assert rig.guest.read_text("/sys/module/dsd/refcnt") == "0\n"

    rig.start_daemon()
    for source in "perf", "kmod":
        before = sum(rig.made())
        recorder = rig.record(f"{rig.both} -e mem-loads:u -c 2003 --source {source}")
        rig.produce(50)
        samples = rig.ours(recorder.stop())
        assert len(samples) == sum(rig.made()) - before >= 100
        assert all("addr" in sample for sample in samples)


# Last in its guest: after hotplug, Linux can misread its own PEBS records (docs/emulator.md).
def test_cpus_come_and_go_under_load(rig):
    """The session on a process begins while the CPU is offline, and is never reopened."""
    target = rig.loads[1].pid
    rig.guest.allow_log("no longer affine")
    rig.begin("alderlake")
    wide = rig.record("-a -e mem-loads:u -c 20011")
    rig.resume()
    follower = None
    for n in 1, 2:
        rig.guest.write(CPU1, "0")
        wide.await_text('"state":"cpu-offline","active":true', n)
        follower = follower or rig.record(f"-p {target} -e r81d0:u -c 20011 --regs all", "root")
        rig.guest.write(CPU1, "1")
        wide.await_text('"state":"cpu-offline","active":false', n)
        rig.guest.run(f"taskset -ap 2 {target}")
        for recorder in wide, follower:
            recorder.await_text('"cpu":1,"pid"', recorder.text().count('"cpu":1,"pid"') + 5)
    rig.pause()
    for stream in wide.stop(), follower.stop():
        rig.audit(stream, root=True, whole=False)
        assert not stream.lost and stream.end["exact"]


def test_kpti_is_refused(boot, options):
    rig = Rig(boot(**options, pmu="skylake", args="pti=on"), workloads=0)
    assert_blocked(rig, "kpti", "unsupported", "page-table isolation", "pti=off")
    assert "page-table isolation" in refusal(rig, all_cpus=True, event="bts:u")[1]
    assert not checks(rig)["source-kmod"]["ok"]
    assert rig.guest.read_text("/sys/class/misc/dsd/blocker") == "kpti\n"
    rig.guest.run("rmmod dsd")
    assert "not loaded" in refusal(rig, all_cpus=True)[1]
    assert "dsd-kmod" in checks(rig)["source-kmod"]["remedy"]
