/* SPDX-License-Identifier: MIT */
/* Which NUMA node holds a physical address, from the memory blocks in sysfs. */
#pragma once

#include "base/table.h"

/* Zeroed knows nothing. */
struct numa {
	uint64_t block_size;
	struct table blocks; /* block number to node + 1 */
};

/* Reads ROOT/sys. What cannot be read stays unknown. */
void numa_read(struct numa *numa, const char *root);
void numa_done(struct numa *numa);
/* The node, or -1. */
int numa_node(const struct numa *numa, uint64_t phys);
