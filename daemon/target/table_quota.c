/* SPDX-License-Identifier: MIT */
#include "target/table_quota.h"

#include "stream/snapshot.h"
#include "target/procfs.h"

/* No record tells of a change of uid, so the owner is looked up after every so many mappings. */
#define FIRST_LOOK 16
#define LOOK_INTERVAL 256
#define ORDINARY_MAPPINGS 4096 /* a process with fewer goes on up to twice the limit */
#define NOTICE_INTERVAL (5 * NS_PER_S)

void table_quota_done(struct table_quota *quota)
{
	table_for_each(slot, &quota->usages)
		span_usage_drop(slot->value);
	table_done(&quota->usages);
}

static void table_quota_find_owner(struct table_quota *quota, struct process *process)
{
	uid_t uid;

	if (procfs_owner(process->pid, &uid) == 0)
		process->mappings.usage =
			table_ensure(&quota->usages, uid, sizeof(struct span_usage))
				?: process->mappings.usage;
}

static void table_quota_tell(struct table_quota *quota, uint32_t pid, struct sink *sink)
{
	const uint64_t now = now_ns();
	struct error words;

	if (quota->told && now - quota->told < NOTICE_INTERVAL)
		return;
	quota->told = now;
	error_format(&words, REASON_QUOTA,
		     REASON_MAPS_LOST
		     ": the processes of the owner of process %u have more mappings "
		     "than fit max-queue-memory, so their new ones get no names; "
		     "have it raised",
		     pid);
	sink->put(sink,
		  &(struct record){ RECORD_STATE, .state = { CONDITION_NOTICE, true, .time = now,
							     .reason = words.message } });
}

bool table_quota_admit(struct table_quota *quota, struct tasks *tasks, struct map_record *map,
		       struct sink *sink)
{
	struct process *process = quota->limit ? tasks_process(tasks, map->pid) : NULL;
	const struct mapping *first;
	uint64_t limit;

	if (!process)
		return true;
	if (process->n_changes % LOOK_INTERVAL == FIRST_LOOK)
		table_quota_find_owner(quota, process);

	/* What is kept only for slow readers and histories is not the owner's doing. */
	limit = *quota->limit * (process->mappings.count < ORDINARY_MAPPINGS ? 2 : 1);
	if (likely(process->mappings.usage->bytes <= limit + snapshots_bytes) ||
	    process->mappings.usage == tasks->usage)
		return true;

	/* A hole that split a mapping would add one, so it takes the part below with it. */
	first = process_next(process, map->start);
	if (!map_is_unmapping(map) || (first && first->start < map->start && first->end > map->end))
		table_quota_tell(quota, map->pid, sink);
	else
		return true;
	if (!first || first->start >= map->end)
		return false;
	*map = (struct map_record){ map->time, map->pid, .start = MIN(first->start, map->start),
				    .end = map->end, .path = PATH_UNMAPPED };
	return true;
}
