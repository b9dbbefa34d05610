// SPDX-License-Identifier: MIT
/*
 * Records come from the input or, under `perf record -z`, from one zstd stream that is spread over
 * many records and cut without regard to those inside it. AUX and tracing data follow their record
 * and are not in its size.
 */
#include <inttypes.h>

#include "file/perf/file.h"

#define HEADER_SIZE sizeof(struct perf_event_header)

/* Records that lie in memory, from the input itself or unpacked. */
struct scan_window {
	const char *data;
	size_t len;
	bool unpacked;
};

static uint64_t span_offset(const struct perf_file *file, const struct scan_window *window,
			    size_t at)
{
	return window->unpacked ? file->record_offset : file->in->offset + at;
}

static int scan_attr(struct perf_file *file, struct byte_span body, struct error *err)
{
	struct byte_span peek = body, attr;

	bytes_u32(&peek);
	attr = bytes_take(&body, bytes_u32(&peek) ?: PERF_ATTR_SIZE_VER0);
	return perf_file_add_event(file, file->record_offset, attr, body, err);
}

static void scan_update(struct perf_file *file, struct byte_span body)
{
	const uint64_t what = bytes_u64(&body);
	struct file_event *event = table_get(&file->events.by_id, bytes_u64(&body));

	if (event && what == EVENT_UPDATE_NAME)
		event_set_name(event, body);
}

/* How perf named events before it wrote their descriptions: by their config. */
static void scan_event_type(struct perf_file *file, struct byte_span body)
{
	const uint64_t config = bytes_u64(&body);

	for (size_t i = 0; i < file->events.n; i++)
		if (!file->events.all[i]->given_name &&
		    file->events.all[i]->layout.attr.config == config) {
			event_set_name(file->events.all[i], body);
			return;
		}
}

/* Returns the bytes of the record that precede the compressed ones. */
static ssize_t scan_compressed(struct perf_file *file, struct perf_event_header header,
			       const char *record, struct error *err)
{
	const size_t head = HEADER_SIZE + (header.type == TOOL_COMPRESSED2 ? sizeof(uint64_t) : 0);
	const uint64_t room = header.size - head;

	if (header.size < head || (head > HEADER_SIZE && word_at(record, 1) > room))
		return perf_file_corrupt(file, file->record_offset,
					 "a compressed record is shorter than its data", err);
	file->packed_left = head > HEADER_SIZE ? word_at(record, 1) : room;
	file->packed_padding = room - file->packed_left;
	file->unpacked_len = 0;
	if (!file->unpacker)
		file->unpacker = unpacker_new();
	return file->unpacker ? (ssize_t)head : error_oom(err);
}

static int scan_tool_record(struct perf_file *file, const char *record, struct error *err)
{
	const struct perf_event_header header = header_at(record);
	struct byte_span body = body_of(record);
	uint64_t feature;
	int r = 0;

	switch (header.type) {
	case TOOL_ATTR:
		return scan_attr(file, body, err);
	case TOOL_EVENT_TYPE:
		scan_event_type(file, body);
		break;
	case TOOL_EVENT_UPDATE:
		scan_update(file, body);
		break;
	case TOOL_FEATURE:
		feature = bytes_u64(&body);
		r = features_add(&file->features, feature, body);
		break;
	case TOOL_BUILD_ID:
		r = features_add_build_ids(&file->features,
					   (struct byte_span){ record, header.size });
		break;
	case TOOL_TRACING_DATA:
		file->skip_left = bytes_u32(&body);
		break;
	case TOOL_AUXTRACE_INFO:
		trace_set_kind(&file->trace, body);
		break;
	case TOOL_AUXTRACE:
		file->begun = true;
		if (trace_begin(&file->trace, body) < 0)
			return perf_file_corrupt(file, file->record_offset,
						 "an AUX record has a wrong size", err);
		break;
	case TOOL_FINISHED_ROUND:
		/* A deferred stack comes when its system call returns, maybe many rounds later. */
		if (!events_defer_stacks(&file->events))
			order_end_round(&file->order);
		file->begun = true;
		break;
	default:
		break;
	}
	return r < 0 ? error_oom(err) : 0;
}

