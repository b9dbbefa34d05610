/* SPDX-License-Identifier: MIT */
/* The answers of report.h, drawn for people. */
#pragma once

#include "analysis/report.h"
#include "ui/sheet.h"

struct view_kind {
	const char *name;
	uint64_t sorts; /* BIT(sort) of those that apply */
	size_t rows; /* how many by default, so that the report fits a screen */
	void (*draw)(struct sheet *sheet, struct json_object *answer);
};

extern const struct view_kind view_kinds[REPORT_KIND_COUNT];
extern const char *const sort_names[SORT_COUNT];

/* A whole report is the summary, what its kind draws, and the limits. */
void draw_summary(struct sheet *sheet, struct json_object *answer);
void draw_limits(struct sheet *sheet, struct json_object *answer);

/* The layout in a @row of types, and the order that it proposes. */
void draw_struct(struct sheet *sheet, struct json_object *row);
/* Everything about the @row of a line of those tables. */
void draw_details(struct sheet *sheet, struct json_object *row);
