/* SPDX-License-Identifier: MIT */
#include "stream/stream.h"

void view_encode(const struct view *view, const struct record *record, struct buf *out)
{
	if (record->type == RECORD_TASK && !(view->allowed & HAS(CGROUP))) {
		struct record cut = { RECORD_TASK, .task = record->task };

		cut.task.cgroup = NULL;
		encode_control(&cut, out);
	} else if (view_allows(view, record)) {
		encode_control(record, out);
	}
}

static void stream_encode(struct sink *sink, struct record *record)
{
	struct stream *stream = container_of(sink, struct stream, control);
	size_t start = stream->out.len;

	view_encode(&stream->view, record, &stream->out);
	if (stream->control_lines && !stream->out.failed)
		buf_add(stream->control_lines, stream->out.data + start, stream->out.len - start);
}

void stream_init(struct stream *stream, const struct view *view, bool eager)
{
	*stream = (struct stream){
		.view = *view,
		.announcer = { .out = &stream->control, .eager = eager },
		.control = { stream_encode },
	};
}

void stream_done(struct stream *stream)
{
	buf_done(&stream->out);
	announcer_done(&stream->announcer);
	view_scratch_done(&stream->scratch);
}

void stream_control(struct stream *stream, const struct tasks *tasks, struct record *record)
{
	if (record->type == RECORD_TASK || record->type == RECORD_MAP)
		announcer_change(&stream->announcer, tasks, record);
	else
		stream_encode(&stream->control, record);
}
