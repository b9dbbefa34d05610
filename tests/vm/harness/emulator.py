# SPDX-License-Identifier: MIT
"""QEMU with the hooks of tests/emulator/qemu, built once from Debian's source package."""

import os
import re
import shutil
import sys
from pathlib import Path

from .archive import Archive
from .host import SOURCE, Unavailable, cached, digest, output

FOLDER = SOURCE / "tests/emulator"
PROGRAM = "qemu-system-x86_64"
DEVICES = ["I440FX", "VIRTIO_PCI", "VIRTIO_SERIAL", "NVME_PCI"]
CONFIGURE = """
    --target-list=x86_64-softmmu --without-default-features --without-default-devices --enable-tcg
    --enable-fdt=system --with-git-submodules=ignore --disable-install-blobs --disable-debug-info
    --disable-werror --disable-qom-cast-debug --disable-stack-protector --with-devices-x86_64=dsd
    --firmwarepath=/usr/share/qemu:/usr/share/seabios
""".split()
# The rest of QEMU hardly runs, and compiles in half the time without optimisation.
OPTIMISED = r"accel/tcg|tcg|target/i386/tcg|target/i386/helper|fpu|softmmu/(phys|mem|cpu)|" \
            r"hw/intc|hw/core/cpu|cpu|util/(qht|qemu-thread|qemu-timer|bitops|bitmap|rcu|buffer)"


def insert(source: str, how: str, name: str, text: str) -> str:
    """QEMU's source with one line more. qemu/places explains the arguments."""
    if how == "append":
        return f"{source}{text}\n"
    head = rf"^\w[^\n;]*\b{name}\([^;{{]*\)\s*\{{\n"
    pattern = {"before": rf"(?={head})", "start": head, "end": rf"{head}(?s:.*?)(?=^\}})",
               "after": rf"\b{name};\n"}[how]
    found = list(re.finditer(pattern, source, re.M))
    if len(found) != 1:
        raise Unavailable(f"QEMU's source has {name} {len(found)} times, not once; "
                          f"adapt {FOLDER}/qemu/places")
    return f"{source[:found[0].end()]}{text}\n{source[found[0].end():]}"


def add_hooks(tree: Path) -> None:
    shutil.copytree(FOLDER / "qemu", tree / "hooks")
    shutil.copy(FOLDER / "hooks.h", tree / "hooks")
    for line in (FOLDER / "qemu/places").read_text().splitlines():
        if line and not line.startswith("#"):
            file, how, name, text = line.split(maxsplit=3)
            (tree / file).write_text(insert((tree / file).read_text(), how, name, text))
    (tree / "configs/devices/x86_64-softmmu/dsd.mak").write_text(
        "".join(f"CONFIG_{device}=y\n" for device in DEVICES))


def configure(tree: Path) -> None:
    output(tree / "configure", *CONFIGURE, cwd=tree)
    rules = tree / "build/build.ninja"
    others = rf"(: c_COMPILER (?!\.\./(?:{OPTIMISED})).*\n(?: .*\n)*? ARGS = .*) -O2 "
    rules.write_text(re.sub(others, r"\1 -O0 ", rules.read_text()))


def hooked_qemu() -> Path:
    """The program. The first call takes minutes."""
    def fill(folder: Path) -> None:
        print("dev: building QEMU with the hooks for the emulated PMU; this takes a few minutes, "
              "once", file=sys.stderr)
        work = folder / "source"
        work.mkdir()
        Archive("deb-src", "bookworm").run("apt-get", "source", "qemu", cwd=work)
        tree = next(work.glob("qemu-*/"))
        add_hooks(tree)
        configure(tree)
        output("ninja", "-C", "build", f"-j{len(os.sched_getaffinity(0))}", PROGRAM, cwd=tree)
        shutil.move(tree / "build" / PROGRAM, folder)
        shutil.rmtree(work)

    files = [FOLDER / "hooks.h", *sorted((FOLDER / "qemu").iterdir())]
    key = digest([file.read_bytes() for file in files], DEVICES, CONFIGURE, OPTIMISED)
    return cached(f"qemu-{key}", fill) / PROGRAM


def plugin() -> Path:
    """The PMU. It is optimised as a whole, which meson's build with its sanitizers would not be."""
    def fill(folder: Path) -> None:
        output("cc", "-O3", "-g", "-flto", "-fPIC", "-shared", "-fvisibility=hidden",
               "-D_GNU_SOURCE", *sorted(FOLDER.glob("*.c")), "-o", folder / "pmu.so")

    key = digest([file.read_bytes() for file in sorted(FOLDER.glob("*.[ch]"))])
    return cached(f"pmu-{key}", fill) / "pmu.so"
