/* SPDX-License-Identifier: MIT */
/*
 * The new events are opened, enabled, while the old ones still run. Then one instant is chosen: the
 * old tap's samples from before it are delivered, and the new tap's from a guard interval after it.
 * The two stamp one event separately, about a microsecond apart, so without the guard an event at
 * the cut could be delivered twice or never, unseen. With it, what falls between is counted as
 * filtered, and the interval is reported as the gap.
 *
 * Where both sets do not fit, the old one is closed first and the gap is as long as the opening.
 */
#include "session/barrier.h"

#include <syslog.h>

#include "base/cpuset.h"
#include "session/acquire.h"
#include "session/fanout.h"
#include "source/replay.h"

#define GUARD (100 * NS_PER_US)
#define ECHO_TIME NS_PER_S /* the longest that a CPU can be kept between the two stamps */

void barrier_prepare(struct tap *tap)
{
	scope_drain(tap->scope);
	tap->ops->check(tap);
}

int barrier_draft(struct session *session, const struct tap *tap, struct error *err)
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

	json_set(config, "events", plan_events_json(tap->plan));
	json_set_string(config, "source", tap->source);
	cpuset_format(&tap->cpus, &cpus);
	json_set_string(config, "cpus", buf_string(&cpus));
	notices =
		tap->plan->n_notices ? json_set(config, "notices", json_object_new_array()) : NULL;
	for (size_t i = 0; i < tap->plan->n_notices; i++)
		json_append(notices, json_string(tap->plan->notices[i]));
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
static void session_keep_echoes(struct session *session)
{
	const struct plan *plan = session->tap->plan;
	size_t n = 0;

	for (size_t i = 0; i < plan->n_events; i++)
		if (!plan->events[i].hardware &&
		    (plan->events[i].attr.sample_type & PERF_SAMPLE_ADDR))
			cpuset_for_each(cpu, &session->tap->cpus)
				n = MAX(n, cpu + 1);
	if (n == session->n_echoes)
		return;
	free(session->echoes);
	session->echoes = n ? calloc(n, sizeof(*session->echoes)) : NULL;
	session->n_echoes = session->echoes ? n : 0;
}

void barrier_join(struct session *session, struct tap *tap, enum cause cause, uint64_t from)
{
	struct stats *stats = &session->daemon->stats;

	session->tap = tap;
	session->until = UINT64_MAX;
	list_append(&tap->subscribers, &session->listener.in_tap);
	if (session_is_replay(session)) {
		session->kernel_start = replay_kernel_start(tap);
		return;
	}

	session->gen++;
	session->from = from;
	session->root_only |= tap->plan->kernel_breakpoint;
	session->missed_ns = tap->missed_ns;
	session->epoch = session->scope->hotplug.epoch;
	session->reviewed = session->steering.since = from;
	session->steering.produced = session->balance.produced;
	session_keep_echoes(session);

	stats->generations[cause]++;
	if (session->stopped && cause != CAUSE_RESUME && cause != CAUSE_QUOTA) {
		session_book_unsampled(session, UNSAMPLED_GAP, from - session->stopped);
		durations_add(&stats->gaps, from - session->stopped);
	}
	intake_json(session, RECORD_CONFIG, config_from_draft(session, cause));
	intake_settle(session);
}

/* Takes the tap's samples from before @cut, or with 0 all. Returns the tap if nobody needs it. */
static struct tap *barrier_cut(struct session *session, uint64_t cut)
{
	struct tap *tap = session->tap;
	const bool last = !tap_is_shared(tap);

	if (last)
		tap_stop(tap);
	else if (!cut)
		scope_drain(session->scope);

	session->stopped = cut ?: now_ns();
	session->until = cut ?: UINT64_MAX;
	scope_drain_until(session->scope, session->stopped);
	if (last)
		tap_drain_rest(tap);
	tap->ops->check(tap);
	intake_book_missed(session);
	intake_settle(session);
	/* The next review counts from the next generation's start. */
	if (tap->plan && tap->plan->bts && session->stopped > session->reviewed)
		account_spend_bts(session->account, session->stopped - session->reviewed, NULL);

