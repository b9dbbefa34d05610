# SPDX-License-Identifier: MIT
"""The man pages and the bash completion, held to the programs' own tables."""
import json
import os
import pathlib
import re
import shutil
import subprocess

import pytest

import rig

BASH_COMPLETION = pathlib.Path("/usr/share/bash-completion/bash_completion")
# As readline does it, "=" is a word of its own. compopt works only at a prompt.
COMPLETE = r"""
    source "$1" && source "$2"
    compopt() { :; }
    COMP_LINE=$3 COMP_POINT=${#3}
    read -ra COMP_WORDS <<<"${3//=/ = }"
    [[ $3 != *" " ]] || COMP_WORDS+=("")
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    "_${COMP_WORDS[0]}"
    printf '%s\n' "${COMPREPLY[@]}"
"""


def page(name):
    if not (rig.BUILD / "man" / name).exists() or not shutil.which("man"):
        pytest.skip("man pages need scdoc and man")
    done = subprocess.run(["man", "--warnings", "--nh", "-l", rig.BUILD / "man" / name], text=True,
                          env={**os.environ, "MANWIDTH": "2000", "LC_ALL": "C.UTF-8"},
                          capture_output=True, check=True)
    assert done.stderr == ""
    assert not re.search(r"(?m)^ *(@|\| )|\]\(|\\[_*]", done.stdout)
    return done.stdout


def options_in(text):
    return set(re.findall(r"(?m)(?:^ +|, )(--[a-z-]+)", text))


@pytest.fixture(scope="module")
def helps(tools):
    listing = tools.dsctl("help").stdout.decode().split("\n\n")[2]
    return {verb: tools.dsctl("help", verb).stdout.decode()
            for verb in re.findall(r"(?m)^  (\w+)", listing)}


@pytest.fixture
def complete(tools, scratch):
    if not BASH_COMPLETION.exists():
        pytest.skip("bash-completion is not installed")
    path = f"{pathlib.Path(tools['dsctl']).parent}:{pathlib.Path(tools['dsd']).parent}:/usr/bin"

    def run(line):
        done = subprocess.run(
            ["bash", "-c", COMPLETE, "-", BASH_COMPLETION, rig.SOURCE / "man/completion.bash",
             line],
            env={**os.environ, "PATH": path, "DSD_SOCKET": str(scratch / "none")}, cwd=scratch,
            capture_output=True, text=True, timeout=rig.TIMEOUT)
        assert done.stderr == ""
        return set(done.stdout.split())

    return run


def test_dsctl_1_has_every_verb_and_option(helps):
    text = page("dsctl.1")
    assert "record" in helps
    for verb, usage in helps.items():
        assert f"\n   {verb}\n" in text
        assert options_in(usage) <= options_in(text), verb


def test_dsd_8_has_every_option(tools):
    usage = subprocess.check_output([tools["dsd"], "--help"], text=True)
    assert options_in(usage) - {"--help", "--version"} <= options_in(page("dsd.8"))


def test_dsd_conf_5_has_every_key(helps):
    keys = [fact.split()[1] for fact in rig.daemon_facts("config")]
    keys += [option[2:] for option in options_in(helps["start"].split("SPEC:")[1].split("\n\n")[0])]
    assert {"max-sessions", "users", "keep", "max-rate"} <= set(keys)
    assert set(keys) <= set(re.findall(r"[a-z][a-z-]*", page("dsd.conf.5")))


def test_dsd_protocol_7_has_every_method():
    methods = json.loads((rig.SOURCE / "proto/schema/openrpc.json").read_text())["methods"]
    text = page("dsd-protocol.7")
    assert [method["name"] for method in methods if method["name"] not in text] == []


def test_verbs_and_options_complete(complete, helps):
    assert complete("dsctl ") == complete("dsctl --socket x ") == set(helps)
    for verb, usage in helps.items():
        assert complete(f"dsctl {verb} --") == options_in(usage), verb
    assert complete("dsd --c") == {"--config", "--check-config"}


def test_values_and_operands_complete(complete, scratch):
    (scratch / "perf.data").touch()
    assert complete("dsctl record -a --source ") == {"auto", "kmod", "perf"}
    assert complete("dsctl record --source=k") == {"kmod"}
    assert complete("dsctl decode --fields ip,lat") == {"ip,latency"}
    assert complete("dsctl export ") == {"pprof", "folded", "perf", "html"}
    assert complete("dsctl diff ") == complete("dsctl report ") > {"code"}
    assert complete("dsctl diff code a pe") == {"perf.data"}
    assert complete("dsctl decode pe") == complete("dsctl export -o x html pe") == {"perf.data"}
    assert "dsd" in complete("dsctl record -c 1 -- ds")
    assert complete("dsctl watch ") == complete("dsctl nonsense ") == set()


def test_sessions_and_events_complete_from_the_daemon(complete, daemon):
    assert complete(f"dsctl --socket {daemon.socket} stop ") == set()
    daemon.call("session.start", name="mine", pid=daemon.spawn("pages", "serve").pid)
    assert complete(f"dsctl --socket {daemon.socket} stop ") == {"mine"}
    assert complete(f"dsctl record --socket={daemon.socket} -e page-") == {"page-faults"}


def test_the_manual_stays_short():
    pages = [rig.SOURCE / "README.md", *rig.SOURCE.glob("docs/*.md")]
    assert len(pages) > 20
    assert sum(len(path.read_text().split()) for path in pages) <= 24000
