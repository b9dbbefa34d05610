/* SPDX-License-Identifier: MIT */
/* Linked into dsd and dsctl, and never into libdsd. It serves their libraries too. */
#include "base/memory.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): glibc's names */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void *checked(void *block, size_t count, size_t size)
{
	if (unlikely(!block) && count && size)
		allocation_failed(MIN(size, SIZE_MAX / count) * count);
	return block;
}

void *malloc(size_t size)
{
	return checked(__libc_malloc(size), 1, size);
}

void *calloc(size_t nmemb, size_t size)
{
	return checked(__libc_calloc(nmemb, size), nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
	return checked(__libc_realloc(ptr, size), 1, size);
}
