/* SPDX-License-Identifier: MIT */
/*
 * A child inherits the events that its parent had when the fork began, but we hear of it only when
 * the fork is over. So a thread is covered if we opened on it, or if its parent was covered. The
 * exception is the first child of a thread that was busy when we opened on it: that fork may have
 * begun earlier, so the thread is doubted, and we open on that child too.
 */
#include "source/coverage.h"

#define FORK_TIME NS_PER_S /* no fork takes longer */

struct claim {
	uint32_t slot;
	uint64_t id;
};

static void covered_thread_free(struct covered_thread *thread)
{
	free(thread->claims);
	free(thread);
}

void coverage_free(struct coverage *coverage)
{
	if (!coverage)
		return;
	table_for_each(slot, &coverage->threads)
		covered_thread_free(slot->value);
	table_done(&coverage->threads);
	free(coverage->exited);
	free(coverage);
}

bool coverage_claim(struct coverage *coverage, uint32_t tid, uint32_t slot, uint64_t id)
{
	struct covered_thread *thread = coverage_get(coverage, tid);

	for (size_t i = 0; thread && i < thread->n_claims; i++)
		if (thread->claims[i].slot == slot)
			return thread->claims[i].id == id;
	if (thread && array_grow(&thread->claims, thread->n_claims) == 0)
		thread->claims[thread->n_claims++] = (struct claim){ slot, id };
	return true;
}

bool coverage_saw_birth(const struct coverage *coverage, uint32_t tid)
{
	const struct covered_thread *thread = table_get(&coverage->threads, tid);

	return thread && thread->born;
}

static void coverage_fork(struct coverage *coverage, const struct task_record *fork)
{
	struct covered_thread *parent = table_get(&coverage->threads, fork->ptid);
	struct covered_thread *child = coverage_get(coverage, fork->tid);
	bool inherits = parent && parent->covered && fork->time > parent->opened;
	unsigned int depth = parent ? parent->depth : 0;

	if (inherits && parent->doubted) {
		parent->doubted = false;
		inherits = fork->time - parent->opened > FORK_TIME;
		depth++;
	}
	coverage->behind |= !inherits;
	/* We may have found it in /proc and opened on it before this record was read. */
	if (!child || (child->covered && !child->exited))
		return;

	free(child->claims);
	*child = (struct covered_thread){ .covered = inherits, .depth = depth, .born = fork->time };
}

void coverage_exit(struct coverage *coverage, uint32_t tid)
{
	struct covered_thread *thread = table_get(&coverage->threads, tid);

	if (!thread)
		return;
	thread->exited = true;
	thread->doubted = false;
	if (array_grow(&coverage->exited, coverage->n_exited) == 0)
		coverage->exited[coverage->n_exited++] = tid;
}

void coverage_change(struct coverage *coverage, const struct task_record *task)
{
	struct covered_thread *thread;

	if (task->change == TASK_FORK) {
		coverage_fork(coverage, task);
	} else if (task->change == TASK_EXIT) {
		coverage_exit(coverage, task->tid);
	} else if (task->change == TASK_EXEC && (thread = coverage_get(coverage, task->tid))) {
		/* Another thread may have taken this tid, and brought its own events along. */
		thread->covered |= coverage->attached || thread->exited;
		thread->n_claims = thread->exited ? 0 : thread->n_claims;
		thread->exited = false;
	}
}

void coverage_prune(struct coverage *coverage)
{
	while (coverage->n_exited) {
		const uint32_t tid = coverage->exited[--coverage->n_exited];
		const struct covered_thread *thread = table_get(&coverage->threads, tid);

		if (thread && thread->exited)
			covered_thread_free(table_remove(&coverage->threads, tid));
	}
	free(STEAL(coverage->exited));
}
