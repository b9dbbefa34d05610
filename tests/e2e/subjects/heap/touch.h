/* SPDX-License-Identifier: MIT */
/* Makes a page fault in an object, at an address that tells who allocated it. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

#define PAGE 4096
#define BIG (3 * PAGE)
#define KEEP __attribute__((noinline))

/* The offset in the page is @line, the line of the source that allocated @object. */
static KEEP void touch(const void *object, int line)
{
	volatile char *page = (char *)(((uintptr_t)object + PAGE + 63) & -(uintptr_t)PAGE);

	madvise((void *)page, PAGE, MADV_DONTNEED);
	page[line] = 1;
}

#define TOUCH(object) touch(object, __LINE__)
