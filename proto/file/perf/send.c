// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "base/json.h"
#include "file/perf/file.h"

#define MISC_DROPPED_BY_FILTER BIT(15)
#define THROTTLED_MAX (64 * KIB)

static void send_branches(struct perf_file *file, const struct branches_record *head)
{
	const char *at = (const char *)(head + 1), *end = (const char *)head + head->header.size;
	const struct text *name = NULL;
	struct record record;

	for (size_t i = 0; i < file->events.n && !name; i++)
		if (file->events.all[i]->layout.attr.type == file->trace.pmu)
			name = file->events.all[i]->name;

	for (; at < end; at += BTS_RECORD_SIZE) {
		struct sample *branch = &record.sample;

		record.type = RECORD_BRANCH;
		branch->has = HAS(GEN) | (name ? HAS(EVENT) : 0) |
			      (head->cpu != UINT32_MAX ? HAS(CPU) : 0) |
			      (head->pid != UINT32_MAX ? HAS(PID) : 0) |
			      (head->tid != UINT32_MAX ? HAS(TID) : 0);
		branch->gen = file->gen;
		branch->event = name;
		branch->cpu = head->cpu;
		branch->pid = head->pid;
		branch->tid = head->tid;
		if (bts_decode(at, branch))
			file->sink->put(file->sink, &record);
	}
}

static void send_lost(struct perf_file *file, enum stage stage, uint64_t count, uint64_t time,
		      int cpu)
{
	struct record record = { RECORD_LOST, .lost = { file->gen, time, cpu, stage, count } };

	file->sink->put(file->sink, &record);
}

static int send_change(struct perf_file *file, const struct file_event *event,
		       const struct perf_event_header *header)
{
	struct record record;
	int r = perf_decode_change(&event->layout, header, &file->scratch, &record);

	if (r <= 0)
		return r;
	if (record.type == RECORD_TASK)
		perf_cgroups_change(&file->cgroups, &record.task);
	if (record.type == RECORD_MAP) {
		struct map_record *map = &record.map;
		const bool kernel =
			map->pid == KERNEL_PID && startswith(map->path, PERF_KERNEL_PATH);

		features_find_build_id(&file->features, kernel ? PERF_KERNEL_PATH : map->path,
				       &map->id);
		if (kernel) {
			/* perf gives the address of the kernel's text as the offset. */
			map->path = "[kernel]";
			map->start = map->start ?: map->offset;
		}
		if (map->start >= map->end)
			return 0;
	}
	file->sink->put(file->sink, &record);
	return 0;
}

static int send_throttle(struct perf_file *file, bool active, struct byte_span body, int cpu)
{
	const uint64_t time = bytes_u64(&body);
	struct json_object *state;
	uint64_t stream, since;

	bytes_u64(&body);
	stream = bytes_u64(&body);
	if (body.overrun)
		return -EBADMSG;

	since = (uintptr_t)table_remove(&file->throttled, stream);
	if (active && time && file->throttled.count < THROTTLED_MAX &&
	    table_put(&file->throttled, stream, (void *)(uintptr_t)time) < 0)
		return -ENOMEM;

	state = record_state_new("throttled", active, time,
				 "the kernel's limit on the sample rate");
	if (cpu >= 0)
		json_set_int(state, "cpu", cpu);
	if (!active && since && since <= time)
		json_set_uint(state, "duration_ns", time - since);
	sink_put_json(file->sink, RECORD_STATE, state);
	return 0;
}

static int send_trouble(struct perf_file *file, const struct file_event *event,
			const struct perf_event_header *header)
{
	const struct perf_event_attr *attr = &event->layout.attr;
	struct byte_span body = body_of(header);
	struct perf_origin origin;
	uint64_t count;
	int cpu;

	if (perf_decode_origin(&event->layout, header, &origin) < 0)
		return -EBADMSG;
	cpu = attr->sample_id_all && (attr->sample_type & PERF_SAMPLE_CPU) ? (int)origin.cpu : -1;

	switch (header->type) {
	case PERF_RECORD_LOST:
		bytes_u64(&body);
		count = bytes_u64(&body);
		file->lost_told += count;
		if (count)
			send_lost(file, STAGE_KERNEL, count, origin.time, cpu);
		break;
	case PERF_RECORD_LOST_SAMPLES:
		/*
		 * With a time, the hardware lost these. Without, it is perf's total for full rings,
		 * or that of `dsctl export`, which has no pid.
		 */
		count = header->misc & MISC_DROPPED_BY_FILTER ? 0 : bytes_u64(&body);
		if (!origin.time &&
		    ((attr->read_format & PERF_FORMAT_LOST) || origin.pid == UINT32_MAX))
			file->lost_total += count;
		else if (count)
			send_lost(file, STAGE_HARDWARE, count, origin.time, cpu);
		break;
	case PERF_RECORD_AUX:
		bytes_take(&body, 2 * sizeof(uint64_t));
		if ((bytes_u64(&body) & PERF_AUX_FLAG_TRUNCATED) && file->trace.kind == TRACE_BTS)
			send_lost(file, STAGE_KERNEL, 0, origin.time, cpu);
		break;
	default:
		return send_throttle(file, header->type == PERF_RECORD_THROTTLE, body, cpu);
	}
	return body.overrun ? -EBADMSG : 0;
}

