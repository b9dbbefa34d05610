/* SPDX-License-Identifier: MIT */
/* A histogram of latency for each memory level, with four bins to each doubling. */
#pragma once

#include "analysis/analysis.h"

/* Zeroed is empty. */
struct latencies {
	struct histogram *all;
	size_t n;
};

void latencies_done(struct latencies *latencies);
/* Ignores a sample without a latency. */
void latencies_add(struct latencies *latencies, const struct hit *hit);
/* A list of level, samples, mean and bins, fastest first. A bin is [from, below, weight]. */
struct json_object *latencies_to_json(struct latencies *latencies);
