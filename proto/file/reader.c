// SPDX-License-Identifier: MIT
#include "file/reader.h"

#include <stdarg.h>

#include "base/json.h"

static const struct format *const formats[] = {
	&format_perf,
	&format_dump,
	&format_recording,
};

/* Formats that we do not read, but that users are likely to try. */
static const struct {
	const char *magic, *advice;
} other_formats[] = {
	{ "\x1f\x8b", "is compressed with gzip; pipe it through `zcat`" },
	{ "\3757zXZ", "is compressed with xz; pipe it through `xzcat`" },
	{ "BZh", "is compressed with bzip2; pipe it through `bzcat`" },
	{ "PK\3\4", "is a zip archive; unpack it first" },
	{ "\xff\xfe", "is UTF-16 text; convert it with `iconv -f utf-16 -t utf-8`" },
	{ "\xfe\xff", "is UTF-16 text; convert it with `iconv -f utf-16 -t utf-8`" },
	{ "2ELIFREP", "is the perf.data of a big-endian machine; use `perf script` on it" },
	{ "PERFFILE", "is a perf.data from before Linux 3.3; use `perf script` on it" },
};

void format_notice(struct sink *sink, uint64_t time, const char *format, ...)
{
	char text[512];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	sink_put_json(sink, RECORD_STATE, record_state_new("notice", true, time, text));
}

struct json_object *format_config_new(uint64_t gen)
{
	struct json_object *config = record_json_new(RECORD_CONFIG);

	json_set_uint(config, "gen", gen);
	json_set_string(config, "cause", gen == 1 ? "start" : "set");
	json_set_string(config, "source", "replay");
	json_set(config, "events", json_object_new_array());
	return config;
}

static int reader_recognise(struct reader *reader, struct error *err)
{
	const char *data = byte_reader_data(&reader->in);
	const size_t len = MIN(byte_reader_len(&reader->in), FORMAT_MAGIC_MAX);

	if (!len)
		return error_set(err, -ENODATA, REASON_INVALID,
				 "%s is %s; check the program that wrote it", reader->name,
				 reader->in.cut ? "cut short before its first record" : "empty");

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (formats[i]->claims(data, len)) {
			reader->format = formats[i];
			return 0;
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(other_formats); i++) {
		size_t n = strlen(other_formats[i].magic);

		if (n <= len && !memcmp(data, other_formats[i].magic, n))
			return error_set(err, -EBADMSG, REASON_UNSUPPORTED, "%s %s", reader->name,
					 other_formats[i].advice);
	}
	return error_set(err, -EBADMSG, REASON_INVALID,
			 "%s is not a perf.data, a DS dump or a recording (line 1 is no JSON "
			 "object); make one with `dsctl record -o FILE` or `perf record`",
			 reader->name);
}

int reader_new_with_waiter(struct reader **ret, int fd, const char *name, struct byte_waiter waiter,
			   struct error *err)
{
	CLEANUP(reader_freep) struct reader *reader = calloc(1, sizeof(*reader));
	int r;

	reader->in.fd = fd;
	reader->status = 1;
	reader->name = strdup(name);
	reader->facts.kernel_start = KERNEL_START;
	reader->facts.header = record_json_new(RECORD_HEADER);
	json_set_uint(reader->facts.header, "format", RECORD_FORMAT);
	json_set_string(reader->facts.header, "source", "replay");
	json_set_string(reader->facts.header, "version", DSD_VERSION);

	r = byte_reader_init(&reader->in, fd, reader->name, waiter, err);
	if (r >= 0)
		r = byte_reader_fill(&reader->in, FORMAT_MAGIC_MAX, err);
	if (r >= 0)
		r = reader_recognise(reader, err);
	if (r >= 0)
		r = reader->format->open(&reader->state, &reader->in, &reader->facts, err);
	if (r < 0)
		return r;

	*ret = STEAL(reader);
	return 0;
}

struct reader *reader_free(struct reader *reader)
{
	if (!reader)
		return NULL;
	if (reader->state)
		reader->format->free(reader->state);
	byte_reader_done(&reader->in);
	json_object_put(reader->facts.header);
	free(reader->name);
	free(reader);
	return NULL;
}

int reader_step(struct reader *reader, struct sink *sink, struct error *err)
{
	if (reader->status > 0)
		reader->status = reader->format->step(reader->state, sink, &reader->fault);
	if (reader->status < 0 && err)
		*err = reader->fault;
	return reader->status;
}
