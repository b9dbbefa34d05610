// SPDX-License-Identifier: MIT
/*
 * execs PROGRAM: prints how much stack a failed execvp() takes; a crash handler has little. Built
 * with -DSHIM, this is a library to preload, which takes the call and says so.
 */
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef SHIM
int execvp(const char *file, char *const argv[])
{
	puts("shim");
	return -1;
}
#else
static char *program;

static void start(void)
{
	execvp(program, (char *[]){ program, NULL });
}

int main(int argc, char **argv)
{
	static char stack[1 << 16];
	ucontext_t outer, inner;

	program = argv[argc - 1];
	start(); /* binds the symbols, which takes stack too */
	memset(stack, 'x', sizeof(stack));
	getcontext(&inner);
	inner.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	inner.uc_link = &outer;
	makecontext(&inner, start, 0);
	swapcontext(&outer, &inner);
	printf("%zu\n", sizeof(stack) - strspn(stack, "x"));
	return 0;
}
#endif
