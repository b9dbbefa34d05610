/* SPDX-License-Identifier: MIT */
/* A stream from the daemon, with the command that it samples and the signals that end it. */
#pragma once

#include "input/command.h"
#include "spec/spec.h"

struct live_request {
	const char *socket; /* NULL for the default */
	const char *session; /* to watch; else */
	const struct spec *spec; /* what to record, */
	char **command; /* and on which command, if any */
	enum command_io command_io;
	const char *fields, *where; /* or NULL */
	const char *symfs; /* for breakpoints by name; or NULL */
	uint64_t duration, last; /* ns; 0 for none */
	bool symbols, raw;
};

struct live;

/* On success the command runs, and SIGINT and SIGTERM ask for the stream's `end`. */
int live_new(struct live **ret, const struct live_request *request, struct error *err);
/* Hangs up, and ends the command if it still runs. */
struct live *live_free(struct live *live);
DEFINE_CLEANUP(struct live, live_free)

/* Readable when live_read() has work. */
int live_fd(const struct live *live);
/*
 * Never waits for records. Returns 1 with whole lines, none if there are none yet, that are valid
 * until the next call; or 0 after the `end`.
 */
int live_read(struct live *live, const char **ret_lines, size_t *ret_size, struct error *err);
/* Asks for the `end`. If that fails, so does the next live_read(). */
void live_stop(struct live *live);
int live_set(struct live *live, const struct spec *change, struct error *err);

/*
 * After the stream, which ended for @reason: waits for the command or ends it, as the reason calls
 * for. Returns the exit status that is due to it.
 */
int live_finish(struct live *live, const char *reason);
