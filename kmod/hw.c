// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The calling CPU's registers, and the order in which they are written.
 *
 * dsd_hw_take() programs everything from struct dsd_cpu, and dsd_hw_give_back() undoes it. In
 * between, the hardware only alternates between dsd_hw_run() and dsd_hw_quiesce().
 */
#include "dsd.h"

#include <asm/apic.h>

/* Events that a healthy counter may count between its overflow and its record. */
#define HW_MAX_SKID 1024

static bool hw_is_architectural(const struct dsd_cpu *cpu)
{
	return cpu->info.pebs_format == PEBS_ARCHITECTURAL && !cpu->info.pebs_refusal;
}

static bool hw_has_data_cfg(const struct dsd_cpu *cpu)
{
	return !cpu->info.pebs_refusal && pebs_is_adaptive(cpu->info.pebs_format) &&
	       cpu->info.capabilities & DSD_CAP_BASELINE;
}

static bool hw_uses_area(const struct dsd_cpu *cpu)
{
	return cpu->bts || !hw_is_architectural(cpu);
}

/* perf's NMI handler is active on these CPUs (see perf.c), and sets GLOBAL_CTRL as it returns. */
static bool hw_shares_global_ctrl(const struct dsd_cpu *cpu)
{
	return cpu->info.perfmon_version >= 6;
}

static u64 hw_threshold_bit(const struct dsd_cpu *cpu)
{
	return hw_is_architectural(cpu) ? STATUS_ARCH_PEBS : STATUS_PEBS;
}

u32 dsd_select_msr(const struct dsd_cpu_info *info, unsigned int counter)
{
	return info->perfmon_version >= 6 ? REG_V6_COUNTER(counter) + V6_SELECT
					  : REG_SELECT + counter;
}

static u32 hw_counter_msr(const struct dsd_cpu *cpu, unsigned int counter)
{
	if (cpu->info.perfmon_version >= 6)
		return REG_V6_COUNTER(counter);
	return counter == DSD_COUNTER_FIXED ? REG_FIXED_COUNTER : REG_COUNTER + counter;
}

static u64 hw_counter_mask(const struct dsd_cpu *cpu, unsigned int counter)
{
	bool fixed = counter == DSD_COUNTER_FIXED;

	return BIT_ULL(fixed ? cpu->info.fixed_width : cpu->info.counter_width) - 1;
}

/* Negative until it overflows. */
static s64 hw_read_counter(const struct dsd_cpu *cpu, unsigned int counter)
{
	return sign_extend64(dsd_read_msr(hw_counter_msr(cpu, counter)),
			     __fls(hw_counter_mask(cpu, counter)));
}

static void hw_load_counter(const struct dsd_cpu *cpu, unsigned int counter, u64 events_left)
{
	wrmsrq(hw_counter_msr(cpu, counter), -events_left & hw_counter_mask(cpu, counter));
	wrmsrq(REG_STATUS_RESET, BIT_ULL(counter));
}

/* The interrupt bit stays clear: it is the buffer's threshold that interrupts. */
static void hw_select(const struct dsd_cpu *cpu, const struct dsd_event *event, bool on)
{
	bool adaptive = hw_has_data_cfg(cpu) && dsd_event_groups(event);
	bool user = event->config.flags & DSD_EVENT_USER;
	bool kernel = event->config.flags & DSD_EVENT_KERNEL;
	u64 value;

	if (event->counter == DSD_COUNTER_FIXED) {
		value = (cpu->saved.fixed_ctrl & ~FIXED0_BITS) | (user ? FIXED0_USER : 0) |
			(kernel ? FIXED0_KERNEL : 0) | (adaptive ? FIXED0_ADAPTIVE : 0);
		wrmsrq(REG_FIXED_CTRL, on ? value : cpu->saved.fixed_ctrl);
	} else {
		value = event->config.config | SELECT_ENABLE | (user ? SELECT_USER : 0) |
			(kernel ? SELECT_KERNEL : 0) | (adaptive ? SELECT_ADAPTIVE : 0);
		wrmsrq(dsd_select_msr(&cpu->info, event->counter), on ? value : 0);
	}
}

static void hw_select_all(const struct dsd_cpu *cpu, bool on)
{
	unsigned int counter;
	u64 rest;

	dsd_for_each_counter(counter, cpu->counters, rest)
		hw_select(cpu, cpu->events[counter], on);
}

/* The fixed counters that firmware uses go on counting. */
static void hw_count(const struct dsd_cpu *cpu, u64 counters)
{
	wrmsrq(REG_GLOBAL_CTRL, cpu->saved.firmware_counters | counters);
}

/* Modules cannot link to apic_read() and apic_write() on every kernel. */
static void hw_unmask(void)
{
	apic->write(APIC_LVTPC, APIC_DM_NMI);
}

