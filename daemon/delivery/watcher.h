/* SPDX-License-Identifier: MIT */
/*
 * One client's stream, with its own books. When its queue is full it loses samples, which are
 * counted, but no other record. Those have a reserve; past that the stream ends with `overrun`.
 */
#pragma once

#include "delivery/outbox.h"

/* What a feed has encoded since its last flush. It is all of one generation. */
struct batch {
	struct shared_buf all, control_lines; /* every line; and those that are no samples */
	uint64_t gen, samples;
	struct balance upstream; /* what was filtered or lost before it */
};

/* Lives in its connection. Zeroed is no stream. */
struct watcher {
	struct outbox *outbox;
	const struct peer *peer;
	uint64_t id;
	struct list in_daemon, in_stream;
	struct session *session; /* that it watches live, until its stream ends */
	struct playback *playback; /* or whose history it reads */
	struct event *timer; /* of its duration */
	bool owner; /* the session ends with it */
	bool paced; /* its source waits for it, so it loses nothing */
	bool ended;
	struct balance balance;
	uint64_t untold, untold_gen; /* samples dropped since its last `lost` record */
};

void watcher_init(struct watcher *watcher, struct outbox *outbox, const struct peer *peer);
void watcher_done(struct watcher *watcher);

/* Returns how many samples it lost. */
uint64_t watcher_offer(struct watcher *watcher, struct batch *batch);
/* Lines that are no samples, for this watcher alone. */
void watcher_put(struct watcher *watcher, const struct buf *lines);
/* Says what it has lost, once the queue has room again. */
void watcher_catch_up(struct watcher *watcher);
/* Whether a paced source should give it more. */
bool watcher_is_hungry(const struct watcher *watcher);
/* Writes the `end`, takes it off its feed, and has its connection closed. */
void watcher_end(struct watcher *watcher, const char *reason, const char *message);
