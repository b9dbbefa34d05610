# SPDX-License-Identifier: MIT
"""What each fuzz target starts from: inputs, all made up here, and the words of its language."""
import itertools
import json
import os
import pathlib
import re
import struct
import subprocess
import sys
import tempfile

SOURCE = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("DSD_BUILD", SOURCE / "build-fuzz"))
sys.path.append(str(SOURCE / "tests" / "e2e"))
import perfdata as pd  # noqa: E402

EVENTS = ["mem-loads", "mem-stores:u", "cycles:ppp", "cpu/event=0xd0,umask=0x81/pp", "r81d0:P",
          "cpu/mem-loads,ldlat=30/", "cpu_atom/mem-loads/", "{cycles,instructions}:S", "bts",
          "intel_bts//u", "MEM_INST_RETIRED.ALL_LOADS:pp", "LLC-load-misses", "ibs_op/cnt_ctl=1/",
          "page-faults/period=7,call-graph=fp/,cpu-clock/freq=99/D", "mem:0x4040/8:w/name='a,b'/"]
SPECS = [{"event": ["page-faults"], "all_cpus": True, "period": 3, "buffer": "64K"},
         {"event": "cpu-clock", "cpus": "0-1", "frequency": "max", "max_delay": 0.5,
          "max_rate": 1000, "stack": True, "regs": ["ax", "ip"], "source": "perf"},
         {"event": "mem-loads", "cgroup": "a/b", "phys": True, "pinned": True, "lbr": False}]
FILTERS = ["latency >= 200", "mem.snoop == hitm or mem.remote", "not (a or b)", "regs.ax > 0x10",
           'comm ~ "w[a-z]*" and dso !~ \'*/libc.so?\'', "mode == user && !exact || tsx.retry",
           'counts["cycles"] > 1 and page_size = 4K', ".lbr[].mispredicted and stack < 0x2000",
           "type == branch and from != null", 'inlined == "f\\n" or mem.level ~ L*']
SAMPLE = {"type": "sample", "gen": 1, "event": "cycles", "time": 5000, "cpu": 1, "pid": 7, "tid": 8,
          "comm": "wörk\t", "mode": "user", "ip": "0x401162", "exact": True, "dso": "/bin/a",
          "offset": "0x1162", "period": 7, "addr": "0x7000", "latency": 212, "page_size": 4096,
          "mem": {"raw": hex(pd.HITM)}, "tsx": {"raw": "0x12"}, "counts": {"cycles": 5},
          "regs": {"ax": "0x11", "xmm0": "0x10000000000000002"}, "stack": ["0x401162", "0x1000"],
          "lbr": [{"from": "0x1", "to": "0x2", "mispredicted": True, "cycles": 3}],
          "sym": "f", "inlined": ["g"], "kernel_stack": [""], "mine": [{"a": None}, 1.5e3]}
BRANCH = {"type": "branch", "gen": 1, "pid": 7, "from": "0x1", "to": "0x2", "mispredicted": False}


def lines(*objects):
    return b"".join(json.dumps(item, separators=(",", ":")).encode() + b"\n" for item in objects)


def rpc():
    def call(method, **params):
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}

    view = {"fields": ["ip", "addr"], "where": FILTERS[1], "duration": "1s", "symbols": False}
    changes = [call(f"session.{verb}", name="s") for verb in ("flush", "pause", "resume", "status")]
    talks = [[call(method)] for method in ("daemon.info", "daemon.events", "rpc.discover")]
    talks += [[call("session.record", **spec, **view)] for spec in SPECS]
    talks += [[call("session.record", pid=[7], command=7, raw=True)],
              [[call("session.status"), {"jsonrpc": "2.0", "method": "x"}, 1],
               {**call("session.stop", stream=1), "id": "é"}]]
    for last in (call("session.stop", name="s"), call("session.watch", name="s", last=1, **view)):
        talks.append([call("session.start", name="s", keep="1m", **SPECS[0]), changes,
                      call("session.set", name="s", event="mem-loads"), call("daemon.dump"), last])
    return [bytes([rights, rights % 3]) + lines(*talk) for talk in talks for rights in (0, 4, 8)]


def event():
    options = ["", "period 1000\nstack\nlbr", "frequency 4k\nregs ax,xmm0\nphys\npid 1,2",
               "cpus 0-3,7\nbuffer 4M\nmax-delay 10ms\nmax-rate 100\npinned\ncgroup a\nsource auto"]
    return [bytes([machine, i % 8]) + f"event {text}\n{options[i % 4]}".encode()
            for i, (text, machine) in enumerate(itertools.product(EVENTS, range(5)))]


