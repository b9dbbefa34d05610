// SPDX-License-Identifier: MIT
#include "dsctl/print.h"

static int run_decode(const struct args *args, struct error *err)
{
	struct input_options options = args->input;

	if (!args->n_operands && isatty(STDIN_FILENO))
		return error_usage(err, "name a file, or pipe one in; usage: dsctl decode %s",
				   args->verb->usage);
	options.file = args->operands[0] ?: "-";
	options.quiet = true;
	return args_check_output(args, options.file, err) ?: print_input(args, &options, NULL, err);
}

const struct verb verb_decode = {
	.name = "decode",
	.usage = "[FILE|-] [VIEW] [-o FILE]",
	.summary = "Turn a perf.data, a DS dump or a recording into JSON lines",
	.details =
		"Needs no daemon. Reads stdin without FILE, and unpacks zstd. Of an input that is\n"
		"cut short or corrupt it prints all that can be read, says so, and exits 1.\n",
	.takes = TAKES_VIEW | TAKES_WINDOW | TAKES_OUTPUT | TAKES_FAIL_ON_LOSS,
	.max_operands = 1,
	.run = run_decode,
};
