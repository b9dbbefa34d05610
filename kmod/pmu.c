// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * One CPU's PMU: start, quiesce, drain, reprogram, stop, and the interrupt.
 *
 * - Indices, counters, selects and the record layout change only while the hardware is quiet.
 * - The buffers are drained before anything that describes their records changes.
 * - Outside dsd_pmu_enter() and dsd_pmu_exit(), an owned PMU is running.
 */
#include "dsd.h"

#include <linux/timekeeping.h>
#include <asm/msr.h>
#include <asm/nmi.h>

/* Events that a healthy counter may count between its overflow and its record. */
#define PMU_MAX_SKID 1024

static struct dsd_stamp pmu_stamp(void)
{
	return (struct dsd_stamp){ .tsc = rdtsc_ordered(), .time = ktime_get_mono_fast_ns() };
}

/* The other bits of DEBUGCTL belong to the rest of the kernel. */
static void pmu_set_bts(u64 bits)
{
	dsd_hw->write_msr(REG_DEBUGCTL,
			  (dsd_hw->read_msr(REG_DEBUGCTL) & ~DEBUGCTL_BTS_BITS) | bits);
}

static bool pmu_threshold_reached(const struct dsd_cpu *cpu)
{
	/* BTS has no status bit. */
	return dsd_hw->read_msr(REG_STATUS) & STATUS_PEBS ||
	       (cpu->debugctl && READ_ONCE(cpu->ds.bts.index) >= cpu->ds.bts.threshold);
}

static void pmu_quiesce(struct dsd_cpu *cpu)
{
	dsd_hw->write_msr(REG_GLOBAL_CTRL, 0);
	if (cpu->debugctl)
		pmu_set_bts(0);
	if (cpu->pebs_enable) {
		dsd_hw->write_msr(REG_PEBS_ENABLE, 0);
		/* A record may still be on its way. One more MSR write gives it time to land. */
		dsd_hw->write_msr(REG_GLOBAL_CTRL, 0);
	}
	cpu->paused = pmu_stamp();
}

static void pmu_announce(struct dsd_cpu *cpu, struct dsd_link *link)
{
	u64 gap = link->paused_at ? cpu->resumed.time - link->paused_at : 0;
	unsigned int count = hweight64(link->counters & cpu->pebs_counters), i;
	struct dsd_frame_program *frame =
		dsd_ring_program(&link->ring, cpu->generation, count, cpu->resumed.time, gap);

	frame->flags = link->session->config.flags;
	for (i = 0; i < count; i++)
		frame->events[i] = (struct dsd_frame_event){
			.index = link->events[i].index,
			.counter = link->events[i].counter,
			.config = link->events[i].config,
		};
}

static void pmu_enable(struct dsd_cpu *cpu)
{
	/* Haswell and the P-cores after it repeat an NMI if it is unmasked before they count. */
	bool unmask_last =
		cpu->info.core >= DSD_ABI_CORE_HASWELL && cpu->info.core <= DSD_ABI_CORE_LION_COVE;

	if (!unmask_last)
		dsd_hw->write_lvtpc(LVTPC_NMI);
	if (cpu->pebs_enable)
		dsd_hw->write_msr(REG_PEBS_ENABLE, cpu->pebs_enable);
	dsd_hw->write_msr(REG_GLOBAL_CTRL, cpu->counters);
	if (unmask_last)
		dsd_hw->write_lvtpc(LVTPC_NMI);
	if (cpu->debugctl)
		pmu_set_bts(cpu->debugctl);
}

static void pmu_resume(struct dsd_cpu *cpu)
{
	struct dsd_link *link;
	unsigned int i;

	cpu->resumed = pmu_stamp();
	/* The fast clock may step back a little when an NMI meets a timekeeping update. */
	cpu->resumed.time = max(cpu->resumed.time, cpu->paused.time);
	dsd_turns_reset(cpu);
	dsd_for_each_link(cpu, link, i) {
		if (link->ring.own.state == DSD_RING_RUNNING)
			link->ring.own.paused_ns += cpu->resumed.time - cpu->paused.time;
		if (link->ring.own.state != DSD_RING_RUNNING ||
		    link->ring.program->generation != cpu->generation)
			pmu_announce(cpu, link);
		dsd_link_commit(link);
	}
	pmu_enable(cpu);
}

