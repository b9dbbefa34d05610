/* SPDX-License-Identifier: MIT */
/* What was lost or left unsampled, in sentences. Every report ends with them. */
#pragma once

#include "analysis/identities.h"
#include "stream/balance.h"

enum outage_kind {
	OUTAGE_THROTTLED,
	OUTAGE_PAUSED,
	OUTAGE_YIELDED,
	OUTAGE_WAITING,
	OUTAGE_ERROR,
	OUTAGE_MULTIPLEXED,
	OUTAGE_OFFLINE,
	OUTAGE_DETACHED,
	OUTAGE_UNSAMPLED,
	OUTAGE_KIND_COUNT,
};

struct outage {
	uint64_t begun, ended, ns;
};

/* Zeroed is empty. */
struct limits {
	struct balance balance;
	struct outage outages[OUTAGE_KIND_COUNT];
	uint64_t gaps, gap_ns;
	struct table sampled; /* the living threads that have a sample, by tid */
	const struct known_thread *recent[THREAD_CACHE]; /* some of those */
	uint32_t ended[THREAD_CACHE]; /* recent tids plus 1, since an old kernel tells an exit twice
				       */
	uint64_t exits, unsampled_exits;
	uint64_t stacks, cut_stacks;
	uint64_t without_tid; /* samples that have a pid only */
	struct json_object *notices; /* the keys are the sentences */
	struct json_object *header, *end;
	bool cleared;
	bool steered; /* by --max-rate */
};

void limits_done(struct limits *limits);
/* Forgets the counts, and keeps the notices and the states that still last. */
void limits_clear(struct limits *limits);
/* Takes every record that is no sample. */
void limits_take(struct limits *limits, const struct record *record);

static inline void limits_count(struct limits *limits, const struct hit *hit)
{
	limits->balance.produced++;
	limits->balance.delivered++;
	limits->without_tid += hit->thread->tid == NO_TID;
	if (hit->sample->has & (HAS(STACK) | HAS(STACK_CUT))) {
		limits->stacks++;
		limits->cut_stacks += (hit->sample->has & HAS(STACK_CUT)) && hit->sample->stack_cut;
	}
	if (likely(hit->thread == limits->recent[hit->thread->tid % THREAD_CACHE]))
		return;
	limits->recent[hit->thread->tid % THREAD_CACHE] = hit->thread;
	table_put(&limits->sampled, hit->thread->tid, limits);
}

/* For how long events that should have been sampled were not. */
uint64_t limits_unsampled_ns(const struct limits *limits);
/* Whether the samples are from a perf.data, so that dsctl's options could not have changed them. */
bool limits_from_perf(const struct limits *limits);

/* Appends {"kind", "text"} to the array @list, and returns it. */
PRINTF(3, 4)
struct json_object *limit_add(struct json_object *list, const char *kind, const char *format, ...);
/* Appends those of the stream. With @filtered, threads may lack samples for that reason. */
void limits_to_json(const struct limits *limits, const struct identities *identities, bool filtered,
		    struct json_object *list);

static inline const char *plural(uint64_t n)
{
	return n == 1 ? "" : "s";
}
