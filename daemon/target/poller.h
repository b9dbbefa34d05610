/* SPDX-License-Identifier: MIT */
/* Opens targets, and drains each from the event loop. */
#pragma once

#include "pmu/probe.h"
#include "target/cgroup_log.h"
#include "target/target.h"

struct poller {
	struct host host;
	struct machine_probe probe;
	uint64_t surveyed; /* when host.machine was read */
	struct numa numa;
	struct cgroup_log cgroups;
	const uint64_t *table_limit; /* see struct table_quota */
	struct target *wide; /* the one target of all CPU-wide sessions, while there are any */
};

void poller_done(struct poller *poller);
/* Reads the machine anew, and frees the old one. */
int poller_survey(struct poller *poller, struct error *err);
/* The same, unless that was done within the last tick, which is how often hotplug is looked for. */
int poller_refresh(struct poller *poller, struct error *err);

/* What a target of TARGET_TASKS begins with. */
struct target_start {
	const pid_t *pids; /* must last until it is open */
	size_t n_pids;
	bool on_exec;
	const struct peer *owner; /* NULL if it may see any process */
	struct job_queue *jobs; /* of its user */
	bool prompt; /* learn of each new task at once, and not at the next drain */
};

/* A new reference to a target, which may not be open yet. */
struct target *poller_get(struct poller *poller, enum target_kind kind,
			  const struct target_start *start);
/* Finds the threads of the processes that it begins with. */
int poller_list_step(struct target *target, struct error *err);
/* After that, opens its tracker, which may cost @allowance, and reads its tasks from /proc. */
int poller_open_step(struct target *target, struct cost allowance, struct error *err);
/* Drops a reference. The last puts its tracker on @closing; see input_release(). */
struct target *poller_release(struct target *target, struct list *closing);
/* Whether a target of TARGET_TASKS has no task left. */
bool poller_is_deserted(const struct target *target);
