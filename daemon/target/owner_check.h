/* SPDX-License-Identifier: MIT */
/*
 * Keeps a target to its owner's own processes. The kernel says nothing when one turns non-dumpable,
 * so each is looked at again in every drain that has a record of it, after the rings' ends were
 * read. A process that fails is detached for good, and so are its children.
 */
#pragma once

#include "access/ptrace_access.h"
#include "target/target.h"

/* As ptrace_access_check(), of the first thread of @pid that is not exiting. */
int owner_check_any_thread(const struct peer *owner, uint32_t pid, struct thread_facts *ret,
			   struct error *err);

/* Whether records of @pid may be passed on in this drain. @tid is one of its threads. */
bool owner_check_admits(struct target *target, uint32_t pid, uint32_t tid);

static inline bool owner_check_sample(struct target *target, const struct sample *sample)
{
	const struct owner_check *owner_check = &target->owner_check;

	if (unlikely(!(sample->has & HAS(PID))))
		return false;
	if (likely(owner_check->recent_pid == sample->pid &&
		   owner_check->recent_pass == target->pass))
		return true;
	return owner_check_admits(target, (uint32_t)sample->pid,
				  (uint32_t)(sample->has & HAS(TID) ? sample->tid : sample->pid));
}

/* Process @pid is new, and inherits the verdict on @parent. */
void owner_check_fork(struct target *target, uint32_t parent, uint32_t pid);
/* Stops passing on the records of @pid, and says so in the stream. */
void owner_check_detach(struct target *target, uint32_t pid, const char *why);
void owner_check_prune(struct target *target);
