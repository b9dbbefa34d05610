// SPDX-License-Identifier: MIT
#include "export/export.h"

#include "input/input.h"
#include "input/symbolizer.h"
#include "dsctl/verb.h"

enum {
	OPTION_WEIGHT,
};

struct job {
	struct consumer consumer;
	struct export export;
	struct input *input;
	int result; /* of the first take() that failed */
	struct error error;
};

static void job_done(struct job *job)
{
	export_done(&job->export);
	input_free(job->input);
	symbols_free(job->export.symbols);
	output_free(job->export.output);
}

static void job_take(struct consumer *consumer, const struct tasks *tasks,
		     const struct process *process, struct record *record)
{
	struct job *job = container_of(consumer, struct job, consumer);

	if (job->result < 0)
		return;
	if (!job->export.format->nameless)
		symbols_observe(job->export.symbols, tasks, record);
	job->result = export_take(&job->export, tasks, process, record, &job->error);
	if (job->result < 0)
		input_stop(job->input);
}

static int job_choose(struct job *job, const struct args *args, struct error *err)
{
	static const char *const weights[WEIGHT_COUNT] = { "samples", "period", "latency" };
	const char *weight = args->own[OPTION_WEIGHT];

	for (size_t i = 0; export_formats[i]; i++)
		if (streq(export_formats[i]->name, args->operands[0]))
			job->export.format = export_formats[i];
	if (!job->export.format)
		return error_usage(
			err, "there is no format '%s'; give pprof, folded, perf or html first",
			args->operands[0]);
	if (!weight)
		return 0;

	if (job->export.format != &export_folded)
		return error_usage(err, "--weight is for folded; %s has room for every weight",
				   job->export.format->name);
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
	options.symbols = !job->export.format->nameless;
	export->filtered = args->where;
	export->title = input_title(&options);

	r = output_new(&export->output, args->output, err);
	if (r < 0)
		return r;
	if (job->export.format->binary && isatty(output_fd(export->output)))
		return error_usage(err, "%s is binary data, and stdout a terminal; give -o FILE",
				   job->export.format->name);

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

	return export_begin(export, err) ?: input_new(&job->input, &options, err);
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

	r = export_finish(&job.export, err);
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
