// SPDX-License-Identifier: MIT
/* Memory that moves, is shared, or is a stack; and code that is hard to find. The argument picks.
 */
#define _GNU_SOURCE 1
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define PAGES 40
#define MIB (1024 * 1024L)
#define RW (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define KEPT __attribute__((noinline, used))

char pool[PAGES * PAGE] __attribute__((aligned(PAGE)));
static pthread_barrier_t barrier;
static sem_t started;

static void must(int condition)
{
	if (!condition)
		abort();
}

static char *map(void *at, size_t size, int prot, int flags, int fd)
{
	char *memory = mmap(at, size, prot, flags, fd, 0);

	must(memory != MAP_FAILED);
	return memory;
}

KEPT static void touch(volatile char *memory, size_t size)
{
	for (size_t at = 0; at < size; at += PAGE)
		memory[at] = 1; /* in touch */
}

static void grow(void)
{
	char *buffer = malloc(MIB);

	touch(buffer + PAGE, MIB - PAGE);
	for (size_t size = MIB; size < 8 * MIB; size *= 2) {
		buffer = realloc(buffer, 2 * size);
		touch(buffer + size + PAGE, size - PAGE);
	}
	free(buffer);
}

/* A buffer comes to lie where the file "input" was; with @below, and also below that. */
static void replace_file(int prot, size_t below)
{
	char *buffer = map(NULL, PAGE, RW, ANONYMOUS, -1);
	char *file = map(NULL, MIB, prot, MAP_PRIVATE, open("input", O_RDONLY));

	munmap(file, MIB);
	buffer = mremap(buffer, PAGE, MIB + below, MREMAP_MAYMOVE | MREMAP_FIXED, file - below);
	must(buffer != MAP_FAILED);
	touch(buffer, MIB + below);
}

static void grow_file(void)
{
	char *file = map(NULL, PAGE, RW, MAP_PRIVATE, open("input", O_RDONLY));

	touch(mremap(file, PAGE, MIB, MREMAP_MAYMOVE), MIB);
}

/* A small mapping is freed, and a larger one covers its place. */
static void reuse(void)
{
	munmap(map(NULL, MIB, RW, ANONYMOUS, -1), MIB);
	touch(map(NULL, MIB + PAGES * PAGE, RW, ANONYMOUS, -1), MIB + PAGES * PAGE);
}

static void *map_grow_and_free(void *unused)
{
	for (int i = 0; i < 100; i++) {
		char *buffer = map(NULL, 2 * PAGE, RW, ANONYMOUS, -1);

		touch(buffer, 2 * PAGE);
		buffer = mremap(buffer, 2 * PAGE, 8 * PAGE, MREMAP_MAYMOVE);
		touch(buffer + 2 * PAGE, 6 * PAGE);
		munmap(buffer, 8 * PAGE);
	}
	return unused;
}

