// SPDX-License-Identifier: MIT
#include "input/rpc.h"
#include "dsctl/report_run.h"

enum {
	OPTION_DETAILS = REPORT_RUN_OPTION_COUNT,
};

static bool event_is_available(struct json_object *offer, const char *name)
{
	json_for_each(event, json_get(offer, "events", json_type_array))
		if (streq(json_get_string(event, "name") ?: "", name))
			return json_get_bool(event, "available");
	return false;
}

/* The daemon's own choice lacks the stores, or on some machines cannot show sharing at all. */
static int choose_for_sharing(struct spec *spec, const char *socket, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *offer = NULL;
	int r = rpc_call(socket, "daemon.events", NULL, &offer, err);

	if (r < 0)
		return r;
	if (event_is_available(offer, "mem-loads") && event_is_available(offer, "mem-stores")) {
		diag("no event was given, so this samples mem-loads and mem-stores");
		return spec_set(spec, SPEC_EVENT, "mem-loads,mem-stores", err);
	}
	if (event_is_available(offer, "mem-loads") || event_is_available(offer, "ibs_op"))
		return 0;
	return error_set(
		err, -EOPNOTSUPP, REASON_UNSUPPORTED,
		"cannot search for sharing: loads cannot be sampled here (`dsctl doctor` says "
		"why). Name up to four fields that you suspect, as in `dsctl report sharing -e "
		"mem:stats.rx:w -e mem:stats.tx:w -- COMMAND`");
}

/* Completes a SPEC that names no event, or refuses it before the command runs. */
static int choose_events(struct spec *spec, enum report_kind kind, const char *socket,
			 struct error *err)
{
	int r = 0;

	if (spec->n_events)
		return 0;
	if (kind == REPORT_BRANCHES)
		return spec_set(spec, SPEC_LBR, "yes", err);
	/* `types` wants the stores too, to find false sharing, but can do without them. */
	if (kind == REPORT_SHARING || kind == REPORT_TYPES)
		r = choose_for_sharing(spec, socket, err);
	return kind == REPORT_TYPES && r == -EOPNOTSUPP ? 0 : r;
}

static void say_nothing(const char *line, void *context)
{
}

static int report_read(struct report_run *run, const struct args *args, struct error *err)
{
	CLEANUP(spec_done) struct spec spec = { 0 };
	struct input_options options;
	int r = args_choose_input(args, args->operands[1], &options, err);

	if (r < 0)
		return r;
	spec_copy(&spec, &args->input.spec);
	if (!options.file && !options.session)
		r = choose_events(&spec, run->kind, args->input.socket, err);
	if (r < 0)
		return r;
	options.spec = spec;
	options.progress = true;

	r = report_run_begin(run, &options, BIT(run->kind), err);
	if (r < 0 && run->kind == REPORT_BRANCHES && !options.file &&
	    err->reason == REASON_UNSUPPORTED)
		return error_set(
			err, r, err->reason,
			"%s. Without branch records, `dsctl report code -e cpu-clock -g -- "
			"COMMAND` shows hot code and its callers",
			err->message);
	if (r < 0)
		return r;
	if (!options.file && !options.command && !options.duration &&
	    !input_reads_history(&options) && isatty(STDERR_FILENO))
		diag("sampling; Ctrl-C ends it and prints the report");
	/* The report's limits would repeat the warnings on the same screen. */
	run->told_notices = !options.file || !isatty(STDOUT_FILENO);
	if (!run->told_notices)
		diag_divert(say_nothing, NULL);
	r = input_run(run->input, err);
	diag_divert(NULL, NULL);
	return r;
}

static int run_report(const struct args *args, struct error *err)
{
	CLEANUP(report_run_done) struct report_run run = { .json = args->json };
	int r = report_run_find_kind(args->operands[0], &run.kind, err);

	r = r ?: report_run_read_options(&run, args, err);
	r = r ?: report_read(&run, args, err);
	if (r < 0)
		return r;
	report_run_print(&run, args->own[OPTION_DETAILS]);
	return input_exit_status(run.input);
}

const struct verb verb_report = {
	.name = "report",
	.usage = "KIND [FILE | --session NAME | SPEC -- COMMAND]",
	.summary = "Tell which data is slow, which code touches it, and who fights over it",
	.details = "KIND is one of:\n"
		   "  mem        share and latency by memory level\n"
		   "  data       the same by object, with the code that touches it\n"
		   "  types      the same by struct and member; --details draws the layout\n"
		   "  sharing    contended cache lines, and whether the sharing is false or true\n"
		   "  pages      hot pages and regions, and the working set over time\n"
		   "  code       functions or lines, with their callers (-g)\n"
		   "  branches   hot and mispredicted branches, from -b or -e bts\n"
		   "  processes  processes, or --by thread, cgroup, unit or container\n"
		   "FILE is a recording or a perf.data. Ctrl-C ends a live input and reports.\n"
		   "  dsctl report data -- ./program\n"
		   "  dsctl report sharing -e mem:stats.rx:w -e mem:stats.tx:w -- ./program\n",
	.takes = TAKES_INPUT | TAKES_JSON | TAKES_SYMFS,
	.options =
		(const struct verb_option[]){
			REPORT_RUN_OPTIONS,
			[OPTION_DETAILS] = { "details", 0, NULL,
					     "Each row in full: its code, threads, members, "
					     "callers" },
			{ NULL },
		},
	.min_operands = 1,
	.max_operands = 2,
	.run = run_report,
};
