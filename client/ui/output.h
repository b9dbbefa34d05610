/* SPDX-License-Identifier: MIT */
/*
 * Where a verb's data goes: stdout, or the file of -o, compressed if its name ends in .zst. A new
 * file takes its name only at output_commit() or output_finish(), so a failure before that leaves
 * an earlier one as it was. Only the compressor buffers, so write in large pieces.
 */
#pragma once

#include <zstd.h>

#include "base/error.h"

struct output {
	int fd; /* to poll for a reader that left */
	bool committed;
	bool is_stdout; /* the data goes where stdout goes, under whatever name */
	const char *name; /* for messages */
	char *path; /* the file to replace, past any symbolic links */
	char *temporary; /* the new file's name until it is committed */
	bool unnamed; /* the new file has no name yet, so nothing is left if dsctl is killed */
	bool overwrite; /* the earlier file itself is open, and not yet emptied */
	ZSTD_CCtx *zstd;
	char packed[128 * KIB];
};

/* @path NULL or "-" is stdout. A file gets mode 0600. Fails now if it cannot be written. */
int output_new(struct output **ret, const char *path, struct error *err);
/* Removes a file that was never committed. */
struct output *output_free(struct output *output);
DEFINE_CLEANUP(struct output, output_free)

/* Writes it all. A closed pipe is -EPIPE, which main() takes as a quiet end. */
int output_write(struct output *output, const void *data, size_t len, struct error *err);
/* Makes all that was written readable from the file. */
int output_flush(struct output *output, struct error *err);
/* Flushes and names the file. A stream calls it after its first lines; later calls do nothing. */
int output_commit(struct output *output, struct error *err);
/* Completes, commits and closes. Also call it for a stream that broke off. */
int output_finish(struct output *output, struct error *err);
