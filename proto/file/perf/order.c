// SPDX-License-Identifier: MIT
#include "file/perf/order.h"

#include "base/prefetch.h"

/* The memory of a run besides its data, including malloc's overhead. */
#define RUN_COST (sizeof(struct order_run) + 2 * sizeof(struct merge_item) + 32)

#define STREAK_MIN 8
#define PREFETCH_AHEAD 512

/* A key has the time of a run's next record, then the run's rank, then its slot. */
#define SLOT_BITS 24
#define KEY_NONE (~(unsigned __int128)0)

_Static_assert(ORDER_MEMORY_MAX / RUN_COST < BIT(SLOT_BITS) / 16, "too many runs for their slots");

static inline unsigned __int128 key_of(uint64_t time, uint64_t rank_and_slot)
{
	return (unsigned __int128)time << 64 | rank_and_slot;
}

static void run_free(struct order *order, struct order_run *run)
{
	order->held -= RUN_COST + (run->data ? run->len : 0);
	order->n--;
	free(run->data);
	free(run);
}

void order_done(struct order *order)
{
	for (size_t i = 0; i < order->n_waiting; i++)
		run_free(order, order->heap[i].reader);
	for (size_t i = 0; i < order->width; i++)
		if (order->open[i])
			run_free(order, order->open[i]);
	free(order->heap);
	free(order->open);
	free(order->free_slots);
	free(order->tree);
	free(order->spent);
}

static int order_push(struct order *order, struct merge_item item)
{
	size_t i = order->n_waiting;

	if (order->n_waiting == order->capacity) {
		size_t capacity = 2 * order->capacity + 64;
		struct merge_item *heap = reallocarray(order->heap, capacity, sizeof(*heap));

		if (!heap)
			return -ENOMEM;
		order->heap = heap;
		order->capacity = capacity;
	}
	for (; i && merge_before(&item, &order->heap[(i - 1) / 2]); i = (i - 1) / 2)
		order->heap[i] = order->heap[(i - 1) / 2];
	order->heap[i] = item;
	order->n_waiting++;
	return 0;
}

/* The bytes that follow a sample's stack dump, or -1 if there is no dump or they vary. */
static ssize_t bytes_after_dump(const struct perf_event_attr *attr)
{
	const uint64_t type = attr->sample_type;
	const uint64_t words = PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION |
			       PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_CGROUP |
			       PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE;

	if (!(type & PERF_SAMPLE_STACK_USER) || (type & (PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_AUX)))
		return -1;
	return (ssize_t)sizeof(uint64_t) *
	       (1 + __builtin_popcountll(type & words) + !!(type & PERF_SAMPLE_WEIGHT_TYPE));
}

/*
 * Copies records, except the end of each stack dump that the kernel did not fill and that nothing
 * reads. A dump has its size before it, and the number of filled bytes after it.
 */
static void copy_records(const struct events *events, char *to, const char *from, size_t len)
{
	const struct perf_event_attr *attr = &events->all[0]->layout.attr;
	const size_t dump = attr->sample_stack_user;
	const ssize_t after = bytes_after_dump(attr);
	size_t done = 0;

	for (size_t at = 0; after >= 0 && at < len;) {
		const char *record = from + at;
		const struct perf_event_header header = header_at(record);
		size_t end, filled;

		at += header.size;
		if (header.type != PERF_RECORD_SAMPLE ||
		    header.size < sizeof(header) + sizeof(uint64_t) + dump + (size_t)after ||
		    events_find(events, record, header) != events->all[0])
			continue;
		end = at - (size_t)after;
		filled = word_at(from + end, 0);
		if (filled >= dump || word_at(from + end - dump - sizeof(uint64_t), 0) != dump)
			continue;
		memcpy(to + done, from + done, end - dump + filled - done);
		done = end;
	}
	memcpy(to + done, from + done, len - done);
}

