/* SPDX-License-Identifier: MIT */
/*
 * Records are read some time after they were written, when a task may have moved or be gone. So
 * /proc alone cannot say where it was, and a thread's cgroup is known in one of two ways.
 *
 * By the log. A thread begins where its creator is, unless the log has its birth, and stays there
 * until the log has a move. Where a thread is that has no such past is found by looking ahead: it
 * is where it exits, or where /proc has it now, unless the log has a move before that.
 *
 * By samples, where the tracepoints cannot be had. Each sample has the id of its cgroup, which
 * corrects the table before the sample is passed on. A thread may have moved since its last
 * sample, so its other records have no cgroup.
 *
 * Where neither tells, the cgroup is unknown.
 */
#include "target/cgroup_tracker.h"

#include "access/namespace.h"
#include "target/cgroup_log.h"

/* A fork's record is written after its cgroup is fixed. A move of the parent can come between. */
#define FORK_TIME (100 * NS_PER_MS)
#define FORGET_PART 128 /* slots */
#define FORGET_LEAST 16 /* parts in each turn, even if the rest of it takes all the time */
#define THREADS_TO_FORGET 2048 /* more, and a move of their process makes all cgroups unknown */
#define THREADS_AT_A_MOVE 32 /* that are looked up at once; the others at their next sample */

int cgroup_tracker_open_step(struct target *target, struct cgroup_log *log, const struct host *host)
{
	struct cgroup_tracker *tracker = &target->cgroups;
	int r;

	if (tracker->is_open)
		return 0;
	if (!tracker->log)
		log->users++;
	tracker->log = log;
	r = cgroup_log_open_step(log, host);
	if (r > 0)
		return r;

	tracker->is_open = true;
	if (r == 0) {
		tracker->method = CGROUPS_BY_LOG;
		cgroup_log_update(log);
		tracker->position = log->end;
	}
	cgroup_tracker_update(target);
	return 0;
}

void cgroup_tracker_done(struct target *target)
{
	if (target->cgroups.log)
		cgroup_log_unref(target->cgroups.log);
	table_done(&target->cgroups.asked);
	text_unref(target->cgroups.left);
}

static const char *cgroup_of(const struct thread *thread)
{
	return thread && thread->cgroup ? thread->cgroup->path->str : "";
}

static void cgroup_tracker_set(struct target *target, const struct thread *thread, const char *path,
			       uint64_t time)
{
	struct record record = {
		.type = RECORD_TASK,
		.task = { .change = TASK_RENAME,
			  .time = time,
			  .pid = thread->process->pid,
			  .tid = thread->tid,
			  .cgroup = path },
	};

	if (!streq(cgroup_of(thread), path))
		target_announce(target, &record);
}

/* Takes @least parts, and more while there is time. The idle tasks, of id 0, never move. */
static void cgroup_tracker_forget_some(struct target *target, int least)
{
	struct cgroup_tracker *tracker = &target->cgroups;
	struct table part;

	while (tracker->forgets && (least-- > 0 || job_has_time())) {
		tracker->forgets = table_next_part(&target->tasks->threads, &tracker->forgotten,
						   FORGET_PART, &part);
		if (!tracker->forgets)
			break;
		table_for_each(slot, &part)
			if (slot->key)
				cgroup_tracker_set(target, slot->value, "", 0);
	}
}

/* Makes every cgroup unknown. Until that is done, no record gets one and no move is applied. */
static void cgroup_tracker_forget(struct target *target)
{
	target->cgroups.forgets = true;
	target->cgroups.forgotten = (struct table_cursor){ 0 };
	target->cgroups.due = 0;
	cgroup_tracker_forget_some(target, FORGET_LEAST);
}

/* Exits change nothing, so they are passed over. */
static void cgroup_tracker_set_due(struct cgroup_tracker *tracker)
{
	const struct cgroup_log *log = tracker->log;

	tracker->scanned = MAX(tracker->scanned, MAX(tracker->position, log->whole_from));
	while (tracker->scanned < log->end &&
	       cgroup_log_at(log, tracker->scanned)->event.kind == CGROUP_EXIT)
		tracker->scanned++;
	if (tracker->forgets)
		tracker->due = 0;
	else if (tracker->position < log->whole_from)
		tracker->due = tracker->in_gap ? log->whole_since : 0;
	else
		tracker->due = tracker->scanned < log->end
				       ? cgroup_log_at(log, tracker->scanned)->event.time
				       : UINT64_MAX;
}

static bool samples_have_ids(const struct target *target)
{
	list_for_each(struct input, input, &target->inputs, in_target)
		if (!input->is_tracker && !cgroup_ids_are_planned(input->sampler->plan))
			return false;
	return cgroup_events_find(target->cgroups.log->host, NULL) < 0 &&
	       cgroup_paths_trust_perf(&target->cgroups.log->paths);
}

