/* SPDX-License-Identifier: MIT */
/* Everything that starts, reprograms, flushes, suspends or ends a session. */
#pragma once

#include "session/sessions.h"

/* Queues a change. It begins in a later callback of the loop. @waiter may be NULL. */
void change_submit(struct session *session, const struct change_request *request,
		   struct waiter *waiter);
/* Ends and frees @session. @reason is a static word for the `end`. */
void change_end(struct session *session, const char *reason);
/* The same, and frees its name at once. */
void change_discard(struct session *session);
/* The change goes on, and nobody is told when it is over. */
void waiter_cancel(struct waiter *waiter);
