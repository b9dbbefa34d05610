// SPDX-License-Identifier: MIT
#include "analysis/page_uses.h"

#define ORIGINS_MAX BIT(24)
#define ORIGIN_KEY_BYTES offsetof(struct origin, code)

void page_uses_done(struct page_uses *uses)
{
	free(uses->at);
	free(uses->origins);
	free(uses->slots);
	table_done(&uses->origins_by_hash);
}

/* The index of @origin; or -1 if there are too many. */
static int64_t uses_origin(struct page_uses *uses, const struct origin *origin)
{
	const size_t n = uses->origins_by_hash.count;
	size_t *recent = &uses->recent[!!origin->thread];
	uint64_t hash;

	if (n && !memcmp(&uses->origins[*recent], origin, ORIGIN_KEY_BYTES))
		return (int64_t)*recent;
	hash = hash_bytes(origin, ORIGIN_KEY_BYTES);
	/* What collides takes the next free hash. */
	for (uintptr_t id; (id = (uintptr_t)table_get(&uses->origins_by_hash, hash)); hash++)
		if (likely(!memcmp(&uses->origins[id - 1], origin, ORIGIN_KEY_BYTES)))
			return (int64_t)(*recent = id - 1);
	if (n == ORIGINS_MAX)
		return -1;
	array_grow(&uses->origins, n);
	table_put(&uses->origins_by_hash, hash, (void *)(n + 1));
	uses->origins[n] = *origin;
	return (int64_t)n;
}

/* The slot that has that use, or the free one for it. */
static uint32_t *uses_slot(const struct page_uses *uses, uint64_t range, uint64_t origin)
{
	const uint64_t key = range / PAGE_BYTES + (origin << 40 | origin);

	for (size_t i = key * UINT64_C(0x9e3779b97f4a7c15) >> 32;; i++) {
		uint32_t *slot = &uses->slots[i & uses->mask];

		if (!*slot ||
		    (uses->at[*slot - 1].range == range && uses->at[*slot - 1].origin == origin))
			return slot;
	}
}

/* Builds the hash table anew, at most half full. */
static void uses_index(struct page_uses *uses)
{
	uses->mask = BIT(64 - __builtin_clzll(2 * uses->n | 15)) - 1;
	free(uses->slots);
	uses->slots = calloc(uses->mask + 1, sizeof(*uses->slots));
	for (size_t i = 0; i < uses->n; i++)
		*uses_slot(uses, uses->at[i].range, uses->at[i].origin) = (uint32_t)i + 1;
}

struct page_use *page_uses_add(struct page_uses *uses, const struct origin *origin,
			       uint64_t address, uint64_t size, const struct hit *hit)
{
	const uint64_t range = (address & -size) | (uint64_t)__builtin_ctzll(size);
	const int64_t index = uses_origin(uses, origin);
	struct page_use *use;
	uint32_t *slot;

	if (index < 0 || uses->n == INT32_MAX)
		return NULL;
	if (!uses->slots || uses->n > uses->mask / 3 * 2)
		uses_index(uses);
	slot = uses_slot(uses, range, (uint64_t)index);
	if (!*slot) {
		array_grow(&uses->at, uses->n);
		uses->at[uses->n] = (struct page_use){ range, (uint64_t)index % ORIGINS_MAX };
		*slot = (uint32_t)++uses->n;
	}
	use = &uses->at[*slot - 1];
	use->samples++;
	use->weight += (double)hit->weight;
	use->wait += hit->wait;
	return use;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_regions(const struct page_uses *uses, const struct page_use *a,
			   const struct page_use *b)
{
	return COMPARE(a->range / REGION_BYTES, b->range / REGION_BYTES)
		       ?: COMPARE(use_origin(uses, a)->space, use_origin(uses, b)->space);
}

static int compare_pages(const struct page_uses *uses, const struct page_use *a,
			 const struct page_use *b)
{
	return compare_regions(uses, a, b)
		       ?: COMPARE(!!use_origin(uses, a)->thread, !!use_origin(uses, b)->thread)
				  ?: COMPARE(a->range, b->range);
}

static int compare_uses(const void *left, const void *right, void *uses)
{
	const struct page_use *a = left, *b = right;

	return compare_pages(uses, a, b) ?: (int)a->origin - (int)b->origin;
}

void page_uses_sort(struct page_uses *uses)
{
	/* Without a table, nothing was added since the last sort. */
	if (!uses->slots)
		return;
	free(STEAL(uses->slots));
	qsort_r(uses->at, uses->n, sizeof(*uses->at), compare_uses, uses);
}

const struct page_use *page_uses_page_end(const struct page_uses *uses,
					  const struct page_use *first)
{
	const struct page_use *end = first + 1;

	while (end < uses->at + uses->n && !compare_pages(uses, first, end))
		end++;
	return end;
}

const struct page_use *page_uses_region_end(const struct page_uses *uses,
					    const struct page_use *first)
{
	const struct page_use *end = first + 1;

	while (end < uses->at + uses->n && !compare_regions(uses, first, end))
		end++;
	return end;
}
