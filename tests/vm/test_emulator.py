# SPDX-License-Identifier: MIT
"""The emulated PMU, judged by Linux's own driver and stock perf; and `./dev guest`."""

import os
import re
import shlex
import subprocess
import sys
from collections import Counter, namedtuple

import pytest

import manual
from harness import PROFILES, SOURCE, Guest, Kernel
from live_rig import until

LABEL = 7
ROUNDS = 20000
# More than the static workload runs before and after its loop, of any event.
START_UP = 30000
# Far more than the end of an NMI takes, or the workload would never get to run.
IBS_PERIOD = 4000

# What Linux logs of the CPU, and its PMUs in the order of the CPUs that have them.
HYBRID = ["cpu_core", "cpu_atom"]
DRIVERS = {
    "core2": (["PEBS fmt0+", "Core2 events", "4-deep LBR"], ["cpu"]),
    "nehalem": (["PEBS fmt1+", "Nehalem events", "16-deep LBR"], ["cpu"]),
    "haswell": (["PEBS fmt2+", "Haswell events", "16-deep LBR"], ["cpu"]),
    "skylake": (["PEBS fmt3+", "Skylake events", "32-deep LBR"], ["cpu"]),
    "icelake": (["PEBS fmt4+-baseline", "Icelake events", "32-deep LBR"], ["cpu"]),
    "kvm": (["PEBS fmt4+,", "Icelake events"], ["cpu"]),
    "sapphirerapids": (["+-baseline", "Sapphire Rapids events", "Architectural LBR"], ["cpu"]),
    "alderlake": (["+-baseline", "Alderlake Hybrid events"], HYBRID),
    "graniterapids": (["+-baseline", "Granite Rapids events"], ["cpu"]),
    "lunarlake": (["+-baseline", "Lunarlake Hybrid events"], HYBRID),
    "arrowlake-h": (["+-baseline", "ArrowLake-H Hybrid events"], [*HYBRID, "cpu_lowpower"]),
    "pantherlake": (["Architectural PEBS", "Pantherlake Hybrid events"], HYBRID),
    "clearwaterforest": (["Architectural PEBS", "Darkmont events"], ["cpu"]),
    "zen4": (["AMD PMU driver", "AMD IBS detected", "16-deep LBR"], ["cpu"]),
}
WITHOUT_LATENCY = ("core2", "kvm")
MACHINES = [*PROFILES.items(), ("icelake", "rt"), ("zen4", "newest")]

Sample = namedtuple("Sample", "ip addr source weight")


class Rig:
    """perf records in the guest. Its files are read on the host, which is far quicker."""

    def __init__(self, guest, workload, folder):
        self.guest, self.pmu, self.folder = guest, guest.pmu, folder
        self.profile = guest.pmu.profile
        self.cores = list(enumerate(DRIVERS[self.profile][1]))
        listing = subprocess.check_output(["nm", workload], text=True)
        self.at = {name: int(address, 16)
                   for address, name in re.findall(r"^(\w+) \w (\w+)$", listing, re.M)}
        (folder / "usr/local/bin").mkdir(parents=True)
        (folder / "usr/local/bin/workload").symlink_to(workload)
        guest.install("perf")
        guest.install(workload)
        # Reading the kernel's symbols would take most of each run of perf.
        guest.run("mount --bind /dev/null /proc/kallsyms")
        # What libc runs before main() depends on where the stack lies.
        guest.write("/proc/sys/kernel/randomize_va_space", "0")

    def stat(self, events, work, cpu=0):
        self.pmu.reset()
        result = self.guest.run(f"taskset -c {cpu} perf stat -x ';' -e {','.join(events)} "
                                f"workload {work}")
        return [int(line.split(";")[0]) for line in result.stderr.splitlines()]

    def record(self, options, work, cpu=0, reset=True):
        if reset:
            self.pmu.reset()
        self.guest.run(f"taskset -c {cpu} perf record -q -o perf.data -BN --no-bpf-event "
                       f"--synth=no {options} workload {work}")
        self.guest.get("/tmp/perf.data", self.folder / "perf.data")

    def refuses(self, options):
        return self.guest.run(f"perf record -q -o perf.data {options} true", check=False).status

    def perf(self, *arguments):
        return subprocess.run(["perf", *arguments], cwd=self.folder, capture_output=True,
                              text=True, check=True).stdout

    def script(self, fields, *options):
        return self.perf("script", "--symfs", self.folder, "-F", fields, *options).splitlines()

    def ips(self):
        return Counter(int(line, 16) for line in self.script("ip"))

    def samples(self):
        rows = [re.fullmatch(r"\s*(\w+)\s+(\w+) \|.*\s(\d+)\s+(\w+)", line).groups()
                for line in self.script("addr,data_src,weight,ip")]
        return [Sample(int(ip, 16), int(addr, 16), int(source, 16), int(weight))
                for addr, source, weight, ip in rows]

    def record_loads(self, pmu, period, work, cpu=0, threshold=3, options=""):
        """As `perf mem record` does. IBS counts every op, in the kernel too."""
        event = f"{pmu}/mem-loads,ldlat={threshold}/upp"
        if self.profile == "zen4":
            event, options, period = "ibs_op/cnt_ctl=1/", "-a", IBS_PERIOD
        elif self.profile in ("sapphirerapids", "alderlake") and pmu != "cpu_atom":
            event = f"'{{{pmu}/mem-loads-aux/u,{event}}}'"
        self.record(f"-d -W -c {period} -e {event} {options}", work, cpu)


