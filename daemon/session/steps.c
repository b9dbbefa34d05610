/* SPDX-License-Identifier: MIT */
/*
 * Each function named step_*() is one state of a change.
 *
 *   start     preview > threads > target > open > drain > join
 *   set                                    open > drain > cut > leave and join
 *   ... if both do not fit                 open > drain > cut > leave > open > drain > join
 *   ... if it waits for a cgroup           open > drain > cut > leave > enter
 *   suspend                                       drain > cut > leave > enter
 *   end                                           drain > cut > leave > release > end
 */
#include "session/steps.h"

#include "access/account_name.h"
#include "session/barrier.h"
#include "session/fanout.h"
#include "session/names.h"
#include "session/saved.h"
#include "session/state.h"
#include "target/input.h"
#include "target/merge.h"

#define HISTORY_NAMES_MAX (256 * KIB) /* they are kept for as long as the history is */

static int step_open(struct change *change);
static int step_drain(struct change *change);

static int change_go(struct change *change, int (*step)(struct change *change))
{
	change->step = step;
	return STEP_MORE;
}

/* Drains the target up to the time of the first call. */
static int change_drain(struct change *change)
{
	int r;

	change->drain_to = change->drain_to ?: now_ns();
	r = merge_step(change->session->target, change->drain_to);
	change->drain_to = r ? change->drain_to : 0;
	return r;
}

/* Has @sampler checked, after the time of the first call. */
static int change_check(struct change *change, struct sampler *sampler)
{
	int r;

	change->check_since = change->check_since ?: now_ns();
	r = sampler_check_step(sampler, change->check_since);
	change->check_since = r ? change->check_since : 0;
	return r;
}

/* Goes on to @step without a turn of the loop in between. */
static int change_go_now(struct change *change, int (*step)(struct change *change))
{
	change->step = step;
	return step(change);
}

static void change_release_target(struct session *session)
{
	list_remove(&session->listener.in_target);
	session->target = poller_release(session->target, &session->closing);
}

static int step_flushed(struct change *change)
{
	fanout_flush(change->session);
	return change->request.needs_live ? session_check_live(change->session, &change->err) : 0;
}

static int step_flush_check(struct change *change)
{
	struct session *session = change->session;

	if (session->sampler && change_check(change, session->sampler))
		return STEP_MORE;
	if (session->sampler)
		fanout_count_missed(session);
	session->flushed = change->flushed;
	return step_flushed(change);
}

/* One flush serves all that were waiting when it began. */
static int step_flush(struct change *change)
{
	struct session *session = change->session;
	const uint64_t began = change->drain_to ?: now_ns();
	int r;

	if (session->flushed > change->submitted)
		return step_flushed(change);
	r = session->target ? change_drain(change) : 0;
	if (r)
		return r;
	/* A record without a time of its own gets that of its flush, so it takes a second drain. */
	if (change->flushed)
		return change_go_now(change, step_flush_check);
	change->flushed = began;
	return STEP_MORE;
}

static int step_enter(struct change *change)
{
	struct session *session = change->session;
	const enum session_state state = change->request.state;
	const uint64_t stopped = change->request.since ?: session->stopped;

	if (state != STATE_RUNNING)
		session_enter(session, state,
			      state == STATE_WAITING ? "its cgroup does not exist"
						     : change->message,
			      session->state == STATE_RUNNING && stopped ? stopped : now_ns());
	if (state == STATE_WAITING)
		session_log(session, LOG_NOTICE, "wait", "waits until there is a cgroup '%.400s'",
			    session->spec.cgroup);
	if (state == STATE_ERROR)
		session_log(session, LOG_WARNING, "error", "is in error until it is resumed: %s",
			    change->message);
	return change->result;
}

static int step_suspend(struct change *change)
{
	const struct session *session = change->session;

	if (change->request.by_tick ? !session->input : session->state == STATE_PAUSED)
		return 0;
	if (session->state == STATE_ERROR)
		return error_set(&change->err, -EINVAL, REASON_FAILED,
				 "session %s is stopped by an error (%s); resume or stop it",
				 session->name, session->reason ?: "unknown");
	change->after_leave = step_enter;
	return session_check_live(session, &change->err)
		       ?: change_go(change, session->input && !session_is_replay(session)
						    ? step_drain
						    : step_enter);
}

