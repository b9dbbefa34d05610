/* SPDX-License-Identifier: MIT */
/* Everything that starts, reprograms, flushes, suspends or ends a session. */
#pragma once

#include "session/sessions.h"

enum change_kind {
	CHANGE_START, /* its first generation, or the next after it was suspended */
	CHANGE_SET, /* reprograms it, all or nothing */
	CHANGE_REOPEN, /* the same with its present spec */
	CHANGE_FLUSH, /* delivers all that was produced so far */
	CHANGE_SUSPEND, /* gives the counters back */
	CHANGE_END, /* ends its streams */
};

struct change_request {
	enum change_kind kind;
	enum cause cause; /* of the generation that it begins */
	const struct spec *spec; /* SET */
	bool needs_live; /* FLUSH: it fails if the session has ended or never began */
	bool partial; /* SET: the spec has only the options that change */
	uint64_t period; /* REOPEN: by --max-rate, or 0 */
	enum session_state state; /* SUSPEND. If RUNNING, the next tick opens its events again */
	const char *reason; /* END: a static word for the `end`; NULL if its tasks are gone */
	const char *message; /* SUSPEND and END; may be NULL */
	bool frees; /* END: the session is freed, with its status and history */
	bool by_tick; /* no client has asked for it */
};

/* Queues a change. It begins in a later callback of the loop. @waiter may be NULL. */
void change_submit(struct session *session, const struct change_request *request,
		   struct waiter *waiter);
/* Ends and frees @session, and frees its name at once. */
void change_discard(struct session *session);
/* The change goes on, and nobody is told when it is over. */
void waiter_cancel(struct waiter *waiter);
