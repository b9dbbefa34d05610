// SPDX-License-Identifier: MIT
/* The bytes of a PEBS record, in each format. */
#include "pmu.h"

#include <string.h>

#define STALE 0x5151515151515151
#define AUXILIARY_EVENT 0x8203
#define ISSUE_CYCLES 2 /* what an instruction takes beyond its access */

/* The groups of formats 4 to 6, in DATA_CFG and in the header. */
#define DATA_MEMORY BIT(0)
#define DATA_REGISTERS BIT(1)
#define DATA_XMM BIT(2)
#define DATA_LBR BIT(3)
#define DATA_COUNTERS BIT(4)

/* The groups of architectural PEBS, in CFG_C and in the header. */
#define ARCH_64_BIT BIT(30)
#define ARCH_CONTINUED BIT(31)
#define ARCH_LBR_SHIFT 40
#define ARCH_LBR (3ULL << ARCH_LBR_SHIFT)
#define ARCH_XMM BIT(49)
#define ARCH_REGISTERS BIT(61)
#define ARCH_MEMORY BIT(62)
#define ARCH_BASIC BIT(63)

struct content {
	struct cpu *cpu;
	const struct operation *op;
	struct record *record;
	struct registers regs;
	uint64_t address, source, latency, retire_latency;
};

static void put_words(struct content *c, const void *words, size_t size)
{
	memcpy((char *)c->record->words + c->record->size, words, size);
	c->record->size += size;
}

#define PUT(c, ...) put_words(c, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))

/* Golden Cove knows where a load came from only while its auxiliary event counts. */
static bool knows_source(const struct cpu *cpu, bool store)
{
	if (store || !cpu_is(cpu, GOLDEN_COVE))
		return true;
	for_each_counter(i, cpu->counting[false] | cpu->counting[true])
		if ((uint16_t)counter_select(cpu, i) == AUXILIARY_EVENT)
			return true;
	return false;
}

/* Of several counters, the one whose event happened here and defines most decides. */
static void find_memory_fields(struct content *c)
{
	const struct core *core = c->cpu->core;
	enum fields fields = FIELDS_NONE;
	const struct access *access;
	bool store = false;

	for_each_counter(i, c->record->counters) {
		const struct event_row *row = c->cpu->pmu.counters[i].row;

		if (row->events & c->op->events && row->fields > fields) {
			fields = row->fields;
			store = row->events & (EVENT_STORE | EVENT_STORE_WALK);
		}
	}
	access = store ? &c->op->store : &c->op->load;
	c->address = c->source = c->latency = settings.poison ? STALE : 0;
	c->retire_latency = 1;
	if (fields >= FIELDS_ADDRESS)
		c->address = access->address;
	if (fields == FIELDS_STORE_STATUS)
		c->source = access->level == LEVEL_L1;
	if (fields != FIELDS_ALL)
		return;

	c->source = (knows_source(c->cpu, store) ? core->sources[access->level] : 0) |
		    access->walk << core->walk_bit | c->op->is.locked << core->locked_bit;
	c->latency = access->latency;
	c->retire_latency += access->latency;
	if (cpu_is(c->cpu, COVES | E_CORES))
		c->latency = c->latency << 32 | (access->latency + ISSUE_CYCLES);
}

static void put_registers(struct content *c)
{
	PUT(c, c->regs.flags, c->op->next_ip);
	put_words(c, c->regs.general, sizeof(c->regs.general));
}

static void put_branches(struct content *c, unsigned int count)
{
	for (unsigned int age = 0; age < count; age++) {
		if (age < c->cpu->pmu.lbr.depth)
			put_words(c, lbr_newest(c->cpu, age), sizeof(struct lbr_entry));
		else
			PUT(c, 0, 0, 0);
	}
}

/* Each format up to 3 is the start of the next. */
static void layout_fixed(struct content *c)
{
	static const size_t sizes[] = { 144, 176, 192, 200 };
	const uint64_t *r = c->regs.general;
	uint64_t counters = c->record->counters;

	PUT(c, c->regs.flags, c->op->next_ip, r[0], r[3], r[1], r[2], r[6], r[7], r[5], r[4]);
	put_words(c, r + 8, 8 * sizeof(*r));
	/* Up to format 2 this is a copy of the status, with the bits of counters that do not
	 * sample. */
	if (pebs_format() < 3)
		counters |= c->cpu->pmu.status & ~c->cpu->sampling;
	PUT(c, counters, c->address, c->source, c->latency, c->op->ip, 0, machine.tsc(c->cpu->id));
	c->record->size = sizes[pebs_format()];
}

