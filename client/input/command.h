/* SPDX-License-Identifier: MIT */
/* The COMMAND of `record -- COMMAND`: held before its exec, and never left behind. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum command_io {
	COMMAND_IO_INHERIT,
	COMMAND_IO_STDERR, /* its stdout is our stderr */
	COMMAND_IO_NULL, /* stdin, stdout and stderr are /dev/null */
};

struct command {
	char **argv, **environment;
	pid_t keeper, pid;
	int keeper_fd; /* to the keeper, which sends the pid; then readable once the command exits
			*/
	int exec_fd; /* to the command: a byte lets it exec, and an errno comes back */
	int status;
};

/*
 * Forks, so call it before opening what must close when dsctl closes it. Borrows @argv. The command
 * also gets the variables in @environment, which may be NULL.
 */
int command_new(struct command **ret, char **argv, char **environment, enum command_io io,
		struct error *err);
/* Ends the command if it still runs. One that is still held never runs. */
struct command *command_free(struct command *command);
DEFINE_CLEANUP(struct command, command_free)

/* Lets it exec, and waits for that. Fails with -ECOMMAND_NOT_FOUND or -ECOMMAND_CANNOT_RUN. */
int command_release(struct command *command, struct error *err);
/*
 * If the command still runs, ends it and all its descendants. Returns its status as a shell reports
 * it, or 0 if it died of that.
 */
int command_end(struct command *command);
