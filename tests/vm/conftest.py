# SPDX-License-Identifier: MIT
"""Fixtures for tests in QEMU. The docstring of the harness package is their manual."""

import contextlib
import os

import pytest

from harness import BUILD, KERNELS, Guest, Kernel, Unavailable, chosen_series

pytest.register_assert_rewrite("live_rig", "module_audit", "module_device")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """What the machine cannot provide skips a test, except in CI, which must run them all."""
    report = (yield).get_result()
    if call.excinfo and call.excinfo.errisinstance(Unavailable) and os.environ.get("CI") != "true":
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], f"Skipped: {call.excinfo.value}")


def pytest_addoption(parser):
    parser.addoption("--kernel", action="append", choices=KERNELS, help="run only on this kernel")


def pytest_generate_tests(metafunc):
    """Each test runs on each kernel, unless it is marked to parametrize `kernel` by itself."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "kernel" in metafunc.fixturenames and all(mark.args[0] != "kernel" for mark in marks):
        series = metafunc.config.getoption("kernel") or chosen_series()
        metafunc.parametrize("kernel", series, indirect=True, scope="session")


@pytest.fixture(scope="session")
def kernel(request):
    return Kernel(request.param)


@pytest.fixture(scope="session")
def build():
    return BUILD


def booter(kernel):
    with contextlib.ExitStack() as guests:
        yield lambda **options: guests.enter_context(Guest(kernel, **options))


@pytest.fixture
def boot(kernel):
    yield from booter(kernel)


@pytest.fixture(scope="module")
def boot_shared(kernel):
    yield from booter(kernel)
