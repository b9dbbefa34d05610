/* SPDX-License-Identifier: MIT */
#include "record/mem.h"

/* A flag set of the word, without its "not available" bit 0. */
#define FLAGS(raw, shift, bits) ((unsigned int)((raw) >> (shift) & (BIT(bits) - 1)) >> 1)
#define HOPS_SAME_NODE 1
#define REGION_MMIO 7

enum {
	LEVEL_L1 = 1,
	LEVEL_L2,
	LEVEL_L3,
	LEVEL_UNCACHED = 8,
	LEVEL_IO = 10,
	LEVEL_CACHE,
	LEVEL_LFB,
	LEVEL_RAM,
};

const char *const mem_op_names[5] = { NULL, "load", "store", "prefetch", "exec" };
const char *const mem_hops_names[8] = { NULL, "core", "node", "socket", "board" };
/* In the order in which they win when a word has several. */
const char *const mem_snoop_names[7] = { NULL, "hitm", "forward", "peer", "hit", "none", "miss" };
const char *const mem_tlb_names[3] = { NULL, "miss", "hit" };
const char *const mem_blocked_names[4] = { NULL, "data", "address", "data+address" };
const char *const mem_level_names[16] = {
	NULL,	    "L1",  "L2", "L3",	  "L4",	 "L2-MHB", "MSC",  "L0",
	"uncached", "CXL", "IO", "cache", "LFB", "RAM",	   "PMEM", NULL,
};
/* "Local" and "other" are the caching agent of the CPU itself, and any other. */
const char *const mem_region_names[16] = {
	NULL,	    NULL,	    "local-shared",  "local-private",
	"other-io", "other-shared", "other-private", "mmio",
	"memory0",  "memory1",	    "memory2",	     "memory3",
	"memory4",  "memory5",	    "memory6",	     "memory7",
};

/* The level flags of older kernels, from the lowest bit up. */
static const struct {
	uint8_t level;
	bool remote;
} old_levels[] = {
	{ LEVEL_L1, false }, { LEVEL_LFB, false },	{ LEVEL_L2, false },
	{ LEVEL_L3, false }, { LEVEL_RAM, false },	{ LEVEL_RAM, true },
	{ LEVEL_RAM, true }, { LEVEL_CACHE, true },	{ LEVEL_CACHE, true },
	{ LEVEL_IO, false }, { LEVEL_UNCACHED, false },
};

/* 1 or 0 if exactly one of a hit bit and the miss bit above it is set. */
static int hit_or_miss(unsigned int flags)
{
	return (flags & 3) == 1 ? 1 : (flags & 3) == 2 ? 0 : -1;
}

static void describe_level(uint64_t raw, struct mem_source *mem)
{
	unsigned int flags = FLAGS(raw, 5, 14), old = flags >> 2;
	unsigned int number = raw >> 33 & 15;

	mem->hit = hit_or_miss(flags);
	mem->remote = !!(raw & BIT(37));
	if (old) {
		unsigned int first = (unsigned int)__builtin_ctz(old);

		mem->remote |= old_levels[first].remote;
		/* Up to Broadwell the kernel numbers remote RAM as L3; the flag is right. */
		if (!mem_level_names[number] || (number == LEVEL_L3 && old_levels[first].remote))
			number = old_levels[first].level;
	}
	/* AMD calls the cache of a neighbouring core complex remote, though it is on this node. */
	if (mem->hops == mem_hops_names[HOPS_SAME_NODE])
		mem->remote = false;
	/* The kernel numbers a device's memory as RAM. */
	if (mem->region == mem_region_names[REGION_MMIO])
		number = LEVEL_IO;
	mem->level = mem_level_names[number];
}

static const char *describe_snoop(uint64_t raw)
{
	/* "None or miss" is one hardware code for RAM; either way, no cache had the line. */
	static const uint8_t bits[ARRAY_SIZE(mem_snoop_names)] = { 0, 23, 38, 39, 21, 20, 22 };

	for (size_t i = 1; i < ARRAY_SIZE(bits); i++)
		if (raw & BIT(bits[i]))
			return mem_snoop_names[i];
	return NULL;
}

struct mem_source mem_describe(uint64_t raw)
{
	struct mem_source mem = {
		.op = mem_op_names[__builtin_ffs((int)FLAGS(raw, 0, 5))],
		.hops = mem_hops_names[raw >> 43 & 7],
		.region = raw & BIT(50) ? NULL : mem_region_names[raw >> 46 & 15],
		.snoop = describe_snoop(raw),
		.tlb = mem_tlb_names[hit_or_miss(FLAGS(raw, 26, 7)) + 1],
		.blocked = mem_blocked_names[FLAGS(raw, 40, 3)],
	};

	describe_level(raw, &mem);
	/* "Not locked" has no bit of its own, so it needs a word that describes an access. */
	mem.locked = raw & BIT(25) ? 1 : (raw & BIT(24)) || !mem.op ? -1 : 0;
	return mem;
}
