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

/* Where the parts of one record lie. Those that it lacks are NULL. */
struct pebs_parts {
	const void *basic, *memory, *regs;
	const u64 *tsc;
	u64 counters; /* that it serves */
};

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

static u64 drain_groups(const struct dsd_event *event, const struct pebs_parts *parts)
{
	return dsd_event_groups(event) &
	       ((parts->memory ? PEBS_MEMORY : 0) | (parts->regs ? PEBS_REGS : 0));
}

static void drain_copy_adaptive(struct walk *walk, const struct dsd_event *event,
				const struct pebs_parts *parts)
{
	const struct adaptive_basic *from = parts->basic;
	u64 groups = drain_groups(event, parts), bytes = pebs_record_bytes(PEBS_ADAPTIVE, groups);
	struct adaptive_basic *to = dsd_ring_record(&event->link->ring, &walk->key, bytes);

	if (!to)
		return;
	to->header = bytes << PEBS_HEADER_SIZE_SHIFT | (from->header & PEBS_HEADER_RETIRE) | groups;
	to->ip = from->ip;
	to->counters = BIT_ULL(event->counter);
	to->tsc = from->tsc;
	if (groups & PEBS_MEMORY)
		memcpy(to + 1, parts->memory, PEBS_MEMORY_BYTES);
	if (groups & PEBS_REGS)
		memcpy((void *)to + bytes - PEBS_REGS_BYTES, parts->regs, PEBS_REGS_BYTES);
}

/* In one fragment, with its reserved words zero. */
static void drain_copy_arch(struct walk *walk, const struct dsd_event *event,
			    const struct pebs_parts *parts)
{
	const struct arch_memory *memory = parts->memory;
	const struct arch_basic *basic = parts->basic;
	u64 format = ARCH_BASIC | arch_groups(drain_groups(event, parts));
	u32 bytes = arch_fragment_bytes(format);
	void *to = dsd_ring_record(&event->link->ring, &walk->key, bytes);

	if (!to)
		return;
	*(struct arch_header *)to = (struct arch_header){ format | bytes };
	to += sizeof(struct arch_header);
	*(struct arch_basic *)to = (struct arch_basic){ basic->ip, BIT_ULL(event->counter),
							basic->tsc, basic->retire & ARCH_RETIRE };
	to += sizeof(*basic);
	if (format & ARCH_MEMORY) {
		*(struct arch_memory *)to = (struct arch_memory){
			.address = memory->address,
			.source = memory->source,
			.latency = memory->latency,
			.tsx = memory->tsx,
		};
		to += sizeof(*memory);
	}
	if (format & ARCH_REGS)
		memcpy_and_pad(to, sizeof(struct arch_regs), parts->regs, PEBS_REGS_BYTES, 0);
}

/* These three return the record's size, or 0 if the hardware cannot have written such a one. */
static u32 drain_parse_legacy(const struct dsd_cpu *cpu, const struct pebs_legacy *record, u32 left,
			      struct pebs_parts *parts)
{
	unsigned int format = cpu->info.pebs_format;
	u32 bytes = pebs_record_bytes(format, 0);

	if (bytes > left)
		return 0;
	parts->basic = record;
	parts->tsc = format == 3 ? &record->tsc : NULL;
	/* Before format 3 the field is a copy of the status, which can be empty. */
	parts->counters =
		format < 3 && hweight64(cpu->pebs_counters) == 1 ? U64_MAX : record->counters;
	return bytes;
}

static u32 drain_parse_adaptive(const struct dsd_cpu *cpu, const struct adaptive_basic *record,
				u32 left, struct pebs_parts *parts)
{
	u64 groups;
	u32 bytes;

	if (left < sizeof(*record))
		return 0;
	groups = record->header & PEBS_HEADER_GROUPS;
	bytes = record->header >> PEBS_HEADER_SIZE_SHIFT;
	if (groups & ~cpu->groups || bytes != pebs_record_bytes(PEBS_ADAPTIVE, groups))
		return 0;
	parts->basic = record;
	parts->memory = groups & PEBS_MEMORY ? record + 1 : NULL;
	parts->regs = groups & PEBS_REGS ? (void *)record + bytes - PEBS_REGS_BYTES : NULL;
	parts->tsc = &record->tsc;
	parts->counters = record->counters;
	return bytes <= left ? bytes : 0;
}

/* A record that the end of the buffer cuts short has no counters. */
static u32 drain_parse_arch(const struct dsd_cpu *cpu, const void *record, u32 left,
			    struct pebs_parts *parts)
{
	const struct arch_basic *basic;
	u32 at, bytes;
	u64 format;

	for (at = 0; at < left; at += bytes) {
		format = ((const struct arch_header *)(record + at))->format;
		bytes = format & ARCH_SIZE;
		if (format & ARCH_GROUPS & ~(ARCH_BASIC | arch_groups(cpu->groups)) ||
		    bytes < arch_fragment_bytes(format) || bytes % 16 || bytes > left - at)
			return 0;
		if (format & ARCH_BASIC)
			parts->basic = record + at + sizeof(struct arch_header);
		if (format & ARCH_MEMORY)
			parts->memory = record + at + arch_fragment_bytes(format & ARCH_BASIC);
		if (format & ARCH_REGS)
			parts->regs = record + at + arch_fragment_bytes(format & ~ARCH_REGS);
		/* An empty fragment continues too. */
		if (format & ARCH_CONTINUED || !(format & ~ARCH_SIZE))
			continue;

		basic = parts->basic;
		if (basic) {
			parts->tsc = &basic->tsc;
			parts->counters = basic->counters;
		}
		return at + bytes;
	}
	return at;
}

