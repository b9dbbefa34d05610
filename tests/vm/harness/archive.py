# SPDX-License-Identifier: MIT
"""Parts of Debian's archive that the host's apt does not list, from the mirror that it uses."""

import os
import platform
import time
from pathlib import Path
from typing import Sequence

from .host import Unavailable, cached, digest, output

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
APT_LISTS = Path("/var/lib/apt/lists")


def host_suite() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def mirror(suite: str) -> str:
    """The address from which the host gets Debian itself, or its security updates."""
    label = "Debian-Security" if suite.endswith("-security") else "Debian"
    found = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                   f"Label: {label}", "Identifier: Packages").split()
    if not found:
        raise Unavailable(f"apt has no package list of {label}; guests need a Debian 12 or 13 "
                          "that has one, after `apt-get update`")
    return found[0]


def host_lists() -> list[tuple[str, float]]:
    """Something that changes with each `apt-get update` that brings news."""
    return [(path.name, path.stat().st_mtime) for path in sorted(APT_LISTS.glob("*_Packages*"))]


class Archive:
    """apt with lists of its own, in the cache. It needs no root and installs nothing."""

    def __init__(self, kind: str, *suites: str, architecture: str = "amd64") -> None:
        self.architecture = architecture

        def fill(folder: Path) -> None:
            self.folder = folder
            for name in ("lists/partial", "cache/archives/partial"):
                (folder / name).mkdir(parents=True)
            (folder / "sources.list").write_text("".join(
                f"{kind} [signed-by={KEYRING}] {mirror(suite)} {suite} main\n" for suite in suites))
            self.run("apt-get", "update", "--error-on=any")

        # Debian drops a package from the archive when the next version comes.
        key = digest(kind, suites, architecture, host_lists(), time.time() // 86400)
        self.folder = cached(f"lists-{key}", fill)

    def run(self, program: str, *arguments: str, cwd: Path | None = None) -> str:
        settings = {"Dir::Etc::SourceList": self.folder / "sources.list",
                    "Dir::Etc::SourceParts": os.devnull, "Dir::State::status": os.devnull,
                    "Dir::State::Lists": self.folder / "lists", "Acquire::Languages": "none",
                    "Dir::Cache": self.folder / "cache", "APT::Sandbox::User": "root",
                    "Dir::Cache::pkgcache": "pkgcache.bin", "Acquire::Retries": 3,
                    "Dir::Etc::Preferences": os.devnull, "Debug::NoLocking": "true",
                    "APT::Architecture": self.architecture, "APT::Architectures": self.architecture}
        return output(program, *(f"-o{name}={value}" for name, value in settings.items()),
                      *arguments, cwd=cwd)

    def unpack(self, root: Path, packages: Sequence[str]) -> None:
        """Unpack packages and all that they depend on."""
        (root / "partial").mkdir(parents=True)
        self.run("apt-get", "install", "-y", "--download-only", "--no-install-recommends",
                 f"-oDir::Cache::Archives={root}", *packages)
        for deb in root.glob("*.deb"):
            output("dpkg", "-x", deb, root)
            deb.unlink()
