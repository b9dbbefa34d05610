// SPDX-License-Identifier: MIT
#include "dsctl/selftest/trial.h"

#include "arch/arch.h"

#define FAR_LEAST (16 * MIB)
#define CACHE_GUESS (16 * MIB)
#define FAR_MOST (1024 * MIB)
#define FAULT_PAGES 1024

#if ARCH_IS_X86
/* Each takes memory in %rdi and rounds in %rsi. The nop keeps the jump from being fused. */
#define LOOP(name, before, culprit, after)                                                     \
	__asm__(".pushsection .text\n"                                                         \
		".p2align 6\n"                                                                 \
		".type selftest_" #name ", @function\n"                                        \
		"selftest_" #name ": endbr64\n"                                                \
		".L" #name "_head: " before "\n"                                               \
		".L" #name "_culprit: " culprit "\n"                                           \
		".L" #name "_after: " after "\n"                                               \
		"dec %rsi; nop\n"                                                              \
		".L" #name "_jump: jnz .L" #name "_head\n"                                     \
		".L" #name "_end: ret\n"                                                       \
		".size selftest_" #name ", . - selftest_" #name "\n"                           \
		".section .data.rel.ro, \"aw\"\n"                                              \
		".p2align 3\n"                                                                 \
		".globl loop_" #name "\n"                                                      \
		".hidden loop_" #name "\n"                                                     \
		"loop_" #name ": .quad selftest_" #name ", .L" #name "_head, .L" #name "_end," \
		" .L" #name "_culprit, .L" #name "_after, .L" #name "_jump\n"                  \
		".popsection");                                                                \
	extern const struct loop loop_##name
#else
#define LOOP(name, before, culprit, after) static const struct loop loop_##name
#endif

LOOP(faults, "", "movb $1, (%rdi)", "add $4096, %rdi");
/* Five instructions, since IBS has periods of 16 and would always pick the same one of four. */
LOOP(chase, "", "mov (%rdi), %rdi", "nop");
LOOP(stores, "mov %esi, %eax; and $0xfc0, %eax", "mov %rsi, (%rdi,%rax)", "");
LOOP(branches, "", "", "");

#define IBS_OPS "ibs_op/cnt_ctl=1/"
#define FAULTS(name, event, period)                                                           \
	name, event, period, FAULT_PAGES, EXPECT_COUNT | EXPECT_ADDRESS, false, &loop_faults, \
		(size_t)FAULT_PAGES *TRIAL_PAGE
#define STORES(name)                                                                              \
	name, "mem-stores:u", 10007, 2000000, EXPECT_COUNT | EXPECT_ADDRESS | EXPECT_STORE, true, \
		&loop_stores, TRIAL_PAGE
#define BRANCHES(name, loop) \
	name, "branches:up", 10007, 2000000, EXPECT_COUNT | EXPECT_JUMP, true, loop, TRIAL_PAGE

static const struct trial second_faults = { FAULTS("second", "minor-faults:u", 1) };
/* Its records are of another size than those of the stores, in the same buffer. */
static const struct trial second_branches = { BRANCHES("second", &loop_stores) };

const struct trial trials[] = {
	{ FAULTS("faults", "page-faults:u", 1) },
	{ FAULTS("faults-side-by-side", "page-faults:u", 1), &second_faults },
	{ "chase-near", "mem-loads/ldlat=3/u", 1009, 2000000, EXPECT_ADDRESS | EXPECT_NEAR, true,
	  &loop_chase, TRIAL_PAGE },
	{ "chase-far", "mem-loads/ldlat=3/u", 251, 400000, EXPECT_ADDRESS | EXPECT_FAR, true,
	  &loop_chase },
	{ STORES("stores") },
	{ BRANCHES("branches", &loop_branches) },
	{ STORES("side-by-side"), &second_branches },
	{ "trace", "bts:u", 1, 20000, EXPECT_COUNT | EXPECT_BRANCH | EXPECT_JUMP, true,
	  &loop_branches, TRIAL_PAGE },
	/* These periods are 16 times a prime. */
	{ "ibs-near", IBS_OPS, 33424, 2000000, EXPECT_ADDRESS | EXPECT_NEAR | EXPECT_IBS, true,
	  &loop_chase, TRIAL_PAGE },
	{ "ibs-far", IBS_OPS, 4016, 400000, EXPECT_ADDRESS | EXPECT_FAR | EXPECT_IBS, true,
	  &loop_chase },
	{},
};

const char *trial_culprit(const struct trial *trial)
{
	return trial->expects & EXPECT_JUMP ? trial->loop->jump : trial->loop->culprit;
}

size_t trial_bytes(const struct trial *trial)
{
	long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
	size_t bytes = FAR_LEAST;

	cache = cache > 0 ? cache : (long)CACHE_GUESS;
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
