/* SPDX-License-Identifier: MIT */
#include "target/poller.h"

#include "source/perf/perf.h"
#include "source/perf/remap_events.h"
#include "target/attach.h"
#include "target/cgroup_tracker.h"
#include "target/hotplug.h"
#include "target/input.h"
#include "target/merge.h"
#include "target/owner_check.h"
#include "target/task_tracker.h"

/* How long a start or a drain waits for /proc. On a whole machine, anybody can make it block. */
#define PROC_SCAN_TIME (10 * NS_PER_S)
#define WIDE_PATIENCE (300 * NS_PER_MS)
#define TASKS_PATIENCE (3 * NS_PER_S)

void poller_done(struct poller *poller)
{
	poller->host.machine = machine_free(poller->host.machine);
	numa_done(&poller->numa);
	cgroup_log_done(&poller->cgroups);
}

int poller_survey(struct poller *poller, struct error *err)
{
	struct machine *machine;
	int r = machine_new_probed(&machine, &poller->probe, err);

	if (poller->wide)
		profilers_drop_hints(&poller->wide->profilers);
	if (r < 0)
		return r;
	machine_free(poller->host.machine);
	poller->host.machine = machine;
	poller->surveyed = now_ns();
	return 0;
}

int poller_refresh(struct poller *poller, struct error *err)
{
	return now_ns() - poller->surveyed < TARGET_TICK ? 0 : poller_survey(poller, err);
}

static int poller_plan_tracker(struct target *target, struct error *err)
{
	static const struct spec no_spec;
	const struct sampler_request request = {
		.spec = &no_spec,
		.machine = target->poller->host.machine,
		.host = &target->poller->host,
		.per_task = target->kind == TARGET_TASKS,
		.remaps = target->tracking.wants_remaps,
		.spare_memory = target->tracking.spare_memory,
		.prompt = target->tracking.prompt,
	};
	int r = input_new(&target->next_tracker, target, &perf_tracker, &request, err);

	if (r < 0)
		return r;
	target->next_tracker->sink.put = merge_put_tracked;
	target->next_tracker->is_tracker = true;
	return 0;
}

/* A tracker that sees remaps takes more descriptors. It must leave most of them for the samples. */
static bool poller_affords_remaps(const struct target *target, struct cost allowance)
{
	const uint64_t tasks = target->kind == TARGET_TASKS ? target->tasks->threads.count : 1;
	const uint64_t cpus = cpuset_count(&target->poller->host.machine->present);

	return tasks * cpus * REMAP_EVENTS <= allowance.descriptors / 4;
}

int poller_list_step(struct target *target, struct error *err)
{
	const int r = task_tracker_list_step(target, err);

	if (r || !target->n_pids)
		return r;
	if (cgroup_tracker_open_step(target, &target->poller->cgroups, &target->poller->host))
		return STEP_MORE;
	target->n_pids--;
	return task_tracker_add_target(target, (uint32_t)*target->pids++, err) ?: STEP_MORE;
}

int poller_open_step(struct target *target, struct cost allowance, struct error *err)
{
	int r;

	if (target->ready)
		return 0;
	if (cgroup_tracker_open_step(target, &target->poller->cgroups, &target->poller->host))
		return STEP_MORE;
	if (!target->tracker) {
		if (!target->next_tracker) {
			target->tracking.wants_remaps = poller_affords_remaps(target, allowance);
			target->tracking.spare_memory = allowance.memory / 16;
			return poller_plan_tracker(target, err) ?: STEP_MORE;
		}
		target->next_tracker->sampler->allowance = allowance;
		r = input_open_step(target->next_tracker, err);
		if (r)
			return r;
		target->tracker = STEAL(target->next_tracker);
		/* Only now, so that every mapping is either in /proc or in a record. */
		if (!target->tracking.on_exec)
			task_tracker_queue(target, target->kind == TARGET_TASKS);
		target->scan_until = now_ns() + PROC_SCAN_TIME;
	}

	task_tracker_work(target, JOB_SLICE);
	if (target->tracking.work &&
	    (target->kind == TARGET_TASKS || now_ns() < target->scan_until))
		return STEP_MORE;
	if (maps_reader_is_busy(&target->maps, target->maps.patience, target->scan_until))
		return STEP_WAIT;
	target->ready = target->maps.has_listeners = true;
	return 0;
}

static void poller_hotplug_failed(struct target *target, const struct error *err)
{
	static struct log_limit limit;

	target->next_tracker = input_release(target->next_tracker, &target->closing);
	if (log_limit_allows(&limit, 1, 60 * NS_PER_S))
		log_line(LOG_WARNING, "cannot use a CPU that came online: %s", err->message);
}

/* After a CPU has come back: opens a new tracker, and closes the old one once it is drained. */
static int poller_replace_tracker_step(struct target *target)
{
	struct error err;
	int r;

	if (target->old_tracker && !target->replaced) {
		if (input_stop_step(target->old_tracker))
			return STEP_MORE;
		target->replaced = now_ns();
		target_kick(target);
	}
	if (target->old_tracker && target->merged >= target->replaced)
		target->old_tracker = input_release(target->old_tracker, &target->closing);
	if (!target->next_tracker)
		return inputs_close_step(&target->closing);

	r = input_open_step(target->next_tracker, &err);
	if (r < 0)
		poller_hotplug_failed(target, &err);
	if (r)
		return STEP_MORE;

	target->old_tracker = target->tracker;
	target->tracker = STEAL(target->next_tracker);
	target->replaced = 0;
	list_for_each(struct input, input, &target->inputs, in_target)
		input->shareable = false;
	target->tracking.stale = target->tracking.lossy = true;
	target->hotplug.epoch++;
	return STEP_MORE;
}

