/* SPDX-License-Identifier: MIT */
#include "stream/snapshot.h"

#define COMPARISONS_MAX 2048 /* for an estimate of how much two tables differ */

size_t snapshots_bytes;

const struct process *snapshot_parent(const struct tasks *tasks, const struct process *process,
				      size_t *ret_differences)
{
	const size_t count = process->mappings.count;
	const struct process *parent;
	const struct thread *leader;
	size_t steps = 0, differences = 0;
	struct map_record map;
	uint64_t address = 0;

	if (count < MANY_MAPPINGS || !process->ppid)
		return NULL;
	/* A reader may have dropped a process that has exited. A fork also hands down a name. */
	parent = tasks_process(tasks, process->ppid);
	leader = tasks_thread(tasks, process->pid);
	if (!parent || !parent->alive || !leader || leader->process != process || !leader->comm)
		return NULL;

	while (steps++ < COMPARISONS_MAX &&
	       mappings_diff_step(&parent->mappings, &process->mappings, &address, &map))
		differences += map.path != NULL;
	if (differences > MIN(count, COMPARISONS_MAX) / 4)
		return NULL;
	*ret_differences = steps > COMPARISONS_MAX ? count / 4 : differences;
	return parent;
}

struct snapshot *snapshot_new(const struct process *process, const struct process *parent,
			      size_t differences)
{
	struct snapshot *snapshot;
	size_t n = 0;

	list_for_each(struct thread, thread, &process->threads, in_process)
		n++;
	snapshot = malloc(sizeof(*snapshot) + n * sizeof(*snapshot->threads));
	if (!snapshot)
		return NULL;

	*snapshot = (struct snapshot){ 1, process->pid, process->ppid, process->ptid };
	span_tree_copy(&snapshot->mappings, &process->mappings);
	if (parent)
		span_tree_copy(&snapshot->inherited, &parent->mappings);
	list_for_each(struct thread, thread, &process->threads, in_process)
		snapshot->threads[snapshot->n_threads++] = (struct snapshot_thread){
			thread->tid,
			thread->exited,
			thread->comm ? text_ref(thread->comm) : NULL,
			thread->cgroup ? text_ref(thread->cgroup->path) : NULL,
		};
	snapshot->n_records = n + (parent ? differences : process->mappings.count);
	snapshots_bytes += snapshot_bytes(snapshot);
	return snapshot;
}

struct snapshot *snapshot_unref(struct snapshot *snapshot)
{
	if (!snapshot || --snapshot->refs)
		return NULL;
	snapshots_bytes -= snapshot_bytes(snapshot);
	for (size_t i = 0; i < snapshot->n_threads; i++) {
		text_unref(snapshot->threads[i].comm);
		text_unref(snapshot->threads[i].cgroup);
	}
	span_tree_clear(&snapshot->mappings);
	span_tree_clear(&snapshot->inherited);
	free(snapshot);
	return NULL;
}

static struct record snapshot_task(const struct snapshot *snapshot, size_t i,
				   enum task_change change)
{
	const struct snapshot_thread *thread = &snapshot->threads[i];

	return (struct record){
		RECORD_TASK,
		.task = { .change = change,
			  .pid = snapshot->pid,
			  .tid = thread->tid,
			  .comm = thread->comm ? thread->comm->str : NULL,
			  .cgroup = thread->cgroup ? thread->cgroup->str : "" },
	};
}

static void snapshot_describe_fork(const struct snapshot *snapshot, struct sink *sink)
{
	struct record record;
	size_t leader = 0;

	while (snapshot->threads[leader].tid != snapshot->pid)
		leader++;
	record = snapshot_task(snapshot, leader, TASK_FORK);
	record.task.ppid = snapshot->ppid;
	record.task.ptid = snapshot->ptid;
	sink->put(sink, &record);
}

/*
 * All threads come first and then the exits, since a reader takes a leader that is `present` in a
 * process without living threads for a new process.
 */
static void snapshot_describe_thread(const struct snapshot *snapshot, size_t step,
				     struct sink *sink)
{
	const bool exits = step >= snapshot->n_threads;
	const size_t i = exits ? step - snapshot->n_threads : step;
	struct record record = snapshot_task(snapshot, i, exits ? TASK_EXIT : TASK_PRESENT);
	const bool forked = snapshot->inherited.count;

	if (!step && forked)
		snapshot_describe_fork(snapshot, sink);
	if (exits ? snapshot->threads[i].exited : !forked || record.task.tid != snapshot->pid)
		sink->put(sink, &record);
}

bool snapshot_describe(const struct snapshot *snapshot, struct snapshot_cursor *cursor, size_t most,
		       struct sink *sink)
{
	struct record record = { RECORD_MAP };

	for (; most; most--) {
		if (snapshot->pid != KERNEL_PID && cursor->thread < 2 * snapshot->n_threads) {
			snapshot_describe_thread(snapshot, cursor->thread++, sink);
			continue;
		}
		if (!mappings_diff_step(&snapshot->inherited, &snapshot->mappings, &cursor->address,
					&record.map))
			return false;
		record.map.pid = snapshot->pid;
		if (record.map.path)
			sink->put(sink, &record);
	}
	return true;
}

int snapshot_restore(const struct snapshot *snapshot, struct tasks *tasks)
{
	struct process *process;
	int r = 0;

	tasks_forget(tasks, snapshot->pid);
	for (size_t i = 0; r == 0 && i < snapshot->n_threads; i++) {
		struct record record = snapshot_task(snapshot, i, TASK_PRESENT);

		r = tasks_apply(tasks, &record);
	}
	process = tasks_process(tasks, snapshot->pid);
	if (r < 0 || !process)
		return r;

	process_share(process, &snapshot->mappings, snapshot->ppid, snapshot->ptid);
	for (size_t i = 0; i < snapshot->n_threads; i++) {
		struct record record = snapshot_task(snapshot, i, TASK_EXIT);

		if (snapshot->threads[i].exited)
			tasks_apply(tasks, &record);
	}
	return 0;
}
