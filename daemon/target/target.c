/* SPDX-License-Identifier: MIT */
#include "target/target.h"

void target_wake(int fd, short what, void *target)
{
	job_start(&((struct target *)target)->drain);
}

struct target *target_new(enum target_kind kind)
{
	struct target *target = malloc(sizeof(*target));

	*target =
		(struct target){ .refs = 1, .kind = kind, .timer = timer_new(target_wake, target) };
	list_init(&target->inputs);
	list_init(&target->closing);
	list_init(&target->listeners);
	list_init(&target->gap.names);
	target->tasks = tasks_new();
	target->cgroups.due = UINT64_MAX;
	target->hotplug.online_fd = target->tracking.proc = -1;
	return target;
}

void thread_scan_done(struct thread_scan *scan)
{
	if (scan->pid)
		close(scan->folder);
	scan->pid = 0;
}

void target_free(struct target *target)
{
	profilers_done(&target->profilers);
	event_drop(target->timer);
	job_done(&target->drain);
	job_done(&target->upkeep);
	id_list_done(&target->tracking.queue);
	closep(&target->tracking.proc);
	thread_scan_done(&target->tracking.reading);
	thread_scan_done(&target->tracking.listing);
	id_list_done(&target->tracking.unlisted);
	table_done(&target->tracking.execing);
	list_for_each(struct later_name, name, &target->gap.names, in_gap)
		free(name);
	remaps_done(&target->tracking.remaps);
	table_done(&target->owner_check.verdicts);
	table_done(&target->hotplug.folders);
	closep(&target->hotplug.online_fd);
	maps_reader_done(&target->maps);
	tasks_free(target->tasks);
	table_quota_done(&target->quota);
	free(target->heap);
	free(target->readers);
	free(target);
}

void target_kick(struct target *target)
{
	timer_kick(target->timer);
}

/* A history or a late watcher may lack the exec, and then could not tell the heap by itself. */
static void name_first_brk(struct tasks *tasks, struct map_record *map)
{
	struct process *process = tasks_process(tasks, map->pid);
	const uint64_t start = process ? program_load_follow(&process->load, map) : 0;

	if (start) {
		map->start = start;
		map->path = "[heap]";
	}
}

void target_announce(struct target *target, struct record *record)
{
	if (record->type == RECORD_MAP)
		name_first_brk(target->tasks, &record->map);
	if (tasks_apply(target->tasks, record) < 0)
		target->tracking.stale = target->tracking.lossy = true;
	if (record->type == RECORD_MAP && target->kind == TARGET_WIDE)
		profilers_take(&target->profilers, &record->map);
	list_for_each(struct listener, listener, &target->listeners, in_target)
		listener->ops->control(listener, record);
}

size_t target_threads(const struct target *target)
{
	return target->tasks->threads.count - target->tasks->n_exited;
}

size_t target_memory(const struct target *target)
{
	return tasks_memory(target->tasks) + target->owner_check.verdicts.count * 64;
}
