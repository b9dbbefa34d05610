/* SPDX-License-Identifier: MIT */
/*
 * Bounds the memory that each user's processes take in a table, so that whoever makes mappings
 * without end loses only the names of their own.
 */
#pragma once

#include "stream/tasks.h"

/* Zeroed, it bounds nothing. */
struct table_quota {
	const uint64_t *limit; /* bytes for each user */
	struct table usages; /* by uid */
	uint64_t told; /* when it last sent a notice */
};

/* After the last change of the table. */
void table_quota_done(struct table_quota *quota);
/*
 * Call before @tasks applies @map. Past the limit it turns @map into an unmapping, and sends a
 * notice to @sink now and then. Returns false if nothing is left of @map.
 */
bool table_quota_admit(struct table_quota *quota, struct tasks *tasks, struct map_record *map,
		       struct sink *sink);
