# SPDX-License-Identifier: MIT
"""dsd and its module on the emulated PMU, with streams held against the emulator's log."""

import collections
import itertools
import signal

import live_rig
import protocol
from live_rig import until
from module_audit import assert_among, parts, thread_of
from module_device import DRIVER, Workload, modules

KERNEL_START = 1 << 63
# The order of the general registers in records up to format 3, and in later ones.
NUMBERED = [f"r{n}" for n in range(8, 16)]
OLD_ORDER = ["ax", "bx", "cx", "dx", "si", "di", "bp", "sp", *NUMBERED]
NEW_ORDER = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di", *NUMBERED]
FORMATS = {"core2": 0, "nehalem": 1, "haswell": 2, "skylake": 3, "icelake": 4, "kvm": 4,
           "sapphirerapids": 4, "alderlake": 4, "graniterapids": 5, "lunarlake": 6,
           "pantherlake": 15, "clearwaterforest": 15}
OLD_LATENCY = ["core2", "nehalem", "haswell", "skylake", "icelake", "kvm"]


def guest_options(kernel, build, folder, *programs):
    return {"programs": [build / "dsd", build / "dsctl", build / "tests/vm/kmod_workload", "socat",
                         *programs],
            "modules": modules(kernel, folder)}


class Stream:
    def __init__(self, text):
        for value in "5151515151", "dfdfdfdf":
            assert value not in text, "rule 3: stale data or poison reached a client"
        self.records = protocol.parse(text)
        self.header, self.end = self.records[0], protocol.check_balance(self.records)
        self.samples = self.of_type("sample", "branch")
        self.lost = sum(self.end["lost"].values())

    def of_type(self, *types):
        return protocol.of_type(self.records, *types)

    def states(self, name):
        return [record for record in self.of_type("state") if record["state"] == name]


def logged_fields(profile, record):
    """The numbers that a client may be given of a logged record, by their names in a stream."""
    words, pebs_format = record.words, FORMATS[profile]
    if record.kind == "bts":
        return {"from": words[0], "to": words[1]}
    if pebs_format < 4:
        ip, retire, memory = words[22 if pebs_format >= 2 else 1], 0, words[19:22]
        regs = dict(zip(OLD_ORDER, words[2:18]), flags=words[0])
    else:
        ip, _, retire, memory, regs = parts(pebs_format, words)
        regs = dict(zip(["flags", "ip", *NEW_ORDER], regs))
    fields = {"ip": ip, "retire_latency": retire & 0xffff, "regs": regs | {"ip": ip}}
    if memory:
        fields |= {"addr": memory[0], "latency": memory[2]}
    if memory and profile not in OLD_LATENCY:
        fields |= {"latency": memory[2] >> 32, "instr_latency": memory[2] & 0xffff}
    return fields


class Given(dict):
    """The numbers of a sample. It equals a record's if each of them is the record's."""

    NAMES = ["from", "to", "ip", "addr", "latency", "instr_latency", "retire_latency"]

    def __init__(self, sample):
        super().__init__({name: int(str(sample[name]), 0) for name in self.NAMES if name in sample})
        if "regs" in sample:
            self["regs"] = {name: int(value, 16) for name, value in sample["regs"].items()}

    def __eq__(self, logged):
        return all(logged.get(name) == value for name, value in self.items())


class Recorder:
    """A dsctl that writes a stream to a file. It has its first `config` when this returns."""

    numbers = itertools.count()

    def __init__(self, rig, arguments, user):
        self.guest, self.path = rig.guest, f"/tmp/stream-{next(self.numbers)}"
        self.job = rig.guest.start(f"dsctl {arguments} >{self.path}", user=user)
        rig.jobs.append(self.job)
        self.await_text('"type":"config"')
        self.session = protocol.parse(self.text().partition("\n")[0])[0]["session"]

    def text(self):
        """The lines that are complete."""
        try:
            return "".join(self.guest.read_text(self.path).rpartition("\n")[:2])
        except FileNotFoundError:
            return ""

    def await_text(self, text, count=1):
        def there():
            ended = self.job.poll()
            found = self.text().count(text) >= count
            assert found or not ended, str(ended)
            return found
        until(there, text)

    def wait(self, status=0):
        result = self.job.wait()
        assert result.status == status, str(result)
        text = self.text()
        self.guest.write(self.path, "")
        return Stream(text)

    def stop(self):
        self.job.signal(signal.SIGTERM)
        return self.wait()


