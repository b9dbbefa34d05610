/* SPDX-License-Identifier: MIT */
/*
 * The merge goes up to a horizon that is read before any ring. A mapping is in its ring before the
 * code in it runs, so a sample from before the horizon never overtakes a record that it needs.
 */
#include "target/target.h"

#include "target/task_tracker.h"
#include "target/attach.h"
#include "target/owner_check.h"
#include "target/hotplug.h"
#include "source/perf/perf.h"
#include "core/timer.h"

#define FIRST_PROC_SCAN (50 * NS_PER_MS)
#define TURN_STEPS 4096 /* of the merge in one turn of the event loop: about a millisecond */
#define SLICE (4 * NS_PER_MS) /* that a guarded target may merge, however few steps that is */
#define BEHIND (16 * NS_PER_MS) /* the age of a backlog that is merged in runs */
#define RUN (2 * NS_PER_MS)
#define SLICE_STEPS 64 /* between two looks at the clock */
/* A read of a counter takes about a microsecond, and there is one for each thread and CPU. */
#define FLUSH_REST (4 * NS_PER_US) /* between two drains, for each counter that they read */
#define CHECK_REST (10 * NS_PER_US) /* between two checks, for each descriptor */

struct target_reader {
	struct ring_reader *reader;
	struct sampler *sampler;
	const void *next; /* as in the ring reader */
	struct tasks_trail trail; /* of its last sample */
};

void target_announce(struct target *target, struct record *record)
{
	if (tasks_apply(target->tasks, record) < 0)
		target->tracking.stale = target->tracking.lossy = true;
	list_for_each(struct listener, listener, &target->listeners, in_target)
		listener->ops->control(listener, record);
}

void target_announce_state(struct target *target, struct json_object *state)
{
	if (state)
		target_announce(target, &(struct record){ .type = RECORD_STATE, .json = state });
	json_object_put(state);
}

static inline void sampler_put_sample(struct sampler *sampler, struct record *record)
{
	struct sample *sample = &record->sample;
	struct target *target = sampler->target;
	const struct process *process;

	if (unlikely(target->owner_check.on) && !owner_check_sample(target, sample)) {
		/* In later drains even the count would tell of a process that is not the owner's.
		 */
		list_for_each(struct listener, listener, &sampler->subscribers, in_sampler)
			if (target->owner_check.detach_pass == target->pass ||
			    !(sample->has & HAS(PID)))
				listener->ops->withhold(listener);
		return;
	}

	process = tasks_name(target->tasks, sample);
	if (unlikely(!process) && (sample->has & HAS(PID)) && target->kind != TARGET_REPLAY) {
		task_tracker_add(target, (uint32_t)sample->pid);
		process = tasks_name(target->tasks, sample);
	}
	if (unlikely(sample->has & HAS(PHYS)) && target->kind != TARGET_REPLAY) {
		int node = numa_node(&target->poller->numa, sample->phys);

		sample->node = (uint64_t)node;
		sample->has |= node >= 0 ? HAS(NODE) : 0;
	}

	for (struct list *at = sampler->subscribers.next; at != &sampler->subscribers;
	     at = at->next) {
		struct listener *listener = container_of(at, struct listener, in_sampler);

		listener->ops->sample(listener, process, record, sampler->time);
	}
}

static void sampler_put(struct sink *sink, struct record *record)
{
	struct sampler *sampler = container_of(sink, struct sampler, sink);

	if (likely(record_is_sample(record))) {
		if (likely(!list_empty(&sampler->subscribers)))
			sampler_put_sample(sampler, record);
		if ((record->sample.has & HAS(CPU)) && (record->sample.has & HAS(ADDR)))
			sampler->marks[record->sample.cpu % SAMPLER_MARKS] =
				(struct sampler_mark){ sampler->time, record->sample.addr };
	} else if (record->type == RECORD_TASK || record->type == RECORD_MAP) {
		target_announce(sampler->target, record);
	} else {
		list_for_each(struct listener, listener, &sampler->subscribers, in_sampler)
			listener->ops->control(listener, record);
	}
}

