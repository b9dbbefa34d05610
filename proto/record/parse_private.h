/* SPDX-License-Identifier: MIT */
/* What the parts of the parser share. Each function takes a whole object, and fails by its scan. */
#pragma once

#include "record/encode.h"
#include "record/parse.h"
#include "record/scan.h"

#define KEY_WORDS 3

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
		struct text *text; /* its last value */
		struct buf array;
	} fields[FIELD_COUNT + 1]; /* the last stands for the start, and for unknown members */
	struct encoder seen; /* the JSON of recent data sources */
	struct text_pool texts;
	struct json_object *json;
};

void parse_sample_init(struct parser *parser);
/* With @opened, the cursor is past the first member. */
void parse_sample(struct parser *parser, bool opened, struct sample *sample);
/* These return false for a record of a kind that this version does not know. */
bool parse_task(struct parser *parser, struct task_record *task);
bool parse_map(struct parser *parser, struct map_record *map);
bool parse_lost(struct parser *parser, struct lost_record *lost);
bool parse_raw(struct parser *parser, struct raw_record *raw);
