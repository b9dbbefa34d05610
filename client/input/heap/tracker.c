// SPDX-License-Identifier: MIT
#include "input/heap/tracker.h"

/* Events wait in the log for the samples of their time, up to these amounts. */
#define UNREAD_WORDS_MAX (HEAP_CHUNKS / 4 * HEAP_CHUNK_WORDS)
#define TAKEN_CHUNKS_MAX (HEAP_CHUNKS / 2)

#define SPARE_STACKS 4096

static bool drop_heap(uint64_t key, void *value, void *context)
{
	heap_objects_done(&((struct process_heap *)value)->objects);
	free(value);
	return true;
}

static void remove_heap(struct heap_tracker *tracker, struct table *table, uint64_t key)
{
	struct process_heap *heap = table_remove(table, key);

	if (heap)
		drop_heap(key, heap, NULL);
	tracker->recent = NULL;
}

void heap_tracker_done(struct heap_tracker *tracker)
{
	table_prune(&tracker->heaps, drop_heap, NULL);
	table_prune(&tracker->forks, drop_heap, NULL);
	table_done(&tracker->heaps);
	table_done(&tracker->forks);
	table_done(&tracker->stacks);
	for (struct call_stack *stack = tracker->all_stacks, *next; stack; stack = next) {
		next = stack->next;
		free(stack);
	}
}

static uint64_t stack_key(uint64_t image, const uint64_t *frames, size_t n)
{
	for (size_t i = 0; i < n; i++)
		image = (image << 23 | image >> 41) * UINT64_C(0x9e3779b97f4a7c15) ^ frames[i];
	return image;
}

static void stack_unlist(struct heap_tracker *tracker, const struct call_stack *stack)
{
	const uint64_t key = stack_key(stack->image, stack->frames, stack->n_frames);

	if (table_get(&tracker->stacks, key) == stack)
		table_remove(&tracker->stacks, key);
}

static void mark_stack(const struct allocation *object)
{
	if (object->stack)
		object->stack->marked = true;
}

static size_t mark_heaps(const struct table *heaps)
{
	size_t n = 0;

	table_for_each(slot, heaps) {
		const struct process_heap *heap = slot->value;

		heap_objects_visit(&heap->objects, mark_stack);
		n += heap->objects.n;
	}
	return n;
}

/* Frees the stacks that no object has, so that memory follows the objects and not the calls. */
static void collect_stacks(struct heap_tracker *tracker)
{
	const size_t n_objects = mark_heaps(&tracker->heaps) + mark_heaps(&tracker->forks);

	for (size_t i = 0; i < HEAP_HISTORY; i++)
		mark_stack(&tracker->history[i].object);
	for (struct call_stack **link = &tracker->all_stacks, *stack; (stack = *link);) {
		if (stack->marked) {
			stack->marked = false;
			link = &stack->next;
			continue;
		}
		*link = stack->next;
		stack_unlist(tracker, stack);
		tracker->n_stacks--;
		free(stack);
	}
	tracker->collect_at = 2 * tracker->n_stacks + n_objects / 16;
}

static NOINLINE struct call_stack *add_stack(struct heap_tracker *tracker,
					     const struct heap_event *event, uint64_t key)
{
	const size_t bytes = event->n_frames * sizeof(*event->frames);
	struct call_stack *stack = malloc(sizeof(*stack) + bytes);

	table_put(&tracker->stacks, key, stack);
	*stack = (struct call_stack){ event->image, event->time, .next = tracker->all_stacks,
				      .n_frames = event->n_frames };
	memcpy(stack->frames, event->frames, bytes);
	tracker->n_stacks++;
	return tracker->all_stacks = stack;
}

static ALWAYS_INLINE struct call_stack *get_stack(struct heap_tracker *tracker,
						  const struct heap_event *event)
{
	const uint64_t key = stack_key(event->image, event->frames, event->n_frames);
	struct call_stack *stack = table_get(&tracker->stacks, key);
	bool same = stack && stack->image == event->image && stack->n_frames == event->n_frames;

	for (size_t i = 0; same && i < event->n_frames; i++)
		same = stack->frames[i] == event->frames[i];
	return same ? stack : add_stack(tracker, event, key);
}

