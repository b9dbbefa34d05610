// SPDX-License-Identifier: MIT
/*
 * Two threads that load, store and nap for ever, in a loop whose instructions are all two bytes
 * long: an odd address in it is one past an instruction. Prints pid, second tid and the loop's
 * range.
 */
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

void loop(const struct timespec *nap, void *rest, int *word);
extern const char loop_begin[], loop_end[];

__asm__(".pushsection .text\n"
	"loop: mov $100000, %ebx; mov $35, %ebp\n" /* rounds, and nanosleep */
	".p2align 4\n"
	"loop_begin: mov %ebx, %ecx\n"
	"1: mov (%rdx), %eax; mov %eax, (%rdx); dec %ecx; jnz 1b\n"
	"mov %ebp, %eax; syscall; jmp loop_begin\n"
	"loop_end:\n"
	".popsection");

static void *work(void *announce)
{
	int word = 0;

	if (announce) {
		printf("%d %d %p %p\n", getpid(), gettid(), loop_begin, loop_end);
		fflush(stdout);
	}
	loop(&(struct timespec){ .tv_nsec = 2000000 }, NULL, &word);
	return NULL;
}

int main(void)
{
	pthread_t thread;

	if (setpriority(PRIO_PROCESS, 0, 19) || pthread_create(&thread, NULL, work, stdout))
		return 1;
	work(NULL);
}
