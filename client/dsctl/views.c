// SPDX-License-Identifier: MIT
#include <ctype.h>

#include "ui/units.h"
#include "analysis/analysis.h"
#include "analysis/contention.h"
#include "dsctl/views.h"
#include "ui/date.h"

#define SHARE_TITLES ">SHARE|>SAMPLES|>ESTIMATE|"
#define COST_TITLES SHARE_TITLES ">WAIT|>MEDIAN|>P99|"
#define CHART_HEIGHT 3
#define OFFSETS_SHOWN 4 /* of a cache line, and more until they have this share of its HitM: */
#define OFFSETS_SHARE 0.9
#define OFFSETS_MAX 16
#define STACKS_SHOWN 3
#define MEMBERS_SHOWN 3
#define TYPE_SHARE_MIN 0.05 /* of the event, for a line beneath its object */

#define SORTS_COMMON (BIT(SORT_COST) | BIT(SORT_SAMPLES))
#define SORTS_NAMED (SORTS_COMMON | BIT(SORT_LATENCY) | BIT(SORT_NAME))

const char *const sort_names[SORT_COUNT] = { "cost", "samples", "latency", "mispredicts", "name" };

static size_t list_length(struct json_object *json, const char *key)
{
	return json_length(json_get(json, key, json_type_array));
}

static struct json_object *list_at(struct json_object *json, const char *key, size_t i)
{
	return json_object_array_get_idx(json_get(json, key, json_type_array), i);
}

static void cell_path(struct sheet *sheet, struct json_object *json, const char *key)
{
	sheet_cell(sheet, "%s", short_path(json_get_string(json, key)));
}

static void cell_size(struct sheet *sheet, struct json_object *json, const char *key)
{
	sheet_cell(sheet, "%s", json_has(json, key) ? round_size(json_get_uint(json, key)).s : "");
}

/* Says how much of its row @part is, unless it is all. */
static void add_part(struct buf *out, struct json_object *part)
{
	const char *key = json_has(part, "latency_share") ? "latency_share" : "share";

	if (json_has(part, key) && json_get_share(part, key) < 0.995)
		buf_printf(out, " %.0f%%", 100 * json_get_share(part, key));
}

static void cell_code(struct sheet *sheet, struct json_object *code)
{
	CLEANUP(buf_done) struct buf text = { 0 };

	buf_add_code(&text, code);
	add_part(&text, code);
	sheet_cell(sheet, "%s", buf_string(&text));
}

/* @access may be NULL. */
static void cell_access(struct sheet *sheet, struct json_object *access, bool with_part)
{
	CLEANUP(buf_done) struct buf text = { 0 };

	buf_add_access(&text, access);
	if (with_part)
		add_part(&text, access);
	sheet_cell(sheet, "%s", buf_string(&text));
}

/* The member @key of the first in the row's @list. */
static void cell_first(struct sheet *sheet, struct json_object *row, const char *list,
		       const char *key)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	struct json_object *first = json_first(row, list), *value;

	if (json_object_object_get_ex(first, key, &value)) {
		buf_puts(&text, short_path(json_object_get_string(value)));
		add_part(&text, first);
	}
	sheet_cell(sheet, "%s", buf_string(&text));
}

/* Only then do estimates say more than counts of samples, and get a column. */
static bool period_varied(struct json_object *answer)
{
	json_for_each(event, json_get(answer, "events", json_type_array))
		if (json_has(event, "period_varied"))
			return true;
	return false;
}

static void cells_share(struct sheet *sheet, struct json_object *answer, struct json_object *row)
{
	sheet_percent(sheet, row, "share");
	sheet_count(sheet, row, json_has(row, "count") ? "count" : "samples");
	sheet_count(sheet, period_varied(answer) ? row : NULL, "estimate");
}

static void cells_cost(struct sheet *sheet, struct json_object *answer, struct json_object *row)
{
	struct json_object *latency = json_get(row, "latency", json_type_object);

	cells_share(sheet, answer, row);
	sheet_percent(sheet, row, "latency_share");
	sheet_count(sheet, latency, "median");
	sheet_count(sheet, latency, "p99");
}