static void put_counters(struct content *c, uint64_t config)
{
	uint64_t counters = ((config >> 32 & 0xffff) | (config >> 48 & 0xff) << FIXED) &
			    all_counters(c->cpu->core);

	PUT(c, counters, 0);
	for_each_counter(i, counters)
		PUT(c, c->cpu->pmu.counters[i].value);
}

static void layout_adaptive(struct content *c)
{
	uint64_t config = 0, size;

	for_each_counter(i, c->record->counters)
		if (counter_select(c->cpu, i) & SELECT_ADAPTIVE)
			config = c->cpu->pmu.data_cfg;

	PUT(c, (uint32_t)config, c->op->ip, c->record->counters, machine.tsc(c->cpu->id));
	if (config & DATA_MEMORY)
		PUT(c, c->address, c->source, c->latency, 0);
	if (config & DATA_REGISTERS)
		put_registers(c);
	if (config & DATA_XMM)
		put_words(c, c->regs.xmm, sizeof(c->regs.xmm));
	if (config & DATA_LBR)
		put_branches(c, (config >> 24 & 0x1f) + 1);
	if (config & DATA_COUNTERS)
		put_counters(c, config);

	size = c->record->size;
	if (settings.corrupt == CORRUPT_SIZE) {
		settings.corrupt = 0;
		size = 12;
	}
	c->record->words[0] |= size << 48;
	if (has_retire_latency(c->cpu) && c->record->counters != BIT(FIXED))
		c->record->words[0] |= c->retire_latency << 32;
}

static void put_fragment(struct content *c, uint64_t header)
{
	const struct lbr *lbr = &c->cpu->pmu.lbr;
	unsigned int branches = (header & ARCH_LBR) >> ARCH_LBR_SHIFT;
	size_t start = c->record->size, size;

	PUT(c, header, 0);
	if (header & ARCH_BASIC)
		PUT(c, c->op->ip, c->record->counters, machine.tsc(c->cpu->id),
		    c->retire_latency | BIT(16), 0, 0);
	if (header & ARCH_MEMORY)
		PUT(c, c->address, 0, 0, 0, 0, c->source, c->latency, 0);
	if (header & ARCH_REGISTERS) {
		put_registers(c);
		PUT(c, 0, 0);
	}
	if (header & ARCH_XMM) {
		PUT(c, BIT(1), 0);
		put_words(c, c->regs.xmm, sizeof(c->regs.xmm));
	}
	if (branches) {
		PUT(c, 0, lbr->control, lbr->depth, 0, 0, 0);
		put_branches(c, branches == 3 ? lbr->depth : 8 * branches);
	}

	size = c->record->size - start;
	if (settings.corrupt == CORRUPT_SIZE) {
		settings.corrupt = 0;
		size = 12;
	}
	c->record->words[start / 8] |= size;
}

static void layout_architectural(struct content *c)
{
	uint64_t groups = 0;

	for_each_counter(i, c->record->counters)
		groups |= c->cpu->pmu.counters[i].config_c &
			  (ARCH_MEMORY | ARCH_REGISTERS | ARCH_XMM | ARCH_LBR);

	if (settings.fragments && groups) {
		put_fragment(c, ARCH_64_BIT | ARCH_BASIC | ARCH_CONTINUED);
		put_fragment(c, 0);
		put_fragment(c, ARCH_64_BIT | groups);
	} else {
		put_fragment(c, ARCH_64_BIT | ARCH_BASIC | groups);
	}
}

/* Fills in all of @record but its counters. */
void layout_record(struct cpu *cpu, const struct operation *op, struct record *record)
{
	struct content content = { .cpu = cpu, .op = op, .record = record };

	record->size = 0;
	record->user = op->is.user;
	record->fs_base = machine.fs_base(cpu->id);
	machine.registers(cpu->id, cpu->caller, &content.regs);
	find_memory_fields(&content);

	if (pebs_format() < 4)
		layout_fixed(&content);
	else if (pebs_format() == FORMAT_ARCHITECTURAL)
		layout_architectural(&content);
	else
		layout_adaptive(&content);
}
