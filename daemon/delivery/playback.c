/* SPDX-License-Identifier: MIT */
#include "delivery/playback.h"

#include "core/loop.h"
#include "stream/window_losses.h"

#define RECORDS_PER_STEP 256

struct playback {
	struct history *history; /* for its names */
	struct account *payer;
	uint64_t charged;
	struct history_block **blocks;
	size_t n_blocks, next;
	uint64_t since;
	struct window window;
	struct window_losses losses;
	struct wall_clock clock;
	struct kept_config config; /* the one in force, until it is sent */
	struct tasks *tasks;
	struct view_stream *stream;
	struct watcher *watcher;
	struct job job;
	bool failed;
	struct pack_reader reader; /* in the block before the next */
};

struct playback *playback_free(struct playback *playback)
{
	if (!playback)
		return NULL;
	while (playback->next < playback->n_blocks)
		history_block_unref(playback->blocks[playback->next++]);
	free(playback->blocks);
	pack_reader_done(&playback->reader);
	account_charge(playback->payer, -(int64_t)playback->charged);
	wall_clock_done(&playback->clock);
	free(playback->config.line);
	tasks_free(playback->tasks);
	view_stream_free(playback->stream);
	job_done(&playback->job);
	history_unref(playback->history);
	free(playback);
	return NULL;
}

DEFINE_CLEANUP(struct playback, playback_free)

static void playback_send_config(struct playback *playback)
{
	struct record record;

	if (likely(!playback->config.line))
		return;
	record = (struct record){ RECORD_CONFIG, .config = { playback->config.gen,
							     .line = playback->config.line } };
	view_stream_control(playback->stream, playback->tasks, &record);
	free(STEAL(playback->config.line));
}

static enum window_side playback_side(const struct playback *playback, uint64_t time)
{
	return time < playback->since
		       ? WINDOW_BEFORE
		       : window_side(playback->window, wall_clock_at(&playback->clock, time));
}

static bool playback_wants(const struct playback *playback, uint64_t time)
{
	return playback_side(playback, time) == WINDOW_WITHIN;
}

static bool playback_wants_state(struct playback *playback, struct record *record, uint64_t time)
{
	struct state_record *state = &record->state;

	if (state->condition == CONDITION_CLOCK_STEP)
		return state->time > playback->since;
	if (!state->time)
		return playback_wants(playback, time);
	return time >= playback->since &&
	       window_cut_state(playback->window, &playback->clock, state);
}

/* Keeps a config for the first record that needs it. */
static void playback_take_config(struct playback *playback, const struct config_record *config,
				 uint64_t time)
{
	const bool late = wall_clock_at(&playback->clock, time) >= playback->window.until;

	if (playback_wants(playback, time) || (late && !playback->stream->gen))
		playback_send_config(playback);
	kept_config_set(&playback->config, config->gen, config->line);
	if (playback_wants(playback, time))
		playback_send_config(playback);
}

static void playback_take(struct playback *playback, struct record *record, uint64_t time)
{
	if (record->type == RECORD_CONFIG) {
		playback_take_config(playback, &record->config, time);
	} else if (record_is_sample(record)) {
		struct sample *sample = &record->sample;
		const enum window_side side =
			playback_side(playback, sample->has & HAS(TIME) ? sample->time : time);

		window_losses_sample(&playback->losses, sample, side);
		if (side != WINDOW_WITHIN)
			return;
		playback_send_config(playback);
		view_stream_sample(playback->stream, playback->tasks,
				   tasks_name(playback->tasks, sample), record);
	} else if (record->type == RECORD_TASK || record->type == RECORD_MAP) {
		playback->failed |= tasks_apply(playback->tasks, record) < 0;
		view_stream_control(playback->stream, playback->tasks, record);
	} else if (record->type == RECORD_STATE ? playback_wants_state(playback, record, time)
						: playback_wants(playback, time)) {
		playback_send_config(playback);
		view_stream_control(playback->stream, playback->tasks, record);
	} else if (record->type == RECORD_LOST) {
		window_losses_drop(&playback->losses, &record->lost, playback_side(playback, time));
	}
}

/* Plays a record, or opens a block. Returns as a step does. */
static int playback_step(struct playback *playback)
{
	struct record record;
	struct history_block *block;
	int r = unpack_record(&playback->reader, &record);

	if (r > 0)
		playback_take(playback, &record, playback->reader.last.time);
	if (r || playback->next == playback->n_blocks)
		return r;

	block = playback->blocks[playback->next++];
	if (block->snapshot)
		r = snapshot_restore(block->snapshot, playback->tasks);
	else if (block->has_controls || block->last_time >= playback->since ||
		 playback->losses.n_open)
		r = history_block_open(block, &playback->reader);
	history_block_unref(block);
	return r ?: STEP_MORE;
}