static NOINLINE int send_other(struct perf_file *file, const struct ordered *next)
{
	const struct perf_event_header *header = next->header;

	switch (header->type) {
	case ORDER_BRANCHES:
		send_branches(file, (const void *)header);
		return 0;
	case PERF_RECORD_CGROUP:
		return perf_cgroups_learn(&file->cgroups, header);
	case PERF_RECORD_DEFERRED_STACK:
		deferred_drop(&file->deferred, &file->order, header);
		return 0;
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
	case PERF_RECORD_AUX:
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		return send_trouble(file, next->event, header);
	default:
		return send_change(file, next->event, header);
	}
}

static ALWAYS_INLINE int send_sample(struct perf_file *file, const struct ordered *next)
{
	struct record record;
	int r = perf_decode_sample(&next->event->layout, next->header, &file->scratch, &record);

	if (unlikely(file->scratch.cookie)) {
		r = r ?: deferred_complete(&file->deferred, &file->scratch, &record.sample);
		file->scratch.cookie = 0;
	}
	if (unlikely(next->event->layout.attr.sample_type & PERF_SAMPLE_CGROUP))
		r = r ?: perf_cgroups_sample(&file->cgroups, &record.sample, file->sink);
	if (unlikely(r < 0))
		return r;

	if (likely(next->time >= file->time))
		file->time = next->time;
	else
		file->late += next->time != 0;
	record.sample.gen = file->gen;
	record.sample.has |= HAS(GEN);
	file->sink->put(file->sink, &record);
	return 0;
}

/*
 * A record with a valid size and malformed content is skipped. It is counted, and
 * reported at the end.
 */
static ALWAYS_INLINE int send_record(struct perf_file *file, const struct ordered *next)
{
	const bool is_sample = next->header->type == PERF_RECORD_SAMPLE;
	const int r = likely(is_sample) ? send_sample(file, next) : send_other(file, next);

	if (likely(r >= 0))
		return 0;
	if (r == -ENOMEM)
		return r;
	if (!file->malformed++)
		file->malformed_offset = next->offset;
	return 0;
}

int perf_file_send(struct perf_file *file, struct error *err)
{
	size_t left = file->trace.kind == TRACE_BTS ? FORMAT_STEP / BRANCHES_MAX : FORMAT_STEP;
	struct order_batch batch;
	int r;

	do {
		r = order_take(&file->order, left, &batch, err);
		for (const struct ordered *next = batch.at; next < batch.at + batch.n; next++)
			if (send_record(file, next) < 0)
				return error_oom(err);
		left -= batch.n;
	} while (r == 0 && batch.n && left);
	return r;
}

void perf_file_send_totals(struct perf_file *file)
{
	if (file->lost_total > file->lost_told)
		send_lost(file, STAGE_KERNEL, file->lost_total - file->lost_told, 0, -1);
	if (file->skipped_trace)
		format_notice(file->sink, 0,
			      "Skipped %" PRIu64 " bytes of %s data, which dsd does not decode; "
			      "`perf script --itrace` does.",
			      file->skipped_trace, trace_kind_name(&file->trace));
	if (file->trace.kind == TRACE_BTS && file->trace.snapshots)
		format_notice(file->sink, 0,
			      "The branches come from snapshots: some between them are missing, "
			      "and where snapshots overlap some are repeated.");
	if (file->late)
		format_notice(file->sink, 0,
			      "%" PRIu64 " samples came too late in the input to be put in time "
			      "order, and may have the names of a later time.",
			      file->late);
}
