# SPDX-License-Identifier: MIT
"""What an ordinary user is refused, with the reason, and what never reaches their stream."""
import os
import pathlib
import re
import shutil
import subprocess

import pytest

import pages
import rig
from pages import FAULTS
from rig import NOBODY


@pytest.fixture
def private_copy(tools, scratch):
    """Copies of the workload, on a file system that honours setuid and capabilities."""
    if os.geteuid() != 0:
        pytest.skip("making privileged programs needs root")
    if os.statvfs(scratch).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    return lambda name: pathlib.Path(shutil.copy(tools["pages"], scratch / name))


@pytest.mark.parametrize("params, why", [
    ({"all_cpus": True}, "whole system"),
    ({"cpus": "0"}, "CPUs"),
    ({"cgroup": "/"}, "cgroup"),
    ({}, "group"),
])
def test_system_wide_sampling_is_refused(daemon, params, why):
    reason, message = daemon.refusal("session.record", user=NOBODY, **params, **FAULTS)
    assert reason == "denied" and why in message and "-p" in message


@pytest.mark.parametrize("params, why", [
    ({"phys": True, **FAULTS}, "physical"),
    ({"event": "mem:0xffffffff81000000/8:w"}, "kernel address"),
    ({"where": "phys > 0", **FAULTS}, "phys"),
    ({"raw": True, **FAULTS}, "root"),
])
def test_what_reveals_the_kernel_is_refused(daemon, params, why):
    target = pages.Server(daemon, NOBODY)
    reason, message = daemon.refusal("session.record", user=NOBODY, pid=target.pid, **params)
    assert reason == "denied" and why in message


@pytest.mark.parametrize("how", ["pid", "command"])
def test_processes_that_are_not_the_users_own_are_refused(daemon, private_copy, how):
    secret = pages.Server(daemon, NOBODY)
    secret.order("secret")
    capable = private_copy("capable")
    subprocess.run(["/sbin/setcap", "cap_net_raw+p", capable], check=True)
    holder = pages.Server(daemon, NOBODY)
    holder.order(f"exec {capable}")

    for pid, why in ((pages.Server(daemon, rig.OTHER).pid, "another user"),
                     (pages.Server(daemon, NOBODY, group=64901).pid, "group id"),
                     (secret.pid, "not dumpable"), (holder.pid, "capabilities")):
        reason, message = daemon.refusal("session.record", user=NOBODY, **{how: pid}, **FAULTS)
        assert reason == "denied" and why in message and str(pid) in message
    assert pages.holdings(daemon)["perf_event"] == 0


def test_dsctl_passes_a_refusal_on(daemon):
    run = daemon.dsctl("record", "-a", user=NOBODY, check=False)
    assert (run.returncode, run.stdout) == (1, b"") and b"group" in run.stderr


def test_no_kernel_address_is_in_a_users_stream(daemon, tools):
    def stream(user):
        return daemon.dsctl("record", "-e", "cpu-clock,page-faults", "-c", 20000, "-g", "--regs",
                            "all", "--symbols", "--", tools["pages"], "spread", 2, 1, 20000,
                            user=user).stdout

    assert re.search(rb'"ip":"0xffff[0-9a-f]{12}"', stream(rig.ROOT))
    records = rig.parse(stream(NOBODY))
    kernel = [sample for sample in rig.of_type(records, "sample") if sample["mode"] == "kernel"]
    assert len(kernel) > 100
    assert not {"ip", "offset", "regs", "sym", "kernel_stack"} & set().union(*kernel)
    for item in records:
        # In user mode the other registers hold the user's own numbers, negative ones too.
        regs = item.pop("regs", {})
        assert not re.search("0xff[0-9a-f]{14}", str([item, regs.get("ip"), regs.get("sp")]))


def test_a_member_gets_kernel_functions_by_name_only(daemon, tools):
    if not next(check["ok"] for check in daemon.call("daemon.info")["checks"]
                if check["id"] == "kernel-symbols"):
        pytest.skip("/proc/kallsyms shows no addresses here")
    run = daemon.dsctl("record", "-e", "cpu-clock", "-c", 50000, "-g", "--symbols", "--",
                       tools["pages"], "spread", 1, 0, 40000, user=rig.MEMBER)
    kernel = [s for s in rig.of_type(rig.parse(run.stdout), "sample") if s["mode"] == "kernel"]
    assert any("handle_mm_fault" in sample.get("kernel_stack", ()) for sample in kernel)
    assert all(s["sym"] == s["kernel_stack"][0] for s in kernel if "sym" in s)
    assert not re.search(rb"0xffff[0-9a-f]{12}", run.stdout)


