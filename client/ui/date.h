/* SPDX-License-Identifier: MIT */
/* Clock times as people write them, in the local time zone. In numbers they are ns since 1970. */
#pragma once

#include "stream/wall_clock.h"
#include "base/error.h"

/* The value of --since or --until. Zeroed is none. */
struct moment {
	enum {
		MOMENT_NONE,
		MOMENT_DATE, /* ns is a clock time */
		MOMENT_TIME_OF_DAY, /* ns is what the clock shows, counted from 00:00 */
		MOMENT_BEFORE_END, /* of the input, by ns */
		MOMENT_AFTER_START,
	} kind;
	uint64_t ns;
};

/* @what names it in the error. */
int moment_parse(const char *s, const char *what, struct moment *ret, struct error *err);
/*
 * The clock times from @since to @until, for an input that covers @span. A time of day is on the
 * day that brings it closest to @span, but as @until it is the first that follows a written @since.
 */
struct window moments_to_window(struct moment since, struct moment until, struct window span);

struct date_text {
	char s[96];
};

/* As in "from 2026-03-01 03:10:00 to 03:15:00 CET". Neither end may be open. */
struct date_text date_format_span(struct window span);
