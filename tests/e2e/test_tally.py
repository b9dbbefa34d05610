# SPDX-License-Identifier: MIT
"""tools/tally.py decides whether `./dev test` passes, so no kind of failure may slip by it."""
import json
import subprocess
import sys

import pytest

import rig

JUNIT = """<testsuites><testsuite><testcase name="a"/><testcase name="b"/>
<testcase name="c"><skipped message="no PMU"/></testcase>{}</testsuite></testsuites>"""


@pytest.fixture
def tally(tmp_path):
    """Counts a suite of one program, and returns the lines of the report."""
    def run(result="OK", stdout="", junit=None, started=0):
        command = ["program"]
        if junit is not None:
            (tmp_path / "report.xml").write_text(junit)
            command += ["--junitxml", str(tmp_path / "report.xml")]
        log = tmp_path / "suite.json"
        if result:
            log.write_text(json.dumps({"name": "program", "command": command, "result": result,
                                       "returncode": int(result != "OK"), "stdout": stdout,
                                       "starttime": started}) + "\n")
        done = subprocess.run([sys.executable, rig.SOURCE / "tools/tally.py", log],
                              capture_output=True, text=True, timeout=rig.TIMEOUT)
        lines = done.stdout.splitlines()
        assert (done.returncode == 0) == lines[-1].endswith(" 0 failed"), done.stderr
        return lines
    return run


def test_skips_are_listed_with_their_reasons(tally):
    assert tally(stdout="1..2\nno captures\nnot ok 1 # SKIP a\nok 2 - b\n# ok - all\n")[-3:] == [
        "SKIPPED (1) no captures", "1 skipped", "1 passed, 0 failed"]
    assert tally(junit=JUNIT.format(""))[-3:] == [
        "SKIPPED (1) no PMU", "1 skipped", "2 passed, 0 failed"]


@pytest.mark.parametrize("program, passed", [
    pytest.param({"result": "FAIL", "stdout": "ok 1 - a\nnot ok 2 - b\n"}, 1, id="cmocka"),
    pytest.param({"result": "FAIL", "stdout": "ok 1 - a\n"}, 1, id="leak-at-exit"),
    pytest.param({"result": "TIMEOUT"}, 0, id="timeout"),
    pytest.param({"result": "FAIL", "junit": JUNIT.format("<testcase><failure/></testcase>")}, 2,
                 id="pytest"),
    pytest.param({"junit": "<testsu"}, 0, id="cut-report"),
    pytest.param({"junit": JUNIT.format(""), "started": 1 << 40}, 0, id="stale-report"),
    pytest.param({"result": None}, 0, id="no-log"),
])
def test_a_failure_counts_once(tally, program, passed):
    assert tally(**program)[-1] == f"{passed} passed, 1 failed"
