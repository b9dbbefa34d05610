/* SPDX-License-Identifier: MIT */
/*
 * libevent 2.1's HTTP server crashes as it frees a connection or a request that it had no memory to
 * finish. All their parts are small, so when malloc() fails they come from a reserve, which is
 * enough for as many connections as the endpoint admits.
 */
#include "core/loop_memory.h"

#include <event2/event.h>

#include "base/util.h"

#define SLOTS 2048

static struct slot {
	_Alignas(max_align_t) char bytes[KIB];
} slots[SLOTS];
static bool taken[SLOTS];

static bool is_slot(const void *block)
{
	return (uintptr_t)block - (uintptr_t)slots < sizeof(slots);
}

static void *loop_malloc(size_t size)
{
	void *block = malloc(size);

	for (size_t i = 0; !block && size <= sizeof(slots[0]) && i < SLOTS; i++)
		if (!taken[i]) {
			taken[i] = true;
			block = &slots[i];
		}
	return block;
}

static void loop_free(void *block)
{
	if (is_slot(block))
		taken[(struct slot *)block - slots] = false;
	else
		free(block);
}

static void *loop_realloc(void *block, size_t size)
{
	void *larger;

	if (!is_slot(block))
		return realloc(block, size);
	if (size <= sizeof(slots[0]))
		return block;
	larger = malloc(size);
	if (larger) {
		memcpy(larger, block, sizeof(slots[0]));
		loop_free(block);
	}
	return larger;
}

void loop_memory_install(void)
{
	event_set_mem_functions(loop_malloc, loop_realloc, loop_free);
}
