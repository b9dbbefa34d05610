/* SPDX-License-Identifier: MIT */
/* A tick only decides. What it decides is queued as a change, which runs after it. */
#include "session/tick.h"

#include "session/acquire.h"
#include "session/change.h"
#include "session/contention.h"
#include "session/fanout.h"
#include "session/rate_control.h"
#include "session/state.h"
#include "session/status.h"
#include "source/replay.h"
#include "target/cgroup.h"

void tick_end(struct session *session, const char *reason, const char *message)
{
	if (!session->ending)
		change_submit(session,
			      &(struct change_request){
				      CHANGE_END, .reason = reason, .message = message,
				      .frees = session->kind == SESSION_RECORD, .by_tick = true },
			      NULL);
	session->ending = true;
}

static void tick_broken(struct session *session, const char *message)
{
	stats.broken_invariants++;
	status_log_dump(session->sessions, message);
	tick_end(session, "error", message);
}

/* A waiter may call this as its session is being freed, which must then get no new change. */
static void tick_suspend(struct session *session, enum session_state state, const char *message)
{
	const struct change_request request = { CHANGE_SUSPEND, .state = state, .message = message,
						.since = state == STATE_WAITING ? session->ticked
										: 0,
						.by_tick = true };

	if (!session->suspending.change && session->state != STATE_ENDED)
		change_submit(session, &request, &session->suspending);
}

static void tick_open(struct session *session, enum change_kind kind, enum cause cause,
		      uint64_t period,
		      void (*done)(struct waiter *, struct session *, int, const struct error *))
{
	if (session->reopening.change)
		return;
	session->reopening.done = done;
	change_submit(session,
		      &(struct change_request){ kind, cause, .period = period, .by_tick = true },
		      &session->reopening);
}

static void tick_health(struct session *session)
{
	const struct sampler *tracker = session->target->tracker->sampler;
	struct error err;

	if (tracker->health == SAMPLER_BROKEN)
		tick_broken(session, tracker->fault.message);
	else if (tracker->health != SAMPLER_OK)
		tick_end(session, "error", tracker->fault.message);
	else if (!session->sampler || acquire_check(session->sampler, session, &err) >= 0)
		return;
	else if (session->sampler->health == SAMPLER_BROKEN)
		tick_broken(session, err.message);
	else
		tick_suspend(session, STATE_ERROR, err.message);
}

static void tick_balance(struct session *session)
{
	list_for_each(struct watch, watch, &session->watches, in_session)
		if (!balance_holds(&watch->watcher.balance) && !session->ending)
			tick_broken(session,
				    "the counts of a stream do not add up; please report this");
}

static void tick_replay(struct session *session)
{
	struct sampler *sampler = session->sampler;

	if (sampler->health == SAMPLER_FINISHED) {
		tick_end(session, replay_outcome(sampler),
			 sampler->fault.message[0] ? sampler->fault.message : NULL);
		return;
	}
	if (session->state != STATE_RUNNING)
		return;

	list_for_each(struct watch, watch, &session->watches, in_session)
		if (!watch->watcher.ended && !watcher_has_room(&watch->watcher))
			return;
	replay_allow_step(sampler);
	target_kick(session->target);
}

static void tick_started(struct waiter *waiter, struct session *session, int r,
			 const struct error *err)
{
	if (r >= 0 || session->state == STATE_ENDED || session->sessions->stopping)
		return;
	session_enter(session, STATE_ERROR, err->message,
		      session->state == STATE_RUNNING ? session->stopped : now_ns());
	session_log(session, LOG_WARNING, "error", "is in error until it is resumed: %s",
		    err->message);
}

static void tick_tell_cpu(struct session *session, unsigned int cpu, uint64_t since, uint64_t until)
{
	fanout_state(session,
		     &(struct state_record){ CONDITION_CPU_OFFLINE, !until, .has_cpu = true,
					     .cpu = cpu, .time = until ?: since,
					     .duration = until ? until - since : 0 });
}

