/* SPDX-License-Identifier: MIT */
/*
 * A process as it was at one moment. It shares the process's mappings, so it is made at once
 * however many they are, and can be turned into records a few at a time.
 */
#pragma once

#include "stream/tasks.h"

struct snapshot {
	unsigned int refs;
	uint32_t pid, ppid, ptid;
	struct span_tree mappings;
	struct span_tree inherited; /* its parent's, if it is described as a fork; else empty */
	size_t n_records; /* about how many describe it */
	size_t n_threads;
	struct snapshot_thread {
		uint32_t tid;
		bool exited;
		struct text *comm, *cgroup;
	} threads[];
};

/* How far a description has got. Zeroed is its beginning. */
struct snapshot_cursor {
	size_t thread;
	uint64_t address;
};

/*
 * The parent of @process, if a fork from it and the differences take far fewer records than all of
 * the mappings; else NULL. Then *@ret_differences is about how many those are.
 */
const struct process *snapshot_parent(const struct tasks *tasks, const struct process *process,
				      size_t *ret_differences);
/* With a @parent from snapshot_parent(), its records are for a reader who knows that one. */
struct snapshot *snapshot_new(const struct process *process, const struct process *parent,
			      size_t differences);
struct snapshot *snapshot_unref(struct snapshot *snapshot);
DEFINE_CLEANUP(struct snapshot, snapshot_unref)

static inline struct snapshot *snapshot_ref(struct snapshot *snapshot)
{
	snapshot->refs++;
	return snapshot;
}

/* About how much memory it may keep in use. */
static inline size_t snapshot_bytes(const struct snapshot *snapshot)
{
	return snapshot->n_records * MAPPING_BYTES;
}

/* The sum of that over all snapshots. */
extern size_t snapshots_bytes;

/* Sends about @most of the records from which a table learns the process. False after the last. */
bool snapshot_describe(const struct snapshot *snapshot, struct snapshot_cursor *cursor, size_t most,
		       struct sink *sink);
/* Puts the process into @tasks, in place of any other with its pid. */
int snapshot_restore(const struct snapshot *snapshot, struct tasks *tasks);
