# SPDX-License-Identifier: MIT
"""`dsctl top` in a real pseudo-terminal, read by a terminal emulator; and without one."""
import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time

import pyte
import pytest

import reports
import rig
import subject

DOWN, ESCAPE = "\x1bOB", "\x1b"


class Terminal:
    def __init__(self, tools, *args, term="vt220"):
        self.master, self.slave = os.openpty()
        self.screen = pyte.Screen(100, 30)
        self.stream, self.output = pyte.ByteStream(self.screen), b""
        self.resize(100, 30)
        self.modes = termios.tcgetattr(self.slave)
        self.process = subprocess.Popen(
            [tools["dsctl"], "top", "--interval", "20ms", *map(str, args)], stdin=self.slave,
            stdout=self.slave, stderr=self.slave, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            env={"PATH": os.environ["PATH"], "TERM": term, "LC_ALL": "C.UTF-8"})

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def read(self):
        while select.select([self.master], [], [], 0.01)[0]:
            data = os.read(self.master, 1 << 16)
            self.output += data
            self.stream.feed(data)
        return "\n".join(self.screen.display)

    def expect(self, pattern, keys=""):
        os.write(self.master, keys.encode())
        deadline = time.monotonic() + rig.TIMEOUT
        while not re.search(pattern, shown := self.read(), re.DOTALL):
            assert time.monotonic() < deadline, f"no {pattern} in\n{shown}"

    def leave(self, keys="q"):
        """Returns the exit status, once the terminal is as it was."""
        os.write(self.master, keys.encode())
        rig.wait_for(lambda: self.read() and self.process.poll() is not None, "top to leave")
        self.read()
        assert termios.tcgetattr(self.slave) == self.modes
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def terminal(tools):
    opened = []
    yield lambda *args, **options: opened.append(Terminal(tools, *args, **options)) or opened[-1]
    for each in opened:
        each.close()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return subject.Program(tmp_path_factory.mktemp("top") / "subject")


