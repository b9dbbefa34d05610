/* SPDX-License-Identifier: MIT */
/* Keeps names right after a ring of task records has overflowed. */
#pragma once

#include "target/target.h"

/* Records may have been lost, from the present place in the merge until now. */
void gap_open(struct target *target);
/* Call it once every task has been read from /proc since the last loss. */
void gap_close(struct target *target);

/* The rest is for while it is open. */

/* Checks the task of @reader's next record, at @time. Returns whether the merge must wait. */
bool gap_holds(struct target *target, const struct ring_reader *reader, uint64_t time);
/* Takes each of the kernel's task records, once the table has it. */
void gap_observe(struct target *target, const struct task_record *task);
/* These read from /proc what has not been read since the last loss. */
void gap_read_thread(struct target *target, uint32_t pid, uint32_t tid);
void gap_read_mappings(struct target *target, uint32_t pid, uint32_t tid);
/* Announces the names that were read before @time, which the merge has reached. */
void gap_advance(struct target *target, uint64_t time);

static inline bool gap_is_open(const struct target *target)
{
	return target->gap.until;
}
