// SPDX-License-Identifier: MIT
/* The client's pipeline: it reads a source in batches, and passes each record down the stages. */
#include "input/input.h"

#include <fcntl.h>

#include "input/live.h"
#include "record/parse.h"
#include "ui/diag.h"
#include "ui/interrupt.h"

/* In the order in which a record passes them. The verb's consumer follows. */
static const struct input_stage *const stages[] = {
	&stage_window, /* applies --since and --until */
	&stage_build_ids, /* adds build ids to the mappings of a live stream */
	&stage_tasks, /* tracks threads and mappings; adds comm, dso and offset */
	&stage_unwind, /* completes stacks, or cuts them */
	&stage_symbols, /* names code and data */
	&stage_heap, /* adds the allocation sites of a command's objects */
	&stage_filter, /* applies --where, unless the daemon does */
	&stage_warnings, /* prints notices, loss and a bad end on stderr */
};

/* After an interrupt, how long a pipe's writer has to send the rest. It usually got one too. */
#define PIPE_GRACE_NS (2 * NS_PER_S)

#define LINE_STARTS(line, len, text) ((len) > strlen(text) && !memcmp(line, text, strlen(text)))
#define LINE_IS(line, len, type) LINE_STARTS(line, len, "{\"type\":\"" type "\"")
#define LINE_FIND(line, len, text) ((const char *)memmem(line, len, text, strlen(text)))

struct input {
	struct pipeline pipeline;
	struct input_stage head, *consumer; /* `head` only points to the first stages */
	struct live *live; /* or pipeline.reader */
	struct parser *parser;
	struct sink sink;

	struct balance seen; /* by our own count, for an input that has no usable end record */
	struct json_object *end; /* once it has been passed on */
	int failure; /* of a stage; later records are dropped */
	struct error *err; /* for that failure */
	uint64_t pipe_deadline; /* 0 before an interrupt */
	bool begun, stopping;
	int exit_status;
};

static NOINLINE void input_note_control(struct input *input, struct record *record)
{
	if (record->type == RECORD_HEADER) {
		input->begun = true;
	} else if (record->type == RECORD_LOST) {
		balance_add_lost(&input->seen, &record->lost);
	} else if (record->type == RECORD_END) {
		const struct balance own = balance_from_json(record->json);

		if (!balance_holds(&own))
			balance_to_json(&input->seen, record->json);
		input->end = json_object_get(record->json);
	}
}

static void input_put(struct sink *sink, struct record *record)
{
	struct input *input = container_of(sink, struct input, sink);

	if (likely(record_is_sample(record))) {
		input->seen.produced++;
		input->seen.delivered++;
	} else {
		input_note_control(input, record);
	}
	if (likely(!input->failure))
		input->failure = stage_pass(&input->head, NULL, record, input->err);
}

/* Any session can be given stacks while it runs, so the fast path keeps the tasks up to date. */
static bool input_tracks_line(struct input *input, const char *line, size_t len)
{
	struct pipeline *pipeline = &input->pipeline;
	struct record record;

	if (parser_parse(input->parser, line, len, &record, &(struct error){ 0 }) > 0) {
		tasks_apply(pipeline->tasks, &record);
		symbols_observe_files(pipeline->symbols, &record);
	}
	return true;
}

/*
 * Whether the fast path may pass a line on as it is. A sample with a stack ends with a list. Of the
 * mappings, only code without a build id is changed. A path cannot look like a key, since its
 * quotes are escaped.
 */
static bool input_skims_line(struct input *input, const char *line, size_t len)
{
	const char *prot;

	if (likely(LINE_IS(line, len, "sample")) || LINE_IS(line, len, "branch")) {
		if (unlikely(line[len - 2] == ']') && LINE_FIND(line, len, ",\"stack\":["))
			return false;
		input->seen.produced++;
		input->seen.delivered++;
		return true;
	}
	if (!LINE_IS(line, len, "map"))
		return LINE_IS(line, len, "task") && input_tracks_line(input, line, len);
	prot = LINE_FIND(line, len - strlen("rwx"), ",\"prot\":\"");
	return ((prot && prot[strlen(",\"prot\":\"rw")] == '-') ||
		LINE_FIND(line, len, ",\"build_id\":\"")) &&
	       input_tracks_line(input, line, len);
}

static void input_put_lines(struct input *input, const char *from, const char *to)
{
	struct input_stage *consumer = input->consumer;

	if (to > from && consumer->take_lines && !input->failure)
		input->failure =
			consumer->take_lines(consumer, from, (size_t)(to - from), input->err);
}

