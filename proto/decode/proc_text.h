/* SPDX-License-Identifier: MIT */
/* Lines of /proc/PID/maps and /proc/kallsyms. Both parsers change the line, and borrow from it. */
#pragma once

#include "record/record.h"

/* Fills all of @map but its time and pid. The line has no newline. False if it is no mapping. */
bool maps_parse_line(char *line, struct map_record *map);

#define KALLSYMS_LINE_MAX 1024 /* a name has at most 512 bytes */

struct kallsyms_line {
	uint64_t address; /* 0 if it is hidden from the reader */
	bool is_code;
	const char *name;
	size_t len; /* of the name */
	const char *module; /* in brackets; NULL for the kernel itself */
};

bool kallsyms_parse_line(char *line, struct kallsyms_line *ret);
