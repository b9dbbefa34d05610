/* SPDX-License-Identifier: MIT */
/* What perf's data_src word says, in the words of the `mem` field. */
#pragma once

#include "base/util.h"

/* A NULL string or a negative number: the word does not say. */
struct mem_source {
	const char *op; /* load, store, prefetch, exec */
	/* L0, L1, LFB, L2, L2-MHB, L3, L4, MSC, cache, RAM, PMEM, CXL, IO, uncached */
	const char *level;
	int hit; /* 0: it missed that level, and where it was served is unknown */
	int remote; /* on another NUMA node */
	const char *hops; /* core, node, socket, board */
	const char *region; /* local-shared, other-private, mmio, memory0, ... */
	const char *snoop; /* none, hit, miss, hitm, forward, peer */
	const char *tlb; /* hit, miss */
	int locked;
	const char *blocked; /* data, address, data+address */
};

/* The strings are static, and equal strings are the same pointer. */
struct mem_source mem_describe(uint64_t raw);

/* Every string that mem_describe() can give. Unused values are NULL. */
extern const char *const mem_op_names[5];
extern const char *const mem_level_names[16];
extern const char *const mem_hops_names[8];
extern const char *const mem_region_names[16];
extern const char *const mem_snoop_names[7];
extern const char *const mem_tlb_names[3];
extern const char *const mem_blocked_names[4];
