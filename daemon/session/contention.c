/* SPDX-License-Identifier: MIT */
/*
 * Events on CPUs come before events on tasks, and never take turns with them. So a system-wide
 * session of the config, which nobody has just asked for, would take every sample from whoever
 * needs the one latency threshold or IBS unit. It gives way instead, unless it is pinned: to
 * another session before that opens its events, and to another profiler as soon as it is seen.
 */
#include "session/contention.h"

#include "session/names.h"

#define HOLDERS_NAMED 6

struct plan_needs contention_needs(const struct sampler *sampler)
{
	struct plan_needs needs = { 0 };

	if (sampler && sampler->plan) {
		needs = plan_needs(sampler->plan);
		needs.direct = streq(sampler->source, "kmod");
	}
	return needs;
}

/* An ending session also closes the inputs of its target, which hold no counters. */
static bool is_closing_counters(const struct session *session)
{
	list_for_each(struct input, input, &session->closing, in_target)
		if (sampler_is_scarce(input->sampler))
			return true;
	return false;
}

/* Why @other's events, running or planned, cannot run beside those with @needs; or NULL. */
static const char *find_conflict(const struct plan_needs *needs, const struct session *other)
{
	const struct plan_needs next = contention_needs(other->next ? other->next->sampler : NULL);
	const bool holds = other->sampler || is_closing_counters(other);

	return (holds ? plan_needs_conflict(needs, &other->needs) : NULL)
		       ?: plan_needs_conflict(needs, &next);
}

static const struct thread *find_profiler(const struct session *session)
{
	struct target *wide = session->sessions->poller.wide;

	return wide ? profilers_find(&wide->profilers, wide->tasks) : NULL;
}

static void list_holders(const struct session *session, bool conflicting, struct buf *text)
{
	const struct peer *owner = &session->access.owner;
	size_t named = 0, others = 0;

	sessions_for_each(other, session->sessions) {
		if (other == session || !other->sampler || !sampler_is_scarce(other->sampler) ||
		    (conflicting && !find_conflict(&session->needs, other)))
			continue;
		if (named < HOLDERS_NAMED && policy_may_watch(owner, &other->access) &&
		    !other->access.root_only)
			buf_printf(text, "%s%s", named++ ? ", " : "",
				   session_name_for(other, owner).s);
		else
			others++;
	}
	if (others)
		buf_printf(text, "%s%zu other session%s", named ? " and " : "", others,
			   others == 1 ? "" : "s");
}

void contention_name_holders(const struct session *session, struct error *err)
{
	const struct thread *profiler = find_profiler(session);
	CLEANUP(buf_done) struct buf text = { 0 };

	list_holders(session, true, &text);
	if (!text.len)
		list_holders(session, false, &text);
	if (profiler)
		buf_printf(&text, "%sanother program", text.len ? ", or by " : "");
	if (profiler && session->access.owner.level != LEVEL_USER)
		buf_printf(&text, " (pid %u)", profiler->tid);

	if (text.len)
		error_format(err, REASON_BUSY, "%s; counters are held by %s", err->message,
			     buf_string(&text));
	else
		error_format(err, REASON_BUSY,
			     "%s; no other session of dsd holds counters, so another program or "
			     "this request's own events do",
			     err->message);
}

static bool is_always_on(const struct session *session)
{
	return session->kind == SESSION_CONFIG && session->access.wide;
}

bool contention_gives_way(const struct session *session)
{
	const struct plan_needs *needs = &session->needs;

	return is_always_on(session) && !needs->pinned &&
	       (needs->counters || needs->ibs_op || needs->ibs_fetch);
}

/* Why @session, which gives way, is in the way of @other; or NULL. */
static const char *why_in_the_way(const struct session *session, const struct session *other)
{
	if (is_always_on(other) || (other->sampler && other->input == session->input))
		return NULL;
	if (other->sampler && other->short_of_counters && other->needs.counters &&
	    session->needs.counters && !session->needs.direct)
		return "it is short of counters";
	return find_conflict(&session->needs, other);
}

bool contention_has_rival(const struct session *session, struct error *why)
{
	const struct thread *profiler;

	if (!contention_gives_way(session))
		return false;
	sessions_for_each(other, session->sessions) {
		const char *conflict = why_in_the_way(session, other);

		if (!conflict)
			continue;
		error_format(why, REASON_BUSY, "it gives way to session %s, since %s",
			     other->access.root_only ? "of root" : session_name_for(other, NULL).s,
			     conflict);
		return true;
	}

	profiler = find_profiler(session);
	if (profiler)
		error_format(why, REASON_BUSY, "it gives way to another profiler, pid %u",
			     profiler->tid);
	return profiler;
}

bool contention_must_wait(const struct session *session)
{
	bool wait = false;

	sessions_for_each(other, session->sessions) {
		if (other == session || !other->target)
			continue;
		if (other->needs.batching_optional)
			target_kick(other->target);
		if (contention_gives_way(other) && why_in_the_way(other, session) &&
		    (other->sampler || other->next || is_closing_counters(other))) {
			target_kick(other->target);
			wait = true;
		}
	}
	return wait;
}

static bool depends_on_batching(struct plan_needs needs)
{
	return needs.batches && !needs.batching_optional && !needs.direct;
}

bool contention_others_batch(const struct session *session)
{
	sessions_for_each(other, session->sessions)
		if (other != session &&
		    ((other->sampler && depends_on_batching(other->needs)) ||
		     (other->next && depends_on_batching(contention_needs(other->next->sampler)))))
			return true;
	return false;
}