static void playback_finish(struct playback *playback)
{
	struct record lost;

	if (!playback->stream->gen)
		playback_send_config(playback);
	if (window_losses_end(&playback->losses, playback->stream->gen, &lost))
		view_stream_control(playback->stream, playback->tasks, &lost);
	view_stream_end(playback->stream, "finished", NULL);
}

static void playback_run(struct job *job)
{
	struct playback *playback = container_of(job, struct playback, job);
	int r = 1;

	if (playback->watcher->ended)
		return;
	do
		for (int i = 0; r > 0 && i < RECORDS_PER_STEP; i++)
			r = playback_step(playback);
	while (r > 0 && !playback->failed && watcher_has_room(playback->watcher) && job_has_time());

	if (playback->failed || r < 0) {
		view_stream_end(playback->stream, "error", "dsd ran out of memory");
	} else if (!r) {
		playback_finish(playback);
	} else {
		view_stream_flush(playback->stream);
		playback_kick(playback);
	}
}

void playback_kick(struct playback *playback)
{
	if (!playback->watcher->ended && watcher_has_room(playback->watcher))
		job_continue(&playback->job, STEP_MORE);
}

void playback_start(struct playback *playback, struct watcher *watcher, const struct buf *opening)
{
	playback->watcher = watcher;
	watcher->paced = true;
	view_stream_join(playback->stream, playback->tasks, watcher, opening);
	playback_kick(playback);
}

/* Copies the steps, and moves the start past those before which the window holds nothing. */
static void playback_set_clock(struct playback *playback, const struct wall_clock *from)
{
	struct wall_clock *clock = &playback->clock;

	*clock = *from;
	clock->steps = calloc(from->n_steps + 1, sizeof(*from->steps));
	for (size_t i = 0; i < from->n_steps; i++)
		clock->steps[i] = from->steps[i];
	wall_clock_forget(clock, playback->since);
	while (clock->n_steps &&
	       !window_overlap(playback->window,
			       (struct window){ playback->since + (uint64_t)clock->offset,
						clock->steps->time + (uint64_t)clock->offset })) {
		playback->since = clock->steps->time;
		wall_clock_forget(clock, playback->since);
	}
}

int64_t playback_realtime_offset(const struct playback *playback)
{
	return playback->clock.offset;
}

int playback_new(struct playback **ret, struct history *history,
		 struct view_stream_request *request, uint64_t since, struct window window,
		 struct account *payer, struct error *err)
{
	CLEANUP(playback_freep) struct playback *playback = NULL;
	struct history_block *recent;

	if (account_is_full(payer) && payer != history->account)
		return error_set(
			err, -EDQUOT, REASON_QUOTA,
			"your queues are at their quota; read or close your other streams, "
			"or have max-queue-memory raised");
	playback = calloc(1, sizeof(*playback));
	*playback = (struct playback){ history, payer, .since = since, .window = window };
	history->refs++;
	job_init(&playback->job, playback_run);
	playback->job.queue = &payer->jobs;
	playback_set_clock(playback, &history->clock);

	playback->stream = view_stream_new(request, false);
	playback->tasks = tasks_new();

	kept_config_set(&playback->config, history->base_config.gen, history->base_config.line);
	table_for_each(slot, &history->base->processes) {
		CLEANUP(snapshot_unrefp) struct snapshot *copy = snapshot_new(slot->value, NULL, 0);

		playback->failed |= !copy || snapshot_restore(copy, playback->tasks) < 0;
	}
	for (struct history_block *block = history->oldest; block; block = block->next) {
		if (array_grow(&playback->blocks, playback->n_blocks) < 0)
			return error_oom(err);
		playback->blocks[playback->n_blocks++] = block;
		block->refs++;
	}
	recent = array_grow(&playback->blocks, playback->n_blocks) < 0
			 ? NULL
			 : history_block_of_recent(history);
	if (!recent)
		return error_oom(err);
	playback->blocks[playback->n_blocks++] = recent;

	/* A reader that stalls keeps blocks alive that the history would have dropped. */
	playback->charged = tasks_memory(history->base) + HISTORY_BLOCK_SIZE +
			    (payer == history->account ? 0 : history->bytes);
	account_charge(payer, (int64_t)playback->charged);
	*ret = STEAL(playback);
	return 0;
}
