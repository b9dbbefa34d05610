# SPDX-License-Identifier: MIT
"""The libraries of another Debian release or architecture, unpacked for a compiler's --sysroot."""

import os
from pathlib import Path
from typing import Sequence

from .archive import Archive
from .host import cached, digest


def sysroot(suite: str, architecture: str, packages: Sequence[str]) -> Path:
    def fill(root: Path) -> None:
        Archive("deb", suite, architecture=architecture).unpack(root, packages)
        for link in [path for path in root.rglob("*") if path.is_symlink()]:
            if (target := os.readlink(link)).startswith("/"):
                link.unlink()
                link.symlink_to(f"{root}{target}")

    return cached(f"sysroot-{digest(suite, architecture, packages)}", fill)
