/* SPDX-License-Identifier: MIT */
/* Samples by address and time. Addresses lie far apart, so each data object has a band of its own.
 */
#pragma once

#include "export/export.h"

/* Zeroed is empty. */
struct heat {
	struct table by_object;
	struct band **bands;
	size_t n_bands;
};

void heat_done(struct heat *heat);
/* Ignores a sample without an address or a time. */
int heat_add(struct heat *heat, struct symbols *symbols, const struct process *process,
	     const struct sample *sample);
/* The busiest bands, and one for the rest. Call once. NULL when out of memory. */
struct json_object *heat_to_json(struct heat *heat);
