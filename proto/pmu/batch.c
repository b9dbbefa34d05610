/* SPDX-License-Identifier: MIT */
/* The kernel's rules for large PEBS, which it applies without a word. */
#include "pmu/core.h"
#include "pmu/planner.h"

/* What a PEBS record holds: all but the segment registers and XMM. */
#define REGS_BATCHED UINT64_C(0xff03ff)
#define BATCH_RATE_MIN 2000 /* samples a second and CPU: 16 between two flushes */

static const char *why_unbatched(const struct planner *planner, const struct plan_event *event)
{
	const struct pmu *pmu = machine_find_pmu(planner->machine, event->pmu);
	/* A core that is newer than our table has adaptive PEBS. */
	unsigned int format = pmu && pmu->core ? pmu->core->format : 4;
	const struct perf_event_attr *attr = &event->attr;

	if (planner->machine->direct)
		return NULL;
	if (planner->machine->flags & MACHINE_BASIC_PEBS)
		return "this machine has only basic records";
	if (format < 3)
		return "this CPU's records have no time";
	if (attr->freq)
		return "a frequency (-F)";
	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN)
		return "call stacks (-g)";
	if (attr->sample_type & PERF_SAMPLE_READ)
		return "counts (:S)";
	if (attr->sample_type & PERF_SAMPLE_DATA_PAGE_SIZE)
		return "page sizes (--phys)";
	if ((attr->sample_type & PERF_SAMPLE_BRANCH_STACK) && format < 4)
		return "last branches (-b) before Ice Lake";
	if (attr->sample_regs_intr & ~REGS_BATCHED)
		return "segment or XMM registers";
	return planner->context->no_perf_clock ? "no stable TSC" : NULL;
}

/*
 * A batched event costs its CPU some time at every task switch, and an interrupt at every flush.
 * That pays only if a batch holds many records. But one event that is not batched takes batching
 * from all the others on its CPU, so beside those it batches anyway.
 */
static bool batching_is_waste(const struct planner *planner)
{
	const uint64_t budget = planner->spec->max_rate;

	return budget && budget <= (uint64_t)BATCH_RATE_MIN * cpuset_count(&planner->cpus) &&
	       !planner->context->per_task && !planner->machine->direct;
}

void planner_batch(struct planner *planner)
{
	struct plan *plan = planner->plan;
	struct plan_event *end = plan->events + plan->n_events;

	for (struct plan_event *event = plan->events; event < end; event++)
		if (plan_event_is_pebs(event))
			event->unbatched = why_unbatched(planner, event);
	for (struct plan_event *event = plan->events; event < end; event++) {
		if (!plan_event_is_pebs(event))
			continue;
		for (const struct plan_event *other = plan->events; other < end; other++)
			if (!event->unbatched && other->unbatched && streq(other->pmu, event->pmu))
				event->unbatched = "another event that is not batched";
		if (!event->unbatched && batching_is_waste(planner)) {
			plan->batching_optional = true;
			if (!planner->context->beside_batched)
				continue;
		}
		event->batched = !event->unbatched;
		plan->perf_clock |= event->batched;
		if (event->unbatched)
			planner_notice(planner,
				       "%s interrupts for every sample; PEBS is not batched: %s",
				       event->name, event->unbatched);
	}
	for (struct plan_event *event = plan->events; !plan->perf_clock && event < end; event++) {
		event->attr.use_clockid = 1;
		event->attr.clockid = CLOCK_MONOTONIC;
	}
}
