/* SPDX-License-Identifier: MIT */
/* A session's states, what it holds of the quotas, and its end. */
#pragma once

#include "session/private.h"

/* Says in the stream that the old state was over at @time, and that the new one has begun. */
void session_enter(struct session *session, enum session_state state, const char *reason,
		   uint64_t time);
/* The record with which its state began. False for a state in which it samples, or has ended. */
bool session_state_record(const struct session *session, struct state_record *ret);
/* For how long its present state has kept it from sampling, if that counts as @cause. */
uint64_t session_idle_ns(const struct session *session, enum unsampled cause);
/* Refuses a session that has ended or never began, with the reason. */
int session_check_live(const struct session *session, struct error *err);

/* What its next sampler may cost. */
struct cost session_allowance(const struct session *session);

/* Ends its streams. It keeps its status and history. It must have let go of its target. */
void session_end(struct session *session, const char *reason, const char *message);
void session_free(struct session *session);

PRINTF(4, 5)
void session_log(const struct session *session, int priority, const char *action,
		 const char *format, ...);
