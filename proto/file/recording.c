// SPDX-License-Identifier: MIT
/*
 * dsd's own recordings, also after a trip through jq or an editor. One that has a header must have
 * its end, or it was cut short. Without a header it is an excerpt, which may or may not be
 * complete.
 */
#include <inttypes.h>

#include "base/json.h"
#include "record/parse.h"
#include "file/format.h"
#include "stream/balance.h"

#define BOM "\xef\xbb\xbf"

struct recording {
	struct byte_reader *in;
	struct parser *parser;
	uint64_t line; /* lines taken */
	uint64_t first_line; /* of the record at hand */
	uint64_t skipped, first_skipped; /* records of unknown types, and the line of the first */
	struct buf joined; /* the lines so far of an indented record */
	struct record record;
	bool held; /* `record` is parsed and not yet sent */
	bool has_header, has_config;
	struct balance seen; /* our own count, for the end record of an excerpt */
	struct json_object *end; /* held back until the end of the input */
};

static bool is_space(char c)
{
	return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static bool recording_claims(const char *data, size_t len)
{
	return *data == '{' || *data == '[' || is_space(*data) ||
	       (len >= strlen(BOM) && !memcmp(data, BOM, strlen(BOM)));
}

static int recording_refuse(const struct recording *recording, const char *why, struct error *err)
{
	return error_set(err, -EBADMSG, REASON_INVALID, "%s, line %" PRIu64 ": %s",
			 recording->in->name, recording->first_line, why);
}

static int recording_cut(const struct recording *recording, const char *where, uint64_t line,
			 struct error *err)
{
	return error_set(err, -ENODATA, REASON_INVALID,
			 "%s is incomplete: it is cut short %s line %" PRIu64
			 " and has no end record; every whole record was read",
			 recording->in->name, where, line);
}

static int recording_too_long(const struct recording *recording, struct error *err)
{
	return recording_refuse(recording,
				"the record is longer than 1 MiB; a recording has one a line", err);
}

/* Takes a line: 1, or 0 at the end. Without @wait, -EAGAIN if that needs more input. */
static int recording_line(struct recording *recording, bool wait, const char **ret, size_t *ret_len,
			  bool *ret_whole, struct error *err)
{
	struct byte_reader *in = recording->in;
	const char *newline;
	size_t seen = 0;

	if (!recording->joined.len)
		recording->first_line = recording->line + 1;
	while (!(newline = memchr(byte_reader_data(in) + seen, '\n', byte_reader_len(in) - seen)) &&
	       !in->ended) {
		int r;

		seen = byte_reader_len(in);
		if (seen > RECORD_LINE_MAX)
			return recording_too_long(recording, err);
		r = wait ? byte_reader_fill(in, seen + 1, err) : -EAGAIN;
		if (r < 0)
			return r;
	}
	if (!byte_reader_len(in))
		return 0;

	*ret = byte_reader_data(in);
	*ret_len = newline ? (size_t)(newline - *ret) : byte_reader_len(in);
	*ret_whole = newline;
	byte_reader_consume(in, *ret_len + !!newline);
	recording->line++;
	return 1;
}

static int recording_parse(struct recording *recording, const char *text, size_t len, bool whole,
			   struct error *err)
{
	int r;

	if (len > RECORD_LINE_MAX)
		return recording_too_long(recording, err);
	r = parser_parse(recording->parser, text, len, &recording->record, err);
	if (unlikely(!r) && !memmem(text, len, "\"jsonrpc\"", 9) && !recording->skipped++)
		recording->first_skipped = recording->first_line;
	if (r >= 0 || r == -ENOMEM)
		return r;
	if (*text == '[')
		return recording_refuse(recording,
					"this is an array, and a recording has one object a line; "
					"convert it with `jq -c '.[]'`",
					err);
	if (memchr(text, '\r', len) && !recording->joined.len)
		return recording_refuse(recording,
					"lines end in a bare carriage return; convert them with "
					"`tr '\\r' '\\n'`",
					err);
	if (!whole && !recording->end)
		return recording_cut(recording, "in", recording->line, err);
	return recording_refuse(recording, err->message, err);
}

/* An indented record, as jq prints it, runs from a lone brace to the next one at the margin. */
static int recording_take(struct recording *recording, const char *line, size_t len, bool whole,
			  struct error *err)
{
	struct buf *joined = &recording->joined;
	int r;

	if (len >= strlen(BOM) && !memcmp(line, BOM, strlen(BOM))) {
		line += strlen(BOM);
		len -= strlen(BOM);
	}
	while (len && is_space(line[len - 1]))
		len--;
	if (!len)
		return 0;
	if (likely(!joined->len && (len > 1 || *line != '{')))
		return recording_parse(recording, line, len, whole, err);

	buf_add(joined, line, len);
	if (joined->failed)
		return error_oom(err);
	if (*line != '}' && joined->len <= RECORD_LINE_MAX)
		return 0;
	r = recording_parse(recording, joined->data, joined->len, true, err);
	joined->len = 0;
	return r;
}

static bool recording_take_sample(struct recording *recording)
{
	struct byte_reader *in = recording->in;
	const size_t len = parser_take_sample(recording->parser, byte_reader_data(in),
					      byte_reader_len(in), &recording->record);

	if (len) {
		byte_reader_consume(in, len);
		recording->first_line = ++recording->line;
	}
	return len;
}

/* Fills recording->record: 1. Else as recording_line(). */
static int recording_next(struct recording *recording, bool wait, struct error *err)
{
	for (;;) {
		const char *line = NULL;
		bool whole = false;
		size_t len = 0;
		int r = recording_line(recording, wait, &line, &len, &whole, err);

		if (!r && recording->joined.len)
			return recording_cut(recording, "in", recording->line, err);
		if (r <= 0)
			return r;
		r = recording_take(recording, line, len, whole, err);
		if (r)
			return r;
	}
}

static void recording_free(void *state)
{
	struct recording *recording = state;

	parser_free(recording->parser);
	buf_done(&recording->joined);
	json_object_put(recording->end);
	free(recording);
}

static int recording_begin(struct recording *recording, struct format_facts *facts,
			   struct error *err)
{
	struct json_object *header;
	int r;

	if (parser_new(&recording->parser) < 0)
		return error_oom(err);
	r = recording_next(recording, true, err);
	if (r < 0)
		return r;
	if (!r)
		return error_set(err, -ENODATA, REASON_INVALID,
				 "%s has no records; check the program that wrote it",
				 recording->in->name);

	facts->recorded = true;
	if (recording->record.type != RECORD_HEADER) {
		recording->held = true;
		json_set_string(facts->header, "clock", "unknown");
		json_add_notice(facts->header,
				"The input has no header, so it is an excerpt: what was lost "
				"or left out of it is unknown.");
		return 0;
	}

	header = recording->record.json;
	if (!json_get_uint(header, "format"))
		return recording_refuse(recording, "the header's format is missing or no number",
					err);
	if (json_get_uint(header, "format") > RECORD_FORMAT)
		return error_set(err, -EBADMSG, REASON_UNSUPPORTED,
				 "%s, line %" PRIu64 ": the recording has format %" PRIu64
				 " and this dsd reads format %d; upgrade dsd",
				 recording->in->name, recording->first_line,
				 json_get_uint(header, "format"), RECORD_FORMAT);
	json_object_put(facts->header);
	facts->header = json_object_get(header);
	recording->has_header = true;
	return 0;
}

static int recording_open(void **ret, struct byte_reader *in, struct format_facts *facts,
			  struct error *err)
{
	struct recording *recording = calloc(1, sizeof(*recording));
	struct error fault;
	int r;

	recording->in = in;
	recording->seen.inexact = true;
	r = recording_begin(recording, facts, &fault);
	if (r < 0) {
		recording_free(recording);
		return error_set(err, r, fault.reason, "%s", fault.message);
	}
	*ret = recording;
	return 0;
}

/* Samples that were taken out of the file since it was written count as filtered. */
static void recording_send_end(struct recording *recording, struct sink *sink)
{
	struct balance balance = balance_from_json(recording->end);

	if (balance.delivered > recording->seen.delivered) {
		balance.filtered += balance.delivered - recording->seen.delivered;
	} else if (balance.delivered < recording->seen.delivered) {
		format_notice(sink, 0,
			      "The recording holds %" PRIu64 " samples, but its end counts %" PRIu64
			      ".",
			      recording->seen.delivered, balance.delivered);
		balance.produced += recording->seen.delivered - balance.delivered;
		balance.inexact = true;
	}
	balance.delivered = recording->seen.delivered;
	balance_to_json(&balance, recording->end);
	sink_put_json(sink, RECORD_END, STEAL(recording->end));
}

static void recording_send_config(struct recording *recording, uint64_t gen, struct sink *sink)
{
	recording->has_config = true;
	sink_put_json(sink, RECORD_CONFIG, format_config_new(gen ?: 1));
	format_notice(sink, 0, "The input has no config record, so its events are not listed.");
}

static int recording_send(struct recording *recording, struct sink *sink, struct error *err)
{
	struct record *record = &recording->record;

	if (unlikely(record->type == RECORD_HEADER))
		return recording_refuse(
			recording, "another recording begins here; read each one by itself", err);
	if (unlikely(recording->end))
		return recording_refuse(
			recording, "a record follows the end record; keep the lines in their order",
			err);

	if (record->type == RECORD_END) {
		recording->end = json_object_get(record->json);
		return 0;
	}
	if (record_is_sample(record)) {
		if (unlikely(!recording->has_config))
			recording_send_config(
				recording, record->sample.has & HAS(GEN) ? record->sample.gen : 1,
				sink);
		recording->seen.produced++;
		recording->seen.delivered++;
	}
	if (record->type == RECORD_LOST)
		balance_add_lost(&recording->seen, &record->lost);
	recording->has_config |= record->type == RECORD_CONFIG;
	sink->put(sink, record);
	return 0;
}

/* Unknown types, as of a later version, get a notice only if samples are missing. */
static void recording_tell_skipped(const struct recording *recording, struct sink *sink)
{
	if (recording->skipped && (!recording->end || json_get_uint(recording->end, "delivered") >
							      recording->seen.delivered))
		format_notice(sink, 0,
			      "Records of an unknown type were skipped, %" PRIu64
			      " in all and the first in line %" PRIu64
			      "; they may be samples whose type was changed.",
			      recording->skipped, recording->first_skipped);
}

static int recording_finish(struct recording *recording, struct sink *sink, struct error *err)
{
	recording_tell_skipped(recording, sink);
	if (recording->end)
		recording_send_end(recording, sink);
	else if (recording->has_header || recording->in->cut)
		return recording_cut(recording, "after", recording->line, err);
	else
		sink_put_json(sink, RECORD_END, balance_end(&recording->seen, "finished", NULL));
	return 0;
}

static int recording_step(void *state, struct sink *sink, struct error *err)
{
	struct recording *recording = state;

	for (int i = 0; i < FORMAT_STEP; i++) {
		const bool taken = recording->held ||
				   (!recording->joined.len && recording_take_sample(recording));
		int r = taken ? 1 : recording_next(recording, !i, err);

		recording->held = false;
		if (r == -EAGAIN)
			break;
		if (!r)
			return recording_finish(recording, sink, err);
		if (r > 0)
			r = recording_send(recording, sink, err);
		if (r < 0)
			return r;
	}
	return 1;
}

const struct format format_recording = {
	recording_claims,
	recording_open,
	recording_step,
	recording_free,
};
