/* SPDX-License-Identifier: MIT */
/* Faults on page N of a fixed region from a known chain of calls. With -DLIBRARY, its plugin. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE(n) ((char *)0x20000000 + 4096 * (n))
#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

#ifdef LIBRARY
KEPT static void plugin_leaf(void)
{
	*PAGE(3) = 1;
}

void plugin_entry(void)
{
	plugin_leaf();
	NO_TAIL_CALL;
}
#else
KEPT static void touch(int page)
{
	*(volatile char *)PAGE(page) = 1;
}

KEPT static void parse(size_t size)
{
	memset(PAGE(0), 1, size);
	NO_TAIL_CALL;
}

KEPT static void handle(void)
{
	parse(100);
	NO_TAIL_CALL;
}

KEPT static void on_signal(int number)
{
	touch(1);
	_exit(0);
}

/* The signal comes at its very first instruction. */
KEPT static void trap(void)
{
	__builtin_trap();
}

KEPT static void *in_thread(void *unused)
{
	touch(2);
	return unused;
}

KEPT static void recurse(int depth, int page)
{
	volatile char room[100];

	room[0] = 0;
	if (depth)
		recurse(depth - 1, page);
	else
		touch(page);
	room[1] = room[0];
}

KEPT static void from_compiled(void)
{
	touch(6);
	NO_TAIL_CALL;
}

KEPT static void compile(void)
{
	/* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret.  And without the frame. */
	static const char framed[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3", bare[] = "\x88\x07\xc3";
	/* push %rbp; push $0; push $0; mov %al,(%rsi); pop %rax; pop %rax; pop %rbp; ret */
	static const char saves_bp[] = "\x55\x6a\x00\x6a\x00\x88\x06\x58\x58\x5d\xc3";
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	((void (*)(void (*)(void)))memcpy(code, framed, sizeof(framed)))(from_compiled);
	((void (*)(char *))memcpy(code + 64, bare, sizeof(bare)))(PAGE(7));
	((void (*)(void *, char *))code)(memcpy(code + 128, saves_bp, sizeof(saves_bp)), PAGE(9));
	NO_TAIL_CALL;
}

KEPT static void read_clock(void)
{
	clock_gettime(CLOCK_MONOTONIC_COARSE, (void *)PAGE(8));
	NO_TAIL_CALL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (mmap(PAGE(0), 16 * 4096, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
		return 1;
	handle();
	pthread_create(&thread, NULL, in_thread, NULL);
	pthread_join(thread, NULL);
	((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "plugin_entry"))();
	recurse(20, 4);
	recurse(2000, 5);
	compile();
	read_clock();
	signal(SIGILL, on_signal);
	trap();
	return 1;
}
#endif
