// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a CPU can do, and what stands in the way. */
#include "dsd.h"

#define CORE(name) DSD_ABI_CORE_##name

static const struct {
	u8 core, small_core; /* the second is a hybrid part's E-core */
	u8 family, models[8];
} probe_cores[] = {
	{ CORE(CORE2), 0, 6, { 0x0f, 0x17, 0x1d } },
	{ CORE(NEHALEM), 0, 6, { 0x1a, 0x1e, 0x1f, 0x2e, 0x25, 0x2c, 0x2f } },
	{ CORE(SANDY_BRIDGE), 0, 6, { 0x2a, 0x2d, 0x3a, 0x3e } },
	{ CORE(HASWELL), 0, 6, { 0x3c, 0x3f, 0x45, 0x46, 0x3d, 0x47, 0x4f, 0x56 } },
	{ CORE(SKYLAKE), 0, 6, { 0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6, 0x55 } },
	{ CORE(ICE_LAKE), 0, 6, { 0x7d, 0x7e, 0x8c, 0x8d, 0xa7, 0x6a, 0x6c } },
	{ CORE(GOLDEN_COVE), 0, 6, { 0x8f, 0xcf } },
	{ CORE(GOLDEN_COVE), CORE(GRACEMONT), 6, { 0x97, 0x9a, 0xb7, 0xba, 0xbf } },
	{ CORE(GRACEMONT), 0, 6, { 0xbe } },
	{ CORE(REDWOOD_COVE), 0, 6, { 0xad, 0xae } },
	{ CORE(REDWOOD_COVE), CORE(CRESTMONT), 6, { 0xaa, 0xac, 0xb5 } },
	{ CORE(CRESTMONT), 0, 6, { 0xaf, 0xb6 } },
	{ CORE(LION_COVE), CORE(SKYMONT), 6, { 0xbd, 0xc5, 0xc6 } },
	{ CORE(LION_COVE), CORE(DARKMONT), 6, { 0xcc, 0xd5 } },
	{ CORE(DARKMONT), 0, 6, { 0xdd } },
	{ CORE(PANTHER_COVE), CORE(ARCTIC_WOLF), 18, { 0x01, 0x03 } },
	{ CORE(PANTHER_COVE), 0, 19, { 0x01 } },
};

static void probe_block(struct dsd_cpu_info *info, enum dsd_refusal_code code, bool blocked)
{
	if (blocked)
		info->blockers |= DSD_REFUSAL_BIT(code);
}

static struct dsd_cpuid probe_any_leaf(u32 leaf, u32 subleaf)
{
	struct dsd_cpuid r;

	cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
	return r;
}

/* Beyond the last leaf, CPUID would answer with another leaf's values. */
struct dsd_cpuid dsd_cpuid(u32 leaf, u32 subleaf)
{
	if (leaf > probe_any_leaf(0, 0).eax)
		return (struct dsd_cpuid){};
	return probe_any_leaf(leaf, subleaf);
}

/* Whether leaf 0x23, which describes this very core, has all of these subleaves. */
static bool probe_has_subleaves(u32 subleaves)
{
	return dsd_cpuid(7, 0).eax >= 1 && dsd_cpuid(7, 1).eax & BIT(8) &&
	       (dsd_cpuid(0x23, 0).eax & subleaves) == subleaves;
}

static bool probe_has_arch_pebs(void)
{
	return probe_has_subleaves(BIT(4) | BIT(5));
}

static bool probe_is_intel(void)
{
	struct dsd_cpuid id = dsd_cpuid(0, 0);
	u32 name[] = { id.ebx, id.edx, id.ecx };

	return !memcmp(name, "GenuineIntel", sizeof(name));
}

static void probe_signature(struct dsd_cpu_info *info, u32 signature)
{
	info->stepping = signature & 0xf;
	info->model = signature >> 4 & 0xf;
	info->family = signature >> 8 & 0xf;
	if (info->family == 6 || info->family == 15)
		info->model |= signature >> 12 & 0xf0;
	if (info->family == 15)
		info->family += signature >> 20 & 0xff;
}

