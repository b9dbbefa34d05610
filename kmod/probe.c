// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a CPU can do, what stands in the way, and the reservation that keeps perf out. */
#include "dsd.h"

#include <linux/module.h>
#include <asm/nmi.h>
#include <asm/processor.h>

static bool allow_perfmon6;
module_param(allow_perfmon6, bool, 0644);
MODULE_PARM_DESC(allow_perfmon6, "Run on perfmon version 6, where perf cannot be kept out");

#define CORE(name) DSD_ABI_CORE_##name

static const struct {
	u8 core, small_core; /* the second is a hybrid part's E-core */
	u8 models[8]; /* of family 6 */
} probe_cores[] = {
	{ CORE(CORE2), 0, { 0x0f, 0x17, 0x1d } },
	{ CORE(NEHALEM), 0, { 0x1a, 0x1e, 0x1f, 0x2e, 0x25, 0x2c, 0x2f } },
	{ CORE(SANDY_BRIDGE), 0, { 0x2a, 0x2d, 0x3a, 0x3e } },
	{ CORE(HASWELL), 0, { 0x3c, 0x3f, 0x45, 0x46, 0x3d, 0x47, 0x4f, 0x56 } },
	{ CORE(SKYLAKE), 0, { 0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6, 0x55 } },
	{ CORE(ICE_LAKE), 0, { 0x7d, 0x7e, 0x8c, 0x8d, 0xa7, 0x6a, 0x6c } },
	{ CORE(GOLDEN_COVE), 0, { 0x8f, 0xcf } },
	{ CORE(GOLDEN_COVE), CORE(GRACEMONT), { 0x97, 0x9a, 0xb7, 0xba, 0xbf } },
	{ CORE(GRACEMONT), 0, { 0xbe } },
	{ CORE(REDWOOD_COVE), 0, { 0xad, 0xae } },
	{ CORE(REDWOOD_COVE), CORE(CRESTMONT), { 0xaa, 0xac, 0xb5 } },
	{ CORE(CRESTMONT), 0, { 0xaf, 0xb6 } },
	{ CORE(LION_COVE), CORE(SKYMONT), { 0xbd, 0xc5, 0xc6 } },
};

static unsigned int counters_holders;

static void counters_release_below(unsigned int count)
{
	while (count--) {
		release_evntsel_nmi(REG_SELECT + count);
		release_perfctr_nmi(REG_COUNTER + count);
	}
}

/* Where counters take full-width writes, only the event selects collide with perf's claim. */
static bool counters_claim(void)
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
	counters_release_below(i);
	return false;
}

bool dsd_counters_reserve(void)
{
	if (WARN_ON_ONCE(!in_task()) || (!counters_holders && !counters_claim()))
		return false;
	counters_holders++;
	return true;
}

void dsd_counters_release(void)
{
	if (!--counters_holders)
		counters_release_below(DSD_MAX_GP);
}

/* A start asks this on all CPUs at once, while it holds the counters: nothing is written then. */
static bool counters_are_available(void)
{
	if (counters_holders)
		return true;
	if (!counters_claim())
		return false;
	counters_release_below(DSD_MAX_GP);
	return true;
}

u32 dsd_select_msr(const struct dsd_cpu_info *info, unsigned int counter)
{
	return info->perfmon_version >= 6 ? REG_V6_SELECT + 4 * counter : REG_SELECT + counter;
}

u32 dsd_counter_msr(const struct dsd_cpu_info *info, unsigned int counter)
{
	if (counter == DSD_COUNTER_FIXED)
		return info->perfmon_version >= 6 ? REG_V6_FIXED_COUNTER : REG_FIXED_COUNTER;
	return info->perfmon_version >= 6 ? REG_V6_COUNTER + 4 * counter : REG_COUNTER + counter;
}

static void probe_block(struct dsd_cpu_info *info, enum dsd_refusal_code code, bool blocked)
{
	if (blocked)
		info->blockers |= DSD_REFUSAL_BIT(code);
}

/* Beyond the last leaf, CPUID would answer with another leaf's values. */
static struct dsd_cpuid probe_leaf(u32 leaf, u32 subleaf)
{
	if (leaf > dsd_hw->cpuid(0, 0).eax)
		return (struct dsd_cpuid){};
	return dsd_hw->cpuid(leaf, subleaf);
}

static bool probe_is_intel(void)
{
	struct dsd_cpuid id = dsd_hw->cpuid(0, 0);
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
	u32 identity = probe_leaf(0x1a, 0).eax;
	bool small = identity >> 24 == DSD_CORE_TYPE_ATOM;
	unsigned int i;

	if (probe_leaf(7, 0).edx & BIT(15))
		info->core_type = identity >> 24;
	if (info->family != 6 || !info->model)
		return;

	for (i = 0; i < ARRAY_SIZE(probe_cores); i++)
		if (memchr(probe_cores[i].models, info->model, sizeof(probe_cores[i].models)))
			info->core = (small ? probe_cores[i].small_core : 0) ?: probe_cores[i].core;
	/* Arrow Lake H has E-cores of two designs. */
	if (info->core == CORE(SKYMONT) && (identity & 0xffffff) == 2)
		info->core = CORE(CRESTMONT);
}

