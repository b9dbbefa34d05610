/* SPDX-License-Identifier: MIT */
/* The false sharing that the sharing report finds, in terms of types. */
#pragma once

#include "symbols/types/access.h"

/* Two offsets from the start of one object. The second may lie outside it, and then wraps around.
 */
struct rivalry {
	const struct data_type *type;
	uint64_t offset, other;
};

/* Zeroed is empty. */
struct rivalries {
	struct rivalry *at;
	size_t n;
};

static inline void rivalries_done(struct rivalries *rivalries)
{
	free(rivalries->at);
}

/* @state is that of analysis_sharing. */
void sharing_rivalries(const void *state, struct rivalries *ret);
