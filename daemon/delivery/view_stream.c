/* SPDX-License-Identifier: MIT */
#include "delivery/view_stream.h"

/* A small batch stays in the cache. But each costs a system call for every watcher. */
#define CROWD 8
#define CROWD_BATCH (5 * FEED_BATCH)

struct feed *feed_free(struct feed *feed)
{
	if (!feed)
		return NULL;
	list_remove(&feed->in_session);
	kallsyms_unref(feed->kallsyms);
	where_free(feed->stream.view.where);
	stream_done(&feed->stream);
	buf_done(&feed->vital);
	buf_done(&feed->frames);
	free(feed->where);
	free(feed);
	return NULL;
}

int feed_new(struct feed **ret, struct daemon *daemon, const struct feed_request *request,
	     bool eager, struct error *err)
{
	CLEANUP(feed_freep) struct feed *feed = calloc(1, sizeof(*feed));
	int r = 0;

	if (!feed)
		return error_oom(err);

	feed->daemon = daemon;
	feed->batch = FEED_BATCH;
	list_init(&feed->watchers);
	stream_init(&feed->stream, &request->view, eager);
	feed->stream.vital = &feed->vital;
	if (request->where) {
		feed->where = strdup(request->where);
		r = feed->where ? where_parse(&feed->stream.view.where, feed->where, err)
				: error_oom(err);
	}
	if (r >= 0 && request->symbols)
		r = kallsyms_get(&feed->kallsyms, daemon, err);
	if (r < 0)
		return r;

	*ret = STEAL(feed);
	return 0;
}

bool feed_matches(const struct feed *feed, const struct feed_request *request)
{
	const struct view *a = &feed->stream.view, *b = &request->view;

	return a->allowed == b->allowed && a->kernel_start == b->kernel_start &&
	       a->fields == b->fields && a->raw == b->raw && !feed->kallsyms == !request->symbols &&
	       streq(feed->where ?: "", request->where ?: "");
}

static void feed_reset(struct feed *feed)
{
	struct stream *stream = &feed->stream;

	if (stream->out.failed || stream->out.size > 8 * FEED_BATCH)
		buf_done(&stream->out);
	if (feed->vital.failed || feed->vital.size > 8 * FEED_BATCH)
		buf_done(&feed->vital);
	stream->out.len = feed->vital.len = 0;
	stream->passed = stream->filtered = 0;
	feed->upstream = (struct balance){ 0 };
}

void feed_flush(struct feed *feed)
{
	const struct stream *stream = &feed->stream;
	struct batch batch = {
		.all = { stream->out.data, stream->out.len },
		.vital = { feed->vital.data, feed->vital.len },
		.gen = feed->gen,
		.samples = stream->passed,
		.upstream = feed->upstream,
	};
	const bool failed = stream->out.failed || feed->vital.failed;
	const bool roomy = feed->daemon->config->limits.queue_size >= 8 * CROWD_BATCH;
	size_t n_watchers = 0;

	if (!stream->out.len && !stream->filtered && !failed)
		return;

	batch.upstream.produced += stream->filtered;
	batch.upstream.filtered += stream->filtered;
	list_for_each(struct watcher, watcher, &feed->watchers, in_feed) {
		uint64_t lost = failed ? 0 : watcher_offer(watcher, &batch);

		if (failed)
			watcher_end(watcher, "error", "dsd ran out of memory");
		feed->daemon->stats.lost[STAGE_CLIENT] += lost;
		if (feed->dropped)
			*feed->dropped += lost;
		n_watchers++;
	}
	feed->batch = roomy && n_watchers >= CROWD ? CROWD_BATCH : FEED_BATCH;
	parcel_done(&batch.all);
	parcel_done(&batch.vital);
	feed_reset(feed);
}

static void feed_name_stack(struct feed *feed, struct sample *sample)
{
	const struct text **names =
		(void *)buf_reserve(&feed->frames, sample->stack.n * sizeof(struct text *));
	size_t n = 0;

	/* A return address may lie just past its caller. */
	for (; names && n < sample->stack.n && sample->stack.at[n] >= KERNEL_START; n++)
		names[n] = kallsyms_find(feed->kallsyms, sample->stack.at[n] - !!n)
				   ?: kallsyms_unknown(feed->kallsyms);
	sample->kernel_stack = (struct sample_texts){ n, names };
	sample->has |= n ? HAS(KERNEL_STACK) : 0;
}

void feed_sample_named(struct feed *feed, const struct tasks *tasks, const struct process *process,
		       const struct record *record)
{
	struct record named;
	struct sample *sample = &named.sample;

	if (!(record->sample.has & HAS(MODE)) || record->sample.mode != MODE_KERNEL) {
		stream_sample(&feed->stream, tasks, process, record);
		return;
	}

	named = *record;
	sample->sym = sample->has & HAS(IP) ? kallsyms_find(feed->kallsyms, sample->ip) : NULL;
	sample->has |= sample->sym ? HAS(SYM) : 0;
	if (sample->has & HAS(STACK))
		feed_name_stack(feed, sample);
	stream_sample(&feed->stream, tasks, process, &named);
}

void feed_control(struct feed *feed, const struct tasks *tasks, struct record *record)
{
	if (record->type == RECORD_CONFIG) {
		feed_flush(feed);
		feed->gen = json_get_uint(record->json, "gen");
	} else if (record->type == RECORD_LOST) {
		balance_add_lost(&feed->upstream, &record->lost);
	}

	stream_control(&feed->stream, tasks, record);
	if (feed->stream.out.len >= FEED_BATCH)
		feed_flush(feed);
}

void feed_join(struct feed *feed, const struct tasks *tasks, struct watcher *watcher,
	       const struct buf *opening)
{
	struct herald *herald = &feed->stream.herald;

	feed_flush(feed);
	list_append(&feed->watchers, &watcher->in_feed);
	watcher->untold_gen = feed->gen;
	watcher_put(watcher, opening);

	if (herald->told.count) {
		CLEANUP(buf_done) struct buf recap = { 0 };

		stream_recap(&feed->stream, tasks, &recap);
		watcher_put(watcher, &recap);
	} else if (herald->eager) {
		table_for_each(slot, &tasks->processes) {
			herald_introduce(herald, tasks, slot->value);
			feed_flush(feed);
		}
	}
}

void feed_end(struct feed *feed, const char *reason, const char *message)
{
	feed_flush(feed);
	list_for_each(struct watcher, watcher, &feed->watchers, in_feed)
		watcher_end(watcher, reason, message);
}
