/* SPDX-License-Identifier: MIT */
#include "session/acquire.h"

#include "access/policy.h"
#include "session/barrier.h"
#include "session/names.h"
#include "target/cgroup.h"

#define HOLDERS_NAMED 6

static const char *const source_names[] = { "auto", "kmod", "perf", "replay" };

/* Adds who else holds counters, as far as the session's owner may know. */
static void name_holders(const struct session *session, struct error *err)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	size_t named = 0, others = 0;

	list_for_each(struct session, other, &session->daemon->sessions, in_daemon) {
		if (other == session || !other->tap || !tap_is_scarce(other->tap))
			continue;
		if (named < HOLDERS_NAMED && policy_may_watch(&session->owner, other) &&
		    !other->root_only)
			buf_printf(&text, "%s%s", named++ ? ", " : "",
				   session_name_for(other, &session->owner).s);
		else
			others++;
	}
	if (others)
		buf_printf(&text, "%s%zu other session%s", named ? " and " : "", others,
			   others == 1 ? "" : "s");

	if (text.len)
		error_format(err, REASON_BUSY, "%s; counters are held by %s", err->message,
			     buf_string(&text));
	else
		error_format(err, REASON_BUSY,
			     "%s; no other session of dsd holds counters, so another program or "
			     "this request's own events do",
			     err->message);
}

static bool has_pinned(const struct plan *plan)
{
	for (size_t i = 0; i < plan->n_events; i++)
		if (plan->events[i].attr.pinned)
			return true;
	return false;
}

int acquire_check(const struct tap *tap, const struct session *session, struct error *err)
{
	if (tap->health == TAP_WELL || tap->health == TAP_FINISHED)
		return 0;
	*err = tap->fault;
	if (tap->health == TAP_ERROR && tap->plan && has_pinned(tap->plan))
		name_holders(session, err);
	return -EIO;
}

static struct tap *find_twin(const struct tap *tap)
{
	list_for_each(struct tap, other, &tap->scope->taps, in_scope)
		if (other->shareable && other->health == TAP_WELL && other->ops == tap->ops &&
		    other->buffer == tap->buffer && cpuset_equal(&other->cpus, &tap->cpus) &&
		    cgroup_equal(other->cgroup_fd, tap->cgroup_fd) &&
		    plan_equal(other->plan, tap->plan))
			return other;
	return NULL;
}

static int plan_tap(struct tap **ret, const struct tap_ops *source, struct session *session,
		    const struct tap_request *request, struct error *err)
{
	CLEANUP(tap_closep) struct tap *tap = NULL;
	int r = source->probe ? source->probe(err) : 0;

	if (r >= 0)
		r = tap_new(&tap, source, request, err);
	/* Also if it cannot begin, its status shows the address. */
	if (r >= 0 && tap->plan && !session->gen && session->owner.level == LEVEL_ROOT)
		session->root_only |= tap->plan->kernel_breakpoint;
	if (r >= 0 && tap->plan)
		r = policy_check_plan(session->daemon, &session->owner, tap->plan, err);
	if (r >= 0 && tap->plan && tap->plan->bts)
		r = account_spend_bts(session->account, 0, err);
	if (r >= 0 && request->spec->cgroup)
		r = tap->cgroup_fd = cgroup_open(request->spec->cgroup, err);
	if (r < 0)
		return r;

	/* Its watchers have been let in already. */
	if (tap->plan && tap->plan->kernel_breakpoint && session->gen && !session->root_only)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "others may watch session %s, so it cannot take a kernel "
				 "breakpoint; start another",
				 session->name);
	tap->allowance = account_allowance(session->account, session);
	r = account_check_cost(tap->cost, tap->allowance, err);
	if (r < 0)
		return r;
	*ret = STEAL(tap);
	return 0;
}

static bool holds_alone(const struct session *session)
{
	return session->tap && !tap_is_shared(session->tap) && tap_is_scarce(session->tap);
}

static int open_tap(struct tap **tap, struct session *session, const struct tap_request *request,
		    struct error *err)
{
	const struct plan *plan = (*tap)->plan;
	const bool contends = plan && holds_alone(session) && tap_is_scarce(*tap);
	struct tap *twin = plan && !request->per_task && !request->raw ? find_twin(*tap) : NULL;
	struct hub *hub = &session->daemon->hub;
	int r;

