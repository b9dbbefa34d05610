// SPDX-License-Identifier: MIT
#include "analysis/diff/names.h"

#include <ctype.h>

#include "analysis/analysis.h"

#define DIGITS "0123456789"
#define RANDOM_DIGITS 7

/* Python and PostgreSQL put a random number into the name of their shared memory. */
static bool has_random_name(const char *path)
{
	const char *name = startswith(path, "/dev/shm/");

	for (const char *at = name; at && *at && *at != '+' && !strchr(name, '/'); at++)
		if (strspn(at, DIGITS "abcdef") >= RANDOM_DIGITS)
			return true;
	return false;
}

/* Adds the programs among all "dso" members in @json as keys of @found. */
static void programs_collect(struct json_object *json, struct json_object *found)
{
	json_for_each(item, json)
		programs_collect(item, found);
	if (!json_object_is_type(json, json_type_object))
		return;
	json_object_object_foreach(json, key, value) {
		const char *path = streq(key, "dso") ? json_object_get_string(value) : "";

		if (path[0] == '/' && !strstr(short_path(path), ".so") && !has_random_name(path))
			json_object_object_add(found, short_path(path), json_object_get(value));
		else
			programs_collect(value, found);
	}
}

/* The one program that @own has and @other lacks; else NULL. */
static const char *program_only_in(struct json_object *own, struct json_object *other)
{
	const char *only = NULL;

	json_object_object_foreach(own, name, path) {
		if (json_has(other, name))
			continue;
		if (only)
			return NULL;
		only = short_path(json_object_get_string(path));
	}
	return only;
}

struct program_names program_names_find(struct json_object *before, struct json_object *after)
{
	CLEANUP(json_object_putp) struct json_object *first = json_object_new_object();
	CLEANUP(json_object_putp) struct json_object *second = json_object_new_object();
	struct program_names names;

	programs_collect(before, first);
	programs_collect(after, second);
	names = (struct program_names){ program_only_in(first, second),
					program_only_in(second, first) };
	return names.before && names.after ? names : (struct program_names){ 0 };
}

/* The length of a part at @s that differs between builds or runs, or 0. */
static size_t changing_part(const char *s)
{
	static const char *const clones[] = { ".constprop", ".isra", ".part",  ".cold",
					      ".lto_priv",  ".llvm", ".__uniq" };
	const char *rest;

	/* An offset; an address or an id in "[anon:0x7f..]" or "[stack:815]"; a line number. */
	if ((rest = startswith(s, "+0x")) || (rest = startswith(s, ":0x")))
		return (size_t)(rest - s) + strspn(rest, DIGITS "abcdef");
	/* Also the number of a clone or a static variable, and the version of a library. */
	if ((*s == ':' || *s == '.') && isdigit((unsigned char)s[1])) {
		rest = s + 1 + strspn(s + 1, DIGITS);
		return strchr("]).:+", *rest) ? (size_t)(rest - s) : 0;
	}
	if (startswith(s, " [clone "))
		return strlen(s);
	for (size_t i = 0; *s == '.' && i < ARRAY_SIZE(clones); i++)
		if ((rest = startswith(s, clones[i])) && (!*rest || *rest == '.'))
			return (size_t)(rest - s);
	return 0;
}

static void add_lasting(struct buf *out, const char *s)
{
	while (*s) {
		const size_t skipped = changing_part(s);

		buf_add(out, s, !skipped);
		s += skipped ?: 1;
	}
}

static void add_shared_memory(struct buf *out, const char *s)
{
	while (*s && !startswith(s, "+0x")) {
		const size_t digits = strspn(s, DIGITS "abcdef");

		buf_add(out, digits >= RANDOM_DIGITS ? "*" : s, 1);
		s += digits >= RANDOM_DIGITS ? digits : 1;
	}
}

/* @path may go on as in "prog:.bss". The numbers in a data file's name tell files apart. */
static void add_file(struct buf *out, const char *path, const struct program_names *programs)
{
	const char *name = path[0] == '/' ? short_path(path) : path;
	const char *rest = programs->before ? startswith(name, programs->before) : NULL;

	if (has_random_name(path)) {
		add_shared_memory(out, name);
	} else if (rest && strchr(":+", *rest)) {
		buf_puts(out, programs->after);
		add_lasting(out, rest);
	} else if ((path[0] == '/' && !strstr(name, ".so")) || strstr(name, ":.bss")) {
		buf_add(out, name, (size_t)((strstr(name, "+0x") ?: strchr(name, '\0')) - name));
	} else {
		add_lasting(out, name);
	}
}

void name_add(struct buf *out, struct json_object *json, const char *key,
	      const struct program_names *programs)
{
	const char *name = json_get_string(json, key), *dso = json_get_string(json, "dso");

	if (streq(key, "function") && dso && (streq(name, "[unknown]") || strstr(name, "+0x"))) {
		/* Code without a name is one row for its file, since its offsets move. */
		buf_puts(out, dso[0] == '/' ? "[" : "");
		add_file(out, dso, programs);
		buf_puts(out, dso[0] == '/' ? "]" : "");
	} else if (streq(name, json_get_string(json, "site") ?: "") && strstr(name, "+0x")) {
		/* So are the sites in such code, which are not the file's own data. */
		buf_puts(out, "[");
		add_file(out, name, programs);
		buf_puts(out, "]");
	} else if (name[0] == '/' || strstr(name, ":.bss")) {
		add_file(out, name, programs);
	} else {
		add_lasting(out, name);
	}
}

void event_name_add(struct buf *out, const char *name)
{
	const char *last = strrchr(name, '/') ?: strrchr(name, ':');
	const char *modifiers = last && !last[1 + strspn(last + 1, "ukhpPGH")] ? last + 1 : "";
	const char *end = *modifiers ? modifiers : strchr(name, '\0');
	char separator = '\0';

	/* Separators are written only before a term that stays, so "a/period=9/u" is "a:u". */
	for (const char *term = name; term < end;) {
		const size_t len = strcspn(term, "/,:");

		if (len && !startswith(term, "period=") && !startswith(term, "freq=")) {
			buf_add(out, &separator, !!separator);
			buf_add(out, term, len);
			separator = '\0';
		}
		if (!separator)
			separator = term[len];
		term += len + 1;
	}
	for (separator = ':'; *modifiers; modifiers++) {
		if (tolower(*modifiers) == 'p')
			continue;
		buf_add(out, &separator, !!separator);
		buf_add(out, modifiers, 1);
		separator = '\0';
	}
}
