// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The registers, and the order in which they may be written. */
#include "model.h"
#include "dsd_abi.h"

#include <linux/module.h>
#include <asm/msr-index.h>
#include <asm/nmi.h>
#include <asm/processor-flags.h>

#define FOREIGN_DS_AREA 0xfffffe0000001000

void pmu_power_on(struct pmu *pmu)
{
	memset(&pmu->registers, 0, sizeof(pmu->registers));
	pmu->global_ctrl = (u32)design_counters(pmu->design);
	pmu->debugctl = CTL_OF_OTHERS;
	pmu->data_cfg = DATA_CFG_OF_PERF;
	pmu->lvtpc = LVT_NMI;
}

u64 pmu_select(const struct pmu *pmu, unsigned int counter)
{
	u64 ctrl = pmu->fixed_ctrl;

	if (counter != FIXED)
		return pmu->select[counter];
	return 0x0100 | (ctrl & 1 ? EVT_OS | EVT_EN : 0) | (ctrl & 2 ? EVT_USR | EVT_EN : 0) |
	       (ctrl & 4 ? EVT_ANY : 0) | (ctrl & 8 ? EVT_INT : 0) |
	       (ctrl & BIT_ULL(32) ? EVT_ADAPTIVE : 0);
}

u64 pmu_selected(const struct pmu *pmu)
{
	u64 selected = 0, rest;
	unsigned int counter;

	for_each_counter(counter, design_counters(pmu->design), rest)
		if (pmu_select(pmu, counter) & EVT_EN)
			selected |= BIT_ULL(counter);
	return selected;
}

/* Before Ice Lake, the upper half of PEBS_ENABLE switches load latency on. */
u64 pmu_sampling(const struct pmu *pmu)
{
	return pmu->design >= ICL ? pmu->pebs_enable : (u32)pmu->pebs_enable;
}

bool pmu_is_live(const struct pmu *pmu, unsigned int buffer)
{
	if (buffer == BTS)
		return (pmu->debugctl & CTL_TR_BTS) == CTL_TR_BTS;
	return pmu->pebs_enable || pmu->flying;
}

/* The counter that @msr belongs to, given the first register of its kind and of its alias. */
static int counter_at(const struct pmu *pmu, u32 msr, u32 first, u32 first_alias)
{
	u32 count = hweight32(design_counters(pmu->design));

	if (msr - first < min(count, 8U))
		return msr - first;
	if (part_version() >= 6 && msr - first_alias < 4 * count && (msr - first_alias) % 4 == 0)
		return (msr - first_alias) / 4;
	return -1;
}

static int count_at(const struct pmu *pmu, u32 msr)
{
	if (msr == MSR_CORE_PERF_FIXED_CTR0 || (msr == 0x1980 && part_version() >= 6))
		return FIXED;
	return counter_at(pmu, msr, MSR_IA32_PERFCTR0, 0x1900);
}

static void check_bits(const struct pmu *pmu, u32 msr, u64 value, u64 valid)
{
	if (value & ~valid)
		breach(pmu, "#GP: reserved bits %#llx written to MSR %#x", value & ~valid, msr);
}

static void check_stopped(const struct pmu *pmu, unsigned int counter, const char *what)
{
	if ((pmu->global_ctrl | pmu_sampling(pmu) | pmu->flying) & BIT_ULL(counter))
		breach(pmu, "%s of counter %u written while it may run", what, counter);
}

static void write_count(struct pmu *pmu, unsigned int counter, u64 value)
{
	check_stopped(pmu, counter, "value");
	pmu->count[counter] = value & COUNTER_MASK;
	pmu->armed &= ~BIT_ULL(counter);
}

static void check_select(const struct pmu *pmu, unsigned int counter, bool enable)
{
	u32 msr = MSR_P6_EVNTSEL0 + counter % FIXED;

	check_stopped(pmu, counter, "select");
	rules_check_drained(pmu, "an event select");
	if (enable && reserve_evntsel_nmi(msr)) {
		release_evntsel_nmi(msr);
		breach(pmu, "counter %u used without a reservation", counter);
	}
}

static void write_ds_area(struct pmu *pmu, u64 value)
{
	if (pmu_is_live(pmu, BTS) || pmu_is_live(pmu, PEBS) || pmu_selected(pmu))
		breach(pmu, "DS_AREA written while in use");
	if (knobs.foreign || (pmu->ds && value))
		breach(pmu, "someone's DS_AREA overwritten");
	rules_check_drained(pmu, "DS_AREA");
	if (pmu->ds && pmu->ds[BTS + INDEX] != pmu->ds[BTS + BASE])
		breach(pmu, "DS_AREA changed without a flush of BTS");
	pmu->ds = (u64 *)value;
	pmu->vmx_task = NULL;
	if (value)
		hrtimer_start(&pmu->timer, records_interval(), HRTIMER_MODE_REL_PINNED_HARD);
}

