/* SPDX-License-Identifier: MIT */
/* A struct setup, and then the content of a PEBS buffer. */
#include "decode/ds/pebs.h"

#include "fuzz.h"

struct setup {
	uint8_t format, core, model, counter;
	uint32_t capabilities;
	uint64_t config, fields, regs;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct text *names[PEBS_COUNTERS];
	static struct pebs_scratch scratch;
	struct bytes bytes = { data, size };
	CLEANUP(pipeline_done) struct pipeline pipeline;
	CLEANUP(freep) char *buffer = NULL;
	struct pebs_layout layout;
	struct setup setup;

	names[0] = names[0] ?: text_new("loads", 5);
	names[DSD_COUNTER_FIXED] = names[DSD_COUNTER_FIXED] ?: text_new("instructions", 12);
	bytes_take(&bytes, &setup, sizeof(setup));
	bytes.size -= bytes.size % 8;
	buffer = bytes_copy(&bytes);
	layout = pebs_layout_of(
		&(struct dsd_cpu_info){ .family = 6,
					.model = setup.model,
					.core = setup.core,
					.pebs_format = pebs_format_is_known(setup.format)
							       ? setup.format
							       : setup.format % 7,
					.capabilities = setup.capabilities },
		setup.config, setup.counter % PEBS_COUNTERS, setup.fields & FIELDS_ALL, setup.regs);
	layout.counter_names = names;

	pipeline_init(&pipeline, setup.counter & 0x80);
	for (size_t at = 0, len;
	     (len = pebs_record_size(layout.format, buffer + at, bytes.size - at)); at += len) {
		const struct bytes one = { (const uint8_t *)buffer + at, len };
		struct record record = { .type = RECORD_SAMPLE };
		CLEANUP(freep) void *alone = NULL;

		CHECK(len <= bytes.size - at && len % 8 == 0);
		alone = bytes_copy(&one);
		pebs_record_is_of(layout.format, alone, BIT(setup.regs % PEBS_COUNTERS));
		pebs_record_tsc(layout.format, alone, &record.sample.time);
		pebs_decode(&layout, alone, &scratch, &record.sample);
		CHECK(!(record.sample.has & ~(setup.fields | HAS(IP) | HAS(EXACT) | HAS(MODE))));
		pipeline.sink.put(&pipeline.sink, &record);
	}
	return 0;
}
