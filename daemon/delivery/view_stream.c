/* SPDX-License-Identifier: MIT */
#include "delivery/view_stream.h"

#include "core/stats.h"

/* A batch costs a system call for each watcher, so many watchers with room get larger ones. */
#define CROWD 8
#define CROWD_BATCH (5 * VIEW_STREAM_BATCH)

static void view_stream_defer(struct task_announcer *announcer, struct snapshot *snapshot,
			      uint64_t told)
{
	struct view_stream *view = container_of(announcer, struct view_stream, stream.announcer);
	const struct batch_process process = { view->stream.out.len, view->control_lines.len,
					       snapshot, told };

	buf_add(&view->processes, &process, sizeof(process));
	if (!view->processes.failed)
		snapshot_ref(snapshot);
}

static void view_stream_drop_processes(struct view_stream *view)
{
	const struct batch_process *processes = (const void *)view->processes.data;

	for (size_t i = 0; i < view->processes.len / sizeof(*processes); i++)
		snapshot_unref(processes[i].snapshot);
	buf_done(&view->processes);
}

void view_stream_free(struct view_stream *view)
{
	list_remove(&view->in_session);
	list_remove(&view->in_fed);
	kernel_names_unref(view->kernel_names);
	where_free(view->stream.view.where);
	stream_done(&view->stream);
	buf_done(&view->control_lines);
	buf_done(&view->frames);
	view_stream_drop_processes(view);
	free(view->where);
	free(view);
}

struct view_stream *view_stream_new(struct view_stream_request *request, bool eager)
{
	struct view_stream *view = calloc(1, sizeof(*view));

	view->batch = VIEW_STREAM_BATCH;
	list_init(&view->watchers);
	stream_init(&view->stream, &request->view, eager);
	request->view.where = NULL;
	view->stream.announcer.defer = view_stream_defer;
	view->stream.control_lines = &view->control_lines;
	view->kernel_names = request->symbols ? kernel_names_get() : NULL;
	view->where = strdup(request->where ?: "");
	return view;
}

bool view_stream_matches(const struct view_stream *view, const struct view_stream_request *request)
{
	const struct view *a = &view->stream.view, *b = &request->view;

	return a->allowed == b->allowed && a->kernel_start == b->kernel_start &&
	       a->fields == b->fields && a->raw == b->raw &&
	       !view->kernel_names == !request->symbols && streq(view->where, request->where ?: "");
}

static void view_stream_reset(struct view_stream *view)
{
	struct stream *stream = &view->stream;

	if (stream->out.failed || stream->out.size > 8 * VIEW_STREAM_BATCH)
		buf_done(&stream->out);
	if (view->control_lines.failed || view->control_lines.size > 8 * VIEW_STREAM_BATCH)
		buf_done(&view->control_lines);
	stream->out.len = view->control_lines.len = 0;
	view_stream_drop_processes(view);
	stream->announcer.failed = false;
	stream->passed = stream->filtered = 0;
	view->upstream = (struct balance){ 0 };
}

static void view_stream_count_lost(const struct view_stream *view, uint64_t lost)
{
	stats.lost[STAGE_CLIENT] += lost;
	if (view->dropped)
		*view->dropped += lost;
}

static void view_stream_count_skipped(struct view_stream *view)
{
	const uint64_t skipped = *view->offered - view->counted;

	view->counted += skipped;
	list_for_each(struct watcher, watcher, &view->watchers, in_stream) {
		watcher_lose(watcher, view->gen, skipped);
		view_stream_count_lost(view, skipped);
	}
}

