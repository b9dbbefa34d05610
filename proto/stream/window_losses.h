/* SPDX-License-Identifier: MIT */
/*
 * A loss lasts from its CPU's sample before it to its time, or if it has none to that CPU's next
 * sample. So one that is told outside a window may reach into it. How many of its samples lie there
 * is unknown, so the window gets a loss without a count.
 */
#pragma once

#include "base/cpuset.h"
#include "stream/wall_clock.h"

enum window_side {
	WINDOW_BEFORE,
	WINDOW_WITHIN,
	WINDOW_AFTER,
};

static inline enum window_side window_side(struct window window, uint64_t clock_time)
{
	return clock_time < window.since   ? WINDOW_BEFORE
	       : clock_time < window.until ? WINDOW_WITHIN
					   : WINDOW_AFTER;
}

/* Zeroed is the start of a stream. The last member of a set stands for "any CPU". */
struct window_losses {
	struct cpuset open; /* CPUs with a loss before the window, and no sample since */
	unsigned int n_open;
	struct cpuset past; /* CPUs that have had a sample after the window */
	bool lacks_cpus; /* samples do not say their CPU */
	bool reached; /* a loss reaches into the window */
	enum stage stage; /* of the last loss that may do so */
};

/* Takes every sample. */
void window_losses_sample(struct window_losses *losses, const struct sample *sample,
			  enum window_side side);
/* Takes a loss that is told outside the window. */
void window_losses_drop(struct window_losses *losses, const struct lost_record *lost,
			enum window_side side);
/* At the end of the stream. Returns whether @ret, of generation @gen, is to be added to it. */
bool window_losses_end(const struct window_losses *losses, uint64_t gen, struct record *ret);
