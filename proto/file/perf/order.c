// SPDX-License-Identifier: MIT
#include "file/perf/order.h"

/* The memory of a run besides its data, including malloc's overhead. */
#define RUN_COST (sizeof(struct order_run) + 2 * sizeof(struct merge_item) + 32)

static void run_free(struct order *order, struct order_run *run)
{
	order->held -= RUN_COST + (run->data ? run->len : 0);
	free(run->data);
	free(run);
}

void order_done(struct order *order)
{
	for (size_t i = 0; i < order->n; i++)
		run_free(order, order->heap[i].reader);
	free(order->heap);
}

static int order_push(struct order *order, struct merge_item item)
{
	size_t i = order->n;

	if (order->n == order->capacity) {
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
	order->n++;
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

/* Checks the record again, since the file may have changed after the scan. */
static ALWAYS_INLINE bool run_peek(const struct order *order, const struct order_run *run,
				   struct ordered *ret)
{
	const struct perf_event_header *header = (const void *)(run->data + run->at);
	const uint32_t left = run->len - run->at;

	if (unlikely(run->at % 8 || left < sizeof(*header) || header->size < sizeof(*header) ||
		     header->size > left || (header->type >= TOOL_FIRST && run->in_file)))
		return false;
	ret->header = header;
	ret->event = events_find(order->events, header, *header);
	ret->offset = run->offset + (run->in_file ? run->at : 0);
	return ret->event;
}

/* The time up to which the first run is earlier than all others. */
static inline uint64_t order_horizon(const struct order *order)
{
	const struct merge_item *heap = order->heap;
	uint64_t horizon = order_is_full(order) ? UINT64_MAX : order->limit;

	for (size_t i = 1; i < MIN(order->n, 3); i++)
		horizon = MIN(horizon, heap[i].time - (heap[i].rank < heap[0].rank));
	return horizon;
}

/* Takes records from the first run for as long as it is the first. Returns how many. */
static inline int order_take_run(struct order *order, int max, struct order_taker *taker,
				 struct error *err)
{
	const uint64_t horizon = order_horizon(order);
	struct merge_item top = order->heap[0];
	struct ordered record = { .time = top.time };
	struct order_run *run = top.reader;
	int taken = 0;

	if (unlikely(!run_peek(order, run, &record)))
		return run_changed(order, err);
	do {
		const int r = taker->take(taker, &record, err);

		if (unlikely(r < 0))
			return r;
		taken++;
		run->at += record.header->size;
		if (unlikely(run->at == run->len)) {
			run_free(order, run);
			order->n = merge_pop(order->heap, order->n);
			return taken;
		}
		if (unlikely(!run_peek(order, run, &record)))
			return run_changed(order, err);
		if (order->events->timed)
			record.time = event_time(record.event, record.header, *record.header);
	} while (record.time <= horizon && taken < max);

	top.time = record.time;
	merge_replace(order->heap, order->n, 0, top);
	return taken;
}

int order_take(struct order *order, int max, struct order_taker *taker, struct error *err)
{
	for (int taken = 0;;) {
		struct order_run *run;
		int r;

		order->due &= order->n && order->heap[0].time <= order->limit;
		if (taken >= max || !order_has_work(order))
			return 0;

		run = order->heap[0].reader;
		r = likely(run->data) ? 0 : run_load(order, run, err);
		if (r >= 0)
			r = order_take_run(order, max - taken, taker, err);
		if (unlikely(r < 0))
			return r;
		taken += r;
	}
}
