// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Keeping perf off the counters.
 *
 * Up to perfmon version 5, a reservation of the event selects does that for the whole machine, and
 * perf_event_open() fails with EBUSY. From version 6 perf uses other register numbers, which no
 * reservation covers. There each CPU gets a perf event that is pinned and exclusive, and counts
 * nothing: other events still open, but perf does not schedule them on that CPU.
 */
#include "dsd.h"

#include <linux/perf_event.h>
#include <asm/nmi.h>

static unsigned int perf_holders;
static struct perf_event *perf_bts_blocker;

static void perf_release_below(unsigned int count)
{
	while (count--) {
		release_evntsel_nmi(REG_SELECT + count);
		release_perfctr_nmi(REG_COUNTER + count);
	}
}

/* Where counters take full-width writes, only the event selects collide with perf's claim. */
static bool perf_claim(void)
{
	unsigned int i;

	for (i = 0; i < DSD_MAX_GP; i++) {
		if (!reserve_evntsel_nmi(REG_SELECT + i))
			goto undo;
		if (!reserve_perfctr_nmi(REG_COUNTER + i))
			goto undo_select;
	}
	return true;

undo_select:
	release_evntsel_nmi(REG_SELECT + i);
undo:
	perf_release_below(i);
	return false;
}

bool dsd_counters_reserve(void)
{
	lockdep_assert_held(&dsd_lock);
	if (!perf_holders && !perf_claim())
		return false;
	perf_holders++;
	return true;
}

/* A start asks this on all CPUs at once, while it holds the counters: nothing is written then. */
bool dsd_counters_are_available(void)
{
	if (perf_holders)
		return true;
	if (!perf_claim())
		return false;
	perf_release_below(DSD_MAX_GP);
	return true;
}

static void perf_close(struct perf_event **event)
{
	if (*event)
		perf_event_release_kernel(*event);
	*event = NULL;
}

static int perf_open(struct perf_event **ret, struct perf_event_attr *attr, unsigned int cpu)
{
	struct perf_event *event;

	attr->type = PERF_TYPE_HARDWARE;
	attr->size = sizeof(*attr);
	attr->exclude_user = attr->exclude_kernel = true;
	event = perf_event_create_kernel_counter(attr, cpu, NULL, NULL, NULL);
	if (IS_ERR(event))
		return PTR_ERR(event);
	*ret = event;
	return 0;
}

/*
 * intel_bts is a PMU of its own. perf refuses it while an event of the core PMU asks for every
 * branch, which is its older way to BTS. That event never runs.
 */
static bool perf_block_bts(unsigned int cpu)
{
	struct perf_event_attr attr = {
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.sample_period = 1,
		.disabled = true,
	};

	return perf_bts_blocker || perf_open(&perf_bts_blocker, &attr, cpu) != -EBUSY;
}

bool dsd_counters_occupy(unsigned int cpu)
{
	struct perf_event **blocker = &per_cpu_ptr(dsd_cpus, cpu)->perf_blocker;
	struct perf_event_attr attr = {
		.config =
			PERF_COUNT_HW_CPU_CYCLES, /* on fixed counter 1, which the driver leaves */
		.pinned = true,
		.exclusive = true,
	};
	int err;

	lockdep_assert_held(&dsd_lock);
	if (*blocker || (dsd_cpuid(0xa, 0).eax & 0xff) < 6)
		return true;
	/* A kernel that does not know version 6 meets the reservation, or has no driver at all. */
	err = perf_open(blocker, &attr, cpu);
	if (err)
		return err == -EBUSY || err == -ENOENT;
	if (READ_ONCE((*blocker)->state) == PERF_EVENT_STATE_ACTIVE && perf_block_bts(cpu))
		return true;
	perf_close(blocker);
	return false;
}

/* An older pinned event that is enabled later goes first. */
bool dsd_counters_are_lost(const struct dsd_cpu *cpu)
{
	return cpu->perf_blocker && READ_ONCE(cpu->perf_blocker->state) == PERF_EVENT_STATE_ERROR;
}

void dsd_counters_vacate(unsigned int cpu)
{
	perf_close(&per_cpu_ptr(dsd_cpus, cpu)->perf_blocker);
}

void dsd_counters_release(void)
{
	unsigned int cpu;

	lockdep_assert_held(&dsd_lock);
	if (--perf_holders)
		return;
	for_each_possible_cpu(cpu)
		dsd_counters_vacate(cpu);
	perf_close(&perf_bts_blocker);
	perf_release_below(DSD_MAX_GP);
}