def level(source):
    """From perf_mem_data_src: the level's number if it has one, else its old flags."""
    number = {1: "L1", 2: "L2", 3: "L3", 0xd: "RAM"}.get(source >> 33 & 0xf)
    return number or {0x8: "L1", 0x20: "L2", 0x40: "L3", 0x80: "RAM"}.get(source >> 5 & 0x3ff8)


def booted(profile, series, build, folder, **options):
    with Guest(Kernel(series), pmu=profile, **options) as guest:
        yield Rig(guest, build / "tests/emulator/workload", folder)


@pytest.fixture(scope="class", params=MACHINES, ids="-".join)
def rig(request, build, tmp_path_factory):
    yield from booted(*request.param, build, tmp_path_factory.mktemp("perf"))


class TestEveryProfile:
    def test_linux_knows_the_cpu(self, rig):
        log = rig.guest.run("dmesg").stdout
        assert [words for words in DRIVERS[rig.profile][0] if words not in log] == []
        for cpu, pmu in rig.cores[1:]:
            assert rig.guest.read_text(f"/sys/bus/event_source/devices/{pmu}/cpus") == f"{cpu}\n"
        assert re.search(r"model name.*\(emulated PMU\)", rig.guest.read_text("/proc/cpuinfo"))

    def test_counts(self, rig):
        rounds = 1000000
        known = {"zen4": {"c0": 7, "c2": 3, "129": 2, "229": 2}, "core2": {"c0": 7, "c4": 3},
                 "nehalem": {"c0": 7, "c4": 3, "10b": 2, "20b": 2}}
        each = known.get(rig.profile, {"c0": 7, "c4": 3, "81d0": 2, "82d0": 2})
        for cpu, pmu in rig.cores:
            counts = rig.stat([f"{pmu}/config=0x{code}/u" for code in each], f"loop {rounds}", cpu)
            for count, times in zip(counts, each.values(), strict=True):
                assert 0 <= count - times * rounds < START_UP

    def test_precise_instructions_and_addresses(self, rig):
        at = rig.at
        for cpu, pmu in rig.cores:
            if rig.profile == "kvm":
                rig.record("-c 101 -e cpu/config=0x81d0/upp", f"loop {ROUNDS}")
                ips = rig.ips()
                assert ips.total() == rig.pmu.counts()["pebs"]
                assert ips[at["loop_load"]] == pytest.approx(ROUNDS / 101, abs=1)
                continue
            if rig.profile == "core2":
                rig.record("-c 101 -e instructions:upp", f"loop {ROUNDS}")
                ips = rig.ips()
                assert sum(ips.values()) == rig.pmu.counts()["pebs"]
                for name in ("load", "store", "call", "return", "after_call", "jump"):
                    assert ips[at[f"loop_{name}"]] == pytest.approx(ROUNDS / 101, abs=1)
                continue
            rounds = 40 * ROUNDS if rig.profile == "zen4" else ROUNDS
            rig.record_loads(pmu, 101, f"loop {rounds}", cpu)
            samples = rig.samples()
            loads = [sample for sample in samples if sample.ip == at["loop_load"]]
            assert {s.addr for s in loads} == {at["source"]}
            hits = sum(level(s.source) == "L1" for s in loads)
            if rig.profile == "zen4":
                # With IBS the caches see the kernel too, so a load after an interrupt can miss.
                assert hits >= len(loads) - 5
                assert len(loads) == pytest.approx(rounds / IBS_PERIOD, rel=0.5)
                assert {s.addr for s in samples if s.ip == at["loop_store"]} == {at["target"]}
            else:
                assert hits == len(loads) == pytest.approx(ROUNDS / 101, abs=1)
                assert len(samples) == rig.pmu.counts()["pebs"]

    def test_stores_and_registers(self, rig):
        if rig.profile in ("core2", "nehalem", "zen4"):
            assert "mem-stores" not in rig.guest.run("ls /sys/devices/cpu/events").stdout
            return
        for cpu, pmu in rig.cores:
            rig.record(f"-d -W -Iax,bx,cx,si,r9 -c 101 -e {pmu}/mem-stores/upp", f"loop {ROUNDS}",
                       cpu)
            stores = [sample for sample in rig.samples() if sample.ip == rig.at["loop_store"]]
            if rig.profile == "kvm":  # basic records have no address
                assert {sample.addr for sample in stores} == {0}
            else:
                assert {(s.addr, level(s.source)) for s in stores} == {(rig.at["target"], "L1")}
                assert {line.partition("ABI:2")[2].replace(" ", "")
                        for line in rig.script("ip,iregs") if f"{stores[0].ip:x} " in line} == \
                    {"AX:0x101010101010101BX:0x1CX:0x2SI:0x3R9:0x4"}
            assert len(stores) == pytest.approx(ROUNDS / 101, abs=1)

    def test_levels_and_latencies(self, rig):
        if rig.profile in WITHOUT_LATENCY:
            assert rig.refuses("-e cpu/config=0x1cd,config1=3/upp")
            return
        for cpu, pmu in rig.cores:
            rig.record_loads(pmu, 509, f"levels {300000 if rig.profile == 'zen4' else 40000}", cpu)
            samples = rig.samples()
            for name, latency in (("L1", 5), ("L2", 14), ("L3", 50), ("RAM", 250)):
                found = Counter((level(sample.source), sample.weight) for sample in samples
                                if sample.ip == rig.at[f"load_{name.lower()}"])
                # IBS has no latency for a hit in L1.
                expected = (name, 0 if (rig.profile, name) == ("zen4", "L1") else latency)
                assert found[expected] > max(0.7 * found.total(), 5), (pmu, found)

    def test_c2c_names_the_falsely_shared_line(self, rig):
        if rig.profile in WITHOUT_LATENCY:
            assert rig.refuses("-e cpu/mem-loads/upp")
            return
        options = "--sample-cpu --phys-data"
        for _, pmu in rig.cores[1:2]:
            options += f" -e {pmu}/mem-loads,ldlat=3/upp"
        rounds = 400000 if rig.profile == "zen4" else 30000
        rig.record_loads(rig.cores[0][1], 101, f"share {rounds}", options=options)
        report = rig.perf("c2c", "report", "--stdio", "--no-source", "-d", "tot")
        table = report.partition("Shared Data Cache Line Table")[2].partition("Pareto")[0]
        rows = re.findall(r"^\s+\d+\s+(0x\w+)\s+\S+\s+\d+\s+[\d.]+%\s+(\d+)", table, re.M)
        # IBS also samples the kernel and perf. The threads' start and end move a few lines once.
        hitm = {int(line, 16): int(count) for line, count in rows if int(line, 16) < 1 << 32}
        assert [line for line, count in hitm.items() if count > 2] == [rig.at["shared"]], hitm
        assert not {rig.at["apart"], rig.at["apart"] + 64} & set(hitm)

    def test_branch_stacks(self, rig):
        at = rig.at
        if rig.profile == "kvm":
            assert rig.refuses("-b")
            return
        newest_first = [(at["loop_jump"], at["loop_load"]),
                        (at["loop_return"], at["loop_after_call"]),
                        (at["loop_call"], at["loop_return"])]
        depth = {"core2": 4, "nehalem": 16, "haswell": 16, "zen4": 16}.get(rig.profile, 32)
        # From Ice Lake on, a precise event has them in its PEBS record.
        for precise in ("", "pp") if depth == 32 else ("",):
            rig.record(f"-j any,u -c 5003 -e {rig.cores[0][1]}/config=0xc0/u{precise}",
                       f"loop {ROUNDS}")
            stacks = [[(int(a, 16), int(b, 16)) for a, b in re.findall(r"(0x\w+)/(0x\w+)/", line)]
                      for line in rig.script("brstack")]
            right = [(newest_first * 12)[first:first + depth] for first in range(3)]
            # The return from an interrupt spoils the next 75 instructions' stacks.
            assert sum(stack in right for stack in stacks) >= 7 * ROUNDS // 5003 - 4

    def test_branch_trace(self, rig):
        at = rig.at
        if rig.profile in ("kvm", "zen4"):
            assert "intel_bts" not in rig.guest.run("ls /sys/bus/event_source/devices").stdout
            return
        rig.record("--per-thread -e intel_bts//u", "loop 3000")
        branches = Counter(tuple(int(end, 16) for end in line.split("=>"))
                           for line in rig.script("ip,addr", "--itrace=b"))
        missing = [2999 - branches[at["loop_jump"], at["loop_load"]],
                   3000 - branches[at["loop_call"], at["loop_return"]],
                   3000 - branches[at["loop_return"], at["loop_after_call"]]]
        # perf does not print the last record of each piece of the trace.
        pieces = int(re.search(r"AUXTRACE events: +(\d+)", rig.perf("report", "--stats"))[1])
        assert min(missing) >= 0 and sum(missing) < pieces
        counts = rig.pmu.counts()
        assert counts.of_label(LABEL, "bts") > 8999 and counts["bts_dropped"] == 0


