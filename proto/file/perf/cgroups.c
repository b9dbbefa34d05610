// SPDX-License-Identifier: MIT
#include "file/perf/cgroups.h"

struct cgroup_record {
	struct perf_event_header header;
	uint64_t id;
	char path[];
};

void perf_cgroups_done(struct perf_cgroups *cgroups)
{
	table_done_free(&cgroups->paths);
	table_done(&cgroups->told);
}

int perf_cgroups_learn(struct perf_cgroups *cgroups, const struct perf_event_header *header)
{
	const struct cgroup_record *record = (const void *)header;
	CLEANUP(freep) char *path = NULL;

	if (header->size <= sizeof(*record) ||
	    !memchr(record->path, 0, header->size - sizeof(*record)))
		return -EBADMSG;
	/* The kernel writes //enomem in place of a path that it had no room for. */
	if (!record->id || startswith(record->path, "//") || table_get(&cgroups->paths, record->id))
		return 0;
	path = strdup(record->path);
	if (!path || table_put(&cgroups->paths, record->id, path) < 0)
		return -ENOMEM;
	path = NULL;
	return 0;
}

/* The thread may have moved since its last sample, and often has just before an exec. */
void perf_cgroups_change(struct perf_cgroups *cgroups, struct task_record *task)
{
	if (task->change != TASK_RENAME && table_remove(&cgroups->told, task->tid))
		task->cgroup = "";
}

int perf_cgroups_sample(struct perf_cgroups *cgroups, const struct sample *sample,
			struct sink *sink)
{
	const uint64_t told = (uintptr_t)table_get(&cgroups->told, sample->tid);
	struct record record;
	const char *path;

	if ((~sample->has & (HAS(PID) | HAS(TID))) || told == sample->cgroup_id)
		return 0;
	path = table_get(&cgroups->paths, sample->cgroup_id);
	if (path &&
	    table_put(&cgroups->told, sample->tid, (void *)(uintptr_t)sample->cgroup_id) < 0)
		return -ENOMEM;
	if (!path && !table_remove(&cgroups->told, sample->tid))
		return 0;

	record.type = RECORD_TASK;
	record.task = (struct task_record){
		.change = TASK_RENAME,
		.time = sample->has & HAS(TIME) ? sample->time : 0,
		.pid = (uint32_t)sample->pid,
		.tid = (uint32_t)sample->tid,
		.cgroup = path ?: "",
	};
	sink->put(sink, &record);
	return 0;
}
