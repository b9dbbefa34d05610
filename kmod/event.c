// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Which events can be sampled on which counters. An event that is not listed is refused: on a
 * counter that cannot take it, the hardware would say nothing and record nothing, or nonsense.
 */
#include "dsd.h"

#define SNB_TO_SKL (ON(SANDY_BRIDGE) | ON(HASWELL) | ON(SKYLAKE))
#define BASELINE (ON(ICE_LAKE) | COVES | MONTS)

#define EXACT 0xffffffff
#define ANY_UMASK 0xffff00ff
#define ANY_GP (BIT_ULL(DSD_MAX_GP) - 1)

#define EVENT_INSTRUCTIONS 0x00c0
#define EVENT_DISTRIBUTED 0x01c0
#define EVENT_FIXED0 0x0100
#define EVENT_BRANCHES 0x00c4 /* and 0x00c5, the mispredicted ones */
#define UMASK_ALL_BRANCHES_PEBS 0x0400
#define EVENT_LOAD_LATENCY_AUX 0x8203
#define LDLAT_MIN 3
#define KERNEL_PERIOD_MIN 32
#define KERNEL_PERIOD_MIN_EVERY_CYCLE 512
#define KERNEL_PERIOD_TIMES_BYTES BIT_ULL(21)

/* The first match counts. */
static const struct event_rule {
	u32 cores, code, mask;
	u64 counters;
	enum dsd_event_kind kind;
} event_rules[] = {
	{ ON(CORE2), 0x00c0, EXACT, 0x1 },
	{ ON(CORE2), 0x00c5, EXACT, 0x1 },
	{ ON(CORE2), 0xcb, ANY_UMASK, 0x1 },
	{ ON(CORE2), 0x108000c0, EXACT, 0x1 },

	{ ON(NEHALEM), 0x100b, EXACT, 0xf, DSD_KIND_LOAD_LATENCY },
	{ ON(NEHALEM), 0x0b, ANY_UMASK, 0xf },
	{ ON(NEHALEM), 0x0f, ANY_UMASK, 0xf },
	{ ON(NEHALEM), 0xcb, ANY_UMASK, 0xf },
	{ ON(NEHALEM) | ON(SKYLAKE), 0x108000c0, EXACT, 0xf },

	{ ON(SANDY_BRIDGE), 0x01cd, EXACT, 0x8, DSD_KIND_LOAD_LATENCY },
	{ ON(SANDY_BRIDGE), 0x02cd, EXACT, 0x8, DSD_KIND_PRECISE_STORE },
	{ ON(HASWELL) | ON(SKYLAKE), 0x01cd, EXACT, 0xf, DSD_KIND_LOAD_LATENCY },
	{ ON(SANDY_BRIDGE) | ON(HASWELL), 0x108001c2, EXACT, 0xf },
	{ SNB_TO_SKL, EVENT_DISTRIBUTED, EXACT, 0x2 },
	{ SNB_TO_SKL, 0x108001c0, EXACT, 0x2 },

	{ ON(ICE_LAKE), 0x01cd, EXACT, 0xff, DSD_KIND_LOAD_LATENCY },
	{ ON(ICE_LAKE), EVENT_DISTRIBUTED, EXACT, DSD_FIXED0 },
	{ ON(LION_COVE), 0x01cd, EXACT, 0x3fc, DSD_KIND_LOAD_LATENCY },
	{ ON(PANTHER_COVE), 0x01cd, EXACT, 0xfc, DSD_KIND_LOAD_LATENCY },
	{ ON(LION_COVE) | ON(PANTHER_COVE), 0x02cd, EXACT, 0x3 },
	{ COVES, 0x01cd, EXACT, 0xfe, DSD_KIND_LOAD_LATENCY },
	{ COVES, 0x02cd, EXACT, 0x1 },
	{ COVES, 0xc0, ANY_UMASK, 0xfe },
	{ ON(DARKMONT) | ON(ARCTIC_WOLF), 0x05d0, EXACT, 0xff, DSD_KIND_LOAD_LATENCY },
	{ ON(ARCTIC_WOLF), 0x21d3, EXACT, 0x1 },
	{ ON(ARCTIC_WOLF), 0x22d3, EXACT, 0x1 },
	{ MONTS, 0x05d0, EXACT, 0x3, DSD_KIND_LOAD_LATENCY },
	{ MONTS, 0x06d0, EXACT, 0x3f },
	{ MONTS, 0xd0, ANY_UMASK & ~0x3, ANY_GP },
	{ BASELINE, EVENT_FIXED0, EXACT, DSD_FIXED0 },
	{ BASELINE, 0x003c, EXACT, ANY_GP },
	{ BASELINE, 0xd4, ANY_UMASK, 0xf },

	/* Retired loads and stores (0xd0 to 0xd3), instructions, micro-operations and branches. */
	{ SNB_TO_SKL | BASELINE, 0xd0, ANY_UMASK & ~0x3, 0xf },
	{ ON(NEHALEM) | BASELINE, 0xc0, ANY_UMASK, ANY_GP },
	{ ON(NEHALEM) | SNB_TO_SKL | BASELINE, 0xc2, ANY_UMASK, ANY_GP },
	{ ON(NEHALEM) | SNB_TO_SKL | BASELINE, 0xc4, ANY_UMASK & ~0x1, ANY_GP },
};

