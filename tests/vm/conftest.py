# SPDX-License-Identifier: MIT
"""Fixtures for tests in QEMU. The docstring of the harness package is their manual."""

import contextlib
import os

import pytest

from harness import BUILD, KERNELS, Guest, Kernel, Unavailable, chosen_series

pytest.register_assert_rewrite("live_rig", "module_audit", "module_device", "pmu_rig")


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


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Puts the tests of each `machine` in a row."""
    items.sort(key=lambda item: getattr(item, "callspec", None) and item.callspec.params.get(
        "machine", "") or "")


@pytest.fixture(scope="session")
def booted_machine():
    """A list of the one machine that is running."""
    machines = []
    yield machines
    for machine in machines:
        machine.guest.close()


@pytest.fixture
def machine(request, booted_machine, tmp_path_factory):
    """See pmu_rig.py."""
    from pmu_rig import Machine

    if booted_machine and booted_machine[0].profile != request.param:
        booted_machine.pop().guest.close()
    if not booted_machine:
        booted_machine.append(Machine(request.param, tmp_path_factory.mktemp("pmu")))
    booted_machine[0].serve(getattr(request.module, "CONFIG", ""))
    booted_machine[0].pmu.reset()
    yield booted_machine[0]
    booted_machine[0].tidy()
