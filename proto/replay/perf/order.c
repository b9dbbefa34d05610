// SPDX-License-Identifier: MIT
#include "replay/perf/order.h"

/* What a run costs besides its data, with malloc's share. */
#define RUN_COST (sizeof(struct run) + 2 * sizeof(struct merge_item) + 32)

static void run_free(struct order *order, struct run *run)
{
	order->held -= RUN_COST + (run->data ? run->len : 0);
	free(run->data);
	free(run);
}

void order_done(struct order *order)
{
	for (size_t i = 0; i < order->n; i++)
		run_free(order, order->heap[i].lane);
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

int order_add(struct order *order, const void *data, size_t len, uint64_t first, uint64_t last,
	      uint64_t offset, bool in_file)
{
	const bool keep = !in_file || order->held < ORDER_CACHE;
	struct run *run = malloc(sizeof(*run));

	if (!run)
		return -ENOMEM;
	*run = (struct run){ offset, keep ? malloc(len) : NULL, (uint32_t)len, 0, in_file };
	order->held += RUN_COST + (run->data ? len : 0);
	if ((keep && !run->data) ||
	    order_push(order, (struct merge_item){ first, order->rank++, run }) < 0) {
		run_free(order, run);
		return -ENOMEM;
	}
	if (keep)
		memcpy(run->data, data, len);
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
			 order->feed->name);
}

static int run_load(struct order *order, struct run *run, struct error *err)
{
	run->data = malloc(run->len);
	if (!run->data)
		return error_oom(err);
	order->held += run->len;
	return feed_read_at(order->feed, run->offset, run->data, run->len, err);
}

/* Checked anew, since the file may have changed after the run was noted. */
static inline const struct perf_event_header *run_record(const struct run *run)
{
	const struct perf_event_header *header = (const void *)(run->data + run->at);
	const uint32_t left = run->len - run->at;

	if (unlikely(run->at % 8 || left < sizeof(*header) || header->size < sizeof(*header) ||
		     header->size > left || (header->type >= TOOL_FIRST && run->in_file)))
		return NULL;
	return header;
}

static inline uint64_t order_time(const struct order *order, const struct perf_event_header *header)
{
	const struct file_event *event;

	if (!order->events->timed)
		return 0;
	event = events_find(order->events, header, *header);
	return event ? event_time(event, header, *header) : 0;
}

int order_take(struct order *order, int max,
	       int (*take)(void *context, const struct ordered *record, struct error *err),
	       void *context, struct error *err)
{
	struct merge_item *top = order->heap;
	int taken, r;

	for (taken = 0; taken < max; taken++) {
		struct ordered record;
		struct run *run;

		order->due &= order->n && top->time <= order->limit;
		if (!order_has_work(order))
			break;

		run = top->lane;
		if (unlikely(!run->data) && (r = run_load(order, run, err)) < 0)
			return r;
		record = (struct ordered){ run_record(run), top->time,
					   run->offset + (run->in_file ? run->at : 0) };
		if (unlikely(!record.header))
			return run_changed(order, err);
		r = take(context, &record, err);
		if (unlikely(r < 0))
			return r;

		run->at += record.header->size;
		if (unlikely(run->at == run->len)) {
			run_free(order, run);
			order->n = merge_pop(order->heap, order->n);
			continue;
		}
		record.header = run_record(run);
		top->time = record.header ? order_time(order, record.header) : 0;
		merge_sink(order->heap, order->n, 0);
	}
	return taken;
}
