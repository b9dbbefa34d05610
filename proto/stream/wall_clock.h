/* SPDX-License-Identifier: MIT */
/*
 * Turns a record's `time` into a clock time: nanoseconds since 1970. The two differ by an offset,
 * which changes only when the clock is set or the machine is suspended. The header has the first
 * offset, and a `clock-step` state each later one.
 */
#pragma once

#include "record/record.h"

struct clock_step {
	uint64_t time;
	int64_t offset; /* from that time on */
};

/* Zeroed is unknown, and leaves times as they are. */
struct wall_clock {
	bool known;
	int64_t offset; /* before the first step */
	struct clock_step *steps; /* in order of time */
	size_t n_steps;
};

/* This machine's offset. It stays the same to the nanosecond until the clock steps. */
int64_t realtime_offset(void);

void wall_clock_done(struct wall_clock *clock);
/* Learns from a header or a step, and ignores other records. Fails only for lack of memory. */
int wall_clock_take(struct wall_clock *clock, const struct record *record);
/* Forgets the steps up to @time. */
void wall_clock_forget(struct wall_clock *clock, uint64_t time);
int64_t wall_clock_offset(const struct wall_clock *clock, uint64_t time);

static inline uint64_t wall_clock_at(const struct wall_clock *clock, uint64_t time)
{
	return time + (uint64_t)(clock->n_steps ? wall_clock_offset(clock, time) : clock->offset);
}

/* The clock times from @since up to, and without, @until. */
struct window {
	uint64_t since, until;
};

#define WINDOW_ALL ((struct window){ 0, UINT64_MAX })

static inline bool window_holds(struct window window, uint64_t clock_time)
{
	return clock_time >= window.since && clock_time < window.until;
}

/* The clock times from the time @from to the time @to. */
struct window wall_clock_span(const struct wall_clock *clock, uint64_t from, uint64_t to);
/* For how long the two overlap. */
uint64_t window_overlap(struct window a, struct window b);
/* Whether @state, which has a time, belongs to @window. One that ends is cut to it. */
bool window_cut_state(struct window window, const struct wall_clock *clock,
		      struct state_record *state);

/* As the member @key of @json, without its open ends. */
void window_to_json(struct window window, struct json_object *json, const char *key);
struct window window_from_json(struct json_object *json, const char *key);
