/* SPDX-License-Identifier: MIT */
#include "delivery/watcher.h"

#include "base/json.h"
#include "filter/view.h"
#include "record/encode.h"

#define RESERVE (8 * MIB)
#define FULL_RESERVE (256 * KIB) /* while its user is at the quota */
#define PACED_QUEUE (256 * KIB)

void watcher_init(struct watcher *watcher, struct outbox *outbox)
{
	*watcher = (struct watcher){ .outbox = outbox };
	list_init(&watcher->in_stream);
	outbox->account->watchers++;
	outbox->account->all->watchers++;
}

void watcher_done(struct watcher *watcher)
{
	watcher->outbox->account->watchers--;
	watcher->outbox->account->all->watchers--;
	list_remove(&watcher->in_stream);
}

/* At the quota, only watchers with more than an even share of it lose samples. */
static uint64_t watcher_limit(const struct watcher *watcher)
{
	const struct account *account = watcher->outbox->account;
	const struct limits *limits = account->all->limits;
	uint64_t share = limits->queue_size;

	if (account_is_full(account) && account->queued > limits->max_queue_memory)
		share = limits->max_queue_memory / account->watchers;
	else if (account_is_full(account))
		share = limits->total_memory / 2 / account->all->connections;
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
		.lost = { watcher->unreported_gen, 0, -1, STAGE_CLIENT, watcher->unreported },
	};

	if (watcher->unreported)
		watcher_put_record(watcher, &record);
	watcher->unreported = 0;
}

static void watcher_tell_absent(struct watcher *watcher, bool may_begin)
{
	struct record notice = { .type = RECORD_STATE };

	while ((notice.json = absent_fields_notice(&watcher->told_absent, watcher->absent_fields,
						   may_begin))) {
		watcher_put_record(watcher, &notice);
		json_object_put(notice.json);
	}
}

void watcher_catch_up(struct watcher *watcher)
{
	if (!watcher->outbox->queued)
		watcher_tell_lost(watcher);
}

bool watcher_has_room(const struct watcher *watcher)
{
	return watcher->outbox->queued + watcher->outbox->in_sources < PACED_QUEUE;
}

void watcher_end(struct watcher *watcher, const char *reason, const char *message)
{
	CLEANUP(json_object_putp) struct json_object *end = NULL;

	if (watcher->ended)
		return;

	watcher->ended = true;
	list_remove(&watcher->in_stream);
	watcher_tell_lost(watcher);
	watcher_tell_absent(watcher, true);
	end = balance_end(&watcher->balance, reason, message);
	watcher_put_record(watcher, &(struct record){ .type = RECORD_END, .json = end });
	outbox_close(watcher->outbox);
}

/* The descriptions that wait for it keep tables alive. */
static bool watcher_holds_too_much(const struct watcher *watcher)
{
	const struct outbox *outbox = watcher->outbox;

	return !watcher->paced &&
	       outbox->in_sources > 2 * outbox->account->all->limits->max_queue_memory + RESERVE;
}

/* Whether @len bytes that cannot be left out still fit. If not, the stream ends. */
static bool watcher_has_reserve(struct watcher *watcher, size_t len)
{
	const struct account *account = watcher->outbox->account;
	uint64_t most = account->all->limits->queue_size + RESERVE;

	/* A watcher may keep what it has queued when its share shrinks, up to twice the quota. */
	if (account_is_full(account) &&
	    account->queued > 2 * account->all->limits->max_queue_memory)
		most = watcher_limit(watcher) + FULL_RESERVE;
	if (!len || (watcher->outbox->queued + len <= most && !watcher_holds_too_much(watcher)))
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

/* Queues @lines of @batch, and among them the processes that it does not know. Fails as a whole. */
static int watcher_put_batch(struct watcher *watcher, const struct batch *batch,
			     struct shared_buf *lines)
{
	bool split = false;
	size_t from = 0;

	for (size_t i = 0; i < batch->n_processes; i++) {
		const struct batch_process *process = &batch->processes[i];
		const size_t to =
			lines == &batch->all ? process->in_all : process->in_control_lines;

		if (watcher->joined < process->told)
			continue;
		if (to > from)
			outbox_put(watcher->outbox,
				   &(struct buf){ .data = (char *)lines->data + from,
						  .len = to - from });
		description_put(watcher->outbox, process->snapshot, batch->view);
		split = true;
		from = to;
	}
	if (!split)
		return outbox_put_shared(watcher->outbox, lines);
	if (lines->len > from)
		outbox_put(watcher->outbox, &(struct buf){ .data = (char *)lines->data + from,
							   .len = lines->len - from });
	return 0;
}

static bool watcher_takes_all(struct watcher *watcher, struct batch *batch)
{
	struct outbox *outbox = watcher->outbox;

	if (!batch->samples || watcher_holds_too_much(watcher))
		return false;
	if (outbox->queued && !watcher->paced &&
	    outbox->queued + batch->all.len > watcher_limit(watcher))
		return false;
	watcher_tell_lost(watcher);
	return watcher_put_batch(watcher, batch, &batch->all) == 0;
}

void watcher_lose(struct watcher *watcher, uint64_t gen, uint64_t samples)
{
	if (gen != watcher->unreported_gen)
		watcher_tell_lost(watcher);
	watcher->unreported_gen = gen;
	watcher->balance.produced += samples;
	watcher->balance.lost[STAGE_CLIENT] += samples;
	watcher->unreported += samples;
}

uint64_t watcher_offer(struct watcher *watcher, struct batch *batch)
{
	const uint64_t filtered = watcher->balance.filtered + batch->upstream.filtered;

	outbox_flush(watcher->outbox);
	watcher_lose(watcher, batch->gen, 0);

	watcher->absent_fields = batch->absent_fields;
	watcher_tell_absent(watcher, !watcher->paced && filtered >= ABSENT_NOTICE_AFTER);

	if (watcher_takes_all(watcher, batch)) {
		balance_add(&watcher->balance, &batch->upstream);
		watcher->balance.produced += batch->samples;
		watcher->balance.delivered += batch->samples;
		return 0;
	}

	/* A stream that ends here ends before this batch, which its balance therefore leaves out.
	 */
	if (!watcher_has_reserve(watcher, batch->control_lines.len + batch->n_processes))
		return 0;
	balance_add(&watcher->balance, &batch->upstream);
	watcher_lose(watcher, batch->gen, batch->samples);
	if (watcher_put_batch(watcher, batch, &batch->control_lines) < 0)
		watcher_end(watcher, "error", "dsd ran out of memory");
	return batch->samples;
}
