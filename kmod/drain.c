// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * From the hardware's buffers to the sessions' rings, in one copy.
 *
 * Each PEBS record is sized from its own header and goes to the events that it names, cut down to
 * the fields that each asked for. Its task comes from the log of turns: by TSC where the record
 * has one, else by its place in the buffer.
 *
 * Intel's manual and Linux disagree by a byte on a buffer's maximum. So a buffer counts as full
 * with room for one record left, and may hold one record more than fits.
 */
#include "dsd.h"

struct walk {
	struct dsd_cpu *cpu;
	const struct dsd_turn *turn;
	u8 doubtful; /* counters whose next record may belong to an earlier turn */
	u8 earlier_followers; /* of those turns */
	struct dsd_frame_records key;
};

static const struct dsd_turn *walk_next_turn(const struct walk *walk)
{
	return walk->turn + 1 < walk->cpu->turns + walk->cpu->nr_turns ? walk->turn + 1 : NULL;
}

static void walk_enter(struct walk *walk, const struct dsd_turn *turn)
{
	const struct dsd_turn *next;

	walk->earlier_followers = turn->armed ? walk->earlier_followers | walk->turn->followers : 0;
	walk->doubtful = turn->armed;
	walk->turn = turn;
	next = walk_next_turn(walk);
	walk->key.pid = turn->pid;
	walk->key.tid = turn->tid;
	walk->key.begin_tsc = turn->tsc;
	walk->key.end_tsc = next ? next->tsc : walk->cpu->paused.tsc;
}

static void walk_init(struct walk *walk, struct dsd_cpu *cpu, enum dsd_frame_type type)
{
	*walk = (struct walk){
		.cpu = cpu,
		.turn = cpu->turns,
		.key = { .frame.type = type, .generation = cpu->generation },
	};
	walk_enter(walk, cpu->turns);
}

/* Labels the key for the record at offset @at, and returns the slots that want its task. */
static u8 walk_attribute(struct walk *walk, u32 at, const u64 *tsc, u64 counters)
{
	const struct dsd_turn *next;
	bool unknown;

	while ((next = walk_next_turn(walk)) && (tsc ? next->tsc <= *tsc : next->pebs_at <= at))
		walk_enter(walk, next);

	unknown = tsc ? *tsc < walk->turn->tsc : counters & walk->doubtful;
	walk->doubtful &= ~counters;
	walk->key.pid = unknown ? DSD_PID_UNKNOWN : walk->turn->pid;
	walk->key.tid = unknown ? DSD_PID_UNKNOWN : walk->turn->tid;
	return walk->turn->followers | (unknown ? walk->earlier_followers : 0);
}

static void drain_copy_legacy(struct walk *walk, const struct dsd_event *event,
			      const struct pebs_legacy *from, u32 bytes)
{
	struct pebs_legacy *to = dsd_ring_record(&event->link->ring, &walk->key, bytes);
	unsigned int format = walk->cpu->info.pebs_format;
	bool memory = event->config.flags & DSD_EVENT_MEMORY;

	if (!to)
		return;
	to->flags = from->flags;
	to->rip = from->rip;
	if (event->config.flags & DSD_EVENT_REGS)
		memcpy(to->regs, from->regs, sizeof(to->regs));
	else
		memset(to->regs, 0, sizeof(to->regs));
	if (format >= 1) {
		to->counters = BIT_ULL(event->counter);
		to->address = memory ? from->address : 0;
		to->source = memory ? from->source : 0;
		to->latency = memory ? from->latency : 0;
	}
	if (format >= 2) {
		to->ip = from->ip;
		to->tsx = memory ? from->tsx : 0;
	}
	if (format >= 3)
		to->tsc = from->tsc;
}

static void drain_copy_adaptive(struct walk *walk, const struct dsd_event *event,
				const struct pebs_basic *from)
{
	u64 groups = from->header & dsd_event_groups(event);
	u64 bytes = pebs_record_bytes(PEBS_ADAPTIVE, groups);
	struct pebs_basic *to = dsd_ring_record(&event->link->ring, &walk->key, bytes);

	if (!to)
		return;
	to->header = bytes << PEBS_HEADER_SIZE_SHIFT | (from->header & PEBS_HEADER_RETIRE) | groups;
	to->ip = from->ip;
	to->counters = BIT_ULL(event->counter);
	to->tsc = from->tsc;
	if (groups & PEBS_MEMORY)
		memcpy(to + 1, from + 1, PEBS_MEMORY_BYTES);
	if (groups & PEBS_REGS)
		memcpy((void *)to + pebs_record_bytes(PEBS_ADAPTIVE, groups & PEBS_MEMORY),
		       (void *)from + pebs_record_bytes(PEBS_ADAPTIVE, from->header & PEBS_MEMORY),
		       PEBS_REGS_BYTES);
}

/* The size of the record at @record, or 0 if the hardware cannot have written such a one. */
static u32 drain_record_bytes(const struct dsd_cpu *cpu, const struct pebs_basic *record, u32 left)
{
	u32 bytes = pebs_record_bytes(cpu->info.pebs_format, 0);
	u64 groups;

	if (bytes <= left && cpu->info.pebs_format >= PEBS_ADAPTIVE) {
		groups = record->header & PEBS_HEADER_GROUPS;
		bytes = record->header >> PEBS_HEADER_SIZE_SHIFT;
		if (groups & ~cpu->groups || bytes != pebs_record_bytes(PEBS_ADAPTIVE, groups))
			return 0;
	}
	return bytes <= left ? bytes : 0;
}

