/* SPDX-License-Identifier: MIT */
/* Which frame of an allocation's stack is its site, and which code is the allocator's. */
#pragma once

#include "symbols/symbols.h"

/*
 * "add_order (orders.cc:9)" for the return addresses @frames, innermost first; or NULL. The site is
 * the first frame, inlined or not, outside the allocator, the standard libraries and thin wrappers.
 *
 * *@ret_frame is that frame's index: any stack that reaches its address ends its search there. It
 * is
 * @n if there is no such frame, and then the first frame that is no wrapper stands for the site.
 */
const struct text *symbols_site(struct symbols *symbols, const struct process *process,
				const uint64_t *frames, size_t n, size_t *ret_frame);

enum allocator_part {
	ALLOCATOR_NONE,
	ALLOCATOR_PERHAPS, /* libc, such as the memset() that calloc() calls */
	ALLOCATOR_EITHER,
	ALLOCATOR_ALLOCATES,
	ALLOCATOR_FREES,
};

/* Whether a sample, whose address is in an object of @kind and in no allocation, is in malloc. */
enum allocator_part symbols_allocator_part(struct symbols *symbols, const struct process *process,
					   const struct sample *sample, enum object_kind kind);
