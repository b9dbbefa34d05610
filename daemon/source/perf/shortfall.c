/* SPDX-License-Identifier: MIT */
#include "source/perf/shortfall.h"

/* The kernel gives each group its turn for a timer tick, which takes up to 10 ms. */
#define FIRST_TURN (50 * NS_PER_MS)
#define NEXT_TURN (500 * NS_PER_MS)

void shortfall_begin(struct shortfall *shortfall)
{
	*shortfall = (struct shortfall){ .ran_before = shortfall->ran_before,
					 .missed_before = shortfall->missed_before };
}

static void shortfall_end_thread(struct shortfall *shortfall)
{
	if (shortfall->enabled > shortfall->running)
		shortfall->missed += shortfall->enabled - shortfall->running;
	shortfall->enabled = shortfall->running = 0;
}

/* A task's event is enabled wherever the task runs, and running only on its own CPU. */
void shortfall_add(struct shortfall *shortfall, int32_t tid, uint64_t enabled, uint64_t running)
{
	shortfall->ran += running;
	if (tid < 0) {
		shortfall->missed = MAX(shortfall->missed, enabled - running);
		return;
	}
	if (shortfall->tid != tid) {
		shortfall_end_thread(shortfall);
		shortfall->tid = tid;
		shortfall->enabled = enabled;
	}
	shortfall->enabled = MIN(shortfall->enabled, enabled);
	shortfall->running += running;
}

uint64_t shortfall_end(struct shortfall *shortfall, bool last, bool *starved)
{
	shortfall_end_thread(shortfall);
	if (shortfall->ran != shortfall->ran_before) {
		shortfall->ran_before = shortfall->ran;
		shortfall->missed_before = shortfall->missed;
	} else if (shortfall->ran) {
		*starved |= shortfall->missed >= shortfall->missed_before + NEXT_TURN;
	} else if (shortfall->missed >= (last ? 1 : FIRST_TURN)) {
		*starved = true;
	} else {
		return 0; /* until it is known which of the two it is */
	}
	return shortfall->missed;
}
