// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdarg.h>

#include "base/text.h"
#include "ui/sheet.h"
#include "ui/shorten.h"

#define COLUMN_GAP 2
#define ELASTIC_MIN 8

struct sheet_row {
	struct json_object *json;
	size_t n_cells;
	char *cells[SHEET_COLUMNS_MAX];
};

PRINTF(1, 0) static char *printable(const char *format, va_list arguments)
{
	CLEANUP(buf_done) struct buf safe = { 0 };
	char *text = strdup_vprintf(format, arguments);

	buf_add_printable(&safe, text);
	free(text);
	return strdup(buf_string(&safe));
}

static void sheet_add(struct sheet *sheet, struct buf *line, enum line_style style,
		      struct json_object *row)
{
	const char *text = buf_string(line);
	size_t len = text_fitting(text, sheet->width);

	while (len && text[len - 1] == ' ')
		len--;
	array_grow(&sheet->lines, sheet->n_lines);
	sheet->lines[sheet->n_lines++] = (struct sheet_line){ strndup(text, len), style, row };
	line->len = 0;
}

static void sheet_drop_table(struct sheet *sheet)
{
	for (size_t i = 0; i < sheet->n_rows; i++)
		for (size_t column = 0; column < sheet->rows[i].n_cells; column++)
			free(sheet->rows[i].cells[column]);
	free(STEAL(sheet->rows));
	sheet->n_rows = sheet->n_columns = sheet->right = sheet->elastic = 0;
}

void sheet_done(struct sheet *sheet)
{
	sheet_drop_table(sheet);
	for (size_t i = 0; i < sheet->n_lines; i++)
		free(sheet->lines[i].text);
	free(sheet->lines);
	*sheet = (struct sheet){ .width = sheet->width };
}

void sheet_space(struct sheet *sheet)
{
	CLEANUP(buf_done) struct buf line = { 0 };

	if (sheet->n_lines && *sheet->lines[sheet->n_lines - 1].text)
		sheet_add(sheet, &line, LINE_PLAIN, NULL);
}

void sheet_text(struct sheet *sheet, enum line_style style, const char *lead, const char *format,
		...)
{
	CLEANUP(buf_done) struct buf line = { 0 };
	CLEANUP(freep) char *whole = NULL;
	const size_t indent = strlen(lead), room = MAX(sheet->width, indent + ELASTIC_MIN) - indent;
	va_list arguments;

	va_start(arguments, format);
	whole = printable(format, arguments);
	va_end(arguments);

	for (const char *text = whole; *text; text += strspn(text, " ")) {
		size_t len = text_fitting(text, room);
		const char *space = text[len] ? memrchr(text + 1, ' ', len) : NULL;

		len = space ? (size_t)(space - text) : len;
		buf_printf(&line, "%-*s%.*s", (int)indent, text == whole ? lead : "", (int)len,
			   text);
		sheet_add(sheet, &line, style, NULL);
		text += len;
	}
}

void sheet_row(struct sheet *sheet, struct json_object *row)
{
	array_grow(&sheet->rows, sheet->n_rows);
	sheet->rows[sheet->n_rows++] = (struct sheet_row){ row };
}

void sheet_cell(struct sheet *sheet, const char *format, ...)
{
	struct sheet_row *row = &sheet->rows[sheet->n_rows - 1];
	va_list arguments;

	if (row->n_cells == SHEET_COLUMNS_MAX)
		return;
	va_start(arguments, format);
	row->cells[row->n_cells++] = printable(format, arguments);
	va_end(arguments);
}

void sheet_strings(struct sheet *sheet, const char *const *cells)
{
	sheet_row(sheet, NULL);
	while (*cells)
		sheet_cell(sheet, "%s", *cells++);
}

void sheet_table(struct sheet *sheet, const char *titles)
{
	sheet_row(sheet, NULL);
	for (bool more = true; more && sheet->n_columns < SHEET_COLUMNS_MAX; sheet->n_columns++) {
		size_t len;

		sheet->right |= *titles == '>' ? BIT(sheet->n_columns) : 0;
		sheet->elastic |= *titles == '~' ? BIT(sheet->n_columns) : 0;
		titles += strspn(titles, ">~");
		len = strcspn(titles, "|");
		sheet_cell(sheet, "%.*s", (int)len, titles);
		more = titles[len];
		titles += len + 1;
	}
}

