/* SPDX-License-Identifier: MIT */
/* What the planner knows of a machine: read once from sysfs and /proc, then plain data. */
#pragma once

#include "base/cpuset.h"

struct pmu;

struct machine {
	char vendor[16]; /* GenuineIntel, AuthenticAMD, ... */
	char cpu_name[64];
	unsigned int family, model, stepping;
	struct cpuset present, online;
	int paranoid; /* kernel.perf_event_paranoid */
	uint64_t max_sample_rate;
	struct pmu *pmus;
	size_t n_pmus;
};

/* Reads ROOT/sys and ROOT/proc; @root is "" for this machine. Takes well under a millisecond a PMU.
 */
int machine_new(struct machine **ret, const char *root, struct error *err);
struct machine *machine_free(struct machine *machine);
DEFINE_CLEANUP(struct machine, machine_free)
