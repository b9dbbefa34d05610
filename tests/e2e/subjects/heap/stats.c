// SPDX-License-Identifier: MIT
/* Two threads count in one object on the heap, for long enough to be seen at the default period. */
#define _GNU_SOURCE 1
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#define ROUNDS 600000

struct stats {
	volatile long rx, tx;
};

static _Atomic int started;

/* An emulated CPU lets the other run at a pause. */
static long work(long i)
{
	if (i % 3 == 0)
		__builtin_ia32_pause();
	return i;
}

static void *count(struct stats *stats, int cpu)
{
	cpu_set_t set = { { 1UL << cpu } };

	sched_setaffinity(0, sizeof(set), &set);
	/* A thread that sleeps may not wake before the other has finished. */
	for (started++; started < 2;)
		;
	for (long i = 0; i < ROUNDS && cpu; i++)
		stats->tx += work(i);
	for (long i = 0; i < ROUNDS && !cpu; i++)
		stats->rx += work(i);
	return NULL;
}

static void *transmit(void *argument)
{
	struct stats *stats = argument;

	return count(stats, 1);
}

int main(void)
{
	struct stats *stats = calloc(1, sizeof(*stats));
	pthread_t thread;

	pthread_create(&thread, NULL, transmit, stats);
	count(stats, 0);
	return pthread_join(thread, NULL);
}
