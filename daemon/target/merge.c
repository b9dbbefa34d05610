/* SPDX-License-Identifier: MIT */
/*
 * The merge goes up to a horizon that is read before any ring. A mapping is in its ring before the
 * code in it runs, so a sample from before the horizon never overtakes a record that it needs.
 *
 * A drain works for one slice, and is taken up again in the next turn of the loop. Users decide how
 * long a record takes to encode, so the clock sets that limit. The heads of the rings are read only
 * in its first turn, since records without a time can come without end.
 */
#include "target/merge.h"

#include "core/stats.h"
#include "source/perf/perf.h"
#include "target/cgroup_tracker.h"
#include "target/gap.h"
#include "target/owner_check.h"
#include "target/task_tracker.h"

#define BEHIND (16 * NS_PER_MS) /* the age of a backlog that is merged in runs */
#define RUN (2 * NS_PER_MS)
#define SWEEP_AHEAD 8 /* rings, whose tasks are prefetched */
#define STRIDE_MOST 256 /* steps between two looks at the clock, if they are quick */
#define STRIDE_TIME (JOB_SLICE / 8)

struct merge_reader {
	struct ring_reader *reader;
	struct input *input;
	const void *next; /* as in the ring reader */
	struct tasks_trail trail; /* of its last sample */
};

/*
 * A task's last batch of PEBS records is emptied as it leaves the CPU for good, when it has no ids
 * any more. It has had the CPU since the batch began, so the next exit there is its own.
 */
static NOINLINE void merge_name_exited(const struct target *target, struct sample *sample)
{
	const struct perf_ring *ring;
	struct task_ids ids;

	if (target->kind != TARGET_WIDE || !target->tracker || target->tracking.stale ||
	    gap_is_open(target) || !(sample->has & HAS(MODE)) || sample->mode != MODE_USER ||
	    !(sample->has & HAS(TIME)))
		return;
	ring = perf_find_ring(perf_of(target->tracker->sampler), (unsigned int)sample->cpu, -1);
	ids = ring ? ring_next_exit(&ring->ring) : (struct task_ids){ 0 };
	if (!ids.tid || ((sample->has & HAS(PID)) && sample->pid != (uint32_t)ids.pid))
		return;
	sample->pid = (uint32_t)ids.pid;
	sample->tid = (uint32_t)ids.tid;
	sample->has |= HAS(PID) | HAS(TID);
}

static inline void merge_put_sample(struct input *input, struct record *record)
{
	struct sample *sample = &record->sample;
	struct target *target = input->target;
	const struct process *process;

	if (unlikely(target->owner_check.on) && !owner_check_sample(target, sample)) {
		/* In later drains, even a count would reveal something of another's process. */
		list_for_each(struct listener, listener, &input->subscribers, in_input)
			if (target->owner_check.detach_pass == target->pass ||
			    !(sample->has & HAS(PID)))
				listener->ops->withhold(listener);
		return;
	}

	if (unlikely(!(sample->has & HAS(TID))))
		merge_name_exited(target, sample);
	process = tasks_name(target->tasks, sample);
	if (unlikely(!process) && (sample->has & HAS(PID)) && target->kind != TARGET_REPLAY) {
		task_tracker_add(target, (uint32_t)sample->pid);
		process = tasks_name(target->tasks, sample);
	}
	if (unlikely(cgroup_tracker_doubts(input, sample)))
		cgroup_tracker_correct(input, sample);
	if (unlikely(sample->has & HAS(PHYS)) && target->kind != TARGET_REPLAY) {
		int node = numa_node(target->numa, sample->phys);

		sample->node = (uint64_t)node;
		sample->has |= node >= 0 ? HAS(NODE) : 0;
	}

	for (struct list *at = input->subscribers.next; at != &input->subscribers; at = at->next) {
		struct listener *listener = container_of(at, struct listener, in_input);

		listener->ops->sample(listener, process, record, input->time);
	}
}

