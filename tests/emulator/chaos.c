// SPDX-License-Identifier: MIT
/* Makes NMIs and records land at random instructions within a range of addresses. */
#include "pmu.h"

#include <string.h>

/* One bit for each address, modulo its size, at which something has landed. */
static uint64_t places[1 << 14];

static bool disturb(struct cpu *cpu)
{
	struct pmu *pmu = &cpu->pmu;
	uint64_t sampling = cpu->sampling & cpu->counting[false];

	switch (random_below(3)) {
	case 0:
		if (!settings.chaos_nmis)
			return false;
		cpu->tally.nmis++;
		interrupt_raise(cpu, LVT_NMI);
		return true;
	case 1:
		if (!pmu->pmi.pending)
			return false;
		pmi_deliver(cpu);
		return true;
	default:
		if (pmu->late_record.size) {
			pebs_land_late_record(cpu);
			return true;
		}
		for_each_counter(i, sampling)
			pmu->counters[i].armed = true;
		return sampling;
	}
}

void chaos_step(struct cpu *cpu, uint64_t ip)
{
	if (ip >= (uint64_t)settings.chaos_begin && ip < (uint64_t)settings.chaos_end &&
	    random_below(settings.chaos) == 0 && disturb(cpu))
		places[ip / 64 % LENGTH(places)] |= BIT(ip % 64);
}

unsigned int chaos_places(void)
{
	unsigned int count = 0;

	for (size_t i = 0; i < LENGTH(places); i++)
		count += __builtin_popcountll(places[i]);
	return count;
}

void chaos_reset(void)
{
	memset(places, 0, sizeof(places));
}