	if (twin) {
		tap_close(*tap);
		*tap = twin;
		return 0;
	}
	if (contends && (plan->exclusive || session->tap->plan->exclusive))
		return error_set(err, ACQUIRE_NEEDS_ROOM, REASON_BUSY,
				 "the old events are in the way");

	if (request->spec->phys && !hub->numa.block_size)
		numa_read(&hub->numa, "");
	r = tap_open(*tap, request, err);
	if (r < 0)
		return contends && err->reason == REASON_BUSY ? ACQUIRE_NEEDS_ROOM : r;

	(*tap)->shareable = plan && !request->per_task && !request->raw;
	if (plan && request->per_task && has_pinned(plan))
		tap_notice(*tap,
			   "a pinned event that gets no counter shows as an error only on the "
			   "threads that were there when it was opened, and only while they "
			   "live; on a later thread it cannot be seen");
	return 0;
}

/* With a NULL @ret, only plans. */
static int try_source(struct tap **ret, const struct tap_ops *source, struct session *session,
		      const struct tap_request *request, struct error *err)
{
	struct tap *tap = NULL;
	int r = plan_tap(&tap, source, session, request, err);

	if (r >= 0 && ret)
		r = open_tap(&tap, session, request, err);
	if (r < 0 || !ret)
		tap_close(tap);
	else
		*ret = tap;
	return r;
}

static int try_sources(struct tap **ret, struct session *session, const struct tap_request *request,
		       struct error *err)
{
	const enum spec_source wanted = request->spec->source;
	struct error passed = { 0 };
	int r = error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
			  "this dsd has no source '%s'; use --source auto", source_names[wanted]);

	if (wanted == SOURCE_REPLAY)
		return try_source(ret, &replay_source, session, request, err);

	for (const struct tap_ops *const *source = sources; *source; source++) {
		if (wanted != SOURCE_AUTO && !streq((*source)->name, source_names[wanted]))
			continue;
		if (wanted == SOURCE_AUTO && source[1] && (*source)->probe(NULL) == -ENOENT)
			continue;

		r = try_source(ret, *source, session, request, err);
		if (r >= 0 && ret && passed.message[0] && list_empty(&(*ret)->subscribers))
			tap_notice(*ret, "%s", passed.message);
		if (r >= 0 || r == ACQUIRE_NEEDS_ROOM)
			return r;
		if (wanted != SOURCE_AUTO || !source[1] || err->reason == REASON_QUOTA)
			break;
		error_format(&passed, err->reason, "the %s source is not used: %s", (*source)->name,
			     err->message);
	}

	if (passed.message[0] && (err->reason == REASON_UNSUPPORTED || err->reason == REASON_BUSY))
		error_format(err, passed.reason == REASON_BUSY ? REASON_BUSY : err->reason,
			     "%.500s; and %s", err->message, passed.message);
	if (err->reason == REASON_BUSY)
		name_holders(session, err);
	return r;
}

static int acquire_in(struct tap **ret, struct scope *scope, struct session *session,
		      const struct spec *spec, struct error *err)
{
	const struct tap_request request = {
		.spec = spec,
		.stretch = { session->steering.floor, session->steering.period },
		.machine = session->daemon->hub.machine,
		.scope = scope,
		.per_task = spec->n_pids,
		.on_exec = session->targets_command && !session->gen,
		.may_watch_cpus = session->owner.level != LEVEL_USER,
		.raw = session->raw,
		.file = session->configured.file,
	};

	return try_sources(ret, session, &request, err);
}

int acquire_preview(struct session *session, const struct spec *spec, struct error *err)
{
	struct scope empty = { .hub = &session->daemon->hub };

	return acquire_in(NULL, session->scope ?: &empty, session, spec, err);
}

int acquire(struct tap **ret, struct session *session, const struct spec *spec, struct error *err)
{
	struct tap *tap;
	int r = acquire_in(&tap, session->scope, session, spec, err);

	if (r < 0)
		return r;
	r = barrier_draft(session, tap, err);
	if (r >= 0)
		*ret = tap;
	else if (list_empty(&tap->subscribers))
		tap_close(tap);
	return r;
}

int acquire_working(struct tap **ret, struct session *session, const struct spec *spec,
		    struct error *err)
{
	struct tap *tap;
	int r = acquire(&tap, session, spec, err);

	if (r < 0)
		return r;
	barrier_prepare(tap);
	r = acquire_check(tap, session, err);
	if (r >= 0)
		*ret = tap;
	else if (list_empty(&tap->subscribers))
		tap_close(tap);
	return r;
}
