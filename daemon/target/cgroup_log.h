/* SPDX-License-Identifier: MIT */
/*
 * The machine's latest moves between cgroups, births into one and exits, in time order. There is
 * one log for all targets. Each reads it at its own pace, by position; positions count from 1.
 */
#pragma once

#include "source/perf/cgroup_events.h"
#include "target/cgroup_paths.h"

#define CGROUP_LOG_LENGTH (32 * KIB)

struct cgroup_log {
	struct cgroup_paths paths; /* of use also while the log is not open */
	const struct host *host;
	struct cgroup_cpus *cpus; /* NULL while it is closed */
	struct cgroup_entry {
		struct cgroup_event event;
		uint64_t previous; /* the position of that thread's entry before; or 0 */
	} * entries;
	struct table latest; /* positions, by tid */
	uint64_t end; /* the position of the next entry */
	uint64_t whole_from, whole_since; /* before this position and time, entries are missing */
	uint64_t probed; /* when it last looked for CPUs that came online */
	struct buf batch;
	unsigned int users;
	struct event *timer;
};

/* Zeroed is closed. While it has no user, it stays open for a moment. */
void cgroup_log_done(struct cgroup_log *log);
void cgroup_log_unref(struct cgroup_log *log);
/* For one of its users. Fails if the tracepoints cannot be had. */
int cgroup_log_open_step(struct cgroup_log *log, const struct host *host);
/* Adds all that has happened until now. */
void cgroup_log_update(struct cgroup_log *log);

/* Between log->whole_from and log->end. */
static inline const struct cgroup_entry *cgroup_log_at(const struct cgroup_log *log,
						       uint64_t position)
{
	return &log->entries[position % CGROUP_LOG_LENGTH];
}

/* The position of the thread's first entry from @from on whose kind is in @kinds; or 0. */
uint64_t cgroup_log_find(const struct cgroup_log *log, uint32_t tid, uint64_t from, uint64_t kinds);
