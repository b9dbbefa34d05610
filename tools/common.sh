# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the verbs of ./dev share: messages, root, packages and build folders.

# Debian's modules belong to this Python, whichever comes first on the PATH.
PYTHON=/usr/bin/python3

say() {
	printf 'dev: %s\n' "$*" >&2
}

die() {
	say "$@"
	exit 1
}

die_usage() {
	say "$*; see ./dev help"
	exit 2
}

# choose NOUN KNOWN [WORD...]: sets the array "chosen" to the words, or without any to all of KNOWN.
choose() {
	local noun=$1 known=$2 word

	shift 2
	for word; do
		[[ " $known " == *" $word "* ]] || die_usage "'$word' is not among the $noun: $known"
	done
	# shellcheck disable=SC2034
	read -ra chosen <<<"${*:-$known}"
}

# can_be_root PURPOSE: whether as_root will work. Any password is asked for now.
can_be_root() {
	[ $EUID != 0 ] || return 0
	command -v sudo >/dev/null || return
	say "using sudo $1"
	sudo true
}

as_root() {
	if [ $EUID = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_get() {
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
		-o Dpkg::Use-Pty=0 -o Acquire::Retries=3 "$@" </dev/null >&2
}

# One unreachable third-party archive fails the update, yet Debian's own lists may be fresh.
apt_update() {
	apt_get update || say "apt-get update failed; trying with the lists at hand"
}

# packages_listed COLUMN GROUP...: their packages in that column of tools/packages, one a line.
packages_listed() {
	awk -v column="$1" -v groups=" ${*:2} " \
		'index(groups, " " $1 " ") && $column && !seen[$column]++ { print $column }' tools/packages
}

# packages_for_dnf GROUP...: names those that rpm does not have. The build finds out what it lacks.
packages_for_dnf() {
	local package missing=()

	for package in $(packages_listed 3 "$@"); do
		rpm -q --whatprovides "$package" &>/dev/null || missing+=("$package")
	done
	[ ${#missing[@]} = 0 ] || say "to install what may be missing, run:" \
		"sudo dnf install --setopt=strict=0 ${missing[*]}"
}

# apt_offers PACKAGE...: those that are in apt's lists. A ? at the end of a name is dropped.
apt_offers() {
	apt-cache --no-all-versions show "${@%\?}" 2>/dev/null | sed -n 's/^Package: //p' || true
}

# packages_install GROUP...: installs what is missing of these groups of tools/packages.
packages_install() {
	local package installed missing offered=()

	if ! command -v apt-get >/dev/null; then
		[ "$*" = build ] || packages_for_dnf "$@"
		return
	fi
	installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' |
		sed -n 's/^installed \(.*\)/\1\n\1?/p')
	mapfile -t missing < <(packages_listed 2 "$@" | grep -vxFf <(echo "$installed"))
	[ ${#missing[@]} != 0 ] || return 0
	# A package that this release does not have is no reason to ask for root each time.
	if [ -n "$(apt_offers "${missing[@]}")" ] || [ -z "$(apt-get indextargets)" ]; then
		can_be_root "to install packages" || die "packages are missing; as root, run:" \
			"apt-get install --no-install-recommends $(apt_offers "${missing[@]}" | xargs)"
		apt_update
		mapfile -t offered < <(apt_offers "${missing[@]}")
		say "installing ${offered[*]}"
		apt_get install -y --no-install-recommends "${offered[@]}" || return
	fi
	for package in "${missing[@]}"; do
		[[ $package != *\? && " ${offered[*]} " != *" $package "* ]] || continue
		[ "${CI-}" != true ] || die "apt has no package $package"
		say "apt has no package $package; going on without it"
	done
}

# configure FOLDER [MESON OPTION...]: a warning stops only CI's plain build, since other compilers
# have other warnings, and sanitizers make gcc report false ones.
configure() {
	local strict=()

	[[ ${CI-} != true || $1 != build ]] || strict=(-Dwerror=true)
	meson setup "$@" "${strict[@]}" && return
	command -v apt-get >/dev/null || packages_for_dnf build
	return 1
}

# build_in FOLDER [MESON OPTION...]: configures, and builds those in $BUILD_TARGET or else all.
# Verbs may run side by side.
build_in() {
	mkdir -p "$1"
	(
		flock 9
		if [ ! -e "$1/build.ninja" ]; then
			configure "$@" 9>&- || exit
		elif [ /var/lib/dpkg/status -nt "$1/build.ninja" ]; then
			# Tests are left out while a tool of theirs is missing; it may be there now.
			meson setup --reconfigure "$1" 9>&- >/dev/null || exit
		fi
		# shellcheck disable=SC2086
		ninja -C "$1" ${BUILD_TARGET:-all} 9>&-
	) 9>"$1/dev.lock"
}

# build_while_installing GROUP...: the compiler need not wait for these packages.
build_while_installing() {
	local compiler status=0

	packages_install build
	build_in build &
	compiler=$!
	(packages_install "$@") || status=1
	wait $compiler && [ $status = 0 ] && build_in build >/dev/null
}

harness() {
	PYTHONPATH=tests/vm "$PYTHON" -m harness "$@"
}

# Debian drops a kernel from its archive when the next one comes, so old lists point at nothing.
kernels_fetch() {
	harness kernels 2>/dev/null && return
	if can_be_root "to refresh the package lists, which name the kernels to test on"; then
		apt_update
	fi
	harness kernels
}
