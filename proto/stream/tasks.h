/* SPDX-License-Identifier: MIT */
/* Who is running what: the threads and mappings that task and map records describe. */
#pragma once

#include "base/list.h"
#include "base/prefetch.h"
#include "record/cgroup_names.h"
#include "record/record.h"

/* Past these, new mappings are not kept, and their samples have no `dso`. */
#define PROCESS_MAPPINGS_MAX (256 * KIB)
#define TASKS_MAPPINGS_MAX (2 * MIB)

/* How the reason of a `notice` begins after which the table may lack mappings. */
#define REASON_MAPS_LOST "records of tasks and mappings were lost"

/* What one map record mapped. The pieces of a mapping, and forked copies, share it. */
struct mapped {
	uint32_t refs;
	uint32_t prot;
	bool has_offsets; /* an offset into it means something */
	struct text *path;
	struct file_id id;
};

struct mapping {
	uint64_t start, end, offset;
	struct mapped *what;
	const struct text *path; /* what->path, a cache miss nearer */
};

struct process {
	uint32_t pid;
	uint32_t alive; /* threads that have not exited */
	uint64_t serial; /* tells processes with one pid apart; never 0 */
	uint64_t version; /* changes with the mappings */
	uint64_t announced; /* the id of an announcer that has told of it; it saves a lookup */
	struct list threads;
	struct mapping *mappings; /* sorted, disjoint */
	size_t n_mappings, capacity;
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
};

struct tasks {
	struct table threads; /* by tid */
	struct table processes; /* by pid */
	struct text_pool texts;
	struct cgroup_pool cgroups;
	uint64_t cgroup_fields; /* those of FIELDS_CGROUP that tasks_name() adds; all at first */
	struct text *kernel_dso;
	struct list exited;
	size_t n_exited, n_mappings;
	uint64_t serial;
	struct thread *recent;
	uint32_t expected[3]; /* the last tids given to tasks_expect(), the newest first */
};

struct tasks *tasks_new(void);
struct tasks *tasks_free(struct tasks *tasks);
DEFINE_CLEANUP(struct tasks, tasks_free)

/*
 * Learns from a task or map record and ignores the rest. A task record without a comm or a cgroup
 * gets the known one. After -ENOMEM the table knows less, but nothing wrong.
 */
int tasks_apply(struct tasks *tasks, struct record *record);
/* Adds the fields that are BY_TASKS to the sample. Returns its process, if known. */
const struct process *tasks_name(struct tasks *tasks, struct sample *sample);
/* A hint, which changes no result: a sample of @tid will be named after those of some others. */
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
	const void *slot, *thread, *process, *comm;
	const struct mapping *mappings;
};

static inline void tasks_note_trail(const struct tasks *tasks, struct tasks_trail *trail)
{
	const struct thread *thread = tasks->recent;

	if (thread)
		*trail = (struct tasks_trail){
			&tasks->threads.slots[table_home(&tasks->threads, thread->tid)], thread,
			thread->process, thread->comm, thread->process->mappings
		};
}

static ALWAYS_INLINE void tasks_prefetch_trail(const struct tasks_trail *trail)
{
	prefetch(trail->slot, 1);
	prefetch(trail->thread, offsetof(struct thread, in_process));
	prefetch(trail->process, sizeof(struct process));
	prefetch(trail->comm, sizeof(struct text) + 2 * TEXT_PADDING);
	prefetch(trail->mappings, 8 * sizeof(struct mapping));
}

/* About how many bytes it takes. */
static inline size_t tasks_memory(const struct tasks *tasks)
{
	return tasks->n_mappings * (sizeof(struct mapping) + sizeof(struct mapped)) +
	       tasks->threads.count * (sizeof(struct thread) + sizeof(struct process)) +
	       tasks->texts.bytes;
}

/* The mapping that holds @address, or NULL. @process may be NULL. */
const struct mapping *process_find(const struct process *process, uint64_t address);
/* That mapping, or else the first one above @address; or NULL. */
const struct mapping *process_next(const struct process *process, uint64_t address);
/* The record borrows the path of @mapping. */
struct map_record mapping_to_record(const struct process *process, const struct mapping *mapping);
/* Sends the records from which another table learns @process. */
void process_describe(const struct process *process, struct sink *sink);
