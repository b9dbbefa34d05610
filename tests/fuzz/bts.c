/* SPDX-License-Identifier: MIT */
/* BTS records: raw, at any alignment, and then as the frames of the module's ring. */
#include "decode/ds/cursor.h"
#include "fuzz.h"
#include "decode/perf.h"

static void decode_raw(const uint8_t *data, size_t size, struct sink *sink)
{
	for (size_t at = size % BTS_RECORD_SIZE; at < size; at += BTS_RECORD_SIZE) {
		struct record record = { .type = RECORD_BRANCH };

		if (bts_decode(data + at, &record.sample))
			sink->put(sink, &record);
	}
}

static void decode_frames(const uint8_t *data, size_t size, struct sink *sink)
{
	static const struct dsd_cpu_info cpu = { .core = DSD_ABI_CORE_ICE_LAKE, .pebs_format = 4 };
	static struct ds_session session = { .events[0].fields = FIELDS_ALL, .n_events = 1 };
	static struct pebs_scratch scratch;
	CLEANUP(freep) char *ring = bytes_copy(&(struct bytes){ data, size });
	struct ds_cursor cursor = {
		&session, &cpu, &scratch, DS_GIVE_ALL, ring, UINT64_MAX, size,
	};

	session.bts_name = session.bts_name ?: text_new("bts", 3);
	session.events[0].name = session.events[0].name ?: text_new("loads", 5);
	for (uint64_t time = ds_cursor_peek(&cursor), next; time != DS_CURSOR_EMPTY; time = next) {
		next = ds_cursor_step(&cursor, sink);
		CHECK(next >= time);
	}
	CHECK(cursor.tail == size || (cursor.tail < size && cursor.fault));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(pipeline_done) struct pipeline pipeline;

	pipeline_init(&pipeline, size & 8);
	decode_raw(data, size, &pipeline.sink);
	decode_frames(data, size - size % 8, &pipeline.sink);
	return 0;
}
