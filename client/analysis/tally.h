/* SPDX-License-Identifier: MIT */
/*
 * Sums of samples in a tree. The children of a tally split its samples in one or more ways, such as
 * by thread and by line; `facet` says to which way a child belongs.
 */
#pragma once

#include "analysis/analysis.h"

/* A way to split, and what the keys of its parts are. */
enum facet {
	FACET_EVENT, /* struct known_event */
	FACET_LEVEL, /* see source.h */
	FACET_SOURCE, /* a data source word */
	FACET_OBJECT, /* struct object */
	FACET_MEMBER, /* struct object, offset */
	FACET_STACK, /* struct object */
	FACET_TYPE, /* struct data_type */
	FACET_ACCESS, /* struct typed_access */
	FACET_UNTYPED, /* see types/types.c */
	FACET_THREAD, /* struct known_thread */
	FACET_FUNCTION, /* struct function */
	FACET_INCLUSIVE, /* the same, anywhere on the stack */
	FACET_SITE, /* struct function, struct source_line */
	FACET_CALLER, /* likewise */
	FACET_NODE, /* its number */
	FACET_END, /* a file or a space, and an offset in it */
	FACET_EDGE, /* two ends */
	FACET_GROUP, /* see processes.c; in a row, an id and its name or NULL */
	FACET_PROCESS, /* likewise */
	FACET_CGROUP, /* likewise */
	FACET_COUNT,
};

struct tally {
	struct tally *parent, *first, *next;
	uint64_t key[2];
	enum facet facet;
	uint64_t serial; /* breaks ties, so that equal input gives equal output */
	uint64_t samples;
	double weight; /* the sum of periods */
	double wait; /* the sum of periods times latencies */
	double weight_variance, wait_variance; /* the sums of the squares of the same */
	union {
		struct table latencies; /* see tally_time() */
		uint64_t hitm; /* the samples of an access that have it */
		struct {
			uint64_t address;
			bool has_address;
		} end;
		struct {
			uint64_t last_path;
			size_t depth; /* the most frames that it had above it */
			const struct tally *own; /* its samples as a leaf; or NULL */
		} inclusive;
		struct {
			uint64_t mispredicted, traced; /* branches; the second are from BTS */
			double judged_weight, mispredicted_weight, timed_weight;
		} edge;
	};
	union {
		const struct code *code; /* of a site, a caller or an end: its first */
		const struct tally *pair; /* of a group: the first of its threads and cgroups */
	};
};

#define TALLY_CACHE_BITS 9

/* Zeroed is empty. */
struct tallies {
	struct tally root;
	struct table all;
	struct tally *recent[BIT(TALLY_CACHE_BITS)]; /* a cache */
};

struct ranked {
	const struct tally *tally;
	double value;
	const char *name;
};

/* Zeroed is empty. */
struct ranking {
	struct ranked *at;
	size_t n;
};

void tallies_done(struct tallies *tallies);

/* tally_get() without the cache. */
struct tally *tally_look_up(struct tallies *tallies, struct tally *parent, enum facet facet,
			    uint64_t key, uint64_t key2);

/* The part of @parent with that key, made if it is new. */
static inline struct tally *tally_get(struct tallies *tallies, struct tally *parent,
				      enum facet facet, uint64_t key, uint64_t key2)
{
	const uint64_t hash =
		((uintptr_t)parent * 31 + facet + key + key2 * 1021) * UINT64_C(0x9e3779b97f4a7c15);
	struct tally **recent = &tallies->recent[hash >> (64 - TALLY_CACHE_BITS)];

	if (unlikely(!*recent || (*recent)->key[0] != key || (*recent)->parent != parent ||
		     (*recent)->key[1] != key2 || (*recent)->facet != facet))
		*recent = tally_look_up(tallies, parent, facet, key, key2);
	return *recent;
}

static inline struct tally *tally_add(struct tally *tally, const struct hit *hit)
{
	tally->samples++;
	tally->weight += (double)hit->weight;
	tally->wait += hit->wait;
	tally->weight_variance += (double)hit->weight * (double)hit->weight;
	tally->wait_variance += hit->wait * hit->wait;
	return tally;
}