@pytest.fixture(scope="class")
def icelake(build, tmp_path_factory):
    yield from booted("icelake", "6.12", build, tmp_path_factory.mktemp("perf"))


@pytest.fixture(scope="class")
def haswell(build, tmp_path_factory):
    yield from booted("haswell", "6.12", build, tmp_path_factory.mktemp("perf"), args="pti=on")


LOADS = "-d -c 101 -e cpu/config=0x81d0/upp"
BATCH = 65536 // 64  # records of LOADS in Linux's buffer


class TestSettings:
    def test_counts_are_exact(self, icelake):
        events = ["instructions:u", "branches:u", "cycles:u", "r81d0:u", "r82d0:u"]
        short, long = (icelake.stat(events, f"loop {rounds}") for rounds in (100000, 300000))
        assert [b - a for a, b in zip(short, long)] == [200000 * n for n in (7, 3, 7, 2, 2)]
        assert icelake.pmu.counts().of_event(0x81d0, "events") == long[3]

    def test_the_log_has_what_perf_gets(self, icelake):
        with icelake.pmu.settings(log=1):
            icelake.record(LOADS, f"loop {ROUNDS}")
        logged = [(record.words[4], record.words[1]) for record in icelake.pmu.records()]
        assert logged == [tuple(int(word, 16) for word in line.split())
                          for line in icelake.script("addr,ip")]
        assert len(logged) == icelake.pmu.counts().of_label(LABEL, "pebs") > 2 * ROUNDS // 101

    def test_call_stacks_in_lbr(self, icelake):
        icelake.record("--call-graph lbr -c 5003 -e instructions:u", f"loop {ROUNDS}")
        newest = Counter(re.findall(r"branch callstack.*\n.* 0: 0*(\w+)\n.* 1: 0*(\w+)",
                                    icelake.perf("report", "-D")))
        call = f"{icelake.at['loop_return']:x}", f"{icelake.at['loop_call']:x}"
        # One instruction in seven is inside the call.
        assert newest[call] == pytest.approx(ROUNDS / 5003, abs=1)

    def test_load_latency_can_see_a_share_of_the_loads(self, icelake):
        with icelake.pmu.settings(tagged=10):
            icelake.record_loads("cpu", 11, f"loop {ROUNDS}")
        assert icelake.ips().total() == pytest.approx(2 * ROUNDS / 10 / 11, rel=0.25)

    def test_an_armed_counter_takes_one_event_more(self, icelake):
        with icelake.pmu.settings(arm=1):
            icelake.record("-c 9 -e cpu/config=0x81d0/upp", f"loop {ROUNDS}")
        counts = icelake.pmu.counts()
        assert counts["pebs"] == pytest.approx(counts.of_event(0x81d0, "events") / 10, abs=10)

    def test_skid_moves_only_an_imprecise_sample(self, icelake):
        for skid, precise, label in ((0, "", "store"), (1, "", "call"), (1, "pp", "load")):
            with icelake.pmu.settings(skid=skid):
                icelake.record(f"-c 401 -e cpu/config=0x81d0/u{precise}", f"loop {ROUNDS}")
            assert icelake.ips()[icelake.at[f"loop_{label}"]] == pytest.approx(ROUNDS / 401, abs=1)

    @pytest.mark.parametrize("late, overflows", [(5, False), (100, True)])
    def test_a_late_interrupt_overflows_the_buffer(self, icelake, late, overflows):
        with icelake.pmu.settings(late_pmi=late, poison=1):
            icelake.record(LOADS, f"loop {3 * BATCH * 101 // 2}")
        counts = icelake.pmu.counts()
        assert counts["late_pmis"] > 0 and (counts["pebs_dropped"] > 0) == overflows
        assert icelake.ips().total() == counts["pebs"] - counts["pebs_dropped"]

    def test_late_bts_drops_what_does_not_fit(self, icelake):
        icelake.record("-m 4M -d -c 1 -e branches:u", "loop 3000")
        assert icelake.ips()[icelake.at["loop_jump"]] == 2999
        with icelake.pmu.settings(late_pmi=1000):
            icelake.record("-d -c 1 -e branches:u", "loop 3000")
        assert icelake.pmu.counts()["bts_dropped"] > 1000

    def test_hotplug(self, icelake):
        for state in "01":
            icelake.guest.write("/sys/devices/system/cpu/cpu1/online", state)
        icelake.record(LOADS, f"loop {ROUNDS}", cpu=1)
        assert icelake.ips().total() == icelake.pmu.counts().cpus[1]["pebs"] > 2 * ROUNDS // 101

    def test_chaos_lands_all_over_its_range(self, icelake):
        """Linux loses nothing to interrupts and records at any instruction of the kernel."""
        def record_more():
            icelake.record("-c 100003 -e instructions:pp", "levels 1000", reset=False)
            given.append(icelake.ips().total())
            return icelake.pmu.counts().chaos_places > 50

        given = []
        icelake.pmu.reset()
        with icelake.pmu.settings(chaos=3000, chaos_nmis=0, chaos_begin=1 << 63, chaos_end=-1):
            until(record_more, "50 places")
        assert sum(given) == icelake.pmu.counts()["pebs"]

    def test_chaos_sends_nmis(self, icelake):
        icelake.guest.allow_log("NMI received for unknown reason|Dazed and confused|"
                                "unknown_nmi_error: .* suppressed")
        icelake.pmu.reset()
        begin, end = icelake.at["loop_return"], icelake.at["loop_jump"] + 1
        with icelake.pmu.settings(chaos=200, chaos_begin=begin, chaos_end=end):
            icelake.stat(["instructions:u"], "loop 14000")
        counts = icelake.pmu.counts()
        assert counts.chaos_places == 7
        assert 0 < icelake.guest.kernel_log().count("unknown reason") <= counts["nmis"]

    def test_qemu_keeps_operands_out_of_the_flags(self, icelake):
        assert icelake.guest.run("workload flags 0", check=False).status == 0

    def test_bad_commands_change_nothing(self, icelake):
        with pytest.raises(ValueError, match="no such setting"):
            icelake.pmu.set(skid=3, skidd=1)
        with pytest.raises(ValueError, match="no such profile"):
            icelake.pmu.set(profile="pentium")
        with pytest.raises(ValueError, match="refuses"):
            icelake.pmu.write_msr(0, 0x38f, 1 << 20)
        assert icelake.pmu.set(skid=0) == {"skid": 0}


