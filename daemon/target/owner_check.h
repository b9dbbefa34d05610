/* SPDX-License-Identifier: MIT */
/*
 * Keeps a scope to its owner's own processes. The kernel says nothing when one turns non-dumpable,
 * so each is looked at again in every drain that has a record of it, after the rings' ends were
 * read. A process that fails is given up for good, and so are its children.
 */
#pragma once

#include "target/target.h"

/* Whether records of @pid may be passed on in this drain. @tid is one of its threads. */
bool guard_admits(struct scope *scope, uint32_t pid, uint32_t tid);

static inline bool guard_sample(struct scope *scope, const struct sample *sample)
{
	const struct guard *guard = &scope->guard;

	if (unlikely(~sample->has & (HAS(PID) | HAS(TID))))
		return false;
	if (likely(guard->recent_pid == sample->pid && guard->recent_pass == scope->pass))
		return true;
	return guard_admits(scope, (uint32_t)sample->pid, (uint32_t)sample->tid);
}

/* Process @pid is new, and inherits the verdict on @parent. */
void guard_fork(struct scope *scope, uint32_t parent, uint32_t pid);
/* Gives up @pid, and says so in the stream. */
void guard_detach(struct scope *scope, uint32_t pid, const char *why);
void guard_prune(struct scope *scope);
