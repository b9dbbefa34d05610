# SPDX-License-Identifier: MIT
"""`dsctl decode` on synthetic perf.data, whole, cut short and corrupt."""
import json
import os
import pathlib
import random
import select
import struct
import subprocess

import pytest

import perfdata as pd
import rig
import schemas
from perfdata import zstd

BUILD_ID = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture
def run(tools, scratch):
    """Decodes bytes from a file."""
    def run(data, *args, **options):
        (scratch / "input").write_bytes(data)
        return tools.dsctl("decode", scratch / "input", *args, **options)
    return run


@pytest.fixture
def decode(run):
    def decode(data, *args):
        records = rig.parse(run(data, *args).stdout)
        rig.check_balance(records)
        schemas.check_records(records)
        return records
    return decode


def values(records, field, kind="sample"):
    return [record.get(field) for record in rig.of_type(records, kind)]


def program(samples=5, **options):
    data = pd.PerfData(**options)
    loads = data.event("mem-loads", pd.MEMORY, type=pd.TYPE_RAW, config=0x1cd, period=97, precise=2)
    data.comm(10, "prog", execed=True)
    data.mmap(10, 0x400000, 0x1000, "/bin/prog", offset=0x2000)
    data.build_id("/bin/prog", BUILD_ID)
    for i in range(samples):
        data.sample(loads, pid=10, ip=0x400123, cpu=1, addr=0x7000 + i, latency=200 + i,
                    instr_latency=230, data_src=pd.HITM)
    return data


def test_a_memory_sample_has_every_field_and_no_other(decode):
    records = decode(program(1).file())
    assert [r["type"] for r in records] == ["header", "config", "task", "map", "sample", "end"]
    assert records[0]["cpu"] == {"name": "Synthetic CPU", "vendor": "GenuineIntel", "family": 6,
                                 "model": 143, "stepping": 8}
    assert records[1]["events"] == [{"name": "mem-loads", "period": 97, "precise": 2}]
    assert records[3]["build_id"] == BUILD_ID
    assert records[4] == {
        "type": "sample", "gen": 1, "event": "mem-loads", "time": 1000003000, "cpu": 1, "pid": 10,
        "tid": 10, "comm": "prog", "mode": "user", "ip": "0x400123", "exact": True,
        "dso": "/bin/prog", "offset": "0x2123", "period": 97, "addr": "0x7000", "latency": 200,
        "instr_latency": 230, "mem": {"op": "load", "level": "L3", "hit": True, "snoop": "hitm",
                                      "tlb": "hit", "locked": False, "raw": hex(pd.HITM)}}


def test_every_form_of_a_file_reads_the_same(tools, run):
    want = run(program(3000).file()).stdout
    forms = [program(3000, attr_size=size).file() for size in (64, 96, 136, 200)]
    forms += [program(3000).pipe(), program(3000, attr_size=64).pipe()]
    for kind in 81, 83:
        data = program(3000)
        data.compress(kind, piece=301)
        forms += [data.file(), data.pipe()]
    forms += [zstd(forms[0]), zstd(forms[4])]
    for form in forms:
        assert run(form).stdout == want
        assert tools.dsctl("decode", input=form).stdout == want


def test_code_is_named_by_its_address_whatever_the_mode(decode):
    data = program(0)
    data.kernel_map()
    data.build_id("[kernel.kallsyms]", "ab" * 20)
    for ip in 0x400123, 0xffffffff81000100:
        data.sample(data.events[0], pid=10, ip=ip, mode=pd.KERNEL)
    records = decode(data.file())
    assert values(records, "dso") == ["/bin/prog", "[kernel]"]
    assert values(records, "build_id", "map") == ["ab" * 20, BUILD_ID]


def test_a_view_cuts_the_stream_and_the_books_say_so(decode):
    records = decode(program().file(), "--fields", "addr", "--where", "latency > 202")
    assert rig.of_type(records, "sample") == [{"type": "sample", "addr": hex(addr)}
                                              for addr in (0x7003, 0x7004)]
    assert records[0]["view"] == {"fields": ["addr"], "where": "latency > 202"}
    assert (records[-1]["produced"], records[-1]["filtered"]) == (5, 3)


