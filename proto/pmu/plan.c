/* SPDX-License-Identifier: MIT */
/*
 * The plan as a whole: groups, core types, the default event, batching.
 *
 * A lone event is a group of one. A group that has a core event is planned once for each core PMU,
 * whole or not at all, since the kernel cannot schedule a group across PMUs.
 */
#include <stdarg.h>

#include "pmu/core.h"
#include "pmu/planner.h"

#define BREAKPOINTS_MAX 4
#define NAME_MAX_LEN (EVENT_TEXT_MAX + 8)

/* What plan_build() keeps beside each request. */
struct plan_member {
	const struct request *request;
	char name[NAME_MAX_LEN];
	struct resolved resolved;
};

void plan_notice(struct plan *plan, const char *format, ...)
{
	char text[sizeof(((struct error *)NULL)->message) + 64];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	for (size_t i = 0; i < plan->n_notices; i++)
		if (streq(plan->notices[i], text))
			return;
	array_grow(&plan->notices, plan->n_notices);
	plan->notices[plan->n_notices++] = strdup(text);
}

static void plan_truncate(struct plan *plan, size_t n_events, size_t n_notices)
{
	while (plan->n_events > n_events)
		free(plan->events[--plan->n_events].name);
	while (plan->n_notices > n_notices)
		free(plan->notices[--plan->n_notices]);
}

struct plan *plan_free(struct plan *plan)
{
	if (!plan)
		return NULL;
	plan_truncate(plan, 0, 0);
	free(plan->events);
	free(plan->notices);
	free(plan);
	return NULL;
}

static struct plan_event *plan_add(struct plan *plan, const char *name, enum plan_output output,
				   size_t leader, const struct cpuset *cpus)
{
	struct plan_event *event;

	if (array_grow(&plan->events, plan->n_events) < 0)
		return NULL;
	event = &plan->events[plan->n_events++];
	memset(event, 0, sizeof(*event));
	event->name = strdup(name);
	event->output = output;
	event->leader = leader;
	event->cpus = *cpus;
	return event;
}

static bool is_companion(const struct resolved *resolved)
{
	return resolved->pmu && resolved->pmu->is_core && resolved->type == resolved->pmu->type &&
	       resolved->config[0] == CODE_LOADS_AUX && core_needs_companion(resolved->pmu);
}

/* The member that needs a companion and has none before it, or NULL. */
static const struct plan_member *find_unaccompanied(const struct plan_member *members, size_t n)
{
	for (size_t i = 0; i < n && !is_companion(&members[i].resolved); i++)
		if (members[i].resolved.memory == MEMORY_LOAD_LATENCY &&
		    core_needs_companion(members[i].resolved.pmu))
			return &members[i];
	return NULL;
}

static int add_companion(struct planner *planner, const struct plan_member *loads,
			 const struct cpuset *cpus, struct error *err)
{
	struct resolved resolved = {
		.kind = KIND_CORE,
		.pmu = loads->resolved.pmu,
		.type = loads->resolved.type,
		.config = { CODE_LOADS_AUX },
		.rings = loads->resolved.rings,
	};
	struct plan *plan = planner->plan;
	char name[NAME_MAX_LEN + 8];
	struct plan_event *event;

	snprintf(name, sizeof(name), "%s-aux", loads->name);
	event = plan_add(plan, name, OUTPUT_NONE, plan->n_events, cpus);
	if (!event)
		return error_oom(err);
	planner_notice(planner,
		       "%s takes a second counter, for mem-loads-aux, without which this CPU gives "
		       "wrong data sources",
		       loads->name);
	return planner_fill(planner, loads->request, &resolved, event, err);
}

/* As in perf: with S on the first, the others only count, unless they have a period of their own.
 */
