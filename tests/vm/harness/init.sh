#!/bin/sh
# SPDX-License-Identifier: MIT
# PID 1 of the initramfs. Runs the agent here, or hands over to systemd on the disk $VM_ROOT.
set -e
export PATH=/usr/bin:/usr/sbin

add_users() {
	grep -q ^dsd: "$1/etc/group" || echo "dsd:x:900:" >>"$1/etc/group"
	sed -i '/^dsd:/ { s/[^:]$/&,/; s/$/carol/ }' "$1/etc/group"
	id=1000
	for name in alice bob carol; do
		echo "$name:x:$id:$id::/tmp:/bin/sh" >>"$1/etc/passwd"
		echo "$name:x:$id:" >>"$1/etc/group"
		id=$((id + 1))
	done
}

busybox mount -t proc proc /proc
busybox --install -s /usr/bin
mount -t devtmpfs dev /dev
for module in /virtio/*.ko; do
	[ ! -e "$module" ] || insmod "$module"
done

if [ -n "$VM_ROOT" ]; then
	until [ -b "$VM_ROOT" ]; do sleep 0.1; done
	mkdir /new
	mount -t ext4 "$VM_ROOT" /new
	add_users /new
	cp /usr/sbin/vm-agent /new/usr/sbin/
	units=/new/etc/systemd/system
	mkdir -p $units/multi-user.target.wants
	cat /etc/vm-agent.service >$units/vm-agent.service
	ln -s ../vm-agent.service $units/multi-user.target.wants/
	umount /proc /dev
	exec switch_root /new /lib/systemd/systemd
fi

mount -t sysfs sys /sys
mount -t debugfs debug /sys/kernel/debug
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs -o mode=1777,size=90% tmp /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up
chmod 755 /
echo "root:x:0:0::/root:/bin/sh" >/etc/passwd
echo "root:x:0:" >/etc/group
add_users ""

# Workloads keep other tasks off their CPUs by a real-time priority.
# shellcheck disable=SC3045 # dash has it
ulimit -r 99

# Not by exec: the shell stays to reap orphans.
vm-agent
