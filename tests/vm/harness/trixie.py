# SPDX-License-Identifier: MIT
"""Debian 13, whose backports have the newest kernel and whose compiler built it."""

import shlex
from pathlib import Path

from .archive import Archive

BACKPORTS = "trixie-backports"


def archive() -> Archive:
    return Archive("deb", "trixie", BACKPORTS)


def make_runnable(root: Path, *folders: Path) -> None:
    """Have each program in the folders use the C library in `root`. That needs no chroot."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader = shlex.join([f"{libraries}/ld-linux-x86-64.so.2", "--library-path", str(libraries)])
    for path in [path for folder in folders for path in folder.rglob("*")]:
        if path.is_symlink() or not path.is_file():
            continue
        with open(path, "rb") as file:
            start = file.read(4096)
        if start.startswith(b"\x7fELF") and b"/ld-linux-x86-64.so" in start:
            real = shlex.quote(str(path.rename(f"{path}.elf")))
            path.write_text(f'#!/bin/sh\nexec {loader} --argv0 "$0" {real} "$@"\n')
            path.chmod(0o755)
