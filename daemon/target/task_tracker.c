/* SPDX-License-Identifier: MIT */
#include "target/task_tracker.h"

#include <signal.h>

#include "access/namespace.h"
#include "access/ptrace_access.h"
#include "target/cgroup_tracker.h"
#include "target/gap.h"
#include "target/owner_check.h"
#include "target/procfs.h"

#define REREAD_INTERVAL NS_PER_S
#define SWEEP_PART 128 /* slots */
#define ADD_STEPS 2 /* of a few dozen threads; the others of a process are read later */

void task_tracker_remove(struct target *target, uint32_t tid)
{
	const struct thread *thread = tasks_thread(target->tasks, tid);

	if (thread && !thread->exited)
		cgroup_tracker_announce_task(
			target, (struct task_record){ TASK_EXIT, 0, thread->process->pid, tid });
}

static int task_tracker_read_thread(struct target *target, struct thread_scan *scan, uint32_t tid,
				    bool refresh)
{
	const struct thread *known = tasks_thread(target->tasks, tid);
	char comm[PROCFS_COMM_MAX];

	known = known && known->process->pid == scan->pid ? known : NULL;
	if (known && known->exited)
		return 0;
	if (gap_is_open(target)) {
		gap_read_thread(target, scan->pid, tid);
	} else if (!known || !known->comm || refresh) {
		if (procfs_comm(scan->pid, tid, comm) < 0)
			return 0;
		if (!known || !known->comm || !streq(known->comm->str, comm))
			cgroup_tracker_announce_task(target, (struct task_record){ TASK_PRESENT, 0,
										   scan->pid, tid,
										   .comm = comm });
	}
	scan->live = scan->live ?: tid;
	return tasks_thread(target->tasks, tid) ? 0 : -ENOMEM;
}

/* Adds the next few threads of @pid. A process that is gone has none. */
static int task_tracker_scan_step(struct target *target, struct thread_scan *scan, uint32_t pid,
				  bool refresh)
{
	CLEANUP(id_list_done) struct id_list tids = { 0 };
	int r = 0;

	if (scan->pid != pid) {
		thread_scan_done(scan);
		r = procfs_open_threads(pid);
		*scan = (struct thread_scan){ r < 0 ? 0 : pid, r };
	}
	r = r < 0 ? r : procfs_more_ids(scan->folder, &tids);
	for (size_t i = 0; r > 0 && i < tids.n; i++)
		r = task_tracker_read_thread(target, scan, tids.ids[i], refresh) ?: STEP_MORE;
	if (r > 0)
		return STEP_MORE;
	thread_scan_done(scan);
	return r == -ENOENT || r == -ESRCH ? 0 : r;
}

/* Announces a record from the kernel or from /proc, as far as the quota allows. */
static void task_tracker_put(struct target *target, struct record *record)
{
	if (record->type != RECORD_MAP ||
	    table_quota_admit(&target->quota, target->tasks, &record->map, &target->maps.sink))
		cgroup_tracker_announce(target, record);
}

static void task_tracker_put_read(struct sink *sink, struct record *record)
{
	struct target *target = container_of(sink, struct target, maps.sink);

	target->tracking.incomplete |=
		gap_is_open(target) && record->type == RECORD_MAP && map_is_unmapping(&record->map);
	task_tracker_put(target, record);
}

static void task_tracker_put_recorded(struct target *target, struct record *record)
{
	task_tracker_put(target, record);
	maps_reader_observe(&target->maps, record);
	if (gap_is_open(target) && record->type == RECORD_TASK)
		gap_observe(target, &record->task);
}

static bool task_tracker_admits_read(struct maps_reader *reader, uint32_t pid, uint32_t tid)
{
	struct target *target = container_of(reader, struct target, maps);

	target->pass++;
	return owner_check_admits(target, pid, tid);
}

static void task_tracker_put_remap(struct sink *sink, struct record *record)
{
	task_tracker_take(container_of(sink, struct target, tracking.remaps.sink), record);
}

void task_tracker_init(struct target *target)
{
	target->tracking.remaps.sink.put = task_tracker_put_remap;
	target->maps = (struct maps_reader){ { task_tracker_put_read },
					     task_tracker_admits_read,
					     target->tasks };
	maps_reader_init(&target->maps);
}

static void task_tracker_read_mappings(struct target *target, uint32_t pid, uint32_t tid)
{
	if (tid && gap_is_open(target))
		gap_read_mappings(target, pid, tid);
	else if (tid && tasks_process(target->tasks, pid) && !procfs_is_kernel_thread(pid, tid))
		maps_reader_start(&target->maps, pid, tid);
}

/* Returns whether it has more to read of @pid. */
static bool task_tracker_read(struct target *target, struct thread_scan *scan, uint32_t pid)
{
	if (!owner_check_admits(target, pid, pid)) {
		thread_scan_done(scan);
		return false;
	}
	if (task_tracker_scan_step(target, scan, pid, true) > 0)
		return true;
	task_tracker_read_mappings(target, pid, scan->live);
	return false;
}

