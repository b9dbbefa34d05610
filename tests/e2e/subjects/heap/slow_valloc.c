// SPDX-License-Identifier: MIT
/* An allocator that clears memory, waits for the test, and then fails. */
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

void *valloc(size_t size)
{
	char *memory = mmap((void *)0x123400000000, 2 * size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);

	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	memset(memory, 1, size);
	if (write(1, "ready\n", 6) < 0 || read(0, memory, 1) < 0)
		_exit(1);
	return NULL;
}
