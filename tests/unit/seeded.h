/* SPDX-License-Identifier: MIT */
/* cmocka, and random numbers that are the same in every run. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "base/util.h"

#include <cmocka.h>

#define assert_contains(text, part)                              \
	do {                                                     \
		if (!strstr(text, part))                         \
			fail_msg("'%s' lacks '%s'", text, part); \
	} while (0)

static inline uint64_t random_word(void)
{
	static uint64_t state = 1;
	uint64_t x = state += UINT64_C(0x9e3779b97f4a7c15);

	x = (x ^ x >> 31) * UINT64_C(0xd6e8feb86659fd93);
	x = (x ^ x >> 31) * UINT64_C(0xd6e8feb86659fd93);
	return x ^ x >> 31;
}

static inline uint32_t random_below(uint32_t n)
{
	return (uint32_t)(random_word() % n);
}

/* Of any length, and often next to a power of 2 or 10. */
static inline uint64_t random_number(void)
{
	uint64_t value = random_word(), base = value % 8 ? 2 : 10, power = 1;

	if (value % 4)
		return random_word() >> random_below(64);
	for (uint32_t n = random_below(base == 2 ? 65 : 20); n; n--)
		power *= base;
	return power + random_below(3) - 1;
}
