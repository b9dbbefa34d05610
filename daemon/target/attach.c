/* SPDX-License-Identifier: MIT */
/*
 * A child inherits the events that its parent had when the fork began, but we hear of it only when
 * the fork is over. So a thread is covered if we opened on it, or if it was born of a covered one;
 * but the first child of a thread that was busy when we opened on it is in doubt, and we open on
 * that too. For a grandchild to be missed as well, the same narrow race must be lost again, so
 * doubt is handed down only DOUBT_DEPTH times. Else a chain of threads could be chased for ever.
 */
#include "target/attach.h"

#include "access/ptrace_access.h"
#include "target/task_tracker.h"
#include "target/owner_check.h"
#include "target/procfs.h"

#define DOUBT_DEPTH 3
#define DOUBT_TIME NS_PER_S /* no fork takes longer */
#define ATTACH_TIME (500 * NS_PER_MS) /* after the first pass */
#define SETTLE_FIRST (20 * NS_PER_MS)
#define SETTLE_LATER (5 * NS_PER_MS)
#define SETTLE_STEP (250 * NS_PER_US)

struct claim {
	uint32_t slot;
	uint64_t id;
};

struct followed {
	bool covered, exited;
	bool doubted; /* its next child may lack the events */
	unsigned int depth;
	uint32_t pid;
	uint64_t born, opened; /* 0 if unknown, and if it inherited */
	struct claim *claims;
	size_t n_claims;
};

struct attachment {
	struct table threads; /* by tid */
	bool attached;
	bool behind; /* some thread is not covered */
};

static void followed_free(struct followed *thread)
{
	free(thread->claims);
	free(thread);
}

void attach_free(struct attachment *follow)
{
	if (!follow)
		return;
	table_for_each(slot, &follow->threads)
		followed_free(slot->value);
	table_done(&follow->threads);
	free(follow);
}

static struct followed *attach_get(struct attachment *follow, uint32_t tid)
{
	struct followed *thread = table_get(&follow->threads, tid);

	if (thread)
		return thread;
	thread = calloc(1, sizeof(*thread));
	if (thread && table_put(&follow->threads, tid, thread) < 0)
		free(STEAL(thread));
	return thread;
}

bool attach_claim(struct attachment *follow, uint32_t tid, uint32_t slot, uint64_t id)
{
	struct followed *thread = attach_get(follow, tid);

	for (size_t i = 0; thread && i < thread->n_claims; i++)
		if (thread->claims[i].slot == slot)
			return thread->claims[i].id == id;
	if (thread && array_grow(&thread->claims, thread->n_claims) == 0)
		thread->claims[thread->n_claims++] = (struct claim){ slot, id };
	return true;
}

bool attach_saw_birth(const struct attachment *follow, uint32_t tid)
{
	const struct followed *thread = table_get(&follow->threads, tid);

	return thread && thread->born;
}

static void attach_fork(struct attachment *follow, const struct task_record *fork)
{
	struct followed *parent = table_get(&follow->threads, fork->ptid);
	struct followed *child = attach_get(follow, fork->tid);
	bool inherits = parent && parent->covered && fork->time > parent->opened;
	unsigned int depth = parent ? parent->depth : 0;

	if (inherits && parent->doubted) {
		parent->doubted = false;
		inherits = fork->time - parent->opened > DOUBT_TIME;
		depth++;
	}
	follow->behind |= !inherits;
	/* We may have found it in /proc and opened on it before this record was read. */
	if (!child || (child->covered && !child->exited))
		return;

	free(child->claims);
	*child = (struct followed){ .covered = inherits, .depth = depth, .born = fork->time };
}

void attach_change(struct attachment *follow, const struct task_record *task)
{
	struct followed *thread = table_get(&follow->threads, task->tid);

	if (task->change == TASK_FORK) {
		attach_fork(follow, task);
	} else if (thread && task->change == TASK_EXIT) {
		thread->exited = true;
		thread->doubted = false;
	} else if (task->change == TASK_EXEC && (thread = attach_get(follow, task->tid))) {
		/* Another thread may have taken this tid, and brought its own events along. */
		thread->covered |= follow->attached || thread->exited;
		thread->n_claims = thread->exited ? 0 : thread->n_claims;
		thread->exited = false;
	}
}

static bool drop_exited(uint64_t tid, void *value, void *context)
{
	if (!((struct followed *)value)->exited)
		return false;
	followed_free(value);
	return true;
}

void attach_prune(struct attachment *follow)
{
	table_prune(&follow->threads, drop_exited, NULL);
}

static void attach_tell_late(struct sampler *sampler, uint32_t tid, const struct followed *thread)
{
	uint64_t now = now_ns();
	struct json_object *state;

	/* A sample proves that it had inherited. */
	if (!sampler->follow->attached || sampler == sampler->target->tracker || thread->n_claims ||
	    !thread->born)
		return;
	state = record_state_new("unsampled", false, now,
				 "the thread was born while the events were being opened");
	json_set_uint(state, "tid", tid);
	json_set_uint(state, "duration_ns", now - thread->born);
	sink_put_json(&sampler->sink, RECORD_STATE, state);
}

