/* SPDX-License-Identifier: MIT */
/* What the parts of the parser share. Each function takes a whole object, and fails by its scan. */
#pragma once

#include "record/encode.h"
#include "record/parse.h"
#include "record/scan.h"

#define KEY_WORDS 3
#define MEM_CACHE_BITS 8
#define QUICK_PADDING (KEY_WORDS * sizeof(uint64_t) + DIGITS_ROOM)

struct parser {
	struct scan scan;
	struct buf line;
	const char *member; /* the one that is being read, for the error; or NULL */
	const char *missing; /* a member that the record cannot do without */
	bool out_of_memory;

	/* Samples are alike, so each is first tried against the one before. */
	struct parser_field {
		uint64_t key[KEY_WORDS], mask[KEY_WORDS]; /* ,"name": */
		size_t key_len;
		enum field_id next; /* what followed it last time */
		struct text *text, *earlier; /* its last two values */
		struct buf array;
	} fields[FIELD_COUNT + 1]; /* the last stands for the start, and for unknown members */
	struct mem_json mem[BIT(MEM_CACHE_BITS)]; /* recent data sources */
	struct text_pool texts;
	struct json_object *json;
};

/* The place in the cache for the data source at @at, and its length; or NULL. */
static inline struct mem_json *parser_find_mem(struct parser *parser, const char *at,
					       const char *end, size_t *ret_len)
{
	const char *close =
		at < end ? memchr(at, '}', MIN((size_t)(end - at), MEM_JSON_MAX)) : NULL;
	uint64_t tail[2];

	*ret_len = close ? (size_t)(close + 1 - at) : 0;
	if (*ret_len < sizeof(tail))
		return NULL;
	/* The digits of `raw` come last. */
	memcpy(tail, close + 1 - sizeof(tail), sizeof(tail));
	return &parser->mem[((tail[0] >> 29) + tail[0] * 31 + tail[1]) *
				    UINT64_C(0x9e3779b97f4a7c15) >>
			    (64 - MEM_CACHE_BITS)];
}

/*
 * Takes members from the comma at @at on, and returns where it stopped. @end is followed by
 * QUICK_PADDING bytes that can be read, or is the end of a scan.
 */
const char *parse_sample_quickly(struct parser *parser, const char *at, const char *end,
				 struct sample *sample);
void parse_sample_init(struct parser *parser);
/* With @opened, the cursor is past some members, which @sample has. */
void parse_sample(struct parser *parser, bool opened, struct sample *sample);
/* These return false for a record of a kind that this version does not know. */
bool parse_task(struct parser *parser, struct task_record *task);
bool parse_map(struct parser *parser, struct map_record *map);
bool parse_lost(struct parser *parser, struct lost_record *lost);
bool parse_raw(struct parser *parser, struct raw_record *raw);
