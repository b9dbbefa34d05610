/* SPDX-License-Identifier: MIT */
#include "stream/task_announcer.h"

#define ANCESTORS_MAX 4 /* that are told of for the sake of one process */
#define GREETING_RECORDS 2048

void announcer_done(struct task_announcer *announcer)
{
	table_done(&announcer->told);
}

/* What was told before @process began was of an earlier one with its pid. */
static uint64_t told_of(const struct process *process, const void *told)
{
	return process && (uintptr_t)told > process->serial ? (uintptr_t)told : 0;
}

static bool is_stale(uint64_t pid, void *told, void *tasks)
{
	return !told_of(tasks_process(tasks, (uint32_t)pid), told);
}

/* When it last told of @process, or 0. */
static uint64_t announcer_told(const struct task_announcer *announcer,
			       const struct process *process)
{
	return process ? told_of(process, table_get(&announcer->told, process->pid)) : 0;
}

static void announcer_note(struct task_announcer *announcer, const struct tasks *tasks,
			   const struct process *process)
{
	if (announcer->told.count > 2 * tasks->processes.count + 64)
		table_prune(&announcer->told, is_stale, (void *)tasks);
	announcer->failed |=
		table_put(&announcer->told, process->pid, (void *)(uintptr_t)tasks_clock()) < 0;
}

static void announcer_send(struct task_announcer *announcer, const struct tasks *tasks,
			   const struct process *process, unsigned int ancestors)
{
	CLEANUP(snapshot_unrefp) struct snapshot *snapshot = NULL;
	const uint64_t told = announcer_told(announcer, process);
	const struct process *parent;
	size_t differences = 0;

	if (!process || told > announcer->joined)
		return;

	parent = ancestors ? snapshot_parent(tasks, process, &differences) : NULL;
	announcer_send(announcer, tasks, parent, ancestors - 1);
	snapshot = snapshot_new(process, parent, differences);
	if (!snapshot)
		announcer->failed = true;
	else if (announcer->defer && (told || process->mappings.count >= MANY_MAPPINGS ||
				      snapshot->n_threads >= MANY_MAPPINGS))
		announcer->defer(announcer, snapshot, told);
	else
		snapshot_describe(snapshot, &(struct snapshot_cursor){ 0 }, SIZE_MAX,
				  announcer->out);
	announcer_note(announcer, tasks, process);
}

void announcer_introduce(struct task_announcer *announcer, const struct tasks *tasks,
			 const struct process *process)
{
	if (!announcer->id) {
		announcer->id = tasks_clock();
		announcer_send(announcer, tasks, tasks_process(tasks, KERNEL_PID), 0);
	}
	if (announcer_told(announcer, process) <= announcer->joined)
		announcer_send(announcer, tasks, process, ANCESTORS_MAX);
	announcer->recent = process->serial;
	((struct process *)process)->announced = announcer->id;
}

/* Whether @record, with what the readers have, says all that is known of a process new to them. */
static bool says_it_all(struct task_announcer *announcer, const struct tasks *tasks,
			const struct process *process, const struct record *record)
{
	bool one_thread = process->threads.next == process->threads.prev;

	if (record->type == RECORD_MAP)
		return one_thread && process->mappings.count == 1 &&
		       !map_is_unmapping(&record->map) &&
		       !container_of(process->threads.next, struct thread, in_process)->comm;

	if (record->task.change == TASK_FORK && record->task.pid == record->task.tid) {
		announcer_send(announcer, tasks, tasks_process(tasks, record->task.ppid),
			       ANCESTORS_MAX);
		return true;
	}
	return one_thread && !process->mappings.count;
}

/* A reader who does not know the process yet learns a part of it, and nothing wrong. */
void announcer_change(struct task_announcer *announcer, const struct tasks *tasks,
		      struct record *record)
{
	const uint32_t pid = record->type == RECORD_MAP ? record->map.pid : record->task.pid;
	const bool exits = record->type == RECORD_TASK && record->task.change == TASK_EXIT;
	const struct process *process = tasks_process(tasks, pid);
	const uint64_t told = announcer_told(announcer, process);

	if (!announcer->eager && pid != KERNEL_PID) {
		if (!told)
			return;
	} else if (process && told <= announcer->joined && !exits) {
		if (says_it_all(announcer, tasks, process, record))
			announcer_note(announcer, tasks, process);
		else
			announcer_send(announcer, tasks, process, ANCESTORS_MAX);
	}
	announcer->out->put(announcer->out, record);
}

uint64_t announcer_join(struct task_announcer *announcer)
{
	announcer->id = announcer->recent = 0;
	return announcer->joined = tasks_clock();
}

void announcer_greet(struct task_announcer *announcer, const struct tasks *tasks)
{
	size_t records = 0;

	table_for_each(slot, &tasks->processes) {
		const struct process *process = slot->value;

		records += process->alive + process->mappings.count;
		if (!announcer->eager || records > GREETING_RECORDS)
			return;
		announcer_introduce(announcer, tasks, process);
	}
}
