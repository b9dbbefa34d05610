/* SPDX-License-Identifier: MIT */
/* Numbers as people type them. Each parser takes the whole string; @what names it in the error. */
#pragma once

#include "base/error.h"

/* Decimal, or hex after 0x. */
int parse_uint(const char *s, const char *what, uint64_t *ret, struct error *err);
/* Bytes, with K, M or G (also KB, KiB, ...) for powers of 1024. */
int parse_size(const char *s, const char *what, uint64_t *ret, struct error *err);
/* Nanoseconds, from 250us, 10ms, 1.5s, 2m or 1h. A bare number is seconds. */
int parse_duration(const char *s, const char *what, uint64_t *ret, struct error *err);
/* yes, no, true, false, on, off, 1 or 0, in any case. */
int parse_bool(const char *s, const char *what, bool *ret, struct error *err);

struct unit_text {
	char s[32];
};

/* Exact, in the largest unit that divides the value; the parsers read them back. */
struct unit_text format_size(uint64_t bytes);
struct unit_text format_duration(uint64_t ns);
