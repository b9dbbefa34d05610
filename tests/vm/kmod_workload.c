// SPDX-License-Identifier: MIT
/*
 * kmod_workload [forks | ROUNDS]
 *
 * Without an argument, two threads load, store and nap for ever, and it prints their ids. Each has
 * MARK and its id as its FS base, which the emulator logs with every record. With `forks` it keeps
 * forking children that work for a moment. With a number it runs so many rounds of known accesses
 * at fixed addresses, and exits. The first has its pid as its label, and the last has KNOWN_LABEL.
 */
#include "../emulator/label.h"

#include <asm/prctl.h>
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MARK (1L << 40)
#define KNOWN_LABEL 1
#define KNOWN_BASE 0x200000000000
#define KNOWN_BYTES (256 << 10) /* more than L1 holds, and less than L2 */

/* Once its FS base is a mark, a thread can call nothing of libc's. */
#define BARE __attribute__((no_stack_protector))

static volatile pid_t second_thread;

BARE static void bare_syscall(long number, long first, long second, long third)
{
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(first), "S"(second), "d"(third)
			 : "rcx", "r11", "memory");
}

/* 64 loads and 64 stores to each branch. */
BARE static void work(unsigned int rounds)
{
	static long words[256];

	while (rounds--)
		__asm__ volatile(".rept 64; mov (%0), %%rax; mov %%rax, 8(%0); .endr"
				 :
				 : "r"(&words[rounds % 255])
				 : "rax", "memory");
}

BARE __attribute__((noreturn)) static void work_for_ever(void)
{
	static const struct timespec nap = { .tv_nsec = 3000000 };

	for (unsigned int i = 1;; i++) {
		work(25);
		bare_syscall(i % 2 ? SYS_sched_yield : SYS_nanosleep, (long)&nap, 0, 0);
	}
}

BARE static void *run_second_thread(void *unused)
{
	const pid_t tid = gettid();

	bare_syscall(SYS_arch_prctl, ARCH_SET_FS, MARK | tid, 0);
	second_thread = tid;
	work_for_ever();
}

BARE static void run_threads(void)
{
	pthread_t thread;
	char line[32];
	int length;

	emulator_label(getpid());
	if (pthread_create(&thread, NULL, run_second_thread, NULL))
		errx(1, "cannot start a thread");
	while (!second_thread)
		sched_yield();
	length = snprintf(line, sizeof(line), "%d %d\n", getpid(), second_thread);
	bare_syscall(SYS_arch_prctl, ARCH_SET_FS, MARK | getpid(), 0);
	bare_syscall(SYS_write, STDOUT_FILENO, (long)line, length);
	work_for_ever();
}

static void run_forks(void)
{
	if (printf("%d\n", getpid()) < 0 || fflush(stdout))
		err(1, "cannot write");
	for (;;) {
		const pid_t child = fork();

		work(250);
		if (!child)
			_exit(0);
		wait(NULL);
	}
}

/* A load and a store that hit L1, a locked addition, and a load that misses L1. */
static void run_known(unsigned long rounds)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the tests know this address. */
	char *base = mmap((void *)KNOWN_BASE, KNOWN_BYTES + 4096, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_POPULATE, -1, 0);

	if (base == MAP_FAILED)
		err(1, "cannot map the data");
	/* The module's counters count every task of a CPU. Run by root, it lets no other in. */
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 });
	emulator_label(KNOWN_LABEL);
	for (unsigned long i = 0; i < rounds; i++)
		__asm__ volatile("mov $0x1234, %%r12; mov (%0), %%rax; mov %%rax, 64(%0);"
				 "lock addq $1, 128(%0); mov 4096(%0,%1), %%rax"
				 :
				 : "r"(base), "r"(i * 64 % KNOWN_BYTES)
				 : "rax", "r12", "memory");
}

int main(int argc, char **argv)
{
	if (setpriority(PRIO_PROCESS, 0, 19))
		err(1, "cannot lower the priority");
	if (argc == 1)
		run_threads();
	else if (strcmp(argv[1], "forks") == 0)
		run_forks();
	else
		run_known(strtoul(argv[1], NULL, 10));
	return 0;
}
