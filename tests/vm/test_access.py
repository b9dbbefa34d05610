# SPDX-License-Identifier: MIT
"""The rows of the access matrix that need system-wide sessions or a kernel breakpoint."""
import json
import re

import pytest

KERNEL_ADDRESS = re.compile(r"0x[89a-f][0-9a-f]{15}")
USER, MEMBER = "alice", "carol"


@pytest.fixture(scope="module")
def guest(boot_shared, build):
    guest = boot_shared(programs=[build / "dsd", build / "dsctl",
                                  build / "tests/workloads/wordcount"], args="nopti",
                        files={"/etc/dsd/dsd.conf": "[daemon]\nkernel-breakpoints = yes\n"})
    guest.run("mkdir -p /run /var/lib")
    guest.start("dsd")
    guest.wait_for("dsctl status")
    return guest


def samples(output):
    return [record for record in map(json.loads, output.splitlines()) if record["type"] == "sample"]


def test_a_member_sees_every_process_but_no_kernel_address_register_or_frame(guest):
    guest.run("dsctl start all -a -e page-faults -g --regs ip,sp,ax --phys --keep 10m")
    guest.run("ls -R /sys/bus > /dev/null", user="bob")
    guest.run("dsctl pause all")
    whole, cut = (guest.run("dsctl watch root/all --last 10m --symbols", user=user).stdout
                  for user in ("root", MEMBER))

    assert KERNEL_ADDRESS.search(whole) and not KERNEL_ADDRESS.search(cut)
    assert {"regs", "phys"} <= set().union(*samples(whole))
    assert not {"regs", "phys", "node"} & set().union(*samples(cut))
    assert [s["addr"] for s in samples(cut)] == [s["addr"] for s in samples(whole)]
    assert any(sample.get("comm") == "ls" for sample in samples(cut))
    assert any("sym" in sample for sample in samples(cut) if sample["mode"] == "kernel")

    for user, command in ((USER, "watch root/all --last 1s"), (USER, "status root/all"),
                          (MEMBER, "resume root/all"), (MEMBER, "start mine -a --regs ax"),
                          (MEMBER, "start mine -a --phys"), (USER, "start mine -G /")):
        run = guest.run(f"dsctl {command}", user=user, check=False)
        assert run.status == 1 and re.search("root|group", run.stderr), command
    guest.run("dsctl stop all")


def test_a_kernel_breakpoint_works_for_root_and_is_hidden_from_the_rest(guest):
    address = "0x" + guest.run("grep ' T __x64_sys_sync$' /proc/kallsyms").stdout.split()[0]
    guest.run(f"dsctl start hidden -a -e mem:{address}:x --keep 10m && sync")
    (hit,) = samples(guest.run("dsctl watch hidden --last 10m").stdout)
    assert (hit["ip"], hit["comm"]) == (address, "sync")

    for user in USER, MEMBER:
        runs = [guest.run(f"dsctl {command}", user=user, check=False) for command in
                ("status --json", "dump --json", "watch root/hidden --last 1s")]
        assert [run.status for run in runs] == [0, 0, 1]
        assert not KERNEL_ADDRESS.search("".join(run.stdout + run.stderr for run in runs))
        assert guest.run(f"dsctl start k -a -e mem:{address}:x", user=user, check=False).status == 1

    guest.run("dsctl start open -a -e page-faults")
    run = guest.run(f"dsctl set open -e mem:{address}:x", check=False)
    assert run.status == 1 and "others may watch" in run.stderr


def test_a_clock_that_is_set_dates_the_history_on_both_sides_of_the_step(guest):
    def commands(options):
        output = guest.run(f"dsctl watch dated {options}").stdout
        return {sample.get("comm") for sample in samples(output)} & {"uname", "sync"}, output

    guest.run("dsctl start dated -a -e page-faults --keep 10m")
    start = int(guest.run("uname >/dev/null; date +%s").stdout)
    guest.run(f"date -s @{start + 7200}")
    guest.wait_for("dsctl watch dated --last 10m --fields cpu | grep -q clock-step")
    guest.run("sync; dsctl pause dated")

    assert commands(f"--until @{start + 3600}")[0] == {"uname"}
    later, output = commands(f"--since @{start + 3600}")
    offset = int(json.loads(output.splitlines()[0])["realtime_offset_ns"])
    assert later == {"sync"} and samples(output)[0]["time"] + offset >= (start + 7200) * 10**9
    guest.run("dsctl stop dated")


def test_the_history_of_the_machine_names_a_container_that_is_gone(guest):
    """The container has a root of its own, and a client in it that sees nothing of this."""
    guest.run("mkdir -p /srv /mnt && mount -t tmpfs none /srv && mkdir /srv/image && "
              "cd /srv/image && mkdir app proc run usr tmp && cp -a /bin /lib /lib64 . && "
              "mv /usr/local/bin/wordcount app/server && cp /bin/sh app/sh")
    guest.run("dsctl start all -a -e page-faults:u -c 16 --keep 10m")
    guest.write("/tmp/enter", """
        mount --bind /srv/image /mnt && cd /mnt && mount -t proc none proc
        mount --rbind /run run && mount --rbind /usr usr
        exec chroot . /app/sh -ec 'dsctl record -e page-faults:u -c 16 --symbols -- /app/server
                              dsctl status --json
                              until [ -e /run/seen ]; do sleep 0.1; done'""")
    container = guest.start("unshare -rpfm sh -e /tmp/enter", user=MEMBER)
    guest.wait_for("dsctl watch all --last 1ms | grep -q '\"folder\":\"/image\"'")
    guest.run("touch /run/seen")
    *inside, status = container.wait().stdout.splitlines()
    assert json.loads(status) == {"sessions": []}
    assert {(sample["pid"] < 20, sample["dso"]) for sample in samples("\n".join(inside))
            if sample.get("sym") == "read_chunk"} == {(True, "/app/server")}

    for user in "root", MEMBER:
        output = guest.run("dsctl watch root/all --last 10m --fields dso "
                           "--where 'sym == \"read_chunk\"'", user=user).stdout
        assert {sample["dso"] for sample in samples(output)} == {"/app/server"}
    guest.run("dsctl stop all")
