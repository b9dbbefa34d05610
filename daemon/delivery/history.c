/* SPDX-License-Identifier: MIT */
#include "delivery/history.h"

#include "delivery/pack.h"

#define BLOCK_SIZE (64 * KIB)

void block_unref(struct block *block)
{
	if (--block->refs)
		return;
	account_charge(block->account, -(int64_t)block->size);
	account_unref(block->account);
	free(block);
}

static void history_fold(struct history *history, const struct packed *packed)
{
	struct record record;

	if (packed->type != RECORD_TASK && packed->type != RECORD_MAP &&
	    packed->type != RECORD_CONFIG && packed->type != RECORD_STATE)
		return;
	if (unpack_record(packed, &record) < 0)
		return;

	if (record.type == RECORD_CONFIG) {
		json_object_put(history->base_config);
		history->base_config = record.json;
	} else if (record.type == RECORD_STATE) {
		/* No exit record will ever come for it. */
		if (streq(json_get_string(record.json, "state") ?: "", "detached"))
			tasks_forget(history->base, (uint32_t)json_get_uint(record.json, "pid"));
		json_object_put(record.json);
	} else {
		tasks_apply(history->base, &record);
	}
}

static void history_drop_oldest(struct history *history)
{
	struct block *block = history->oldest;

	for (size_t at = 0; at < block->len;) {
		const struct packed *packed = (const void *)((const char *)block->data + at);

		history_fold(history, packed);
		at += packed->size;
	}

	history->since = MAX(history->since, block->last_time + 1);
	history->bytes -= block->size;
	history->oldest = block->next;
	if (!history->oldest)
		history->newest = NULL;
	block_unref(block);
}

void history_expire(struct history *history, uint64_t now)
{
	while (history->oldest && history->oldest->last_time + history->keep < now)
		history_drop_oldest(history);
}

static bool history_is_full(const struct history *history, size_t more)
{
	const struct account *account = history->account;

	return history->bytes + history->names.bytes + more >
		       account->daemon->config->limits.history_size ||
	       account_is_full(account);
}

static struct block *history_add_block(struct history *history, size_t size)
{
	struct block *block;

	while (history->oldest && history_is_full(history, size)) {
		history_drop_oldest(history);
		history->capped = history->since;
	}

	block = malloc(sizeof(*block) + size);
	if (!block)
		return NULL;
	*block = (struct block){ .refs = 1, .account = history->account, .size = size };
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
	while (history->oldest)
		history_drop_oldest(history);
	buf_done(&history->scratch);
	history->capped = history->since = history->latest + 1;

	if (record->type == RECORD_CONFIG) {
		json_object_put(history->base_config);
		history->base_config = json_object_get(record->json);
	} else if (record->type == RECORD_TASK || record->type == RECORD_MAP) {
		struct record copy = *record;

		tasks_apply(history->base, &copy);
	}
}

static void history_add(struct history *history, const struct record *record, uint64_t time)
{
	struct buf *packed = &history->scratch;
	struct block *block = history->newest;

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
	if (record->type == RECORD_TASK || record->type == RECORD_MAP)
		announcer_change(&history->announcer, tasks, record);
	else if (record->type == RECORD_LOST)
		history_add(history, record, record->lost.time);
	else if (record_is_json(record))
		history_add(history, record, json_get_uint(record->json, "time"));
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

	for (struct block *block = history->oldest, *next; block; block = next) {
		next = block->next;
		block_unref(block);
	}
	tasks_free(history->base);
	json_object_put(history->base_config);
	text_pool_done(&history->names);
	announcer_done(&history->announcer);
	buf_done(&history->scratch);
	account_unref(history->account);
	free(history);
	return NULL;
}

int history_new(struct history **ret, struct account *account, uint64_t keep)
{
	struct history *history = malloc(sizeof(*history));

	if (!history)
		return -ENOMEM;

	*history = (struct history){
		.refs = 1,
		.account = account,
		.keep = keep,
		.since = now_ns(),
		.announcer.out = &history->sink,
		.sink.put = history_put,
	};
	account->refs++;
	if (tasks_new(&history->base) < 0) {
		history_unref(history);
		return -ENOMEM;
	}
	*ret = history;
	return 0;
}
