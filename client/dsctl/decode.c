// SPDX-License-Identifier: MIT
#include <sys/stat.h>

#include "dsctl/print.h"

static int stat_or_fstat(const char *path, int standard_fd, struct stat *ret)
{
	return path && !streq(path, "-") ? stat(path, ret) : fstat(standard_fd, ret);
}

static int run_decode(const struct args *args, struct error *err)
{
	struct input_options options = args_to_input(args, args->operands[0] ?: "-");
	struct stat from, to;

	if (!args->n_operands && isatty(STDIN_FILENO))
		return error_usage(err, "name a file, or pipe one in; usage: dsctl decode %s",
				   args->verb->usage);
	if (!stat_or_fstat(options.file, STDIN_FILENO, &from) && S_ISREG(from.st_mode) &&
	    !stat_or_fstat(args->output, STDOUT_FILENO, &to) && from.st_dev == to.st_dev &&
	    from.st_ino == to.st_ino)
		return error_usage(err, "the output would replace the input %s; name another file",
				   streq(options.file, "-") ? "stdin" : options.file);
	options.quiet = true;
	return print_input(args, &options, NULL, err);
}

const struct verb verb_decode = {
	.name = "decode",
	.usage = "[FILE|-] [VIEW] [-o FILE]",
	.summary = "Turn a perf.data, a DS dump or a recording into JSON lines",
	.details =
		"Needs no daemon. Reads stdin without FILE, and unpacks zstd. Of an input that is\n"
		"cut short or corrupt it prints all that can be read, says so, and exits 1.\n",
	.takes = TAKES_VIEW | TAKES_OUTPUT | TAKES_FAIL_ON_LOSS,
	.max_operands = 1,
	.run = run_decode,
};
