# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154
# Completion for dsctl and dsd, on top of bash-completion, which sets cur, prev, words and cword.
# Verbs, options and fields come from the program's own help.

# Offers the words on stdin. They may be other users' text, so nothing expands them.
_dsctl_offer() {
	local word stem=${1-}

	while read -r word _; do
		[[ -n $word && $stem$word == "$cur"* ]] && COMPREPLY+=("$stem$word")
	done
	return 0
}

# _dsctl_takes_value HELP OPTION
_dsctl_takes_value() {
	[[ $2 =~ ^-[-[:alpha:]]+$ ]] &&
		grep -qE -- "^ +(${2}, --[a-z-]+|(-., )?${2}) [^ ]" <<<"$1"
}

_dsctl_options() {
	sed -nE 's/^ +(-., )?(--[a-z-]+)(, (--[a-z-]+))?.*/\2\n\4/p' <<<"$1"
}

_dsctl_verbs() {
	"$dsctl" help | sed -n '/^Verbs:/,/^$/s/^  //p'
}

# _dsctl_ask VERB: the first column of one of the daemon's tables.
_dsctl_ask() {
	timeout 2 "$dsctl" "${socket[@]}" "$1" 2>/dev/null | sed '1d; /^$/q; /^ /d'
}

_dsctl_value() {
	local stem=${cur%"${cur##*,}"}

	case $1 in
	--socket | -o | --output | --ds-dump) _filedir ;;
	--symfs) _filedir -d ;;
	--session) _dsctl_offer < <(_dsctl_ask status) ;;
	-e | --event) _dsctl_offer "$stem" < <(_dsctl_ask events) ;;
	--fields) _dsctl_offer "$stem" < <("$dsctl" help fields | sed 1d) ;;
	-p | --pid) _dsctl_offer "$stem" < <(cd /proc && printf '%s\n' [0-9]*) ;;
	--source) _dsctl_offer < <(printf '%s\n' auto kmod perf) ;;
	--call-graph) _dsctl_offer < <(printf '%s\n' fp dwarf) ;;
	--heap) _dsctl_offer < <(printf '%s\n' yes no) ;;
	--by) _dsctl_offer < <(printf '%s\n' function line process thread cgroup unit container) ;;
	--weight) _dsctl_offer < <(printf '%s\n' samples period latency) ;;
	esac
}

# _dsctl_operand VERB POSITION HELP
_dsctl_operand() {
	case $1:$2 in
	help:0) _dsctl_offer < <(_dsctl_verbs && echo fields) ;;
	watch:0 | set:0 | flush:0 | pause:0 | resume:0 | stop:0 | status:0 | top:0)
		_dsctl_offer < <(_dsctl_ask status)
		;;
	report:0 | export:0) _dsctl_offer < <(sed -nE 's/^  ([a-z]+)  .*/\1/p' <<<"$3") ;;
	diff:0) _dsctl_operand report 0 "$("$dsctl" help report)" ;;
	decode:0 | report:1 | export:1 | diff:[12]) _filedir ;;
	record:0) _command_offset "$cword" ;;
	esac
}

_dsctl() {
	local cur prev words cword split dsctl help verb='' socket=() operands=0 i

	_init_completion -s || return
	dsctl=${words[0]}
	__expand_tilde_by_ref dsctl
	help=$("$dsctl" help 2>/dev/null) || return

	for ((i = 1; i < cword; i++)); do
		if _dsctl_takes_value "$help" "${words[i]}"; then
			[[ ${words[i]} == --socket ]] && socket=(--socket "${words[i + 1]}")
			((i++))
		elif [[ ${words[i]} == --socket=* ]]; then
			socket=("${words[i]}")
		elif [[ ${words[i]} == -- && $help == *COMMAND* ]]; then
			_command_offset $((i + 1))
			return
		elif [[ ${words[i]} == -?* ]]; then
			continue
		elif [[ -z $verb ]]; then
			verb=${words[i]}
			help=$("$dsctl" help "$verb" 2>/dev/null) || return
		elif [[ $verb == record ]]; then
			_command_offset "$i"
			return
		else
			((++operands))
		fi
	done

	if _dsctl_takes_value "$help" "$prev"; then
		_dsctl_value "$prev"
	elif $split; then
		return
	elif [[ $cur == -* ]]; then
		_dsctl_offer < <(_dsctl_options "$help")
	elif [[ -z $verb ]]; then
		_dsctl_offer < <(_dsctl_verbs)
	else
		_dsctl_operand "$verb" "$operands" "$help"
	fi
}

_dsd() {
	local cur prev words cword split

	_init_completion -s || return
	case $prev in
	--config | --socket) _filedir ;;
	--state-dir) _filedir -d ;;
	--metrics) ;;
	*) _dsctl_offer < <(_dsctl_options "$("${words[0]}" --help 2>/dev/null)") ;;
	esac
}

complete -F _dsctl dsctl
complete -F _dsd dsd
