// SPDX-License-Identifier: MIT
/* Objects that cross threads and forks, and programs that treat the log badly. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "touch.h"

struct object {
	int line;
	char bytes[BIG];
};

#define NEW() stamped(malloc(sizeof(struct object)), __LINE__, 1)
#define UNTOUCHED() stamped(malloc(sizeof(struct object)), __LINE__, 0)

static struct object *stamped(struct object *object, int line, int touched)
{
	object->line = line;
	if (touched)
		touch(object, line);
	return object;
}

static void use(const struct object *object)
{
	touch(object, object->line); /* NOLINT(clang-analyzer-core.NullDereference) */
}

static void churn(long pairs)
{
	for (void *volatile object; pairs--; free(object))
		object = malloc(24);
}

static void pause_for_test(void)
{
	puts("ready");
	fflush(stdout);
	getchar();
}

/* Each thread frees what another allocated, and gets that memory back for its next object. */
static void *swap_objects(void *argument)
{
	static struct object *slot;

	for (int i = 0; i < 500; i++) {
		struct object *object;

		if ((i + (long)argument) % 3 == 0)
			object = NEW();
		else if ((i + (long)argument) % 3 == 1)
			object = NEW();
		else
			object = NEW();
		object = __atomic_exchange_n(&slot, object, __ATOMIC_ACQ_REL);
		if (object)
			use(object);
		free(object);
		churn(20);
	}
	return NULL;
}

static void *allocate_once(void *argument)
{
	churn(1);
	return NULL;
}

static void threads(long rounds, long at_once, void *(*run)(void *))
{
	pthread_t ids[4];

	mallopt(M_ARENA_MAX, 1);
	while (rounds--) {
		for (long i = 0; i < at_once; i++)
			pthread_create(&ids[i], NULL, run, (void *)i);
		for (long i = 0; i < at_once; i++)
			pthread_join(ids[i], NULL);
	}
	NEW();
}

/* The parent reuses the address while the child still has the old object there. */
static void forks(char *program)
{
	struct object *object = NEW();
	int go[2];

	if (pipe(go) || !fork()) {
		use(read(go[0], go, 1) == 1 ? object : NULL);
		free(object);
		NEW();
		execl(program, program, "once", NULL);
	}
	free(object);
	object = NEW();
	use(write(go[1], "", 1) == 1 && wait(NULL) ? object : NULL);
	/* No handler runs for this child, which must keep out of its parent's log. */
	if (!syscall(SYS_fork)) {
		free(object);
		churn(100);
		_exit(0);
	}
	wait(NULL);
	use(object);
}

static void flood(void)
{
	struct object *object = NEW();

	pause_for_test();
	churn(6000000);
	free(object);
	object = NEW();
	pause_for_test();
	use(object);
	NEW();
}

/* More events than dsctl keeps for their samples, but fewer than the log holds. */
static void lag(void)
{
	char *volatile large;

	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	pause_for_test();
	large = malloc(64 << 20);
	for (size_t at = 0; at < 64 << 20; at += 4096)
		large[at] = 1;
	free(large);
	churn(2000000);
	pause_for_test();
}

/* More events than dsctl keeps for their samples, with objects that outlive them. */
static void busy(void)
{
	struct object *objects[20] = { 0 };

	for (int i = 0; i < 60; i++) {
		free(objects[i % 20]);
		if (i / 20 % 2)
			objects[i % 20] = UNTOUCHED();
		else
			objects[i % 20] = UNTOUCHED();
		churn(20000);
	}
	churn(1200000);
	pause_for_test();
	for (int i = 0; i < 20; i++)
		use(objects[i]);
}

/* Writes a word at every @stride bytes of a part of the log. */
static void scribble(size_t from, size_t to, size_t stride)
{
	struct object *object = NEW();
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *log = NULL;

	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "dsd-heap (deleted)"))
			log = (char *)strtoul(line, NULL, 16);
	if (!log)
		abort();
	pause_for_test();
	free(object);
	object = NEW();
	for (size_t at = from; at < to; at += stride)
		*(long *)(log + at) = random() << 33 ^ random();
	churn(5000);
	use(object);
}

/* Prints what a program can see of its own state. */
static void observe(const char *plugin)
{
	volatile size_t too_much = SIZE_MAX / 2;
	char *first, *second;
	void *object;

	printf("errno %d, dlerror %s\n", errno, dlerror());
	printf("descriptor %d\n", open("/", O_RDONLY));
	errno = EDOM;
	first = malloc(100);
	second = malloc(100);
	free(second);
	printf("errno %d, %zu usable, %td apart\n", errno, malloc_usable_size(first),
	       second - first);
	object = malloc(too_much);
	printf("%p %d\n", object, errno);
	printf("%p %p\n", calloc(too_much, 4), realloc(first, too_much));
	printf("%d\n", posix_memalign(&object, 3, 8));
	for (int i = 0; i < 2; i++) {
		void *library = dlopen(plugin, RTLD_NOW);

		((void (*)(void))dlsym(library, "run"))();
		dlclose(library);
	}
	exit(7);
}

/* More than the log has parts for. The test lets dsctl catch up after each batch. */
static void short_threads(void)
{
	for (int batch = 0; batch < 4; batch++) {
		threads(2500, 1, allocate_once);
		pause_for_test();
	}
}

/* With slow_valloc.c. What is touched after the call has failed is not the call's. */
static void slow(void)
{
	volatile size_t size = 16L * PAGE;

	if (!valloc(size))
		memset((char *)0x123400000000 + size, 1, size);
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "once"))
		NEW();
	else if (!strcmp(argv[1], "threads"))
		threads(1, 4, swap_objects);
	else if (!strcmp(argv[1], "short-threads"))
		short_threads();
	else if (!strcmp(argv[1], "forks"))
		forks(argv[0]);
	else if (!strcmp(argv[1], "busy"))
		busy();
	else if (!strcmp(argv[1], "slow"))
		slow();
	else if (!strcmp(argv[1], "flood"))
		flood();
	else if (!strcmp(argv[1], "lag"))
		lag();
	else if (!strcmp(argv[1], "scribble"))
		scribble(strtoul(argv[2], NULL, 10), strtoul(argv[3], NULL, 10),
			 strtoul(argv[4], NULL, 10));
	else
		observe(argv[2]);
	return 0;
}