@pytest.fixture
def waiting(program, scratch):
    """A process that faults in its memory when it is sent a line."""
    (scratch / "mapped").write_bytes(bytes(50 * subject.PAGE))
    with subprocess.Popen([program.path, "wait", "all", "wait"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, bufsize=0, cwd=scratch) as child:
        child.stdout.readline()
        rig.wait_until_asleep(child.pid)
        yield child


def test_keys_switch_sort_drill_down_and_change_the_period(daemon, terminal, waiting):
    daemon.dsctl("start", "faults", "-e", "page-faults", "-p", waiting.pid)
    top = terminal("--socket", daemon.socket, "faults")
    top.expect(r"\[2 data\].*0 samples of page-faults")
    waiting.stdin.write(b"\n")
    waiting.stdout.readline()
    top.expect(r" 40  zeroed +160K  hot \(subject.c:\d+\).*Limits")

    top.expect(r"by name.*\[heap\].*filled.*zeroed", "sss")
    top.expect(r"object=zeroed  kind=global.*code:.*poke.*threads:", "G\r")
    top.expect(r"TOUCHED BY", ESCAPE)
    top.expect(r"\[5 code\].* hot +subject.c", "5")
    top.expect(r"\[6 branches\].*no branches", "\t")
    top.expect(r"\[4 pages\].*Working set", "4")
    top.expect(r"double or halve", "?")

    top.expect(r"page-faults \(period 2\).*in 1 reprogram", "+")
    top.expect(r"page-faults \(period 4\)", "+")
    assert daemon.call("session.status", name="faults")["sessions"][0]["events"][0]["period"] == 4
    top.expect(r"page-faults \(period 2\)", "-")
    top.expect(r"There are no samples", "z")
    assert top.leave() == 0
    assert daemon.call("session.status", name="faults")["sessions"]


def test_a_command_stays_on_screen_after_its_end(daemon, terminal, tools):
    top = terminal("--socket", daemon.socket, "--view", "sharing", "-e", "mem:stats.rx:w",
                   "-e", "mem:stats.tx:w", "--", tools["contenders"], "neighbours")
    top.expect(r"ended.*False sharing of stats.rx and stats.tx")
    top.expect(r"handoffs=400.*object=stats.rx", "\r")
    top.expect(r"no period to change", "+")
    assert top.leave() == 0


@pytest.mark.parametrize("keys", ["q", "\x03"])
def test_leaving_ends_the_session_and_the_command(daemon, terminal, keys):
    top = terminal("--socket", daemon.socket, "-e", "page-faults", "--", "sleep", "600")
    top.expect(r"TOUCHED BY")
    top.leave(keys)
    rig.wait_for(lambda: not daemon.call("session.status")["sessions"], "the session to end")
    with pytest.raises(ProcessLookupError):
        rig.wait_for(lambda: os.killpg(top.process.pid, 0), "the command to end")


def test_a_dead_daemon_is_told_of(daemon, terminal, waiting):
    top = terminal("--socket", daemon.socket, "-e", "page-faults", "-p", waiting.pid)
    top.expect(r"0 samples of page-faults")
    daemon.stop(signal.SIGKILL)
    top.expect(r"ended.*The input ended early")
    assert top.leave() == 1


def test_names_stay_text_at_any_size(terminal, scratch):
    (scratch / "hostile").write_bytes(reports.hostile_recording())
    top = terminal(scratch / "hostile")
    top.expect(r"ended")
    for number, kind in enumerate(reports.KINDS, 1):
        top.expect(rf"\[{number} {kind}\].*SHARE|\[{number} {kind}\].*VERDICT", str(number))
        top.expect(r"\w+=.*\\x1b\[2J", DOWN + "\r")
    for size in (1, 1), (12, 4), (30, 9), (160, 50):
        top.resize(*size)
        os.write(top.master, b"3\rG4?5")
        top.read()
    top.expect(r"\[5 code\].*(漢字){6}.*x{20}.*q quit *$")
    assert top.leave() == 0
    assert b"\x07" not in top.output and b"\x1b]" not in top.output and not top.screen.title


def test_a_terminal_of_unknown_type_gets_plain_text(terminal, scratch):
    (scratch / "run").write_bytes(subject.recording([subject.sample(addr=1)]))
    top = terminal(scratch / "run", term="no-such-terminal")
    assert top.leave("") == 0
    assert b"Limits: " in top.output and b"\x1b" not in top.output


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_without_a_terminal_it_prints_again_and_again(daemon, waiting, form):
    top = daemon.spawn("dsctl", "top", "--interval", "20ms", "-e", "page-faults", "-p", waiting.pid,
                       *form)
    first = top.stdout.readline()
    waiting.stdin.write(b"\n")
    line = next(line for line in top.stdout if b"filled" in line)
    if form:
        assert (json.loads(first)["samples"], json.loads(line)["report"]) == (0, "data")
    assert b"\x1b" not in first + line
    top.stdout.close()
    assert top.wait(rig.TIMEOUT) == 0


@pytest.fixture
def idle_pipe(scratch):
    """A pipe whose writer stops within its second sample; and a function that writes the rest."""
    whole = subject.recording([subject.sample(addr=1), subject.sample(addr=2)])
    cut = whole.index(b'"0x2"')
    os.mkfifo(scratch / "pipe")
    with open(scratch / "pipe", "r+b", buffering=0) as pipe:
        pipe.write(whole[:cut])
        yield scratch / "pipe", lambda: pipe.write(whole[cut:])


@pytest.mark.parametrize("keys", ["q", "\x03"])
def test_an_idle_pipe_holds_up_neither_screen_nor_keys(terminal, idle_pipe, keys):
    path, write_rest = idle_pipe
    top = terminal(path)
    top.expect(r"1 sample of")
    top.expect(r"\[5 code\]", "5")
    write_rest()
    top.expect(r"2 samples of")
    assert top.leave(keys) == 0


def test_without_a_terminal_an_idle_pipe_is_reported_on(daemon, idle_pipe):
    top = daemon.spawn("dsctl", "top", "--interval", "20ms", "--json", idle_pipe[0])
    assert next(filter(None, (json.loads(line)["samples"] for line in top.stdout))) == 1
    top.stdout.close()
    assert top.wait(rig.TIMEOUT) == 0
