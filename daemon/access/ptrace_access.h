/* SPDX-License-Identifier: MIT */
/* Whether a thread is a client's own, by the kernel's rule for ptrace. */
#pragma once

#include "access/peer.h"

struct thread_facts {
	uint32_t pid; /* of its process */
	bool busy; /* running or in uninterruptible sleep, so it may be in the middle of a fork */
};

/*
 * Looks at thread @tid of @pid. Gives -ESRCH if it is gone or exiting, and -EACCES, with the
 * reason, if it is not @owner's. With a NULL @owner every thread passes.
 */
int ptrace_access_check(const struct peer *owner, uint32_t pid, uint32_t tid,
			struct thread_facts *ret, struct error *err);
/* The same for a process that has passed before; one system call while it stays dumpable. */
int ptrace_access_recheck(const struct peer *owner, uint32_t pid, uint32_t tid, struct error *err);
