// SPDX-License-Identifier: MIT
/* Intel's MSRs, but for those of LBR. A reserved bit or an absent register gives #GP. */
#include "pmu.h"

#define MSR_COUNTER 0xc1
#define MSR_ARCH_CAPABILITIES 0x10a
#define MSR_SELECT 0x186
#define MSR_MISC_ENABLE 0x1a0
#define MSR_OFFCORE 0x1a6
#define MSR_DEBUGCTL 0x1d9
#define MSR_FIXED_COUNTER 0x309
#define MSR_METRICS 0x329
#define MSR_CAPABILITIES 0x345
#define MSR_FIXED_CTRL 0x38d
#define MSR_STATUS 0x38e
#define MSR_GLOBAL_CTRL 0x38f
#define MSR_STATUS_RESET 0x390
#define MSR_PEBS_ENABLE 0x3f1
#define MSR_DATA_CFG 0x3f2
#define MSR_PEBS_BASE 0x3f4
#define MSR_PEBS_INDEX 0x3f5
#define MSR_LATENCY_THRESHOLD 0x3f6
#define MSR_FRONTEND 0x3f7
#define MSR_WIDE_COUNTER 0x4c1
#define MSR_DS_AREA 0x600
#define MSR_V6_GENERAL 0x1900
#define MSR_V6_FIXED 0x1980

#define LEGACY_COUNTERS 10
#define GLOBAL_METRICS BIT(48)
#define CONFIG_C_BITS (UINT32_MAX | BIT(40) | BIT(41) | BIT(49) | BIT(61) | BIT(62) | BIT(63))
#define PEBS_INDEX_BITS (0x7fffffULL << 4 | BIT(31) | BIT(32) | 0x7fffffULL << 36)

static enum msr_result constant(uint64_t content, uint64_t *value, bool write)
{
	if (write)
		return MSR_FAULT;
	*value = content;
	return MSR_DONE;
}

static bool has_wide_writes(const struct cpu *cpu)
{
	return !cpu_is(cpu, CORE2 | NEHALEM);
}

static uint64_t capabilities(const struct cpu *cpu)
{
	/* Bits 6 and 7: records have the registers, as they are after the instruction. */
	return cpu->core->lbr_format | BIT(6) | BIT(7) | pebs_format() << 8 |
	       (has_wide_writes(cpu) ? BIT(13) : 0) | (has_baseline(cpu) ? BIT(14) : 0) |
	       (has_retire_latency(cpu) ? BIT(17) : 0);
}

/* Bit 0 has Linux use string instructions, and bit 7 says that there is a PMU. */
static uint64_t misc_enable(void)
{
	return BIT(0) | BIT(7) | (settings.no_bts || profile->guest ? BIT(11) : 0) |
	       (settings.no_pebs || pebs_format() == FORMAT_ARCHITECTURAL ? BIT(12) : 0);
}

static enum msr_result select_msr(struct cpu *cpu, unsigned int i, uint64_t *value, bool write)
{
	return msr_access(&cpu->pmu.counters[i].select, value, write,
			  UINT32_MAX | (has_baseline(cpu) ? SELECT_ADAPTIVE : 0));
}

/* Each counter has four: its value, its select, CFG_B and CFG_C. */
static enum msr_result v6_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write)
{
	unsigned int i = (msr - MSR_V6_GENERAL) / 4;

	if (perfmon_version() < 6 || !(all_counters(cpu->core) & BIT(i)))
		return MSR_FAULT;
	if (msr % 4 == 0)
		return counter_msr(&cpu->pmu.counters[i], value, write);
	if (msr % 4 == 1 && i < FIXED)
		return select_msr(cpu, i, value, write);
	if (msr % 4 == 3 && pebs_format() == FORMAT_ARCHITECTURAL)
		return msr_access(&cpu->pmu.counters[i].config_c, value, write, CONFIG_C_BITS);
	return MSR_FAULT;
}

static enum msr_result per_counter_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write)
{
	struct counter *counters = cpu->pmu.counters;
	unsigned int general = cpu->core->general;

	switch (msr) {
	case MSR_COUNTER ... MSR_COUNTER + LEGACY_COUNTERS - 1:
		if (write)
			*value = (int32_t)*value & COUNTER_MASK;
		return msr - MSR_COUNTER < general
			       ? counter_msr(&counters[msr - MSR_COUNTER], value, write)
			       : MSR_FAULT;
	case MSR_WIDE_COUNTER ... MSR_WIDE_COUNTER + LEGACY_COUNTERS - 1:
		return msr - MSR_WIDE_COUNTER < general && has_wide_writes(cpu)
			       ? counter_msr(&counters[msr - MSR_WIDE_COUNTER], value, write)
			       : MSR_FAULT;
	case MSR_SELECT ... MSR_SELECT + LEGACY_COUNTERS - 1:
		return msr - MSR_SELECT < general ? select_msr(cpu, msr - MSR_SELECT, value, write)
						  : MSR_FAULT;
	case MSR_FIXED_COUNTER ... MSR_FIXED_COUNTER + COUNTERS - FIXED - 1:
		return msr - MSR_FIXED_COUNTER < cpu->core->fixed
			       ? counter_msr(&counters[FIXED + msr - MSR_FIXED_COUNTER], value,
					     write)
			       : MSR_FAULT;
	case MSR_V6_GENERAL ... MSR_V6_FIXED + 4 * (COUNTERS - FIXED) - 1:
		return v6_msr(cpu, msr, value, write);
	default:
		return MSR_NOT_MINE;
	}
}

