// SPDX-License-Identifier: MIT
/*
 * Known answers for the emulator's own tests, which find the labels and arrays with nm.
 *
 * usage: workload loop ROUNDS     7 instructions a round: 2 loads, 2 stores and 3 branches
 *        workload levels ROUNDS   that many loads from each of L1, L2, L3 and RAM
 *        workload share ROUNDS    CPUs 0 and 1 count in one line, and each in a line of its own
 *        workload flags 0         fails if CMPXCHG16B leaves a stray bit in the flags
 */
#include "../e2e/subjects/overlap.h"
#include "../emulator/label.h"

#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LINE 64
#define LABEL 7

__attribute__((aligned(4096))) char source[LINE], target[LINE];
__attribute__((aligned(2 << 20))) char swept[8 << 20];
__attribute__((aligned(LINE))) volatile long shared[2], apart[2][LINE / sizeof(long)];

static long rounds;

/* The call stores and the return loads, below the red zone. */
static __attribute__((noinline)) void loop(long n)
{
	/* A task switch empties the PEBS buffer, and can move a counter's phase by one event. */
	keep_the_cpu();
	memset(source, 1, sizeof(source));
	memset(target, 1, sizeof(target));
	__asm__ volatile("mov $1, %%ebx; mov $2, %%ecx; mov $3, %%esi; mov $4, %%r9d\n"
			 "sub $128, %%rsp; jmp loop_load\n"
			 "loop_return: ret\n"
			 "loop_load: mov source, %%rax\n"
			 "loop_store: mov %%rax, target\n"
			 "loop_call: call loop_return\n"
			 "loop_after_call: dec %0; nop\n"
			 "loop_jump: jnz loop_load\n"
			 "add $128, %%rsp"
			 : "+r"(n)
			 :
			 : "rax", "rbx", "rcx", "rsi", "r9", "memory");
}

/* Goes round @size bytes a line at a time, after one pass that fills the caches. */
#define SWEEP(label, size)                                                                 \
	do {                                                                               \
		long at = 0, n = rounds;                                                   \
                                                                                           \
		for (long i = 0; i < (size); i += LINE)                                    \
			((volatile char *)swept)[i] = 1;                                   \
		__asm__ volatile(#label ": mov swept(%0), %%al; add $64, %0; and %2, %0\n" \
					"dec %1; jnz " #label                              \
				 : "+r"(at), "+r"(n)                                       \
				 : "i"((size)-1)                                           \
				 : "rax", "memory");                                       \
	} while (0)

static __attribute__((noinline)) void levels(void)
{
	/* The caches go by physical address, and a huge page fills their sets evenly. */
	madvise(swept, sizeof(swept), MADV_HUGEPAGE);
	keep_the_cpu();
	SWEEP(load_l1, 16 << 10);
	SWEEP(load_l2, 128 << 10);
	SWEEP(load_l3, 1 << 20);
	SWEEP(load_ram, 8 << 20);
}

static void *count(void *argument)
{
	long id = (long)argument;

	OVERLAP(i, rounds) {
		shared[id]++;
		apart[id][0]++;
	}
	return NULL;
}

static void share(void)
{
	pthread_t other;

	if (pthread_create(&other, NULL, count, (void *)1))
		errx(1, "cannot start a thread");
	count(NULL);
	pthread_join(other, NULL);
}

static int flags(void)
{
	unsigned long after;

	memset(target, 1, sizeof(target));
	__asm__ volatile("sub $128, %%rsp; pushf; popf; cmp $0x7f000000, %%ebx; cmpxchg16b target\n"
			 "pushf; pop %0; add $128, %%rsp"
			 : "=r"(after)
			 :
			 : "rax", "rdx", "memory");
	return after >> 24 != 0;
}

int main(int argc, char **argv)
{
	const char *mode = argc == 3 ? argv[1] : "";

	emulator_label(LABEL);
	rounds = strtol(argv[argc - 1], NULL, 0);
	if (strcmp(mode, "loop") == 0)
		loop(rounds);
	else if (strcmp(mode, "levels") == 0)
		levels();
	else if (strcmp(mode, "share") == 0)
		share();
	else if (strcmp(mode, "flags") == 0)
		return flags();
	else
		errx(2, "usage: workload loop|levels|share|flags ROUNDS");
	return 0;
}
