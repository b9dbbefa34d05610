// SPDX-License-Identifier: MIT
#include "base/units.h"
#include "analysis/analysis.h"
#include "dsctl/report_run.h"

#define DETAILS_SHOWN 10

void report_run_done(struct report_run *run)
{
	report_free(run->report);
	input_free(run->input);
}

int report_run_find_kind(const char *name, enum report_kind *ret, struct error *err)
{
	struct suggestion near = { name };

	for (enum report_kind kind = 0; kind < REPORT_KIND_COUNT; kind++) {
		if (streq(name, view_kinds[kind].name)) {
			*ret = kind;
			return 0;
		}
		suggestion_offer(&near, view_kinds[kind].name);
	}
	/* A file's name in place of the kind is no misspelling of it. */
	if (near.best && !strpbrk(name, "./"))
		return error_usage(err, "there is no report '%s'; did you mean '%s'?", name,
				   near.best);
	return error_usage(err,
			   "there is no report '%s'; give mem, data, types, sharing, pages, code, "
			   "branches or processes",
			   name);
}

int report_run_find_group(const char *name, enum report_group *ret, struct error *err)
{
	for (enum report_group by = 0; by < GROUP_COUNT; by++)
		if (streq(name, group_names[by])) {
			*ret = by;
			return 0;
		}
	return error_usage(err, "--by: '%s' is not process, thread, cgroup, unit or container",
			   name);
}

static int read_by(const char *name, enum report_kind kind, enum report_group *ret,
		   struct error *err)
{
	const bool of_code = streq(name, "line") || streq(name, "function");

	if (kind == REPORT_CODE)
		return of_code ? 0 : error_usage(err, "--by: '%s' is not function or line", name);
	if (kind != REPORT_PROCESSES && kind != REPORT_KIND_COUNT)
		return error_usage(err, "--by is for the report `code` or `processes`");
	return of_code && kind == REPORT_KIND_COUNT ? 0 : report_run_find_group(name, ret, err);
}

static int read_sort(const char *name, enum report_kind kind, enum report_sort *ret,
		     struct error *err)
{
	CLEANUP(buf_done) struct buf choices = { 0 };

	for (enum report_sort sort = 0; sort < SORT_COUNT; sort++) {
		if (kind < REPORT_KIND_COUNT && !(view_kinds[kind].sorts & BIT(sort)))
			continue;
		if (streq(name, sort_names[sort])) {
			*ret = sort;
			return 0;
		}
		buf_printf(&choices, "%s%s", choices.len ? ", " : "", sort_names[sort]);
	}
	return error_usage(err, "--sort: this report has no key '%s'; give one of %s", name,
			   buf_string(&choices));
}

int report_run_read_options(struct report_run *run, const struct args *args, struct error *err)
{
	const enum report_kind kind = run->kind;
	const char *by = args->own[OPTION_BY], *sort = args->own[OPTION_SORT];
	enum report_group group = GROUP_PROCESS;
	uint64_t rows = 0;

	if (by && read_by(by, kind, &group, err) < 0)
		return -EUSAGE;
	if (args->own[OPTION_INCLUSIVE] &&
	    ((kind != REPORT_CODE && kind != REPORT_KIND_COUNT) || (by && streq(by, "line"))))
		return error_usage(err, "--inclusive is for the report `code`, by function");
	run->limited = args->own[OPTION_LIMIT];
	if (run->limited && parse_uint(args->own[OPTION_LIMIT], "--limit", &rows, err) < 0)
		return -EUSAGE;
	run->query = (struct report_query){
		.by = group,
		.rows = rows,
		.by_line = by && streq(by, "line"),
		.inclusive = args->own[OPTION_INCLUSIVE],
		.filtered = args->input.where,
	};
	return sort ? read_sort(sort, kind, &run->query.sort, err) : 0;
}

static int report_run_take(struct input_stage *stage, const struct process *process,
			   struct record *record, struct error *err)
{
	report_take(container_of(stage, struct report_run, stage)->report, process, record);
	return 0;
}

int report_run_begin(struct report_run *run, struct input_options *options, uint64_t kinds,
		     struct error *err)
{
	int r;

	run->stage.take = report_run_take;
	options->symbols = true;
	options->heap_by_default = kinds & (BIT(REPORT_DATA) | BIT(REPORT_TYPES) |
					    BIT(REPORT_SHARING) | BIT(REPORT_PAGES));
	if (run->query.inclusive)
		kinds |= GATHER_INCLUSIVE;
	r = input_new(&run->input, options, &run->stage, err);
	if (r >= 0)
		run->report = report_new(run->stage.pipeline->symbols, kinds);
	return r;
}

/* The opening brace is out already. */
static void print_answer(const struct report_run *run, enum report_kind kind,
			 struct json_object *answer)
{
	CLEANUP(buf_done) struct buf line = { 0 };
	struct json_object *list;
	size_t n;
	const struct symbols_problem *problems = symbols_problems(run->stage.pipeline->symbols, &n);

	json_set_string(answer, "report", view_kinds[kind].name);
	list = json_set(answer, "symbol_problems", json_object_new_array());
	for (size_t i = 0; i < n; i++) {
		struct json_object *problem = json_append(list, json_object_new_object());

		json_set_string(problem, "path", problems[i].path->str);
		json_set_string(problem, "kind", problems[i].kind);
		json_set_string(problem, "why", problems[i].why);
	}
	buf_add_json(&line, answer);
	fwrite(line.data + 1, 1, line.len - 1, stdout);
}

static void print_text(enum report_kind kind, struct json_object *answer, bool details)
{
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_WIDTH };
	const uint64_t omitted = json_get_uint(answer, "omitted");

	draw_summary(&sheet, answer);
	view_kinds[kind].draw(&sheet, answer);
	if (omitted)
		sheet_text(&sheet, LINE_PLAIN, "",
			   "(%" PRIu64 " more row%s; --limit 0 shows all%s)", omitted,
			   plural(omitted), details ? "" : ", --details each in full");
	for (size_t i = 0, n = sheet.n_lines; details && i < n; i++)
		if (sheet.lines[i].row)
			draw_details(&sheet, sheet.lines[i].row);
	draw_limits(&sheet, answer);
	sheet_print(&sheet);
}

/* The report names its event anyway, so why it was chosen need not be said twice. */
static void drop_default_event(struct json_object *answer)
{
	struct json_object *limits = json_get(answer, "limits", json_type_array);

	for (size_t i = json_length(limits); i--;)
		if (startswith(json_get_string(json_object_array_get_idx(limits, i), "text"),
			       "no event was given"))
			json_object_array_del_idx(limits, i, 1);
}

void report_run_print(struct report_run *run, bool details)
{
	const enum report_kind kind =
		run->kind < REPORT_KIND_COUNT ? run->kind : report_best_kind(run->report);
	const bool json = run->json;
	CLEANUP(json_object_putp) struct json_object *answer = NULL;
	struct report_query query = run->query;

	query.stream = json ? stdout : NULL;
	if (json)
		putchar('{');
	if (!json && !run->limited)
		query.rows = view_kinds[kind].rows;
	if (!json && query.rows)
		query.details = DETAILS_SHOWN;
	answer = report_to_json(run->report, kind, &query);
	if (!json && run->told_notices)
		drop_default_event(answer);
	if (json)
		print_answer(run, kind, answer);
	else
		print_text(kind, answer, details);
}
