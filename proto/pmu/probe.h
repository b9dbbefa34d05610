/* SPDX-License-Identifier: MIT */
/* What sysfs gets wrong about a machine, and only opening its events shows. */
#pragma once

#include <sys/types.h>

#include "pmu/plan.h"

/* The findings, which hold until the next boot. Zeroed is ready. */
struct machine_probe {
	bool done, kernel_done;
	unsigned int flags; /* enum machine_flag */
};

/*
 * Reads this machine, and corrects it by what its kernel accepts and its memory events really give.
 * The first call samples the calling thread for about a millisecond; later calls take the findings
 * from @probe.
 */
int machine_new_probed(struct machine **ret, struct machine_probe *probe, struct error *err);

/* A descriptor, or -errno. */
int perf_event_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group,
		    unsigned long flags);
