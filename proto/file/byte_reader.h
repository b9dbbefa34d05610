/* SPDX-License-Identifier: MIT */
/* The bytes of a file or pipe through a window, unpacked on the way if they are zstd. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Limits on zstd's window, and on the copy that byte_reader_make_seekable() makes. */
#define ZSTD_WINDOW_LOG 27
#define BYTE_READER_UNPACKED_MAX (16 * KIB * MIB)

/* The most that the first @packed bytes may unpack to, so that a small file cannot fill a disk. */
static inline uint64_t unpacked_max(uint64_t packed)
{
	return MIN(MAX(1000 * packed, 64 * MIB), BYTE_READER_UNPACKED_MAX);
}

struct unpacker;

/* Lets a caller work while a pipe is idle. The callback returns 0, or an error to stop reading. */
struct byte_waiter {
	int (*until_readable)(int fd, void *context, struct error *err);
	void *context;
};

struct byte_reader {
	const char *name; /* for messages */
	uint64_t offset; /* of byte_reader_data() in the unpacked input */
	uint64_t taken, total; /* of the input as it is stored; the total is 0 if unknown */
	bool seekable; /* then `total` is known */
	bool ended; /* the window holds the last bytes */
	bool cut; /* it ended within a zstd frame */

	int fd;
	struct byte_waiter waiter; /* zeroed to just block */
	uint64_t base; /* where the input begins in fd */
	struct buf window;
	size_t at;
	struct unpacker *unpacker;
	struct buf packed;
	size_t packed_at;
};

/* Takes @fd and borrows @name. Call byte_reader_done() after a failure too. */
int byte_reader_init(struct byte_reader *reader, int fd, const char *name,
		     struct byte_waiter waiter, struct error *err);
void byte_reader_done(struct byte_reader *reader);

/* The window, at any alignment. Valid until the next call that reads. */
static inline const char *byte_reader_data(const struct byte_reader *reader)
{
	return reader->window.data + reader->at;
}

static inline size_t byte_reader_len(const struct byte_reader *reader)
{
	return reader->window.len - reader->at;
}

static inline void byte_reader_consume(struct byte_reader *reader, size_t len)
{
	reader->at += len;
	reader->offset += len;
}

/* Reads until the window holds @want bytes: 1. Gives 0 if the input ends before that. */
int byte_reader_fill(struct byte_reader *reader, size_t want, struct error *err);

/* Copies a pipe or compressed input to an unnamed file. Nothing must have been consumed. */
int byte_reader_make_seekable(struct byte_reader *reader, struct error *err);
/* These two need a seekable reader. The second reads all @len bytes, and keeps the window. */
void byte_reader_seek(struct byte_reader *reader, uint64_t offset);
int byte_reader_read_at(const struct byte_reader *reader, uint64_t offset, void *data, size_t len,
			struct error *err);

/* A zstd stream that comes in pieces. */
struct unpacker *unpacker_new(void);
struct unpacker *unpacker_free(struct unpacker *unpacker);
/*
 * Appends at most one block to @out, and returns how much of @data it took. If that is 0 and @out
 * has not grown, it needs more. -EBADMSG comes with zstd's words for the fault in @ret_why.
 */
ssize_t unpacker_run(struct unpacker *unpacker, const void *data, size_t len, struct buf *out,
		     const char **ret_why);
