/* SPDX-License-Identifier: MIT */
#include "base/base64.h"

#include <endian.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/* Two characters for each 12 bits; and for a character in each place of four, its bits or ~0. */
static char pairs[4096][2];
static uint32_t values[4][256];

__attribute__((constructor)) static void base64_fill_tables(void)
{
	memset(values, 0xff, sizeof(values));
	for (uint32_t i = 0; i < 64; i++)
		for (int place = 0; place < 4; place++)
			values[place][(uint8_t)digits[i]] = i << (18 - 6 * place);
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		pairs[i][0] = digits[i >> 6];
		pairs[i][1] = digits[i & 63];
	}
}

char *base64_encode(char *to, const void *data, size_t len)
{
	const uint8_t *from = data;
	uint64_t word;

	for (; len >= sizeof(word); len -= 6, from += 6, to += 8) {
		memcpy(&word, from, sizeof(word));
		word = be64toh(word);
		memcpy(to, pairs[word >> 52], 2);
		memcpy(to + 2, pairs[word >> 40 & 0xfff], 2);
		memcpy(to + 4, pairs[word >> 28 & 0xfff], 2);
		memcpy(to + 6, pairs[word >> 16 & 0xfff], 2);
	}
	for (size_t n; (n = MIN(len, 3)); len -= n, from += n) {
		word = 0;
		memcpy(&word, from, n);
		word = be64toh(word);
		for (size_t i = 0; i < 4; i++)
			*to++ = (char)(i <= n ? digits[word >> (58 - 6 * i) & 63] : '=');
	}
	return to;
}

/* Stores four bytes, of which three count. Returns a value above 24 bits for a wrong character. */
static inline uint32_t decode_four(char *to, const uint8_t *from)
{
	const uint32_t bits =
		values[0][from[0]] | values[1][from[1]] | values[2][from[2]] | values[3][from[3]];
	const uint32_t bytes = htobe32(bits << 8);

	memcpy(to, &bytes, sizeof(bytes));
	return bits;
}

ssize_t base64_decode(char *text, size_t len)
{
	size_t padding = 0;
	uint32_t all = 0;
	char *to = text;

	if (len % 4)
		return -1;
	while (padding < 2 && len && text[len - 1 - padding] == '=')
		text[len - ++padding] = digits[0];
#pragma GCC unroll 4
	for (size_t i = 0; i < len; i += 4, to += 3)
		all |= decode_four(to, (const uint8_t *)text + i);
	return all >> 24 ? -1 : to - text - (ssize_t)padding;
}
