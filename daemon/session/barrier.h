/* SPDX-License-Identifier: MIT */
/* How a session moves onto a sampler, off it, and from one to the next. */
#pragma once

#include "session/session.h"

/* Brings @sampler up to the present, so that a session that joins now owes nothing of its past. */
void barrier_prepare(struct sampler *sampler);
/* Makes the `config` record for @sampler ahead of the barrier, where nothing may fail any more. */
int barrier_draft(struct session *session, const struct sampler *sampler, struct error *err);
/* Writes the drafted `config`. The session takes the sampler's samples from @from on. */
void barrier_join(struct session *session, struct sampler *sampler, enum cause cause,
		  uint64_t from);
/* Delivers all that was produced, and lets go of the sampler. */
void barrier_leave(struct session *session);
/* The same up to one instant, which becomes session->stopped. What came later is filtered. */
void barrier_suspend(struct session *session);
/* Delivers all that was produced, and goes on. */
void barrier_flush(struct session *session);
/*
 * Opens a session's events anew, after a CPU came back. If they are shared and do not fit twice,
 * all who share them move together. A session for which that fails is in `error`.
 */
void barrier_renew(struct session *session);
/*
 * Reprograms a running session to @spec, which is not yet its own. After a failure the old
 * configuration runs on, under the steering @before; or, if not even that works, it is in `error`.
 */
int barrier_move(struct session *session, const struct spec *spec, enum cause cause,
		 const struct rate_control *before, struct error *err);
