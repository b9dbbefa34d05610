# SPDX-License-Identifier: MIT
"""Batched PEBS: records that wait below the threshold must come in their place."""

import signal

import pytest

import protocol
from pmu_rig import SOCKET, address_of, on, samples_at, states, until
from protocol import of_type, request

# A burst is 1,000 stores, and the threshold is hundreds of records away.
STORES = "-e mem-stores:u -c 100 --max-delay 100ms"
EACH = 10


def run_script(machine, lines, target=None, options=STORES):
    """Returns the stream of session `s`, and the workload's own account of bursts and replies."""
    with machine.all_on_cpu_0():
        work = machine.start(f"accesses script {SOCKET}", stdin="".join(lines))
        until(work.stderr, "the workload")
        machine.start_session("s", f"{options} {target or f'-p {work.pid}'}")
        watcher = machine.watch("s")
        work.signal(signal.SIGUSR1)
        said = protocol.parse(work.wait(1200).stdout)
    machine.stop_session("s")
    records = protocol.parse(watcher.wait().stdout)
    assert protocol.check_balance(records)["exact"]
    assert records[0]["events"][0]["batched"]
    replies = [protocol.result(line) for line in said if "type" not in line]
    return records, [line for line in said if "type" in line], replies, work.pid


def by_burst(records, bursts, pid):
    """The samples of each burst, which must have its task and lie within its time."""
    found = [[] for _ in bursts]
    for sample in samples_at(records, "burst_store"):
        number = (int(sample["addr"], 16) - address_of("bursts")) // 64
        burst = bursts[number]
        assert (sample["pid"], sample["tid"], sample["comm"]) == (pid, burst["tid"], "accesses")
        # The emulator's clocks are read some instructions apart, and those take long.
        assert burst["from"] - 50000 <= sample["time"] <= burst["until"] + 50000
        found[number].append(sample)
    return found


@on("skylake", "sapphirerapids")
@pytest.mark.parametrize("target", [None, "-C 1"], ids=["process", "cpu"])
def test_ten_records_arrive_before_a_flush_a_barrier_and_an_exit(machine, target):
    status = request("session.status", {"name": "s"})
    records, bursts, replies, pid = run_script(machine, [
        "burst\n", request("session.flush", {"name": "s"}), status,
        "burst\n", request("session.set", {"name": "s", "period": 50}),
        "thread\n", "burst\n"], target)
    found = by_burst(records, bursts, pid)
    assert [[sample["gen"] for sample in samples] for samples in found] == [
        [1] * EACH, [1] * EACH, [2] * 2 * EACH, [2] * 2 * EACH]
    at_flush = replies[1]["sessions"][0]["produced"]
    assert at_flush > of_type(records, "sample").index(found[0][-1])
    assert records.index(found[1][-1]) < records.index(of_type(records, "config")[1])
    exits = {task["tid"]: task for task in of_type(records, "task") if task["change"] == "exit"}
    for samples in found[2:]:
        assert records.index(samples[-1]) < records.index(exits[samples[-1]["tid"]])


@on("icelake")
def test_300_inherited_threads_add_no_reads_and_each_gives_its_batch(machine):
    """The kernel visits them all in each read of the two counters that they have inherited."""
    work = machine.start("accesses crowd 300")
    until(work.stderr, "the workload")
    machine.start_session("s", f"-e mem-stores:u -c 100 -p {work.pid}")
    watcher = machine.watch("s", "--fields tid")
    work.signal(signal.SIGUSR1)
    until(work.stdout, "the threads")

    reads, seconds = machine.counter_reads(2)
    print(f"{reads / seconds:.0f} reads a second")
    assert reads <= 2 * ((125 + 10) * seconds + 2)  # drains and checks
    machine.stop_session("s")
    records = protocol.parse(watcher.wait().stdout)
    assert protocol.check_balance(records)["exact"] and records[0]["events"][0]["batched"]
    assert len({sample["tid"] for sample in of_type(records, "sample")} - {work.pid}) == 300


@on("icelake")
def test_200_reprograms_misplace_no_record(machine):
    """Every second generation has registers, and so records of another size."""
    lines = []
    for number in range(200):
        change = {"period": 100, "regs": "none"} if number % 2 else {"period": 50, "regs": "ax"}
        lines += ["burst\n", request("session.set", {"name": "s", **change})]
    records, bursts, _, pid = run_script(machine, lines)
    for number, samples in enumerate(by_burst(records, bursts, pid)):
        odd = number % 2
        assert [(sample["gen"], sample["period"], "regs" in sample) for sample in samples] == [
            (number + 1, 50 if odd else 100, bool(odd))] * (2 * EACH if odd else EACH)

    generation = 0
    for record in of_type(records, "config", "sample"):
        generation += record["type"] == "config"
        assert record["gen"] == generation
    assert not states(records, "multiplexed")


@on("icelake", "sapphirerapids")
def test_a_wide_session_with_registers_runs_on_while_a_load_latency_group_comes_and_goes(machine):
    """Each start and stop changes the size of the records in the one buffer that both use."""
    machine.start_session("wide", "-a -e branches:upp -c 1009 --regs ax,ip", "root")
    rounds, runs = 100000, 3
    group = "'{mem-loads,instructions/period=1000003/}:u'"
    with machine.all_on_cpu_0():
        watcher = machine.watch("wide", f"--where 'ip == {address_of('mixed_jump')}'", "root")
        for _ in range(runs):
            records = machine.record_command(f"-c 503 -e {group}",
                                             f"taskset 2 accesses mixed {rounds}", user="alice")
            loads = samples_at(records, "mixed_load")
            assert len(loads) == pytest.approx(rounds / 503, abs=2)
            assert all(0 <= int(load["addr"], 16) - address_of("loaded") < 4096 for load in loads)
    machine.stop_session("wide")

    records = protocol.parse(watcher.wait().stdout)
    assert protocol.check_balance(records)["exact"] and records[0]["events"][0]["batched"]
    jumps = of_type(records, "sample")
    assert len(jumps) == pytest.approx(runs * rounds / 1009, abs=2 * runs)
    assert {jump["comm"] for jump in jumps} == {"accesses"}
    assert all(int(jump["regs"]["ax"], 16) & ~0xfc0 == 0 for jump in jumps)
    assert len({jump["regs"]["ax"] for jump in jumps}) > 16