void cgroup_tracker_update(struct target *target)
{
	struct cgroup_tracker *tracker = &target->cgroups;
	const enum cgroup_method before = tracker->method;

	if (!tracker->is_open)
		return;
	table_done(&tracker->asked);
	cgroup_tracker_forget_some(target, FORGET_LEAST);
	if (tracker->method == CGROUPS_BY_LOG) {
		cgroup_log_update(tracker->log);
		cgroup_tracker_set_due(tracker);
		return;
	}
	tracker->method = samples_have_ids(target) ? CGROUPS_BY_SAMPLES : CGROUPS_UNKNOWN;
	if (before != tracker->method && tracker->method == CGROUPS_UNKNOWN)
		cgroup_tracker_forget(target);
}

/* What the log alone says of where a thread is, at the tracker's position; NULL if nothing. */
static const char *cgroup_tracker_look_ahead(struct cgroup_tracker *tracker, uint32_t pid,
					     uint32_t tid)
{
	struct cgroup_log *log = tracker->log;
	const uint64_t own =
		cgroup_log_find(log, tid, tracker->position, BIT(CGROUP_MOVE) | BIT(CGROUP_EXIT));
	const uint64_t all = cgroup_log_find(log, pid, tracker->position, BIT(CGROUP_MOVE));
	const struct cgroup_event *event = own ? &cgroup_log_at(log, own)->event : NULL;

	if (tracker->position < log->whole_from || (all && (!own || all < own)) ||
	    (event && event->kind == CGROUP_MOVE))
		return "";
	if (!event || !cgroup_paths_trust_perf(&log->paths))
		return NULL;
	return cgroup_paths_find(&log->paths, event->id, event->time, tid);
}

static const char *cgroup_tracker_look_up(struct cgroup_tracker *tracker, uint32_t pid,
					  uint32_t tid)
{
	struct cgroup_paths *paths = &tracker->log->paths;
	CLEANUP(freep) char *now = NULL;
	const char *path;

	if (!tid)
		return namespace_sees_all_pids() ? "/" : "";
	if (tracker->method != CGROUPS_BY_LOG)
		return cgroup_paths_read(paths, tid);
	path = cgroup_tracker_look_ahead(tracker, pid, tid);
	if (path)
		return path;

	/* In this order, so that the log has every finished move that /proc shows. */
	now = strdup(cgroup_paths_read(paths, tid));
	cgroup_log_update(tracker->log);
	cgroup_tracker_set_due(tracker);
	path = cgroup_tracker_look_ahead(tracker, pid, tid);
	if (path)
		return path;
	paths->text.len = 0;
	buf_puts(&paths->text, now);
	return buf_string(&paths->text);
}

static void cgroup_tracker_renew(struct target *target, const struct thread *thread, uint64_t time)
{
	cgroup_tracker_set(
		target, thread,
		cgroup_tracker_look_up(&target->cgroups, thread->process->pid, thread->tid), time);
}

/* The kernel names only the leader of a process that moves, just as if that thread moved alone. */
static void cgroup_tracker_apply(struct target *target, const struct cgroup_event *event)
{
	const struct process *process = tasks_process(target->tasks, event->tid);
	const struct thread *moved = tasks_thread(target->tasks, event->tid);
	struct cgroup_paths *paths = &target->cgroups.log->paths;
	size_t n = 0;

	if (moved && event->kind == CGROUP_MOVE) {
		text_unref(target->cgroups.left);
		target->cgroups.left = moved->cgroup ? text_ref(moved->cgroup->path) : NULL;
		target->cgroups.left_pid = moved->process->pid;
		target->cgroups.left_time = event->time;
	}
	if (moved && !moved->exited && event->kind == CGROUP_MOVE)
		cgroup_tracker_set(target, moved,
				   cgroup_paths_find(paths, event->id, event->time, event->tid),
				   event->time);
	if (moved && !moved->exited && event->kind == CGROUP_BIRTH)
		cgroup_tracker_renew(target, moved, event->time);
	if (!process || event->kind != CGROUP_MOVE)
		return;
	if (process->alive > THREADS_TO_FORGET) {
		cgroup_tracker_forget(target);
		return;
	}
	list_for_each(struct thread, thread, &process->threads, in_process) {
		if (thread == moved || thread->exited)
			continue;
		if (n++ < THREADS_AT_A_MOVE)
			cgroup_tracker_renew(target, thread, event->time);
		else
			cgroup_tracker_set(target, thread, "", event->time);
	}
}

