/* SPDX-License-Identifier: MIT */
/* Which plans cannot run side by side. */
#include "pmu/planner.h"

#define SEVERAL_THRESHOLDS UINT32_MAX
#define MEMORY_COUNTERS 4

struct plan_needs plan_needs(const struct plan *plan)
{
	const unsigned int cpu = cpuset_next(&plan->events->cpus, 0);
	struct plan_needs needs = { .batching_optional = plan->batching_optional };

	for (const struct plan_event *event = plan->events; event < plan->events + plan->n_events;
	     event++) {
		const uint32_t threshold = (uint32_t)event->attr.config1;

		if (event->memory == MEMORY_LOAD_LATENCY)
			needs.threshold = needs.threshold && needs.threshold != threshold
						  ? SEVERAL_THRESHOLDS
						  : threshold;
		needs.counters += startswith(event->pmu, "cpu") && event->output != OUTPUT_NONE &&
				  !plan_event_is_bts(event) && cpuset_has(&event->cpus, cpu);
		needs.core |= startswith(event->pmu, "cpu") || plan_event_is_bts(event);
		needs.pinned |= event->attr.pinned;
		needs.whole_pmu |= event->hardware && event->attr.exclusive;
		needs.ibs_op |= streq(event->pmu, "ibs_op");
		needs.ibs_fetch |= streq(event->pmu, "ibs_fetch");
		needs.batches |= event->batched;
	}
	return needs;
}

const char *plan_needs_conflict(const struct plan_needs *a, const struct plan_needs *b)
{
	if (a->threshold && b->threshold &&
	    (a->threshold != b->threshold || a->threshold == SEVERAL_THRESHOLDS))
		return "a core has one load latency threshold";
	if ((a->ibs_op && b->ibs_op) || (a->ibs_fetch && b->ibs_fetch))
		return "a CPU has one IBS unit";
	if ((a->whole_pmu && b->counters) || (b->whole_pmu && a->counters))
		return "an exclusive group takes all counters";
	if (a->core && b->core && a->direct != b->direct)
		return "the module and perf cannot share the counters";
	if (a->counters && b->counters && a->counters + b->counters > MEMORY_COUNTERS)
		return "a core has only four counters that take every event";
	return NULL;
}
