/* SPDX-License-Identifier: MIT */
/* Reads a perf.data (file or pipe), a DS dump or a recording, and gives its records in order. */
#pragma once

#include "file/format.h"

struct reader {
	char *name;
	struct byte_reader in; /* without a `total` it is a pipe, and a step may have to wait */
	struct format_facts facts;
	const struct format *format;
	void *state;
	int status; /* of the last step; 0 and errors are final */
	struct error fault;
};

/*
 * Takes @fd, which need not be seekable, also on failure. @name is for messages. @waiter is called
 * before each read of a pipe.
 */
int reader_new_with_waiter(struct reader **ret, int fd, const char *name, struct byte_waiter waiter,
			   struct error *err);

static inline int reader_new(struct reader **ret, int fd, const char *name, struct error *err)
{
	return reader_new_with_waiter(ret, fd, name, (struct byte_waiter){ 0 }, err);
}

struct reader *reader_free(struct reader *reader);
DEFINE_CLEANUP(struct reader, reader_free)

/*
 * Sends the next records to @sink, at most about a thousand: config first, then sample, branch,
 * task, map, lost, state and further configs, with `gen` set; and for a recording an end. What is
 * skipped is announced by a state record `notice`. Returns 1 if more may follow and 0 at the end.
 * An error comes only after every record before the fault was sent; -ENODATA means that the input
 * is cut short.
 */
int reader_step(struct reader *reader, struct sink *sink, struct error *err);
