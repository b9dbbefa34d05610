/* SPDX-License-Identifier: MIT */
#include "record/mem.h"

/* A flag set of the word, without its "not available" bit 0. */
#define FLAGS(raw, shift, bits) ((unsigned int)((raw) >> (shift) & (BIT(bits) - 1)) >> 1)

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

static const char *const levels[16] = {
	NULL,	    "L1",  "L2", "L3",	  "L4",	 "L2-MHB", "MSC",  NULL,
	"uncached", "CXL", "IO", "cache", "LFB", "RAM",	   "PMEM", NULL,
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
	mem->remote = raw & BIT(37);
	if (old) {
		unsigned int first = (unsigned int)__builtin_ctz(old);

		mem->remote |= old_levels[first].remote;
		/* Up to Broadwell the kernel numbers remote RAM as L3; the flag is right. */
		if (!levels[number] || (number == LEVEL_L3 && old_levels[first].remote))
			number = old_levels[first].level;
	}
	mem->level = levels[number];
}

static const char *describe_snoop(uint64_t raw)
{
	unsigned int flags = FLAGS(raw, 19, 5);

	if (flags & 8)
		return "hitm";
	if (raw & BIT(38))
		return "forward";
	if (raw & BIT(39))
		return "peer";
	/* "None or miss" is one hardware code for RAM; either way, no cache had the line. */
	return flags & 2 ? "hit" : flags & 1 ? "none" : flags & 4 ? "miss" : NULL;
}

struct mem_source mem_describe(uint64_t raw)
{
	static const char *const ops[] = { NULL, "load", "store", "prefetch", "exec" };
	static const char *const hops[8] = { NULL, "core", "node", "socket", "board" };
	static const char *const blocks[] = { NULL, "data", "address", "data+address" };
	static const char *const tlbs[] = { NULL, "miss", "hit" };
	struct mem_source mem = {
		.op = ops[__builtin_ffs((int)FLAGS(raw, 0, 5))],
		.hops = hops[raw >> 43 & 7],
		.snoop = describe_snoop(raw),
		.tlb = tlbs[hit_or_miss(FLAGS(raw, 26, 7)) + 1],
		.blocked = blocks[FLAGS(raw, 40, 3)],
	};

	describe_level(raw, &mem);
	/* "Not locked" has no bit of its own, so it needs a word that describes an access. */
	mem.locked = raw & BIT(25) ? 1 : (raw & BIT(24)) || !mem.op ? -1 : 0;
	return mem;
}
