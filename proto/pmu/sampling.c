/* SPDX-License-Identifier: MIT */
/* How one event is sampled: its precision, its rings, its period and what a sample holds. */
#include <inttypes.h>

#include "pmu/core.h"
#include "pmu/planner.h"
#include "record/record.h"

#define CLOCK_PERIOD_MIN (10 * NS_PER_US) /* the kernel's timer runs no faster */
#define IBS_COUNT_OPS BIT(19)
#define IBS_PERIOD_STEP 16
#define IBS_OP_PERIOD_MIN 0x90
#define CODE_PREC_DIST 0x0100 /* from Ice Lake on */
#define CODE_BRS 0xc4
#define REGS_XMM (~UINT64_C(0) << 32)

/* Primes, so that sampling does not fall into step with a loop. */
#define PERIOD_LOADS 10007
#define PERIOD_COUNTER 100003
#define PERIOD_CYCLES 1000003
#define PERIOD_IBS (UINT64_C(16411) * IBS_PERIOD_STEP)
#define PERIOD_CLOCK (250 * NS_PER_US)

static bool is_generic(const struct resolved *resolved, uint64_t id, uint64_t code)
{
	if (resolved->kind != KIND_CORE || resolved->type == PERF_TYPE_HW_CACHE)
		return false;
	if (resolved->type == PERF_TYPE_HARDWARE)
		return (resolved->config[0] & PERF_HW_EVENT_MASK) == id;
	return resolved->config[0] == code;
}

/* Zen 3's branch sampling, which holds an interrupt back until it has recorded enough branches. */
static bool has_brs(const struct pmu *pmu)
{
	return pmu_list_find(&pmu->events, "branch-brs");
}

static bool is_clock(const struct resolved *resolved)
{
	return resolved->kind == KIND_SOFTWARE && resolved->config[0] <= PERF_COUNT_SW_TASK_CLOCK;
}

/* On AMD, a precise event means IBS to the kernel. Saying so here applies IBS's rules to it. */
static int choose_ibs(struct planner *planner, const struct request *request,
		      struct resolved *resolved, struct plan_event *event, struct error *err)
{
	const struct pmu *ibs = machine_find_pmu(planner->machine, "ibs_op");
	bool cycles = is_generic(resolved, PERF_COUNT_HW_CPU_CYCLES, 0x76);

	if (!cycles && (resolved->type == PERF_TYPE_HARDWARE || resolved->config[0] != 0xc1))
		return request_unsupported(request, err,
					   "on AMD only cycles and r0c1 can be precise, through "
					   "IBS; leave the p out");
	if (request->precise > 2)
		return request_unsupported(request, err, "IBS is at most pp");
	resolved->kind = KIND_IBS;
	resolved->pmu = ibs;
	resolved->type = ibs->type;
	resolved->config[0] = cycles ? 0 : IBS_COUNT_OPS;
	event->attr.precise_ip = event->min_precise = request->precise;
	planner_notice(planner, "%s is sampled through IBS, which is AMD's precise sampling",
		       event->name);
	return 0;
}

/* Before Ice Lake, Intel lists other codes for branches with PEBS than the kernel would use. */
static void choose_pebs_form(struct resolved *resolved)
{
	const struct core *core = resolved->pmu->core;
	const bool misses = is_generic(resolved, PERF_COUNT_HW_BRANCH_MISSES, 0xc5);

	if (!core || core->kind >= CORE_ICE_LAKE || resolved->raw ||
	    !(misses || is_generic(resolved, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 0xc4)))
		return;
	resolved->type = resolved->pmu->type;
	resolved->config[0] = misses ? 0x04c5 : 0x04c4;
}

static int choose_precision(struct planner *planner, const struct request *request,
			    struct resolved *resolved, struct plan_event *event, struct error *err)
{
	const struct machine *machine = planner->machine;
	const struct pmu *pmu = resolved->pmu;
	unsigned int asked = request->precise, most;

	if (resolved->kind == KIND_CORE && resolved->needs_precise && event->output == OUTPUT_COUNT)
		return request_invalid(
			request, err, "it counts only while it samples; put it first in the group");
	if (event->output != OUTPUT_SAMPLES || resolved->kind == KIND_IBS)
		return 0;
	if (resolved->kind != KIND_CORE) {
		if (asked)
			planner_notice(planner,
				       "%s uses no PEBS, so the modifier p changes nothing",
				       event->name);
		return 0;
	}
	if (asked && !machine_is_intel(machine) && machine_find_pmu(machine, "ibs_op"))
		return choose_ibs(planner, request, resolved, event, err);

