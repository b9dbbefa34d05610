/* SPDX-License-Identifier: MIT */
/* One view of a session, encoded once for all the watchers who share it. */
#pragma once

#include "delivery/kallsyms.h"
#include "stream/stream.h"
#include "delivery/watcher.h"

#define FEED_BATCH (96 * KIB)

/* What a watcher may see and has asked for. The view has no filter yet. */
struct feed_request {
	struct view view;
	const char *where; /* or NULL */
	bool symbols; /* name kernel code */
};

struct feed {
	struct list in_session, watchers;
	struct daemon *daemon;
	char *where;
	struct kallsyms *kallsyms; /* if it names kernel code */
	uint64_t gen;
	size_t batch; /* the bytes at which samples are flushed */
	struct balance upstream; /* since the last flush, as are the stream's counts */
	uint64_t *dropped; /* if set, counts what its watchers lose */
	struct buf vital, frames;
	struct stream stream;
};

/* See struct herald for @eager. */
int feed_new(struct feed **ret, struct daemon *daemon, const struct feed_request *request,
	     bool eager, struct error *err);
struct feed *feed_free(struct feed *feed);
DEFINE_CLEANUP(struct feed, feed_free)
bool feed_matches(const struct feed *feed, const struct feed_request *request);

/* Offers what has been encoded to every watcher. */
void feed_flush(struct feed *feed);
void feed_sample_named(struct feed *feed, const struct tasks *tasks, const struct process *process,
		       const struct record *record);

static inline void feed_sample(struct feed *feed, const struct tasks *tasks,
			       const struct process *process, const struct record *record)
{
	if (unlikely(feed->kallsyms))
		feed_sample_named(feed, tasks, process, record);
	else
		stream_sample(&feed->stream, tasks, process, record);
	if (unlikely(feed->stream.out.len >= feed->batch))
		feed_flush(feed);
}

/* Any other record but a header or an end. @tasks has applied it. */
void feed_control(struct feed *feed, const struct tasks *tasks, struct record *record);
/* Books a sample that was dropped in the gap of a barrier. */
static inline void feed_skip(struct feed *feed)
{
	feed->stream.filtered++;
}

/* Adds @watcher, and gives it @opening and then the tasks and mappings that the others know. */
void feed_join(struct feed *feed, const struct tasks *tasks, struct watcher *watcher,
	       const struct buf *opening);
/* Flushes, and ends every watcher's stream. */
void feed_end(struct feed *feed, const char *reason, const char *message);
