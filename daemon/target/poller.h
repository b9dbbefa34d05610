/* SPDX-License-Identifier: MIT */
/* What all targets share: the loop, and what is known of the machine and of the daemon's rights. */
#pragma once

#include "base/list.h"
#include "pmu/machine.h"
#include "target/numa.h"
#include "core/stats.h"

struct poller {
	struct event_base *base;
	struct stats *stats;
	struct list targets;
	struct target *wide; /* the one target of all CPU-wide sessions, while there are any */
	struct machine *machine; /* as of the last poller_survey() */
	uint64_t surveyed; /* when that was */
	struct numa numa;
	uint64_t work_began;
	bool may_monitor; /* CAP_PERFMON or CAP_SYS_ADMIN */
	bool may_lock; /* CAP_IPC_LOCK */
};

void poller_done(struct poller *poller);
/* Reads the machine anew. Call it only between requests: the old one is freed. */
int poller_survey(struct poller *poller, struct error *err);
/* The same, unless the last is younger than a target's tick, by which hotplug is noticed anyway. */
int poller_refresh(struct poller *poller, struct error *err);
/* Drains every target that is due. Long work calls it, so that no ring waits for a request. */
void poller_yield(struct poller *poller);
/* A request begins. A short one is answered without waiting for a drain, unless one is overdue. */
void poller_begin_work(struct poller *poller);

/* Whether the kernel refuses this daemon samples of kernel mode. */
static inline bool poller_user_only(const struct poller *poller)
{
	return !poller->may_monitor && poller->machine->paranoid > 1;
}
