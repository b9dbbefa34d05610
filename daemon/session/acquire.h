/* SPDX-License-Identifier: MIT */
/* Getting a tap for a session: which source, whether it is allowed, and whether one can be shared.
 */
#pragma once

#include "session/session.h"

/* acquire() could succeed only if the session's own tap were closed first. */
#define ACQUIRE_NEEDS_ROOM (-EALREADY)

/* Refuses what could never be granted, and opens nothing. The session need not have a scope. */
int acquire_preview(struct session *session, const struct spec *spec, struct error *err);
/*
 * A running tap for @spec, with its barrier drafted: a new one, or one that others use. It may be
 * the session's own.
 */
int acquire(struct tap **ret, struct session *session, const struct spec *spec, struct error *err);
/* Fails if @tap is in error, and says who holds the counters. */
int acquire_check(const struct tap *tap, const struct session *session, struct error *err);
/* acquire(), barrier_prepare() and acquire_check() in one. */
int acquire_working(struct tap **ret, struct session *session, const struct spec *spec,
		    struct error *err);