/* Takes one batch of the daemon's lines. Returns as reader_step() does. */
static int input_step_live(struct input *input, struct error *err)
{
	const bool passes_through = input->pipeline.passes_through;
	const char *lines, *unparsed, *newline;
	struct record record;
	size_t size;
	int r = input->stopping ? live_stop(input->live, err) : 0;

	if (r < 0)
		return r;
	r = live_read(input->live, &lines, &size, err);
	if (r <= 0)
		return r;
	unparsed = lines;
	for (const char *line = lines; line < lines + size && !input->end; line = newline + 1) {
		newline = rawmemchr(line, '\n');
		if (passes_through && input_skims_line(input, line, (size_t)(newline - line)))
			continue;
		r = parser_parse(input->parser, line, (size_t)(newline - line), &record, err);
		if (r < 0 && !input->consumer->take_lines)
			return error_set(err, r, REASON_FAILED,
					 "cannot read a record from the daemon: %s", err->message);
		if (r <= 0)
			continue;
		input_put_lines(input, unparsed, line);
		input_put(&input->sink, &record);
		unparsed = newline + 1;
	}
	input_put_lines(input, unparsed, lines + size);
	return !input->end;
}

/* Polls the stages until @fd is readable, or an interrupt comes. With -1, polls them once. */
static int input_wait(struct input *input, int fd)
{
	struct pollfd fds[2 + ARRAY_SIZE(stages) + 1] = {
		{ fd, POLLIN },
		{ input->stopping ? -1 : interrupt.fd, POLLIN },
	};

	do {
		struct input_stage *const first = input->begun ? input->head.next : NULL;
		uint64_t due = UINT64_MAX;
		size_t n = 2;

		for (struct input_stage *stage = first; stage; stage = stage->next) {
			if (stage->poll && !input->failure)
				input->failure = stage->poll(stage, input->err);
			if (stage->wake)
				fds[n++] = *stage->wake;
			due = MIN(due, stage->due ?: UINT64_MAX);
		}
		if (input->failure)
			return input->failure;
		poll(fds, n, fd < 0 ? 0 : due == UINT64_MAX ? -1 : ms_until(due));
		n = 2;
		for (struct input_stage *stage = first; stage; stage = stage->next)
			if (stage->wake)
				*stage->wake = fds[n++];
	} while (fd >= 0 && !fds[0].revents && !fds[1].revents);
	return 0;
}

static int error_interrupted(struct error *err)
{
	return error_set(err, -ENODATA, REASON_FAILED, "reading was interrupted before the end");
}

static int input_wait_for_pipe(int fd, void *context, struct error *err)
{
	struct input *input = context;
	struct pollfd readable = { fd, POLLIN };
	int r = input_wait(input, interrupt.requested ? -1 : fd);

	if (r < 0 || !interrupt.requested)
		return r;
	input->pipe_deadline = input->pipe_deadline ?: now_ns() + PIPE_GRACE_NS;
	r = TEMP_FAILURE_RETRY(poll(&readable, 1, ms_until(input->pipe_deadline)));
	return r > 0 && now_ns() < input->pipe_deadline ? 0 : error_interrupted(err);
}

static int input_step(struct input *input, struct error *err)
{
	struct reader *reader = input->pipeline.reader;

	input->stopping |= interrupt.requested;
	if (!reader)
		return input_step_live(input, err);
	if (!input->begun)
		input_put(&input->sink,
			  &(struct record){ RECORD_HEADER, .json = reader->facts.header });
	if (input->stopping && reader->in.total)
		return error_interrupted(err);
	return reader_step(reader, &input->sink, err);
}

/* Makes the end record of a source that gave none, and stopped with @code and @fault. */
static void input_put_end(struct input *input, int code, const struct error *fault)
{
	const char *reason = !code ? "finished" : fault_is_truncation(code) ? "truncated" : "error";

	input->pipeline.fault = code;
	input->seen.inexact |= code < 0;
	sink_put_json(&input->sink, RECORD_END,
		      balance_end(&input->seen, reason, code ? fault->message : NULL));
}

static int input_conclude(struct input *input)
{
	const struct balance balance = balance_from_json(input->end);
	const char *reason = json_get_string(input->end, "reason") ?: "finished";
	const int status = input->live ? live_finish(input->live, reason) : 0;

	if (end_is_failure(input->end))
		return EXIT_FAILURE;
	return status
		       ?: input->pipeline.options.fail_on_loss &&
				  (balance_lost(&balance) || balance.inexact);
}

