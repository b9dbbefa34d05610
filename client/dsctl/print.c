// SPDX-License-Identifier: MIT
#include "dsctl/print.h"

#include <fcntl.h>
#include <inttypes.h>

#include "stream/stream.h"
#include "ui/output.h"

#define WRITE_SIZE (64 * KIB)
#define PIPE_SIZE (512 * KIB)
#define FLUSH_NS (500 * NS_PER_MS) /* the longest that live lines stay in the compressor */

struct printer {
	struct input_stage stage;
	const struct args *args;
	const char *dump_path;
	struct input *input;
	struct output *output, *dump;
	struct pollfd hangup; /* of the output's reader, which an idle stream would not notice */
	struct stream stream;
	struct sink frames;
	bool announces; /* the input is no stream of ours, so its tasks must be announced */
};

/* After a failure, a file that has already replaced an earlier one is completed. */
static void close_output(struct output *output)
{
	if (output && output->fd >= 0 && output->committed)
		output_finish(output, NULL);
	output_free(output);
}

static void printer_done(struct printer *printer)
{
	close_output(printer->output);
	close_output(printer->dump);
	input_free(printer->input);
	stream_done(&printer->stream);
}

static int printer_open(struct input_stage *stage, struct error *err)
{
	struct printer *printer = container_of(stage, struct printer, stage);
	struct input_options *options = &stage->pipeline->options;
	const struct where *where = stage->pipeline->where;
	const struct args *args = printer->args;
	const char *dump = printer->dump_path;
	int r = output_new(&printer->output, args->output, err);

	if (r >= 0 && dump)
		r = output_new(&printer->dump, dump, err);
	if (r < 0)
		return r;
	if (dump && (streq(dump, args->output ?: "-") ||
		     (printer->dump->is_stdout && printer->output->is_stdout)))
		return error_usage(err, "the stream and the DS dump need different files");
	options->raw = dump;
	if (!printer->output->is_stdout && !(dump && printer->dump->is_stdout))
		options->command_io = COMMAND_IO_INHERIT;
	/* A pipe that holds several writes spares both ends most of their sleeps. */
	if (options->file)
		(void)fcntl(printer->output->fd, F_SETPIPE_SZ, (int)PIPE_SIZE);
	printer->hangup.fd = printer->output->fd;
	stage->wake = &printer->hangup;

	/* --symfs, --heap, and a name in --fields or --where, imply --symbols. */
	stream_init(&printer->stream, &VIEW_ALL, true);
	if (args->fields && fields_parse(args->fields, &printer->stream.view.fields, err) < 0)
		return -EUSAGE;
	if (args->fields || args->symbols || args->input.symfs || args->input.heap == HEAP_YES ||
	    (where && (where_fields(where) & FIELDS_SYMBOLIC)))
		options->names = printer->stream.view.fields & FIELDS_SYMBOLIC;
	options->heap_by_default =
		args->fields && (options->names & (HAS(SITE) | HAS(SITE_OFFSET)));
	options->fields = args->fields;
	stage->pipeline->tasks->cgroup_fields = (args->fields ? printer->stream.view.fields : 0) |
						(where ? where_fields(where) : 0);
	return 1;
}

/* Adds the part of the VIEW that dsctl applies to the one that the input was made with. */
static void printer_amend_header(struct printer *printer, struct json_object *header)
{
	const struct input_options *options = &printer->stage.pipeline->options;
	/* What is still in the options has been applied by the daemon. */
	const char *where = options->where ? NULL : printer->args->input.where;
	const bool selects = printer->args->fields && (options->file || !options->fields);
	struct json_object *view = json_get(header, "view", json_type_object);
	struct json_object *listed = json_get(view, "fields", json_type_array);
	const char *earlier = json_get_string(view, "where");
	uint64_t *fields = &printer->stream.view.fields;
	CLEANUP(buf_done) struct buf both = { 0 };

	if (!view && (selects || where))
		view = json_set(header, "view", json_object_new_object());
	if (listed && !selects)
		*fields = fields_from_json(listed) | options->names;
	if (listed || selects)
		json_set(view, "fields", fields_to_json(*fields));
	if (where && earlier)
		buf_printf(&both, "(%s) and (%s)", earlier, where);
	json_set_string(view, "where", both.len ? buf_string(&both) : where);
}

static int printer_write(struct printer *printer, const char *data, size_t size, struct error *err)
{
	if (!size)
		return 0;
	if (!printer->stage.pipeline->reader && !printer->stage.due)
		printer->stage.due = now_ns() + FLUSH_NS;
	return output_write(printer->output, data, size, err);
}

