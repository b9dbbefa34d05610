/* SPDX-License-Identifier: MIT */
/* A client's connection: requests and replies, until one of them turns it into a stream. */
#pragma once

#include "session/sessions.h"

struct connections {
	struct sessions *sessions;
	struct list all;
	uint64_t last_stream; /* the number that was given out */
	struct log_limit refusal_limit;
	struct event *trim;
};

struct connection {
	struct connections *all;
	struct list in_connections;
	int fd;
	struct peer peer;
	struct account *account;
	struct event *readable;
	struct job job;
	struct buf in;
	size_t scanned; /* of `in`, known to hold no newline */
	bool at_end; /* of the input, which is no hang-up */
	bool skipping; /* the rest of a line that was too long */
	bool dismissed; /* a reload has taken its rights, so it ends once its request is answered */
	struct exchange *exchange; /* the line that is being carried out, or NULL */
	struct outbox outbox;
	struct watch *watch; /* its stream, or NULL */
	uint64_t stream; /* the number of that */
};

void connections_init(struct connections *all, struct sessions *sessions);
/* Closes them all at once. No change to a session may be under way. */
void connections_done(struct connections *all);
/* After a reload: closes those that would no longer get the rights that they have. */
void connections_recheck(struct connections *all);
/* Ends what is still streaming, and closes each once its queue is written. */
void connections_shut_down(struct connections *all);
/* Counts and logs a refusal. @peer and @method may be NULL. */
void connections_log_refusal(struct connections *all, const struct peer *peer, const char *method,
			     const struct error *err);

/* Takes @fd, unless it fails. */
int connection_new(struct connections *all, int fd, struct error *err);
