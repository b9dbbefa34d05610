/* SPDX-License-Identifier: MIT */
/* Samples by their whole stack: the hottest paths to a function, and all that runs beneath it. */
#pragma once

#include "analysis/tally.h"

/* Zeroed is empty. */
struct paths {
	struct table by_hash; /* struct path */
	struct table ends; /* the first path that ends in a function, by its tally */
	struct tallies inclusive; /* by event, then by each function on the stack */
	struct path *newest;
	struct buf current;
	size_t bytes;
	uint64_t serial; /* of the path that is being counted */
	uint64_t unlisted; /* samples whose path found no room */
};

void paths_done(struct paths *paths);
/* Counts @hit, whose own function has the tally @leaf. */
void paths_add(struct paths *paths, const struct hit *hit, const struct tally *leaf,
	       const struct code *const *frames, size_t depth);

/* Sets "paths" to the hottest of those that end in @leaf. */
void paths_list(const struct paths *paths, struct answer *answer, const struct tally *leaf,
		struct json_object *json);
/* Sets "functions", where each counts for every stack that it is on. Returns the first row. */
struct json_object *paths_answer_inclusive(struct paths *paths, struct answer *answer);
/* A new row for the summary to name, of the same event as @first, the first row of that answer. */
struct json_object *paths_conclusion(struct answer *answer, struct json_object *first);
