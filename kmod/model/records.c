// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Counting, records and interrupts. README.md lists the value of each field. */
#include "model.h"

#include <linux/sched.h>
#include <asm/apic.h>
#include <asm/irq_regs.h>
#include <asm/irq_vectors.h>
#include <asm/msr.h>

#define POISON 0xdfdfdfdfdfdfdfdfULL
#define STALE 0x5151515151515151ULL
#define MAX_ROUNDS 256
#define MAX_PMI_ACCESSES 16

enum {
	HAS_ADDRESS = 1,
	HAS_SOURCE = 2,
	HAS_LATENCY = 4
};

u32 records_size(u64 groups)
{
	static const u32 sizes[] = { 0x90, 0xb0, 0xc0, 0xc8 };

	if (!part_is_adaptive())
		return sizes[part_format()];
	return 32 + (groups & 1 ? 32 : 0) + (groups & 2 ? 144 : 0);
}

u64 *records_reset_slot(const struct pmu *pmu, unsigned int counter)
{
	if (counter == FIXED)
		return pmu->ds + (part_format() >= 5 ? 0x140 : 0x80) / 8;
	return pmu->ds + RESETS + counter;
}

/* A buffer that ends in poison has been here before, and only its used part needs more. */
void records_poison(struct pmu *pmu, unsigned int buffer)
{
	const u64 *field = pmu->ds + buffer;
	u64 *dirty = &pmu->dirty[buffer == PEBS], end = field[MAXIMUM];

	if (((u64 *)end)[-1] == POISON && *dirty >= field[INDEX] && *dirty <= end)
		end = *dirty;
	memset64((u64 *)field[INDEX], POISON, (end - field[INDEX]) / 8);
	*dirty = field[INDEX];
}

static void send_nmi(const struct pmu *pmu)
{
	/* The shorthand leaves alone a destination that interrupted code may just have set. */
	if (x2apic_mode)
		apic->send_IPI(pmu->cpu, NMI_VECTOR);
	else
		apic->send_IPI_self(NMI_VECTOR);
}

static void pmi_deliver(struct pmu *pmu)
{
	pmu->pmi_records = pmu->pmi_accesses = 0;
	pmu->stalled = false;
	if (pmu->lvtpc & LVT_MASK)
		return;
	pmu->lvtpc |= LVT_MASK;
	pmu->pmis++;
	send_nmi(pmu);
}

/* A record has been written or dropped, and may have @reached the threshold. */
static void pmi_after_record(struct pmu *pmu, bool reached)
{
	unsigned int delay = READ_ONCE(knobs.late_pmi);

	if (pmu->pmi_records) {
		if (!--pmu->pmi_records)
			pmi_deliver(pmu);
	} else if (reached && !delay) {
		pmi_deliver(pmu);
	} else if (reached && !(pmu->lvtpc & LVT_MASK)) {
		pmu->pmi_records = delay;
		pmu->pmi_accesses = 1 + pmu->late_pmis++ % MAX_PMI_ACCESSES;
	}
}

void records_after_access(struct pmu *pmu)
{
	if (pmu->pmi_accesses && !--pmu->pmi_accesses)
		pmi_deliver(pmu);
}

static bool take_corruption(unsigned int kind)
{
	return READ_ONCE(knobs.corrupt) == kind && cmpxchg(&knobs.corrupt, kind, 0) == kind;
}

/* False if the buffer is full. */
static bool append(struct pmu *pmu, unsigned int buffer, const u64 *record, u32 size)
{
	u64 index = pmu->seen[buffer + INDEX];
	int last = READ_ONCE(knobs.last_record);

	if (index + (last > 0 ? 0 : size + (last < 0)) > pmu->seen[buffer + MAXIMUM])
		return false;
	memcpy((void *)index, record, size);
	index += size;
	pmu->dirty[buffer == PEBS] = index;
	if (take_corruption(2))
		index = pmu->seen[buffer + MAXIMUM] + 2 * sizeof(pmu->record);
	pmu->seen[buffer + INDEX] = index;
	WRITE_ONCE(pmu->ds[buffer + INDEX], index);
	return true;
}

static void note_size(struct pmu *pmu, bool first)
{
	if (first) {
		pmu->mixed = false;
	} else if (!pmu->mixed && pmu->record_size != pmu->last_size) {
		pmu->mixed = true;
		pmu->mixed_buffers++;
	}
	pmu->last_size = pmu->record_size;
}

