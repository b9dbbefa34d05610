#!/bin/bash
# SPDX-License-Identifier: MIT
# Prints the data address and the latency of each sample of a session, with socat and jq.
set -euo pipefail

jq -cn --arg name "${1:?usage: watch.sh SESSION}" \
	'{jsonrpc: "2.0", id: 1, method: "session.watch", params: {name: $name}}' |
	socat -t 86400 - "UNIX-CONNECT:${DSD_SOCKET:-/run/dsd/dsd.sock}" |
	jq -rn '
		def fail: . + "\n" | halt_error(1);
		label $done
		| (inputs
			| if .error then .error.message | fail
			elif .addr then "\(.addr) \(.latency // "-")"
			elif .type == "end" then "produced \(.produced)", break $done
			else empty end),
		("the daemon went away before the end of the stream" | fail)'
