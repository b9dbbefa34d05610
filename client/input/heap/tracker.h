/* SPDX-License-Identifier: MIT */
/*
 * Replays the log of allocations, so that the heaps of a command's processes are known as they were
 * at the time of a sample. Times are on the log's clock, and replay only goes forward.
 *
 * An object is known only if none of its process's events was missed since it was allocated: a
 * missed free would leave its site on memory that is now another object's.
 */
#pragma once

#include "base/text.h"
#include "input/heap/log_reader.h"
#include "input/heap/objects.h"

#define HEAP_HISTORY 4096 /* events */
#define HEAP_OWNERS_MAX 16

/* Equal stacks of one program are one pointer, while an object has them. */
struct call_stack {
	uint64_t image;
	uint64_t first_used;
	const struct text *site; /* or NULL */
	bool resolved; /* `site` is final */
	bool marked;
	struct call_stack *next; /* of all */
	size_t n_frames;
	uint64_t frames[];
};

struct process_heap {
	struct heap_objects objects;
	uint64_t image, started;
	uint64_t gone; /* a time by which the process had ended; or 0 */
};

/* A call of the allocator. After a free, the object is what was freed; or has no stack. */
struct heap_call {
	struct allocation object;
	uint64_t time;
	uint32_t pid, tid;
	bool is_free;
};

/* Zeroed, with reader.log set, it is at the start. */
struct heap_tracker {
	bool own_malloc; /* a program has started that bypasses the library */
	uint64_t replayed; /* the time that the heaps are at */
	uint64_t lost; /* events */
	uint64_t gap_start, gap_end; /* they were lost between these; the start is 0 once passed */

	struct table heaps; /* by pid */
	struct table forks; /* heaps by token, until the child starts */
	struct process_heap *recent;
	uint32_t recent_pid;

	struct table stacks; /* by hash */
	struct call_stack *all_stacks;
	size_t n_stacks, collect_at;

	/* Empty outside heap_tracker_make_room(): the newest objects of one process, by address. */
	struct process_heap *young_heap;
	struct allocation young[8192];

	uint64_t n_calls, history_start; /* no call after that time is missing from the history */
	struct heap_call history[HEAP_HISTORY];
	struct log_reader reader;
};

void heap_tracker_done(struct heap_tracker *tracker);

/* As log_reader_refresh(). */
void heap_tracker_refresh(struct heap_tracker *tracker, uint64_t now, uint64_t limit);
/* Replays up to @until, or the last refresh. */
void heap_tracker_advance(struct heap_tracker *tracker, uint64_t until);
/* Replays as much as it takes to leave the writers room. */
void heap_tracker_make_room(struct heap_tracker *tracker);
/* Frees what belonged to the threads and processes that @is_gone knows to have ended. */
void heap_tracker_sweep(struct heap_tracker *tracker, bool (*is_gone)(uint32_t tid));

/* The process called exec at @time. */
void heap_tracker_exec(struct heap_tracker *tracker, uint32_t pid, uint64_t time);
/* It mapped code at @time, so older stacks through that range were of other code. */
void heap_tracker_remap(struct heap_tracker *tracker, uint32_t pid, uint64_t time, uint64_t start,
			uint64_t end);

/*
 * The objects that held @address at some time from @from to the replayed time, or rather to @to if
 * that is earlier. Returns their number, or -1 if they are not all known.
 */
int heap_tracker_owners(struct heap_tracker *tracker, uint32_t pid, uint64_t address, uint64_t from,
			uint64_t to, struct allocation ret[HEAP_OWNERS_MAX]);
/* A thread's last call before @time and its first after. One that is unknown has the time 0. */
void heap_tracker_calls_around(struct heap_tracker *tracker, uint32_t tid, uint64_t time,
			       struct heap_call *ret_before, struct heap_call *ret_after);