static void change_adopt_spec(struct change *change)
{
	struct session *session = change->session;

	session->rate_control.period = change->acquire.period;
	if (change->request.kind != CHANGE_SET)
		return;
	session->rate_control.charged = session->balance.produced;
	session->rate_control.repaid = 0;
	SWAP(session->spec, change->spec);
	saved_note(session);
}

static int change_begin(struct change *change)
{
	struct session *session = change->session;
	const bool waits = session_is_replay(session) && session->configured.wait;

	if (session->pid_ns)
		pid_namespace_begin(session->pid_ns);
	/* The ended session of this name is out of sight from now on. change.c frees it. */
	sessions_for_each(old, session->sessions)
		old->discarded |= session_is_replaced(old, session);
	list_append(&session->target->listeners, &session->listener.in_target);
	session_enter(session, waits ? STATE_WAITING : STATE_RUNNING, NULL, now_ns());
	barrier_join(session, CAUSE_START, now_ns());
	if (acquire_check(session->sampler, session, &change->err) == 0)
		return 0;

	change->request = (struct change_request){ CHANGE_SUSPEND, .state = STATE_ERROR };
	change->message = strdup(change->err.message);
	return change_go(change, step_suspend);
}

static int change_join(struct change *change)
{
	struct session *session = change->session;
	const uint64_t now = now_ns();
	const enum cause cause = session->config.gen ? change->request.cause : CAUSE_START;

	if (session->state != STATE_RUNNING)
		session_enter(session, STATE_RUNNING, NULL, now);
	if (session->input)
		barrier_swap(session, cause);
	else
		barrier_join(session, change->result ? CAUSE_ROLLBACK : cause, now);
	if (!change->result)
		change_adopt_spec(change);
	return change->result;
}

static int change_open(struct change *change, const struct spec *spec, uint64_t period)
{
	change->acquire = (struct acquire){ spec, period };
	return change_go(change, step_open);
}

static int step_open_again(struct change *change)
{
	change->made_room = true;
	return change_open(change, change->acquire.spec, change->acquire.period);
}

/* Whether the session is to wait if @spec's cgroup is missing. A mistyped `set` is refused. */
static bool change_may_wait(const struct change *change, const struct spec *spec)
{
	const struct session *session = change->session;

	return session_waits_for_cgroup(session) &&
	       (change->request.cause == CAUSE_RELOAD ||
		streq(spec->cgroup ?: "", session->spec.cgroup ?: ""));
}

/* It keeps its target, whose ticks look for the cgroup. */
static int change_wait(struct change *change)
{
	struct session *session = change->session;

	if (change->begins)
		list_append(&session->target->listeners, &session->listener.in_target);
	if (!change->result)
		change_adopt_spec(change);
	change->request.state = STATE_WAITING;
	change->after_leave = step_enter;
	return change_go(change, step_drain);
}

/* If the old events were closed for nothing, it opens them again. */
static int change_open_failed(struct change *change, int r)
{
	struct session *session = change->session;
	struct error *again = &change->rollback_err;

	session->next = input_release(session->next, &session->closing);
	if (r == ACQUIRE_NO_CGROUP && change_may_wait(change, change->acquire.spec))
		return change_wait(change);
	if (!change->made_room)
		return r;
	if (!change->result) {
		change->result = r;
		return change_open(change, &session->spec, session->rate_control.period);
	}

	error_format(again, REASON_FAILED, "the old events could not be opened again: %s",
		     again->message);
	session_enter(session, STATE_ERROR, again->message, session->stopped);
	return error_set(&change->err, change->result, change->err.reason, "%.500s; and %s",
			 change->err.message, again->message);
}

static struct error *change_open_error(struct change *change)
{
	return change->result ? &change->rollback_err : &change->err;
}

static int step_leave(struct change *change)
{
	struct session *session = change->session;

	if (change_check(change, session->sampler))
		return STEP_MORE;
	if (session->next)
		return change_join(change);
	barrier_leave(session);
	return change_go(change, change->after_leave);
}

static int step_empty(struct change *change)
{
	struct session *session = change->session;

	return merge_step(session->target, session->stopped)
		       ?: (session->sampler->stopped ? merge_rest_step(session->input) : 0)
		       ?: change_go_now(change, step_leave);
}

/* A session that ends gets all that its events produce until they have stopped. */
static int step_stop(struct change *change)
{
	struct session *session = change->session;

	if (session->input->refs == 1 && input_stop_step(session->input))
		return STEP_MORE;
	if (change->request.kind == CHANGE_END)
		barrier_cut_stopped(session);
	return change_go_now(change, step_empty);
}

