# SPDX-License-Identifier: MIT
"""libdsd as other programs get it, and the examples."""
import json
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

import interface
import rig
from scripted import Scripted, end, lines, stream
from test_cli import FAULTS, Toucher

INCLUDE = rig.SOURCE / "client/libdsd"
LIBRARY = rig.BUILD / "client/libdsd/libdsd.so"
EXAMPLES = {
    "c": [rig.BUILD / "examples/watch"],
    "python": [sys.executable, "-I", "-S", rig.SOURCE / "examples/watch.py"],
    "shell": [rig.SOURCE / "examples/watch.sh"],
}
SAMPLE = {
    "type": "sample", "gen": 1, "comm": 'a"é', "mode": "user", "exact": False,
    "addr": "0xffffffffffffffff", "latency": 212,
    "mem": {"op": "load", "level": "L3", "hit": True, "snoop": "hitm", "raw": "0x10668800842"},
    "regs": {"ax": "0x10"}, "counts": {"mem_inst_retired.all_loads": 9}, "stack": ["0x1", "0x2"],
    "lbr": [{"from": "0x3", "to": "0x4", "mispredicted": True}], "novel": {"x": 5, "below": -1},
}


def output(*argv, **options):
    return subprocess.check_output(argv, text=True, timeout=rig.TIMEOUT, **options)


def at(path):
    return {**os.environ, "DSD_SOCKET": str(path)}


def probe(path, *args):
    return output(rig.BUILD / "tests/e2e/library_probe", *args, env=at(path)).splitlines()


@pytest.mark.parametrize("compiler, flags", [("cc", "-xc -std=c99"), ("c++", "-xc++ -std=c++11")])
def test_the_header_stands_alone(scratch, compiler, flags):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    shutil.copy(INCLUDE / "dsd.h", scratch)
    output(compiler, *flags.split(), "-pedantic", "-Wall", "-Wextra", "-Werror", "-I", scratch,
           "-c", "-o", scratch / "use.o", "-",
           input="#include <dsd.h>\n#include <dsd.h>\nint main(void) { return !dsd_version(); }\n")
    assert " U dsd_version\n" in output("nm", scratch / "use.o")


def test_exactly_the_headers_functions_are_exported_with_versions():
    declared = interface.declarations(INCLUDE / "dsd.h", "FunctionDecl")
    symbols = [line.split() for line in output("nm", "-D", "--defined-only", LIBRARY).splitlines()]
    exported = dict(name.split("@@") for _, kind, name in symbols if kind != "A")
    assert set(exported) == {function["name"] for function in declared}
    assert exported["dsd_client_new"] == "LIBDSD_0.1"
    assert "soname: [libdsd.so.0]" in output("readelf", "-d", LIBRARY)


def test_pkg_config_asks_for_nothing_else():
    env = {**os.environ, "PKG_CONFIG_LIBDIR": str(rig.BUILD / "meson-private")}
    assert output("pkg-config", "--libs-only-l", "libdsd", env=env).split() == ["-ldsd"]


def test_getters(scratch):
    expected = {
        "latency": "uint 212", "addr": f"uint {2**64 - 1} string 0xffffffffffffffff",
        "instr_latency": "absent", "exact": "bool 0", "comm": 'string a"é', "mode": "string user",
        "mem.level": "string L3", "mem.snoop": "string hitm", "mem.hit": "bool 1",
        "mem.raw": f"uint {0x10668800842} string 0x10668800842", "mem.hops": "absent",
        "regs.ax": "uint 16 string 0x10", "regs.bx": "absent",
        "counts.mem_inst_retired.all_loads": "uint 9", "stack": "length 2 1 2",
        "stack.1": "uint 2 string 0x2", "stack.2": "absent", "stack.-1": "absent",
        "lbr": "length 1", "lbr.0.mispredicted": "bool 1", "lbr.1.to": "absent",
        "novel.x": "uint 5", "novel.below": "", "novel": "", "latency.x": "absent", ".": "absent",
    }
    with Scripted(scratch, stream(SAMPLE, end(delivered=1))) as daemon:
        said = probe(daemon.path, "get", *expected)
    assert said[said.index("type 3") + 1:said.index("type 9")] == [
        f"{field} {answer}".strip() for field, answer in expected.items()]


