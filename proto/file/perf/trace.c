// SPDX-License-Identifier: MIT
#include "file/perf/trace.h"

#define UNKNOWN UINT32_MAX
#define BTS_INFO_SNAPSHOTS 5
#define LOWEST_ADDRESS 4096

void trace_done(struct trace *trace)
{
	free(trace->extents);
	table_done(&trace->pids);
	buf_done(&trace->batch);
}

void trace_set_kind(struct trace *trace, struct byte_span info)
{
	trace->kind = (uint32_t)bytes_u64(&info);
	trace->pmu = bytes_u64(&info);
	bytes_take(&info, (BTS_INFO_SNAPSHOTS - 1) * sizeof(uint64_t));
	trace->snapshots = bytes_u64(&info);
}

const char *trace_kind_name(const struct trace *trace)
{
	static const char *const names[] = { NULL, "Intel PT", "BTS", "CoreSight", "Arm SPE" };

	return trace->kind && trace->kind < ARRAY_SIZE(names) ? names[trace->kind] : "AUX";
}

static int trace_learn_task(struct trace *trace, uint32_t pid, uint32_t tid)
{
	return table_put(&trace->pids, tid, (void *)((uintptr_t)pid + 1));
}

static int trace_learn_extent(struct trace *trace, const struct file_event *event,
			      const void *record)
{
	const struct perf_event_attr *attr = &event->layout.attr;
	const uint64_t type = attr->sample_id_all ? attr->sample_type : 0;
	const size_t size = header_at(record).size;
	struct byte_span body = body_of(record);
	struct aux_extent extent;
	uint64_t aligned[16];

	extent.start = bytes_u64(&body);
	extent.end = extent.start + bytes_u64(&body);
	if (extent.end <= extent.start || size > sizeof(aligned) ||
	    perf_decode_origin(&event->layout, memcpy(aligned, record, size), &extent.origin) < 0)
		return 0;
	if (!(type & PERF_SAMPLE_TID))
		extent.origin.pid = extent.origin.tid = UNKNOWN;
	if (!(type & PERF_SAMPLE_CPU))
		extent.origin.cpu = UNKNOWN;

	if (!trace->extents)
		trace->extents = calloc(EXTENTS_MAX, sizeof(extent));
	if (!trace->extents)
		return -ENOMEM;
	if (trace->n_extents < EXTENTS_MAX && !trace->snapshots)
		trace->extents[trace->n_extents++] = extent;
	return trace_learn_task(trace, extent.origin.pid, extent.origin.tid);
}

int trace_learn(struct trace *trace, const struct file_event *event, const void *record)
{
	const uint32_t type = header_at(record).type;
	struct byte_span body = body_of(record);
	uint32_t pid;

	if (type == PERF_RECORD_AUX)
		return trace_learn_extent(trace, event, record);
	if (type != PERF_RECORD_ITRACE_START && type != PERF_RECORD_COMM)
		return 0;
	pid = bytes_u32(&body);
	return trace_learn_task(trace, pid, bytes_u32(&body));
}

/* A buffer belongs to one CPU, or else to one thread. */
static bool trace_owns(const struct trace *trace, const struct aux_extent *extent)
{
	return trace->cpu != UNKNOWN ? extent->origin.cpu == trace->cpu
				     : extent->origin.tid == trace->tid;
}

static void trace_drop_passed(struct trace *trace)
{
	size_t n = 0;

	for (size_t i = 0; i < trace->n_extents; i++)
		if (!trace_owns(trace, &trace->extents[i]) || trace->extents[i].end > trace->at)
			trace->extents[n++] = trace->extents[i];
	trace->n_extents = n;
}

int trace_begin(struct trace *trace, struct byte_span body)
{
	trace_drop_passed(trace);
	trace->left = bytes_u64(&body);
	trace->at = bytes_u64(&body);
	bytes_take(&body, sizeof(uint64_t) + sizeof(uint32_t));
	trace->tid = bytes_u32(&body);
	trace->cpu = bytes_u32(&body);
	trace->next_extent = 0;
	return body.overrun || trace->left > UINT64_MAX - trace->at ? -EBADMSG : 0;
}

/* The extent that holds the next byte, else the first after it, else NULL. */
static const struct aux_extent *trace_extent(struct trace *trace)
{
	for (; trace->next_extent < trace->n_extents; trace->next_extent++) {
		const struct aux_extent *extent = &trace->extents[trace->next_extent];

		if (trace_owns(trace, extent) && extent->end > trace->at)
			return extent;
	}
	return NULL;
}

static struct branches_record
trace_origin(const struct trace *trace, const struct aux_extent *extent, const struct order *order)
{
	struct branches_record head = { .time = order->latest, .tid = UNKNOWN, .cpu = trace->cpu };

	if (extent) {
		head.time = extent->origin.time ?: order->latest;
		head.tid = extent->origin.tid;
		head.cpu = extent->origin.cpu;
	} else if (trace->cpu == UNKNOWN) {
		head.tid = trace->tid;
	}
	head.pid = (uint32_t)((uintptr_t)table_get(&trace->pids, head.tid) - 1);
	head.time = order->events->timed ? MAX(head.time, trace->time) : 0;
	return head;
}

/*
 * The kernel leaves zeros, not always 24 of them, where one chunk of its buffer meets the next. The
 * first record of a trace also begins with a zero, but its last word is no address.
 */
static bool is_filler(const char *data)
{
	return !word_at(data, 0) && (!word_at(data, 1) || word_at(data, 2) >= LOWEST_ADDRESS);
}

ssize_t trace_read(struct trace *trace, const char *data, size_t len, struct order *order)
{
	const struct aux_extent *extent = trace_extent(trace);
	struct buf *batch = &trace->batch;
	uint64_t span = trace->left;
	struct branches_record head;
	size_t taken = 0;

	if (extent && extent->start > trace->at) {
		span = MIN(span, extent->start - trace->at);
		extent = NULL;
	} else if (extent) {
		span = MIN(span, extent->end - trace->at);
	}
	len = MIN(len, span);

	batch->len = 0;
	head = trace_origin(trace, extent, order);
	buf_add(batch, &head, sizeof(head));
	while (trace->kind == TRACE_BTS && len - taken >= BTS_RECORD_SIZE &&
	       batch->len < sizeof(head) + (size_t)BTS_RECORD_SIZE * BRANCHES_MAX) {
		if (!extent && is_filler(data + taken)) {
			taken += sizeof(uint64_t);
			continue;
		}
		buf_add(batch, data + taken, BTS_RECORD_SIZE);
		taken += BTS_RECORD_SIZE;
	}
	if (trace->kind != TRACE_BTS || span - taken < BTS_RECORD_SIZE)
		taken = len;

	if (batch->len > sizeof(head)) {
		head.header = (struct perf_event_header){ ORDER_BRANCHES, 0, (uint16_t)batch->len };
		memcpy(batch->data, &head, sizeof(head));
		trace->time = head.time;
		if (order_add(order, batch->data, batch->len, head.time, head.time, 0, false) < 0)
			return -ENOMEM;
	}
	trace->at += taken;
	trace->left -= taken;
	return (ssize_t)taken;
}
