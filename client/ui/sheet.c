// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <wchar.h>

#include "base/text.h"
#include "ui/sheet.h"

#define COLUMN_GAP 2
#define ELASTIC_MIN 8
#define HEAD_MIN 4
#define ELLIPSIS ".."

struct sheet_row {
	struct json_object *json;
	size_t n_cells;
	char *cells[SHEET_COLUMNS_MAX];
};

/* Returns the length of the character at @s, and adds its width to *@width. */
static size_t measure_one(const char *s, size_t *width)
{
	static locale_t utf8;
	size_t len = 1;
	int columns = 1;

	if (*s & 0x80) {
		locale_t before;
		wchar_t c;

		utf8 = utf8 ?: newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
		before = uselocale(utf8);
		len = mbrtowc(&c, s, strnlen(s, 4), &(mbstate_t){ 0 });
		if (len <= 4)
			columns = abs(wcwidth(c));
		uselocale(before);
	}
	*width += (size_t)columns;
	return len <= 4 ? len : 1;
}

static size_t measure(const char *s)
{
	size_t width = 0;

	while (*s)
		s += measure_one(s, &width);
	return width;
}

/* The length of the longest start of @s that fits @room columns. */
static size_t fitting(const char *s, size_t room)
{
	size_t len = 0, width = 0;

	while (s[len]) {
		size_t step = measure_one(s + len, &width);

		if (width > room)
			break;
		len += step;
	}
	return len;
}

/* The columns for the end of @s: half of @room, or more to keep a closing "(file:line)" whole. */
static size_t tail_room(const char *s, size_t room)
{
	const char *place = strrchr(s, '(');
	const size_t wanted = place && place > s && place[-1] == ' ' ? measure(place - 1) : 0;

	return MAX(room - room / 2, wanted + HEAD_MIN <= room ? wanted : 0);
}

/* Appends @s in at most @room columns, and returns how many it took. Names differ at either end. */
static size_t add_squeezed(struct buf *out, const char *s, size_t room)
{
	size_t width = measure(s), skipped = 0, start = out->len, kept;
	const char *tail = s;

	if (width <= room) {
		buf_puts(out, s);
		return width;
	}
	room -= strlen(ELLIPSIS);
	kept = tail_room(s, room);
	while (width - skipped > kept)
		tail += measure_one(tail, &skipped);
	buf_add(out, s, fitting(s, room - kept));
	buf_puts(out, ELLIPSIS);
	buf_puts(out, tail);
	return out->failed ? 0 : measure(buf_string(out) + start);
}

PRINTF(2, 0) static char *printable(struct sheet *sheet, const char *format, va_list arguments)
{
	CLEANUP(buf_done) struct buf safe = { 0 };
	char *text;

	if (vasprintf(&text, format, arguments) < 0) {
		sheet->failed = true;
		return NULL;
	}
	buf_add_printable(&safe, text);
	free(text);
	text = safe.failed ? NULL : strdup(buf_string(&safe));
	sheet->failed |= !text;
	return text;
}

static void sheet_add(struct sheet *sheet, struct buf *line, enum line_style style,
		      struct json_object *row)
{
	const char *text = buf_string(line);
	size_t len = fitting(text, sheet->width);
	char *copy;

	while (len && text[len - 1] == ' ')
		len--;
	copy = strndup(text, len);
	line->len = 0;
	if (!copy || line->failed || array_grow(&sheet->lines, sheet->n_lines) < 0) {
		free(copy);
		sheet->failed = true;
		return;
	}
	sheet->lines[sheet->n_lines++] = (struct sheet_line){ copy, style, row };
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
	whole = printable(sheet, format, arguments);
	va_end(arguments);

	for (const char *text = whole; text && *text; text += strspn(text, " ")) {
		size_t len = fitting(text, room);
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
	if (array_grow(&sheet->rows, sheet->n_rows) < 0)
		sheet->failed = true;
	else
		sheet->rows[sheet->n_rows++] = (struct sheet_row){ row };
}

void sheet_cell(struct sheet *sheet, const char *format, ...)
{
	struct sheet_row *row;
	va_list arguments;

	if (sheet->failed)
		return;
	row = &sheet->rows[sheet->n_rows - 1];
	if (row->n_cells == SHEET_COLUMNS_MAX)
		return;
	va_start(arguments, format);
	row->cells[row->n_cells++] = printable(sheet, format, arguments);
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
			const size_t width = measure(sheet->rows[i].cells[column] ?: "");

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

void sheet_table_end(struct sheet *sheet)
{
	CLEANUP(buf_done) struct buf line = { 0 };
	size_t widths[SHEET_COLUMNS_MAX] = { 0 };

	if (!sheet->failed)
		sheet_measure(sheet, widths);
	for (size_t i = 0; !sheet->failed && sheet->n_rows > 1 && i < sheet->n_rows; i++) {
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
				buf_printf(&line, "%*s",
					   (int)(width + COLUMN_GAP -
						 add_squeezed(&line, cell, width)),
					   "");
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

int sheet_print(struct sheet *sheet, FILE *to)
{
	sheet_table_end(sheet);
	if (sheet->failed)
		return -ENOMEM;
	for (size_t i = 0; i < sheet->n_lines; i++)
		fprintf(to, "%s\n", sheet->lines[i].text);
	return 0;
}

void print_line(const char *format, ...)
{
	CLEANUP(freep) char *line = NULL;
	va_list arguments;

	va_start(arguments, format);
	line = printable(&(struct sheet){ 0 }, format, arguments);
	va_end(arguments);
	puts(line ?: "(out of memory)");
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
