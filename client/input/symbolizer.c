// SPDX-License-Identifier: MIT
#include "input/symbolizer.h"

#include "filter/where.h"

#define PROBLEMS_TOLD_MAX 10
#define IDENTIFIED_TIME (100 * NS_PER_MS)

struct identified {
	struct file_id id;
	char path[];
};

int symbolizer_init(struct symbolizer *symbolizer, const struct args *args, const char *file,
		    struct error *err)
{
	const struct symbols_options options = { args->symfs, !file, file };
	CLEANUP(where_freep) struct where *where = NULL;
	uint64_t printed = args->symbols || args->symfs ? FIELDS_ALL : 0, filtered;
	int r;

	if ((args->fields && fields_parse(args->fields, &printed, err) < 0) ||
	    (args->where && where_parse(&where, args->where, err) < 0))
		return -EUSAGE;

	filtered = where ? where_fields(where) & FIELDS_SYMBOLIC : 0;
	if (filtered && !args->fields)
		printed = FIELDS_ALL;
	symbolizer->fields = (printed | filtered) & FIELDS_SYMBOLIC;
	symbolizer->filters = filtered;
	if (file && !symbolizer->fields)
		return 0;

	r = symbols_new(&symbolizer->symbols, &options, err);
	return r < 0 && err->reason == REASON_INVALID ? -EUSAGE : r;
}

void symbolizer_done(struct symbolizer *symbolizer)
{
	symbolizer->symbols = symbols_free(symbolizer->symbols);
	table_done_free(&symbolizer->identified);
}

/*
 * A new watcher of a large machine is told of thousands of running processes at once, which map
 * the same few files. A file that is mapped anew, and so has a time, may have just been rebuilt.
 */
bool symbolizer_identify_map(struct symbolizer *symbolizer, struct map_record *map)
{
	const size_t len = strlen(map->path);
	const uint64_t key = hash_bytes(map->path, len) ^ map->id.inode;
	struct identified *known;

	if (map->time || !map->id.inode || map->id.build_id_len || !(map->prot & MAP_EXEC))
		return symbols_identify(symbolizer->symbols, map);

	if (now_ns() >= symbolizer->identified_until) {
		table_done_free(&symbolizer->identified);
		symbolizer->identified_until = now_ns() + IDENTIFIED_TIME;
	}
	known = table_get(&symbolizer->identified, key);
	if (known && known->id.inode == map->id.inode && known->id.major == map->id.major &&
	    known->id.minor == map->id.minor && streq(known->path, map->path)) {
		map->id = known->id;
		return true;
	}
	if (!symbols_identify(symbolizer->symbols, map))
		return false;

	if (!known && (known = malloc(sizeof(*known) + len + 1))) {
		known->id = map->id;
		memcpy(known->path, map->path, len + 1);
		if (table_put(&symbolizer->identified, key, known) < 0)
			free(known);
	}
	return true;
}

static struct json_object *fields_to_json(uint64_t fields)
{
	struct json_object *list = json_object_new_array();

	for (int id = 0; id < FIELD_COUNT; id++)
		if (fields & BIT(id))
			json_append(list, json_string(sample_fields[id].name));
	return list;
}

void header_add_view(struct json_object *header, const struct args *args, uint64_t fields)
{
	struct json_object *view = json_get(header, "view", json_type_object);
	const char *earlier = json_get_string(view, "where");
	CLEANUP(buf_done) struct buf both = { 0 };

	if (!view && (args->fields || args->where))
		view = json_set(header, "view", json_object_new_object());
	if (args->fields || json_has(view, "fields"))
		json_set(view, "fields", fields_to_json(fields));
	if (args->where && earlier)
		buf_printf(&both, "(%s) and (%s)", earlier, args->where);
	json_set_string(view, "where", both.len ? buf_string(&both) : args->where);
}

void symbols_tell_problems(struct symbols *symbols)
{
	size_t n = 0, told = 0, stripped = 0;
	const struct symbols_problem *problems = symbols ? symbols_problems(symbols, &n) : NULL;
	const struct symbols_problem *first_stripped = NULL;

	for (size_t i = 0; i < n; i++) {
		if (streq(problems[i].kind, "stripped")) {
			first_stripped = first_stripped ?: &problems[i];
			stripped++;
		} else if (told++ < PROBLEMS_TOLD_MAX) {
			diag("symbols of %s: %s", problems[i].path->str, problems[i].why);
		}
	}
	if (told > PROBLEMS_TOLD_MAX)
		diag("symbols of %zu more files are missing or in doubt", told - PROBLEMS_TOLD_MAX);

	/* Most of a distribution's files are, so they share one line. */
	if (stripped == 1)
		diag("symbols of %s: %s", first_stripped->path->str, first_stripped->why);
	else if (stripped)
		diag("symbols of %s, one of %zu stripped files: %s", first_stripped->path->str,
		     stripped, first_stripped->why);
}
