# SPDX-License-Identifier: MIT
"""The limits of docs/limits.md, each met and passed, under a cap on memory and on CPU time."""
import array
import json
import os
import resource
import struct
import subprocess

import pytest

import perfdata as pd
import rig
from live import Faulter

KIB, MIB = 1 << 10, 1 << 20
STATUS = b'{"jsonrpc":"2.0","id":1,"method":"session.status"}'
HEADER = b'{"type":"header","format":1,"source":"perf","clock":"monotonic"%s}\n'
END = b'{"type":"end","reason":"stopped","produced":0,"delivered":0,"filtered":0,"exact":true}\n'
# ASan reserves terabytes of address space, so it has to keep the cap itself.
SANITIZED = b"__asan_init" in (rig.BUILD / "dsd").read_bytes()
ENV = {**os.environ, "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":hard_rss_limit_mb=2048"}


def cap(pid=0):
    resource.prlimit(pid, resource.RLIMIT_CPU, (20, 20))
    if not SANITIZED:
        resource.prlimit(pid, resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB))


@pytest.fixture
def daemon(start_daemon):
    daemon = start_daemon(env=ENV)
    cap(daemon.process.pid)
    return daemon


def nest(levels):
    return b"[" * levels + b"]" * levels


def with_member(value):
    return STATUS[:-1] + b',"mine":' + value + b"}"


@pytest.mark.parametrize("make, most, why", [
    (lambda n: STATUS.rjust(n), 128 * KIB, "128K"),
    (lambda n: with_member(b"[" + b"{}," * 43000 + b"0]").rjust(n), 128 * KIB, "128K"),
    (lambda n: with_member(nest(n - 1)), 16, "16 levels"),
    (lambda n: b"[" + b",".join([STATUS] * n) + b"]", 64, "64 requests"),
], ids=["size", "costliest", "nesting", "batch"])
def test_a_request(daemon, make, most, why):
    with daemon.connect() as connection:
        connection.socket.sendall(make(most + 1) + b"\n")
        assert why in connection.read()["error"]["message"]
        connection.socket.sendall(make(most) + b"\n")
        reply = connection.read()
        assert all("result" in part for part in (reply if isinstance(reply, list) else [reply]))


def test_a_line_that_has_no_end_is_refused_at_once_and_not_kept(daemon):
    def peak():
        with open(f"/proc/{daemon.process.pid}/status") as status:
            return int(status.read().split("VmHWM:")[1].split()[0]) * KIB

    with daemon.connect() as connection:
        connection.socket.sendall(bytes(128 * KIB + 1))
        assert "128K" in connection.read()["error"]["message"]
        before = peak()
        connection.socket.sendall(bytes(32 * MIB) + b"\n")
        connection.call("session.status")
        assert SANITIZED or peak() - before < 8 * MIB


def test_the_replies_to_a_batch(daemon):
    with daemon.connect() as connection:
        connection.socket.sendall(b"[%s]\n" % b",".join(
            [STATUS.replace(b"session.status", b"rpc.discover")] * 64))
        replies = connection.read()
    sizes = [len(json.dumps(item, separators=(",", ":"))) for item in replies if "result" in item]
    assert sum(sizes[:-1]) <= MIB
    assert len(sizes) == 64 or "send this request alone" in replies[-1]["error"]["message"]


@pytest.mark.parametrize("make, most, why", [
    (lambda n: {"name": "x" * n}, 64, "1 to 64"),
    (lambda n: {"keep": n}, 86400, "24h"),
    (lambda n: {"event": ["page-faults"] * n}, 64, "64"),
    (lambda n: {"event": f"page-faults/name={'x' * (n - 18)}/"}, 255, "255 bytes"),
    (lambda n: {"event": "page-faults," + "cpu-clock".rjust(n - 12)}, 4096, "4096 bytes"),
    (lambda n: {"where": "pid".rjust(n)}, 4096, "4096 bytes"),
    (lambda n: {"where": " or ".join(["pid"] * n)}, 128, "128 comparisons"),
    (lambda n: {"where": "(" * n + "pid" + ")" * n}, 32, "32 levels"),
    (lambda n: {"where": " or ".join([f"dso ~ {'*a' * 100}b"] * n)}, 16, "16 patterns"),
    (lambda n: {"where": f"dso ~ {'*a' * n}"}, 127, "127"),
], ids=["name", "keep", "events", "event", "list", "where", "comparisons", "parentheses",
        "patterns", "pattern"])
