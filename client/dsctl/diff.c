// SPDX-License-Identifier: MIT
#include "analysis/diff/diff.h"

#include <math.h>

#include "analysis/analysis.h"
#include "base/units.h"
#include "dsctl/report_run.h"
#include "input/rpc.h"
#include "ui/interrupt.h"
#include "ui/units.h"

#define ROWS_SHOWN 12

enum {
	DIFF_OPTION_FAIL_ABOVE,
	DIFF_OPTION_LIMIT,
	DIFF_OPTION_BY,
};

struct diff_run {
	enum report_kind kind;
	enum report_group by;
	struct diff_query query;
	struct json_object *answers[SIDE_COUNT], *diff;
	uint64_t page_bytes[SIDE_COUNT];
	bool incomplete;
};

static void diff_run_done(struct diff_run *run)
{
	for (enum side side = 0; side < SIDE_COUNT; side++)
		json_object_put(run->answers[side]);
	json_object_put(run->diff);
}

static int diff_read_options(struct diff_run *run, const struct args *args, struct error *err)
{
	const char *percent = args->own[DIFF_OPTION_FAIL_ABOVE],
		   *limit = args->own[DIFF_OPTION_LIMIT], *by = args->own[DIFF_OPTION_BY];
	uint64_t rows = args->json ? 0 : ROWS_SHOWN;
	char *end;

	if (report_run_find_kind(args->operands[0], &run->kind, err) < 0 ||
	    (limit && parse_uint(limit, "--limit", &rows, err) < 0))
		return -EUSAGE;
	if (by && run->kind != REPORT_PROCESSES)
		return error_usage(err, "--by is for `diff processes`");
	if (by && report_run_find_group(by, &run->by, err) < 0)
		return -EUSAGE;
	if (diff_rows_source(run->kind) == REPORT_KIND_COUNT)
		return error_usage(err, "the rows of `%s` have no names to compare by; try `code`",
				   args->operands[0]);
	if (streq(args->operands[1], "-") && streq(args->operands[2], "-"))
		return error_usage(err, "only one of BEFORE and AFTER can be stdin");
	run->query = (struct diff_query){ rows, percent };
	if (!percent)
		return 0;
	run->query.fail_above = strtod(percent, &end) / 100;
	if (end == percent || (*end && !streq(end, "%")) || !isfinite(run->query.fail_above) ||
	    run->query.fail_above < 0)
		return error_usage(err, "--fail-above: '%s' is not a percentage such as 5 or 2.5%%",
				   percent);
	return 0;
}

static int diff_read(struct diff_run *run, const struct args *args, enum side side,
		     struct error *err)
{
	CLEANUP(report_run_done) struct report_run input = { 0 };
	CLEANUP(json_object_putp) struct json_object *pages = NULL;
	struct input_options options = args->input;
	const struct report_query query = { .by = run->by,
					    .for_diff = true,
					    .filtered = args->input.where };
	const enum report_kind source = diff_rows_source(run->kind);
	int r;

	options.file = args->operands[1 + side];
	options.quiet = true; /* the limits tell of notices and loss, once for both inputs */
	r = report_run_begin(&input, &options, BIT(run->kind) | BIT(source), err)
		    ?: input_run(input.input, err);
	if (r < 0)
		return r;
	if (interrupt.requested)
		return error_set(err, -EINTR, REASON_FAILED,
				 "interrupted; a part of a run cannot be compared");
	run->incomplete |= input_exit_status(input.input) != 0;
	run->answers[side] = report_to_json(input.report, source, &query);
	if (run->kind == REPORT_PAGES) {
		pages = report_to_json(input.report, run->kind,
				       &(struct report_query){ .rows = 1 });
		run->page_bytes[side] =
			json_get_uint(json_get(pages, "working_set", json_type_object), "bytes");
	}
	return 0;
}

static void cells_change(struct sheet *sheet, struct json_object *row, const char *change,
			 const char *verdict)
{
	const char *word = json_get_string(row, verdict);
	const bool is_new =
		word && json_get_uint(json_get(row, "after", json_type_object), "samples");

	if (json_has(row, change))
		sheet_cell(sheet, "%+.1f%%", 100 * json_get_share(row, change));
	else
		sheet_cell(sheet, "%s", is_new ? "new" : "");
	sheet_cell(sheet, "%s", word ?: "");
}

static void draw_row(struct sheet *sheet, struct json_object *row)
{
	sheet_row(sheet, row);
	for (enum side side = 0; side < SIDE_COUNT; side++)
		sheet_count(sheet, json_get(row, side_names[side], json_type_object), "estimate");
	cells_change(sheet, row, "change", "verdict");
	cells_change(sheet, row, "wait_change", "wait_verdict");
	sheet_cell(sheet, "%s", json_has(row, "fails") ? "fails" : "");
	sheet_cell(sheet, "%s", json_get_string(row, "name") ?: "(total)");
}

