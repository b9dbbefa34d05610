// SPDX-License-Identifier: MIT
/*
 * How many records a second the Debug Store decoders give on one core, from a ring's frames to
 * struct sample. The ring has the default size and is made up; it holds 64 records to a frame.
 */
#include <limits.h>

#include "base/buf.h"
#include "base/units.h"
#include "decode/ds/cursor.h"

#define FRAME_RECORDS 64
#define BTS UINT_MAX

static const struct trial {
	const char *name;
	unsigned int format;
	enum dsd_abi_core core;
	uint64_t config;
	uint32_t size;
	uint64_t groups, regs;
} trials[] = {
	{ "format-0", 0, DSD_ABI_CORE_CORE2, 0x00c0, 144 },
	{ "format-1", 1, DSD_ABI_CORE_NEHALEM, 0x100b, 176 },
	{ "format-2", 2, DSD_ABI_CORE_HASWELL, 0x01cd, 192 },
	{ "format-3", 3, DSD_ABI_CORE_SKYLAKE, 0x01cd, 200 },
	{ "format-3-regs", 3, DSD_ABI_CORE_SKYLAKE, 0x01cd, 200, 0, PEBS_GENERAL_REGS },
	{ "format-4", 4, DSD_ABI_CORE_ICE_LAKE, 0x01cd, 64, 1 },
	{ "format-4-regs", 4, DSD_ABI_CORE_ICE_LAKE, 0x01cd, 208, 3, PEBS_GENERAL_REGS },
	{ "format-5", 5, DSD_ABI_CORE_REDWOOD_COVE, 0x01cd, 64, 1 },
	{ "format-6", 6, DSD_ABI_CORE_LION_COVE, 0x01cd, 64, 1 },
	{ "bts", BTS, DSD_ABI_CORE_SKYLAKE, 0, 24 },
};

static void add_record(struct buf *ring, const struct trial *trial, uint64_t serial)
{
	uint64_t words[32];

	/* Whichever word is the TSC rises, and whichever names the counters names counter 0. */
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = serial * 1031 | 1;
	if (trial->format >= 4 && trial->format != BTS)
		words[0] = (uint64_t)trial->size << 48 | trial->groups;
	buf_add(ring, words, trial->size);
}

static void fill_ring(struct buf *ring, const struct trial *trial)
{
	struct dsd_frame_event event = { .config = { trial->config, 10007 } };
	struct dsd_frame_program program = {
		.frame = { DSD_FRAME_PROGRAM, sizeof(program) + sizeof(event) },
		.nr_events = 1,
	};
	struct dsd_frame_clock clock = {
		.frame = { DSD_FRAME_CLOCK, sizeof(clock) },
		.end_tsc = 3 * NS_PER_S,
		.end_time = NS_PER_S,
	};
	struct dsd_frame_records records = {
		.frame = { trial->format == BTS ? DSD_FRAME_BTS : DSD_FRAME_PEBS,
			   sizeof(records) + FRAME_RECORDS * trial->size },
		.count = FRAME_RECORDS,
	};

	buf_add(ring, &program, sizeof(program));
	buf_add(ring, &event, sizeof(event));
	buf_add(ring, &clock, sizeof(clock));
	for (uint64_t serial = 0; !ring->failed && ring->len < DSD_RING_DEFAULT;) {
		buf_add(ring, &records, sizeof(records));
		for (size_t i = 0; i < FRAME_RECORDS; i++)
			add_record(ring, trial, serial++);
	}
}

static void discard(struct sink *sink, struct record *record)
{
}

static bool run(const struct trial *trial, const struct text *name, uint64_t duration)
{
	static struct pebs_scratch scratch;
	CLEANUP(buf_done) struct buf ring = {};
	const struct ds_session session = { { { name, FIELDS_ALL, trial->regs } }, 1, name };
	const struct dsd_cpu_info cpu = {
		.core = trial->core,
		.pebs_format = trial->format == BTS ? 3 : trial->format,
	};
	struct sink sink = { discard };
	uint64_t start, spent, records = 0;

	fill_ring(&ring, trial);
	start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	do {
		struct ds_cursor cursor = { &session,  &cpu,	   &scratch, DS_GIVE_ALL,
					    ring.data, UINT64_MAX, ring.len };

		for (uint64_t time = ds_cursor_peek(&cursor); time != DS_CURSOR_EMPTY;)
			time = ds_cursor_step(&cursor, &sink);
		if (cursor.fault || ring.failed) {
			fprintf(stderr, "%s: %s\n", trial->name, cursor.fault ?: "out of memory");
			return false;
		}
		records += cursor.records;
		spent = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
	} while (spent < duration);

	printf("%-14s %3u bytes %12.0f records/s\n", trial->name, trial->size,
	       (double)records * 1e9 / (double)MAX(spent, 1));
	return true;
}

int main(int argc, char **argv)
{
	CLEANUP(text_unrefp) struct text *name = text_new("event", 5);
	uint64_t duration = 200 * NS_PER_MS;
	struct error err;

	if (argc > 2 || (argc == 2 && parse_duration(argv[1], "time", &duration, &err) < 0)) {
		fputs("usage: ds_decode [CPU-TIME-PER-FORMAT]\n", stderr);
		return 2;
	}
	for (size_t i = 0; i < ARRAY_SIZE(trials); i++)
		if (!run(&trials[i], name, duration))
			return 1;
	return 0;
}
