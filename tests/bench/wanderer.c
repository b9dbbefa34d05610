// SPDX-License-Identifier: MIT
/* wanderer FAULTS: has that many page faults, each beneath 30 calls chosen from 256 functions. */
#include <err.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#define PAGE 4096
#define PAGES 1024
#define DEPTH 30

#define FOUR(X, name) X(name##0) X(name##1) X(name##2) X(name##3)
#define SIXTEEN(X, name) FOUR(X, name##0) FOUR(X, name##1) FOUR(X, name##2) FOUR(X, name##3)
#define SIXTY_FOUR(X, name) \
	SIXTEEN(X, name##0) SIXTEEN(X, name##1) SIXTEEN(X, name##2) SIXTEEN(X, name##3)
#define ALL(X) \
	SIXTY_FOUR(X, parse_) SIXTY_FOUR(X, plan_) SIXTY_FOUR(X, execute_) SIXTY_FOUR(X, format_)

typedef void step_fn(char *page, int depth);

static step_fn *choose(void);

#define DEFINE(name)                               \
	static void name(char *page, int depth)    \
	{                                          \
		if (depth)                         \
			choose()(page, depth - 1); \
		else                               \
			*page = 1;                 \
	}
#define LIST(name) name,

ALL(DEFINE)

static step_fn *choose(void)
{
	static step_fn *const steps[] = { ALL(LIST) };
	static uint64_t state;

	state = state * UINT64_C(6364136223846793005) + 1;
	return steps[state >> 56];
}

int main(int argc, char **argv)
{
	const size_t size = (size_t)PAGES * PAGE;
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (argc != 2)
		errx(2, "usage: wanderer FAULTS");
	if (pages == MAP_FAILED)
		err(1, "cannot map the pages");
	madvise(pages, size, MADV_NOHUGEPAGE);
	for (uint64_t i = 0, faults = strtoull(argv[1], NULL, 10); i < faults; i++) {
		choose()(pages + i % PAGES * PAGE, DEPTH - 1);
		if (i % PAGES == PAGES - 1)
			madvise(pages, size, MADV_DONTNEED);
	}
	return 0;
}
