/* SPDX-License-Identifier: MIT */
/*
 * Attaching goes in passes: drain to learn of new tasks, list those that lack the events, and open
 * on each. It ends after two passes that find none. coverage.c has the rule for who lacks them.
 */
#include "target/attach.h"

#include "access/ptrace_access.h"
#include "target/merge.h"
#include "target/owner_check.h"
#include "target/procfs.h"
#include "target/task_tracker.h"

/* Doubt is handed down only so many times, or a chain of threads could be chased for ever. */
#define DOUBT_DEPTH 3
/* How long to wait for the forks of doubted threads: at the start, and at a reprogram. */
#define SETTLE_FIRST (20 * NS_PER_MS)
#define SETTLE_LATER (5 * NS_PER_MS)
/* It gives up only after that many passes that found tasks, and that long after the first. */
#define PASSES_MAX 8
#define ATTACH_TIME (500 * NS_PER_MS)

struct attach {
	struct id_list ids; /* the tasks of this pass */
	size_t next;
	struct table_cursor cursor; /* while they are listed */
	uint32_t pid; /* of the thread that is opened on in several steps, or 0 */
	struct id_list doubted; /* threads that were busy when they were opened on */
	uint64_t drain_to; /* 0 before the drain of this pass */
	bool relisted, listed, found;
	unsigned int passes; /* that found tasks */
	unsigned int quiet; /* passes in a row that found none */
	uint64_t began; /* when the first pass was over */
	uint64_t settle;
	uint64_t serial; /* of the newest process that attach_process() has had */
};

static void attach_tell_late(struct input *input, uint32_t tid, const struct covered_thread *thread)
{
	const uint64_t now = now_ns();
	struct record record = {
		.type = RECORD_STATE,
		.state = { CONDITION_UNSAMPLED, .tid = tid, .time = now,
			   .duration = now - thread->born,
			   .reason = "the thread was born while the events were being opened" },
	};

	/* A sample proves that it had inherited. */
	if (input->sampler->coverage->attached && !input->is_tracker && !thread->n_claims &&
	    thread->born)
		input->sink.put(&input->sink, &record);
}

static int attach_thread(struct input *input, uint32_t tid, struct error *err)
{
	struct target *target = input->target;
	struct sampler *sampler = input->sampler;
	const struct thread *known = tasks_thread(target->tasks, tid);
	struct thread_facts facts = { 0 };
	struct covered_thread *thread;
	uint32_t pid;
	int r;

	/* Once begun, it is finished whatever became of the thread, so that its owner is checked.
	 */
	if (!input->attach->pid && (!known || known->exited))
		return 0;
	thread = coverage_get(input->sampler->coverage, tid);
	if (!thread)
		return error_oom(err);
	if (thread->covered && !input->attach->pid)
		return 0;

	pid = input->attach->pid ?: known->process->pid;
	input->attach->found = true;
	/* It was gone in the last pass, and the drain since has brought no exit record. */
	if (thread->exited && !input->attach->pid) {
		task_tracker_remove(target, tid);
		return 0;
	}

	r = sampler->ops->attach_thread(sampler, tid, err);
	input->attach->pid = r > 0 ? pid : 0;
	if (r > 0)
		return r;
	attach_tell_late(input, tid, thread);
	thread->exited = false;
	if (r == -ESRCH)
		coverage_exit(input->sampler->coverage, tid);
	if (r < 0)
		return r == -ESRCH ? 0 : r;
	thread->opened = now_ns();

	/* The kernel has checked only the daemon's rights, and a tid can be reused. */
	r = ptrace_access_check(target->owner_check.on ? &target->owner_check.owner : NULL, pid,
				tid, &facts, err);
	if (r == -EACCES && !list_empty(&target->listeners)) {
		sampler->ops->detach_thread(sampler);
		coverage_exit(input->sampler->coverage, tid);
		owner_check_detach(target, pid, err->message);
		return 0;
	}
	if (r < 0 && r != -ESRCH)
		return r;

	thread->pid = pid;
	thread->covered = true;
	thread->doubted = (facts.busy || r == -ESRCH) && thread->depth < DOUBT_DEPTH;
	return thread->doubted && id_list_add(&input->attach->doubted, tid) < 0 ? error_oom(err)
										: 0;
}

static int attach_process(struct input *input, uint32_t pid, struct error *err)
{
	int r = input->sampler->ops->attach_process(input->sampler, pid, err);

	/* Children that are born from now on are the source's own business. */
	input->attach->found = input->attach->passes < PASSES_MAX - 1;
	return r == -ESRCH ? 0 : r;
}

static int attach_next(struct input *input, struct error *err)
{
	struct attach *attach = input->attach;
	const uint32_t id = attach->ids.ids[attach->next];
	const int r = (input->sampler->coverage ? attach_thread : attach_process)(input, id, err);

	attach->next += r == 0;
	return r ?: STEP_MORE;
}

