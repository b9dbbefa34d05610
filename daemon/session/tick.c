/* SPDX-License-Identifier: MIT */
/* Each step returns whether the session may be looked at further. */
#include "session/tick.h"

#include "base/units.h"
#include "session/acquire.h"
#include "session/barrier.h"
#include "session/fanout.h"
#include "session/status.h"
#include "session/rate_control.h"
#include "target/cgroup.h"
#include "source/replay.h"

static bool tick_finish(struct session *session, const char *reason, const char *message)
{
	session_finish(session, reason, message);
	return false;
}

static bool tick_broken(struct session *session, const char *message)
{
	session->daemon->stats.broken_invariants++;
	status_log_dump(session->daemon, message);
	return tick_finish(session, "error", message);
}

static void tick_fail(struct session *session, const char *message)
{
	session_suspend(session, STATE_ERROR, message);
	session_log(session, LOG_WARNING, "error", "is in error until it is resumed: %s",
		    session->reason ?: message);
}

static bool tick_health(struct session *session)
{
	const struct sampler *tracker = session->target->tracker;
	struct error err;

	if (tracker && tracker->health == SAMPLER_BROKEN)
		return tick_broken(session, tracker->fault.message);
	if (tracker && tracker->health != SAMPLER_OK)
		return tick_finish(session, "error", tracker->fault.message);
	if (!session->sampler || acquire_check(session->sampler, session, &err) >= 0)
		return true;
	if (session->sampler->health == SAMPLER_BROKEN)
		return tick_broken(session, err.message);
	tick_fail(session, err.message);
	return true;
}

static bool tick_books(struct session *session)
{
	list_for_each(struct view_stream, stream, &session->streams, in_session)
		list_for_each(struct watcher, watcher, &stream->watchers, in_stream)
			if (!balance_holds(&watcher->balance))
				return tick_broken(session, "the books of a stream do not balance; "
							    "please report this");
	return true;
}

static void tick_replay(struct session *session)
{
	struct sampler *sampler = session->sampler;

	if (sampler->health == SAMPLER_FINISHED) {
		session_finish(session, replay_outcome(sampler),
			       sampler->fault.message[0] ? sampler->fault.message : NULL);
		return;
	}
	if (session->state != STATE_RUNNING)
		return;

	list_for_each(struct view_stream, stream, &session->streams, in_session)
		list_for_each(struct watcher, watcher, &stream->watchers, in_stream)
			if (!watcher_is_hungry(watcher))
				return;
	replay_allow_step(sampler);
	target_kick(session->target);
}

static void tick_tell_cpu(struct session *session, unsigned int cpu, uint64_t since, uint64_t until)
{
	struct json_object *state = record_state_new("cpu-offline", !until, until ?: since, NULL);

	json_set_uint(state, "cpu", cpu);
	if (until)
		json_set_uint(state, "duration_ns", until - since);
	fanout_json(session, RECORD_STATE, state);
}

static bool tick_wants_cpu(const struct session *session, unsigned int cpu)
{
	const struct plan *plan = session->sampler->plan;

	if (cpuset_has(&session->sampler->cpus, cpu))
		return true;
	/* One that was offline from the start is worth a word only if it was asked for by number.
	 */
	for (size_t i = 0; session->spec.cpus && i < plan->n_events; i++)
		if (cpuset_has(&plan->events[i].cpus, cpu))
			return true;
	return false;
}

static void tick_cpus_gone(struct session *session)
{
	const struct hotplug *hotplug = &session->target->hotplug;

	cpuset_for_each(cpu, &hotplug->down) {
		uint64_t since = MAX(hotplug->down_since ?: now_ns(), session->from);

		if (!table_get(&session->offline, cpu) && tick_wants_cpu(session, cpu) &&
		    table_put(&session->offline, cpu, (void *)(uintptr_t)since) == 0)
			tick_tell_cpu(session, cpu, since, 0);
	}
}

