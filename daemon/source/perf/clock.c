/* SPDX-License-Identifier: MIT */
#include "source/perf/clock.h"

#include <sys/mman.h>

#include "arch/arch.h"
#include "source/perf/open.h"

#define TRIES 4
#define GOOD_BRACKET (2 * NS_PER_US)

bool perf_clock_at(const struct perf_event_mmap_page *page, uint64_t tsc, uint64_t *ret)
{
	uint32_t sequence;
	bool known;

	do {
		sequence = __atomic_load_n(&page->lock, __ATOMIC_ACQUIRE);
		known = page->cap_user_time_zero;
		*ret = page->time_zero + (uint64_t)((unsigned __int128)tsc * page->time_mult >>
						    (page->time_shift & 63));
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
	} while (sequence != __atomic_load_n(&page->lock, __ATOMIC_RELAXED));
	return known;
}

void perf_clock_offset(const struct perf_event_mmap_page *page, uint64_t *offset)
{
	/* A first value is taken however long the readings lay apart. */
	uint64_t best = *offset ? 10 * GOOD_BRACKET : UINT64_MAX;

	for (int i = 0; i < TRIES && best > GOOD_BRACKET; i++) {
		uint64_t before = now_ns(), tsc = arch_read_tsc(), bracket = now_ns() - before,
			 time;

		if (bracket < best && perf_clock_at(page, tsc, &time)) {
			best = bracket;
			*offset = before + bracket / 2 - time;
		}
	}
}

bool perf_clock_is_usable(void)
{
	static int usable = -1;
	const struct perf_event_attr attr = perf_dummy_attr(true);
	CLEANUP(closep) int fd = usable < 0 ? perf_event_open(&attr, 0, -1, -1, 0) : -1;
	void *page = fd < 0 ? MAP_FAILED : mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, 0);
	uint64_t time;

	if (page != MAP_FAILED) {
		usable = perf_clock_at(page, 0, &time);
		munmap(page, getpagesize());
	}
	return usable > 0;
}
