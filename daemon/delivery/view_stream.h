/* SPDX-License-Identifier: MIT */
/* One view of a session, encoded once for all the watchers of one user who share it. */
#pragma once

#include "delivery/kallsyms.h"
#include "stream/stream.h"
#include "delivery/watcher.h"

#define VIEW_STREAM_BATCH (96 * KIB)

/* What a watcher may see and has asked for. */
struct view_stream_request {
	struct view view;
	const char *where; /* the text of view.where, or NULL */
	bool symbols; /* name kernel code */
};

struct view_stream {
	struct list in_session, watchers;
	char *where;
	struct kernel_names *kernel_names; /* if it names kernel code */
	uint64_t gen;
	size_t batch; /* the bytes at which samples are flushed */
	struct balance upstream; /* since the last flush, as are the stream's counts */
	uint64_t *dropped; /* if set, counts what its watchers lose */
	struct buf control_lines, frames;
	struct buf processes; /* of struct batch_process, since the last flush */

	/* Kept by view_set.c. */
	struct account *account; /* of its watchers */
	bool charged, told_quota;
	const uint64_t *offered; /* while it is skipped: the session's samples so far */
	uint64_t counted; /* ... and those of them that it has accounted for */
	struct list in_fed;

	struct stream stream;
};

/* Takes the filter out of @request. See struct task_announcer for @eager. */
struct view_stream *view_stream_new(struct view_stream_request *request, bool eager);
void view_stream_free(struct view_stream *view);
bool view_stream_matches(const struct view_stream *view, const struct view_stream_request *request);

/* Offers what has been encoded to every watcher. */
void view_stream_flush(struct view_stream *view);
void view_stream_sample_named(struct view_stream *view, const struct tasks *tasks,
			      const struct process *process, const struct record *record);

static inline void view_stream_sample(struct view_stream *view, const struct tasks *tasks,
				      const struct process *process, const struct record *record)
{
	if (unlikely(view->kernel_names))
		view_stream_sample_named(view, tasks, process, record);
	else
		stream_sample(&view->stream, tasks, process, record);
	if (unlikely(view->stream.out.len >= view->batch))
		view_stream_flush(view);
}

/* Any other record but a header or an end. @tasks has applied it. */
void view_stream_control(struct view_stream *view, const struct tasks *tasks,
			 struct record *record);
/* Adds @watcher, and gives it @opening. It learns of each process before a record needs it. */
void view_stream_join(struct view_stream *view, const struct tasks *tasks, struct watcher *watcher,
		      const struct buf *opening);
/* Flushes, and ends every watcher's stream. */
void view_stream_end(struct view_stream *view, const char *reason, const char *message);