@pytest.mark.parametrize("mode", [0o4755, 0o711])
def test_a_setuid_or_unreadable_exec_ends_sampling_and_says_so(daemon, private_copy, mode):
    program = private_copy("privileged")
    os.chown(program, rig.OTHER.uid, rig.OTHER.uid)
    program.chmod(mode)
    target = pages.Server(daemon, NOBODY)
    with daemon.stream("session.record", user=NOBODY, pid=target.pid, **FAULTS) as stream:
        after = target.order(f"exec {program}")
        records = stream.read_all()
    assert target.process.poll() is None
    assert rig.check_balance(records)["reason"] == "detached"
    (state,) = rig.of_type(records, "state")
    assert (state["state"], state["pid"]) == ("detached", target.pid)
    assert "setuid" in state["reason"]
    assert pages.hits(records, after) == {0: 1}
    assert str(program) not in str(records)


def test_a_command_that_is_setuid_runs_on_unsampled(daemon, private_copy):
    program = private_copy("privileged")
    os.chown(program, rig.OTHER.uid, rig.OTHER.uid)
    program.chmod(0o4755)
    run = daemon.dsctl("record", "--", program, "touch", user=NOBODY)
    records = rig.parse(run.stdout)
    assert (records[-1]["reason"], records[-1]["produced"]) == ("detached", 0)
    assert len(pages.touches(run.stderr)) == 1 and b"setuid" in run.stderr


def test_a_process_that_turns_non_dumpable_is_given_up(daemon):
    target = pages.Server(daemon, NOBODY)
    with daemon.stream("session.record", user=NOBODY, pid=target.pid, **FAULTS) as stream:
        before = target.order(10)
        daemon.call("session.flush", user=NOBODY, name=stream.result["session"])
        after = target.order("secret")
        records = stream.read_all()
    assert rig.check_balance(records)["reason"] == "detached"
    assert "not dumpable" in rig.of_type(records, "state")[0]["reason"]
    assert (pages.hits(records, before), pages.hits(records, after)) == ({1: 10}, {0: 1})
    assert records[-1]["delivered"] < 20


def test_an_event_that_the_machine_lacks_names_those_that_work(daemon):
    events = {event["name"]: event for event in daemon.call("daemon.events")["events"]}
    if events["mem-loads"]["available"]:
        pytest.skip("this machine has mem-loads")
    run = daemon.dsctl("record", "-e", "mem-loads", "--", "true", user=NOBODY, check=False)
    assert (run.returncode, run.stdout) == (1, b"")
    assert b"mem-loads" in run.stderr and b"PEBS" in run.stderr and b"page-faults" in run.stderr


def test_users_can_be_limited_to_the_group(start_daemon):
    daemon = start_daemon("users = group")
    reason, message = daemon.refusal("session.status", user=NOBODY)
    assert reason == "denied" and "group" in message
    assert daemon.call("daemon.info", user=rig.MEMBER)["access"] == "group"


def test_the_daemon_keeps_only_the_capabilities_that_it_needs(daemon, start_daemon):
    if os.geteuid() != 0:
        pytest.skip("only root has capabilities to drop")
    ipc_lock, ptrace, admin, syslog, perfmon = (1 << bit for bit in (14, 19, 21, 34, 38))

    def held(pid):
        status = pathlib.Path(f"/proc/{pid}/status").read_text()
        return {int(status.split(f"{key}:")[1].split()[0], 16) for key in ("CapEff", "CapPrm")}

    (ours,) = held(os.getpid())
    needed = ipc_lock | ptrace | syslog | perfmon
    strict = daemon.call("daemon.info")["paranoid"] > 2 or not ours & perfmon
    assert held(daemon.process.pid) == {ours & (needed | (admin if strict else 0))}
    assert held(start_daemon("kernel-breakpoints = yes").process.pid) == {ours & (needed | admin)}