int order_add(struct order *order, const void *data, size_t len, uint64_t first, uint64_t last,
	      uint64_t offset, bool in_file)
{
	const bool keep = !in_file || order->held < ORDER_CACHE;
	struct order_run *run = malloc(sizeof(*run));

	*run = (struct order_run){ offset, keep ? malloc(len) : NULL, (uint32_t)len, 0, in_file };
	order->held += RUN_COST + (run->data ? len : 0);
	order->n++;
	if ((keep && !run->data) ||
	    order_push(order, (struct merge_item){ first, order->rank++, run }) < 0) {
		run_free(order, run);
		return -ENOMEM;
	}
	if (keep)
		copy_records(order->events, run->data, data, len);
	order->latest = MAX(order->latest, last);
	if (!order->events->timed)
		order_end(order);
	return 0;
}

void order_end_round(struct order *order)
{
	order->limit = order->events->timed ? order->round : UINT64_MAX;
	order->round = order->latest;
	order->due = true;
}

void order_end(struct order *order)
{
	order->limit = UINT64_MAX;
	order->due = true;
}

static int run_changed(const struct order *order, struct error *err)
{
	return error_set(err, -EBADMSG, REASON_INVALID, "%s changed while it was read; read a copy",
			 order->in->name);
}

static int run_load(struct order *order, struct order_run *run, struct error *err)
{
	run->data = malloc(run->len);
	if (!run->data)
		return error_oom(err);
	order->held += run->len;
	return byte_reader_read_at(order->in, run->offset, run->data, run->len, err);
}

static inline const struct perf_event_header *run_record(const struct order_run *run)
{
	return (const void *)(run->data + run->at);
}

/* Finds the event of the next record, and checks it again: the file may have changed since the
 * scan. */
static ALWAYS_INLINE bool run_peek(const struct order *order, struct order_run *run)
{
	const struct perf_event_header *header = run_record(run);
	const uint32_t left = run->len - run->at;

	if (unlikely(run->at % 8 || left < sizeof(*header) || header->size < sizeof(*header) ||
		     header->size > left || (header->type >= TOOL_FIRST && run->in_file)))
		return false;
	run->event = events_find(order->events, header, *header);
	return run->event;
}

/* Gives @slot a new key, and returns the least. */
static inline unsigned __int128 order_set_key(struct order *order, size_t slot,
					      unsigned __int128 key)
{
	unsigned __int128 *tree = order->tree;

	for (size_t i = order->width + slot; tree[i] = key, i > 1; i /= 2)
		key = MIN(key, tree[i ^ 1]);
	return key;
}

static int order_widen(struct order *order)
{
	const size_t was = order->width, width = MAX(2 * was, 1);
	CLEANUP(freep) unsigned __int128 *tree = calloc(2 * width, sizeof(*tree));
	CLEANUP(freep) struct order_run **open = calloc(width, sizeof(*open));
	CLEANUP(freep) size_t *free_slots = calloc(width, sizeof(*free_slots));

	if (!tree || !open || !free_slots)
		return -ENOMEM;
	memset(tree, 0xff, 2 * width * sizeof(*tree));
	SWAP(order->tree, tree);
	SWAP(order->open, open);
	SWAP(order->free_slots, free_slots);
	order->width = width;
	for (size_t slot = 0; slot < was; slot++) {
		order->open[slot] = open[slot];
		order_set_key(order, slot, tree[was + slot]);
	}
	for (size_t slot = was; slot < width; slot++)
		order->free_slots[order->n_free++] = slot;
	return 0;
}

/* Moves the first run that waits into the tree. */
static int order_open_run(struct order *order, struct error *err)
{
	const struct merge_item first = order->heap[0];
	struct order_run *run = first.reader;
	int r = likely(run->data) ? 0 : run_load(order, run, err);
	size_t slot;

	if (r < 0)
		return r;
	if (!run_peek(order, run))
		return run_changed(order, err);
	if (!order->n_free && order_widen(order) < 0)
		return error_oom(err);
	slot = order->free_slots[--order->n_free];
	order->open[slot] = run;
	order_set_key(order, slot, key_of(first.time, first.rank << SLOT_BITS | slot));
	order->n_waiting = merge_pop(order->heap, order->n_waiting);
	return 0;
}

static unsigned __int128 order_first_open(const struct order *order)
{
	return order->width ? order->tree[1] : KEY_NONE;
}

static unsigned __int128 order_first_waiting(const struct order *order)
{
	return order->n_waiting ? key_of(order->heap[0].time, order->heap[0].rank << SLOT_BITS)
				: KEY_NONE;
}

