# SPDX-License-Identifier: MIT
"""The kmod source: daemon and driver on modelled hardware, and a client without root."""

import json
import re
import signal
import subprocess

import pytest

from kmod_rig import CORES, Rig, Stream, serial_of

LOADS = "cpu/event=0xd0,umask=0x81/pp"
LATENCY = "cpu/mem-loads,ldlat=4/pp"


@pytest.fixture(scope="module")
def options(kernel, build, tmp_path_factory):
    """Without debug information, a module loads in half the time."""
    folder = tmp_path_factory.mktemp("modules")
    for module in kernel.build("kmod", make=["DSD_MODEL=1"]):
        subprocess.run(["objcopy", "--strip-debug", module, folder / module.name], check=True)
    programs = [build / "dsd", build / "dsctl", build / "tests/vm/kmod_workload", "socat"]
    return {"programs": programs, "modules": [*folder.iterdir()]}


@pytest.fixture(scope="module")
def shared(boot_shared, options):
    return Rig(boot_shared(**options, args="nopti rcupdate.rcu_expedited=1"))


@pytest.fixture
def rig(shared):
    yield shared
    shared.clean_up()
    shared.guest.assert_clean_log()


@pytest.fixture
def busy(rig):
    rig.start_workload(0)
    rig.start_workload(1)
    return rig


def decode(build, path):
    return subprocess.run([build / "dsctl", "decode", path], capture_output=True, text=True,
                          timeout=120)


def bare(samples):
    """What a dump can tell of samples, CPU by CPU and event by event."""
    names = ("comm", "dso", "offset", "gen")
    return [{key: value for key, value in sample.items() if key not in names}
            for sample in sorted(samples, key=lambda sample: (sample["cpu"], sample["event"]))]


@pytest.mark.parametrize("cpu", CORES)
def test_every_record_arrives_once_and_whole(busy, build, tmp_path, cpu):
    """Two sessions share each CPU, whose records and PMIs come late and collide."""
    rig, format_ = busy, CORES[cpu][0].format
    events = {"core2": "bts", "nehalem": "mem-loads,bts"}.get(cpu, "mem-loads,mem-stores,bts")
    rig.load(cpu, allow_perfmon6=True, late_pmi=2, late_record=1, collide=7)
    plain = rig.record(f"-a -e {events} -c 20011")
    full = rig.record("-a -e instructions -c 20011 --regs all --ds-dump /tmp/dump", user="root")
    rig.produce(lambda: min(line["produced"] for line in rig.stats("pebs")
                            + rig.stats("bts") or [{"produced": 0}]) > 200)
    plain, full = plain.stop(), full.stop()

    assert set(rig.audit(plain).in_loop) == set(events.split(","))
    assert set(rig.audit(full, root=True, regs=True).in_loop) == {"instructions"}
    assert "software model" in " ".join(plain.header["notices"])
    assert plain.end["produced"] + full.end["produced"] == rig.produced()
    for stream in plain, full:
        stream.assert_once_each()
        assert {key[0] for key in stream.serials()} == {0, 1}
        assert stream.end["exact"] and stream.lost == stream.end["lost"]["hardware"]
        assert sum(s[-1] - len(s) for s in stream.serials().values()) <= stream.lost
        assert not stream.lost or format_ in (1, 2), "only collisions cost records"

    decoded = decode(build, rig.guest.get("/tmp/dump", tmp_path / "dump"))
    assert decoded.returncode == 0, decoded.stderr
    dump = Stream(decoded.stdout)
    assert dump.header["source"] == "model" and dump.header["cpu"]["name"] == cpu
    assert bare(dump.samples) == bare(full.samples) and dump.end["lost"] == full.end["lost"]


@pytest.mark.parametrize("size", [4096, 5003])
def test_rule_1_a_bts_buffer_of_any_size_interrupts(rig, size):
    """A threshold between two records would stay silent, and the buffer would overflow."""
    rig.load("skylake", late_pmi=3)
    recorder = rig.record(f"-a -e bts:u --buffer {size} --where 'cpu > 1'")
    rig.start_workload(0)
    rig.start_workload(1)
    rig.produce(lambda: rig.total("pmis", "cpu") > 2000, branches=500)
    end = recorder.stop().end
    assert rig.total("dropped", "bts") == 0
    assert end["produced"] == rig.produced() and end["exact"] and end["lost"]["hardware"] == 0


