# SPDX-License-Identifier: MIT
"""What the tests of types share: the programs in subjects/types, and the truth that they log."""
import collections
import re

import pytest

import perfdata as pd
import rig
import subject
from subject import SOURCES, run

TYPES = SOURCES / "types"
FAULTS = "-e", "page-faults", "-c", 1
HEAP = 0x10000000


def build(folder, compiler, source, *flags):
    """Builds one of the programs that use arena.c, at -O2."""
    program, arena = folder / "ways", folder / "arena.o"
    run("gcc", "-O1", "-fPIC", "-c", TYPES / "arena.c", "-o", arena)
    if source.endswith(".rs"):
        run(compiler, "--edition=2021", "-O", "-g", *flags, f"-Clink-arg={arena}", "-Clink-arg=-lc",
            TYPES / source, "-o", program)
    else:
        run(compiler, "-O2", "-g", *flags, TYPES / source, arena, "-o", program, cwd=folder)
    return program


def pattern(text, index):
    """In the log, * is any text, ? any character, and # the index, which may be left out."""
    words = {"\\*": r"\*", "*": ".*", "?": ".", "#": f"({index})?"}
    return re.compile("".join(words.get(part, re.escape(part))
                              for part in re.split(r"(\\\*|[*?#])", text)))


class Truth:
    """The right names of each byte of a program's arena, from its output."""

    def __init__(self, output):
        self.names = collections.defaultdict(list)
        for kind, address, size, *rest in (line.split("\t") for line in output.splitlines()):
            span = range(int(address, 16), int(address, 16) + int(size))
            if kind == "arena":
                self.arena = span
                continue
            name = pattern(rest[0], 0), pattern(rest[1], rest[2])
            for byte in span:
                self.names[byte].append(name)

    def verdict(self, sample):
        if "data_type" not in sample:
            return "unnamed"
        return "right" if any(
            data_type.fullmatch(sample["data_type"]) and member.fullmatch(sample.get("member", ""))
            for data_type, member in self.names[int(sample["addr"], 16)]) else "wrong"

    def judge(self, samples):
        """The verdicts on the samples in the arena: a Counter by (function, verdict, name)."""
        return collections.Counter(
            (each.get("sym"), self.verdict(each), each.get("data_type"), each.get("member"))
            for each in samples if int(each["addr"], 16) in self.arena)


def count(verdicts, *wanted):
    return sum(n for key, n in verdicts.items() if key[1] in wanted)


def traced(daemon, program, *args):
    """Records a program that uses arena.c. Returns the file, and the truth."""
    path = program.parent / "faults.jsonl"
    output = daemon.dsctl("record", *FAULTS, *args, "-o", path, "--", program).stdout
    return path, Truth(output.decode())


def samples_in(tools, path, *args):
    return rig.of_type(rig.parse(tools.dsctl("decode", path, "--symbols", *args).stdout), "sample")


def stepped(folder, period, *command):
    """A recording of the accesses of a command, from stepper.c, without those to its stack;
    and for each of them the words of memory around it, by their addresses."""
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    stepper, output = folder / "stepper", folder / "steps"
    if not stepper.exists():
        run("gcc", "-O1", TYPES / "stepper.c", "-lZydis", "-o", stepper)
    run(stepper, output, period, *command)

    rows = [line.split() for line in output.read_text().splitlines()]
    records, stack = [], range(0)
    for span, prot, offset, device, inode, *path in (row for row in rows if len(row) > 3):
        start, end = (int(word, 16) for word in span.split("-"))
        stack = range(start, end) if path == ["[stack]"] else stack
        device = ":".join(str(int(word, 16)) for word in device.split(":"))
        identity = {"device": device, "inode": int(inode)} if int(inode) else {}
        records.append(subject.mapping(start, end, path[0] if path else "[anon]", int(offset, 16),
                                       prot, **identity))
    memory = []
    for ip, addr, words in (row for row in rows if len(row) == 3):
        if (addr := int(addr, 16)) not in stack:
            records.append(subject.sample(int(ip, 16), addr, exact=True))
            memory.append({(addr // 8 + i) * 8: int(word, 16)
                           for i, word in enumerate(words.split(","), -16)})
    (folder / "steps.jsonl").write_bytes(subject.recording(records))
    return folder / "steps.jsonl", memory


class Structs:
    """A program with the given structs, and for each member a function that begins by reading it.

    `structs` maps each name to its members' declarations. A member that has no value, such as an
    array, gets no function.
    """

    def __init__(self, folder, structs, prelude="", compiler="gcc"):
        source = folder / ("structs.cc" if compiler.endswith("++") else "structs.c")
        text = "#include <stdalign.h>\n" + prelude
        for head, members in structs.items():
            name = head.split()[0]
            text += f"struct {head} {{ {'; '.join(members)}; }};\n"
            for member in (each.split()[-1].lstrip("*") for each in members if each[-1].isalnum()
                           and ":" not in each):
                text += (f"long {name}_{member}(struct {name} *p) asm(\"{name}_{member}\");\n"
                         f"long {name}_{member}(struct {name} *p) "
                         f"{{ return (long)p->{member}; }}\n")
        source.write_text(text + "int main(void) { return 0; }\n")
        self.program = subject.Program(folder / "structs", "-fcf-protection=none", source=source,
                                       compiler=compiler)

    def samples(self, function, addr, n, source=pd.RAM, thread=0, **more):
        """Exact samples of that function's access."""
        return [subject.sample(self.program.at(function), addr, **{
            "exact": True, "event": "made-up", "tid": subject.PID + thread, "latency": 100,
            "mem": {"raw": hex(source)}, **more}) for _ in range(n)]

    def recording(self, *samples):
        heap = subject.mapping(HEAP, HEAP + (1 << 20), "[heap]")
        return subject.recording([*self.program.maps(), heap, *sum(samples, [])])
