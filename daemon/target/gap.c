/* SPDX-License-Identifier: MIT */
/*
 * Anybody can fill a ring of task records, and what the kernel then drops may be anybody's fork,
 * exec or mapping. So from where a ring was full, no task is trusted until it has been compared
 * with /proc. That is done at its next sample or fork, and the merge waits for it.
 *
 * /proc tells of a later time than the sample's. Where it agrees with the table, or shows a mapping
 * in a free place, that name is used. Where they differ, nobody knows when the change came, so
 * there is no name until the merge reaches the time of the read. A task that is gone has none.
 */
#include "target/gap.h"

#include "target/cgroup_tracker.h"
#include "target/owner_check.h"

void gap_open(struct target *target)
{
	target->gap.until = now_ns();
}

void gap_close(struct target *target)
{
	if (list_empty(&target->gap.names))
		target->gap.until = 0;
}

static struct thread *gap_thread(const struct target *target, uint32_t pid, uint32_t tid)
{
	struct thread *thread = tasks_thread(target->tasks, tid);

	return thread && thread->process->pid == pid ? thread : NULL;
}

static bool is_called(const struct thread *thread, const char *comm)
{
	return streq(thread && thread->comm ? thread->comm->str : "", comm);
}

void gap_advance(struct target *target, uint64_t time)
{
	target->gap.reached = time;
	list_for_each(struct later_name, name, &target->gap.names, in_gap) {
		const struct thread *thread = gap_thread(target, name->pid, name->tid);

		if (name->time > time)
			break;
		if (thread && !is_called(thread, name->comm))
			cgroup_tracker_announce_task(
				target, (struct task_record){ TASK_RENAME, name->time, name->pid,
							      name->tid, .comm = name->comm });
		list_remove(&name->in_gap);
		free(name);
	}
}

/* Unless it has been checked since @since. Returns false if it finds the thread gone. */
static bool gap_check_thread(struct target *target, uint32_t pid, uint32_t tid, uint64_t since)
{
	struct thread *thread = gap_thread(target, pid, tid);
	struct later_name name = { .pid = pid, .tid = tid };
	bool alive;

	if (thread && thread->checked >= since)
		return true;
	name.time = now_ns();
	alive = procfs_comm(pid, tid, name.comm) == 0;
	if (!is_called(thread, name.comm) && alive) {
		struct later_name *later = malloc(sizeof(*later));

		*later = name;
		list_append(&target->gap.names, &later->in_gap);
	}

	if (!thread) {
		cgroup_tracker_announce_task(target,
					     (struct task_record){ TASK_PRESENT, 0, pid, tid });
		if (!alive)
			cgroup_tracker_announce_task(
				target, (struct task_record){ TASK_EXIT, 0, pid, tid });
	} else if (thread->comm && !is_called(thread, name.comm)) {
		cgroup_tracker_announce_task(target,
					     (struct task_record){ TASK_RENAME, target->gap.reached,
								   pid, tid, .comm = "" });
	}
	thread = gap_thread(target, pid, tid);
	if (thread)
		thread->checked = name.time;
	return alive;
}

static void gap_check_mappings(struct target *target, uint32_t pid, uint32_t tid, uint64_t since)
{
	struct process *process = tasks_process(target->tasks, pid);

	if (!process)
		return;
	/* A hole is filled only once the merge has passed the read that made it. */
	if (process->checked >= since &&
	    (!process->has_holes || process->checked >= target->gap.reached)) {
		target->tracking.incomplete |= process->has_holes;
		return;
	}
	process->checked = now_ns();
	process->has_holes = false;
	maps_reader_compare(&target->maps, pid, procfs_is_kernel_thread(pid, tid) ? 0 : tid);
}

void gap_read_thread(struct target *target, uint32_t pid, uint32_t tid)
{
	gap_check_thread(target, pid, tid, target->gap.until);
}

void gap_read_mappings(struct target *target, uint32_t pid, uint32_t tid)
{
	gap_check_mappings(target, pid, tid, target->gap.until);
}

bool gap_holds(struct target *target, const struct ring_reader *reader, uint64_t time)
{
	const uint64_t since = MIN(time, target->gap.until);
	struct task_ids ids = reader->ops->peek ? reader->ops->peek(reader) : (struct task_ids){};

	gap_advance(target, time);
	ids.tid = ids.tid > 0 ? ids.tid : ids.pid;
	if (ids.pid <= 0 || !owner_check_admits(target, ids.pid, ids.tid))
		return false;
	if (!gap_check_thread(target, ids.pid, ids.tid, since))
		ids.tid = ids.pid;
	gap_check_mappings(target, ids.pid, ids.tid, since);
	return maps_reader_awaits(&target->maps, ids.pid);
}

/* The merge has checked the parent of a fork. An exec leaves nothing of what was before. */
void gap_observe(struct target *target, const struct task_record *task)
{
	struct thread *thread = gap_thread(target, task->pid, task->tid);

	if (!thread || task->change == TASK_EXIT)
		return;
	thread->checked = thread->comm ? task->time : 0;
	if (task->change == TASK_EXEC) {
		thread->process->checked = task->time;
	} else if (task->change == TASK_FORK && task->pid != task->ppid) {
		const struct process *parent = tasks_process(target->tasks, task->ppid);

		thread->process->checked = parent && !parent->has_holes ? task->time : 0;
	}
}
