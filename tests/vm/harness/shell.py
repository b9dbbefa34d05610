# SPDX-License-Identifier: MIT
"""Boot the emulated PMU with dsd running, and run a command or a shell as an ordinary user."""

import argparse
import contextlib
import os
import shlex
import shutil
import select
import signal
import sys
import termios
import tty
from pathlib import Path
from typing import Iterator

from .guest import Guest, Job
from .host import BUILD, SOURCE
from .kernel import KERNELS, Kernel
from .pmu import PROFILES
from .qemu import GuestError

USER = "carol"
HOME = "/home/carol"
KEYS = "/run/keys"


def existing(text: str) -> Path:
    path = Path(text)
    if not os.access(path, os.R_OK):
        raise argparse.ArgumentTypeError(f"cannot read {text}")
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cpu", choices=PROFILES, default="icelake", metavar="NAME",
                        help=f"one of {', '.join(PROFILES)}; icelake by default")
    parser.add_argument("--kernel", choices=("6.1", "6.12", "newest"),
                        help="6.12 by default, or newest for a CPU that needs it")
    parser.add_argument("--kmod", action="store_true", help="build dsd's module and load it")
    parser.add_argument("--copy", action="append", default=[], type=existing, metavar="FILE",
                        help="copy a file or folder in; a program brings its libraries")
    parser.add_argument("command", nargs="?", metavar="'SHELL COMMAND'",
                        help="what to run; without it, a shell")


def check_arguments(parser: argparse.ArgumentParser, options: argparse.Namespace,
                    unknown: list[str]) -> None:
    if unknown:
        parser.error(f"what is {unknown[0]!r}? A command goes in quotes, as one argument")
    oldest = PROFILES[options.cpu]
    if not options.kernel:
        options.kernel = "newest" if oldest == "newest" else "6.12"
    if KERNELS.index(options.kernel) < KERNELS.index(oldest):
        parser.error(f"Linux {options.kernel} does not know {options.cpu}; use --kernel {oldest}")


def copy_in(guest: Guest, path: Path) -> None:
    guest.put(path, f"{HOME}/{Path(os.path.abspath(path)).name}")
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file() and os.access(file, os.X_OK):
            guest.put_libraries(file)


def start_daemon(guest: Guest) -> None:
    daemon = guest.start("dsd --config /etc/dsd.conf --state-dir /var/dsd")
    while guest.run("dsctl status", user=USER, check=False).status:
        if result := daemon.poll(0.2):
            raise GuestError(f"dsd did not start: {result}")


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def relay(guest: Guest, job: Job, terminal: bool) -> int:
    """Pass on the job's output, and to it what is typed. A second Ctrl-C ends the guest."""
    interrupts = []

    def interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for out, err, status in job.follow(0.03 if terminal else 0.2):
        for stream, data in ((sys.stdout, out), (sys.stderr, err)):
            stream.buffer.write(data)
            stream.buffer.flush()
        if status is not None:
            break
        if interrupts:
            job.signal(interrupts.pop(), group=True)
        if terminal and select.select([0], [], [], 0)[0]:
            guest.write(KEYS, os.read(0, 1024))
    return 128 - status if status and status < 0 else status or 0


def run_on_terminal(guest: Guest, script: str) -> int:
    size, term = shutil.get_terminal_size(), os.environ.get("TERM", "dumb")
    for entry in Path("/lib/terminfo").glob(f"*/{term}"):
        guest.put(entry, str(entry))
    guest.install("script")
    guest.run(f"mkdir /dev/pts && mount -t devpts pts /dev/pts && mkfifo -m 666 {KEYS}")
    script = (f"stty rows {size.lines} cols {size.columns}; export TERM={shlex.quote(term)}; "
              f"{script}")
    job = guest.start(f"script -qefc {shlex.quote(script)} /dev/null <>{KEYS}", user=USER)
    with raw_terminal():
        return relay(guest, job, terminal=True)


def run(options: argparse.Namespace) -> int:
    """Return the command's exit status, as a shell would."""
    kernel = Kernel(options.kernel)
    modules = kernel.build("kmod") if options.kmod else []
    print(f"dev: booting Linux {kernel.release} on {options.cpu}. The PMU is emulated: no figure "
          "is a measurement", file=sys.stderr)

    # With two CPUs, dsd and dsctl would keep a short program's threads on one of them.
    with contextlib.closing(Guest(kernel, pmu=options.cpu, cpus=4, memory=2048, modules=modules,
                                  programs=["perf", BUILD / "dsd", BUILD / "dsctl"],
                                  files={"/etc/dsd.conf": SOURCE / "systemd/dsd.conf"})) as guest:
        for path in options.copy:
            copy_in(guest, path)
        # At Debian's level of 3, the user could run dsctl but not perf.
        guest.run(f"""set -e; mkdir -p {HOME} /run/dsd; chown -R {USER}:{USER} {HOME}
            mount -t tracefs none /sys/kernel/tracing
            echo -1 >/proc/sys/kernel/perf_event_paranoid
            {"insmod /modules/dsd.ko" if options.kmod else ""}""")
        start_daemon(guest)

        script = f"cd {HOME}; export HOME={HOME} USER={USER}; exec sh"
        if options.command is not None:
            script += f" -c {shlex.quote(options.command)}"
        if all(map(os.isatty, (0, 1, 2) if options.command is not None else (0,))):
            status = run_on_terminal(guest, script)
        else:
            commands = sys.stdin.buffer.read() if options.command is None else None
            status = relay(guest, guest.start(script, USER, commands), terminal=False)

        for breach in guest.pmu.breaches():
            print(f"dev: the PMU was programmed against its rules: {breach}", file=sys.stderr)
    return status
