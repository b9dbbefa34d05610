# SPDX-License-Identifier: MIT
"""The host's side: its programs, their libraries, and the cache that checkouts share."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Callable

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parents[2]
BUILD = Path(os.environ.get("DSD_BUILD", SOURCE / "build")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dsd"
UNUSED_SECONDS = 14 * 86400


class Unavailable(Exception):
    """This machine cannot provide something that a guest needs."""


def which(program: str | Path) -> Path:
    """Resolve a bare name on PATH or in sbin; a path stands for itself."""
    if "/" in str(program):
        return Path(program)
    found = shutil.which(program, path=os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin")
    if not found:
        raise Unavailable(f"{program} is not installed; `./dev test` installs what the tests need")
    return Path(found)


def output(*argv: str | Path, cwd: Path | None = None) -> str:
    """Run a set-up command and return what it printed. Its failure is Unavailable."""
    done = subprocess.run([which(argv[0]), *argv[1:]], cwd=cwd, stdin=subprocess.DEVNULL,
                          capture_output=True, text=True, timeout=3600,
                          env={**os.environ, "LC_ALL": "C"})
    if done.returncode:
        raise Unavailable(f"`{' '.join(map(str, argv))}` failed: {done.stderr[-2000:].strip()}")
    return done.stdout


def libraries(program: Path) -> dict[str, Path]:
    """Map the guest path of each shared library that a program needs to its host path."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    if "not found" in listing:
        raise FileNotFoundError(f"{program} lacks a library:\n{listing}")
    return {f"/usr/lib/x86_64-linux-gnu/{Path(name).name}": Path(path)
            for name, path in re.findall(r"(\S+) => (\S+)", listing)}


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache's folder of that name, calling fill() on it unless it is complete."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE / name
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            prune()
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                fill(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        (folder / ".complete").touch()
    return folder


def prune() -> None:
    """Drop the entries that nobody has asked for lately: each request renews the lock's time."""
    for lock in CACHE.glob("*.lock"):
        try:
            if time.time() - lock.stat().st_mtime > UNUSED_SECONDS:
                lock.unlink()
                shutil.rmtree(lock.with_suffix(""))
        except FileNotFoundError:
            continue
