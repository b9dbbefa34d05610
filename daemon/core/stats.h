/* SPDX-License-Identifier: MIT */
/* The daemon's running totals. They only grow, and reveal nothing about any one user. */
#pragma once

#include "stream/balance.h"

/* Why a generation began. */
enum cause {
	CAUSE_START,
	CAUSE_SET,
	CAUSE_ROLLBACK,
	CAUSE_RESUME,
	CAUSE_MAX_RATE,
	CAUSE_HOTPLUG,
	CAUSE_RELOAD,
	CAUSE_QUOTA,
	CAUSE_BATCHING,
	CAUSE_COUNT,
};

/* Why nothing could be produced for a time. */
enum unsampled {
	UNSAMPLED_GAP,
	UNSAMPLED_PAUSED,
	UNSAMPLED_THROTTLED,
	UNSAMPLED_MULTIPLEXED,
	UNSAMPLED_ERROR,
	UNSAMPLED_YIELDED,
	UNSAMPLED_WAITING,
	UNSAMPLED_COUNT,
};

extern const char *const cause_names[CAUSE_COUNT];
extern const char *const unsampled_names[UNSAMPLED_COUNT];

#define DURATION_BUCKETS 10

/* Bucket i counts what took at most duration_bound(i) and more than the one before. */
struct durations {
	uint64_t buckets[DURATION_BUCKETS + 1];
	uint64_t sum_ns;
};

/* From 4 µs to about a second. */
static inline uint64_t duration_bound(size_t bucket)
{
	return 4 * NS_PER_US << 2 * bucket;
}

static inline void durations_add(struct durations *durations, uint64_t ns)
{
	size_t bucket = 0;

	while (bucket < DURATION_BUCKETS && ns > duration_bound(bucket))
		bucket++;
	durations->buckets[bucket]++;
	durations->sum_ns += ns;
}

struct stats {
	uint64_t produced; /* by all sessions, lost ones included */
	uint64_t lost[STAGE_COUNT];
	uint64_t possible_losses;
	uint64_t generations[CAUSE_COUNT];
	uint64_t unsampled_ns[UNSAMPLED_COUNT];
	uint64_t refusals[REASON_COUNT];
	uint64_t broken_invariants;
	struct durations gaps, drains;
};

extern struct stats stats;