int input_run(struct input *input, struct error *err)
{
	struct error fault = { 0 };
	int r;

	if (input->end)
		return 0;
	input->failure = 0;
	input->err = err;
	while ((r = input_step(input, &fault)) > 0 &&
	       input_wait(input, input->live ? live_fd(input->live) : -1) >= 0)
		;
	if (!input->failure && input->begun && !input->end)
		input_put_end(input, r, &fault);
	if (input->failure)
		return input->failure;
	if (r < 0 && !(input->begun && fault_is_truncation(r)))
		return error_set(err, r, fault.reason, "%s", fault.message);
	input->exit_status = input_conclude(input);
	return 0;
}

static void stage_free(struct input_stage *stage)
{
	if (stage->done)
		stage->done(stage);
	free(stage);
}

/* Puts @stage in front of the others, unless it has nothing to do. Returns as open() does. */
static int input_prepend(struct input *input, struct input_stage *stage, struct error *err)
{
	int r;

	stage->pipeline = &input->pipeline;
	stage->next = input->head.next;
	stage->next_for_samples = input->head.next_for_samples;
	r = stage->open ? stage->open(stage, err) : 1;
	if (r > 0)
		input->head.next = stage;
	if (r > 0 && !stage->skips_samples)
		input->head.next_for_samples = stage;
	return r;
}

static int input_open_stages(struct input *input, struct error *err)
{
	int r = input_prepend(input, input->consumer, err);

	for (size_t i = ARRAY_SIZE(stages); r >= 0 && i--;) {
		struct input_stage *stage = calloc(1, stages[i]->size ?: sizeof(*stage));

		*stage = *stages[i];
		r = input_prepend(input, stage, err);
		if (r <= 0)
			stage_free(stage);
	}
	return MIN(r, 0);
}

static int input_open_file(struct input *input, const char *path, struct error *err)
{
	const bool is_stdin = streq(path, "-");
	const char *name = is_stdin ? "stdin" : path;
	const struct byte_waiter waiter = { input_wait_for_pipe, input };
	CLEANUP(closep)
	int fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
			  : open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return error_set(err, -errno, REASON_FAILED, "cannot read %s: %m", name);
	return interrupt_catch(err)
		       ?: reader_new_with_waiter(&input->pipeline.reader, STEAL_FD(fd), name,
						 waiter, err);
}

static int input_open_live(struct input *input, struct error *err)
{
	if (!input->pipeline.passes_through)
		input->pipeline.options.fields = NULL; /* the stages need whole samples */
	parser_new(&input->parser);
	return live_new(&input->live, &input->pipeline.options,
			symbols_held_files(input->pipeline.symbols), err);
}

static int pipeline_init(struct pipeline *pipeline, const struct input_options *options,
			 struct error *err)
{
	const char *file =
		options->file && streq(options->file, "-") ? "/dev/stdin" : options->file;
	const struct symbols_options symbols = {
		.symfs = options->symfs,
		.live = !file,
		.recording = file,
	};
	int r;

	pipeline->options = *options;
	if (options->where && where_parse(&pipeline->where, options->where, err) < 0)
		return -EUSAGE;
	pipeline->tasks = tasks_new();
	r = symbols_new(&pipeline->symbols, &symbols, err);
	return r < 0 && err->reason == REASON_INVALID ? -EUSAGE : r;
}

int input_new(struct input **ret, const struct input_options *options, struct input_stage *consumer,
	      struct error *err)
{
	CLEANUP(input_freep) struct input *input = calloc(1, sizeof(*input));
	int r;

	input->sink.put = input_put;
	input->consumer = consumer;
	r = pipeline_init(&input->pipeline, options, err) ?: input_open_stages(input, err);
	if (r >= 0)
		r = options->file ? input_open_file(input, options->file, err)
				  : input_open_live(input, err);
	if (r < 0)
		return r;
	*ret = STEAL(input);
	return 0;
}

struct input *input_free(struct input *input)
{
	if (!input)
		return NULL;
	live_free(input->live);
	parser_free(input->parser);
	for (struct input_stage *stage = input->head.next, *next; stage && stage != input->consumer;
	     stage = next) {
		next = stage->next;
		stage_free(stage);
	}
	reader_free(input->pipeline.reader);
	where_free(input->pipeline.where);
	symbols_free(input->pipeline.symbols);
	tasks_free(input->pipeline.tasks);
	json_object_put(input->end);
	free(input);
	return NULL;
}

void input_stop(struct input *input)
{
	input->stopping = true;
}

int input_set(struct input *input, const struct spec *change, struct error *err)
{
	return live_set(input->live, change, err);
}

int input_exit_status(const struct input *input)
{
	return input->exit_status;
}