static int scan_side_record(struct perf_file *file, const struct file_event *event,
			    const char *record)
{
	const struct perf_event_header header = header_at(record);

	if (header.type == PERF_RECORD_DEFERRED_STACK)
		return deferred_keep(&file->deferred, &file->order, record);
	if ((header.type == PERF_RECORD_MMAP || header.type == PERF_RECORD_MMAP2) &&
	    (header.misc & PERF_RECORD_MISC_CPUMODE_MASK) == MODE_KERNEL &&
	    header.size >= 5 * sizeof(uint64_t)) {
		/* An old perf starts the kernel at 0, and gives its address as the offset. */
		const uint64_t start = word_at(record, 2) ?: word_at(record, 4);

		if (start && (!file->lowest_kernel_address || start < file->lowest_kernel_address))
			file->lowest_kernel_address = start;
	}
	return file->trace.kind == TRACE_BTS ? trace_learn(&file->trace, event, record) : 0;
}

/* Takes the kernel's records from the start of @window, as far as they are whole and in order. */
static ssize_t scan_run(struct perf_file *file, const struct scan_window *window, struct error *err)
{
	const struct events *events = &file->events;
	uint64_t first = 0, last = 0;
	size_t at = 0;

	if (!events->n)
		return perf_file_corrupt(file, span_offset(file, window, 0),
					 "a record comes before any event is described", err);

	while (at < RUN_SIZE && window->len - at >= HEADER_SIZE && !(at % 8)) {
		const char *record = window->data + at;
		const struct perf_event_header header = header_at(record);
		const struct file_event *event;
		uint64_t time;

		if (header.type >= TOOL_FIRST || header.size < HEADER_SIZE ||
		    header.size > window->len - at)
			break;
		event = events_find(events, record, header);
		if (unlikely(!event))
			break;
		time = events->timed ? event_time(events, event, record, header) : 0;
		if (time < last)
			break;

		if (likely(header.type == PERF_RECORD_SAMPLE))
			file->begun = true;
		else if (scan_side_record(file, event, record) < 0)
			return error_oom(err);
		first = at ? first : time;
		last = time;
		at += header.size;
	}

	if (!at)
		return perf_file_corrupt(file, span_offset(file, window, 0),
					 "a sample belongs to none of the events", err);
	if (order_add(&file->order, window->data, at, first, last, span_offset(file, window, 0),
		      !window->unpacked && file->in->seekable) < 0)
		return error_oom(err);
	return (ssize_t)at;
}

static bool is_compressed(uint32_t type)
{
	return type == TOOL_COMPRESSED || type == TOOL_COMPRESSED2;
}

/* How many bytes of the record at the start of @window must be there to take it. */
static size_t window_need(const struct scan_window *window)
{
	struct perf_event_header header;

	if (window->len < HEADER_SIZE)
		return HEADER_SIZE;
	header = header_at(window->data);
	return is_compressed(header.type) ? MIN(header.size, 2 * HEADER_SIZE) : header.size;
}

static ssize_t scan_records(struct perf_file *file, const struct scan_window *window,
			    struct error *err)
{
	const struct perf_event_header header = header_at(window->data);
	int r;

	file->record_offset = span_offset(file, window, 0);
	if (header.size < HEADER_SIZE)
		return perf_file_corrupt(file, file->record_offset,
					 "a record is shorter than its own header", err);
	if (header.type < TOOL_FIRST)
		return scan_run(file, window, err);

	if (window->unpacked && (is_compressed(header.type) || header.type == TOOL_AUXTRACE ||
				 header.type == TOOL_TRACING_DATA))
		return perf_file_corrupt(file, file->record_offset,
					 "a compressed record holds one that cannot be there", err);
	if (is_compressed(header.type))
		return scan_compressed(file, header, window->data, err);
	r = scan_tool_record(file, window->data, err);
	return r < 0 ? r : header.size;
}

static ssize_t scan_packed(struct perf_file *file, const struct scan_window *window,
			   struct error *err)
{
	const char *why = NULL;
	size_t before;
	ssize_t n;

