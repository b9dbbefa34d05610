/* SPDX-License-Identifier: MIT */
/* Other programs that sample through perf events, as the system-wide side-band records show. */
#pragma once

#include "core/loop.h"
#include "pmu/machine.h"
#include "stream/tasks.h"

/* Zeroed is ready. */
struct profilers {
	struct table since; /* by pid: when it first mapped a ring; 1 if that is unknown */
	struct event *hint; /* readable once anyone has opened a PMU's file in sysfs */
	struct event *timer; /* of the drain that is to look for rings */
	uint64_t expected_until; /* a ring may well be mapped before then */
};

void profilers_done(struct profilers *profilers);
/* Learns from a mapping. */
void profilers_take(struct profilers *profilers, const struct map_record *map);
/* The main thread of a profiler that may need the hardware now, or NULL. */
const struct thread *profilers_find(struct profilers *profilers, const struct tasks *tasks);

/* From now on, kicks @timer when a profiler seems about to start. May be called again. */
void profilers_watch(struct profilers *profilers, const struct machine *machine,
		     struct event *timer);
/* The daemon has just read sysfs itself, which is no hint. */
void profilers_drop_hints(struct profilers *profilers);
/* How long the next drain may wait, if a new profiler is to be found in time. */
uint64_t profilers_delay(struct profilers *profilers);
