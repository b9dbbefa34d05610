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

#define FIRST_CENSUS (50 * NS_PER_MS)
#define TURN_STEPS 4096 /* of the merge in one turn of the event loop: about a millisecond */
#define SLICE (4 * NS_PER_MS) /* that a guarded scope may merge, however few steps that is */
#define BEHIND (16 * NS_PER_MS) /* the age of a backlog that is merged in runs */
#define RUN (2 * NS_PER_MS)
#define SLICE_STEPS 64 /* between two looks at the clock */
/* A read of a counter takes about a microsecond, and there is one for each thread and CPU. */
#define FLUSH_REST (4 * NS_PER_US) /* between two drains, for each counter that they read */
#define CHECK_REST (10 * NS_PER_US) /* between two checks, for each descriptor */

struct scope_lane {
	struct lane *lane;
	struct tap *tap;
	const void *next; /* as in the lane */
	struct tasks_trail trail; /* of its last sample */
};

void scope_announce(struct scope *scope, struct record *record)
{
	if (tasks_apply(scope->tasks, record) < 0)
		scope->census.stale = scope->census.lossy = true;
	list_for_each(struct listener, listener, &scope->listeners, in_scope)
		listener->ops->control(listener, record);
}

void scope_announce_state(struct scope *scope, struct json_object *state)
{
	if (state)
		scope_announce(scope, &(struct record){ .type = RECORD_STATE, .json = state });
	json_object_put(state);
}

static inline void tap_put_sample(struct tap *tap, struct record *record)
{
	struct sample *sample = &record->sample;
	struct scope *scope = tap->scope;
	const struct process *process;

	if (unlikely(scope->guard.on) && !guard_sample(scope, sample)) {
		/* In later drains even the count would tell of a process that is not the owner's.
		 */
		list_for_each(struct listener, listener, &tap->subscribers, in_tap)
			if (scope->guard.detach_pass == scope->pass || !(sample->has & HAS(PID)))
				listener->ops->withhold(listener);
		return;
	}

	process = tasks_name(scope->tasks, sample);
	if (unlikely(!process) && (sample->has & HAS(PID)) && scope->kind != SCOPE_REPLAY) {
		census_meet(scope, (uint32_t)sample->pid);
		process = tasks_name(scope->tasks, sample);
	}
	if (unlikely(sample->has & HAS(PHYS)) && scope->kind != SCOPE_REPLAY) {
		int node = numa_node(&scope->hub->numa, sample->phys);

		sample->node = (uint64_t)node;
		sample->has |= node >= 0 ? HAS(NODE) : 0;
	}

	for (struct list *at = tap->subscribers.next; at != &tap->subscribers; at = at->next) {
		struct listener *listener = container_of(at, struct listener, in_tap);

		listener->ops->sample(listener, process, record, tap->time);
	}
}

static void tap_put(struct sink *sink, struct record *record)
{
	struct tap *tap = container_of(sink, struct tap, sink);

	if (likely(record_is_sample(record))) {
		if (likely(!list_empty(&tap->subscribers)))
			tap_put_sample(tap, record);
		if ((record->sample.has & HAS(CPU)) && (record->sample.has & HAS(ADDR)))
			tap->marks[record->sample.cpu % TAP_MARKS] =
				(struct tap_mark){ tap->time, record->sample.addr };
	} else if (record->type == RECORD_TASK || record->type == RECORD_MAP) {
		scope_announce(tap->scope, record);
	} else {
		list_for_each(struct listener, listener, &tap->subscribers, in_tap)
			listener->ops->control(listener, record);
	}
}

static void tracker_put(struct sink *sink, struct record *record)
{
	census_take(container_of(sink, struct tap, sink)->scope, record);
}

/*
 * With many lanes, a step would wait for memory six times in a row. So this notes what the last
 * step of @stepped has touched, and fetches the same for the lane whose turn is after the next.
 */
