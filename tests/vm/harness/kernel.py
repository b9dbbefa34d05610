# SPDX-License-Identifier: MIT
"""Debian's cloud kernels, unpacked rather than installed, and modules built against them."""

import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Sequence

from . import trixie
from .archive import Archive, host_lists, host_suite
from .host import SOURCE, Unavailable, cached, digest, output, which

META_PACKAGES = {"6.1": "cloud-amd64", "6.12": "6.12-cloud-amd64", "newest": "cloud-amd64",
                 "rt": "6.12-rt-amd64"}
KERNELS = tuple(META_PACKAGES)
# Those on which a test runs unless it says otherwise, and whose headers the Debian image has.
SERIES = ("6.1", "6.12")

# Replace the second string with the third in the first, a path from the top of the checkout.
Edit = tuple[str, str, str]


class BuildError(Exception):
    """A module did not build, or not without warnings."""


def chosen_series() -> Sequence[str]:
    """The series that $DSD_KERNELS names, or else all."""
    return os.environ.get("DSD_KERNELS", "").replace(",", " ").split() or SERIES


def archive_of(series: str) -> Archive | None:
    """Where a series comes from, unless that is the host's own apt."""
    if series == "newest":
        return trixie.archive()
    return None if host_suite() == "bookworm" else Archive("deb", "bookworm", "bookworm-security")


def apt(series: str, program: str, *arguments: str, cwd: Path | None = None) -> str:
    if series == "newest":
        arguments = ("-t", trixie.BACKPORTS, *arguments)
    archive = archive_of(series)
    if archive:
        return archive.run(program, *arguments, cwd=cwd)
    return output(program, *arguments, cwd=cwd)


def depends(series: str, packages: Sequence[str], pattern: str) -> list[str]:
    found = re.findall(rf"Depends: ({pattern})$", apt(series, "apt-cache", "depends", *packages),
                       re.M)
    if not found:
        raise Unavailable(f"apt does not know {packages[0]}; this needs Debian with its "
                          "security archive, after `apt-get update`")
    return found


def current_release(series: str) -> str:
    """Asking apt takes seconds, so the answer is kept until its lists change."""
    def fill(folder: Path) -> None:
        meta = f"linux-headers-{META_PACKAGES[series]}"
        headers = depends(series, [meta], r"linux-headers-\S+")[0]
        (folder / "release").write_text(headers.removeprefix("linux-headers-"))

    archive = archive_of(series)
    lists = archive.folder if archive else host_lists()
    return (cached(f"release-{digest(series, lists)}", fill) / "release").read_text()


def module_sources(folder: Path) -> dict[str, bytes]:
    """A module's own files, and the headers that it may include from elsewhere in the checkout."""
    paths = [path for pattern in ("*.[chS]", "*.sh", "Kbuild", "Makefile")
             for path in folder.rglob(pattern) if not path.name.endswith(".mod.c")]
    paths += [*SOURCE.glob("kmod/**/*.h"), *SOURCE.glob("proto/abi/*.h")]
    return {str(path.relative_to(SOURCE)): path.read_bytes() for path in sorted(paths)}


class Kernel:
    """The current kernel of one series. The first use of a release downloads it."""

    def __init__(self, series: str) -> None:
        if series not in KERNELS:
            raise ValueError(f"no kernel {series!r}: choose from {', '.join(KERNELS)}")
        self.series = series
        self.release = current_release(series)
        self.root = cached(f"linux-{self.release}", self._fetch)
        self.image = next(path for path in (self.root / f"boot/vmlinuz-{self.release}",
                                            self.root / f"lib/modules/{self.release}/vmlinuz")
                          if path.is_file())
        self.headers = self.root / f"usr/src/linux-headers-{self.release}"
        self.debs = sorted(self.root.glob("*.deb"))

    def _fetch(self, root: Path) -> None:
        packages = [f"linux-headers-{self.release}", f"linux-image-{self.release}"]
        parts = r"linux-(?:headers-\S+-common\S*|(?:kbuild|base|binary|modules)-\d\S+)"
        apt(self.series, "apt-get", "download", *packages,
            *set(depends(self.series, packages, parts)), cwd=root)
        for deb in root.glob("*.deb"):
            output("dpkg", "-x", deb, root)
        if not (root / "lib").exists():
            (root / "lib").symlink_to("usr/lib")
        makefile = root / "usr/src" / packages[0] / "Makefile"
        makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))
        if self.series == "newest":
            compiler = depends(self.series, packages[:1], r"gcc-\S+")
            trixie.archive().unpack(root / "toolchain", [*compiler, "libelf1t64", "libssl3t64"])
            trixie.make_runnable(root / "toolchain", root / "toolchain/usr/bin",
                                 root / "toolchain/usr/libexec", *root.glob("usr/lib/*-kbuild-*"))

    def module(self, name: str) -> bytes | None:
        """One of the kernel's own modules, such as "kvm", unless it is built in."""
        for path in (self.root / f"lib/modules/{self.release}/kernel").rglob(f"{name}.ko*"):
            return lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        return None

    @property
    def path(self) -> str:
        """The PATH on which make finds the compiler for this kernel's modules."""
        return f"{self.root}/toolchain/usr/bin:/usr/bin:/bin:/usr/sbin:/sbin"

    def build(self, folder: str | Path, make: Sequence[str] = (),
              edits: Sequence[Edit] = ()) -> list[Path]:
        """Build a copy of a folder of the checkout, and return its .ko files.

        `make` holds more arguments for make. `edits` are applied to the copy, so that a test can
        plant a fault; the old text of each must occur exactly once.
        """
        relative = (SOURCE / folder).relative_to(SOURCE)
        sources = module_sources(SOURCE / relative)
        for path, old, new in edits:
            if (count := sources[path].count(old.encode())) != 1:
                raise BuildError(f"{path} has {old!r} {count} times, not once")
            sources[path] = sources[path].replace(old.encode(), new.encode())

        def fill(result: Path) -> None:
            with tempfile.TemporaryDirectory(prefix="dsd-module-") as copy:
                for path, data in sources.items():
                    Path(copy, path).parent.mkdir(parents=True, exist_ok=True)
                    Path(copy, path).write_bytes(data)
                self._make(Path(copy), relative, make)
                for module in Path(copy).rglob("*.ko"):
                    shutil.copy(module, result)

        key = digest(self.release, str(relative), list(make), sources)
        return sorted(cached(f"module-{key}", fill).glob("*.ko"))

    def _make(self, top: Path, folder: Path, arguments: Sequence[str]) -> None:
        # BTF is left out since nothing here reads it, and making it takes longer than compiling.
        # Debian 12's sparse cannot read the newest headers.
        check = [] if self.series == "newest" else ["C=1", f"CHECK={which('sparse')}"]
        done = subprocess.run(
            [which("make"), "-s", "-j2", "-C", self.headers, f"M={top / folder}", "W=1", *check,
             "CONFIG_DEBUG_INFO_BTF_MODULES=", *arguments, "modules"],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            env={"PATH": self.path}, timeout=1200)
        log = done.stdout.replace(f"{top}/", "")
        # Debian updates its compiler and its kernels on different days.
        if done.returncode or re.search(r"(?i)\b(warning|error):(?! .* differs from the one)", log):
            raise BuildError(f"{folder} does not build cleanly for {self.release}:\n{log}")
