/* SPDX-License-Identifier: MIT */
/* Getting a sampler for a session: from which source, if it is allowed, and if one can be shared.
 */
#pragma once

#include "session/private.h"

/* It could succeed only if the session's own sampler were closed first. */
#define ACQUIRE_NEEDS_ROOM (-EALREADY)
/* The cgroup does not exist, or was removed while the events were being opened. */
#define ACQUIRE_NO_CGROUP (-EIDRM)

/* One attempt. Set the first four members, and zero the rest. */
struct acquire {
	const struct spec *spec;
	uint64_t period; /* by --max-rate, or 0 */
	bool preview; /* only refuse what could never be granted; this needs no target */
	bool may_wait; /* a preview passes without the cgroup */
	size_t source; /* in sources[] */
	bool contends; /* the old and the new sampler both need counters */
	struct error passed_over; /* why an earlier source is not used */
	uint64_t descriptors, thread_descriptors; /* as a preview has found them */
};

/* Makes session->next a running input: a new one, one that others use, or the session's own. */
int acquire_step(struct acquire *acquire, struct session *session, struct error *err);
/* After a preview: fails if the target's threads would take too many descriptors. */
int acquire_check_threads(const struct acquire *acquire, const struct session *session,
			  struct error *err);
/* Fails if @sampler is in error, and says who holds the counters. */
int acquire_check(const struct sampler *sampler, const struct session *session, struct error *err);
