/* SPDX-License-Identifier: MIT */
/* Which threads have the events of one per-task sampler. */
#pragma once

#include "record/record.h"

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
	uint32_t *exited; /* since it was last pruned */
	size_t n_exited;
	bool attached; /* the first attach is over */
	bool behind; /* some thread is not covered */
};

void coverage_free(struct coverage *coverage);
/* Adds the thread if it is new. NULL if the table cannot grow. */
static inline struct covered_thread *coverage_get(struct coverage *coverage, uint32_t tid)
{
	return table_ensure(&coverage->threads, tid, sizeof(struct covered_thread));
}

/* Takes each of the target's forks, execs and exits. */
void coverage_change(struct coverage *coverage, const struct task_record *task);
void coverage_exit(struct coverage *coverage, uint32_t tid);
/*
 * A thread may have two copies of an event, its own and an inherited one. The first to write into
 * @slot, which stands for a ring and an event, keeps it. Returns whether that is @id.
 */
bool coverage_claim(struct coverage *coverage, uint32_t tid, uint32_t slot, uint64_t id);
/* Whether @tid is younger than the sampler, and so may have inherited its events. */
bool coverage_saw_birth(const struct coverage *coverage, uint32_t tid);
/* Forgets the threads that have exited. */
void coverage_prune(struct coverage *coverage);
