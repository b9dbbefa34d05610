/* SPDX-License-Identifier: MIT */
/* Numbers to text for the encoder. Each may write up to DIGITS_ROOM bytes, and returns the end. */
#pragma once

#include "base/util.h"

#define DIGITS_ROOM 32

/* Eight hex digits, the most significant in the first byte. */
static inline uint64_t hex_word(uint32_t value)
{
	uint64_t x = value;

	x = (x | x << 16) & UINT64_C(0x0000ffff0000ffff);
	x = (x | x << 8) & UINT64_C(0x00ff00ff00ff00ff);
	x = (x | x << 4) & UINT64_C(0x0f0f0f0f0f0f0f0f);
	x += UINT64_C(0x3030303030303030) +
	     ((x + UINT64_C(0x0606060606060606)) >> 4 & UINT64_C(0x0101010101010101)) *
		     ('a' - '9' - 1);
	return __builtin_bswap64(x);
}

/* The @count leading hex digits of @value. */
static inline char *put_hex_digits(char *to, uint64_t value, unsigned int count)
{
	uint64_t high = hex_word((uint32_t)(value >> 32)), low = hex_word((uint32_t)value);

	memcpy(to, &high, 8);
	memcpy(to + 8, &low, 8);
	return to + count;
}

/* "0x1f", with the quotes. */
static inline char *put_hex(char *to, uint64_t value)
{
	unsigned int zeros = (unsigned int)__builtin_clzll(value | 1) / 4;

	memcpy(to, "\"0x", 4);
	to = put_hex_digits(to + 3, value << 4 * zeros, 16 - zeros);
	*to = '"';
	return to + 1;
}

/* The eight decimal digits of @value < 10^8 as numbers, the most significant in the first byte. */
static inline uint64_t decimal_word(uint64_t value)
{
	uint64_t x = value / 10000 | (value % 10000) << 32;
	uint64_t high = (x * 10486 >> 20) & UINT64_C(0x0000007f0000007f); /* each half / 100 */

	x = high | (x - 100 * high) << 16;
	high = (x * 103 >> 10) & UINT64_C(0x000f000f000f000f); /* each quarter / 10 */
	return high | (x - 10 * high) << 8;
}

static inline char *put_decimal_word(char *to, uint64_t value, bool trim)
{
	uint64_t word = decimal_word(value);
	unsigned int zeros = trim ? (unsigned int)__builtin_ctzll(word | BIT(56)) / 8 : 0;

	word = (word | UINT64_C(0x3030303030303030)) >> 8 * zeros;
	memcpy(to, &word, 8);
	return to + 8 - zeros;
}

static inline char *put_uint(char *to, uint64_t value)
{
	const uint64_t word = 100000000;

	if (value < 10) {
		*to = (char)('0' + value);
		return to + 1;
	}
	if (value < word)
		return put_decimal_word(to, value, true);
	if (value >= word * word)
		to = put_decimal_word(to, value / (word * word), true);
	to = put_decimal_word(to, value / word % word, value < word * word);
	return put_decimal_word(to, value % word, false);
}
