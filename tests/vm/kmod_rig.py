# SPDX-License-Identifier: MIT
"""dsd on the modelled hardware, and what kmod/model/README.md says that its streams must hold."""

import collections
import itertools
import json
import signal
import time

SOCKET = "/run/dsd/dsd.sock"
PARAMETERS = "/sys/module/dsd_model/parameters"
DEBUG = "/sys/kernel/debug/dsd_model"
REGISTERS = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di", *(f"r{n}" for n in range(8, 16))]
KERNEL_START = 1 << 63

# The level of each data source from 0, after Intel's manual. "-" marks a reserved code.
OLD = "L3 L1 LFB L2 L3 L3 L3 L3 cache cache RAM RAM RAM RAM IO uncached"
SERVER = "L3 L1 LFB L2 L3 L3 L3 L3 PMEM PMEM RAM RAM cache cache IO uncached"
CLIENT = SERVER.replace("PMEM", "L4")
ATOM = "L3 L1 LFB L2 L3 L3 L3 L3 L3 cache RAM RAM RAM RAM IO uncached"
LION = "L3 L1 L1 LFB - L2 L2-MHB - L3 - - - L3 L3 - L3 MSC RAM"


class Core(collections.namedtuple("Core", "format levels code tlb lock split retire",
                                  defaults=[None, 0xf, 0x10, 0x20, False, False])):
    """`code`, `tlb` and `lock` are masks of the data source."""


# By CPU number.
CORES = {
    "core2": [Core(0)] * 2,
    "nehalem": [Core(1, OLD, tlb=0, lock=0)] * 2,
    "haswell": [Core(2, OLD)] * 2,
    "skylake": [Core(3, SERVER)] * 2,
    "icelake": [Core(4, SERVER)] * 2,
    "sapphirerapids": [Core(4, SERVER, split=True)] * 2,
    "alderlake": [Core(4, CLIENT, split=True), Core(4, ATOM, tlb=0x20, lock=0x10, split=True)],
    "graniterapids": [Core(5, SERVER, split=True, retire=True)] * 2,
    "lunarlake": [Core(6, LION, 0xff, 0x400, 0x800, split=True, retire=True),
                  Core(6, ATOM, 0x1f, 0x40, 0x20, split=True)],
}


def until(condition, timeout=120, pause=0.05):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)


def tag_of(record):
    if record["type"] == "branch":
        return int(record["to"], 16)
    return int(record["addr"] if "addr" in record else record["regs"]["ax"], 16)


def serial_of(record):
    return tag_of(record) >> 4 & 0x3ffffff


def memory_fields(core, name, serial):
    """What an event, known by its name, has to say of an access."""
    source = serial & 0x3f
    if name == "mem-stores" and not core.split:
        return {"mem": {"op": "store", "level": "L1", "hit": bool(source & 1)}}
    levels = core.levels.split() + ["-"] * 64
    mem = {"op": "store" if name == "mem-stores" else "load",
           "level": levels[source & core.code].strip("-") or None,
           "tlb": ("miss" if source & core.tlb else "hit") if core.tlb else None,
           "locked": bool(source & core.lock) if core.lock else None}
    fields = {"mem": mem, "latency": 32 + serial % 512}
    if core.split:
        fields["instr_latency"] = fields["latency"] + 7
    if core.retire and serial & 0xffff:
        fields["retire_latency"] = serial & 0xffff
    return fields


class Stream:
    def __init__(self, text):
        for value in "5151515151", "dfdfdfdf":
            assert value not in text, "rule 3: stale data or poison reached a client"
        self.records = [json.loads(line) for line in text.splitlines()]
        self.header, self.end = self.records[0], self.records[-1]
        self.samples = self.of_type("sample", "branch")
        self.lost = sum(self.end["lost"].values())
        assert self.end["delivered"] == len(self.samples)
        assert self.end["produced"] == len(self.samples) + self.end["filtered"] + self.lost
        assert self.lost == sum(record.get("count", 0) for record in self.of_type("lost"))

    def of_type(self, *types):
        return [record for record in self.records if record["type"] in types]

    def states(self, name):
        return [record for record in self.of_type("state") if record["state"] == name]

    def serials(self):
        """The serial numbers of each CPU and event, as they came."""
        found = collections.defaultdict(list)
        for record in self.samples:
            found[record["cpu"], record["event"]].append(serial_of(record))
        return found

    def assert_once_each(self):
        for key, serials in self.serials().items():
            assert serials == sorted(set(serials)), f"{key} repeats or reorders records"


