// SPDX-License-Identifier: MIT
/* Says "ready", and for each line of input writes to objects on the heap and says it again. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define WRITES 25
#define PAGES 40

struct queue {
	int depth;
};

struct stats {
	long tx, rx;
	struct queue *queues;
	struct stats *none;
	void *context;
};

struct page {
	char tag[8];
	long uses;
	char rest[4080];
};

struct stats *stats;

__attribute__((noinline)) void count(volatile struct stats *each, struct page *page)
{
	volatile struct queue *queue = &each->queues[2];

	each->rx++;
	each->tx++;
	queue->depth++;
	page->uses = 1;
}

/* One instruction writes both members. */
__attribute__((noinline)) void reset(struct stats *each)
{
	__asm__ volatile("pxor %%xmm0, %%xmm0; movups %%xmm0, (%0)"
			 :
			 : "r"(each)
			 : "xmm0", "memory");
}

int main(void)
{
	struct page *pages = mmap(NULL, PAGES * sizeof(*pages), PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	stats = calloc(1, sizeof(*stats));
	stats->context = stats->queues = calloc(4, sizeof(struct queue));
	while (puts("ready") >= 0 && fflush(stdout) == 0 && getchar() != EOF) {
		madvise(pages, PAGES * sizeof(*pages), MADV_DONTNEED);
		for (int i = 0; i < WRITES; i++)
			count(stats, &pages[i]);
		reset(stats);
	}
	return 0;
}
