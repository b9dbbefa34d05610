/* SPDX-License-Identifier: MIT */
/* Tables for people: aligned columns of text that is safe for a terminal. */
#pragma once

#include "base/buf.h"
#include "base/units.h"

#define GRID_COLUMNS_MAX 24

/* Start zeroed, and call grid_columns(). */
struct grid {
	int indent; /* spaces before each row */
	size_t n_columns, n_cells;
	uint64_t right; /* BIT(column) */
	size_t widths[GRID_COLUMNS_MAX];
	struct buf cells; /* each ends with a NUL */
};

void grid_done(struct grid *grid);
/* Titles joined by `|`; a leading `>` aligns that column right. Empty titles print no row. */
void grid_columns(struct grid *grid, const char *titles);
/* Adds the next cell, row by row. Control characters are escaped. */
PRINTF(2, 3) void grid_cell(struct grid *grid, const char *format, ...);
/* Fails only with -ENOMEM; write errors stay in @to. */
int grid_print(const struct grid *grid, FILE *to);

/* One line of stdout, with control characters escaped. The newline is added. */
PRINTF(1, 2) void print_line(const char *format, ...);
/* A paragraph of stdout, likewise: @lead, and @text broken at spaces into lines beside it. */
void print_wrapped(const char *lead, const char *text);

/* Rounded for reading: "1.25s", "41.0us"; "3.5M". */
struct unit_text round_duration(uint64_t ns);
struct unit_text round_size(uint64_t bytes);
