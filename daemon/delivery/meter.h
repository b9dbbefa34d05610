/* SPDX-License-Identifier: MIT */
/*
 * What the samples of one session of the config file add up to. A meter belongs to the session's
 * name, so it outlives the session. Its size is bounded.
 */
#pragma once

#include "base/list.h"
#include "core/config.h"
#include "core/stats.h"
#include "delivery/meter_units.h"
#include "record/mem.h"
#include "record/record.h"

#define METER_LABEL_SIZE 128
#define METER_MEMORY_WORDS 64
#define METER_OPS ARRAY_SIZE(mem_op_names)
/* A place is a level, whether the access hit there (unknown, no, yes) and whether it is remote. */
#define METER_PLACES (ARRAY_SIZE(mem_level_names) * 3 * 2)

/* A number of samples, and the sum of their periods. */
struct amount {
	uint64_t samples, weighted;
};

struct memory_place {
	const char *level; /* NULL if unknown */
	int hit; /* negative if unknown */
	bool remote;
};

/* Bucket i counts the loads of at most latency_bound(i) cycles, and more than the one before. */
struct latencies {
	struct amount buckets[LATENCY_BUCKETS + 1];
	struct amount cycles;
};

struct meter {
	struct list in_meters;
	uint64_t id; /* grows along that list */
	char name[SESSION_NAME_MAX + 1];
	const char *source; /* static; NULL before the first generation */
	const char *state; /* static; NULL while there is no such session */
	uint64_t unsampled_ns[UNSAMPLED_COUNT];
	enum unsampled idle_cause; /* of the time since @idle_since, which is not in that yet */
	uint64_t idle_since; /* 0 unless its state keeps it from sampling */

	struct meter_event {
		char label[METER_LABEL_SIZE];
		struct amount amount;
	} events[METER_EVENTS];
	size_t n_events;
	uint64_t unweighted; /* samples that had no period */
	uint64_t lost[STAGE_COUNT];

	struct amount accesses[METER_OPS][METER_PLACES];
	struct latencies latencies[METER_PLACES];
	struct amount hitm[2]; /* local, remote */
	struct amount tlb_misses[METER_OPS];
	struct amount branches, mispredicts;
	/* Whether any sample could tell. Until one does, a count is absent rather than zero. */
	bool knows_remote, knows_snoop, knows_tlb[METER_OPS];
	bool times_misses_only; /* as IBS does: a load that hit L1 came without a latency */
	struct meter_units units;

	/* Caches: the counters of recent event names, and the meaning of recent data source words.
	 */
	struct meter_name {
		struct text *text; /* a reference, so that no other text gets its address */
		size_t event;
	} names[METER_EVENTS];
	size_t next_name;
	struct meter_word {
		uint64_t raw;
		uint8_t op, place;
		bool valid, says_something, is_load, is_l1_load, hitm, remote, tlb_miss;
	} words[METER_MEMORY_WORDS];
};

/* From 4 to 8,192 cycles. */
static inline uint64_t latency_bound(size_t bucket)
{
	return UINT64_C(4) << bucket;
}

struct memory_place meter_place(size_t index);

/* The meter of a session of @config, found in or added to @meters.  */
struct meter *meter_get(struct list *meters, const struct config *config, const char *name);
void meters_done(struct list *meters);

/* Counts a sample or a branch. @configured is what the config file asks of its session. */
void meter_sample(struct meter *meter, const struct record *record, const struct spec *configured);