void merge_put(struct sink *sink, struct record *record)
{
	struct input *input = container_of(sink, struct input, sink);

	if (likely(record_is_sample(record))) {
		if (likely(!list_empty(&input->subscribers)))
			merge_put_sample(input, record);
		if ((record->sample.has & HAS(CPU)) && (record->sample.has & HAS(ADDR)))
			input->marks[record->sample.cpu % INPUT_MARKS] =
				(struct input_mark){ input->time, record->sample.addr };
	} else if (record->type == RECORD_TASK || record->type == RECORD_MAP) {
		cgroup_tracker_announce(input->target, record);
	} else {
		list_for_each(struct listener, listener, &input->subscribers, in_input)
			listener->ops->control(listener, record);
	}
}

void merge_put_tracked(struct sink *sink, struct record *record)
{
	struct target *target = container_of(sink, struct input, sink)->target;

	if (record->type == RECORD_TASK)
		list_for_each(struct input, input, &target->inputs, in_target)
			if (input->sampler->coverage)
				coverage_change(input->sampler->coverage, &record->task);
	task_tracker_take(target, record);
}

/*
 * With many rings, a step would miss the cache six times in a row. So this notes what the last step
 * of @stepped has touched, and prefetches the same for the reader whose turn is after the next.
 */
static inline void merge_look_ahead(const struct target *target, struct merge_reader *stepped)
{
	const struct merge_item *heap = target->heap;
	const struct merge_reader *soon = heap[1 + (heap[2].time < heap[1].time)].reader;

	stepped->next = stepped->reader->next;
	tasks_note_trail(target->tasks, &stepped->trail);
	for (size_t i = 3; i < 7; i++)
		prefetch(heap[i].reader, sizeof(struct merge_reader));
	prefetch(soon->reader, 192);
	prefetch(soon->next, 128);
	tasks_prefetch_trail(&soon->trail);
}

/* The time of the next task, mapping or move, which no run may pass. */
static uint64_t merge_fence(const struct target *target, size_t n, uint64_t horizon)
{
	uint64_t fence = MIN(horizon, MAX(target->cgroups.due, 1));

	for (size_t i = 0; i < n; i++)
		if (((struct merge_reader *)target->heap[i].reader)->input->is_tracker)
			fence = MIN(fence, target->heap[i].time);
	return fence;
}

struct merge_pace {
	size_t stride, left; /* steps from one look at the clock to the next */
	uint64_t looked;
};

static NOINLINE void merge_look_at_clock(struct merge_pace *pace)
{
	const uint64_t before = pace->looked;

	pace->looked = now_ns();
	pace->stride = pace->looked - before < STRIDE_TIME ? MIN(2 * pace->stride, STRIDE_MOST)
							   : MAX(pace->stride / 2, 1);
	pace->left = job_has_time() ? pace->stride : 0;
}

/* Takes the record at @time, and returns the time of the next. pace->left is 0 once time is up. */
static inline uint64_t merge_take(const struct merge_reader *reader, uint64_t time,
				  struct merge_pace *pace)
{
	reader->input->time = time;
	time = reader->reader->ops->step(reader->reader);
	if (unlikely(!--pace->left))
		merge_look_at_clock(pace);
	return time;
}

/* The reader of heap[@i], if that is in the heap and has records from before @until. */
static inline struct ring_reader *merge_due(const struct merge_item *heap, size_t n, size_t i,
					    uint64_t until)
{
	return i < n && heap[i].time < until ? ((struct merge_reader *)heap[i].reader)->reader
					     : NULL;
}

