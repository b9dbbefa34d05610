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

from harness import SERIES, SOURCE, Kernel, derived_root
from harness.host import which

# DKMS takes minutes in a guest, so it builds beforehand. dsd itself then goes again.
PREPARE = """
    dpkg -i dsd_*.deb dsd-dkms_*.deb
    version=$(dpkg-query -W -f '${Version}' dsd-dkms)
    for release in $(ls /lib/modules); do
        modinfo -k $release -F vermagic dsd >/srv/vermagic-$release
        [ $release = $booted ] || dkms remove dsd/$version -k $release
    done
    dpkg --purge --force-depends dsd
    userdel dsd
"""
CONFIG = "/etc/dsd/dsd.conf"
WATCHDOG = "/run/watchdog"
SCRAPE = "curl -sf http://127.0.0.1:10737/metrics"
BUSY = "while :; do /bin/true; done"
CAP_SYS_ADMIN = 21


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
def guest(boot_shared, kernel, packages, tmp_path_factory):
    root = derived_root(tmp_path_factory.mktemp("image"), f"booted={kernel.release}{PREPARE}",
                        [packages["dsd"], packages["dsd-dkms"]])
    model = [ko for ko in kernel.build("kmod", make=["DSD_MODEL=1"]) if ko.name == "dsd_model.ko"]
    guest = boot_shared(root=root, modules=model, slub_debug=False,
                        args="rcupdate.rcu_expedited=1",
                        files={f"/srv/{name}.deb": deb for name, deb in packages.items()})
    root.unlink()
    # DKMS signs the module with a key that this kernel does not know.
    guest.allow_log("module verification failed")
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


def watch_busy_machine(guest, options):
    """The first samples that a member of the group sees while another user works."""
    load = guest.start(BUSY, user="bob")
    watcher = guest.start(f"dsctl watch {options} >watched", user="carol")
    try:
        guest.wait_for("""[ "$(grep -c '^{"type":"sample"' watched)" -ge 20 ]""")
    finally:
        load.stop()
        assert watcher.stop().status == 0, watcher.stderr()
    stream = [json.loads(line) for line in guest.read_text("/tmp/watched").splitlines()]
    guest.run("rm watched")
    return stream


def sessions(guest):
    reply = json.loads(guest.run("dsctl status --json").stdout)
    return {session["name"]: session for session in reply["sessions"]}


def kill_and_await_return(guest):
    old = show(guest, "MainPID")
    assert old != "0"
    guest.run(f"kill -9 {old}")
    guest.wait_for(f"! systemctl show --value -p MainPID dsd | grep -qxE '0|{old}'")


def capabilities(guest):
    status = guest.read_text(f"/proc/{show(guest, 'MainPID')}/status")
    return int(re.search(r"CapPrm:\s+(\w+)", status)[1], 16)


def test_dkms_has_built_for_both_kernels_and_loaded_nothing(guest):
    for release in (Kernel(series).release for series in SERIES):
        assert guest.read_text(f"/srv/vermagic-{release}").split()[0] == release
    guest.run("test ! -e /sys/module/dsd")
    assert show(guest, "UnitFileState", "dsd-kmod") == "disabled"


def test_install_and_start(guest):
    guest.run("dpkg -i /srv/dsd.deb /srv/libdsd0.deb /srv/libdsd-dev.deb", timeout=300)
    assert (show(guest, "UnitFileState"), show(guest, "ActiveState")) == ("enabled", "inactive")
    guest.run("systemctl start dsd")
    assert show(guest, "StatusText") == "Sessions: 1 running"
    assert guest.run(f"ps -o user= {show(guest, 'MainPID')}").stdout == "dsd\n"
    assert guest.read_text("/proc/sys/kernel/perf_event_paranoid") == "3\n"
    assert capabilities(guest) >> CAP_SYS_ADMIN & 1


def test_an_ordinary_user_records_their_command_and_no_more(guest):
    stream = records(guest, "dsctl record -e page-faults -c 1 -- /bin/true", "alice")
    assert any(sample.get("dso", "").endswith("ld-linux-x86-64.so.2") for sample in samples(stream))
    assert guest.run("dsctl watch memory", user="alice", check=False).status == 1


def test_a_member_watches_the_system_and_metrics_count(guest):
    assert any(sample["comm"] == "true" for sample in samples(watch_busy_machine(guest, "memory")))
    assert re.search(r'(?m)^dsd_event_weighted_total{session="memory",event="page-faults"} [1-9]',
                     guest.run(SCRAPE, user="bob").stdout)


