/* SPDX-License-Identifier: MIT */
#include "delivery/outbox.h"

#include <sys/socket.h>

#define WRITE_PARTS 64
#define PIECE_OVERHEAD 96
#define SOURCE_OVERHEAD 256
#define FILL_SIZE (64 * KIB) /* how much is made ready for one write */
#define FEW_WATCHERS 4

struct outbox_chunk {
	unsigned int refs;
	size_t len;
	char data[];
};

struct outbox_piece {
	struct list in_queue;
	struct outbox_chunk *chunk;
	struct outbox_source *source; /* in place of a chunk */
	size_t written;
};

static void chunk_unref(struct outbox_chunk *chunk)
{
	if (chunk && !--chunk->refs)
		free(chunk);
}

void shared_buf_done(struct shared_buf *shared)
{
	chunk_unref(STEAL(shared->copy));
}

static void outbox_charge(struct outbox *outbox, int64_t bytes)
{
	outbox->queued += (uint64_t)bytes;
	account_charge(outbox->account, bytes);
}

static void outbox_charge_source(struct outbox *outbox, const struct outbox_source *source,
				 int64_t sign)
{
	outbox_charge(outbox, sign * SOURCE_OVERHEAD);
	outbox->in_sources += (uint64_t)sign * source->memory;
	account_charge(outbox->account, sign * (int64_t)source->memory);
}

/* Queues the bytes ahead of @place, which is a piece's or the queue's end. */
static int outbox_insert(struct outbox *outbox, struct list *place, struct shared_buf *shared,
			 size_t written)
{
	struct outbox_piece *piece;

	if (!shared->copy) {
		shared->copy = malloc(sizeof(struct outbox_chunk) + shared->len);
		if (!shared->copy)
			return -ENOMEM;
		*shared->copy = (struct outbox_chunk){ 1, shared->len };
		memcpy(shared->copy->data, shared->data, shared->len);
	}

	piece = malloc(sizeof(*piece));
	*piece = (struct outbox_piece){ .chunk = shared->copy, .written = written };
	piece->chunk->refs++;
	list_append(place, &piece->in_queue);
	outbox_charge(outbox, (int64_t)(shared->len + PIECE_OVERHEAD));
	return 0;
}

static void outbox_pop(struct outbox *outbox, struct outbox_piece *piece)
{
	if (piece->source) {
		outbox_charge_source(outbox, piece->source, -1);
		piece->source->free(piece->source);
	} else {
		outbox_charge(outbox, -(int64_t)(piece->chunk->len + PIECE_OVERHEAD));
	}
	list_remove(&piece->in_queue);
	chunk_unref(piece->chunk);
	free(piece);
}

static void outbox_clear(struct outbox *outbox)
{
	list_for_each(struct outbox_piece, piece, &outbox->queue, in_queue)
		outbox_pop(outbox, piece);
}

static void outbox_break(struct outbox *outbox)
{
	outbox->broken = true;
	outbox_clear(outbox);
	job_start(&outbox->job);
}

