# SPDX-License-Identifier: MIT
"""The Debian packages under systemd, from the install to the purge.

The tests are the steps of one story on one guest, and run in order.
"""

import json
import os
import re
import shutil
import subprocess
import time

import pytest

import manual
from harness import SERIES, SOURCE, Kernel, derived_root
from harness.host import which
from live_rig import until
from prometheus import relayed

# DKMS takes minutes in a guest, so it builds beforehand. dsd itself then goes again.
# Nothing can be built for the kernel 9.9.
PREPARE = """
    mkdir -p /lib/modules/9.9/build/include
    dpkg -i dsd_*.deb dsd-dkms_*.deb >/srv/skipped 2>&1 || { cat /srv/skipped; exit 1; }
    run-parts --exit-on-error --arg=9.9 /etc/kernel/header_postinst.d >>/srv/skipped 2>&1
    run-parts --exit-on-error --arg=9.9 --regex=dkms /etc/kernel/postinst.d >>/srv/skipped 2>&1
    rm -r /lib/modules/9.9
    version=$(dpkg-query -W -f '${Version}' dsd-dkms)
    for release in $(ls /lib/modules); do
        modinfo -k $release -F vermagic dsd >/srv/vermagic-$release
        [ $release = $booted ] || dkms remove dsd/$version -k $release
    done
    dpkg --purge --force-depends dsd
    userdel dsd
"""
CONFIG = "/etc/dsd/dsd.conf"
WATCHDOG = "/proc/sys/kernel/nmi_watchdog"
SCRAPE = "curl -sf http://127.0.0.1:10737/metrics"
BUSY = "while :; do /bin/true; done"
CONTAINER = "0123456789abcdef" * 4
CAP_SYS_ADMIN = 21
UNSIGNED = "module verification failed"  # DKMS signs with a key that this kernel does not know


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    which("dh")
    folder = tmp_path_factory.mktemp("packages")
    shutil.copytree(SOURCE, folder / "dsd",
                    ignore=shutil.ignore_patterns(".git", "build", "build-*", "tests"))
    options = {"DEB_BUILD_OPTIONS": "noopt nostrip", "DEB_CFLAGS_STRIP": "-g",
               "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    done = subprocess.run(["dpkg-buildpackage", "-b", "-us", "-uc"], cwd=folder / "dsd", text=True,
                          env={**os.environ, "PATH": "/usr/bin:/usr/sbin", **options},
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=1000)
    assert done.returncode == 0, done.stdout[-8000:]
    shutil.rmtree(folder / "dsd")
    return {deb.name.split("_")[0]: deb for deb in folder.glob("*.deb")}


@pytest.fixture(scope="module")
def image(kernel, packages, tmp_path_factory):
    root = derived_root(tmp_path_factory.mktemp("image"), f"booted={kernel.release}{PREPARE}",
                        [packages["dsd"], packages["dsd-dkms"]])
    yield {"root": root, "slub_debug": False, "args": "rcupdate.rcu_expedited=1",
           "files": {f"/srv/{name}.deb": deb for name, deb in packages.items()}}
    root.unlink()


@pytest.fixture(scope="module")
def guest(boot_shared, image, build):
    guest = boot_shared(**image, programs=[build / "tests/workloads/faulter"])
    guest.allow_log(UNSIGNED)
    return guest


def show(guest, name, unit="dsd"):
    return guest.run(["systemctl", "show", "--value", "-p", name, unit]).stdout.strip()


def wait_for_status(guest, text):
    guest.wait_for(f"systemctl show --value -p StatusText dsd | grep -qx '{text}'")


def records(guest, command, user):
    return [json.loads(line) for line in guest.run(command, user=user).stdout.splitlines()]


def samples(stream):
    assert stream[-1]["type"] == "end"
    return [record for record in stream if record["type"] == "sample"]


