#!/bin/sh
# SPDX-License-Identifier: MIT
# ThreadSanitizer's shadow memory does not fit the widest address randomization of newer kernels.
# Some containers forbid turning that off.
if setarch -R true 2>/dev/null; then
	exec setarch -R "$@"
fi
exec "$@"
