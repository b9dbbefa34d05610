# SPDX-License-Identifier: MIT
"""The ways in which ordinary programs are compiled, linked and packaged all give the same names."""
import os
import random
import re
import shutil

import pytest

import rig
from subject import NAMED, Program, column, decode, hot_sample, names, run, sample, split


def everything(tools, built, *args, path=None):
    """The names of every byte of three functions, and of a member."""
    records = [sample(built.at(name, i), built.at("table", 33)) for name in ("hot", "count", "main")
               for i in range(built.symbols[name][1])]
    samples, said = decode(tools, [*built.maps(path), *records], *args)
    assert ["poke", "sweep"] in column(samples, "inlined") and not said
    assert samples[0]["object"] == "table[1].name[1]"
    return [[each.get(key) for key in ("sym", "inlined", "line")] for each in samples]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("subject") / "subject")


@pytest.mark.parametrize("how, magic", [("zlib", b"\x78\x9c"), ("zstd", b"\x28\xb5\x2f\xfd")])
def test_compressed_dwarf(tools, program, tmp_path, how, magic):
    expected = everything(tools, program)
    run("objcopy", f"--compress-debug-sections={how}", program.path, tmp_path / "whole")
    assert everything(tools, program, path=tmp_path / "whole") == expected

    stripped, debug = split(program, tmp_path)
    run("objcopy", f"--compress-debug-sections={how}", debug)
    assert everything(tools, program, path=stripped) == expected

    image = debug.read_bytes()
    debug.write_bytes(image.replace(bytes(7) + magic, bytes(7) + b"?" * len(magic)))
    found, said = names(tools, hot_sample(program, stripped))
    assert found == ("hot", "", "stats+0x8") and "cannot be decompressed" in said


@pytest.mark.parametrize("compiler, version, packer", [
    ("gcc", 5, None), ("gcc", 4, "dwp"), ("clang", 5, "llvm-dwp")])
def test_split_dwarf(tools, tmp_path, compiler, version, packer):
    (tmp_path / "other.c").write_text("struct { int a; } other; int use(void) { return other.a; }")
    flags = "-O2", f"-gdwarf-{version}", "other.c"
    expected = everything(tools, Program(tmp_path / "whole", *flags, compiler=compiler))
    built = Program(tmp_path / "subject", *flags, "-gsplit-dwarf", compiler=compiler)
    assert everything(tools, built) == expected

    pieces = sorted(tmp_path.glob("*.dwo"))
    if packer:
        run(packer, "-o", tmp_path / "subject.dwp", *pieces)
        for piece in pieces:
            piece.unlink()
        pieces = [tmp_path / "subject.dwp"]
        assert everything(tools, built) == expected

    (tmp_path / "far" / "away").mkdir(parents=True)
    for piece in pieces:
        run("objcopy", "--compress-debug-sections=zstd", piece, tmp_path / "far/away" / piece.name)
        piece.unlink()
        os.mkfifo(piece)
    assert everything(tools, built, "--symfs", tmp_path / "far") == expected
    found, said = names(tools, hot_sample(built))
    assert found == ("hot", "subject.c", "stats+0x8") and "put its .dwo files" in said


def test_split_dwarf_of_another_build_is_not_used(tools, tmp_path):
    built = Program(tmp_path / "subject", "-gsplit-dwarf")
    kept = shutil.copy(built.path, tmp_path / "kept")
    Program(tmp_path / "subject", "-gsplit-dwarf", "-DHOT=other")
    found, said = names(tools, hot_sample(built, kept))
    assert found == ("hot", "subject.c", "stats+0x8") and "of another build" in said


@pytest.mark.parametrize("flags", [["-fuse-ld=bfd"], ["-fuse-ld=gold", "-gdwarf-4", "-gz"],
                                   ["-fuse-ld=mold"], ["-m32"]])
