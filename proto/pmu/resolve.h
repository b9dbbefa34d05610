/* SPDX-License-Identifier: MIT */
/* From an event's name and terms to its PMU and config words. Internal to the planner. */
#pragma once

#include "pmu/syntax.h"

enum event_kind {
	KIND_SOFTWARE,
	KIND_BREAKPOINT,
	KIND_CORE,
	KIND_IBS,
	KIND_BTS,
	KIND_OTHER, /* of some other PMU in sysfs */
};

struct resolved {
	enum event_kind kind;
	const struct pmu *pmu; /* NULL for software events and breakpoints */
	uint32_t type;
	uint64_t config[3];
	enum plan_memory memory; /* for a core event: once it is precise */
	bool needs_precise; /* without PEBS it samples nothing of use */
	bool raw;
	bool borrowed; /* encoded with the table of another CPU that has the same core */
	unsigned int rings; /* MOD_USER or MOD_KERNEL, if a vendor's name picked one */
};

/* An event that has its name on every machine. */
struct generic_event {
	const char *name, *alias;
	uint32_t type;
	uint64_t config;
	const char *description;
};

extern const struct generic_event generic_events[]; /* ends with a NULL name */
/* Its terms, if @pmu has it under one of its names. */
const char *generic_in_sysfs(const struct generic_event *event, const struct pmu *pmu);

/*
 * @core is the core PMU to look on, or NULL if the machine has none. -EXDEV, without a message,
 * says that the request names another core PMU.
 */
int request_resolve(const struct request *request, const struct machine *machine,
		    const struct pmu *core, const struct plan_context *context,
		    struct resolved *ret, struct error *err);
/* Why the machine has no core PMU, or no PEBS: a clause. */
const char *machine_why_no_pmu(const struct machine *machine);
const char *machine_why_no_pebs(const struct machine *machine);
#define WHY_BASIC_PEBS "this machine's PEBS records hold only an instruction and a time"

/* Asks libpfm4 for @name in its table @table. Fills config and rings, or says why not. */
int vendor_encode(const char *table, const char *name, struct resolved *ret, const char **ret_why);
