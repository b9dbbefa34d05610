/* SPDX-License-Identifier: MIT */
/* INI as people save it: any line ending, a byte-order mark, indents, quotes and comments. */
#pragma once

#include "base/error.h"

/* One line that is neither blank nor a comment. Names of keys and kinds are in lower case, with -.
 */
struct config_line {
	bool is_section; /* [KEY VALUE]; otherwise KEY = VALUE */
	const char *key, *value;
};

/*
 * Cuts the next line off the text from *@at to @end, where there must be a NUL. Changes the text.
 * Returns 1 and fills @ret, or 0 for a line that says nothing.
 */
int config_line_take(char **at, const char *end, struct config_line *ret, struct error *err);