static void race(void)
{
	pthread_t threads[4];

	for (size_t i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, map_grow_and_free, NULL);
	for (size_t i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
}

/* Four processes each touch a quarter of six pieces of shared memory, of 4 to 24 times PAGES. */
static void share(void)
{
	const size_t unit = PAGES * PAGE;
	int fds[] = { memfd_create("twin", 0), memfd_create("twin", 0) }, ids[2];
	char *pieces[6];

	for (size_t i = 0; i < 2; i++) {
		pieces[i] = map(NULL, 4 * (1 + i) * unit, RW, MAP_SHARED | MAP_ANONYMOUS, -1);
		must(ftruncate(fds[i], 4 * (3 + i) * unit) == 0);
		ids[i] = shmget(IPC_PRIVATE, 4 * (5 + i) * unit, 0600);
		must(shmat(ids[i], NULL, 0) != (void *)-1 && shmctl(ids[i], IPC_RMID, NULL) == 0);
	}
	for (size_t child = 0; child < 4; child++) {
		if (fork())
			continue;
		map(NULL, (1 + child) * MIB, PROT_NONE, ANONYMOUS,
		    -1); /* other addresses in each */
		for (size_t i = 0; i < 2; i++) {
			pieces[2 + i] = map(NULL, 4 * (3 + i) * unit, RW, MAP_SHARED, fds[i]);
			pieces[4 + i] = shmat(ids[i], NULL, 0);
		}
		for (size_t i = 0; i < 6; i++)
			touch(pieces[i] + child * (1 + i) * unit, (1 + i) * unit);
		_exit(0);
	}
	while (wait(NULL) > 0)
		;
}

/* With @guard it makes its own guard, as a JVM's threads do. Says where its stack is. */
static void *use_stack(void *guard)
{
	char room[(PAGES + 8) * PAGE];
	pthread_attr_t attributes;
	size_t size;
	void *low;

	pthread_getattr_np(pthread_self(), &attributes);
	pthread_attr_getstack(&attributes, &low, &size);
	if (guard)
		mprotect(map(low, 4 * PAGE, RW, ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1),
			 4 * PAGE, PROT_NONE);
	printf("stack %d %p %zu\n", gettid(), low, size);
	touch(room, PAGES * PAGE);
	sem_post(&started);
	pthread_barrier_wait(&barrier);
	return NULL;
}

static void run_threads(const char *kind)
{
	char *carved = map(NULL, 9 * MIB, RW, ANONYMOUS, -1);
	pthread_attr_t attributes;
	pthread_t threads[8];

	pthread_barrier_init(&barrier, NULL, 8);
	sem_init(&started, 0, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 4 * MIB);
	if (!strcmp(kind, "own-guards"))
		pthread_attr_setguardsize(&attributes, 0);
	else
		mallopt(M_ARENA_MAX, 1); /* or chance would mix the stacks with arenas being made */
	for (size_t i = 0; i < 8; i++) {
		if (!strcmp(kind, "carved"))
			pthread_attr_setstack(&attributes, carved + i * MIB, MIB);
		pthread_create(&threads[i], &attributes, use_stack,
			       strcmp(kind, "own-guards") ? NULL : threads);
		/* The next stack then lies where this thread's malloc arena was trimmed. */
		if (!strcmp(kind, "own-guards"))
			sem_wait(&started);
	}
	for (size_t i = 0; i < 8; i++)
		pthread_join(threads[i], NULL);
}

/* Puts an anonymous copy in the place of the page with touch(), or of all of the program's code. */
static void copy_code(int whole)
{
	extern char _init[], etext[];
	char *start = (char *)((uintptr_t)(whole ? (void *)_init : (void *)touch) & -PAGE);
	size_t size = whole ? (etext - start + PAGE - 1) & -PAGE : PAGE;
	char *copy = memcpy(map(NULL, size, RW, ANONYMOUS, -1), start, size);

	mprotect(copy, size, PROT_READ | PROT_EXEC);
	must(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
}

/* Lists `movb $1, (%rdi); ret` as compiled code, which only a grandchild runs. */
static void compile_and_fork(void)
{
	char *code = map(NULL, PAGE, RW | PROT_EXEC, ANONYMOUS, -1), path[32];
	FILE *list;

	memcpy(code, "\xc6\x07\x01\xc3", 4);
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	must(!!(list = fopen(path, "w")));
	fprintf(list, "%lx 4 compiled\n", (unsigned long)code);
	fclose(list);
	for (int generation = 0; generation < 2; generation++)
		if (fork())
			exit(wait(NULL) < 0);
	((void (*)(char *))code)(pool);
	/* Other code at the same address is not the parent's. */
	map(code, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, open("input", O_RDONLY));
	memcpy(map(code, PAGE, RW | PROT_EXEC, ANONYMOUS | MAP_FIXED, -1), "\xc6\x07\x02\xc3", 4);
	((void (*)(char *))code)(pool + PAGE);
}

static void *touch_when_told(void *first)
{
	char byte;

	if (first)
		pthread_join((pthread_t)first, NULL);
	must(write(STDOUT_FILENO, "ready\n", 6) == 6 && read(STDIN_FILENO, &byte, 1) == 1);
	touch(pool, sizeof(pool));
	exit(read(STDIN_FILENO, &byte, 1) < 0);
}

static void run_from_memfd(char **argv)
{
	int fd = memfd_create("nameless", 0);

	sendfile(fd, open("/proc/self/exe", O_RDONLY), NULL, 64 * MIB);
	argv[1] = "wait";
	fexecve(fd, argv, environ);
}

int main(int argc, char **argv)
{
	const char *step = argv[1];
	pthread_t thread;

	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	if (!strcmp(step, "grow"))
		grow();
	else if (!strcmp(step, "read-only-file"))
		replace_file(PROT_READ, 0);
	else if (!strcmp(step, "writable-file"))
		replace_file(RW, PAGES * PAGE);
	else if (!strcmp(step, "grow-file"))
		grow_file();
	else if (!strcmp(step, "reuse"))
		reuse();
	else if (!strcmp(step, "race"))
		race();
	else if (!strcmp(step, "share"))
		share();
	else if (!strcmp(step, "threads"))
		run_threads(argv[2]);
	else if (!strcmp(step, "fork"))
		compile_and_fork();
	else if (!strcmp(step, "memfd"))
		run_from_memfd(argv);

	if (!strcmp(step, "copy-code"))
		copy_code(argc > 2);
	if (!strcmp(step, "copy-code") || !strcmp(step, "wait"))
		touch_when_told(NULL);
	if (!strcmp(step, "first-exits") &&
	    !pthread_create(&thread, NULL, touch_when_told, (void *)pthread_self()))
		pthread_exit(NULL);
	return 0;
}
