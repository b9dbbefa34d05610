/* SPDX-License-Identifier: MIT */
/* Records to JSON lines. Samples are encoded by hand, with no allocation once @out has grown. */
#pragma once

#include "record/digits.h"
#include "record/record.h"

#define MEM_JSON_MAX 240

/* Zeroed is ready. A stream has a few dozen distinct data sources, so their JSON is kept. */
struct encoder {
	struct mem_json {
		uint64_t raw;
		uint32_t len;
		char json[MEM_JSON_MAX + TEXT_PADDING];
	} mem[64];
	struct digits_memo numbers[FIELD_COUNT];
};

/* Appends a sample or branch with those of its fields that are in @fields. */
void encode_sample(struct encoder *encoder, const struct record *record, uint64_t fields,
		   struct buf *out);
/* Appends any other record. */
void encode_control(const struct record *record, struct buf *out);
