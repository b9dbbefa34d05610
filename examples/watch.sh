#!/bin/bash
# SPDX-License-Identifier: MIT
# Prints the data address and the latency of each sample of a session, with socat and jq.
set -euo pipefail

jq -cn --arg name "${1:?usage: watch.sh SESSION}" \
	'{jsonrpc: "2.0", id: 1, method: "session.watch", params: {name: $name}}' |
	socat -t 86400 - "UNIX-CONNECT:${DSD_SOCKET:-/run/dsd/dsd.sock}" |
	jq -r '
		if .error then .error.message + "\n" | halt_error(1)
		elif .addr then "\(.addr) \(.latency // "-")"
		elif .type == "end" then "produced \(.produced)"
		else empty end'
