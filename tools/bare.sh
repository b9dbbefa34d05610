# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# ./dev bare: the README's commands, as an ordinary user on a Debian that has only git and sudo.

declare -A BARE_SUITES=([12]=bookworm [13]=trixie)
BARE_URL=file:///srv/dsd.git

# The first process of new mount and pid namespaces; its arguments are the folder and a command.
# With pivot_root, unlike chroot, the tests can make user namespaces. The kernel's settings are
# read-only, so that no package's script changes the host's.
# shellcheck disable=SC2016
BARE_ENTER='
	PATH=/usr/sbin:/usr/bin
	mount --bind "$1/root" "$1/root"
	cd "$1/root"
	mount --bind "$1/debs" var/cache/apt/archives
	mount -t proc proc proc
	mount --bind -o ro proc/sys proc/sys
	mount --bind -o ro /sys sys
	mount -t tmpfs -o mode=755 tmpfs dev
	for name in null zero full random urandom tty; do
		touch dev/$name && mount --bind /dev/$name dev/$name
	done
	mkdir dev/pts && mkdir -m 1777 dev/shm
	mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
	ln -s pts/ptmx /proc/self/fd dev/
	ln -s fd/0 dev/stdin && ln -s fd/1 dev/stdout && ln -s fd/2 dev/stderr
	pivot_root . mnt
	hash -r
	umount --lazy /mnt
	runuser --login user --command "$2"
	exit'

# bare_mirror LABEL: the address from which the host gets that part of Debian, if it does.
bare_mirror() {
	# shellcheck disable=SC2016
	apt-get indextargets --format '$(REPO_URI)' "Label: $1" 'Identifier: Packages' | sed -n 1p
}

# bare_bootstrap SUITE ARCHIVE
bare_bootstrap() {
	local main security options

	main=$(bare_mirror Debian) security=$(bare_mirror Debian-Security)
	[ -n "$main" ] || die "apt has no package list of Debian; on Debian, run apt-get update"
	# The host's proxy and validity settings, which mmdebstrap would not read.
	mapfile -t options < <(apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)')
	say "making a bare $1"
	as_root mmdebstrap --quiet --variant=apt --include=git,sudo,passwd,mount --format=tar \
		"${options[@]/#/--aptopt=}" --dpkgopt=force-unsafe-io "$1" - "deb $main $1 main" \
		${security:+"deb $security $1-security main"} >"$2.part"
	mv "$2.part" "$2"
}

# bare_unpack FOLDER: a new root, in which no package starts a server.
bare_unpack() {
	as_root rm -rf --one-file-system "$1/root"
	# shellcheck disable=SC2016
	as_root sh -ec '
		mkdir "$1/root" && cd "$1/root"
		tar --numeric-owner -xf ../root.tar
		cp /etc/hosts /etc/resolv.conf etc/
		printf "#!/bin/sh\nexit 101\n" >usr/sbin/policy-rc.d && chmod 755 usr/sbin/policy-rc.d
		chroot . /usr/sbin/useradd --create-home --shell /bin/bash user
		echo "user ALL=(ALL:ALL) NOPASSWD: ALL" >etc/sudoers.d/user' sh "$1"
}

# bare_publish FOLDER: puts the last commit behind BARE_URL.
bare_publish() {
	rm -rf "$1/dsd.git"
	git init --quiet --bare --initial-branch=main "$1/dsd.git"
	git push --quiet "$1/dsd.git" HEAD:refs/heads/main
	as_root cp -rT "$1/dsd.git" "$1/root/srv/dsd.git"
	as_root chroot "$1/root" chown -R user: /srv/dsd.git
}

# bare_run VERSION [COMMAND]
bare_run() {
	local folder=${XDG_CACHE_HOME:-$HOME/.cache}/dsd/bare-$1
	local fetch="if [ -d dsd ]; then git -C dsd fetch -q && git -C dsd checkout -q origin/main;
		else git clone -q $BARE_URL; fi"

	mkdir -p "$folder/debs/partial"
	[ -e "$folder/root.tar" ] || bare_bootstrap "${BARE_SUITES[$1]}" "$folder/root.tar"
	if [ $# = 1 ] || [ ! -d "$folder/root" ]; then
		bare_unpack "$folder"
	fi
	bare_publish "$folder"
	as_root unshare --mount --pid --kill-child bash -ec "$BARE_ENTER" bash "$folder" \
		"$fetch && cd dsd && { ${2:-./dev demo && ./dev test}; }"
}

verb_bare() {
	local version

	[ $# -le 2 ] || die_usage "bare takes a version and one command, in quotes"
	choose versions "12 13" "${@:1:1}"
	packages_install bare
	can_be_root "to make the roots and to enter them" || die "bare needs root"
	# shellcheck disable=SC2154
	for version in "${chosen[@]}"; do
		bare_run "$version" "${@:2}"
		say "Debian $version passed, after $SECONDS s"
	done
}
