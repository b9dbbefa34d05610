/* SPDX-License-Identifier: MIT */
/* How a session leaves one sampler and joins the next. steps.c does the drains in between. */
#pragma once

#include "session/private.h"

/*
 * Chooses the instant, session->stopped, up to which the sampler's samples are the session's, and
 * holds the drains there. With @whole, it also gets all that a stopped sampler has from later.
 */
void barrier_cut(struct session *session, bool whole);
/* Once the target is drained up to the cut: settles the balance, and lets go of the sampler. */
void barrier_leave(struct session *session);
/* The same, and joins session->next before any other drain. */
void barrier_swap(struct session *session, enum cause cause);
/* Writes the `config` record. The session takes the samples of session->next from @from on. */
void barrier_join(struct session *session, enum cause cause, uint64_t from);