void records_land(struct pmu *pmu)
{
	const u64 *field = pmu->seen + PEBS;
	bool first = field[INDEX] == field[BASE], reached = false;
	u64 counters = pmu->flying, rest;
	unsigned int counter;

	if (!counters)
		return;
	pmu->flying = 0;
	pmu->status &= ~(counters & ~pmu->armed);
	if (append(pmu, PEBS, pmu->record, pmu->record_size)) {
		note_size(pmu, first);
		reached = part_is_adaptive() ? field[INDEX] >= field[THRESHOLD]
					     : field[INDEX] == field[THRESHOLD];
		reached &= !(pmu->status & OVF_BUFFER);
		pmu->status |= reached ? OVF_BUFFER : 0;
	} else {
		/* The whole assist is skipped, the reload included. */
		for_each_counter(counter, counters, rest) {
			pmu->pebs[counter].dropped++;
			pmu->count[counter] = 0;
		}
		pmu->armed &= ~counters;
		pmu->stalled = true;
	}
	pmi_after_record(pmu, reached);
}

static u64 make_tag(u64 serial)
{
	return BIT_ULL(46) | (u64)(current->pid & 0xffff) << 30 | (serial & 0x3ffffff) << 4;
}

static unsigned int defined_fields(enum design design, u64 config)
{
	u8 event = config;

	if (design_is_load_latency(design, config) ||
	    (design >= GLC && config == (design >= GRT ? 0x06d0 : 0x02cd)))
		return HAS_ADDRESS | HAS_SOURCE | HAS_LATENCY;
	if (design < HSW || event < 0xd0 || event > 0xd4)
		return 0;
	return config == 0x82d0 ? HAS_ADDRESS | HAS_SOURCE : HAS_ADDRESS;
}

static u64 *put_memory(const struct pmu *pmu, u64 *word, u64 serial, unsigned int fields)
{
	u64 latency = 32 + serial % 512;

	if (pmu->design >= GLC)
		latency = latency << 32 | (latency + 7);
	*word++ = fields & HAS_ADDRESS ? make_tag(serial) : STALE;
	*word++ = fields & HAS_SOURCE ? serial & 0x3f : STALE;
	*word++ = fields & HAS_LATENCY ? latency : STALE;
	return word;
}

static u64 *put_registers(u64 *word, u64 ip, u64 serial)
{
	static const u8 old_order[8] = { 0, 3, 1, 2, 6, 7, 5, 4 };
	unsigned int i;

	*word++ = 0x202;
	*word++ = ip + 1;
	for (i = 0; i < 16; i++)
		*word++ = make_tag(serial) + (i < 8 && !part_is_adaptive() ? old_order[i] : i);
	return word;
}

/* In formats 1 and 2 the field is a copy of the status register, with all its faults. */
static u64 applicable_counters(const struct pmu *pmu, u64 counters, u64 serial)
{
	if (part_format() >= 3)
		return counters;
	if (hweight64(pmu_sampling(pmu)) == 1 && serial % 5 == 0)
		return 0;
	return counters | (serial % 3 ? 0 : (0xf & ~pmu_sampling(pmu)) | BIT_ULL(33));
}

/* Sends one record on its way for @counters, which all have the same serial number. */
static void make_record(struct pmu *pmu, u64 counters, u64 ip)
{
	u64 *word = pmu->record, groups = 0, serial = 0, select, size, rest;
	unsigned int counter, fields = 0;

	for_each_counter(counter, counters, rest) {
		select = pmu_select(pmu, counter);
		serial = ++pmu->pebs[counter].produced;
		pmu->pebs[counter].config = select & EVT_CONFIG;
		pmu->count[counter] = *records_reset_slot(pmu, counter);
		fields |= defined_fields(pmu->design, select & EVT_CONFIG);
		groups |= select & EVT_ADAPTIVE ? pmu->data_cfg : 0;
	}
	size = records_size(groups);

	if (part_is_adaptive()) {
		*word++ = (take_corruption(1) ? 20 : size) << 48 | (serial & 0xffff) << 32 | groups;
		*word++ = ip;
		*word++ = counters;
		*word++ = rdtsc_ordered();
		if (groups & 1) {
			word = put_memory(pmu, word, serial, fields);
			*word++ = 0;
		}
		if (groups & 2)
			put_registers(word, ip, serial);
	} else {
		word = put_registers(word, ip, serial);
		*word++ = applicable_counters(pmu, counters, serial);
		word = put_memory(pmu, word, serial, fields);
		*word++ = ip;
		*word++ = 0;
		*word++ = rdtsc_ordered();
	}
	pmu->record_size = size;
	pmu->armed &= ~counters;
	pmu->flying = counters;
}