	most = machine_is_intel(machine) ? MIN(pmu->max_precise, 3) : 0;
	if (!most && (asked || resolved->needs_precise))
		return request_unsupported(request, err, "it needs PEBS, and %s",
					   machine_why_no_pebs(machine));
	if (resolved->needs_precise && (machine->flags & MACHINE_BASIC_PEBS))
		return request_unsupported(request, err,
					   "it needs data addresses, and " WHY_BASIC_PEBS);
	/* The kernel then allows PEBS only to the events in its table. */
	if ((machine->flags & MACHINE_BASIC_PEBS) && resolved->memory == MEMORY_NONE &&
	    (resolved->type != pmu->type || resolved->config[0] != CODE_PREC_DIST) &&
	    !machine->direct)
		most = 0;
	if (asked && !most)
		return request_unsupported(request, err,
					   "this machine's PEBS takes only memory events and "
					   "inst_retired.prec_dist; leave the p out");
	if (resolved->memory == MEMORY_LOAD_LATENCY && (machine->flags & MACHINE_NO_LOAD_LATENCY))
		return request_unsupported(request, err, "%s passes no load latency on",
					   machine->flags & MACHINE_HYPERVISOR ? "the hypervisor"
									       : "the kernel");
	/* These cores give ppp only on counter 0, which cannot measure load latency. */
	if (resolved->memory == MEMORY_LOAD_LATENCY && pmu->core &&
	    pmu->core->kind >= CORE_GOLDEN_COVE && pmu->core->kind <= CORE_PANTHER_COVE)
		most = MIN(most, 2);
	if (asked > most)
		return request_unsupported(request, err,
					   "this CPU gives it at most the precision %.*s",
					   (int)most, "ppp");

	event->min_precise = asked ?: resolved->needs_precise;
	if (request->modifiers & MOD_MOST_PRECISE)
		event->attr.precise_ip = most;
	else if (!asked && (resolved->needs_precise || machine->direct))
		event->attr.precise_ip = MIN(most, 2);
	else
		event->attr.precise_ip = asked;
	if (event->attr.precise_ip)
		choose_pebs_form(resolved);
	return 0;
}

/* IBS cannot tell rings apart; kernels that have the term swfilt do it in software. */
static int check_ibs(struct planner *planner, const struct request *request,
		     const struct resolved *resolved, struct plan_event *event, struct error *err)
{
	const char *filter = pmu_list_find(&resolved->pmu->formats, "swfilt");
	struct perf_event_attr *attr = &event->attr;

	if (planner->machine->flags & MACHINE_NO_IBS)
		return request_unsupported(request, err,
					   "the kernel lists IBS, but it gave no samples with "
					   "addresses when dsd tried it");
	if (planner->context->per_task && (planner->machine->flags & MACHINE_NO_TASK_IBS))
		return request_unsupported(request, err,
					   "this kernel's IBS cannot follow a process; sample the "
					   "whole system (-a) or CPUs (-C), or use Linux 6.12");
	if (request->modifiers & (MOD_NOT_IDLE | MOD_GUEST | MOD_HOST))
		return request_unsupported(request, err, "IBS takes none of I, G and H");
	attr->exclude_hv = 0;
	if (!attr->exclude_kernel && !attr->exclude_user)
		return 0;
	if (filter && streq(filter, "config2:0")) {
		attr->config2 |= 1;
		return 0;
	}
	if (planner->context->user_only)
		return error_set(err, -EACCES, REASON_DENIED,
				 "event '%s': this kernel's IBS always includes kernel code, which "
				 "the daemon may not sample; use a daemon that root runs",
				 request->text);
	return request_unsupported(request, err,
				   "this kernel's IBS cannot tell user from kernel code; leave u "
				   "and k out, and filter on the field mode");
}

static int choose_rings(struct planner *planner, const struct request *request,
			const struct resolved *resolved, struct plan_event *event,
			struct error *err)
{
	unsigned int modifiers = request->modifiers | resolved->rings;
	unsigned int rings = modifiers & MOD_RINGS;
	struct perf_event_attr *attr = &event->attr;