static enum plan_output choose_output(const struct plan_member *member,
				      const struct plan_member *first, size_t n)
{
	const struct request *request = member->request;

	if (member->resolved.kind == KIND_BTS)
		return member->resolved.type == PERF_TYPE_HARDWARE ? OUTPUT_BTS_SAMPLES
								   : OUTPUT_BTS_AUX;
	if (n > 1 && is_companion(&member->resolved))
		return OUTPUT_NONE;
	if (member != first && (first->request->modifiers & MOD_READ) && !request->period &&
	    !request->frequency)
		return OUTPUT_COUNT;
	return OUTPUT_SAMPLES;
}

static int check_group(const struct plan_member *members, size_t n, struct error *err)
{
	const struct plan_member *counter = NULL;

	for (const struct plan_member *member = members; member < members + n; member++) {
		const struct request *request = member->request;
		enum event_kind kind = member->resolved.kind;

		if (kind == KIND_BTS && n > 1)
			return request_invalid(request, err,
					       "BTS cannot be in a group; give it its own -e");
		if (request->modifiers & ~members->request->modifiers &
		    (MOD_PINNED | MOD_EXCLUSIVE | MOD_READ))
			return request_invalid(request, err,
					       "D, e and S apply to a whole group; write {...}:D");
		if (kind != KIND_CORE && kind != KIND_IBS)
			continue;
		if (counter && (kind == KIND_IBS || counter->resolved.kind == KIND_IBS))
			return request_unsupported(request, err,
						   "IBS shares a group with no other hardware "
						   "event; give each its own -e");
		counter = member;
	}
	return 0;
}

/* Adds the resolved @members as one group on @cpus. */
static int add_group(struct planner *planner, struct plan_member *members, size_t n,
		     const struct cpuset *cpus, struct error *err)
{
	const struct plan_member *loads = find_unaccompanied(members, n);
	const struct plan_member *first = members + (n > 1 && is_companion(&members->resolved));
	unsigned int modifiers = members->request->modifiers;
	struct plan *plan = planner->plan;
	size_t leader = plan->n_events;
	int r = loads ? add_companion(planner, loads, cpus, err) : 0;

	for (struct plan_member *member = members; !r && member < members + n; member++) {
		enum plan_output output = choose_output(member, first, n);
		struct plan_event *event = plan_add(plan, member->name, output, leader, cpus);

		if (!event)
			return error_oom(err);
		r = planner_fill(planner, member->request, &member->resolved, event, err);
		if (output == OUTPUT_SAMPLES && (member->request->modifiers & MOD_READ)) {
			event->attr.sample_type |= PERF_SAMPLE_READ;
			event->attr.read_format |= PERF_FORMAT_GROUP;
		}
		plan->raw |= member->resolved.raw;
	}
	/* Only now, since a precise event may have turned out to be IBS. */
	r = r ?: check_group(members, n, err);
	if (r < 0)
		return r;
	plan->events[leader].attr.pinned = planner->spec->pinned || (modifiers & MOD_PINNED);
	plan->events[leader].attr.exclusive = !!(modifiers & MOD_EXCLUSIVE);
	return 0;
}

/* Plans the group for one core PMU. -EXDEV if it is not meant for that, -ENXIO if on no CPU. */
static int add_group_on(struct planner *planner, struct plan_member *members, size_t n,
			const struct pmu *core, bool *ret_on_core, struct error *err)
{
	struct cpuset cpus = planner->cpus;
	size_t start = planner->plan->n_events;
	int r;

	*ret_on_core = true;
	for (size_t i = 0; i < n; i++) {
		r = request_resolve(members[i].request, planner->machine, core, planner->context,
				    &members[i].resolved, err);
		if (r < 0)
			return r;
	}
	*ret_on_core = false;
	for (size_t i = 0; i < n; i++) {
		const struct pmu *pmu = members[i].resolved.pmu;

		if (pmu)
			cpuset_and(&cpus, &pmu->cpus);
		*ret_on_core |= pmu && pmu->is_core;
	}
	if (!cpuset_count(&cpus))
		return error_set(
			err, -ENXIO, REASON_INVALID,
			"event '%s': its PMU serves none of the chosen CPUs; choose others",
			members->request->text);

	r = add_group(planner, members, n, &cpus, err);
	for (size_t i = start; !r && i < planner->plan->n_events; i++)
		planner->plan->events[i].hybrid = *ret_on_core && core && !streq(core->name, "cpu");
	return r;
}