static unsigned int pmu_counter_width(const struct dsd_cpu *cpu, unsigned int counter)
{
	return counter == DSD_COUNTER_FIXED ? cpu->info.fixed_width : cpu->info.counter_width;
}

static void pmu_load_counter(struct dsd_cpu *cpu, const struct dsd_event *event)
{
	bool fixed = event->counter == DSD_COUNTER_FIXED;
	unsigned int width = pmu_counter_width(cpu, event->counter);
	u64 start = -(u64)event->config.period & GENMASK_ULL(width - 1, 0);

	cpu->ds.reset[fixed ? DS_FIXED_RESET(cpu->info.pebs_format) : event->counter] = start;
	dsd_hw->write_msr(dsd_counter_msr(&cpu->info, event->counter), start);
	dsd_hw->write_msr(REG_STATUS_RESET, BIT_ULL(event->counter));
}

/* The interrupt bit stays clear: it is the buffer's threshold that interrupts. */
static void pmu_select(struct dsd_cpu *cpu, const struct dsd_event *event, bool on)
{
	bool adaptive = cpu->info.pebs_format >= PEBS_ADAPTIVE && dsd_event_groups(event);
	bool user = event->config.flags & DSD_EVENT_USER;
	bool kernel = event->config.flags & DSD_EVENT_KERNEL;
	u32 msr;
	u64 value;

	if (event->counter == DSD_COUNTER_FIXED) {
		msr = REG_FIXED_CTRL;
		value = (user ? FIXED0_USER : 0) | (kernel ? FIXED0_KERNEL : 0) |
			(adaptive ? FIXED0_ADAPTIVE : 0);
	} else {
		msr = dsd_select_msr(&cpu->info, event->counter);
		value = event->config.config | SELECT_ENABLE | (user ? SELECT_USER : 0) |
			(kernel ? SELECT_KERNEL : 0) | (adaptive ? SELECT_ADAPTIVE : 0);
	}
	dsd_hw->write_msr(msr, on ? value : 0);
}

/* Errata AAK100, AAP53 and BD53: a new event may miscount unless these have run just before. */
static void pmu_prime_nehalem(struct dsd_cpu *cpu)
{
	static const u8 primers[] = { 0xb5, 0xd2, 0xb1, 0xb1 };
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(primers); i++) {
		dsd_hw->write_msr(REG_SELECT + i,
				  primers[i] | SELECT_USER | SELECT_KERNEL | SELECT_ENABLE);
		dsd_hw->write_msr(REG_COUNTER + i, 0);
	}
	dsd_hw->write_msr(REG_GLOBAL_CTRL, BIT_ULL(ARRAY_SIZE(primers)) - 1);
	dsd_hw->write_msr(REG_GLOBAL_CTRL, 0);
	for (i = 0; i < ARRAY_SIZE(primers); i++) {
		if (cpu->events[i]) {
			pmu_load_counter(cpu, cpu->events[i]);
			pmu_select(cpu, cpu->events[i], true);
		} else {
			dsd_hw->write_msr(REG_SELECT + i, 0);
		}
	}
}

static void pmu_attach(struct dsd_cpu *cpu, struct dsd_link *link)
{
	struct dsd_event *event;

	for (link->slot = 0; cpu->links[link->slot]; link->slot++)
		;
	WRITE_ONCE(cpu->links[link->slot], link);
	for (event = link->events; event < link->events + link->nr_events; event++) {
		cpu->events[event->counter] = event;
		pmu_load_counter(cpu, event);
		pmu_select(cpu, event, true);
	}
	cpu->counters |= link->counters;
	if (link->nr_events && cpu->info.core == DSD_ABI_CORE_NEHALEM)
		pmu_prime_nehalem(cpu);
}

static void pmu_detach(struct dsd_cpu *cpu, struct dsd_link *link, enum dsd_ring_state state,
		       u32 reason)
{
	struct dsd_event *event;

	for (event = link->events; event < link->events + link->nr_events; event++) {
		pmu_select(cpu, event, false);
		cpu->events[event->counter] = NULL;
	}
	dsd_hw->write_msr(REG_STATUS_RESET, link->counters);
	cpu->counters &= ~link->counters;
	WRITE_ONCE(cpu->links[link->slot], NULL);
	dsd_ring_set_state(&link->ring, state, reason, cpu->paused.time);
	dsd_link_commit(link);
}

