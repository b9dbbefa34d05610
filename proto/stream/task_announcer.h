/* SPDX-License-Identifier: MIT */
/*
 * Makes sure that a reader learns of a process before any record that needs it, and of its changes
 * from then on. A reader of a whole machine thus hears only of the processes that were sampled.
 *
 * Readers may join at any time. A reader knows the processes that were told of after it joined, by
 * tasks_clock(), and the others are told of again when a record needs them.
 */
#pragma once

#include "stream/snapshot.h"

struct task_announcer {
	struct sink *out; /* takes the records that are for all readers */
	/*
	 * In place of a long description, or of one that is only for the readers who joined after
	 * @told. It borrows @snapshot. Without it, all goes to @out, and nobody may join late.
	 */
	void (*defer)(struct task_announcer *announcer, struct snapshot *snapshot, uint64_t told);
	bool eager; /* pass on every process, sampled or not */
	bool failed; /* memory was short for a description */
	struct table told; /* pid to when it was last told of */
	uint64_t joined; /* when the last reader did */
	uint64_t recent; /* the serial of the last process that was looked up in @told */
	uint64_t id; /* never used twice; 0 until the last reader's first sample */
};

void announcer_done(struct task_announcer *announcer);
void announcer_introduce(struct task_announcer *announcer, const struct tasks *tasks,
			 const struct process *process);

/* Call before passing on a sample of @process, which may be NULL. */
static inline void announcer_sample(struct task_announcer *announcer, const struct tasks *tasks,
				    const struct process *process)
{
	if (process && unlikely(process->serial != announcer->recent) &&
	    (!announcer->id || process->announced != announcer->id))
		announcer_introduce(announcer, tasks, process);
}

/* Takes a task or map record that @tasks has applied, and sends what the readers need of it. */
void announcer_change(struct task_announcer *announcer, const struct tasks *tasks,
		      struct record *record);
/* Notes that a reader joins, and returns when. */
uint64_t announcer_join(struct task_announcer *announcer);
/* If it is eager, tells of as many processes ahead of their need as take little time. */
void announcer_greet(struct task_announcer *announcer, const struct tasks *tasks);
