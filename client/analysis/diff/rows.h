/* SPDX-License-Identifier: MIT */
/* The rows of two answers of one report, matched by event and name. */
#pragma once

#include "analysis/diff/names.h"
#include "analysis/report.h"

enum side {
	BEFORE,
	AFTER,
	SIDE_COUNT,
};

enum measure {
	MEASURE_EVENTS, /* the sum of periods */
	MEASURE_WAIT, /* the sum of periods times latencies */
	MEASURE_COUNT,
};

struct diff_sums {
	uint64_t samples;
	double totals[MEASURE_COUNT], variances[MEASURE_COUNT];
};

struct diff_row {
	struct diff_event *event;
	const char *name; /* NULL for the total of the event */
	struct diff_sums sides[SIDE_COUNT];
};

struct diff_event {
	const char *name;
	size_t index;
	struct diff_row total;
	double periods[SIDE_COUNT]; /* the mean; 0 if that run did not sample the event */
};

/* Zeroed is empty. */
struct diff_rows {
	struct diff_event **events;
	size_t n_events;
	struct text_pool names;
	struct table by_name; /* the values are the rows */
	struct program_names programs;
	/* Samples in all rows; in those of a site; in those of other memory that malloc() may use.
	 */
	uint64_t samples[SIDE_COUNT], with_site[SIDE_COUNT], without_site[SIDE_COUNT];
};

/* The report whose rows stand for @kind; REPORT_KIND_COUNT if it cannot be compared. */
enum report_kind diff_rows_source(enum report_kind kind);

void diff_rows_done(struct diff_rows *rows);
void diff_rows_match(struct diff_rows *rows, enum report_kind kind,
		     struct json_object *const answers[SIDE_COUNT]);