/* The busiest of the thread stacks that @row adds up. Their shares, in JSON, are of that row. */
static void draw_stacks(struct sheet *sheet, struct json_object *answer, struct json_object *row)
{
	for (size_t i = 0; i < MIN(list_length(row, "stacks"), STACKS_SHOWN); i++) {
		struct json_object *stack = list_at(row, "stacks", i);

		sheet_row(sheet, NULL);
		sheet_cell(sheet, "%s", "");
		sheet_count(sheet, stack, "samples");
		sheet_count(sheet, period_varied(answer) ? stack : NULL, "estimate");
		for (int column = 0; column < 3; column++)
			sheet_cell(sheet, "%s", "");
		sheet_cell(sheet, "  %s", json_get_string(stack, "object"));
		sheet_cell(sheet, "%s", "");
		cell_size(sheet, stack, "size");
	}
}

/* A table for each event that has rows in the list @key. */
static void draw_events(struct sheet *sheet, struct json_object *answer, const char *key,
			const char *titles, void (*cells)(struct sheet *, struct json_object *))
{
	const char *event = NULL;

	json_for_each(row, json_get(answer, key, json_type_array)) {
		if (!event || !streq(event, json_get_string(row, "event"))) {
			event = json_get_string(row, "event");
			sheet_table_end(sheet);
			sheet_space(sheet);
			sheet_text(sheet, LINE_PLAIN, "", "%s%s", event,
				   json_has(row, "latency")
					   ? " (WAIT: share of all latency; MEDIAN, P99: cycles)"
					   : "");
			sheet_table(sheet, titles);
		}
		sheet_row(sheet, row);
		cells_cost(sheet, answer, row);
		cells(sheet, row);
		/* One screen has room for them once. */
		if (streq(event, json_get_string(list_at(answer, key, 0), "event")))
			draw_stacks(sheet, answer, row);
	}
	sheet_table_end(sheet);
}

static void cell_share_of(struct sheet *sheet, struct json_object *part, struct json_object *whole,
			  const char *key)
{
	if (json_has(part, key))
		sheet_cell(sheet, "%.1f%%",
			   100 * json_get_share(part, key) * json_get_share(whole, key));
	else
		sheet_cell(sheet, "%s", "");
}

/* Begins a line beneath @row for one of its parts, with the part's shares of the whole event. */
static void cells_part_cost(struct sheet *sheet, struct json_object *row, struct json_object *part)
{
	sheet_row(sheet, NULL);
	cell_share_of(sheet, part, row, "share");
	sheet_count(sheet, part, "samples");
	sheet_cell(sheet, "%s", "");
	cell_share_of(sheet, part, row, "latency_share");
	sheet_cell(sheet, "%s", "");
	sheet_cell(sheet, "%s", "");
}

/* The costliest types in an object. */
static void draw_object_types(struct sheet *sheet, struct json_object *row)
{
	for (size_t i = 0; i < MIN(list_length(row, "types"), MEMBERS_SHOWN); i++) {
		struct json_object *access = list_at(row, "types", i);
		CLEANUP(buf_done) struct buf name = { 0 };

		if (!object_is_named_by_type(row, access) ||
		    json_get_cost(access) * json_get_cost(row) < TYPE_SHARE_MIN)
			continue;
		cells_part_cost(sheet, row, access);
		buf_puts(&name, "  ");
		buf_add_access(&name, access);
		sheet_cell(sheet, "%s", buf_string(&name));
		sheet_cell(sheet, "%s", "");
		sheet_cell(sheet, "%s", "");
		cell_code(sheet, json_first(access, "code"));
	}
}

static void cells_object(struct sheet *sheet, struct json_object *row)
{
	struct json_object *thread = json_first(row, "threads");

	cell_path(sheet, row, "object");
	sheet_string(sheet, json_first(row, "levels"), "level");
	cell_size(sheet, row, "size");
	cell_code(sheet, json_first(row, "code"));
	if (startswith(json_get_string(row, "object") ?: "", "[") && json_has(thread, "tid"))
		sheet_cell(sheet, "%s/%" PRIu64, json_get_string(thread, "comm") ?: "",
			   json_get_uint(thread, "tid"));
	draw_object_types(sheet, row);
}