static int change_cut(struct change *change)
{
	if (change->request.kind != CHANGE_END)
		barrier_cut(change->session);
	return change_go_now(change, step_stop);
}

/* This keeps a new sampler's earlier losses out of the stream. */
static int step_check_next(struct change *change)
{
	struct session *session = change->session;
	int r;

	if (change_check(change, session->next->sampler))
		return STEP_MORE;
	if (change->begins)
		return change_begin(change);
	r = acquire_check(session->next->sampler, session, change_open_error(change));
	if (r < 0)
		return change_open_failed(change, r);
	return session->input ? change_cut(change) : change_join(change);
}

static int step_read_ids(struct change *change)
{
	struct session *session = change->session;

	if (change->begins && session->pid_ns &&
	    pid_namespace_read_ids_step(session->pid_ns, session->target->tasks))
		return STEP_MORE;
	return change_go_now(change, step_check_next);
}

/* This keeps the drain at the cut short. */
static int step_drain(struct change *change)
{
	struct session *session = change->session;
	int r = change_drain(change);

	if (r)
		return r;
	if (session->next)
		return change_go_now(change, step_read_ids);
	return session->input ? change_cut(change) : change_go(change, change->after_leave);
}

static int change_check_stopping(struct change *change, struct error *err)
{
	if (!change->session->sessions->stopping)
		return 0;
	return error_set(err, -ESHUTDOWN, REASON_FAILED, "dsd is shutting down");
}

static int step_open(struct change *change)
{
	struct error *err = change_open_error(change);
	int r = change_check_stopping(change, err)
			?: acquire_step(&change->acquire, change->session, err);

	if (r > 0)
		return r;
	change->after_leave = step_open_again;
	return r == 0 || r == ACQUIRE_NEEDS_ROOM ? change_go(change, step_drain)
						 : change_open_failed(change, r);
}

static int step_target(struct change *change)
{
	struct session *session = change->session;

	return change_check_stopping(change, &change->err)
		       ?: poller_open_step(session->target, session_allowance(session), &change->err)
		       ?: change_open(change, &session->spec, 0);
}

/* Too many threads are refused before anything is opened. */
static int step_threads(struct change *change)
{
	struct session *session = change->session;

	return poller_list_step(session->target, &change->err)
		       ?: acquire_check_threads(&change->acquire, session, &change->err)
		       ?: change_go(change, step_target);
}

static int step_preview(struct change *change)
{
	struct session *session = change->session;
	const struct peer *owner = &session->access.owner;
	const struct target_start start = { session->pid_ns ? session->pid_ns->pids
							    : session->spec.pids,
					    session->spec.n_pids,
					    session->targets_command,
					    owner->level == LEVEL_ROOT ? NULL : owner,
					    &session->account->jobs,
					    .prompt = session->pid_ns };
	int r = acquire_step(&change->acquire, session, &change->err);

	if (r)
		return r;
	if (!change->begins) {
		change_adopt_spec(change);
		return 0;
	}
	session->target = poller_get(&session->sessions->poller,
				     session_is_replay(session) ? TARGET_REPLAY
				     : session->access.wide	? TARGET_WIDE
								: TARGET_TASKS,
				     &start);
	return change_go(change,
			 session->target->kind == TARGET_TASKS ? step_threads : step_target);
}

static int change_preview(struct change *change, const struct spec *spec)
{
	change->acquire = (struct acquire){ spec, .preview = true,
					    .may_wait = change_may_wait(change, spec) };
	return change_go(change, step_preview);
}

/* A tick's decision is void if the session has changed since. The next tick decides anew. */
static bool change_is_outdated(const struct change *change)
{
	return change->request.by_tick && (change->gen != change->session->config.gen ||
					   change->state_since != change->session->state_since);
}

static int step_start(struct change *change)
{
	struct session *session = change->session;

	if (change_is_outdated(change) || (session->state == STATE_RUNNING && session->input))
		return 0;
	if (session->state == STATE_ENDED)
		return session_check_live(session, &change->err);
	if (session_is_replay(session) && session->target) {
		session_enter(session, STATE_RUNNING, NULL, now_ns());
		return 0;
	}
	if (session->state == STATE_YIELDED && !change->request.by_tick)
		return error_set(
			&change->err, -EBUSY, REASON_BUSY,
			"session %s resumes by itself, but for now %s; with `pinned = yes` "
			"in the config it would not",
			session->name, session->reason);
	if (session->state == STATE_THROTTLED && now_ns() < session->throttled_until)
		return error_set(&change->err, -EDQUOT, REASON_QUOTA,
				 "session %s waits for its owner's sample rate to fall, and then "
				 "resumes by itself; set a longer period",
				 session->name);

	/* A request has waited for this already; a saved session has not. */
	if (session->kind != SESSION_CONFIG && account_name_step(session->account))
		return STEP_WAIT;

	change->begins = !session->target;
	return poller_survey(&session->sessions->poller, &change->err)
		       ?: change->begins
			  ? change_preview(change, &session->spec)
			  : change_open(change, &session->spec, session->rate_control.period);
}

