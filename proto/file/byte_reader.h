/* SPDX-License-Identifier: MIT */
/* The bytes of a file or pipe through a window, unpacked on the way if they are zstd. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* What unpacking may cost: the window in memory, and the copy that feed_make_seekable() makes. */
#define ZSTD_WINDOW_LOG 27
#define FEED_UNPACKED_MAX (16 * KIB * MIB)

/* The most that the first @packed bytes may unpack to, so that a small file cannot fill a disk. */
static inline uint64_t unpacked_max(uint64_t packed)
{
	return MIN(MAX(1000 * packed, 64 * MIB), FEED_UNPACKED_MAX);
}

struct unpacker;

/* Lets a caller work while a pipe is idle. @until_readable returns 0 then, or an error to give up.
 */
struct feed_waiter {
	int (*until_readable)(int fd, void *context, struct error *err);
	void *context;
};

struct feed {
	const char *name; /* for messages */
	uint64_t offset; /* of feed_data() in the unpacked input */
	uint64_t taken, total; /* of the input as it is stored; the total is 0 if unknown */
	bool seekable; /* then `total` is known */
	bool ended; /* nothing follows the window */
	bool cut; /* it ended within a zstd frame */

	int fd;
	struct feed_waiter waiter; /* zeroed to just block */
	uint64_t base; /* where the input begins in fd */
	struct buf window;
	size_t at;
	struct unpacker *unpacker;
	struct buf packed;
	size_t packed_at;
};

/* Takes @fd and borrows @name. Call feed_done() after a failure too. */
int feed_init(struct feed *feed, int fd, const char *name, struct error *err);
void feed_done(struct feed *feed);

/* The window, at any alignment. Valid until the next call that reads. */
static inline const char *feed_data(const struct feed *feed)
{
	return feed->window.data + feed->at;
}

static inline size_t feed_len(const struct feed *feed)
{
	return feed->window.len - feed->at;
}

static inline void feed_consume(struct feed *feed, size_t len)
{
	feed->at += len;
	feed->offset += len;
}

/* Reads until the window holds @want bytes: 1. Gives 0 if the input ends before that. */
int feed_fill(struct feed *feed, size_t want, struct error *err);

/* Copies a pipe or compressed input to an unnamed file. Nothing must have been consumed. */
int feed_make_seekable(struct feed *feed, struct error *err);
/* These two need a seekable feed. feed_read_at() reads it all, and leaves the window alone. */
void feed_seek(struct feed *feed, uint64_t offset);
int feed_read_at(const struct feed *feed, uint64_t offset, void *data, size_t len,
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
