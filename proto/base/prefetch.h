/* SPDX-License-Identifier: MIT */
#pragma once

#include "base/util.h"

/*
 * Asks for @size bytes to be in the cache soon. @start need not be valid. GCC drops calls to a
 * function that does nothing else, so such a function must be ALWAYS_INLINE too.
 */
static ALWAYS_INLINE void prefetch(const void *start, size_t size)
{
#pragma GCC unroll 8
	for (size_t at = 0; at < size - 1; at += 64)
		__builtin_prefetch((const void *)((uintptr_t)start + at));
	__builtin_prefetch((const void *)((uintptr_t)start + size - 1));
}
