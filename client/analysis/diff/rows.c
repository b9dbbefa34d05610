// SPDX-License-Identifier: MIT
#include "analysis/diff/rows.h"

#include "analysis/analysis.h"

/* Where a kind of report has its rows, and what names them. */
static const struct diff_kind {
	const char *list;
	const char *nested; /* the list in each row whose entries are compared instead; or NULL */
	/* Members of the entry, else of its row, joined by `joint`. An object gives its function.
	 */
	const char *keys[4], *joint;
	const char *event; /* what is counted, if the rows do not name their event */
	const char *samples, *estimate; /* the members to compare, if a row has them */
} diff_kinds[REPORT_KIND_COUNT] = {
	[REPORT_MEM] = { "levels", NULL, { "level", "op" }, " " },
	[REPORT_DATA] = { "objects", NULL, { "object" } },
	[REPORT_SHARING] = { "lines",
			     "offsets",
			     { "object" },
			     NULL,
			     "contended accesses",
			     "hitm",
			     "hitm_estimate" },
	[REPORT_CODE] = { "functions", NULL, { "function" } },
	[REPORT_BRANCHES] = { "edges", NULL, { "from", "to" }, " -> ", "branches", "count" },
	[REPORT_TYPES] = { "types", "members", { "data_type", "member" }, "." },
	[REPORT_PROCESSES] = { "processes" }, /* without keys, it goes by buf_add_group() */
};

enum report_kind diff_rows_source(enum report_kind kind)
{
	/* A page has no name that lasts, but its object has. */
	if (kind == REPORT_PAGES)
		return REPORT_DATA;
	return diff_kinds[kind].list ? kind : REPORT_KIND_COUNT;
}

void diff_rows_done(struct diff_rows *rows)
{
	text_pool_done(&rows->names);
	table_done_free(&rows->by_name);
	for (size_t i = 0; i < rows->n_events; i++)
		free(rows->events[i]);
	free(rows->events);
}

static struct diff_event *rows_event(struct diff_rows *rows, const char *given)
{
	CLEANUP(buf_done) struct buf name = { 0 };
	struct diff_event *event;

	event_name_add(&name, given ?: "");
	for (size_t i = 0; i < rows->n_events; i++)
		if (streq(rows->events[i]->name, buf_string(&name)))
			return rows->events[i];

	array_grow(&rows->events, rows->n_events);
	event = malloc(sizeof(*event));
	*event = (struct diff_event){ text_pool_get(&rows->names, buf_string(&name), name.len)->str,
				      rows->n_events,
				      { event } };
	return rows->events[rows->n_events++] = event;
}

static struct diff_sums sums_read(const struct diff_kind *kind, struct json_object *json)
{
	const bool samples = kind->samples && json_has(json, kind->samples);
	const bool estimate = kind->estimate && json_has(json, kind->estimate);
	struct diff_sums sums = {
		json_get_uint(json, samples ? kind->samples : "samples"),
		{ (double)json_get_uint(json, estimate ? kind->estimate : "estimate"),
		  json_get_share(json, "wait") },
		{ json_get_share(json, "estimate_variance"),
		  json_get_share(json, "wait_variance") },
	};

	/* Without a variance, the samples are taken to have equal periods. */
	if (sums.samples && !json_has(json, "estimate_variance"))
		sums.variances[MEASURE_EVENTS] = sums.totals[MEASURE_EVENTS] *
						 sums.totals[MEASURE_EVENTS] / (double)sums.samples;
	return sums;
}

static void sums_add(struct diff_sums *sums, const struct diff_sums *part)
{
	sums->samples += part->samples;
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
		sums->totals[measure] += part->totals[measure];
		sums->variances[measure] += part->variances[measure];
	}
}

/* One answer while its rows are added. */
struct side_reader {
	struct diff_rows *rows;
	const struct diff_kind *kind;
	enum side side;
};

static void reader_add(const struct side_reader *reader, struct diff_event *event, struct buf *name,
		       struct json_object *json)
{
	const struct diff_sums sums = sums_read(reader->kind, json);
	const struct text *text = text_pool_get(&reader->rows->names, buf_string(name), name->len);
	struct diff_row *row;