	if (event->output == OUTPUT_BTS_SAMPLES) {
		if (rings & MOD_KERNEL)
			return request_unsupported(request, err,
						   "without intel_bts, the kernel traces only user "
						   "code; leave the k out");
		planner_notice(planner, "bts takes the older route, without intel_bts: user code "
					"only, and no field mispredicted");
		rings = MOD_USER;
	}
	if (planner->context->user_only && (rings & MOD_KERNEL))
		return error_set(
			err, -EACCES, REASON_DENIED,
			"event '%s': the daemon may not sample the kernel; leave the k out, "
			"or use a daemon that root runs",
			request->text);
	if (planner->context->user_only && !rings) {
		planner_notice(planner, "only user code is sampled: the daemon lacks the right to "
					"sample the kernel");
		rings = MOD_USER;
	}
	if (rings) {
		attr->exclude_user = !(rings & MOD_USER);
		attr->exclude_kernel = !(rings & MOD_KERNEL);
		attr->exclude_hv = !(rings & MOD_HYPERVISOR);
	}
	if (attr->exclude_kernel && resolved->kind == KIND_SOFTWARE &&
	    (attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
	     attr->config == PERF_COUNT_SW_CPU_MIGRATIONS ||
	     attr->config == PERF_COUNT_SW_CGROUP_SWITCHES))
		planner_notice(planner,
			       "%s happens only in the kernel, so user code alone has none",
			       event->name);

	attr->exclude_idle = !!(modifiers & MOD_NOT_IDLE);
	if (modifiers & (MOD_GUEST | MOD_HOST)) {
		attr->exclude_guest = !(modifiers & MOD_GUEST);
		attr->exclude_host = !(modifiers & MOD_HOST);
	} else {
		/* Many other PMUs refuse every exclusion. */
		attr->exclude_guest = resolved->kind != KIND_IBS && resolved->kind != KIND_OTHER;
	}
	return resolved->kind == KIND_IBS ? check_ibs(planner, request, resolved, event, err) : 0;
}

static uint64_t default_period(const struct resolved *resolved)
{
	const struct core *core = resolved->pmu ? resolved->pmu->core : NULL;

	if (resolved->kind == KIND_SOFTWARE || resolved->kind == KIND_BREAKPOINT)
		return is_clock(resolved) ? PERIOD_CLOCK : 1;
	if (resolved->kind == KIND_IBS)
		return PERIOD_IBS;
	if (resolved->memory == MEMORY_LOAD_LATENCY)
		return PERIOD_LOADS;
	if (is_generic(resolved, PERF_COUNT_HW_CPU_CYCLES, core ? core->cycles : 0x3c) ||
	    is_generic(resolved, PERF_COUNT_HW_INSTRUCTIONS, core ? core->instructions : 0xc0) ||
	    is_generic(resolved, PERF_COUNT_HW_REF_CPU_CYCLES, 0x3c) ||
	    is_generic(resolved, PERF_COUNT_HW_INSTRUCTIONS, 0xc0) ||
	    is_generic(resolved, PERF_COUNT_HW_INSTRUCTIONS, 0x100))
		return PERIOD_CYCLES;
	return PERIOD_COUNTER;
}

/* Sets the period's bounds, and returns what it must be a multiple of. */
static uint64_t limit_period(const struct resolved *resolved, struct plan_event *event)
{
	const struct core *core = resolved->pmu ? resolved->pmu->core : NULL;
	unsigned int precise = event->attr.precise_ip;
	/* The kernel turns ppp cycles into INST_RETIRED.PREC_DIST. */
	bool prec_dist = (resolved->config[0] & CODE_MASK) == 0x01c0 ||
			 (precise == 3 && is_generic(resolved, PERF_COUNT_HW_CPU_CYCLES, 0x3c));

	event->min_period = is_clock(resolved) ? CLOCK_PERIOD_MIN : 1;
	event->max_period = INT64_MAX;
	if (resolved->kind == KIND_IBS) {
		event->min_period =
			streq(event->pmu, "ibs_op") ? IBS_OP_PERIOD_MIN : IBS_PERIOD_STEP;
		event->max_period -= IBS_PERIOD_STEP - 1;
		return IBS_PERIOD_STEP;
	}
	if (resolved->kind != KIND_CORE)
		return 1;

	/* Also keeps `branches` from turning into BTS, as it would at period 1. */
	event->min_period = 2;
	/* PEBS reloads the counter itself, and some cores write only 31 bits. */
	if (precise)
		event->max_period = INT32_MAX;
	if (has_brs(resolved->pmu) && resolved->config[0] == CODE_BRS)
		event->min_period = resolved->pmu->branches + 1;
	if (!core)
		return 1;
	if (core->kind == CORE_NEHALEM || core->kind == CORE_HASWELL)
		event->min_period = 32;
	if (precise == 3 && core->kind >= CORE_GOLDEN_COVE && core->kind != CORE_GOLDMONT)
		event->min_period = 128;
	if (prec_dist && (core->kind == CORE_HASWELL || core->kind == CORE_BROADWELL))
		event->min_period = 128;
	return prec_dist && core->kind == CORE_BROADWELL ? 64 : 1;
}