static void tracker_put(struct sink *sink, struct record *record)
{
	task_tracker_take(container_of(sink, struct sampler, sink)->target, record);
}

/*
 * With many ring readers, a step would wait for memory six times in a row. So this notes what the
 * last step of @stepped has touched, and fetches the same for the ring reader whose turn is after
 * the next.
 */
static inline void target_look_ahead(const struct target *target, struct target_reader *stepped)
{
	const struct merge_item *heap = target->heap;
	const struct target_reader *soon = heap[1 + (heap[2].time < heap[1].time)].reader;

	stepped->next = stepped->reader->next;
	tasks_note_trail(target->tasks, &stepped->trail);
	for (size_t i = 3; i < 7; i++)
		prefetch(heap[i].reader, sizeof(struct target_reader));
	prefetch(soon->reader, 192);
	prefetch(soon->next, 128);
	tasks_prefetch_trail(&soon->trail);
}

/* The time of the next task or mapping, which no run may pass. */
static uint64_t target_fence(const struct target *target, size_t n)
{
	uint64_t fence = target->horizon;

	for (size_t i = 0; i < n; i++)
		if (((struct target_reader *)target->heap[i].reader)->sampler->sink.put ==
		    tracker_put)
			fence = MIN(fence, target->heap[i].time);
	return fence;
}

/*
 * To catch up with many rings, it stays on one for a while, where the same task goes on and the
 * heap is spared. That keeps the order of each CPU, and gives up that between CPUs.
 */
static inline uint64_t target_run(const struct target_reader *reader, uint64_t time, uint64_t until,
				  size_t *steps)
{
	for (; time<until && * steps> 1; --*steps) {
		reader->sampler->time = time;
		time = reader->reader->ops->step(reader->reader);
	}
	return time;
}

/* Merges the ring readers of @only, or with NULL of every sampler. Returns whether it got to
 * @horizon. */
static bool target_merge(struct target *target, const struct sampler *only, uint64_t horizon,
			 size_t steps)
{
	const uint64_t deadline = target->owner_check.on && !only ? now_ns() + SLICE : 0;
	struct merge_item *heap = target->heap;
	size_t n_readers = 0, n = 0;
	uint64_t fence = 0;

	target->pass++;
	target->horizon = horizon;
	list_for_each(struct sampler, sampler, &target->samplers, in_target)
		for (size_t i = 0; (!only || sampler == only) && i < sampler->n_readers; i++) {
			struct ring_reader *reader = sampler->readers[i];

			target->readers[n_readers].reader = reader;
			target->readers[n_readers].sampler = sampler;
			heap[n] = (struct merge_item){ reader->ops->begin(reader), n_readers,
						       &target->readers[n_readers] };
			n += heap[n].time < horizon;
			n_readers++;
		}

	merge_build(heap, n);
	if (n >= MANY_READERS && !deadline && heap[0].time + BEHIND < now_ns())
		fence = target_fence(target, n);

	for (; n && steps; steps--) {
		struct target_reader *first = heap[0].reader;
		uint64_t time;

		first->sampler->time = heap[0].time;
		time = first->reader->ops->step(first->reader);
		if (fence && first->sampler->has_runs)
			time = target_run(first, time, MIN(fence, heap[0].time + RUN), &steps);
		if (time < horizon)
			merge_replace(heap, n, 0,
				      (struct merge_item){ time, heap[0].rank, heap[0].reader });
		else
			n = merge_pop(heap, n);
		if (fence && first->sampler->sink.put == tracker_put)
			fence = target_fence(target, n);
		if (n >= MANY_READERS)
			target_look_ahead(target, first);
		if (deadline && steps % SLICE_STEPS == 1 && now_ns() > deadline)
			break;
	}

	for (size_t i = 0; i < n_readers; i++)
		target->readers[i].reader->ops->end(target->readers[i].reader);
	return !n;
}

static void target_settle(struct target *target)
{
	list_for_each(struct listener, listener, &target->listeners, in_target)
		listener->ops->drained(listener);
}

