/* SPDX-License-Identifier: MIT */
/*
 * Tasks that enter cgroups in every way. A task in /t.slice/uN.service faults on page N of a fixed
 * region, so the address of a sample says which cgroup it must have.
 *
 *   short COUNT stay|vanish   short processes; their cgroups stay, or are removed at once
 *   threads                   moves a process with threads, and then single threads
 *   units COUNT               passes through that many cgroups with long names
 *   touch N
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define BASE ((char *)0x200000000000)
#define PAGE 4096L
#define PAGES 65536
#define THREADS 3

static const char *program;
static int padding; /* the least number of digits in a name */

static long must(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return result;
}

static void touch(int n)
{
	must(madvise(BASE + n * PAGE, PAGE, MADV_DONTNEED), "madvise");
	*(volatile char *)(BASE + n * PAGE) = 1;
}

/* The last few are threaded, and lie in u2.service. */
static const char *path_of(int n, const char *file)
{
	static __thread char path[400];

	snprintf(path, sizeof(path), "/sys/fs/cgroup/t.slice/%su%0*d.service/%s",
		 n >= PAGES - THREADS ? "u2.service/" : "", padding, n, file);
	return path;
}

static void make(int n)
{
	if (mkdir(path_of(n, ""), 0755) < 0 && errno != EEXIST)
		must(-1, "mkdir");
}

static void put(int n, const char *file, const char *text)
{
	const int fd = (int)must(open(path_of(n, file), O_WRONLY), file);

	must(write(fd, text, strlen(text)), file);
	close(fd);
}

static void move(int n, const char *file, pid_t id)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", id);
	put(n, file, text);
}

static pid_t fork_into(int n)
{
	const int fd = (int)must(open(path_of(n, ""), O_RDONLY), "open");
	struct clone_args args = { CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (__u64)fd };
	const pid_t pid = (pid_t)must(syscall(SYS_clone3, &args, sizeof(args)), "clone3");

	close(fd);
	return pid;
}

static void reap(void)
{
	int status;

	must(wait(&status), "wait");
	if (status)
		exit(1);
}

/* As systemd starts a service before version 256. The child's first fault is not of our region. */
static void fork_move_exec(int n)
{
	char word[16];
	int ends[2];
	pid_t pid;

	must(pipe(ends), "pipe");
	pid = (pid_t)must(fork(), "fork");
	if (!pid) {
		must(read(ends[0], word, 1), "read");
		snprintf(word, sizeof(word), "%d", n);
		must(execlp(program, program, "touch", word, NULL), "exec");
	}
	move(n, "cgroup.procs", pid);
	must(write(ends[1], "", 1), "write");
	close(ends[0]);
	close(ends[1]);
}

/* One fault in cgroup @n, or in the parent's. */
static void start_short(int way, int n)
{
	if (way == 0) {
		fork_move_exec(n);
		return;
	}
	if (way <= 2 ? must(fork(), "fork") : fork_into(n))
		return;
	if (way == 2)
		move(n, "cgroup.procs", 0);
	if (way == 4 && must(fork(), "fork"))
		reap();
	else
		touch(way == 1 ? 0 : n);
	_exit(0);
}

static void run_short(int count, bool vanish)
{
	for (int i = 0; i < count; i++) {
		const int n = vanish ? 100 + i : 10 + i % 7;

		make(n);
		start_short(i % 5, n);
		reap();
		if (vanish)
			must(rmdir(path_of(n, "")), "rmdir");
	}
}

static pthread_barrier_t barrier;
static int homes[THREADS];

/* Thread 0 is the leader. Each round has a fault of each thread. */
static void *run_thread(void *home)
{
	const long me = (int *)home - homes;

	for (int round = 0; round < 4; round++) {
		if (round < 2 && me == 1) {
			move(round + 1, "cgroup.procs", 0);
			for (int i = 0; i < THREADS; i++)
				homes[i] = round + 1;
		} else if (round >= 2 && me == (round == 2 ? 0 : 2)) {
			homes[me] = PAGES - 1 - (int)me;
			make(homes[me]);
			put(homes[me], "cgroup.type", "threaded");
			move(homes[me], "cgroup.threads", 0);
		}
		for (int turn = 0; turn < THREADS; turn++) {
			pthread_barrier_wait(&barrier);
			if (turn == me)
				touch(homes[me]);
		}
		/* It goes on when the test has seen the round's samples. */
		if (!me && getchar() == EOF)
			exit(1);
		pthread_barrier_wait(&barrier);
	}
	return NULL;
}

static void run_threads(void)
{
	pthread_t threads[THREADS];

	make(1);
	make(2);
	pthread_barrier_init(&barrier, NULL, THREADS);
	for (int i = 1; i < THREADS; i++)
		pthread_create(&threads[i], NULL, run_thread, &homes[i]);
	run_thread(homes);
	for (int i = 1; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static void run_units(int count)
{
	padding = 200;
	for (int n = 1; n <= count; n++) {
		make(n);
		move(n, "cgroup.procs", 0);
		touch(n);
		if (n > 1)
			must(rmdir(path_of(n - 1, "")), "rmdir");
	}
}

int main(int argc, char **argv)
{
	const int number = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;

	program = argv[0];
	if (argc < 2 || mmap(BASE, PAGES * PAGE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != BASE)
		return 2;
	madvise(BASE, PAGES * PAGE, MADV_NOHUGEPAGE);
	if (!strcmp(argv[1], "touch")) {
		touch(number);
		return 0;
	}

	mkdir("/sys/fs/cgroup/t.slice", 0755);
	make(0);
	move(0, "cgroup.procs", 0);
	if (!strcmp(argv[1], "short"))
		run_short(number, argc > 3 && !strcmp(argv[3], "vanish"));
	else if (!strcmp(argv[1], "threads"))
		run_threads();
	else
		run_units(number);
	return 0;
}
