/* SPDX-License-Identifier: MIT */
/*
 * faulter TRUTH [COMMAND...]: faults on fresh pages, each once, and writes the truth to a file.
 *
 * Page i lies at BASE + 4096 i. TRUTH has a header of one page, which begins with the number of
 * faults, and then a struct fault for each. The faulting instruction runs with i in r12. Whoever
 * writes a number into the header's second word makes busy workers rest from that many faults on.
 *
 * Commands come from the arguments and then from stdin. Each is answered, once it is done, with a
 * line that holds the number of faults so far.
 *
 *   thread, child, orphan   add a worker of that kind
 *   touch N, each N         N faults by the first thread; by every worker
 *   run NS, halt            all workers fault, with NS of spinning in between; they stop
 *   churn NS                the same, but each makes a short-lived thread for every 8 faults
 *   write N                 N stores to each of the four words at WORDS
 *   spin MS, cpu N          use CPU time; move to a CPU
 */
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096UL
#define PAGES (1UL << 22)
#define BASE 0x200000000000UL
#define WORDS 0x100000000000UL

struct fault {
	uint64_t before, after, tid;
};

static struct truth {
	_Atomic uint64_t n_faults, limit;
	_Atomic uint32_t round, n_workers, n_done;
	_Atomic bool busy, churn;
	_Atomic uint64_t amount;
	_Alignas(PAGE) struct fault faults[PAGES];
} * truth;

static int lifeline[2]; /* hangs up when the first process ends */

static void check(bool ok, const char *what)
{
	if (!ok) {
		perror(what);
		_exit(1);
	}
}

static uint64_t now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void spin(clockid_t clock, uint64_t ns)
{
	for (uint64_t end = now(clock) + ns; now(clock) < end;)
		continue;
}

/* A read maps the zero page, so it takes no memory. */
static void touch(uint64_t n, uint64_t pause)
{
	const uint64_t tid = (uint64_t)gettid();

	while (n-- && truth->n_faults < PAGES - 1024) {
		const uint64_t i = truth->n_faults++;
		struct fault *fault = &truth->faults[i];

		fault->tid = tid;
		fault->before = now(CLOCK_MONOTONIC);
		__asm__ volatile("mov %0, %%r12; cmpb $0, (%1)"
				 :
				 : "r"(i), "r"(BASE + i * PAGE)
				 : "r12", "cc", "memory");
		fault->after = now(CLOCK_MONOTONIC);
		spin(CLOCK_MONOTONIC, pause);
	}
}

static void *burst(void *unused)
{
	touch(8, truth->amount);
	return NULL;
}

static void leave_if_abandoned(void)
{
	if (poll(&(struct pollfd){ lifeline[0], POLLIN }, 1, 0) > 0)
		_exit(0);
}

static void work_busily(void)
{
	for (pthread_t thread; truth->busy; leave_if_abandoned()) {
		if (truth->limit && truth->n_faults >= truth->limit) {
			usleep(1000);
		} else if (!truth->churn) {
			burst(NULL);
		} else {
			check(!pthread_create(&thread, NULL, burst, NULL), "pthread_create");
			pthread_join(thread, NULL);
		}
	}
}

static void await_round(uint32_t round)
{
	syscall(SYS_futex, &truth->round, FUTEX_WAIT, round,
		&(struct timespec){ .tv_nsec = 50000000 });
	leave_if_abandoned();
}

static void *work(void *unused)
{
	uint32_t round = truth->round;

	/* This returns at once, and takes the faults that an idle worker would take later. */
	await_round(round - 1);
	for (truth->n_workers++;; round++, truth->n_done++) {
		while (truth->round == round)
			await_round(round);
		if (truth->amount >> 63)
			touch(truth->amount << 1 >> 1, 0);
		else
			work_busily();
	}
	return NULL;
}

static void add_worker(const char *kind)
{
	const uint32_t before = truth->n_workers;
	const bool orphan = !strcmp(kind, "orphan");
	pthread_t thread;
	pid_t child;

	if (!strcmp(kind, "thread")) {
		check(!pthread_create(&thread, NULL, work, NULL), "pthread_create");
	} else if (!(child = fork())) {
		close(lifeline[1]);
		if (!orphan || !fork())
			work(NULL);
		_exit(0);
	} else {
		check(child > 0 && (!orphan || waitpid(child, NULL, 0) == child), "fork");
	}
	while (truth->n_workers == before)
		usleep(200);
}

static void begin_round(uint64_t amount)
{
	truth->amount = amount;
	truth->n_done = 0;
	truth->round++;
	syscall(SYS_futex, &truth->round, FUTEX_WAKE, INT32_MAX);
}

static void end_round(void)
{
	truth->busy = false;
	while (truth->n_done < truth->n_workers)
		usleep(200);
}

static void obey(char *line)
{
	const char *verb = strsep(&line, " \n");
	const uint64_t n = line ? strtoull(line, NULL, 10) : 0;
	cpu_set_t cpus = { 0 };

	if (!strcmp(verb, "thread") || !strcmp(verb, "child") || !strcmp(verb, "orphan")) {
		add_worker(verb);
	} else if (!strcmp(verb, "touch")) {
		touch(n, 0);
	} else if (!strcmp(verb, "each")) {
		begin_round(n | 1UL << 63);
		end_round();
	} else if (!strcmp(verb, "run") || !strcmp(verb, "churn")) {
		truth->busy = true;
		truth->churn = *verb == 'c';
		begin_round(n);
	} else if (!strcmp(verb, "halt")) {
		end_round();
	} else if (!strcmp(verb, "write")) {
		for (uint64_t i = 0; i < 4 * n; i++)
			((volatile uint64_t *)WORDS)[i % 4] = i;
	} else if (!strcmp(verb, "spin")) {
		spin(CLOCK_THREAD_CPUTIME_ID, n * 1000000);
	} else {
		CPU_SET(n, &cpus);
		check(!strcmp(verb, "cpu") && !sched_setaffinity(0, sizeof(cpus), &cpus), verb);
	}
	dprintf(STDOUT_FILENO, "%lu\n", truth->n_faults);
}

static void map_at(uintptr_t address, size_t size, int prot)
{
	void *map = mmap((void *)address, size, prot,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);

	check(map != MAP_FAILED, "mmap");
	madvise(map, size, MADV_NOHUGEPAGE);
}

int main(int argc, char **argv)
{
	const int fd = argc < 2 ? -1 : open(argv[1], O_RDWR | O_CREAT | O_TRUNC, 0644);
	char line[64];

	check(fd >= 0 && !ftruncate(fd, sizeof(*truth)) && !pipe(lifeline), "the truth file");
	truth = mmap(NULL, sizeof(*truth), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	check(truth != MAP_FAILED, "mmap");
	map_at(BASE, PAGES * PAGE, PROT_READ);
	map_at(WORDS, PAGE, PROT_READ | PROT_WRITE);

	for (int i = 2; i < argc; i++)
		obey(argv[i]);
	while (fgets(line, sizeof(line), stdin))
		obey(line);
	return 0;
}