/* A drain that runs out of @steps is taken up again by a call with the same @horizon. */
static void target_drain_some(struct target *target, uint64_t horizon, size_t steps)
{
	uint64_t start = now_ns();

	target->rest = 0;
	list_for_each(struct sampler, sampler, &target->samplers, in_target) {
		if (!sampler->stopped && horizon != target->unfinished)
			sampler->ops->flush(sampler);
		target->rest += sampler->flushed * FLUSH_REST;
	}
	target->unfinished = target_merge(target, NULL, horizon, steps) ? 0 : horizon;
	target_settle(target);

	target->drained = now_ns();
	durations_add(&target->poller->stats->drains, target->drained - start);
}

void target_drain_until(struct target *target, uint64_t horizon)
{
	target->draining = true;
	target_drain_some(target, horizon, SIZE_MAX);
	while (target->unfinished) {
		poller_yield(target->poller);
		target_drain_some(target, horizon, SIZE_MAX);
	}
	target->draining = false;
}

void target_yield(struct target *target, uint64_t now)
{
	if (target->kind != TARGET_REPLAY && !target->draining &&
	    now - target->drained >= MAX(TARGET_SLICE, target->rest))
		target_drain_some(target, now_ns(), SIZE_MAX);
}

static void target_arm(struct target *target)
{
	uint64_t delay = target->tracking.n_queued ? 0 : TARGET_TICK;

	if (target->kind == TARGET_REPLAY)
		return;
	list_for_each(struct listener, listener, &target->listeners, in_target)
		delay = MIN(delay, listener->delay);
	timer_arm(target->timer, target->unfinished ? 0 : MAX(delay, target->rest));
}

static void target_tick(struct target *target)
{
	target->ticked = target->drained;
	if (target->kind == TARGET_WIDE)
		hotplug_poll(target);
	list_for_each(struct sampler, sampler, &target->samplers, in_target) {
		if (target->ticked - sampler->checked >= sampler->cost.descriptors * CHECK_REST) {
			sampler->checked = target->ticked;
			sampler->ops->check(sampler);
		}
		if (sampler->follow && !target->unfinished)
			attach_prune(sampler->follow);
	}
	/* A verdict must outlast the records of its process. */
	if (!target->unfinished)
		owner_check_prune(target);
}

/*
 * Drains in parts, so that requests and sockets are served in between, and returns whether it is
 * done. Records without a time can come without end, so a drain that is a tick old ends at once.
 */
static bool target_take_turn(struct target *target)
{
	const uint64_t now = now_ns(), horizon = target->unfinished ?: now;

	target_drain_some(target, horizon, now - horizon < TARGET_TICK ? TURN_STEPS : SIZE_MAX);
	return !target->unfinished;
}

static void target_wake(int fd, short what, void *context)
{
	CLEANUP(target_unrefp) struct target *target = context;
	bool tick;

	target->refs++;
	/* A backlog must not put off the review, which enforces the quotas. */
	if (!target_take_turn(target) &&
	    (!target->owner_check.on || target->drained - target->ticked < TARGET_TICK)) {
		target_kick(target);
		return;
	}

	tick = target->drained - target->ticked >= TARGET_TICK;
	if (tick)
		target_tick(target);
	task_tracker_work(target, TARGET_SLICE);
	list_for_each(struct sampler, sampler, &target->samplers, in_target)
		if (sampler->follow)
			attach_catch_up(sampler);
	target_settle(target);

	target_arm(target);
	list_for_each(struct listener, listener, &target->listeners, in_target)
		listener->ops->review(listener, tick);
}

void target_kick(struct target *target)
{
	timer_kick(target->timer);
}

/* One drain serves all the rings that woke in this turn. */
static void target_ring_woke(int fd, short what, void *context)
{
	event_active(((struct target *)context)->timer, EV_TIMEOUT, 0);
}

