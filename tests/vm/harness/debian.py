# SPDX-License-Identifier: MIT
"""Disk images of Debian 12 with systemd, made from the host's own Debian mirrors."""

import re
from pathlib import Path
from typing import Sequence

from .host import Unavailable, cached, digest, output, which

BASE_PACKAGES = ["systemd", "udev", "kmod"]
FREE_BYTES = 2 << 30

# Periodic jobs and login prompts would only take emulated time from the test.
MASKED_UNITS = ["getty.target", "timers.target", "e2scrub_reap.service"]


def apt_sources() -> list[str]:
    lines = output("apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main",
                   "Origin: Debian", "Identifier: Packages").splitlines()
    if not lines:
        raise Unavailable("apt has no Debian package lists; run `apt-get update`")
    return sorted(set(lines))


def apt_options() -> list[str]:
    """The host's proxy and validity settings, which mmdebstrap would not read."""
    config = output("apt-config", "dump")
    options = re.findall(r"(?im)^Acquire::(?:Check-|https?::Proxy).*$", config)
    return [f"--aptopt={option}" for option in [*options, 'APT::Sandbox::User "root"']]


def debian_root(packages: Sequence[str] = ()) -> Path:
    """An image with these packages beside the essential ones. Each new set takes a minute or so."""
    include = ",".join(sorted({*BASE_PACKAGES, *packages}))

    def fill(folder: Path) -> None:
        archive = folder / "root.tar"
        masks = " ".join(MASKED_UNITS)
        output("mmdebstrap", "--variant=essential", f"--include={include}", *apt_options(),
               f'--customize-hook=chroot "$1" systemctl mask {masks}',
               "--customize-hook=: >$1/etc/machine-id", "bookworm", archive, *apt_sources())
        kibibytes = (archive.stat().st_size * 3 // 2 + FREE_BYTES) // 1024
        # The owners of the files must survive from tar to mke2fs, also without root.
        output("fakeroot", "sh", "-ec", "mkdir root; tar -C root --numeric-owner -xf root.tar; "
               f"{which('mke2fs')} -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -d root "
               f"root.img {kibibytes}k; rm -rf root root.tar", cwd=folder)

    return cached(f"debian-{digest(include, Path(__file__).read_bytes())}", fill) / "root.img"
