/* SPDX-License-Identifier: MIT */
/* What changed between two runs, from their reports. docs/reports.md describes the result. */
#pragma once

#include "analysis/diff/rows.h"

struct diff_query {
	size_t rows; /* at most so many, shared among the events; 0 for all */
	bool gate; /* a rise fails if it is more than */
	double fail_above; /* this fraction of the earlier total */
};

/* @answers are of diff_rows_source(), with all their rows and report_query.for_diff. */
int diff_to_json(struct json_object **ret, enum report_kind kind,
		 struct json_object *const answers[SIDE_COUNT], const struct diff_query *query,
		 struct error *err);

extern const char *const side_names[SIDE_COUNT];
