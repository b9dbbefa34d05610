/* SPDX-License-Identifier: MIT */
/* What sysfs does not say about Intel's cores. Event codes are umask << 8 | event. */
#pragma once

#include "pmu/plan.h"

#define CODE_MASK 0xffffU
#define CODE_LOADS_AUX 0x8203U

/* In order of age, the P-cores first. */
enum core_kind {
	CORE_NEHALEM,
	CORE_SANDY_BRIDGE,
	CORE_IVY_BRIDGE,
	CORE_HASWELL,
	CORE_BROADWELL,
	CORE_SKYLAKE,
	CORE_ICE_LAKE,
	CORE_GOLDEN_COVE,
	CORE_REDWOOD_COVE,
	CORE_LION_COVE, /* and Cougar Cove */
	CORE_PANTHER_COVE, /* and Coyote Cove */
	CORE_GOLDMONT, /* up to Tremont */
	CORE_GRACEMONT,
	CORE_CRESTMONT, /* and Skymont, Darkmont and Arctic Wolf */
	CORE_KIND_COUNT,
};

struct core {
	enum core_kind kind;
	const char *name;
	uint32_t loads, stores; /* mem-loads and mem-stores; 0 if the core has none */
	uint32_t cycles, instructions; /* the forms that PEBS takes */
	unsigned int max_precise;
	unsigned int format; /* of its PEBS records: the lowest, where models differ */
};

/* An event that Intel's manuals name. */
struct core_event {
	const char *name;
	uint32_t code;
	uint32_t kinds; /* BIT(kind) of the cores that have it under this name */
	const char *description;
	uint64_t extra; /* config1 */
};

extern const struct core_event core_events[]; /* ends with a NULL name */

/* @atom picks the E-core of a hybrid model. NULL if unknown. */
const struct core *core_find(unsigned int family, unsigned int model, bool atom);
/* libpfm4's name for the core's events, or NULL. */
const char *core_pfm_name(const struct machine *machine, const struct pmu *pmu);
/* Looks in our own table, and sets @ret[0] to the code and @ret[1] to config1. */
bool core_find_event(const struct core *core, const char *name, uint64_t *ret);
/* Which memory fields a PEBS record of this event has. */
enum plan_memory core_memory(const struct pmu *pmu, uint64_t config);
/* Whether load latency has a right data source only beside mem-loads-aux. */
bool core_needs_companion(const struct pmu *pmu);
