/* SPDX-License-Identifier: MIT */
#include "delivery/history.h"

#include "delivery/pack.h"

#define BLOCK_SIZE (64 * KIB)

void history_block_unref(struct history_block *block)
{
	if (--block->refs)
		return;
	account_charge(block->account, -(int64_t)block->size);
	account_unref(block->account);
	free(block);
}

void kept_config_set(struct kept_config *kept, uint64_t gen, const char *line)
{
	free(kept->line);
	*kept = (struct kept_config){ gen, line ? strdup(line) : NULL };
}

/* Adds a record that leaves the history to its base. */
static void history_fold(struct history *history, struct record *record)
{
	if (record->type == RECORD_CONFIG)
		kept_config_set(&history->base_config, record->config.gen, record->config.line);
	else if (record->type == RECORD_STATE && record->state.condition == CONDITION_DETACHED)
		tasks_forget(history->base, record->state.pid); /* no exit record will come */
	else
		tasks_apply(history->base, record);
}

static void history_drop_oldest(struct history *history)
{
	struct history_block *block = history->oldest;

	for (size_t at = 0; at < block->len;) {
		const struct packed *packed = (const void *)((const char *)block->data + at);
		struct record record;

		record.type = packed->type;

		if (!record_is_sample(&record)) {
			unpack_record(packed, &record);
			history_fold(history, &record);
		}
		at += packed->size;
	}

	history->since = MAX(history->since, block->last_time + 1);
	wall_clock_forget(&history->clock, history->since);
	history->bytes -= block->size;
	history->oldest = block->next;
	if (!history->oldest)
		history->newest = NULL;
	history_block_unref(block);
}

void history_expire(struct history *history, uint64_t now)
{
	while (history->oldest && history->oldest->last_time + history->keep < now)
		history_drop_oldest(history);
}

static bool history_is_full(const struct history *history, size_t more)
{
	const struct account *account = history->account;

	return history->bytes + history->names.bytes + more > account->all->limits->history_size ||
	       account_is_full(account);
}

static struct history_block *history_add_block(struct history *history, size_t size)
{
	struct history_block *block;

	while (history->oldest && history_is_full(history, size)) {
		history_drop_oldest(history);
		history->capped = history->since;
	}

	block = malloc(sizeof(*block) + size);
	if (!block)
		return NULL;
	*block = (struct history_block){ .refs = 1, .account = history->account, .size = size };
	block->account->refs++;
	account_charge(block->account, (int64_t)size);

	*(history->newest ? &history->newest->next : &history->oldest) = block;
	history->newest = block;
	history->bytes += size;
	return block;
}

/* A history has no holes: without memory for a record, it starts again after that one. */
static void history_restart(struct history *history, const struct record *record)
{
	struct record copy = *record;

	while (history->oldest)
		history_drop_oldest(history);
	buf_done(&history->scratch);
	history->capped = history->since = history->latest + 1;
	history_fold(history, &copy);
}

static void history_add(struct history *history, const struct record *record, uint64_t time)
{
	struct buf *packed = &history->scratch;
	struct history_block *block = history->newest;

	history->latest = MAX(history->latest, time);
	packed->len = 0;
	pack_record(record, history->latest, &history->names, packed);
	if (!packed->failed && (!block || block->size - block->len < packed->len))
		block = history_add_block(history, MAX(BLOCK_SIZE, packed->len));
	if (packed->failed || !block) {
		history_restart(history, record);
		return;
	}

	memcpy((char *)block->data + block->len, packed->data, packed->len);
	block->len += packed->len;
	block->last_time = history->latest;
}

static void history_put(struct sink *sink, struct record *record)
{
	history_add(container_of(sink, struct history, sink), record,
		    record->type == RECORD_TASK ? record->task.time : record->map.time);
}

void history_sample(struct history *history, const struct tasks *tasks,
		    const struct process *process, const struct record *record, uint64_t time)
{
	announcer_sample(&history->announcer, tasks, process);
	history_add(history, record, time);
}

void history_control(struct history *history, const struct tasks *tasks, struct record *record)
{
	wall_clock_take(&history->clock, record);
	if (record->type == RECORD_TASK || record->type == RECORD_MAP)
		announcer_change(&history->announcer, tasks, record);
	else if (record->type == RECORD_LOST)
		history_add(history, record, record->lost.time);
	else if (record->type == RECORD_STATE)
		history_add(history, record, record->state.time);
	else if (record->type == RECORD_CONFIG)
		history_add(history, record, record->config.time);
}

struct window history_span(const struct history *history, uint64_t from, uint64_t to)
{
	const struct wall_clock *clock = &history->clock;
	struct window span = { wall_clock_at(clock, from), wall_clock_at(clock, to) };

	/* A clock that was set back shows some times twice. */
	for (size_t i = 0; i < clock->n_steps; i++) {
		const uint64_t time = clock->steps[i].time;

		if (time > from) {
			span.since = MIN(span.since, wall_clock_at(clock, time));
			span.until = MAX(span.until, wall_clock_at(clock, time - 1));
		}
	}
	return span;
}

uint64_t history_held(const struct history *history, uint64_t now, uint64_t most, bool *shortened)
{
	const uint64_t held = now > history->since ? now - history->since : 0;

	most = MIN(most, history->keep);
	*shortened = held < most && history->capped == history->since;
	return MIN(held, most);
}

struct history *history_unref(struct history *history)
{
	if (!history || --history->refs)
		return NULL;

	for (struct history_block *block = history->oldest, *next; block; block = next) {
		next = block->next;
		history_block_unref(block);
	}
	tasks_free(history->base);
	free(history->base_config.line);
	wall_clock_done(&history->clock);
	text_pool_done(&history->names);
	announcer_done(&history->announcer);
	buf_done(&history->scratch);
	account_unref(history->account);
	free(history);
	return NULL;
}

struct history *history_new(struct account *account, uint64_t keep)
{
	struct history *history = malloc(sizeof(*history));

	*history = (struct history){
		.refs = 1,
		.account = account,
		.keep = keep,
		.since = now_ns(),
		.clock = { true, realtime_offset() },
		.announcer.out = &history->sink,
		.sink.put = history_put,
	};
	account->refs++;
	history->base = tasks_new();
	return history;
}