/* Spends events until the counter is due for a record. An overflow only arms it. */
static bool count_events(struct pmu *pmu, unsigned int counter, u64 *events)
{
	u64 distance = COUNTER_MASK + 1 - pmu->count[counter];

	if (!(pmu->armed & BIT_ULL(counter))) {
		distance = min(distance, *events);
		*events -= distance;
		pmu->count[counter] = (pmu->count[counter] + distance) & COUNTER_MASK;
		if (!distance || pmu->count[counter])
			return false;
		if (take_corruption(3)) {
			pmu->count[counter] = *events;
			*events = 0;
			return false;
		}
		pmu->armed |= BIT_ULL(counter);
		pmu->status |= BIT_ULL(counter);
	}
	if (!*events)
		return false;
	--*events;
	return true;
}

/* The first of @due, and another one if they are to collide. */
static u64 pick_counters(const struct pmu *pmu, u64 due)
{
	unsigned int every = READ_ONCE(knobs.collide), first = __ffs64(due), other;
	u64 produced = pmu->pebs[first].produced, rest;

	if (every && (produced + 1) % every == 0)
		for_each_counter(other, due & (due - 1), rest)
			if (pmu->pebs[other].produced == produced)
				return BIT_ULL(first) | BIT_ULL(other);
	return BIT_ULL(first);
}

/* Any landing may run the driver's handler, so nothing read before one is trusted after it. */
static void tick_pebs(struct pmu *pmu, struct pt_regs *regs)
{
	u64 level = user_mode(regs) ? EVT_USR : EVT_OS;
	u64 events[COUNTERS], due, counters, rest;
	unsigned int round, counter;

	memset64(events, READ_ONCE(knobs.events), COUNTERS);
	records_land(pmu);
	for (round = 0; round < MAX_ROUNDS; round++) {
		due = 0;
		for_each_counter(counter, pmu_sampling(pmu) & pmu->global_ctrl, rest)
			if (pmu_select(pmu, counter) & level &&
			    count_events(pmu, counter, &events[counter]))
				due |= BIT_ULL(counter);
		if (!due)
			break;
		for (; due; due &= ~counters) {
			records_land(pmu);
			due &= pmu->armed & pmu_sampling(pmu) & pmu->global_ctrl;
			if (!due)
				break;
			counters = pick_counters(pmu, due);
			make_record(pmu, counters, regs->ip);
		}
	}
	if (!READ_ONCE(knobs.late_record))
		records_land(pmu);
}

static void tick_bts(struct pmu *pmu, struct pt_regs *regs)
{
	u64 skip = user_mode(regs) ? CTL_OFF_USR : CTL_OFF_OS;
	unsigned int left = READ_ONCE(knobs.branches);

	while (left-- && pmu_is_live(pmu, BTS) && !(pmu->debugctl & skip)) {
		u64 serial = ++pmu->bts.produced;
		u64 record[] = { regs->ip, make_tag(serial), serial % 8 ? BIT(4) : 0 };
		bool written = append(pmu, BTS, record, sizeof(record));

		pmu->bts.dropped += !written;
		/* No status bit, and no interrupt for a threshold between two records. */
		pmi_after_record(pmu,
				 written && pmu->seen[BTS + INDEX] == pmu->seen[BTS + THRESHOLD]);
	}
}

ktime_t records_interval(void)
{
	return (u64)max(READ_ONCE(knobs.tick_us), 50U) * NSEC_PER_USEC;
}

enum hrtimer_restart records_tick(struct hrtimer *timer)
{
	struct pmu *pmu = container_of(timer, struct pmu, timer);
	struct pt_regs *regs = get_irq_regs();

	if (pmu->cpu != smp_processor_id()) /* its CPU has gone offline */
		return HRTIMER_NORESTART;

	rules_check_untouched(pmu);
	if (pmu->pmi_records && (pmu->stalled || !pmu->ds))
		pmi_deliver(pmu);
	if (!pmu->ds)
		return HRTIMER_NORESTART;
	if (pmu->lvtpc & LVT_MASK)
		breach(pmu, "the PMI was left masked");
	if (pmu_selected(pmu) & ~pmu->global_ctrl)
		breach(pmu, "counters were left stopped");
	pmu->vmx_task = READ_ONCE(knobs.vmx) ? pmu->vmx_task ?: current : NULL;
	if (pmu->vmx_task && pmu->vmx_task != current && pmu_is_live(pmu, PEBS))
		breach(pmu, "PEBS ran on into a task that may enter a guest");

	if (regs) {
		tick_pebs(pmu, regs);
		tick_bts(pmu, regs);
	}
	if (READ_ONCE(knobs.stray_nmi)) {
		pmu->stray = true;
		pmu->stray_nmis++;
		send_nmi(pmu);
	}
	/* Counted from now, so that a slow host still leaves time for the guest's tasks. */
	hrtimer_set_expires(timer, ktime_add(ktime_get(), records_interval()));
	return HRTIMER_RESTART;
}
