/* SPDX-License-Identifier: MIT */
/* One process's /tmp/perf-PID.map: lines of "START SIZE name", which a JIT compiler appends. */
#pragma once

#include "symbols/store.h"

struct jit;

/* NULL when out of memory. */
struct jit *jit_new(struct store *store, uint32_t pid);
struct jit *jit_free(struct jit *jit);

/* The code at @address for a sample taken at @time, which is 0 if unknown; or NULL. */
const struct code *jit_code(struct jit *jit, uint64_t address, uint64_t time);