def test_a_parameter(daemon, make, most, why):
    params = {"pid": Faulter(daemon).pid, "event": "page-faults", "buffer": "16K"}
    method = "session.record" if "where" in make(most) else "session.start"
    params.update({"name": "s"} if method == "session.start" else {})
    reason, message = daemon.refusal(method, **{**params, **make(most + 1)})
    assert reason == "invalid" and why in message
    daemon.call(method, **{**params, **make(most)})


def test_the_number_of_processes(daemon):
    """None of them exists, which is the next thing that the daemon finds."""
    pids = list(range(2**22 + 1, 2**22 + 4098))
    assert "4096" in daemon.refusal("session.record", pid=pids)[1]
    assert daemon.refusal("session.record", pid=pids[1:])[0] == "not-found"


@pytest.mark.parametrize("make, most, why", [
    (lambda n: "\n" * n, MIB, "over 1M"),
    (lambda n: "".join(f"[session s{i}]\n" for i in range(n)), 256, "256 sessions"),
    (lambda n: "#" * n + "\n", 8189, "8,189 bytes"),
], ids=["size", "sessions", "line"])
def test_the_config(tools, scratch, make, most, why):
    for size in most, most + 1:
        (scratch / "conf").write_text(make(size))
        run = subprocess.run([tools["dsd"], "--config", scratch / "conf", "--check-config"],
                             capture_output=True, text=True, preexec_fn=cap, env=ENV)
        assert (run.returncode, why in run.stderr) == (size - most, size > most), run.stderr


def test_the_state_file(daemon):
    path = daemon.folder / "state" / "sessions.json"
    daemon.options["preexec_fn"] = cap
    for size in 64 * MIB, 64 * MIB + 1:
        daemon.stop()
        path.write_bytes(b'{"format":1,"sessions":[],"mine":"'.ljust(size - 2, b"x") + b'"}')
        daemon.start()
        assert ("larger than 64M" in daemon.log()) == (size > 64 * MIB) != path.exists()


