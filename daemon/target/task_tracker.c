/* SPDX-License-Identifier: MIT */
#include "target/task_tracker.h"

#include <signal.h>

#include "access/ptrace_access.h"
#include "target/attach.h"
#include "target/owner_check.h"
#include "target/procfs.h"

#define RECOUNT_INTERVAL NS_PER_S

void census_done(struct census *census)
{
	free(census->queue);
	table_done(&census->execing);
}

static void census_tell(struct scope *scope, enum task_change change, uint32_t pid, uint32_t tid,
			const char *comm)
{
	struct record record = {
		.type = RECORD_TASK,
		.task = { .change = change, .pid = pid, .tid = tid, .comm = comm },
	};

	scope_announce(scope, &record);
}

void census_bury(struct scope *scope, uint32_t pid, uint32_t tid)
{
	const struct thread *thread = tasks_thread(scope->tasks, tid);

	if (thread && !thread->exited)
		census_tell(scope, TASK_EXIT, pid, tid, NULL);
}

/* Returns a live thread of @pid, 0 if there is none, or -errno. */
static int census_read_threads(struct scope *scope, uint32_t pid, bool refresh)
{
	CLEANUP(id_list_done) struct id_list tids = { 0 };
	int live = 0, r = procfs_threads(pid, &tids);

	for (size_t i = 0; i < tids.n; i++) {
		const struct thread *known = tasks_thread(scope->tasks, tids.ids[i]);
		char comm[PROCFS_COMM_MAX];

		known = known && known->process->pid == pid ? known : NULL;
		if (known && (known->exited || (known->comm && !refresh))) {
			live = live || known->exited ? live : (int)known->tid;
			continue;
		}
		if (procfs_comm(pid, tids.ids[i], comm) < 0)
			continue;
		if (!known || !known->comm || !streq(known->comm->str, comm))
			census_tell(scope, TASK_PRESENT, pid, tids.ids[i], comm);
		if (!tasks_thread(scope->tasks, tids.ids[i]))
			return -ENOMEM;
		live = live ?: (int)tids.ids[i];
	}
	return r < 0 && r != -ENOENT && r != -ESRCH ? r : live;
}

struct map_reader {
	struct sink sink;
	struct scope *scope;
};

static void census_put_map(struct sink *sink, struct record *record)
{
	struct scope *scope = container_of(sink, struct map_reader, sink)->scope;
	const struct map_record *map = &record->map;
	const struct mapping *known =
		process_find(tasks_process(scope->tasks, map->pid), map->start);

	/* What a record has told may have a build id, which /proc lacks. */
	if (!known || known->start != map->start || known->end != map->end ||
	    known->offset != map->offset || !streq(known->what->path->str, map->path))
		scope_announce(scope, record);
}

/* Exit records may have been lost. A thread that was told of last may be the process's last. */
static void census_bury_missing(struct scope *scope, uint32_t pid)
{
	CLEANUP(id_list_done) struct id_list gone = { 0 };
	const struct process *process = tasks_process(scope->tasks, pid);

	if (process)
		list_for_each(struct thread, thread, &process->threads, in_process)
			if (!thread->exited && tgkill((pid_t)pid, (pid_t)thread->tid, 0) < 0 &&
			    errno == ESRCH)
				id_list_add(&gone, thread->tid);
	for (size_t i = 0; i < gone.n; i++)
		census_bury(scope, pid, gone.ids[i]);
}

static void census_read(struct scope *scope, uint32_t pid)
{
	CLEANUP(buf_done) struct buf maps = { 0 };
	struct map_reader reader = { { census_put_map }, scope };
	int tid;

	if (!guard_admits(scope, pid, pid))
		return;

	tid = census_read_threads(scope, pid, true);
	if (scope->census.lossy)
		census_bury_missing(scope, pid);
	if (tid <= 0 || procfs_read_maps(pid, (uint32_t)tid, &maps) < 0)
		return;

	/* It may have stopped being the owner's while we read. */
	scope->pass++;
	if (guard_admits(scope, pid, (uint32_t)tid))
		procfs_parse_maps(&maps, pid, &reader.sink);
}

void census_meet(struct scope *scope, uint32_t pid)
{
	if (tasks_process(scope->tasks, pid))
		return;
	if (!pid) {
		census_tell(scope, TASK_PRESENT, 0, 0, procfs_sees_all() ? "swapper" : NULL);
		return;
	}

	census_read(scope, pid);
	/* So that each of its other records does not send us to /proc again. */
	if (!tasks_process(scope->tasks, pid) && guard_admits(scope, pid, pid)) {
		census_tell(scope, TASK_PRESENT, pid, pid, NULL);
		census_bury(scope, pid, pid);
	}
}

