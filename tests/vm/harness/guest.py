# SPDX-License-Identifier: MIT
"""A booted guest: its commands, its files and its kernel log."""

import contextlib
import itertools
import os
import re
import shlex
import signal
import struct
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from .host import libraries, which
from .kernel import Kernel
from .pmu import Pmu
from .qemu import TIMEOUT, GuestError, Op, Qemu

Command = str | Sequence[object]

# Every check on every cache but those of ACPI, whose interpreter would double the time of a boot.
SLUB_DEBUG = "slub_debug=FZPU;-,Acpi-*"
# Emulated NMIs are slow, for which the kernel would lower its limit on samples a second.
# It counts them between two ticks, which come late on a busy host, so the limit is out of reach.
MAX_SAMPLE_RATE = 100_000_000
PMU_ARGS = (f"sysctl.kernel.perf_event_max_sample_rate={MAX_SAMPLE_RATE} "
            "sysctl.kernel.perf_cpu_time_max_percent=0")

LOG_WARNING = 4
# A fault at any log level, even while booting.
LOG_FAULTS = r"\bBUG\b|\] WARNING:|Oops|Call Trace|unknown reason|unchecked MSR access"
# What test modules and a busy host cause in a healthy kernel.
LOG_HARMLESS = [r"loading out-of-tree module taints kernel", r"hrtimer: interrupt took",
                r"clocksource: Long readout", r"sched: (RT throttling|DL replenish)",
                r"workqueue: .* hogged CPU", r"NOHZ tick-stop error",
                r"nmi_check_duration: \d+ callbacks suppressed"]


@dataclass(frozen=True)
class Result:
    """How a command ended. A negative status is the signal that killed it."""

    status: int
    stdout: str
    stderr: str

    def __str__(self) -> str:
        return f"status {self.status}\nstdout: {self.stdout[-4000:]}\nstderr: {self.stderr[-4000:]}"


def is_one_program(script: str) -> bool:
    """Whether a shell command is a program with arguments and redirections, and nothing more."""
    bare = re.sub(r"""\\.|'[^']*'|"(\\.|[^"\\])*"|[<>]&""", "_", script.strip())
    return not re.search(r"[;&|\n]|^(\w+=|[({!]|(exec|exit|\.)\s)", bare)


class Job:
    """A command in the background, leading a process group of its own.

    `pid` is the program's, if the command is a single program or ends in `exec`; else the shell's.
    """

    def __init__(self, qemu: Qemu, script: str) -> None:
        self._qemu = qemu
        self._script = script
        self._result: Result | None = None
        reply = qemu.request(Op.SPAWN, payload=script.encode())
        self.pid, self._out, self._err = struct.unpack("<iii", reply)

    def _read(self, fd: int, offset: int = 0) -> bytes:
        return self._qemu.request(Op.READ, offset, payload=f"/proc/self/fd/{fd}".encode())

    def _output(self, fd: int) -> str:
        return self._read(fd).decode(errors="backslashreplace")

    def _status(self, timeout: float) -> int | None:
        try:
            reply = self._qemu.request(Op.WAIT, self.pid, int(timeout * 1000), seconds=timeout)
        except TimeoutError:
            return None
        return os.waitstatus_to_exitcode(int.from_bytes(reply, "little"))

    def follow(self, interval: float) -> Iterator[tuple[bytes, bytes, int | None]]:
        """In place of wait(): what is new on stdout and stderr, and with the last the status."""
        out = err = 0
        status = None
        while status is None:
            status = self._status(interval)
            news = self._read(self._out, out), self._read(self._err, err)
            out, err = out + len(news[0]), err + len(news[1])
            yield *news, status

    def stdout(self) -> str:
        """All that it has written so far."""
        return self._result.stdout if self._result else self._output(self._out)

    def stderr(self) -> str:
        return self._result.stderr if self._result else self._output(self._err)

    def poll(self, timeout: float = 0) -> Result | None:
        """Its result, or None if it still runs after the timeout."""
        if not self._result and (status := self._status(timeout)) is not None:
            self._result = Result(status, self.stdout(), self.stderr())
            self._qemu.request(Op.CLOSE, self._out, self._err)
        return self._result

    def wait(self, timeout: float = TIMEOUT) -> Result:
        """Its result. After the timeout, kill its process group and raise GuestError."""
        if result := self.poll(timeout):
            return result
        self.signal(signal.SIGKILL, group=True)
        result = self.poll(10)
        raise GuestError(f"`{self._script}` ran for over {timeout} s: {result or 'unkillable'}")

    def signal(self, number: int, group: bool = False) -> None:
        if not self._result:
            with contextlib.suppress(ProcessLookupError):
                self._qemu.request(Op.KILL, -self.pid if group else self.pid, number)

    def stop(self, number: int = 15, timeout: float = TIMEOUT) -> Result:
        """Send it a signal, SIGTERM by default, and wait."""
        self.signal(number)
        return self.wait(timeout)