def watch_busy_machine(guest, options, text):
    """What a member of the group sees while another user works, until 20 samples have the text."""
    load = guest.start(BUSY, user="bob")
    watcher = guest.start(f"dsctl watch {options} >watched", user="carol")
    try:
        guest.wait_for(f"""[ "$(grep -c '^{{"type":"sample".*{text}' watched)" -ge 20 ]""")
    finally:
        load.stop()
        assert watcher.stop().status == 0, watcher.stderr()
    stream = [json.loads(line) for line in guest.read_text("/tmp/watched").splitlines()]
    guest.run("rm watched")
    return stream


def sessions(guest):
    reply = json.loads(guest.run("dsctl status --json").stdout)
    return {session["name"]: session for session in reply["sessions"]}


def wait_for_session(guest, name, **wanted):
    until(lambda: wanted.items() <= sessions(guest).get(name, {}).items(), str(wanted), pause=0.1)


def series(guest, name, **labels):
    """The values of a metric, by container if there is one, or else by unit."""
    found = {}
    for has, value in re.findall(rf"(?m)^{name}{{(.*)}} (\S+)$", guest.run(SCRAPE).stdout):
        has = json.loads("{" + re.sub(r'(\w+)=("(?:[^"\\]|\\.)*")', r'"\1":\2', has) + "}")
        if labels.items() <= has.items():
            found[has.get("container", has.get("unit"))] = float(value)
    return found


def kill_and_await_return(guest):
    old = show(guest, "MainPID")
    assert old != "0"
    guest.run(f"kill -9 {old}")
    guest.wait_for(f"! systemctl show --value -p MainPID dsd | grep -qxE '0|{old}'")
    guest.wait_for("systemctl is-active dsd")


def capabilities(guest):
    status = guest.read_text(f"/proc/{show(guest, 'MainPID')}/status")
    return int(re.search(r"CapPrm:\s+(\w+)", status)[1], 16)


def test_dkms_has_built_for_both_kernels_and_loaded_nothing(guest):
    for release in (Kernel(series).release for series in SERIES):
        assert guest.read_text(f"/srv/vermagic-{release}").split()[0] == release
    guest.run("test ! -e /sys/module/dsd")
    assert show(guest, "UnitFileState", "dsd-kmod") == "disabled"


def test_a_kernel_that_the_module_cannot_be_built_for_is_skipped(guest):
    """By the package's install, and by the hooks of a kernel and of its headers."""
    assert guest.read_text("/srv/skipped").count("dsd: skipping Linux 9.9") == 3


def test_install_and_start(guest):
    guest.run("dpkg -i /srv/dsd.deb /srv/libdsd0.deb /srv/libdsd-dev.deb")
    assert (show(guest, "UnitFileState"), show(guest, "ActiveState")) == ("enabled", "inactive")
    guest.run("systemctl start dsd")
    assert show(guest, "StatusText") == "Sessions: 1 running"
    assert guest.run(f"ps -o user= {show(guest, 'MainPID')}").stdout == "dsd\n"
    assert guest.read_text("/proc/sys/kernel/perf_event_paranoid") == "3\n"
    assert capabilities(guest) >> CAP_SYS_ADMIN & 1


def test_an_ordinary_user_records_their_command_and_no_more(guest):
    stream = records(guest, "dsctl record -e page-faults -c 1 -- /bin/true", "alice")
    assert any(sample.get("dso", "").endswith("ld-linux-x86-64.so.2") for sample in samples(stream))
    assert any(record.get("path") == "[unmapped]" for record in stream)
    assert guest.run("dsctl watch memory", user="alice", check=False).status == 1


def test_a_member_watches_the_system_and_metrics_count(guest):
    stream = watch_busy_machine(guest, "memory", '"true"')
    assert any(sample.get("comm") == "true" for sample in samples(stream))
    assert re.search(r'(?m)^dsd_event_weighted_total{session="memory",event="page-faults"} [1-9]',
                     guest.run(SCRAPE, user="bob").stdout)


def test_without_pebs_the_packaged_session_says_who_faults_and_on_what(guest):
    guest.run("systemd-run --wait --unit db faulter /tmp/db 'touch 5000'")
    done = guest.run("dsctl report data --session memory --last 10m "
                     """--where 'unit == "db.service"'""", "carol")
    assert re.search(r"(?m)^\[anon:0x200000000000\] has .* of page-faults", done.stdout)
    assert series(guest, "dsd_unit_event_weighted_total", event="page-faults")["db.service"] > 0