/* The CPU may be writing a record through the old address. */
static enum msr_result buffer_msr(struct cpu *cpu, const char *name, uint64_t *msr, uint64_t *value,
				  bool write, bool in_use)
{
	if (write && *value != *msr && in_use)
		breach(cpu, "%s changed while recording", name);
	return msr_access(msr, value, write, UINT64_MAX);
}

static enum msr_result pebs_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write)
{
	bool architectural = pebs_format() == FORMAT_ARCHITECTURAL;
	struct pmu *pmu = &cpu->pmu;
	bool pebs = cpu->sampling || pmu->late_record.size;

	switch (msr) {
	case MSR_DS_AREA:
		if (settings.no_ds)
			return MSR_FAULT;
		return buffer_msr(cpu, "DS_AREA", &pmu->ds_area, value, write,
				  pmu->buffers[BUFFER_BTS].recording || (pebs && !architectural));
	case MSR_PEBS_ENABLE:
		if (architectural)
			return MSR_FAULT;
		/* Before Ice Lake, the upper half switches load latency on. */
		return msr_access(&pmu->pebs_enable, value, write,
				  settings.no_pebs	       ? 0
				  : cpu_is(cpu, CORE2)	       ? 0x1
				  : cpu_is(cpu, FROM_ICE_LAKE) ? all_counters(cpu->core)
							       : 0xf0000000f);
	case MSR_DATA_CFG:
		if (architectural || !has_baseline(cpu))
			return MSR_FAULT;
		return msr_access(&pmu->data_cfg, value, write,
				  pebs_format() >= 6 ? 0xffffffff00001f : 0xff00000f);
	case MSR_PEBS_BASE:
		return architectural
			       ? buffer_msr(cpu, "PEBS_BASE", &pmu->pebs_base, value, write, pebs)
			       : MSR_FAULT;
	case MSR_PEBS_INDEX:
		return architectural ? msr_access(&pmu->pebs_index, value, write, PEBS_INDEX_BITS)
				     : MSR_FAULT;
	case MSR_LATENCY_THRESHOLD:
		if (profile->guest || cpu_is(cpu, CORE2))
			return MSR_FAULT;
		return msr_access(&pmu->latency_threshold, value, write, 0xffff);
	default:
		return per_counter_msr(cpu, msr, value, write);
	}
}

enum msr_result intel_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write)
{
	uint64_t counters = all_counters(cpu->core), fixed_bits = BIT(4 * cpu->core->fixed) - 1;
	struct pmu *pmu = &cpu->pmu;

	switch (msr) {
	case MSR_ARCH_CAPABILITIES: /* immune to Meltdown and its kin */
		return cpu_is(cpu, FROM_ICE_LAKE) ? constant(0x169, value, write) : MSR_NOT_MINE;
	case MSR_MISC_ENABLE:
		return write ? MSR_NOT_MINE : constant(misc_enable(), value, write);
	case MSR_CAPABILITIES:
		return constant(capabilities(cpu), value, write);
	case MSR_DEBUGCTL:
		return msr_access(&pmu->debugctl, value, write,
				  settings.no_bts || profile->guest ? 0xf807 : 0xffc7);
	case MSR_METRICS:
		if (!has_metrics(cpu))
			return MSR_FAULT;
		return write ? MSR_DONE : constant(0, value, write);
	case MSR_GLOBAL_CTRL:
		return msr_access(&pmu->global_ctrl, value, write,
				  counters | (has_metrics(cpu) ? GLOBAL_METRICS : 0));
	case MSR_FIXED_CTRL:
		return msr_access(&pmu->fixed_ctrl, value, write,
				  fixed_bits |
					  (has_baseline(cpu) ? (fixed_bits & 0x1111) << 32 : 0));
	case MSR_STATUS:
		return constant(pmu->status, value, write);
	case MSR_STATUS_RESET:
		if (!write)
			return constant(0, value, write);
		if (*value & ~counters & (GLOBAL_METRICS - 1))
			return MSR_FAULT;
		pmu->status &= ~*value;
		return MSR_DONE;
	case MSR_OFFCORE:
	case MSR_OFFCORE + 1:
	case MSR_FRONTEND: /* kept, but their events count nothing */
		if (profile->guest)
			return MSR_FAULT;
		return msr_access(&pmu->other_msrs[msr == MSR_FRONTEND ? 2 : msr - MSR_OFFCORE],
				  value, write, UINT64_MAX);
	default:
		return pebs_msr(cpu, msr, value, write);
	}
}
