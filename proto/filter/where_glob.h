/* SPDX-License-Identifier: MIT */
/* Shell patterns, matched in one pass over the text whatever the pattern. */
#pragma once

#include "base/error.h"

#define GLOB_LENGTH_MAX 127 /* bytes to match, not counting stars */

/* Bit i of a state says that the first i elements of the pattern have matched. */
struct glob {
	unsigned __int128 enter[256]; /* the states that a byte leads to from the one before */
	unsigned __int128 stars; /* states that any byte stays in */
	unsigned __int128 wide; /* states that the rest of a UTF-8 character stays in */
	unsigned __int128 last;
};

/* `*`, `?`, `[a-z]`, `[!a-z]` and `\`. A slash or a leading dot is nothing special. */
int glob_compile(struct glob *glob, const char *pattern, struct error *err);
bool glob_match(const struct glob *glob, const char *s);