static void poller_tick(struct target *target)
{
	struct error err;

	target->ticked = target->drained;
	if (target->kind == TARGET_WIDE && !target->next_tracker && !target->old_tracker &&
	    hotplug_poll(target, &target->poller->host.machine->present) &&
	    (poller_survey(target->poller, &err) < 0 || poller_plan_tracker(target, &err) < 0))
		poller_hotplug_failed(target, &err);

	list_for_each(struct input, input, &target->inputs, in_target) {
		if (!input->open || input->sampler->stopped)
			continue;
		/* If it takes more than one step, the upkeep finishes it. */
		if (target->ticked >= input->sampler->checked + input->sampler->check_rest)
			sampler_check_step(input->sampler, input->sampler->checked + 1);
		if (input->sampler->coverage && !input->attach && !target->unfinished)
			coverage_prune(input->sampler->coverage);
	}
	/* A verdict must outlast the records of its process. */
	if (!target->unfinished)
		owner_check_prune(target);
}

/* The slow work of a running target: long checks, and attaching to threads that lack events. */
static int poller_upkeep_step(struct target *target)
{
	list_for_each(struct input, input, &target->inputs, in_target) {
		struct error err;
		int r;

		if (!input->open || input->sampler->stopped)
			continue;
		if (input->sampler->checking)
			return sampler_check_step(input->sampler, input->sampler->checking)
				       ?: STEP_MORE;
		if (!input->sampler->coverage || input->sampler->health != SAMPLER_OK ||
		    !(input->attach || input->sampler->coverage->behind))
			continue;
		r = attach_step(input, &err);
		if (r < 0)
			sampler_fail(input->sampler, SAMPLER_ERROR, "%s", err.message);
		return r > 0 ? r : STEP_MORE;
	}
	return target->kind == TARGET_WIDE ? poller_replace_tracker_step(target) : 0;
}

static void poller_upkeep(struct job *job)
{
	struct target *target = container_of(job, struct target, upkeep);
	int r = poller_upkeep_step(target);

	if (!r)
		return;
	while (r == STEP_MORE && job_has_time())
		r = poller_upkeep_step(target);
	merge_notify(target);
	if (r)
		job_continue(job, r);
}

static void poller_drain(struct job *job)
{
	struct target *target = container_of(job, struct target, drain);
	const bool finished = merge_turn(target);
	const bool tick = target->drained - target->ticked >= TARGET_TICK;
	uint64_t delay = MIN(TARGET_TICK, profilers_delay(&target->profilers));

	if (!finished)
		job_continue(job, target->waits ? STEP_WAIT : STEP_MORE);
	/* An ordinary user's backlog must not put off the tick, which enforces the quotas. */
	if (!target->ready || (!finished && !(target->owner_check.on && tick)))
		return;

	if (tick)
		poller_tick(target);
	task_tracker_work(target, JOB_SLICE);
	job_start(&target->upkeep);
	merge_notify(target);

	list_for_each(struct listener, listener, &target->listeners, in_target)
		delay = MIN(delay, listener->delay);
	if (target->kind != TARGET_REPLAY)
		timer_arm(target->timer, MAX(target->tracking.work ? 0 : delay, target->rest));
	list_for_each(struct listener, listener, &target->listeners, in_target)
		listener->tick(listener, tick);
}

struct target *poller_get(struct poller *poller, enum target_kind kind,
			  const struct target_start *start)
{
	struct target *target;

	if (kind == TARGET_WIDE && poller->wide) {
		poller->wide->refs++;
		return poller->wide;
	}

	target = target_new(kind);
	job_init(&target->drain, poller_drain);
	job_init(&target->upkeep, poller_upkeep);
	task_tracker_init(target);
	target->maps.patience = kind == TARGET_WIDE ? WIDE_PATIENCE : TASKS_PATIENCE;
	target->poller = poller;
	/* An ordinary user's session ends at its quota, and a file's pids are not this machine's.
	 */
	if (kind == TARGET_WIDE || (kind == TARGET_TASKS && !start->owner))
		target->quota.limit = poller->table_limit;
	target->numa = &poller->numa;
	target->ready = kind == TARGET_REPLAY;
	target->ticked = now_ns();
	if (kind == TARGET_WIDE) {
		hotplug_begin(target, &poller->host.machine->online);
		poller->wide = target;
	}
	if (kind != TARGET_TASKS)
		return target;

	target->drain.queue = target->upkeep.queue = target->maps.job.queue = start->jobs;
	target->pids = start->pids;
	target->n_pids = start->n_pids;
	target->tracking.on_exec = start->on_exec;
	target->tracking.prompt = start->prompt;
	target->owner_check.on = start->owner;
	if (start->owner)
		target->owner_check.owner = *start->owner;
	return target;
}

struct target *poller_release(struct target *target, struct list *closing)
{
	if (!target || --target->refs)
		return NULL;

	if (target->poller->wide == target)
		target->poller->wide = NULL;
	input_release(target->tracker, closing);
	input_release(target->next_tracker, closing);
	input_release(target->old_tracker, closing);
	list_for_each(struct input, input, &target->closing, in_target)
		list_append(closing, &input->in_target);
	cgroup_tracker_done(target);
	target_free(target);
	return NULL;
}

bool poller_is_deserted(const struct target *target)
{
	if (target->kind != TARGET_TASKS || target_threads(target))
		return false;
	/* After a loss there may be tasks that we never heard of. */
	return !target->tracking.lossy || target->owner_check.detached ||
	       perf_has_hung_up(target->tracker->sampler);
}