def test_rule_2_a_process_joins_and_leaves_a_wide_session(busy):
    rig = busy
    rig.load("icelake", late_record=1)
    target = next(iter(rig.workloads))
    wide = rig.record(f"-a -e {LOADS} -c 10003 --regs all", user="root")
    assert wide.text().count('"batched":true')

    for _ in range(4):
        group = rig.record(f"-p {target} -e '{{{LATENCY},cpu/event=0xc4/pp}}' -c 1037 "
                           f"--where 'latency > 0'")
        rig.set(events=5000)
        group.await_text('"type":"sample"', 20)
        stream = group.stop()
        rig.set(events=0)
        assert rig.audit(stream).in_loop and stream.end["filtered"] and not stream.lost
        assert {sample["pid"] for sample in stream.samples} == {target}
        stream.assert_once_each()

    stream = wide.stop()
    assert rig.audit(stream, root=True, regs=True).in_loop
    assert rig.total("mixed_buffers", "cpu") > 0
    assert stream.serials() == {(line["cpu"], LOADS): [*range(1, line["produced"] + 1)]
                                for line in rig.stats("pebs") if line["config"] == 0x81d0}


def test_rule_2_a_thousand_reprograms(rig):
    """Each changes the event, and with it the meaning of the records, and the period."""
    rig.start_workload(1)
    rig.load("icelake", late_record=1, tick_us=4000)
    specs = [{"event": LOADS, "period": 10003}, {"event": LATENCY, "period": 10037},
             {"event": "mem-stores", "period": 10061}]
    recorder = rig.record(f"-a -e {LOADS} -c 10003 --buffer 4K --max-delay 1s")
    rig.set(events=10000)
    replies = rig.calls([("session.set", {"name": recorder.session, **specs[n % 3]})
                         for n in range(1, 1001)], "carol")
    rig.set(events=0)
    assert [reply["result"]["gen"] for reply in replies] == [*range(2, 1002)]
    stream = recorder.stop()

    rig.audit(stream)
    assert [config["gen"] for config in stream.of_type("config")] == [*range(1, 1002)]
    assert len({sample["gen"] for sample in stream.samples}) > 300
    # While two generations overlap, the records of the new one are not yet the session's.
    assert stream.end["produced"] <= rig.produced() and not stream.lost and stream.end["exact"]
    runs = {}
    for sample in stream.samples:
        runs.setdefault((sample["gen"], sample["cpu"]), []).append(serial_of(sample))
    assert all(run == [*range(run[0], run[-1] + 1)] for run in runs.values())


def test_a_dump_spans_reprograms_and_is_for_root(busy, build, tmp_path):
    rig = busy
    rig.load("haswell")
    recorder = rig.record("-a -e mem-loads -c 20011 --ds-dump /tmp/dump", user="root")
    rig.set(events=20000)
    recorder.await_text('"gen":1,"event"')
    rig.guest.run(f"dsctl set {recorder.session} -e mem-stores")
    recorder.await_text('"gen":2,"event"')
    stream = recorder.stop()

    path = rig.guest.get("/tmp/dump", tmp_path / "dump")
    dump = Stream(decode(build, path).stdout)
    assert dump.end["produced"] == rig.produced() >= stream.end["produced"]
    assert {(s["gen"], s["event"]) for s in dump.samples} == {(1, "mem-loads"), (2, "mem-stores")}
    path.write_bytes(path.read_bytes()[:-100])
    cut = decode(build, path)
    assert cut.returncode == 1 and Stream(cut.stdout).end["reason"] == "truncated"

    denied = rig.guest.run("dsctl record -a --ds-dump /tmp/hers", user="carol", check=False)
    assert denied.status == 1 and "root" in denied.stderr