int sampler_new(struct sampler **ret, const struct sampler_ops *source,
		const struct sampler_request *request, struct error *err)
{
	struct sampler *sampler;
	int r = source->new (&sampler, request, err);

	if (r < 0)
		return r;

	sampler->ops = source;
	sampler->target = request->target;
	sampler->sink.put = sampler_put;
	sampler->allowance = (struct sampler_cost){ UINT64_MAX, UINT64_MAX };
	sampler->buffer = request->spec->buffer;
	sampler->cgroup_fd = -1;
	sampler->per_task = request->per_task;
	list_init(&sampler->in_target);
	list_init(&sampler->subscribers);
	*ret = sampler;
	return 0;
}

static int target_make_room(struct target *target, size_t more)
{
	struct target_reader *readers;
	struct merge_item *heap;

	list_for_each(struct sampler, sampler, &target->samplers, in_target)
		more += sampler->n_readers;
	if (more <= target->capacity)
		return 0;

	heap = reallocarray(target->heap, more, sizeof(*heap));
	target->heap = heap ?: target->heap;
	readers = reallocarray(target->readers, more, sizeof(*readers));
	target->readers = readers ?: target->readers;
	if (!heap || !readers)
		return -ENOMEM;
	memset(readers + target->capacity, 0, (more - target->capacity) * sizeof(*readers));
	target->capacity = more;
	return 0;
}

int sampler_open(struct sampler *sampler, const struct sampler_request *request, struct error *err)
{
	struct target *target = sampler->target;
	int r;

	sampler->opened = now_ns();
	r = sampler->ops->open(sampler, request, err);
	if (r < 0)
		return r;

	sampler->wakeups = calloc(sampler->n_readers + 1, sizeof(struct event *));
	if (!sampler->wakeups || target_make_room(target, sampler->n_readers) < 0)
		return error_oom(err);
	for (size_t i = 0; i < sampler->n_readers; i++) {
		sampler->readers[i]->sink = &sampler->sink;
		if (sampler->readers[i]->fd < 0)
			continue;
		sampler->wakeups[i] =
			event_watch(target->poller->base, sampler->readers[i]->fd,
				    EV_READ | EV_ET | EV_PERSIST, target_ring_woke, target);
		if (!sampler->wakeups[i])
			return error_oom(err);
	}

	/* Software events are matched across samplers by their order, and so are two rings of a
	 * CPU. */
	sampler->has_runs = sampler->plan && sampler->n_readers == cpuset_count(&sampler->cpus);
	for (size_t i = 0; sampler->plan && i < sampler->plan->n_events; i++)
		sampler->has_runs &= sampler->plan->events[i].hardware;
	list_append(&target->samplers, &sampler->in_target);
	return sampler->per_task && sampler->ops->follow ? attach_all(sampler, err) : 0;
}

void sampler_stop(struct sampler *sampler)
{
	sampler->stopped = true;
	sampler->shareable = false;
	sampler->ops->stop(sampler);
}

void sampler_drain_rest(struct sampler *sampler)
{
	target_merge(sampler->target, sampler, READER_EMPTY, SIZE_MAX);
}

struct sampler *sampler_close(struct sampler *sampler)
{
	struct plan *plan;

	if (!sampler)
		return NULL;

	list_remove(&sampler->in_target);
	for (size_t i = 0; sampler->wakeups && i < sampler->n_readers; i++)
		event_drop(sampler->wakeups[i]);
	free(sampler->wakeups);
	attach_free(sampler->follow);
	closep(&sampler->cgroup_fd);

	plan = sampler->plan;
	sampler->ops->free(sampler);
	plan_free(plan);
	return NULL;
}

int target_track(struct target *target, struct sampler_cost allowance, struct error *err)
{
	const struct sampler_request request = {
		.spec = &(struct spec){ 0 },
		.machine = target->poller->machine,
		.target = target,
		.per_task = target->kind == TARGET_TASKS,
	};
	CLEANUP(sampler_closep) struct sampler *sampler = NULL;
	struct sampler *old = target->tracker;
	int r = sampler_new(&sampler, &perf_tracker, &request, err);

	if (r < 0)
		return r;

	sampler->sink.put = tracker_put;
	sampler->allowance = allowance;
	target->tracker = sampler;
	r = sampler_open(sampler, &request, err);
	if (r < 0) {
		target->tracker = old;
		return r;
	}

	if (old) {
		sampler_stop(old);
		target_drain(target);
	}
	sampler = old;
	return 0;
}