static bool pmu_has_data_cfg(const struct dsd_cpu *cpu)
{
	return !cpu->info.pebs_refusal && cpu->info.pebs_format >= PEBS_ADAPTIVE;
}

static void pmu_take(struct dsd_cpu *cpu, const struct dsd_cpu_info *info)
{
	cpu->info = *info;
	cpu->saved_global_ctrl = dsd_hw->read_msr(REG_GLOBAL_CTRL);
	cpu->saved_ds_area = dsd_hw->read_msr(REG_DS_AREA);
	cpu->saved_lvtpc = dsd_hw->read_lvtpc();
	if (pmu_has_data_cfg(cpu))
		cpu->saved_data_cfg = dsd_hw->read_msr(REG_DATA_CFG);
	dsd_hw->write_msr(REG_GLOBAL_CTRL, 0);
	memset(&cpu->ds, 0, sizeof(cpu->ds));
	dsd_hw->write_msr(REG_DS_AREA, (unsigned long)&cpu->ds);
	dsd_hw->write_msr(REG_STATUS_RESET, STATUS_PEBS);
	dsd_hw->write_lvtpc(LVTPC_NMI);
	WRITE_ONCE(cpu->owned, true);
}

static bool pmu_area_is_ours(const struct dsd_cpu *cpu)
{
	return dsd_hw->read_msr(REG_DS_AREA) == (unsigned long)&cpu->ds;
}

/* The hardware is quiet and every select is clear. */
static void pmu_give_back(struct dsd_cpu *cpu)
{
	/* perf remembers what it last wrote here, and does not write the same value again. */
	if (pmu_has_data_cfg(cpu) && dsd_hw->read_msr(REG_DATA_CFG) == cpu->groups)
		dsd_hw->write_msr(REG_DATA_CFG, cpu->saved_data_cfg);
	if (pmu_area_is_ours(cpu))
		dsd_hw->write_msr(REG_DS_AREA, cpu->saved_ds_area);
	WRITE_ONCE(cpu->owned, false);
	dsd_hw->write_lvtpc(cpu->saved_lvtpc);
	dsd_hw->write_msr(REG_GLOBAL_CTRL, cpu->saved_global_ctrl);
	cpu->pebs_counters = cpu->pebs_enable = cpu->groups = cpu->debugctl = 0;
	cpu->ldlat = 0;
}

static void pmu_halt(struct dsd_cpu *cpu, const struct dsd_drain_result *last, u32 reason)
{
	struct dsd_link *link;
	unsigned int i;

	cpu->halt = (struct dsd_halt){ reason, cpu->generation, cpu->groups, last->pebs_fill,
				       last->bts_fill };
	dsd_for_each_link(cpu, link, i) {
		if (reason != DSD_REFUSAL_CORRUPT)
			dsd_ring_lose_unknown(&link->ring); /* records may have gone elsewhere */
		pmu_detach(cpu, link, DSD_RING_HALTED, reason);
	}
	pmu_give_back(cpu);
	dsd_dump_soon();
}

/*
 * A counter that overflows without a record is not reloaded, and would never overflow again. A
 * full buffer does that, and so does perf's NMI handler if it starts the counters in a pause.
 */
static void pmu_revive_counters(struct dsd_cpu *cpu, bool all)
{
	const struct dsd_event *event;
	unsigned int counter;
	u64 rest, count;

	dsd_for_each_counter(counter, cpu->pebs_counters, rest) {
		event = cpu->events[counter];
		if (!all) {
			count = dsd_hw->read_msr(dsd_counter_msr(&cpu->info, counter));
			if (count <= event->config.period + PMU_MAX_SKID ||
			    count >> (pmu_counter_width(cpu, counter) - 1))
				continue;
			dsd_ring_lose_unknown(&event->link->ring);
		}
		pmu_load_counter(cpu, event);
	}
}