class TestOldFormats:
    def test_linux_drops_the_records_that_collide(self, haswell):
        with haswell.pmu.settings(collide=10):
            haswell.record(f"{LOADS} -e cpu/config=0x82d0/upp", f"loop {ROUNDS}")
        counts = haswell.pmu.counts()
        assert counts["collisions"] >= counts["pebs"] // 10 > 50
        assert haswell.ips().total() == counts["pebs"] - counts["collisions"]

    def test_an_event_that_cannot_be_sampled_is_a_breach(self, haswell):
        haswell.record("-c 101 -e cpu/config=0xc4/upp", "loop 3000")
        assert haswell.pmu.counts()["pebs"] == 0
        assert "cannot sample the event 0x00c4" in haswell.pmu.take_breaches()[0]

    def test_a_buffer_that_is_not_mapped_is_a_breach(self, haswell):
        """Linux leaves DS_AREA set while its buffers are gone."""
        area = haswell.pmu.read_msr(0, 0x600)
        for ds_area in (0, area):
            haswell.pmu.write_msr(0, 0x600, ds_area)
            haswell.pmu.write_msr(0, 0x1d9, 0x3c0)
            haswell.guest.run("taskset -c 0 workload loop 1")
            haswell.pmu.write_msr(0, 0x1d9, 0)
            assert haswell.pmu.counts()["bts_dropped"] > 0
            assert ("DS area is not writable" in haswell.pmu.take_breaches()[0]) == (ds_area == 0)