static void probe_core(struct dsd_cpu_info *info)
{
	u32 identity = dsd_cpuid(0x1a, 0).eax;
	bool small = identity >> 24 == DSD_CORE_TYPE_ATOM;
	unsigned int i;

	if (dsd_cpuid(7, 0).edx & BIT(15))
		info->core_type = identity >> 24;
	if (!info->model)
		return;

	for (i = 0; i < ARRAY_SIZE(probe_cores); i++)
		if (probe_cores[i].family == info->family &&
		    memchr(probe_cores[i].models, info->model, sizeof(probe_cores[i].models)))
			info->core = (small ? probe_cores[i].small_core : 0) ?: probe_cores[i].core;
	/* Arrow Lake H has E-cores of two designs. */
	if (info->core == CORE(SKYMONT) && (identity & 0xffffff) == 2)
		info->core = CORE(CRESTMONT);
}

static void probe_counters(struct dsd_cpu_info *info)
{
	struct dsd_cpuid perfmon = dsd_cpuid(0xa, 0);
	u64 general = BIT_ULL(min(perfmon.eax >> 8 & 0xff, 32U)) - 1;
	u64 fixed = BIT_ULL(perfmon.edx & 0x1f) - 1;

	/* On a hybrid part, leaf 0xa gives only what both kinds of core have. */
	if (probe_has_subleaves(BIT(1))) {
		general = dsd_cpuid(0x23, 1).eax;
		fixed = dsd_cpuid(0x23, 1).ebx;
	}
	info->perfmon_version = perfmon.eax & 0xff;
	info->counter_width = perfmon.eax >> 16 & 0xff;
	info->fixed_width = perfmon.edx >> 5 & 0xff;
	info->counters = general | fixed << DSD_COUNTER_FIXED;
}

static bool probe_format_fits(const struct dsd_cpu_info *info)
{
	if (info->pebs_format == PEBS_ARCHITECTURAL)
		return info->perfmon_version >= 6 && probe_has_arch_pebs();
	switch (info->core) {
	case CORE(UNKNOWN):
		return info->pebs_format <= 6;
	case CORE(CORE2):
		return info->pebs_format == 0;
	case CORE(NEHALEM):
	case CORE(SANDY_BRIDGE):
		return info->pebs_format == 1;
	case CORE(HASWELL):
		return info->pebs_format == 2;
	case CORE(SKYLAKE):
		return info->pebs_format == 3;
	default:
		return pebs_is_adaptive(info->pebs_format);
	}
}

/* PEBS hangs the first Core 2, and Sandy Bridge before these microcode revisions. */
static bool probe_pebs_broken(const struct dsd_cpu_info *info)
{
	u32 microcode = cpu_data(info->cpu).microcode;

	switch (info->family == 6 ? info->model : 0) {
	case 0x0f:
		return true;
	case 0x2a:
		return info->stepping != 7 || microcode < 0x28;
	case 0x2d:
		return !(info->stepping == 6 && microcode >= 0x618) &&
		       !(info->stepping == 7 && microcode >= 0x70c);
	default:
		return false;
	}
}

static void probe_pebs(struct dsd_cpu_info *info, bool has_capabilities, bool in_debug_store)
{
	probe_block(info, DSD_REFUSAL_NO_PEBS, !has_capabilities);
	if (!has_capabilities)
		return;
	info->capabilities = dsd_read_msr(REG_CAPABILITIES);
	info->pebs_format = info->capabilities >> 8 & 0xf;
	probe_block(info, DSD_REFUSAL_NO_PEBS,
		    !in_debug_store && info->pebs_format != PEBS_ARCHITECTURAL);
	probe_block(info, DSD_REFUSAL_PEBS_FORMAT, !probe_format_fits(info));
	probe_block(info, DSD_REFUSAL_CPU_MODEL, info->core == CORE(UNKNOWN));
	probe_block(info, DSD_REFUSAL_ERRATUM, probe_pebs_broken(info));
}

/*
 * DS_AREA says nothing: Linux sets it at boot and leaves it set. Nor does a fixed counter that
 * only counts: the firmware of some servers leaves those on.
 */