static NOINLINE struct process_heap *start_heap(struct heap_tracker *tracker,
						const struct heap_event *event, uint64_t token)
{
	struct process_heap *heap = token ? table_remove(&tracker->forks, token) : NULL;

	heap = heap ?: calloc(1, sizeof(*heap));
	remove_heap(tracker, &tracker->heaps, event->pid);
	table_put(&tracker->heaps, event->pid, heap);
	*heap = (struct process_heap){ heap->objects, event->image, event->time };
	return heap;
}

/* A process whose start was lost gets its heap here. */
static ALWAYS_INLINE struct process_heap *heap_of(struct heap_tracker *tracker,
						  const struct heap_event *event)
{
	struct process_heap *heap = tracker->recent;

	if (!heap || tracker->recent_pid != event->pid)
		heap = table_get(&tracker->heaps, event->pid);
	if (!heap || heap->image != event->image)
		heap = start_heap(tracker, event, 0);
	tracker->recent_pid = event->pid;
	return tracker->recent = heap;
}

static NOINLINE void replay_process(struct heap_tracker *tracker, const struct heap_event *event)
{
	struct process_heap *parent, *copy;

	if (event->kind == HEAP_START) {
		start_heap(tracker, event, event->size);
		if (!event->size) {
			log_reader_abandon(&tracker->reader, event->pid, event->image);
			tracker->own_malloc |= event->address == HEAP_OWN_MALLOC;
		}
		return;
	}
	parent = heap_of(tracker, event);
	remove_heap(tracker, &tracker->forks, event->size);
	copy = table_ensure(&tracker->forks, event->size, sizeof(*copy));
	heap_objects_fork(&copy->objects, &parent->objects);
}

static NOINLINE void settle_young(struct heap_tracker *tracker)
{
	for (size_t i = 0; tracker->young_heap && i < ARRAY_SIZE(tracker->young); i++) {
		if (tracker->young[i].address)
			heap_objects_add(&tracker->young_heap->objects, &tracker->young[i]);
		tracker->young[i].address = 0;
	}
	tracker->young_heap = NULL;
}

/*
 * Replays a call for which no sample has come. It leaves no history, and an object that is freed
 * soon never gets further than `young`. That keeps up with a program that does nothing but
 * allocate.
 */
static ALWAYS_INLINE void skim_call(struct heap_tracker *tracker, const struct heap_event *event)
{
	struct allocation *slot = &tracker->young[event->address / 16 % ARRAY_SIZE(tracker->young)];
	struct heap_objects *objects = &tracker->young_heap->objects;
	struct allocation freed;

	if (event->kind == HEAP_FREE && slot->address == event->address) {
		slot->address = 0;
	} else if (event->kind == HEAP_FREE) {
		heap_objects_remove(objects, event->address, &freed);
	} else {
		if (slot->address && slot->address != event->address)
			heap_objects_add(objects, slot);
		*slot = (struct allocation){ event->address, event->size, event->time,
					     get_stack(tracker, event) };
	}
}

static ALWAYS_INLINE void replay_call(struct heap_tracker *tracker, const struct heap_event *event)
{
	struct heap_call *call = &tracker->history[tracker->n_calls++ % HEAP_HISTORY];
	struct process_heap *heap = heap_of(tracker, event);

	tracker->history_start = MAX(tracker->history_start, call->time);
	*call = (struct heap_call){ { event->address, event->size, event->time },
				    event->time,
				    event->pid,
				    event->tid,
				    event->kind == HEAP_FREE };
	if (call->is_free) {
		heap_objects_remove(&heap->objects, event->address, &call->object);
		return;
	}
	call->object.stack = get_stack(tracker, event);
	heap_objects_add(&heap->objects, &call->object);
}

