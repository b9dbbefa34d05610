/* SPDX-License-Identifier: MIT */
/* What the planner's files share. */
#pragma once

#include "pmu/resolve.h"

struct planner {
	const struct spec *spec;
	const struct machine *machine;
	const struct plan_context *context;
	struct plan *plan;
	struct cpuset cpus; /* that the spec allows */
	uint64_t regs;
};

#define planner_notice(planner, ...) plan_notice((planner)->plan, __VA_ARGS__)
/* Fills all of @event that concerns it alone, given its name and its output. */
int planner_fill(struct planner *planner, const struct request *request, struct resolved *resolved,
		 struct plan_event *event, struct error *err);
/* Says which events of the finished plan are batched, and gives all their clock. */
void planner_batch(struct planner *planner);

/* As plan_new(), but a refusal does not list other events. */
int plan_new_plain(struct plan **ret, const struct spec *spec, const struct machine *machine,
		   const struct plan_context *context, struct error *err);
/* Whether @name, alone, can be planned. */
int plan_probe(const char *name, const struct machine *machine, const struct plan_context *context,
	       struct error *err);
/* Appends the main events that would work, but for @except, to the message. */
void plan_offer_events(const struct machine *machine, const struct plan_context *context,
		       const char *except, struct error *err);

static inline bool plan_event_is_bts(const struct plan_event *event)
{
	return event->output == OUTPUT_BTS_AUX || event->output == OUTPUT_BTS_SAMPLES;
}

static inline bool plan_event_is_pebs(const struct plan_event *event)
{
	return event->attr.precise_ip && startswith(event->pmu, "cpu");
}
