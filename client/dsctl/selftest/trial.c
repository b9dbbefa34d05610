// SPDX-License-Identifier: MIT
#include "dsctl/selftest/trial.h"

#define FAR_LEAST (64 * MIB)
#define FAR_MOST (1024 * MIB)
#define FAULT_PAGES 1024

/* Each takes memory in %rdi and rounds in %rsi. The nop keeps the jump from being fused. */
#define LOOP(name, before, culprit, after, next)                                               \
	__asm__(".pushsection .text\n"                                                         \
		".p2align 6\n"                                                                 \
		".type selftest_" #name ", @function\n"                                        \
		"selftest_" #name ": endbr64\n"                                                \
		".L" #name "_head: " before "\n"                                               \
		".L" #name "_culprit: " culprit "\n"                                           \
		".L" #name "_after: " after "\n"                                               \
		".L" #name "_end: ret\n"                                                       \
		".size selftest_" #name ", . - selftest_" #name "\n"                           \
		".section .data.rel.ro, \"aw\"\n"                                              \
		".p2align 3\n"                                                                 \
		".globl loop_" #name "\n"                                                      \
		".hidden loop_" #name "\n"                                                     \
		"loop_" #name ": .quad selftest_" #name ", .L" #name "_head, .L" #name "_end," \
		" .L" #name "_culprit, .L" #name "_" #next "\n"                                \
		".popsection");                                                                \
	extern const struct loop loop_##name

#define AGAIN(name) "dec %rsi; nop; jnz .L" #name "_head"

LOOP(faults, "", "movb $1, (%rdi)", "add $4096, %rdi;" AGAIN(faults), after);
LOOP(chase, "", "mov (%rdi), %rdi", AGAIN(chase), after);
LOOP(stores, "mov %esi, %eax; and $0xfc0, %eax", "mov %rsi, (%rdi,%rax)", AGAIN(stores), after);
LOOP(branches, "dec %rsi; nop", "jnz .Lbranches_head", "", head);

const struct trial trials[] = {
	{ "faults", "page-faults:u", 1, FAULT_PAGES, EXPECT_COUNT | EXPECT_ADDRESS, false,
	  &loop_faults, FAULT_PAGES *TRIAL_PAGE },
	{ "chase-near", "mem-loads/ldlat=3/u", 10007, 20000000, EXPECT_ADDRESS | EXPECT_NEAR, true,
	  &loop_chase, TRIAL_PAGE },
	{ "chase-far", "mem-loads/ldlat=3/u", 1009, 2000000, EXPECT_ADDRESS | EXPECT_FAR, true,
	  &loop_chase },
	{ "stores", "mem-stores:u", 20011, 20000000, EXPECT_COUNT | EXPECT_ADDRESS | EXPECT_STORE,
	  true, &loop_stores, TRIAL_PAGE },
	{ "branches", "branches:up", 20011, 20000000, EXPECT_COUNT, true, &loop_branches,
	  TRIAL_PAGE },
	{ "trace", "bts:u", 1, 20000, EXPECT_COUNT | EXPECT_BRANCH, true, &loop_branches,
	  TRIAL_PAGE },
	{},
};

size_t trial_bytes(const struct trial *trial)
{
	long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
	size_t bytes = FAR_LEAST;

	while (bytes < FAR_MOST && (long)bytes / 4 < cache)
		bytes *= 2;
	return trial->bytes ?: bytes;
}

/* One cycle through every line, by a generator of full period, in an order that no prefetcher sees.
 */
static void link_lines(char *memory, size_t bytes)
{
	const size_t lines = bytes / TRIAL_LINE;

	for (size_t line = 0; line < lines; line++) {
		size_t next = (line * 1664525 + 1013904223) & (lines - 1);

		*(char **)(memory + line * TRIAL_LINE) = memory + next * TRIAL_LINE;
	}
}

void trial_run(const struct trial *trial, char *memory, size_t bytes, uint64_t rounds)
{
	if (trial->loop == &loop_chase)
		link_lines(memory, bytes);
	trial->loop->run(memory, rounds);
}
