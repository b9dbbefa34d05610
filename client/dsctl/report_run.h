/* SPDX-License-Identifier: MIT */
/* What `report` and `top` have in common: an input that feeds a report, and their options. */
#pragma once

#include "dsctl/verb.h"
#include "dsctl/views.h"

/* Both verbs begin their own options with these. */
enum {
	OPTION_SORT,
	OPTION_LIMIT,
	OPTION_BY,
	OPTION_INCLUSIVE,
	REPORT_RUN_OPTION_COUNT,
};

/* clang-format off */
#define REPORT_RUN_OPTIONS \
	[OPTION_SORT] = { "sort", 's', "KEY", \
			  "cost (default), samples, latency, mispredicts or name" }, \
	[OPTION_LIMIT] = { "limit", 'n', "ROWS", \
			   "How many rows, or 0 for all; default: a screenful" }, \
	[OPTION_BY] = { "by", 0, "WHAT", \
			"function, line (code); process, thread, cgroup, unit, container" }, \
	[OPTION_INCLUSIVE] = { "inclusive", 0, NULL, \
			       "Count for each function all that it calls; needs -g" }
/* clang-format on */

/* Start zeroed, but for the options. */
struct report_run {
	struct input_stage stage;
	enum report_kind kind; /* REPORT_KIND_COUNT for whichever suits the samples */
	bool json;
	uint64_t interval; /* between the updates of `top` */
	struct input *input;
	struct report *report;
	struct screen *screen; /* while `top` shows one */
	struct report_query query;
	bool limited; /* the user chose query.rows */
	bool told_notices; /* they are on stderr already */
};

void report_run_done(struct report_run *run);

/* Errors of these three are usage errors. */
int report_run_find_kind(const char *name, enum report_kind *ret, struct error *err);
int report_run_find_group(const char *name, enum report_group *ret, struct error *err);
int report_run_read_options(struct report_run *run, const struct args *args, struct error *err);

/* Opens run->input, whose records input_run() then gives to the reports in @kinds. */
int report_run_begin(struct report_run *run, struct input_options *options, uint64_t kinds,
		     struct error *err);
/* Writes the report so far to stdout, as text or as one line of JSON. */
void report_run_print(struct report_run *run, bool details);
