# SPDX-License-Identifier: MIT
"""Parts of Debian's archive that the host's apt does not list, from the mirror that it uses."""

import os
import time
from pathlib import Path

from .host import Unavailable, cached, digest, output

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
APT_LISTS = Path("/var/lib/apt/lists")


def mirror() -> str:
    """The address from which the host gets Debian 12 itself."""
    found = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                   "Codename: bookworm", "Identifier: Packages").split()
    if not found:
        raise Unavailable("apt has no package list of Debian 12; run `apt-get update`")
    return found[0]


def host_lists() -> list[tuple[str, float]]:
    """Something that changes with each `apt-get update` that brings news."""
    return [(path.name, path.stat().st_mtime) for path in sorted(APT_LISTS.glob("*_Packages*"))]


class Archive:
    """apt with lists of its own, in the cache. It needs no root and installs nothing."""

    def __init__(self, kind: str, *suites: str) -> None:
        def fill(folder: Path) -> None:
            self.folder = folder
            for name in ("lists/partial", "cache/archives/partial"):
                (folder / name).mkdir(parents=True)
            (folder / "sources.list").write_text("".join(
                f"{kind} [signed-by={KEYRING}] {mirror()} {suite} main\n" for suite in suites))
            self.run("apt-get", "update", "--error-on=any")

        # Debian drops a package from the archive when the next version comes.
        key = digest(kind, suites, host_lists(), time.time() // 86400)
        self.folder = cached(f"lists-{key}", fill)

    def run(self, program: str, *arguments: str, cwd: Path | None = None) -> str:
        settings = {"Dir::Etc::SourceList": self.folder / "sources.list",
                    "Dir::Etc::SourceParts": os.devnull, "Dir::State::status": os.devnull,
                    "Dir::State::Lists": self.folder / "lists", "Acquire::Languages": "none",
                    "Dir::Cache": self.folder / "cache", "APT::Sandbox::User": "root",
                    "Dir::Cache::pkgcache": "pkgcache.bin", "Acquire::Retries": 3,
                    "Dir::Etc::Preferences": os.devnull, "Debug::NoLocking": "true"}
        return output(program, *(f"-o{name}={value}" for name, value in settings.items()),
                      *arguments, cwd=cwd)
