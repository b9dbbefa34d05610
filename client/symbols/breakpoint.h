/* SPDX-License-Identifier: MIT */
/* Breakpoints by name: `mem:stats.rx:w` becomes `mem:0x55d0c1a04048/8:w`, for the daemon. */
#pragma once

#include "event/spec.h"

/* Whether any event of @spec is a breakpoint with a name in place of its address. */
bool breakpoints_named(const struct spec *spec);

/*
 * Replaces the names by their addresses in the living processes @pids, which must agree. -ENOENT if
 * no file that is mapped so far defines one of them; @spec is then unchanged. @symfs may be NULL.
 */
int breakpoints_resolve(struct spec *spec, const pid_t *pids, size_t n_pids, const char *symfs,
			struct error *err);
