/* SPDX-License-Identifier: MIT */
/* What the reader needs of one kind of input. To add a kind, list it in reader.c. */
#pragma once

#include "record/record.h"
#include "file/byte_reader.h"

#define FORMAT_MAGIC_MAX 8
#define FORMAT_STEP 1000 /* roughly the records in one step */

/* What a format knows once it is open. */
struct format_facts {
	/* Begins as a header of source "replay". The format adds to it, or replaces it. */
	struct json_object *header;
	uint64_t kernel_start; /* on the machine that was sampled; begins as 2^63 */
	bool recorded; /* the records come from a stream, so they are named and announced */
};

struct format {
	/* By the first bytes: FORMAT_MAGIC_MAX of them, unless the input is shorter; never 0. */
	bool (*claims)(const char *data, size_t len);
	/* Nothing of @in is consumed yet. It and @facts outlive the state. */
	int (*open)(void **ret, struct byte_reader *in, struct format_facts *facts,
		    struct error *err);
	/*
	 * As reader_step(); not called again after 0 or an error. It returns what it has sent
	 * before it waits for more input. Each call gets the same @err, as it was left.
	 */
	int (*step)(void *state, struct sink *sink, struct error *err);
	void (*free)(void *state);
};

extern const struct format format_dump, format_perf, format_recording;

/* Sends a `notice` state. @time 0 is absent. */
PRINTF(3, 4) void format_notice(struct sink *sink, uint64_t time, const char *format, ...);
/* A new `config` record whose `events` are empty. */
struct json_object *format_config_new(uint64_t gen);
