/* SPDX-License-Identifier: MIT */
/*
 * The new events are opened, enabled, while the old ones still run. Then one instant is chosen: the
 * old sampler's samples from before it are delivered, and the new sampler's from a guard interval
 * after it. The two stamp one event separately, about a microsecond apart, so without the guard an
 * event at the cut could be delivered twice or never, unseen. With it, what falls between is
 * counted as filtered, and the interval is reported as the gap.
 *
 * Where both sets do not fit, the old one is closed first and the gap is as long as the opening.
 */
#include "session/barrier.h"

#include "session/contention.h"
#include "session/fanout.h"
#include "source/replay.h"
#include "target/input.h"

#define GUARD_INTERVAL (100 * NS_PER_US)
#define DUPLICATE_TIME NS_PER_S /* the longest that a CPU can be kept between the two stamps */

static void barrier_write_config(struct session *session, enum cause cause)
{
	const struct sampler *sampler = session->sampler;
	CLEANUP(json_object_putp) struct json_object *json = record_json_new(RECORD_CONFIG);
	CLEANUP(buf_done) struct buf cpus = { 0 };
	struct record record;

	json_set_uint(json, "gen", session->config.gen + 1);
	json_set_uint(json, "time", session->from);
	if (session->stopped)
		json_set_uint(json, "gap_ns", session->from - session->stopped);
	json_set_string(json, "cause", cause_names[cause]);
	json_set(json, "events", plan_events_json(sampler->plan));
	json_set_string(json, "source", sampler->source);
	cpuset_format(&sampler->cpus, &cpus);
	json_set_string(json, "cpus", buf_string(&cpus));
	for (size_t i = 0; i < sampler->plan->n_notices; i++)
		json_add_notice(json, "%s", sampler->plan->notices[i]);
	record_set_json(&record, RECORD_CONFIG, json);
	fanout_put(session, &record);
	fanout_flush(session);
}

/* Only software events and breakpoints fire for the very same access in both generations. */
static void barrier_keep_duplicates(struct session *session)
{
	const struct plan *plan = session->sampler->plan;
	size_t n = 0;

	for (size_t i = 0; i < plan->n_events; i++)
		if (!plan->events[i].hardware &&
		    (plan->events[i].attr.sample_type & PERF_SAMPLE_ADDR))
			cpuset_for_each(cpu, &session->sampler->cpus)
				n = MAX(n, cpu + 1);
	if (n == session->n_duplicates)
		return;
	free(session->duplicates);
	session->duplicates = n ? calloc(n, sizeof(*session->duplicates)) : NULL;
	session->n_duplicates = session->duplicates ? n : 0;
}

void barrier_join(struct session *session, enum cause cause, uint64_t from)
{
	struct sampler *sampler = session->next->sampler;

	session->input = STEAL(session->next);
	session->sampler = sampler;
	session->until = UINT64_MAX;
	list_append(&session->input->subscribers, &session->listener.in_input);
	if (session_is_replay(session)) {
		session->access.kernel_start = replay_kernel_start(sampler);
		return;
	}

	session->from = from;
	session->missed_ns = sampler->missed_ns;
	session->needs = contention_needs(sampler);
	session->short_of_counters = session->starved = false;
	session->epoch = session->target->hotplug.epoch;
	session->ticked = session->rate_control.since = from;
	session->rate_control.produced = session->balance.produced;
	barrier_keep_duplicates(session);
	fanout_name_watchers(session);

	stats.generations[cause]++;
	if (session->stopped && cause != CAUSE_RESUME && cause != CAUSE_QUOTA) {
		fanout_count_unsampled(session, UNSAMPLED_GAP, from - session->stopped);
		durations_add(&stats.gaps, from - session->stopped);
	}
	barrier_write_config(session, cause);
}

void barrier_cut(struct session *session)
{
	session->listener.hold = session->stopped = session->until = now_ns();
}

void barrier_cut_stopped(struct session *session)
{
	session->listener.hold = session->stopped = now_ns();
}

void barrier_leave(struct session *session)
{
	struct sampler *sampler = session->sampler;

	fanout_count_missed(session);
	fanout_flush(session);
	/* The next tick counts from the next generation's start. */
	if (sampler->plan && sampler->plan->bts && session->stopped > session->ticked)
		account_spend_bts(session->account, session->stopped - session->ticked, NULL);

	list_remove(&session->listener.in_input);
	session->input = input_release(session->input, &session->closing);
	session->sampler = NULL;
	session->listener.hold = session->duplicate_until = 0;
}

void barrier_swap(struct session *session, enum cause cause)
{
	const bool same = session->next == session->input;
	const uint64_t from = session->stopped + (same ? 0 : GUARD_INTERVAL);
	const uint64_t duplicate_until = same ? session->duplicate_until : from + DUPLICATE_TIME;

	barrier_leave(session);
	session->duplicate_until = duplicate_until;
	barrier_join(session, cause, from);
	/* Whatever the client does after our reply must be sampled. */
	while (now_ns() < from)
		continue;
}