static inline void scope_look_ahead(const struct scope *scope, struct scope_lane *stepped)
{
	const struct merge_item *heap = scope->heap;
	const struct scope_lane *soon = heap[1 + (heap[2].time < heap[1].time)].lane;

	stepped->next = stepped->lane->next;
	tasks_note_trail(scope->tasks, &stepped->trail);
	for (size_t i = 3; i < 7; i++)
		prefetch(heap[i].lane, sizeof(struct scope_lane));
	prefetch(soon->lane, 192);
	prefetch(soon->next, 128);
	tasks_prefetch_trail(&soon->trail);
}

/* The time of the next task or mapping, which no run may pass. */
static uint64_t scope_fence(const struct scope *scope, size_t n)
{
	uint64_t fence = scope->horizon;

	for (size_t i = 0; i < n; i++)
		if (((struct scope_lane *)scope->heap[i].lane)->tap->sink.put == tracker_put)
			fence = MIN(fence, scope->heap[i].time);
	return fence;
}

/*
 * To catch up with many rings, it stays on one for a while, where the same task goes on and the
 * heap is spared. That keeps the order of each CPU, and gives up that between CPUs.
 */
static inline uint64_t scope_run(const struct scope_lane *lane, uint64_t time, uint64_t until,
				 size_t *steps)
{
	for (; time<until && * steps> 1; --*steps) {
		lane->tap->time = time;
		time = lane->lane->ops->step(lane->lane);
	}
	return time;
}

/* Merges the lanes of @only, or with NULL of every tap. Returns whether it got to @horizon. */
static bool scope_merge(struct scope *scope, const struct tap *only, uint64_t horizon, size_t steps)
{
	const uint64_t deadline = scope->guard.on && !only ? now_ns() + SLICE : 0;
	struct merge_item *heap = scope->heap;
	size_t n_lanes = 0, n = 0;
	uint64_t fence = 0;

	scope->pass++;
	scope->horizon = horizon;
	list_for_each(struct tap, tap, &scope->taps, in_scope)
		for (size_t i = 0; (!only || tap == only) && i < tap->n_lanes; i++) {
			struct lane *lane = tap->lanes[i];

			scope->lanes[n_lanes].lane = lane;
			scope->lanes[n_lanes].tap = tap;
			heap[n] = (struct merge_item){ lane->ops->begin(lane), n_lanes,
						       &scope->lanes[n_lanes] };
			n += heap[n].time < horizon;
			n_lanes++;
		}

	merge_build(heap, n);
	if (n >= MANY_LANES && !deadline && heap[0].time + BEHIND < now_ns())
		fence = scope_fence(scope, n);

	for (; n && steps; steps--) {
		struct scope_lane *first = heap[0].lane;
		uint64_t time;

		first->tap->time = heap[0].time;
		time = first->lane->ops->step(first->lane);
		if (fence && first->tap->has_runs)
			time = scope_run(first, time, MIN(fence, heap[0].time + RUN), &steps);
		if (time < horizon)
			merge_replace(heap, n, 0,
				      (struct merge_item){ time, heap[0].rank, heap[0].lane });
		else
			n = merge_pop(heap, n);
		if (fence && first->tap->sink.put == tracker_put)
			fence = scope_fence(scope, n);
		if (n >= MANY_LANES)
			scope_look_ahead(scope, first);
		if (deadline && steps % SLICE_STEPS == 1 && now_ns() > deadline)
			break;
	}

	for (size_t i = 0; i < n_lanes; i++)
		scope->lanes[i].lane->ops->end(scope->lanes[i].lane);
	return !n;
}

static void scope_settle(struct scope *scope)
{
	list_for_each(struct listener, listener, &scope->listeners, in_scope)
		listener->ops->drained(listener);
}

