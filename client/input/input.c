// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>

#include "input/input.h"
#include "input/live.h"
#include "input/symbolizer.h"
#include "input/warnings.h"
#include "dsctl/verb.h"
#include "record/parse.h"
#include "filter/where.h"
#include "file/reader.h"

#define PROGRESS_AFTER_NS NS_PER_S
#define PROGRESS_EVERY_NS (200 * NS_PER_MS)

struct input {
	struct reader *reader; /* or */
	struct live *live;
	struct parser *parser;

	struct where *where; /* what the daemon does not filter */
	struct symbolizer symbolizer; /* for build ids, and the names that `where` reads */
	struct tasks *tasks;
	struct warnings warnings;
	struct sink sink;
	struct consumer *consumer; /* during a step */
	struct balance seen; /* by our own count */
	struct json_object *end; /* the input's own, held until nothing more can follow */
	bool begun, ended, out_of_memory;
	int exit_status;

	uint64_t progress_due;
	bool progress_shown;
};

int input_options_from_args(struct input_options *ret, const struct args *args, const char *file,
			    struct error *err)
{
	bool records = args->command || args->spec.given;

	if (file && (records || args->session))
		return error_usage(err,
				   "'%s' is read as a file, so %s cannot apply; give one of them",
				   file, args->session ? "--session" : "a SPEC or a command");
	if (args->session && records)
		return error_usage(err, "--session reads what is running, so a SPEC or a command "
					"cannot apply; `dsctl set` changes a session");
	if (args->last && !args->session)
		return error_usage(err, "--last needs --session NAME");
	if (!file && !records && !args->session) {
		if (isatty(STDIN_FILENO))
			return error_usage(err, "nothing to read; give a FILE, --session NAME or "
						"`-- COMMAND`");
		file = "-";
	}
	if (file && args->duration)
		return error_usage(err, "--duration is for live input; in a file, select with "
					"--where 'time < ...'");

	*ret = (struct input_options){
		.socket = args->socket,
		.file = file,
		.session = args->session,
		.spec = args->spec,
		.command = args->command,
		.where = args->where,
		.symfs = args->symfs,
		.duration = args->duration,
		.last = args->last,
		.symbols = args->symbols,
	};
	return 0;
}

static void progress_clear(struct input *input)
{
	if (input->progress_shown)
		fputs("\r\033[K", stderr);
	input->progress_shown = false;
}

static void progress_show(struct input *input)
{
	uint64_t now = now_ns(), done, total;

	if (now < input->progress_due || input->ended)
		return;
	input->progress_due = now + PROGRESS_EVERY_NS;
	input->progress_shown = true;
	reader_progress(input->reader, &done, &total);
	if (total)
		fprintf(stderr, "\rdsctl: reading, %" PRIu64 "%%\033[K", done * 100 / total);
	else
		fprintf(stderr, "\rdsctl: reading, %" PRIu64 " MiB\033[K", done / MIB);
}

static void input_hand_over(struct input *input, struct record *record)
{
	if (record_is_json(record) || record->type == RECORD_LOST) {
		progress_clear(input);
		warnings_take(&input->warnings, record);
	}
	input->begun = true;
	input->consumer->take(input->consumer, input->tasks, NULL, record);
}

/* The names that the filter needs go on a copy: the consumer looks up its own. */
static bool input_passes(struct input *input, const struct process *process,
			 const struct record *record)
{
	struct record named;

	if (!input->symbolizer.filters)
		return !input->where || where_match(input->where, record);
	named = *record;
	symbolizer_take(&input->symbolizer, input->tasks, process, &named);
	return where_match(input->where, &named);
}

static void input_put_sample(struct input *input, struct record *record)
{
	const struct process *process = tasks_name(input->tasks, &record->sample);

	input->seen.produced++;
	if (!input_passes(input, process, record)) {
		input->seen.filtered++;
		return;
	}
	input->seen.delivered++;
	input->consumer->take(input->consumer, input->tasks, process, record);
}

static void input_put(struct sink *sink, struct record *record)
{
	struct input *input = container_of(sink, struct input, sink);

	if (likely(record_is_sample(record))) {
		input_put_sample(input, record);
		return;
	}
	if (record->type == RECORD_END) {
		json_object_put(input->end);
		input->end = json_object_get(record->json);
		return;
	}
	if (record->type == RECORD_LOST)
		balance_add_lost(&input->seen, &record->lost);
	symbolizer_identify(&input->symbolizer, record);
	input->out_of_memory |= tasks_apply(input->tasks, record) == -ENOMEM;
	symbolizer_take(&input->symbolizer, input->tasks, NULL, record);
	input_hand_over(input, record);
}

/* The books as the consumer saw them. What was taken out of a recording counts as filtered. */
static struct balance input_balance(const struct input *input)
{
	struct balance own;

	if (!input->end)
		return input->seen;
	own = balance_from_json(input->end);
	if (!balance_holds(&own) || own.delivered < input->seen.delivered)
		return input->seen;
	own.filtered += own.delivered - input->seen.delivered;
	own.delivered = input->seen.delivered;
	return own;
}

