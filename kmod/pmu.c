// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * One CPU's sampling: pause, drain, reprogram, resume, and the interrupt.
 *
 * - The buffers are drained before anything that describes their records changes.
 * - What describes the hardware's program changes only while the PMU is not owned.
 * - Outside dsd_pmu_enter() and dsd_pmu_exit(), an owned PMU is running. A CPU that has links owns
 *   its PMU, except while it is throttled or its task runs a guest.
 */
#include "dsd.h"

#include <linux/module.h>
#include <linux/timekeeping.h>
#include <asm/nmi.h>

/*
 * Records may take half of a CPU's time, and THROTTLE_BURST_NS more. Each costs the time of its
 * drain, and the microcode's time, which cannot be measured. A drain that takes longer than
 * DRAIN_MAX_NS a record was held up by firmware or a hypervisor, and is not charged for that.
 */
#define THROTTLE_BURST_NS (50 * NSEC_PER_MSEC)
#define DRAIN_MAX_NS (20 * NSEC_PER_USEC)

static unsigned int record_ns = 250;
module_param(record_ns, uint, 0644);
MODULE_PARM_DESC(record_ns, "The time that the CPU is taken to need for writing a PEBS record");

/* Records that BTS may write while the PMI is on its way, and with the kernel, until its handler.
 */
#define BTS_HEADROOM 170
#define BTS_KERNEL_HEADROOM 512

static struct dsd_stamp pmu_stamp(u64 earliest)
{
	/* The fast clock may step back a little when an NMI meets a timekeeping update. */
	return (struct dsd_stamp){ rdtsc_ordered(), max(ktime_get_mono_fast_ns(), earliest) };
}

static const struct dsd_turn *pmu_turn(const struct dsd_cpu *cpu)
{
	return &cpu->turns[cpu->nr_turns - 1];
}

