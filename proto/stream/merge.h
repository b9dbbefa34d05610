/* SPDX-License-Identifier: MIT */
/* A min-heap that merges time-ordered readers. Equal times go to the lower rank. */
#pragma once

#include "base/util.h"

struct merge_item {
	uint64_t time; /* of the reader's next record */
	uint64_t rank;
	void *reader;
};

static inline bool merge_before(const struct merge_item *a, const struct merge_item *b)
{
	return a->time != b->time ? a->time < b->time : a->rank < b->rank;
}

/* Puts @item, which is no earlier, in place of heap[@i]. */
static inline void merge_replace(struct merge_item *heap, size_t n, size_t i,
				 struct merge_item item)
{
	for (size_t child; (child = 2 * i + 1) < n; i = child) {
		child += child + 1 < n && merge_before(&heap[child + 1], &heap[child]);
		if (!merge_before(&heap[child], &item))
			break;
		heap[i] = heap[child];
	}
	heap[i] = item;
}

static inline void merge_build(struct merge_item *heap, size_t n)
{
	for (size_t i = n / 2; i--;)
		merge_replace(heap, n, i, heap[i]);
}

/* Removes heap[0] and returns the new size. */
static inline size_t merge_pop(struct merge_item *heap, size_t n)
{
	merge_replace(heap, n - 1, 0, heap[n - 1]);
	return n - 1;
}
