// SPDX-License-Identifier: MIT
/* One row in full. It is drawn from the shape of its JSON, so that nothing in that is left out. */
#include <ctype.h>

#include "analysis/analysis.h"
#include "dsctl/views.h"

#define KEYS_MAX (SHEET_COLUMNS_MAX - 1)

static bool is_plain(struct json_object *value)
{
	return !json_object_is_type(value, json_type_array) &&
	       !json_object_is_type(value, json_type_object);
}

static void add_value(struct buf *out, const char *key, struct json_object *value)
{
	if (!json_object_is_type(value, json_type_double))
		buf_puts(out, json_object_get_string(value));
	else if (strstr(key, "share"))
		buf_printf(out, "%.1f%%", 100 * json_object_get_double(value));
	else
		buf_printf(out, "%.1f", json_object_get_double(value));
}

/* The plain members as one paragraph. */
static void draw_facts(struct sheet *sheet, enum line_style style, const char *lead,
		       struct json_object *json)
{
	CLEANUP(buf_done) struct buf text = { 0 };

	json_object_object_foreach(json, key, value) {
		if (!is_plain(value))
			continue;
		buf_printf(&text, "%s%s=", text.len ? "  " : "", key);
		add_value(&text, key, value);
	}
	sheet_text(sheet, style, lead, "%s", buf_string(&text));
}

static void add_title(struct buf *titles, const char *key, struct json_object *value)
{
	buf_puts(titles, titles->len ? "|" : "");
	buf_puts(titles, json_object_is_type(value, json_type_string) ? "~" : ">");
	for (const char *c = streq(key, "latency_share") ? "wait" : key; *c; c++)
		buf_printf(titles, "%c", *c == '_' ? ' ' : toupper(*c));
}

/* The shares of a level's counts would make its table too wide. */
static bool is_column(const char *key, struct json_object *value)
{
	return is_plain(value) && (!strstr(key, "_share") || streq(key, "latency_share"));
}

/* The plain members that any entry of @list has. Returns their number. */
static size_t list_columns(struct json_object *list, const char **keys, struct buf *titles)
{
	size_t n = 0;

	json_for_each(entry, list) {
		json_object_object_foreach(entry, key, value) {
			size_t known = 0;

			while (known < n && !streq(keys[known], key))
				known++;
			if (known < n || n == KEYS_MAX || !is_column(key, value))
				continue;
			keys[n++] = key;
			add_title(titles, key, value);
		}
	}
	return n;
}

static void draw_list(struct sheet *sheet, const char *name, struct json_object *list)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	const char *keys[KEYS_MAX];
	const size_t n = list_columns(list, keys, &text);

	sheet_space(sheet);
	sheet_text(sheet, LINE_PLAIN, "", "%s:", name);
	sheet_table(sheet, buf_string(&text));
	json_for_each(entry, list) {
		sheet_row(sheet, NULL);
		for (size_t k = 0; k < n; k++) {
			struct json_object *value = json_object_object_get(entry, keys[k]);
			const bool is_path = streq(keys[k], "dso") || streq(keys[k], "line");

			text.len = 0;
			if (value)
				add_value(&text, keys[k], value);
			sheet_cell(sheet, "%s",
				   is_path ? short_path(buf_string(&text)) : buf_string(&text));
		}
	}
	sheet_table_end(sheet);
}

static void draw_paths(struct sheet *sheet, struct json_object *paths)
{
	sheet_space(sheet);
	sheet_text(sheet, LINE_PLAIN, "", "hottest paths:");
	json_for_each(path, paths) {
		CLEANUP(buf_done) struct buf text = { 0 };
		const char *last = NULL;
		char lead[32];

		/* A function that calls itself is shown once. */
		json_for_each(frame, json_get(path, "stack", json_type_array)) {
			const char *name = json_object_get_string(frame) ?: "";

			if (!last || !streq(name, last))
				buf_printf(&text, "%s%s", last ? " < " : "", name);
			last = name;
		}
		snprintf(lead, sizeof(lead), "%5.1f%%  ", 100 * json_get_cost(path));
		sheet_text(sheet, LINE_PLAIN, lead, "%s%s", buf_string(&text),
			   json_has(path, "stack_cut") ? " < (cut)" : "");
	}
}

static void draw_part(struct sheet *sheet, struct json_object *json)
{
	sheet_space(sheet);
	draw_facts(sheet, LINE_STRONG, "", json);
	json_object_object_foreach(json, key, value) {
		char lead[32];

		snprintf(lead, sizeof(lead), "%s: ", key);
		if (streq(key, "layout"))
			draw_struct(sheet, json);
		else if (streq(key, "paths"))
			draw_paths(sheet, value);
		else if (streq(key, "proposal"))
			continue;
		else if (json_object_is_type(value, json_type_object))
			draw_facts(sheet, LINE_PLAIN, lead, value);
		else if (json_length(value) && !streq(key, "offsets"))
			draw_list(sheet, key, value);
	}
}

void draw_details(struct sheet *sheet, struct json_object *row)
{
	draw_part(sheet, row);
	json_for_each(offset, json_get(row, "offsets", json_type_array))
		draw_part(sheet, offset);
}