void task_tracker_add(struct target *target, uint32_t pid)
{
	struct thread_scan scan = { 0 };

	if (tasks_process(target->tasks, pid))
		return;
	if (!pid) {
		cgroup_tracker_announce_task(
			target, (struct task_record){ TASK_PRESENT, 0, 0, 0,
						      .comm = namespace_sees_all_pids() ? "swapper"
											: NULL });
		return;
	}

	for (int steps = 1; task_tracker_read(target, &scan, pid); steps++)
		if (steps == ADD_STEPS) {
			task_tracker_read_mappings(target, pid, scan.live);
			thread_scan_done(&scan);
			target->tracking.incomplete = true;
			break;
		}
	/* It is gone. Note it as exited, or each of its other records would read /proc again. */
	if (!tasks_process(target->tasks, pid) && owner_check_admits(target, pid, pid)) {
		cgroup_tracker_announce_task(target,
					     (struct task_record){ TASK_PRESENT, 0, pid, pid });
		task_tracker_remove(target, pid);
	}
}

int task_tracker_add_target(struct target *target, uint32_t pid, struct error *err)
{
	const struct peer *owner = target->owner_check.on ? &target->owner_check.owner : NULL;
	struct thread_facts facts;
	int r = ptrace_access_check(owner, pid, pid, &facts, err);

	/* A process lives on after its first thread. */
	if (r == -ESRCH)
		r = owner_check_any_thread(owner, pid, &facts, err);
	if (r < 0)
		return r;
	if (facts.pid != pid)
		return error_set(
			err, -EINVAL, REASON_INVALID,
			"%u is a thread of process %u; sample that, with --where 'tid == %u'", pid,
			facts.pid, pid);

	return id_list_add(&target->tracking.unlisted, pid) < 0 ? error_oom(err) : 0;
}

int task_tracker_list_known(const struct target *target, struct id_list *pids)
{
	table_for_each(slot, &target->tasks->processes)
		if (slot->key && ((const struct process *)slot->value)->alive &&
		    id_list_add(pids, (uint32_t)slot->key) < 0)
			return -ENOMEM;
	return 0;
}

int task_tracker_list_step(struct target *target, struct error *err)
{
	struct id_list *pids = &target->tracking.unlisted;
	const uint32_t pid = pids->n ? pids->ids[pids->n - 1] : 0;
	int r = 0;

	if (!pid)
		return 0;
	/* Once there is a tracker, a drain since the last step may have seen the last of it. */
	if (tasks_process(target->tasks, pid) || !(target->tracker ?: target->next_tracker))
		r = task_tracker_scan_step(target, &target->tracking.listing, pid, false);
	if (r < 0)
		return error_set(err, r, REASON_FAILED, "cannot list the threads of %u: %s", pid,
				 strerror(-r));
	if (r == 0) {
		thread_scan_done(&target->tracking.listing);
		pids->n--;
	}
	return STEP_MORE;
}

/* What does not get into the queue is read when a record needs it. */
void task_tracker_queue(struct target *target, bool refresh)
{
	if (target->kind != TARGET_WIDE)
		task_tracker_list_known(target, &target->tracking.queue);
	target->tracking.work = target->kind == TARGET_WIDE ? TRACKER_LISTS : TRACKER_READS;
	target->tracking.refresh = refresh;
}

static void task_tracker_list_some(struct task_tracker *tracking)
{
	struct id_list *pids = &tracking->queue;

	if (procfs_processes(&tracking->proc, pids) > 0)
		return;
	/* At a start, parents come first, so that their children can share their tables. */
	for (size_t i = 0; !tracking->refresh && i < pids->n / 2; i++)
		SWAP(pids->ids[i], pids->ids[pids->n - 1 - i]);
	tracking->work = TRACKER_READS;
}

/* From the end: after a loss, the youngest processes are the likeliest to be gone soon. */
static void task_tracker_read_some(struct target *target)
{
	struct task_tracker *tracking = &target->tracking;
	const uint32_t pid = tracking->queue.n ? tracking->queue.ids[tracking->queue.n - 1] : 0;
	const bool wanted = tracking->reading.pid == pid || tracking->refresh ||
			    !tasks_process(target->tasks, pid);

	if (pid) {
		tracking->queue.n -= !wanted || !task_tracker_read(target, &tracking->reading, pid);
		return;
	}
	id_list_done(&tracking->queue);
	tracking->work = tracking->lossy ? TRACKER_SWEEPS : TRACKER_IDLE;
}