def test_linux_reads_records_in_fragments(build, tmp_path):
    for rig in booted("clearwaterforest", "newest", build, tmp_path):
        rig.pmu.set(fragments=1)
        rig.record_loads("cpu", 101, f"loop {ROUNDS}", options="-Iax")
        samples = rig.samples()
        assert len(samples) == rig.pmu.counts()["pebs"]
        assert {s.addr for s in samples if s.ip == rig.at["loop_load"]} == {rig.at["source"]}


def test_the_watchdog_works_beside_the_counters_of_firmware(build, tmp_path):
    for rig in booted("skylake", "6.1", build, tmp_path, watchdog=True,
                      pmu_settings={"firmware_fixed": 0x330}):
        log = rig.guest.run("dmesg").stdout
        assert "hw-PMU resources (MSR 38d is 330)" in log and "NMI watchdog: Enabled" in log
        with rig.pmu.settings(cycles=20):
            rig.guest.wait_for("workload loop 5000000; grep -E 'NMI: +[1-9]' /proc/interrupts")
        assert 0 <= rig.stat(["r81d0:u"], f"loop {ROUNDS}")[0] - 2 * ROUNDS < START_UP


def dev_guest(build, *arguments, **options):
    """What `./dev guest` runs once it has built the programs."""
    environment = {**os.environ, "PYTHONPATH": SOURCE / "tests/vm", "DSD_BUILD": build}
    return subprocess.run([sys.executable, "-m", "harness", "guest", *arguments], env=environment,
                          capture_output=True, text=True, timeout=1200, **options)


