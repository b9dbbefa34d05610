/* SPDX-License-Identifier: MIT */
#include "filter/where_glob.h"

static bool is_continuation(unsigned int byte)
{
	return (byte & 0xc0) == 0x80;
}

static unsigned int take_byte(const unsigned char **p)
{
	if (**p == '\\' && (*p)[1])
		(*p)++;
	return *(*p)++;
}

/* Adds an element that matches any one character that is not in @except. */
static void glob_add_any(struct glob *glob, const bool except[256])
{
	for (unsigned int byte = 0; byte < 256; byte++)
		if (!is_continuation(byte) && !except[byte])
			glob->enter[byte] |= glob->last;
	glob->wide |= glob->last;
}

/* *@at is past the opening bracket. */
static int glob_add_class(struct glob *glob, const unsigned char **at, struct error *err)
{
	bool negated = **at == '!' || **at == '^', members[256] = { false };
	const unsigned char *p = *at + negated;

	do {
		unsigned int low, high;

		if (!*p)
			return error_set(
				err, -EINVAL, REASON_INVALID,
				"the pattern has a [ without a ]; write \\[ for a bracket");
		low = high = take_byte(&p);
		if (p[0] == '-' && p[1] && p[1] != ']') {
			p++;
			high = take_byte(&p);
		}
		if (low > high || high >= 0x80)
			return error_set(
				err, -EINVAL, REASON_INVALID,
				"[...] takes ASCII characters and rising ranges, as in [a-f_]");
		while (low <= high)
			members[low++] = true;
	} while (*p != ']');
	*at = p + 1;

	if (negated)
		glob_add_any(glob, members);
	for (unsigned int byte = 0; !negated && byte < 256; byte++)
		glob->enter[byte] |= members[byte] ? glob->last : 0;
	return 0;
}

int glob_compile(struct glob *glob, const char *pattern, struct error *err)
{
	static const bool nothing[256];
	const unsigned char *p = (const unsigned char *)pattern;

	*glob = (struct glob){ .last = 1 };
	while (*p) {
		if (*p == '*') {
			glob->stars |= glob->last;
			p++;
			continue;
		}

		glob->last <<= 1;
		if (!glob->last)
			return error_set(err, -E2BIG, REASON_INVALID,
					 "the pattern is longer than %d bytes; replace a part by *",
					 GLOB_LENGTH_MAX);
		if (*p == '?') {
			glob_add_any(glob, nothing);
			p++;
		} else if (*p == '[') {
			p++;
			if (glob_add_class(glob, &p, err) < 0)
				return -EINVAL;
		} else {
			glob->enter[take_byte(&p)] |= glob->last;
		}
	}
	return 0;
}

bool glob_match(const struct glob *glob, const char *s)
{
	const unsigned __int128 settled = glob->last & glob->stars;
	unsigned __int128 state = 1;

	for (const unsigned char *p = (const void *)s; *p && state && !(state & settled); p++)
		state = (state << 1 & glob->enter[*p]) |
			(state & (is_continuation(*p) ? glob->stars | glob->wide : glob->stars));
	return state & glob->last;
}