/* How many bytes the socket took. */
static size_t outbox_send(struct outbox *outbox, struct iovec *parts, size_t n)
{
	const struct msghdr message = { .msg_iov = parts, .msg_iovlen = n };
	ssize_t len = sendmsg(outbox->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (len < 0 && errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM)
		outbox_break(outbox);
	return (size_t)MAX(len, 0);
}

/* Has the sources near the head of the queue make their next bytes. */
static void outbox_fill(struct outbox *outbox)
{
	CLEANUP(buf_done) struct buf bytes = { 0 };
	size_t ready = 0, n = 0;
	bool more = false;

	list_for_each(struct outbox_piece, piece, &outbox->queue, in_queue) {
		CLEANUP(shared_buf_done) struct shared_buf made = { 0 };

		if (more || ready >= FILL_SIZE || n++ == WRITE_PARTS)
			return;
		if (!piece->source) {
			ready += piece->chunk->len - piece->written;
			continue;
		}
		bytes.len = 0;
		more = piece->source->fill(piece->source, &bytes);
		made = (struct shared_buf){ bytes.data, bytes.len };
		ready += made.len;
		if (bytes.failed ||
		    (made.len && outbox_insert(outbox, &piece->in_queue, &made, 0) < 0)) {
			outbox_break(outbox);
			return;
		}
		if (!more)
			outbox_pop(outbox, piece);
	}
}

static bool outbox_has_bytes(const struct outbox *outbox)
{
	return outbox->queued &&
	       !container_of(outbox->queue.next, struct outbox_piece, in_queue)->source;
}

/* Offers the bytes up to the first source. Returns whether the socket took them all. */
static bool outbox_send_queued(struct outbox *outbox)
{
	struct iovec parts[WRITE_PARTS];
	size_t n = 0, offered = 0, len;

	list_for_each(struct outbox_piece, piece, &outbox->queue, in_queue) {
		if (piece->source)
			break;
		parts[n] = (struct iovec){ piece->chunk->data + piece->written,
					   piece->chunk->len - piece->written };
		offered += parts[n].iov_len;
		if (++n == WRITE_PARTS)
			break;
	}

	len = n ? outbox_send(outbox, parts, n) : 0;
	offered -= len;
	list_for_each(struct outbox_piece, piece, &outbox->queue, in_queue) {
		size_t taken;

		if (!len)
			break;
		taken = MIN(len, piece->chunk->len - piece->written);
		piece->written += taken;
		len -= taken;
		if (piece->written < piece->chunk->len)
			break;
		outbox_pop(outbox, piece);
	}
	return !offered;
}

static bool outbox_writes_at_once(const struct outbox *outbox)
{
	return outbox->account->watchers <= FEW_WATCHERS;
}

void outbox_flush(struct outbox *outbox)
{
	if (!outbox->queued || !outbox_writes_at_once(outbox))
		return;
	while (outbox_has_bytes(outbox) && outbox_send_queued(outbox))
		continue;
	if (!outbox_has_bytes(outbox))
		job_start(&outbox->job);
}

static void outbox_run(struct job *job)
{
	struct outbox *outbox = container_of(job, struct outbox, job);
	const bool charged = !outbox->account->unlimited && !outbox_writes_at_once(outbox);
	const uint64_t start = charged ? clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0;
	bool room = true;

	while (outbox->queued && room) {
		if (outbox->in_sources)
			outbox_fill(outbox);
		room = outbox_send_queued(outbox);
		if (!job_has_time())
			break;
	}
	if (charged)
		account_spend_sending(outbox->account, clock_ns(CLOCK_THREAD_CPUTIME_ID) - start);
	outbox->blocked = outbox->queued && !room;
	if (!outbox->blocked)
		event_del(outbox->writable);
	else if (event_add(outbox->writable, NULL) < 0)
		outbox_break(outbox);
	if (outbox->queued && room)
		job_continue(job, STEP_MORE);
	outbox->progress(outbox);
}

void outbox_put_source(struct outbox *outbox, struct outbox_source *source)
{
	struct outbox_piece *piece = malloc(sizeof(*piece));

	*piece = (struct outbox_piece){ .source = source };
	list_append(&outbox->queue, &piece->in_queue);
	outbox_charge_source(outbox, source, 1);
	if (outbox->broken)
		outbox_pop(outbox, piece);
	else if (!outbox->blocked)
		job_start(&outbox->job);
}

int outbox_put_shared(struct outbox *outbox, struct shared_buf *shared)
{
	size_t written = 0;

	if (!outbox->queued && !outbox->broken && shared->len && outbox_writes_at_once(outbox))
		written = outbox_send(outbox, &(struct iovec){ (void *)shared->data, shared->len },
				      1);
	if (outbox->broken || written == shared->len)
		return 0;
	if (!outbox->blocked)
		job_start(&outbox->job);
	if (outbox_insert(outbox, &outbox->queue, shared, written) == 0)
		return 0;
	if (!written)
		return -ENOMEM;
	outbox_break(outbox);
	return 0;
}

void outbox_put(struct outbox *outbox, const struct buf *data)
{
	CLEANUP(shared_buf_done) struct shared_buf shared = { data->data, data->len };

	if (data->failed || outbox_put_shared(outbox, &shared) < 0)
		outbox_break(outbox);
}

void outbox_close(struct outbox *outbox)
{
	outbox->closing = true;
	job_start(&outbox->job);
}

void outbox_init(struct outbox *outbox, int fd, struct account *account,
		 void (*progress)(struct outbox *outbox))
{
	*outbox = (struct outbox){ .fd = fd, .account = account, .progress = progress };
	list_init(&outbox->queue);
	job_init(&outbox->job, outbox_run);
	outbox->job.queue = &account->jobs;
	outbox->writable =
		event_new(loop_base(), fd, EV_WRITE | EV_ET | EV_PERSIST, job_wake, &outbox->job);
}

void outbox_done(struct outbox *outbox)
{
	outbox_clear(outbox);
	job_done(&outbox->job);
	outbox->writable = event_drop(outbox->writable);
}