static int choose_period(struct planner *planner, const struct request *request,
			 const struct resolved *resolved, struct plan_event *event,
			 struct error *err)
{
	const struct spec *spec = planner->spec;
	const struct plan_stretch stretch = planner->context->stretch;
	uint64_t step = limit_period(resolved, event), limit = planner->machine->max_sample_rate;
	bool own = request->period || request->frequency;
	uint64_t frequency = own ? request->frequency : spec->frequency;
	uint64_t asked = own ? request->period : spec->period, period;

	event->own_period = own;
	if (frequency && spec->max_rate)
		return request_invalid(request, err,
				       "--max-rate steers the period, and with freq= the kernel "
				       "does; give one of them");
	if (frequency) {
		if (frequency > limit && frequency != SPEC_FREQUENCY_MAX)
			planner_notice(planner,
				       "the frequency is %" PRIu64 " Hz, not %" PRIu64
				       ": kernel.perf_event_max_sample_rate allows no more",
				       limit, frequency);
		event->attr.freq = 1;
		event->attr.sample_freq = MIN(frequency, limit);
		event->attr.sample_type |= PERF_SAMPLE_PERIOD;
		return 0;
	}

	period = asked ?: default_period(resolved);
	period = MIN(MAX(period, event->min_period), event->max_period);
	period -= period % step;
	if (asked && period != asked)
		planner_notice(planner,
			       "the period of %s is %" PRIu64 ", not %" PRIu64
			       ", which this machine cannot do",
			       event->name, period, asked);
	if (!own && stretch.to) {
		const unsigned __int128 longer =
			(unsigned __int128)period * stretch.to / stretch.from;

		period = (uint64_t)MIN(longer, (unsigned __int128)event->max_period);
		period -= period % step;
	}
	event->attr.sample_period = period;
	return 0;
}

static int choose_data(struct planner *planner, const struct request *request,
		       const struct resolved *resolved, struct plan_event *event, struct error *err)
{
	const struct spec *spec = planner->spec;
	struct perf_event_attr *attr = &event->attr;
	bool pebs = resolved->kind == KIND_CORE && attr->precise_ip;
	const bool basic = pebs && (planner->machine->flags & MACHINE_BASIC_PEBS);

	if (basic && planner->regs)
		return request_unsupported(request, err,
					   WHY_BASIC_PEBS "; leave out --regs, or the p");
	if (basic && resolved->memory != MEMORY_NONE)
		planner_notice(planner, "%s has no data addresses: " WHY_BASIC_PEBS, event->name);
	if (resolved->kind != KIND_CORE || (pebs && !basic))
		event->memory = resolved->memory;
	if (event->memory != MEMORY_NONE)
		attr->sample_type |= PERF_SAMPLE_ADDR;
	if (event->memory != MEMORY_NONE && spec->phys)
		attr->sample_type |= PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE;
	if (event->memory >= MEMORY_LOAD_LATENCY)
		attr->sample_type |= PERF_SAMPLE_DATA_SRC;
	if (event->memory >= MEMORY_LOAD_LATENCY && event->memory != MEMORY_STORE)
		attr->sample_type |= PERF_SAMPLE_WEIGHT_STRUCT;
	if (pebs && !basic && (planner->machine->flags & MACHINE_RTM))
		attr->sample_type |= PERF_SAMPLE_TRANSACTION;

	if (request->stack ? request->stack > 0 : spec->stack) {
		attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
		/* Newer kernels want the right to sample the kernel for its frames alone. */
		attr->exclude_callchain_kernel = attr->exclude_kernel;
	}
	if (!request->stack && spec_stack_dump(spec)) {
		attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
		attr->sample_regs_user = UNWIND_REGS;
		attr->sample_stack_user = (uint32_t)spec->stack_dump;
		/* For a precise sample, only the first user frame tells where the interrupt came.
		 */
		attr->exclude_callchain_user = !attr->precise_ip;
	}
	if (!ARCH_IS_X86 && spec->stack && spec->stack_dump)
		planner_notice(planner, "stacks follow frame pointers, since dsd unwinds only x86");
	if (!ARCH_IS_X86 && planner->regs)
		return request_unsupported(request, err,
					   "dsd knows only the registers of x86; leave --regs out");
	if (spec->lbr && resolved->kind == KIND_CORE) {
		if (!resolved->pmu->branches)
			return request_unsupported(request, err,
						   "-b needs last branch records, and the kernel "
						   "offers none on this CPU; leave -b out");
		if (has_brs(resolved->pmu) && (resolved->type != resolved->pmu->type ||
					       resolved->config[0] != CODE_BRS || attr->freq))
			return request_unsupported(request, err,
						   "this CPU gives last branches only with the "
						   "event branch-brs at a fixed period; use that, "
						   "or leave -b out");
		attr->sample_type |= PERF_SAMPLE_BRANCH_STACK;
		attr->branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
	}
	if ((planner->regs & REGS_XMM) &&
	    (!pebs || (resolved->pmu->core && resolved->pmu->core->format < 4)))
		return request_unsupported(request, err,
					   "XMM registers come only with a precise event on Ice "
					   "Lake or later; leave them out of --regs");
	if (planner->regs) {
		attr->sample_type |= PERF_SAMPLE_REGS_INTR;
		attr->sample_regs_intr = planner->regs;
	}
	/* The interrupt may have come in the kernel though the sampled ip is the user's. */
	if (planner->regs && resolved->kind == KIND_IBS && !(planner->regs & BIT(REG_SP))) {
		attr->sample_regs_intr |= BIT(REG_SP);
		planner_notice(planner,
			       "IBS has the registers of its interrupt, so sp is added: it tells "
			       "whether they are the kernel's");
	}
	return 0;
}

