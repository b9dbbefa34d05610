/* SPDX-License-Identifier: MIT */
/* Gets a tap's events onto every thread of a running scope, once each, without stopping any. */
#pragma once

#include "target/target.h"

/* Opens on every live thread, and returns when new ones are sure to inherit. */
int follow_attach(struct tap *tap, struct error *err);
/* Opens on the threads that have turned out since to have missed it. May fail the tap. */
void follow_catch_up(struct tap *tap);
void follow_free(struct follow *follow);

/* Takes each of the scope's forks, execs and exits. */
void follow_change(struct follow *follow, const struct task_record *task);
/*
 * A thread may have two copies of an event, its own and an inherited one. The first to write into
 * @slot, which stands for a ring and an event, keeps it: returns whether that is @id.
 */
bool follow_claim(struct follow *follow, uint32_t tid, uint32_t slot, uint64_t id);
/* Whether @tid is younger than the tap, and so may have inherited its events. */
bool follow_saw_birth(const struct follow *follow, uint32_t tid);
void follow_prune(struct follow *follow);