static void drain_lose_unknown(struct dsd_cpu *cpu, enum dsd_frame_type type)
{
	struct dsd_link *link;
	unsigned int i;

	dsd_for_each_link(cpu, link, i)
		if (type == DSD_FRAME_BTS ? !!link->bts : !!link->nr_events)
			dsd_ring_lose_unknown(&link->ring);
}

static u64 drain_record_counters(const struct dsd_cpu *cpu, const void *record)
{
	unsigned int format = cpu->info.pebs_format;

	if (format >= PEBS_ADAPTIVE)
		return ((const struct pebs_basic *)record)->counters & cpu->pebs_counters;
	/* Before format 3 the field is a copy of the status, which can be empty. */
	if (format < 3 && hweight64(cpu->pebs_counters) == 1)
		return cpu->pebs_counters;
	return ((const struct pebs_legacy *)record)->counters & cpu->pebs_counters;
}

static void drain_pebs_record(struct walk *walk, u32 at, u32 bytes)
{
	struct dsd_cpu *cpu = walk->cpu;
	unsigned int format = cpu->info.pebs_format, counter;
	const struct pebs_legacy *legacy = cpu->pebs + at;
	const struct pebs_basic *basic = cpu->pebs + at;
	const u64 *tsc = format >= PEBS_ADAPTIVE ? &basic->tsc : format == 3 ? &legacy->tsc : NULL;
	u64 counters = drain_record_counters(cpu, basic), rest;
	u8 followers = walk_attribute(walk, at, tsc, counters);
	const struct dsd_event *event;

	if (!counters)
		drain_lose_unknown(cpu, DSD_FRAME_PEBS);
	dsd_for_each_counter(counter, counters, rest) {
		event = cpu->events[counter];
		walk->key.event = event->index;
		if (!(followers & BIT(event->link->slot)))
			event->link->ring.own.foreign++;
		else if (format < 3 && hweight64(counters) > 1) /* whose fields are these? */
			dsd_ring_lose_record(&event->link->ring);
		else if (format < PEBS_ADAPTIVE)
			drain_copy_legacy(walk, event, legacy, bytes);
		else
			drain_copy_adaptive(walk, event, basic);
	}
}

static void drain_pebs(struct dsd_cpu *cpu, struct dsd_drain_result *result)
{
	struct ds_buffer *buffer = &cpu->ds.pebs;
	u64 fill = result->pebs_fill, size = buffer->maximum - buffer->base;
	u32 largest = pebs_record_bytes(cpu->info.pebs_format, cpu->groups), at, bytes;
	struct walk walk;

	walk_init(&walk, cpu, DSD_FRAME_PEBS);
	for (at = 0; fill <= size + largest && at < fill; at += bytes) {
		bytes = drain_record_bytes(cpu, cpu->pebs + at, fill - at);
		if (!bytes)
			break;
		drain_pebs_record(&walk, at, bytes);
	}

	result->pebs_full = fill + largest >= size;
	result->corrupt |= at != fill;
	if (result->pebs_full || at != fill)
		drain_lose_unknown(cpu, DSD_FRAME_PEBS);
	WRITE_ONCE(buffer->index, buffer->base);
}

static void drain_bts_link(struct dsd_cpu *cpu, struct dsd_link *link, u32 fill)
{
	const struct dsd_turn *next;
	struct walk walk;
	void *to;
	u32 at;

	walk_init(&walk, cpu, DSD_FRAME_BTS);
	for (at = 0; at < fill; at += BTS_BYTES) {
		while ((next = walk_next_turn(&walk)) && next->bts_at <= at)
			walk_enter(&walk, next);
		if (!(walk.turn->followers & BIT(link->slot))) {
			link->ring.own.foreign++;
			continue;
		}
		to = dsd_ring_record(&link->ring, &walk.key, BTS_BYTES);
		if (to)
			memcpy(to, cpu->bts + at, BTS_BYTES);
	}
}

static void drain_bts(struct dsd_cpu *cpu, struct dsd_drain_result *result)
{
	struct ds_buffer *buffer = &cpu->ds.bts;
	u64 fill = result->bts_fill, size = buffer->maximum - buffer->base;
	bool corrupt = fill > size + BTS_BYTES || fill % BTS_BYTES;
	struct dsd_link *link;
	unsigned int i;

	dsd_for_each_link(cpu, link, i)
		if (link->bts && !corrupt)
			drain_bts_link(cpu, link, fill);

	result->corrupt |= corrupt;
	if (corrupt || fill + BTS_BYTES >= size)
		drain_lose_unknown(cpu, DSD_FRAME_BTS);
	WRITE_ONCE(buffer->index, buffer->base);
}

struct dsd_drain_result dsd_drain(struct dsd_cpu *cpu)
{
	struct dsd_drain_result result = {
		.pebs_fill = ds_buffer_fill(&cpu->ds.pebs),
		.bts_fill = ds_buffer_fill(&cpu->ds.bts),
	};
	struct dsd_link *link;
	unsigned int i;

	dsd_for_each_link(cpu, link, i)
		dsd_ring_begin(&link->ring, cpu->resumed, cpu->paused);
	if (cpu->pebs)
		drain_pebs(cpu, &result);
	if (cpu->bts)
		drain_bts(cpu, &result);
	return result;
}
