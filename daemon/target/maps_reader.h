/* SPDX-License-Identifier: MIT */
/*
 * Learns the mappings of processes from /proc. That file blocks while its process holds its mmap
 * lock, and may have a million lines. So it is read off the loop, and then gone through by a job.
 */
#pragma once

#include "core/loop.h"
#include "stream/tasks.h"

struct maps_reader {
	/* Its user sets these. */
	struct sink sink; /* takes map records and notices, and applies them to @tasks */
	/* Whether the mappings that were just read may be used. */
	bool (*admits)(struct maps_reader *reader, uint32_t pid, uint32_t tid);
	struct tasks *tasks;
	bool has_listeners; /* somebody follows @tasks by its records */
	uint64_t patience; /* of maps_reader_awaits(), for the processes of each uid */

	struct job job;
	struct table reads; /* by pid */
	struct list returned; /* reads whose text is to be gone through */
	struct list children; /* the same, but they wait for their parent's */
	uint64_t progress; /* when a read last began or ended */
	struct table waited; /* by uid: how much of the patience it has used up */
	uint64_t asked; /* when maps_reader_awaits() was last called, if it gave true; or 0 */
	uint64_t told; /* when it last said that one is late */
};

void maps_reader_init(struct maps_reader *reader);
void maps_reader_done(struct maps_reader *reader);

/* Has the process @pid, which is in the table, read through its thread @tid. */
void maps_reader_start(struct maps_reader *reader, uint32_t pid, uint32_t tid);
/*
 * The same, if the table may be out of date. It loses the mappings that the text contradicts, and
 * all if there is no text, or no @tid. That sets the process's has_holes.
 */
void maps_reader_compare(struct maps_reader *reader, uint32_t pid, uint32_t tid);
/* Whether to wait for that. Past its patience, it removes the process's mappings instead. */
bool maps_reader_awaits(struct maps_reader *reader, uint32_t pid);
void maps_reader_renew_patience(struct maps_reader *reader);
/* Takes each of the kernel's task and map records, once the table has it. */
void maps_reader_observe(struct maps_reader *reader, const struct record *record);
/*
 * Call it after the last start, until it gives false, before the first listener comes. Reads that
 * have not returned are waited for while others do within @patience, but not past @deadline.
 */
bool maps_reader_is_busy(struct maps_reader *reader, uint64_t patience, uint64_t deadline);
/* Sends a notice now and then, while a read takes long. */
void maps_reader_check(struct maps_reader *reader);
