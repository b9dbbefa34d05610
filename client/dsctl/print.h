/* SPDX-License-Identifier: MIT */
/* The consumer behind `record`, `watch` and `decode`: JSON lines, to stdout or a file. */
#pragma once

#include "dsctl/verb.h"

/*
 * Prints the input of @options with the VIEW in @args. @ds_dump is the file for the session's raw
 * data, or NULL. Returns as a verb does.
 */
int print_input(const struct args *args, struct input_options *options, const char *ds_dump,
		struct error *err);