#define OBJECT_TITLES COST_TITLES "~OBJECT|LEVEL|>SIZE|~TOUCHED BY"

/* Every process has a [heap] and a [stack], so among several a thread tells whose it is. */
static void draw_data(struct sheet *sheet, struct json_object *answer)
{
	const uint64_t first =
		json_get_uint(json_first(json_first(answer, "objects"), "threads"), "pid");
	bool several = false;

	json_for_each(row, json_get(answer, "objects", json_type_array))
		several |= json_get_uint(json_first(row, "threads"), "pid") != first;
	draw_events(sheet, answer, "objects", several ? OBJECT_TITLES "|~THREAD" : OBJECT_TITLES,
		    cells_object);
}

/* A type, and beneath it its costliest members with their shares of the event. */
static void cells_type(struct sheet *sheet, struct json_object *row)
{
	const size_t n = MIN(list_length(row, "members"), MEMBERS_SHOWN);

	sheet_string(sheet, row, "data_type");
	sheet_cell(sheet, "%s", "");
	cell_size(sheet, row, "size");
	cell_code(sheet, n ? NULL : json_first(row, "code"));
	for (size_t i = 0; i < n; i++) {
		struct json_object *member = list_at(row, "members", i);
		const char *name = json_get_string(member, "member");

		cells_part_cost(sheet, row, member);
		sheet_cell(sheet, "  %s%s", name ? "." : "(no one member)", name ?: "");
		sheet_count(sheet, member, "offset");
		cell_size(sheet, member, "size");
		cell_code(sheet, json_first(member, "code"));
	}
}

static void draw_types(struct sheet *sheet, struct json_object *answer)
{
	draw_events(sheet, answer, "types", COST_TITLES "~TYPE|>OFFSET|>SIZE|~TOUCHED BY",
		    cells_type);
}

static void cells_level(struct sheet *sheet, struct json_object *row)
{
	static const char *const shares[] = { "tlb_miss_share", "locked_share", "remote_share",
					      "hitm_share" };

	sheet_string(sheet, row, "level");
	sheet_string(sheet, row, "op");
	for (size_t i = 0; i < ARRAY_SIZE(shares); i++)
		sheet_percent(sheet, row, shares[i]);
}

static void draw_mem(struct sheet *sheet, struct json_object *answer)
{
	draw_events(sheet, answer, "levels", COST_TITLES "LEVEL|OP|>TLB MISS|>LOCKED|>REMOTE|>HITM",
		    cells_level);
	draw_data(sheet, answer);
}

static void cells_code(struct sheet *sheet, struct json_object *row)
{
	sheet_percent(sheet, row, "self_share");
	sheet_string(sheet, row, "function");
	if (json_has(row, "line"))
		cell_path(sheet, row, "line");
	else if (json_has(json_first(row, "lines"), "line"))
		cell_first(sheet, row, "lines", "line");
	else if (json_has(row, "offset"))
		sheet_cell(sheet, "%s+%s", short_path(json_get_string(row, "dso")),
			   json_get_string(row, "offset"));
	else
		cell_path(sheet, row, "dso");
	cell_code(sheet, json_first(row, "callers"));
}

static void draw_code(struct sheet *sheet, struct json_object *answer)
{
	draw_events(sheet, answer, json_has(answer, "lines") ? "lines" : "functions",
		    COST_TITLES ">SELF|~FUNCTION|~WHERE|~CALLED FROM", cells_code);
}

static uint64_t offset_traffic(struct json_object *offset)
{
	return json_get_uint(offset, "loads") + json_get_uint(offset, "writes");
}

/* Except with true sharing, leaves out threads with a tenth or less of the first one's traffic. */
static size_t threads_worth_naming(struct json_object *offset)
{
	const uint64_t most = offset_traffic(json_first(offset, "threads"));
	size_t n = list_length(offset, "threads");

	if (!streq(json_get_string(offset, "verdict"), verdict_names[VERDICT_TRUE]))
		while (n > 1 && offset_traffic(list_at(offset, "threads", n - 1)) * 10 <= most)
			n--;
	return n;
}

