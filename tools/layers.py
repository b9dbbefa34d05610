#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Checks the shape of the product's source, as docs/architecture.md describes it.

A folder includes only those before it. Some structs are seen only in one place, the files of a few
folders include no circle, and a struct tag has one meaning in each program.
"""
import collections
import graphlib
import pathlib
import re
import sys
from typing import Iterator

# Folders with a comma between them may not include each other. "." is the group's own folder.
ORDER = {
    "proto": "base < abi, arch, schema < record < filter, spec < pmu, decode, stream < file",
    "daemon": "core < access < source < target < delivery < session < rpc, metrics < .",
    "client": "libdsd, preload, ui < symbols < input < analysis < export < dsctl",
}
# Only files in that folder may name the struct.
PRIVATE = {"daemon": "daemon/.", "args": "client/dsctl"}
WITHOUT_CIRCLES = ("daemon/session", "daemon/source", "daemon/target")

RANKS = {f"{group}/{folder}": rank for group, order in ORDER.items()
         for rank, step in enumerate(order.split(" < ")) for folder in step.split(", ")}


def folder_of(path: pathlib.Path) -> str:
    return f"{path.parts[0]}/{path.parts[1] if len(path.parts) > 2 else '.'}"


def includes(path: pathlib.Path, text: str) -> Iterator[pathlib.Path]:
    """The project's files that this one includes. Generated files are not among them."""
    for name in re.findall(r'^#include "(.*)"', text, re.M):
        places = (path.parent, pathlib.Path(path.parts[0]), pathlib.Path("proto"))
        found = [place / name for place in places if (place / name).exists()]
        yield from (header.resolve().relative_to(pathlib.Path.cwd()) for header in found[:1])


def against_the_order(sources: dict[pathlib.Path, str]) -> Iterator[str]:
    for path, text in sources.items():
        here = folder_of(path)
        if here not in RANKS:
            yield f"{path}: {here} has no place in the order of tools/layers.py"
            continue
        for header in includes(path, text):
            there = folder_of(header)
            if path.parts[0] != header.parts[0]:
                if header.parts[0] != "proto":
                    yield f"{path}: includes {header}, which belongs to another program"
            elif here != there and header.name in ("private.h", "internal.h"):
                yield f"{path}: includes {header}, which is for {there} alone"
            elif here != there and RANKS.get(there, 0) >= RANKS[here]:
                yield f"{path}: includes {header}, against the order {ORDER[path.parts[0]]}"
        for tag, owner in PRIVATE.items():
            if here != owner and re.search(rf"\bstruct {tag}\b", text):
                yield f"{path}: only {owner} may see struct {tag}"


def circles(sources: dict[pathlib.Path, str]) -> Iterator[str]:
    """A .c file and its header count as one."""
    uses: dict[pathlib.Path, set[pathlib.Path]] = collections.defaultdict(set)
    for path, text in sources.items():
        if folder_of(path) in WITHOUT_CIRCLES:
            unit = path.with_suffix("")
            uses[unit] |= {header.with_suffix("") for header in includes(path, text)} - {unit}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield "these files include each other: " + ", ".join(map(str, error.args[1]))


def ambiguous_tags(sources: dict[pathlib.Path, str]) -> Iterator[str]:
    places = collections.defaultdict(list)
    for path, text in sources.items():
        for tag in re.findall(r"\b(?:struct|union) (\w+) \{", text):
            places[tag].append(path)
    for tag, paths in places.items():
        groups = sorted(path.parts[0] for path in paths)
        if len(paths) > 1 and groups != ["client", "daemon"]:
            yield f"struct {tag} has several meanings: " + ", ".join(map(str, paths))


def main() -> int:
    sources = {path: path.read_text() for group in ORDER
               for path in sorted(pathlib.Path(group).rglob("*.[ch]"))}
    findings = [*against_the_order(sources), *circles(sources), *ambiguous_tags(sources)]
    for finding in findings:
        print(finding)
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
