/* SPDX-License-Identifier: MIT */
/* Makes two threads run together, however they are scheduled. */
#pragma once

#include <err.h>
#include <sched.h>

#define OVERLAP_BURST 1000

static inline void move_to(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		err(1, "cannot move to CPU %d", cpu);
}

static inline int overlap_goes_on(long bursts, long rounds)
{
	static struct {
		_Alignas(4096) _Atomic int started;
		_Atomic int finished;
	} threads;

	if (!bursts)
		move_to(threads.started++);
	if (bursts == rounds / OVERLAP_BURST + 1)
		threads.finished++;
	return threads.finished < 2;
}

/* Each thread repeats the statement that follows, on its own CPU, until both have done @rounds. */
#define OVERLAP(i, rounds)                                                  \
	for (long bursts_ = 0; overlap_goes_on(bursts_, rounds); bursts_++) \
		for (int i = 0; i < OVERLAP_BURST; i++)
