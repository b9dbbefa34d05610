/* SPDX-License-Identifier: MIT */
/*
 * A small allocation that fails ends the daemon, in its libraries too, and systemd starts it again.
 * So the daemon checks only the allocations whose size a client or a workload decides: queues,
 * histories, tables and whatever else can reach SMALL.
 */
#include "base/util.h"

#define SMALL (64 * KIB)

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): glibc's names */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void *checked(void *block, size_t count, size_t size)
{
	static const char message[] = "dsd: out of memory; exiting\n";

	if (likely(block) || !count || !size || size >= SMALL / count)
		return block;
	(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	_exit(EXIT_FAILURE);
}

void *malloc(size_t size)
{
	return checked(__libc_malloc(size), 1, size);
}

void *calloc(size_t nmemb, size_t size)
{
	return checked(__libc_calloc(nmemb, size), nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
	return checked(__libc_realloc(ptr, size), 1, size);
}
