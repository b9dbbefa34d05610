// SPDX-License-Identifier: MIT
/* A fault opens the arena for one instruction, and the trap after that closes it again. */
#define _GNU_SOURCE 1
#include "arena.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ARENA_BYTES (256 << 10)
#define TRAP_FLAG 0x100

static char *arena;
static size_t used;

static void on_signal(int number, siginfo_t *info, void *context)
{
	greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];

	if (number == SIGSEGV && (size_t)((char *)info->si_addr - arena) >= ARENA_BYTES)
		abort();
	mprotect(arena, ARENA_BYTES, number == SIGSEGV ? PROT_READ | PROT_WRITE : PROT_NONE);
	*flags = number == SIGSEGV ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
}

void *arena_alloc(size_t size, size_t alignment)
{
	if (!arena)
		arena = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	used = (used + alignment - 1) / alignment * alignment + size;
	if (used > ARENA_BYTES)
		abort();
	return arena + used - size;
}

void arena_trace(int on)
{
	struct sigaction action = { .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO };

	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGTRAP, &action, NULL);
	printf("arena\t%p\t%d\n", (void *)arena, ARENA_BYTES);
	mprotect(arena, ARENA_BYTES, on ? PROT_NONE : PROT_READ | PROT_WRITE);
}

void arena_log(const volatile void *address, size_t size, const char *type, const char *member,
	       size_t index)
{
	printf("part\t%p\t%zu\t%s\t%s\t%zu\n", (const void *)address, size, type, member, index);
}
