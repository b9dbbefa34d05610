// SPDX-License-Identifier: MIT
/*
 * planted scan|threads: structs on the heap whose members are in a bad order. The tests give the
 * members, as ITEM and STATS, so that they can apply the order that is proposed.
 */
#define _GNU_SOURCE 1
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "../overlap.h"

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

volatile double sink;

__attribute__((noinline)) double scan(const struct item *items, long n)
{
	double sum = 0;

	for (const struct item *item = items; item < items + n; item++)
		sum += item->price * item->quantity + item->id + item->urgent;
	return sum;
}

void *receive(void *argument)
{
	volatile struct stats *stats = argument;

	OVERLAP(i, ROUNDS)
		stats->rx += i;
	return NULL;
}

void *transmit(void *argument)
{
	volatile struct stats *stats = argument;

	OVERLAP(i, ROUNDS)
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
