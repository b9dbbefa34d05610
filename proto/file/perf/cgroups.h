// SPDX-License-Identifier: MIT
/*
 * The cgroups of `perf record --all-cgroups`. There each sample has an id; in a stream the thread
 * has the path. So a task record is sent before each sample whose id is not its thread's last.
 */
#pragma once

#include "decode/perf.h"

/* Zeroed is empty. */
struct perf_cgroups {
	struct table paths; /* by id */
	struct table told; /* ids, by tid */
};

void perf_cgroups_done(struct perf_cgroups *cgroups);
/* Takes a PERF_RECORD_CGROUP. */
int perf_cgroups_learn(struct perf_cgroups *cgroups, const struct perf_event_header *header);
/* Call before @task is sent. */
void perf_cgroups_change(struct perf_cgroups *cgroups, struct task_record *task);
/* Call before a sample with a `cgroup_id` is sent to @sink. */
int perf_cgroups_sample(struct perf_cgroups *cgroups, const struct sample *sample,
			struct sink *sink);
