/* SPDX-License-Identifier: MIT */
/* Walks the frames of one CPU's ring and gives their records: live, or from a DS dump. */
#pragma once

#include "base/error.h"
#include "decode/ds/pebs.h"

#define DS_CURSOR_EMPTY UINT64_MAX

/* What the frames do not say of a session: its names, and which fields were asked for. */
struct ds_session {
	struct ds_event {
		const struct text *name;
		uint64_t fields, regs; /* as in struct pebs_layout */
	} events[DSD_ABI_MAX_EVENTS];
	size_t n_events;
	const struct text *bts_name; /* NULL without BTS */
};

/* What a cursor gives. It steps over the rest, so that two can share a ring. */
#define DS_GIVE_SAMPLES BIT(0)
#define DS_GIVE_BRANCHES BIT(1)
#define DS_GIVE_LOSSES BIT(2)
#define DS_GIVE_STATES BIT(3)
#define DS_GIVE_ALL (BIT(4) - 1)

struct ds_cursor {
	/* The owner sets these, and zeroes the rest. */
	const struct ds_session *session;
	const struct dsd_cpu_info *cpu; /* may be that of an offline CPU until it has run */
	struct pebs_scratch *scratch;
	uint64_t gives;
	const char *data; /* position p is at data[p & mask] */
	uint64_t mask, head;

	uint64_t tail; /* all before this position is used up */
	uint64_t records; /* samples and branches read */
	uint64_t
		missed_ns; /* in which the CPU was online, but reprogrammed, asleep or in a guest */
	const char *fault; /* why the frame at @tail is impossible; nothing follows it */

	/* The frame at @tail, once it has something to give. */
	const struct dsd_frame *frame;
	const char *record, *end;
	size_t record_size;
	uint32_t left;
	uint64_t time;

	uint32_t generation;
	bool blind; /* @cpu was still that of an offline CPU when this generation began */
	enum dsd_ring_state state;
	uint64_t state_since;
	struct dsd_frame_clock clock;
	uint64_t ns_per_tick; /* fixed point */
	struct ds_counter {
		uint64_t bit; /* 0 if the event does not run here */
		uint64_t period;
		struct pebs_layout layout;
	} counters[DSD_ABI_MAX_EVENTS];
	const struct text *counter_names[PEBS_COUNTERS];
};

static inline bool ds_cpu_is_known(const struct dsd_cpu_info *cpu)
{
	return !(cpu->blockers & DSD_REFUSAL_BIT(DSD_REFUSAL_OFFLINE));
}

/*
 * The time of the next record, or DS_CURSOR_EMPTY. For one without a TSC, that is the end of its
 * task's turn on the CPU: whatever it needs to be named had happened by then.
 */
uint64_t ds_cursor_peek(struct ds_cursor *cursor);

/* These follow a peek that was not empty. */

/* The earliest time at which it can have been made; 0 if it is no sample or branch. */
uint64_t ds_cursor_earliest(const struct ds_cursor *cursor);
/* Sends it, without `gen`, and peeks again. */
uint64_t ds_cursor_step(struct ds_cursor *cursor, struct sink *sink);