static void cell_threads(struct sheet *sheet, struct json_object *offset)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	const size_t n = threads_worth_naming(offset);

	for (size_t i = 0; i < MIN(n, 2); i++) {
		struct json_object *thread = list_at(offset, "threads", i);
		const char *comm = json_get_string(thread, "comm");

		if (n == 1 && comm)
			buf_printf(&text, "%s/", comm);
		if (json_has(thread, "tid"))
			buf_printf(&text, "%s%" PRIu64, i ? "," : "", json_get_uint(thread, "tid"));
	}
	if (n > 2)
		buf_printf(&text, " +%zu", n - 2);
	sheet_cell(sheet, "%s", buf_string(&text));
}

static bool offset_is_worse(struct json_object *a, struct json_object *b)
{
	const double own = json_get_share(a, "hitm_share"), other = json_get_share(b, "hitm_share");

	return own != other ? own > other : offset_traffic(a) > offset_traffic(b);
}

/* BIT(index) of the offsets with the most HitM, and of those that a summary names. */
static uint64_t offsets_to_show(struct json_object *line)
{
	const size_t n = list_length(line, "offsets");
	const double wanted = OFFSETS_SHARE * json_get_share(line, "hitm_share");
	uint64_t shown = 0;
	double share = 0;

	for (size_t round = 0; round < MIN(n, share < wanted ? OFFSETS_MAX : OFFSETS_SHOWN);
	     round++) {
		size_t worst = (size_t)__builtin_ctzll(~shown);

		for (size_t i = worst + 1; i < n; i++)
			if (!(shown & BIT(i)) && offset_is_worse(list_at(line, "offsets", i),
								 list_at(line, "offsets", worst)))
				worst = i;
		shown |= BIT(worst);
		share += json_get_share(list_at(line, "offsets", worst), "hitm_share");
	}
	for (size_t i = 0; i < n; i++)
		shown |= json_has(list_at(line, "offsets", i), "worst") ? BIT(i) : 0;
	return shown;
}

static void cells_traffic(struct sheet *sheet, struct json_object *answer, struct json_object *json)
{
	sheet_string(sheet, json, "verdict");
	sheet_percent(sheet, period_varied(answer) ? json : NULL, "hitm_share");
	sheet_count(sheet, json, "hitm");
	sheet_count(sheet, json, "writes");
}

static void draw_sharing(struct sheet *sheet, struct json_object *answer)
{
	sheet_space(sheet);
	sheet_table(sheet, "LINE|VERDICT|>SHARE|>HITM|>WRITES|~DATA|~THREADS|~CODE");
	json_for_each(line, json_get(answer, "lines", json_type_array)) {
		const size_t n = list_length(line, "offsets");
		const uint64_t shown = offsets_to_show(line);

		sheet_row(sheet, line);
		sheet_string(sheet, line, "addr");
		cells_traffic(sheet, answer, line);
		if ((size_t)__builtin_popcountll(shown) < n)
			sheet_cell(sheet, "%d of %zu offsets:", __builtin_popcountll(shown), n);
		else if (json_has(json_first(line, "offsets"), "site"))
			sheet_string(sheet, json_first(line, "offsets"), "site");
		for (size_t k = 0; k < n; k++) {
			struct json_object *offset = list_at(line, "offsets", k);

			if (!(shown & BIT(k)))
				continue;
			sheet_row(sheet, NULL);
			sheet_cell(sheet, "  +%" PRIu64 "%s", json_get_uint(offset, "offset"),
				   json_has(offset, "lock") ? " (lock)" : "");
			cells_traffic(sheet, answer, offset);
			if (object_is_named_by_type(offset, offset))
				cell_access(sheet, offset, false);
			else
				cell_path(sheet, offset, "object");
			cell_threads(sheet, offset);
			cell_code(sheet, json_first(offset, "code"));
		}
	}
	sheet_table_end(sheet);
}

