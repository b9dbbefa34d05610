/* SPDX-License-Identifier: MIT */
/* Keeps a target's task table true: from side-band records, and from /proc for what came before. */
#pragma once

#include "target/target.h"

void task_tracker_init(struct target *target);
/* Takes a record of the target's tracker. */
void task_tracker_take(struct target *target, struct record *record);

/* Checks that @pid is a process that the owner may sample, and has its threads listed. */
int task_tracker_add_target(struct target *target, uint32_t pid, struct error *err);
/* Appends the target's living processes to @pids. */
int task_tracker_list_known(const struct target *target, struct id_list *pids);
/* Adds the threads of the processes in tracking.unlisted that it does not know yet. */
int task_tracker_list_step(struct target *target, struct error *err);
/* Unless @pid is known, reads its threads from /proc now, and has its mappings read. */
void task_tracker_add(struct target *target, uint32_t pid);
/* Notes that a thread is gone, for which no exit record will come. */
void task_tracker_remove(struct target *target, uint32_t tid);

/* Queues all the target's processes to be read; with @refresh, also those that are known. */
void task_tracker_queue(struct target *target, bool refresh);
/* Works on the queue for about @ns. */
void task_tracker_work(struct target *target, uint64_t ns);