def test_reading_goes_on_past_new_types_and_bad_lines(scratch):
    answer = stream({"type": "novel", "gen": 4}) + b'{"type":"sample",\n' + lines(SAMPLE)
    with Scripted(scratch, answer, piece=7) as daemon:
        assert probe(daemon.path, "get", "gen")[1:] == [
            "type 1", "gen absent", "type 2", "gen uint 1", "type 0", "gen uint 4",
            "next EBADMSG failed", "type 3", "gen uint 1", "next ECONNRESET failed"]


def test_a_silent_daemon_times_out(scratch):
    assert probe(scratch / "sock", "hurry")[0] == "connect ECONNREFUSED failed"
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(scratch / "sock"))
        silent.listen()
        assert probe(scratch / "sock", "hurry") == [
            "connect ok -", "call ETIMEDOUT failed", "call ENOTCONN invalid"]


def test_a_client_outlives_refusals(daemon):
    assert probe(daemon.socket, "calls") == [
        "connect ok -", "text EINVAL invalid", "array EINVAL invalid", "stream EINVAL invalid",
        "next EINVAL invalid", "missing ENOENT not-found", "status ok -", '{"sessions":[]}']


def test_record_poll_and_stop(daemon):
    toucher = Toucher()
    with toucher.process:
        said = probe(daemon.socket, "stop", json.dumps({"pid": toucher.pid, "event": "faults"}))
    assert re.fullmatch(r"session [^(\s]\S*", said.pop(2))
    assert json.loads(said.pop(-2))["reason"] == "stopped"
    assert said == ["connect ok -", "record ok -", "call EINVAL invalid", "next EAGAIN failed",
                    "stop ok -", "stop ok -"]


@pytest.mark.parametrize("language", EXAMPLES)
def test_an_example_watches_a_session(daemon, language):
    toucher = Toucher()
    with toucher.process:
        daemon.dsctl("start", "s", *FAULTS, "-p", toucher.pid)
        example = subprocess.Popen([*EXAMPLES[language], "s"], env=at(daemon.socket), text=True,
                                   stdout=subprocess.PIPE)
        daemon.children.append(example)
        rig.wait_for(lambda: daemon.call("session.status")["sessions"][0]["watchers"], "a watcher")
        pages = toucher.touch(20)
        daemon.dsctl("stop", "s")
    *samples, last = example.communicate(timeout=rig.TIMEOUT)[0].splitlines()
    assert example.returncode == 0 and last == f"produced {len(samples)}"
    assert {f"{page} -" for page in pages} <= set(samples)

    refused = subprocess.run([*EXAMPLES[language], "none"], env=at(daemon.socket),
                             capture_output=True, timeout=rig.TIMEOUT)
    assert refused.returncode == 1 and b"none" in refused.stderr


@pytest.mark.parametrize("language", EXAMPLES)
def test_an_example_prints_latencies(scratch, language):
    with Scripted(scratch, stream(SAMPLE, end(delivered=1))) as daemon:
        said = output(*EXAMPLES[language], "s", env=at(daemon.path))
    assert said == "0xffffffffffffffff 212\nproduced 1\n"


@pytest.mark.parametrize("language", EXAMPLES)
def test_an_example_fails_plainly_without_an_end_or_a_daemon(scratch, language):
    def run(path):
        return subprocess.run([*EXAMPLES[language], "s"], env=at(path), capture_output=True,
                              timeout=rig.TIMEOUT)

    with Scripted(scratch, stream(SAMPLE)) as daemon:
        cut = run(daemon.path)
    assert cut.returncode == 1 and b"went away before the end" in cut.stderr
    absent = run(daemon.path)
    assert absent.returncode == 1 and absent.stderr and b"Traceback" not in absent.stderr
