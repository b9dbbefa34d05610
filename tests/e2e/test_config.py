# SPDX-License-Identifier: MIT
"""The config as people save it gives the same result, or an error with file, line and cause."""
import subprocess

import pytest

import pages
import rig

PLAIN = """\
[daemon]
group = 64900
max-sessions = 7
queue-size = 1M

[session faults]
event = page-faults
event = cpu-clock
period = 100000
pid = PID
keep = 30s
"""

VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
    "case": lambda text: text.replace("[daemon", "[DAEMON").replace("[session", "[Session")
    .replace("max-sessions", "Max_Sessions").replace("period", "PERIOD").replace("1M", "1m"),
    "indented": lambda text: "".join(" \t" + line for line in text.splitlines(True)),
    "spacing": lambda text: text.replace(" = ", "=").replace("[", "[ ").replace("\n", " \t\n"),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "quotes": lambda text: text.replace("page-faults", '"page-faults"').replace("30s", "'30s'")
    .replace("session faults", 'session "faults"'),
    "comments": lambda text: "; a\n# b = c\n" + text.replace("\n", "  # note; [x]\n"),
}


def outcome(daemon):
    (status,) = daemon.call("session.status")["sessions"]
    info = daemon.call("daemon.info")
    return (status["name"], status["state"], status["spec"], status["history"]["keep_ns"],
            info["quotas"], info["group"])


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_same_result(daemon, variant):
    text = PLAIN.replace("PID", str(pages.Server(daemon).pid))
    outcomes = []
    for content in text, VARIANTS[variant](text):
        daemon.stop()
        daemon.config.write_bytes(content.encode())
        daemon.start()
        outcomes.append(outcome(daemon))
    assert outcomes[0] == outcomes[1]
    name, state, spec, keep, quotas, _ = outcomes[0]
    assert (name, state, spec["event"], keep) == (
        "faults", "running", ["page-faults", "cpu-clock"], 30 * 10**9)
    assert (quotas["sessions"], quotas["queue_size"]) == (7, 2**20)


def check(tools, path, *more):
    return subprocess.run([tools["dsd"], "--config", path, *(more or ["--check-config"])],
                          capture_output=True, text=True, timeout=rig.TIMEOUT)


@pytest.mark.parametrize("text, line, why", [
    (b"[daemon]\nmetrix = off", 2, "did you mean 'metrics'"),
    (b"[session a]\n\nperoid = 3", 3, "did you mean 'period'"),
    (b"[daemon]\nperiod = 3", 2, "belongs under [session NAME]"),
    (b"group = 1", 1, "outside any section"),
    (b"[deamon]", 1, "unknown section"),
    (b"[daemon", 1, "section header"),
    (b"[session]", 1, "[session NAME]"),
    (b"[session " + b"n" * 70 + b"]", 1, "session name"),
    (b"[session a]\n[session a]", 2, "twice"),
    (b"[daemon]\r\nusers = all\r\nusers = group", 3, "twice"),
    (b"[daemon]\nusers", 2, "KEY = VALUE"),
    (b"[daemon]\nusers =", 2, "no value"),
    (b"[daemon]\nusers = some", 2, "neither all nor group"),
    (b"[daemon]\ngroup = no-such-group", 2, "no group"),
    (b"[daemon]\nmetrics = 10737", 2, "HOST:PORT"),
    (b"[daemon]\nqueue-size = 12", 2, "64K"),
    (b"[daemon]\nmax-sessions = -1", 2, "max-sessions"),
    (b'[session a]\nevent = "page-faults', 2, "quotes"),
    (b"[session a]\nevent = " + b"x" * 9000, 2, "too long"),
    (b"\n[session a]\nsource = replay\n[daemon]", 2, "file = PATH"),
    (b"[session a]\nfile = x", 1, "source = replay"),
    (b"[session a]\nperiod = 1\nfrequency = 2", 1, "frequency"),
    ("[daemon]\n".encode("utf-16"), 1, "UTF-8"),
], ids=lambda value: str(value)[:30])
def test_an_error_names_file_line_and_cause(tools, scratch, text, line, why):
    path = scratch / "bad.conf"
    path.write_bytes(text)
    for run in check(tools, path), check(tools, path, "--socket", scratch / "sock"):
        assert run.returncode == 1 and f"{path}:{line}: " in run.stderr and why in run.stderr
    assert not (scratch / "sock").exists()


def test_an_empty_config_is_valid_and_a_missing_one_is_not(tools, scratch):
    (scratch / "empty").touch()
    assert check(tools, scratch / "empty").returncode == 0
    run = check(tools, scratch / "absent")
    assert run.returncode == 1 and "absent: No such file" in run.stderr
    assert check(tools, scratch / "empty", "--colour").returncode == 2


def test_the_manual_gives_every_limit_with_its_default(daemon):
    rows = [line.split("|") for line in (rig.SOURCE / "docs/daemon.md").read_text().splitlines()
            if line.startswith(("| `max-", "| `total-", "| `queue-", "| `history-"))]
    defaults = daemon.call("daemon.info")["quotas"]
    daemon.stop()
    daemon.configure("".join(f"{row[1].strip(' `')} = {row[2].strip(' `')}\n" for row in rows))
    daemon.start()
    assert len(rows) == len(defaults) and daemon.call("daemon.info")["quotas"] == defaults