/* Each line of the chart has two steps: a dot, then a full mark. */
static void draw_working_set(struct sheet *sheet, struct json_object *set)
{
	const uint64_t peak = json_get_uint(set, "peak_bytes");
	const size_t n = list_length(set, "windows");

	if (!peak)
		return;
	sheet_space(sheet);
	sheet_text(sheet, LINE_PLAIN, "", "Working set over time, %s a column",
		   round_duration(json_get_uint(set, "window_ns")).s);
	for (size_t level = CHART_HEIGHT; level--;) {
		CLEANUP(buf_done) struct buf bars = { 0 };
		char lead[40];

		for (size_t i = 0; i < n; i++) {
			double steps = (double)json_get_uint(list_at(set, "windows", i), "bytes") /
					       (double)peak * 2 * CHART_HEIGHT -
				       2 * (double)level;

			buf_puts(&bars, steps > 1 ? "#" : steps > 0 ? "." : " ");
		}
		snprintf(lead, sizeof(lead), "%6s ",
			 level + 1 == CHART_HEIGHT ? round_size(peak).s
			 : level		   ? ""
						   : "0");
		sheet_text(sheet, LINE_PLAIN, lead, "|%.*s", (int)MIN(n, sheet->width - 8),
			   buf_string(&bars));
	}
}

static void draw_places(struct sheet *sheet, struct json_object *answer, const char *key,
			const char *titles)
{
	sheet_space(sheet);
	sheet_table(sheet, titles);
	json_for_each(row, json_get(answer, key, json_type_array)) {
		sheet_row(sheet, row);
		cells_share(sheet, answer, row);
		sheet_string(sheet, row, "addr");
		cell_size(sheet, row, json_has(row, "bytes") ? "bytes" : "size");
		cell_first(sheet, row, "nodes", "node");
		if (json_has(row, "object"))
			cell_path(sheet, row, "object");
		else
			cell_first(sheet, row, "objects", "object");
		cell_access(sheet, json_first(row, "types"), true);
		cell_code(sheet, json_first(row, "code"));
	}
	sheet_table_end(sheet);
}

static void draw_pages(struct sheet *sheet, struct json_object *answer)
{
	draw_working_set(sheet, json_get(answer, "working_set", json_type_object));
	draw_places(sheet, answer, "regions",
		    SHARE_TITLES "REGION (2M)|>USED|NODE|~OBJECT|~TYPE|~TOUCHED BY");
	draw_places(sheet, answer, "pages",
		    SHARE_TITLES "PAGE|>SIZE|NODE|~OBJECT|~TYPE|~TOUCHED BY");
}

/* Without a line, only the address tells the branches of one function apart. */
static void cell_end(struct sheet *sheet, struct json_object *edge, const char *key)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	struct json_object *end = json_get(edge, key, json_type_object);
	const char *place = json_get_string(end, "offset") ?: json_get_string(end, "addr");

	buf_add_code(&text, end);
	if (place && !json_has(end, "line"))
		buf_printf(&text, " %s", place);
	sheet_cell(sheet, "%s", buf_string(&text));
}

static void draw_branches(struct sheet *sheet, struct json_object *answer)
{
	sheet_space(sheet);
	sheet_table(sheet, ">SHARE|>COUNT|>ESTIMATE|>MISPREDICTED|>CYCLES|~FROM|~TO");
	json_for_each(edge, json_get(answer, "edges", json_type_array)) {
		sheet_row(sheet, edge);
		cells_share(sheet, answer, edge);
		sheet_percent(sheet, edge, "mispredicted_share");
		if (json_has(edge, "cycles"))
			sheet_cell(sheet, "%.1f", json_get_share(edge, "cycles"));
		else
			sheet_cell(sheet, "%s", "");
		cell_end(sheet, edge, "from");
		cell_end(sheet, edge, "to");
	}
	sheet_table_end(sheet);
}

