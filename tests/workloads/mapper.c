/* SPDX-License-Identifier: MIT */
/*
 * Makes many mappings and processes. It runs the commands in its arguments, such as `code 100`, and
 * then those on its standard input, answering each of these with a line.
 *
 *   code N     maps the file `common` N times, and runs the code in each mapping
 *   apart N    makes N anonymous mappings that cannot merge, and reads each
 *   merged N   makes N anonymous mappings that merge into one, and reads each
 *   flood N    maps one page N times, and never touches it
 *   swap N     maps the file `own` over the second mapping of code, and takes the name `swapped`
 *   run N      runs the code in that mapping N times
 *   forks N    makes N children in turn, which run inherited code and their own, and exit
 *   workers N  makes N children that stay, and that each replace one mapping by the file `own`
 *   wake N     has each worker run inherited code and its own, N times
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define CODE ((char *)0x200000000000)
#define DATA ((char *)0x300000000000)
#define WORKERS_MAX 1024

static int common, own, answers[2];
static long n_code, n_data, n_workers;
static pid_t workers[WORKERS_MAX];

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		_exit(1);
	}
}

static int code_file(const char *name)
{
#ifdef __aarch64__
	static const unsigned int ret = 0xd65f03c0;
#else
	static const unsigned int ret = 0xc3;
#endif
	const int fd = memfd_create(name, 0);

	check(fd >= 0 && write(fd, &ret, sizeof(ret)) == sizeof(ret), name);
	return fd;
}

static char *map(char *at, int prot, int fd)
{
	check(mmap(at, PAGE, prot, MAP_PRIVATE | MAP_FIXED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0) ==
		      at,
	      "mmap");
	return at;
}

/* Takes one page fault whose ip is @code. */
static void run(char *code)
{
	madvise(code, PAGE, MADV_DONTNEED);
	((void (*)(void))code)();
}

static char *take_over(long number)
{
	return map(CODE + (1 + number % (n_code - 1)) * PAGE, PROT_READ | PROT_EXEC, own);
}

static void await_worker(void)
{
	char byte;

	check(read(answers[0], &byte, 1) == 1, "read");
}

static void work(long number, const sigset_t *wake)
{
	char *code = take_over(number);

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	while (write(answers[1], "", 1) == 1 && sigwaitinfo(wake, NULL) > 0) {
		run(CODE);
		run(code);
	}
	_exit(1);
}

static void add_worker(void)
{
	sigset_t wake;
	pid_t pid;

	sigemptyset(&wake);
	sigaddset(&wake, SIGUSR1);
	sigprocmask(SIG_BLOCK, &wake, NULL);
	pid = n_workers < WORKERS_MAX ? fork() : -1;
	check(pid >= 0, "fork");
	if (!pid)
		work(n_workers, &wake);
	workers[n_workers++] = pid;
	await_worker();
}

static void fork_briefly(long number)
{
	const pid_t pid = fork();

	if (!pid) {
		run(CODE);
		run(take_over(number));
		_exit(0);
	}
	check(pid > 0 && waitpid(pid, NULL, 0) == pid, "fork");
}

static void step(const char *command, long number)
{
	if (!strcmp(command, "code")) {
		run(map(CODE + n_code++ * PAGE, PROT_READ | PROT_EXEC, common));
	} else if (!strcmp(command, "apart")) {
		(void)*(volatile char *)map(DATA + 2 * n_data++ * PAGE, PROT_READ, -1);
	} else if (!strcmp(command, "merged")) {
		(void)*(volatile char *)map(DATA - ++n_data * PAGE, PROT_READ | PROT_WRITE, -1);
	} else if (!strcmp(command, "flood")) {
		map(DATA, PROT_READ, own);
	} else if (!strcmp(command, "swap")) {
		take_over(0);
		prctl(PR_SET_NAME, "swapped");
	} else if (!strcmp(command, "run")) {
		run(CODE + PAGE);
	} else if (!strcmp(command, "forks")) {
		fork_briefly(number);
	} else if (!strcmp(command, "workers")) {
		add_worker();
	} else {
		check(!strcmp(command, "wake"), command);
		for (long i = 0; i < n_workers; i++) {
			kill(workers[i], SIGUSR1);
			await_worker();
		}
	}
}

static void repeat(const char *command, const char *count)
{
	for (long i = 0, n = strtol(count, NULL, 10); i < n; i++)
		step(command, i);
}

int main(int argc, char **argv)
{
	char command[16], count[16];

	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	common = code_file("common");
	own = code_file("own");
	check(pipe(answers) == 0, "pipe");
	for (int i = 1; i + 1 < argc; i += 2)
		repeat(argv[i], argv[i + 1]);
	while (scanf("%15s %15s", command, count) == 2) {
		repeat(command, count);
		puts("done");
		fflush(stdout);
	}
	return 0;
}
