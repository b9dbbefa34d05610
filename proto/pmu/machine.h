/* SPDX-License-Identifier: MIT */
/* What the planner knows of a machine: read once from sysfs and /proc, then plain data. */
#pragma once

#include "base/cpuset.h"

struct core;

struct pmu_entry {
	char *name, *value;
};

/* The files of one sysfs folder, sorted by name. */
struct pmu_list {
	struct pmu_entry *entries;
	size_t n;
};

struct pmu {
	char name[64];
	uint32_t type;
	struct cpuset cpus;
	bool is_core; /* cpu, or one type of core: cpu_core, cpu_atom, cpu_lowpower */
	bool is_uncore; /* counts for a whole package, and cannot sample */
	const struct core *core; /* NULL unless it is an Intel core that we know */
	unsigned int max_precise, branches;
	struct pmu_list formats, events;
};

enum machine_flag {
	/* From the flags in /proc/cpuinfo. */
	MACHINE_HYPERVISOR = 1 << 0,
	MACHINE_BTS = 1 << 1,
	MACHINE_PTI = 1 << 2,
	MACHINE_RTM = 1 << 3,
	MACHINE_LA57 = 1 << 4,
	/* From trying its events; see probe.h. */
	MACHINE_BASIC_PEBS = 1 << 5, /* a record has an instruction and a time, and no more */
	MACHINE_NO_LOAD_LATENCY = 1 << 6,
	MACHINE_NO_IBS = 1 << 7,
	/* What an older kernel lacks. It is tried, since distributions add features to old ones. */
	MACHINE_NO_MAPPING_IDS = 1 << 8, /* build ids in the records of mappings: Linux 5.12 */
	MACHINE_NO_LOST_COUNT = 1 << 9, /* PERF_FORMAT_LOST: 6.0 */
	MACHINE_NO_TASK_IBS = 1 << 10, /* IBS that follows a task: 6.2 */
	MACHINE_NO_INHERITED_COUNTS = 1 << 11, /* PERF_SAMPLE_READ with inherit: 6.12 */
};

struct machine {
	char vendor[16]; /* GenuineIntel, AuthenticAMD, ... */
	char cpu_name[64];
	unsigned int family, model, stepping;
	struct cpuset present, online;
	int paranoid; /* kernel.perf_event_paranoid */
	uint64_t max_sample_rate;
	struct pmu *pmus;
	size_t n_pmus;
	unsigned int flags;
	bool watchdog; /* the NMI watchdog holds a counter */
	bool direct; /* from machine_new_intel() */
};

/* Reads ROOT/sys and ROOT/proc; @root is "" for this machine. Takes well under a millisecond a PMU.
 */
int machine_new(struct machine **ret, const char *root, struct error *err);
/*
 * A machine for code that programs the counters itself, from the CPU's model alone. @atoms, which
 * may be NULL, are the E-cores among @cpus of a hybrid part. In its plans a PEBS or counting event
 * has PERF_TYPE_RAW, with the event select in attr.config (no ring, interrupt or enable bits) and
 * the latency threshold in attr.config1; `cycles` and `instructions` too. BTS is OUTPUT_BTS_AUX.
 */
struct machine *machine_new_intel(unsigned int family, unsigned int model,
				  const struct cpuset *cpus, const struct cpuset *atoms);
struct machine *machine_free(struct machine *machine);
DEFINE_CLEANUP(struct machine, machine_free)

static inline bool machine_is_intel(const struct machine *machine)
{
	return streq(machine->vendor, "GenuineIntel");
}

/* These ignore case, and give NULL if there is none. */
const struct pmu *machine_find_pmu(const struct machine *machine, const char *name);
const char *pmu_list_find(const struct pmu_list *list, const char *name);
/* Whether @cpu is an E-core or an Atom. */
bool machine_cpu_is_atom(const struct machine *machine, unsigned int cpu);
/* The core PMU after @previous, or the first; NULL after the last. */
const struct pmu *machine_next_core(const struct machine *machine, const struct pmu *previous);