def where():
    return [text.encode() + b"\nip, addr,type\n" + lines(SAMPLE, BRANCH) for text in FILTERS]


def config():
    text = ("# a comment\n[daemon]\ngroup = 7\nusers = group\nmetrics = 127.0.0.1:1 ; why\n"
            "max-bts-time = 1m\nqueue_size: 1M\n\n[session a]\n  event = 'mem-loads'\nevent = bts\n"
            "cpus = 0-3\nkeep = 10s\n[session \"b\"]\nsource = replay\nfile = x\nwait = no\n")
    return [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig")]


def saved():
    entry = {"name": "s", "uid": 0, "gid": 0, "access": "root", "state": "running"}
    member = {**entry, "uid": 5, "access": "group", "group": 9, "keep_ns": 10**9, "reason": "why"}
    return [lines({"format": 1, "sessions": [{**entry, "spec": spec}, {**member, "spec": spec}]})
            for spec in SPECS]


def recording():
    task = {"type": "task", "time": 9, "pid": 7, "tid": 7, "comm": "a"}
    text = lines(
        {"type": "header", "format": 1, "source": "perf", "view": {"fields": ["ip"]}},
        {"type": "config", "gen": 1, "time": 1, "events": [{"name": "cycles", "period": 7}]},
        {**task, "change": "present"},
        {"type": "map", "pid": 7, "start": "0x400000", "end": "0x500000", "offset": "0x0",
         "prot": "r-xp", "path": "/bin/a", "build_id": "00ff", "device": "8:1", "inode": 3},
        {**task, "change": "fork", "pid": 9, "tid": 9, "ppid": 7, "ptid": 7}, SAMPLE, BRANCH,
        {"type": "lost", "gen": 1, "stage": "kernel", "count": 2}, {**task, "change": "exit"},
        {"type": "state", "state": "paused", "active": True}, {"type": "raw", "data": "AAAA"},
        {"type": "end", "reason": "stopped", "produced": 4, "delivered": 2, "filtered": 0,
         "lost": {"hardware": 0, "kernel": 2, "client": 0}, "exact": True})
    return [text, text[:-40], pd.zstd(text), b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"),
            lines({"jsonrpc": "2.0", "id": 1, "result": {}}, SAMPLE)]


def side_band(data):
    data.comm(7, "prog", execed=True)
    data.mmap(7, 0x400000, 0x1000, "/bin/prog", build_id="00ff" * 10)
    data.kernel_map()
    data.fork(8, 7)
    data.lost(3)
    data.lost_samples(2)
    data.throttle(True)
    data.throttle(False)
    data.exit(8)


def perfdata():
    rich = (pd.MEMORY | pd.READ | pd.CALLCHAIN | pd.BRANCH_STACK | pd.TRANSACTION | pd.REGS_INTR
            | pd.PHYS_ADDR | pd.CGROUP | pd.DATA_PAGE_SIZE)
    for kind, packing in (("rich", 0), ("rich", 81), ("rich", 83), ("old", 0), ("bts", 0)):
        data = pd.PerfData(attr_size=64 if kind == "old" else 128)
        if kind == "bts":
            trace = data.bts_event()
            data.bts(trace, [(0x400010, 0x400020), (0x400030, 2**64 - 4096, True)], 7)
            data.bts(trace, [(1, 2)], 7, truncated=True)
        elif kind == "old":
            data.sample(data.event(sample_type=pd.IP | pd.TID | pd.TIME | pd.ID))
        else:
            loads = data.event("loads", rich, type=pd.TYPE_RAW, precise=2, regs=3, read_format=12)
            data.event("faults")
            data.group(loads, 2)
            data.build_id("/bin/prog", "ab" * 20)
            data.side(19, pd.words(5) + pd.padded("/machine.slice/machine-a\\x2db.scope/payload"))
            data.sample(loads, 7, latency=9, stack=[1, 2], lbr=[(1, 2, True, 3)], regs=[4, 5],
                        counts=[2, 10, 100, 20, 101], tsx=2, phys=4096, page_size=4096, cgroup=5)
        side_band(data)
        data.round()
        if packing:
            data.compress(packing, piece=150)
        yield from (data.file(), data.pipe())


def ring():
    """In the order of the sessions in ring.c."""
    basic = pd.IDENTIFIER | pd.IP | pd.TID | pd.TIME
    layouts = [basic | pd.ADDR, basic | pd.ADDR | pd.READ | pd.CALLCHAIN,
               basic | pd.ADDR | pd.CALLCHAIN | pd.BRANCH_STACK | pd.WEIGHT_STRUCT | pd.DATA_SRC
               | pd.REGS_INTR | pd.PHYS_ADDR | pd.DATA_PAGE_SIZE, basic,
               basic | pd.PERIOD | pd.BRANCH_STACK]
    for number, layout in enumerate(layouts):
        data = pd.PerfData()
        first = data.event(sample_type=layout)
        first.id = 1
        side_band(data)
        data.aux(first, 4080, 72, 7, truncated=True)
        data.sample(first, 7, stack=[1, 2**64 - 4096], lbr=[(1, 2)], regs=[1, 2, 3],
                    counts=[2, 9, 9, 10, 1, 0, 20, 2, 0])
        yield from (bytes([number, start]) + b"".join(data.records) for start in (0, 3, 90))


def pebs_record(version, groups=1):
    if version < 4:
        return pd.words(*range(1, (18, 22, 24, 25)[version] + 1))
    if version == 15:
        return pd.words(7 << 61 | 288, 0, 0x401000, 1, 3100, 1 << 16 | 5, *range(30))
    body = pd.words(0x401000, 1, 3100)
    for bit, words in enumerate((4, 18, 32, 6)):
        body += pd.words(*range(1, words + 1)) if groups >> bit & 1 else b""
    if groups & 16:
        body += pd.words(1 | 1 << 32, 0, 11, 12)
    return pd.words(groups | 1 << 24 | 5 << 32 | 8 + len(body) << 48) + body


def pebs():
    cores = [(0, 1, 0x17), (1, 2, 0x1a), (1, 3, 0x3e), (2, 4, 0x3f), (3, 5, 0x55), (4, 6, 0x6a),
             (4, 7, 0x8f), (4, 10, 0x97), (5, 8, 0xad), (5, 11, 0xaf), (6, 9, 0xbd), (6, 12, 0xbd),
             (15, 13, 0xdd), (15, 14, 0x01)]
    for (version, core, model), code in itertools.product(cores, (0x01cd, 0x02cd, 0x82d0)):
        setup = struct.pack("<4BI3Q", version, core, model, 0, 0x24040, code, 2**64 - 1, 2**64 - 1)
        yield setup + pebs_record(version) + pebs_record(version, 31 if version == 6 else 15)


def frames(version=None):
    """A CPU's ring, with branches, and with samples if a PEBS format is given."""
    def frame(kind, body):
        return struct.pack("<II", kind, 8 + len(body)) + body

    def records(kind, count, data):
        return frame(kind, struct.pack("<IIiiII2Q", 1, count, 7, 8, 0, 0, 3000, 3300) + data)

    counter = struct.pack("<IIQIHH8x", 0, 0, 0x01cd, 97, 5, 3) if version is not None else b""
    return b"".join([
        frame(1, struct.pack("<IIQQII", 1, 1, 900, 0, len(counter) > 0, 0) + counter),
        frame(2, pd.words(3000, 1000, 6000, 2000)),
        records(3, 2, pebs_record(version) + pebs_record(version, 3)) if counter else b"",
        records(4, 2, pd.bts_records([(1, 2), (3, 2**64 - 4096, True)])),
        frame(5, pd.words(1, 2100, 3, 2, 1)), frame(0, bytes(8)), frame(6, pd.words(2, 2200))])


def bts():
    return [frames(), frames(4), b"x" + pd.bts_records([(1, 2), (0, 0), (3, 4, True)])]


def dump():
    def part(number, version, core):
        text = json.dumps({"format": 1, "abi": 1, "source": "model", "bts": "bts", "pebs": [
            {"name": "loads", "fields": ["addr", "latency", "mem", "regs"], "regs": "0xff"}]})
        cpu = struct.pack("<IHH3QH8B", 1, 0, 0, 0, 0x4040, 255, 6, 0x55, 0, core, 0, 4, version, 48,
                          48).ljust(64, b"\0")
        content = frames(version)
        sections = [("DSDUMP\r\n", text.encode() + b" " * (-len(text) % 8)), ("CPU", cpu),
                    ("RING", content[:96]), ("RING", content[96:]),
                    ("TOTALS", pd.words(len(content), 4, *[0] * 15)), ("END", b"")]
        return [tag.ljust(8).encode() + struct.pack("<4I", len(body), number, i, 1) + body
                for i, (tag, body) in enumerate(sections)]

    yield from (b"".join(part(0, version, core)) for version, core in ((1, 2), (3, 5), (6, 9)))
    yield b"".join(itertools.chain(*zip(part(0, 4, 6), part(1, 4, 7))))


def types():
    """Tiny libraries with DWARF. Between them they have each kind of type, location and jump."""
    flags = ["-O2", "-g", "-shared", "-nostdlib", "-fno-asynchronous-unwind-tables",
             "-fno-exceptions", f"-fdebug-prefix-map={SOURCE}=.",
             "-Wl,-n,--no-warn-rwx-segments,--build-id=none,-z,norelro,--hash-style=gnu"]
    with tempfile.TemporaryDirectory() as folder:
        for command in (["gcc", "-xc", "-fPIC"], ["clang", "-xc++", "-fPIC", "-gdwarf-4"],
                        ["clang", "-xc", "-fPIC", "-fno-omit-frame-pointer"]):
            subprocess.run([*command, *flags, "tests/fuzz/types_seed.txt", "-o", f"{folder}/seed"],
                           check=True, cwd=SOURCE)
            assert os.path.getsize(f"{folder}/seed") <= 8192, "the fuzzer would cut it short"
            yield pathlib.Path(folder, "seed").read_bytes()


def unwind():
    """Registers, a stack, and the rules of a plain function, a frame, a PLT and a signal."""
    def entry(body):
        body += bytes(-len(body) % 4)
        return struct.pack("<I", len(body)) + body

    stack = struct.pack("<16Q", *[0x1010, 0x7020, 0x1030, 0x10c1] * 4)
    for augmentation in b"\0", b"zS\0":
        sized = b"\0" if augmentation.startswith(b"z") else b""
        common = entry(b"\0\0\0\0\1" + augmentation + b"\1\x78\x10" + sized + b"\x0c\7\x08\x90\1")
        for rules in ("", "410e108602430d06", "0f0b770880003f1a3b2a332422", "0710",
                      "0f03771006 10100277 18 10060277 08", "0c0320 8304 0a 41 0b"):
            own = entry(struct.pack("<I2Q", len(common) + 4, 0x1000, 0x80) + sized
                        + bytes.fromhex(rules))
            yield bytes([8, 8, len(stack)]) + stack + common + own + bytes(4)


def heap():
    """A start, objects of several sizes, a fork, a free and questions; then an overwritten word."""
    steps = bytes([3, 0, 0, 1, 8, 6, 1, 17, 20, 2, 0, 3, 3, 2, 3, 0, 8, 0, 1, 9, 255, 5, 0, 0,
                   6, 8, 4, 6, 10, 1, 7, 0, 0, 9, 1, 30, 8, 1, 0])
    yield from (steps, steps[:21] + bytes([4, 2, 4, *range(8)]) + steps[21:])


def words_in(*patterns):
    """The short strings in the compiled objects of a parser: its keywords."""
    objects = [path for pattern in patterns for path in BUILD.glob(f"*/lib*.a.p/{pattern}.c.o")]
    sections = ["-p", ".rodata", "-p", ".rodata.str1.1"]
    dump = subprocess.run(["readelf", *sections, *objects], capture_output=True).stdout
    return set(re.findall(r"(?m)\]  ([\w.:=!<>~&|-]{2,32})$", dump.decode("ascii", "ignore")))


JSON = {"null", "true", "1e308", "-1", "18446744073709551615", "\\u0000", "\\ud800", "[]", "{}"}
SPEC = words_in("pmu_*", "spec_*", "base_units")
RECORD = words_in("record_*") | set(SAMPLE) | set(BRANCH)

# For each target: its program, its seeds and its dictionary.
TARGETS = {
    "rpc": ("rpc", rpc, JSON | SPEC | words_in("rpc_*") | set(EVENTS)),
    "event": ("event", event, SPEC | set(EVENTS)),
    "where": ("where", where, RECORD | {" and ", " or ", "not ", "[!", "[]"}),
    "config": ("config", config, SPEC | words_in("core_config*") | {"[session ", " = "}),
    "perfdata": ("reader", perfdata, {"PERFILE2", "intel_bts", "//anon", "[kernel.kallsyms]"}),
    "ring": ("ring", ring, {"//anon", "[heap]", " (deleted)"}),
    "pebs": ("pebs", pebs, set()),
    "bts": ("bts", bts, set()),
    "dump": ("reader", dump, JSON | RECORD | words_in("file_dump")),
    "recording": ("reader", recording, JSON | RECORD | words_in("file_recording")),
    "unwind": ("unwind", unwind, set()),
    "saved": ("saved", saved, JSON | SPEC | words_in("session_saved_format")),
    "heap": ("heap", heap, set()),
    "types": ("types", types, set()),
}
