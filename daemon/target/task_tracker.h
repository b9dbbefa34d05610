/* SPDX-License-Identifier: MIT */
/* Keeps a scope's task table true: from side-band records, and from /proc for what came before. */
#pragma once

#include "target/target.h"

void census_done(struct census *census);
/* Takes a record of the scope's tracker. */
void census_take(struct scope *scope, struct record *record);

/* Checks that @pid is a process that the owner may sample, and adds its threads. */
int census_add_target(struct scope *scope, uint32_t pid, struct error *err);
/* Adds the threads of the scope's processes that it does not know yet. */
int census_threads(struct scope *scope, struct error *err);
/* Reads @pid from /proc now, unless it is known. */
void census_meet(struct scope *scope, uint32_t pid);
/* Notes that a thread is gone, for which no exit record will come. */
void census_bury(struct scope *scope, uint32_t pid, uint32_t tid);

/* Queues all the scope's processes to be read; with @refresh, also those that are known. */
void census_queue(struct scope *scope, bool refresh);
/* Works on the queue for about @ns. */
void census_work(struct scope *scope, uint64_t ns);
