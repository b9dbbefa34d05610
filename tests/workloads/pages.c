// SPDX-License-Identifier: MIT
/*
 * Page faults whose addresses are known. Each task prints a line for what it has touched:
 * PID TID ADDRESS PAGES BEGAN ENDED NAME, with the name in hex and the times on CLOCK_MONOTONIC.
 *
 *   pages spread THREADS CHILDREN PAGES   that many threads in itself and in each child process
 *   pages chains                          threads that each start the next, until stdin has a line
 *   pages children COUNT                  short-lived processes, each exec'ed under its own name
 *   pages named NAME...                   a thread of each name
 *   pages serve                           obeys lines on stdin: a number of pages to touch,
 *                                         "secret" to turn non-dumpable, or "exec PATH"
 */
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define CHAINS 4
#define THREADS_MAX 64

struct job {
	pthread_t thread;
	char name[32];
	size_t pages;
};

static atomic_bool stopping;
static atomic_int chains = CHAINS;

static unsigned long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (unsigned long long)time.tv_sec * 1000000000 + (unsigned long long)time.tv_nsec;
}

/* The addresses are never used again, but the memory is given back as it goes. */
static void touch(size_t pages)
{
	volatile char *memory = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	unsigned long long began;
	char name[16] = "", line[160];
	int len;

	if (memory == MAP_FAILED)
		err(1, "cannot map %zu pages", pages);
	madvise((void *)memory, pages * PAGE, MADV_NOHUGEPAGE);

	began = now();
	for (size_t i = 0; i < pages; i++) {
		memory[i * PAGE] = 1;
		if (i % 1024 == 1023)
			madvise((char *)memory + (i - 1023) * PAGE, 1024UL * PAGE, MADV_DONTNEED);
	}
	len = snprintf(line, sizeof(line), "%d %d %p %zu %llu %llu ", getpid(), gettid(),
		       (void *)memory, pages, began, now());

	prctl(PR_GET_NAME, name);
	for (const char *at = name; *at; at++)
		len += snprintf(line + len, 3, "%02x", (unsigned char)*at);
	line[len++] = '\n';
	if (write(STDOUT_FILENO, line, (size_t)len) != len)
		exit(1);
}

static void *work(void *context)
{
	const struct job *job = context;

	prctl(PR_SET_NAME, job->name);
	touch(job->pages);
	return NULL;
}

static void run_all(struct job *jobs, int n)
{
	for (int i = 0; i < n; i++)
		if (pthread_create(&jobs[i].thread, NULL, work, &jobs[i]))
			errx(1, "cannot start a thread");
	for (int i = 0; i < n; i++)
		pthread_join(jobs[i].thread, NULL);
}

static void reap(void)
{
	for (int status; wait(&status) > 0;)
		if (status)
			errx(1, "a child failed");
}

static void spread(int threads, int children, size_t pages)
{
	struct job jobs[THREADS_MAX];
	int number = children;

	while (number && fork())
		number--;
	for (int i = 0; i < threads; i++) {
		snprintf(jobs[i].name, sizeof(jobs[i].name), "worker-%d-%d", number, i);
		jobs[i].pages = pages;
	}
	run_all(jobs, threads);
	reap();
}

static void *link_chain(void *context)
{
	pthread_t next;

	touch(1);
	usleep(200);
	if (stopping)
		chains--;
	else if (pthread_create(&next, NULL, link_chain, NULL) || pthread_detach(next))
		errx(1, "cannot start a thread");
	return NULL;
}

static void run_chains(void)
{
	pthread_t first;

	for (int i = 0; i < CHAINS; i++)
		if (pthread_create(&first, NULL, link_chain, NULL) || pthread_detach(first))
			errx(1, "cannot start a thread");
	getchar();
	for (stopping = true; chains;)
		usleep(1000);
}

/* The kernel names a process after the file that it runs, so each child gets a link. */
static void run_children(int count, const char *self)
{
	char folder[] = "/tmp/dsd-pages-XXXXXX", path[64];

	if (!mkdtemp(folder))
		err(1, "cannot make a folder");
	for (int i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "%s/child-%d", folder, i);
		if (symlink(self, path) < 0)
			err(1, "cannot make %s", path);
		if (!fork()) {
			execl(path, path, "touch", NULL);
			err(1, "cannot run %s", path);
		}
		reap();
		unlink(path);
	}
	rmdir(folder);
}

static void run_named(char **names, int n)
{
	struct job jobs[THREADS_MAX];

	for (int i = 0; i < n; i++) {
		snprintf(jobs[i].name, sizeof(jobs[i].name), "%s", names[i]);
		jobs[i].pages = 3;
	}
	run_all(jobs, n);
}

static void serve(void)
{
	char line[256];

	touch(1);
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, "exec ", 5))
			execl(line + 5, line + 5, "serve", NULL);
		if (!strcmp(line, "secret"))
			prctl(PR_SET_DUMPABLE, 0);
		touch(strtoul(line, NULL, 10) ?: 1);
	}
}

static int number(const char *text, long most)
{
	long value = strtol(text, NULL, 10);

	if (value < 0 || value > most)
		errx(2, "%s is out of range", text);
	return (int)value;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "spread") && argc == 5)
		spread(number(argv[2], THREADS_MAX), number(argv[3], 64),
		       (size_t)number(argv[4], INT32_MAX));
	else if (!strcmp(mode, "chains"))
		run_chains();
	else if (!strcmp(mode, "children") && argc == 3)
		run_children(number(argv[2], 100000), argv[0]);
	else if (!strcmp(mode, "named") && argc - 2 <= THREADS_MAX)
		run_named(argv + 2, argc - 2);
	else if (!strcmp(mode, "serve"))
		serve();
	else if (!strcmp(mode, "touch"))
		touch(1);
	else
		errx(2, "no such mode; see the head of pages.c");
	return 0;
}
