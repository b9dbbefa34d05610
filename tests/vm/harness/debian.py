# SPDX-License-Identifier: MIT
"""Disk images of the host's release of Debian with systemd, made from the host's own mirrors."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Sequence

from .archive import host_suite
from .host import Unavailable, cached, digest, output, which
from .kernel import SERIES, Kernel
from .qemu import GuestError

# Guests have no network, so the image holds all that dsd's packages depend on.
BASE_PACKAGES = """
    systemd udev dbus kmod procps adduser dkms gcc gcc-12 make pahole curl jq socat
    libcap2 libdebuginfod1 libdw1 libelf1 libevent-2.1-7 libevent-core-2.1-7 libevent-extra-2.1-7
    libdeflate0 libjson-c5 libncursesw6 libpfm4 libprotobuf-c1 libzstd1 zlib1g
""".split() + ["libzydis4.0" if host_suite() == "bookworm" else "libzydis4.1"]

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


def unpack_headers(kernel: Kernel) -> str:
    """Commands that give root/ what DKMS needs of a kernel: installing it would take minutes."""
    debs = [shlex.quote(str(deb)) for deb in kernel.debs if not deb.name.startswith("linux-image")]
    source, modules = shlex.quote(str(kernel.root)), f"lib/modules/{kernel.release}"
    return "".join(f"dpkg --fsys-tarfile {deb} | tar -C root --keep-directory-symlink -x\n"
                   for deb in debs) + f"""
        cp {source}/{modules}/modules.* root/{modules}/
        cp {source}/boot/config-* {source}/boot/System.map-* root/boot/
        {which("depmod")} -b root {kernel.release}
    """


def pack_image() -> str:
    """Commands that turn root/ into root.img."""
    return f"""
        {which("mke2fs")} -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -d root root.img 4G
        rm -rf root
    """


def debian_root(packages: Sequence[str] = ()) -> Path:
    """An image with these packages beside BASE_PACKAGES. Each new set takes a minute or more."""
    include = ",".join(sorted({*BASE_PACKAGES, *packages}))
    kernels = [Kernel(series) for series in SERIES]

    def fill(folder: Path) -> None:
        masks = " ".join(MASKED_UNITS)
        output("mmdebstrap", "--variant=essential", f"--include={include}", *apt_options(),
               "--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/locale/*",
               f'--customize-hook=chroot "$1" systemctl mask {masks}',
               "--customize-hook=: >$1/etc/machine-id", host_suite(), folder / "root.tar",
               *apt_sources())
        # The owners of the files must survive from tar to mke2fs, also without root.
        output(*(["fakeroot"] if os.geteuid() else []), "sh", "-ec", f"""
            mkdir root
            tar -C root --numeric-owner -xf root.tar
            {"".join(map(unpack_headers, kernels))}
            tar -C root --numeric-owner -cf root.tar .
            {pack_image()}""", cwd=folder)

    key = digest(include, [kernel.release for kernel in kernels], Path(__file__).read_bytes())
    return cached(f"debian-{key}", fill) / "root.img"


def derived_root(folder: Path, script: str, files: Sequence[Path] = ()) -> Path:
    """A copy of debian_root() in `folder`, after a script has run in it as root, beside `files`.

    The script runs in a chroot at the host's speed, so it is the place for work such as compiling.
    It has no systemd and no network, and `uname -r` names the host's kernel.
    """
    if os.geteuid():
        raise Unavailable("changing the Debian image needs root")
    archive = debian_root().with_name("root.tar")
    root = folder / "root"
    root.mkdir()
    output("tar", "-C", root, "--numeric-owner", "-xf", archive)
    for file in files:
        shutil.copy(file, root / "tmp")
    # The mount and all that the script leaves running end with the namespaces.
    done = subprocess.run(
        [which("unshare"), "--net", "--pid", "--kill-child", "--mount-proc", f"--root={root}",
         "--wd=/tmp", "sh", "-ec", script],
        env={"PATH": "/usr/bin:/usr/sbin", "DEBIAN_FRONTEND": "noninteractive"}, timeout=1200,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        shutil.rmtree(root)
        if done.stdout.startswith("unshare:"):
            raise Unavailable(f"changing the Debian image needs namespaces: {done.stdout.strip()}")
        raise GuestError(f"`{script}` failed with status {done.returncode}:\n{done.stdout[-8000:]}")
    output("sh", "-ec", pack_image(), cwd=folder)
    return folder / "root.img"
