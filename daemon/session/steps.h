/* SPDX-License-Identifier: MIT */
/* What a change does to its session, step by step. change.c decides when. */
#pragma once

#include "session/acquire.h"

struct change {
	struct change_request request;
	struct list in_sessions;
	struct session *session;
	struct waiter *waiter;
	struct job job;
	int (*step)(struct change *change); /* the next; NULL once it is over */
	int (*after_leave)(struct change *change);
	struct spec spec; /* SET */
	char *message;
	uint64_t gen, state_since; /* of the session, when it was submitted */
	struct acquire acquire;
	uint64_t submitted; /* when */
	uint64_t flushed; /* when its first drain began, once that is over */
	uint64_t drain_to, check_since;
	bool begins; /* it opens the first generation */
	bool made_room;
	int result; /* set early if it rolls back */
	struct error err, rollback_err;
};

/* By enum change_kind. Each step sets the next, and the last returns the result. */
extern int (*const first_steps[])(struct change *change);
/* Cleans up after the last step has returned @r. */
void steps_conclude(struct change *change, int r);