/*
 * Between two tasks that inherited the same events, the kernel lets the events run on, so one batch
 * holds the branches of both. From Linux 6.12 on it stops events that sample their count. On older
 * kernels, the records of task switches show the reader which batches are mixed.
 */
static void keep_tasks_apart(const struct machine *machine, struct perf_event_attr *attr)
{
	attr->context_switch = !!(machine->flags & MACHINE_NO_INHERITED_COUNTS);
	attr->sample_type |= attr->context_switch ? PERF_SAMPLE_STREAM_ID : PERF_SAMPLE_READ;
}

static int fill_bts(const struct planner *planner, const struct request *request,
		    struct plan_event *event, struct error *err)
{
	if (request->period > 1 || request->frequency || request->precise || request->stack > 0 ||
	    (request->modifiers & MOD_READ))
		return request_invalid(request, err,
				       "BTS records every branch and nothing else; it takes no "
				       "period, frequency, call graph, p or S");
	event->attr.sample_period = event->min_period = event->max_period = 1;
	event->own_period = true;
	if (event->output == OUTPUT_BTS_SAMPLES)
		event->attr.sample_type |= PERF_SAMPLE_ADDR;
	if (planner->context->per_task && !planner->machine->direct)
		keep_tasks_apart(planner->machine, &event->attr);
	return 0;
}

int planner_fill(struct planner *planner, const struct request *request, struct resolved *resolved,
		 struct plan_event *event, struct error *err)
{
	struct perf_event_attr *attr = &event->attr;
	int r = choose_precision(planner, request, resolved, event, err);

	if (r < 0)
		return r;
	if (resolved->borrowed)
		planner_notice(planner,
			       "%s is encoded as on Sapphire Rapids, which has the same core: "
			       "libpfm4 has no table for this CPU",
			       event->name);
	attr->size = sizeof(*attr);
	attr->type = resolved->type;
	attr->config = resolved->config[0];
	attr->config1 = resolved->config[1];
	attr->config2 = resolved->config[2];
	attr->bp_type = request->bp_type;
	attr->read_format = plan_read_format(planner->machine);
	event->hardware = resolved->kind != KIND_SOFTWARE && resolved->kind != KIND_BREAKPOINT;
	snprintf(event->pmu, sizeof(event->pmu), "%s",
		 resolved->pmu	    ? resolved->pmu->name
		 : request->bp_type ? "breakpoint"
				    : "software");

	r = choose_rings(planner, request, resolved, event, err);
	if (r < 0 || event->output == OUTPUT_COUNT || event->output == OUTPUT_NONE)
		return r;

	attr->sample_id_all = 1;
	attr->sample_type =
		PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
	if (plan_event_is_bts(event))
		return fill_bts(planner, request, event, err);
	return choose_period(planner, request, resolved, event, err)
		       ?: choose_data(planner, request, resolved, event, err);
}
