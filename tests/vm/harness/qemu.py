# SPDX-License-Identifier: MIT
"""One QEMU process, and the requests to the agent inside it. agent.c defines the protocol."""

import enum
import os
import re
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

from .emulator import hooked_qemu
from .host import which
from .initramfs import initramfs
from .kernel import Kernel
from .pmu import Pmu

# In seconds, for anything in a guest. It is long, since a busy host slows a guest tenfold.
TIMEOUT = 300

# A busy host stalls the emulated CPUs, which the kernel must not take for broken timers or a hang.
KERNEL_ARGS = ("console=ttyS0 loglevel=5 log_buf_len=4M panic=-1 oops=panic no_timer_check "
               "tsc=reliable cryptomgr.notests rcupdate.rcu_cpu_stall_timeout=120")


class GuestError(Exception):
    """The guest died or hung, or a command in it failed or ran out of time."""


class Op(enum.IntEnum):
    SPAWN = 0
    WAIT = 1
    KILL = 2
    READ = 3
    WRITE = 4
    CLOSE = 5


def excerpt(console: str) -> str:
    """The start of the first oops, which tells most, and the end."""
    console = re.sub(r".*TCG doesn't support requested feature.*\n", "", console)
    oops = re.search(r"^.*(BUG: (?!soft lockup)|Oops|: \w{4} \[#1\])", console, re.M)
    if oops and oops.start() < len(console) - 12000:
        return f"{console[oops.start():][:6000]}\n...\n{console[-6000:]}"
    return console[-12000:]


def tsc_khz() -> int:
    """The rate of the host's TSC, which the guest sees too. BogoMIPS is twice that in MHz.

    On a busy host the guest's own measurement can be wrong tenfold, and all its timeouts with it.
    """
    return round(float(Path("/proc/cpuinfo").read_text().split("bogomips")[1].split()[1]) * 500)


class Qemu:
    """Always in software emulation, so that every host shows the guest the same CPU.

    The CPUs take turns on one host thread. With a thread each, QEMU 7.2 runs stale code while the
    kernel patches itself, as it does when the first perf event opens, and the guest crashes.
    """

    def __init__(self, kernel: Kernel, args: str, cpu: str, cpus: int, memory: int,
                 root: Path | None, pmu: Pmu | None) -> None:
        argv: list[str | Path] = [
            which("setpriv"), "--pdeathsig", "KILL", hooked_qemu(),
            "-accel", "tcg,thread=single", "-cpu", cpu, "-smp", str(cpus), "-m", str(memory),
            "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
            "-kernel", kernel.image]
        if root:
            argv += ["-drive", f"file={root},if=none,id=root,format=raw,snapshot=on",
                     "-device", "nvme,drive=root,serial=root"]
            args = f"VM_ROOT=/dev/nvme0n1 nopti {args}"

        with tempfile.TemporaryFile() as archive:
            archive.write(initramfs(kernel))
            archive.flush()
            self._console = tempfile.TemporaryFile()
            self._port, theirs = socket.socketpair()
            with theirs:
                self._process = subprocess.Popen(
                    [*argv, "-append", f"{KERNEL_ARGS} tsc_early_khz={tsc_khz()} {args}",
                     "-initrd", f"/proc/self/fd/{archive.fileno()}",
                     "-chardev", f"socket,id=agent,fd={theirs.fileno()}",
                     "-device", "virtio-serial-pci,max_ports=2",
                     "-device", "virtserialport,chardev=agent"],
                    start_new_session=True,
                    stdin=subprocess.DEVNULL, stdout=self._console, stderr=self._console,
                    pass_fds=[archive.fileno(), theirs.fileno(), *(pmu.fds if pmu else [])],
                    env={**os.environ, **(pmu.environment if pmu else {})})
        if pmu:
            pmu.started()
        self._exchange(b"", TIMEOUT)

    @property
    def running(self) -> bool:
        return not self._console.closed

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._port.close()
        self._console.close()

    def request(self, op: Op, a: int = 0, b: int = 0, payload: bytes = b"",
                seconds: float = 0) -> bytes:
        """Return the reply to a request that may take `seconds`, or raise its errno as OSError."""
        if not self.running:
            raise GuestError("the guest is no longer running")
        data, status = self._exchange(struct.pack("<iiiI", op, a, b, len(payload)) + payload,
                                      seconds + TIMEOUT)
        if status:
            raise OSError(-status, os.strerror(-status), os.fsdecode(payload.partition(b"\0")[0]))
        return data

    def _exchange(self, request: bytes, seconds: float) -> tuple[bytes, int]:
        """An exchange that is cut short leaves the two sides out of step, so it ends the guest."""
        chunks = []
        try:
            self._port.settimeout(seconds)
            if request:
                self._port.sendall(request)
            while (size := int.from_bytes(self._receive(4), "little", signed=True)) > 0:
                chunks.append(self._receive(size))
        except OSError as error:
            console = Path(f"/proc/self/fd/{self._console.fileno()}").read_text(errors="replace")
            self.close()
            what = f"was silent for {seconds:.0f} s" if isinstance(error, TimeoutError) else "died"
            raise GuestError(f"the guest {what}; its console says:\n{excerpt(console)}") from None
        except BaseException:
            self.close()
            raise
        return b"".join(chunks), size

    def _receive(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self._port.recv(size - len(data))):
                raise ConnectionResetError
            data += chunk
        return data
