/* SPDX-License-Identifier: MIT */
#include "stream/task_announcer.h"

void announcer_done(struct task_announcer *announcer)
{
	table_done(&announcer->told);
}

static bool is_current(const struct tasks *tasks, uint64_t pid, const void *serial)
{
	const struct process *process = tasks_process(tasks, (uint32_t)pid);

	return process && process->serial == (uintptr_t)serial;
}

static bool is_stale(uint64_t pid, void *serial, void *tasks)
{
	return !is_current(tasks, pid, serial);
}

static bool announcer_knows(const struct task_announcer *announcer, const struct process *process)
{
	return process && (uintptr_t)table_get(&announcer->told, process->pid) == process->serial;
}

static void announcer_note(struct task_announcer *announcer, const struct tasks *tasks,
			   const struct process *process)
{
	if (announcer->told.count > 2 * tasks->processes.count + 64)
		table_prune(&announcer->told, is_stale, (void *)tasks);
	/* Without memory the process is merely described again. */
	table_put(&announcer->told, process->pid, (void *)(uintptr_t)process->serial);
}

static void announcer_send(struct task_announcer *announcer, const struct tasks *tasks,
			   const struct process *process)
{
	if (!process || announcer_knows(announcer, process))
		return;
	process_describe(process, announcer->out);
	announcer_note(announcer, tasks, process);
}

void announcer_introduce(struct task_announcer *announcer, const struct tasks *tasks,
			 const struct process *process)
{
	static uint64_t last_id;

	if (!announcer->id) {
		announcer->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
		announcer_send(announcer, tasks, tasks_process(tasks, KERNEL_PID));
	}
	announcer_send(announcer, tasks, process);
	announcer->recent = process->serial;
	((struct process *)process)->announced = announcer->id;
}

/* Whether @record, with what the reader has, says all that is known of a process new to it. */
static bool says_it_all(struct task_announcer *announcer, const struct tasks *tasks,
			const struct process *process, const struct record *record)
{
	bool one_thread = process->threads.next == process->threads.prev;

	if (record->type == RECORD_MAP)
		return one_thread && process->n_mappings == 1 && !map_is_unmapping(&record->map) &&
		       !container_of(process->threads.next, struct thread, in_process)->comm;

	if (record->task.change == TASK_FORK && record->task.pid == record->task.tid) {
		announcer_send(announcer, tasks, tasks_process(tasks, record->task.ppid));
		return true;
	}
	return one_thread && !process->n_mappings;
}

void announcer_change(struct task_announcer *announcer, const struct tasks *tasks,
		      struct record *record)
{
	uint32_t pid = record->type == RECORD_MAP ? record->map.pid : record->task.pid;
	const struct process *process = tasks_process(tasks, pid);

	if (!announcer_knows(announcer, process)) {
		if (!announcer->eager && pid != KERNEL_PID)
			return;
		if (process && says_it_all(announcer, tasks, process, record))
			announcer_note(announcer, tasks, process);
		else
			announcer_send(announcer, tasks, process);
	}
	announcer->out->put(announcer->out, record);
}

void announcer_recap(const struct task_announcer *announcer, const struct tasks *tasks,
		     struct sink *sink)
{
	table_for_each(slot, &announcer->told)
		if (is_current(tasks, slot->key, slot->value))
			process_describe(tasks_process(tasks, (uint32_t)slot->key), sink);
}
