/* SPDX-License-Identifier: MIT */
#include "record/scan.h"

#define DECIMAL "0123456789"
#define REPLACEMENT 0xfffd
/* What a double makes of the largest 64-bit numbers, as jq and JavaScript print it. */
#define ROUNDED_MAX ((unsigned __int128)UINT64_MAX + 385)

const uint8_t scan_hex_digits[256] = {
	['0'] = 1, 2,  3,  4,  5,  6,	       7,  8,  9,  10, ['A'] = 11,
	12,	   13, 14, 15, 16, ['a'] = 11, 12, 13, 14, 15, 16,
};

void scan_fail(struct scan *scan, const char *expected)
{
	if (!scan->expected) {
		scan->expected = expected;
		scan->failed_at = scan->at;
	}
	scan->at = scan->end;
}

bool scan_open(struct scan *scan, char bracket)
{
	if (scan_take(scan, bracket))
		return !scan_take(scan, bracket == '{' ? '}' : ']');
	scan_fail(scan, bracket == '{' ? "an object" : "an array");
	return false;
}

/* The code of \uXXXX at @p, or -1. */
static int read_code(const char *p)
{
	int code = 0;

	if (p[0] != '\\' || p[1] != 'u')
		return -1;
	for (int i = 2; i < 6; i++) {
		int digit = scan_hex_digits[(unsigned char)p[i]];

		if (!digit)
			return -1;
		code = code << 4 | (digit - 1);
	}
	return code;
}

/* Takes the escape at the cursor, and returns its code point. */
static int take_escape(struct scan *scan)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	const char *letter = scan->at[1] ? strchr(letters, scan->at[1]) : NULL;
	int code = read_code(scan->at), low;

	if (letter) {
		scan->at += 2;
		return meanings[letter - letters];
	}
	if (code < 0) {
		scan_fail(scan, "an escape such as \\n or \\u00e9");
		return 0;
	}

	scan->at += 6;
	low = read_code(scan->at);
	if (code >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10) {
		scan->at += 6;
		return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
	}
	return !code || code >> 11 == 0xd800 >> 11 ? REPLACEMENT : code;
}

static char *put_utf8(char *to, int code)
{
	int rest = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;

	*to++ = (char)(rest ? 0xff80 >> rest | code >> 6 * rest : code);
	while (rest--)
		*to++ = (char)(0x80 | (code >> 6 * rest & 0x3f));
	return to;
}

static struct scan_string take_string(struct scan *scan, bool unescape)
{
	char *start, *to;

	if (!scan_take(scan, '"'))
		scan_fail(scan, "a string");

	for (start = to = scan->at; !scan->expected;) {
		char *p = scan->at;
		int code;

		while (*p != '"' && *p != '\\' && (unsigned char)*p >= ' ')
			p++;
		if (unescape && to != scan->at)
			memmove(to, scan->at, (size_t)(p - scan->at));
		to += p - scan->at;
		scan->at = p;

		if (*p == '"') {
			scan->at++;
			if (unescape)
				*to = '\0';
			return (struct scan_string){ start, (size_t)(to - start) };
		}
		if (*p != '\\') {
			scan_fail(scan, "the rest of a string");
			break;
		}
		code = take_escape(scan);
		if (unescape && code)
			to = put_utf8(to, code);
	}
	return (struct scan_string){ "", 0 };
}

struct scan_string scan_string(struct scan *scan)
{
	return take_string(scan, true);
}

static void take_colon(struct scan *scan)
{
	if (!scan_take(scan, ':'))
		scan_fail(scan, "':'");
}

struct scan_string scan_key(struct scan *scan)
{
	struct scan_string key = take_string(scan, true);

	take_colon(scan);
	return key;
}

bool scan_bool(struct scan *scan)
{
	scan_peek(scan);
	if (scan_literal(scan, "true"))
		return true;
	if (!scan_literal(scan, "false"))
		scan_fail(scan, "true or false");
	return false;
}

