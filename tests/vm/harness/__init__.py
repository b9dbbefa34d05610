# SPDX-License-Identifier: MIT
"""Boot Debian's kernels in QEMU and drive them from pytest on the host.

    def test_record(kernel, boot, build):           # runs once for each kernel
        guest = boot(programs=[build / "dsd"], modules=[kernel.build("tests/vm/pmu")])
        guest.run("insmod /modules/dsd_test_pmu.ko")
        daemon = guest.start("dsd --socket /tmp/dsd.sock")
        guest.wait_for("test -S /tmp/dsd.sock")
        assert guest.run("id -u", user="alice").stdout == "1000\\n"
        assert daemon.stop().status == 0

Fixtures (conftest.py)
    kernel       a Kernel, 6.1 and then 6.12; --kernel 6.1 or DSD_KERNELS=6.1 narrows that. "newest"
                 and "rt" (PREEMPT_RT; no Debian root) come only by --kernel, or by
                 @pytest.mark.parametrize("kernel", [...], indirect=True)
    boot         boot(**options) gives a Guest on `kernel` that lives as long as the test
    boot_shared  the same for module-scoped fixtures. A boot takes seconds: share it
    build        meson's build folder: $DSD_BUILD, or else build/
  When its fixture ends, a guest's kernel log must be clean, its PMU must have seen no breach of
  the hardware's rules, and QEMU is killed.

Options of boot()
    programs     host programs (paths, or names on PATH) for /usr/local/bin, with their libraries
    modules      .ko files, or lists of them, for /modules; they are not loaded
    files        {guest path: host Path, or the contents as bytes or str}
    args         more kernel arguments, such as "nopti". KPTI more than doubles the cost of a
                 process, so Debian guests have it only with "pti=on"
    pmu          a key of PROFILES: the CPU has that emulated PMU (docs/emulator.md). Such a guest
                 has no slub_debug, no NMI watchdog and no mitigations but "pti=on", unless asked,
                 and its kernel throttles no event
    pmu_settings, watchdog    the PMU's settings from power-on; True leaves the watchdog on
    slub_debug   True or False
    cpu, cpus, memory    "Skylake-Server", 2, 1024 (MiB)
    root         debian_root(): Debian with systemd as PID 1, in place of the busybox initramfs.
                 It has DKMS, both kernels' headers and dsd's libraries, so `dpkg -i` works. The
                 image is cached, and no guest changes it.
                 derived_root(folder, script, files): the same after a script has run in it at the
                 host's speed. Let DKMS build there: in a guest it takes minutes

Both kinds of guest have proc, sys, dev, debugfs, cgroup2 and /tmp mounted, dash as sh, util-linux's
setpriv, loopback and no other network. The users are root, alice (1000), bob (1001) and carol
(1002), who is in the group dsd (900). In the busybox guest, all may take a real-time priority.

A guest's clock is the host's, so on a busy host it jumps, and far fewer instructions run in a
second. Wait for a condition, or take a number from the PMU's counts; assume no speed.

Guest (guest.py). A command is a shell string or an argument list; a timeout is in seconds.
    run(command, user=, stdin=, timeout=TIMEOUT, check=True) -> Result(status, stdout, stderr)
    start(command, user=, stdin=) -> Job: pid, stdout(), stderr(), poll(), signal(), wait(), stop()
    wait_for(command, user=, timeout=)     repeat until it succeeds
    read(path), read_text(path), get(path, host_path)
    write(path, data, mode=), put(host_path, path), install(program)
    kernel_log(), assert_clean_log(), allow_log(regex)

Pmu (pmu.py), as guest.pmu
    counts() -> Counts: ["pebs"], ["bts"], ..., of_event(config), of_label(label, kind), cpus
    records(), with the setting log=1;  reset();  breaches(), take_breaches()
    set(**settings), `with settings(**settings)`;  read_msr(cpu, number), write_msr(cpu, number, x)

Kernel (kernel.py)
    series ("6.1"), release (uname -r), image, headers, debs (the packages that it came from)
    build(folder, make=[], edits=[]) -> the .ko files. Warnings of W=1 or sparse fail the build
    module(name) -> the bytes of one of its own modules;  path, the PATH that has its compiler

Kernels, modules and images are kept in ${XDG_CACHE_HOME:-~/.cache}/dsd; delete it at will. What
cannot be had raises Unavailable, which skips the test, or fails it under CI=true.
"""

from .debian import debian_root, derived_root
from .guest import Guest, Job, Result
from .host import BUILD, SOURCE, Unavailable
from .kernel import KERNELS, SERIES, BuildError, Kernel, chosen_series
from .pmu import PROFILES, Counts, Pmu, Record
from .qemu import TIMEOUT, GuestError

__all__ = ["BUILD", "KERNELS", "PROFILES", "SERIES", "SOURCE", "TIMEOUT", "BuildError", "Counts",
           "Guest", "GuestError", "Job", "Kernel", "Pmu", "Record", "Result", "Unavailable",
           "chosen_series", "debian_root", "derived_root"]
