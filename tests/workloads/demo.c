// SPDX-License-Identifier: MIT
/*
 * What `./dev demo` samples: a few seconds of memory traffic, slow enough to watch.
 *
 * Each round maps fresh pages, so that there are page faults to see on a machine without a PMU,
 * and then makes loads that miss the caches, for a machine with one.
 */
#include <err.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define ROUNDS 30
#define PAUSE_US 100000
#define PAGE 4096
#define FRESH_PAGES 4
#define LOADS 100000
#define TABLE_BYTES (64 << 20)

static volatile char *map(size_t size, int flags)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
			    -1, 0);

	if (memory == MAP_FAILED)
		err(1, "cannot map %zu bytes", size);
	return memory;
}

static __attribute__((noinline)) void touch_fresh_pages(void)
{
	volatile char *pages = map(FRESH_PAGES * PAGE, 0);

	for (size_t i = 0; i < FRESH_PAGES; i++)
		pages[i * PAGE] = 1;
}

/* Each address depends on the previous load, so that the misses cannot overlap. */
static __attribute__((noinline)) uint64_t miss_caches(const volatile char *table, uint64_t state)
{
	for (int i = 0; i < LOADS; i++)
		state = state * 6364136223846793005ULL + 1 + table[(state >> 32) % TABLE_BYTES];
	return state;
}

int main(void)
{
	const volatile char *table = map(TABLE_BYTES, MAP_POPULATE);
	uint64_t state = 1;

	for (int round = 0; round < ROUNDS; round++) {
		touch_fresh_pages();
		state = miss_caches(table, state);
		usleep(PAUSE_US);
	}
	return 0;
}