def test_events_are_told_apart_and_their_names_made_unique(decode):
    data = pd.PerfData()
    counted = data.event("cycles", pd.BASIC | pd.READ, read_format=8 | 4)
    others = [data.event("cycles", pd.LBR), data.event(b'a"\n\xff', pd.BASIC | pd.CALLCHAIN)]
    data.group(counted, 2)
    data.sample(counted, counts=(2, 7, counted.id, 9, others[0].id))
    data.sample(others[0], lbr=[(1, 2, True, 3), (0, 0), (4, 5)])
    data.sample(others[1], stack=[6, 7])
    records = decode(data.file())
    assert values(records, "event") == ["cycles", "cycles#2", 'a"\n\ufffd']
    assert [event.get("group") for event in records[1]["events"]] == ["cycles", "cycles", None]
    assert values(records, "counts")[0] == {"cycles": 7, "cycles#2": 9}
    assert values(records, "lbr")[1] == [
        {"from": "0x1", "to": "0x2", "mispredicted": True, "cycles": 3},
        {"from": "0x4", "to": "0x5"}]
    assert values(records, "stack")[2] == ["0x6", "0x7"]


def test_an_event_that_joins_a_pipe_starts_a_generation(decode):
    data = program(1)
    data.round()
    late = pd.Event("", 200, pd.FAULTS)
    data.add(pd.record(64, late.attr(128) + pd.words(late.id)))
    data.sample(late)
    records = decode(data.pipe())
    assert [event["name"] for event in rig.of_type(records, "config")[1]["events"]] == [
        "mem-loads", "page-faults"]
    assert (values(records, "event")[-1], values(records, "gen")[-1]) == ("page-faults", 2)


def test_a_sample_is_named_by_records_from_a_later_round(decode):
    data = pd.PerfData()
    faults = data.event()
    data.sample(faults, pid=10, time=20)
    data.sample(faults, pid=10, time=40)
    data.round()
    data.comm(10, "old", time=10, cpu=1)
    data.comm(10, "new", time=30, cpu=1)
    data.round()
    assert values(decode(data.file()), "comm") == ["old", "new"]


@pytest.mark.parametrize("seed", range(4))
def test_rings_are_merged_by_time_and_ties_keep_their_order(decode, seed):
    dice, data, written = random.Random(seed), pd.PerfData(), []
    faults = data.event()
    for start in range(1, 2000, 200):
        for cpu in range(dice.randrange(1, 12)):
            for time in sorted(dice.choices(range(start, start + 390), k=dice.randrange(30))):
                data.sample(faults, cpu=cpu, time=time, addr=len(written))
                written.append((time, len(written)))
        data.round()
    assert values(decode(data.file()), "addr") == [hex(addr) for _, addr in sorted(written)]


def peak_memory(tools, path, piped):
    """In MiB, with the last lines. Read from /proc, as wait4() would count our own peak."""
    command = '"$0" decode --fields time ' + ('- < <(cat "$1")' if piped else '"$1"')
    with subprocess.Popen(["bash", "-c", f"exec {command}", tools["dsctl"], path],
                          stdout=subprocess.PIPE) as child:
        peak, tail = 0, b""
        while chunk := child.stdout.read(65536):
            tail = (tail + chunk)[-1000:]
            for line in pathlib.Path(f"/proc/{child.pid}/status").read_text().splitlines():
                peak = int(line.split()[1]) // 1024 if line.startswith("VmHWM") else peak
    assert child.returncode == 0
    return peak, tail.decode()


def test_memory_is_flat_even_without_rounds(tools, scratch):
    """90 MB in one round, whose second ring is older than the end of the first."""
    data = pd.PerfData()
    event = data.event("cycles", pd.BASIC | pd.CALLCHAIN)
    for cpu in 0, 1:
        data.sample(event, cpu=cpu, stack=range(1, 120))
        sample = data.records.pop()
        data.records += [sample[:32] + pd.words(time) + sample[40:]
                         for time in range(cpu + 1, 88001, 2)]
    sanitized = b"__asan_init" in pathlib.Path(tools["dsctl"]).read_bytes()

    peak, tail = peak_memory(tools, data.write(scratch / "big"), piped=False)
    assert '"time":88000}\n{"type":"end"' in tail and '"delivered":88000' in tail
    assert sanitized or 0 < peak < 16

    data.records.reverse()
    (scratch / "big").write_bytes(data.pipe())
    peak, tail = peak_memory(tools, scratch / "big", piped=True)
    assert "too late in the input to be put in time order" in tail and '"delivered":88000' in tail
    assert sanitized or 0 < peak < 64