void view_stream_flush(struct view_stream *view)
{
	const struct stream *stream = &view->stream;
	struct batch batch = {
		.all = { stream->out.data, stream->out.len },
		.control_lines = { view->control_lines.data, view->control_lines.len },
		.processes = (const void *)view->processes.data,
		.n_processes = view->processes.len / sizeof(struct batch_process),
		.view = &stream->view,
		.gen = view->gen,
		.samples = stream->passed,
		.upstream = view->upstream,
		.absent_fields = where_absent_fields(stream->view.where, stream->seen),
	};
	const bool failed = stream->out.failed || view->control_lines.failed ||
			    view->processes.failed || stream->announcer.failed;
	size_t n_watchers = 0;

	if (view->offered)
		view_stream_count_skipped(view);
	if (!stream->out.len && !stream->filtered && !batch.n_processes && !failed)
		return;

	batch.upstream.produced += stream->filtered;
	batch.upstream.filtered += stream->filtered;
	list_for_each(struct watcher, watcher, &view->watchers, in_stream) {
		uint64_t lost = failed ? 0 : watcher_offer(watcher, &batch);

		if (failed)
			watcher_end(watcher, "error", "dsd ran out of memory");
		view_stream_count_lost(view, lost);
		n_watchers += watcher->outbox->account->all->limits->queue_size >= 8 * CROWD_BATCH;
	}
	view->batch = n_watchers >= CROWD ? CROWD_BATCH : VIEW_STREAM_BATCH;
	shared_buf_done(&batch.all);
	shared_buf_done(&batch.control_lines);
	view_stream_reset(view);
}

static void view_stream_name_stack(struct view_stream *view, struct sample *sample)
{
	const struct text **names =
		(void *)buf_reserve(&view->frames, sample->stack.n * sizeof(struct text *));
	size_t n = 0;

	/* A return address may lie just past its caller. */
	for (; names && n < sample->stack.n && sample->stack.at[n] >= KERNEL_START; n++)
		names[n] = kernel_names_find(view->kernel_names, sample->stack.at[n] - !!n)
				   ?: kernel_names_unknown(view->kernel_names);
	sample->kernel_stack = (struct sample_texts){ n, names };
	sample->has |= n ? HAS(KERNEL_STACK) : 0;
}

void view_stream_sample_named(struct view_stream *view, const struct tasks *tasks,
			      const struct process *process, const struct record *record)
{
	struct record named;
	struct sample *sample = &named.sample;

	if (!(record->sample.has & HAS(MODE)) || record->sample.mode != MODE_KERNEL) {
		stream_sample(&view->stream, tasks, process, record);
		return;
	}

	named = *record;
	sample->sym =
		sample->has & HAS(IP) ? kernel_names_find(view->kernel_names, sample->ip) : NULL;
	sample->has |= sample->sym ? HAS(SYM) : 0;
	if (sample->has & HAS(STACK))
		view_stream_name_stack(view, sample);
	stream_sample(&view->stream, tasks, process, &named);
}

void view_stream_control(struct view_stream *view, const struct tasks *tasks, struct record *record)
{
	if (record->type == RECORD_CONFIG) {
		view_stream_flush(view);
		view->gen = record->config.gen;
	} else if (record->type == RECORD_LOST) {
		balance_add_lost(&view->upstream, &record->lost);
	}

	stream_control(&view->stream, tasks, record);
	if (view->stream.out.len >= VIEW_STREAM_BATCH)
		view_stream_flush(view);
}

void view_stream_join(struct view_stream *view, const struct tasks *tasks, struct watcher *watcher,
		      const struct buf *opening)
{
	struct task_announcer *announcer = &view->stream.announcer;

	view_stream_flush(view);
	list_append(&view->watchers, &watcher->in_stream);
	watcher->unreported_gen = view->gen;
	watcher->joined = announcer_join(announcer);
	watcher_put(watcher, opening);
	announcer_greet(announcer, tasks);
	view_stream_flush(view);
}

void view_stream_end(struct view_stream *view, const char *reason, const char *message)
{
	view_stream_flush(view);
	list_for_each(struct watcher, watcher, &view->watchers, in_stream)
		watcher_end(watcher, reason, message);
}
