/* SPDX-License-Identifier: MIT */
#include "stream/wall_clock.h"

#include "base/json.h"

#define STEP_LEAST (10 * NS_PER_MS)

int64_t realtime_offset(void)
{
	static int64_t offset;
	uint64_t before, real, after;

	/* A preemption between the reads would look like a step. */
	do {
		before = now_ns();
		real = clock_ns(CLOCK_REALTIME);
		after = now_ns();
	} while (after - before > STEP_LEAST / 4);

	if (llabs((int64_t)(real - after) - offset) > (int64_t)STEP_LEAST)
		offset = (int64_t)(real - after);
	return offset;
}

void wall_clock_done(struct wall_clock *clock)
{
	free(clock->steps);
	*clock = (struct wall_clock){ 0 };
}

int wall_clock_take(struct wall_clock *clock, const struct record *record)
{
	const struct state_record *step = &record->state;

	if (record->type == RECORD_HEADER)
		clock->known = json_get_long(record->json, "realtime_offset_ns", &clock->offset);
	if (record->type != RECORD_STATE || step->condition != CONDITION_CLOCK_STEP ||
	    !clock->known || (clock->n_steps && step->time < clock->steps[clock->n_steps - 1].time))
		return 0;
	if (array_grow(&clock->steps, clock->n_steps) < 0)
		return -ENOMEM;
	clock->steps[clock->n_steps++] = (struct clock_step){ step->time, step->realtime_offset };
	return 0;
}

int64_t wall_clock_offset(const struct wall_clock *clock, uint64_t time)
{
	const size_t n = spans_rank(clock->steps, clock->n_steps, sizeof(*clock->steps), time);

	return n ? clock->steps[n - 1].offset : clock->offset;
}

void wall_clock_forget(struct wall_clock *clock, uint64_t time)
{
	const size_t n = spans_rank(clock->steps, clock->n_steps, sizeof(*clock->steps), time);

	if (!n)
		return;
	clock->offset = clock->steps[n - 1].offset;
	clock->n_steps -= n;
	memmove(clock->steps, clock->steps + n, clock->n_steps * sizeof(*clock->steps));
}

struct window wall_clock_span(const struct wall_clock *clock, uint64_t from, uint64_t to)
{
	struct window span = { wall_clock_at(clock, from), wall_clock_at(clock, to) };

	/* A clock that was set back shows some times twice. */
	for (size_t i = 0; i < clock->n_steps; i++) {
		const uint64_t time = clock->steps[i].time;

		if (time > from && time <= to) {
			span.since = MIN(span.since, wall_clock_at(clock, time));
			span.until = MAX(span.until, wall_clock_at(clock, time - 1));
		}
	}
	return span;
}

uint64_t window_overlap(struct window a, struct window b)
{
	const uint64_t since = MAX(a.since, b.since), until = MIN(a.until, b.until);

	return until - MIN(since, until);
}

bool window_cut_state(struct window window, const struct wall_clock *clock,
		      struct state_record *state)
{
	const uint64_t end = wall_clock_at(clock, state->time);

	if (state->active || !state->duration)
		return window_holds(window, end);
	state->duration =
		window_overlap(window, (struct window){ end - MIN(end, state->duration), end });
	state->time -= end - MIN(end, window.until);
	return state->duration;
}

void window_to_json(struct window window, struct json_object *json, const char *key)
{
	json = json_set(json, key, json_object_new_object());
	if (window.since)
		json_set_long(json, "since_realtime_ns", (int64_t)window.since);
	if (window.until != UINT64_MAX)
		json_set_long(json, "until_realtime_ns", (int64_t)window.until);
}

struct window window_from_json(struct json_object *json, const char *key)
{
	int64_t since = 0, until = -1;

	json = json_get(json, key, json_type_object);
	json_get_long(json, "since_realtime_ns", &since);
	json_get_long(json, "until_realtime_ns", &until);
	return (struct window){ (uint64_t)since, (uint64_t)until };
}
