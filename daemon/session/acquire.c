/* SPDX-License-Identifier: MIT */
#include "session/acquire.h"

#include "session/contention.h"
#include "session/state.h"
#include "source/replay.h"
#include "source/sources.h"
#include "target/cgroup.h"
#include "target/input.h"

int acquire_check(const struct sampler *sampler, const struct session *session, struct error *err)
{
	if (sampler->health == SAMPLER_OK || sampler->health == SAMPLER_FINISHED)
		return 0;
	*err = sampler->fault;
	if (sampler->health == SAMPLER_ERROR && sampler->plan && plan_needs(sampler->plan).pinned)
		contention_name_holders(session, err);
	return -EIO;
}

static bool inputs_are_equal(const struct input *a, const struct input *b)
{
	return a->sampler->ops == b->sampler->ops && a->buffer == b->buffer &&
	       cpuset_equal(&a->sampler->cpus, &b->sampler->cpus) &&
	       cgroup_equal(a->sampler->cgroup_fd, b->sampler->cgroup_fd) &&
	       plan_equal(a->sampler->plan, b->sampler->plan);
}

static bool input_could_be_shared(const struct input *input)
{
	return input->sampler->plan && !input->request.per_task && !input->request.raw;
}

/* What @sampler will cost, once it is attached to the threads that are known now. */
static struct cost acquire_cost(const struct session *session, const struct sampler *sampler)
{
	struct cost cost = sampler->cost;

	if (session->target)
		cost.descriptors += sampler->thread_descriptors * target_threads(session->target);
	return cost;
}

int acquire_check_threads(const struct acquire *acquire, const struct session *session,
			  struct error *err)
{
	const uint64_t cpus = cpuset_count(&session->sessions->poller.host.machine->present);
	const uint64_t threads = target_threads(session->target);
	const struct cost cost = { acquire->descriptors + threads * acquire->thread_descriptors +
				   (threads + 1) * cpus };

	return account_check_cost(cost, session_allowance(session), err);
}

/* The old events do not count against the quota for the new ones, but are open until the cut. */
static bool acquire_lacks_files(const struct session *session, const struct sampler *sampler)
{
	const struct account *account = session->account;
	uint64_t held = session_usage(session->sessions, NULL, NULL).cost.descriptors;

	if (account->unlimited)
		held += session_usage(session->sessions, account, NULL).cost.descriptors;
	return session->sampler && sampler->thread_descriptors &&
	       held + acquire_cost(session, sampler).descriptors >
		       accounts_event_pool(account->all);
}

/* Whether the session may have what was planned. */
static int acquire_permit(struct session *session, struct sampler *sampler, struct error *err)
{
	const struct plan *plan = sampler->plan;
	struct ownership *access = &session->access;
	int r;

	if (!plan)
		return 0;
	/* Even if it cannot begin, its status shows the address. */
	if (!session->config.gen && access->owner.level == LEVEL_ROOT)
		access->root_only |= plan->kernel_breakpoint;
	r = policy_check_plan(session->sessions->config, &access->owner, plan, err);
	if (r >= 0 && plan->bts)
		r = account_spend_bts(session->account, 0, err);
	if (r < 0)
		return r;

	/* Its watchers have been let in already. */
	if (plan->kernel_breakpoint && !access->root_only)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "others may watch session %s, so it cannot take a kernel "
				 "breakpoint; start another",
				 session->name);
	return account_check_cost(acquire_cost(session, sampler), session_allowance(session), err);
}

static int acquire_cgroup(const struct acquire *acquire, struct session *session, struct error *err)
{
	struct sampler *sampler = session->next->sampler;
	const int fd = cgroup_open(acquire->spec->cgroup, err);

	if (fd >= 0)
		sampler->cgroup_fd = fd;
	if (fd != -ENOENT)
		return MIN(fd, 0);
	if (!acquire->may_wait)
		return ACQUIRE_NO_CGROUP;
	/* Watchers may come before the first generation, and their header needs this. */
	session->config.source = sampler->source;
	return 0;
}

/* The next source that is worth trying, or NULL. */
static const struct sampler_ops *acquire_source(struct acquire *acquire)
{
	const enum spec_source wanted = acquire->spec->source;
	const struct sampler_ops *source;

	if (wanted == SOURCE_REPLAY)
		return &replay_source;
	for (; (source = sources[acquire->source]); acquire->source++)
		if (wanted != SOURCE_AUTO
			    ? streq(source->name, spec_source_names[wanted])
			    : !sources[acquire->source + 1] || source->probe(NULL) != -ENOENT)
			break;
	return source;
}