static int printer_drain(struct printer *printer, struct error *err)
{
	struct buf *out = &printer->stream.out;
	const size_t len = out->len;

	out->len = 0;
	return printer_write(printer, out->data, len, err);
}

static int printer_end(struct printer *printer, struct record *end, struct error *err)
{
	const struct pipeline *pipeline = printer->stage.pipeline;
	const uint64_t samples = json_get_uint(end->json, "delivered");
	int r;

	/* What a daemon that died had lost is unknown, so its recording gets no end record. */
	if (pipeline->reader || !pipeline->fault)
		encode_control(end, &printer->stream.out);
	r = printer_drain(printer, err) ?: output_finish(printer->output, err);
	if (r >= 0 && printer->dump && !pipeline->fault)
		r = output_finish(printer->dump, err);
	if (r < 0)
		return r;
	warn_of_symbols(pipeline->symbols);
	if (!pipeline->reader && !printer->output->is_stdout)
		diag("wrote %" PRIu64 " sample%s to %s", samples, samples == 1 ? "" : "s",
		     printer->args->output);
	return 0;
}

static NOINLINE int printer_take_control(struct printer *printer, struct record *record,
					 struct error *err)
{
	const struct pipeline *pipeline = printer->stage.pipeline;
	struct stream *stream = &printer->stream;

	if (record->type == RECORD_END)
		return printer_end(printer, record, err);
	if (record->type == RECORD_RAW && printer->dump)
		return output_write(printer->dump, record->raw.data, record->raw.len, err)
			       ?: output_commit(printer->dump, err);
	if (record->type == RECORD_HEADER) {
		printer->announces = pipeline->reader && !pipeline->reader->facts.recorded;
		printer_amend_header(printer, record->json);
	}
	if (printer->announces)
		stream_control(stream, pipeline->tasks, record);
	else
		encode_control(record, &stream->out);
	return stream->out.len >= WRITE_SIZE ? printer_drain(printer, err) : 0;
}

static void printer_put_frame(struct sink *sink, struct record *record)
{
	encode_control(record, &container_of(sink, struct printer, frames)->stream.out);
}

static int printer_take(struct input_stage *stage, const struct process *process,
			struct record *record, struct error *err)
{
	struct printer *printer = container_of(stage, struct printer, stage);
	struct stream *stream = &printer->stream;

	if (unlikely(!record_is_sample(record)))
		return printer_take_control(printer, record, err);
	if (printer->announces)
		announcer_sample(&stream->announcer, stage->pipeline->tasks, process);
	if ((record->sample.has & stream->view.fields & HAS(STACK)) &&
	    (stage->pipeline->options.names & HAS(SYM)))
		symbols_describe_stack(stage->pipeline->symbols, process, &record->sample,
				       &printer->frames);
	encode_sample(&stream->encoder, record, stream->view.fields, &stream->out);
	return unlikely(stream->out.len >= WRITE_SIZE) ? printer_drain(printer, err) : 0;
}

/* The lines of most batches are written straight from the buffer that they were read into. */
static int printer_take_lines(struct input_stage *stage, const char *lines, size_t size,
			      struct error *err)
{
	struct printer *printer = container_of(stage, struct printer, stage);

	if (!printer->stream.out.len)
		return printer_write(printer, lines, size, err);
	buf_add(&printer->stream.out, lines, size);
	return 0;
}

static int printer_poll(struct input_stage *stage, struct error *err)
{
	struct printer *printer = container_of(stage, struct printer, stage);
	int r = printer->hangup.revents & (POLLERR | POLLHUP) ? -EPIPE
							      : printer_drain(printer, err);

	if (r < 0 || !stage->due)
		return r;
	if (now_ns() >= stage->due) {
		stage->due = 0;
		r = output_flush(printer->output, err);
	}
	return r ?: output_commit(printer->output, err);
}

int print_input(const struct args *args, struct input_options *options, const char *ds_dump,
		struct error *err)
{
	CLEANUP(printer_done)
	struct printer printer = {
		.stage = { .open = printer_open,
			   .take = printer_take,
			   .take_lines = printer_take_lines,
			   .poll = printer_poll },
		.frames = { printer_put_frame },
		.args = args,
		.dump_path = ds_dump,
	};
	int r;

	options->faster =
		args->output && !streq(args->output, "-") ? "--fields" : "-o FILE, --fields";
	r = input_new(&printer.input, options, &printer.stage, err);
	r = r ?: input_run(printer.input, err);
	return r ?: input_exit_status(printer.input);
}