static bool planner_uses(const struct planner *planner, const struct pmu *pmu)
{
	struct cpuset cpus = planner->cpus;

	cpuset_and(&cpus, &pmu->cpus);
	return cpuset_count(&cpus);
}

static int plan_group(struct planner *planner, struct plan_member *members, size_t n,
		      struct error *err)
{
	const struct pmu *core = machine_next_core(planner->machine, NULL), *left_out = NULL;
	struct plan *plan = planner->plan;
	size_t start = plan->n_events;
	struct error attempt, cause;
	bool on_core;
	int code = 0;

	do {
		size_t n_events = plan->n_events, n_notices = plan->n_notices;
		int r = add_group_on(planner, members, n, core, &on_core, &attempt);

		if (r == -ENOMEM)
			return error_oom(err);
		if (r < 0)
			plan_truncate(plan, n_events, n_notices);
		if (r < 0 && r != -EXDEV && (!code || code == -ENXIO)) {
			code = r;
			cause = attempt;
			if (r != -ENXIO && core && planner_uses(planner, core))
				left_out = core;
		}
	} while (on_core && core && (core = machine_next_core(planner->machine, core)));

	if (plan->n_events == start && code)
		return error_set(err, code == -ENXIO ? -EINVAL : code, cause.reason, "%s",
				 cause.message);
	if (plan->n_events == start)
		return request_invalid(members->request, err,
				       "a group cannot span core types; write one for each");
	if (left_out)
		planner_notice(planner, "the CPUs of %s are left out: %s", left_out->name,
			       cause.message);
	return 0;
}

/* An event that is given twice gets #2; a name= that is given twice is a mistake. */
static int name_members(struct plan_member *members, const struct request_list *list,
			struct error *err)
{
	for (size_t i = 0; i < list->n; i++) {
		const struct request *request = &list->requests[i];
		const char *name = request->name ?: request->text;
		size_t j = 0;

		members[i].request = request;
		snprintf(members[i].name, NAME_MAX_LEN, "%s", name);
		for (unsigned int copy = 2; j < i;) {
			if (!streq(members[j++].name, members[i].name))
				continue;
			if (request->name)
				return request_invalid(
					request, err,
					"another event is named %s; choose a new name", name);
			snprintf(members[i].name, NAME_MAX_LEN, "%s#%u", name, copy++);
			j = 0;
		}
	}
	return 0;
}

static int choose_cpus(struct planner *planner, struct error *err)
{
	const struct cpuset *present = &planner->machine->present;
	CLEANUP(buf_done) struct buf list = { 0 };
	int r;

	planner->cpus = *present;
	r = planner->spec->cpus ? cpuset_parse(planner->spec->cpus, &planner->cpus, err) : 0;
	if (r < 0)
		return r;
	cpuset_for_each(cpu, &planner->cpus) {
		if (cpuset_has(present, cpu))
			continue;
		cpuset_format(present, &list);
		return error_set(err, -EINVAL, REASON_INVALID,
				 "cpus: there is no CPU %u; this machine has %s", cpu,
				 buf_string(&list));
	}
	return 0;
}

/* An option that no event can serve is refused; one that only some can is announced. */
static int check_option(struct planner *planner, bool given, uint64_t field, const char *option,
			const char *needs, struct error *err)
{
	const struct plan *plan = planner->plan;
	bool served = false;

	for (size_t i = 0; given && i < plan->n_events; i++) {
		const struct plan_event *event = &plan->events[i];

		if (event->attr.sample_type & field)
			served = true;
		else if (event->attr.sample_type)
			planner_notice(planner, "%s does not apply to %s", option, event->name);
	}
	if (!given || served)
		return 0;
	return error_set(err, -EINVAL, REASON_UNSUPPORTED,
			 "%s needs %s, and '%s' is none; choose another event, or leave %s out",
			 option, needs, plan->events[plan->n_events - 1].name, option);
}

