/* SPDX-License-Identifier: MIT */
/* How a session leaves one sampler and joins the next. steps.c does the drains in between. */
#pragma once

#include "session/private.h"

/*
 * Chooses the instant, session->stopped, up to which the sampler's samples are the session's, and
 * holds the drains there.
 */
void barrier_cut(struct session *session);
/* The same once the sampler has stopped, for a session that takes all that it has produced. */
void barrier_cut_stopped(struct session *session);
/* After a drain up to the cut and a check: settles the balance, and lets go of the sampler. */
void barrier_leave(struct session *session);
/* The same, and joins session->next before any other drain. */
void barrier_swap(struct session *session, enum cause cause);
/* Writes the `config` record. The session takes the samples of session->next from @from on. */
void barrier_join(struct session *session, enum cause cause, uint64_t from);
