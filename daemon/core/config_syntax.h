/* SPDX-License-Identifier: MIT */
/* INI as people save it: any line ending, a byte-order mark, indents, quotes and comments. */
#pragma once

#include "base/error.h"

#define CONFIG_LINE_MAX 8192

/* @kind and @key come in lower case, with - for _. A failure ends the parse. */
struct config_handler {
	int (*begin_section)(struct config_handler *handler, const char *kind, const char *name,
			     struct error *err);
	int (*key)(struct config_handler *handler, const char *key, const char *value,
		   struct error *err);
	int (*end_section)(struct config_handler *handler, struct error *err);
};

/* An error begins with PATH:LINE. */
int config_syntax_parse(const char *path, const char *text, size_t len,
			struct config_handler *handler, struct error *err);