@pytest.mark.parametrize("cpu", ["haswell", "skylake"])
def test_a_command_is_followed_from_its_exec_with_its_children(busy, cpu):
    rig = busy
    rig.load(cpu)
    rig.set(events=20000, branches=3)
    spin = "i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done"
    stream = rig.record(f"-e mem-loads,bts -- sh -c '{spin}; ({spin}); exit'").wait()
    rig.audit(stream)
    stream.assert_once_each()
    named = [sample for sample in stream.samples if "pid" in sample]
    assert stream.end["reason"] == "exited" and not stream.lost
    assert len({sample["pid"] for sample in named}) == 2
    assert {sample["comm"] for sample in named} == {"sh"}
    assert all("dso" in sample for sample in named if "ip" in sample)


def test_a_flush_brings_records_that_have_no_time(busy):
    rig = busy
    rig.load("haswell")
    rig.guest.run("dsctl start s -a -e mem-loads,bts --max-delay 10s", user="carol")
    rig.produce(lambda: rig.produced() > 100)
    status = rig.call("session.flush", "carol", name="s")["result"]
    assert status["source"] == "model" and status["produced"] == rig.produced()
    counters = rig.call("daemon.dump")["result"]["sessions"][0]["counters"]
    assert sorted((counter["cpu"], counter["event"]) for counter in counters) == [
        (0, "bts"), (0, "mem-loads"), (1, "bts"), (1, "mem-loads")]


def checks(rig):
    return {check["id"]: check for check in rig.call("daemon.info", "carol")["result"]["checks"]}


def refusal(rig, user="carol", **spec):
    reply = rig.call("session.start", user, name="refused", source="kmod", **spec)
    assert "error" in reply, reply
    return reply["error"]["data"]["reason"], reply["error"]["message"]


def assert_blocked(rig, blocker, reason, words, remedy):
    """--source kmod is refused, doctor has the remedy, and auto takes perf and says why."""
    got, message = refusal(rig, all_cpus=True, event="mem-loads")
    assert got == reason and words in message and remedy in message, message
    check = checks(rig)[f"kmod-{blocker}"]
    assert not check["ok"] and words in check["detail"] and remedy in check["remedy"]
    status = rig.call("session.start", "carol", name="auto", all_cpus=True)["result"]
    rig.call("session.stop", "carol", name="auto")
    assert status["source"] == "perf" and words in " ".join(status["notices"]), status


def test_each_blocker_is_refused_with_its_remedy(rig):
    assert_blocked(rig, "no-ds", "unsupported", "no Intel Debug Store", "--source perf")

    rig.load("skylake")
    assert [name for name in checks(rig) if "kmod" in name] == ["source-kmod"]
    assert checks(rig)["mem-loads"]["ok"]
    offered = {e["name"] for e in rig.call("daemon.events")["result"]["events"] if e["available"]}
    assert offered >= {"mem-loads", "bts", "page-faults"}
    for parameter, value, normal, *expected in [
            ("no_pebs", 1, 0, "no-pebs", "unsupported", "PEBS is unavailable", "firmware"),
            ("format", 15, -1, "pebs-format", "unsupported", "(format 15)", "--source perf"),
            ("version", 7, -1, "perfmon-version", "unsupported", "version (7)", "--source perf"),
            ("model", 0xdd, -1, "cpu-model", "unsupported", "model 0xdd", "--source perf"),
            ("hold_counters", 1, 0, "counters-held", "busy", "NMI watchdog", "nmi_watchdog=0"),
            ("foreign", 1, 0, "foreign-user", "busy", "another driver", "unload"),
            ("vmx", 1, 0, "vmx", "busy", "VMX", "kvm.enable_virt_at_load=0")]:
        rig.set(**{parameter: value})
        assert_blocked(rig, *expected)
        rig.set(**{parameter: normal})

    rig.set(no_bts=1, vmx=1)
    assert "BTS is unavailable" in refusal(rig, all_cpus=True, event="bts")[1]
    doctor = " ".join(rig.guest.run("dsctl doctor", user="carol", check=False).stdout.split())
    for words in "BTS is unavailable", "kvm.enable_virt_at_load=0", "against a model only":
        assert words in doctor

    rig.unload()
    rig.load("lunarlake")
    assert_blocked(rig, "perfmon-6", "unsupported", "perfmon version 6", "allow_perfmon6=1")