def test_the_readmes_commands_answer_without_pebs(guest):
    guest.run("systemd-run --wait --unit readme faulter /tmp/readme 'touch 20000'")
    block = next(block for block in manual.blocks("README.md", "sh") if "systemctl" in block)
    _, doctor, units, data, metrics = (
        guest.run(line.removeprefix("sudo "), "root" if line.startswith("sudo") else "carol").stdout
        for line in block.splitlines())
    assert re.search(r"(?m)^yes +Sample the whole system", doctor)
    assert re.search(r"(?m)^\S+ has [\d.]+% of page-faults", units) and "readme.service" in units
    assert re.search(r" has\s+[\d.]+%\s+of\s+page-faults", data) and "0x200000000000" in data
    assert 'unit="readme.service"' in metrics


def test_kernel_functions_have_names_and_cgroups_can_be_sampled(guest):
    guest.run("dsctl start clock -G system.slice -e cpu-clock:k -c 10000000", user="carol")
    stream = watch_busy_machine(guest, "clock --symbols", '"sym":')
    known = set(guest.read_text("/proc/kallsyms").split())
    names = [sample["sym"] for sample in samples(stream) if "sym" in sample]
    assert names and set(names) <= known


def test_the_journal_says_who_did_what(guest):
    guest.run("dsctl set clock -c 50000000", user="carol")
    guest.run("journalctl --sync")
    entries = records(guest, "journalctl -u dsd -o json", "root")
    told = {tuple(entry.get(f"DSD_{field}") for field in ("ACTION", "CLIENT_UID", "REASON"))
            for entry in entries}
    assert told >= {("record", "1000", None), ("refuse", "1000", "denied"),
                    ("start", "1002", None), ("set", "1002", None)}


def test_reload(guest):
    pid, packaged = show(guest, "MainPID"), guest.read_text(CONFIG)
    guest.write(CONFIG, packaged + "max-rat = 5\n")
    assert guest.run("systemctl reload dsd", check=False).status != 0
    guest.wait_for("journalctl -u dsd | grep -q \"did you mean 'max-rate'\"")

    guest.write(CONFIG, packaged.replace(":10737", ":10738")
                + "[session second]\nevent = major-faults\n")
    guest.run("systemctl reload dsd")
    wait_for_status(guest, "Sessions: 3 running")
    assert 'session="second"' in guest.run("curl -sf http://127.0.0.1:10738/metrics").stdout
    assert show(guest, "MainPID") == pid
    guest.write(CONFIG, packaged)


def reload(guest, sections):
    guest.write(CONFIG, "[daemon]\nmetrics = 127.0.0.1:10737\n" + sections)
    guest.run("systemctl reload dsd")


def test_a_restarted_service_goes_on_counting(guest):
    def faults():
        guest.run("dsctl flush db")
        return series(guest, "dsd_unit_event_weighted_total", session="db")["db.service"]

    packaged = guest.read_text(CONFIG)
    reload(guest, "[session db]\ncgroup = system.slice/db.service\nevent = page-faults\n")
    wait_for_session(guest, "db", state="waiting")
    guest.run("mkfifo /tmp/db.in")
    guest.run(["systemd-run", "--unit=db", "sh", "-c",
               "exec faulter /tmp/db <>/tmp/db.in >>/tmp/db.out"])
    counts = []
    for gen in 1, 2:
        wait_for_session(guest, "db", gen=gen, state="running")
        guest.run("echo touch 1000 >/tmp/db.in")
        guest.wait_for(f"[ $(grep -c 1000 /tmp/db.out) = {gen} ]")
        counts.append(faults())
        guest.run(f"systemctl {'restart' if gen == 1 else 'stop'} db")
    # The rest are the faults of starting the program.
    assert 1000 <= counts[0] < 2000 and 1000 <= counts[1] - counts[0] < 2000
    wait_for_session(guest, "db", state="waiting")
    assert series(guest, "dsd_session_unsampled_seconds_total", session="db", cause="waiting")[None]
    guest.write(CONFIG, packaged)


