// SPDX-License-Identifier: MIT
/* The verbs that print a stream. */
#include "dsctl/print.h"

enum {
	OPTION_DS_DUMP,
};

static int run_record(const struct args *args, struct error *err)
{
	struct input_options options = args->input;

	return print_input(args, &options, args->own[OPTION_DS_DUMP], err);
}

const struct verb verb_record = {
	.name = "record",
	.usage = "[SPEC] [VIEW] [--duration T] [-o FILE] [--fail-on-loss] [-- COMMAND...]",
	.summary = "Sample a command, processes or the system, and print JSON lines",
	.details =
		"The session ends with the command, the duration or Ctrl-C. While the stream is\n"
		"on stdout, the command's stdout goes to stderr. Exits with the command's "
		"status.\n",
	.takes = TAKES_SPEC | TAKES_VIEW | TAKES_DURATION | TAKES_OUTPUT | TAKES_FAIL_ON_LOSS |
		 TAKES_COMMAND,
	.options =
		(const struct verb_option[]){
			[OPTION_DS_DUMP] = { "ds-dump", 0, "FILE",
					     "Also save the module's raw data, for `dsctl decode` "
					     "(root)" },
			{},
		},
	.run = run_record,
};

static int run_watch(const struct args *args, struct error *err)
{
	struct input_options options = args->input;

	options.session = args->operands[0];
	return print_input(args, &options, NULL, err);
}

const struct verb verb_watch = {
	.name = "watch",
	.usage = "NAME [VIEW] [--last T] [--duration T] [-o FILE]",
	.summary = "Print a running session, or its history, as JSON lines",
	.details =
		"The session runs on afterwards. --last, --since and --until read its history, so\n"
		"they need one that was started with --keep.\n",
	.takes = TAKES_VIEW | TAKES_WINDOW | TAKES_LAST | TAKES_DURATION | TAKES_OUTPUT |
		 TAKES_FAIL_ON_LOSS,
	.min_operands = 1,
	.max_operands = 1,
	.run = run_watch,
};
