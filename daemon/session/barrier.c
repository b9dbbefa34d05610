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

#include <syslog.h>

#include "base/cpuset.h"
#include "session/acquire.h"
#include "session/fanout.h"
#include "source/replay.h"

#define OWNER_CHECK (100 * NS_PER_US)
#define DUPLICATE_TIME NS_PER_S /* the longest that a CPU can be kept between the two stamps */

void barrier_prepare(struct sampler *sampler)
{
	target_drain(sampler->target);
	sampler->ops->check(sampler);
}

int barrier_draft(struct session *session, const struct sampler *sampler, struct error *err)
{
	const uint64_t failures = json_failures();
	CLEANUP(json_object_putp) struct json_object *config = NULL;
	CLEANUP(buf_done) struct buf cpus = { 0 };
	struct json_object *notices;

	if (session_is_replay(session))
		return 0;

	/* These are set in place at the barrier, so the cause begins as the longest. */
	config = record_json_new(RECORD_CONFIG);
	json_set_uint(config, "gen", 0);
	json_set_uint(config, "time", 0);
	json_set_uint(config, "gap_ns", 0);
	json_set_string(config, "cause", cause_names[CAUSE_ROLLBACK]);

	json_set(config, "events", plan_events_json(sampler->plan));
	json_set_string(config, "source", sampler->source);
	cpuset_format(&sampler->cpus, &cpus);
	json_set_string(config, "cpus", buf_string(&cpus));
	notices = sampler->plan->n_notices ? json_set(config, "notices", json_object_new_array())
					   : NULL;
	for (size_t i = 0; i < sampler->plan->n_notices; i++)
		json_append(notices, json_string(sampler->plan->notices[i]));
	if (cpus.failed || json_failures() != failures)
		return error_oom(err);

	json_object_put(session->draft);
	session->draft = STEAL(config);
	return 0;
}

static struct json_object *config_from_draft(struct session *session, enum cause cause)
{
	struct json_object *config = STEAL(session->draft);

	json_object_set_uint64(json_object_object_get(config, "gen"), session->gen);
	json_object_set_uint64(json_object_object_get(config, "time"), session->from);
	json_object_set_uint64(json_object_object_get(config, "gap_ns"),
			       session->from - session->stopped);
	json_object_set_string(json_object_object_get(config, "cause"), cause_names[cause]);
	if (!session->stopped)
		json_object_object_del(config, "gap_ns");
	return config;
}

/* Only software events and breakpoints fire for the very same access in both generations. */
static void session_keep_duplicates(struct session *session)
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

void barrier_join(struct session *session, struct sampler *sampler, enum cause cause, uint64_t from)
{
	struct stats *stats = &session->daemon->stats;

	session->sampler = sampler;
	session->until = UINT64_MAX;
	list_append(&sampler->subscribers, &session->listener.in_sampler);
	if (session_is_replay(session)) {
		session->kernel_start = replay_kernel_start(sampler);
		return;
	}

	session->gen++;
	session->from = from;
	session->root_only |= sampler->plan->kernel_breakpoint;
	session->missed_ns = sampler->missed_ns;
	session->epoch = session->target->hotplug.epoch;
	session->reviewed = session->rate_control.since = from;
	session->rate_control.produced = session->balance.produced;
	session_keep_duplicates(session);
	fanout_name_watchers(session);

	stats->generations[cause]++;
	if (session->stopped && cause != CAUSE_RESUME && cause != CAUSE_QUOTA) {
		session_book_unsampled(session, UNSAMPLED_GAP, from - session->stopped);
		durations_add(&stats->gaps, from - session->stopped);
	}
	fanout_json(session, RECORD_CONFIG, config_from_draft(session, cause));
	fanout_settle(session);
}

/* Takes the sampler's samples from before @cut, or with 0 all. Returns the sampler if nobody needs
 * it. */
static struct sampler *barrier_cut(struct session *session, uint64_t cut)
{
	struct sampler *sampler = session->sampler;
	const bool last = !sampler_is_shared(sampler);

	if (last)
		sampler_stop(sampler);
	else if (!cut)
		target_drain(session->target);

	session->stopped = cut ?: now_ns();
	session->until = cut ?: UINT64_MAX;
	target_drain_until(session->target, session->stopped);
	if (last)
		sampler_drain_rest(sampler);
	sampler->ops->check(sampler);
	fanout_book_missed(session);
	fanout_settle(session);
	/* The next review counts from the next generation's start. */
	if (sampler->plan && sampler->plan->bts && session->stopped > session->reviewed)
		account_spend_bts(session->account, session->stopped - session->reviewed, NULL);

