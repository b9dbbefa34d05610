/* SPDX-License-Identifier: MIT */
/* Watchers coming to a session and going. */
#pragma once

#include "session/sessions.h"

struct watch_request {
	const struct peer *peer;
	uint64_t fields;
	const char *where; /* or NULL */
	struct where *filter; /* from watch_check(); its caller frees it, unless watch_new() has */
	bool symbols, raw;
	uint64_t duration, last; /* ns, or 0 */
	uint64_t since, until; /* clock times, or 0 */
	bool owner; /* the session ends with the stream */
};

/* Refuses a view that the peer may not have. Without a list of fields, adds those of the filter. */
int watch_check(const struct session *session, struct watch_request *request, struct error *err);
/*
 * Begins a stream, with the lines in @opening and then the header. Call it when a start or a flush
 * of the session is over, so that it gets exactly the samples from then on.
 */
int watch_new(struct watch **ret, struct session *session, struct watch_request *request,
	      struct outbox *outbox, struct buf *opening, struct error *err);
/* Its queue has shrunk. */
void watch_progress(struct watch *watch);
/* Its connection is gone. */
void watch_free(struct watch *watch);
