// SPDX-License-Identifier: MIT
/*
 * The CPUs take turns of milliseconds, in which a line that two of them fight over would move only
 * once. So a CPU that takes a line from another ends its turn early, though not before it has run
 * half as long as the last CPU did. Two that keep fighting soon take turns every few instructions,
 * and one that only reads what another wrote is not starved.
 */
#include "pmu.h"

/* In instructions. The length varies, so that it cannot fall into step with a sampling period. */
#define SHORTEST_TURN 16
#define SHORTEST_TURN_SPREAD 32

static struct cpu *current;
static uint64_t began, earliest_end;

void turn_begin(struct cpu *cpu)
{
	uint64_t last;

	if (cpu == current)
		return;
	last = current ? current->instructions - began : 0;
	current = cpu;
	began = cpu->instructions;
	earliest_end =
		began + last / 2 + SHORTEST_TURN / 2 + random_below(SHORTEST_TURN_SPREAD / 2);
	cpu->contended = false;
}

void turn_shorten(struct cpu *cpu)
{
	if (cpu->instructions >= earliest_end) {
		cpu->contended = false;
		machine.end_turn(cpu->id);
	}
}