static bool start_recording(struct pmu *pmu, unsigned int buffer)
{
	if (!rules_check_buffer(pmu, buffer))
		return false;
	memcpy(pmu->seen + buffer, pmu->ds + buffer, (buffer == BTS ? 4 : DS_WORDS - PEBS) * 8);
	records_poison(pmu, buffer);
	return true;
}

static void write_pebs_enable(struct pmu *pmu, u64 value)
{
	u64 valid = pmu->design >= ICL	   ? design_counters(pmu->design)
		    : pmu->design == CORE2 ? 0x1
					   : 0xf0000000f;

	check_bits(pmu, MSR_IA32_PEBS_ENABLE, value, valid);
	if (knobs.no_pebs && value)
		breach(pmu, "PEBS enabled although it is unavailable");
	if (value != pmu->pebs_enable && pmu->global_ctrl & pmu_selected(pmu))
		breach(pmu, "PEBS_ENABLE changed while counters run");
	if (value && !pmu->pebs_enable && !start_recording(pmu, PEBS))
		return;
	pmu->pebs_enable = value & valid;
	rules_check_events(pmu);
}

static void write_debugctl(struct pmu *pmu, u64 value)
{
	if ((value & ~CTL_OF_BTS) != CTL_OF_OTHERS)
		breach(pmu, "others' bits of DEBUGCTL changed: %#llx", value);
	if ((value & CTL_TR_BTS) == CTL_TR_BTS) {
		if (knobs.no_bts)
			breach(pmu, "BTS enabled although it is unavailable");
		if (!(value & CTL_BTINT))
			breach(pmu, "BTS would wrap and overwrite records");
		if (!pmu_is_live(pmu, BTS) && !start_recording(pmu, BTS))
			return;
	}
	pmu->debugctl = value;
}

static void write_layout(struct pmu *pmu, u64 *reg, u64 value, const char *name)
{
	if (pmu_is_live(pmu, PEBS))
		breach(pmu, "%s written while PEBS runs", name);
	rules_check_drained(pmu, name);
	*reg = value;
}

/* False if the CPU has no such register. */
static bool write_counter_msr(struct pmu *pmu, u32 msr, u64 value)
{
	int counter = counter_at(pmu, msr, MSR_P6_EVNTSEL0, 0x1901);

	if (counter >= 0) {
		check_bits(pmu, msr, value, U32_MAX | (pmu->design >= ICL ? EVT_ADAPTIVE : 0));
		check_select(pmu, counter, value & EVT_EN);
		pmu->select[counter] = value;
		pmu->sound = (pmu->sound & ~BIT_ULL(counter)) | (pmu->primed & BIT_ULL(counter));
		pmu->primed &= ~BIT_ULL(counter);
		return true;
	}
	counter = count_at(pmu, msr);
	if (counter < 0)
		return false;
	if (msr < MSR_P6_EVNTSEL0)
		value = (s32)value;
	else
		check_bits(pmu, msr, value, COUNTER_MASK);
	write_count(pmu, counter, value);
	return true;
}

static bool write_msr(struct pmu *pmu, u32 msr, u64 value)
{
	switch (msr) {
	case MSR_CORE_PERF_GLOBAL_CTRL:
		check_bits(pmu, msr, value, design_counters(pmu->design));
		pmu->global_ctrl = value;
		if (value == 0xf && pmu->select[0] == 0x4300b5 && pmu->select[1] == 0x4300d2 &&
		    pmu->select[2] == 0x4300b1 && pmu->select[3] == 0x4300b1)
			pmu->primed = value;
		return true;
	case MSR_CORE_PERF_GLOBAL_OVF_CTRL:
		check_bits(pmu, msr, value, design_counters(pmu->design) | OVF_BUFFER);
		pmu->status &= ~value;
		return true;
	case MSR_CORE_PERF_FIXED_CTR_CTRL:
		check_bits(pmu, msr, value, 0xf | (pmu->design >= ICL ? BIT_ULL(32) : 0));
		check_select(pmu, FIXED, value & 3);
		pmu->fixed_ctrl = value;
		return true;
	case MSR_IA32_PEBS_ENABLE:
		write_pebs_enable(pmu, value);
		return true;
	case MSR_IA32_DEBUGCTLMSR:
		write_debugctl(pmu, value);
		return true;
	case MSR_IA32_DS_AREA:
		write_ds_area(pmu, value);
		return true;
	case MSR_PEBS_DATA_CFG:
		check_bits(pmu, msr, value, 0xff00000f);
		write_layout(pmu, &pmu->data_cfg, value, "PEBS_DATA_CFG");
		return pmu->design >= ICL;
	case MSR_PEBS_LD_LAT_THRESHOLD:
		check_bits(pmu, msr, value, 0xffff);
		write_layout(pmu, &pmu->ldlat, value, "the latency threshold");
		return pmu->design != CORE2;
	default:
		return write_counter_msr(pmu, msr, value);
	}
}

