/* SPDX-License-Identifier: MIT */
/*
 * A meter's weighted counts by systemd unit and container. Each sample counts for exactly one.
 *
 * No count ever moves from one unit to another, since Prometheus would take that for new events. So
 * what an expired unit had counted is kept apart, and not in `other`.
 */
#pragma once

#include "base/list.h"
#include "record/record.h"

#define METER_EVENTS 16
#define LATENCY_BUCKETS 12
#define METER_UNITS_MAX 256 /* with names of their own */
#define METER_CGROUPS_MAX 4096 /* in the cache */
#define METER_UNIT_LINGER (300 * NS_PER_S) /* after its last sample, for scrapes to see that */

struct meter_unit {
	struct list in_units;
	char *unit, *container; /* labels; the second may be NULL */
	char *cgroup; /* it does not expire while this exists; if NULL, never */
	uint64_t alive; /* when it was last known to be */
	bool sampled; /* since then */

	uint32_t has_events; /* a bit for each of the meter's events */
	bool has_accesses, has_latency;
	uint64_t events[METER_EVENTS];
	uint64_t accesses, remote, hitm;
	uint64_t latencies[LATENCY_BUCKETS + 1], cycles;
};

enum shared_unit {
	UNIT_USERS, /* all of user.slice */
	UNIT_NONE, /* in no unit and no container, as kernel threads are */
	UNIT_UNKNOWN, /* the sample has no cgroup */
	UNIT_OTHER, /* past METER_UNITS_MAX */
	UNIT_SHARED_COUNT,
};

/* Zeroed is empty, once the list is set up. */
struct meter_units {
	struct list all;
	size_t n_named;
	struct meter_unit *shared[UNIT_SHARED_COUNT];
	uint64_t expired[METER_EVENTS];
	uint64_t swept; /* when */
	/* A cache, from the address of a path to its unit. It holds a reference to each path. */
	struct table by_cgroup;
};

void meter_units_done(struct meter_units *units);
/* The unit that @sample counts for. With @replayed, its cgroup is not one of this machine. */
struct meter_unit *meter_units_find(struct meter_units *units, const struct sample *sample,
				    bool replayed);
/* Drops those whose cgroup is gone, and whose last sample is older than METER_UNIT_LINGER. */
void meter_units_expire(struct meter_units *units, uint64_t now);