static u32 drain_parse(const struct dsd_cpu *cpu, const void *record, u32 left,
		       struct pebs_parts *parts)
{
	*parts = (struct pebs_parts){};
	if (cpu->info.pebs_format < PEBS_ADAPTIVE)
		return drain_parse_legacy(cpu, record, left, parts);
	if (cpu->info.pebs_format == PEBS_ARCHITECTURAL)
		return drain_parse_arch(cpu, record, left, parts);
	return drain_parse_adaptive(cpu, record, left, parts);
}

static void drain_lose_unknown(struct dsd_cpu *cpu, enum dsd_frame_type type)
{
	struct dsd_link *link;
	unsigned int i;

	dsd_for_each_link(cpu, link, i)
		if (type == DSD_FRAME_BTS ? !!link->bts : !!link->nr_events)
			dsd_ring_lose_unknown(&link->ring);
}

static void drain_pebs_record(struct walk *walk, u32 at, u32 bytes, const struct pebs_parts *parts)
{
	struct dsd_cpu *cpu = walk->cpu;
	unsigned int format = cpu->info.pebs_format, counter;
	u64 counters = parts->counters & cpu->pebs_counters, rest;
	const struct dsd_event *event;
	u8 followers;

	if (!counters) {
		if (parts->basic)
			drain_lose_unknown(cpu, DSD_FRAME_PEBS);
		return;
	}
	followers = walk_attribute(walk, at, parts->tsc, counters);
	dsd_for_each_counter(counter, counters, rest) {
		event = cpu->events[counter];
		walk->key.event = event->index;
		if (!(followers & BIT(event->link->slot)))
			event->link->ring.own.foreign++;
		else if (format < 3 && hweight64(counters) > 1) /* whose fields are these? */
			dsd_ring_lose_record(&event->link->ring);
		else if (format < PEBS_ADAPTIVE)
			drain_copy_legacy(walk, event, parts->basic, bytes);
		else if (format == PEBS_ARCHITECTURAL)
			drain_copy_arch(walk, event, parts);
		else
			drain_copy_adaptive(walk, event, parts);
	}
}

u32 dsd_drain_pebs(struct dsd_cpu *cpu, struct dsd_drain_result *result)
{
	struct ds_buffer *buffer = &cpu->ds.pebs;
	bool architectural = cpu->info.pebs_format == PEBS_ARCHITECTURAL;
	u32 largest = pebs_record_bytes(cpu->info.pebs_format, cpu->groups), count = 0, at, bytes;
	u64 fill = ds_buffer_fill(buffer), size = ds_buffer_size(buffer);
	struct pebs_parts parts;
	struct walk walk;

	if (!cpu->pebs)
		return 0;
	walk_init(&walk, cpu, DSD_FRAME_PEBS);
	for (at = 0; fill <= size + (architectural ? 0 : largest) && at < fill; at += bytes) {
		bytes = drain_parse(cpu, cpu->pebs + at, fill - at, &parts);
		if (!bytes)
			break;
		drain_pebs_record(&walk, at, bytes, &parts);
		count++;
	}

	result->pebs_fill = fill;
	result->pebs_full = architectural ? cpu->pebs_full : fill + largest >= size;
	result->corrupt |= at != fill;
	if (result->pebs_full || at != fill)
		drain_lose_unknown(cpu, DSD_FRAME_PEBS);
	WRITE_ONCE(buffer->index, buffer->base);
	return count;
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
		if (!(walk.turn->tracers & BIT(link->slot))) {
			link->ring.own.foreign++;
			continue;
		}
		to = dsd_ring_record(&link->ring, &walk.key, BTS_BYTES);
		if (to)
			memcpy(to, cpu->bts + at, BTS_BYTES);
	}
}

u32 dsd_drain_bts(struct dsd_cpu *cpu, struct dsd_drain_result *result)
{
	struct ds_buffer *buffer = &cpu->ds.bts;
	u64 fill = ds_buffer_fill(buffer), size = ds_buffer_size(buffer);
	bool corrupt = fill > size + BTS_BYTES || fill % BTS_BYTES;
	struct dsd_link *link;
	unsigned int i;

	if (!cpu->bts)
		return 0;
	dsd_for_each_link(cpu, link, i)
		if (link->bts && !corrupt)
			drain_bts_link(cpu, link, fill);

	result->bts_fill = fill;
	result->corrupt |= corrupt;
	if (corrupt || fill + BTS_BYTES >= size)
		drain_lose_unknown(cpu, DSD_FRAME_BTS);
	WRITE_ONCE(buffer->index, buffer->base);
	return corrupt ? 0 : fill / BTS_BYTES;
}
