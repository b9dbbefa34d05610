/* SPDX-License-Identifier: MIT */
/* Who is running what: the threads and mappings that task and map records describe. */
#pragma once

#include "base/list.h"
#include "base/prefetch.h"
#include "record/cgroup_names.h"
#include "stream/mappings.h"

#define MANY_MAPPINGS 256 /* fewer take next to no time and memory */

/* How the reason of a `notice` begins after which the table may lack mappings. */
#define REASON_MAPS_LOST "records of tasks and mappings were lost"

struct process {
	uint32_t pid;
	uint32_t alive; /* threads that have not exited */
	uint64_t serial; /* tells processes with one pid apart; never 0 */
	uint64_t version; /* changes with the mappings; both are readings of tasks_clock() */
	uint64_t announced; /* the id of an announcer that has told of it; it saves a lookup */
	struct span_tree mappings;
	struct list threads;
	uint32_t ppid, ptid; /* whose mappings it began with; 0 if unknown, or after an exec */
	uint64_t n_changes; /* map records of its own */
	uint64_t died; /* when, while it is on the list of the dead */
	struct list in_dead;
	struct program_load load; /* only the daemon follows it beyond the exec */

	/* The daemon's, after task records were lost. */
	uint64_t checked; /* when its mappings were last known to be right */
	bool has_holes; /* mappings that may have been wrong were removed */
};

struct thread {
	uint32_t tid;
	bool exited; /* kept a while, since a task runs on after its exit record */
	struct process *process;
	struct text *comm; /* NULL if unknown */
	struct cgroup_names *cgroup; /* NULL if unknown */
	struct mapping recent; /* of the last sample, valid at recent_version */
	uint64_t recent_version;
	struct list in_process, in_exited;
	uint64_t checked; /* as in struct process, of its comm */
};

struct tasks {
	struct table threads; /* by tid */
	struct table processes; /* by pid */
	struct text_pool texts;
	struct table cgroups; /* see cgroup_pool_get() */
	uint64_t cgroup_fields; /* those of FIELDS_CGROUP that tasks_name() adds; all at first */
	struct text *kernel_dso;
	struct list exited;
	size_t n_exited;
	struct list dead; /* processes without a living thread that still have many mappings */
	struct span_usage *usage; /* of the processes that have been given no other */
	struct thread *recent;
	uint32_t expected[16], n_expected; /* a ring of the last tids given to tasks_expect() */
};

/* A number that grows with every call. */
uint64_t tasks_clock(void);

struct tasks *tasks_new(void);
struct tasks *tasks_free(struct tasks *tasks);
DEFINE_CLEANUP(struct tasks, tasks_free)

/*
 * Learns from a task or map record and ignores the rest. A task record without a comm or a cgroup
 * gets the known one, and with an empty one makes it unknown.
 * After -ENOMEM the table knows less, but nothing wrong.
 */
int tasks_apply(struct tasks *tasks, struct record *record);
/* Adds the fields that are BY_TASKS to the sample. Returns its process, if known. */
const struct process *tasks_name(struct tasks *tasks, struct sample *sample);
/* A hint, which changes no result: a sample of @tid will be named after those of a dozen others. */
void tasks_expect(struct tasks *tasks, uint32_t tid);
/* Forgets a process and its threads at once. */
void tasks_forget(struct tasks *tasks, uint32_t pid);

static inline struct process *tasks_process(const struct tasks *tasks, uint32_t pid)
{
	return table_get(&tasks->processes, pid);
}

static inline struct thread *tasks_thread(const struct tasks *tasks, uint32_t tid)
{
	return table_get(&tasks->threads, tid);
}

/* Where tasks_name() has looked. Only for prefetching: what was there may be gone. */
struct tasks_trail {
	const void *slot, *thread, *process, *comm, *mappings;
};

static inline void tasks_note_trail(const struct tasks *tasks, struct tasks_trail *trail)
{
	const struct thread *thread = tasks->recent;

	if (thread)
		*trail = (struct tasks_trail){
			&tasks->threads.slots[table_home(&tasks->threads, thread->tid)], thread,
			thread->process, thread->comm, thread->process->mappings.root
		};
}

static ALWAYS_INLINE void tasks_prefetch_trail(const struct tasks_trail *trail)
{
	prefetch(trail->slot, 1);
	prefetch(trail->thread, offsetof(struct thread, in_process));
	prefetch(trail->process, offsetof(struct process, threads));
	prefetch(trail->comm, sizeof(struct text) + 2 * TEXT_PADDING);
	prefetch(trail->mappings, 8 * sizeof(struct mapping));
}

/* About how many bytes it takes. */
static inline size_t tasks_memory(const struct tasks *tasks)
{
	return tasks->usage->bytes +
	       tasks->threads.count * (sizeof(struct thread) + sizeof(struct process));
}

/* The mapping that holds @address, or NULL. @process may be NULL. */
const struct mapping *process_find(const struct process *process, uint64_t address);
/* That mapping, or else the first one above @address; or NULL. */
const struct mapping *process_next(const struct process *process, uint64_t address);

/* The last mapping that starts below @address, or NULL. */
static inline const struct mapping *process_before(const struct process *process, uint64_t address)
{
	return span_tree_before(&process->mappings, address);
}

/* Gives @process a copy of @mappings, which stem from the thread @ptid of @ppid. */
void process_share(struct process *process, const struct span_tree *mappings, uint32_t ppid,
		   uint32_t ptid);
