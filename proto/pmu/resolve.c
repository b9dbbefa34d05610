/* SPDX-License-Identifier: MIT */
#include "pmu/resolve.h"

#include <linux/hw_breakpoint.h>
#include <strings.h>

#include "base/text.h"
#include "pmu/core.h"
#include "pmu/terms.h"

#define SELECT_ANY_THREAD BIT(21)
#define LATENCY_MIN 3

/* clang-format off */
#define HARDWARE(id) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##id
#define SOFTWARE(id) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##id
const struct generic_event generic_events[] = {
	{ "page-faults", "faults", SOFTWARE(PAGE_FAULTS), "Page faults, with their address" },
	{ "minor-faults", NULL, SOFTWARE(PAGE_FAULTS_MIN), "Page faults served from memory" },
	{ "major-faults", NULL, SOFTWARE(PAGE_FAULTS_MAJ), "Page faults that waited for I/O" },
	{ "cpu-clock", NULL, SOFTWARE(CPU_CLOCK), "A timer; the period is in nanoseconds" },
	{ "task-clock", NULL, SOFTWARE(TASK_CLOCK), "A timer on each task's own running time" },
	{ "context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES), "Switches away from a task" },
	{ "cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS), "Moves to another CPU" },
	{ "cgroup-switches", NULL, SOFTWARE(CGROUP_SWITCHES), "Switches to another cgroup" },
	{ "alignment-faults", NULL, SOFTWARE(ALIGNMENT_FAULTS), "Never happens on x86" },
	{ "emulation-faults", NULL, SOFTWARE(EMULATION_FAULTS), "Never happens on x86" },
	{ "dummy", NULL, SOFTWARE(DUMMY), "No samples: only tasks and mappings" },
	{ "cycles", "cpu-cycles", HARDWARE(CPU_CYCLES), "Core cycles, with skid" },
	{ "instructions", NULL, HARDWARE(INSTRUCTIONS), "Retired instructions, with skid" },
	{ "cache-references", NULL, HARDWARE(CACHE_REFERENCES), "Accesses to the last cache" },
	{ "cache-misses", NULL, HARDWARE(CACHE_MISSES), "Misses of the last cache" },
	{ "branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS), "Retired branches" },
	{ "branch-misses", NULL, HARDWARE(BRANCH_MISSES), "Mispredicted branches" },
	{ "bus-cycles", NULL, HARDWARE(BUS_CYCLES), "Bus cycles" },
	{ "ref-cycles", NULL, HARDWARE(REF_CPU_CYCLES), "Cycles at the nominal frequency" },
	{ "stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND),
	  "Cycles in which nothing was issued" },
	{ "stalled-cycles-backend", "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND),
	  "Cycles in which nothing was executed" },
	{ NULL },
};
/* clang-format on */

const char *machine_why_no_pmu(const struct machine *machine)
{
	return machine->flags & MACHINE_HYPERVISOR
		       ? "this virtual machine has no hardware PMU (the hypervisor passes none on)"
		       : "the kernel has found no hardware PMU on this machine";
}

const char *machine_why_no_pebs(const struct machine *machine)
{
	if (!machine_is_intel(machine))
		return "PEBS exists only on Intel CPUs";
	return machine->flags & MACHINE_HYPERVISOR
		       ? "the hypervisor passes no PEBS on to this virtual machine"
		       : "the kernel offers no PEBS on this CPU";
}

static const struct generic_event *generic_find(const char *name)
{
	for (const struct generic_event *event = generic_events; event->name; event++)
		if (!strcasecmp(name, event->name) ||
		    (event->alias && !strcasecmp(name, event->alias)))
			return event;
	return NULL;
}

const char *generic_in_sysfs(const struct generic_event *event, const struct pmu *pmu)
{
	return pmu_list_find(&pmu->events, event->name)
		       ?: pmu_list_find(&pmu->events, event->alias ?: event->name);
}

/* Names such as L1-dcache-load-misses. */
static bool parse_cache(const char *name, uint64_t *ret)
{
	static const char *const caches[] = { "L1-dcache", "L1-icache", "LLC", "dTLB",
					      "iTLB",	   "branch",	"node" };
	static const char *const uses[][2] = { { "loads", "load-misses" },
					       { "stores", "store-misses" },
					       { "prefetches", "prefetch-misses" } };

	for (uint64_t cache = 0; cache < ARRAY_SIZE(caches); cache++) {
		size_t len = strlen(caches[cache]);

		if (strncasecmp(name, caches[cache], len) != 0 || name[len] != '-')
			continue;
		for (uint64_t i = 0; i < 2 * ARRAY_SIZE(uses); i++) {
			if (!strcasecmp(name + len + 1, uses[i / 2][i % 2])) {
				*ret = cache | i / 2 << 8 | i % 2 << 16;
				return true;
			}
		}
	}
	return false;
}

/* rNNN or r0xNNN. */
static bool parse_raw(const char *name, uint64_t *ret)
{
	const char *digits = startswith(name, "r0x") ?: startswith(name, "r");
	size_t len = digits ? strlen(digits) : 0;

	if (!len || len > 16 || strspn(digits, "0123456789abcdefABCDEF") != len)
		return false;
	*ret = strtoull(digits, NULL, 16);
	return true;
}

static bool is_memory_name(const char *name)
{
	return !strcasecmp(name, "mem-loads") || !strcasecmp(name, "mem-stores");
}

/* @why is what libpfm4 said, if it knew the part before the first dot or colon. */
static int unknown_name(const struct request *request, const struct machine *machine,
			const struct pmu *pmu, const char *name, const char *why, struct error *err)
{
	struct suggestion near = { .word = name };

	for (const struct generic_event *event = generic_events; event->name; event++)
		suggestion_offer(&near, event->name);
	suggestion_offer(&near, "mem-loads");
	suggestion_offer(&near, "mem-stores");
	for (size_t i = 0; i < machine->n_pmus; i++)
		for (size_t j = 0; j < machine->pmus[i].events.n; j++)
			suggestion_offer(&near, machine->pmus[i].events.entries[j].name);
	for (const struct core_event *event = core_events; pmu && pmu->core && event->name; event++)
		if (event->kinds & BIT(pmu->core->kind))
			suggestion_offer(&near, event->name);

	if (near.best && strcasecmp(near.best, name) != 0)
		return request_invalid(request, err, "there is no event '%s'; did you mean %s?",
				       name, near.best);
	if (why)
		return request_invalid(
			request, err,
			"libpfm4 knows the event, but says: %s; check the part after "
			"its name",
			why);
	if (strchr(name, ':'))
		return request_invalid(request, err,
				       "no event or modifier matches, and dsd samples no "
				       "tracepoints; `dsctl events` lists the choices");
	if (!pmu && strpbrk(name, "._"))
		return request_unsupported(request, err, "a vendor's event needs a counter, and %s",
					   machine_why_no_pmu(machine));
	if (pmu && pmu->is_core && !core_pfm_name(machine, pmu))
		return request_invalid(
			request, err,
			"there is no event '%s' in sysfs or dsd's table, and libpfm4 "
			"has none for this CPU; give its code, as in "
			"%s/event=0xd1,umask=0x20/, or see `dsctl events`",
			name, pmu->name);
	return request_invalid(request, err,
			       "there is no event '%s' here; `dsctl events` lists the choices",
			       name);
}

/* The kernel translates generic events; without it, we do. */
static int direct_generic(const struct request *request, struct resolved *event, struct error *err)
{
	const struct core *core = event->pmu->core;
	bool old = core && core->kind < CORE_ICE_LAKE;
	uint64_t id = event->type == PERF_TYPE_HARDWARE ? event->config[0] : PERF_COUNT_HW_MAX;

	if (id == PERF_COUNT_HW_CPU_CYCLES)
		event->config[0] = core ? core->cycles : 0x3c;
	else if (id == PERF_COUNT_HW_INSTRUCTIONS)
		event->config[0] = core ? core->instructions : 0xc0;
	else if (id == PERF_COUNT_HW_BRANCH_INSTRUCTIONS)
		event->config[0] = old ? 0x04c4 : 0xc4;
	else if (id == PERF_COUNT_HW_BRANCH_MISSES)
		event->config[0] = old ? 0x04c5 : 0xc5;
	else
		return request_unsupported(request, err, "it has no form that PEBS takes");
	event->type = PERF_TYPE_RAW;
	return 0;
}

static int resolve_vendor(const struct request *request, const struct machine *machine,
			  const char *name, struct resolved *event, struct error *err)
{
	const char *table = event->pmu->is_core ? core_pfm_name(machine, event->pmu) : NULL;
	const char *colons = strstr(name, "::"), *why = NULL;
	char dotted[EVENT_TEXT_MAX + 1], *colon;
	int r;

	if (table && colons && (size_t)(colons - name) == strlen(table) &&
	    !strncasecmp(name, table, strlen(table)))
		name = colons + 2;
	else if (table && colons)
		return request_invalid(request, err,
				       "this CPU's table is %s::; leave the prefix out", table);

	/* libpfm4 writes EVENT:UMASK where Intel writes EVENT.UMASK. */
	snprintf(dotted, sizeof(dotted), "%s", name);
	colon = strchr(dotted, ':');
	if (colon)
		*colon = '.';
	if (event->pmu->core && core_find_event(event->pmu->core, dotted, event->config))
		return 0;

	r = table ? vendor_encode(table, name, event, &why) : -ENOENT;
	if (r < 0)
		return unknown_name(request, machine, event->pmu, name, r == -ENOENT ? NULL : why,
				    err);
	/* Its table for Sapphire Rapids adds the umask of loads to the store sample. */
	if (streq(table, "spr") && (event->config[0] & CODE_MASK) == 0x03cd)
		event->config[0] &= ~UINT64_C(0x100);
	event->borrowed = streq(table, "spr") &&
			  core_find(machine->family, machine->model, true) != event->pmu->core;
	event->raw |= machine_is_intel(machine) && (event->config[0] & SELECT_ANY_THREAD);
	return 0;
}

/* Looks @name up on event->pmu. */
static int resolve_name(const struct request *request, const struct machine *machine,
			const char *name, struct resolved *event, struct error *err)
{
	const struct pmu *pmu = event->pmu;
	const struct generic_event *generic = generic_find(name);
	const char *alias =
		generic ? generic_in_sysfs(generic, pmu) : pmu_list_find(&pmu->events, name);
	/* Terms change bits of the real code, which only sysfs has. */
	bool by_code = alias && (request->n_terms > (name != request->head) || !pmu->is_core);

	if (parse_raw(name, &event->config[0])) {
		event->raw = true;
		return 0;
	}
	if (pmu->is_core && !by_code && generic && generic->type == PERF_TYPE_HARDWARE) {
		event->type = PERF_TYPE_HARDWARE;
		event->config[0] = generic->config;
		return machine->direct ? direct_generic(request, event, err) : 0;
	}
	if (pmu->is_core && parse_cache(name, &event->config[0])) {
		event->type = PERF_TYPE_HW_CACHE;
		return machine->direct ? direct_generic(request, event, err) : 0;
	}
	if (!pmu->is_core || !is_memory_name(name))
		return alias ? alias_apply(request, alias, event, err)
			     : resolve_vendor(request, machine, name, event, err);

	event->needs_precise = true;
	if (!pmu->max_precise)
		return request_unsupported(request, err, "it needs PEBS, and %s",
					   machine_why_no_pebs(machine));
	if (alias) {
		/* For cores that are newer than our table. */
		event->memory =
			strcasecmp(name, "mem-loads") ? MEMORY_STORE_LATENCY : MEMORY_LOAD_LATENCY;
		return alias_apply(request, alias, event, err);
	}
	/* A kernel without the name would not set the threshold, nor decode the data source. */
	if (machine->direct && pmu->core && core_find_event(pmu->core, name, event->config))
		return 0;
	return request_unsupported(request, err, "%s",
				   machine->direct
					   ? "this CPU lacks it, or is newer than dsd"
					   : "this CPU lacks it, or is newer than the kernel");
}

/* A term that tunes a named event, and cannot make it another. */
static bool term_is_harmless(const char *key)
{
	return !strcasecmp(key, "ldlat") || !strcasecmp(key, "cnt_ctl") ||
	       !strcasecmp(key, "l3missonly") || !strcasecmp(key, "rand_en");
}

static int resolve_core_memory(const struct request *request, struct resolved *event,
			       struct error *err)
{
	if (event->pmu->core)
		event->memory = core_memory(event->pmu, event->config[0]);
	else if (event->raw)
		event->memory = MEMORY_NONE;
	if (event->memory == MEMORY_LOAD_LATENCY || event->memory == MEMORY_STORE_LATENCY ||
	    (event->memory == MEMORY_STORE && (event->config[0] & 0xff) == 0xcd))
		event->needs_precise = true;
	if (event->memory != MEMORY_LOAD_LATENCY)
		return 0;
	if (!event->config[1] && !strstr(request->text, "ldlat="))
		event->config[1] = LATENCY_MIN;
	if (event->config[1] < LATENCY_MIN || event->config[1] > UINT16_MAX)
		return request_invalid(request, err, "ldlat= takes %d to %d cycles", LATENCY_MIN,
				       UINT16_MAX);
	return 0;
}

/* @name is NULL if the request starts with the PMU; then one of its terms may be the name. */
static int resolve_on_pmu(const struct request *request, const struct machine *machine,
			  const struct pmu *pmu, const char *name, struct resolved *event,
			  struct error *err)
{
	const struct term *naming = NULL;
	bool generic;
	int r;

	event->pmu = pmu;
	event->type = pmu->type;
	event->kind = pmu->is_core			? KIND_CORE
		      : startswith(pmu->name, "ibs_")	? KIND_IBS
		      : pmu->type == PERF_TYPE_SOFTWARE ? KIND_SOFTWARE
							: KIND_OTHER;
	for (size_t i = 0; !name && i < request->n_terms; i++) {
		const struct term *term = &request->terms[i];

		if (!term->value && !pmu_list_find(&pmu->formats, term->key)) {
			naming = term;
			name = term->key;
		}
	}
	r = name ? resolve_name(request, machine, name, event, err) : 0;
	generic = event->type != pmu->type;
	event->raw |= !name && event->kind != KIND_IBS;

	for (size_t i = 0; !r && i < request->n_terms; i++) {
		const struct term *term = &request->terms[i];

		if (term == naming)
			continue;
		r = generic ? unknown_term(request, NULL, term->key, err)
			    : term_apply(request, term, event, err);
		event->raw |= !term_is_harmless(term->key);
	}
	if (r < 0)
		return r;

	if (generic && !streq(pmu->name, "cpu"))
		event->config[0] |= (uint64_t)pmu->type << PERF_PMU_TYPE_SHIFT;
	if (streq(pmu->name, "ibs_op"))
		event->memory = MEMORY_IBS;
	return pmu->is_core && !generic ? resolve_core_memory(request, event, err) : 0;
}

static int resolve_breakpoint(const struct request *request, struct resolved *event,
			      struct error *err)
{
	uint64_t len = request->bp_len;

	if (request->bp_type == HW_BREAKPOINT_R)
		return request_unsupported(request, err, "x86 cannot watch reads alone; use rw");
	if ((request->bp_type & HW_BREAKPOINT_X) &&
	    (request->bp_type != HW_BREAKPOINT_X || len != sizeof(long)))
		return request_invalid(request, err,
				       "x takes no length and no other access; write mem:ADDR:x");
	if (len != 1 && len != 2 && len != 4 && len != 8)
		return request_invalid(request, err, "a breakpoint covers 1, 2, 4 or 8 bytes");
	if (request->bp_type != HW_BREAKPOINT_X && request->bp_addr % len)
		return request_invalid(request, err,
				       "the address must be aligned to the length, %u; give a "
				       "shorter one, as in mem:ADDR/1:w",
				       (unsigned int)len);
	event->kind = KIND_BREAKPOINT;
	event->type = PERF_TYPE_BREAKPOINT;
	event->config[1] = request->bp_addr;
	event->config[2] = len;
	event->memory = request->bp_type == HW_BREAKPOINT_X ? MEMORY_NONE : MEMORY_ADDRESS;
	return 0;
}

static int resolve_bts(const struct request *request, const struct machine *machine,
		       const struct pmu *core, const struct plan_context *context,
		       struct resolved *event, struct error *err)
{
	const struct pmu *aux = machine_find_pmu(machine, "intel_bts");
	bool named = strcasecmp(request->head, "bts");

	event->kind = KIND_BTS;
	event->raw = true;
	/* intel_bts wants the right to sample the kernel, even for user code alone. */
	if (aux && (named || !context->user_only)) {
		event->pmu = aux;
		event->type = aux->type;
		return 0;
	}
	if (!core)
		return request_unsupported(request, err, "it needs Intel's BTS, and %s",
					   machine_why_no_pmu(machine));
	if (!(machine->flags & MACHINE_BTS))
		return request_unsupported(request, err, "%s",
					   machine->flags & MACHINE_HYPERVISOR
						   ? "virtual machines get no BTS"
						   : "this CPU has no BTS");
	if (named)
		return request_unsupported(request, err,
					   "the kernel has no intel_bts%s; -e bts takes the older "
					   "route",
					   machine->flags & MACHINE_PTI ? " under KPTI" : "");
	/* The older route is an event of period 1, which the kernel refuses on these for an
	 * erratum. */
	if (core->core && (core->core->kind == CORE_NEHALEM || core->core->kind == CORE_HASWELL))
		return request_unsupported(request, err, "on this CPU only intel_bts gives BTS, %s",
					   aux ? "and the daemon lacks the rights for it"
					       : "which the kernel turns off under KPTI");
	event->pmu = core;
	event->type = PERF_TYPE_HARDWARE;
	event->config[0] = PERF_COUNT_HW_BRANCH_INSTRUCTIONS;
	if (!streq(core->name, "cpu"))
		event->config[0] |= (uint64_t)core->type << PERF_PMU_TYPE_SHIFT;
	return 0;
}

/* PMUs whose config words are pointers or handles must never get a client's numbers. */
static const char *pmu_refusal(const struct pmu *pmu)
{
	if (pmu->type == PERF_TYPE_TRACEPOINT || strstr(pmu->name, "probe"))
		return "dsd samples no tracepoints or probes";
	if (pmu->type == PERF_TYPE_BREAKPOINT)
		return "a breakpoint is written mem:ADDR/LEN:w";
	if (streq(pmu->name, "intel_pt"))
		return "dsd does not decode Intel PT";
	return pmu->is_uncore ? "this PMU counts for a whole package, and cannot sample" : NULL;
}

/* For a name that only a core PMU could have, or the name of a PMU that is not there. */
static int resolve_missing(const struct request *request, const struct machine *machine,
			   const struct pmu *core, struct error *err)
{
	const char *head = request->head;
	uint64_t config;

	if (startswith(head, "ibs_"))
		return request_unsupported(request, err, "it needs AMD's IBS, and %s",
					   core ? "the kernel offers none on this CPU"
						: machine_why_no_pmu(machine));
	if (core)
		return request_unsupported(request, err, "there is no PMU %s here; write %s/.../",
					   head, core->name);
	if (is_memory_name(head))
		return request_unsupported(request, err, "it needs Intel's PEBS, and %s",
					   machine_why_no_pmu(machine));
	if (generic_find(head) || parse_raw(head, &config) || parse_cache(head, &config) ||
	    (request->slashed && (streq(head, "cpu") || startswith(head, "cpu_"))))
		return request_unsupported(request, err, "it needs a counter, and %s",
					   machine_why_no_pmu(machine));
	return unknown_name(request, machine, NULL, head, NULL, err);
}

/* The first PMU besides the cores that has an event of this name. */
static const struct pmu *machine_find_alias(const struct machine *machine, const char *name)
{
	for (size_t i = 0; i < machine->n_pmus; i++)
		if (!machine->pmus[i].is_core && pmu_list_find(&machine->pmus[i].events, name))
			return &machine->pmus[i];
	return NULL;
}

static int resolve_counter(const struct request *request, const struct machine *machine,
			   const struct pmu *core, struct resolved *event, struct error *err)
{
	const char *head = request->head, *name = NULL;
	const struct pmu *pmu = machine_find_pmu(machine, head);

	/* On a hybrid machine, cpu/.../ means every type of core. */
	if (!pmu && request->slashed && streq(head, "cpu"))
		pmu = core;
	if (pmu && pmu->is_core && pmu != core)
		return -EXDEV;
	if (pmu && !request->slashed && !startswith(pmu->name, "ibs_") && !pmu_refusal(pmu))
		return request_invalid(request, err, "that is a PMU; write %s/EVENT/", pmu->name);
	if (!pmu && !startswith(head, "ibs_") && !(request->slashed && startswith(head, "cpu_"))) {
		name = head;
		pmu = machine_find_alias(machine, name) ?: core;
	}
	if (!pmu)
		return resolve_missing(request, machine, core, err);
	if (pmu_refusal(pmu))
		return request_unsupported(request, err, "%s", pmu_refusal(pmu));
	return resolve_on_pmu(request, machine, pmu, name, event, err);
}

int request_resolve(const struct request *request, const struct machine *machine,
		    const struct pmu *core, const struct plan_context *context,
		    struct resolved *ret, struct error *err)
{
	const struct generic_event *generic = generic_find(request->head);
	bool bts = !strcasecmp(request->head, "bts") || !strcasecmp(request->head, "intel_bts");
	bool software = generic && generic->type == PERF_TYPE_SOFTWARE;

	*ret = (struct resolved){ .kind = KIND_SOFTWARE, .type = PERF_TYPE_SOFTWARE };
	if (!bts && !software && !request->bp_type)
		return resolve_counter(request, machine, core, ret, err);
	if (request->n_terms)
		return unknown_term(request, NULL, request->terms[0].key, err);
	if (request->bp_type)
		return resolve_breakpoint(request, ret, err);
	if (bts)
		return resolve_bts(request, machine, core, context, ret, err);

	ret->config[0] = generic->config;
	if (generic->config == PERF_COUNT_SW_PAGE_FAULTS ||
	    generic->config == PERF_COUNT_SW_PAGE_FAULTS_MIN ||
	    generic->config == PERF_COUNT_SW_PAGE_FAULTS_MAJ)
		ret->memory = MEMORY_ADDRESS;
	return 0;
}
