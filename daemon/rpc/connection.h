/* SPDX-License-Identifier: MIT */
/* A client's connection: requests and replies, until one of them turns it into a stream. */
#pragma once

#include "delivery/watcher.h"

struct connection {
	struct daemon *daemon;
	struct list in_daemon;
	int fd;
	struct peer peer;
	struct account *account;
	struct event *readable, *later;
	struct buf in;
	size_t scanned; /* of `in`, known to hold no newline */
	bool at_end; /* of the input, which is no hang-up */
	bool skipping; /* the rest of a line that was too long */
	struct outbox outbox;
	struct watcher watcher;
};

/* Takes @fd, unless it fails. */
int connection_new(struct daemon *daemon, int fd, struct error *err);
/* Counts and logs a refusal. @peer and @method may be NULL. */
void connection_log_refusal(struct daemon *daemon, const struct peer *peer, const char *method,
			    const struct error *err);

/* After a reload: closes those that would no longer get the rights that they have. */
void connections_review(struct daemon *daemon);
/* Ends what is still streaming, and closes each once its queue is written. */
void connections_shut_down(struct daemon *daemon);
void connections_close(struct daemon *daemon);
