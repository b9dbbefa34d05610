# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# ./dev demo: a private daemon in a temporary folder, and one recording through it.

# Runs dsd until its own input ends. The daemon thus stops however ./dev ends, and without a signal
# from us, which would need root once more.
# shellcheck disable=SC2016
DEMO_KEEPER='
	trap "" HUP INT
	folder=$2
	"$1" --config "$folder/dsd.conf" --socket "$folder/dsd.sock" --state-dir "$folder/state" &
	echo $! >"$folder/pid"
	read -r _
	kill $! 2>/dev/null
	wait
	rm -rf "$folder"'

demo_start_daemon() {
	local prefix=() paranoid

	paranoid=$(cat /proc/sys/kernel/perf_event_paranoid) || die "this kernel has no perf events"
	if [ $EUID != 0 ] && [ "$paranoid" -gt 2 ]; then
		can_be_root "for the daemon, since perf_event_paranoid is $paranoid; dsctl runs as you" ||
			die "at perf_event_paranoid=$paranoid only root may sample; run this as root," \
				"or have root run: sysctl kernel.perf_event_paranoid=2"
		prefix=(sudo)
	fi

	demo_folder=$(mktemp -d -t dsd-demo.XXXXXX)
	touch "$demo_folder/dsd.conf" "$demo_folder/log"
	exec {demo_input}> >(exec "${prefix[@]}" sh -c "$DEMO_KEEPER" sh "$demo_build/dsd" \
		"$demo_folder" >"$demo_folder/log" 2>&1)
	demo_keeper=$!
	trap demo_stop_daemon EXIT
}

demo_stop_daemon() {
	exec {demo_input}>&-
	wait "$demo_keeper" || true
}

demo_daemon_died() {
	[ -s "$demo_folder/pid" ] &&
		! grep -qs '^State:.[^Z]' "/proc/$(<"$demo_folder/pid")/status"
}

demo_wait_for_daemon() {
	local deadline=$((SECONDS + 30))

	until "$demo_build/dsctl" --socket "$demo_folder/dsd.sock" status &>/dev/null; do
		if demo_daemon_died || [ $SECONDS -ge $deadline ]; then
			cat "$demo_folder/log" >&2
			die "the daemon did not start"
		fi
		sleep 0.05
	done
}

# demo_run BUILD [OPTION...]
demo_run() {
	demo_build=$1
	local record=(record "${@:2}" -- "$demo_build/tests/workloads/demo")

	demo_start_daemon
	demo_wait_for_daemon
	say "running: dsctl ${record[*]}"
	"$demo_build/dsctl" --socket "$demo_folder/dsd.sock" "${record[@]}" {demo_input}>&-
}

verb_demo() {
	packages_install build
	build_in build >&2
	demo_run build "$@"
}
