# SPDX-License-Identifier: MIT
"""The stacks of PEBS samples, whose interrupt comes after their instruction."""
import pytest

import protocol

CALLERS = {"leaf": "left", "left": "outer", "deep": "right", "right": "outer", "outer": "main"}
LOADS = "cpu/event=0xd0,umask=0x81/upp"


@pytest.fixture(scope="module")
def guest(boot_shared, build):
    guest = boot_shared(pmu="icelake",
                        programs=[build / "dsd", build / "dsctl", build / "tests/vm/nested"])
    guest.run("mkdir -p /run/dsd; : >/tmp/dsd.conf")
    guest.start("dsd --config /tmp/dsd.conf")
    guest.wait_for("dsctl status")
    return guest


@pytest.mark.parametrize("skid", [0, 3, 11, 40])
def test_a_precise_stack_begins_at_its_ip_and_has_its_callers(guest, skid):
    with guest.pmu.settings(skid=skid):
        records = protocol.parse(guest.run(
            f"dsctl record -e {LOADS} -c 1009 -g --symbols -- nested", "carol").stdout)
    names = {int(frame["address"], 16): frame.get("sym")
             for frame in protocol.of_type(records, "frame")}
    samples = [each for each in protocol.of_type(records, "sample") if each.get("sym") in CALLERS]
    assert len(samples) > 200 and {sample["sym"] for sample in samples} == set(CALLERS)
    for sample in samples:
        assert sample["exact"] and sample["stack"][0] == sample["ip"]
        callers = [names.get(int(address, 16) - 1) for address in sample["stack"][1:]]
        expected = [CALLERS[sample["sym"]]]
        while expected[-1] != "main":
            expected.append(CALLERS[expected[-1]])
        if "stack_cut" in sample:
            assert not callers
        else:
            assert callers[:len(expected)] == expected and callers[-1] == "_start", sample
    whole = sum("stack_cut" not in sample for sample in samples)
    print(f"skid {skid}: {whole} of {len(samples)} whole")
    assert whole > len(samples) / 2
