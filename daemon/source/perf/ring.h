/* SPDX-License-Identifier: MIT */
/* One of the kernel's perf rings, as a ring reader. */
#pragma once

#include "decode/perf.h"
#include "source/perf/bts.h"

#define PERF_RECORD_MAX (64 * KIB)

/* One event of a sampler, as its records are decoded. */
struct ring_event {
	struct perf_layout layout;
	uint32_t index; /* in the plan */
	bool borrows; /* its samples may bear the id of another event; see ring.c */
	const struct text *
		*members; /* of its group, in the order of a read; NULL ones are hidden */
	size_t n_members;
};

/* What the rings of one sampler have in common. */
struct ring_shared {
	struct sampler *sampler;
	struct table events; /* the kernel's id to a struct ring_event */
	struct ring_event closed; /* in that table, for an event that was closed early */
	size_t n_events;
	size_t time_word; /* of a sample, counting its header; the ids come just before */
	bool perf_clock;
	bool is_tracker; /* its rings tell of a possible loss in the place where they were full */
	uint64_t clock_offset; /* from perf's clock to CLOCK_MONOTONIC */
	const struct text *bts_name;
	struct bts_shared bts;
	struct perf_scratch scratch;
	uint64_t wrapped[PERF_RECORD_MAX / 8]; /* a record that lay across the ring's end */
};

struct ring {
	struct ring_reader reader;
	struct ring_shared *shared;
	const char *data;
	uint64_t size, head, tail;
	uint64_t released; /* the tail as the kernel knows it */
	uint64_t time; /* of the record at the tail */
	uint64_t full_from; /* of a tracker: records may be missing from here to @full_to; or 0 */
	uint64_t recent_id, recent_ids; /* of the last record that was taken: event, pid and tid */
	const struct ring_event *recent_event;
	const struct ring_event *borrower; /* its one event that borrows, or NULL */
	struct ring_hit {
		uint64_t id, ids, time, addr;
		bool taken;
	} hit; /* the borrower's last sample */
	uint32_t cpu, index;

	struct perf_event_mmap_page *page;
	const char *aux; /* raw BTS records, or NULL */
	uint64_t aux_size, aux_head;
	struct bts_trace trace;
	uint64_t full_to;
	uint64_t lost_in_records, lost_told;
	uint64_t throttled_since, throttled_ns;
	bool bts; /* of either route: what the kernel counts as one loss is many branches */
	bool has_stream_id;
	bool throttle_told;
	bool crowded; /* it has been nearly full since its losses were last read */
	bool overflowed; /* ... and no LOST record has come since */
	bool aux_stopped; /* the kernel may have disabled the event, for lack of AUX space */
	bool aux_restarts; /* ... and the present flush enables it again */
};

/* Makes a ring reader of a mapping that has a header page and then @size bytes. */
void ring_init(struct ring *ring, struct ring_shared *shared, void *page, uint64_t size);
/* Maps the ring of @fd, and with an @aux_size its AUX area. */
int ring_map(struct ring *ring, struct ring_shared *shared, int fd, uint64_t size,
	     uint64_t aux_size);
void ring_unmap(struct ring *ring);

/* Reports the losses that are not reported yet. @total is a lower bound on all so far. */
void ring_tell_lost(struct ring *ring, uint64_t total);
/* Says for how long the kernel throttled the CPU's events, once that is over or with @last. */
void ring_tell_throttled(struct ring *ring, bool last);
/* With a @count of 0, a possible loss. */
void ring_put_lost(struct ring *ring, enum stage stage, uint64_t count);
/* The task of the first exit among the records that have not been read; or zeros. */
struct task_ids ring_next_exit(const struct ring *ring);

/* An event that counts nothing and writes records in the layout of the planner's. */
struct perf_event_attr perf_dummy_attr(bool perf_clock);
