/* SPDX-License-Identifier: MIT */
/*
 * The flight recorder: a session's recent records, in blocks. Records that expire are applied to a
 * base table, so the tasks, mappings and config that the oldest sample needs are always there.
 */
#pragma once

#include "access/account.h"
#include "core/loop.h"
#include "decode/origins.h"
#include "delivery/pack.h"
#include "stream/task_announcer.h"
#include "stream/wall_clock.h"

#define HISTORY_BLOCK_SIZE (120 * KIB) /* before it is compressed */

/* A run of packed records, compressed. It never changes, so a playback shares it. */
struct history_block {
	unsigned int refs;
	bool has_controls; /* records that are no samples */
	struct history_block *next; /* in the history; not a reference */
	struct account *account; /* whose quota it counts against, while anyone holds it */
	uint64_t last_time;
	struct snapshot *snapshot; /* in place of records: a process with many mappings */
	size_t packed_size, size;
	char data[];
};

/* A `config` record that owns its line. Zeroed is none. */
struct kept_config {
	uint64_t gen;
	char *line;
};

void kept_config_set(struct kept_config *kept, uint64_t gen, const char *line);

struct history {
	unsigned int refs;
	struct account *account;
	uint64_t keep; /* ns */
	uint64_t since; /* nothing is missing from this time on */
	uint64_t latest; /* the time of the newest record */
	uint64_t capped; /* the time up to which the memory cap has dropped records, or 0 */
	struct history_block *oldest, *newest;
	struct buf recent; /* the packed records since the newest block */
	bool recent_has_controls;
	size_t bytes; /* of the blocks and the recent records */
	struct tasks *base; /* as of the oldest block's start */
	struct kept_config base_config;
	struct wall_clock clock; /* from @since on */
	struct text_pool names;
	bool learns_origins; /* set by its owner */
	struct origins origins; /* of the code in it, which may outlast its container */
	struct table placed; /* the files whose origin has been learnt, by a hash */
	uint64_t placed_since;
	struct table mounts_paid; /* by uid: when the reading of their mounts is paid for */
	struct list unplaced; /* snapshots whose origins the job has yet to learn */
	struct job job;
	struct task_announcer announcer;
	struct sink sink;
	struct packer packer;
};

struct history *history_new(struct account *account, uint64_t keep);
struct history *history_unref(struct history *history);
/* A new block that holds a copy of the recent records, or NULL. */
struct history_block *history_block_of_recent(const struct history *history);
void history_block_unref(struct history_block *block);
/* Sets @reader to the start of @block. Fails only for lack of memory. */
int history_block_open(const struct history_block *block, struct pack_reader *reader);

/* The records of a session, as for a view_stream. */
void history_sample(struct history *history, const struct tasks *tasks,
		    const struct process *process, const struct record *record, uint64_t time);
void history_control(struct history *history, const struct tasks *tasks, struct record *record);
/* Drops what is older than it keeps, counting back from @now. */
void history_expire(struct history *history, uint64_t now);

/* How far it reaches back from @now, up to @most, and whether the memory cap is why not further. */
uint64_t history_held(const struct history *history, uint64_t now, uint64_t most, bool *shortened);
