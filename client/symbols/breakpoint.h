/* SPDX-License-Identifier: MIT */
/* Breakpoints by name: `mem:stats.rx:w` becomes `mem:0x55d0c1a04048/8:w`, for the daemon. */
#pragma once

#include "spec/spec.h"

/* Whether any event of @spec is a breakpoint with a name in place of its address. */
bool breakpoints_named(const struct spec *spec);

/* Where names are looked up. */
struct breakpoint_scope {
	const pid_t *pids; /* living processes, which must agree */
	size_t n_pids;
	const char *symfs; /* or NULL */
	bool at_start; /* a command that is held before its own code runs */
	bool program_only; /* its libraries are not yet mapped */
};

/* Replaces the names by addresses. -ENOENT if one is not in @scope; @spec is then unchanged. */
int breakpoints_resolve(struct spec *spec, const struct breakpoint_scope *scope, struct error *err);
