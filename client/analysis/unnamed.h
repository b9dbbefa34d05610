/* SPDX-License-Identifier: MIT */
/* Counts the samples whose code or data has no name, and says why in the limits. */
#pragma once

#include "base/json.h"
#include "symbols/symbols.h"

struct unnamed_count {
	uint64_t samples; /* with or without a name */
	double weight;
	struct table causes; /* by file, or by the placeholder for what is in none */
};

/* Zeroed is empty. */
struct unnamed {
	const char *noun; /* what is counted; NULL for "samples" */
	struct unnamed_count code, data;
	bool names_kernel, names_jit; /* some such code has a name */
	bool several_events; /* whose periods do not add up, so shares are of samples */
	bool lacks_ips; /* no sample has the address of its code */
};

void unnamed_done(struct unnamed *unnamed);
/* Each takes all samples, named or not, with the sum of their periods. */
void unnamed_add_code(struct unnamed *unnamed, const struct function *function, uint64_t samples,
		      double weight);
void unnamed_add_data(struct unnamed *unnamed, const struct object *object, uint64_t samples,
		      double weight);
/* Appends the limits `unnamed` and `symbols` to the array @list. */
void unnamed_to_limits(struct unnamed *unnamed, struct symbols *symbols, struct json_object *list);
