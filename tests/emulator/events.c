// SPDX-License-Identifier: MIT
/* The event codes that count something, and the counters on which PEBS can sample them. */
#include "pmu.h"

#define ANY UINT64_MAX
#define BEFORE_ICE_LAKE (CORE2 | NEHALEM | HASWELL | SKYLAKE)
#define L2_MISS (EVENT_LOAD_L3 | EVENT_LOAD_RAM)
#define L1_MISS (EVENT_LOAD_L2 | L2_MISS)

/* The first row that fits counts. */
/* clang-format off */
static const struct event_row rows[] = {
	{ 0x003c, BEFORE_ICE_LAKE,   EVENT_CYCLE },
	{ 0x003c, INTEL,             EVENT_CYCLE,       ANY },
	{ 0x013c, INTEL,             EVENT_CYCLE,       ANY },
	{ 0x0300, INTEL,             EVENT_CYCLE,       ANY }, /* fixed counter 2 */
	{ 0x0400, INTEL,             EVENT_CYCLE,       ANY }, /* fixed counter 3 */
	{ 0x0100, INTEL,             EVENT_INSTRUCTION, BIT(FIXED) },
	{ 0x00c0, GOLDEN_COVE | REDWOOD_COVE, EVENT_INSTRUCTION, 0xfe },
	{ 0x00c0, INTEL,             EVENT_INSTRUCTION, ANY },
	{ 0x01c0, HASWELL | SKYLAKE, EVENT_INSTRUCTION, 0x2 },
	{ 0x01c0, INTEL,             EVENT_INSTRUCTION, ANY },
	{ 0x01c2, INTEL,             EVENT_INSTRUCTION, ANY },
	{ 0x02c2, INTEL,             EVENT_INSTRUCTION, ANY },

	{ 0x00c4, HASWELL | SKYLAKE, EVENT_BRANCH },
	{ 0x00c5, HASWELL | SKYLAKE, EVENT_MISPREDICT },
	{ 0x00c4, INTEL,             EVENT_BRANCH,      ANY },
	{ 0x00c5, INTEL,             EVENT_MISPREDICT,  ANY },
	{ 0x04c4, BEFORE_ICE_LAKE,   EVENT_BRANCH,      ANY },
	{ 0x04c5, BEFORE_ICE_LAKE,   EVENT_MISPREDICT,  ANY },
	{ 0x02c4, P_CORES,           EVENT_CALL,        ANY },
	{ 0x08c4, P_CORES,           EVENT_RETURN,      ANY },
	{ 0x20c4, P_CORES,           EVENT_TAKEN,       ANY },

	{ 0x010b, NEHALEM,           EVENT_LOAD,        ANY },
	{ 0x020b, NEHALEM,           EVENT_STORE,       ANY },
	{ 0x10cb, NEHALEM,           EVENT_LOAD_RAM,    ANY },
	{ 0x100b, NEHALEM,           EVENT_SLOW_LOAD,   ANY,   FIELDS_ALL },

	{ 0x01cd, LION_COVE,         EVENT_SLOW_LOAD,   0x3fc, FIELDS_ALL },
	{ 0x01cd, COVES,             EVENT_SLOW_LOAD,   0xfe,  FIELDS_ALL },
	{ 0x01cd, P_CORES,           EVENT_SLOW_LOAD,   0xff,  FIELDS_ALL },
	{ 0x02cd, LION_COVE,         EVENT_STORE,       0x3,   FIELDS_ALL },
	{ 0x02cd, COVES,             EVENT_STORE,       0x1,   FIELDS_ALL },
	{ 0x81d0, P_CORES,           EVENT_LOAD,        0xf,   FIELDS_ADDRESS },
	{ 0x82d0, P_CORES,           EVENT_STORE,       0xf,   FIELDS_STORE_STATUS },
	{ 0x11d0, P_CORES,           EVENT_LOAD_WALK,   0xf,   FIELDS_ADDRESS },
	{ 0x12d0, P_CORES,           EVENT_STORE_WALK,  0xf,   FIELDS_STORE_STATUS },
	{ 0x21d0, P_CORES,           EVENT_LOCKED,      0xf,   FIELDS_ADDRESS },
	{ 0x01d1, P_CORES,           EVENT_LOAD_L1,     0xf,   FIELDS_ADDRESS },
	{ 0x02d1, P_CORES,           EVENT_LOAD_L2,     0xf,   FIELDS_ADDRESS },
	{ 0x04d1, P_CORES,           EVENT_LOAD_L3,     0xf,   FIELDS_ADDRESS },
	{ 0x08d1, P_CORES,           L1_MISS,           0xf,   FIELDS_ADDRESS },
	{ 0x10d1, P_CORES,           L2_MISS,           0xf,   FIELDS_ADDRESS },
	{ 0x20d1, P_CORES,           EVENT_LOAD_RAM,    0xf,   FIELDS_ADDRESS },
	{ 0x04d2, P_CORES,           EVENT_LOAD_HITM,   0xf,   FIELDS_ADDRESS },

	{ 0x05d0, DARKMONT,          EVENT_SLOW_LOAD,   0xff,  FIELDS_ALL },
	{ 0x05d0, E_CORES,           EVENT_SLOW_LOAD,   0x3,   FIELDS_ALL },
	{ 0x06d0, E_CORES,           EVENT_STORE,       0xff,  FIELDS_ALL },
	{ 0x81d0, E_CORES,           EVENT_LOAD,        ANY,   FIELDS_ADDRESS },
	{ 0x82d0, E_CORES,           EVENT_STORE,       ANY,   FIELDS_STORE_STATUS },
	{ 0x80d1, GRACEMONT,         EVENT_LOAD_RAM,    ANY,   FIELDS_ADDRESS },
	{ 0x80d1, E_CORES,           L2_MISS,           ANY,   FIELDS_ADDRESS },

	{ 0x4f2e, INTEL,             EVENT_L3_ACCESS },
	{ 0x412e, INTEL,             EVENT_L3_MISS },

	{ 0x0076, ZEN4,              EVENT_CYCLE },
	{ 0x00c0, ZEN4,              EVENT_INSTRUCTION },
	{ 0x00c1, ZEN4,              EVENT_INSTRUCTION },
	{ 0x00c2, ZEN4,              EVENT_BRANCH },
	{ 0x00c3, ZEN4,              EVENT_MISPREDICT },
	{ 0x00c4, ZEN4,              EVENT_TAKEN },
	{ 0x0129, ZEN4,              EVENT_LOAD },
	{ 0x0229, ZEN4,              EVENT_STORE },
};
/* clang-format on */

