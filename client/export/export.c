// SPDX-License-Identifier: MIT
#include "export/export.h"

#include "base/json.h"
#include "input/input.h"
#include "input/symbolizer.h"
#include "dsctl/verb.h"

#define DRAIN_SIZE (256 * KIB)

enum {
	OPTION_WEIGHT,
};

static const struct export_format *const formats[] = {
	&export_pprof,
	&export_folded,
	&export_perf,
	&export_html,
};

struct job {
	struct consumer consumer;
	struct export export;
	const struct export_format *format;
	void *state;
	struct input *input;
	int result; /* of the first take() that failed */
	struct error error;
};

static void job_done(struct job *job)
{
	if (job->state)
		job->format->done(job->state);
	free(job->state);
	input_free(job->input);
	symbols_free(job->export.symbols);
	build_ids_done(&job->export.build_ids);
	json_object_put(job->export.header);
	json_object_put(job->export.end);
	output_free(job->export.output);
	buf_done(&job->export.out);
}

static int export_flush(struct export *export, struct error *err)
{
	size_t len = export->out.len;

	export->out.len = 0;
	return export->out.failed ? error_oom(err)
				  : output_write(export->output, export->out.data, len, err);
}

int export_drain(struct export *export, struct error *err)
{
	return export->out.len < DRAIN_SIZE ? 0 : export_flush(export, err);
}

static void export_count(struct export *export, const struct sample *sample)
{
	export->samples++;
	if (!(sample->has & HAS(TIME)))
		return;
	export->first_time =
		export->last_time ? MIN(export->first_time, sample->time) : sample->time;
	export->last_time = MAX(export->last_time, sample->time);
}

static int job_note(struct job *job, const struct record *record)
{
	struct export *export = &job->export;

	if (record->type == RECORD_HEADER && !export->header)
		export->header = json_object_get(record->json);
	if (record->type == RECORD_END && !export->end)
		export->end = json_object_get(record->json);
	if (record->type != RECORD_MAP)
		return 0;
	return build_ids_add(&export->build_ids, &record->map) < 0 ? error_oom(&job->error) : 0;
}

static void job_take(struct consumer *consumer, const struct tasks *tasks,
		     const struct process *process, struct record *record)
{
	struct job *job = container_of(consumer, struct job, consumer);

	if (job->result < 0)
		return;
	if (record_is_sample(record))
		export_count(&job->export, &record->sample);
	else
		job->result = job_note(job, record);
	if (!job->format->nameless)
		symbols_observe(job->export.symbols, tasks, record);

	if (job->result >= 0)
		job->result = job->format->take(job->state, &job->export, tasks, process, record,
						&job->error);
	if (job->result < 0)
		input_stop(job->input);
}

static int job_choose(struct job *job, const struct args *args, struct error *err)
{
	static const char *const weights[WEIGHT_COUNT] = { "samples", "period", "latency" };
	const char *weight = args->own[OPTION_WEIGHT];

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		if (streq(formats[i]->name, args->operands[0]))
			job->format = formats[i];
	if (!job->format)
		return error_usage(
			err, "there is no format '%s'; give pprof, folded, perf or html first",
			args->operands[0]);
	if (!weight)
		return 0;

	if (job->format != &export_folded)
		return error_usage(err, "--weight is for folded; %s has room for every weight",
				   job->format->name);
	for (; job->export.weight < WEIGHT_COUNT; job->export.weight++)
		if (streq(weights[job->export.weight], weight))
			return 0;
	return error_usage(err, "--weight: '%s' is not samples, period or latency", weight);
}

static const char *input_title(const struct input_options *options)
{
	if (options->file)
		return streq(options->file, "-") ? "stdin" : basename(options->file);
	return options->command ? basename(options->command[0]) : options->session ?: "live";
}

/* Whatever can be refused is refused before a command runs. */
static int job_begin(struct job *job, const struct args *args, struct error *err)
{
	struct export *export = &job->export;
	struct input_options options;
	int r = input_options_from_args(&options, args, args->operands[1], err);

	if (r < 0)
		return r;
	options.symbols = !job->format->nameless;
	export->filtered = args->where;
	export->title = input_title(&options);

	r = output_new(&export->output, args->output, err);
	if (r < 0)
		return r;
	if (job->format->binary && isatty(output_fd(export->output)))
		return error_usage(err, "%s is binary data, and stdout a terminal; give -o FILE",
				   job->format->name);

	r = symbols_new(&export->symbols,
			&(struct symbols_options){
				.symfs = args->symfs,
				.live = !options.file,
				.recording = options.file && !streq(options.file, "-")
						     ? options.file
						     : NULL,
			},
			err);
	if (r < 0)
		return r;

	job->state = calloc(1, job->format->size);
	if (!job->state)
		return error_oom(err);
	r = job->format->begin ? job->format->begin(job->state, export, err) : 0;
	return r < 0 ? r : input_new(&job->input, &options, err);
}

static int run_export(const struct args *args, struct error *err)
{
	CLEANUP(job_done) struct job job = { .consumer = { job_take } };
	int r = job_choose(&job, args, err) ?: job_begin(&job, args, err);

	if (r >= 0)
		r = input_run(job.input, &job.consumer, err);
	if (r < 0)
		return r;
	if (job.result < 0) {
		*err = job.error;
		return job.result;
	}

	r = job.format->write(job.state, &job.export, err)
		    ?: export_flush(&job.export, err)
			       ?: output_finish(job.export.output, err);
	if (r < 0)
		return r;
	if (!job.export.samples)
		diag("there are no samples to export%s", args->where ? " that pass --where" : "");
	symbols_tell_problems(job.export.symbols);
	return input_exit_status(job.input);
}

const struct verb verb_export = {
	.name = "export",
	.usage = "FORMAT [FILE | --session NAME | SPEC -- COMMAND] -o OUT",
	.summary = "Write samples for other tools, or as a web page",
	.details = "FORMAT is one of:\n"
		   "  pprof   a profile for pprof and profile stores, with samples and latency\n"
		   "  folded  a stack and its count on each line, for flame graph tools\n"
		   "  perf    a perf.data, for perf report, perf mem report and AutoFDO\n"
		   "  html    one page with a flame graph, a heat map, latencies and sharing\n"
		   "FILE is a recording or a perf.data. Ctrl-C ends a live input and writes OUT.\n",
	.takes = TAKES_INPUT | TAKES_OUTPUT | TAKES_SYMFS,
	.options =
		(const struct verb_option[]){
			[OPTION_WEIGHT] = { "weight", 0, "WHAT",
					    "What folded counts: samples (default), period or "
					    "latency" },
			{ NULL },
		},
	.min_operands = 1,
	.max_operands = 2,
	.run = run_export,
};
