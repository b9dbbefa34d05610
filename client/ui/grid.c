// SPDX-License-Identifier: MIT
#include <locale.h>
#include <stdarg.h>
#include <wchar.h>

#include "base/text.h"
#include "ui/grid.h"

#define COLUMN_GAP 2
#define PARAGRAPH_WIDTH 100

/* The columns that a terminal gives to @s, which is valid UTF-8. */
static size_t display_width(const char *s)
{
	static locale_t utf8;
	size_t width = 0, left = strlen(s), len;
	locale_t before;
	wchar_t c;

	if (!utf8)
		utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	before = uselocale(utf8);
	for (; left; s += len, left -= len) {
		len = mbrtowc(&c, s, left, &(mbstate_t){});
		if (len > left) {
			len = 1;
			c = L'?';
		}
		width += (size_t)abs(wcwidth(c));
	}
	uselocale(before);
	return width;
}

PRINTF(2, 0) static void add_printable(struct buf *buf, const char *format, va_list arguments)
{
	char *text;

	if (vasprintf(&text, format, arguments) < 0) {
		buf->failed = true;
		return;
	}
	buf_add_printable(buf, text);
	free(text);
}

void grid_done(struct grid *grid)
{
	buf_done(&grid->cells);
}

void grid_columns(struct grid *grid, const char *titles)
{
	bool titled = titles[strspn(titles, "|>")];

	grid->n_columns = 1;
	for (const char *c = titles; *c && grid->n_columns < GRID_COLUMNS_MAX; c++)
		grid->n_columns += *c == '|';

	for (size_t i = 0; i < grid->n_columns; i++) {
		size_t len;

		if (*titles == '>') {
			grid->right |= BIT(i);
			titles++;
		}
		len = strcspn(titles, "|");
		if (titled)
			grid_cell(grid, "%.*s", (int)len, titles);
		titles += len + 1;
	}
}

void grid_cell(struct grid *grid, const char *format, ...)
{
	size_t start = grid->cells.len, *width = &grid->widths[grid->n_cells++ % grid->n_columns];
	va_list arguments;

	va_start(arguments, format);
	add_printable(&grid->cells, format, arguments);
	va_end(arguments);
	buf_add(&grid->cells, "", 1);
	if (!grid->cells.failed)
		*width = MAX(*width, display_width(grid->cells.data + start));
}

int grid_print(const struct grid *grid, FILE *to)
{
	const char *cell = grid->cells.data;
	size_t owed = 0; /* spaces, printed only once text follows them */

	if (grid->cells.failed)
		return -ENOMEM;
	for (size_t i = 0; i < grid->n_cells; i++, cell += strlen(cell) + 1) {
		size_t column = i % grid->n_columns;
		size_t padding = grid->widths[column] - display_width(cell);
		bool right = grid->right & BIT(column);

		owed = column ? owed + COLUMN_GAP : (size_t)grid->indent;
		owed += right ? padding : 0;
		if (*cell) {
			fprintf(to, "%*s%s", (int)owed, "", cell);
			owed = 0;
		}
		owed += right ? 0 : padding;
		if (column + 1 == grid->n_columns || i + 1 == grid->n_cells)
			fputc('\n', to);
	}
	return 0;
}

void print_line(const char *format, ...)
{
	CLEANUP(buf_done) struct buf line = {};
	va_list arguments;

	va_start(arguments, format);
	add_printable(&line, format, arguments);
	va_end(arguments);
	puts(line.failed ? "(out of memory)" : buf_string(&line));
}

void print_wrapped(const char *lead, const char *text)
{
	size_t indent = strlen(lead), room = PARAGRAPH_WIDTH - MIN(indent, PARAGRAPH_WIDTH / 2);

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

static struct unit_text round_in_units(uint64_t number, double step, const char *const units[4])
{
	double value = (double)number;
	struct unit_text text;
	size_t unit = 0;

	for (; unit < 3 && value >= step; unit++)
		value /= step;
	snprintf(text.s, sizeof(text.s), "%.*f%s", unit ? (value < 100) + (value < 10) : 0, value,
		 units[unit]);
	return text;
}

struct unit_text round_duration(uint64_t ns)
{
	return round_in_units(ns, 1000, (const char *const[]){ "ns", "us", "ms", "s" });
}

struct unit_text round_size(uint64_t bytes)
{
	return round_in_units(bytes, 1024, (const char *const[]){ "B", "K", "M", "G" });
}