/* An empty column gets 0. The widest of the `~` columns shrink until the table fits. */
static void sheet_measure(const struct sheet *sheet, size_t *widths)
{
	size_t total = 0;

	for (size_t column = 0; column < sheet->n_columns; column++) {
		for (size_t i = 1; i < sheet->n_rows; i++) {
			const size_t width = text_width(sheet->rows[i].cells[column] ?: "");

			widths[column] = MAX(widths[column], MIN(width, sheet->width));
		}
		if (!widths[column])
			continue;
		widths[column] = MAX(widths[column], strlen(sheet->rows->cells[column]));
		total += widths[column] + (total ? COLUMN_GAP : 0);
	}
	for (; total > sheet->width; total--) {
		size_t *widest = NULL;

		for (size_t column = 0; column < sheet->n_columns; column++)
			if ((sheet->elastic & BIT(column)) &&
			    widths[column] > (widest ? *widest : ELASTIC_MIN))
				widest = &widths[column];
		if (!widest)
			return;
		--*widest;
	}
}

static void sheet_shorten(struct sheet *sheet, const size_t *widths)
{
	CLEANUP(freep) char ***cells = calloc(sheet->n_rows + 1, sizeof(*cells));

	for (size_t column = 0; column < sheet->n_columns; column++) {
		if (!widths[column] || (sheet->right & BIT(column)))
			continue;
		for (size_t i = 0; i < sheet->n_rows; i++)
			cells[i] = &sheet->rows[i].cells[column];
		shorten_column(cells, sheet->n_rows, widths[column]);
	}
}

void sheet_table_end(struct sheet *sheet)
{
	CLEANUP(buf_done) struct buf line = { 0 };
	size_t widths[SHEET_COLUMNS_MAX] = { 0 };

	sheet_measure(sheet, widths);
	sheet_shorten(sheet, widths);
	for (size_t i = 0; sheet->n_rows > 1 && i < sheet->n_rows; i++) {
		line.len = 0;
		buf_printf(&line, "%*s", sheet->indent, "");
		for (size_t column = 0; column < sheet->n_columns; column++) {
			const char *cell = sheet->rows[i].cells[column] ?: "";
			const size_t width = widths[column];

			if (!width)
				continue;
			if (sheet->right & BIT(column))
				buf_printf(&line, "%*s%*s", (int)width, cell, COLUMN_GAP, "");
			else
				buf_printf(&line, "%s%*s", cell,
					   (int)(width + COLUMN_GAP - text_width(cell)), "");
		}
		if (i || strspn(buf_string(&line), " ") < line.len)
			sheet_add(sheet, &line, i ? LINE_PLAIN : LINE_TITLES, sheet->rows[i].json);
	}
	sheet_drop_table(sheet);
}

void sheet_string(struct sheet *sheet, struct json_object *json, const char *key)
{
	sheet_cell(sheet, "%s", json_get_string(json, key) ?: "");
}

void sheet_count(struct sheet *sheet, struct json_object *json, const char *key)
{
	if (json_get(json, key, json_type_int))
		sheet_cell(sheet, "%" PRIu64, json_get_uint(json, key));
	else
		sheet_cell(sheet, "%s", "");
}

void sheet_percent(struct sheet *sheet, struct json_object *json, const char *key)
{
	struct json_object *share = json_get(json, key, json_type_double);

	if (share)
		sheet_cell(sheet, "%.1f%%", 100 * json_object_get_double(share));
	else
		sheet_cell(sheet, "%s", "");
}

void sheet_print(struct sheet *sheet)
{
	sheet_table_end(sheet);
	for (size_t i = 0; i < sheet->n_lines; i++)
		puts(sheet->lines[i].text);
}

void print_line(const char *format, ...)
{
	CLEANUP(freep) char *line = NULL;
	va_list arguments;

	va_start(arguments, format);
	line = printable(format, arguments);
	va_end(arguments);
	puts(line);
}

void print_wrapped(const char *lead, const char *text)
{
	size_t indent = strlen(lead), room = SHEET_WIDTH - MIN(indent, SHEET_WIDTH / 2);

	do {
		size_t len = strlen(text);

		if (len > room) {
			const char *space = memrchr(text, ' ', room + 1);

			len = (size_t)((space ?: strchrnul(text, ' ')) - text);
		}
		print_line("%-*s%.*s", (int)indent, lead, (int)len, text);
		text += len + strspn(text + len, " ");
		lead = "";
	} while (*text);
}