static const struct event_rule *event_rule(const struct dsd_cpu_info *info, u64 config)
{
	const struct event_rule *rule;

	for (rule = event_rules; rule < event_rules + ARRAY_SIZE(event_rules); rule++)
		if (rule->cores & BIT(info->core) && config <= U32_MAX &&
		    (config & rule->mask) == rule->code)
			return rule;
	return NULL;
}

/* The counters that exist, can do PEBS, and have a reset slot. */
static u64 event_usable_counters(const struct dsd_cpu_info *info)
{
	struct dsd_cpuid arch = dsd_cpuid(0x23, 5);

	if (info->pebs_format == PEBS_ARCHITECTURAL)
		return info->counters & ((arch.eax & ANY_GP) | (arch.ecx & 1 ? DSD_FIXED0 : 0));
	/* The microcode's workaround for TSX corrupts counter 3. */
	if (info->core == DSD_ABI_CORE_SKYLAKE && dsd_cpuid(7, 0).edx & BIT(13))
		return info->counters & 0x7;
	if (info->pebs_format < PEBS_ADAPTIVE)
		return info->counters & 0xf;
	if (!(info->capabilities & DSD_CAP_BASELINE))
		return info->counters & 0xff;
	return info->counters & (DSD_FIXED0 | (info->pebs_format == 4 ? 0xff : ANY_GP));
}

/* Without the baseline bit, as in a KVM guest, records are basic and there is no load latency. */
static bool event_fields_exist(const struct dsd_event *event, const struct dsd_cpu_info *info)
{
	u64 groups = dsd_event_groups(event);

	if (info->pebs_format == PEBS_ARCHITECTURAL)
		return !(arch_groups(groups) & ~((u64)dsd_cpuid(0x23, 4).ebx << 32));
	return info->pebs_format < PEBS_ADAPTIVE || info->capabilities & DSD_CAP_BASELINE ||
	       (!groups && event->kind != DSD_KIND_LOAD_LATENCY);
}

static u64 event_even_counters(const struct dsd_cpu_info *info)
{
	struct dsd_cpuid arch = dsd_cpuid(0x23, 5);

	if (info->pebs_format == PEBS_ARCHITECTURAL)
		return arch.ebx | (u64)arch.edx << DSD_COUNTER_FIXED;
	switch (info->core) {
	case DSD_ABI_CORE_GOLDEN_COVE:
	case DSD_ABI_CORE_REDWOOD_COVE:
	case DSD_ABI_CORE_GRACEMONT:
		return DSD_FIXED0 | 0x1;
	case DSD_ABI_CORE_CRESTMONT:
	case DSD_ABI_CORE_SKYMONT:
		return DSD_FIXED0 | 0x3;
	case DSD_ABI_CORE_LION_COVE:
		return DSD_FIXED0;
	default:
		return U64_MAX;
	}
}

/* Sampling the kernel slows its interrupts down too, which must be over before the next comes. */
static u32 event_kernel_period_min(u64 config)
{
	u8 event = config;

	/* Fixed counter 0, cycles, instructions and micro-operations. */
	return !event || event == 0x3c || event == 0xc0 || event == 0xc2
		       ? KERNEL_PERIOD_MIN_EVERY_CYCLE
		       : KERNEL_PERIOD_MIN;
}

