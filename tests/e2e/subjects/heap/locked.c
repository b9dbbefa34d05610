// SPDX-License-Identifier: MIT
/* Prints what mlockall() does with too little room and with enough, and at last the size in RAM. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define PAGE 4096

static char untouched[64 * PAGE] __attribute__((aligned(PAGE)));

static int is_resident(void *page)
{
	unsigned char state = 0;

	mincore(page, PAGE, &state);
	return state & 1;
}

int main(void)
{
	struct rlimit limit;
	char statm[128];
	long pages;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	for (limit.rlim_cur = 1 << 20; limit.rlim_cur <= 8 << 20; limit.rlim_cur *= 8) {
		void *later;
		int r;

		setrlimit(RLIMIT_MEMLOCK, &limit);
		errno = 0;
		r = mlockall(MCL_CURRENT | MCL_FUTURE);
		later = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			     0);
		printf("%d %d %d %d\n", r, errno, is_resident(untouched + 32 * PAGE),
		       is_resident(later));
	}
	if (!fgets(statm, sizeof(statm), fopen("/proc/self/statm", "r")))
		return 1;
	pages = strtol(strchr(statm, ' '), NULL, 10);
	printf("%s\n", pages * PAGE < 64 << 20 ? "small" : "large");
	return 0;
}