/* A drain that runs out of @steps is taken up again by a call with the same @horizon. */
static void scope_drain_some(struct scope *scope, uint64_t horizon, size_t steps)
{
	uint64_t start = now_ns();

	scope->rest = 0;
	list_for_each(struct tap, tap, &scope->taps, in_scope) {
		if (!tap->stopped && horizon != scope->unfinished)
			tap->ops->flush(tap);
		scope->rest += tap->flushed * FLUSH_REST;
	}
	scope->unfinished = scope_merge(scope, NULL, horizon, steps) ? 0 : horizon;
	scope_settle(scope);

	scope->drained = now_ns();
	durations_add(&scope->hub->stats->drains, scope->drained - start);
}

void scope_drain_until(struct scope *scope, uint64_t horizon)
{
	scope->draining = true;
	scope_drain_some(scope, horizon, SIZE_MAX);
	while (scope->unfinished) {
		hub_breathe(scope->hub);
		scope_drain_some(scope, horizon, SIZE_MAX);
	}
	scope->draining = false;
}

void scope_breathe(struct scope *scope, uint64_t now)
{
	if (scope->kind != SCOPE_REPLAY && !scope->draining &&
	    now - scope->drained >= MAX(SCOPE_BREATH, scope->rest))
		scope_drain_some(scope, now_ns(), SIZE_MAX);
}

static void scope_arm(struct scope *scope)
{
	uint64_t delay = scope->census.n_queued ? 0 : SCOPE_TICK;

	if (scope->kind == SCOPE_REPLAY)
		return;
	list_for_each(struct listener, listener, &scope->listeners, in_scope)
		delay = MIN(delay, listener->delay);
	timer_arm(scope->timer, scope->unfinished ? 0 : MAX(delay, scope->rest));
}

static void scope_tick(struct scope *scope)
{
	scope->ticked = scope->drained;
	if (scope->kind == SCOPE_WIDE)
		hotplug_poll(scope);
	list_for_each(struct tap, tap, &scope->taps, in_scope) {
		if (scope->ticked - tap->checked >= tap->cost.descriptors * CHECK_REST) {
			tap->checked = scope->ticked;
			tap->ops->check(tap);
		}
		if (tap->follow && !scope->unfinished)
			follow_prune(tap->follow);
	}
	/* A verdict must outlast the records of its process. */
	if (!scope->unfinished)
		guard_prune(scope);
}

/*
 * Drains in parts, so that requests and sockets are served in between, and returns whether it is
 * done. Records without a time can come without end, so a drain that is a tick old ends at once.
 */
static bool scope_take_turn(struct scope *scope)
{
	const uint64_t now = now_ns(), horizon = scope->unfinished ?: now;

	scope_drain_some(scope, horizon, now - horizon < SCOPE_TICK ? TURN_STEPS : SIZE_MAX);
	return !scope->unfinished;
}

static void scope_wake(int fd, short what, void *context)
{
	CLEANUP(scope_unrefp) struct scope *scope = context;
	bool tick;

	scope->refs++;
	/* A backlog must not put off the review, which enforces the quotas. */
	if (!scope_take_turn(scope) &&
	    (!scope->guard.on || scope->drained - scope->ticked < SCOPE_TICK)) {
		scope_kick(scope);
		return;
	}

	tick = scope->drained - scope->ticked >= SCOPE_TICK;
	if (tick)
		scope_tick(scope);
	census_work(scope, SCOPE_BREATH);
	list_for_each(struct tap, tap, &scope->taps, in_scope)
		if (tap->follow)
			follow_catch_up(tap);
	scope_settle(scope);

	scope_arm(scope);
	list_for_each(struct listener, listener, &scope->listeners, in_scope)
		listener->ops->review(listener, tick);
}

void scope_kick(struct scope *scope)
{
	timer_kick(scope->timer);
}

/* One drain serves all the rings that woke in this turn. */
static void scope_ring_woke(int fd, short what, void *context)
{
	event_active(((struct scope *)context)->timer, EV_TIMEOUT, 0);
}

int tap_new(struct tap **ret, const struct tap_ops *source, const struct tap_request *request,
	    struct error *err)
{
	struct tap *tap;
	int r = source->new (&tap, request, err);

	if (r < 0)
		return r;

