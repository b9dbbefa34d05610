/* SPDX-License-Identifier: MIT */
#include "delivery/watcher.h"

#include "record/encode.h"
#include "core/timer.h"

#define RESERVE (8 * MIB)
#define FULL_RESERVE (256 * KIB) /* while its user is at the quota */
#define HUNGRY_BELOW (256 * KIB)

void watcher_init(struct watcher *watcher, struct outbox *outbox, const struct peer *peer)
{
	struct daemon *daemon = outbox->account->daemon;

	*watcher = (struct watcher){ .outbox = outbox, .peer = peer, .id = ++daemon->last_stream };
	list_append(&daemon->watchers, &watcher->in_daemon);
	list_init(&watcher->in_stream);
	outbox->account->watchers++;
}

void watcher_done(struct watcher *watcher)
{
	if (!watcher->outbox)
		return;
	watcher->outbox->account->watchers--;
	list_remove(&watcher->in_daemon);
	list_remove(&watcher->in_stream);
	event_drop(watcher->timer);
	*watcher = (struct watcher){ 0 };
}

/* At the quota, only those who hold more than an even share of it lose. */
static uint64_t watcher_limit(const struct watcher *watcher)
{
	const struct account *account = watcher->outbox->account;
	const struct daemon *daemon = account->daemon;
	const struct limits *limits = &daemon->config->limits;
	uint64_t share = limits->queue_size;

	if (account_is_full(account) && account->queued > limits->max_queue_memory)
		share = limits->max_queue_memory / account->watchers;
	else if (account_is_full(account))
		share = limits->total_memory / 2 / daemon->n_connections;
	return MIN(share, limits->queue_size);
}

static void watcher_put_record(struct watcher *watcher, const struct record *record)
{
	CLEANUP(buf_done) struct buf line = { 0 };

	encode_control(record, &line);
	outbox_put(watcher->outbox, &line);
}

static void watcher_tell_lost(struct watcher *watcher)
{
	const struct record record = {
		.type = RECORD_LOST,
		.lost = { watcher->untold_gen, 0, -1, STAGE_CLIENT, watcher->untold },
	};

	if (watcher->untold)
		watcher_put_record(watcher, &record);
	watcher->untold = 0;
}

void watcher_catch_up(struct watcher *watcher)
{
	if (watcher->outbox && !watcher->outbox->queued)
		watcher_tell_lost(watcher);
}

bool watcher_is_hungry(const struct watcher *watcher)
{
	return watcher->outbox->queued < HUNGRY_BELOW;
}

void watcher_end(struct watcher *watcher, const char *reason, const char *message)
{
	CLEANUP(json_object_putp) struct json_object *end = NULL;

	if (watcher->ended)
		return;

	watcher->ended = true;
	list_remove(&watcher->in_stream);
	watcher->timer = event_drop(watcher->timer);
	watcher_tell_lost(watcher);
	end = balance_end(&watcher->balance, reason, message);
	watcher_put_record(watcher, &(struct record){ .type = RECORD_END, .json = end });
	outbox_close(watcher->outbox);
}

/* Whether @len bytes that cannot be left out still fit. If not, the stream ends. */
static bool watcher_has_reserve(struct watcher *watcher, size_t len)
{
	const struct account *account = watcher->outbox->account;
	uint64_t most = account->daemon->config->limits.queue_size + RESERVE;

	/* Its share shrinks as others join, but what it holds was granted. */
	if (account_is_full(account) &&
	    account->queued > 2 * account->daemon->config->limits.max_queue_memory)
		most = watcher_limit(watcher) + FULL_RESERVE;
	if (!len || watcher->outbox->queued + len <= most)
		return true;
	watcher_end(watcher, "overrun",
		    "the reader fell so far behind that not even tasks and mappings fitted its "
		    "queue; read faster, or have queue-size raised");
	return false;
}

void watcher_put(struct watcher *watcher, const struct buf *lines)
{
	if (!watcher->ended && watcher_has_reserve(watcher, lines->len))
		outbox_put(watcher->outbox, lines);
}

static void balance_add(struct balance *balance, const struct balance *more)
{
	balance->produced += more->produced;
	balance->filtered += more->filtered;
	balance->inexact |= more->inexact;
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		balance->lost[stage] += more->lost[stage];
}

static bool watcher_takes_all(struct watcher *watcher, struct batch *batch)
{
	struct outbox *outbox = watcher->outbox;

	if (!batch->samples)
		return false;
	if (outbox->queued && !watcher->paced &&
	    outbox->queued + batch->all.len > watcher_limit(watcher))
		return false;
	watcher_tell_lost(watcher);
	return outbox_put_shared(outbox, &batch->all) == 0;
}

uint64_t watcher_offer(struct watcher *watcher, struct batch *batch)
{
	outbox_flush(watcher->outbox);
	if (batch->gen != watcher->untold_gen)
		watcher_tell_lost(watcher);
	watcher->untold_gen = batch->gen;

	if (watcher_takes_all(watcher, batch)) {
		balance_add(&watcher->balance, &batch->upstream);
		watcher->balance.produced += batch->samples;
		watcher->balance.delivered += batch->samples;
		return 0;
	}

	/* A stream that ends here ends before this batch, and its books with it. */
	if (!watcher_has_reserve(watcher, batch->control_lines.len))
		return 0;
	balance_add(&watcher->balance, &batch->upstream);
	watcher->balance.produced += batch->samples;
	watcher->balance.lost[STAGE_CLIENT] += batch->samples;
	watcher->untold += batch->samples;
	if (outbox_put_shared(watcher->outbox, &batch->control_lines) < 0)
		watcher_end(watcher, "error", "dsd ran out of memory");
	return batch->samples;
}
