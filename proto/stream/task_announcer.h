/* SPDX-License-Identifier: MIT */
/*
 * Makes sure that a reader learns of a process before any record that needs it, and of its changes
 * from then on. A reader of a whole machine thus hears only of the processes that were sampled.
 */
#pragma once

#include "stream/tasks.h"

struct task_announcer {
	struct sink *out; /* takes the descriptions */
	bool eager; /* pass on every process, sampled or not */
	struct table told; /* pid to the serial of its process */
	uint64_t recent; /* the serial of the last process that was looked up there */
	uint64_t id; /* never used twice; 0 until its first sample */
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

/* Takes a task or map record that @tasks has applied, and sends what the reader needs of it. */
void announcer_change(struct task_announcer *announcer, const struct tasks *tasks,
		      struct record *record);
/* Describes every process announced so far to @sink, for a reader that joins. */
void announcer_recap(const struct task_announcer *announcer, const struct tasks *tasks,
		     struct sink *sink);
