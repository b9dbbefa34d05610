/* SPDX-License-Identifier: MIT */
#include "fuzz.h"

#include <stdarg.h>

#include "tree.h"

void fuzz_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vdprintf(STDERR_FILENO, format, args);
	va_end(args);
	dprintf(STDERR_FILENO, "\n");
	abort();
}

void bytes_take(struct bytes *bytes, void *to, size_t size)
{
	const size_t there = MIN(size, bytes->size);

	memset(mempcpy(to, bytes->data, there), 0, size - there);
	bytes->data += there;
	bytes->size -= there;
}

uint8_t bytes_take_one(struct bytes *bytes)
{
	uint8_t byte;

	bytes_take(bytes, &byte, 1);
	return byte;
}

char *bytes_take_line(struct bytes *bytes)
{
	const uint8_t *start = bytes->data, *newline = memchr(start, '\n', bytes->size);
	const size_t len = newline ? (size_t)(newline - start) : bytes->size;

	if (!bytes->size)
		return NULL;
	bytes->data += len + !!newline;
	bytes->size -= len + !!newline;
	return strndup((const char *)start, len);
}

void *bytes_copy(const struct bytes *bytes)
{
	return memcpy(malloc(bytes->size ?: 1), bytes->data, bytes->size);
}

struct machine *fuzz_machine(unsigned int number)
{
	static const char *const names[] = { "skylake", "sapphire-rapids", "alder-lake", "zen4",
					     "guest" };
	static struct machine *machines[ARRAY_SIZE(names)];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		machines[i] = machines[i] ?: tree_machine(names[i], NULL);
	return machines[number % ARRAY_SIZE(names)];
}

void check_refusal(int code, const struct error *err)
{
	CHECK(code >= 0 || (err->message[0] && err->reason < REASON_COUNT));
}

static void check_utf8(const char *text, size_t len)
{
	if (!utf8_is_valid(text, len))
		fuzz_fail("the output is not UTF-8: %.*s", (int)len, text);
}

void check_json_lines(const char *text, size_t len)
{
	for (size_t at = 0, line; at < len; at += line + 1) {
		CLEANUP(json_object_putp) struct json_object *json = NULL;
		const char *newline = memchr(text + at, '\n', len - at);
		struct error err;

		CHECK(newline);
		line = (size_t)(newline - text) - at;
		check_utf8(text + at, line);
		if (json_parse(text + at, line, &json, &err) < 0)
			fuzz_fail("%s: %.*s", err.message, (int)line, text + at);
	}
}

void check_spec(const struct spec *spec)
{
	CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
	CLEANUP(spec_done) struct spec back = { 0 };
	struct error err;

	spec_to_json(spec, json);
	json_object_object_foreach(json, key, value) {
		CHECK(spec_key_find(key) >= 0);
		if (spec_set_json(&back, spec_key_find(key), value, &err) < 0)
			fuzz_fail("%s: %s", err.message, json_object_to_json_string(json));
	}
	if (!spec_equal(spec, &back))
		fuzz_fail("this comes back changed: %s", json_object_to_json_string(json));
}

static void pipeline_check(struct pipeline *pipeline)
{
	struct buf *out = &pipeline->stream.out;

	CHECK(!out->failed);
	for (size_t at = 0, len; at < out->len; at += len + 1) {
		const char *line = out->data + at, *newline = memchr(line, '\n', out->len - at);
		struct record record;
		struct error err;

		CHECK(newline);
		len = (size_t)(newline - line);
		check_utf8(line, len);
		if (parser_parse(pipeline->parser, line, len, &record, &err) < 0)
			fuzz_fail("we cannot read our own line: %s: %.*s", err.message, (int)len,
				  line);
	}
	out->len = 0;
}

static void pipeline_put(struct sink *sink, struct record *record)
{
	struct pipeline *pipeline = container_of(sink, struct pipeline, sink);

	if (record_is_sample(record)) {
		stream_sample(&pipeline->stream, pipeline->tasks,
			      tasks_name(pipeline->tasks, &record->sample), record);
	} else {
		CHECK(tasks_apply(pipeline->tasks, record) >= 0);
		stream_control(&pipeline->stream, pipeline->tasks, record);
	}
	pipeline->records++;
	pipeline_check(pipeline);
}

void pipeline_init(struct pipeline *pipeline, bool restricted)
{
	struct view view = VIEW_ALL;

	if (restricted) {
		view.allowed = fields_with(SEE_ANY | SEE_GROUP | SEE_OWNER);
		view.kernel_start = KERNEL_START;
	}
	pipeline->sink.put = pipeline_put;
	pipeline->records = 0;
	pipeline->tasks = tasks_new();
	CHECK(parser_new(&pipeline->parser) == 0);
	stream_init(&pipeline->stream, &view, true);
}

void pipeline_done(struct pipeline *pipeline)
{
	stream_done(&pipeline->stream);
	parser_free(pipeline->parser);
	tasks_free(pipeline->tasks);
}
