/* SPDX-License-Identifier: MIT */
/*
 * Takes JSON values from a line, for the parser. The first problem is sticky: it moves the cursor
 * to the end, where every further call fails and every loop stops. So check once, afterwards.
 */
#pragma once

#include "record/digits.h"

#define SCAN_PADDING 32 /* zero bytes that must follow the line */
#define SCAN_DEPTH_MAX 64

struct scan {
	char *at, *end; /* writable: strings are unescaped in place */
	const char *expected; /* NULL, or what should have been at `failed_at` */
	const char *failed_at;
};

/* NUL-terminated, inside the line. */
struct scan_string {
	const char *s;
	size_t len;
};

void scan_fail(struct scan *scan, const char *expected);

/* The next byte that is no blank; 0 at the end. */
static inline char scan_peek(struct scan *scan)
{
	while (unlikely(*scan->at == ' ' || *scan->at == '\t' || *scan->at == '\r' ||
			*scan->at == '\n'))
		scan->at++;
	return *scan->at;
}

static inline bool scan_take(struct scan *scan, char byte)
{
	if (*scan->at != byte && scan_peek(scan) != byte)
		return false;
	scan->at++;
	return true;
}

/* Takes @literal if the cursor is right at it. */
#define scan_literal(scan, literal)                            \
	(memcmp((scan)->at, literal, sizeof(literal) - 1) == 0 \
		 ? ((scan)->at += sizeof(literal) - 1, true)   \
		 : false)

static inline bool scan_null(struct scan *scan)
{
	return scan_peek(scan) == 'n' && scan_literal(scan, "null");
}

/* Takes the opening @bracket, and tells whether an element follows. */
bool scan_open(struct scan *scan, char bracket);

/* After an element, tells whether another follows or else takes the closing @bracket. */
static inline bool scan_more(struct scan *scan, char bracket)
{
	if (scan_take(scan, ','))
		return true;
	if (!scan_take(scan, bracket))
		scan_fail(scan, bracket == '}' ? "',' or '}'" : "',' or ']'");
	return false;
}

/* The body takes one value. In an object, it first takes the key. */
#define scan_for_each(scan, brackets)                            \
	for (bool more_ = scan_open(scan, (brackets)[0]); more_; \
	     more_ = scan_more(scan, (brackets)[1]))

/* \u0000 and half a surrogate pair become U+FFFD. */
struct scan_string scan_string(struct scan *scan);
/* A member's name and the colon. */
struct scan_string scan_key(struct scan *scan);
bool scan_bool(struct scan *scan);
/* Passes any value, and changes nothing in the line. */
void scan_skip(struct scan *scan);
/* A whole number in any notation: 1200, 1200.0 or 1.2e+3. */
uint64_t scan_uint_slow(struct scan *scan);
/* "0x1f" of up to 128 bits, or a number. */
unsigned __int128 scan_wide(struct scan *scan);
uint64_t scan_hex_slow(struct scan *scan);

static inline uint64_t scan_uint(struct scan *scan)
{
	uint64_t value;
	const char *end = read_uint(scan->at, &value);

	if (unlikely(!end))
		return scan_uint_slow(scan);
	scan->at += end - scan->at;
	return value;
}

/* One more than a hex digit's value; 0 for any other byte. */
extern const uint8_t scan_hex_digits[256];

static inline uint64_t scan_hex(struct scan *scan)
{
	uint64_t value;
	const char *end = read_hex_string(scan->at, &value);

	if (unlikely(!end))
		return scan_hex_slow(scan);
	scan->at += end - scan->at;
	return value;
}

/* The index of @word among the @n @names, of which some may be NULL; or -1. */
int scan_find(struct scan_string word, const char *const *names, size_t n);
