// SPDX-License-Identifier: MIT
/*
 * planted scan|threads: structs on the heap whose members are in a bad order. The tests give the
 * members, as ITEM and STATS, so that they can apply the order that is proposed.
 */
#define _GNU_SOURCE 1
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define ITEMS 1024
#define SCANS 16
#define ROUNDS (3L * 60000)

#ifndef ITEM
#define ITEM double id, price, quantity, urgent;
#define STATS long rx, tx;
#endif

struct item {
	ITEM
};

struct stats {
	STATS
};

static _Atomic int n_ready, n_done;
volatile double sink;

__attribute__((noinline)) double scan(const struct item *items, long n)
{
	double sum = 0;

	for (const struct item *item = items; item < items + n; item++)
		sum += item->price * item->quantity + item->id + item->urgent;
	return sum;
}

static void begin_on(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	sched_setaffinity(0, sizeof(set), &set);
	/* A thread that slept here might wake when the other is done. */
	for (n_ready++; n_ready < 2;)
		sched_yield();
}

/* Each thread goes on until both have done their rounds, so that they run together. */
static int goes_on(long round)
{
	if (round == ROUNDS)
		n_done++;
	return round < ROUNDS || round % 1024 || n_done < 2;
}

void *receive(void *argument)
{
	volatile struct stats *stats = argument;

	begin_on(0);
	for (long i = 0; goes_on(i); i++)
		stats->rx += i;
	return NULL;
}

void *transmit(void *argument)
{
	volatile struct stats *stats = argument;

	begin_on(1);
	for (long i = 0; goes_on(i); i++)
		stats->tx += i;
	return NULL;
}

int main(int argc, char **argv)
{
	struct item *items = aligned_alloc(64, ITEMS * sizeof(*items));
	struct stats *stats = aligned_alloc(64, 64 * sizeof(*stats));
	pthread_t thread;

	if (argc > 1 && !strcmp(argv[1], "scan")) {
		memset(items, 1, ITEMS * sizeof(*items));
		for (int i = 0; i < SCANS; i++)
			sink = scan(items, ITEMS - (long)(sink == 1));
		return 0;
	}
	pthread_create(&thread, NULL, transmit, stats);
	receive(stats);
	return pthread_join(thread, NULL);
}
