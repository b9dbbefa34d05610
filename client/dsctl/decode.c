// SPDX-License-Identifier: MIT
/* `dsctl decode`: a file's records through the daemon's stages, with no daemon. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/json.h"
#include "input/symbolizer.h"
#include "ui/output.h"
#include "dsctl/verb.h"
#include "file/reader.h"
#include "stream/balance.h"
#include "stream/stream.h"

#define WRITE_SIZE (64 * KIB)
#define PIPE_SIZE (512 * KIB)

struct decoding {
	struct sink sink;
	const char *name;
	struct reader *reader;
	bool recorded;
	struct where *where;
	struct output *output;
	struct tasks *tasks;
	struct symbolizer symbolizer;
	struct stream stream;
	struct balance balance; /* of what the reader gave, before our filter */
	struct json_object *end; /* the input's own */
	int failure; /* of writing or of memory; what comes after it is dropped */
	struct error *err;
};

static void decoding_done(struct decoding *decoding)
{
	stream_done(&decoding->stream);
	json_object_put(decoding->end);
	symbolizer_done(&decoding->symbolizer);
	tasks_free(decoding->tasks);
	output_free(decoding->output);
	where_free(decoding->where);
	reader_free(decoding->reader);
}

static void decoding_write(struct decoding *decoding)
{
	struct buf *out = &decoding->stream.out;

	if (!decoding->failure && (out->failed || json_failures()))
		decoding->failure = error_oom(decoding->err);
	if (!decoding->failure && out->len)
		decoding->failure =
			output_write(decoding->output, out->data, out->len, decoding->err);
	out->len = 0;
}

static void decoding_control(struct decoding *decoding, struct record *record)
{
	if (record->type == RECORD_END) {
		decoding->end = json_object_get(record->json);
		return;
	}
	if (record->type == RECORD_LOST)
		balance_add_lost(&decoding->balance, &record->lost);
	if (tasks_apply(decoding->tasks, record) < 0 && !decoding->failure)
		decoding->failure = error_oom(decoding->err);
	symbolizer_take(&decoding->symbolizer, decoding->tasks, NULL, record);

	if (decoding->recorded)
		encode_control(record, &decoding->stream.out);
	else
		stream_control(&decoding->stream, decoding->tasks, record);
}

static void decoding_put(struct sink *sink, struct record *record)
{
	struct decoding *decoding = container_of(sink, struct decoding, sink);

	if (likely(record_is_sample(record))) {
		const struct process *process = tasks_name(decoding->tasks, &record->sample);

		symbolizer_take(&decoding->symbolizer, decoding->tasks, process, record);
		/* A recording has announced its processes itself. */
		stream_sample(&decoding->stream, decoding->tasks,
			      decoding->recorded ? NULL : process, record);
	} else {
		decoding_control(decoding, record);
	}
	if (unlikely(decoding->stream.out.len >= WRITE_SIZE))
		decoding_write(decoding);
}

/* The fields that a recording was made with. */
static uint64_t fields_from_header(struct json_object *header)
{
	struct json_object *list =
		json_get(json_get(header, "view", json_type_object), "fields", json_type_array);
	uint64_t fields = list ? 0 : FIELDS_ALL;

	for (size_t i = 0; i < json_length(list); i++) {
		const char *name = json_object_get_string(json_object_array_get_idx(list, i));
		int id = name ? field_find(name, strlen(name), NULL) : -ENOENT;

		fields |= id >= 0 ? BIT(id) : 0;
	}
	return fields;
}

static bool output_would_replace(const char *path, int input)
{
	struct stat from, to;

	if (path && !streq(path, "-") ? stat(path, &to) : fstat(STDOUT_FILENO, &to))
		return false;
	return !fstat(input, &from) && S_ISREG(from.st_mode) && from.st_dev == to.st_dev &&
	       from.st_ino == to.st_ino;
}

static int decoding_open(struct decoding *decoding, const struct args *args, struct error *err)
{
	const char *path = args->n_operands ? args->operands[0] : "-";
	const bool is_stdin = streq(path, "-");
	int fd, r;

	if (args->where && where_parse(&decoding->where, args->where, err) < 0)
		return -EUSAGE;
	if (!args->n_operands && isatty(STDIN_FILENO))
		return error_usage(err, "name a file, or pipe one in; usage: dsctl decode %s",
				   args->verb->usage);

	r = symbolizer_init(&decoding->symbolizer, args, is_stdin ? "/dev/stdin" : path, err);
	if (r < 0)
		return r;

	decoding->name = is_stdin ? "stdin" : path;
	fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_set(err, -errno, REASON_FAILED, "cannot open %s: %m", decoding->name);
	if (output_would_replace(args->output, fd)) {
		close(fd);
		return error_usage(err, "the output would replace the input %s; name another file",
				   decoding->name);
	}
	return reader_new(&decoding->reader, fd, decoding->name, err);
}

