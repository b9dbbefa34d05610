# SPDX-License-Identifier: MIT
"""The public interface of this build, a line for each promise.

Run it, with tests/lib in PYTHONPATH, to print the list:
a release saves that as tests/released/VERSION/interface.txt.
"""
import json
import os
import pathlib
import re
import shutil
import subprocess
import tempfile
import urllib.request

import rig
import schemas


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def members(prefix, schema):
    """Each member with its types, and each of its fixed values."""
    for case in schema.get("anyOf", []):
        yield from members(prefix, case)
    kinds = schema.get("type", [])
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        yield f"{prefix} is {kind}"
    for value in schema.get("enum", []) + ([schema["const"]] if "const" in schema else []):
        yield f"{prefix} = {value}"
    for name in schema.get("required", []):
        yield f"{prefix} always has {name}"
    if "items" in schema:
        yield from members(f"{prefix}[]", schema["items"])
    for name, member in schema.get("properties", {}).items():
        yield from members(f"{prefix}.{name}", member)


def protocol():
    records = schemas.resolved(schemas.RECORD, schemas.RECORD)
    for case in schemas.RECORD["allOf"]:
        name = case["then"]["$ref"].split("/")[-1]
        yield from members(f"record {name}", records["$defs"][name])

    document = schemas.resolved(schemas.OPENRPC, schemas.OPENRPC)
    status = document["components"]["schemas"]["status"]
    yield from members("status", status)
    yield from members("error", document["components"]["schemas"]["error"])
    for method in document["methods"]:
        name, result = f"method {method['name']}", method["result"]["schema"]
        for param in method["params"]:
            if not param.get("required"):
                yield f"{name} does without {param['name']}"
            kinds = param["schema"].get("type", "value")
            for kind in [kinds] if isinstance(kinds, str) else kinds:
                yield f"{name} takes {param['name']} as {kind}"
        if result == status:
            yield f"{name} gives a status"
        elif result.get("properties", {}).get("sessions", {}).get("items") == status:
            yield f"{name} gives a list of statuses"
        else:
            yield from members(f"{name} result", result)


def options(text):
    lines = re.findall(r"^ +(-.*?)(?:  |$)", text, re.M)
    return re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(lines))


def commands(tools):
    yield from (f"dsd {option}" for option in options(output(tools["dsd"], "--help")))
    overview = output(tools["dsctl"], "help")
    for verb in re.findall(r"^  ([a-z]+)  ", overview, re.M):
        text = output(tools["dsctl"], "help", verb)
        yield f"dsctl {verb} " + " ".join(sorted(set(options(text))))
        yield from (f"dsctl {verb} {kind}" for kind in re.findall(r"^  ([a-z]+)  ", text, re.M))


def service(tools):
    units = (path.name.removesuffix(".in") for path in (rig.SOURCE / "systemd").iterdir())
    yield from (f"unit {name}" for name in units if name.endswith((".service", ".socket")))
    fields = re.findall(r"DSD_[A-Z_]+", output("strings", "--data", tools["dsd"]))
    yield from (f"journal {name}" for name in fields)


def metrics(tools, folder):
    """Of a daemon that has replayed one sample with everything that is metered."""
    address = f"127.0.0.1:{rig.free_port()}"
    recording = shutil.copy(rig.SOURCE / "tests/released/0.1.0/made-up.jsonl", folder)
    daemon = rig.Daemon(tools, folder / "daemon", f"metrics = {address}\n[session s]\n"
                        f"source = replay\nfile = {recording}\n")
    try:
        daemon.dsctl("watch", "s")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = opener.open(f"http://{address}/metrics", timeout=rig.TIMEOUT).read().decode()
    finally:
        daemon.close()
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.M):
        yield f"metric {name} is {kind}"
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.M):
        if "capability" not in labels:
            yield f"metric {name} by " + " ".join(sorted(set(re.findall(r'(\w+)="', labels))))


def declarations(path, kind):
    """What a C header declares under dsd's names, from the compiler's syntax tree."""
    tree = json.loads(output("clang", "-fsyntax-only", "-Xclang", "-ast-dump=json", path))
    nodes = [node for top in tree["inner"] for node in (top, *top.get("inner", []))]
    return [node for node in nodes
            if node["kind"] == kind and node.get("name", "").lower().startswith("dsd_")]


def fields_of(record):
    return [node["name"] for node in record["inner"]
            if node["kind"] in ("FieldDecl", "IndirectFieldDecl") and "name" in node]


def header(path, folder):
    """The constants, layouts and functions of a C header, as the compiler sees them."""
    macros = (line.split(maxsplit=2)[1:] for line in output("gcc", "-dM", "-E", path).splitlines())
    values = [name for name, *body in macros
              if name.startswith("DSD_") and "(" not in name and body and body[0][0] != '"']
    values += [node["name"] for node in declarations(path, "EnumConstantDecl")]
    for node in declarations(path, "RecordDecl"):
        if node.get("completeDefinition"):
            values.append(f"sizeof(struct {node['name']})")
            values += [f"offsetof(struct {node['name']}, {member})" for member in fields_of(node)]
    values = [value for value in values if not re.search("_COUNT$|_PUBLIC|_API|_VERSION_", value)]

    prints = "".join(f'printf("{value} = %lld\\n", (long long)({value}));' for value in values)
    (folder / "probe.c").write_text(f'#include <stddef.h>\n#include <stdio.h>\n#include "{path}"\n'
                                    f"int main(void) {{ {prints} }}\n")
    output("gcc", "-aux-info", folder / "probe.txt", "-o", folder / "probe", folder / "probe.c")
    yield from (f"{path.name} {line}" for line in output(folder / "probe").splitlines())
    for line in re.findall(r"extern (.*\bdsd_\w+ \(.*)", (folder / "probe.txt").read_text()):
        yield f"{path.name} {line}"


def library():
    symbols = output("nm", "-D", "--defined-only", next(rig.BUILD.glob("client/**/libdsd.so.0")))
    yield from (f"libdsd.so.0 {name}" for name in re.findall(r" T (dsd_\S+)", symbols))


def promises(tools, folder):
    lines = [*protocol(), *(f"config {key}" for key in rig.daemon_facts("config")),
             *service(tools), *metrics(tools, folder), *library(),
             *header(rig.SOURCE / "client/libdsd/dsd.h", folder),
             *header(rig.SOURCE / "proto/abi/dsd_abi.h", folder)]
    return sorted({*lines, *commands(tools)})


def kept(promise, current):
    """A verb's line of options is kept if it has only gained some."""
    words = promise.split()
    return promise in current or words[0] == "dsctl" and any(
        line.split()[:2] == words[:2] and set(words) <= set(line.split()) for line in current)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.umask(0o022)
        print(*promises(rig.Tools(pathlib.Path(name)), pathlib.Path(name)), sep="\n")