static void forget_objects(struct heap_tracker *tracker)
{
	table_for_each(slot, &tracker->heaps)
		heap_objects_done(&((struct process_heap *)slot->value)->objects);
	table_prune(&tracker->forks, drop_heap, NULL);
	tracker->history_start = tracker->gap_end;
	tracker->gap_start = 0;
}

static ALWAYS_INLINE bool has_spare_stacks(const struct heap_tracker *tracker)
{
	return unlikely(tracker->n_stacks > tracker->collect_at + SPARE_STACKS);
}

static ALWAYS_INLINE bool is_past_gap_start(const struct heap_tracker *tracker, uint64_t time)
{
	return unlikely(tracker->gap_start) && time >= tracker->gap_start;
}

static ALWAYS_INLINE bool is_outside_gap(const struct heap_tracker *tracker, uint64_t time)
{
	return likely(time > tracker->gap_end) || tracker->gap_start;
}

static void replay_event(struct heap_tracker *tracker, const struct heap_event *event)
{
	if (is_past_gap_start(tracker, event->time))
		forget_objects(tracker);
	if (has_spare_stacks(tracker))
		collect_stacks(tracker);
	if (unlikely(event->kind > HEAP_ALLOCATE))
		replay_process(tracker, event);
	else if (is_outside_gap(tracker, event->time))
		replay_call(tracker, event);
	tracker->replayed = MAX(tracker->replayed, event->time);
}

void heap_tracker_refresh(struct heap_tracker *tracker, uint64_t now, uint64_t limit)
{
	const uint64_t before = tracker->reader.seen_until;
	uint64_t lost;

	log_reader_refresh(&tracker->reader, now, limit);
	lost = shared_load(&tracker->reader.log->lost);
	if (lost == tracker->lost)
		return;
	tracker->lost = lost;
	tracker->gap_start = tracker->gap_start ?: MAX(before, 1);
	tracker->gap_end = now;
}

void heap_tracker_advance(struct heap_tracker *tracker, uint64_t until)
{
	struct heap_event event;

	while (log_reader_next(&tracker->reader, until, &event))
		replay_event(tracker, &event);
	tracker->replayed = MAX(tracker->replayed, MIN(until, tracker->reader.seen_until));
	if (is_past_gap_start(tracker, tracker->replayed))
		forget_objects(tracker);
}

void heap_tracker_make_room(struct heap_tracker *tracker)
{
	struct log_reader *reader = &tracker->reader;
	struct heap_event event;
	uint64_t image = 0;
	uint32_t pid = 0; /* with @image, whose `young_heap` is */

	while ((reader->unread > UNREAD_WORDS_MAX || reader->n_taken > TAKEN_CHUNKS_MAX) &&
	       log_reader_next(reader, UINT64_MAX, &event)) {
		if (unlikely(event.kind > HEAP_ALLOCATE || is_past_gap_start(tracker, event.time) ||
			     has_spare_stacks(tracker) ||
			     (event.pid == pid && event.image != image))) {
			settle_young(tracker);
			pid = 0;
			replay_event(tracker, &event);
			continue;
		}
		if (unlikely(!tracker->young_heap) && is_outside_gap(tracker, event.time)) {
			tracker->young_heap = heap_of(tracker, &event);
			pid = event.pid;
			image = event.image;
		}
		if (unlikely(event.pid != pid || !tracker->young_heap)) {
			replay_event(tracker, &event);
			continue;
		}
		skim_call(tracker, &event);
		tracker->replayed = MAX(tracker->replayed, event.time);
		tracker->history_start = MAX(tracker->history_start, event.time);
	}
	settle_young(tracker);
}

static bool drop_if_past(uint64_t key, void *value, void *context)
{
	const struct process_heap *heap = value;

	return heap->gone && heap->gone < ((struct heap_tracker *)context)->replayed &&
	       drop_heap(key, value, NULL);
}

