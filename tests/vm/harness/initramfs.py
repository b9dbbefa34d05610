# SPDX-License-Identifier: MIT
"""The initramfs that every guest starts from: busybox, dash, the agent and the init script."""

import stat
from pathlib import Path

from .host import HERE, cached, digest, libraries, output, which
from .kernel import Kernel

FOLDERS = ["dev", "etc", "proc", "root", "run", "sys", "tmp", "var", "virtio", "usr", "usr/bin",
           "usr/sbin", "usr/lib", "usr/lib/x86_64-linux-gnu", "usr/lib64"]
LOADER = "lib64/ld-linux-x86-64.so.2"

# The agent's port needs these, in this order, where they are not built in.
VIRTIO = ["virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci",
          "virtio_console"]


def agent() -> Path:
    source = HERE / "agent.c"

    def fill(folder: Path) -> None:
        output("cc", "-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE", "-static", "-s", source,
               "-o", folder / "agent")

    return cached(f"agent-{digest(source.read_bytes())}", fill) / "agent"


def cpio_entry(name: str, mode: int, data: bytes = b"") -> bytes:
    """One member of an archive in the "newc" format, owned by root."""
    fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    header = ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode()
    return header + bytes(-len(header) % 4) + data + bytes(-len(data) % 4)


def initramfs(kernel: Kernel) -> bytes:
    files = {"init": HERE / "init.sh", "etc/vm-agent.service": HERE / "vm-agent.service",
             "usr/sbin/vm-agent": agent(), f"usr/{LOADER}": Path("/", LOADER)}
    # Busybox's own shell would prefer its applets to the programs that a test installs.
    for name, program in (("busybox", "busybox"), ("sh", "dash"), ("setpriv", "setpriv")):
        files[f"usr/bin/{name}"] = which(program)
        files.update({path[1:]: host for path, host in libraries(which(program)).items()})

    entries = [cpio_entry(name, stat.S_IFDIR | 0o755) for name in FOLDERS]
    entries += [cpio_entry(name, stat.S_IFLNK | 0o777, f"usr/{name}".encode())
                for name in ("bin", "sbin", "lib", "lib64")]
    entries += [cpio_entry(name, stat.S_IFREG | 0o755, host.read_bytes())
                for name, host in files.items()]
    entries += [cpio_entry(f"virtio/{order}.ko", stat.S_IFREG | 0o644, module)
                for order, name in enumerate(VIRTIO) if (module := kernel.module(name))]
    return b"".join(entries) + cpio_entry("TRAILER!!!", 0)