def test_only_names_that_root_chose_are_labels(guest):
    def work_in(cgroup):
        return ["sh", "-ec", 'mkdir -p "$0"; echo $$ >"$0/cgroup.procs"; '
                "exec faulter /tmp/truth-$$ 'touch 100' </dev/null", f"/sys/fs/cgroup/{cgroup}"]

    packaged = guest.read_text(CONFIG)
    reload(guest, "[session all]\nall-cpus = yes\nevent = page-faults:u\nperiod = 10\n")
    wait_for_session(guest, "all", state="running")
    guest.run(work_in('lxc.payload.a"\t\\'))
    guest.run(work_in("user.slice/user-1000.slice/secret.scope"))
    guest.run(["systemd-run", "--wait", "--unit=ci", "--uid=alice", "-pDelegate=yes"] + [
        word.replace("$", "$$") for word in work_in("system.slice/ci.service/lxc.payload.secret")])
    guest.run(["sh", "-ec", "cd /sys/fs/cgroup; mkdir lent.slice; chown -R alice lent.slice; "
               'echo $$ >lent.slice/cgroup.procs; exec setpriv --reuid alice "$@"', "sh",
               *work_in("lent.slice/secret.service")])
    guest.run("dsctl pause all")

    units = series(guest, "dsd_unit_event_weighted_total", session="all")
    assert {'a"\\x09\\', "user.slice", "ci.service", "none"} <= set(units)
    assert "secret" not in guest.run(SCRAPE).stdout
    assert sum(units.values()) == series(guest, "dsd_event_weighted_total", session="all")[None]
    guest.write(CONFIG, packaged)


def test_sessions_return_after_kill_9(guest):
    guest.write("/proc/sys/kernel/perf_event_paranoid", "2")
    kill_and_await_return(guest)
    assert {name: session["state"] for name, session in sessions(guest).items()} == {
        "memory": "running", "carol/clock": "running"}
    guest.run("dsctl stop clock", user="carol")


def test_below_paranoid_3_it_works_without_cap_sys_admin(guest):
    assert not capabilities(guest) >> CAP_SYS_ADMIN & 1
    assert samples(records(guest, "dsctl record -e page-faults -c 1 -- /bin/true", "alice"))


def test_where_the_module_cannot_run_its_unit_changes_nothing(guest):
    # This guest has no PMU, and so no NMI watchdog to turn on.
    guest.write("/run/watchdog", "1\n")
    guest.write("/run/systemd/system/dsd-kmod.service.d/watchdog.conf",
                f"[Service]\nBindPaths=/run/watchdog:{WATCHDOG}\n")
    before = show(guest, "MainPID"), guest.run("stat -c %y /run/watchdog").stdout
    assert guest.run("systemctl daemon-reload && systemctl start dsd-kmod", check=False).status
    guest.wait_for("journalctl -u dsd-kmod | grep -q 'cannot run on this machine (no-ds)'")
    guest.run("test ! -e /sys/module/dsd && systemctl reset-failed dsd-kmod")
    assert (show(guest, "MainPID"), guest.run("stat -c %y /run/watchdog").stdout) == before


def test_an_idle_daemon_sleeps(guest):
    def switches():
        return int(re.search(r"(?m)^voluntary_ctxt_switches:\s+(\d+)", guest.read_text(status))[1])

    def stays_asleep():
        before = switches()
        time.sleep(2)
        return switches() == before

    guest.write(CONFIG, "[daemon]\nmetrics = 127.0.0.1:10737\n")
    guest.run("systemctl reload dsd")
    wait_for_status(guest, "No sessions")
    pid = show(guest, "MainPID")
    status = f"/proc/{pid}/status"
    guest.wait_for(f"grep -q '^232 ' /proc/{pid}/syscall")  # epoll_wait
    # It still has the last session's tracepoints to close, and the watchdog wakes it every 30 s.
    until(stays_asleep, "two seconds without a wakeup")
    assert show(guest, "WatchdogUSec") == "1min"