/* It lists first, as an exit changes the table. */
static void task_tracker_sweep_some(struct target *target)
{
	CLEANUP(id_list_done) struct id_list gone = { 0 };
	struct table part = { 0 };

	if (!table_next_part(&target->tasks->threads, &target->tracking.swept, SWEEP_PART, &part))
		target->tracking.work = TRACKER_IDLE;
	table_for_each(slot, &part) {
		const struct thread *thread = slot->value;

		if (!thread->exited &&
		    tgkill((pid_t)thread->process->pid, (pid_t)thread->tid, 0) < 0 &&
		    errno == ESRCH)
			id_list_add(&gone, thread->tid);
	}
	for (size_t i = 0; i < gone.n; i++)
		task_tracker_remove(target, gone.ids[i]);
}

static void task_tracker_tell_loss(struct target *target)
{
	static const char lost[] = REASON_MAPS_LOST ", so names around this time may be missing";
	const uint64_t now = now_ns();

	if (now - target->tracking.told < REREAD_INTERVAL)
		return;
	target->tracking.told = now;
	target_announce(target,
			&(struct record){ RECORD_STATE, .state = { CONDITION_NOTICE, true,
								   .time = now, .reason = lost } });
}

void task_tracker_work(struct target *target, uint64_t ns)
{
	struct task_tracker *tracking = &target->tracking;
	const bool due = tracking->stale || tracking->incomplete;
	uint64_t now = now_ns();

	if (!due && !tracking->work && !target->maps.reads.count && !target->unfinished)
		gap_close(target);
	if (due && !tracking->work && now - tracking->reread >= REREAD_INTERVAL) {
		if (tracking->stale)
			task_tracker_tell_loss(target);
		tracking->stale = tracking->incomplete = false;
		tracking->reread = now;
		if (target->kind != TARGET_REPLAY)
			task_tracker_queue(target, true);
	}

	if (target->ready)
		maps_reader_check(&target->maps);

	while (tracking->work && now_ns() - now < ns) {
		if (tracking->work == TRACKER_LISTS)
			task_tracker_list_some(tracking);
		else if (tracking->work == TRACKER_READS)
			task_tracker_read_some(target);
		else
			task_tracker_sweep_some(target);
	}
}

/*
 * At the exec of a setuid or unreadable program the kernel detaches our events and writes an exit
 * record, after the new name and before the first mapping.
 */
static bool task_tracker_sees_detach(struct target *target, const struct record *record)
{
	struct table *execing = &target->tracking.execing;

	if (record->type == RECORD_MAP)
		table_remove(execing, record->map.pid);
	else if (record->task.change == TASK_EXEC)
		table_put(execing, record->task.pid, target);
	else if (record->task.change == TASK_EXIT)
		return table_remove(execing, record->task.tid);
	return false;
}

static void task_tracker_take_per_task(struct target *target, struct record *record)
{
	const struct task_record *task = &record->task;
	bool is_task = record->type == RECORD_TASK;
	uint32_t pid = is_task ? task->pid : record->map.pid;
	bool detached = task_tracker_sees_detach(target, record);

	if (is_task && task->change == TASK_EXEC && !target->tracking.exec_time)
		target->tracking.exec_time = task->time;
	if (is_task && task->change == TASK_FORK) {
		target->tracking.forked = task->time;
		if (task->pid != task->ppid && owner_check_admits(target, task->ppid, task->ptid))
			task_tracker_add(target, task->ppid);
		if (task->pid != task->ppid)
			owner_check_fork(target, task->ppid, task->pid);
	}

	if (!owner_check_admits(target, pid, is_task ? task->tid : pid))
		return;
	if (detached) {
		owner_check_detach(
			target, pid,
			"it ran a setuid, privileged or unreadable program, where the kernel "
			"ends sampling");
		return;
	}
	if (!is_task || task->change == TASK_RENAME)
		task_tracker_add(target, pid);
	task_tracker_put_recorded(target, record);
}

void task_tracker_take(struct target *target, struct record *record)
{
	if (record->type == RECORD_SAMPLE)
		remaps_take_sample(&target->tracking.remaps, target->tasks, &record->sample);
	if (record->type == RECORD_LOST)
		target->tracking.stale = target->tracking.lossy = true;
	/* A ring says this where it was full. The count comes later. */
	if (record->type == RECORD_LOST && !record->lost.count && target->ready) {
		task_tracker_tell_loss(target);
		gap_open(target);
	}
	if (record->type != RECORD_TASK && record->type != RECORD_MAP)
		return;

	remaps_observe(&target->tracking.remaps, record);
	if (target->kind == TARGET_TASKS) {
		task_tracker_take_per_task(target, record);
		return;
	}

	/* Tasks outside the daemon's pid namespace all have the pid 0. */
	if (!(record->type == RECORD_MAP ? record->map.pid : record->task.pid))
		return;
	if (record->type == RECORD_MAP)
		task_tracker_add(target, record->map.pid);
	else if (record->task.change == TASK_FORK)
		task_tracker_add(target, record->task.ppid);
	else if (record->task.change == TASK_RENAME)
		task_tracker_add(target, record->task.pid);
	task_tracker_put_recorded(target, record);
}
