/* SPDX-License-Identifier: MIT */
/* Who may ask for what, and see what. The kernel checks only the daemon's rights. */
#pragma once

#include "access/peer.h"
#include "pmu/plan.h"
#include "filter/view.h"

/* What the policy needs to know about a session. */
struct ownership {
	struct peer owner;
	bool configured; /* it comes from the config file, and is nobody's own */
	bool wide; /* it samples CPUs, and so everybody's tasks */
	bool root_only;
	uint64_t kernel_start;
};

int policy_check_connect(const struct config *config, const struct peer *peer, struct error *err);
/* What can be judged from the request alone, and what only from its plan. */
int policy_check_spec(const struct config *config, const struct peer *peer, const struct spec *spec,
		      struct error *err);
int policy_check_plan(const struct config *config, const struct peer *peer, const struct plan *plan,
		      struct error *err);
/* Whether the daemon can tell which processes the pids in a request of @peer mean. */
int policy_check_pids(const struct peer *peer, struct error *err);

/* Each user has their own names for sessions, and so has each of their containers. */
bool policy_shares_names(const struct peer *a, const struct peer *b);
bool policy_owns(const struct peer *peer, const struct ownership *session);
bool policy_may_watch(const struct peer *peer, const struct ownership *session);
bool policy_may_change(const struct peer *peer, const struct ownership *session);
/* All that @peer may see of @session. */
struct view policy_view(const struct peer *peer, const struct ownership *session);
/* Refuses a filter on a field that @view withholds. */
int policy_check_where(const struct view *view, const struct where *where, struct error *err);
