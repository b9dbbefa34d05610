/* SPDX-License-Identifier: MIT */
/*
 * The bytes that wait for one socket. Writing never blocks, and never calls back. A user with many
 * watchers has them written to by jobs, in that user's own time.
 */
#pragma once

#include "access/account.h"
#include "base/list.h"

/* Bytes that go to several outboxes. The first that must queue them makes a copy for all. */
struct shared_buf {
	const char *data;
	size_t len;
	struct outbox_chunk *copy;
};

void shared_buf_done(struct shared_buf *shared);

/* Bytes that are made only when the socket is about to take them. */
struct outbox_source {
	/* Appends a few. Returns false after the last. */
	bool (*fill)(struct outbox_source *source, struct buf *out);
	void (*free)(struct outbox_source *source);
	uint64_t memory; /* that it keeps in use; not 0 */
};

struct outbox {
	int fd; /* borrowed */
	struct account *account; /* borrowed */
	struct list queue;
	uint64_t queued; /* bytes, with what it takes to hold them */
	uint64_t in_sources; /* their memory, which counts against the account but is not queued */
	struct event *writable;
	struct job job;
	bool blocked; /* the socket is full */
	bool closing; /* nothing more will be put in */
	bool broken; /* the reader is gone, or memory was short */
	/* From the event loop, when the queue has shrunk, or it is closing or broken. */
	void (*progress)(struct outbox *outbox);
};

void outbox_init(struct outbox *outbox, int fd, struct account *account,
		 void (*progress)(struct outbox *outbox));
void outbox_done(struct outbox *outbox);

/* Writes what the socket takes and queues the rest. -ENOMEM means that nothing was written. */
int outbox_put_shared(struct outbox *outbox, struct shared_buf *shared);
/* The same for bytes that must not be left out: without memory, the outbox breaks. */
void outbox_put(struct outbox *outbox, const struct buf *data);
/* Takes @source. */
void outbox_put_source(struct outbox *outbox, struct outbox_source *source);
/* Writes as much of the queue as the socket takes. */
void outbox_flush(struct outbox *outbox);
/* Has the connection closed once the queue is written. */
void outbox_close(struct outbox *outbox);