/* Stops the hardware and empties its buffers. False if that ended in a halt. */
static bool pmu_pause(struct dsd_cpu *cpu, bool interrupt)
{
	struct dsd_drain_result result;
	struct dsd_link *link;
	unsigned int i;

	pmu_quiesce(cpu);
	cpu->paused.time = max(cpu->paused.time, cpu->resumed.time);
	if (!interrupt && pmu_threshold_reached(cpu))
		WRITE_ONCE(cpu->pmi_owed, true);
	dsd_for_each_link(cpu, link, i) {
		link->paused_at = cpu->paused.time;
		link->ring.own.interrupts += interrupt;
	}
	result = dsd_drain(cpu);
	dsd_hw->write_msr(REG_STATUS_RESET, STATUS_PEBS);

	if (result.corrupt)
		pmu_halt(cpu, &result, DSD_REFUSAL_CORRUPT);
	else if (!pmu_area_is_ours(cpu))
		pmu_halt(cpu, &result, DSD_REFUSAL_FOREIGN_USER);
	else if (dsd_hw->read_cr4() & X86_CR4_VMXE)
		pmu_halt(cpu, &result, DSD_REFUSAL_VMX);
	else
		pmu_revive_counters(cpu, result.pebs_full);
	return cpu->owned;
}

/*
 * A threshold that is not a whole number of records from the base may never interrupt. Recording
 * goes on while the interrupt is on its way, so it lies at least @headroom records from the end.
 */
static void pmu_lay_out(struct ds_buffer *buffer, void *base, u32 bytes, u32 record, u32 headroom)
{
	u32 count = bytes / record;

	headroom = min(max(count / 16, headroom), count / 2);
	buffer->base = buffer->index = (unsigned long)base;
	buffer->maximum = buffer->base + count * record;
	buffer->threshold = buffer->maximum - headroom * record;
}

static void pmu_unite_events(struct dsd_cpu *cpu)
{
	const struct dsd_event *event;
	u64 groups = 0, extra = 0, rest;
	unsigned int counter;

	cpu->pebs_counters = 0;
	cpu->ldlat = 0;
	dsd_for_each_counter(counter, cpu->counters, rest) {
		event = cpu->events[counter];
		if (event->kind == DSD_KIND_AUXILIARY)
			continue;
		cpu->pebs_counters |= BIT_ULL(counter);
		cpu->ldlat = cpu->ldlat ?: event->config.ldlat;
		groups |= dsd_event_groups(event);
		/* From format 4 on, these bits belong to the fixed counters. */
		if (event->kind == DSD_KIND_LOAD_LATENCY && cpu->info.pebs_format < PEBS_ADAPTIVE)
			extra |= PEBS_ENABLE_LDLAT(counter);
		if (event->kind == DSD_KIND_PRECISE_STORE)
			extra |= PEBS_ENABLE_PRECISE_STORE;
	}
	cpu->pebs_enable = cpu->pebs_counters | extra;

	if (pmu_has_data_cfg(cpu)) {
		cpu->groups = groups;
		dsd_hw->write_msr(REG_DATA_CFG, groups);
	}
	if (cpu->ldlat)
		dsd_hw->write_msr(REG_LDLAT, cpu->ldlat);
}

static void pmu_unite_buffers(struct dsd_cpu *cpu)
{
	u32 pebs_bytes = 0, bts_bytes = 0, flags = 0;
	const struct dsd_session_config *config;
	struct dsd_link *link;
	unsigned int i;

	cpu->pebs = cpu->bts = NULL;
	dsd_for_each_link(cpu, link, i) {
		config = &link->session->config;
		flags |= config->flags;
		if (link->nr_events && config->pebs_bytes > pebs_bytes) {
			pebs_bytes = config->pebs_bytes;
			cpu->pebs = link->pebs;
		}
		if (link->bts && config->bts_bytes > bts_bytes) {
			bts_bytes = config->bts_bytes;
			cpu->bts = link->bts;
		}
	}
	if (cpu->info.pebs_format == 0) /* more than a page can hang these CPUs */
		pebs_bytes = min_t(u32, pebs_bytes, PAGE_SIZE);

	pmu_lay_out(&cpu->ds.pebs, cpu->pebs, pebs_bytes,
		    pebs_record_bytes(cpu->info.pebs_format, cpu->groups),
		    hweight64(cpu->pebs_counters) + 2);
	pmu_lay_out(&cpu->ds.bts, cpu->bts, bts_bytes, BTS_BYTES, 0);
	cpu->debugctl = 0;
	if (cpu->bts)
		cpu->debugctl = DEBUGCTL_TRACE | DEBUGCTL_INTERRUPT |
				(flags & DSD_SESSION_BTS_USER ? 0 : DEBUGCTL_SKIP_USER) |
				(flags & DSD_SESSION_BTS_KERNEL ? 0 : DEBUGCTL_SKIP_KERNEL);
}