/* The least key of the other slots. */
static unsigned __int128 order_runner_up(const struct order *order, size_t slot)
{
	unsigned __int128 key = KEY_NONE;

	for (size_t i = order->width + slot; i > 1; i /= 2)
		key = MIN(key, order->tree[i ^ 1]);
	return key;
}

static inline size_t key_slot(unsigned __int128 key)
{
	return (size_t)key % BIT(SLOT_BITS);
}

static inline struct ordered run_first(const struct order_run *run, uint64_t time)
{
	return (struct ordered){ run_record(run), run->event, time,
				 run->offset + (run->in_file ? run->at : 0) };
}

/* Moves on to the next record, and to its time. False if there is none. */
static ALWAYS_INLINE bool run_advance(const struct order *order, struct order_run *run,
				      uint64_t *time)
{
	run->at += run_record(run)->size;
	prefetch((const void *)((uintptr_t)run_record(run) + PREFETCH_AHEAD), 1);
	if (unlikely(!run_peek(order, run)))
		return false;
	if (order->events->timed)
		*time = event_time(order->events, run->event, run_record(run), *run_record(run));
	return true;
}

static int order_close_run(struct order *order, size_t slot, struct error *err)
{
	struct order_run *run = order->open[slot];

	if (run->at != run->len)
		return run_changed(order, err);
	order_set_key(order, slot, KEY_NONE);
	order->held -= run->len;
	free(order->spent);
	order->spent = STEAL(run->data);
	run_free(order, STEAL(order->open[slot]));
	order->free_slots[order->n_free++] = slot;
	return 0;
}

/*
 * These two take the first record, and then those that are before @horizon, up to @max in all or to
 * the end of a run. This one takes them from one run, for as long as that stays the first.
 */
static NOINLINE int order_take_run(struct order *order, unsigned __int128 horizon, size_t max,
				   struct order_batch *restrict batch, struct error *err)
{
	const unsigned __int128 key = order->tree[1], next = order_runner_up(order, key_slot(key));
	const uint64_t until = (uint64_t)(MIN(horizon, next) >> 64);
	struct order_run *run = order->open[key_slot(key)];
	uint64_t time = (uint64_t)(key >> 64);

	do {
		batch->at[batch->n++] = run_first(run, time);
		if (unlikely(!run_advance(order, run, &time)))
			return order_close_run(order, key_slot(key), err);
	} while (time < until && batch->n < max);
	order_set_key(order, key_slot(key), key_of(time, (uint64_t)key));
	return 0;
}

/* This one takes them from all runs. */
static NOINLINE int order_take_mixed(struct order *order, unsigned __int128 horizon, size_t max,
				     struct order_batch *restrict batch, struct error *err)
{
	unsigned __int128 key = order->tree[1];

	do {
		struct order_run *run = order->open[key_slot(key)];
		uint64_t time = (uint64_t)(key >> 64);

		batch->at[batch->n++] = run_first(run, time);
		if (unlikely(!run_advance(order, run, &time)))
			return order_close_run(order, key_slot(key), err);
		key = order_set_key(order, key_slot(key), key_of(time, (uint64_t)key));
	} while (key < horizon && batch->n < max);
	return 0;
}

int order_take(struct order *order, size_t max, struct order_batch *batch, struct error *err)
{
	const unsigned __int128 limit = key_of(order->limit, UINT64_MAX);
	int r = 0;

	for (batch->n = 0; r == 0;) {
		const unsigned __int128 open = order_first_open(order);
		const unsigned __int128 waiting = order_first_waiting(order);
		const unsigned __int128 horizon =
			order_is_full(order) ? waiting : MIN(waiting, limit);

		order->due &= MIN(open, waiting) < limit;
		if (batch->n || !order_has_work(order))
			break;
		if (waiting < open) {
			r = order_open_run(order, err);
			continue;
		}
		r = (order->mixed ? order_take_mixed : order_take_run)(
			order, horizon, MIN(max, ORDER_BATCH), batch, err);
		/* A run that gives only a few records in a row shows that the runs are mixed. */
		order->mixed = !order->mixed && batch->n < STREAK_MIN;
	}
	return r;
}
