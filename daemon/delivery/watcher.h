/* SPDX-License-Identifier: MIT */
/*
 * One client's stream, with its own balance. When its queue is full it loses samples, which are
 * counted, but no other record. Those have a reserve; past that the stream ends with `overrun`.
 */
#pragma once

#include "delivery/description.h"
#include "stream/balance.h"

/* A process that is to be described at a place in a batch. */
struct batch_process {
	size_t in_all, in_control_lines;
	struct snapshot *snapshot;
	uint64_t told; /* watchers who joined before this know it; see struct task_announcer */
};

/* What a view_stream has encoded since its last flush. It is all of one generation. */
struct batch {
	struct shared_buf all, control_lines; /* every line; and those that are no samples */
	const struct batch_process *processes;
	size_t n_processes;
	const struct view *view;
	uint64_t gen, samples;
	struct balance upstream; /* what was filtered or lost before it */
	uint64_t absent_fields; /* that the filter reads, and no sample has had so far */
};

struct watcher {
	struct outbox *outbox;
	struct list in_stream;
	uint64_t joined;
	bool paced; /* its source waits for it, so it loses nothing */
	bool ended;
	struct balance balance;
	uint64_t absent_fields; /* as of the last batch */
	uint64_t told_absent; /* those that its notice names */
	uint64_t unreported, unreported_gen; /* samples dropped since its last `lost` record */
};

void watcher_init(struct watcher *watcher, struct outbox *outbox);
void watcher_done(struct watcher *watcher);

/* Returns how many samples it lost. */
uint64_t watcher_offer(struct watcher *watcher, struct batch *batch);
/* Counts samples of generation @gen that it was not even offered. */
void watcher_lose(struct watcher *watcher, uint64_t gen, uint64_t samples);
/* Lines that are no samples, for this watcher alone. */
void watcher_put(struct watcher *watcher, const struct buf *lines);
/* Writes a `lost` record for what it has lost, once its queue is empty. */
void watcher_catch_up(struct watcher *watcher);
/* Whether a paced source should give it more. */
bool watcher_has_room(const struct watcher *watcher);
/* Writes the `end`, takes it off its view_stream, and has its connection closed. */
void watcher_end(struct watcher *watcher, const char *reason, const char *message);
