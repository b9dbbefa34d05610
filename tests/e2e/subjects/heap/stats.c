// SPDX-License-Identifier: MIT
/* Two threads count in one object on the heap, for long enough to be seen at the default period. */
#define _GNU_SOURCE 1
#include <pthread.h>
#include <stdlib.h>

#include "../overlap.h"

#define ROUNDS 600000

struct stats {
	volatile long rx, tx;
};

/* An emulated CPU lets the other run at a pause. */
static long work(long i)
{
	if (i % 3 == 0)
		__builtin_ia32_pause();
	return i;
}

static void *transmit(void *argument)
{
	struct stats *stats = argument;

	OVERLAP(i, ROUNDS)
		stats->tx += work(i);
	return NULL;
}

int main(void)
{
	struct stats *stats = calloc(1, sizeof(*stats));
	pthread_t thread;

	pthread_create(&thread, NULL, transmit, stats);
	OVERLAP(i, ROUNDS)
		stats->rx += work(i);
	return pthread_join(thread, NULL);
}