	list_remove(&session->listener.in_sampler);
	session->sampler = NULL;
	return last ? sampler : NULL;
}

void barrier_leave(struct session *session)
{
	sampler_close(barrier_cut(session, 0));
}

void barrier_suspend(struct session *session)
{
	target_drain(session->target);
	sampler_close(barrier_cut(session, now_ns()));
	session->duplicate_until = 0;
}

void barrier_flush(struct session *session)
{
	/* A record that has no time of its own gets that of its flush, past the first horizon. */
	target_drain(session->target);
	target_drain(session->target);
	if (session->sampler) {
		session->sampler->ops->check(session->sampler);
		fanout_book_missed(session);
	}
	fanout_settle(session);
}

static void barrier_swap(struct session *session, struct sampler *sampler, enum cause cause)
{
	struct sampler *old = NULL;
	uint64_t cut = now_ns(), from = cut;

	if (sampler == session->sampler) {
		target_drain_until(session->target, cut);
		fanout_book_missed(session);
		list_remove(&session->listener.in_sampler);
		session->stopped = cut;
	} else {
		old = barrier_cut(session, cut);
		from = cut + OWNER_CHECK;
		session->duplicate_until = from + DUPLICATE_TIME;
	}

	barrier_join(session, sampler, cause, from);
	sampler_close(old);
	/* Whatever the caller does after our reply is sampled. */
	while (now_ns() < from)
		continue;
}

static int barrier_move_in_place(struct session *session, const struct spec *spec, enum cause cause,
				 const struct rate_control *before, struct error *err)
{
	struct error again;
	struct sampler *sampler;
	int r;

	barrier_suspend(session);
	r = acquire_working(&sampler, session, spec, err);
	if (r < 0) {
		cause = CAUSE_ROLLBACK;
		session->rate_control = *before;
	}
	if (r >= 0 || acquire_working(&sampler, session, &session->spec, &again) >= 0) {
		barrier_join(session, sampler, cause, now_ns());
		return r;
	}

	error_format(&again, REASON_FAILED, "the old events could not be opened again: %s",
		     again.message);
	session_suspend(session, STATE_ERROR, again.message);
	return error_set(err, r, err->reason, "%.500s; and %s", err->message, again.message);
}

int barrier_move(struct session *session, const struct spec *spec, enum cause cause,
		 const struct rate_control *before, struct error *err)
{
	struct sampler *sampler;
	int r;

	/* An error that is not yet latched must not slip away with the old events. */
	session->sampler->ops->check(session->sampler);
	if (acquire_check(session->sampler, session, err) < 0)
		return -EIO;

	r = acquire_working(&sampler, session, spec, err);
	if (r == ACQUIRE_NEEDS_ROOM)
		return barrier_move_in_place(session, spec, cause, before, err);
	if (r < 0)
		return r;
	barrier_swap(session, sampler, cause);
	return 0;
}

static void barrier_renew_failed(struct session *session, const struct error *err)
{
	session_suspend(session, STATE_ERROR, err->message);
	session_log(session, LOG_WARNING, "error", "is in error until it is resumed: %s",
		    err->message);
}

void barrier_renew(struct session *session)
{
	const struct rate_control rate_control = session->rate_control;
	struct list *listeners = &session->target->listeners;
	struct error err;
	struct sampler *sampler;

	if (barrier_move(session, &session->spec, CAUSE_HOTPLUG, &rate_control, &err) >= 0 ||
	    !session->sampler)
		return;
	sampler = session->sampler;
	if (err.reason != REASON_BUSY || sampler->health != SAMPLER_OK) {
		barrier_renew_failed(session, &err);
		return;
	}

	/* Only these are running without a sampler. */
	list_for_each(struct session, other, listeners, listener.in_target)
		if (other->sampler == sampler)
			barrier_suspend(other);
	list_for_each(struct session, other, listeners, listener.in_target) {
		if (other->sampler || other->state != STATE_RUNNING)
			continue;
		if (acquire_working(&sampler, other, &other->spec, &err) < 0)
			barrier_renew_failed(other, &err);
		else
			barrier_join(other, sampler, CAUSE_HOTPLUG, now_ns());
	}
}