static bool tick_wants_cpu(const struct session *session, unsigned int cpu)
{
	const struct plan *plan = session->sampler->plan;

	if (cpuset_has(&session->sampler->cpus, cpu))
		return true;
	/* One that was offline from the start is reported only if it was asked for by number. */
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

/* A CPU is back once a generation has begun since it went. */
static void tick_cpus_back(struct session *session)
{
	struct cpuset back = { 0 };

	table_for_each(slot, &session->offline)
		if (cpuset_has(&session->target->hotplug.online, (unsigned int)slot->key) &&
		    (uintptr_t)slot->value < session->from)
			cpuset_add(&back, (unsigned int)slot->key);
	cpuset_for_each(cpu, &back)
		tick_tell_cpu(session, cpu, (uintptr_t)table_remove(&session->offline, cpu),
			      session->from);
	fanout_flush(session);
}

/* If shared events do not fit twice, all who share them give them up, and then open them again. */
static void tick_renewed(struct waiter *waiter, struct session *session, int r,
			 const struct error *err)
{
	if (r >= 0 || !session->input)
		return;
	if (err->reason != REASON_BUSY || session->sampler->health != SAMPLER_OK) {
		tick_suspend(session, STATE_ERROR, err->message);
		return;
	}
	list_for_each(struct session, other, &session->input->subscribers, listener.in_input)
		tick_suspend(other, STATE_RUNNING, NULL);
}

static const struct plan_event *controlled_event(const struct plan *plan)
{
	for (size_t i = 0; i < plan->n_events; i++)
		if (plan->events[i].output == OUTPUT_SAMPLES && !plan->events[i].own_period &&
		    !plan->events[i].attr.freq)
			return &plan->events[i];
	return NULL;
}

/* The value that rate_control.period should have now, for --max-rate. */
static uint64_t tick_period(struct session *session, uint64_t now)
{
	const struct plan_event *event = controlled_event(session->sampler->plan);
	const uint64_t budget = session->spec.max_rate, produced = session->balance.produced;
	struct rate_control *control = &session->rate_control;
	uint64_t present, period;

	if (!event || now <= control->since)
		return control->period;
	present = event->attr.sample_period;
	if (!control->period)
		control->floor = present;
	control->repaid =
		rate_control_charge(control->repaid, budget, produced - control->charged, now);
	control->charged = produced;

	period = rate_control_period(
		present, rate_control_least(present, control->floor, control->repaid, now), budget,
		produced - control->produced, now - control->since);
	if (!period)
		return control->period;
	control->since = now;
	control->produced = produced;
	period = MIN(period, event->max_period ?: UINT64_MAX);
	return period == present ? control->period : period == control->floor ? 0 : period;
}

static void tick_period_set(struct waiter *waiter, struct session *session, int r,
			    const struct error *err)
{
	struct error why;

	/* To run on would break the budget. */
	if (r < 0 && session->rate_control.rising) {
		error_format(&why, REASON_FAILED, "cannot hold --max-rate: %s", err->message);
		tick_suspend(session, STATE_ERROR, why.message);
	}
}

static void tick_max_rate(struct session *session, uint64_t now)
{
	const uint64_t period = tick_period(session, now);

	if (period == session->rate_control.period)
		return;
	session->rate_control.rising = period > session->rate_control.period;
	tick_open(session, CHANGE_REOPEN, CAUSE_MAX_RATE, period, tick_period_set);
}

static void tick_quotas(struct session *session, uint64_t now)
{
	const struct limits *limits = &session->sessions->config->limits;
	struct account *account = session->account;
	const uint64_t samples = session->balance.produced - session->ticked_produced;
	const uint64_t elapsed = now > session->ticked ? now - session->ticked : 0;
	const uint64_t wait = account_spend_samples(account, samples);
	struct usage usage;
	struct error err;

	session->ticked = now;
	session->ticked_produced = session->balance.produced;
	if (account->unlimited)
		return;
	if (session->sampler && session->sampler->plan->bts &&
	    account_spend_bts(account, elapsed, &err) < 0)
		tick_end(session, "quota", err.message);

	usage = session_usage(session->sessions, account, NULL);
	if (usage.tables > limits->max_queue_memory && session->target->kind == TARGET_TASKS &&
	    target_memory(session->target) * usage.sessions >= usage.tables)
		tick_end(session, "quota",
			 "the tasks and mappings of your sessions take more than "
			 "max-queue-memory; sample fewer processes, or have it raised");

	/* A session that is below an even share of the rate is not the one to stop. */
	if (!wait || !session->sampler || session->ending ||
	    (double)samples * (double)usage.sessions * NS_PER_S <
		    (double)limits->max_sample_rate * (double)elapsed)
		return;

	/* Otherwise it would come back at the period that broke the quota. */
	if (session->spec.max_rate && !session->change)
		session->rate_control.period = tick_period(session, now);
	session->throttled_until = now + wait;
	tick_suspend(session, STATE_THROTTLED,
		     "the owner's sessions produce more than max-sample-rate; set a longer "
		     "period, or use --max-rate");
}

static void tick_clock(struct session *session, uint64_t now)
{
	const int64_t offset = realtime_offset();

	if (offset == session->realtime_offset)
		return;
	session->realtime_offset = offset;
	fanout_state(session,
		     &(struct state_record){
			     CONDITION_CLOCK_STEP, true, .time = now, .realtime_offset = offset,
			     .reason = "the clock was set, or the machine was suspended" });
}

/*
 * A service that restarts gets a new cgroup of the old name, which the old events do not count.
 * That may have happened at any time since the last tick, so the wait is reported from then.
 */
static void tick_cgroup_removed(struct session *session)
{
	struct error why;

	error_format(
		&why, REASON_NOT_FOUND,
		"cgroup '%.400s' was removed, as when its service stops or restarts; a session "
		"of the config file would wait for it to return",
		session->spec.cgroup);
	if (!session_waits_for_cgroup(session))
		tick_end(session, "cgroup-removed", why.message);
	else
		tick_suspend(session, STATE_WAITING, NULL);
}

static void tick_periodic(struct session *session, uint64_t now)
{
	tick_clock(session, now);
	if (session->history)
		history_expire(session->history, now);
	if (session->sampler && session->sampler->cgroup_fd >= 0 &&
	    cgroup_is_removed(session->sampler->cgroup_fd))
		tick_cgroup_removed(session);
	tick_balance(session);
	tick_quotas(session, now);
	if (session->sampler) {
		fanout_count_missed(session);
		tick_cpus_gone(session);
	}

	if (session->state == STATE_THROTTLED && now >= session->throttled_until)
		tick_open(session, CHANGE_START, CAUSE_QUOTA, 0, tick_started);
	if (session->sampler && session->spec.max_rate && !session->change &&
	    !session->reopening.change)
		tick_max_rate(session, now);
	fanout_pace(session);
	fanout_flush(session);
}

/* Gives way to others, comes back after them or with its cgroup, and batches PEBS if they need it.
 */
static void tick_neighbours(struct session *session, bool tick)
{
	const bool cgroup_came = tick && session->state == STATE_WAITING &&
				 !(session->spec.cgroup && cgroup_is_missing(session->spec.cgroup));
	struct target *target = session->target;
	struct error why;

	if (contention_gives_way(session))
		profilers_watch(&target->profilers, session->sessions->poller.host.machine,
				target->timer);
	if (contention_has_rival(session, &why)) {
		if (session->sampler)
			tick_suspend(session, STATE_YIELDED, why.message);
		else if (cgroup_came)
			session_enter(session, STATE_YIELDED, why.message, now_ns());
	} else if (session->state == STATE_YIELDED || cgroup_came) {
		if (tick)
			tick_open(session, CHANGE_START, CAUSE_RESUME, 0, tick_started);
	} else if (session->sampler && session->needs.batching_optional &&
		   session->beside_batched != contention_others_batch(session)) {
		tick_open(session, CHANGE_REOPEN, CAUSE_BATCHING, session->rate_control.period,
			  NULL);
	}
}

void session_tick(struct listener *listener, bool tick)
{
	struct session *session = container_of(listener, struct session, listener);
	const struct target *target = session->target;

	if (session->ending)
		return;
	if (session_is_replay(session)) {
		if (!session->change)
			tick_replay(session);
		return;
	}

	/* While a change is under way, the sampler may be about to go. */
	if (!session->change)
		tick_health(session);
	/* The stream of a command lasts until its exit, unless nothing more can come. */
	if (poller_is_deserted(target) &&
	    (!session->targets_command || target->owner_check.lost_target))
		tick_end(session, NULL, NULL);
	if (tick && !session->ending)
		tick_periodic(session, now_ns());
	if (session->change || session->ending)
		return;

	tick_neighbours(session, tick);
	if (session->sampler && session->offline.count)
		tick_cpus_back(session);
	if (session->sampler && session->epoch != target->hotplug.epoch)
		tick_open(session, CHANGE_REOPEN, CAUSE_HOTPLUG, session->rate_control.period,
			  tick_renewed);
	else if (!session->sampler && session->state == STATE_RUNNING)
		tick_open(session, CHANGE_START, CAUSE_HOTPLUG, 0, tick_started);
}
