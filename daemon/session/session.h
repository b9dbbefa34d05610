/* SPDX-License-Identifier: MIT */
/* Making a session, and what others may ask about sessions. change.h has what can be done to one.
 */
#pragma once

#include "access/policy.h"
#include "session/sessions.h"
#include "target/pid_namespace.h"

struct session_request {
	enum session_kind kind;
	const char *name; /* NULL for SESSION_RECORD */
	const struct peer *owner;
	const struct spec *spec;
	uint64_t keep;
	pid_t command;
	bool raw;
	/* If the owner is in another pid namespace: that, in which the pids have been found. */
	struct pid_namespace *pid_ns;
};

/*
 * Checks the request, and makes a session, which takes its pid_ns also on failure. A CHANGE_START
 * or a CHANGE_END must follow.
 */
int session_new(struct session **ret, struct sessions *sessions,
		const struct session_request *request, struct error *err);
/* Keeps @keep ns of history from now on; with 0, none. */
void session_keep(struct session *session, uint64_t keep);
const struct ownership *session_ownership(const struct session *session);
const struct spec *session_spec(const struct session *session);

void sessions_init(struct sessions *sessions, const struct config *config);
/* Begins to end and free them all. It is over when sessions->all is empty. */
void sessions_shut_down(struct sessions *sessions);
/* Runs the loop until that is over. */
void sessions_settle(struct sessions *sessions);
void sessions_done(struct sessions *sessions);

void sessions_count(const struct sessions *sessions, uint64_t ret[STATE_COUNT]);
/* The time without sampling, summed over all sessions, with that of the states they are in now. */
uint64_t sessions_unsampled_ns(const struct sessions *sessions, enum unsampled cause);
