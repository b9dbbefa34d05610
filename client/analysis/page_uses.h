/* SPDX-License-Identifier: MIT */
/*
 * The samples of the pages report, summed in one flat array. A heap has millions of pages, so each
 * gets a record of 40 bytes for each origin of its samples, and nothing else until it is shown.
 */
#pragma once

#include "analysis/identities.h"

#define PAGE_BYTES (4 * KIB) /* unless the sample says */
#define REGION_BYTES (2 * MIB)
#define NO_NODE UINT64_MAX

/* What many uses have in common. Threads are summed by region, and everything else by page. */
struct origin {
	uint64_t space;
	uint64_t shift; /* from a place's address to the one in its process */
	const struct known_thread *thread; /* set for a region; the rest is set for a page */
	const struct object *object;
	const struct data_type *type; /* or NULL */
	const struct function *function;
	const struct source_line *line;
	uint64_t node;
	const struct code *code; /* the first with that function and line; no part of the key */
};

struct page_use {
	uint64_t range; /* the address of a page or a region, plus the logarithm of its size */
	uint64_t origin : 24, samples : 40;
	double weight, wait;
	uint64_t windows; /* BIT(window of time) of those with a sample */
};

/* Zeroed is empty. */
struct page_uses {
	struct page_use *at;
	size_t n;
	struct origin *origins;
	struct table origins_by_hash; /* to an index plus 1 */
	uint32_t *slots; /* a hash table of indexes into `at`, plus 1; or NULL */
	size_t mask;
	size_t recent[2]; /* the latest origin of a page, and of a region */
};

void page_uses_done(struct page_uses *uses);
/* Counts @hit for the aligned @size bytes around @address. NULL if the array is full. */
struct page_use *page_uses_add(struct page_uses *uses, const struct origin *origin,
			       uint64_t address, uint64_t size, const struct hit *hit);
/* Puts the uses of a region together: first those of each page, then those of its threads. */
void page_uses_sort(struct page_uses *uses);
/* After that: the end of the page's uses, or the region's, that begin at @first. */
const struct page_use *page_uses_page_end(const struct page_uses *uses,
					  const struct page_use *first);
const struct page_use *page_uses_region_end(const struct page_uses *uses,
					    const struct page_use *first);

static inline const struct origin *use_origin(const struct page_uses *uses,
					      const struct page_use *use)
{
	return &uses->origins[use->origin];
}

static inline uint64_t use_size(const struct page_use *use)
{
	return BIT(use->range % 64);
}
