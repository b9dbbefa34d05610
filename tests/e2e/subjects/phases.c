// SPDX-License-Identifier: MIT
/* Faults in the pages of two mappings and a global. GROWN and PADDING stand for an edit. */
#include <stddef.h>
#include <sys/mman.h>

#ifndef GROWN
#define GROWN 5000
#endif
#ifdef PADDING
char padding[PADDING] = { 1 };
#endif

static char table[1000][4096];

static volatile char *map(long pages)
{
	char *memory = mmap(NULL, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);

	madvise(memory, pages * 4096, MADV_NOHUGEPAGE);
	return memory;
}

static __attribute__((noinline)) void steady(volatile char *memory)
{
	for (long i = 0; i < 4000; i++)
		memory[i * 4096] = 1;
}

static __attribute__((noinline)) void grown(volatile char *memory)
{
	for (long i = 0; i < GROWN; i++)
		memory[i * 4096] = 2;
}

int main(void)
{
	madvise((void *)((long)table & -4096), sizeof(table), MADV_NOHUGEPAGE);
	steady(map(4000));
	grown(map(GROWN));
	for (long i = 0; i < 1000; i++)
		*(volatile char *)table[i] = 3;
	return 0;
}
