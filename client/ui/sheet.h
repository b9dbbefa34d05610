/* SPDX-License-Identifier: MIT */
/* Lines of a given width, safe for a terminal: what `report` prints and `top` shows. */
#pragma once

#include "base/json.h"

#define SHEET_WIDTH 100
#define SHEET_COLUMNS_MAX 16

enum line_style {
	LINE_PLAIN,
	LINE_STRONG,
	LINE_TITLES,
};

struct sheet_line {
	char *text; /* valid UTF-8 without control characters */
	enum line_style style;
	struct json_object *row; /* that the line stands for, borrowed; or NULL */
};

/* Start zeroed, but for the width. A lack of memory is sticky. */
struct sheet {
	size_t width;
	struct sheet_line *lines;
	size_t n_lines;
	bool failed;

	/* The table in the making. Its first row holds the titles. */
	struct sheet_row *rows;
	size_t n_rows, n_columns;
	uint64_t right, elastic; /* BIT(column) */
};

void sheet_done(struct sheet *sheet);

/* An empty line, unless the sheet is empty or ends with one. */
void sheet_space(struct sheet *sheet);
/* A paragraph: @lead, and the text broken at spaces into lines beside it. */
PRINTF(4, 5)
void sheet_text(struct sheet *sheet, enum line_style style, const char *lead, const char *format,
		...);

/*
 * Begins a table. Titles are joined by `|`. A leading `>` aligns that column right, and `~` lets
 * its cells lose their middles where the table is too wide. A column of empty cells is left out.
 */
void sheet_table(struct sheet *sheet, const char *titles);
void sheet_row(struct sheet *sheet, struct json_object *row);
PRINTF(2, 3) void sheet_cell(struct sheet *sheet, const char *format, ...);
void sheet_table_end(struct sheet *sheet);

/* Cells from the member @key of @json, which may be NULL. They are empty where it is absent. */
void sheet_string(struct sheet *sheet, struct json_object *json, const char *key);
void sheet_count(struct sheet *sheet, struct json_object *json, const char *key);
void sheet_percent(struct sheet *sheet, struct json_object *json, const char *key);

/* Fails only with -ENOMEM; write errors stay in @to. */
int sheet_print(const struct sheet *sheet, FILE *to);
