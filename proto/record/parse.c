/* SPDX-License-Identifier: MIT */
/* Finds a line's type and hands it on. It works on a padded copy, so that no read needs a bound. */
#include "base/json.h"
#include "record/parse_private.h"

enum {
	TYPE_UNKNOWN = -1,
	TYPE_ABSENT = -2,
};

int parser_new(struct parser **ret)
{
	struct parser *parser = calloc(1, sizeof(*parser));

	if (!parser)
		return -ENOMEM;
	parse_sample_init(parser);
	*ret = parser;
	return 0;
}

struct parser *parser_free(struct parser *parser)
{
	if (!parser)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(parser->fields); i++) {
		text_unref(parser->fields[i].text);
		text_unref(parser->fields[i].earlier);
		buf_done(&parser->fields[i].array);
	}
	text_pool_done(&parser->texts);
	json_object_put(parser->json);
	buf_done(&parser->line);
	free(parser);
	return NULL;
}

/* Puts the cursor at the start of a fresh copy of @line. */
static inline bool parser_load(struct parser *parser, const char *line, size_t len)
{
	char *copy = buf_reserve(&parser->line, len + SCAN_PADDING);

	if (!copy)
		return false;
	memcpy(copy, line, len);
	memset(copy + len, 0, SCAN_PADDING);
	parser->scan = (struct scan){ .at = copy, .end = copy + len };
	return true;
}

/* Checks the whole object on the way. A stream saved from the socket starts with an RPC reply. */
static int find_type(struct scan *scan)
{
	int type = TYPE_ABSENT;
	bool rpc = false, result = false;

	scan_for_each(scan, "{}") {
		const char *key = scan_key(scan).s;

		rpc |= streq(key, "jsonrpc");
		result |= streq(key, "result");
		if (type == TYPE_ABSENT && streq(key, "type"))
			type = scan_find(scan_string(scan), record_type_names, RECORD_TYPE_COUNT);
		else
			scan_skip(scan);
	}
	return type == TYPE_ABSENT && rpc && result ? TYPE_UNKNOWN : type;
}

static void take_end(struct scan *scan)
{
	scan_peek(scan);
	if (scan->at != scan->end)
		scan_fail(scan, "the end of the line");
}

/* An integer for a whole number that jq wrote as 1e+17, so that json_get_uint() finds it. */
static struct json_object *whole_number(struct json_object *value)
{
	char text[2 * SCAN_PADDING] = { 0 };
	struct scan scan = { .at = text };
	uint64_t number;

	if (!json_object_is_type(value, json_type_double))
		return NULL;
	snprintf(text, SCAN_PADDING, "%s", json_object_get_string(value) ?: "");
	scan.end = text + strlen(text);
	number = scan_uint(&scan);
	return scan.expected || strlen(text) == SCAN_PADDING - 1 ? NULL
								 : json_object_new_uint64(number);
}

static void mend_numbers(struct json_object *json)
{
	for (size_t i = 0; i < json_length(json); i++)
		mend_numbers(json_object_array_get_idx(json, i));
	if (!json_object_is_type(json, json_type_object))
		return;

	json_object_object_foreach(json, key, value) {
		struct json_object *whole = whole_number(value);

		if (whole)
			json_set(json, key, whole);
		else
			mend_numbers(value);
	}
}

static int parse_json(struct parser *parser, const char *line, size_t len, struct record *ret,
		      struct error *err)
{
	int r;

	json_object_put(STEAL(parser->json));
	r = json_parse(line, len, &parser->json, err);
	if (r < 0)
		return r;
	if (!streq(json_get_string(parser->json, "type") ?: "", record_type_names[ret->type]))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "not a record: it has two members 'type'; remove one");
	mend_numbers(parser->json);
	record_set_json(ret, ret->type, parser->json);
	return 1;
}

