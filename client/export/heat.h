/* SPDX-License-Identifier: MIT */
/* Events by address and time. Addresses lie far apart, so each data object has its own band. */
#pragma once

#include "analysis/analysis.h"
#include "export/export.h"

/* Zeroed is empty. */
struct heat {
	struct table by_object;
	struct band **bands;
	size_t n_bands;
};

void heat_done(struct heat *heat);
/* Adds the period of @hit, which touches @datum. Ignores one without an address or a time. */
void heat_add(struct heat *heat, const struct hit *hit, struct datum datum);
/* The busiest bands, and one for the rest. Call once. */
struct json_object *heat_to_json(struct heat *heat);