static int check_options(struct planner *planner, struct error *err)
{
	const struct spec *spec = planner->spec;

	if (spec->lbr && planner->plan->bts)
		return error_set(err, -EINVAL, REASON_UNSUPPORTED,
				 "the CPU cannot run BTS and last branch records (-b) together; "
				 "give one of them");
	if (spec->phys && planner->context->user_only)
		return error_set(err, -EACCES, REASON_DENIED,
				 "--phys needs the right to sample the kernel, which the daemon "
				 "lacks; leave it out, or use a daemon that root runs");
	return check_option(planner, spec->lbr, PERF_SAMPLE_BRANCH_STACK, "-b",
			    "an event of the CPU's own counters, such as cycles", err) ?:
	       check_option(planner, spec->phys, PERF_SAMPLE_PHYS_ADDR, "--phys",
			    "an event with data addresses", err) ?:
	       check_option(planner, spec->stack, PERF_SAMPLE_CALLCHAIN, "-g",
			    "an event whose samples can have a stack", err) ?:
	       check_option(planner, spec->regs, PERF_SAMPLE_REGS_INTR, "--regs",
			    "an event whose samples can have registers", err);
}

/* Sets what the plan says of all its events. */
static int summarize(struct planner *planner, struct error *err)
{
	uint64_t user_end = BIT(planner->machine->flags & MACHINE_LA57 ? 56 : 47) - 4096;
	struct plan *plan = planner->plan;
	unsigned int cpu = cpuset_next(&plan->events->cpus, 0), breakpoints = 0;
	const char *bts = NULL;
	bool steerable = false;

	for (size_t i = 0; i < plan->n_events; i++) {
		const struct plan_event *event = &plan->events[i];
		const struct perf_event_attr *attr = &event->attr;
		const struct perf_event_attr *leader = &plan->events[event->leader].attr;

		if (attr->type == PERF_TYPE_BREAKPOINT) {
			breakpoints += cpuset_has(&event->cpus, cpu);
			plan->kernel_breakpoint |= attr->bp_addr >= user_end;
		}
		if (plan_event_is_bts(event) && bts && !streq(bts, event->name))
			return error_set(err, -EINVAL, REASON_INVALID,
					 "a CPU has one BTS buffer; give bts once");
		if (plan_event_is_bts(event))
			bts = event->name;
		steerable |= event->output == OUTPUT_SAMPLES && !event->own_period;
		/* A CPU has one latency threshold, one IBS unit, and one counter for the others. */
		plan->exclusive |=
			event->memory == MEMORY_LOAD_LATENCY || attr->precise_ip == 3 ||
			(event->memory != MEMORY_NONE && (attr->config & CODE_MASK) == 0x02cd) ||
			startswith(event->pmu, "ibs_") ||
			(event->hardware && (leader->pinned || leader->exclusive));
	}
	if (breakpoints > BREAKPOINTS_MAX)
		return error_set(
			err, -EINVAL, REASON_INVALID,
			"a CPU has %d breakpoint registers, and %u were asked for; give fewer",
			BREAKPOINTS_MAX, breakpoints);
	if (planner->spec->max_rate && !steerable)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "--max-rate steers the period, and every event here has a fixed "
				 "one of its own; leave out period=, or --max-rate");
	plan->bts = bts;
	plan->exclusive |=
		plan->bts || plan_needs(plan).counters > 2 || 2 * breakpoints > BREAKPOINTS_MAX;
	return 0;
}

static int plan_build(struct planner *planner, const struct request_list *list, struct error *err)
{
	CLEANUP(freep) struct plan_member *members = calloc(PLAN_EVENTS_MAX, sizeof(*members));
	const char *regs = planner->spec->regs;
	int r = name_members(members, list, err) ?: choose_cpus(planner, err);
	if (!r && regs)
		r = spec_parse_regs(regs, &planner->regs, err);
	for (size_t i = 0, n; !r && i < list->n; i += n) {
		for (n = 1; i + n < list->n && list->requests[i + n].follows;)
			n++;
		r = plan_group(planner, members + i, n, err);
	}
	if (!r)
		r = summarize(planner, err) ?: check_options(planner, err);
	if (!r)
		planner_batch(planner);
	return r;
}