static int acquire_plan(struct acquire *acquire, struct session *session, struct error *err)
{
	const struct sampler_ops *source = acquire_source(acquire);
	const struct host *host = &session->sessions->poller.host;
	const struct sampler_request request = {
		.spec = acquire->spec,
		.stretch = { session->rate_control.floor, acquire->period },
		.machine = host->machine,
		.host = host,
		.per_task = acquire->spec->n_pids,
		.on_exec = session->targets_command && !session->config.gen,
		.may_watch_cpus = session->access.owner.level != LEVEL_USER,
		.beside_batched = contention_others_batch(session),
		.raw = session->raw,
		.file = session->configured.file,
	};
	int r;

	if (!source)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "this dsd has no source '%s'; use --source auto",
				 spec_source_names[acquire->spec->source]);
	session->beside_batched = request.beside_batched;
	r = source->probe ? source->probe(err) : 0;
	if (r >= 0)
		r = input_new(&session->next, session->target, source, &request, err);
	if (r >= 0)
		r = acquire_permit(session, session->next->sampler, err);
	return r < 0 || !acquire->spec->cgroup ? r : acquire_cgroup(acquire, session, err);
}

/* Takes an equal sampler that is open already, or else sees whether the planned one can fit. */
static int acquire_place(struct acquire *acquire, struct session *session, struct error *err)
{
	const struct sampler *old = session->sampler, *new = session->next->sampler;
	struct numa *numa = &session->sessions->poller.numa;

	list_for_each(struct input, other, &session->target->inputs, in_target)
		if (input_could_be_shared(session->next) && other->shareable &&
		    other->sampler->health == SAMPLER_OK &&
		    inputs_are_equal(other, session->next)) {
			input_release(session->next, &session->closing);
			session->next = other;
			other->refs++;
			return 0;
		}

	acquire->contends = old && session->input->refs == 1 && sampler_is_scarce(old) &&
			    sampler_is_scarce(new);
	if ((acquire->contends && (new->plan->exclusive || old->plan->exclusive)) ||
	    acquire_lacks_files(session, new)) {
		acquire->contends = true;
		return error_set(err, -EBUSY, REASON_BUSY, "the old events are in the way");
	}
	if (acquire->spec->phys && !numa->block_size)
		numa_read(numa, "");
	return STEP_MORE;
}

static int acquire_open_step(struct acquire *acquire, struct session *session, struct error *err)
{
	struct input *input = session->next;
	struct sampler *sampler = input->sampler;
	int r;

	if (!input->opened && contention_must_wait(session))
		return STEP_WAIT;
	/* Other sessions may have taken some since the last step. */
	sampler->allowance = session_allowance(session);
	r = input_open_step(input, err);
	if (r < 0 && sampler->cgroup_fd >= 0 && cgroup_is_removed(sampler->cgroup_fd))
		return error_set(err, ACQUIRE_NO_CGROUP, REASON_NOT_FOUND,
				 "cgroup '%.400s' has just been removed", acquire->spec->cgroup);
	if (r)
		return r;

	input->shareable = input_could_be_shared(input);
	if (sampler->per_task && plan_needs(sampler->plan).pinned)
		sampler_notice(sampler,
			       "a pinned event that gets no counter shows as an error only on the "
			       "threads that were there when it was opened, and only while they "
			       "live; on a later thread it cannot be seen");
	if (acquire->passed_over.message[0])
		sampler_notice(sampler, "%s", acquire->passed_over.message);
	return 0;
}

/* Goes on to the next source, if `auto` has one. Otherwise completes the error. */
static int acquire_failed(struct acquire *acquire, const struct session *session, int r,
			  struct error *err)
{
	struct error *passed = &acquire->passed_over;

	if (acquire->contends && err->reason == REASON_BUSY)
		return ACQUIRE_NEEDS_ROOM;
	if (acquire->spec->source == SOURCE_AUTO && sources[acquire->source + 1] &&
	    err->reason != REASON_QUOTA) {
		error_format(passed, err->reason, "the %s source is not used: %s",
			     sources[acquire->source++]->name, err->message);
		acquire->contends = false;
		return STEP_MORE;
	}

	if (passed->message[0] && (err->reason == REASON_UNSUPPORTED || err->reason == REASON_BUSY))
		error_format(err, passed->reason == REASON_BUSY ? REASON_BUSY : err->reason,
			     "%.500s; and %s", err->message, passed->message);
	if (err->reason == REASON_BUSY)
		contention_name_holders(session, err);
	return r;
}

int acquire_step(struct acquire *acquire, struct session *session, struct error *err)
{
	int r;

	if (session->next)
		r = acquire_open_step(acquire, session, err);
	else if ((r = acquire_plan(acquire, session, err)) == 0 && !acquire->preview)
		r = acquire_place(acquire, session, err);

	if (r == 0 && acquire->preview) {
		session->needs = contention_needs(session->next->sampler);
		acquire->descriptors = session->next->sampler->cost.descriptors;
		acquire->thread_descriptors = session->next->sampler->thread_descriptors;
	}
	if (r < 0 || acquire->preview)
		session->next = input_release(session->next, &session->closing);
	return r < 0 ? acquire_failed(acquire, session, r, err) : r;
}