def test_what_the_module_cannot_serve_whole_is_refused(busy):
    rig = busy
    rig.load("nehalem")
    assert "exact" in refusal(rig, all_cpus=True, event="mem-loads:pp")[1]
    rig.unload()

    rig.load("skylake")
    for words, spec in [("call stacks", {"stack": True}), ("last branches", {"lbr": True}),
                        ("frequency", {"frequency": 100}), ("cgroup", {"cgroup": "/"}),
                        ("physical", {"phys": True}), ("segment", {"regs": "cs"}),
                        ("neither PEBS nor BTS", {"event": "mem-loads,page-faults"}),
                        ("group", {"event": "{mem-loads,instructions}:S"}),
                        ("no counter that can sample", {"event": "r0149:p"}),
                        ("period is too short", {"period": 3}),
                        ("do not fit", {"event": "r81d0,r82d0,r11d0,r12d0,r41d0"})]:
        reason, message = refusal(rig, "root", **{"all_cpus": True, "event": "mem-loads", **spec})
        assert reason == "unsupported" and words in message, message

    stream = Stream(rig.guest.run("dsctl record -- true", user="alice").stdout)
    assert stream.header["source"] == "perf" and stream.samples
    assert "outside the dsd group" in " ".join(stream.header["notices"])


def test_sessions_that_are_in_the_way_are_named(rig):
    rig.load("skylake")
    rig.guest.run(f"dsctl start s -a -e {LATENCY},r81d0,r82d0,bts:u", user="carol")
    for words, event in [("another load-latency threshold", "cpu/mem-loads,ldlat=9/"),
                         ("other privilege levels", "bts"), ("every counter", "r11d0,r12d0")]:
        reason, message = refusal(rig, all_cpus=True, event=event)
        assert reason == "busy" and words in message, message
    # Not beside the old threshold, but in its place.
    assert rig.call("session.set", "carol", name="s",
                    event="cpu/mem-loads,ldlat=9/")["result"]["source"] == "model"


def test_a_halt_is_an_error_until_it_is_resumed(busy):
    rig = busy
    rig.load("skylake")
    rig.guest.run("dsctl start s -a -e mem-loads", user="carol")
    watcher = rig.watch("s")
    rig.guest.allow_log(r"\] dsd: ")
    rig.set(vmx=1)
    watcher.await_text('"state":"error"')
    rig.set(vmx=0)
    status = rig.call("session.status", "carol", name="s")["result"]["sessions"][0]
    assert status["state"] == "error"
    rig.guest.run("dsctl resume s", user="carol")
    rig.produce(lambda: rig.produced() > 20)
    rig.guest.run("dsctl stop s", user="carol")
    stream = watcher.wait()
    assert "VMX" in stream.states("error")[0]["reason"]
    assert len(stream.samples) == rig.produced()


def test_rule_4_a_corrupt_record_ends_the_session_with_a_dump(busy):
    rig = busy
    rig.load("icelake")
    recorder = rig.record("-a -e mem-loads")
    rig.guest.allow_log(r"\] dsd: ")
    rig.set(corrupt=1, events=20000)
    stream = recorder.wait(status=1)
    rig.audit(stream)
    assert stream.end["reason"] == "error" and not stream.end["exact"]
    assert "impossible index or record" in stream.end["message"]
    assert re.search(r"mem-loads.*sample_period", rig.daemon.stderr())


def test_a_full_ring_is_a_counted_loss(busy):
    rig = busy
    rig.load("skylake")
    recorder = rig.record("-a -e mem-loads -c 1009 --buffer 64K")
    rig.daemon.signal(signal.SIGSTOP)
    rig.produce(lambda: rig.produced() > 6000)
    rig.daemon.signal(signal.SIGCONT)
    recorder.await_text('"stage":"kernel"')
    before = rig.produced()
    rig.produce(lambda: rig.produced() > before + 100, events=2000)
    stream = recorder.stop()
    rig.audit(stream)
    stream.assert_once_each()
    assert stream.end["produced"] == rig.produced() and stream.end["exact"]
    assert stream.end["lost"]["kernel"] == stream.lost > 2000


