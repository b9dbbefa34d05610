/* SPDX-License-Identifier: MIT */
/* Gets a sampler's events onto every thread of a running target, once each, without stopping any.
 */
#pragma once

#include "target/target.h"

/* Opens on every live thread, and returns when new ones are sure to inherit. */
int attach_all(struct sampler *sampler, struct error *err);
/* Opens on the threads that have turned out since to have missed it. May fail the sampler. */
void attach_catch_up(struct sampler *sampler);
void attach_free(struct attachment *follow);

/* Takes each of the target's forks, execs and exits. */
void attach_change(struct attachment *follow, const struct task_record *task);
/*
 * A thread may have two copies of an event, its own and an inherited one. The first to write into
 * @slot, which stands for a ring and an event, keeps it: returns whether that is @id.
 */
bool attach_claim(struct attachment *follow, uint32_t tid, uint32_t slot, uint64_t id);
/* Whether @tid is younger than the sampler, and so may have inherited its events. */
bool attach_saw_birth(const struct attachment *follow, uint32_t tid);
void attach_prune(struct attachment *follow);
