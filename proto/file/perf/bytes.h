/* SPDX-License-Identifier: MIT */
/* Reads the parts of a perf.data at any alignment. */
#pragma once

#include "decode/perf.h"
#include "file/perf/layout.h"

/* Bytes that are taken from the front. Reading past the end gives zeros and sets `overrun`. */
struct byte_span {
	const char *at;
	size_t len;
	bool overrun;
};

static inline struct byte_span bytes_take(struct byte_span *bytes, uint64_t len)
{
	struct byte_span taken = { bytes->at, len };

	if (len > bytes->len) {
		bytes->overrun = true;
		bytes->len = 0;
		return (struct byte_span){ bytes->at, 0, true };
	}
	bytes->at += len;
	bytes->len -= len;
	return taken;
}

static inline uint64_t bytes_number(struct byte_span *bytes, size_t size)
{
	struct byte_span taken = bytes_take(bytes, size);
	uint64_t value = 0;

	if (!taken.overrun)
		memcpy(&value, taken.at, size);
	return value;
}

static inline uint32_t bytes_u32(struct byte_span *bytes)
{
	return (uint32_t)bytes_number(bytes, sizeof(uint32_t));
}

static inline uint64_t bytes_u64(struct byte_span *bytes)
{
	return bytes_number(bytes, sizeof(uint64_t));
}

/* A string with its length in front. */
static inline struct byte_span bytes_string(struct byte_span *bytes)
{
	struct byte_span string = bytes_take(bytes, bytes_u32(bytes));

	string.len = strnlen(string.at, string.len);
	return string;
}

static inline struct perf_event_header header_at(const void *record)
{
	struct perf_event_header header;

	memcpy(&header, record, sizeof(header));
	return header;
}

static inline uint64_t word_at(const void *record, size_t index)
{
	uint64_t word;

	memcpy(&word, (const char *)record + index * sizeof(word), sizeof(word));
	return word;
}

static inline struct byte_span body_of(const void *record)
{
	const size_t head = sizeof(struct perf_event_header);

	return (struct byte_span){ (const char *)record + head, header_at(record).size - head };
}