static u64 read_msr(struct pmu *pmu, u32 msr)
{
	int counter = counter_at(pmu, msr, MSR_P6_EVNTSEL0, 0x1901);

	switch (msr) {
	case MSR_IA32_MISC_ENABLE:
		return BIT(7) | (knobs.no_bts ? BIT(11) : 0) | (knobs.no_pebs ? BIT(12) : 0);
	case MSR_IA32_PERF_CAPABILITIES:
		return design_capabilities(pmu->design);
	case MSR_CORE_PERF_GLOBAL_CTRL:
		return pmu->global_ctrl;
	case MSR_CORE_PERF_GLOBAL_STATUS:
		return pmu->status;
	case MSR_CORE_PERF_FIXED_CTR_CTRL:
		return pmu->fixed_ctrl;
	case MSR_IA32_PEBS_ENABLE:
		return pmu->pebs_enable;
	case MSR_IA32_DEBUGCTLMSR:
		return pmu->debugctl;
	case MSR_PEBS_DATA_CFG:
		if (pmu->design < ICL)
			breach(pmu, "#GP: read of MSR %#x", msr);
		return pmu->data_cfg;
	case MSR_IA32_DS_AREA:
		/* The other user has replaced the driver's area, and will leave 0 behind. */
		if (knobs.foreign && !pmu_is_live(pmu, BTS) && !pmu_is_live(pmu, PEBS))
			pmu->ds = NULL;
		return knobs.foreign ? FOREIGN_DS_AREA : (u64)pmu->ds;
	default:
		if (counter >= 0)
			return pmu->select[counter] | (knobs.foreign ? EVT_EN : 0);
		counter = count_at(pmu, msr);
		if (counter >= 0)
			return pmu->count[counter];
		breach(pmu, "#GP: read of MSR %#x", msr);
		return 0;
	}
}

static struct pmu *access_begin(void)
{
	struct pmu *pmu = raw_cpu_ptr(&pmus);

	if (!irqs_disabled())
		breach(pmu, "register access with interrupts on");
	rules_check_untouched(pmu);
	return pmu;
}

static struct pmu *msr_access_begin(u32 msr)
{
	struct pmu *pmu = access_begin();

	pmu->msr_accesses++;
	if (knobs.no_ds)
		breach(pmu, "MSR %#x touched on a CPU without a Debug Store", msr);
	return pmu;
}

static u64 model_read_msr(u32 msr)
{
	struct pmu *pmu = msr_access_begin(msr);
	u64 value = read_msr(pmu, msr);

	records_after_access(pmu);
	return value;
}

static void model_write_msr(u32 msr, u64 value)
{
	struct pmu *pmu = msr_access_begin(msr);
	bool was_stopped = !pmu->pebs_enable;

	if (!write_msr(pmu, msr, value))
		breach(pmu, "#GP: write to MSR %#x", msr);
	if (was_stopped)
		records_land(pmu);
	records_after_access(pmu);
}

static u32 model_read_lvtpc(void)
{
	struct pmu *pmu = access_begin();
	u32 value = pmu->lvtpc;

	records_after_access(pmu);
	return value;
}

static void model_write_lvtpc(u32 value)
{
	struct pmu *pmu = access_begin();
	bool repeats = pmu->design >= HSW && pmu->design <= LNC;

	if ((value & ~LVT_MASK) != LVT_NMI)
		breach(pmu, "LVTPC set to %#x, which is not an NMI", value);
	if (repeats && in_nmi() && pmu->lvtpc & ~value & LVT_MASK &&
	    pmu_selected(pmu) & ~pmu->global_ctrl)
		breach(pmu, "PMI unmasked before the counters run again");
	pmu->lvtpc = value;
	records_after_access(pmu);
}

static struct dsd_cpuid model_cpuid(u32 leaf, u32 subleaf)
{
	return design_cpuid(access_begin()->design, leaf, subleaf);
}

static unsigned long model_read_cr4(void)
{
	return knobs.vmx ? X86_CR4_VMXE : 0;
}

struct dsd_hw model_hw = {
	.owner = THIS_MODULE,
	.info_flags = DSD_INFO_MODEL,
	.cpuid = model_cpuid,
	.read_msr = model_read_msr,
	.write_msr = model_write_msr,
	.read_lvtpc = model_read_lvtpc,
	.write_lvtpc = model_write_lvtpc,
	.read_cr4 = model_read_cr4,
};