def test_discarded_code_does_not_lend_its_lines(tools, tmp_path, flags):
    stores = "".join(f"sink = {i};\n" for i in range(2500))
    (tmp_path / "dead.h").write_text(f"volatile int sink; void dead(void) {{\n{stores}}}\n")
    flags = *flags, "-ffunction-sections", "-Wl,--gc-sections"
    expected = everything(tools, Program(tmp_path / "plain", *flags)) if "-m32" not in flags else []
    built = Program(tmp_path / "subject", *flags, "-include", "dead.h")
    assert "dead" not in built.symbols and built.symbols["hot"][0] < 25000
    if expected:
        assert everything(tools, built) == expected
    assert names(tools, hot_sample(built))[0][:2] == NAMED[:2]


def test_minidebuginfo_adds_to_the_exports(tools, tmp_path):
    """Made as Fedora does: it has the functions that .dynsym lacks, and nothing else."""
    built = Program(tmp_path / "subject", "-Wl,--export-dynamic")
    run("objcopy", "--only-keep-debug", built.path, tmp_path / "mini")
    run("objcopy", "-S", "--keep-symbol=hot", tmp_path / "mini")
    run("xz", tmp_path / "mini")
    run("objcopy", "-S", f"--add-section=.gnu_debugdata={tmp_path}/mini.xz", built.path)
    records = [*built.maps(), sample(built.at("main"), built.at("stats")), sample(built.at("hot"))]
    samples, said = decode(tools, records)
    assert (column(samples, "sym"), samples[0]["object"], said) == (["main", "hot"], "stats", "")

    built.path.write_bytes(built.path.read_bytes().replace(b"\xfd7zXZ", b"broke"))
    samples, said = decode(tools, records)
    assert column(samples, "sym") == ["main", None] and ".gnu_debugdata cannot be read" in said


def stub_names(tools, built, stubs):
    run("strip", built.path)
    samples, _ = decode(tools, [*built.maps(), *(
        sample(built.base + int(at, 16) + i) for at, _ in stubs for i in (0, 7))])
    assert len(stubs) > 10
    return column(samples, "sym")


@pytest.mark.parametrize("flags", [
    [], ["-fcf-protection", "-Wl,-z,ibtplt"], ["-m32"], ["-m32", "-no-pie", "-fno-pie"],
    ["-m32", "-Wl,-z,now,-z,ibtplt"]])
def test_plt_stubs_equal_objdumps(tools, tmp_path, flags):
    built = Program(tmp_path / "subject", *flags)
    stubs = re.findall(r"^(\w+) <(\w+@plt)>:", run("objdump", "-d", built.path), re.M)
    assert stub_names(tools, built, stubs) == [name for _, name in stubs for _ in range(2)]


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,now"], ["-m32"], ["-m32", "-no-pie", "-fno-pie"]])
def test_plt_stubs_equal_molds_own_symbols(tools, tmp_path, flags):
    built = Program(tmp_path / "subject", "-fuse-ld=mold", *flags)
    stubs = re.findall(r"^(\w+) t (\w+)\$plt", run("nm", built.path), re.M)
    assert stub_names(tools, built, stubs) == [f"{name}@plt" for _, name in stubs for _ in range(2)]


def test_a_static_programs_stubs_are_named_after_their_indirect_functions(tools, tmp_path):
    built = Program(tmp_path / "subject", "-static")
    calls = re.findall(r"call +(\w+) <\*ABS\*|call +(\w+) <_init\+|call +(\w+) <\.plt",
                       run("objdump", "-d", "--disassemble=main", built.path))
    samples, _ = decode(tools, [*built.maps(), *(sample(int("".join(at), 16)) for at in calls)])
    assert "strcmp@plt" in column(samples, "sym")


@pytest.mark.parametrize("flags, link", [
    ([], ""), (["-buildmode=pie"], ""), (["-buildmode=pie"], "-linkmode=external")])
def test_stripped_go_has_the_names_that_its_runtime_gives(tools, tmp_path, flags, link):
    built = Program.of_go(tmp_path / "slots", *flags, link=link)
    run("strip", built.path)
    told = [line.split() for line in run(built.path, "describe").splitlines()]
    told = [each for each in told if int(each[0]) < built.symbols["main.bump"][1]]
    samples, _ = decode(tools, [*built.maps(), *(
        sample(built.at("main.bump", int(offset))) for offset, _, _ in told)])
    assert set(column(samples, "sym")) == {"main.bump"}
    assert [[each.get("inlined", ["main.bump"])[0], each["line"]] for each in samples] == [
        each[1:] for each in told]
    assert ["main.poke"] in column(samples, "inlined")