const struct event_row *event_find(const struct cpu *cpu, uint64_t select)
{
	/* "Cycles in which fewer than 16 instructions retire": how old cores sample cycles. */
	static const struct event_row all_cycles = { .events = EVENT_CYCLE, .pebs_counters = ANY };
	static const struct event_row unknown = { .pebs_counters = ANY };

	if (select & SELECT_INVERT && (select >> 24 & 0xff) >= 16)
		return &all_cycles;
	if (cpu_is(cpu, ZEN4) && select >> 32 & 0xf)
		return &unknown;
	for (size_t i = 0; i < LENGTH(rows); i++)
		if (rows[i].config == (uint16_t)select && cpu_is(cpu, rows[i].designs))
			return &rows[i];
	return &unknown;
}

uint32_t events_of_access(const struct cpu *cpu, const struct access *access, bool store)
{
	static const uint32_t loads[LEVELS] = {
		[LEVEL_L1] = EVENT_LOAD_L1,
		[LEVEL_L2] = EVENT_LOAD_L2,
		[LEVEL_L3] = EVENT_LOAD_L3,
		[LEVEL_SHARED] = EVENT_LOAD_L3,
		[LEVEL_HITM] = EVENT_LOAD_L3 | EVENT_LOAD_HITM,
		[LEVEL_RAM] = EVENT_LOAD_RAM,
	};
	uint32_t events = (access->level >= LEVEL_L3 ? EVENT_L3_ACCESS : 0) |
			  (access->level == LEVEL_RAM ? EVENT_L3_MISS : 0);

	if (store)
		return events | EVENT_STORE | (access->walk ? EVENT_STORE_WALK : 0);
	if (access->latency > cpu->pmu.latency_threshold &&
	    (settings.tagged <= 1 || random_below(settings.tagged) == 0))
		events |= EVENT_SLOW_LOAD;
	return events | EVENT_LOAD | loads[access->level] | (access->walk ? EVENT_LOAD_WALK : 0);
}
