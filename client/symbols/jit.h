/* SPDX-License-Identifier: MIT */
/* One process's /tmp/perf-PID.map: lines of "START SIZE name", which a JIT compiler appends. */
#pragma once

#include "symbols/store.h"

struct jit;

/* @parent is that of the process that @pid was forked from, or NULL. */
struct jit *jit_new(struct store *store, uint32_t pid, struct jit *parent);
struct jit *jit_unref(struct jit *jit);

/*
 * The code at @address for a sample taken at @time, which is 0 if unknown; or NULL. If the memory
 * is @inherited, the maps of the process's ancestors count too.
 */
const struct code *jit_code(struct jit *jit, uint64_t address, uint64_t time, bool inherited);
