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
		if (other == session || !other->sampler || !sampler_is_scarce(other->sampler))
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

int acquire_check(const struct sampler *sampler, const struct session *session, struct error *err)
{
	if (sampler->health == SAMPLER_OK || sampler->health == SAMPLER_FINISHED)
		return 0;
	*err = sampler->fault;
	if (sampler->health == SAMPLER_ERROR && sampler->plan && has_pinned(sampler->plan))
		name_holders(session, err);
	return -EIO;
}

static struct sampler *find_twin(const struct sampler *sampler)
{
	list_for_each(struct sampler, other, &sampler->target->samplers, in_target)
		if (other->shareable && other->health == SAMPLER_OK && other->ops == sampler->ops &&
		    other->buffer == sampler->buffer &&
		    cpuset_equal(&other->cpus, &sampler->cpus) &&
		    cgroup_equal(other->cgroup_fd, sampler->cgroup_fd) &&
		    plan_equal(other->plan, sampler->plan))
			return other;
	return NULL;
}

static int plan_sampler(struct sampler **ret, const struct sampler_ops *source,
			struct session *session, const struct sampler_request *request,
			struct error *err)
{
	CLEANUP(sampler_closep) struct sampler *sampler = NULL;
	int r = source->probe ? source->probe(err) : 0;

	if (r >= 0)
		r = sampler_new(&sampler, source, request, err);
	/* Also if it cannot begin, its status shows the address. */
	if (r >= 0 && sampler->plan && !session->gen && session->owner.level == LEVEL_ROOT)
		session->root_only |= sampler->plan->kernel_breakpoint;
	if (r >= 0 && sampler->plan)
		r = policy_check_plan(session->daemon, &session->owner, sampler->plan, err);
	if (r >= 0 && sampler->plan && sampler->plan->bts)
		r = account_spend_bts(session->account, 0, err);
	if (r >= 0 && request->spec->cgroup)
		r = sampler->cgroup_fd = cgroup_open(request->spec->cgroup, err);
	if (r < 0)
		return r;

	/* Its watchers have been let in already. */
	if (sampler->plan && sampler->plan->kernel_breakpoint && session->gen &&
	    !session->root_only)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "others may watch session %s, so it cannot take a kernel "
				 "breakpoint; start another",
				 session->name);
	sampler->allowance = account_allowance(session->account, session);
	r = account_check_cost(sampler->cost, sampler->allowance, err);
	if (r < 0)
		return r;
	*ret = STEAL(sampler);
	return 0;
}

static bool holds_alone(const struct session *session)
{
	return session->sampler && !sampler_is_shared(session->sampler) &&
	       sampler_is_scarce(session->sampler);
}

static int open_sampler(struct sampler **sampler, struct session *session,
			const struct sampler_request *request, struct error *err)
{
	const struct plan *plan = (*sampler)->plan;
	const bool contends = plan && holds_alone(session) && sampler_is_scarce(*sampler);
	struct sampler *twin =
		plan && !request->per_task && !request->raw ? find_twin(*sampler) : NULL;
	struct poller *poller = &session->daemon->poller;
	int r;

	if (twin) {
		sampler_close(*sampler);
		*sampler = twin;
		return 0;
	}
	if (contends && (plan->exclusive || session->sampler->plan->exclusive))
		return error_set(err, ACQUIRE_NEEDS_ROOM, REASON_BUSY,
				 "the old events are in the way");

	if (request->spec->phys && !poller->numa.block_size)
		numa_read(&poller->numa, "");
	r = sampler_open(*sampler, request, err);
	if (r < 0)
		return contends && err->reason == REASON_BUSY ? ACQUIRE_NEEDS_ROOM : r;

	(*sampler)->shareable = plan && !request->per_task && !request->raw;
	if (plan && request->per_task && has_pinned(plan))
		sampler_notice(*sampler,
			       "a pinned event that gets no counter shows as an error only on the "
			       "threads that were there when it was opened, and only while they "
			       "live; on a later thread it cannot be seen");
	return 0;
}

/* With a NULL @ret, only plans. */
static int try_source(struct sampler **ret, const struct sampler_ops *source,
		      struct session *session, const struct sampler_request *request,
		      struct error *err)
{
	struct sampler *sampler = NULL;
	int r = plan_sampler(&sampler, source, session, request, err);

	if (r >= 0 && ret)
		r = open_sampler(&sampler, session, request, err);
	if (r < 0 || !ret)
		sampler_close(sampler);
	else
		*ret = sampler;
	return r;
}

static int try_sources(struct sampler **ret, struct session *session,
		       const struct sampler_request *request, struct error *err)
{
	const enum spec_source wanted = request->spec->source;
	struct error passed = { 0 };
	int r = error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
			  "this dsd has no source '%s'; use --source auto", source_names[wanted]);

	if (wanted == SOURCE_REPLAY)
		return try_source(ret, &replay_source, session, request, err);

	for (const struct sampler_ops *const *source = sources; *source; source++) {
		if (wanted != SOURCE_AUTO && !streq((*source)->name, source_names[wanted]))
			continue;
		if (wanted == SOURCE_AUTO && source[1] && (*source)->probe(NULL) == -ENOENT)
			continue;

		r = try_source(ret, *source, session, request, err);
		if (r >= 0 && ret && passed.message[0] && list_empty(&(*ret)->subscribers))
			sampler_notice(*ret, "%s", passed.message);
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

static int acquire_in(struct sampler **ret, struct target *target, struct session *session,
		      const struct spec *spec, struct error *err)
{
	const struct sampler_request request = {
		.spec = spec,
		.stretch = { session->rate_control.floor, session->rate_control.period },
		.machine = session->daemon->poller.machine,
		.target = target,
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
	struct target empty = { .poller = &session->daemon->poller };

	return acquire_in(NULL, session->target ?: &empty, session, spec, err);
}

int acquire(struct sampler **ret, struct session *session, const struct spec *spec,
	    struct error *err)
{
	struct sampler *sampler;
	int r = acquire_in(&sampler, session->target, session, spec, err);

	if (r < 0)
		return r;
	r = barrier_draft(session, sampler, err);
	if (r >= 0)
		*ret = sampler;
	else if (list_empty(&sampler->subscribers))
		sampler_close(sampler);
	return r;
}

int acquire_working(struct sampler **ret, struct session *session, const struct spec *spec,
		    struct error *err)
{
	struct sampler *sampler;
	int r = acquire(&sampler, session, spec, err);

	if (r < 0)
		return r;
	barrier_prepare(sampler);
	r = acquire_check(sampler, session, err);
	if (r >= 0)
		*ret = sampler;
	else if (list_empty(&sampler->subscribers))
		sampler_close(sampler);
	return r;
}
