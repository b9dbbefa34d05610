/* SPDX-License-Identifier: MIT */
/* Text for people: paragraphs and tables, as lines of a given width that are safe for a terminal.
 */
#pragma once

#include "base/json.h"

#define SHEET_WIDTH 100
#define SHEET_ANY_WIDTH SIZE_MAX
#define SHEET_COLUMNS_MAX 16

enum line_style {
	LINE_PLAIN,
	LINE_STRONG,
	LINE_TITLES,
};

struct sheet_line {
	char *text; /* valid UTF-8 without control characters */
	enum line_style style;
	struct json_object *row; /* the JSON that the line shows, borrowed; or NULL */
};

/* Start zeroed, except for the width and the indent. */
struct sheet {
	size_t width;
	int indent; /* spaces before each row of a table */
	struct sheet_line *lines;
	size_t n_lines;

	/* The table that is being built. Its first row holds the titles. */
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
 * its cells be shortened in the middle if the table is too wide. A column of empty cells is left
 * out, and so is a table without rows. Empty titles, as in "|", take no line.
 */
void sheet_table(struct sheet *sheet, const char *titles);
void sheet_row(struct sheet *sheet, struct json_object *row);
PRINTF(2, 3) void sheet_cell(struct sheet *sheet, const char *format, ...);
/* A whole row of strings. */
#define SHEET_ROW(sheet, ...) sheet_strings(sheet, (const char *const[]){ __VA_ARGS__, NULL })
void sheet_strings(struct sheet *sheet, const char *const *cells);
void sheet_table_end(struct sheet *sheet);

/* Cells from the member @key of @json, which may be NULL. They are empty where it is absent. */
void sheet_string(struct sheet *sheet, struct json_object *json, const char *key);
void sheet_count(struct sheet *sheet, struct json_object *json, const char *key);
void sheet_percent(struct sheet *sheet, struct json_object *json, const char *key);

/* Ends the table, if one is open, and prints all lines to stdout. */
void sheet_print(struct sheet *sheet);

/* One line of stdout, with control characters escaped. The newline is added. */
PRINTF(1, 2) void print_line(const char *format, ...);
/* Likewise a paragraph, as by sheet_text(). It never breaks a word, which may be a path. */
void print_wrapped(const char *lead, const char *text);