class Audit:
    """Holds every field of every record to what the model wrote."""

    def __init__(self, rig, root, regs):
        self.cores, self.workloads, self.root, self.regs = CORES[rig.cpu], rig.workloads, root, regs
        self.in_loop = collections.Counter()

    def check_task(self, record):
        tid = tag_of(record) >> 30 & 0xffff
        if "pid" not in record:
            assert self.cores[record["cpu"]].format < 3 and record["type"] == "sample"
            assert "tid" not in record and "comm" not in record
            return None
        assert record["tid"] & 0xffff == tid
        workload = self.workloads.get(tid)
        if workload:
            assert (record["pid"], record["comm"]) == (workload.pid, "kmod_workload")
        else:
            assert record["pid"] == record["tid"], "only the workloads have threads"
        return workload

    def check_address(self, record, key, workload, skid):
        if key not in record:
            assert not self.root and record.get("mode", "kernel") == "kernel"
            return
        address = int(record[key], 16)
        assert address < KERNEL_START or self.root
        if key == "ip":
            assert record["mode"] == ("user" if address < KERNEL_START else "kernel")
        if workload and address < KERNEL_START:
            assert address - skid in range(workload.begin, workload.end, 2)
            assert key == "from" or record["dso"].endswith("/kmod_workload")
            self.in_loop[record["event"]] += 1

    def check_sample(self, record, event, workload):
        core, tag = self.cores[record["cpu"]], tag_of(record)
        expected = {"period": event["period"]}
        if "ip" in record:
            expected["exact"] = core.format >= 2
        if "mem-" in record["event"]:
            name = "mem-stores" if "stores" in record["event"] else "mem-loads"
            expected |= memory_fields(core, name, serial_of(record)) | {"addr": hex(tag)}
            record = record | {"mem": {key: record["mem"].get(key) for key in expected["mem"]}}
        elif "0xd0" in record["event"]:
            expected["addr"] = hex(tag)
        if self.regs:
            expected["regs"] = {name: hex(tag + n) for n, name in enumerate(REGISTERS)}
            expected["regs"] |= {"flags": "0x202", "ip": record["ip"]}
        names = {"type", "gen", "event", "time", "cpu", "pid", "tid", "comm", "mode", "ip", "dso",
                 "offset"}
        assert {key: value for key, value in record.items() if key not in names} == expected
        assert ("time" in record) == (core.format >= 3)
        self.check_address(record, "ip", workload, skid=core.format < 2)

    def check_branch(self, record, workload):
        predicts = self.cores[record["cpu"]].format > 0
        assert record.get("mispredicted") == (serial_of(record) % 8 == 0 if predicts else None)
        assert set(record) <= {"type", "gen", "event", "cpu", "pid", "tid", "comm", "from", "to",
                               "mispredicted"}
        self.check_address(record, "from", workload, skid=0)

    def check(self, stream):
        assert stream.header["source"] == "model"
        config, times = None, {}
        for record in stream.of_type("config", "sample", "branch"):
            if record["type"] == "config":
                config = record
                assert config["source"] == "model"
                continue
            try:
                assert record["gen"] == config["gen"]
                assert tag_of(record) & ~(0xffff << 30 | 0x3ffffff << 4) == 1 << 46
                workload = self.check_task(record)
                if record["type"] == "branch":
                    self.check_branch(record, workload)
                    continue
                event = next(e for e in config["events"] if e["name"] == record["event"])
                self.check_sample(record, event, workload)
                if "time" in record:
                    assert record["time"] >= max(config["time"], times.get(record["cpu"], 0))
                    times[record["cpu"]] = record["time"]
            except (AssertionError, KeyError) as error:
                raise AssertionError(f"wrong record {record}") from error
        return self


Workload = collections.namedtuple("Workload", "pid begin end")


class Recorder:
    """A dsctl that writes a stream to a file. It has its first `config` when this returns."""

    numbers = itertools.count()

    def __init__(self, rig, arguments, user):
        self.guest, self.path = rig.guest, f"/tmp/stream-{next(self.numbers)}"
        self.job = rig.guest.start(f"dsctl {arguments} >{self.path}", user=user)
        rig.jobs.append(self.job)
        self.await_text('"type":"config"')
        self.session = json.loads(self.text().splitlines()[0])["session"]

    def text(self):
        try:
            return self.guest.read_text(self.path)
        except FileNotFoundError:
            return ""

    def await_text(self, text, count=1):
        def there():
            ended = self.job.poll()
            found = self.text().count(text) >= count
            assert found or not ended, str(ended)
            return found
        until(there)

    def wait(self, status=0):
        result = self.job.wait(120)
        assert result.status == status, str(result)
        return Stream(self.text())

    def stop(self):
        self.job.signal(15)
        return self.wait()


