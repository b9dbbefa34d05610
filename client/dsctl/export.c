// SPDX-License-Identifier: MIT
#include "export/series.h"

#include "base/units.h"
#include "dsctl/verb.h"

enum {
	OPTION_WEIGHT,
	OPTION_EVERY,
};

struct export_run {
	struct input_stage stage;
	struct export export;
	struct series series; /* if it has a folder */
	struct input *input;
};

static void export_run_done(struct export_run *run)
{
	export_done(&run->export);
	input_free(run->input);
	output_free(run->export.output);
}

static int export_run_open(struct input_stage *stage, struct error *err)
{
	struct export *export = &container_of(stage, struct export_run, stage)->export;

	export->symbols = stage->pipeline->symbols;
	export->tasks = stage->pipeline->tasks;
	return export_begin(export, err) ?: 1;
}

static int export_run_take(struct input_stage *stage, const struct process *process,
			   struct record *record, struct error *err)
{
	struct export_run *run = container_of(stage, struct export_run, stage);

	return run->series.folder ? series_take(&run->series, process, record, err)
				  : export_take(&run->export, process, record, err);
}

/* A live profile does not wait for the first sample of the next. */
static int export_run_poll(struct input_stage *stage, struct error *err)
{
	struct series *series = &container_of(stage, struct export_run, stage)->series;
	const uint64_t now = now_ns();
	const int r = series->due && now >= series->due ? series_write(series, err) : 0;

	stage->due = MIN(series->due, now + 60 * NS_PER_S);
	return r;
}

static int export_run_begin_series(struct export_run *run, const struct args *args,
				   const struct input_options *options, struct error *err)
{
	struct series *series = &run->series;

	if (run->export.format != &export_pprof)
		return error_usage(err, "--every is for pprof");
	if (parse_duration(args->own[OPTION_EVERY], "--every", &series->every, err) < 0)
		return -EUSAGE;
	if (series->every < 10 * NS_PER_MS)
		return error_usage(err, "--every must be at least 10ms");
	if (!args->output || streq(args->output, "-"))
		return error_usage(err, "--every writes many files; give -o FOLDER");
	series->export = &run->export;
	series->folder = args->output;
	if (!options->file && !input_reads_history(options))
		run->stage.poll = export_run_poll;
	return series_check_folder(series, err);
}

static int export_run_choose(struct export_run *run, const struct args *args, struct error *err)
{
	static const char *const weights[WEIGHT_COUNT] = { "samples", "period", "latency" };
	const char *weight = args->own[OPTION_WEIGHT];

	for (size_t i = 0; export_formats[i]; i++)
		if (streq(export_formats[i]->name, args->operands[0]))
			run->export.format = export_formats[i];
	if (!run->export.format)
		return error_usage(
			err, "there is no format '%s'; give pprof, folded, perf or html first",
			args->operands[0]);
	if (weight && run->export.format != &export_folded)
		return error_usage(err, "--weight is for folded; %s has room for every weight",
				   run->export.format->name);
	for (; run->export.weight < WEIGHT_COUNT; run->export.weight++)
		if (streq(weights[run->export.weight], weight ?: "period"))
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
static int export_run_begin(struct export_run *run, const struct args *args, struct error *err)
{
	struct export *export = &run->export;
	struct input_options options;
	int r = args_choose_input(args, args->operands[1], &options, err);

	if (r < 0)
		return r;
	options.symbols = !run->export.format->nameless;
	options.heap_by_default = run->export.format == &export_html;
	options.progress = true;
	export->filtered = args->input.where;
	export->title = input_title(&options);

	if (args->own[OPTION_EVERY])
		r = export_run_begin_series(run, args, &options, err);
	else
		r = output_new(&export->output, args->output, err);
	if (export->output && export->format->binary && isatty(export->output->fd))
		return error_usage(err, "%s is binary data, and stdout a terminal; give -o FILE",
				   export->format->name);
	return r ?: input_new(&run->input, &options, &run->stage, err);
}

static int run_export(const struct args *args, struct error *err)
{
	CLEANUP(export_run_done)
	struct export_run run = { .stage = { .open = export_run_open, .take = export_run_take } };
	int r = export_run_choose(&run, args, err) ?: export_run_begin(&run, args, err);

	r = r ?: input_run(run.input, err);
	if (!run.series.folder)
		r = r ?: export_finish(&run.export, err);
	if (r < 0)
		return r;
	if (!run.export.samples && !run.series.samples)
		diag("there are no samples to export%s",
		     args->input.where ? " that pass --where" : "");
	warn_of_symbols(run.export.symbols);
	return input_exit_status(run.input);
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
					    "What folded counts: period (default), samples or "
					    "latency" },
			[OPTION_EVERY] = { "every", 0, "T",
					   "Write a pprof profile for each T into the folder OUT" },
			{ NULL },
		},
	.min_operands = 1,
	.max_operands = 2,
	.run = run_export,
};