static int parser_error(struct parser *parser, struct error *err)
{
	const struct scan *scan = &parser->scan;

	if (parser->out_of_memory)
		return error_oom(err);
	if (!scan->expected)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "this record needs a '%s', and has none", parser->missing);
	return error_set(err, -EINVAL, REASON_INVALID, "%s: expected %s at byte %td%s",
			 parser->member ? parser->member : "not a record", scan->expected,
			 scan->failed_at - parser->line.data + 1,
			 scan->failed_at == scan->end ? ", where the line ends" : "");
}

static inline int parser_finish(struct parser *parser, bool known, struct error *err)
{
	take_end(&parser->scan);
	if (unlikely(parser->scan.expected || parser->missing || parser->out_of_memory))
		return parser_error(parser, err);
	return known;
}

static int parse_any(struct parser *parser, const char *line, size_t len, struct record *ret,
		     struct error *err)
{
	int type, r;

	if (!scan_peek(&parser->scan) && parser->scan.at == parser->scan.end)
		return 0;

	type = find_type(&parser->scan);
	parser->missing = type == TYPE_ABSENT ? "type" : NULL;
	r = parser_finish(parser, type >= 0, err);
	if (r <= 0)
		return r;

	ret->type = type;
	if (record_is_json(ret))
		return parse_json(parser, line, len, ret, err);

	parser_load(parser, line, len);
	switch (type) {
	case RECORD_TASK:
		return parser_finish(parser, parse_task(parser, &ret->task), err);
	case RECORD_MAP:
		return parser_finish(parser, parse_map(parser, &ret->map), err);
	case RECORD_LOST:
		return parser_finish(parser, parse_lost(parser, &ret->lost), err);
	case RECORD_RAW:
		return parser_finish(parser, parse_raw(parser, &ret->raw), err);
	default:
		parse_sample(parser, false, &ret->sample);
		return parser_finish(parser, true, err);
	}
}

#define SAMPLE_START "{\"type\":\"sample\""
#define BRANCH_START "{\"type\":\"branch\""
#define START_LEN (sizeof(SAMPLE_START) - 1)

/* Whether @line begins as the encoder begins a sample or a branch. */
static inline bool begin_sample(struct parser *parser, const char *line, struct record *ret)
{
	parser->member = parser->missing = NULL;
	parser->out_of_memory = false;
	text_pool_sweep(&parser->texts);
	if (!memcmp(line, SAMPLE_START, START_LEN))
		ret->type = RECORD_SAMPLE;
	else if (!memcmp(line, BRANCH_START, START_LEN))
		ret->type = RECORD_BRANCH;
	else
		return false;
	return true;
}

size_t parser_take_sample(struct parser *parser, const char *data, size_t len, struct record *ret)
{
	const char *at, *newline;

	len = MIN(len, RECORD_LINE_MAX);
	if (len < START_LEN + QUICK_PADDING || !begin_sample(parser, data, ret))
		return 0;
	at = parse_sample_quickly(parser, data + START_LEN, data + len - QUICK_PADDING,
				  &ret->sample);
	if (likely(!memcmp(at, "}\n", 2)))
		return (size_t)(at + 2 - data);

	newline = memchr(at, '\n', (size_t)(data + len - at));
	if (!newline || !parser_load(parser, at, (size_t)(newline - at)))
		return 0;
	parse_sample(parser, true, &ret->sample);
	take_end(&parser->scan);
	return parser->scan.expected || parser->out_of_memory ? 0 : (size_t)(newline + 1 - data);
}

int parser_parse(struct parser *parser, const char *line, size_t len, struct record *ret,
		 struct error *err)
{
	struct scan *scan = &parser->scan;

	if (len > RECORD_LINE_MAX)
		return error_set(err, -EMSGSIZE, REASON_INVALID,
				 "not a record: the line is longer than %d KiB",
				 (int)(RECORD_LINE_MAX / KIB));
	if (!len)
		return 0;
	if (!parser_load(parser, line, len))
		return error_oom(err);

	if (!begin_sample(parser, scan->at, ret))
		return parse_any(parser, line, len, ret, err);
	scan->at += parse_sample_quickly(parser, scan->at + START_LEN, scan->end, &ret->sample) -
		    scan->at;
	parse_sample(parser, true, &ret->sample);
	return parser_finish(parser, true, err);
}
