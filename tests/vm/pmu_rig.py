# SPDX-License-Identifier: MIT
"""dsd and stock perf on the emulated PMU. What they record is read on the host, which is quicker.

A test names its machines with @on(...) and takes the fixture `machine`. The tests of one machine
run in a row and share its boot; each begins with a daemon on its module's CONFIG, or on none.
"""

import contextlib
import functools
import json
import re
import subprocess
from collections import namedtuple

import pytest

import protocol
from harness import BUILD, SOURCE, TIMEOUT, Guest, Kernel

# Each profile with its kernel, so that every profile and every kernel is met.
MACHINES = {
    "haswell": "6.12", "skylake": "6.1", "icelake": "6.12", "sapphirerapids": "newest",
    "alderlake": "6.1", "graniterapids": "6.12", "kvm": "6.12", "zen4": "6.12",
    "arrowlake-h": "newest", "pantherlake": "newest",
}
WITH_KPTI = ("skylake", "graniterapids")
CORE_TYPES = {"alderlake": ["cpu_core", "cpu_atom"], "pantherlake": ["cpu_core", "cpu_atom"],
              "arrowlake-h": ["cpu_core", "cpu_atom", "cpu_lowpower"]}
WORKLOAD = BUILD / "tests/vm/accesses"
PACKAGED = (SOURCE / "systemd/dsd.conf").read_text()
SOCKET = "/run/dsd/dsd.sock"

PerfSample = namedtuple("PerfSample", "ip addr source level latency")
until = functools.partial(protocol.wait_for, pause=0.2, timeout=TIMEOUT)


def on(*profiles, but=()):
    """Without names, every machine."""
    names = [name for name in profiles or MACHINES if name not in but]
    return pytest.mark.parametrize("machine", names, indirect=True)


@functools.cache
def address_of(symbol):
    listing = subprocess.check_output(["nm", WORKLOAD], text=True)
    return int(re.search(rf"^(\w+) \w {symbol}$", listing, re.M)[1], 16)


def samples_at(records, symbol):
    return [sample for sample in protocol.of_type(records, "sample")
            if sample.get("ip") == hex(address_of(symbol))]


def states(records, name):
    return [state for state in protocol.of_type(records, "state") if state["state"] == name]