class Connection:
    """A control connection that stays, since starting a program takes the guest a long time."""

    def __init__(self, guest, user):
        self.guest, self.requests, self.replies = guest, f"/tmp/{user}.in", f"/tmp/{user}.out"
        guest.run(f"rm -f {self.requests} {self.replies}; mkfifo -m 666 {self.requests}; "
                  f"umask 0; : >{self.replies}")
        self.job = guest.start(f"socat -t 0 - UNIX-CONNECT:{SOCKET} <>{self.requests} "
                               f">>{self.replies}", user=user)

    def calls(self, requests):
        self.guest.write(self.replies, "", mode=0o666)
        self.guest.write(self.requests, "".join(
            json.dumps({"jsonrpc": "2.0", "id": n, "method": method, "params": params}) + "\n"
            for n, (method, params) in enumerate(requests)), mode=0o666)
        until(lambda: self.guest.read(self.replies).count(b"\n") == len(requests),
              pause=0.02 + len(requests) / 2000, timeout=120 + len(requests) / 2)
        return [json.loads(line) for line in self.guest.read(self.replies).splitlines()]


class Rig:
    """The driver and the daemon. The model is silent until it is given events or branches."""

    def __init__(self, guest):
        self.guest, self.cpu, self.workloads, self.jobs = guest, None, {}, []
        guest.run("insmod /modules/dsd.ko; mkdir -p /run/dsd")
        self.start_daemon()

    def start_daemon(self):
        self.connections = {}
        self.daemon = self.guest.start("dsd --config /dev/null --state-dir /tmp/state")
        self.guest.wait_for(f"grep -q '00010000.*{SOCKET}' /proc/net/unix")

    def start_workload(self, cpu):
        job = self.guest.start(f"taskset -c {cpu} kmod_workload", user="carol")
        until(lambda: job.poll() or job.stdout().endswith("\n"))
        assert not job.poll(), str(job.poll())
        pid, tid, begin, end = (int(word, 0) for word in job.stdout().split())
        self.workloads[pid] = self.workloads[tid] = Workload(pid, begin, end)
        self.jobs.append(job)
        return job

    def load(self, cpu, allow_perfmon6=False, **parameters):
        self.guest.write("/sys/module/dsd/parameters/allow_perfmon6", str(int(allow_perfmon6)))
        words = " ".join(f"{key}={value}" for key, value in parameters.items())
        self.guest.run(f"insmod /modules/dsd_model.ko cpu={cpu} events=0 branches=0 {words}")
        self.cpu = cpu

    def unload(self):
        """Fails if the device stays open, or if the hardware was programmed against the rules."""
        if self.cpu:
            self.cpu = None
            breaches = self.guest.read_text(f"{DEBUG}/breaches")
            self.guest.wait_for("rmmod dsd_model", timeout=30)
            assert breaches == ""

    def clean_up(self):
        while self.jobs:
            self.jobs.pop().stop(9)
        self.workloads = {}
        self.guest.write("/sys/devices/system/cpu/cpu1/online", "1")
        if ended := self.daemon.poll():
            self.start_daemon()
        self.daemon.signal(signal.SIGCONT)
        self.calls([("session.stop", {"name": name}) for name in ("s", "refused")], "carol")
        self.unload()
        assert not ended, f"the daemon ended with {ended}"

    def set(self, **parameters):
        for key, value in parameters.items():
            self.guest.write(f"{PARAMETERS}/{key}", str(value))

    def stats(self, kind):
        lines = [line.split() for line in self.guest.read_text(f"{DEBUG}/stats").splitlines()]
        return [{key: int(value, 0) for key, value in (word.split("=") for word in words[1:])}
                for words in lines if words[0] == kind]

    def total(self, key, *kinds):
        return sum(line[key] for kind in kinds for line in self.stats(kind))

    def produced(self):
        return self.total("produced", "pebs", "bts")

    def produce(self, enough, events=20000, branches=3):
        self.set(events=events, branches=branches)
        until(enough)
        self.set(events=0, branches=0)

    def record(self, arguments, user="carol"):
        return Recorder(self, f"record {arguments}", user)

    def watch(self, name, user="carol"):
        return Recorder(self, f"watch {name}", user)

    def audit(self, stream, root=False, regs=False):
        return Audit(self, root, regs).check(stream)

    def calls(self, requests, user="root"):
        """Sends (method, params) pairs at once, and gives the replies."""
        if user not in self.connections or self.connections[user].job.poll():
            self.connections[user] = Connection(self.guest, user)
        return self.connections[user].calls(requests)

    def call(self, method, user="root", **params):
        return self.calls([(method, params)], user)[0]
