/* SPDX-License-Identifier: MIT */
/*
 * Linked into dsd and dsctl, and never into libdsd. It serves their libraries too. The calls go on
 * to the allocator whose free() the program has, which may be a preloaded one.
 */
#include "base/memory.h"

#include <dlfcn.h>

static struct {
	__typeof__(malloc) *malloc;
	__typeof__(calloc) *calloc;
	__typeof__(realloc) *realloc;
} next;

/* There is one thread at the first call. dlsym() may allocate, and copes with a failure. */
static NOINLINE bool find_allocator(void)
{
	static bool finding;

	if (finding)
		return false;
	finding = true;
	next.malloc = dlsym(RTLD_NEXT, "malloc");
	next.calloc = dlsym(RTLD_NEXT, "calloc");
	next.realloc = dlsym(RTLD_NEXT, "realloc");
	return true;
}

static void *checked(void *block, size_t count, size_t size)
{
	if (unlikely(!block) && count && size)
		allocation_failed(MIN(size, SIZE_MAX / count) * count);
	return block;
}

void *malloc(size_t size)
{
	return next.malloc || find_allocator() ? checked(next.malloc(size), 1, size) : NULL;
}

void *calloc(size_t nmemb, size_t size)
{
	return next.calloc || find_allocator() ? checked(next.calloc(nmemb, size), nmemb, size)
					       : NULL;
}

void *realloc(void *ptr, size_t size)
{
	return next.realloc || find_allocator() ? checked(next.realloc(ptr, size), 1, size) : NULL;
}
