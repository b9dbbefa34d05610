/* SPDX-License-Identifier: MIT */
/* Numbers to text for the encoder. Each may write up to DIGITS_ROOM bytes, and returns the end. */
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/util.h"

#define DIGITS_ROOM 32
#define DECIMAL_WORD UINT64_C(100000000) /* the first number whose digits do not fit a word */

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

static inline void hex_digits_plain(char *to, uint64_t value)
{
	uint64_t high = hex_word((uint32_t)(value >> 32)), low = hex_word((uint32_t)value);

	memcpy(to, &high, 8);
	memcpy(to + 8, &low, 8);
}

/* The @count leading hex digits of @value. Every x86-64 has SSE2, so it needs no fallback. */
static inline char *put_hex_digits(char *to, uint64_t value, unsigned int count)
{
#ifdef __SSE2__
	const __m128i bytes = _mm_set_epi64x(0, (long long)__builtin_bswap64(value));
	const __m128i nibbles = _mm_and_si128(_mm_unpacklo_epi8(_mm_srli_epi64(bytes, 4), bytes),
					      _mm_set1_epi8(15));
	const __m128i letters = _mm_and_si128(_mm_cmpgt_epi8(nibbles, _mm_set1_epi8(9)),
					      _mm_set1_epi8('a' - '9' - 1));

	_mm_storeu_si128((void *)to,
			 _mm_add_epi8(_mm_add_epi8(nibbles, _mm_set1_epi8('0')), letters));
#else
	hex_digits_plain(to, value);
#endif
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
	const uint64_t word = DECIMAL_WORD;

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

/* The leading digits of the last value of a field: all of a pid, the seconds of a time. */
struct digits_memo {
	uint32_t value; /* 0: none */
	uint32_t len;
	uint64_t digits;
};

/* As put_uint(), and quick if @value begins as the last one did. */
static ALWAYS_INLINE char *put_uint_memo(char *to, uint64_t value, struct digits_memo *memo)
{
	uint64_t lead = value;

	if (value < 10) {
		*to = (char)('0' + value);
		return to + 1;
	}
	if (unlikely(value >= DECIMAL_WORD * DECIMAL_WORD))
		return put_uint(to, value);
	if (value >= DECIMAL_WORD)
		lead = value / DECIMAL_WORD;

	if (memo->value != lead) {
		memo->value = (uint32_t)lead;
		memo->len = (uint32_t)(put_decimal_word((char *)&memo->digits, lead, true) -
				       (char *)&memo->digits);
	}
	memcpy(to, &memo->digits, 8);
	to += memo->len;
	return value < DECIMAL_WORD ? to : put_decimal_word(to, value - lead * DECIMAL_WORD, false);
}