/* @code and @err tell how the input ended. One that broke off is told of, and is no error. */
static int input_end(struct input *input, int code, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *end = NULL;
	bool broke_off = input->begun && (code == -ENODATA || code == -ECONNRESET);
	struct balance balance = input_balance(input);

	balance.inexact |= code < 0;
	if (code < 0)
		end = balance_end(&balance, broke_off ? "truncated" : "error", err->message);
	else
		end = balance_end(&balance, json_get_string(input->end, "reason") ?: "finished",
				  json_get_string(input->end, "message"));
	input->ended = true;
	progress_clear(input);
	if (!end)
		return error_oom(err);

	if (code < 0 && !broke_off) {
		if (input->begun)
			input->consumer->take(input->consumer, input->tasks, NULL,
					      &(struct record){ RECORD_END, .json = end });
		return code;
	}
	input_hand_over(input, &(struct record){ RECORD_END, .json = end });
	if (input->live)
		input->exit_status = live_finish(input->live, input->warnings.reason);
	if (warnings_failed(&input->warnings))
		input->exit_status = EXIT_FAILURE;
	return 0;
}

static int input_open_file(struct input *input, const struct input_options *options,
			   struct error *err)
{
	bool piped = streq(options->file, "-");
	const char *name = piped ? "stdin" : options->file;
	int fd;

	fd = piped ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(name, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_set(err, -errno, REASON_FAILED, "cannot read %s: %s", name,
				 strerror(errno));
	return reader_new(&input->reader, fd, name, err);
}

static int input_open_live(struct input *input, const struct input_options *options,
			   struct error *err)
{
	const struct live_request request = {
		.socket = options->socket,
		.session = options->session,
		.spec = &options->spec,
		.command = options->command,
		.command_io = options->silence_command ? COMMAND_IO_NULL : COMMAND_IO_STDERR,
		.where = input->symbolizer.filters ? NULL : options->where,
		.symfs = options->symfs,
		.duration = options->duration,
		.last = options->last,
		.symbols = options->symbols || input->symbolizer.filters,
	};

	if (parser_new(&input->parser) < 0)
		return error_oom(err);
	input->warnings.live = !options->last;
	return live_new(&input->live, &request, err);
}

int input_new(struct input **ret, const struct input_options *options, struct error *err)
{
	CLEANUP(input_freep) struct input *input = calloc(1, sizeof(*input));
	const struct args view = { .fields = "type",
				   .where = options->where,
				   .symfs = options->symfs };
	int r;

	if (!input || tasks_new(&input->tasks) < 0)
		return error_oom(err);
	input->sink.put = input_put;
	r = symbolizer_init(&input->symbolizer, &view, options->file, err);
	if (r < 0)
		return r;
	if (options->where && (options->file || input->symbolizer.filters) &&
	    where_parse(&input->where, options->where, err) < 0)
		return -EUSAGE;
	r = options->file ? input_open_file(input, options, err)
			  : input_open_live(input, options, err);
	if (r < 0)
		return r;
	*ret = STEAL(input);
	return 0;
}

struct input *input_free(struct input *input)
{
	if (!input)
		return NULL;
	reader_free(input->reader);
	live_free(input->live);
	parser_free(input->parser);
	where_free(input->where);
	symbolizer_done(&input->symbolizer);
	tasks_free(input->tasks);
	warnings_done(&input->warnings);
	json_object_put(input->end);
	free(input);
	return NULL;
}

int input_fd(const struct input *input)
{
	return input->live ? live_fd(input->live) : -1;
}

void input_set_waiter(struct input *input, struct byte_waiter waiter)
{
	if (input->reader)
		reader_set_waiter(input->reader, waiter);
}

static int input_step_file(struct input *input, struct error *err)
{
	if (!input->begun)
		input_hand_over(input, &(struct record){ RECORD_HEADER,
							 .json = reader_header(input->reader) });
	return reader_step(input->reader, &input->sink, err);
}

static int input_step_live(struct input *input, struct error *err)
{
	const char *lines, *newline;
	struct record record;
	size_t size;
	int r = live_read(input->live, &lines, &size, err);

	if (r <= 0)
		return r;
	for (const char *line = lines; line < lines + size; line = newline + 1) {
		newline = rawmemchr(line, '\n');
		r = parser_parse(input->parser, line, (size_t)(newline - line), &record, err);
		if (r < 0)
			return error_set(err, r, REASON_FAILED,
					 "cannot read a record from the daemon: %s", err->message);
		if (r > 0)
			input_put(&input->sink, &record);
	}
	return !input->end;
}

int input_step(struct input *input, struct consumer *consumer, struct error *err)
{
	int r;

	if (input->ended)
		return 0;
	input->consumer = consumer;
	r = input->live ? input_step_live(input, err) : input_step_file(input, err);
	if (r >= 0 && input->out_of_memory)
		r = error_oom(err);
	return r > 0 ? r : input_end(input, r, err);
}

int input_run(struct input *input, struct consumer *consumer, struct error *err)
{
	bool watched = isatty(STDERR_FILENO);
	int r;

	input->progress_due = now_ns() + PROGRESS_AFTER_NS;
	while ((r = input_step(input, consumer, err)) > 0)
		if (input->live)
			poll(&(struct pollfd){ .fd = input_fd(input), .events = POLLIN }, 1, -1);
		else if (watched)
			progress_show(input);
	return r;
}

int input_set(struct input *input, const struct spec *change, struct error *err)
{
	if (!input->live)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "a file cannot be reprogrammed");
	return live_set(input->live, change, err);
}

void input_stop(struct input *input)
{
	if (input->live && !input->ended)
		live_stop(input->live);
}

bool input_is_live(const struct input *input)
{
	return input->live;
}

const struct tasks *input_tasks(const struct input *input)
{
	return input->tasks;
}

int input_exit_status(const struct input *input)
{
	return input->exit_status;
}