static int decoding_begin(struct decoding *decoding, const struct args *args, struct error *err)
{
	struct record header = { RECORD_HEADER, .json = reader_header(decoding->reader) };
	struct view view = VIEW_ALL;
	int r;

	view.where = decoding->where;
	view.fields = fields_from_header(header.json) | decoding->symbolizer.fields;
	if (args->fields && fields_parse(args->fields, &view.fields, err) < 0)
		return -EUSAGE;
	if (tasks_new(&decoding->tasks) < 0)
		return error_oom(err);

	decoding->recorded = reader_is_recording(decoding->reader);
	stream_init(&decoding->stream, &view, true);
	header_add_view(header.json, args, view.fields);
	stream_control(&decoding->stream, decoding->tasks, &header);
	r = output_new(&decoding->output, args->output, err);
	/* A pipe that holds several writes spares both ends most of their sleeps. */
	if (r >= 0)
		(void)fcntl(output_fd(decoding->output), F_SETPIPE_SZ, (int)PIPE_SIZE);
	return r;
}

/* Ends the stream after the reader gave @status. */
static void decoding_end(struct decoding *decoding, int status, const struct error *fault)
{
	const struct stream *stream = &decoding->stream;
	struct balance *balance = &decoding->balance;
	struct record end = { RECORD_END };

	if (decoding->end) {
		*balance = balance_from_json(decoding->end);
	} else {
		balance->produced += stream->passed + stream->filtered;
		balance->inexact |= status < 0;
		decoding->end = balance_end(balance,
					    status == -ENODATA ? "truncated"
					    : status < 0       ? "error"
							       : "finished",
					    status < 0 ? fault->message : NULL);
	}
	balance->delivered = stream->passed;
	balance->filtered += stream->filtered;
	balance_to_json(balance, decoding->end);

	end.json = decoding->end;
	stream_control(&decoding->stream, decoding->tasks, &end);
	decoding_write(decoding);
}

static int decoding_verdict(const struct decoding *decoding, const struct args *args,
			    struct error *err)
{
	const char *reason = json_get_string(decoding->end, "reason") ?: "";
	const struct balance *balance = &decoding->balance;

	if (streq(reason, "truncated"))
		return error_set(err, -ENODATA, REASON_INVALID, "%s is incomplete: %s",
				 decoding->name,
				 json_get_string(decoding->end, "message")
					 ?: "it was made from an input that was cut short");
	if (args->fail_on_loss && (balance_lost(balance) || balance->inexact))
		return error_set(err, -ENOBUFS, REASON_FAILED,
				 "%s lacks %" PRIu64 " samples that were lost%s", decoding->name,
				 balance_lost(balance),
				 balance->inexact ? ", and may lack more" : "");
	return 0;
}

static int decode_run(const struct args *args, struct error *err)
{
	CLEANUP(decoding_done) struct decoding decoding = { { decoding_put }, .err = err };
	struct error fault = { 0 };
	uint64_t done, total;
	int status, r;

	r = decoding_open(&decoding, args, err);
	if (r >= 0)
		r = decoding_begin(&decoding, args, err);
	if (r < 0)
		return r;

	reader_progress(decoding.reader, &done, &total);
	do {
		status = reader_step(decoding.reader, &decoding.sink, &fault);
		if (!total) /* the next step may wait for a pipe */
			decoding_write(&decoding);
	} while (status > 0 && !decoding.failure);

	decoding_end(&decoding, status, &fault);
	r = decoding.failure ?: output_finish(decoding.output, err);
	if (r < 0)
		return r;
	symbols_tell_problems(decoding.symbolizer.symbols);
	if (status < 0)
		return error_set(err, status, fault.reason, "%s", fault.message);
	return decoding_verdict(&decoding, args, err);
}

const struct verb verb_decode = {
	.name = "decode",
	.usage = "[FILE|-] [VIEW] [-o FILE]",
	.summary = "Turn a perf.data, a DS dump or a recording into JSON lines",
	.details =
		"Needs no daemon. Reads stdin without FILE, and unpacks zstd. Of an input that is\n"
		"cut short or corrupt it prints all that can be read, says so, and exits 1.\n",
	.takes = TAKES_VIEW | TAKES_OUTPUT | TAKES_FAIL_ON_LOSS,
	.max_operands = 1,
	.run = decode_run,
};