def test_kernel_functions_have_names_and_cgroups_can_be_sampled(guest):
    guest.run("dsctl start clock -G system.slice -e cpu-clock:k -c 10000000", user="carol")
    stream = watch_busy_machine(guest, "clock --symbols")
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


def test_sessions_return_after_kill_9(guest):
    guest.write("/proc/sys/kernel/perf_event_paranoid", "2")
    kill_and_await_return(guest)
    assert {name: session["state"] for name, session in sessions(guest).items()} == {
        "memory": "running", "carol/clock": "running"}
    guest.run("dsctl stop clock", user="carol")


def test_below_paranoid_3_it_works_without_cap_sys_admin(guest):
    assert not capabilities(guest) >> CAP_SYS_ADMIN & 1
    assert samples(records(guest, "dsctl record -e page-faults -c 1 -- /bin/true", "alice"))


def test_the_module_and_its_model_in_the_sandbox(guest):
    # QEMU has no NMI watchdog to turn on.
    guest.write(WATCHDOG, "1\n")
    guest.write("/run/systemd/system/dsd-kmod.service.d/watchdog.conf",
                f"[Service]\nBindPaths={WATCHDOG}:/proc/sys/kernel/nmi_watchdog\n")
    guest.run("systemctl daemon-reload && systemctl start dsd-kmod")
    assert guest.read_text(WATCHDOG) == "0\n"
    assert guest.run("stat -c '%U %G %a' /dev/dsd").stdout == "dsd root 600\n"
    guest.wait_for("systemctl is-active dsd")
    guest.wait_for("insmod /modules/dsd_model.ko cpu=icelake tick_us=10000")

    guest.write(CONFIG, guest.read_text(CONFIG).replace("#event", "event"))
    guest.run("systemctl reload dsd")
    guest.wait_for(f"""{SCRAPE} | grep -q 'session="memory",source="model"'""")
    assert all("latency" in sample for sample in samples(watch_busy_machine(guest, "memory")))
    assert re.search(r"(?m)^dsd_load_latency_weighted_cycles_sum{.*} [1-9]",
                     guest.run(SCRAPE).stdout)
    stream = records(guest, "dsctl record -e page-faults -c 1 -- /bin/true", "alice")
    assert stream[0]["source"] == "perf" and samples(stream)

    kill_and_await_return(guest)
    stream = watch_busy_machine(guest, "memory")
    assert stream[0]["source"] == "model" and samples(stream)


def test_stopping_the_module_undoes_it(guest):
    guest.write(CONFIG, "[daemon]\nmetrics = 127.0.0.1:10737\n")
    guest.run("systemctl reload dsd")
    wait_for_status(guest, "No sessions")
    assert guest.read_text("/sys/kernel/debug/dsd_model/breaches") == ""
    guest.wait_for("rmmod dsd_model")
    guest.run("systemctl stop dsd-kmod")
    assert show(guest, "Result", "dsd-kmod") == "success"
    guest.run("test ! -e /sys/module/dsd")
    assert guest.read_text(WATCHDOG) == "1\n"
    guest.wait_for("systemctl is-active dsd")


def test_an_idle_daemon_sleeps(guest):
    def switches():
        return int(re.search(r"(?m)^voluntary_ctxt_switches:\s+(\d+)", guest.read_text(status))[1])

    pid = show(guest, "MainPID")
    status = f"/proc/{pid}/status"
    guest.wait_for(f"grep -q '^232 ' /proc/{pid}/syscall")  # epoll_wait
    began, before = time.monotonic(), switches()
    time.sleep(2)
    # One for the watchdog, and one if its notice has to wait for PID 1.
    assert switches() - before <= 2 * (1 + (time.monotonic() - began) // 30)
    assert show(guest, "WatchdogUSec") == "1min"


def test_stop_and_start_by_the_socket(guest):
    guest.run("systemctl stop dsd")
    assert (show(guest, "ActiveState"), show(guest, "Result")) == ("inactive", "success")
    guest.run("dsctl status", user="alice")
    assert show(guest, "ActiveState") == "active"


def test_purge(guest):
    guest.run("systemctl start dsd-kmod")
    guest.run("dpkg --purge dsd-dkms dsd libdsd-dev libdsd0", timeout=600)
    left = guest.run("pgrep -l -u dsd; dkms status; systemctl list-units --no-legend 'dsd*'; "
                     "find /etc /run/dsd /var/lib/dsd /usr/src /usr/libexec /sys/module "
                     "/lib/modules/*/updates -maxdepth 4 -name 'dsd*'", check=False)
    assert left.stdout == ""