/* An NMI leaves a PMU alone that is not owned, so it never sees one that is half programmed. */
static void pmu_set_owned(struct dsd_cpu *cpu, bool owned)
{
	if (owned == cpu->owned)
		return;
	if (owned)
		dsd_hw_take(cpu);
	barrier();
	WRITE_ONCE(cpu->owned, owned);
	barrier();
	if (!owned)
		dsd_hw_give_back(cpu);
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

static void pmu_resume(struct dsd_cpu *cpu)
{
	u64 last = cpu->resumed.time;
	struct dsd_link *link;
	unsigned int i;

	cpu->resumed = pmu_stamp(cpu->paused.time);
	cpu->credit_ns =
		min_t(s64, cpu->credit_ns + (cpu->resumed.time - last) / 2, THROTTLE_BURST_NS);
	cpu->in_guest = pmu_turn(cpu)->guest;
	pmu_set_owned(cpu, !cpu->in_guest && cpu->credit_ns >= 0);
	if (cpu->credit_ns < 0)
		irq_work_queue(&cpu->throttled);

	dsd_turns_reset(cpu);
	dsd_for_each_link(cpu, link, i) {
		if (link->ring.own.state == DSD_RING_RUNNING)
			link->ring.own.paused_ns += cpu->resumed.time - cpu->paused.time;
		if (link->ring.own.state != DSD_RING_RUNNING ||
		    link->ring.program->generation != cpu->generation)
			pmu_announce(cpu, link);
		dsd_link_commit(link);
	}
	if (cpu->owned)
		dsd_hw_run(cpu, pmu_turn(cpu)->tracers);
}

static void pmu_attach(struct dsd_cpu *cpu, struct dsd_link *link)
{
	struct dsd_event *event;

	for (link->slot = 0; cpu->links[link->slot]; link->slot++)
		;
	WRITE_ONCE(cpu->links[link->slot], link);
	for (event = link->events; event < link->events + link->nr_events; event++) {
		cpu->events[event->counter] = event;
		event->events_left = 0;
	}
	cpu->counters |= link->counters;
	cpu->nr_links++;
}

static void pmu_detach(struct dsd_cpu *cpu, struct dsd_link *link, enum dsd_ring_state state,
		       u32 reason)
{
	struct dsd_event *event;

	for (event = link->events; event < link->events + link->nr_events; event++)
		cpu->events[event->counter] = NULL;
	cpu->counters &= ~link->counters;
	cpu->nr_links--;
	WRITE_ONCE(cpu->links[link->slot], NULL);
	dsd_ring_set_state(&link->ring, state, reason, cpu->paused.time);
	dsd_link_commit(link);
}

static void pmu_halt(struct dsd_cpu *cpu, const struct dsd_drain_result *last, u32 reason)
{
	struct dsd_link *link;
	unsigned int i;

	cpu->halt = (struct dsd_halt){ reason, cpu->generation, cpu->groups, last->pebs_fill,
				       last->bts_fill };
	pmu_set_owned(cpu, false);
	dsd_for_each_link(cpu, link, i) {
		if (reason != DSD_REFUSAL_CORRUPT)
			dsd_ring_lose_unknown(&link->ring); /* records may have gone elsewhere */
		pmu_detach(cpu, link, DSD_RING_HALTED, reason);
	}
	dsd_dump_soon();
}

static void pmu_charge(struct dsd_cpu *cpu, u64 records, u64 hardware_ns)
{
	u64 drain_ns = pmu_stamp(cpu->paused.time).time - cpu->paused.time;

	cpu->credit_ns -= hardware_ns + min(drain_ns, records * DRAIN_MAX_NS);
}

/* Empties the quiet hardware's buffers, and halts if anything is amiss. */
static void pmu_collect(struct dsd_cpu *cpu)
{
	struct dsd_drain_result result = {};
	u64 records, revived, rest;
	unsigned int counter;

	records = dsd_drain_pebs(cpu, &result);
	/* A trace of user code slows only that code down, and is of no use with holes in it. */
	if (cpu->debugctl & DEBUGCTL_SKIP_KERNEL) {
		pmu_charge(cpu, records, records * READ_ONCE(record_ns));
		dsd_drain_bts(cpu, &result);
	} else {
		pmu_charge(cpu, records + dsd_drain_bts(cpu, &result),
			   records * READ_ONCE(record_ns));
	}
	dsd_hw_acknowledge(cpu);

	if (result.corrupt) {
		pmu_halt(cpu, &result, DSD_REFUSAL_CORRUPT);
	} else if (!dsd_hw_is_ours(cpu) || dsd_counters_are_lost(cpu)) {
		pmu_halt(cpu, &result, DSD_REFUSAL_FOREIGN_USER);
	} else if (dsd_guests_are_unseen()) {
		pmu_halt(cpu, &result, DSD_REFUSAL_VMX);
	} else {
		/* A full buffer skips the reloads too, and has been told as a loss already. */
		revived = dsd_hw_revive_counters(cpu, result.pebs_full);
		dsd_for_each_counter(counter, result.pebs_full ? 0 : revived, rest)
			dsd_ring_lose_unknown(&cpu->events[counter]->link->ring);
	}
}

/* Stops the hardware and empties its buffers. False if that ended in a halt. */
static bool pmu_pause(struct dsd_cpu *cpu, bool interrupt)
{
	struct dsd_link *link;
	unsigned int i;

	if (cpu->owned) {
		dsd_hw_quiesce(cpu);
		if (!interrupt && dsd_hw_threshold_reached(cpu))
			WRITE_ONCE(cpu->pmi_owed, true);
	}
	cpu->paused = pmu_stamp(cpu->resumed.time);
	dsd_for_each_link(cpu, link, i) {
		link->paused_at = cpu->paused.time;
		link->ring.own.interrupts += interrupt;
		dsd_ring_begin(&link->ring, cpu->resumed, cpu->paused);
		if (!cpu->owned)
			dsd_ring_unsampled(&link->ring, cpu->in_guest);
	}
	if (cpu->owned)
		pmu_collect(cpu);
	return cpu->nr_links;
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
	u64 extra = 0, rest;
	unsigned int counter;

	cpu->pebs_counters = cpu->groups = 0;
	cpu->ldlat = 0;
	dsd_for_each_counter(counter, cpu->counters, rest) {
		event = cpu->events[counter];
		if (event->kind == DSD_KIND_AUXILIARY)
			continue;
		cpu->pebs_counters |= BIT_ULL(counter);
		cpu->ldlat = cpu->ldlat ?: event->config.ldlat;
		cpu->groups |= dsd_event_groups(event);
		/* From format 4 on, these bits belong to the fixed counters. */
		if (event->kind == DSD_KIND_LOAD_LATENCY && cpu->info.pebs_format < PEBS_ADAPTIVE)
			extra |= PEBS_ENABLE_LDLAT(counter);
		if (event->kind == DSD_KIND_PRECISE_STORE)
			extra |= PEBS_ENABLE_PRECISE_STORE;
	}
	cpu->pebs_enable = cpu->pebs_counters | extra;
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
		    hweight64(cpu->pebs_counters) + 4);
	/* Architectural PEBS fills all its pages, whatever the size of a record. */
	if (cpu->info.pebs_format == PEBS_ARCHITECTURAL)
		cpu->ds.pebs.maximum = cpu->ds.pebs.base + pebs_bytes;
	pmu_lay_out(&cpu->ds.bts, cpu->bts, bts_bytes, BTS_BYTES,
		    flags & DSD_SESSION_BTS_KERNEL ? BTS_KERNEL_HEADROOM : BTS_HEADROOM);
	cpu->debugctl = 0;
	if (cpu->bts)
		cpu->debugctl = DEBUGCTL_TRACE | DEBUGCTL_INTERRUPT |
				(flags & DSD_SESSION_BTS_USER ? 0 : DEBUGCTL_SKIP_USER) |
				(flags & DSD_SESSION_BTS_KERNEL ? 0 : DEBUGCTL_SKIP_KERNEL);
}

