// SPDX-License-Identifier: MIT
/* An allocator that is linked into the program. */
#include <stddef.h>

void *__libc_malloc(size_t size);

void *malloc(size_t size)
{
	return __libc_malloc(size);
}
