/* SPDX-License-Identifier: MIT */
/*
 * A change can take long: thousands of events to open or close, or a backlog to drain. So it is a
 * job on the loop, and steps.c has its steps.
 *
 * A session has one change under way at a time, and nothing else alters its state meanwhile. What
 * it has let go of is closed before its next step. A change that opens events also waits for the
 * earlier ones of the same user, and for those of other CPU-wide sessions if it is one, since they
 * decide which quota, counters and samplers it can have.
 */
#include "session/change.h"

#include "session/fanout.h"
#include "session/names.h"
#include "session/saved.h"
#include "session/state.h"
#include "session/steps.h"
#include "target/input.h"

static bool change_opens(const struct change *change)
{
	return change->request.kind <= CHANGE_REOPEN;
}

static bool change_must_wait(const struct change *change)
{
	const struct session *session = change->session;
	bool earlier = true;

	if (session->change || !change_opens(change))
		return session->change;
	list_for_each(struct change, other, &session->sessions->changes, in_sessions) {
		const struct session *theirs = other->session;

		earlier &= other != change;
		if ((earlier || theirs->change == other) && other->request.kind != CHANGE_FLUSH &&
		    (other->step || !list_empty(&theirs->closing)) &&
		    (theirs->account == session->account ||
		     (theirs->access.wide && session->access.wide)))
			return true;
	}
	return false;
}

static void changes_dispatch(struct sessions *sessions)
{
	list_for_each(struct change, change, &sessions->changes, in_sessions)
		if (!change_must_wait(change)) {
			change->session->change = change;
			job_start(&change->job);
		}
}

/* Tells its waiter, and frees it. */
static void change_complete(struct change *change)
{
	struct waiter *waiter = change->waiter;

	list_remove(&change->in_sessions);
	if (waiter)
		waiter->change = NULL;
	if (waiter && waiter->done)
		waiter->done(waiter, change->session, change->result, &change->err);
	job_done(&change->job);
	spec_done(&change->spec);
	free(change->message);
	free(change);
}

static void change_finish(struct change *change)
{
	struct session *session = change->session;
	struct sessions *sessions = session->sessions;
	const bool frees = change->request.frees;

	session->unsaved = false;
	if (change->begins && change->result == 0)
		sessions_for_each(old, sessions)
			if (session_is_replaced(old, session))
				change_discard(old);
	if (session->target) {
		fanout_pace(session);
		target_kick(session->target);
	}
	change_complete(change);
	session->change = NULL;

	if (frees) {
		list_for_each(struct change, other, &sessions->changes, in_sessions)
			if (other->session == session) {
				other->result = error_set(&other->err, -ESRCH, REASON_NOT_FOUND,
							  "session %s has ended", session->name);
				change_complete(other);
			}
		session_free(session);
	}
	changes_dispatch(sessions);
}

static void change_run(struct job *job)
{
	struct change *change = container_of(job, struct change, job);
	struct session *session = change->session;
	int r;

	do {
		r = inputs_close_step(&session->closing);
		if (!r && change->step && (r = change->step(change)) <= 0) {
			steps_conclude(change, r);
			r = list_empty(&session->closing) ? 0 : STEP_MORE;
		}
	} while (r == STEP_MORE && job_has_time());

	if (r) {
		job_continue(job, r);
	} else if (session->unsaved && saved_is_busy(session->sessions->saved)) {
		/* Its reply promises that it survives a crash. Others need not wait for the disk.
		 */
		changes_dispatch(session->sessions);
		job_continue(job, STEP_WAIT);
	} else {
		change_finish(change);
	}
}

void change_submit(struct session *session, const struct change_request *request,
		   struct waiter *waiter)
{
	struct list *changes = &session->sessions->changes;
	struct change *change = malloc(sizeof(*change));

	*change = (struct change){
		.request = *request,
		.session = session,
		.waiter = waiter,
		.step = first_steps[request->kind],
		.message = request->message ? strdup(request->message) : NULL,
		.submitted = now_ns(),
		.gen = session->config.gen,
		.state_since = session->state_since,
	};
	if (request->spec)
		spec_copy(&change->spec, request->spec);
	if (waiter)
		waiter->change = change;
	job_init(&change->job, change_run);
	change->job.queue = &session->account->jobs;

	/* A client must not be able to put off its quota with a queue of requests. */
	list_append(request->by_tick && !change_opens(change) ? changes->next : changes,
		    &change->in_sessions);
	if (!change_must_wait(change)) {
		session->change = change;
		job_start(&change->job);
	}
}

void change_end(struct session *session, const char *reason)
{
	change_submit(session,
		      &(struct change_request){ CHANGE_END, .reason = reason, .frees = true },
		      NULL);
}

void change_discard(struct session *session)
{
	session->discarded = true;
	change_end(session, "stopped");
}

void waiter_cancel(struct waiter *waiter)
{
	if (waiter->change)
		STEAL(waiter->change)->waiter = NULL;
}