def test_stop_and_start_by_the_socket(guest):
    guest.run("systemctl stop dsd")
    assert (show(guest, "ActiveState"), show(guest, "Result")) == ("inactive", "success")
    guest.run("dsctl status", user="alice")
    assert show(guest, "ActiveState") == "active"


def purge(guest, packages):
    guest.run(f"dpkg --purge {packages}", timeout=600)
    left = guest.run("pgrep -l -u dsd; dkms status; systemctl list-units --no-legend 'dsd*'; "
                     "find /etc /run/dsd /var/lib/dsd /usr/src /usr/libexec /sys/module "
                     "/lib/modules/*/updates -maxdepth 4 -name 'dsd*'", check=False)
    assert left.stdout == ""


def test_purge(guest):
    purge(guest, "dsd-dkms dsd libdsd-dev libdsd0")


@pytest.fixture(scope="module")
def pmu_guest(boot_shared, image, build):
    """A second guest, with a PMU and a default boot."""
    guest = boot_shared(**image, pmu="icelake", watchdog=True, programs=[
        "perf", build / "tests/vm/kmod_workload", build / "tests/vm/accesses"])
    guest.allow_log(f"{UNSIGNED}|no longer affine|set affinity")
    guest.run("dpkg -i /srv/dsd.deb", timeout=600)
    return guest


@pytest.fixture
def always_on(pmu_guest):
    """That guest at 03:10, with dsd on the packaged config."""
    pmu_guest.run("date -s 03:10 && systemctl start dsd")
    yield pmu_guest
    pmu_guest.run("systemctl stop dsd.socket dsd")


def test_which_service_has_the_slow_loads_and_on_what(always_on, tmp_path):
    """db chases pointers in RAM. web and a container make twice and once as many loads, in L1."""
    guest, loads, latency = always_on, 6000000, "dsd_unit_load_latency_weighted_cycles"
    work = {"db.service": (8 << 20, loads), "web.service": (4096, 2 * loads),
            f"docker-{CONTAINER}.scope": (4096, loads)}
    db = """--session memory --where 'unit == "db.service"'"""

    def run(unit, arguments):
        how = "--scope" if unit.endswith(".scope") else "--wait"
        guest.run(f"systemd-run {how} --unit {unit} accesses {arguments}")

    with relayed(tmp_path) as (prometheus, relay):
        def ask(query):
            """A scrape that is late leaves no series until the next."""
            return {labels.get("container", labels.get("unit")): value
                    for labels, value in prometheus.wait_for(query)}

        def scrape(after):
            page = guest.run(f"dsctl {after} memory >&2 && {SCRAPE}").stdout
            relay(page)
            cpu = re.search(r"(?m)^process_cpu_seconds_total (.*)", page)[1]
            prometheus.wait_for(f"process_cpu_seconds_total == {cpu}")

        # rate() needs an earlier value.
        run("db.service", "chase 4096 1000000")
        scrape(after="flush")
        for unit, (size, count) in work.items():
            run(unit, f"chase {size} {count}")
        guest.run("date -s 03:15:01")
        guest.wait_for("dsctl watch memory --last 15m --where 'pid == 1' | grep -q clock-step")
        # A step of max-rate leaves a gap, which in a guest can be as long as this loop.
        for _ in range(4):
            run("db.service", "mixed 1000000")
            guest.run("dsctl flush memory")
            later = guest.run(f"dsctl report data {db} --since 03:15", "carol")
            if " loaded " in later.stdout:
                break
        scrape(after="pause")

        # The test's own commands run in vm-agent.service.
        slowest = ask(f'topk(1, rate({latency}_sum{{unit!="vm-agent.service"}}[1h]))')
        means = ask(f"{latency}_sum / {latency}_count")
        events = ask("dsd_unit_event_weighted_total")
        total = ask("dsd_event_weighted_total")[None]

    rows = guest.run("dsctl report processes --by unit --json --session memory --last 15m",
                     "carol").stdout
    estimates = {row.get("unit"): row["estimate"] for row in json.loads(rows)["processes"]}
    within = guest.run(f"dsctl report data {db} --since 03:10 --until 03:15", "carol")

    assert list(slowest) == ["db.service"]
    assert means["db.service"] > 4 * max(means["web.service"], means[CONTAINER])
    assert sum(events.values()) == total
    # Starting a unit takes loads too, and a step of max-rate leaves a gap.
    least = 0.9 if sessions(guest)["memory"]["gen"] == 1 else 0.2
    for (unit, (_, count)), label in zip(work.items(), ["db.service", "web.service", CONTAINER]):
        assert least * count < events[label] == estimates[unit] < count + 3 * loads, unit
    assert re.search(r"(?m)^chased has ", within.stdout)
    assert " loaded " in later.stdout, later.stdout
    assert " loaded " not in within.stdout