void cgroup_tracker_advance(struct target *target, uint64_t time)
{
	struct cgroup_tracker *tracker = &target->cgroups;
	const struct cgroup_log *log = tracker->log;

	cgroup_tracker_forget_some(target, 0);
	if (tracker->method != CGROUPS_BY_LOG) {
		tracker->due = tracker->forgets ? 0 : UINT64_MAX;
		return;
	}
	while (!tracker->forgets) {
		struct cgroup_event event;

		if (tracker->position < log->whole_from) {
			if (!tracker->in_gap)
				cgroup_tracker_forget(target);
			tracker->in_gap = time < log->whole_since;
			if (tracker->in_gap)
				break;
			tracker->position = log->whole_from;
			table_done(&tracker->asked);
		}
		if (tracker->position == log->end || tracker->forgets)
			break;
		event = cgroup_log_at(log, tracker->position)->event;
		if (event.time > time)
			break;
		tracker->position++;
		if (event.kind != CGROUP_EXIT)
			cgroup_tracker_apply(target, &event);
	}
	cgroup_tracker_set_due(tracker);
}

static const char *cgroup_tracker_of_child(struct target *target, const struct task_record *fork)
{
	struct cgroup_tracker *tracker = &target->cgroups;
	const char *inherited = cgroup_of(tasks_thread(target->tasks, fork->ptid)), *path;
	const struct cgroup_log *log = tracker->log;
	uint64_t first;

	first = cgroup_log_find(log, fork->tid, tracker->position, UINT64_MAX);
	if (!*inherited || (first && cgroup_log_at(log, first)->event.kind == CGROUP_BIRTH))
		return cgroup_tracker_look_up(tracker, fork->pid, fork->tid);
	if (!tracker->left || tracker->left_pid != fork->ppid ||
	    fork->time > tracker->left_time + FORK_TIME)
		return inherited;
	path = cgroup_tracker_look_up(tracker, fork->pid, fork->tid);
	return streq(path, tracker->left->str) ? path : inherited;
}

static void cgroup_tracker_fill(struct target *target, struct task_record *task)
{
	const struct thread *known;

	if (target->cgroups.forgets)
		task->cgroup = "";
	if (task->cgroup || target->cgroups.method == CGROUPS_UNKNOWN)
		return;
	if (target->cgroups.method == CGROUPS_BY_SAMPLES && task->change != TASK_PRESENT) {
		task->cgroup = "";
		return;
	}
	if (task->time)
		cgroup_tracker_advance(target, task->time);

	known = tasks_thread(target->tasks, task->tid);
	if (target->cgroups.forgets)
		task->cgroup = "";
	else if (task->change == TASK_FORK)
		task->cgroup = cgroup_tracker_of_child(target, task);
	else if (task->change != TASK_EXIT &&
		 (!known || !known->cgroup || known->process->pid != task->pid ||
		  (known->exited && task->change == TASK_PRESENT)))
		task->cgroup = cgroup_tracker_look_up(&target->cgroups, task->pid, task->tid);
}

void cgroup_tracker_announce(struct target *target, struct record *record)
{
	if (record->type == RECORD_TASK)
		cgroup_tracker_fill(target, &record->task);
	target_announce(target, record);
}

/* What cannot be found is looked for once in a drain, not for every sample. */
static bool cgroup_tracker_may_ask(struct cgroup_tracker *tracker, uint64_t key)
{
	return !table_get(&tracker->asked, key) && table_put(&tracker->asked, key, tracker) >= 0;
}

static void cgroup_tracker_take_id(struct target *target, const struct thread *thread, uint64_t id,
				   uint64_t time)
{
	struct cgroup_paths *paths = &target->cgroups.log->paths;
	const char *path = cgroup_paths_get(paths, id);

	if (!*path && cgroup_tracker_may_ask(&target->cgroups, id << 32 | thread->tid))
		path = cgroup_paths_find(paths, id, time, thread->tid);
	cgroup_tracker_set(target, thread, path, time);
	if (thread->cgroup)
		thread->cgroup->id = id;
}

void cgroup_tracker_correct(const struct input *input, struct sample *sample)
{
	struct target *target = input->target;
	struct cgroup_tracker *tracker = &target->cgroups;
	const struct thread *thread =
		sample->has & HAS(TID) ? tasks_thread(target->tasks, (uint32_t)sample->tid) : NULL;

	if (thread && tracker->method == CGROUPS_BY_SAMPLES)
		cgroup_tracker_take_id(target, thread, sample->cgroup_id, input->time);
	cgroup_tracker_advance(target, input->time);
	if (thread && thread->tid && tracker->forgets)
		cgroup_tracker_set(target, thread, "", input->time);
	else if (thread && !thread->cgroup && tracker->method == CGROUPS_BY_LOG &&
		 cgroup_tracker_may_ask(tracker, thread->tid))
		cgroup_tracker_renew(target, thread, input->time);
	sample->has &= ~FIELDS_CGROUP;
	tasks_name(target->tasks, sample);
}
