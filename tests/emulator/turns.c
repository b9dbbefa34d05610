// SPDX-License-Identifier: MIT
/*
 * QEMU's CPUs take turns of milliseconds, in which a line that two of them fight over would move
 * only once. So a CPU ends its turn early:
 *
 * - when it sends an interrupt, so that a thread that it wakes starts at once;
 * - after BUSY_TURN instructions, if it has just done that or the CPU before it ran as many, and
 *   else after LONGEST_TURN, since QEMU's timer is late on a busy host;
 * - when it takes a line from another. It first runs a share of the turn before, so that one that
 *   only reads what another wrote is not starved. Two that keep fighting soon alternate quickly,
 *   and the others then pass most of their turns, which are far longer.
 */
#include "pmu.h"

/* In instructions. The shortest varies, so that it cannot fall into step with a sampling period. */
#define LONGEST_TURN 200000
#define BUSY_TURN 20000
#define SHORTEST_TURN 8
#define SHORTEST_TURN_SPREAD 16
#define SHARE_OF_LAST 16

#define BUSY_TURNS_AFTER_INTERRUPT 4
#define TURNS_TO_PASS 500

static struct cpu *current;
static uint64_t began, earliest_end;
static uint64_t last_turn;
static unsigned int busy_turns[MAX_CPUS], passed[MAX_CPUS], fights_seen[MAX_CPUS], fights;
static uint32_t fighters;
static bool fought; /* in this turn */

static void plan(struct cpu *cpu, uint64_t last)
{
	bool busy = busy_turns[cpu->id] || last >= BUSY_TURN;

	earliest_end = cpu->instructions + last / SHARE_OF_LAST + SHORTEST_TURN +
		       random_below(SHORTEST_TURN_SPREAD);
	cpu->turn_end = cpu->instructions + (busy ? BUSY_TURN : LONGEST_TURN);
}

void turn_begin(struct cpu *cpu)
{
	if (cpu == current)
		return;
	if (current && (!fighters || fighters & BIT(current->id))) {
		last_turn = current->instructions - began;
		fighters = fought ? fighters : 0;
	}
	/* It passes only while the fight goes on: the fighters may have halted. */
	if (fighters && !(fighters & BIT(cpu->id)) && fights != fights_seen[cpu->id] &&
	    ++passed[cpu->id] % TURNS_TO_PASS) {
		fights_seen[cpu->id] = fights;
		machine.end_turn(cpu->id);
		return;
	}
	plan(cpu, last_turn);
	current = cpu;
	began = cpu->instructions;
	fought = false;
}

void turn_contend(struct cpu *cpu, uint32_t others)
{
	fighters = others | BIT(cpu->id);
	fought = true;
	fights++;
	if (earliest_end < cpu->turn_end)
		cpu->turn_end = earliest_end;
}

/* If no other CPU has work, this one goes on. */
void turn_end(struct cpu *cpu, bool sent_interrupt)
{
	if (sent_interrupt)
		busy_turns[cpu->id] = BUSY_TURNS_AFTER_INTERRUPT;
	else if (busy_turns[cpu->id])
		busy_turns[cpu->id]--;
	plan(cpu, 0);
	machine.end_turn(cpu->id);
}