def test_a_pipe_is_decoded_while_it_is_open(tools):
    data = program(1)
    data.round()
    data.round()
    with subprocess.Popen([tools["dsctl"], "decode"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          bufsize=0) as child:
        child.stdin.write(data.pipe())
        seen = b""
        while b'"sample"' not in seen:
            assert select.select([child.stdout], [], [], rig.TIMEOUT)[0]
            seen += child.stdout.read(65536)
        child.stdin.close()
        assert json.loads(child.stdout.read())["reason"] == "finished"


def test_losses_are_booked_once(decode, run):
    data = pd.PerfData()
    faults = data.event(read_format=16)
    data.sample(faults)
    data.lost(30, cpu=2)
    data.lost_samples(4)
    data.throttle(True, time=2_000_000_000, cpu=1)
    data.throttle(False, time=2_000_000_700, cpu=1)
    data.lost_samples(35, time=0)
    records = decode(data.file())
    assert records[-1]["lost"] == {"hardware": 4, "kernel": 35, "client": 0}
    assert values(records, "cpu", "lost") == [2, 0, None]
    assert values(records, "duration_ns", "state") == [None, 700]
    failed = run(data.file(), "--fail-on-loss", check=False)
    assert failed.returncode == 1 and b"lost 39 of 40 samples" in failed.stderr


def branches(records):
    return [(int(r.get("from", "0"), 16), int(r["to"], 16), r.get("mispredicted"))
            for r in rig.of_type(records, "branch")]


def test_bts_data_becomes_branches_of_its_thread(decode):
    data = pd.PerfData()
    bts = data.bts_event()
    many = [(0x400000 + i, 0x500000 + i, i % 3 == 0) for i in range(7000)]
    data.comm(10, "prog", tid=11)
    data.bts(bts, [(0, 0x400000), (0, 0), *many], pid=10, tid=11)
    data.bts(bts, [(0x1000, 0x2000)], pid=20, truncated=True)
    for form in data.file(), data.pipe():
        records = decode(form)
        assert branches(records) == [(0, 0x400000, False), *many, (0x1000, 0x2000, False)]
        assert rig.of_type(records, "branch")[0] == {
            "type": "branch", "gen": 1, "event": "intel_bts//", "pid": 10, "tid": 11,
            "comm": "prog", "to": "0x400000", "mispredicted": False}
        assert values(records, "possible", "lost") == [True] and not records[-1]["exact"]


@pytest.mark.parametrize("announced", [True, False])
@pytest.mark.parametrize("gap", [8, 16, 24, 40])
def test_bts_records_are_found_after_a_gap(decode, gap, announced):
    data = pd.PerfData()
    bts = data.bts_event()
    first, second = [(0x401000, 0x402000, True)], [(0x403000, 0x404000, False)] * 2
    data.comm(10, "prog")
    if announced:
        data.aux(bts, 4096, 24, pid=10)
        data.aux(bts, 4096 + 24 + gap, 48, pid=10)
    data.auxtrace(4096, pd.bts_records(first) + bytes(gap) + pd.bts_records(second), tid=10)
    records = decode(data.file())
    assert branches(records) == first + second and values(records, "pid", "branch") == [10] * 3


def test_the_older_bts_route_gives_branches_on_intel_only(decode):
    for cpuid, want in ("GenuineIntel,6,60,3", [(1, 2, None)]), ("AuthenticAMD,25,17,1", []):
        data = pd.PerfData(cpuid=cpuid)
        data.sample(data.event("branches:u", type=pd.TYPE_HARDWARE, config=4), ip=1, addr=2)
        records = decode(data.file())
        assert branches(records) == want and records[-1]["delivered"] == 1


@pytest.mark.parametrize("form", ["file", "pipe"])
def test_a_cut_file_gives_everything_before_the_cut(run, form):
    data = program(6)
    whole = getattr(data, form)()
    ends = [whole.index(record) + len(record) for record in data.records]
    for cut in sorted({*range(1, len(whole), 11), *ends[:-1], *(end - 1 for end in ends),
                       len(whole) - 1}):
        result = run(whole[:cut], check=False)
        records = rig.parse(result.stdout)
        assert values(records, "addr") == [hex(0x7000 + i) for i, end in enumerate(ends[2:])
                                           if end <= cut], cut
        if form == "pipe" and result.returncode == 0:  # it has no length and no last record
            assert whole[cut + 1:cut + 4] == bytes(3) and whole[cut] in (3, 9, 10, 67, 80), cut
            continue
        assert result.returncode == 1 and b"cut short" in result.stderr, cut
        if records:
            end = rig.check_balance(records)
            assert (end["reason"], end["exact"]) == ("truncated", False), cut


def test_cut_compressed_and_bts_data_give_what_they_can(run):
    packed, traced = program(20000), pd.PerfData()
    packed.compress(piece=60000)
    traced.bts(traced.bts_event(), [(0x1000, 0x2000)] * 100, pid=1)
    for data, least in ((packed.pipe()[:-100], 15000), (zstd(program(20000).file())[:-900], 15000),
                        (zstd(program(20000).pipe())[:-900], 15000), (traced.pipe()[:-1], 99)):
        result = run(data, "--fields", "cpu", check=False)
        end = rig.check_balance(rig.parse(result.stdout))
        assert (result.returncode, end["reason"]) == (1, "truncated") and end["delivered"] >= least


def test_a_file_that_perf_never_finished_is_read(run):
    data = program()
    result = run(data.head(0)[0] + b"".join(data.records), check=False)
    assert result.returncode == 1 and b"perf was stopped" in result.stderr
    records = rig.parse(result.stdout)
    assert values(records, "event") == ["r1cd:pp"] * 5 and len(records[0]["notices"]) == 2


@pytest.mark.parametrize("bad, why, samples", [
    (struct.pack("<IHH", 9, 0, 0), "shorter than its own header", 2),
    (struct.pack("<IHH", 9, 0, 60000), "runs past the end", 2),
    (pd.record(81, b"no zstd at all.."), "cannot be decompressed", 2),
    (pd.record(83, pd.words(99, 0)), "shorter than its data", 2),
    (pd.record(81, zstd(pd.record(81))), "cannot be there", 2),
    (pd.record(71, pd.words(1)), "wrong size", 2),
    (pd.record(64, bytes(16)), "attributes are too short", 2),
    (pd.record(9, pd.words(100, 1)), "does not fit its layout (1 left out", 5),
    (pd.record(3, b"unending" * 6), "does not fit its layout (1 left out", 5),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_corrupt_record_is_named_by_its_place(run, bad, why, samples):
    data = program()
    data.records.insert(4, bad)
    result = run(data.file(), check=False)
    end = rig.check_balance(rig.parse(result.stdout))
    assert (result.returncode, end["reason"], end["delivered"]) == (1, "error", samples)
    assert why in end["message"] and end["message"] in result.stderr.decode()
    assert f"at byte {data.file().index(data.records[3]) + len(data.records[3])}:" in end["message"]


def test_damage_anywhere_gives_a_whole_stream_or_an_error(run):
    data, dice = program(), random.Random(1)
    data.bts(data.bts_event(), [(0x1000, 0x2000)] * 3, pid=10)
    for _ in range(150):
        damaged = bytearray(dice.choice((data.file, data.pipe))())
        for _ in range(dice.randrange(1, 12)):
            damaged[dice.randrange(len(damaged))] = dice.choice((0, 1, 8, 64, 0x7f, 0xff))
        result = run(bytes(damaged), check=False)
        assert result.returncode == 0 or (result.returncode == 1 and result.stderr)
        if records := rig.parse(result.stdout):
            rig.check_balance(records)


@pytest.mark.parametrize("data, why", [
    (b"", "is empty"), (b"\x7fELF" + bytes(60), "is not a perf.data"), (b"\x1f\x8b\x08\0", "zcat"),
    (b"2ELIFREP" + bytes(96), "big-endian"), ("{}".encode("utf-16"), "UTF-16"),
    (b"\x28\xb5\x2f\xfd" + b"\xff" * 20, "cannot decompress"),
    (b"PERFILE2" + pd.words(104) + bytes(88), "corrupt at byte"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_other_files_are_refused_with_a_way_out(run, scratch, data, why):
    (scratch / "out").write_text("earlier")
    result = run(data, "-o", scratch / "out", check=False)
    assert result.returncode == 1 and why in result.stderr.decode()
    assert (scratch / "out").read_text() == "earlier"


def test_mistakes_on_the_command_line(tools, scratch):
    path = program().write(scratch / "perf.data")
    for args, status, why in (([scratch / "none"], 1, "No such file"),
                              ([scratch], 1, "perf inject"),
                              ([path, "-o", path], 2, "would replace the input"),
                              ([path, "--where", "latency >"], 2, "column")):
        result = tools.dsctl("decode", *args, check=False)
        assert (result.returncode, result.stdout) == (status, b"") and why in result.stderr.decode()
    result = tools.dsctl("decode", input=path.read_bytes(), check=False,
                         env={**os.environ, "TMPDIR": str(scratch / "none")})
    assert result.returncode == 1 and b"set TMPDIR" in result.stderr


def test_a_reader_that_leaves_ends_it_quietly(tools, scratch):
    with subprocess.Popen([tools["dsctl"], "decode", program(9000).write(scratch / "perf.data")],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait(rig.TIMEOUT)) == (b"", 0)
