/* SPDX-License-Identifier: MIT */
/*
 * The last stage, for the daemon and `dsctl decode` alike: named records go in, and one view's
 * JSON lines come out.
 */
#pragma once

#include "record/encode.h"
#include "stream/task_announcer.h"
#include "filter/view.h"

struct stream {
	struct view view;
	struct buf out; /* the lines; its owner empties it, and checks out.failed */
	struct buf *control_lines; /* if set, also gets every line that is no sample */
	uint64_t passed, filtered; /* samples and branches */
	uint64_t seen; /* the fields that any sample had, if there is a filter */
	struct task_announcer announcer;
	struct sink control;
	struct view_scratch scratch;
	struct encoder encoder;
};

/* @stream must not move afterwards. See struct task_announcer for @eager. */
void stream_init(struct stream *stream, const struct view *view, bool eager);
void stream_done(struct stream *stream);

/* A sample or branch, and the process that tasks_name() gave for it. */
static inline void stream_sample(struct stream *stream, const struct tasks *tasks,
				 const struct process *process, const struct record *record)
{
	if (view_cuts(&stream->view)) {
		stream->seen |= record->sample.has;
		record = view_sample(&stream->view, record, &stream->scratch);
	}
	if (!record) {
		stream->filtered++;
		return;
	}
	announcer_sample(&stream->announcer, tasks, process);
	encode_sample(&stream->encoder, record, stream->view.fields, &stream->out);
	stream->passed++;
}

/* Any other record. @tasks has already applied it. */
void stream_control(struct stream *stream, const struct tasks *tasks, struct record *record);
/* Appends what @view allows of a record that is no sample. */
void view_encode(const struct view *view, const struct record *record, struct buf *out);