struct target *target_unref(struct target *target)
{
	if (!target || --target->refs)
		return NULL;

	if (target->poller->wide == target)
		target->poller->wide = NULL;
	list_remove(&target->in_poller);
	sampler_close(target->tracker);
	event_drop(target->timer);
	task_tracker_done(&target->tracking);
	table_done(&target->owner_check.verdicts);
	tasks_free(target->tasks);
	free(target->heap);
	free(target->readers);
	free(target);
	return NULL;
}

static int target_new(struct target **ret, struct poller *poller, enum target_kind kind,
		      struct error *err)
{
	CLEANUP(target_unrefp) struct target *target = calloc(1, sizeof(*target));

	if (!target)
		return error_oom(err);

	target->poller = poller;
	target->refs = 1;
	target->kind = kind;
	target->ticked = now_ns();
	list_init(&target->samplers);
	list_init(&target->listeners);
	list_append(&poller->targets, &target->in_poller);
	target->timer = timer_new(poller->base, target_wake, target);
	if (!target->timer || tasks_new(&target->tasks) < 0)
		return error_oom(err);

	*ret = STEAL(target);
	return 0;
}

int target_get_wide(struct target **ret, struct poller *poller, struct error *err)
{
	CLEANUP(target_unrefp) struct target *target = NULL;
	int r;

	if (poller->wide) {
		poller->wide->refs++;
		*ret = poller->wide;
		return 0;
	}

	r = target_new(&target, poller, TARGET_WIDE, err);
	if (r < 0)
		return r;
	target->hotplug.online = poller->machine->online;
	target->hotplug.probed = now_ns();
	r = target_track(target, (struct sampler_cost){ UINT64_MAX, UINT64_MAX }, err);
	if (r < 0)
		return r;

	task_tracker_queue(target, false);
	for (uint64_t end = now_ns() + FIRST_PROC_SCAN;
	     target->tracking.n_queued && now_ns() < end;) {
		task_tracker_work(target, TARGET_SLICE);
		poller_yield(poller);
	}
	*ret = poller->wide = STEAL(target);
	return 0;
}

int target_new_tasks(struct target **ret, struct poller *poller, const struct target_start *start,
		     struct error *err)
{
	CLEANUP(target_unrefp) struct target *target = NULL;
	int r = target_new(&target, poller, TARGET_TASKS, err);

	if (r < 0)
		return r;

	target->tracking.on_exec = start->on_exec;
	target->owner_check.on = start->owner;
	if (start->owner)
		target->owner_check.owner = *start->owner;
	for (size_t i = 0; i < start->n_pids; i++) {
		r = task_tracker_add_target(target, (uint32_t)start->pids[i], err);
		if (r < 0)
			return r;
		poller_yield(poller);
	}

	r = target_track(target, start->allowance, err);
	if (r < 0)
		return r;
	/* Only now, so that every mapping is either in /proc or in a record. */
	if (!start->on_exec)
		task_tracker_queue(target, true);
	while (target->tracking.n_queued) {
		task_tracker_work(target, TARGET_SLICE);
		poller_yield(poller);
	}

	*ret = STEAL(target);
	return 0;
}

int target_new_replay(struct target **ret, struct poller *poller, struct error *err)
{
	return target_new(ret, poller, TARGET_REPLAY, err);
}

bool target_is_deserted(const struct target *target)
{
	if (target->kind != TARGET_TASKS || target->tasks->threads.count > target->tasks->n_exited)
		return false;
	/* After a loss there may be tasks that we never heard of. */
	return !target->tracking.lossy || target->owner_check.detached ||
	       perf_has_hung_up(target->tracker);
}

size_t target_memory(const struct target *target)
{
	return tasks_memory(target->tasks) + target->owner_check.verdicts.count * 64;
}
