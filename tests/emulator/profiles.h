/* SPDX-License-Identifier: MIT */
/* The emulated CPUs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* One bit each, so that a row of the event table can name several. */
enum design {
	CORE2 = 1 << 0,
	NEHALEM = 1 << 1,
	HASWELL = 1 << 2,
	SKYLAKE = 1 << 3,
	ICE_LAKE = 1 << 4,
	GOLDEN_COVE = 1 << 5,
	REDWOOD_COVE = 1 << 6,
	LION_COVE = 1 << 7,
	GRACEMONT = 1 << 8,
	CRESTMONT = 1 << 9,
	SKYMONT = 1 << 10,
	DARKMONT = 1 << 11,
	ZEN4 = 1 << 12,

	COVES = GOLDEN_COVE | REDWOOD_COVE | LION_COVE,
	E_CORES = GRACEMONT | CRESTMONT | SKYMONT | DARKMONT,
	P_CORES = HASWELL | SKYLAKE | ICE_LAKE | COVES,
	INTEL = CORE2 | NEHALEM | P_CORES | E_CORES,
	FROM_ICE_LAKE = ICE_LAKE | COVES | E_CORES,
};

/* Where an access found its line. */
enum level {
	LEVEL_L1,
	LEVEL_L2,
	LEVEL_L3,
	LEVEL_SHARED,
	LEVEL_HITM,
	LEVEL_RAM,
	LEVELS
};

/* The values of PERF_CAPABILITIES, but for LBR_AMD. */
enum lbr_format {
	LBR_PLAIN = 1,
	LBR_FLAGS = 3,
	LBR_TSX_FLAGS = 4,
	LBR_INFO = 5,
	LBR_ARCHITECTURAL = 0x3f,
	LBR_AMD,
};

enum {
	FORMAT_ARCHITECTURAL = 15
};

struct core {
	enum design design;
	uint8_t general, fixed; /* counters */
	uint8_t native_id; /* in CPUID leaf 0x1a */
	uint8_t lbr_format, lbr_depth;
	uint8_t sources[LEVELS]; /* the code of each level in a record */
	uint8_t walk_bit, locked_bit; /* beside that code */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order of the table */
struct profile {
	const char *name, *title;
	uint8_t model, version, format;
	const struct core *cores[3]; /* CPUs get these in turn */
	bool guest; /* what KVM passes on: basic PEBS records, and no BTS, LBR or extra MSR */
};

const struct profile *profile_find(const char *name);
unsigned int profile_core_types(const struct profile *profile);