/* Resumes under a new generation, for the links that the CPU has now. */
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
	if (!cpu->nr_links) {
		cpu->info = *info;
		dsd_hw_save(cpu);
	} else if (!pmu_pause(cpu, false)) {
		dsd_ring_set_state(&link->ring, DSD_RING_HALTED, cpu->halt.reason,
				   cpu->paused.time);
		return;
	}
	pmu_set_owned(cpu, false);
	pmu_attach(cpu, link);
	pmu_reprogram(cpu);
}

void dsd_pmu_leave(struct dsd_cpu *cpu, struct dsd_link *link, enum dsd_ring_state state)
{
	if (!pmu_pause(cpu, false))
		return;
	pmu_set_owned(cpu, false);
	pmu_detach(cpu, link, state, DSD_REFUSAL_NONE);
	if (cpu->nr_links)
		pmu_reprogram(cpu);
}

static void pmu_drain(struct dsd_cpu *cpu, bool interrupt)
{
	if (cpu->nr_links && pmu_pause(cpu, interrupt))
		pmu_resume(cpu);
}

void dsd_pmu_drain(struct dsd_cpu *cpu)
{
	pmu_drain(cpu, false);
}

void dsd_pmu_switch(struct dsd_cpu *cpu, struct task_struct *task)
{
	bool traced;

	/* A drain empties the log, and halts the CPU if the next task may enter a guest unseen. */
	if (cpu->nr_turns == DSD_MAX_TURNS || dsd_guests_are_unseen())
		dsd_pmu_drain(cpu);
	if (!cpu->nr_links)
		return;

	traced = pmu_turn(cpu)->tracers;
	dsd_turns_add(cpu, task);
	if (pmu_turn(cpu)->guest != cpu->in_guest)
		dsd_pmu_drain(cpu);
	else if (cpu->owned && traced != !!pmu_turn(cpu)->tracers)
		dsd_hw_trace(cpu, !traced);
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
 * it oopses if it sees the PEBS threshold. Kernel events and branches go on in an NMI, so
 * whoever's this is, it leaves the buffers empty or the hardware stopped.
 */
static int pmu_nmi(unsigned int type, struct pt_regs *regs)
{
	struct dsd_cpu *cpu = this_cpu_ptr(dsd_cpus);
	bool owed = cpu->pmi_owed, busy = READ_ONCE(cpu->busy), delivered, due;

	cpu->pmi_owed = false;
	if (!READ_ONCE(cpu->owned))
		return owed;

	if (busy)
		dsd_hw_freeze(cpu);
	/* Delivery masks the vector. Unmasked, this is another's NMI, and ours may yet come. */
	delivered = dsd_hw_is_masked();
	due = delivered || dsd_hw_threshold_reached(cpu);
	cpu->pmi_owed = due && !delivered;

	if (busy) {
		dsd_hw_acknowledge(cpu);
		WRITE_ONCE(cpu->deferred, true);
	} else {
		pmu_drain(cpu, due);
	}
	/* Ours may be latched behind this one: more than 1 has the kernel excuse the next. */
	return due ? 1 + delivered : owed;
}

/* Sampling goes on only when the CPU has had the time to run a task. */
static void pmu_unthrottle(struct work_struct *work)
{
	struct dsd_cpu *cpu;
	unsigned long flags;

	local_irq_save(flags);
	cpu = this_cpu_ptr(dsd_cpus);
	dsd_pmu_enter(cpu);
	dsd_pmu_drain(cpu);
	dsd_pmu_exit(cpu);
	local_irq_restore(flags);
}

static void pmu_throttled(struct irq_work *work)
{
	struct dsd_cpu *cpu = container_of(work, struct dsd_cpu, throttled);
	s64 debt_ns = max_t(s64, -READ_ONCE(cpu->credit_ns), 0);

	schedule_delayed_work_on(cpu->info.cpu, &cpu->unthrottle,
				 nsecs_to_jiffies(2 * debt_ns) + 1);
}

int dsd_pmu_init(void)
{
	struct dsd_cpu *cpu;
	unsigned int i;

	for_each_possible_cpu(i) {
		cpu = per_cpu_ptr(dsd_cpus, i);
		init_irq_work(&cpu->throttled, pmu_throttled);
		INIT_DELAYED_WORK(&cpu->unthrottle, pmu_unthrottle);
	}
	return register_nmi_handler(NMI_LOCAL, pmu_nmi, NMI_FLAG_FIRST, "dsd");
}

void dsd_pmu_cleanup(void)
{
	unsigned int i;

	for_each_possible_cpu(i) {
		irq_work_sync(&per_cpu_ptr(dsd_cpus, i)->throttled);
		cancel_delayed_work_sync(&per_cpu_ptr(dsd_cpus, i)->unthrottle);
	}
	unregister_nmi_handler(NMI_LOCAL, "dsd");
}
