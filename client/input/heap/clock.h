/* SPDX-License-Identifier: MIT */
/*
 * The log's clock. It is the TSC, which costs a program half as much as clock_gettime(), unless the
 * kernel does not trust the TSC. Samples have CLOCK_MONOTONIC, whose rate NTP changes, so the two
 * are compared again and again.
 */
#pragma once

#include "base/util.h"

#define CLOCK_READINGS 1024

struct log_clock {
	bool use_tsc;
	size_t n;
	struct clock_reading {
		uint64_t ns, ticks;
	} readings[CLOCK_READINGS];
};

void log_clock_init(struct log_clock *clock);
struct clock_reading log_clock_read(struct log_clock *clock);
/* What the clock read at @ns. It is exact to some tens of nanoseconds between readings. */
uint64_t log_clock_at(const struct log_clock *clock, uint64_t ns);
