/* SPDX-License-Identifier: MIT */
/* Getting a sampler for a session: which source, whether it is allowed, and whether one can be
 * shared.
 */
#pragma once

#include "session/session.h"

/* acquire() could succeed only if the session's own sampler were closed first. */
#define ACQUIRE_NEEDS_ROOM (-EALREADY)

/* Refuses what could never be granted, and opens nothing. The session need not have a target. */
int acquire_preview(struct session *session, const struct spec *spec, struct error *err);
/*
 * A running sampler for @spec, with its barrier drafted: a new one, or one that others use. It may
 * be the session's own.
 */
int acquire(struct sampler **ret, struct session *session, const struct spec *spec,
	    struct error *err);
/* Fails if @sampler is in error, and says who holds the counters. */
int acquire_check(const struct sampler *sampler, const struct session *session, struct error *err);
/* acquire(), barrier_prepare() and acquire_check() in one. */
int acquire_working(struct sampler **ret, struct session *session, const struct spec *spec,
		    struct error *err);