/* The end of the number without a sign at @p, or NULL. */
static char *number_end(char *p)
{
	size_t n = strspn(p, DECIMAL);

	if (n && p[n] == '.') {
		p += n + 1;
		n = strspn(p, DECIMAL);
	}
	if (n && (p[n] | 0x20) == 'e') {
		p += n + 1;
		p += *p == '+' || *p == '-';
		n = strspn(p, DECIMAL);
	}
	return n ? p + n : NULL;
}

static void skip_value(struct scan *scan, int depth)
{
	char first = scan_peek(scan), *end;

	if (first == '"') {
		take_string(scan, false);
	} else if ((first == '{' || first == '[') && depth == SCAN_DEPTH_MAX) {
		scan_fail(scan, "at most 64 levels of nesting");
	} else if (first == '[') {
		scan_for_each(scan, "[]")
			skip_value(scan, depth + 1);
	} else if (first == '{') {
		scan_for_each(scan, "{}") {
			take_string(scan, false);
			take_colon(scan);
			skip_value(scan, depth + 1);
		}
	} else if (first == 't' || first == 'f') {
		scan_bool(scan);
	} else if ((end = number_end(scan->at + (first == '-')))) {
		scan->at = end;
	} else if (!scan_null(scan)) {
		scan_fail(scan, "a JSON value");
	}
}

void scan_skip(struct scan *scan)
{
	skip_value(scan, 0);
}

/* Works in decimal, since a double would lose the digits that jq kept. */
uint64_t scan_uint_slow(struct scan *scan)
{
	unsigned __int128 value = 0;
	const char *p, *digits_end;
	bool whole = true;
	long before_point;
	char *end;

	scan_peek(scan);
	end = number_end(scan->at);
	if (!end) {
		scan_fail(scan, "a whole number from 0 up");
		return 0;
	}

	before_point = (long)strspn(scan->at, DECIMAL);
	for (digits_end = scan->at; digits_end < end && (*digits_end | 0x20) != 'e';)
		digits_end++;
	if (digits_end < end) {
		long exponent = strtol(digits_end + 1, NULL, 10);

		before_point += MAX(MIN(exponent, INT32_MAX), INT32_MIN);
	}

	for (p = scan->at; p < digits_end && value <= ROUNDED_MAX; p++) {
		if (*p == '.')
			continue;
		if (before_point-- > 0)
			value = value * 10 + (unsigned int)(*p - '0');
		else
			whole &= *p == '0';
	}
	for (; before_point > 0 && value && value <= ROUNDED_MAX; before_point--)
		value *= 10;

	if (value > ROUNDED_MAX)
		scan_fail(scan, "a number below 2^64");
	else if (!whole)
		scan_fail(scan, "a whole number from 0 up");
	else
		scan->at = end;
	return (uint64_t)MIN(value, UINT64_MAX);
}

unsigned __int128 scan_wide(struct scan *scan)
{
	unsigned __int128 value = 0;
	char *p;

	if ((unsigned char)(scan_peek(scan) - '0') < 10)
		return scan_uint_slow(scan);

	p = scan->at + 3;
	if (!memcmp(scan->at, "\"0x", 3) || !memcmp(scan->at, "\"0X", 3))
		for (; scan_hex_digits[(unsigned char)*p] && !(value >> 124); p++)
			value = value << 4 | (scan_hex_digits[(unsigned char)*p] - 1U);
	if (p == scan->at + 3 || *p != '"')
		scan_fail(scan, "a hex string such as \"0x1f\"");
	else
		scan->at = p + 1;
	return value;
}

uint64_t scan_hex_slow(struct scan *scan)
{
	char *start = scan->at;
	unsigned __int128 value = scan_wide(scan);

	if (value >> 64) {
		scan->at = start;
		scan_fail(scan, "at most 16 hex digits");
	}
	return (uint64_t)value;
}

int scan_find(struct scan_string word, const char *const *names, size_t n)
{
	for (size_t i = 0; i < n; i++)
		if (names[i] && names[i][0] == word.s[0] && streq(names[i], word.s))
			return (int)i;
	return -1;
}