static bool probe_pmu_in_use(const struct dsd_cpu_info *info, u64 fixed_ctrl)
{
	unsigned int counter;
	u64 rest;

	dsd_for_each_counter(counter, info->counters & (BIT_ULL(DSD_MAX_GP) - 1), rest)
		if (dsd_read_msr(dsd_select_msr(info, counter)) & SELECT_ENABLE)
			return true;
	for (counter = 0; counter < FIXED_COUNTERS; counter++, fixed_ctrl >>= 4)
		if (fixed_ctrl & FIXED0_LEVELS && fixed_ctrl & FIXED0_INTERRUPT)
			return true;
	return dsd_read_msr(REG_DEBUGCTL) & (DEBUGCTL_TRACE | DEBUGCTL_FREEZE_ON_PMI);
}

static void probe_users(struct dsd_cpu_info *info)
{
	const struct dsd_cpu *cpu = this_cpu_ptr(dsd_cpus);
	u64 fixed_ctrl = cpu->nr_links ? cpu->saved.fixed_ctrl : dsd_read_msr(REG_FIXED_CTRL);

	if (!dsd_counters_are_available())
		probe_block(info, DSD_REFUSAL_COUNTERS_HELD, true);
	else if (!cpu->nr_links && probe_pmu_in_use(info, fixed_ctrl))
		/* From version 6, perf does not show in the reservation, and this is likely it. */
		probe_block(info,
			    info->perfmon_version >= 6 ? DSD_REFUSAL_COUNTERS_HELD
						       : DSD_REFUSAL_FOREIGN_USER,
			    true);
	else if (fixed_ctrl & FIXED0_LEVELS)
		info->counters &= ~DSD_FIXED0;
}

static void probe_features(struct dsd_cpu_info *info)
{
	struct dsd_cpuid features = dsd_cpuid(1, 0);
	bool debug_store = features.edx & BIT(21) && features.ecx & BIT(2);
	u64 misc;

	probe_signature(info, features.eax);
	probe_block(info, DSD_REFUSAL_KPTI, boot_cpu_has(X86_FEATURE_PTI));
	probe_block(info, DSD_REFUSAL_VMX, dsd_guests_are_unseen());
	if (!probe_is_intel() || (!debug_store && !probe_has_arch_pebs())) {
		probe_block(info, DSD_REFUSAL_NO_DS, true);
		return;
	}

	probe_core(info);
	probe_counters(info);
	misc = dsd_read_msr(REG_MISC_ENABLE);
	if (!(misc & MISC_PERFMON) || info->perfmon_version < 2 || info->perfmon_version > 6 ||
	    info->counter_width < 32 || info->counter_width > 63) {
		probe_block(info, DSD_REFUSAL_PERFMON_VERSION, true);
		return;
	}

	probe_block(info, DSD_REFUSAL_NO_BTS,
		    !debug_store || misc & MISC_NO_BTS || !(features.ecx & BIT(4)));
	probe_pebs(info, features.ecx & BIT(15), debug_store && !(misc & MISC_NO_PEBS));
	probe_users(info);
}

u32 dsd_probe_refusal(u64 blockers, bool pebs, bool bts)
{
	if (!pebs)
		blockers &= ~(DSD_REFUSAL_BIT(DSD_REFUSAL_NO_PEBS) |
			      DSD_REFUSAL_BIT(DSD_REFUSAL_PEBS_FORMAT) |
			      DSD_REFUSAL_BIT(DSD_REFUSAL_CPU_MODEL) |
			      DSD_REFUSAL_BIT(DSD_REFUSAL_ERRATUM));
	if (!bts)
		blockers &= ~DSD_REFUSAL_BIT(DSD_REFUSAL_NO_BTS);
	return blockers ? __ffs64(blockers) : DSD_REFUSAL_NONE;
}

void dsd_probe(struct dsd_cpu_info *info)
{
	*info = (struct dsd_cpu_info){ .cpu = smp_processor_id() };
	probe_features(info);
	info->pebs_refusal = dsd_probe_refusal(info->blockers, true, false);
	info->bts_refusal = dsd_probe_refusal(info->blockers, false, true);
	info->sessions = this_cpu_ptr(dsd_cpus)->nr_links;
}
