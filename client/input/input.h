/* SPDX-License-Identifier: MIT */
/* One way in for everything that consumes records: a file, a running session, or a new one. */
#pragma once

#include "spec/spec.h"
#include "file/byte_reader.h"
#include "stream/tasks.h"

struct input_options {
	const char *socket; /* NULL for the default */
	const char *file; /* a path or "-"; else */
	const char *session; /* a session to watch; else */
	struct spec spec; /* what to record, */
	char **command; /* and on which command, if any */
	const char *where; /* or NULL */
	const char *symfs; /* for names in `where` and in breakpoints; or NULL */
	uint64_t duration, last; /* ns; 0 for none */
	bool symbols; /* ask the daemon for kernel names */
	bool silence_command; /* give it /dev/null; else its stdout goes to stderr */
};

struct consumer {
	/*
	 * Gets every record from the header to the end, which is there even if the input broke off.
	 * @tasks has applied it; a sample is named, and comes with its @process if that is known.
	 */
	void (*take)(struct consumer *consumer, const struct tasks *tasks,
		     const struct process *process, struct record *record);
};

struct args;
struct input;

/*
 * Reads TAKES_INPUT, --socket and --symbols. @file is the verb's FILE operand, or NULL; with
 * nothing else named either, the input is stdin unless that is a terminal. @ret borrows from @args,
 * the spec too. Errors are usage errors.
 */
int input_options_from_args(struct input_options *ret, const struct args *args, const char *file,
			    struct error *err);

/* From here on SIGINT and SIGTERM end a live input in good order, with its `end`. */
int input_new(struct input **ret, const struct input_options *options, struct error *err);
struct input *input_free(struct input *input);
DEFINE_CLEANUP(struct input, input_free)

/* Readable when input_step() has work; -1 for a file, which always has. */
int input_fd(const struct input *input);
/* A pipe may keep input_step() waiting; @waiter then does the waiting, between two records. */
void input_set_waiter(struct input *input, struct byte_waiter waiter);
/*
 * Hands over some records without waiting for the daemon. 1 if more may follow, 0 at the end.
 * Notices and loss are told through diag(). So is an input that broke off, which is no error here.
 */
int input_step(struct input *input, struct consumer *consumer, struct error *err);
/* Steps to the end. Long work on a file shows progress if stderr is a terminal. */
int input_run(struct input *input, struct consumer *consumer, struct error *err);

/* Reprograms the live session, as `dsctl set` does. */
int input_set(struct input *input, const struct spec *change, struct error *err);
/* Asks a live input to end; keep stepping to get the rest. */
void input_stop(struct input *input);

bool input_is_live(const struct input *input);
/* Valid until input_free(). */
const struct tasks *input_tasks(const struct input *input);
/* After the end: 1 if the input is incomplete, else the command's status as in a shell, else 0. */
int input_exit_status(const struct input *input);
