/* SPDX-License-Identifier: MIT */
/* Reads a perf.data (file or pipe), a DS dump or a recording, and gives its records in order. */
#pragma once

#include "record/record.h"
#include "file/byte_reader.h"

struct reader;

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

/* The input's `header` record; borrowed. A recording's own, else one with source "replay". */
struct json_object *reader_header(const struct reader *reader);
/* Where kernel addresses begin on the machine that was sampled. */
uint64_t reader_kernel_start(const struct reader *reader);
/* Whether the input is a stream of ours, whose samples are named and whose tasks are announced. */
bool reader_is_recording(const struct reader *reader);
/* Bytes of input used so far, and its size (0 if unknown). */
void reader_progress(const struct reader *reader, uint64_t *ret_done, uint64_t *ret_total);
/* Whether a step may have to wait for the input's writer. */
bool reader_is_pipe(const struct reader *reader);

/*
 * Sends the next records to @sink, at most about a thousand: config first, then sample, branch,
 * task, map, lost, state and further configs, with `gen` set; and for a recording an end. What is
 * skipped is announced by a state record `notice`. Returns 1 if more may follow and 0 at the end.
 * An error comes only after every record before the fault was sent; -ENODATA means that the input
 * is cut short.
 */
int reader_step(struct reader *reader, struct sink *sink, struct error *err);
