# SPDX-License-Identifier: MIT
"""Names for code and data in files: against perf and binutils, and on made-up recordings."""
import http.server
import os
import random
import re
import shutil
import struct
import threading

import pytest

import rig
import schemas
from subject import (NAMED, PAGE, PAGES, PID, Program, check_regions, column, decode, hot_sample,
                     mapping, names, objects, recording, run, sample, split, task)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Tests change only copies of it."""
    return Program(tmp_path_factory.mktemp("subject") / "subject")


@pytest.fixture(scope="module")
def perf_data(program):
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    folder = program.path.parent
    (folder / "mapped").write_bytes(bytes((PAGES + 2) * PAGE))
    run("perf", "record", "-N", "-e", "page-faults", "-c", 1, "-d", "-o", "perf.data",
        program.path, "all", cwd=folder)
    return folder / "perf.data"


def test_symbols_and_lines_equal_perf_scripts(tools, program, perf_data):
    records = rig.parse(tools.dsctl("decode", perf_data, "--symbols").stdout)
    schemas.check_records(records)
    ours = rig.of_type(records, "sample")
    script = ["perf", "script", "-i", perf_data, "--full-source-path", "-F"]
    theirs = [line.split(None, 1) for line in run(*script, "ip,sym").splitlines()]
    assert [int(each["ip"], 16) for each in ours] == [int(ip, 16) for ip, _ in theirs]

    for each, (_, name) in zip(ours, theirs):
        # perf names stubs by their position, which is wrong where some are for IFUNCs.
        if "@plt" not in name + each.get("sym", "") and name != "[unknown]":
            assert each.get("sym") == name, each

    own = [each for each in ours if each.get("dso") == str(program.path) and "line" in each]
    lines = dict(re.findall(r"(\w+)\n +(\S+:\d+)", run(
        *script, "ip,srcline", "--dsos", program.path)))
    assert len(own) > 8 * PAGES
    assert column(own, "line") == [lines[each["ip"][2:]] for each in own]


def test_each_kind_of_memory_has_its_name(tools, perf_data):
    records = rig.parse(tools.dsctl("decode", perf_data, "--symbols").stdout)
    check_regions(rig.of_type(records, "sample"), perf_data.parent)


def test_where_and_fields_imply_symbols(tools, perf_data):
    records = rig.parse(tools.dsctl("decode", perf_data, "--fields", "sym", "--where",
                                    'object ~ "zeroed*" and line ~ "*subject.c:*"').stdout)
    assert rig.of_type(records, "sample") == [{"type": "sample", "sym": "hot"}] * PAGES
    assert rig.check_balance(records)["filtered"] > 0
    assert b'"sym"' not in tools.dsctl("decode", perf_data).stdout


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", ["-O2", "-gdwarf-4", "-gz", "-no-pie"]),
    ("gcc", ["-static", "-ffunction-sections", "-Wl,--gc-sections"]),
    ("clang", ["-O2"]),
])
def test_every_instruction_equals_addr2lines(tools, tmp_path, compiler, flags):
    built = Program(tmp_path / "subject", *flags, compiler=compiler)
    addresses = [built.at(name, i) for name in ("hot", "count", "main")
                 for i in range(built.symbols[name][1])]
    samples, _ = decode(tools, [*built.maps(), *map(sample, addresses),
                                sample(addr=built.at("table", 24 + 9))])
    assert samples.pop()["object"] == "table[1].name[1]"

    answers = run("addr2line", "-afie", built.path, *(hex(each - built.base) for each in addresses))
    for each, answer in zip(samples, re.split(r"^0x\w+\n", answers, flags=re.M)[1:], strict=True):
        lines = answer.splitlines()
        place = lines[1].split(" (")[0]
        assert each.get("line") == (None if place.endswith(("?", ":0")) else place)
        assert each["sym"] == lines[-2]
        # binutils 2.40 misses the frames whose ranges clang gives by index.
        assert each.get("inlined", []) == lines[:-2:2] or compiler == "clang"
    assert ["poke", "sweep"] in column(samples, "inlined")


def test_members(tools, program):
    static = next(name for name in program.symbols if name.startswith("calls."))
    expected = {
        ("stats", 0): "stats.rx", ("stats", 9): "stats.tx+0x1", ("stats", 44): "stats.grid[1][2]",
        ("stats", 78): "stats+0x4e", ("table", 72): "table[3].hits",
        ("table", 10): "table[0].name[2]", ("table", 14): "table[0]+0xe",
        ("table", 16): "table[0].inner", ("table", 20): "table[0]+0x14",
        ("table", 21): "table[0].whole", ("zeroed", 5 * PAGE): f"zeroed[{5 * PAGE}]",
        ("filled", 1): "filled[1]", (static, 0): "calls",
    }
    samples, _ = decode(tools, [*program.maps(),
                                *(sample(addr=program.at(*at)) for at in expected)])
    assert column(samples, "object") == list(expected.values())


def test_an_answer_does_not_depend_on_the_ones_before_it(tools, program):
    maps = list(program.maps())
    start, end = int(maps[0]["start"], 16), int(maps[-1]["end"], 16)
    maps.append(mapping(int(maps[-1]["start"], 16), end + 2 * PAGE))
    edges = [program.base + at + size * side + step for at, size in program.symbols.values()
             for side in (0, 1) for step in (-1, 0)]
    addresses = sorted({*edges, *range(start - PAGE, end + 3 * PAGE, 509)})

    def named(order, between=()):
        records = (each for at in order for each in (sample(addr=at), *between))
        return dict(zip(order, objects(tools, [*maps, *records])))

    afresh = named(addresses, [task("rename")])
    assert named(addresses) == afresh and named(addresses[::-1]) == afresh


def test_cxx_and_rust_are_demangled(tools, tmp_path):
    built = Program(tmp_path / "mangled", source="mangled.cc", compiler="g++")
    push = "_ZN3net4RingIiE4pushEi"
    samples, _ = decode(tools, [
        *built.maps(), sample(built.at(push), built.at("_ZN3net5queueE", 8)),
        sample(built.at("_ZN4demo6worker3run17h0123456789abcdefE"), built.at("_ZN3net5queueE")),
        sample(built.at("_RNvNtCs1234_4demo6worker4spin")),
        sample(built.at(push, built.symbols[push][1] - 2))])
    assert column(samples, "sym")[:3] == [
        "net::Ring<int>::push", "demo::worker::run", "demo::worker::spin"]
    assert column(samples, "object")[:2] == ["net::queue.depth", "net::queue.id"]
    assert samples[3]["inlined"] == ["net::Ring<int>::store"]


@pytest.mark.parametrize("flags", [
    ["-fuse-ld=gold"], ["-flto"], ["-fdebug-types-section"], ["-gdwarf-2", "-gstrict-dwarf"]])
def test_other_layouts_of_elf_and_dwarf(tools, tmp_path, flags):
    assert names(tools, hot_sample(Program(tmp_path / "subject", *flags))) == (NAMED, "")


def test_a_rebuilt_binary_gives_no_name(tools, program, tmp_path):
    rebuilt = Program(tmp_path / "subject", "-DHOT=other")
    assert rebuilt.at("other") == program.at("hot")
    samples, said = decode(tools, hot_sample(program, rebuilt.path))
    assert not {"sym", "line", "inlined"} & set(samples[0]) and "stats" not in samples[0]["object"]
    assert f"its build id is {rebuilt.build_id}, not {program.build_id}" in said

    original = tmp_path / "root" / rebuilt.path.relative_to("/")
    original.parent.mkdir(parents=True)
    shutil.copy(program.path, original)
    assert names(tools, hot_sample(program, rebuilt.path), "--symfs", tmp_path / "root") == (
        NAMED, "")


def test_symfs_must_be_a_folder(tools, program):
    done = tools.dsctl("decode", "-", "--symfs", program.path, input=b"", check=False)
    assert done.returncode == 2 and b"Not a directory" in done.stderr


def test_without_a_build_id_inode_and_age_decide(tools, program, tmp_path):
    path, file = shutil.copy(program.path, tmp_path), tmp_path / "recording"
    status = os.stat(path)
    device = f"{os.major(status.st_dev)}:{os.minor(status.st_dev)}"

    def named(age, **identity):
        file.write_bytes(recording(hot_sample(program, path, **identity)))
        os.utime(file, ns=(0, status.st_ctime_ns + age))
        done = tools.dsctl("decode", file, "--symbols")
        return b'"sym":"hot"' in done.stdout, done.stderr.decode()

    assert named(1, device=device, inode=str(status.st_ino)) == (True, "")
    for found, said in (named(-10**9, device=device, inode=str(status.st_ino)),
                        named(1, device=device, inode=str(status.st_ino + 1))):
        assert not found and "replaced after it was mapped" in said
    found, said = named(1, time=1)
    assert not found and "neither its build id nor its inode" in said
    found, said = names(tools, hot_sample(program, "/subject", time=1), "--symfs", tmp_path)
    assert found == NAMED and "taken on trust" in said


def test_separate_debug_files(tools, program, tmp_path):
    _, debug = split(program, tmp_path)
    args = hot_sample(program, "/subject"), "--symfs", tmp_path
    for place in ("subject.debug", ".debug/subject.debug", "usr/lib/debug/subject.debug",
                  f"usr/lib/debug/.build-id/{program.build_id[:2]}/{program.build_id[2:]}.debug"):
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        debug = debug.rename(tmp_path / place)
        assert names(tools, *args) == (NAMED, ""), place

    identity = bytes.fromhex(program.build_id)
    debug.write_bytes(debug.read_bytes().replace(identity, identity[::-1]))
    found, said = names(tools, *args)
    assert found[:2] == (None, "") and "install its debug symbols" in said
    assert names(tools, [*program.maps("/subject"), sample(addr=program.at("zeroed", 9 * PAGE))],
                 *args[1:])[0][2].startswith("subject:.bss+0x")


def test_a_debug_link_without_a_build_id_is_checked_by_crc(tools, tmp_path):
    built = Program(tmp_path / "built", "-Wl,--build-id=none")
    _, debug = split(built, tmp_path)
    args = hot_sample(built, "/subject", time=1), "--symfs", tmp_path
    assert names(tools, *args)[0] == NAMED
    debug.write_bytes(debug.read_bytes() + b"\0")
    assert names(tools, *args)[0][0] is None


def test_dwarf_that_dwz_moved_to_a_shared_file(tools, program, tmp_path):
    copies = [shutil.copy(program.path, tmp_path / name) for name in ("subject", "twin")]
    run("dwz", "-m", tmp_path / "shared", "-M", "/shared", *copies)
    args = hot_sample(program, "/subject"), "--symfs", tmp_path
    assert names(tools, *args) == (NAMED, "")
    (tmp_path / "shared").unlink()
    os.mkfifo(tmp_path / "shared")
    found, said = names(tools, *args)
    assert found == ("hot", "", "stats+0x8") and "holds part of the DWARF" in said


def test_debuginfod_is_asked_only_when_set_up(tools, program, tmp_path):
    stripped, debug = split(program, tmp_path)
    served = {f"/buildid/{program.build_id}/debuginfo": debug.read_bytes(),
              f"/buildid/{program.build_id}/executable": stripped.read_bytes()}
    debug.unlink()
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(served[self.path])))
            self.end_headers()
            self.wfile.write(served[self.path])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def ask(path, cache):
            return names(tools, hot_sample(program, path), env={
                **{key: value for key, value in os.environ.items() if "proxy" not in key.lower()},
                "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
                "DEBUGINFOD_CACHE_PATH": str(tmp_path / cache)})[0]

        assert names(tools, hot_sample(program, stripped))[0][0] is None and not asked
        assert ask(stripped, "first") == NAMED and asked == list(served)[:1]
        assert ask(tmp_path / "gone", "second") == NAMED and set(asked[1:]) == set(served)
        identity = bytes.fromhex(program.build_id)
        served[asked[0]] = served[asked[0]].replace(identity, identity[::-1])
        assert ask(stripped, "third")[0] is None
        server.shutdown()


def test_names_in_a_recording_outlive_the_file(tools, program, tmp_path):
    given = {"sym": "hot", "line": "a.c:3", "inlined": ["poke"], "object": "stats.tx"}
    samples, _ = decode(tools, [*program.maps(tmp_path / "gone"),
                                sample(program.at("hot"), program.at("stats"), **given)])
    assert {key: samples[0][key] for key in given} == given


def test_anonymous_mappings_that_merge_shrink_and_fork(tools):
    assert objects(tools, [
        mapping(0x50000, 0x60000), mapping(0x40000, 0x60000), mapping(0x40000, 0x70000),
        *(sample(addr=at) for at in (0x40008, 0x50008, 0x60008, 0x70008)),
        mapping(0x54000, 0x58000, prot="r--p"), sample(addr=0x54000),
        mapping(0x48000, 0x54000), sample(addr=0x48010), sample(addr=0x50010),
        task("fork", 7, pid=7, ppid=PID, ptid=PID), sample(addr=0x60008, pid=7, tid=7),
        task("exec"), sample(addr=0x60008),
    ]) == ["[anon:0x40000]+0x8", "[anon:0x50000]+0x8", "[anon:0x60000]+0x8", None,
           "[anon:0x50000]+0x4000", "[anon:0x48000]+0x10", "[anon:0x50000]+0x10",
           "[anon:0x60000]+0x8", None]


def section_header(image, name):
    """Where the header of that section is in an ELF file."""
    start, = struct.unpack_from("<Q", image, 40)
    count, names_index = struct.unpack_from("<HH", image, 60)
    strings, = struct.unpack_from("<Q", image, start + 64 * names_index + 24)
    return next(at for at in range(start, start + 64 * count, 64) if image.startswith(
        name.encode() + b"\0", strings + struct.unpack_from("<I", image, at)[0]))


def beside(program, paths):
    """A process for each of `paths` that claims to be the program, and last the real one."""
    for pid, path in enumerate([*paths, program.path], 1):
        records = [*program.maps(path), sample(addr=program.at("table", 30)),
                   *(sample(program.at("main", i)) for i in range(0, 400, 40)),
                   hot_sample(program)[-1]]
        yield from ({**record, "pid": pid, "tid": pid} for record in records)


def test_corrupt_files_cost_only_their_own_symbols(tools, program, tmp_path):
    rng = random.Random(6)
    image = program.path.read_bytes()
    parts = [(0, 64 + 56 * 12), (struct.unpack_from("<Q", image, 40)[0], 64 * 30)] + [
        struct.unpack_from("<QQ", image, section_header(image, name) + 24) for name in (
            ".symtab", ".strtab", ".eh_frame", ".rela.plt", ".debug_info", ".debug_abbrev",
            ".debug_line", ".debug_rnglists")]
    paths = []
    for i in range(200):
        start, size = parts[i % len(parts)]
        broken = bytearray(image)
        for _ in range(rng.choice((1, 4, 30))):
            broken[start + rng.randrange(size)] = rng.choice((0, 0xff, rng.randrange(256)))
        paths.append(tmp_path / str(i))
        paths[-1].write_bytes(broken[:rng.randrange(len(image))] if i % 23 == 0 else broken)
    assert names(tools, beside(program, paths))[0] == NAMED


@pytest.mark.parametrize("section", [".debug_str", ".debug_line_str"])
def test_dwarf_strings_without_an_end_are_refused(tools, program, tmp_path, section):
    image = bytearray(program.path.read_bytes())
    image[sum(struct.unpack_from("<QQ", image, section_header(image, section) + 24)) - 1] = 1
    (tmp_path / "subject").write_bytes(image)
    found, said = names(tools, hot_sample(program, tmp_path / "subject"))
    assert found == ("hot", "", "stats+0x8") and "a string has no end" in said


@pytest.mark.parametrize("section, kept", [
    (".symtab", None), (".strtab", None), (".shstrtab", None), (".debug_info", "hot"),
    (".eh_frame", "hot"), (".note.ABI-tag", "hot")])
def test_an_enormous_section_is_not_read(tools, program, tmp_path, section, kept):
    image, size = bytearray(program.path.read_bytes()), 24 << 34
    struct.pack_into("<Q", image, section_header(image, section) + 32, size)
    path = tmp_path / "enormous"
    path.write_bytes(image)
    os.truncate(path, 2 * size)
    samples, said = decode(tools, beside(program, [path]))
    path.unlink()
    assert [samples[len(samples) // 2 - 1].get("sym"), samples[-1]["sym"]] == [kept, "hot"]
    assert ("larger than" in said) == (section not in (".eh_frame", ".note.ABI-tag"))


def test_what_is_no_file_is_not_opened(tools, program, tmp_path):
    os.mkfifo(tmp_path / "fifo\x1b")
    (tmp_path / "empty").touch()
    found, said = names(tools, beside(program, [tmp_path, *tmp_path.iterdir()]))
    assert found == NAMED and "\x1b" not in said
    assert said.count("not a regular file") == 2 and said.count("not an ELF file") == 1


@pytest.fixture
def jit(tools, program, tmp_path):
    """The path of a JIT map under --symfs, and a function that names addresses by it."""
    (tmp_path / "tmp").mkdir()
    shutil.copy(program.path, tmp_path)

    def look_up(*addresses):
        samples, said = decode(tools, [mapping(0x10000, 0x20000, prot="rwxp"),
                                       *map(sample, addresses), *hot_sample(program, "/subject")],
                               "--symfs", tmp_path)
        assert samples.pop()["sym"] == "hot"
        return column(samples, "sym"), said

    return tmp_path / "tmp" / f"perf-{PID}.map", look_up


def test_a_jit_map_keeps_its_good_lines(jit):
    path, look_up = jit
    path.write_bytes(b"\n".join([
        b"10000 10 JS:*first a.js:1", b"nonsense", b"10010", b"10010 ffffffffffffffff wraps",
        b"-1 10 negative", b"10020 10 " + b"long" * 9000, random.Random(1).randbytes(5000),
        b'0x10ff8 0x10 <script>"\xff', b"10040 10 old", b"10048 10 new", b"10060 10 unfinish"]))
    found, said = look_up(0x1000f, 0x10010, 0x10020, 0x11004, 0x10040, 0x10048, 0x10050, 0x10060)
    assert found == ["JS:*first a.js:1", None, None, '<script>"\ufffd', "old", None, "new", None]
    assert "several functions" in said


@pytest.mark.parametrize("fault, complaint", [
    ("enormous", "larger than 256 MiB"), ("wide", "2 million entries"),
    ("fifo", "not a regular file"), ("link", "not a regular file"), ("foreign", "another user")])
def test_a_bad_jit_map_costs_only_its_own_symbols(jit, fault, complaint):
    path, look_up = jit
    path.write_text("10000 10 compiled\n" + (fault == "wide") * 200 * "100000 4000000 wide\n")
    if fault == "enormous":
        os.truncate(path, 1 << 40)
    elif fault == "fifo":
        path.unlink()
        os.mkfifo(path)
    elif fault == "link":
        path.symlink_to(path.rename(path.with_name("elsewhere")))
    elif fault == "foreign":
        rig.OTHER.options()
        os.chown(path, rig.OTHER.uid, -1)
    found, said = look_up(0x10000)
    path.unlink()
    assert found == [None] and complaint in said


def test_another_kernels_addresses_get_no_name(tools):
    text = 0xffffffff81000000
    kernel = mapping(text, text + 2**30, "[kernel]", text, "r-xp", build_id="12" * 20)
    del kernel["pid"]
    samples, said = decode(tools, [kernel, sample(text + 0x1000, text, mode="kernel")])
    assert "sym" not in samples[0] and samples[0]["object"] == "[kernel]"
    assert "not of the running kernel" in said