def perf_record(guest):
    """The PEBS records that stock perf has the PMU make of a short loop, or its complaint."""
    guest.pmu.reset()
    done = guest.run("taskset 1 perf record -B -N -e cpu/event=0xd0,umask=0x82/upp -c 1009 -d "
                     "-o /tmp/data kmod_workload 50000", check=False)
    return done.stderr if done.status else guest.pmu.counts().of_label(1, "pebs")


def watchdog_counts(guest):
    """Whether fixed counter 1 runs, with its interrupt on."""
    before = guest.pmu.read_msr(0, 0x30a)
    on = guest.read_text(WATCHDOG) == "1\n" and guest.pmu.read_msr(0, 0x38d) >> 4 & 0xb == 0xb
    guest.run("taskset 1 true")
    return on and guest.pmu.read_msr(0, 0x30a) != before


def assert_the_module_samples(guest):
    stream = records(guest, "dsctl record -e mem-loads:u -c 1009 -- kmod_workload 20000", "carol")
    assert stream[0]["source"] == "kmod" and len(samples(stream)) > 50
    assert all("latency" in sample for sample in samples(stream))
    assert "busy" in perf_record(guest)


def test_the_module_lives_with_perf_and_the_watchdog(pmu_guest):
    guest = pmu_guest
    assert watchdog_counts(guest) and (alone := perf_record(guest)) >= 99

    # Linux's PEBS stays on CPU 0: after hotplug it can misread its records (docs/emulator.md).
    guest.run("mkdir -p /run/systemd/system/dsd.service.d")
    guest.write("/run/systemd/system/dsd.service.d/cpu.conf", "[Service]\nCPUAffinity=0\n")
    guest.run("systemctl daemon-reload")
    guest.write(CONFIG, "[daemon]\nmetrics = 127.0.0.1:10737\n"
                "[session memory]\nevent = mem-loads:u\nall-cpus = yes\nperiod = 1009\n")
    guest.run("systemctl start dsd-kmod")
    assert guest.read_text(WATCHDOG) == "0\n"
    assert guest.run("stat -c '%U %G %a' /dev/dsd").stdout == "dsd root 600\n"
    guest.pmu.set(firmware_fixed=0x330)
    guest.run("systemctl start dsd")
    assert_the_module_samples(guest)
    metrics = guest.run(SCRAPE).stdout
    assert 'session="memory",source="kmod"' in metrics
    assert re.search(r"(?m)^dsd_load_latency_weighted_cycles_sum{.*} [1-9]", metrics)
    stream = records(guest, "dsctl record -e page-faults -c 1 -- /bin/true", "alice")
    assert stream[0]["source"] == "perf" and samples(stream)

    for online in "0", "1":
        guest.write("/sys/devices/system/cpu/cpu1/online", online)
    kill_and_await_return(guest)
    assert_the_module_samples(guest)
    assert guest.pmu.read_msr(0, 0x38d) == 0x330

    guest.write(CONFIG, "")
    guest.run("systemctl stop dsd-kmod")
    assert show(guest, "Result", "dsd-kmod") == "success"
    guest.run("test ! -e /sys/module/dsd")
    guest.wait_for("systemctl is-active dsd")
    assert watchdog_counts(guest) and perf_record(guest) == pytest.approx(alone, abs=2)

    guest.run("systemctl start dsd-kmod")
    purge(guest, "dsd-dkms dsd")
    assert watchdog_counts(guest)