	tap->ops = source;
	tap->scope = request->scope;
	tap->sink.put = tap_put;
	tap->allowance = (struct tap_cost){ UINT64_MAX, UINT64_MAX };
	tap->buffer = request->spec->buffer;
	tap->cgroup_fd = -1;
	tap->per_task = request->per_task;
	list_init(&tap->in_scope);
	list_init(&tap->subscribers);
	*ret = tap;
	return 0;
}

static int scope_make_room(struct scope *scope, size_t more)
{
	struct scope_lane *lanes;
	struct merge_item *heap;

	list_for_each(struct tap, tap, &scope->taps, in_scope)
		more += tap->n_lanes;
	if (more <= scope->capacity)
		return 0;

	heap = reallocarray(scope->heap, more, sizeof(*heap));
	scope->heap = heap ?: scope->heap;
	lanes = reallocarray(scope->lanes, more, sizeof(*lanes));
	scope->lanes = lanes ?: scope->lanes;
	if (!heap || !lanes)
		return -ENOMEM;
	memset(lanes + scope->capacity, 0, (more - scope->capacity) * sizeof(*lanes));
	scope->capacity = more;
	return 0;
}

int tap_open(struct tap *tap, const struct tap_request *request, struct error *err)
{
	struct scope *scope = tap->scope;
	int r;

	tap->opened = now_ns();
	r = tap->ops->open(tap, request, err);
	if (r < 0)
		return r;

	tap->wakeups = calloc(tap->n_lanes + 1, sizeof(struct event *));
	if (!tap->wakeups || scope_make_room(scope, tap->n_lanes) < 0)
		return error_oom(err);
	for (size_t i = 0; i < tap->n_lanes; i++) {
		tap->lanes[i]->sink = &tap->sink;
		if (tap->lanes[i]->fd < 0)
			continue;
		tap->wakeups[i] = event_watch(scope->hub->base, tap->lanes[i]->fd,
					      EV_READ | EV_ET | EV_PERSIST, scope_ring_woke, scope);
		if (!tap->wakeups[i])
			return error_oom(err);
	}

	/* Software events are matched across taps by their order, and so are two rings of a CPU. */
	tap->has_runs = tap->plan && tap->n_lanes == cpuset_count(&tap->cpus);
	for (size_t i = 0; tap->plan && i < tap->plan->n_events; i++)
		tap->has_runs &= tap->plan->events[i].hardware;
	list_append(&scope->taps, &tap->in_scope);
	return tap->per_task && tap->ops->follow ? follow_attach(tap, err) : 0;
}

void tap_stop(struct tap *tap)
{
	tap->stopped = true;
	tap->shareable = false;
	tap->ops->stop(tap);
}

void tap_drain_rest(struct tap *tap)
{
	scope_merge(tap->scope, tap, LANE_EMPTY, SIZE_MAX);
}

struct tap *tap_close(struct tap *tap)
{
	struct plan *plan;

	if (!tap)
		return NULL;

	list_remove(&tap->in_scope);
	for (size_t i = 0; tap->wakeups && i < tap->n_lanes; i++)
		event_drop(tap->wakeups[i]);
	free(tap->wakeups);
	follow_free(tap->follow);
	closep(&tap->cgroup_fd);

	plan = tap->plan;
	tap->ops->free(tap);
	plan_free(plan);
	return NULL;
}

int scope_track(struct scope *scope, struct tap_cost allowance, struct error *err)
{
	const struct tap_request request = {
		.spec = &(struct spec){ 0 },
		.machine = scope->hub->machine,
		.scope = scope,
		.per_task = scope->kind == SCOPE_TASKS,
	};
	CLEANUP(tap_closep) struct tap *tap = NULL;
	struct tap *old = scope->tracker;
	int r = tap_new(&tap, &perf_tracker, &request, err);

	if (r < 0)
		return r;

	tap->sink.put = tracker_put;
	tap->allowance = allowance;
	scope->tracker = tap;
	r = tap_open(tap, &request, err);
	if (r < 0) {
		scope->tracker = old;
		return r;
	}

	if (old) {
		tap_stop(old);
		scope_drain(scope);
	}
	tap = old;
	return 0;
}

