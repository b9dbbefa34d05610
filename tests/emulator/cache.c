// SPDX-License-Identifier: MIT
/*
 * Caches and TLBs, all by physical address, eight-way and LRU: 32 KiB of L1 and 512 KiB of L2 for
 * each CPU, 4 MiB of L3 for all, and TLBs of 64 and 2,048 small pages.
 *
 * A directory keeps them coherent. It says which CPUs' copies of a line are still valid, and
 * whether the only one has been modified.
 */
#include "pmu.h"

#include <err.h>
#include <stdlib.h>

#define WAYS 8
#define LINE_SHIFT 6
#define PAGE_SHIFT 12
#define DIRECTORY_LINES                                                           \
	BIT(27) /* 8 GiB of addresses; the pages that are never used cost nothing \
		 */
#define MODIFIED (1U << MAX_CPUS)

#define SECOND_TLB_CYCLES 7
#define WALK_CYCLES 20

static const uint16_t latencies[LEVELS] = {
	[LEVEL_L1] = 5,	     [LEVEL_L2] = 14,	 [LEVEL_L3] = 50,
	[LEVEL_SHARED] = 70, [LEVEL_HITM] = 110, [LEVEL_RAM] = 250,
};

struct set {
	uint32_t tags[WAYS]; /* the one used last comes first */
};

static struct {
	struct set l1[64], l2[1024], tlb[8], second_tlb[256];
} own[MAX_CPUS];
static struct set l3[8192];
static uint32_t *directory;

/* Asking QEMU for a physical address is slow. Its answers hold until a mapping may have changed. */
static struct known_page {
	uint64_t page, frame, era;
} known_pages[256];
static uint64_t era = 1;

void cache_start(void)
{
	directory = calloc(DIRECTORY_LINES, sizeof(*directory));
	if (!directory)
		err(1, "cannot hold the cache's directory");
}

void cache_forget_pages(void)
{
	era++;
}

static uint64_t find_physical(const struct cpu *cpu, uint64_t address, bool store)
{
	uint64_t page = address >> PAGE_SHIFT;
	struct known_page *known = &known_pages[page % LENGTH(known_pages)];

	if (unlikely(known->page != page || known->era != era))
		*known = (struct known_page){
			page, machine.physical(cpu->id, address, store) >> PAGE_SHIFT, era
		};
	return known->frame << PAGE_SHIFT | address % BIT(PAGE_SHIFT);
}

/* Whether the tag was there. It is afterwards. */
static inline bool set_use(struct set *set, uint32_t tag)
{
	uint32_t moving = tag;

	if (set->tags[0] == tag)
		return true;
	for (int way = 0; way < WAYS; way++) {
		uint32_t found = set->tags[way];

		set->tags[way] = moving;
		if (found == tag)
			return true;
		moving = found;
	}
	return false;
}

static bool set_has(const struct set *set, uint32_t tag)
{
	for (int way = 0; way < WAYS; way++)
		if (set->tags[way] == tag)
			return true;
	return false;
}

#define USE(sets, tag) set_use(&(sets)[(tag) % LENGTH(sets)], (tag))
#define HAS(sets, tag) set_has(&(sets)[(tag) % LENGTH(sets)], (tag))

static bool is_held_by_any(uint32_t holders, uint32_t line)
{
	for (unsigned int id = 0; id < machine.cpus; id++)
		if (holders & BIT(id) && (HAS(own[id].l1, line) || HAS(own[id].l2, line)))
			return true;
	return false;
}

static enum level find_line(struct cpu *cpu, uint32_t line, bool store)
{
	uint32_t *entry = &directory[line % DIRECTORY_LINES], before = *entry, me = 1U << cpu->id;
	uint32_t others = before & ~me & ~MODIFIED;
	bool in_l1 = USE(own[cpu->id].l1, line), in_l2 = in_l1 || USE(own[cpu->id].l2, line);
	bool valid = before & me && in_l2, in_l3;

	if (store)
		*entry = me | MODIFIED;
	else if (!(before & me))
		*entry = others | me;

	if (valid && !(store && others && is_held_by_any(others, line)))
		return in_l1 ? LEVEL_L1 : LEVEL_L2;
	in_l3 = USE(l3, line);
	if (!others || !is_held_by_any(others, line))
		return in_l3 ? LEVEL_L3 : LEVEL_RAM;
	if (cpu->running.user && (store || before & MODIFIED))
		turn_contend(cpu, others);
	return before & MODIFIED ? LEVEL_HITM : LEVEL_SHARED;
}

/* Fills in all of @access but its address. */
void cache_access(struct cpu *cpu, struct access *access, bool store)
{
	uint64_t physical = find_physical(cpu, access->address, store);
	uint32_t page = physical >> PAGE_SHIFT;

	access->physical = physical;
	access->tlb_miss = !USE(own[cpu->id].tlb, page);
	access->walk = access->tlb_miss && !USE(own[cpu->id].second_tlb, page);
	access->level = find_line(cpu, physical >> LINE_SHIFT, store);
	access->latency = latencies[access->level] + (access->walk	 ? WALK_CYCLES
						      : access->tlb_miss ? SECOND_TLB_CYCLES
									 : 0);
}