static int attach_list_threads(struct input *input)
{
	struct attach *attach = input->attach;
	struct table part;

	if (!attach->cursor.next)
		input->sampler->coverage->behind = false;
	if (!table_next_part(&input->target->tasks->threads, &attach->cursor, TABLE_PART, &part))
		return 0;
	table_for_each(slot, &part) {
		const struct covered_thread *known =
			table_get(&input->sampler->coverage->threads, slot->key);

		if (!((struct thread *)slot->value)->exited && !(known && known->covered) &&
		    id_list_add(&attach->ids, (uint32_t)slot->key) < 0)
			return -ENOMEM;
	}
	return STEP_MORE;
}

static int attach_list_processes(struct input *input)
{
	struct attach *attach = input->attach;
	const uint64_t known = attach->serial;

	table_for_each(slot, &input->target->tasks->processes) {
		const struct process *process = slot->value;

		if (process->serial <= known || !process->alive || (int32_t)process->pid <= 0)
			continue;
		attach->serial = MAX(attach->serial, process->serial);
		if (id_list_add(&attach->ids, process->pid) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int attach_begin_pass(struct input *input, struct error *err)
{
	struct attach *attach = input->attach;
	int r;

	/* No record tells of the children of a thread that lacks the tracker, so ask /proc. */
	if (input->is_tracker && !attach->relisted &&
	    task_tracker_list_known(input->target, &input->target->tracking.unlisted) < 0)
		return error_oom(err);
	attach->relisted = true;
	if (input->is_tracker && (r = task_tracker_list_step(input->target, err)))
		return r;
	attach->drain_to = attach->drain_to ?: now_ns();
	r = merge_step(input->target, attach->drain_to);
	if (r)
		return r;

	r = input->sampler->coverage ? attach_list_threads(input) : attach_list_processes(input);
	attach->listed = r == 0;
	return r < 0 ? error_oom(err) : STEP_MORE;
}

/* Whether any thread may still be in a fork that began before we opened on it. */
static bool attach_has_doubts(struct input *input)
{
	struct id_list *doubted = &input->attach->doubted;

	/* One that is seen to sleep has finished that fork. */
	for (; doubted->n && job_has_time(); doubted->n--) {
		const uint32_t tid = doubted->ids[doubted->n - 1];
		const struct covered_thread *thread =
			table_get(&input->sampler->coverage->threads, tid);
		struct thread_facts facts;

		if (thread && thread->doubted &&
		    ptrace_access_check(NULL, thread->pid, tid, &facts, NULL) == 0 && facts.busy)
			break;
	}
	return doubted->n;
}

static int attach_end_pass(struct input *input, struct error *err)
{
	struct attach *attach = input->attach;
	const uint64_t now = now_ns();
	const bool found = attach->found;

	attach->began = attach->began ?: now;
	attach->quiet = found ? 0 : attach->quiet + 1;
	if (found && ++attach->passes >= PASSES_MAX && now - attach->began > ATTACH_TIME)
		return error_set(err, -EAGAIN, REASON_FAILED,
				 "the target's threads come and go too fast to attach to; "
				 "try again, or start it under `dsctl record`");

	id_list_done(&attach->ids);
	attach->next = attach->drain_to = 0;
	attach->relisted = attach->listed = attach->found = false;
	if (now - attach->began < attach->settle && attach_has_doubts(input)) {
		attach->quiet = 0;
		return STEP_WAIT;
	}
	return attach->quiet < 2 ? STEP_MORE : 0;
}

static uint64_t attach_settle_time(const struct input *input)
{
	const struct target *target = input->target;

	if (!input->sampler->coverage || input->sampler->coverage->attached)
		return 0;
	if (list_empty(&target->listeners))
		return target->tracking.on_exec ? 0 : SETTLE_FIRST;
	return now_ns() - target->tracking.forked < NS_PER_S ? SETTLE_LATER : 0;
}

void attach_done(struct input *input)
{
	if (input->attach) {
		id_list_done(&input->attach->ids);
		id_list_done(&input->attach->doubted);
	}
	free(STEAL(input->attach));
}

int attach_step(struct input *input, struct error *err)
{
	const struct target *target = input->target;
	struct attach *attach = input->attach;
	int r;

	if (!attach) {
		attach = input->attach = calloc(1, sizeof(*attach));
		attach->settle = attach_settle_time(input);
	}

	if (!attach->listed)
		r = attach_begin_pass(input, err);
	else if (attach->next == attach->ids.n)
		r = attach_end_pass(input, err);
	else
		r = attach_next(input, err);
	if (r > 0)
		return r;

	attach_done(input);
	if (!input->sampler->coverage)
		return r;
	/* A process that is held before its exec is not forking. */
	if (list_empty(&target->listeners) && target->tracking.on_exec) {
		table_for_each(slot, &input->sampler->coverage->threads)
			((struct covered_thread *)slot->value)->doubted = false;
	}
	input->sampler->coverage->attached = true;
	return r;
}
