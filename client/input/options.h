/* SPDX-License-Identifier: MIT */
/* What to read, and what the verb wants of it. Everything is borrowed. */
#pragma once

#include "input/command.h"
#include "spec/spec.h"
#include "ui/date.h"

enum heap_option {
	HEAP_UNSET,
	HEAP_NO,
	HEAP_YES,
};

struct input_options {
	const char *socket; /* NULL for the default */
	const char *file; /* a path or "-"; else */
	const char *session; /* a session to watch; else */
	struct spec spec; /* what to record, */
	char **command; /* and on which command, if any */
	enum command_io command_io;
	char **environment; /* NAME=VALUE to add to the command's, up to a NULL; or NULL */
	enum heap_option heap; /* whether to follow the command's allocations */
	bool heap_by_default;
	uint64_t duration, last; /* ns; 0 for none */
	struct moment since, until;
	struct window window; /* what those two come to in a history; zeroed for none */
	bool raw; /* ask the daemon for RECORD_RAW */

	const char *where; /* or NULL */
	const char *fields; /* for the daemon to select, if lines are passed through; or NULL */
	uint64_t names; /* the symbolic fields to add to each sample */
	bool symbols; /* the consumer looks names up itself, in pipeline->symbols */
	const char *symfs; /* or NULL */

	const char *faster; /* the verb's options that would help it keep up, as advice; or NULL */
	bool quiet; /* print no notices and no loss, only a failure */
	bool progress; /* show how much of a file has been read, if stderr is a terminal */
	bool fail_on_loss;
};

static inline bool input_reads_history(const struct input_options *options)
{
	return options->session && (options->last || options->since.kind || options->until.kind);
}
