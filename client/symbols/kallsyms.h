/* SPDX-License-Identifier: MIT */
/* Kernel names for a perf.data that was made on this kernel, since its last boot. */
#pragma once

#include "symbols/store.h"

struct kallsyms;

/* NULL unless @map is perf's record of the kernel's text. Reads nothing yet. */
struct kallsyms *kallsyms_new(struct store *store, const struct map_record *map);
struct kallsyms *kallsyms_free(struct kallsyms *kallsyms);

/* NULL outside the kernel's own text, and where /proc/kallsyms is of another kernel or hidden. */
const struct code *kallsyms_code(struct kallsyms *kallsyms, uint64_t address);