void heap_tracker_sweep(struct heap_tracker *tracker, bool (*is_gone)(uint32_t tid))
{
	const uint64_t now = tracker->reader.seen_until;

	log_reader_sweep(&tracker->reader, is_gone);
	table_prune(&tracker->heaps, drop_if_past, tracker);
	table_prune(&tracker->forks, drop_if_past, tracker);
	tracker->recent = NULL;
	table_for_each(slot, &tracker->heaps) {
		struct process_heap *heap = slot->value;

		heap->gone = heap->gone ?: is_gone((uint32_t)slot->key) ? now : 0;
	}
	/* A child that has not started by now comes from a fork that failed. */
	table_for_each(slot, &tracker->forks) {
		struct process_heap *heap = slot->value;

		heap->gone = heap->gone ?: now;
	}
}

void heap_tracker_exec(struct heap_tracker *tracker, uint32_t pid, uint64_t time)
{
	const struct process_heap *heap;

	heap_tracker_advance(tracker, time);
	heap = table_get(&tracker->heaps, pid);
	if (heap && heap->started < time)
		remove_heap(tracker, &tracker->heaps, pid);
}

void heap_tracker_remap(struct heap_tracker *tracker, uint32_t pid, uint64_t time, uint64_t start,
			uint64_t end)
{
	const struct process_heap *heap;

	heap_tracker_advance(tracker, time);
	heap = table_get(&tracker->heaps, pid);
	for (struct call_stack *stack = tracker->all_stacks; heap && stack; stack = stack->next) {
		if (stack->image != heap->image || stack->first_used >= time)
			continue;
		for (size_t i = 0; i < stack->n_frames; i++)
			if (stack->frames[i] - start < end - start) {
				stack->resolved = true;
				stack_unlist(tracker, stack);
			}
	}
}

/* The @age-th newest call, from 1; or NULL past the history. */
static const struct heap_call *past_call(const struct heap_tracker *tracker, uint64_t age)
{
	const struct heap_call *call = &tracker->history[(tracker->n_calls - age) % HEAP_HISTORY];

	return age <= HEAP_HISTORY && call->time > tracker->history_start ? call : NULL;
}

int heap_tracker_owners(struct heap_tracker *tracker, uint32_t pid, uint64_t address, uint64_t from,
			uint64_t to, struct allocation ret[HEAP_OWNERS_MAX])
{
	const struct process_heap *heap = table_get(&tracker->heaps, pid);
	const struct allocation *live = heap ? heap_objects_find(&heap->objects, address) : NULL;
	const struct heap_call *call;
	int n = 0;

	if (tracker->reader.damaged)
		return -1;
	if (live && live->born <= to)
		ret[n++] = *live;
	if (live && live->born <= from)
		return n;
	if (from <= tracker->history_start)
		return -1;
	for (uint64_t age = 1; (call = past_call(tracker, age)) && call->time >= from; age++) {
		if (!call->is_free || call->pid != pid || call->object.born > to ||
		    address - call->object.address >= call->object.size)
			continue;
		if (n == HEAP_OWNERS_MAX)
			return -1;
		ret[n++] = call->object;
	}
	return n;
}

void heap_tracker_calls_around(struct heap_tracker *tracker, uint32_t tid, uint64_t time,
			       struct heap_call *ret_before, struct heap_call *ret_after)
{
	const struct heap_call *call;
	struct heap_event event;

	*ret_before = *ret_after = (struct heap_call){ 0 };
	if (time <= tracker->history_start || tracker->reader.damaged)
		return;
	for (uint64_t age = 1; !ret_before->time && (call = past_call(tracker, age)); age++)
		if (call->tid == tid)
			*(call->time <= time ? ret_before : ret_after) = *call;
	if (ret_after->time || !log_reader_peek(&tracker->reader, tid, &event) ||
	    event.kind > HEAP_ALLOCATE || is_past_gap_start(tracker, event.time))
		return;
	*ret_after = (struct heap_call){ { event.address, event.size, event.time },
					 event.time,
					 event.pid,
					 tid,
					 event.kind == HEAP_FREE };
	if (!ret_after->is_free)
		ret_after->object.stack = get_stack(tracker, &event);
}