static int attach_open(struct sampler *sampler, uint32_t pid, uint32_t tid, struct error *err)
{
	struct target *target = sampler->target;
	struct followed *thread = attach_get(sampler->follow, tid);
	struct thread_facts facts = { 0 };
	int r;

	if (!thread)
		return error_oom(err);

	r = sampler->ops->follow(sampler, tid, err);
	attach_tell_late(sampler, tid, thread);
	if (r == -ESRCH) {
		/* Its exit record, if there is one, is still to be read. */
		thread->exited = true;
		return 0;
	}
	if (r < 0)
		return r;
	thread->opened = now_ns();

	/* The kernel has checked the daemon's rights, and a tid can change hands. */
	r = ptrace_access_check(target->owner_check.on ? &target->owner_check.owner : NULL, pid,
				tid, &facts, err);
	if (r == -EACCES && !list_empty(&target->listeners)) {
		sampler->ops->unfollow(sampler);
		thread->exited = true;
		owner_check_detach(target, pid, err->message);
		return 0;
	}
	if (r < 0 && r != -ESRCH)
		return r;

	thread->pid = pid;
	thread->covered = true;
	thread->doubted = (facts.busy || r == -ESRCH) && thread->depth < DOUBT_DEPTH;
	return 0;
}

/* Opens on every thread that is not covered, and returns how many there were. */
static int attach_pass(struct sampler *sampler, struct error *err)
{
	CLEANUP(id_list_done) struct id_list tids = { 0 };
	struct target *target = sampler->target;
	int n = 0;

	sampler->follow->behind = false;
	table_for_each(slot, &target->tasks->threads) {
		const struct followed *known = table_get(&sampler->follow->threads, slot->key);

		if (!((struct thread *)slot->value)->exited && !(known && known->covered) &&
		    id_list_add(&tids, (uint32_t)slot->key) < 0)
			return error_oom(err);
	}

	for (size_t i = 0; i < tids.n; i++) {
		const struct thread *thread = tasks_thread(target->tasks, tids.ids[i]);
		const struct followed *known = table_get(&sampler->follow->threads, tids.ids[i]);
		int r;

		if (!thread || thread->exited || (known && known->covered))
			continue;
		n++;
		/* It was gone in the last pass, and the drain since has brought no exit record. */
		if (known && known->exited) {
			task_tracker_remove(target, thread->process->pid, thread->tid);
			continue;
		}
		r = attach_open(sampler, thread->process->pid, thread->tid, err);
		if (r < 0)
			return r;
		if (i % 16 == 15)
			poller_yield(target->poller);
	}
	return n;
}

/* Whether any thread may still be in a fork that began before we opened on it. */
static bool attach_has_doubts(struct attachment *follow)
{
	table_for_each(slot, &follow->threads) {
		struct followed *thread = slot->value;
		struct thread_facts facts;

		if (!thread->doubted)
			continue;
		if (ptrace_access_check(NULL, thread->pid, (uint32_t)slot->key, &facts, NULL) ==
			    0 &&
		    facts.busy)
			return true;
	}
	return false;
}

/* Goes on until two passes find nothing, and up to @settle longer while there are doubts. */
static int attach_cover(struct sampler *sampler, uint64_t settle, struct error *err)
{
	struct target *target = sampler->target;
	uint64_t start = 0;

	for (int quiet = 0; quiet < 2;) {
		bool waiting =
			start && now_ns() - start < settle && attach_has_doubts(sampler->follow);
		int r;

		if (waiting) {
			nanosleep(&(struct timespec){ .tv_nsec = SETTLE_STEP }, NULL);
			poller_yield(target->poller);
		}
		/* No record tells of the children of a thread that lacks the tracker. */
		r = sampler == target->tracker ? task_tracker_threads(target, err) : 0;
		if (r < 0)
			return r;
		target_drain(target);
		r = attach_pass(sampler, err);
		if (r < 0)
			return r;

		quiet = r || waiting ? 0 : quiet + 1;
		start = start ?: now_ns();
		if (r && now_ns() - start > ATTACH_TIME)
			return error_set(err, -EAGAIN, REASON_FAILED,
					 "the target's threads come and go too fast to attach to; "
					 "try again, or start it under `dsctl record`");
	}
	return 0;
}

int attach_all(struct sampler *sampler, struct error *err)
{
	const struct target *target = sampler->target;
	uint64_t settle = 0;
	int r;

	if (list_empty(&target->listeners))
		settle = target->tracking.on_exec ? 0 : SETTLE_FIRST;
	else if (now_ns() - target->tracking.forked < DOUBT_TIME)
		settle = SETTLE_LATER;

	sampler->follow = calloc(1, sizeof(*sampler->follow));
	if (!sampler->follow)
		return error_oom(err);
	r = attach_cover(sampler, settle, err);
	/* A process that is held before its exec is not forking. */
	if (list_empty(&target->listeners) && target->tracking.on_exec) {
		table_for_each(slot, &sampler->follow->threads)
			((struct followed *)slot->value)->doubted = false;
	}
	sampler->follow->attached = true;
	return r;
}

void attach_catch_up(struct sampler *sampler)
{
	struct error err;

	if (sampler->follow->behind && sampler->health == SAMPLER_OK &&
	    attach_cover(sampler, 0, &err) < 0)
		sampler_fail(sampler, SAMPLER_ERROR, "%s", err.message);
}