class Guest:
    """The package's docstring explains the options. As a context manager, it checks the log."""

    def __init__(self, kernel: Kernel, *, programs: Sequence[str | Path] = (),
                 modules: Sequence[Path | Sequence[Path]] = (),
                 files: Mapping[str, Path | bytes | str] | None = None, args: str = "",
                 slub_debug: bool | None = None, cpu: str = "Skylake-Server",
                 cpus: int | None = None, memory: int = 1024, root: Path | None = None,
                 pmu: str | None = None, pmu_settings: Mapping[str, int] | None = None,
                 watchdog: bool = False) -> None:
        self.kernel = kernel
        self._allowed = list(LOG_HARMLESS)
        self._serial = itertools.count()
        self._pmu = Pmu(pmu, {"timed": watchdog, **(pmu_settings or {})}) if pmu else None
        if self._pmu:
            cpu = self._pmu.cpu
            args = " ".join([PMU_ARGS, "" if watchdog else "nmi_watchdog=0",
                             "" if "pti=on" in args else "mitigations=off", args])
        if not pmu if slub_debug is None else slub_debug:
            args = f"{SLUB_DEBUG} {args}"
        cpus = cpus or (3 if pmu == "arrowlake-h" else 2)  # one of each kind of core
        self._qemu = Qemu(kernel, args, cpu, cpus, memory, root, self._pmu)
        try:
            if root:
                self.run("systemctl is-system-running --wait", check=False)
            self._booted = len(self._log())
            self._checked = 0
            self._populate(programs, modules, files or {})
        except BaseException:
            self.close()
            raise

    def _populate(self, programs: Sequence[str | Path], modules: Sequence[Path | Sequence[Path]],
                  files: Mapping[str, Path | bytes | str]) -> None:
        for program in programs:
            self.install(program)
        for item in modules:
            for module in [item] if isinstance(item, Path) else item:
                self.put(module, f"/modules/{module.name}")
        for path, source in files.items():
            if isinstance(source, Path):
                self.put(source, path)
            else:
                self.write(path, source)

    @property
    def pmu(self) -> Pmu:
        if not self._pmu:
            raise GuestError("this guest was booted without `pmu`")
        return self._pmu

    def __enter__(self) -> "Guest":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._qemu.running:
                self.assert_clean_log()
                if self._pmu:
                    self._pmu.assert_no_breaches()
        finally:
            self.close()

    def close(self) -> None:
        """Kill QEMU without looking at the log."""
        self._qemu.close()
        if self._pmu:
            self._pmu.close()

    def _spawn(self, script: str, user: str, stdin: bytes | str | None) -> Job:
        if user != "root":
            script = (f"exec setpriv --reuid {user} --regid {user} --init-groups "
                      f"sh -c {shlex.quote(script)}")
        if stdin is not None:
            path = f"/tmp/.stdin-{next(self._serial)}"
            self.write(path, stdin)
            script = f"exec <{path}; rm {path}; {script}"
        return Job(self._qemu, script)

    @staticmethod
    def _script(command: Command) -> str:
        return command if isinstance(command, str) else "exec " + shlex.join(map(str, command))

    def start(self, command: Command, user: str = "root", stdin: bytes | str | None = None) -> Job:
        """Start a command in the background, in /tmp."""
        script = self._script(command)
        return self._spawn(f"exec {script.strip()}" if is_one_program(script) else script, user,
                           stdin)

    def run(self, command: Command, user: str = "root", stdin: bytes | str | None = None,
            timeout: float = TIMEOUT, check: bool = True) -> Result:
        """Run a command in /tmp. With `check`, any status but 0 raises GuestError."""
        result = self._spawn(self._script(command), user, stdin).wait(timeout)
        if check and result.status:
            raise GuestError(f"`{command}` failed with {result}")
        return result

    def wait_for(self, command: Command, user: str = "root", timeout: float = TIMEOUT) -> Result:
        """Repeat a command until it succeeds."""
        deadline = time.monotonic() + timeout
        while (result := self.run(command, user, timeout=timeout, check=False)).status:
            if time.monotonic() > deadline:
                raise GuestError(f"`{command}` still fails after {timeout} s, with {result}")
            time.sleep(0.1)
        return result

    def read(self, path: str) -> bytes:
        return self._qemu.request(Op.READ, payload=path.encode())

    def read_text(self, path: str) -> str:
        return self.read(path).decode()

    def get(self, path: str, host_path: Path) -> Path:
        host_path.write_bytes(self.read(path))
        return host_path

    def write(self, path: str, data: bytes | str, mode: int = 0o644) -> None:
        """Write a file as root, making its folders. Works on /proc and /sys; raises OSError."""
        data = data.encode() if isinstance(data, str) else data
        self._qemu.request(Op.WRITE, mode, payload=path.encode() + b"\0" + data)

    def put(self, host_path: Path, path: str) -> None:
        """Copy a file or a whole folder in, readable by all."""
        if host_path.is_dir():
            for child in host_path.iterdir():
                self.put(child, f"{path}/{child.name}")
        else:
            self.write(path, host_path.read_bytes(),
                       0o755 if host_path.stat().st_mode & 0o100 else 0o644)

    def install(self, program: str | Path) -> None:
        """Copy a host program to /usr/local/bin, with the libraries that the guest lacks."""
        host_path = which(program)
        self.put(host_path, f"/usr/local/bin/{host_path.name}")
        self.put_libraries(host_path)
        if host_path.name == "dsctl":
            self.put(host_path.with_name("libdsd-heap.so"), "/usr/local/bin/libdsd-heap.so")

    def put_libraries(self, host_path: Path) -> None:
        """Copy in the libraries that a host program needs and the guest lacks."""
        needed = libraries(host_path)
        missing = self.run(f"for f in {' '.join(needed)}; do [ -e $f ] || echo $f; done")
        for path in missing.stdout.split():
            self.put(needed[path], path)

    def _log(self) -> list[tuple[int, str]]:
        """The priority and the text of each line. Those of user space have priorities above 7."""
        lines = re.findall(r"^<(\d+)>(.*)$", self.run("dmesg -r -s 8388608").stdout, re.M)
        return [(int(priority), text) for priority, text in lines]

    def kernel_log(self) -> str:
        """What the kernel has logged since the guest came up."""
        return "".join(f"{text}\n" for _, text in self._log()[self._booted:])

    def allow_log(self, pattern: str) -> None:
        """Let assert_clean_log() pass over the lines that match a regular expression."""
        self._allowed.append(pattern)

    def assert_clean_log(self) -> None:
        """Fail on any warning or worse that the kernel has logged since the last check."""
        log = self._log()
        first, self._checked = self._checked, len(log)
        for index, (priority, text) in enumerate(log[first:], first):
            bad = (priority <= LOG_WARNING and index >= self._booted) or re.search(LOG_FAULTS, text)
            if bad and not any(re.search(pattern, text) for pattern in self._allowed):
                rest = "\n".join(text for _, text in log[index:index + 100])
                raise AssertionError(f"the log of {self.kernel.release} is not clean:\n{rest}")
