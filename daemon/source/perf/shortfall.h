/* SPDX-License-Identifier: MIT */
/* For how long an event was enabled and had no counter. */
#pragma once

#include "base/util.h"

/* Of one event, on all types of core. Zeroed is ready. */
struct shortfall {
	/* Of the present round of readings. */
	int32_t tid;
	uint64_t enabled, running; /* of that thread */
	uint64_t missed; /* on the worst CPU, or summed over the threads */
	uint64_t ran;

	uint64_t ran_before, missed_before; /* as of the last round that found it had run */
};

void shortfall_begin(struct shortfall *shortfall);
/* The counters of one thread must come in a row. @tid is -1 for a counter on a CPU. */
void shortfall_add(struct shortfall *shortfall, int32_t tid, uint64_t enabled, uint64_t running);
/*
 * Ends a round, and returns the time to report. Sets @starved if the event has not run for longer
 * than taking turns explains. With @last, no further round can tell.
 */
uint64_t shortfall_end(struct shortfall *shortfall, bool last, bool *starved);
