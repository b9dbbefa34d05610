#!/bin/sh
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# probes.sh COMPILER FLAGS...: prints a #define for each piece of code below that compiles.
# Distributions backport interfaces, so a kernel's version does not tell which ones it has.
set -eu

while IFS='|' read -r name header statement; do
	if printf '#include <%s>\nvoid probe(void);\nvoid probe(void) { %s }\n' "$header" "$statement" |
		"$@" -Werror=implicit-function-declaration -fsyntax-only -x c - 2>/dev/null; then
		echo "#define HAVE_$name"
	fi
done <<'END'
CPUID_API_H|asm/cpuid/api.h|
RDMSRQ|asm/msr.h|u64 value; rdmsrq(0, value); wrmsrq(0, value);
VM_FLAGS_SET|linux/mm.h|vm_flags_set(NULL, 0);
END