bool dsd_hw_is_masked(void)
{
	return apic->read(APIC_LVTPC) & APIC_LVT_MASKED;
}

/* The other bits of DEBUGCTL belong to the rest of the kernel. */
void dsd_hw_trace(const struct dsd_cpu *cpu, bool on)
{
	if (cpu->debugctl)
		wrmsrq(REG_DEBUGCTL, (dsd_read_msr(REG_DEBUGCTL) & ~DEBUGCTL_BTS_BITS) |
					     (on ? cpu->debugctl : 0));
}

void dsd_hw_save(struct dsd_cpu *cpu)
{
	struct dsd_saved *saved = &cpu->saved;
	unsigned int j;

	*saved = (struct dsd_saved){
		.lvtpc = apic->read(APIC_LVTPC),
		.global_ctrl = dsd_read_msr(REG_GLOBAL_CTRL),
		.fixed_ctrl = dsd_read_msr(REG_FIXED_CTRL),
	};
	for (j = 0; j < FIXED_COUNTERS; j++)
		if (saved->fixed_ctrl >> 4 * j & FIXED0_LEVELS)
			saved->firmware_counters |= saved->global_ctrl & DSD_FIXED0 << j;
}

/* Errata AAK100, AAP53 and BD53: a new event may miscount unless these have run just before. */
static void hw_prime_nehalem(const struct dsd_cpu *cpu)
{
	static const u8 primers[] = { 0xb5, 0xd2, 0xb1, 0xb1 };
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(primers); i++) {
		wrmsrq(REG_SELECT + i, primers[i] | SELECT_USER | SELECT_KERNEL | SELECT_ENABLE);
		wrmsrq(REG_COUNTER + i, 0);
	}
	hw_count(cpu, BIT_ULL(ARRAY_SIZE(primers)) - 1);
	hw_count(cpu, 0);
	for (i = 0; i < ARRAY_SIZE(primers); i++)
		if (!cpu->events[i])
			wrmsrq(REG_SELECT + i, 0);
}

static u64 hw_exchange(u32 msr, u64 value)
{
	u64 old = dsd_read_msr(msr);

	wrmsrq(msr, value);
	return old;
}

static void hw_take_counter(struct dsd_cpu *cpu, struct dsd_event *event)
{
	unsigned int counter = event->counter;
	u64 reload = -(u64)event->config.period & hw_counter_mask(cpu, counter);

	if (hw_is_architectural(cpu))
		event->saved_cfg_c = hw_exchange(REG_V6_COUNTER(counter) + V6_CFG_C,
						 CFG_C_ENABLE | (reload & CFG_C_RELOAD) |
							 arch_groups(dsd_event_groups(event)));
	else if (counter == DSD_COUNTER_FIXED)
		cpu->ds.reset[DS_FIXED_RESET(cpu->info.pebs_format)] = reload;
	else
		cpu->ds.reset[counter] = reload;
	hw_load_counter(cpu, counter, event->events_left ?: event->config.period);
}

/* perf remembers what it last wrote to most of these registers, and does not write that again. */
void dsd_hw_take(struct dsd_cpu *cpu)
{
	struct dsd_saved *saved = &cpu->saved;
	unsigned int counter;
	u64 rest;

	hw_count(cpu, 0);
	if (hw_uses_area(cpu))
		saved->ds_area = hw_exchange(REG_DS_AREA, (unsigned long)&cpu->ds);
	if (cpu->pebs && hw_has_data_cfg(cpu))
		saved->data_cfg = hw_exchange(REG_DATA_CFG, cpu->groups);
	if (cpu->pebs && hw_is_architectural(cpu)) {
		saved->pebs_index = hw_exchange(REG_PEBS_INDEX, 0);
		saved->pebs_base = hw_exchange(REG_PEBS_BASE,
					       virt_to_phys(cpu->pebs) |
						       get_order(ds_buffer_size(&cpu->ds.pebs)));
	}
	if (cpu->ldlat)
		wrmsrq(REG_LDLAT, cpu->ldlat);
	if (cpu->pebs && cpu->info.core == DSD_ABI_CORE_NEHALEM)
		hw_prime_nehalem(cpu);
	dsd_for_each_counter(counter, cpu->counters, rest)
		hw_take_counter(cpu, cpu->events[counter]);
	if (!hw_shares_global_ctrl(cpu))
		hw_select_all(cpu, true);
	dsd_hw_acknowledge(cpu);
	hw_unmask();
}

bool dsd_hw_is_ours(const struct dsd_cpu *cpu)
{
	if (cpu->pebs && hw_is_architectural(cpu) &&
	    (dsd_read_msr(REG_PEBS_BASE) & PAGE_MASK) != virt_to_phys(cpu->pebs))
		return false;
	return !hw_uses_area(cpu) || dsd_read_msr(REG_DS_AREA) == (unsigned long)&cpu->ds;
}

