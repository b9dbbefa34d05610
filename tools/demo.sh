# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# ./dev demo and ./dev shell: a private daemon in a temporary folder, and commands that use it.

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

# demo_begin BUILD: from here on, dsctl is that build's and talks to the private daemon.
demo_begin() {
	demo_build=$(readlink -f "$1")
	demo_start_daemon
	demo_wait_for_daemon
	export DSD_SOCKET=$demo_folder/dsd.sock PATH=$demo_build:$PATH
}

# demo_quietly COMMAND: its notices are shown only if it fails.
demo_quietly() {
	bash -c "$1" 2>notices {demo_input}>&- && return
	cat notices >&2
	return 1
}

# demo_step TITLE COMMAND AWK: shows the command, and the lines of its output that AWK chooses.
demo_step() {
	printf '# %s\n$ %s\n' "$1" "$2"
	demo_quietly "$2" | awk "$3"
}

# shellcheck disable=SC2016
demo_run() {
	# A report's conclusion follows the lines that describe its input, whose date may wrap.
	local summary='!NF { done = 1 }
		NR > 1 && !/^After:/ && /[a-z][a-z][a-z]/ { begun = 1 }
		begun && !done'

	demo_begin "$1"
	cd "$demo_folder" || exit
	cp "$demo_build"/examples/orders{,-fixed} .
	demo_quietly "dsctl record --heap -e page-faults -o before.zst -- ./orders"
	demo_quietly "dsctl record --heap -e page-faults -o after.zst -- ./orders-fixed"

	demo_step "Samples of examples/orders.c stream as JSON, and the last line counts what was lost." \
		"dsctl record -e page-faults --fields addr,member --where 'member == price' -- ./orders" \
		'/^{"type":"end"/ || /^{"type":"sample"/ && shown++ < 2'
	echo
	demo_step "Which data is slow? before.zst is from: dsctl record --heap -e page-faults" \
		"dsctl report data before.zst" "$summary"
	echo
	demo_step "Do threads fight over a cache line?" \
		"dsctl report sharing -e mem:stats.received:w -e mem:stats.sent:w -- ./orders" \
		"$summary" || say "this step needs hardware breakpoints; ./dev guest, below, does not"
	echo
	demo_step "Did it help to move the large note out of struct order?" \
		"dsctl diff data before.zst after.zst" "$summary"
	cat <<-'END'

		# Next: docs/tutorial.md, your own program, or PEBS on an emulated PMU.
		./dev shell 'dsctl report data -- ./your-program'
		./dev guest --copy build/examples/orders 'dsctl report sharing -- ./orders 10000000'
	END
}

demo_build_programs() {
	packages_install build
	BUILD_TARGET="dsd dsctl libdsd-heap.so examples/orders examples/orders-fixed" \
		build_in build >&2 </dev/null
}

verb_demo() {
	[ $# = 0 ] || die_usage "demo takes no arguments; to choose what is sampled, use ./dev shell"
	demo_build_programs
	demo_run build
}

# demo_shell BUILD FOLDER [COMMAND]
demo_shell() {
	demo_begin "$1"
	cd "$2" || exit
	if [ $# = 3 ]; then
		bash -c "$3" {demo_input}>&-
	else
		say "dsctl talks to a private daemon until you leave this shell"
		"${SHELL:-bash}" {demo_input}>&-
	fi
}

verb_shell() {
	[ $# -le 1 ] || die_usage "shell takes one command, in quotes"
	demo_build_programs
	# shellcheck disable=SC2154
	demo_shell build "$caller_folder" "$@"
}
