// SPDX-License-Identifier: MIT
#include <sys/stat.h>

#include "base/units.h"
#include "dsctl/screen.h"

#define INTERVAL_MIN_NS (10 * NS_PER_MS)
#define INTERVAL_MAX_NS (3600 * NS_PER_S)

enum {
	OPTION_VIEW = REPORT_RUN_OPTION_COUNT,
	OPTION_INTERVAL,
};

static int top_read_options(struct report_run *top, const struct args *args, struct error *err)
{
	const char *interval = args->own[OPTION_INTERVAL], *by = args->own[OPTION_BY];

	if (args->own[OPTION_VIEW] &&
	    report_run_find_kind(args->own[OPTION_VIEW], &top->kind, err) < 0)
		return -EUSAGE;
	if (interval && parse_duration(interval, "--interval", &top->interval, err) < 0)
		return -EUSAGE;
	if (top->interval < INTERVAL_MIN_NS || top->interval > INTERVAL_MAX_NS)
		return error_usage(err, "--interval: %s is not from 10ms to 1h", interval);
	if (report_run_read_options(top, args, err) < 0)
		return -EUSAGE;
	if (top->kind == REPORT_KIND_COUNT && by &&
	    report_run_find_group(by, &top->query.by, &(struct error){ 0 }) >= 0)
		top->kind = REPORT_PROCESSES;
	return 0;
}

/* The operand is a file if there is one by that name. The default target is the system. */
static int top_choose_input(struct input_options *ret, const struct args *given, struct error *err)
{
	const char *operand = given->operands[0];
	struct args args = *given;
	struct stat status;

	if (operand && !args.input.session && !streq(operand, "-") &&
	    (stat(operand, &status) < 0 || S_ISDIR(status.st_mode)))
		args.input.session = STEAL(operand);
	if (!operand && !args.input.session && !args.input.command && !args.input.spec.n_pids &&
	    !spec_is_wide(&args.input.spec)) {
		args.input.spec.all_cpus = true;
		args.input.spec.given |= BIT(SPEC_ALL_CPUS);
	}
	return args_choose_input(&args, operand, ret, err);
}

static int top_print(struct report_run *top, struct error *err)
{
	report_run_print(top, false);
	if (!top->json)
		putchar('\n');
	if (fflush(stdout) || ferror(stdout))
		return error_set(err, errno == EPIPE ? -EPIPE : -EIO, REASON_FAILED,
				 "cannot write to stdout: %s", strerror(errno));
	return 0;
}

/* Prints the report so far after each interval, while a live input or a pipe lasts. */
static int top_poll(struct input_stage *stage, struct error *err)
{
	struct report_run *top = container_of(stage, struct report_run, stage);
	const struct reader *reader = stage->pipeline->reader;
	int r = 0;

	if ((!reader || !reader->in.total) && now_ns() >= stage->due) {
		r = top_print(top, err);
		stage->due = now_ns() + top->interval;
	}
	return r;
}

static int run_top(const struct args *args, struct error *err)
{
	CLEANUP(report_run_done)
	struct report_run top = { .kind = REPORT_KIND_COUNT,
				  .interval = NS_PER_S,
				  .json = args->json };
	const bool on_screen =
		!args->json && isatty(STDOUT_FILENO) && !streq(getenv("TERM") ?: "dumb", "dumb");
	struct input_options options;
	uint64_t kinds = BIT(REPORT_KIND_COUNT) - 1;
	int r = top_read_options(&top, args, err) ?: top_choose_input(&options, args, err);

	if (r < 0)
		return r;
	if (on_screen)
		options.command_io = COMMAND_IO_NULL;
	/* Unlike `report --json`, this prints again and again. */
	if (args->json && !top.limited)
		top.query.rows = top.query.details = 20;
	if (!on_screen)
		kinds = top.kind < REPORT_KIND_COUNT
				? BIT(top.kind)
				: BIT(REPORT_DATA) | BIT(REPORT_CODE) | BIT(REPORT_BRANCHES);
	r = report_run_begin(&top, &options, kinds, err);
	if (r < 0)
		return r;

	r = on_screen ? screen_run(&top, err) : -ENOTTY;
	if (r == -ENOTTY) {
		top.stage.poll = top_poll;
		top.stage.due = now_ns() + top.interval;
		r = input_run(top.input, err) ?: top_print(&top, err);
	} else if (r >= 0 && !options.file) {
		input_stop(top.input);
		r = input_run(top.input, err);
	}
	return r < 0 ? r : input_exit_status(top.input);
}

const struct verb verb_top = {
	.name = "top",
	.usage = "[NAME | FILE | SPEC [-- COMMAND]]",
	.summary = "Show the reports live",
	.details = "With no target it samples the whole system. Keys: 1 to 8 switch the view, s "
		   "sorts,\n"
		   "Enter shows a row in full, + and - change the period, ? lists all, q quits.\n"
		   "When stdout is no terminal, it prints the report so far after each interval.\n",
	.takes = TAKES_INPUT | TAKES_JSON | TAKES_SYMFS,
	.options =
		(const struct verb_option[]){
			REPORT_RUN_OPTIONS,
			[OPTION_VIEW] = { "view", 0, "KIND",
					  "mem, data, types, sharing, pages, code, branches or "
					  "processes" },
			[OPTION_INTERVAL] = { "interval", 0, "TIME",
					      "Between updates; default: 1s" },
			{ NULL },
		},
	.max_operands = 1,
	.run = run_top,
};
