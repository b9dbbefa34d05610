/* SPDX-License-Identifier: MIT */
/* Which threads have the events of one per-task sampler. */
#pragma once

#include "target/procfs.h"

struct covered_thread {
	bool covered, exited;
	bool doubted; /* its next child may lack the events */
	unsigned int depth; /* how many of its ancestors were doubted */
	uint32_t pid;
	uint64_t born, opened; /* 0 if unknown, and if it inherited */
	struct claim *claims;
	size_t n_claims;
};

struct coverage {
	struct table threads; /* by tid */
	struct id_list exited; /* since it was last pruned */
	bool attached; /* the first attach is over */
	bool behind; /* some thread is not covered */
};

void coverage_free(struct coverage *coverage);
/* Adds the thread if it is new. NULL if the table cannot grow. */
struct covered_thread *coverage_get(struct coverage *coverage, uint32_t tid);
/* Takes each of the target's forks, execs and exits. */
void coverage_change(struct coverage *coverage, const struct task_record *task);
void coverage_exit(struct coverage *coverage, uint32_t tid);
/* As in struct sampler_callbacks. */
bool coverage_claim(struct coverage *coverage, uint32_t tid, uint32_t slot, uint64_t id);
bool coverage_saw_birth(const struct coverage *coverage, uint32_t tid);
/* Forgets the threads that have exited. */
void coverage_prune(struct coverage *coverage);
