# SPDX-License-Identifier: MIT
"""The packaged config beside other profilers, and sessions that compete for the hardware."""

import signal

import protocol
from pmu_rig import PACKAGED, address_of, on, samples_at, states, until

WORK = f"chase {1 << 20} 300000"  # from L3
# While dsd notices perf and stops its events, the workload can make a million loads.
LONG_WORK = f"chase {1 << 20} 15000000"


def in_loop(ips):
    """IBS picks any of the loop's instructions."""
    return sum(0 <= ip - address_of("chase_load") < 10 for ip in ips)


def slow_loads(machine):
    return "-c 4016 -e ibs_op" if machine.profile == "zen4" else "-c 503 -e mem-loads/ldlat=30/"


def wait_until_always_on_samples(machine):
    """Returns its status. On the emulator, asking for that causes samples enough."""
    def running(produced):
        status = machine.status("memory")
        return status["state"] == "running" and status["produced"] > produced and status

    before = until(lambda: running(-1), "the always-on session")["produced"]
    return until(lambda: running(before), "its samples")


def alone_and_beside(machine, count):
    alone = count()
    machine.serve(PACKAGED)
    watcher = machine.watch("memory", "--fields time") if machine.profile == "icelake" else None
    beside = count()
    print(f"{machine.profile}: {alone} samples alone, {beside} beside the packaged config")
    assert alone > 100 and beside >= 0.9 * alone

    assert wait_until_always_on_samples(machine)["unsampled_ns"]["yielded"] > 0
    return watcher and states(protocol.parse(watcher.stop(signal.SIGINT).stdout), "yielded")


@on("icelake", "alderlake", "zen4")
def test_a_users_session_keeps_its_samples(machine):
    def count():
        records = machine.record(f"--fail-on-loss {slow_loads(machine)}", WORK, user="alice")
        return in_loop(int(sample.get("ip", "0"), 16)
                       for sample in protocol.of_type(records, "sample"))

    if told := alone_and_beside(machine, count):
        assert [state["active"] for state in told] == [True, False] * (len(told) // 2), told
        assert "one load latency threshold" in told[0]["reason"] and told[1]["duration_ns"] > 0


@on("skylake", "icelake", "sapphirerapids", "zen4")
def test_perf_mem_record_keeps_its_samples(machine):
    target = "-a" if machine.profile == "skylake" else ""
    # There perf's loads and stores take turns, so their counts vary even when it runs alone.
    only = "-t load" if machine.profile == "sapphirerapids" else ""

    def count():
        period = 40016 if machine.profile == "zen4" else 5003
        machine.perf_record("mem", f"{only} -- -c {period} {target}", LONG_WORK)
        return in_loop(machine.perf_ips())

    if told := alone_and_beside(machine, count):
        assert "another profiler" in told[0]["reason"]


@on("icelake")
def test_where_the_hardware_serves_both_both_run_and_a_batch_stays_a_batch(machine):
    machine.serve(PACKAGED)
    assert not machine.status("memory")["events"][0]["batched"]
    machine.start_session("stores", "-a -e mem-stores:u -c 1009")
    until(lambda: wait_until_always_on_samples(machine)["events"][0]["batched"], "batching")
    machine.pmu.reset()
    machine.guest.run("accesses mixed 1000000")
    counts = machine.pmu.counts()
    assert counts["pebs"] > 1000000 / 1009 and counts["pmis"] < counts["pebs"] / 10

    machine.stop_session("stores")
    until(lambda: not machine.status("memory")["events"][0]["batched"], "the end of batching")
    assert machine.status("memory")["unsampled_ns"]["yielded"] == 0


@on("haswell")
def test_it_gives_way_to_a_session_that_needs_all_counters(machine):
    machine.serve(PACKAGED)
    events = ",".join(f"r{code}:upp" for code in ("81d0", "82d0", "01d1", "08d1"))
    records = machine.record(f"-c 10007 -e '{{{events}}}'", "mixed 1000000")
    assert len(samples_at(records, "mixed_store")) >= 0.9 * 1000000 / 10007


@on("icelake", "zen4")
def test_a_session_without_a_counter_says_who_holds_it_and_is_not_exact(machine):
    machine.start_session("hog", "-a")
    for user, holder in ("carol", "hog"), ("alice", "1 other session"):
        done = machine.dsctl(f"record --fail-on-loss {slow_loads(machine)} -- accesses {WORK}",
                             user, check=False)
        records = protocol.parse(done.stdout)
        end = protocol.check_balance(records)
        assert (done.status, end["produced"], end["exact"]) == (1, 0, False)
        assert holder in states(records, "multiplexed")[0]["reason"] and holder in done.stderr
        assert "overflowed" not in done.stderr and "take turns" not in done.stderr

    machine.stop_session("hog")
    event = "ibs_op//" if machine.profile == "zen4" else "cpu/mem-loads,ldlat=3/pp"
    perf = machine.start(f"perf record -a -c 1000000 -e {event} -o /tmp/hog.data -BN --synth=no "
                         "--no-bpf-event sh -c 'echo ready; exec sleep 600'", "root")
    until(perf.stdout, "perf")
    records = machine.record(slow_loads(machine), WORK)
    assert not records[-1]["exact"]
    assert "another program" in states(records, "multiplexed")[0]["reason"]
    perf.signal(signal.SIGINT, group=True)
    perf.wait()


@on("icelake")
def test_the_always_on_session_leaves_idle_cpus_alone(machine):
    """Each read of a counter interrupts its CPU."""
    machine.serve(PACKAGED)
    machine.watch("memory")

    def in_one_generation():
        """A step of max-rate reads the counters that it closes."""
        gen = machine.status("memory")["gen"]
        measured = machine.counter_reads(3)
        return machine.status("memory")["gen"] == gen and measured

    reads, seconds = until(in_one_generation, "a steady period")
    print(f"{reads / seconds:.2f} reads a second")
    assert reads <= 2 * (seconds + 1)