def test_dev_guest_runs_a_command_beside_dsd(build, tmp_path):
    (tmp_path / "two words").write_text("copied\n")
    done = dev_guest(
        build, "--kernel", "6.1", "--copy", "two words", "--copy", "/usr/bin/jq",
        "cat two*; id -nG; ./jq -n 1+1; until dsctl status | grep running >&2; do sleep 0.1; done; "
        "perf stat -e cycles true && exit 3",
        cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "copied\ncarol dsd\n2\n"), done.stderr
    assert "emulated" in done.stderr
    assert re.search(r"[1-9]\d* +cycles", done.stderr)
    assert re.search(r"memory +running", done.stderr)


def test_the_readme_and_the_tutorial_find_false_sharing_with_pebs(build):
    command, shown = manual.steps("docs/tutorial.md")[-1]
    for page in "README.md", "tools/demo.sh":
        assert command.replace("--copy ", "--copy build/examples/") in (SOURCE / page).read_text()
    done = dev_guest(build, *shlex.split(command)[2:], cwd=build / "examples")
    assert done.returncode == 0, done.stderr
    manual.check_output(done.stdout, shown)


@pytest.mark.parametrize("arguments, message", [
    (["--cpu", "pentium"], "choose from 'core2'"),
    (["--copy", "/missing"], "cannot read /missing"),
    (["--cpu", "pantherlake", "--kernel", "6.1"], "use --kernel newest"),
    (["ls", "/"], "in quotes"),
])
def test_dev_guest_names_a_mistake(build, arguments, message):
    done = dev_guest(build, *arguments)
    assert done.returncode == 2 and message in done.stderr and not done.stdout