	list_remove(&session->listener.in_tap);
	session->tap = NULL;
	return last ? tap : NULL;
}

void barrier_leave(struct session *session)
{
	tap_close(barrier_cut(session, 0));
}

void barrier_suspend(struct session *session)
{
	scope_drain(session->scope);
	tap_close(barrier_cut(session, now_ns()));
	session->echo_until = 0;
}

void barrier_flush(struct session *session)
{
	/* A record that has no time of its own gets that of its flush, past the first horizon. */
	scope_drain(session->scope);
	scope_drain(session->scope);
	if (session->tap) {
		session->tap->ops->check(session->tap);
		intake_book_missed(session);
	}
	intake_settle(session);
}

static void barrier_swap(struct session *session, struct tap *tap, enum cause cause)
{
	struct tap *old = NULL;
	uint64_t cut = now_ns(), from = cut;

	if (tap == session->tap) {
		scope_drain_until(session->scope, cut);
		intake_book_missed(session);
		list_remove(&session->listener.in_tap);
		session->stopped = cut;
	} else {
		old = barrier_cut(session, cut);
		from = cut + GUARD;
		session->echo_until = from + ECHO_TIME;
	}

	barrier_join(session, tap, cause, from);
	tap_close(old);
	/* Whatever the caller does after our reply is sampled. */
	while (now_ns() < from)
		continue;
}

static int barrier_move_in_place(struct session *session, const struct spec *spec, enum cause cause,
				 const struct steering *before, struct error *err)
{
	struct error again;
	struct tap *tap;
	int r;

	barrier_suspend(session);
	r = acquire_working(&tap, session, spec, err);
	if (r < 0) {
		cause = CAUSE_ROLLBACK;
		session->steering = *before;
	}
	if (r >= 0 || acquire_working(&tap, session, &session->spec, &again) >= 0) {
		barrier_join(session, tap, cause, now_ns());
		return r;
	}

	error_format(&again, REASON_FAILED, "the old events could not be opened again: %s",
		     again.message);
	session_suspend(session, STATE_ERROR, again.message);
	return error_set(err, r, err->reason, "%.500s; and %s", err->message, again.message);
}

int barrier_move(struct session *session, const struct spec *spec, enum cause cause,
		 const struct steering *before, struct error *err)
{
	struct tap *tap;
	int r;

	/* An error that is not yet latched must not slip away with the old events. */
	session->tap->ops->check(session->tap);
	if (acquire_check(session->tap, session, err) < 0)
		return -EIO;

	r = acquire_working(&tap, session, spec, err);
	if (r == ACQUIRE_NEEDS_ROOM)
		return barrier_move_in_place(session, spec, cause, before, err);
	if (r < 0)
		return r;
	barrier_swap(session, tap, cause);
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
	const struct steering steering = session->steering;
	struct list *listeners = &session->scope->listeners;
	struct error err;
	struct tap *tap;

	if (barrier_move(session, &session->spec, CAUSE_HOTPLUG, &steering, &err) >= 0 ||
	    !session->tap)
		return;
	tap = session->tap;
	if (err.reason != REASON_BUSY || tap->health != TAP_WELL) {
		barrier_renew_failed(session, &err);
		return;
	}

	/* Only these are running without a tap. */
	list_for_each(struct session, other, listeners, listener.in_scope)
		if (other->tap == tap)
			barrier_suspend(other);
	list_for_each(struct session, other, listeners, listener.in_scope) {
		if (other->tap || other->state != STATE_RUNNING)
			continue;
		if (acquire_working(&tap, other, &other->spec, &err) < 0)
			barrier_renew_failed(other, &err);
		else
			barrier_join(other, tap, CAUSE_HOTPLUG, now_ns());
	}
}
