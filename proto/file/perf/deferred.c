// SPDX-License-Identifier: MIT
#include "file/perf/deferred.h"

#define ATTR_FLAGS_WORD 5
#define ATTR_DEFER_CALLCHAIN BIT(38)
#define ENTRY_COST 64 /* of the table and malloc() */

struct deferred_stack {
	struct perf_event_header header;
	uint64_t cookie, n, frames[];
};

bool events_defer_stacks(const struct events *events)
{
	for (size_t i = 0; i < events->n; i++)
		if (word_at(&events->all[i]->layout.attr, ATTR_FLAGS_WORD) & ATTR_DEFER_CALLCHAIN)
			return true;
	return false;
}

int deferred_keep(struct table *stacks, struct order *order, const char *record)
{
	const size_t size = header_at(record).size;
	struct deferred_stack *copy;

	if (size < sizeof(*copy) || word_at(record, 2) > (size - sizeof(*copy)) / 8 ||
	    table_get(stacks, word_at(record, 1)))
		return 0;
	copy = table_ensure(stacks, word_at(record, 1), size);
	if (!copy)
		return -ENOMEM;
	memcpy(copy, record, size);
	order->held += size + ENTRY_COST;
	return 0;
}

void deferred_drop(struct table *stacks, struct order *order,
		   const struct perf_event_header *header)
{
	struct deferred_stack *kept =
		header->size >= sizeof(*kept) ? table_remove(stacks, word_at(header, 1)) : NULL;

	if (kept)
		order->held -= kept->header.size + ENTRY_COST;
	free(kept);
}

int deferred_complete(const struct table *stacks, struct perf_scratch *scratch,
		      struct sample *sample)
{
	const struct deferred_stack *rest = table_get(stacks, scratch->cookie);
	size_t n = sample->has & HAS(STACK) ? sample->stack.n : 0;
	uint64_t *frames;

	if (!rest)
		return 0;
	/* The kernel's frames are in this buffer, and move with it. */
	frames = (void *)buf_reserve(&scratch->stack, (n + rest->n) * sizeof(*frames));
	if (!frames)
		return -ENOMEM;
	for (size_t i = 0; i < rest->n; i++)
		if (rest->frames[i] < (uint64_t)PERF_CONTEXT_MAX)
			frames[n++] = rest->frames[i];
	sample->stack = (struct sample_stack){ n, frames };
	sample->has = (sample->has & ~HAS(STACK_CUT)) | (n ? HAS(STACK) : 0);
	return 0;
}
