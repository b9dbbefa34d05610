/* SPDX-License-Identifier: MIT */
#include "stream/task_announcer.h"

void herald_done(struct herald *herald)
{
	table_done(&herald->told);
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

static bool herald_knows(const struct herald *herald, const struct process *process)
{
	return process && (uintptr_t)table_get(&herald->told, process->pid) == process->serial;
}

static void herald_note(struct herald *herald, const struct tasks *tasks,
			const struct process *process)
{
	if (herald->told.count > 2 * tasks->processes.count + 64)
		table_prune(&herald->told, is_stale, (void *)tasks);
	/* Without memory the process is merely described again. */
	table_put(&herald->told, process->pid, (void *)(uintptr_t)process->serial);
}

static void herald_tell(struct herald *herald, const struct tasks *tasks,
			const struct process *process)
{
	if (!process || herald_knows(herald, process))
		return;
	process_describe(process, herald->out);
	herald_note(herald, tasks, process);
}

void herald_introduce(struct herald *herald, const struct tasks *tasks,
		      const struct process *process)
{
	static uint64_t last_id;

	if (!herald->id) {
		herald->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
		herald_tell(herald, tasks, tasks_process(tasks, KERNEL_PID));
	}
	herald_tell(herald, tasks, process);
	herald->recent = process->serial;
	((struct process *)process)->heralded = herald->id;
}

/* Whether @record, with what the reader has, says all that is known of a process new to it. */
static bool says_it_all(struct herald *herald, const struct tasks *tasks,
			const struct process *process, const struct record *record)
{
	bool one_thread = process->threads.next == process->threads.prev;

	if (record->type == RECORD_MAP)
		return one_thread && process->n_mappings == 1 &&
		       !container_of(process->threads.next, struct thread, in_process)->comm;

	if (record->task.change == TASK_FORK && record->task.pid == record->task.tid) {
		herald_tell(herald, tasks, tasks_process(tasks, record->task.ppid));
		return true;
	}
	return one_thread && !process->n_mappings;
}

void herald_change(struct herald *herald, const struct tasks *tasks, struct record *record)
{
	uint32_t pid = record->type == RECORD_MAP ? record->map.pid : record->task.pid;
	const struct process *process = tasks_process(tasks, pid);

	if (!herald_knows(herald, process)) {
		if (!herald->eager && pid != KERNEL_PID)
			return;
		if (process && says_it_all(herald, tasks, process, record))
			herald_note(herald, tasks, process);
		else
			herald_tell(herald, tasks, process);
	}
	herald->out->put(herald->out, record);
}

void herald_recap(const struct herald *herald, const struct tasks *tasks, struct sink *sink)
{
	table_for_each(slot, &herald->told)
		if (is_current(tasks, slot->key, slot->value))
			process_describe(tasks_process(tasks, (uint32_t)slot->key), sink);
}
