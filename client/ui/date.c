// SPDX-License-Identifier: MIT
#include "ui/date.h"

#include <ctype.h>

#include "base/units.h"

static struct tm local_time(uint64_t clock_time)
{
	const time_t seconds = (time_t)(clock_time / NS_PER_S);
	struct tm tm = { 0 };

	localtime_r(&seconds, &tm);
	return tm;
}

/* Reads HH:MM[:SS[.FRACTION]]. Returns what follows, or NULL. */
static const char *read_time(const char *s, struct tm *tm, uint64_t *ret_fraction)
{
	const char *rest = strptime(s, "%H:%M:%S", tm);

	if (!rest)
		return strptime(s, "%H:%M", tm);
	if (*rest == '.' && isdigit((unsigned char)rest[1]))
		for (uint64_t unit = NS_PER_S; isdigit((unsigned char)*++rest);)
			*ret_fraction += (unit /= 10) * (uint64_t)(*rest - '0');
	return rest;
}

static int parse_date(const char *s, uint64_t *ret)
{
	struct tm tm = { .tm_isdst = -1 }, given;
	const char *rest = strptime(s, "%Y-%m-%d", &tm);
	uint64_t fraction = 0;
	time_t seconds;
	bool zoned;

	if (rest && (*rest == 'T' || *rest == ' '))
		rest = read_time(rest + 1, &tm, &fraction);
	/* Reports print the local zone's name, which also tells apart the hour that DST repeats. */
	tzset();
	for (int dst = 0; dst < 2 && rest && *rest == ' ' && isalpha((unsigned char)rest[1]); dst++)
		if (streq(rest + 1, tzname[dst])) {
			tm.tm_isdst = streq(tzname[0], tzname[1]) ? -1 : dst;
			rest = "";
		}
	zoned = rest && *rest;
	if (zoned)
		rest = strptime(rest, " %z", &tm) ?: strptime(rest, " UTC", &tm);
	if (!rest || *rest)
		return -EINVAL;

	given = tm;
	seconds = zoned ? timegm(&tm) - given.tm_gmtoff : mktime(&tm);
	/* Both calls move what does not exist, such as 30 February or an hour that DST skips. */
	if (tm.tm_mday != given.tm_mday || tm.tm_hour != given.tm_hour || seconds <= 0 ||
	    (uint64_t)seconds >= BIT(62) / NS_PER_S)
		return -ERANGE;
	*ret = (uint64_t)seconds * NS_PER_S + fraction;
	return 0;
}

/* When the clock shows @time_of_day, @days after the day of @clock_time. */
static uint64_t on_day(uint64_t time_of_day, uint64_t clock_time, int days)
{
	const int seconds = (int)(time_of_day / NS_PER_S);
	const struct tm day = local_time(clock_time);
	const time_t at =
		mktime(&(struct tm){ seconds % 60, seconds / 60 % 60, seconds / 3600,
				     day.tm_mday + days, day.tm_mon, day.tm_year, .tm_isdst = -1 });

	return (uint64_t)MAX(at, 0) * NS_PER_S + time_of_day % NS_PER_S;
}

/* The words that journalctl takes. They count from now, also for a file. */
static bool parse_words(const char *s, uint64_t *ret)
{
	const uint64_t now = clock_ns(CLOCK_REALTIME);
	const char *ago = strstr(s, " ago");
	CLEANUP(freep) char *amount = ago && !ago[4] ? strndup(s, (size_t)(ago - s)) : NULL;
	uint64_t ns = 0;

	if (streq(s, "today") || streq(s, "yesterday"))
		*ret = on_day(0, now, streq(s, "today") ? 0 : -1);
	else if (streq(s, "now") || (amount && parse_duration(amount, "", &ns, NULL) >= 0))
		*ret = now - MIN(now - 1, ns);
	else
		return false;
	return true;
}

int moment_parse(const char *s, const char *what, struct moment *ret, struct error *err)
{
	struct tm tm = { 0 };
	uint64_t fraction = 0;
	const char *rest = read_time(s, &tm, &fraction);
	int r;

	if (*s == '-' || *s == '+' || *s == '@') {
		ret->kind = *s == '-'	? MOMENT_BEFORE_END
			    : *s == '+' ? MOMENT_AFTER_START
					: MOMENT_DATE;
		return parse_duration(s + 1, what, &ret->ns, err);
	}
	if (rest && !*rest) {
		ret->kind = MOMENT_TIME_OF_DAY;
		ret->ns = (uint64_t)(tm.tm_hour * 3600 + tm.tm_min * 60 + tm.tm_sec) * NS_PER_S +
			  fraction;
		return 0;
	}
	ret->kind = MOMENT_DATE;
	r = parse_words(s, &ret->ns) ? 0 : parse_date(s, &ret->ns);
	if (r == -ERANGE)
		return error_set(err, r, REASON_INVALID,
				 "%s: there is no '%s' in this time zone, from 1970 to 2116", what,
				 s);
	if (r < 0)
		return error_set(
			err, r, REASON_INVALID,
			"%s: '%s' is not a time; write it like 03:10, '2026-03-01 03:10:30' or -5m",
			what, s);
	return 0;
}

/* If it falls into @span on several days, it is the last of them. */
static uint64_t closest_to(uint64_t time_of_day, struct window span)
{
	const int days = on_day(time_of_day, span.until, 0) > span.until ? -1 : 0;
	const uint64_t before = on_day(time_of_day, span.until, days);
	const uint64_t after = on_day(time_of_day, span.until, days + 1);

	return span.since - MIN(span.since, before) <= after - span.until ? before : after;
}

static uint64_t moment_resolve(struct moment moment, struct window span, uint64_t otherwise)
{
	switch (moment.kind) {
	case MOMENT_DATE:
		return moment.ns;
	case MOMENT_TIME_OF_DAY:
		return closest_to(moment.ns, span);
	case MOMENT_BEFORE_END:
		return span.until - MIN(span.until - 1, moment.ns);
	case MOMENT_AFTER_START:
		return span.since + moment.ns;
	default:
		return otherwise;
	}
}

struct window moments_to_window(struct moment since, struct moment until, struct window span)
{
	struct window window = { moment_resolve(since, span, 0),
				 moment_resolve(until, span, UINT64_MAX) };

	if (until.kind == MOMENT_TIME_OF_DAY &&
	    (since.kind == MOMENT_DATE || since.kind == MOMENT_TIME_OF_DAY))
		window.until = on_day(until.ns, window.since,
				      on_day(until.ns, window.since, 0) < window.since);
	return window;
}

struct date_text date_format_span(struct window span)
{
	const struct tm from = local_time(span.since), to = local_time(span.until);
	const bool one_day = from.tm_year == to.tm_year && from.tm_yday == to.tm_yday;
	struct date_text text;
	size_t len;

	if (span.since / NS_PER_S == span.until / NS_PER_S) {
		strftime(text.s, sizeof(text.s), "at %F %T %Z", &from);
		return text;
	}
	len = strftime(text.s, sizeof(text.s),
		       from.tm_gmtoff == to.tm_gmtoff ? "from %F %T" : "from %F %T %Z", &from);
	strftime(text.s + len, sizeof(text.s) - len, one_day ? " to %T %Z" : " to %F %T %Z", &to);
	return text;
}
