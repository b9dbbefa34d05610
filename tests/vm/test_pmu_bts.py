# SPDX-License-Identifier: MIT
"""BTS through the perf source: intel_bts, and the older route under KPTI."""

import signal
from collections import Counter

import protocol
from pmu_rig import MACHINES, address_of, on
from protocol import of_type

TURNS, TAKEN = 60, 99


@on("haswell", "skylake", "alderlake", "graniterapids", "sapphirerapids")
def test_each_branch_goes_to_its_thread(machine):
    done = machine.dsctl(f"record -e bts:u -- accesses family {TURNS}")
    records = protocol.parse(done.stdout)
    assert protocol.check_balance(records)["exact"]
    members = [line.split() for line in done.stderr.splitlines() if not line.startswith("dsctl")]
    assert len(members) == 4

    for name, pid, tid in members:
        owners = Counter((branch.get("pid"), branch.get("tid"))
                         for branch in of_type(records, "branch")
                         if branch.get("from") == hex(address_of(f"{name}_jump"))
                         and int(branch["to"], 16) < int(branch["from"], 16))
        right = (int(pid), int(tid))
        assert owners.total() == TURNS * TAKEN
        if MACHINES[machine.profile] == "6.1" and name.startswith("child"):
            # Until dsd has parted a child from its own thread, it leaves out what it cannot know.
            assert set(owners) <= {right, (int(pid), None)}
        else:
            assert set(owners) == {right}


@on("alderlake")
def test_an_e_core_claims_no_prediction(machine):
    for cpu, known in (0, True), (1, False):
        branches = of_type(machine.record("-e bts:u", "mixed 100", cpu), "branch")
        assert {"mispredicted" in branch for branch in branches} == {known}


@on("skylake", "icelake")
def test_a_trace_of_the_idle_system_does_not_feed_on_itself(machine):
    def trace(options):
        machine.guest.run(f"taskset 1 dsctl record -a -o trace.jsonl {options}", "carol")
        records = protocol.parse(machine.guest.read("/tmp/trace.jsonl"))
        end = protocol.check_balance(records)
        assert end["exact"] and end["filtered"]
        return of_type(records, "branch")

    assert len(trace("-e bts:u --duration 2s")) < 1000
    branches = trace("-e bts:u -- taskset 2 accesses mixed 1000")
    assert sum(branch.get("from") == hex(address_of("mixed_jump")) for branch in branches) == 999
    if machine.profile == "icelake":
        trace("-e bts --duration 2s")


@on("skylake")
def test_the_default_ring_of_the_older_route_holds_more_than_a_clients_start(machine):
    """That start takes about 85,000 branches, during which the daemon may not get its CPU."""
    where = f"--where 'from == {address_of('mixed_jump')}'"
    with machine.all_on_cpu_0():  # so that the ring of CPU 1 holds only the workload
        machine.start_session("s", "-C 1 -e bts:u")
        watcher = machine.watch("s", f"{where} --fields cpu")
        machine.daemon.signal(signal.SIGSTOP)
        try:
            machine.guest.run("taskset 2 accesses mixed 100000")
        finally:
            machine.daemon.signal(signal.SIGCONT)
        machine.stop_session("s")
    end = protocol.check_balance(protocol.parse(watcher.wait().stdout))
    assert (end["delivered"], end["exact"]) == (99999, True)
