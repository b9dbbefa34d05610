/* SPDX-License-Identifier: MIT */
/* Numbers to text and back. Each function may write or read DIGITS_ROOM bytes, and returns the end.
 */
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

/* Reads the up to eight decimal digits at @at, and returns how many there are. */
static ALWAYS_INLINE unsigned int read_decimal_word(const char *at, uint64_t *ret)
{
	uint64_t word, others;
	unsigned int n;

	memcpy(&word, at, sizeof(word));
	others = ((word + UINT64_C(0x4646464646464646)) | (word - UINT64_C(0x3030303030303030))) &
		 UINT64_C(0x8080808080808080);
	n = others ? (unsigned int)__builtin_ctzll(others) / 8 : 8;
	word = n ? word << (64 - 8 * n) : 0;
	word = (word & UINT64_C(0x0f0f0f0f0f0f0f0f)) * (10 << 8 | 1) >> 8;
	word = (word & UINT64_C(0x00ff00ff00ff00ff)) * (100 << 16 | 1) >> 16;
	*ret = (word & UINT64_C(0x0000ffff0000ffff)) * (UINT64_C(10000) << 32 | 1) >> 32;
	return n;
}

/* Reads a plain number of up to 19 digits. NULL for anything else, such as 1.5 or 1e3. */
static ALWAYS_INLINE const char *read_uint(const char *at, uint64_t *ret)
{
	static const uint32_t powers[] = { 1,	   10,	    100,      1000,	10000,
					   100000, 1000000, 10000000, 100000000 };
	const char *first = at;
	uint64_t value, more;

	if (at[1] == ',') {
		*ret = (unsigned char)(*at - '0');
		return *ret < 10 ? at + 1 : NULL;
	}
	at += read_decimal_word(at, &value);
	while (unlikely((unsigned char)(*at - '0') < 10 && at - first < 20)) {
		const unsigned int n = read_decimal_word(at, &more);

		value = value * powers[n] + more;
		at += n;
	}
	*ret = value;
	return unlikely((size_t)(at - first) - 1 >= 19 || *at == '.' || (*at | 0x20) == 'e') ? NULL
											     : at;
}

/* Reads the up to 16 hex digits in lower case at @at, and returns how many there are. */
static inline unsigned int read_hex_digits_plain(const char *at, uint64_t *ret)
{
	unsigned int n = 0;

	for (*ret = 0;
	     n < 16 && ((unsigned char)(at[n] - '0') < 10 || (unsigned char)(at[n] - 'a') < 6); n++)
		*ret = *ret << 4 | (uint64_t)((at[n] & 15) + (at[n] > '9' ? 9 : 0));
	return n;
}

static ALWAYS_INLINE unsigned int read_hex_digits(const char *at, uint64_t *ret)
{
#ifdef __SSE2__
	const __m128i text = _mm_loadu_si128((const void *)at);
	const __m128i digits = _mm_cmplt_epi8(_mm_add_epi8(text, _mm_set1_epi8(128 - '0')),
					      _mm_set1_epi8(-128 + 10));
	const __m128i letters = _mm_cmplt_epi8(_mm_add_epi8(text, _mm_set1_epi8(128 - 'a')),
					       _mm_set1_epi8(-128 + 6));
	const unsigned int n = (unsigned int)__builtin_ctz(
		~(unsigned int)_mm_movemask_epi8(_mm_or_si128(digits, letters)));
	const __m128i nibbles = _mm_add_epi8(_mm_and_si128(text, _mm_set1_epi8(15)),
					     _mm_and_si128(letters, _mm_set1_epi8(9)));
	const __m128i bytes = _mm_srli_epi16(_mm_mullo_epi16(nibbles, _mm_set1_epi16(0x1001)), 8);
	uint64_t word;

	_mm_storel_epi64((void *)&word, _mm_packus_epi16(bytes, bytes));
	*ret = n ? __builtin_bswap64(word) >> (64 - 4 * n) : 0;
	return n;
#else
	return read_hex_digits_plain(at, ret);
#endif
}

/* Reads what put_hex() writes. NULL for anything else. */
static ALWAYS_INLINE const char *read_hex_string(const char *at, uint64_t *ret)
{
	const unsigned int n = read_hex_digits(at + 3, ret);

	return likely(!memcmp(at, "\"0x", 3) && n && at[3 + n] == '"') ? at + 4 + n : NULL;
}
