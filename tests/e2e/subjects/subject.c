// SPDX-License-Identifier: MIT
/*
 * A program with known functions and data. The tests of symbols build it in many ways, and find
 * lines by the words in the comments. Each argument is a step; "wait" answers and reads a line.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define PAGES 40
#define WRITES 25
#define ALIGNED __attribute__((aligned(PAGE)))
#define KEPT __attribute__((noinline, used))
#define INLINED static inline __attribute__((always_inline))

#ifndef HOT
#define HOT hot
#endif

struct entry {
	long hits;
	char name[6];
	union {
		short small;
		char bytes[2];
	};
	struct {
		int inner;
	};
	unsigned int low : 4, high : 4, whole : 8;
};

volatile struct {
	long rx, tx;
	int grid[3][5];
} stats;
struct entry table[8];
char zeroed[PAGES * PAGE] ALIGNED;
char filled[PAGES * PAGE] ALIGNED = { 1 };

INLINED void poke(volatile char *byte)
{
	*byte = 1; /* in poke */
}

INLINED void sweep(char *memory)
{
	for (size_t i = PAGES; i--;)
		poke(memory + i * PAGE);
}

KEPT static void HOT(char *memory)
{
	sweep(memory);
}

KEPT static void count(void)
{
	static volatile int calls;

	calls++;
	for (int i = 0; i < WRITES; i++) {
		stats.rx = i; /* writes rx */
		stats.tx = i;
	}
}

KEPT static void *on_stack(void *unused)
{
	char room[(PAGES + 8) * PAGE];

	HOT(room);
	return unused;
}

static char *map(int fd, int prot)
{
	char *memory = mmap(NULL, PAGES * PAGE, prot, MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0),
			    fd, fd < 0 ? 0 : 2 * PAGE);

	if (memory == MAP_FAILED)
		abort();
	return memory;
}

static void touch_everything(void)
{
	const int rw = PROT_READ | PROT_WRITE;
	char *first = map(-1, rw), *second = map(-1, rw);
	pthread_t thread;

	HOT(zeroed);
	HOT(filled);
	HOT(first);
	HOT(second);
	HOT(map(open("mapped", O_RDONLY), rw));
	HOT((char *)sbrk((PAGES + 1) * PAGE) + PAGE);
	on_stack(NULL);
	for (int i = 0; i < 2; i++)
		if (pthread_create(&thread, NULL, on_stack, NULL) || pthread_join(thread, NULL))
			abort();
}

/* Writes `movb $1, (%rdi); ret` to the one place that it has for code, lists it, and runs it. */
static void compile(const char *name)
{
	static char *code;
	char path[32];
	FILE *list;

	code = code ?: map(-1, PROT_READ | PROT_WRITE | PROT_EXEC);
	memcpy(code, "\xc6\x07\x01\xc3", 4);
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	list = fopen(path, "a");
	if (!list)
		abort();
	fprintf(list, "%lx 4 %s\n", (unsigned long)code, name);
	fclose(list);
	((void (*)(char *))code)(map(-1, PROT_READ | PROT_WRITE));
}

static void await_line(void)
{
	char byte;

	if (write(STDOUT_FILENO, "ready\n", 6) != 6 || read(STDIN_FILENO, &byte, 1) != 1)
		exit(0);
}

static void *waiting_thread(void *unused)
{
	await_line();
	return on_stack(unused);
}

int main(int argc, char **argv)
{
	pthread_t thread;

	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "wait"))
			await_line();
		else if (!strcmp(argv[i], "all"))
			touch_everything();
		else if (!strcmp(argv[i], "hot"))
			HOT(zeroed);
		else if (!strcmp(argv[i], "count"))
			count();
		else if (!strcmp(argv[i], "zone"))
			tzset();
		else if (!strcmp(argv[i], "fail"))
			return 7;
		else if (strcmp(argv[i], "thread") != 0)
			compile(argv[i]);
		else if (pthread_create(&thread, NULL, waiting_thread, NULL) ||
			 pthread_join(thread, NULL))
			abort();
	}
	return 0;
}