/* Resumes the quiet, drained hardware under a new generation, for the links that it has now. */
static void pmu_reprogram(struct dsd_cpu *cpu)
{
	pmu_unite_events(cpu);
	pmu_unite_buffers(cpu);
	cpu->generation++;
	cpu->nr_turns = 0; /* the slots have changed, and with them each turn's followers */
	dsd_turns_add(cpu, current);
	pmu_resume(cpu);
}

void dsd_pmu_join(struct dsd_cpu *cpu, struct dsd_link *link, const struct dsd_cpu_info *info)
{
	if (!cpu->owned) {
		pmu_take(cpu, info);
	} else if (!pmu_pause(cpu, false)) {
		dsd_ring_set_state(&link->ring, DSD_RING_HALTED, cpu->halt.reason,
				   cpu->paused.time);
		return;
	}
	pmu_attach(cpu, link);
	pmu_reprogram(cpu);
}

void dsd_pmu_leave(struct dsd_cpu *cpu, struct dsd_link *link, enum dsd_ring_state state)
{
	if (!pmu_pause(cpu, false))
		return;
	pmu_detach(cpu, link, state, DSD_REFUSAL_NONE);
	if (memchr_inv(cpu->links, 0, sizeof(cpu->links)))
		pmu_reprogram(cpu);
	else
		pmu_give_back(cpu);
}

static void pmu_drain(struct dsd_cpu *cpu, bool interrupt)
{
	if (cpu->owned && pmu_pause(cpu, interrupt))
		pmu_resume(cpu);
}

void dsd_pmu_drain(struct dsd_cpu *cpu)
{
	pmu_drain(cpu, false);
}

/* Only this CPU's NMIs can come between, so compiler barriers are enough. */
void dsd_pmu_enter(struct dsd_cpu *cpu)
{
	WRITE_ONCE(cpu->busy, true);
	barrier();
}

void dsd_pmu_exit(struct dsd_cpu *cpu)
{
	for (;;) {
		barrier();
		WRITE_ONCE(cpu->busy, false);
		barrier();
		if (!READ_ONCE(cpu->deferred))
			return;
		dsd_pmu_enter(cpu);
		WRITE_ONCE(cpu->deferred, false);
		pmu_drain(cpu, true);
	}
}

/*
 * Runs on every NMI, ahead of perf's handler. Intel PT wakes that one without a reservation, and
 * it oopses if it sees STATUS_PEBS. Kernel events go on counting in an NMI, so whoever's this is,
 * it leaves the buffer empty or the counters stopped.
 */
static int pmu_nmi(unsigned int type, struct pt_regs *regs)
{
	struct dsd_cpu *cpu = this_cpu_ptr(dsd_cpus);
	bool owed = cpu->pmi_owed, busy = READ_ONCE(cpu->busy), delivered, due;

	cpu->pmi_owed = false;
	if (!READ_ONCE(cpu->owned))
		return owed;

	if (busy)
		dsd_hw->write_msr(REG_GLOBAL_CTRL, 0);
	/* Delivery masks the vector. Unmasked, this is another's NMI, and ours may yet come. */
	delivered = dsd_hw->read_lvtpc() & LVTPC_MASKED;
	due = delivered || pmu_threshold_reached(cpu);
	cpu->pmi_owed = due && !delivered;

	if (busy) {
		dsd_hw->write_msr(REG_STATUS_RESET, STATUS_PEBS);
		WRITE_ONCE(cpu->deferred, true);
	} else {
		pmu_drain(cpu, due);
	}
	/* Ours may be latched behind this one: more than 1 has the kernel excuse the next. */
	return due ? 1 + delivered : owed;
}

int dsd_pmu_init(void)
{
	return register_nmi_handler(NMI_LOCAL, pmu_nmi, NMI_FLAG_FIRST, "dsd");
}

void dsd_pmu_cleanup(void)
{
	unregister_nmi_handler(NMI_LOCAL, "dsd");
}
