# SPDX-License-Identifier: MIT
"""Fixtures for the end-to-end tests. The helpers that they hand out are in rig.py."""
import ctypes
import pathlib
import shutil
import signal
import tempfile

import pytest

pytest.register_assert_rewrite("protocol")
import rig  # noqa: E402

# Every program inherits this, so that a page is a fault, and memory grows by small pages.
PR_SET_THP_DISABLE = 41
ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


@pytest.fixture(scope="session")
def tools():
    """The built programs, copied to where every user can run them."""
    with tempfile.TemporaryDirectory(prefix="dsd-bin-") as folder:
        yield rig.Tools(pathlib.Path(folder))


@pytest.fixture
def scratch():
    """A folder that every user can write to, with a path short enough for a socket."""
    folder = pathlib.Path(tempfile.mkdtemp(prefix="dsd-"))
    folder.chmod(0o1777)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def bounded():
    """Ends a test whose stream never brings what it waits for."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the expected records did not come"))
    signal.alarm(2 * rig.TIMEOUT)
    yield
    signal.alarm(0)


@pytest.fixture
def start_daemon(tools, scratch):
    """Starts private daemons, and checks at the end that each one stops cleanly."""
    started = []

    def start(config="", **options):
        if reason := rig.cannot_sample():
            pytest.skip(reason)
        started.append(rig.Daemon(tools, scratch / f"d{len(started)}", config, **options))
        return started[-1]

    yield start
    for daemon in started:
        daemon.close()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture(scope="session")
def captures():
    """The folder of captures from real CPUs."""
    if not rig.CAPTURES.is_dir():
        pytest.skip("the captures from real CPUs (../shared/captures) are not there")
    return rig.CAPTURES
