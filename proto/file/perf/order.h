/* SPDX-License-Identifier: MIT */
/*
 * Puts a perf.data's records in time order. perf copies one CPU's ring after another, so the file
 * is made of runs that are each in order, and those are merged. Past a small budget, a run that can
 * be read again is kept as an offset, and loaded when the merge reaches it.
 *
 * Runs wait in a heap until the merge reaches them. The few that are then open, about one for each
 * CPU, compete in a tournament tree, which needs no branch that depends on the times.
 */
#pragma once

#include "file/byte_reader.h"
#include "file/perf/events.h"
#include "stream/merge.h"

#define RUN_SIZE (32 * KIB) /* a run ends with the record that passes this */
#define ORDER_BATCH 64
#define ORDER_CACHE (4 * MIB)
#define ORDER_MEMORY_MAX (48 * MIB)

/* A record of our own: this struct, followed by BTS records. */
#define ORDER_BRANCHES UINT32_MAX

struct branches_record {
	struct perf_event_header header;
	uint64_t time; /* for the order only */
	uint32_t pid, tid, cpu; /* UINT32_MAX if unknown */
	uint32_t unused;
};

struct order_run {
	uint64_t offset; /* in the input; of the record that held it, unless `in_file` */
	char *data; /* NULL until it is loaded */
	uint32_t len, at;
	bool in_file;
	const struct file_event *event; /* of the record at `at`, once the run is open */
};

/* Start zeroed, and set the first two members. */
struct order {
	const struct events *events;
	const struct byte_reader *in;
	size_t n; /* runs */
	struct merge_item *heap;
	size_t n_waiting, capacity;
	struct order_run **open; /* by slot; NULL where it is free */
	size_t *free_slots, n_free;
	unsigned __int128 *tree; /* of keys: the least is at 1, and the slots begin at `width` */
	size_t width;
	bool mixed; /* the open runs take turns */
	char *spent; /* the data of the run that ended the last batch */
	uint64_t rank;
	size_t held; /* bytes of memory */
	uint64_t latest; /* the highest time that was added */
	uint64_t limit; /* records up to this time are due */
	uint64_t round; /* `latest` when the last round ended */
	bool due; /* some records may be due */
};

/* One record in sorted order, 8-byte aligned. */
struct ordered {
	const struct perf_event_header *header;
	const struct file_event *event;
	uint64_t time;
	uint64_t offset;
};

struct order_batch {
	size_t n;
	struct ordered at[ORDER_BATCH];
};

void order_done(struct order *order);
/*
 * Adds whole records whose times rise from @first to @last, and of which only the last may have a
 * size that is no multiple of 8.
 */
int order_add(struct order *order, const void *data, size_t len, uint64_t first, uint64_t last,
	      uint64_t offset, bool in_file);
/* perf has read every ring once more: no later record is older than its previous round. */
void order_end_round(struct order *order);
void order_end(struct order *order);

/*
 * Gives the next records that are due, at most @max; or none. They are valid until the next call.
 * An error lies after the records that come with it.
 */
int order_take(struct order *order, size_t max, struct order_batch *batch, struct error *err);

static inline bool order_is_full(const struct order *order)
{
	return order->held > ORDER_MEMORY_MAX;
}

static inline bool order_has_work(const struct order *order)
{
	return order->n && (order->due || order_is_full(order));
}