def zeros(size):
    """A zstd frame of that many zero bytes, at 4 bytes for each 128 KiB."""
    blocks = [128 * KIB] * (size // (128 * KIB)) + [size % (128 * KIB)]
    return b"\x28\xb5\x2f\xfd\0\x38" + b"".join(
        (length << 3 | 2 | (i == len(blocks) - 1)).to_bytes(3, "little") + b"\0"
        for i, length in enumerate(blocks))


def stored(data, window=0x38):
    """A zstd frame that holds `data` as it is."""
    return b"\x28\xb5\x2f\xfd\0%c%s%s" % (window, (len(data) << 3 | 1).to_bytes(3, "little"), data)


def with_line(line):
    return HEADER % b"" + line + b"\n" + END


def capture():
    data = pd.PerfData()
    data.sample(data.event())
    return data


def with_events(count):
    attr = capture().events[0].attr(128)
    return b"PERFILE2" + pd.words(16) + b"".join(
        pd.record(64, attr + pd.words(number + 1)) for number in range(count))


def with_ids(count):
    attr = capture().events[0].attr(128) + pd.words(248, 8 * count)
    head = b"PERFILE2" + pd.words(104, 144, 104, 144, 248 + 8 * count, 8, *[0] * 6)
    return head + attr + array.array("Q", range(1, count + 1)).tobytes() + pd.record(68)


def packed_record(size):
    data, filler = capture(), pd.record(99, bytes(32 * KIB - 8))
    data.add(pd.record(81, pd.zstd(filler * 128) * (size // (4 * MIB))
                       + pd.zstd(pd.record(99) * (size % (4 * MIB) // 8))))
    return data.pipe()


def packed_file(size):
    data = capture().file()
    return stored(data) + zeros(size - len(data))


def section(tag, size, part=0, sequence=0):
    return tag.ljust(8) + struct.pack("<4I", size, part, sequence, 0)


def description(part=0, size=40, members=b""):
    return section(b"DSDUMP\r\n", size, part) + (
        b'{"format":1,"source":"model"%s}' % members).ljust(size)


def long_section(size):
    return (stored(description() + section(b"LATER", size, 0, 1)) + zeros(size)
            + stored(section(b"END", 0, 0, 2)))


def open_parts(count):
    return b"".join([*map(description, range(count)),
                     *(section(b"END", 0, part, 1) for part in range(count))])


def waiting(mebibytes):
    """A second part, whose ring is all padding, comes whole before the first part's end."""
    start = description(0) + description(1) + section(b"CPU", 64, 1, 1) + bytes(64)
    rings = (stored(section(b"RING", MIB, 1, 2 + i) + struct.pack("<II", 0, MIB)) + zeros(MIB - 8)
             for i in range(mebibytes))
    return b"".join([stored(start), *rings,
                     stored(section(b"END", 0, 1, 2 + mebibytes) + section(b"END", 0, 0, 1))])


FILES = {
    "record": (lambda n: with_line(b'{"type":"sample"}'.rjust(n)), MIB, 1, "1 MiB"),
    "costliest record": (lambda n: (HEADER % (b',"mine":[' + b"{}," * 349000 + b"0]")).rjust(n + 1)
                         + END, MIB, 1, "1 MiB"),
    "member nesting": (lambda n: with_line(b'{"type":"sample","mine":%s}' % nest(n)), 64, 1,
                       "64 levels"),
    "header nesting": (lambda n: HEADER % (b',"mine":' + nest(n - 1)) + END, 16, 1, "16 levels"),
    "window": (lambda n: stored(with_line(b""), n), 17 << 3, 1, "128 MiB"),
    "packed record": (packed_record, 256 * MIB, 8, "256 MiB"),
    "packed file": (packed_file, 64 * MIB, 1, "1,000 times"),
    "events": (with_events, 4096, 1, "4096 events"),
    "event ids": (with_ids, 2 * MIB, 1, "2097152 event ids"),
    "section": (long_section, 16 * MIB, 8, "16 MiB"),
    "parts": (open_parts, 64, 1, "64 parts"),
    "description": (lambda n: description(0, n) + section(b"END", 0, 0, 1), MIB, 8, "1 MiB"),
    "waiting": (waiting, 255, 1, "256 MiB"),
}


@pytest.mark.parametrize("limit", FILES)
def test_a_file(tools, scratch, limit):
    make, most, step, why = FILES[limit]
    for size in most, most + step:
        (scratch / "input").write_bytes(make(size))
        run = tools.dsctl("decode", scratch / "input", check=False, preexec_fn=cap, env=ENV)
        past = size > most
        assert (run.returncode, why.encode() in run.stderr) == (past, past), run.stderr


def test_a_section_of_a_header(tools, scratch):
    """One that is just small enough is read, and found to be nonsense."""
    for size, why in (64 * MIB, b"told apart"), (64 * MIB + 1, b"64 MiB"):
        (scratch / "input").write_bytes(b"PERFILE2" + pd.words(104, 144, 104, size, 104 + size, 8))
        os.truncate(scratch / "input", 112 + size)
        run = tools.dsctl("decode", scratch / "input", check=False, preexec_fn=cap, env=ENV)
        assert why in run.stderr


@pytest.mark.parametrize("start, why", [
    (b'{"type":"header","mine":"', b"1 MiB"), (capture().file(), b"1,000 times"),
], ids=["recording", "perf.data"])
def test_a_small_file_that_unpacks_to_32_gib_is_refused_early(tools, start, why):
    run = tools.dsctl("decode", input=stored(start) + zeros(32768 * MIB), check=False,
                      preexec_fn=cap, env=ENV)
    assert run.returncode == 1 and why in run.stderr