static int plan_events(struct plan **ret, const struct planner *setting, const char *const *events,
		       size_t n, bool chosen, struct error *err)
{
	CLEANUP(plan_freep) struct plan *plan = calloc(1, sizeof(*plan));
	CLEANUP(freep) struct request_list *list = malloc(sizeof(*list));
	struct planner planner = *setting;
	int r = 0;

	planner.plan = plan;
	list->n = 0;
	if (chosen)
		planner_notice(&planner,
			       "no event was given, so dsd samples %s, the best %s that it can use "
			       "here; -e chooses another",
			       *events,
			       streq(*events, "cycles") || streq(*events, "branch-brs")
				       ? "event"
				       : "memory event");
	for (size_t i = 0; i < n && !r; i++)
		r = request_list_parse(list, events[i], err);
	r = r ?: plan_build(&planner, list, err);
	if (r < 0)
		return r;
	*ret = STEAL(plan);
	return 0;
}

/* The first of these that serves the whole request; the last one's refusal stands for all. */
static int plan_default(struct plan **ret, const struct planner *planner, struct error *err)
{
	const struct pmu *core = machine_next_core(planner->machine, NULL);
	const char *choices[4] = { "mem-loads" };
	size_t n = 1;
	int r = 0;

	/* Loads with their address, where there is no load latency. */
	if (core && core->core && core->core->kind >= CORE_HASWELL &&
	    !(planner->machine->flags & MACHINE_BASIC_PEBS))
		choices[n++] = core->core->kind >= CORE_SKYLAKE && core->core->kind < CORE_GOLDMONT
				       ? "mem_inst_retired.all_loads:pp"
				       : "mem_uops_retired.all_loads:pp";
	choices[n++] = "ibs_op";
	if (planner->spec->lbr && core && pmu_list_find(&core->events, "branch-brs"))
		choices[n++] = "branch-brs";
	else
		choices[n++] = planner->spec->lbr ? "cycles" : "page-faults";
	for (size_t i = 0; i < n; i++) {
		r = plan_events(ret, planner, &choices[i], 1, true, err);
		if (!r || r == -ENOMEM)
			break;
	}
	if (r == -EOPNOTSUPP && planner->spec->lbr && !core)
		return error_set(err, -EINVAL, REASON_UNSUPPORTED,
				 "-b needs last branch records, and %s; leave -b out",
				 machine_why_no_pmu(planner->machine));
	return r;
}

int plan_new_plain(struct plan **ret, const struct spec *spec, const struct machine *machine,
		   const struct plan_context *context, struct error *err)
{
	struct planner planner = { .spec = spec, .machine = machine, .context = context };
	int r = spec_check(spec, err);

	if (r < 0)
		return r;
	if (!spec->n_events)
		return plan_default(ret, &planner, err);
	return plan_events(ret, &planner, (const char *const *)spec->events, spec->n_events, false,
			   err);
}

int plan_new(struct plan **ret, const struct spec *spec, const struct machine *machine,
	     const struct plan_context *context, struct error *err)
{
	int r = plan_new_plain(ret, spec, machine, context, err);

	if (r == -EOPNOTSUPP && err)
		plan_offer_events(machine, context, spec->n_events == 1 ? spec->events[0] : "",
				  err);
	return r;
}

bool plan_equal(const struct plan *a, const struct plan *b)
{
	if (a->n_events != b->n_events)
		return false;
	for (size_t i = 0; i < a->n_events; i++) {
		const struct plan_event *x = &a->events[i], *y = &b->events[i];

		/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): zeroed, and no padding */
		if (memcmp(&x->attr, &y->attr, sizeof(x->attr)) != 0 || !streq(x->name, y->name) ||
		    x->leader != y->leader || x->output != y->output ||
		    !cpuset_equal(&x->cpus, &y->cpus))
			return false;
	}
	return true;
}