def test_members_of_go_variables(tools, tmp_path):
    built = Program.of_go(tmp_path / "slots")
    samples, _ = decode(tools, [*built.maps(), *(
        sample(addr=built.at("main.slots", at)) for at in (0, 3 * 4096 + 12, 4096 + 18))])
    assert column(samples, "object") == [
        "main.slots[0].hits", "main.slots[3].inner.b", "main.slots[1].pad[2]"]


def corrupt_copies(path, sections, count):
    """Yields `count` versions of a file, each with some bytes changed early in one section."""
    rng, image = random.Random(14), path.read_bytes()
    places = [[int(word, 16) for word in re.search(
        rf"{re.escape(name)} +\w+ +\w+ (\w+) (\w+)", run("readelf", "-SW", path)).groups()]
        for name in sections]
    for i in range(count):
        start, size = places[i % len(places)]
        broken = bytearray(image)
        for _ in range(rng.choice((1, 8, 200))):
            broken[start + rng.randrange(min(size, rng.choice((80, size))))] = rng.choice(
                (0, 0xff, rng.randrange(256)))
        yield broken


def survives(tools, built, paths, function):
    samples = [sample(built.at(function, i)) for i in range(0, 20, 2)]
    records = [{**each, "pid": pid, "tid": pid} for pid, path in enumerate([*paths, built.path], 1)
               for each in [*built.maps(path), *samples]]
    assert decode(tools, records)[0][-1]["sym"] == function


def test_corrupt_go_tables_and_packages_cost_only_their_own_names(tools, tmp_path):
    go = Program.of_go(tmp_path / "slots")
    run("strip", go.path)
    for i, image in enumerate(corrupt_copies(go.path, [".gopclntab", ".noptrdata"], 20)):
        (tmp_path / f"go{i}").write_bytes(image)
    survives(tools, go, tmp_path.glob("go*"), "main.bump")

    built = Program(tmp_path / "subject", "-gdwarf-4", "-gsplit-dwarf")
    run("dwp", "-o", tmp_path / "package", tmp_path / "subject.dwo")
    for i, image in enumerate(corrupt_copies(tmp_path / "package", [
            ".debug_cu_index", ".debug_info.dwo", ".debug_str_offsets.dwo"], 60)):
        os.link(built.path, tmp_path / f"c{i}")
        (tmp_path / f"c{i}.dwp").write_bytes(image)
    survives(tools, built, [tmp_path / f"c{i}" for i in range(60)], "hot")


def test_symfs_finds_files_by_build_id_anywhere_and_adds_to_the_root(tools, program, tmp_path):
    for folder in ("a", "b/c", "empty"):
        (tmp_path / folder).mkdir(parents=True)
    assert names(tools, hot_sample(program), "--symfs", tmp_path / "empty") == (NAMED, "")

    stripped, debug = split(program, tmp_path)
    stripped.rename(tmp_path / "b/c/renamed")
    debug.rename(tmp_path / "a/other name")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "a/fifo")
    Program(tmp_path / "subject", "-DHOT=other")
    assert names(tools, hot_sample(program, "/subject"), "--symfs", tmp_path) == (NAMED, "")
    found, said = names(tools, hot_sample(program, "/subject"), "--symfs", tmp_path / "a")
    assert found[0] is None and "only its debug file was found" in said


def test_no_permission_is_not_no_such_file(tools, program, scratch):
    def said(path):
        return names(tools, hot_sample(program, path), user=rig.OTHER)[1]

    stripped, debug = split(program, scratch)
    debug.chmod(0o600)
    assert f"no permission to read its debug file {debug}" in said(stripped)
    stripped.chmod(0o700)
    assert "no permission to read it;" in said(stripped)
    (scratch / "closed").mkdir(0o700)
    assert "no permission to read it;" in said(scratch / "closed" / "subject")
    assert "there is no such file" in said(scratch / "gone")