struct scope *scope_unref(struct scope *scope)
{
	if (!scope || --scope->refs)
		return NULL;

	if (scope->hub->wide == scope)
		scope->hub->wide = NULL;
	list_remove(&scope->in_hub);
	tap_close(scope->tracker);
	event_drop(scope->timer);
	census_done(&scope->census);
	table_done(&scope->guard.verdicts);
	tasks_free(scope->tasks);
	free(scope->heap);
	free(scope->lanes);
	free(scope);
	return NULL;
}

static int scope_new(struct scope **ret, struct hub *hub, enum scope_kind kind, struct error *err)
{
	CLEANUP(scope_unrefp) struct scope *scope = calloc(1, sizeof(*scope));

	if (!scope)
		return error_oom(err);

	scope->hub = hub;
	scope->refs = 1;
	scope->kind = kind;
	scope->ticked = now_ns();
	list_init(&scope->taps);
	list_init(&scope->listeners);
	list_append(&hub->scopes, &scope->in_hub);
	scope->timer = timer_new(hub->base, scope_wake, scope);
	if (!scope->timer || tasks_new(&scope->tasks) < 0)
		return error_oom(err);

	*ret = STEAL(scope);
	return 0;
}

int scope_get_wide(struct scope **ret, struct hub *hub, struct error *err)
{
	CLEANUP(scope_unrefp) struct scope *scope = NULL;
	int r;

	if (hub->wide) {
		hub->wide->refs++;
		*ret = hub->wide;
		return 0;
	}

	r = scope_new(&scope, hub, SCOPE_WIDE, err);
	if (r < 0)
		return r;
	scope->hotplug.online = hub->machine->online;
	scope->hotplug.probed = now_ns();
	r = scope_track(scope, (struct tap_cost){ UINT64_MAX, UINT64_MAX }, err);
	if (r < 0)
		return r;

	census_queue(scope, false);
	for (uint64_t end = now_ns() + FIRST_CENSUS; scope->census.n_queued && now_ns() < end;) {
		census_work(scope, SCOPE_BREATH);
		hub_breathe(hub);
	}
	*ret = hub->wide = STEAL(scope);
	return 0;
}

int scope_new_tasks(struct scope **ret, struct hub *hub, const struct scope_target *target,
		    struct error *err)
{
	CLEANUP(scope_unrefp) struct scope *scope = NULL;
	int r = scope_new(&scope, hub, SCOPE_TASKS, err);

	if (r < 0)
		return r;

	scope->census.on_exec = target->on_exec;
	scope->guard.on = target->owner;
	if (target->owner)
		scope->guard.owner = *target->owner;
	for (size_t i = 0; i < target->n_pids; i++) {
		r = census_add_target(scope, (uint32_t)target->pids[i], err);
		if (r < 0)
			return r;
		hub_breathe(hub);
	}

	r = scope_track(scope, target->allowance, err);
	if (r < 0)
		return r;
	/* Only now, so that every mapping is either in /proc or in a record. */
	if (!target->on_exec)
		census_queue(scope, true);
	while (scope->census.n_queued) {
		census_work(scope, SCOPE_BREATH);
		hub_breathe(hub);
	}

	*ret = STEAL(scope);
	return 0;
}

int scope_new_replay(struct scope **ret, struct hub *hub, struct error *err)
{
	return scope_new(ret, hub, SCOPE_REPLAY, err);
}

bool scope_is_deserted(const struct scope *scope)
{
	if (scope->kind != SCOPE_TASKS || scope->tasks->threads.count > scope->tasks->n_exited)
		return false;
	/* After a loss there may be tasks that we never heard of. */
	return !scope->census.lossy || scope->guard.detached || perf_has_hung_up(scope->tracker);
}

size_t scope_memory(const struct scope *scope)
{
	return tasks_memory(scope->tasks) + scope->guard.verdicts.count * 64;
}
