# SPDX-License-Identifier: MIT
"""`data_type` and `member`, held to programs that log their own objects, and to Debian's."""
import pytest

import typed

BUILDS = {
    "gcc": ("gcc", "ways.c"),
    "gcc-fixed-dwarf4": ("gcc", "ways.c", "-fno-pie", "-no-pie", "-gdwarf-4"),
    "gcc-O3-lto": ("gcc", "ways.c", "-O3", "-flto", "-fno-omit-frame-pointer"),
    "gcc-O0": ("gcc", "ways.c", "-O0"),
    "gcc-split": ("gcc", "ways.c", "-gsplit-dwarf"),
    "clang": ("clang", "ways.c"),
    "g++": ("g++", "ways.cc"),
    "clang++": ("clang++", "ways.cc", "-std=c++17"),
    "rustc": ("/usr/bin/rustc", "ways.rs"),
}


@pytest.mark.parametrize("name", BUILDS)
def test_accesses_to_the_heap_are_named_and_right(daemon, tools, scratch, name):
    path, truth = typed.traced(daemon, typed.build(scratch, *BUILDS[name]))
    verdicts = truth.judge(typed.samples_in(tools, path))
    right, wrong, unnamed = (typed.count(verdicts, each) for each in ("right", "wrong", "unnamed"))
    others = [f"{key} {n}" for key, n in verdicts.items() if key[1] != "right"]
    print(f"{name}: {right} right, {wrong} wrong, {unnamed} unnamed", *others, sep="\n  ")

    assert right >= 500
    assert right + wrong >= 0.85 * (right + wrong + unnamed), others
    assert right >= 0.99 * (right + wrong), others
    assert all(key[1] == "unnamed" for key in verdicts if key[0] == "conflict")