/* An error of the old events must not slip away with them. */
static int step_check_old(struct change *change)
{
	struct session *session = change->session;

	return change_check(change, session->sampler)
		       ?: acquire_check(session->sampler, session, &change->err)
		       ?: change_go(change, step_open);
}

static int change_move(struct change *change, const struct spec *spec, uint64_t period)
{
	change->acquire = (struct acquire){ spec, period };
	return change_go_now(change, step_check_old);
}

static int step_reopen(struct change *change)
{
	if (change_is_outdated(change) || !change->session->input)
		return 0;
	return change_move(change, &change->session->spec, change->request.period);
}

static int change_check_spec(const struct session *session, const struct spec *spec,
			     struct error *err)
{
	const struct spec *old = &session->spec;

	if (session_is_replay(session))
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "session %s replays a file, whose events cannot be changed",
				 session->name);
	if (session->state == STATE_ENDED)
		return session_check_live(session, err);
	if (spec->source == SOURCE_REPLAY)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "only the config file can ask for a replay");
	if (session->history && session->history->names.bytes > HISTORY_NAMES_MAX)
		return error_set(
			err, -EDQUOT, REASON_QUOTA,
			"the history of %s holds as many names of events as it can; stop it "
			"and start it again",
			session->name);
	if (!spec_same_pids(spec, old) || spec_is_wide(spec) != spec_is_wide(old))
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "a session cannot change which processes it follows; stop %s and "
				 "start another",
				 session->name);
	return spec_check(spec, err)
		       ?: policy_check_spec(session->sessions->config, &session->access.owner, spec,
					    err);
}

static int step_set(struct change *change)
{
	struct session *session = change->session;

	if (change->request.partial) {
		CLEANUP(spec_done) struct spec whole = { 0 };

		spec_copy(&whole, &session->spec);
		spec_update(&whole, &change->spec);
		SWAP(whole, change->spec);
	}
	return change_check_spec(session, &change->spec, &change->err)
		       ?: poller_refresh(&session->sessions->poller, &change->err)
		       ?: session->input ? change_move(change, &change->spec, 0)
					 : change_preview(change, &change->spec);
}

static int step_ended(struct change *change)
{
	struct session *session = change->session;
	const char *reason = change->request.reason;

	session_end(session, reason, change->message);
	if (change->request.by_tick &&
	    (session->kind != SESSION_RECORD || !streq(reason, "exited")))
		session_log(session,
			    streq(reason, "error")	      ? LOG_ERR
			    : streq(reason, "cgroup-removed") ? LOG_WARNING
							      : LOG_INFO,
			    "end", "has ended: %s", session->reason);
	return 0;
}

static int step_release(struct change *change)
{
	const struct target *target = change->session->target;

	/* Only the last drain shows whether its last process ran a setuid program. */
	if (!change->request.reason)
		change->request.reason =
			target && target->owner_check.lost_target ? "detached" : "exited";
	change_release_target(change->session);
	return change_go(change, step_ended);
}

static int step_end(struct change *change)
{
	const struct session *session = change->session;

	if (session->state == STATE_ENDED)
		return 0;
	change->after_leave = step_release;
	if (session->input && session->input->refs == 1)
		return change_cut(change);
	return change_go(change, session->target ? step_drain : step_release);
}

int (*const first_steps[])(struct change *change) = {
	step_start, step_set, step_reopen, step_flush, step_suspend, step_end,
};

void steps_conclude(struct change *change, int r)
{
	struct session *session = change->session;

	change->step = NULL;
	change->result = r;
	if (r < 0 && change->begins)
		change_release_target(session);
	if (r < 0 && !session->state_since && session->stays)
		session_enter(session, STATE_ERROR, change->err.message, now_ns());
	change->request.frees |= r < 0 && !session->state_since;
}