void dsd_hw_give_back(struct dsd_cpu *cpu)
{
	const struct dsd_saved *saved = &cpu->saved;
	struct dsd_event *event;
	unsigned int counter;
	u64 rest;

	hw_select_all(cpu, false);
	dsd_for_each_counter(counter, cpu->counters, rest) {
		event = cpu->events[counter];
		/* One that has overflowed and still owes its record overflows again at once. */
		event->events_left =
			clamp_t(s64, -hw_read_counter(cpu, counter), 2, DSD_PERIOD_MAX);
		if (hw_is_architectural(cpu))
			wrmsrq(REG_V6_COUNTER(counter) + V6_CFG_C, event->saved_cfg_c);
	}
	wrmsrq(REG_STATUS_RESET, cpu->counters);

	if (cpu->pebs && hw_has_data_cfg(cpu))
		wrmsrq(REG_DATA_CFG, saved->data_cfg);
	if (cpu->pebs && hw_is_architectural(cpu)) {
		wrmsrq(REG_PEBS_INDEX, 0);
		wrmsrq(REG_PEBS_BASE, saved->pebs_base);
		wrmsrq(REG_PEBS_INDEX, saved->pebs_index);
	}
	if (hw_uses_area(cpu) && dsd_read_msr(REG_DS_AREA) == (unsigned long)&cpu->ds)
		wrmsrq(REG_DS_AREA, saved->ds_area);
	apic->write(APIC_LVTPC, saved->lvtpc);
	wrmsrq(REG_GLOBAL_CTRL, saved->global_ctrl);
}

void dsd_hw_run(struct dsd_cpu *cpu, bool trace)
{
	const struct ds_buffer *pebs = &cpu->ds.pebs;
	/* Haswell and the P-cores after it repeat an NMI if it is unmasked before they count. */
	bool unmask_last = BIT(cpu->info.core) & (ON(HASWELL) | ON(SKYLAKE) | ON(ICE_LAKE) | COVES);

	if (!unmask_last)
		hw_unmask();
	if (cpu->pebs && hw_is_architectural(cpu))
		wrmsrq(REG_PEBS_INDEX, INDEX_ENABLE | (pebs->threshold - pebs->base)
							      << INDEX_THRESHOLD_SHIFT);
	else if (cpu->pebs)
		wrmsrq(REG_PEBS_ENABLE, cpu->pebs_enable);
	if (hw_shares_global_ctrl(cpu))
		hw_select_all(cpu, true);
	hw_count(cpu, cpu->counters);
	if (unmask_last)
		hw_unmask();
	if (trace)
		dsd_hw_trace(cpu, true);
}

void dsd_hw_freeze(const struct dsd_cpu *cpu)
{
	hw_count(cpu, 0);
	dsd_hw_trace(cpu, false);
	/* A record may still be on its way. One more MSR write gives it time to land. */
	hw_count(cpu, 0);
}

void dsd_hw_quiesce(struct dsd_cpu *cpu)
{
	struct ds_buffer *pebs = &cpu->ds.pebs;
	u64 index;

	hw_count(cpu, 0);
	dsd_hw_trace(cpu, false);
	if (!cpu->pebs)
		return;
	if (hw_shares_global_ctrl(cpu))
		hw_select_all(cpu, false);
	if (!hw_is_architectural(cpu))
		wrmsrq(REG_PEBS_ENABLE, 0);
	hw_count(cpu, 0); /* as in dsd_hw_freeze() */

	if (hw_is_architectural(cpu)) {
		index = dsd_read_msr(REG_PEBS_INDEX);
		pebs->index = pebs->base + (index & INDEX_OFFSET);
		cpu->pebs_full = index & INDEX_FULL;
	}
}

bool dsd_hw_threshold_reached(const struct dsd_cpu *cpu)
{
	/* BTS has no status bit. */
	return dsd_read_msr(REG_STATUS) & hw_threshold_bit(cpu) ||
	       (cpu->bts && READ_ONCE(cpu->ds.bts.index) >= cpu->ds.bts.threshold);
}

void dsd_hw_acknowledge(const struct dsd_cpu *cpu)
{
	wrmsrq(REG_STATUS_RESET, hw_threshold_bit(cpu));
}

/* A counter that overflows without a record is not reloaded, and would never overflow again. */
u64 dsd_hw_revive_counters(const struct dsd_cpu *cpu, bool all)
{
	unsigned int counter;
	u64 rest, revived = 0;
	s64 period;

	dsd_for_each_counter(counter, cpu->pebs_counters, rest) {
		period = cpu->events[counter]->config.period;
		if (all || hw_read_counter(cpu, counter) > period + HW_MAX_SKID) {
			hw_load_counter(cpu, counter, period);
			revived |= BIT_ULL(counter);
		}
	}
	return revived;
}