/* Prefetches for the four rings from heap[@i] on, each a link further than the one behind it. */
static ALWAYS_INLINE void merge_sweep_ahead(const struct merge_item *heap, size_t n, size_t i,
					    uint64_t until)
{
	struct ring_reader *reader;

	if (i + 3 < n)
		prefetch(heap[i + 3].reader, sizeof(struct merge_reader));
	if ((reader = merge_due(heap, n, i + 2, until)))
		prefetch(reader, 256);
	if ((reader = merge_due(heap, n, i + 1, until)))
		prefetch(reader->next, KIB + KIB / 2);
	if ((reader = merge_due(heap, n, i, until)) && reader->ops->look_ahead)
		reader->ops->look_ahead(reader, until);
}

/*
 * To catch up with many rings, it reads each up to @until in one run, where the same task goes on
 * and the heap is spared. That keeps the order of each CPU, and gives up that between CPUs.
 * Returns whether the runs were long enough for that to pay. *@size is that of the heap.
 */
static bool merge_sweep(struct merge_item *heap, size_t *size, uint64_t until, uint64_t horizon,
			struct merge_pace *pace)
{
	const size_t n = *size;
	size_t kept = 0, runs = 0, records = 0;

	for (size_t i = 0; i < SWEEP_AHEAD; i++)
		merge_sweep_ahead(heap, n, i, until);
	for (size_t i = 0; i < n; i++) {
		struct merge_item item = heap[i];
		const struct merge_reader *reader = item.reader;

		if (pace->left)
			merge_sweep_ahead(heap, n, i + SWEEP_AHEAD, until);
		if (pace->left && item.time < until && reader->input->has_runs) {
			reader->input->sampler->expects = false;
			for (runs++; pace->left && item.time < until; records++)
				item.time = merge_take(reader, item.time, pace);
			reader->input->sampler->expects = true;
		}
		heap[kept] = item;
		kept += item.time < horizon;
	}
	merge_build(heap, kept);
	*size = kept;
	return records >= 2 * runs;
}

/* After a sleep, each ring's header page is a miss in the cache and in the TLB. */
static ALWAYS_INLINE void merge_begin_ahead(struct ring_reader *const *readers, size_t n)
{
	if (n > 16)
		prefetch(readers[16], 256);
	if (n > 8)
		prefetch(readers[8]->next, 1);
}

/* Begins the rings of @only, or with NULL all. Returns how many; *@ret of them are in the heap. */
static size_t merge_begin(struct target *target, const struct input *only, uint64_t horizon,
			  size_t *ret)
{
	size_t n_readers = 0, n = 0;

	list_for_each(struct input, input, &target->inputs, in_target)
		for (size_t i = 0; (!only || input == only) && i < input->sampler->n_readers; i++) {
			struct ring_reader *reader = input->sampler->readers[i];

			if (!target->begun)
				merge_begin_ahead(input->sampler->readers + i,
						  input->sampler->n_readers - i);
			input->sampler->horizon = horizon;
			input->sampler->expects = input->sampler->n_readers >= MANY_READERS;
			input->sampler->resumes = target->begun && !only;
			target->readers[n_readers].reader = reader;
			target->readers[n_readers].input = input;
			target->heap[n] =
				(struct merge_item){ reader->ops->begin(reader), n_readers,
						     &target->readers[n_readers] };
			n += target->heap[n].time < horizon;
			n_readers++;
		}
	merge_build(target->heap, n);
	*ret = n;
	return n_readers;
}

