# SPDX-License-Identifier: MIT
"""Names that need a guest: of memory that moves, with tracefs mounted, and of a module's code."""

import collections
import json
import subprocess

import pytest

import protocol
from harness import SOURCE
from live_rig import Rig, until

PAGE, MIB = 4096, 1 << 20
FAULTS = "-e page-faults:u -c 1"


@pytest.fixture(scope="module")
def rig(boot_shared, build, kernel, tmp_path_factory):
    program = tmp_path_factory.mktemp("subject") / "memory"
    subprocess.run(["gcc", "-O1", "-g", "-pthread", SOURCE / "tests/e2e/subjects/memory.c", "-o",
                    program], check=True)
    guest = boot_shared(programs=[build / "dsd", build / "dsctl", program, "socat"],
                        files={"/tmp/input": bytes(MIB), "/brd.ko": kernel.module("brd")},
                        slub_debug=False, args="nopti rcupdate.rcu_expedited=1")
    guest.run("mount -t tracefs none /sys/kernel/tracing && chmod 644 /tmp/input")
    return Rig(guest)


def record(rig, step, user="alice", options=""):
    done = rig.guest.run(f"dsctl record {FAULTS} {options} --symbols -- memory {step}", user=user)
    records = protocol.parse(done.stdout)
    protocol.check_balance(records)
    return records


def touched(records):
    """The object and the offset of each fault of touch(). Its name must say where it begins."""
    found = []
    for each in protocol.of_type(records, "sample"):
        if each.get("sym") == "touch":
            name, offset = each["object"].split("+")
            found.append((name, int(offset, 16)))
            assert name[0] == "/" or name == f"[anon:{int(each['addr'], 16) - found[-1][1]:#x}]"
    return found


def test_doctor_says_that_it_works(rig):
    assert "sees munmap() and mremap()" in rig.guest.run("dsctl doctor", check=False).stdout


@pytest.mark.parametrize("user, options", [("alice", ""), ("carol", "-a")])
def test_a_buffer_that_realloc_grows_is_one_object(rig, user, options):
    records = record(rig, "grow", user, options)
    pages = [offset // PAGE for _, offset in touched(records)]
    assert pages == [page for page in range(1, 2048) if page not in (256, 512, 1024)]

    rig.guest.write("/tmp/grown", "".join(json.dumps(each) + "\n" for each in records))
    first = json.loads(rig.guest.run("dsctl report data --json /tmp/grown").stdout)["objects"][0]
    assert (first["size"], first["code"][0]["samples"]) == (8 * MIB + PAGE, len(pages))


@pytest.mark.parametrize("step, pages", [
    ("read-only-file", 256), ("writable-file", 296), ("reuse", 296), ("grow-file", 256)])
def test_memory_has_the_name_of_what_is_there_now(rig, step, pages):
    names, offsets = zip(*touched(record(rig, step)))
    assert list(offsets) == [page * PAGE for page in range(pages)]
    assert len(set(names)) == 1 and (names[0] == "/tmp/input") == (step == "grow-file")


def test_threads_that_take_each_others_addresses(rig):
    """Four threads map, grow and free buffers of 8 pages, a hundred times each."""
    records = record(rig, "race")
    offsets = collections.Counter(offset // PAGE for _, offset in touched(records))
    assert offsets == dict.fromkeys(range(8), 4 * 100)


@pytest.mark.parametrize("kind", ["plain", "own-guards"])
def test_thread_stacks_keep_their_names(rig, kind):
    samples = protocol.of_type(record(rig, f"threads {kind}"), "sample")
    own = [each["object"] == f"[stack:{each['tid']}]" for each in samples
           if each.get("sym") == "touch"]
    assert all(own) and len(own) >= 8 * 38


def test_code_that_is_copied_over_itself_keeps_its_names(rig):
    done = rig.guest.run(f"echo | dsctl record {FAULTS} --symbols -- memory copy-code whole",
                         user="alice")
    last = [each for each in protocol.parse(done.stdout) if each.get("sym") == "touch"][-1]
    assert (last["dso"], last["object"]) == ("[anon]", f"pool[{39 * PAGE}]")


def test_a_history_has_the_moves(rig):
    rig.guest.run(f"dsctl start kept -a {FAULTS} --keep 10m", user="carol")
    rig.guest.run("memory grow-file", user="carol")
    done = rig.guest.run("dsctl watch kept --last 10m --symbols", user="carol")
    rig.guest.run("dsctl stop kept", user="carol")
    assert touched(protocol.parse(done.stdout)) == [
        ("/tmp/input", page * PAGE) for page in range(256)]


def test_the_last_tracepoint_events_are_closed_by_a_thread_that_then_ends(rig):
    """In the loop, that would take four grace periods of RCU."""
    process = f"/proc/{rig.daemon.pid}"
    rig.guest.wait_for(f"dsctl record {FAULTS} -- true >/dev/null && sleep 0.3 && "
                       f"set -- {process}/task/* && [ $# = 2 ]")
    rig.guest.wait_for(f"[ $(ls {process}/task | wc -l) = 1 ] && "
                       f"! ls -l {process}/fd | grep -q perf_event")


def test_a_small_quota_goes_to_the_samples(rig):
    rig.reload("[daemon]\nmax-descriptors = 12\n")
    try:
        paths = {each["path"] for each in protocol.of_type(record(rig, "grow"), "map")}
    finally:
        rig.reload("")
    assert "[unmapped]" not in paths


def test_a_module_that_is_loaded_during_a_session_gets_its_names(rig):
    guest = rig.guest
    watcher = guest.start("dsctl record -a -e cpu-clock:k -c 10000000 -g --fields kernel_stack "
                          "--symbols", user="carol")
    until(lambda: '"kernel_stack"' in watcher.stdout(), "kernel names")
    guest.run("insmod /brd.ko rd_nr=1 rd_size=8192")
    reader = guest.start("while :; do dd if=/dev/ram0 of=/dev/null bs=1M iflag=direct; done")
    try:
        until(lambda: '"brd_' in watcher.stdout(), "the module's names")
    finally:
        reader.stop()
        watcher.stop()
