// SPDX-License-Identifier: MIT
/*
 * wordcount [THREAD-NAME]: the memory behaviour of a small indexer, with known answers.
 *
 * read_chunk() faults in TEXT_PAGES in order, claim_bucket() TABLE_PAGES in a scattered order, and
 * merge_runs() SORT_PAGES from both ends; append_word(), inlined into scan_text(), WORD_PAGES. Two
 * threads then write neighbouring members of `totals`, WRITES times each, in lockstep.
 */
#include <err.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define PAGE 4096
#define TEXT_PAGES 8192
#define WORD_PAGES 2048
#define TABLE_PAGES 4096
#define SORT_PAGES 4096
#define WRITES 2000
#define WRITES_PER_STEP 100

/* For call stacks: each such function has a frame pointer, and makes no tail call. */
#define FRAMED __attribute__((noinline, used))
#define KEEP_FRAME() __asm__ volatile("" : : "r"(__builtin_frame_address(0)) : "memory")

volatile char buckets[TABLE_PAGES * PAGE] __attribute__((aligned(PAGE)));
volatile struct {
	long words, lines;
} totals __attribute__((aligned(64)));

static const char *thread_name = "counter";
static pthread_barrier_t lockstep;

static volatile char *map(size_t pages)
{
	void *memory = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);

	if (memory == MAP_FAILED)
		err(1, "cannot map %zu pages", pages);
	return memory;
}

static FRAMED void read_chunk(volatile char *page)
{
	KEEP_FRAME();
	*page = 1;
	KEEP_FRAME();
}

static FRAMED void claim_bucket(size_t word)
{
	/* Both steps permute the pages. */
	size_t hash = word * 2654435761U % TABLE_PAGES;

	KEEP_FRAME();
	buckets[(hash ^ hash >> 5) * 40503 % TABLE_PAGES * PAGE] = 1;
	KEEP_FRAME();
}

static inline __attribute__((always_inline)) void append_word(volatile char *page)
{
	*page = 1;
}

static FRAMED void scan_text(volatile char *text, volatile char *words)
{
	for (size_t i = 0; i < TEXT_PAGES; i++) {
		read_chunk(text + i * PAGE);
		if (i < (size_t)WORD_PAGES * 2 && i % 2)
			append_word(words + i / 2 * PAGE);
		if (i >= TEXT_PAGES - TABLE_PAGES)
			claim_bucket(i);
	}
	KEEP_FRAME();
}

static FRAMED void merge_runs(volatile char *sorted)
{
	KEEP_FRAME();
	for (size_t i = 0; i < SORT_PAGES / 2; i++) {
		sorted[i * PAGE] = 1;
		sorted[(SORT_PAGES - 1 - i) * PAGE] = 1;
	}
	KEEP_FRAME();
}

static FRAMED void sort_words(void)
{
	merge_runs(map(SORT_PAGES));
	KEEP_FRAME();
}

static FRAMED void *count_lines(void *unused)
{
	prctl(PR_SET_NAME, thread_name);
	for (long i = 0; i < WRITES; i++) {
		totals.lines = i;
		if (i % WRITES_PER_STEP == 0)
			pthread_barrier_wait(&lockstep);
	}
	KEEP_FRAME();
	return NULL;
}

static FRAMED void count_words(void)
{
	KEEP_FRAME();
	for (long i = 0; i < WRITES; i++) {
		totals.words = i;
		if (i % WRITES_PER_STEP == 0)
			pthread_barrier_wait(&lockstep);
	}
	KEEP_FRAME();
}

int main(int argc, char **argv)
{
	pthread_t thread;

	thread_name = argc > 1 ? argv[1] : thread_name;
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	scan_text(map(TEXT_PAGES), map(WORD_PAGES));
	sort_words();

	pthread_barrier_init(&lockstep, NULL, 2);
	if (pthread_create(&thread, NULL, count_lines, NULL))
		errx(1, "cannot start a thread");
	count_words();
	KEEP_FRAME();
	return pthread_join(thread, NULL);
}