static void probe_counters(struct dsd_cpu_info *info)
{
	struct dsd_cpuid perfmon = probe_leaf(0xa, 0);
	u64 general = BIT_ULL(min(perfmon.eax >> 8 & 0xff, 32U)) - 1;
	u64 fixed = BIT_ULL(perfmon.edx & 0x1f) - 1;

	/* On a hybrid part, leaf 0xa gives only what both kinds of core have. */
	if (probe_leaf(7, 0).eax >= 1 && probe_leaf(7, 1).eax & BIT(8) &&
	    probe_leaf(0x23, 0).eax & BIT(1)) {
		general = probe_leaf(0x23, 1).eax;
		fixed = probe_leaf(0x23, 1).ebx;
	}
	info->perfmon_version = perfmon.eax & 0xff;
	info->counter_width = perfmon.eax >> 16 & 0xff;
	info->fixed_width = perfmon.edx >> 5 & 0xff;
	info->counters = general | fixed << DSD_COUNTER_FIXED;
}

static bool probe_format_fits(const struct dsd_cpu_info *info)
{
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
		return info->pebs_format >= PEBS_ADAPTIVE && info->pebs_format <= 6 &&
		       info->capabilities & DSD_CAP_BASELINE;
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

static void probe_pebs(struct dsd_cpu_info *info, bool has_capabilities)
{
	probe_block(info, DSD_REFUSAL_NO_PEBS, !has_capabilities);
	if (!has_capabilities)
		return;
	info->capabilities = dsd_hw->read_msr(REG_CAPABILITIES);
	info->pebs_format = info->capabilities >> 8 & 0xf;
	probe_block(info, DSD_REFUSAL_PEBS_FORMAT, !probe_format_fits(info));
	probe_block(info, DSD_REFUSAL_CPU_MODEL, info->core == CORE(UNKNOWN));
	probe_block(info, DSD_REFUSAL_ERRATUM, probe_pebs_broken(info));
}

/* DS_AREA says nothing: Linux sets it at boot and leaves it set. */
static bool probe_pmu_in_use(const struct dsd_cpu_info *info)
{
	unsigned int counter;
	u64 rest;

	dsd_for_each_counter(counter, info->counters & (BIT_ULL(DSD_MAX_GP) - 1), rest)
		if (dsd_hw->read_msr(dsd_select_msr(info, counter)) & SELECT_ENABLE)
			return true;
	return dsd_hw->read_msr(REG_FIXED_CTRL) & FIXED_ANY_ENABLED ||
	       dsd_hw->read_msr(REG_DEBUGCTL) & (DEBUGCTL_TRACE | DEBUGCTL_FREEZE_ON_PMI);
}

static void probe_users(struct dsd_cpu_info *info)
{
	if (!counters_are_available())
		probe_block(info, DSD_REFUSAL_COUNTERS_HELD, true);
	else if (!this_cpu_ptr(dsd_cpus)->owned)
		probe_block(info, DSD_REFUSAL_FOREIGN_USER, probe_pmu_in_use(info));
}

static void probe_features(struct dsd_cpu_info *info)
{
	struct dsd_cpuid features = probe_leaf(1, 0);
	u64 misc;

	probe_signature(info, features.eax);
	probe_block(info, DSD_REFUSAL_KPTI, boot_cpu_has(X86_FEATURE_PTI));
	probe_block(info, DSD_REFUSAL_VMX, dsd_hw->read_cr4() & X86_CR4_VMXE);
	if (!probe_is_intel() || !(features.edx & BIT(21)) || !(features.ecx & BIT(2))) {
		probe_block(info, DSD_REFUSAL_NO_DS, true);
		return;
	}

	probe_core(info);
	probe_counters(info);
	misc = dsd_hw->read_msr(REG_MISC_ENABLE);
	if (!(misc & MISC_PERFMON) || info->perfmon_version < 2 || info->perfmon_version > 6 ||
	    info->counter_width < 32 || info->counter_width > 63) {
		probe_block(info, DSD_REFUSAL_PERFMON_VERSION, true);
		return;
	}

	probe_block(info, DSD_REFUSAL_PERFMON_6, info->perfmon_version == 6 && !allow_perfmon6);
	probe_block(info, DSD_REFUSAL_NO_BTS, misc & MISC_NO_BTS || !(features.ecx & BIT(4)));
	probe_block(info, DSD_REFUSAL_NO_PEBS, misc & MISC_NO_PEBS);
	probe_pebs(info, features.ecx & BIT(15));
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
	struct dsd_link *link;
	unsigned int i;

	*info = (struct dsd_cpu_info){ .cpu = smp_processor_id() };
	probe_features(info);
	info->pebs_refusal = dsd_probe_refusal(info->blockers, true, false);
	info->bts_refusal = dsd_probe_refusal(info->blockers, false, true);
	dsd_for_each_link(this_cpu_ptr(dsd_cpus), link, i)
		info->sessions++;
}