/* Merges the rings of @only, or with NULL all. Returns whether it got to @horizon. */
static bool merge_until(struct target *target, const struct input *only, uint64_t horizon)
{
	struct merge_item *heap = target->heap;
	struct merge_pace pace = { 8, 8 };
	size_t n_readers, n;
	uint64_t fence;

	target->pass++;
	target->waits = false;
	cgroup_tracker_update(target);
	n_readers = merge_begin(target, only, horizon, &n);
	pace.looked = now_ns();
	target->in_runs = n >= MANY_READERS && ((target->begun && target->in_runs) ||
						heap[0].time + BEHIND < pace.looked);
	fence = target->in_runs ? merge_fence(target, n, horizon) : 0;

	while (n && pace.left) {
		struct merge_reader *first = heap[0].reader;
		uint64_t time;

		if (unlikely(gap_is_open(target))) {
			fence = 0;
			target->waits = gap_holds(target, first->reader, heap[0].time);
			if (target->waits)
				break;
		}
		/* A sweep visits every ring, which does not pay if a task record is near. */
		if (first->input->has_runs && heap[0].time + RUN / 8 < fence) {
			if (!merge_sweep(heap, &n, MIN(fence, heap[0].time + RUN), horizon, &pace))
				fence = 0;
			continue;
		}
		time = merge_take(first, heap[0].time, &pace);
		if (time < horizon)
			merge_replace(heap, n, 0,
				      (struct merge_item){ time, heap[0].rank, heap[0].reader });
		else
			n = merge_pop(heap, n);
		if (fence && first->input->is_tracker)
			fence = merge_fence(target, n, horizon);
		if (n >= MANY_READERS)
			merge_look_ahead(target, first);
	}

	for (size_t i = 0; i < n_readers; i++)
		target->readers[i].reader->ops->end(target->readers[i].reader);
	if (!n)
		maps_reader_renew_patience(&target->maps);
	return !n;
}

void merge_notify(struct target *target)
{
	list_for_each(struct listener, listener, &target->listeners, in_target)
		listener->ops->drained(listener);
}

/* Returns whether every input has been flushed for the present drain. */
static bool merge_flush(struct target *target)
{
	target->rest = 0;
	list_for_each(struct input, input, &target->inputs, in_target) {
		struct sampler *sampler = input->sampler;

		if (input->unflushed && !sampler->stopped && sampler->ops->flush(sampler))
			return false;
		input->unflushed = false;
		target->rest += sampler->flush_rest;
	}
	return true;
}

bool merge_turn(struct target *target)
{
	const uint64_t start = now_ns();
	uint64_t horizon = target->unfinished ?: start;
	bool finished = false;

	list_for_each(struct listener, listener, &target->listeners, in_target)
		horizon = MIN(horizon, listener->hold ?: horizon);

	if (!target->unfinished)
		list_for_each(struct input, input, &target->inputs, in_target)
			input->unflushed = input->sampler->ops->flush;
	if (merge_flush(target)) {
		finished = merge_until(target, NULL, horizon);
		target->begun = !finished;
	}
	target->unfinished = finished ? 0 : horizon;
	target->merged = finished ? horizon : target->merged;
	if (finished)
		gap_advance(target, horizon);
	cgroup_tracker_advance(target, target->merged);
	merge_notify(target);

	target->drained = now_ns();
	durations_add(&stats.drains, target->drained - start);
	return finished;
}

int merge_step(struct target *target, uint64_t time)
{
	if (target->merged < time)
		merge_turn(target);
	if (target->merged >= time)
		return 0;

	/* If the drain is finished, it was an older one, or another session holds it back. */
	target_kick(target);
	return target->unfinished && !target->waits ? STEP_MORE : STEP_WAIT;
}

int merge_rest_step(struct input *input)
{
	if (merge_until(input->target, input, READER_EMPTY))
		return 0;
	return input->target->waits ? STEP_WAIT : STEP_MORE;
}

int merge_add(struct input *input)
{
	struct target *target = input->target;
	size_t n = input->sampler->n_readers + 1;
	struct merge_reader *readers;
	struct merge_item *heap;

	list_for_each(struct input, other, &target->inputs, in_target)
		n += other->sampler->n_readers;
	if (n > target->capacity) {
		heap = reallocarray(target->heap, n, sizeof(*heap));
		target->heap = heap ?: target->heap;
		readers = calloc(n, sizeof(*readers));
		if (!heap || !readers) {
			free(readers);
			return -ENOMEM;
		}
		free(target->readers);
		target->readers = readers;
		target->capacity = n;
	}
	list_append(&target->inputs, &input->in_target);
	cgroup_tracker_update(target);
	return 0;
}