static void draw_input(struct sheet *sheet, struct json_object *diff, enum side side)
{
	struct json_object *input = json_get(diff, side_names[side], json_type_object);
	const uint64_t samples = json_get_uint(input, "samples");
	const uint64_t ns = json_get_uint(input, "duration_ns");
	const bool paged = json_has(input, "page_bytes");

	sheet_text(sheet, LINE_PLAIN,
		   side == BEFORE ? "Before: " : "After:  ", "%s, %" PRIu64 " sample%s%s%s%s%s",
		   json_get_string(input, "file"), samples, plural(samples), ns ? " in " : "",
		   ns ? round_duration(ns).s : "", paged ? ", on pages of " : "",
		   paged ? round_size(json_get_uint(input, "page_bytes")).s : "");
}

static void print_text(struct json_object *diff)
{
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_WIDTH };
	const uint64_t omitted = json_get_uint(diff, "omitted");

	draw_input(&sheet, diff, BEFORE);
	draw_input(&sheet, diff, AFTER);
	sheet_text(&sheet, LINE_STRONG, "", "%s", json_get_string(diff, "summary"));
	json_for_each(total, json_get(diff, "totals", json_type_array)) {
		const char *event = json_get_string(total, "event");

		sheet_space(&sheet);
		sheet_text(&sheet, LINE_PLAIN, "", "%s (estimated events%s)", event,
			   json_has(total, "wait_verdict") ? "; WAIT: their summed latency" : "");
		sheet_table(&sheet, ">BEFORE|>AFTER|>CHANGE|VERDICT|>WAIT|VERDICT|GATE|~NAME");
		draw_row(&sheet, total);
		json_for_each(row, json_get(diff, "rows", json_type_array))
			if (streq(json_get_string(row, "event"), event))
				draw_row(&sheet, row);
		sheet_table_end(&sheet);
	}
	if (omitted)
		sheet_text(&sheet, LINE_PLAIN, "", "(%" PRIu64 " more row%s; --limit 0 shows all)",
			   omitted, plural(omitted));
	draw_limits(&sheet, diff);
	sheet_print(&sheet);
}

static void diff_print(struct diff_run *run, const struct args *args)
{
	json_set_string(run->diff, "diff", view_kinds[run->kind].name);
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		struct json_object *input = json_get(run->diff, side_names[side], json_type_object);

		json_set_string(input, "file", args->operands[1 + side]);
		if (run->kind == REPORT_PAGES)
			json_set_uint(input, "page_bytes", run->page_bytes[side]);
	}
	if (args->json)
		print_json(run->diff);
	else
		print_text(run->diff);
}

static int run_diff(const struct args *args, struct error *err)
{
	CLEANUP(diff_run_done) struct diff_run run = { 0 };
	int r = diff_read_options(&run, args, err);

	r = r ?: diff_read(&run, args, BEFORE, err);
	r = r ?: diff_read(&run, args, AFTER, err);
	r = r ?: diff_to_json(&run.diff, diff_rows_source(run.kind), run.answers, &run.query, err);
	if (r < 0)
		return r;
	diff_print(&run, args);
	return run.incomplete || json_get_bool(run.diff, "failed") ? EXIT_FAILURE : 0;
}

const struct verb verb_diff = {
	.name = "diff",
	.usage = "KIND BEFORE AFTER",
	.summary = "Tell what changed between two runs, beyond sampling noise",
	.details = "KIND is one of `dsctl report`. BEFORE and AFTER are recordings or perf.data "
		   "files\nof the same work. Rows are matched by name, and their estimated totals "
		   "compared.\nRecord with --symbols if the program is rebuilt in between.\n",
	.takes = TAKES_WHERE | TAKES_JSON | TAKES_SYMFS,
	.options =
		(const struct verb_option[]){
			[DIFF_OPTION_FAIL_ABOVE] = { "fail-above", 0, "PERCENT",
						     "Exit 1 if a total or a row rose by more, "
						     "beyond noise" },
			[DIFF_OPTION_LIMIT] = { "limit", 'n', "ROWS",
						"How many rows, or 0 for all; default: a "
						"screenful" },
			[DIFF_OPTION_BY] = { "by", 0, "WHAT",
					     "The rows of processes, as in `dsctl report`" },
			{ NULL },
		},
	.min_operands = 3,
	.max_operands = 3,
	.run = run_diff,
};
