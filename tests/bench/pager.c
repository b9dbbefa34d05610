// SPDX-License-Identifier: MIT
/*
 * pager FAULTS RATE REPORT: writes to that many fresh pages at BASE, RATE a second or with 0 flat
 * out, and puts the nanoseconds that it took in the file REPORT.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define PAGE 4096
#define PAGES 1024
#define BASE 0x200000000000
#define NS_PER_S 1000000000
#define SLEEP_LEAST 200000 /* a shorter sleep would overshoot */

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static void wait_until(uint64_t due)
{
	const struct timespec time = { (time_t)(due / NS_PER_S), (long)(due % NS_PER_S) };

	if (due > now() + SLEEP_LEAST)
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

int main(int argc, char **argv)
{
	const size_t size = (size_t)PAGES * PAGE;
	uint64_t faults, rate, start;
	FILE *report;
	char *pages;

	if (argc != 4)
		errx(2, "usage: pager FAULTS RATE REPORT");
	faults = strtoull(argv[1], NULL, 10);
	rate = strtoull(argv[2], NULL, 10);
	pages = mmap((void *)BASE, size, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	if (pages == MAP_FAILED)
		err(1, "cannot map the pages");
	madvise(pages, size, MADV_NOHUGEPAGE);

	start = now();
	for (uint64_t i = 0; i < faults; i++) {
		if (rate)
			wait_until(start + (i + 1) * NS_PER_S / rate);
		((volatile char *)pages)[i % PAGES * PAGE] = 1;
		if (i % PAGES == PAGES - 1)
			madvise(pages, size, MADV_DONTNEED);
	}

	report = fopen(argv[3], "we");
	if (!report || fprintf(report, "%" PRIu64 "\n", now() - start) < 0 || fclose(report))
		err(1, "cannot write %s", argv[3]);
	return 0;
}
