/* SPDX-License-Identifier: MIT */
#include "delivery/history.h"

#include <zstd.h>

#include "target/procfs.h"

#define PLACED_MAX (16 * KIB)
/* A user's mounts are gone through at 10 MB a second, after the first 4 MB. */
#define MOUNTS_NS_PER_BYTE 100
#define MOUNTS_BURST (400 * NS_PER_MS)
#define DESCRIPTION_MAX 2048 /* records; a larger process is kept as a snapshot */

struct unplaced {
	struct list in_history;
	struct snapshot *snapshot;
	struct snapshot_cursor cursor;
	struct history *history;
	struct sink sink;
};

void history_block_unref(struct history_block *block)
{
	if (--block->refs)
		return;
	account_charge(block->account, -(int64_t)block->size);
	account_unref(block->account);
	snapshot_unref(block->snapshot);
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

int history_block_open(const struct history_block *block, struct pack_reader *reader)
{
	char *to;

	memset(&reader->last, 0, sizeof(reader->last));
	reader->at = reader->bytes.len = 0;
	to = buf_reserve(&reader->bytes, block->packed_size);
	if (!to || ZSTD_isError(ZSTD_decompress(to, block->packed_size, block->data, block->size)))
		return -ENOMEM;
	reader->bytes.len = block->packed_size;
	return 0;
}

/* Takes the records of @reader out of the history; after an error @r, without reading them. */
static void history_drop(struct history *history, struct pack_reader *reader, int r,
			 uint64_t last_time)
{
	struct record record;

	while (r >= 0 && (r = unpack_record(reader, &record)) > 0)
		if (!record_is_sample(&record))
			history_fold(history, &record);
	/* A base that has missed a change would give wrong names. */
	if (r < 0) {
		tasks_free(history->base);
		history->base = tasks_new();
		kept_config_set(&history->base_config, 0, NULL);
		announcer_done(&history->announcer);
		history->announcer =
			(struct task_announcer){ &history->sink, history->announcer.defer };
	}
	history->since = MAX(history->since, last_time + 1);
	wall_clock_forget(&history->clock, history->since);
}

static void history_drop_oldest(struct history *history)
{
	CLEANUP(pack_reader_done) struct pack_reader reader = { 0 };
	struct history_block *block = history->oldest;
	int r = 0;

	if (block->snapshot)
		r = snapshot_restore(block->snapshot, history->base);
	else if (block->has_controls)
		r = history_block_open(block, &reader);
	history_drop(history, &reader, r, block->last_time);
	history->bytes -= block->size;
	history->oldest = block->next;
	if (!history->oldest)
		history->newest = NULL;
	history_block_unref(block);
}

/* Takes the recent records out of the history, for the caller to free. */
static struct buf history_take_recent(struct history *history)
{
	const struct buf recent = history->recent;

	history->bytes -= recent.len;
	account_charge(history->account, -(int64_t)recent.len);
	history->recent = (struct buf){ 0 };
	history->recent_has_controls = false;
	memset(&history->packer, 0, sizeof(history->packer));
	return recent;
}

static void history_drop_all(struct history *history)
{
	CLEANUP(pack_reader_done) struct pack_reader reader = { 0 };

	while (history->oldest)
		history_drop_oldest(history);
	reader.bytes = history_take_recent(history);
	history_drop(history, &reader, 0, history->latest);
}

void history_expire(struct history *history, uint64_t now)
{
	while (history->oldest && history->oldest->last_time + history->keep < now)
		history_drop_oldest(history);
	if (history->recent.len && history->latest + history->keep < now)
		history_drop_all(history);
}

struct history_block *history_block_of_recent(const struct history *history)
{
	const struct buf *recent = &history->recent;
	const size_t room = ZSTD_compressBound(recent->len);
	CLEANUP(freep) char *data = malloc(room);
	const size_t size = data ? ZSTD_compress(data, room, recent->data, recent->len, 1) : 0;
	struct history_block *block =
		size && !ZSTD_isError(size) ? malloc(sizeof(*block) + size) : NULL;

	if (!block)
		return NULL;
	*block = (struct history_block){
		.refs = 1,
		.has_controls = history->recent_has_controls,
		.account = history->account,
		.last_time = history->latest,
		.packed_size = recent->len,
		.size = size,
	};
	memcpy(block->data, data, size);
	block->account->refs++;
	account_charge(block->account, (int64_t)size);
	return block;
}

/* How many bytes of recent records make a block. */
static size_t history_block_size(const struct history *history)
{
	return MIN(HISTORY_BLOCK_SIZE, history->account->all->limits->history_size / 4);
}

static bool history_is_full(const struct history *history)
{
	const struct account *account = history->account;

	return history->bytes + history->names.bytes + history_block_size(history) >
		       account->all->limits->history_size ||
	       account_is_full(account);
}

static void history_append(struct history *history, struct history_block *block)
{
	*(history->newest ? &history->newest->next : &history->oldest) = block;
	history->newest = block;
	history->bytes += block->size;

	while (history->oldest != block && history_is_full(history)) {
		history_drop_oldest(history);
		history->capped = history->since;
	}
}

static int history_add_block(struct history *history)
{
	struct history_block *block = history_block_of_recent(history);

	if (!block)
		return -ENOMEM;
	free(history_take_recent(history).data);
	history_append(history, block);
	return 0;
}

static void history_add(struct history *history, const struct record *record, uint64_t time)
{
	struct buf *recent = &history->recent;
	const size_t len = recent->len;
	bool failed;

	history->latest = MAX(history->latest, time);
	pack_record(&history->packer, record, history->latest, &history->names, recent);
	failed = recent->failed;
	if (unlikely(failed))
		recent->len = len;
	history->bytes += recent->len - len;
	account_charge(history->account, (int64_t)(recent->len - len));
	history->recent_has_controls |= !record_is_sample(record);
	if (likely(!failed &&
		   (recent->len < history_block_size(history) || history_add_block(history) == 0)))
		return;

	/* A history has no holes: without memory for a record, it starts again after that one. */
	history_drop_all(history);
	if (failed)
		history_fold(history, (struct record[]){ *record });
	history->capped = history->since;
}

/* Users choose how many mounts and files they have, and this runs within everybody's drain. */
static bool history_learn_origin(struct history *history, const struct map_record *map)
{
	const uint64_t now = now_ns();
	uid_t uid = (uid_t)-1;
	uint64_t paid;
	bool learnt;

	procfs_owner(map->pid, &uid);
	paid = MAX((uintptr_t)table_get(&history->mounts_paid, uid), now);
	if (paid > now + MOUNTS_BURST)
		return false;
	learnt = origins_learn(&history->origins, map->pid, map->path);
	paid += history->origins.mounts.len * MOUNTS_NS_PER_BYTE;
	table_put(&history->mounts_paid, uid, (void *)(uintptr_t)paid);
	return learnt;
}

/* Each file is looked at again after a while, since the copy that was seen first may be gone. */
static void history_place(struct history *history, const struct map_record *map)
{
	const uint64_t key = hash_bytes(map->path, strlen(map->path)) + map->id.inode +
			     hash_bytes(map->id.build_id, map->id.build_id_len);

	if (history->latest - history->placed_since > 60 * NS_PER_S ||
	    history->placed.count > PLACED_MAX) {
		table_done(&history->placed);
		table_done(&history->mounts_paid);
		history->placed_since = history->latest;
	}
	if (!table_get(&history->placed, key) && history_learn_origin(history, map))
		table_put(&history->placed, key, history);
}

static void history_place_code(struct history *history, const struct record *record)
{
	if (record->type == RECORD_MAP && (record->map.prot & MAP_EXEC) &&
	    record->map.path[0] == '/' && history->learns_origins)
		history_place(history, &record->map);
}

static void unplaced_put(struct sink *sink, struct record *record)
{
	history_place_code(container_of(sink, struct unplaced, sink)->history, record);
}

static void unplaced_free(struct unplaced *unplaced)
{
	list_remove(&unplaced->in_history);
	snapshot_unref(unplaced->snapshot);
	free(unplaced);
}

static void history_place_snapshots(struct job *job)
{
	struct history *history = container_of(job, struct history, job);
	struct unplaced *first = list_first(&history->unplaced, struct unplaced, in_history);

	while (first && job_has_time())
		if (!snapshot_describe(first->snapshot, &first->cursor, 16, &first->sink))
			unplaced_free(STEAL(first));
	if (!list_empty(&history->unplaced))
		job_continue(job, STEP_MORE);
}

static void history_place_later(struct history *history, struct snapshot *snapshot)
{
	struct unplaced *unplaced = malloc(sizeof(*unplaced));

	*unplaced = (struct unplaced){ .snapshot = snapshot_ref(snapshot),
				       .history = history,
				       .sink.put = unplaced_put };
	list_append(&history->unplaced, &unplaced->in_history);
	if (!history->job.run)
		job_init(&history->job, history_place_snapshots);
	history->job.queue = &history->account->jobs;
	job_start(&history->job);
}

static void history_put(struct sink *sink, struct record *record)
{
	struct history *history = container_of(sink, struct history, sink);

	history_place_code(history, record);
	history_add(history, record,
		    record->type == RECORD_TASK ? record->task.time : record->map.time);
}

/* A snapshot shares its mappings with the live table, so only a part of their size is counted. */
static void history_add_process(struct task_announcer *announcer, struct snapshot *snapshot,
				uint64_t told)
{
	struct history *history = container_of(announcer, struct history, announcer);
	struct history_block *block;

	if (snapshot->n_records <= DESCRIPTION_MAX ||
	    (history->recent.len && history_add_block(history) < 0)) {
		snapshot_describe(snapshot, &(struct snapshot_cursor){ 0 }, SIZE_MAX,
				  &history->sink);
		return;
	}
	if (history->learns_origins)
		history_place_later(history, snapshot);
	block = malloc(sizeof(*block));
	*block = (struct history_block){
		.refs = 1,
		.account = history->account,
		.last_time = history->latest,
		.snapshot = snapshot_ref(snapshot),
		.size = snapshot->n_records * sizeof(struct mapping),
	};
	block->account->refs++;
	account_charge(block->account, (int64_t)block->size);
	history_append(history, block);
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
	list_for_each(struct unplaced, unplaced, &history->unplaced, in_history)
		unplaced_free(unplaced);
	job_done(&history->job);
	origins_done(&history->origins);
	table_done(&history->placed);
	table_done(&history->mounts_paid);
	text_pool_done(&history->names);
	announcer_done(&history->announcer);
	free(history_take_recent(history).data);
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
		.announcer = { &history->sink, history_add_process },
		.sink.put = history_put,
	};
	account->refs++;
	list_init(&history->unplaced);
	history->base = tasks_new();
	return history;
}