/* Adds the sums of @part, and nothing else of it. */
static inline void tally_add_sums(struct tally *tally, const struct tally *part)
{
	tally->samples += part->samples;
	tally->weight += part->weight;
	tally->wait += part->wait;
	tally->weight_variance += part->weight_variance;
	tally->wait_variance += part->wait_variance;
}

/* The part of @parent with that key, with @hit counted. */
static inline struct tally *tally_count(struct tallies *tallies, struct tally *parent,
					enum facet facet, uint64_t key, uint64_t key2,
					const struct hit *hit)
{
	return tally_add(tally_get(tallies, parent, facet, key, key2), hit);
}

static inline bool hit_is_timed(const struct hit *hit)
{
	return (hit->sample->has & HAS(LATENCY)) || hit->untimed;
}

/* Keeps @hit's latency for the percentiles of @tally. */
void tally_time(struct tally *tally, const struct hit *hit);

/* Gives @whole the latencies of those parts, in place of its own. */
void tally_time_by_parts(struct tally *whole, enum facet facet);

/* Adds all that @from has counted, also in its parts, to @into. */
void tally_merge(struct tallies *tallies, struct tally *into, const struct tally *from);

/* These count @hit under the root by its event, and under @parent by its thread or its code.
 * A sample that names no thread gives NULL. */
struct tally *tally_event(struct tallies *tallies, const struct hit *hit);
struct tally *tally_thread(struct tallies *tallies, struct tally *parent, const struct hit *hit);
struct tally *tally_site(struct tallies *tallies, struct tally *parent, enum facet facet,
			 const struct code *code, const struct hit *hit);

static inline const void *tally_key(const struct tally *tally)
{
	return (const void *)(uintptr_t)tally->key[0];
}

/* What @part is ranked by: its latency, if @whole has any, and else its events. */
static inline double tally_cost(const struct tally *part, const struct tally *whole)
{
	return whole->wait > 0 ? part->wait : part->weight;
}

/* Declares @part. */
#define tally_for_each(part, whole, wanted)                                \
	for (struct tally *part = (whole)->first; part; part = part->next) \
		if (part->facet != (wanted)) {                             \
		} else

size_t tally_parts(const struct tally *whole, enum facet facet);

void ranking_done(struct ranking *ranking);
/* Adds the parts of @whole. */
void ranking_add(struct ranking *ranking, const struct tally *whole, enum facet facet);
void ranking_sort(struct ranking *ranking, enum report_sort sort);
/* Sorts by the values that the caller has set, highest first. */
void ranking_sort_by_value(struct ranking *ranking);

/* Sets samples, estimate, share and, where known, latency_share and latency. */
void tally_to_json(struct answer *answer, const struct tally *tally, const struct tally *whole,
		   struct json_object *json);
/* Sets @key to the costliest parts of @whole, each named by @describe. */
void tally_list(struct answer *answer, const struct tally *whole, enum facet facet,
		void (*describe)(struct answer *answer, const struct tally *part,
				 struct json_object *json),
		struct json_object *json, const char *key);
/* The same for threads, and for FACET_SITE or FACET_CALLER, where the costliest function leads. */
void tally_list_threads(struct answer *answer, const struct tally *whole, struct json_object *json);
void tally_list_sites(struct answer *answer, const struct tally *whole, enum facet facet,
		      struct json_object *json, const char *key);

/* A list of rows in which each event has its own, since their samples cannot be compared. */
struct event_rows {
	const char *key;
	enum facet facet;
	enum facet within; /* the rows are parts of these; FACET_EVENT for the event's own */
	void (*describe)(struct answer *answer, const struct tally *row, struct json_object *json);
};

/* Also counts the rows' code and data that have no name. Returns the first row, or NULL. */
struct json_object *tallies_answer(const struct tallies *tallies, struct answer *answer,
				   const struct event_rows *rows);
/* Appends "41% of the latency of mem-loads", or without latencies "41% of page-faults". */
void buf_add_share(struct buf *out, struct json_object *row);