class Machine:
    """carol, of the dsd group, is the user unless another is named."""

    def __init__(self, profile, folder):
        self.profile, self.folder = profile, folder
        self.cores = list(enumerate(CORE_TYPES.get(profile, ["cpu"])))
        self.guest = Guest(Kernel(MACHINES[profile]), pmu=profile,
                           args="pti=on" if profile in WITH_KPTI else "",
                           programs=["perf", BUILD / "dsd", BUILD / "dsctl", WORKLOAD])
        self.pmu, self.daemon, self.config = self.guest.pmu, None, None
        self.jobs, self.sessions = [], {}
        # Reading the kernel's symbols would take most of each run of perf.
        self.guest.run("mkdir -p /run/dsd; mount --bind /dev/null /proc/kallsyms; "
                       "echo 0 >/proc/sys/kernel/perf_event_paranoid")

    def serve(self, config):
        """Restarts the daemon, unless it runs on this config."""
        if config == self.config:
            return
        if self.daemon:
            assert self.daemon.stop().status == 0
        self.guest.write("/tmp/dsd.conf", config)
        # On CPU 0, so that a workload on CPU 1 runs undisturbed.
        self.daemon, self.config = self.guest.start("taskset 1 dsd --config /tmp/dsd.conf"), config
        until(lambda: "listening" in self.daemon.stderr(), "the daemon")
        if config:
            until(lambda: "is started from the config" in self.daemon.stderr(), "its session")

    def tidy(self):
        while self.jobs:
            self.jobs.pop().stop(9)
        for name in list(self.sessions):
            self.stop_session(name)
        self.guest.assert_clean_log()
        self.pmu.reset()

    @contextlib.contextmanager
    def all_on_cpu_0(self):
        """The agent and what it starts, so that a counter of CPU 1 counts only who moves there."""
        self.guest.run("taskset -p 1 $PPID")
        try:
            yield
        finally:
            self.guest.run("taskset -p ff $PPID")

    def start(self, command, user="carol", stdin=None):
        self.jobs.append(self.guest.start(command, user, stdin))
        return self.jobs[-1]

    def start_session(self, name, options, user="carol"):
        self.dsctl(f"start {name} {options}", user)
        self.sessions[name] = user

    def stop_session(self, name):
        self.dsctl(f"stop {name}", self.sessions.pop(name))

    def dsctl(self, arguments, user="carol", check=True):
        return self.guest.run(f"dsctl {arguments}", user, check=check)

    def status(self, name):
        return json.loads(self.dsctl(f"status --json {name}").stdout)["sessions"][0]

    def record(self, options, work, cpu=None, user="carol"):
        """The records of a session on the workload, whose balance holds."""
        return self.record_command(options, f"accesses {work}", cpu, user)

    def record_command(self, options, command, cpu=None, user="carol"):
        pin = "" if cpu is None else f"taskset -c {cpu} "
        done = self.guest.run(f"{pin}dsctl record {options} -- {command}", user)
        records = protocol.parse(done.stdout)
        protocol.check_balance(records)
        return records

    def watch(self, name, options="", user="carol"):
        """A watcher that has joined."""
        job = self.start(f"dsctl watch {name} {options}", user)
        until(lambda: '"config"' in job.stdout(), "the stream")
        return job

    def counter_reads(self, seconds):
        """The daemon's reads of counters in that time, or until there are some, and the true time.

        A counter gives 40 bytes. Its other reads, of the list of CPUs, give 4 bytes a call.
        """
        look = f"cat /proc/uptime /proc/{self.daemon.pid}/io /proc/uptime"
        first = self.guest.run(f"{look}; sleep {seconds}").stdout

        def since_first():
            text = first + self.guest.run(look).stdout
            times = [float(time) for time in re.findall(r"^([\d.]+) ", text, re.M)]
            size, calls = (int(after) - int(before) for before, after in (
                re.findall(rf"{name}: (\d+)", text) for name in ("rchar", "syscr")))
            reads = round((size - 4 * calls) / 36)
            return reads > 0 and (reads, times[-1] - times[0])

        return until(since_first, "a read")

    def report(self, kind, recording):
        path = self.folder / "run.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in recording))
        return json.loads(self.on_host(BUILD / "dsctl", "report", kind, "--json", path))

    def perf_record(self, verb, options, work, cpu=None, user="alice"):
        """Runs `perf VERB record`, and leaves perf.data in the host's folder."""
        pin = "" if cpu is None else f"taskset -c {cpu} "
        self.guest.run("rm -f perf.data")
        self.guest.run(f"{pin}perf {verb} record {options} -o perf.data -BN --no-bpf-event "
                       f"--synth=no accesses {work}", user)
        self.guest.get("/tmp/perf.data", self.folder / "perf.data")

    def on_host(self, *command):
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True,
                              check=True).stdout

    def perf_ips(self):
        return [int(line, 16) for line in self.on_host("perf", "script", "-F", "ip").split()]

    def perf_samples(self, symbol):
        lines = self.on_host("perf", "script", "-F", "addr,data_src,weight,ip").splitlines()
        pattern = r"\s*(\w+)\s+(\w+) \|.*\|LVL (.*?)\|.*\s(\d+)\s+(\w+)"
        rows = (re.fullmatch(pattern, line).groups() for line in lines)
        samples = (PerfSample(int(ip, 16), int(addr, 16), int(source, 16), level, int(weight))
                   for addr, source, level, weight, ip in rows)
        return [sample for sample in samples if sample.ip == address_of(symbol)]
