/* SPDX-License-Identifier: MIT */
#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

struct unit {
	const char *name;
	uint64_t factor;
};

/* Largest first, and the spelling that is printed first among equals. */
static const struct unit sizes[] = {
	{ "G", KIB *MIB }, { "GB", KIB *MIB }, { "GiB", KIB *MIB }, { "M", MIB },
	{ "MB", MIB },	   { "MiB", MIB },     { "K", KIB },	    { "KB", KIB },
	{ "KiB", KIB },	   { "B", 1 },	       { "", 1 },	    { NULL, 0 },
};

static const struct unit durations[] = {
	{ "h", 3600 * NS_PER_S },
	{ "m", 60 * NS_PER_S },
	{ "min", 60 * NS_PER_S },
	{ "s", NS_PER_S },
	{ "sec", NS_PER_S },
	{ "", NS_PER_S },
	{ "ms", NS_PER_MS },
	{ "us", NS_PER_US },
	{ "\xc2\xb5s", NS_PER_US },
	{ "ns", 1 },
	/* These are only read. */
	{ "d", 86400 * NS_PER_S },
	{ "day", 86400 * NS_PER_S },
	{ "days", 86400 * NS_PER_S },
	{ "hour", 3600 * NS_PER_S },
	{ "hours", 3600 * NS_PER_S },
	{ "minute", 60 * NS_PER_S },
	{ "minutes", 60 * NS_PER_S },
	{ "second", NS_PER_S },
	{ "seconds", NS_PER_S },
	{ NULL, 0 },
};

int parse_uint(const char *s, const char *what, uint64_t *ret, struct error *err)
{
	bool hex = s[0] == '0' && (s[1] == 'x' || s[1] == 'X');
	uint64_t value;
	char *end;

	errno = 0;
	value = strtoull(s, &end, hex ? 16 : 10);
	if (!isdigit((unsigned char)*s) || *end)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "%s: '%s' is not a whole number; use digits only, as in 10007",
				 what, s);
	if (errno)
		return error_set(err, -ERANGE, REASON_INVALID, "%s: '%s' is too large", what, s);

	*ret = value;
	return 0;
}

/* Results stay below 2^62, so that adding one to a clock cannot overflow. */
static int parse_scaled(const char *s, const struct unit *units, uint64_t *ret)
{
	unsigned __int128 value = 0, divisor = 1;
	size_t digits = 0;

	for (bool fraction = false; isdigit((unsigned char)*s) || (*s == '.' && !fraction); s++) {
		if (*s == '.') {
			fraction = true;
			continue;
		}
		if (++digits > 20)
			return -ERANGE;
		value = value * 10 + (unsigned int)(*s - '0');
		divisor *= fraction ? 10 : 1;
	}
	s += strspn(s, " ");

	while (units->name && strcasecmp(s, units->name) != 0)
		units++;
	if (!digits || !units->name)
		return -EINVAL;

	value = value * units->factor / divisor;
	if (value >= BIT(62))
		return -ERANGE;
	*ret = (uint64_t)value;
	return 0;
}

static int scaled_error(int r, const char *s, const char *what, const char *hint, struct error *err)
{
	if (r == -ERANGE)
		return error_set(err, r, REASON_INVALID, "%s: '%s' is too large", what, s);
	return r < 0 ? error_set(err, r, REASON_INVALID, "%s: '%s' is not %s", what, s, hint) : 0;
}

int parse_size(const char *s, const char *what, uint64_t *ret, struct error *err)
{
	return scaled_error(parse_scaled(s, sizes, ret), s, what,
			    "a size; write it like 4096, 64K or 4M", err);
}

int parse_duration(const char *s, const char *what, uint64_t *ret, struct error *err)
{
	return scaled_error(parse_scaled(s, durations, ret), s, what,
			    "a duration; write it like 500us, 10ms, 1.5s, 2m or 1h", err);
}

int parse_bool(const char *s, const char *what, bool *ret, struct error *err)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (!strcasecmp(s, words[i])) {
			*ret = i % 2;
			return 0;
		}
	}
	return error_set(err, -EINVAL, REASON_INVALID, "%s: '%s' is neither yes nor no", what, s);
}

static struct unit_text format_scaled(uint64_t value, const struct unit *unit)
{
	struct unit_text text;

	while (value % unit->factor || (!value && unit->factor > 1))
		unit++;
	snprintf(text.s, sizeof(text.s), "%" PRIu64 "%s", value / unit->factor, unit->name);
	return text;
}

struct unit_text format_size(uint64_t bytes)
{
	return format_scaled(bytes, sizes);
}

struct unit_text format_duration(uint64_t ns)
{
	return format_scaled(ns, durations);
}