	if (!sums.samples)
		return;
	row = table_ensure(&reader->rows->by_name, hash_pair((uintptr_t)text, event->index),
			   sizeof(*row));
	row->event = event;
	row->name = text->str;
	sums_add(&row->sides[reader->side], &sums);
	sums_add(&event->total.sides[reader->side], &sums);
}

static void reader_name(const struct side_reader *reader, struct json_object *row,
			struct json_object *entry, struct buf *name)
{
	const struct diff_kind *kind = reader->kind;

	if (!kind->keys[0])
		buf_add_group(name, row);
	for (size_t i = 0; i < ARRAY_SIZE(kind->keys) && kind->keys[i]; i++) {
		const char *key = kind->keys[i];
		struct json_object *holder = json_has(entry, key) ? entry : row;

		if (json_get(holder, key, json_type_object)) {
			holder = json_get(holder, key, json_type_object);
			key = "function";
		}
		if (!json_get_string(holder, key))
			continue;
		buf_puts(name, name->len ? kind->joint : "");
		name_add(name, holder, key, &reader->rows->programs);
	}
}

static void reader_count_sites(const struct side_reader *reader, struct json_object *entry)
{
	const char *object = json_get_string(entry, "object") ?: "";
	const uint64_t samples = sums_read(reader->kind, entry).samples;

	reader->rows->samples[reader->side] += samples;
	if (json_has(entry, "site"))
		reader->rows->with_site[reader->side] += samples;
	else if (startswith(object, "[heap]") || startswith(object, "[anon"))
		reader->rows->without_site[reader->side] += samples;
}

static void reader_take(const struct side_reader *reader, struct json_object *row,
			struct json_object *entry)
{
	CLEANUP(buf_done) struct buf name = { 0 };
	struct json_object *code = json_get(entry, "code", json_type_array);
	struct diff_event *event =
		rows_event(reader->rows, reader->kind->event ?: json_get_string(row, "event"));
	size_t len;

	reader_count_sites(reader, entry);
	reader_name(reader, row, entry, &name);
	len = name.len;
	if (!streq(buf_string(&name), "[anon]") || !json_length(code)) {
		reader_add(reader, event, &name, entry);
		return;
	}
	/* Anonymous mappings differ only in their addresses, so they go by the code that uses them.
	 */
	json_for_each(site, code) {
		name.len = len;
		buf_puts(&name, " in ");
		name_add(&name, site, "function", &reader->rows->programs);
		reader_add(reader, event, &name, site);
	}
}

/* An event that was sampled and has no row is compared too: a fix may leave nothing of it. */
static void reader_events(const struct side_reader *reader, struct json_object *answer)
{
	json_for_each(json, json_get(answer, "events", json_type_array)) {
		struct diff_event *event = rows_event(
			reader->rows, reader->kind->event ?: json_get_string(json, "name"));
		const uint64_t samples = json_get_uint(json, "samples");
		const double period =
			samples ? (double)json_get_uint(json, "estimate") / (double)samples
				: (double)(json_get_uint(json, "period") ?: 1);

		event->periods[reader->side] = MAX(event->periods[reader->side], period);
	}
}

void diff_rows_match(struct diff_rows *rows, enum report_kind kind,
		     struct json_object *const answers[SIDE_COUNT])
{
	/* Without memory levels, `mem` answers by object. */
	if (kind == REPORT_MEM &&
	    (json_has(answers[BEFORE], "objects") || json_has(answers[AFTER], "objects")) &&
	    !json_first(answers[BEFORE], "levels") && !json_first(answers[AFTER], "levels"))
		kind = REPORT_DATA;
	rows->programs = program_names_find(answers[BEFORE], answers[AFTER]);

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		const struct side_reader reader = { rows, &diff_kinds[kind], side };
		struct json_object *list =
			json_get(answers[side], reader.kind->list, json_type_array);

		reader_events(&reader, answers[side]);
		json_for_each(row, list) {
			struct json_object *nested =
				reader.kind->nested
					? json_get(row, reader.kind->nested, json_type_array)
					: NULL;

			if (!json_length(nested))
				reader_take(&reader, row, row);
			json_for_each(entry, nested)
				reader_take(&reader, row, entry);
		}
	}
}
