/* SPDX-License-Identifier: MIT */
/*
 * Sees to it that a reader learns of a process before any record that needs it, and of its changes
 * from then on. A reader of a whole machine thus hears only of the processes that were sampled.
 */
#pragma once

#include "stream/tasks.h"

struct herald {
	struct sink *out; /* takes the descriptions */
	bool eager; /* pass on every process, sampled or not */
	struct table told; /* pid to the serial of its process */
	uint64_t recent; /* a serial that is in it */
	uint64_t id; /* never used twice; 0 until its first sample */
};

void herald_done(struct herald *herald);
void herald_introduce(struct herald *herald, const struct tasks *tasks,
		      const struct process *process);

/* Call before passing on a sample of @process, which may be NULL. */
static inline void herald_sample(struct herald *herald, const struct tasks *tasks,
				 const struct process *process)
{
	if (process && unlikely(process->serial != herald->recent) &&
	    (!herald->id || process->heralded != herald->id))
		herald_introduce(herald, tasks, process);
}

/* Takes a task or map record that @tasks has applied, and sends what the reader needs of it. */
void herald_change(struct herald *herald, const struct tasks *tasks, struct record *record);
/* Describes every process told so far to @sink, for a reader that joins. */
void herald_recap(const struct herald *herald, const struct tasks *tasks, struct sink *sink);