	buf_consume(&file->unpacked, file->unpacked_at);
	file->unpacked_at = 0;
	before = file->unpacked.len;
	n = unpacker_run(file->unpacker, window->data, MIN(window->len, file->packed_left),
			 &file->unpacked, &why);
	if (n == -ENOMEM)
		return error_oom(err);
	if (n < 0) {
		char text[128];

		snprintf(text, sizeof(text), "a record cannot be decompressed (%s)", why);
		return perf_file_corrupt(file, file->record_offset, text, err);
	}
	file->unpacked_len += file->unpacked.len - before;
	if (file->unpacked_len > PERF_UNPACKED_MAX)
		return perf_file_corrupt(file, file->record_offset,
					 "a record decompresses to more than 256 MiB", err);
	file->packed_left -= (uint64_t)n;
	return n;
}

static ssize_t scan_trace(struct perf_file *file, const struct scan_window *window,
			  struct error *err)
{
	const ssize_t n = trace_read(&file->trace, window->data, window->len, &file->order);

	if (n > 0 && file->trace.kind != TRACE_BTS)
		file->skipped_trace += (uint64_t)n;
	return n < 0 ? error_oom(err) : n;
}

static ssize_t scan_skip(uint64_t *left, const struct scan_window *window)
{
	const uint64_t n = MIN(*left, window->len);

	*left -= n;
	return (ssize_t)n;
}

static int scan_cut(const struct perf_file *file, const char *how, struct error *err)
{
	const struct byte_reader *in = file->in;

	return error_set(err, -ENODATA, REASON_INVALID,
			 "%s is truncated: it is cut short at byte %" PRIu64
			 ", %s; every record before the cut was read",
			 in->name, in->seekable ? in->total : in->offset + byte_reader_len(in),
			 how);
}

/* Ends the scan. @within is set if the input stopped in the middle of a record. */
static int scan_end(struct perf_file *file, bool within, struct error *err)
{
	const struct byte_reader *in = file->in;
	const bool all_there = in->offset + byte_reader_len(in) >= file->data_end;

	within |= file->unpacked.len > file->unpacked_at;
	file->scanned = true;
	if (file->unfinished)
		return scan_cut(file, "where perf was stopped before it could finish the file",
				err);
	if (within && all_there)
		return perf_file_corrupt(file, in->offset,
					 "the last record runs past the end of the data", err);
	if (within)
		return scan_cut(file, "within a record", err);
	if (!all_there && (file->data_end != UINT64_MAX || in->cut))
		return scan_cut(file, "before its last record", err);
	return file->tail_cut ? scan_cut(file, "after its last record", err) : 0;
}

static struct scan_window scan_window(const struct perf_file *file)
{
	const struct byte_reader *in = file->in;

	return (struct scan_window){ byte_reader_data(in),
				     MIN(byte_reader_len(in), file->data_end - in->offset) };
}

int perf_file_scan(struct perf_file *file, struct error *err)
{
	const bool in_payload =
		file->packed_left || file->packed_padding || file->skip_left || file->trace.left;
	struct scan_window window = { NULL, file->unpacked.len - file->unpacked_at, true };
	size_t need;
	ssize_t n;

	window.data = window.len ? file->unpacked.data + file->unpacked_at : NULL;
	if (window.len && window.len >= window_need(&window)) {
		n = scan_records(file, &window, err);
		file->unpacked_at += (size_t)MAX(n, 0);
		return (int)MIN(n, 0);
	}

	window = scan_window(file);
	need = in_payload ? MAX(MIN(file->trace.left, BTS_RECORD_SIZE), 1) : window_need(&window);
	if (window.len < need) {
		if (file->in->ended ||
		    byte_reader_len(file->in) >= file->data_end - file->in->offset)
			return scan_end(file, in_payload || window.len, err);
		n = byte_reader_fill(file->in, need, err);
		return (int)MIN(n, 0);
	}

	if (file->packed_left)
		n = scan_packed(file, &window, err);
	else if (file->trace.left)
		n = scan_trace(file, &window, err);
	else if (in_payload)
		n = scan_skip(file->skip_left ? &file->skip_left : &file->packed_padding, &window);
	else
		n = scan_records(file, &window, err);
	byte_reader_consume(file->in, (size_t)MAX(n, 0));
	return (int)MIN(n, 0);
}
