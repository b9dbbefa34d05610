// SPDX-License-Identifier: MIT
/*
 * Loads, stores and branches whose number, instruction and address are known. It is linked at a
 * fixed address, so a test finds its labels and arrays with nm.
 *
 * usage: accesses mixed ROUNDS          a load, a store and a jump in each round
 *        accesses chase BYTES ROUNDS    dependent loads over that much memory
 *        accesses sharing false|true|none ROUNDS
 *        accesses family TURNS          tasks that take turns on one CPU, each in a loop of its own
 *        accesses script SOCKET         waits for SIGUSR1, then obeys the lines of stdin
 *        accesses crowd THREADS         waits for SIGUSR1, then starts threads that store and sleep
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../e2e/subjects/overlap.h"

#define LINE 64
#define BURST 1000
#define TURN 100 /* rounds of a family member's loop */
#define ALIGNED __attribute__((aligned(4096)))

/* A second copy of a function would define its labels twice. */
#ifdef __clang__
#define ONCE __attribute__((noinline))
#else
#define ONCE __attribute__((noinline, noclone))
#endif

char loaded[4096] ALIGNED, stored[4096] ALIGNED, bursts[1024][LINE] ALIGNED;
char chased[256 << 20] ALIGNED;
struct {
	long first, second, padding[14], apart;
} counters ALIGNED;

static long rounds;

static pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, argument))
		errx(1, "cannot start a thread");
	return thread;
}

/* Seven instructions, so that a period that is a multiple of 16 meets each of them. */
static ONCE void mixed(long n)
{
	memset(loaded, 1, sizeof(loaded));
	memset(stored, 1, sizeof(stored));
	__asm__ volatile("mixed_head: mov %k0, %%eax; and $0xfc0, %%eax\n"
			 "mixed_load: mov loaded(%%rax), %%rdx\n"
			 "mixed_store: mov %%rdx, stored(%%rax)\n"
			 "dec %0; nop\n"
			 "mixed_jump: jnz mixed_head"
			 : "+r"(n)
			 :
			 : "rax", "rdx", "memory");
}

/* One cycle through all lines, in an order that no prefetcher sees. @bytes is a power of two. */
static ONCE void chase(size_t bytes, long n)
{
	const size_t lines = bytes / LINE;
	char *at = chased;

	for (size_t i = 0; i < lines; i++)
		*(char **)(chased + i * LINE) =
			chased + ((i * 1664525 + 12345) & (lines - 1)) * LINE;
	__asm__ volatile("chase_load: mov (%0), %0; dec %1; nop; nop; jnz chase_load"
			 : "+r"(at), "+r"(n)
			 :
			 : "memory");
}

static void *count_up(void *counter)
{
	OVERLAP(i, rounds)
		*(volatile long *)counter = *(volatile long *)counter + 1;
	return NULL;
}

static void sharing(const char *kind)
{
	long *other = !strcmp(kind, "false")  ? &counters.second
		      : !strcmp(kind, "true") ? &counters.first
					      : &counters.apart;
	pthread_t first, second;

	first = start_thread(count_up, &counters.first);
	second = start_thread(count_up, other);
	pthread_join(first, NULL);
	pthread_join(second, NULL);
}

/* Prints its name, pid and tid. Its label NAME_jump is taken TURN - 1 times in each turn. */
#define MEMBER(name)                                                                     \
	static ONCE void *name(void *unused)                                             \
	{                                                                                \
		dprintf(1, #name " %d %d\n", getpid(), gettid());                        \
		for (long turn = 0; turn < rounds; turn++) {                             \
			long n = TURN;                                                   \
                                                                                         \
			__asm__ volatile("1: dec %0\n" #name "_jump: jnz 1b" : "+r"(n)); \
			sched_yield();                                                   \
		}                                                                        \
		return NULL;                                                             \
	}

MEMBER(parent)
MEMBER(parent_thread)
MEMBER(child)
MEMBER(child_thread)

static void family(void)
{
	pthread_t thread;
	pid_t pid;

	move_to(1);
	pid = fork();
	if (pid < 0)
		err(1, "cannot fork");
	thread = start_thread(pid ? parent_thread : child_thread, NULL);
	(pid ? parent : child)(NULL);
	pthread_join(thread, NULL);
	if (pid)
		waitpid(pid, NULL, 0);
}

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Each burst stores to the next line of `bursts`, and prints who did so and when. */
static ONCE void *burst(void *unused)
{
	static size_t done;
	const uint64_t start = now();
	long n = BURST;

	__asm__ volatile("burst_store: movb $1, (%1); dec %0; jnz burst_store"
			 : "+r"(n)
			 : "r"(bursts[done++])
			 : "memory");
	printf("{\"type\":\"burst\",\"tid\":%d,\"from\":%lu,\"until\":%lu}\n", gettid(), start,
	       now());
	return NULL;
}

/* It never sleeps, since the kernel would empty the PEBS buffer at the switch. */
static void ask(int fd, const char *request)
{
	char reply[16384];
	ssize_t len;

	if (write(fd, request, strlen(request)) < 0)
		err(1, "cannot send a request");
	do {
		len = recv(fd, reply, sizeof(reply), MSG_DONTWAIT);
		if (len == 0)
			errx(1, "the daemon is gone");
		if (len > 0)
			fwrite(reply, 1, (size_t)len, stdout);
	} while (len < 0 || reply[len - 1] != '\n');
}

static void *store_and_sleep(void *barrier)
{
	for (volatile int i = 0; i < 1000; i++)
		continue;
	pthread_barrier_wait(barrier);
	pause();
	return NULL;
}

/* At SIGUSR1, starts @n threads that make 1,000 stores and then sleep. */
static void crowd(unsigned int n)
{
	pthread_barrier_t barrier;
	sigset_t go;
	int number;

	sigemptyset(&go);
	sigaddset(&go, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go, NULL);
	dprintf(2, "ready\n");
	sigwait(&go, &number);

	pthread_barrier_init(&barrier, NULL, n + 1);
	while (n--)
		start_thread(store_and_sleep, &barrier);
	pthread_barrier_wait(&barrier);
	dprintf(1, "asleep\n");
	pause();
}

/* A line is `burst`, `thread` for a burst in a thread that then exits, or a request to dsd. */
static void script(const char *path)
{
	struct sockaddr_un address = { AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM, 0), number;
	char line[1024];
	sigset_t go;

	sigemptyset(&go);
	sigaddset(&go, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go, NULL);
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "cannot connect to %s", path);
	memset(bursts, 0, sizeof(bursts));
	move_to(1);
	dprintf(2, "ready\n");
	sigwait(&go, &number);

	while (fgets(line, sizeof(line), stdin))
		if (!strcmp(line, "burst\n"))
			burst(NULL);
		else if (!strcmp(line, "thread\n"))
			pthread_join(start_thread(burst, NULL), NULL);
		else
			ask(fd, line);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[1] : "";

	rounds = strtol(argv[argc - 1], NULL, 0);
	if (!strcmp(mode, "mixed"))
		mixed(rounds);
	else if (!strcmp(mode, "chase") && argc == 4)
		chase(strtoul(argv[2], NULL, 0), rounds);
	else if (!strcmp(mode, "sharing") && argc == 4)
		sharing(argv[2]);
	else if (!strcmp(mode, "family"))
		family();
	else if (!strcmp(mode, "crowd") && argc == 3)
		crowd((unsigned int)strtoul(argv[2], NULL, 10));
	else if (!strcmp(mode, "script"))
		script(argv[2]);
	else
		errx(2, "unknown mode; the source lists them");
	return 0;
}
