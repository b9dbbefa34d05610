# SPDX-License-Identifier: MIT
"""The lint for the source's shape finds each kind of planted fault."""
import subprocess
import sys

import pytest

import rig

CLEAN = {
    "proto/base/a.h": "",
    "proto/filter/a.h": '#include "base/a.h"\n',
    "proto/spec/a.h": "",
    "daemon/core/a.h": '#include "filter/a.h"\nstruct one { int x; };\n',
    "daemon/session/a.h": '#include "core/a.h"\n#include "session/b.h"\n',
    "daemon/session/b.h": "",
    "daemon/session/private.h": "",
    "daemon/main.c": '#include "session/a.h"\nstruct daemon *daemon;\n',
    "client/ui/a.h": "struct one { int y; };\n",
}


def lint(folder, changes):
    for name, text in {**CLEAN, **changes}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return subprocess.run([sys.executable, rig.SOURCE / "tools/layers.py"], cwd=folder,
                          capture_output=True, text=True)


def test_a_tree_in_order_passes(tmp_path):
    run = lint(tmp_path, {})
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


@pytest.mark.parametrize("name, text, finding", [
    ("daemon/core/b.c", '#include "session/b.h"', "against the order"),
    ("proto/spec/a.h", '#include "filter/a.h"', "against the order"),
    ("proto/base/a.h", '#include "../spec/a.h"', "against the order"),
    ("client/ui/b.c", '#include "../../daemon/core/a.h"', "another program"),
    ("client/new/a.c", "", "has no place in the order"),
    ("daemon/rpc/a.c", '#include "session/private.h"', "for daemon/session alone"),
    ("daemon/rpc/a.c", "struct daemon *daemon;", "may see struct daemon"),
    ("daemon/session/b.c", '#include "session/a.h"', "include each other"),
    ("proto/base/a.h", "struct one { int z; };", "struct one has several meanings"),
])
def test_a_fault_is_found(tmp_path, name, text, finding):
    run = lint(tmp_path, {name: text + "\n"})
    assert run.returncode == 1 and finding in run.stdout, run.stdout + run.stderr


def test_every_file_of_tests_is_run():
    def is_listed(path):
        lists = "".join((folder / "meson.build").read_text()
                        for folder in (path.parent, rig.SOURCE / "tests/emulator"))
        return path.name in lists or f"'{path.stem.removeprefix('test_')}'" in lists

    files = [*rig.SOURCE.glob("tests/**/test_*.py"), *rig.SOURCE.glob("tests/**/test_*.c")]
    assert len(files) > 100
    assert [path.name for path in files if not is_listed(path)] == []
