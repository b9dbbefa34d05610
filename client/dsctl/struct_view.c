// SPDX-License-Identifier: MIT
/* A struct's layout with its holes, cache lines and heat, and the order that is proposed for it. */
#include "analysis/analysis.h"
#include "analysis/contention.h"
#include "dsctl/views.h"

#define HEAT_WIDTH 12

/* The lines that a part lies in, unless they have been shown. *@next is the first that has not. */
static void cell_lines(struct sheet *sheet, struct json_object *part, uint64_t *next)
{
	const uint64_t offset = json_get_uint(part, "offset"), first = offset / LINE_BYTES;
	const uint64_t last = (offset + MAX(json_get_uint(part, "size"), 1) - 1) / LINE_BYTES;

	if (last > first)
		sheet_cell(sheet, "%" PRIu64 "-%" PRIu64, first, last);
	else if (first >= *next)
		sheet_cell(sheet, "%" PRIu64, first);
	else
		sheet_cell(sheet, "%s", "");
	*next = last > first ? last : last + 1;
}

static void draw_parts(struct sheet *sheet, struct json_object *parts)
{
	uint64_t next_line = 0;
	double hottest = 0;

	json_for_each(part, parts)
		hottest = MAX(hottest, json_get_cost(part));

	sheet_table(sheet, ">LINE|>OFFSET|>SIZE|~MEMBER|~TYPE|>SHARE|>WAIT|HEAT|ALIGN");
	json_for_each(part, parts) {
		const double heat = json_get_cost(part);

		sheet_row(sheet, NULL);
		cell_lines(sheet, part, &next_line);
		sheet_count(sheet, part, "offset");
		sheet_count(sheet, part, "size");
		sheet_cell(sheet, "%s",
			   json_get_string(part, "member")
				   ?: json_get_bool(part, "hole") ? "(hole)"
								  : "(unknown)");
		sheet_string(sheet, part, "type");
		sheet_percent(sheet, part, "share");
		sheet_percent(sheet, part, "latency_share");
		sheet_cell(sheet, "%.*s",
			   heat > 0 ? MAX((int)(HEAT_WIDTH * heat / hottest + 0.5), 1)
				    : json_has(part, "hot"),
			   "############");
		sheet_count(sheet, part, "align");
	}
	sheet_table_end(sheet);
}

static bool asks_for_alignment(struct json_object *order)
{
	json_for_each(part, order)
		if (json_has(part, "align"))
			return true;
	return false;
}

void draw_struct(struct sheet *sheet, struct json_object *row)
{
	struct json_object *proposal = json_get(row, "proposal", json_type_object);
	struct json_object *order = json_get(proposal, "order", json_type_array);
	const char *needs = json_get_string(proposal, "needs");

	sheet_space(sheet);
	sheet_text(sheet, LINE_PLAIN, "", "layout, for an object that begins a cache line:");
	draw_parts(sheet, json_get(row, "layout", json_type_array));
	if (!proposal)
		return;

	sheet_space(sheet);
	sheet_text(sheet, LINE_STRONG, "", "This order, of %" PRIu64 " bytes%s%s, %s.%s",
		   json_get_uint(proposal, "size"), needs ? " with " : "", needs ?: "",
		   json_get_string(proposal, "gain"),
		   asks_for_alignment(order)
			   ? " Declare the members with an ALIGN as alignas(64), and allocate the "
			     "object with that alignment."
			   : "");
	draw_parts(sheet, order);
}