static void tick_cpus(struct session *session)
{
	const struct hotplug *hotplug = &session->target->hotplug;
	struct cpuset back = { 0 };

	tick_cpus_gone(session);
	if (session->epoch != hotplug->epoch) {
		/* Those who share its events may move with it. */
		list_for_each(struct session, other, &session->sampler->subscribers,
			      listener.in_sampler)
			tick_cpus_gone(other);
		barrier_renew(session);
	}
	if (!session->sampler)
		return;

	table_for_each(slot, &session->offline)
		if (cpuset_has(&hotplug->online, (unsigned int)slot->key) &&
		    (uintptr_t)slot->value < session->from)
			cpuset_add(&back, (unsigned int)slot->key);
	cpuset_for_each(cpu, &back)
		tick_tell_cpu(session, cpu, (uintptr_t)table_remove(&session->offline, cpu),
			      session->from);
}

static bool tick_quotas(struct session *session, uint64_t now)
{
	const struct limits *limits = &session->daemon->config->limits;
	struct account *account = session->account;
	const uint64_t samples = session->balance.produced - session->reviewed_produced;
	const uint64_t elapsed = now > session->reviewed ? now - session->reviewed : 0;
	const uint64_t wait = account_spend_samples(account, samples);
	struct usage usage;
	struct error err;

	session->reviewed = now;
	session->reviewed_produced = session->balance.produced;
	if (account->unlimited)
		return true;
	if (session->sampler && session->sampler->plan->bts &&
	    account_spend_bts(account, elapsed, &err) < 0)
		return tick_finish(session, "quota", err.message);

	usage = account_usage(session->daemon, account, NULL);
	if (usage.tables > limits->max_queue_memory && session->target->kind == TARGET_TASKS &&
	    target_memory(session->target) * usage.sessions >= usage.tables)
		return tick_finish(session, "quota",
				   "the tasks and mappings of your sessions take more than "
				   "max-queue-memory; sample fewer processes, or have it raised");

	/* A session that is below an even share of the rate is not the one to stop. */
	if (!wait || !session->sampler ||
	    (double)samples * (double)usage.sessions * NS_PER_S <
		    (double)limits->max_sample_rate * (double)elapsed)
		return true;

	/* Else it would come back at the period that broke the quota. */
	if (session->spec.max_rate)
		steer(session);
	if (session->sampler) {
		session->throttled_until = now + wait;
		session_suspend(
			session, STATE_THROTTLED,
			"the owner's sessions produce more than max-sample-rate; set a longer "
			"period, or use --max-rate");
	}
	return true;
}

static void tick_periodic(struct session *session)
{
	const uint64_t now = now_ns();
	struct error err;

	if (session->history)
		history_expire(session->history, now);
	if (session->sampler && session->sampler->cgroup_fd >= 0 &&
	    cgroup_is_removed(session->sampler->cgroup_fd)) {
		session_finish(session, "cgroup-removed", NULL);
		return;
	}
	if (!tick_books(session) || !tick_quotas(session, now))
		return;

	if (session->state == STATE_THROTTLED && now >= session->throttled_until &&
	    session_resume(session, CAUSE_QUOTA, &err) < 0)
		tick_fail(session, err.message);
	if (session->sampler)
		fanout_book_missed(session);
	if (session->sampler && session->target->kind == TARGET_WIDE)
		tick_cpus(session);
	if (session->sampler && session->spec.max_rate)
		steer(session);
	fanout_pace(session);
	fanout_settle(session);
}

void session_tick(struct session *session, bool tick)
{
	const struct target *target = session->target;

	if (session_is_replay(session)) {
		tick_replay(session);
		return;
	}
	if (!tick_health(session))
		return;

	/* The stream of a command lasts until its exit, unless nothing more can come. */
	if (target_is_deserted(target) &&
	    (!session->targets_command || target->owner_check.lost_target))
		session_finish(session, target->owner_check.lost_target ? "detached" : "exited",
			       NULL);
	else if (tick)
		tick_periodic(session);
}
