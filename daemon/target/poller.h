/* SPDX-License-Identifier: MIT */
/* What all scopes share: the loop, and what is known of the machine and of the daemon's rights. */
#pragma once

#include "base/list.h"
#include "pmu/machine.h"
#include "target/numa.h"
#include "core/stats.h"

struct hub {
	struct event_base *base;
	struct stats *stats;
	struct list scopes;
	struct scope *wide; /* the one scope of all CPU-wide sessions, while there are any */
	struct machine *machine; /* as of the last hub_survey() */
	uint64_t surveyed; /* when that was */
	struct numa numa;
	uint64_t work_began;
	bool may_monitor; /* CAP_PERFMON or CAP_SYS_ADMIN */
	bool may_lock; /* CAP_IPC_LOCK */
};

void hub_done(struct hub *hub);
/* Reads the machine anew. Call it only between requests: the old one is freed. */
int hub_survey(struct hub *hub, struct error *err);
/* The same, unless the last is younger than a scope's tick, by which hotplug is noticed anyway. */
int hub_refresh(struct hub *hub, struct error *err);
/* Drains every scope that is due. Long work calls it, so that no ring waits for a request. */
void hub_breathe(struct hub *hub);
/* A request begins. A short one is answered without waiting for a drain, unless one is overdue. */
void hub_begin_work(struct hub *hub);

/* Whether the kernel refuses this daemon samples of kernel mode. */
static inline bool hub_user_only(const struct hub *hub)
{
	return !hub->may_monitor && hub->machine->paranoid > 1;
}