static bool event_period_fits(const struct dsd_event_config *config,
			      const struct dsd_cpu_info *info, u64 pebs_bytes)
{
	bool haswell = info->core == DSD_ABI_CORE_HASWELL;
	bool broadwell = haswell && memchr("\x3d\x47\x4f\x56", info->model, 4);
	bool distributed = (config->config & 0xffff) == EVENT_DISTRIBUTED;

	if (info->pebs_format == 0)
		pebs_bytes = PAGE_SIZE;
	if (config->flags & DSD_EVENT_KERNEL &&
	    (config->period * pebs_bytes < KERNEL_PERIOD_TIMES_BYTES ||
	     config->period < event_kernel_period_min(config->config)))
		return false;
	if (broadwell && distributed && config->period % 64)
		return false;
	if (config->flags & DSD_EVENT_EVEN || (haswell && distributed))
		return config->period >= 128;
	return config->period >= (haswell || info->core == DSD_ABI_CORE_NEHALEM ? 32 : 2);
}

static u32 link_plan_event(struct dsd_link *link, const struct dsd_cpu_info *info, int index)
{
	const struct dsd_session_config *session = &link->session->config;
	struct dsd_event *event = &link->events[link->nr_events++];
	struct dsd_event_config *config = &event->config;
	const struct event_rule *rule;
	bool even;

	*event = (struct dsd_event){ .link = link,
				     .config = session->events[index],
				     .index = index };
	even = config->flags & DSD_EVENT_EVEN;
	if (even && config->config == EVENT_INSTRUCTIONS && BIT(info->core) & BASELINE)
		config->config = EVENT_FIXED0;
	/* For these cores Intel does not list the architectural codes as PEBS events. */
	if ((config->config & ~1ULL) == EVENT_BRANCHES && BIT(info->core) & SNB_TO_SKL)
		config->config |= UMASK_ALL_BRANCHES_PEBS;

	rule = event_rule(info, config->config);
	if (!rule)
		return DSD_REFUSAL_EVENT;
	event->kind = rule->kind;
	event->allowed = rule->counters & event_usable_counters(info);
	if (even)
		event->allowed &= event_even_counters(info);
	if (!event->allowed || !event_fields_exist(event, info))
		return DSD_REFUSAL_EVENT;
	if (!event_period_fits(config, info, session->pebs_bytes))
		return DSD_REFUSAL_PERIOD;

	if (event->kind != DSD_KIND_LOAD_LATENCY) {
		config->ldlat = 0;
		return DSD_REFUSAL_NONE;
	}
	config->ldlat = max_t(u16, config->ldlat, LDLAT_MIN);
	if (link->ldlat && link->ldlat != config->ldlat)
		return DSD_REFUSAL_TOO_MANY_EVENTS;
	link->ldlat = config->ldlat;
	return DSD_REFUSAL_NONE;
}

u32 dsd_link_plan(struct dsd_link *link, const struct dsd_cpu_info *info, int *culprit)
{
	const struct dsd_session_config *config = &link->session->config;
	unsigned int i;
	u32 code;

	if (link->planned)
		return DSD_REFUSAL_NONE;

	link->nr_events = 0;
	link->ldlat = 0;
	for (i = 0; i < config->nr_events; i++) {
		if (config->events[i].core_type && config->events[i].core_type != info->core_type)
			continue;
		code = link_plan_event(link, info, i);
		if (code) {
			*culprit = i;
			return code;
		}
	}

	/* Without this event beside it, load latency reports wrong data sources. */
	if (link->ldlat && info->core == DSD_ABI_CORE_GOLDEN_COVE)
		link->events[link->nr_events++] = (struct dsd_event){
			.link = link,
			.config.config = EVENT_LOAD_LATENCY_AUX,
			.config.flags = DSD_EVENT_USER | DSD_EVENT_KERNEL,
			.kind = DSD_KIND_AUXILIARY,
			.allowed = 0xf & info->counters,
			.index = -1,
		};
	link->planned = true;
	return DSD_REFUSAL_NONE;
}

/* Those with the least choice go first, and take high counters, which fewer events can use. */
u32 dsd_link_allot(struct dsd_link *link, u64 taken, int *culprit)
{
	struct dsd_event *event;
	unsigned int choices;
	u64 mine = 0, free;

	if (link->counters && !(link->counters & taken))
		return DSD_REFUSAL_NONE;

	link->counters = 0;
	for (choices = 0; choices <= DSD_MAX_GP; choices++) {
		for (event = link->events; event < link->events + link->nr_events; event++) {
			if (hweight64(event->allowed & ~taken) != choices)
				continue;
			free = event->allowed & ~taken & ~mine;
			if (!free) {
				*culprit = event->index;
				return taken ? DSD_REFUSAL_NO_COUNTER : DSD_REFUSAL_TOO_MANY_EVENTS;
			}
			event->counter = fls64(free) - 1;
			mine |= BIT_ULL(event->counter);
		}
	}
	link->counters = mine;
	return DSD_REFUSAL_NONE;
}
