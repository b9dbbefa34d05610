/* SPDX-License-Identifier: MIT */
/* Makes two threads in a guest run together, however they are scheduled. */
#pragma once

#include <err.h>
#include <sched.h>
#include <unistd.h>

#define OVERLAP_BURST 1000

static inline void move_to(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		err(1, "cannot move to CPU %d", cpu);
}

/* Otherwise one thread would do most of its rounds alone while dsd has the other's CPU. */
static inline void keep_the_cpu(void)
{
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 99 }) < 0)
		err(1, "cannot take a real-time priority");
}

static inline int overlap_goes_on(long bursts, long rounds)
{
	static struct {
		_Alignas(4096) _Atomic int started;
		_Atomic int moved, finished;
	} threads;

	if (!bursts) {
		move_to(threads.started++);
		for (threads.moved++; threads.moved < 2;)
			usleep(1000);
		keep_the_cpu();
	}
	if (bursts == rounds / OVERLAP_BURST + 1)
		threads.finished++;
	return threads.finished < 2;
}

/* Each thread repeats the statement that follows, on its own CPU, until both have done @rounds. */
#define OVERLAP(i, rounds)                                                  \
	for (long bursts_ = 0; overlap_goes_on(bursts_, rounds); bursts_++) \
		for (int i = 0; i < OVERLAP_BURST; i++)