int census_add_target(struct scope *scope, uint32_t pid, struct error *err)
{
	const struct peer *owner = scope->guard.on ? &scope->guard.owner : NULL;
	CLEANUP(id_list_done) struct id_list tids = { 0 };
	struct thread_facts facts;
	int r = own_check(owner, pid, pid, &facts, err);

	/* A process lives on after its first thread. */
	if (r == -ESRCH)
		procfs_threads(pid, &tids);
	for (size_t i = 0; r == -ESRCH && i < tids.n; i++)
		r = own_check(owner, pid, tids.ids[i], &facts, err);
	if (r < 0)
		return r;
	if (facts.pid != pid)
		return error_set(
			err, -EINVAL, REASON_INVALID,
			"%u is a thread of process %u; sample that, with --where 'tid == %u'", pid,
			facts.pid, pid);

	r = census_read_threads(scope, pid, false);
	if (r < 0)
		return error_set(err, r, REASON_FAILED, "cannot list the threads of %u: %s", pid,
				 strerror(-r));
	return 0;
}

static int census_list_known(const struct scope *scope, struct id_list *pids)
{
	table_for_each(slot, &scope->tasks->processes)
		if (slot->key && ((const struct process *)slot->value)->alive &&
		    id_list_add(pids, (uint32_t)slot->key) < 0)
			return -ENOMEM;
	return 0;
}

int census_threads(struct scope *scope, struct error *err)
{
	CLEANUP(id_list_done) struct id_list pids = { 0 };
	int r = census_list_known(scope, &pids);

	for (size_t i = 0; r >= 0 && i < pids.n; i++)
		r = census_read_threads(scope, pids.ids[i], false);
	if (r < 0)
		return error_set(err, r, REASON_FAILED, "cannot list the threads to sample: %s",
				 strerror(-r));
	return 0;
}

void census_queue(struct scope *scope, bool refresh)
{
	struct census *census = &scope->census;
	struct id_list pids = { 0 };

	/* What does not get into the queue is read when a record needs it. */
	if (refresh)
		census_list_known(scope, &pids);
	if (scope->kind == SCOPE_WIDE)
		procfs_processes(&pids);

	free(census->queue);
	census->queue = pids.ids;
	census->n_queued = pids.n;
	census->refresh = refresh;
}

void census_work(struct scope *scope, uint64_t ns)
{
	struct census *census = &scope->census;
	uint64_t now = now_ns();

	if (census->stale && !census->n_queued && now - census->recounted >= RECOUNT_INTERVAL) {
		census->stale = false;
		census->recounted = now;
		scope_announce_state(
			scope, record_state_new("notice", true, now,
						"records of tasks and mappings were lost, so names "
						"around this time may be missing or out of date"));
		if (scope->kind != SCOPE_REPLAY)
			census_queue(scope, true);
	}

	/* From the end: the youngest processes are the likeliest to be gone soon. */
	while (census->n_queued && now_ns() - now < ns) {
		uint32_t pid = census->queue[--census->n_queued];

		if (census->refresh || !tasks_process(scope->tasks, pid))
			census_read(scope, pid);
	}
}

/*
 * At the exec of a setuid or unreadable program the kernel detaches our events and writes an exit
 * record, after the new name and before the first mapping.
 */
static bool census_sees_detach(struct scope *scope, const struct record *record)
{
	struct table *execing = &scope->census.execing;

	if (record->type == RECORD_MAP)
		table_remove(execing, record->map.pid);
	else if (record->task.change == TASK_EXEC)
		table_put(execing, record->task.pid, scope);
	else if (record->task.change == TASK_EXIT)
		return table_remove(execing, record->task.tid);
	return false;
}

static void census_take_followed(struct scope *scope, struct record *record)
{
	const struct task_record *task = &record->task;
	bool is_task = record->type == RECORD_TASK;
	uint32_t pid = is_task ? task->pid : record->map.pid;
	bool detached = census_sees_detach(scope, record);

	if (is_task && task->change == TASK_EXEC && !scope->census.exec_time)
		scope->census.exec_time = task->time;
	if (is_task && task->change == TASK_FORK) {
		scope->census.forked = task->time;
		if (task->pid != task->ppid && guard_admits(scope, task->ppid, task->ptid))
			census_meet(scope, task->ppid);
		if (task->pid != task->ppid)
			guard_fork(scope, task->ppid, task->pid);
	}
	list_for_each(struct tap, tap, &scope->taps, in_scope)
		if (is_task && tap->follow)
			follow_change(tap->follow, task);

	if (!guard_admits(scope, pid, is_task ? task->tid : pid))
		return;
	if (detached) {
		guard_detach(scope, pid,
			     "it ran a setuid, privileged or unreadable program, where the kernel "
			     "ends sampling");
		return;
	}
	if (!is_task || task->change == TASK_RENAME)
		census_meet(scope, pid);
	scope_announce(scope, record);
}

void census_take(struct scope *scope, struct record *record)
{
	if (record->type == RECORD_LOST)
		scope->census.stale = scope->census.lossy = true;
	if (record->type != RECORD_TASK && record->type != RECORD_MAP)
		return;

	if (scope->kind == SCOPE_TASKS) {
		census_take_followed(scope, record);
		return;
	}

	/* Tasks outside the daemon's pid namespace all have the pid 0. */
	if (!(record->type == RECORD_MAP ? record->map.pid : record->task.pid))
		return;
	if (record->type == RECORD_MAP)
		census_meet(scope, record->map.pid);
	else if (record->task.change == TASK_FORK)
		census_meet(scope, record->task.ppid);
	else if (record->task.change == TASK_RENAME)
		census_meet(scope, record->task.pid);
	scope_announce(scope, record);
}