class Rig(live_rig.Rig):
    """The driver, the daemon, and a workload for each CPU that runs only when it is asked to."""

    def __init__(self, guest, workloads=2):
        guest.run(f"insmod {DRIVER}")
        super().__init__(guest)
        self.pmu, self.undo = guest.pmu, {}
        self.loads = [Workload(guest, cpu, user="carol") for cpu in range(workloads)]
        self.owners = {tid: load.pid for load in self.loads for tid in load.tids}
        self.both = "-p " + ",".join(str(load.pid) for load in self.loads)
        self.pause()

    def begin(self, profile, **settings):
        self.undo = self.pmu.set(profile=profile, log=1, poison=1, **settings) | self.undo
        self.pmu.reset()

    def set(self, **settings):
        self.undo = self.pmu.set(**settings) | self.undo

    def clean_up(self):
        self.pause()
        self.daemon.signal(signal.SIGCONT)
        try:
            while self.jobs:
                self.jobs.pop().stop(signal.SIGKILL)
            until(lambda: self.daemon.poll() or "record-" not in str(self.call("status", "root")),
                  "the end of the recordings")
            super().clean_up()
            until(lambda: self.guest.read_text("/sys/module/dsd/refcnt") == "0\n", "the last close")
        finally:
            self.pmu.set(**self.undo)
            self.undo = {}
        self.pmu.reset()
        self.guest.assert_clean_log()

    def resume(self):
        for load in self.loads:
            load.resume()

    def pause(self):
        for load in self.loads:
            load.pause()

    def made(self, kind="pebs"):
        """The records that the PMU has made of each workload."""
        counts = self.pmu.counts()
        return [counts.of_label(load.pid, kind) for load in self.loads]

    def produce(self, records, kind="pebs"):
        goals = [made + records for made in self.made(kind)]
        self.resume()
        until(lambda: all(map(int.__ge__, self.made(kind), goals)), "records", pause=0.005)
        self.pause()

    def record(self, arguments, user="carol"):
        return Recorder(self, f"record {arguments}", user)

    def follow(self, name, user="carol"):
        return Recorder(self, f"watch {name}", user)

    def ours(self, stream):
        return [sample for sample in stream.samples if sample.get("tid") in self.owners]

    def audit(self, *streams, root=False, whole=True):
        """Each sample is a logged record, once. If `whole`, none of the workloads' is missing."""
        log = [record for record in self.pmu.records() if not record.dropped]
        made, given = collections.defaultdict(list), collections.defaultdict(list)
        for record in log:
            made[record.cpu, record.kind].append((logged_fields(self.pmu.profile, record),
                                                  thread_of(record)))
        for number, stream in enumerate(streams):
            self.check_samples(stream, root)
            for sample in stream.samples:
                tid = sample.get("tid")
                kind = "bts" if sample["type"] == "branch" else "pebs"
                given[sample["cpu"], kind, sample["event"], number].append(
                    (Given(sample), tid if tid is None or tid in self.owners else 0))
        for key, samples in given.items():
            assert_among(samples, made[key[:2]], key)

        if whole:
            records = sum(record.counters.bit_count() or 1 for record in log if thread_of(record))
            ours = sum(len(self.ours(stream)) for stream in streams)
            # A record whose task is unknown has no tid for root, and is withheld from others.
            doubt = sum(stream.lost + stream.end["filtered"]
                        + sum("tid" not in sample for sample in stream.samples)
                        for stream in streams)
            assert 0 < ours <= records <= ours + doubt, (ours, records, doubt)
        return {sample["event"] for stream in streams for sample in self.ours(stream)}

    def check_samples(self, stream, root):
        pebs_format, times = FORMATS[self.pmu.profile], {}
        assert stream.header["source"] == "kmod" and "mulated" in stream.header["cpu"]["name"]
        for record in stream.of_type("config", "sample", "branch"):
            if record["type"] == "config":
                config, periods = record, {e["name"]: e.get("period") for e in record["events"]}
                continue
            assert record["gen"] == config["gen"], record
            assert "pid" in record or (pebs_format < 3 and not {"tid", "comm"} & {*record}), record
            assert root or all(value < KERNEL_START for value in Given(record).values()), record
            if record.get("tid") in self.owners:
                assert record["pid"] == self.owners[record["tid"]], record
                assert record["comm"] == "kmod_workload", record
                assert record.get("mode") != "user" or record["dso"].endswith("/kmod_workload")
            if record["type"] == "sample":
                assert record["period"] == periods[record["event"]], record
                assert record.get("exact", pebs_format >= 2) == (pebs_format >= 2), record
                assert ("time" in record) == (pebs_format >= 3), record
            if "time" in record:
                assert record["time"] >= max(config["time"], times.get(record["cpu"], 0)), record
                times[record["cpu"]] = record["time"]
