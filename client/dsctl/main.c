// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <signal.h>

#include "base/memory.h"
#include "base/text.h"
#include "dsctl/screen.h"
#include "dsctl/verb.h"

#define X(name) &verb_##name,
const struct verb *const verbs[] = { VERBS(X) NULL };
#undef X

int verb_find(const char *name, const struct verb **ret, struct error *err)
{
	struct suggestion near = { .word = name };

	for (const struct verb *const *verb = verbs; *verb; verb++) {
		if (streq((*verb)->name, name)) {
			*ret = *verb;
			return 0;
		}
		suggestion_offer(&near, (*verb)->name);
	}
	if (near.best)
		return error_usage(err, "unknown verb '%s'; did you mean '%s'?", name, near.best);
	return error_usage(err, "unknown verb '%s'; `dsctl help` lists them", name);
}

/* So no code in dsctl checks an allocation. Sizes from files are bounded where they are read. */
void allocation_failed(size_t bytes)
{
	static const char message[] =
		"dsctl: out of memory; free some, or select fewer samples with --where\n";

	screen_abandon();
	(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	_exit(EXIT_FAILURE);
}

static void do_nothing(int number)
{
}

/* Turns a signal into the errno of the failed write. Unlike SIG_IGN, a handler ends at exec. */
static void survive_signal(int number)
{
	if (signal(number, do_nothing) == SIG_IGN)
		signal(number, SIG_IGN);
}

/* A socket must not take the number of a closed stdout. Any I/O on these descriptors fails. */
static void fill_standard_fds(void)
{
	int fd;

	do
		fd = open("/", O_PATH | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	closep(&fd);
}

static int dispatch(const struct args *args, struct error *err)
{
	if (args->help)
		verb_print_help(args->verb);
	else if (args->version)
		puts("dsctl " DSD_VERSION);
	else
		return (args->verb ?: &verb_status)->run(args, err);
	return 0;
}

int main(int argc, char **argv)
{
	struct error err = {};
	struct args args = {};
	int r;

	fill_standard_fds();
	survive_signal(SIGPIPE);
	survive_signal(SIGXFSZ);

	r = args_parse(&args, argv, &err) ?: dispatch(&args, &err);
	spec_done(&args.input.spec);
	if (r >= 0 && (fflush(stdout) || ferror(stdout)) && errno != EPIPE)
		r = error_set(&err, -EIO, REASON_FAILED, "cannot write to stdout: %s",
			      strerror(errno));
	if (r >= 0 || r == -EPIPE)
		return MAX(r, 0);
	diag("%s", err.message[0] ? err.message : strerror(-r));
	if (r == -ECOMMAND_NOT_FOUND || r == -ECOMMAND_CANNOT_RUN)
		return r == -ECOMMAND_NOT_FOUND ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	return r == -EUSAGE ? EXIT_USAGE : EXIT_FAILURE;
}
