# SPDX-License-Identifier: MIT
"""Builds the programs in subjects/, and makes up recordings of them, with binutils as the guide."""
import json
import os
import pathlib
import re
import shutil
import subprocess

import pytest

import rig

SOURCES = pathlib.Path(__file__).resolve().parent / "subjects"
PID = 4194500  # above any real one, so no real process has a JIT map by this name
BASE = 0x555500000000
PAGE, PAGES, WRITES = 4096, 40, 25

# No test may ask a server, or use a cache, that it did not set up.
os.environ.pop("DEBUGINFOD_URLS", None)


def run(*argv, **options):
    if not shutil.which(argv[0]):
        pytest.skip(f"{argv[0]} is not installed")
    done = subprocess.run(list(map(str, argv)), capture_output=True, timeout=rig.TIMEOUT, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def line_of(words, source="subject.c"):
    lines = (SOURCES / source).read_text().splitlines()
    return f"{SOURCES / source}:{next(n for n, line in enumerate(lines, 1) if words in line)}"


class Program:
    """A built file. What is read from it here stays as it was when the file changes."""

    def __init__(self, path, *flags, source="subject.c", compiler="gcc"):
        run(compiler, "-O1", "-g", "-pthread", "-Wl,--build-id", *flags, SOURCES / source,
            "-o", path, cwd=os.path.dirname(path))
        self.read(path)

    @classmethod
    def of_go(cls, path, *flags, link=""):
        run("go", "build", *flags, f"-ldflags=-B 0x{'60' * 20} {link}", "-o", path,
            SOURCES / "slots.go", env={**os.environ, "GOCACHE": str(rig.BUILD / "go-cache")})
        return cls.__new__(cls).read(path)

    def read(self, path):
        self.path = path
        headers = run("readelf", "-lnW", path)
        self.base = BASE if "DYN (" in headers else 0
        self.build_id = next(iter(re.findall(r"Build ID: (\w+)", headers)), None)
        self.segments = [([int(word, 16) for word in line.split()[1:6]], " E " in line)
                         for line in headers.splitlines() if line.startswith("  LOAD")]
        rows = (line.split() for line in run("nm", "-S", path).splitlines())
        self.symbols = {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4}
        return self

    def at(self, name, offset=0):
        return self.base + self.symbols[name][0] + offset

    def maps(self, path=None, **identity):
        """The map records of a process that runs it."""
        identity = identity or {"build_id": self.build_id}
        for (offset, start, _, file_size, size), executable in self.segments:
            start += self.base
            file_end = -(-(start + file_size) // PAGE) * PAGE
            yield mapping(start // PAGE * PAGE, file_end, str(path or self.path),
                          offset // PAGE * PAGE, "r-xp" if executable else "rw-p", **identity)
            if start + size > file_end:
                yield mapping(file_end, -(-(start + size) // PAGE) * PAGE)


class Waiting:
    """A subject that has reached a step `wait`."""

    def __init__(self, daemon, *argv, user=rig.SELF):
        self.daemon, self.user = daemon, user
        self.process = subprocess.Popen(list(map(str, argv)), stdin=subprocess.PIPE, bufsize=0,
                                        stdout=subprocess.PIPE, **user.options())
        daemon.children.append(self.process)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == b"ready\n"
        rig.wait_until_asleep(self.pid)

    def attach(self, *args):
        self.client = self.daemon.spawn("dsctl", *args, user=self.user)
        assert json.loads(self.client.stdout.readline())["type"] == "header"

    def step(self, count, wanted):
        """Lets it go on to the next `wait`, and returns its first `count` wanted samples."""
        self.process.stdin.write(b"\n")
        found = []
        while len(found) < count:
            each = json.loads(self.client.stdout.readline())
            found += [each] * (each["type"] == "sample" and wanted(each))
        return found


def mapping(start, end, path="[anon]", offset=0, prot="rw-p", **more):
    return {"type": "map", "pid": PID, "start": hex(start), "end": hex(end), "offset": hex(offset),
            "prot": prot, "path": path, **more}


def task(change, tid=PID, **more):
    return {"type": "task", "change": change, "pid": PID, "tid": tid, "comm": "subject", **more}


def sample(ip=1, addr=None, **more):
    return {"type": "sample", "gen": 1, "pid": PID, "tid": PID, "mode": "user", "ip": hex(ip),
            **({} if addr is None else {"addr": hex(addr)}), **more}


def recording(records):
    records = list(records)
    n = len(rig.of_type(records, "sample"))
    return "".join(json.dumps(record) + "\n" for record in [
        {"type": "header", "format": 1, "source": "perf", "clock": "monotonic"},
        {"type": "config", "gen": 1, "events": [{"name": "made-up", "period": 1}]},
        *records,
        {"type": "end", "reason": "stopped", "produced": n, "delivered": n, "filtered": 0,
         "lost": {"hardware": 0, "kernel": 0, "client": 0}, "exact": True}]).encode()


def decode(tools, records, *args, **options):
    """The samples of a made-up recording with their names, and what dsctl said."""
    done = tools.dsctl("decode", "-", "--symbols", *args, input=recording(records), **options)
    return rig.of_type(rig.parse(done.stdout), "sample"), done.stderr.decode()


def hot_sample(program, path=None, **identity):
    return [*program.maps(path, **identity), sample(program.at("hot"), program.at("stats", 8))]


def names(tools, records, *args, **options):
    """The function, the file and the object of the last sample, and what dsctl said."""
    samples, said = decode(tools, records, *args, **options)
    last = samples[-1]
    return (last.get("sym"), last.get("line", "").split("/")[-1][:9], last.get("object")), said


NAMED = ("hot", "subject.c", "stats.tx")


def split(program, folder):
    """A stripped copy, and its debug file."""
    run("objcopy", "--only-keep-debug", program.path, folder / "subject.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={folder}/subject.debug", program.path,
        folder / "subject")
    return folder / "subject", folder / "subject.debug"


def objects(tools, records):
    return column(decode(tools, records)[0], "object")


def column(samples, field):
    return [each.get(field) for each in samples]


def region(name):
    return name and re.sub(r"\+0x\w+$|(?<=\w)\[\d+\]$", "", name)


def check_regions(samples, folder):
    """Checks the page faults of the step `all`: each piece of memory has its own name."""
    hot = [each for each in samples if each.get("sym") == "hot" and "inlined" in each]
    assert set(column(hot, "line")) == {line_of("in poke")}
    runs = []
    for each in hot:
        if not runs or runs[-1][0] != region(each["object"]):
            runs.append([region(each["object"]), 0, each])
        runs[-1][1] += 1

    first, second = runs[2][2], runs[3][2]
    starts = [int(each["addr"], 16) - (PAGES - 1) * PAGE for each in (first, second)]
    assert [tuple(each[:2]) for each in runs[:6]] == [(name, PAGES) for name in (
        "zeroed", "filled", f"[anon:{starts[0]:#x}]", f"[anon:{starts[1]:#x}]",
        str(folder / "mapped"), "[heap]")]
    assert runs[4][2]["object"] == f"{folder}/mapped+{(PAGES + 1) * PAGE:#x}"
    assert [each[0] for each in runs[6:]] == [
        "[stack]", *(f"[stack:{each[2]['tid']}]" for each in runs[7:9])]
    assert len(runs) == 9 and min(runs[6][1], runs[7][1]) >= PAGES - 2  # the call takes the first