def test_a_full_buffer_is_a_possible_loss(busy):
    rig = busy
    rig.load("skylake", late_pmi=50)
    recorder = rig.record("-a -e mem-loads:u -c 1009 --buffer 4K")
    rig.produce(lambda: rig.total("dropped", "pebs") > 0, events=50000)
    stream = recorder.stop()
    rig.audit(stream)
    stream.assert_once_each()
    assert not stream.end["exact"]
    assert {lost["stage"] for lost in stream.of_type("lost") if "possible" in lost} == {"hardware"}
    assert stream.end["produced"] == rig.produced() - rig.total("dropped", "pebs")


def test_cpus_come_and_go_under_load(rig):
    """The session on a process begins while the CPU is offline, and is never reopened."""
    online = "/sys/devices/system/cpu/cpu1/online"
    target = rig.start_workload(0).pid
    rig.guest.allow_log("no longer affine")
    rig.load("alderlake")
    wide = rig.record("-a -e mem-loads,bts")
    rig.set(events=20000, branches=3)
    follower = None
    for n in 1, 2:
        rig.guest.write(online, "0")
        wide.await_text('"state":"cpu-offline","active":true', n)
        follower = follower or rig.record(f"-p {target} -e r81d0 --regs all", user="root")
        rig.guest.write(online, "1")
        wide.await_text('"state":"cpu-offline","active":false', n)
        rig.guest.run(f"taskset -p 2 {target}")
        for recorder in wide, follower:
            recorder.await_text('"cpu":1,"pid"', recorder.text().count('"cpu":1,"pid"') + 5)
    rig.set(events=0, branches=0)
    stream, followed = wide.stop(), follower.stop()
    rig.audit(stream)
    followed.assert_once_each()
    assert not stream.lost and not followed.lost
    assert stream.end["exact"] and followed.end["exact"]


def test_a_killed_daemon_leaves_nothing_behind(busy):
    rig = busy
    rig.load("sapphirerapids")
    for last in False, True:
        recorder = rig.record("-a -e mem-loads,bts")
        rig.set(events=20000, branches=3)
        recorder.await_text('"type":"sample"', 50)
        if last:
            assert rig.audit(recorder.stop()).in_loop
            break
        rig.daemon.stop(signal.SIGKILL)
        result = recorder.job.wait()
        assert result.status == 1 and result.stderr
        assert rig.guest.read_text("/sys/module/dsd_model/refcnt") == "0\n"
        rig.set(hold_counters=1)
        rig.set(hold_counters=0)
        rig.start_daemon()


def test_selftest_runs_through_the_module_and_claims_nothing_of_a_model(rig):
    rig.load("skylake")
    rig.set(events=20000, branches=3)
    report = json.loads(rig.guest.run("dsctl selftest --json", user="carol", timeout=300).stdout)
    verdicts = {(r["source"], r["workload"]): r["verdict"] for r in report["results"]}
    names = "chase-near", "chase-far", "stores", "branches", "trace"
    assert verdicts == {("perf", "faults"): "passed", **{("model", n): "passed" for n in names},
                        **{("perf", n): "skipped" for n in names}}
    assert not report["hardware"]
    assert {check["check"] for result in report["results"] if result["source"] == "model"
            for check in result["checks"] if check["verdict"] == "passed"} == {"samples", "books"}


def test_kpti_is_refused(boot, options):
    rig = Rig(boot(**options, args="pti=on"))
    rig.load("skylake")
    assert_blocked(rig, "kpti", "unsupported", "page-table isolation", "pti=off")
    assert not checks(rig)["source-kmod"]["ok"]
    rig.unload()
    rig.guest.run("rmmod dsd")
    assert "not loaded" in refusal(rig, all_cpus=True)[1]
    assert "dsd-kmod" in checks(rig)["source-kmod"]["remedy"]
