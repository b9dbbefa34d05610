// SPDX-License-Identifier: MIT
/*
 * A cell is a name, perhaps followed by " (FILE:LINE)" and by " SHARE%". It gives up, in this
 * order: the arguments of templates, its outer namespaces, the file, and the middle of what is
 * left.
 */
#include "ui/shorten.h"

#include <ctype.h>
#include <locale.h>
#include <wchar.h>

#define ELLIPSIS ".."
#define ELLIPSIS_WIDTH 2
#define NAME_WIDTH_MIN 6
#define DEPTH_MAX 3 /* of the brackets that are worth showing in a name that is too long */

struct cell {
	char **whole;
	struct buf shown;
	size_t differs_at; /* from another that would look the same; or SIZE_MAX */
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

size_t text_width(const char *s)
{
	size_t width = 0;

	while (*s)
		s += measure_one(s, &width);
	return width;
}

size_t text_fitting(const char *s, size_t room)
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

/* Appends @s without as much of its middle as @room asks for. */
static void add_ends(struct buf *out, const char *s, size_t room)
{
	const size_t width = text_width(s), kept = room - MIN(room, ELLIPSIS_WIDTH);
	const char *tail = s;

	if (width > room) {
		buf_add(out, s, text_fitting(s, kept / 2));
		buf_add(out, ELLIPSIS, room - kept);
		for (size_t skipped = 0; width - skipped > kept - kept / 2;)
			tail += measure_one(tail, &skipped);
	}
	buf_puts(out, tail);
}

static bool is_in_word(char c)
{
	return isalnum((unsigned char)c) || c == '_' || (c & 0x80);
}

/* Replaces @out by the @len bytes at @name, without what is inside more than @limit brackets. */
static void collapse_brackets(struct buf *out, const char *name, size_t len, size_t limit)
{
	size_t depth = 0;

	out->len = 0;
	for (size_t i = 0; i < len; i++) {
		const char *symbols = startswith(name + i, "operator");
		const size_t n = symbols ? strlen("operator") + strspn(symbols, "<>=-()") : 1;
		const bool opens = name[i] == '<' ||
				   (name[i] == '(' && (depth || (i && is_in_word(name[i - 1]))));

		depth -= depth && (name[i] == '>' || name[i] == ')');
		if (depth <= limit)
			buf_add(out, name + i, MIN(n, len - i));
		if (opens && depth++ == limit && !strchr(">)", name[i + 1]))
			buf_puts(out, ELLIPSIS);
		i += n - 1;
	}
}

/* What follows the first namespace of @name, or the first folder of its Go package; or NULL. */
static const char *after_qualifier(const char *name)
{
	const char *colons = strstr(name, "::"), *slash = name + strcspn(name, "/ ");

	if (colons && colons[2])
		return colons + 2;
	return *slash == '/' && slash[1] ? slash + 1 : NULL;
}

/* Where the " SHARE%" of @s begins, or its end. */
static const char *find_share(const char *s)
{
	const char *blank = strrchr(s, ' ');

	return blank && streq(blank + 1 + strspn(blank + 1, "0123456789"), "%") ? blank
										: s + strlen(s);
}

/* Where the " (FILE:LINE)" that ends at @end begins, or @end. */
static const char *find_place(const char *s, const char *end)
{
	const char *open = end > s && end[-1] == ')' ? memrchr(s, '(', (size_t)(end - s)) : NULL;

	return open && open > s && open[-1] == ' ' && strchr(open, ':') ? open - 1 : end;
}

static void add_shortened(struct buf *out, const char *s, size_t room)
{
	const char *share = find_share(s), *place = find_place(s, share), *inner, *next;
	CLEANUP(buf_done) struct buf name = { 0 }, after = { 0 };
	size_t width, cut = 0;

	if (text_width(s) <= room) {
		buf_puts(out, s);
		return;
	}
	for (size_t limit = DEPTH_MAX + 1; limit--;) {
		collapse_brackets(&name, s, (size_t)(place - s), limit);
		if (text_width(buf_string(&name)) + text_width(place) <= room)
			break;
	}
	for (inner = buf_string(&name);
	     cut + text_width(inner) + text_width(place) > room && (next = after_qualifier(inner));
	     inner = next)
		cut = ELLIPSIS_WIDTH;

	width = cut + text_width(inner);
	/* Of a name that is far too long, a few more letters say less than the file does. */
	if (place < share && width + text_width(place) > room &&
	    (width < 2 * room || text_width(place) + NAME_WIDTH_MIN > room))
		buf_printf(&after, " (" ELLIPSIS "%s", strrchr(place, ':'));
	else
		buf_puts(&after, place);
	if (text_width(buf_string(&after)) + MIN(width, NAME_WIDTH_MIN) > room)
		after.len = 0;

	room -= text_width(buf_string(&after));
	if (cut && width <= room)
		buf_puts(out, ELLIPSIS);
	add_ends(out, inner, room);
	buf_puts(out, buf_string(&after));
}

/* Shows the word at cell->differs_at, and then what fits of the rest. */
static void show_difference(struct cell *cell, size_t room)
{
	const char *s = *cell->whole, *end = s + cell->differs_at, *start = end, *rest;
	const size_t budget = room / 2 - MIN(room / 2, ELLIPSIS_WIDTH);

	if (end > find_place(s, find_share(s)))
		return;
	while (start > s && is_in_word(start[-1]) &&
	       ((size_t)(end - start) < budget / 2 || (*start & 0xc0) == 0x80))
		start--;
	for (rest = start + text_fitting(start, budget); end < rest && is_in_word(*end);)
		end++;
	end = MIN(end, rest);

	cell->shown.len = 0;
	buf_printf(&cell->shown, "%s%.*s", start > s ? ELLIPSIS : "", (int)(end - start), start);
	add_shortened(&cell->shown, end, room - text_width(buf_string(&cell->shown)));
}

/* Shares do not count: they do not tell names apart. */
static int compare_names(const char *a, const char *b)
{
	const size_t len_a = (size_t)(find_share(a) - a), len_b = (size_t)(find_share(b) - b);

	return memcmp(a, b, MIN(len_a, len_b)) ?: (len_a > len_b) - (len_a < len_b);
}

static int cell_compare(const void *left, const void *right)
{
	const struct cell *a = left, *b = right;

	return compare_names(a->shown.data, b->shown.data) ?: compare_names(*a->whole, *b->whole);
}

/* Sets differs_at for @cells, which are sorted, going by the nearest other name on one side. */
static void find_differences(struct cell *cell, size_t n, ptrdiff_t step)
{
	size_t common = SIZE_MAX;

	for (size_t i = 1; i < n; i++) {
		const struct cell *before = cell;

		cell += step;
		if (compare_names(before->shown.data, cell->shown.data) != 0)
			common = SIZE_MAX;
		else if (compare_names(*before->whole, *cell->whole) != 0)
			for (common = 0; (*before->whole)[common] == (*cell->whole)[common];)
				common++;
		if (cell->differs_at == SIZE_MAX ||
		    (common != SIZE_MAX && common > cell->differs_at))
			cell->differs_at = common;
	}
}

void shorten_column(char **const *cells, size_t n, size_t room)
{
	CLEANUP(freep) struct cell *all = calloc(n + 1, sizeof(*all));
	size_t kept = 0;

	for (size_t i = 0; i < n; i++) {
		struct cell *cell = &all[kept];

		if (!*cells[i] || text_width(*cells[i]) <= room)
			continue;
		*cell = (struct cell){ cells[i], .differs_at = SIZE_MAX };
		add_shortened(&cell->shown, *cell->whole, room);
		buf_string(&cell->shown); /* ends it with a NUL */
		kept++;
	}
	if (kept) {
		qsort(all, kept, sizeof(*all), cell_compare);
		find_differences(all, kept, 1);
		find_differences(all + kept - 1, kept, -1);
	}

	for (size_t i = 0; i < kept; i++) {
		if (all[i].differs_at != SIZE_MAX)
			show_difference(&all[i], room);
		free(*all[i].whole);
		*all[i].whole = strdup(buf_string(&all[i].shown));
		buf_done(&all[i].shown);
	}
}