static void cells_group(struct sheet *sheet, struct json_object *row)
{
	CLEANUP(buf_done) struct buf name = { 0 };
	struct json_object *home = json_has(row, "pid") ? json_first(row, "cgroups") : NULL;

	sheet_count(sheet, row, "pid");
	sheet_count(sheet, row, "tid");
	buf_add_group(&name, row);
	sheet_cell(sheet, "%s", buf_string(&name));
	sheet_string(sheet, home, json_has(home, "unit") ? "unit" : "container");
	name.len = 0;
	if (json_first(row, "processes")) {
		buf_add_group(&name, json_first(row, "processes"));
		add_part(&name, json_first(row, "processes"));
	}
	sheet_cell(sheet, "%s", buf_string(&name));
}

static void draw_processes(struct sheet *sheet, struct json_object *answer)
{
	CLEANUP(buf_done) struct buf titles = { 0 };

	buf_puts(&titles, COST_TITLES ">PID|>TID|~");
	for (const char *c = json_get_string(answer, "by") ?: ""; *c; c++)
		buf_printf(&titles, "%c", toupper(*c));
	buf_puts(&titles, "|~IN|~COSTLIEST PROCESS");
	draw_events(sheet, answer, "processes", buf_string(&titles), cells_group);
}

const struct view_kind view_kinds[REPORT_KIND_COUNT] = {
	[REPORT_MEM] = { "mem", SORTS_COMMON | BIT(SORT_LATENCY), 20, draw_mem },
	[REPORT_DATA] = { "data", SORTS_NAMED, 12, draw_data },
	[REPORT_SHARING] = { "sharing", SORTS_COMMON, 4, draw_sharing },
	[REPORT_PAGES] = { "pages", BIT(SORT_COST) | BIT(SORT_NAME), 4, draw_pages },
	[REPORT_CODE] = { "code", SORTS_NAMED, 12, draw_code },
	[REPORT_BRANCHES] = { "branches", SORTS_COMMON | BIT(SORT_MISPREDICTS) | BIT(SORT_NAME), 12,
			      draw_branches },
	[REPORT_TYPES] = { "types", SORTS_NAMED, 5, draw_types },
	[REPORT_PROCESSES] = { "processes", SORTS_NAMED, 12, draw_processes },
};

void draw_summary(struct sheet *sheet, struct json_object *answer)
{
	CLEANUP(buf_done) struct buf line = { 0 };
	const uint64_t samples = json_get_uint(answer, "samples");
	const char *joint = " of ";

	buf_printf(&line, "%" PRIu64 " sample%s", samples, plural(samples));
	json_for_each(event, json_get(answer, "events", json_type_array)) {
		if (samples && !json_get_uint(event, "samples"))
			continue;
		buf_printf(&line, "%s%s", joint, json_get_string(event, "name"));
		if (json_has(event, "period_varied") && !json_has(event, "frequency"))
			buf_puts(&line, " (varying period)");
		else if (json_get_uint(event, "period") > 1)
			buf_printf(&line, " (period %" PRIu64 ")", json_get_uint(event, "period"));
		else if (json_has(event, "frequency"))
			buf_printf(&line, " (%" PRIu64 " Hz)", json_get_uint(event, "frequency"));
		joint = ", ";
	}
	if (json_get_uint(answer, "duration_ns"))
		buf_printf(&line, " in %s", round_duration(json_get_uint(answer, "duration_ns")).s);
	if (json_has(answer, "span"))
		buf_printf(&line, ", %s", date_format_span(window_from_json(answer, "span")).s);
	sheet_text(sheet, LINE_PLAIN, "", "%s", buf_string(&line));
	sheet_text(sheet, LINE_STRONG, "", "%s", json_get_string(answer, "summary"));
}

void draw_limits(struct sheet *sheet, struct json_object *answer)
{
	const size_t n = list_length(answer, "limits");

	sheet_space(sheet);
	if (!n)
		sheet_text(sheet, LINE_PLAIN,
			   "Limits: ", "none: no loss, throttling, gap or missing name.");
	for (size_t i = 0; i < n; i++)
		sheet_text(sheet, LINE_PLAIN, i ? "      - " : "Limits: ", "%s",
			   json_get_string(list_at(answer, "limits", i), "text"));
}
