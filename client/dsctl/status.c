// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "ui/sheet.h"
#include "ui/units.h"
#include "input/rpc.h"
#include "dsctl/status.h"
#include "dsctl/verb.h"
#include "stream/balance.h"

static const char *text_of(struct json_object *json, const char *key)
{
	return json_object_get_string(json_object_object_get(json, key)) ?: "-";
}

/* The members of an object as `key=value` words, or the elements of an array with commas. */
static void buf_add_members(struct buf *out, struct json_object *json)
{
	size_t start = out->len;

	if (!json_object_is_type(json, json_type_object)) {
		if (!json_object_is_type(json, json_type_array))
			buf_puts(out, json_object_get_string(json) ?: "-");
		for (size_t i = 0; i < json_length(json); i++) {
			buf_puts(out, i ? "," : "");
			buf_add_members(out, json_object_array_get_idx(json, i));
		}
		return;
	}
	json_object_object_foreach(json, key, value) {
		buf_printf(out, "%s%s=", out->len > start ? " " : "", key);
		buf_add_members(out, value);
	}
}

static void add_event(struct buf *out, struct json_object *event, bool detailed)
{
	buf_puts(out, text_of(event, "name"));
	if (json_has(event, "frequency"))
		buf_printf(out, " at %s Hz", text_of(event, "frequency"));
	else if (json_has(event, "period"))
		buf_printf(out, " every %s", text_of(event, "period"));
	if (!detailed)
		return;
	if (json_get_uint(event, "precise"))
		buf_printf(out, ", precise %s", text_of(event, "precise"));
	if (json_has(event, "batched"))
		buf_puts(out, json_get_bool(event, "batched") ? ", batched" : ", not batched");
	if (json_has(event, "group"))
		buf_printf(out, ", group %s", text_of(event, "group"));
}

static const char *describe_events(struct buf *out, struct json_object *status)
{
	out->len = 0;
	json_for_each(event, json_get(status, "events", json_type_array)) {
		buf_puts(out, out->len ? ", " : "");
		add_event(out, event, false);
	}
	return out->len ? buf_string(out) : "-";
}

void status_print_line(struct json_object *status)
{
	CLEANUP(buf_done) struct buf events = {};

	print_line("%s: %s, generation %s: %s, on %s", text_of(status, "name"),
		   text_of(status, "state"), text_of(status, "gen"),
		   describe_events(&events, status), text_of(status, "target"));
}

static void print_table(struct json_object *sessions)
{
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_ANY_WIDTH };
	CLEANUP(buf_done) struct buf events = {};

	if (!json_length(sessions)) {
		puts("No sessions. Try `dsctl record -- COMMAND` or `dsctl start NAME -p PID`.");
		return;
	}
	sheet_table(&sheet, "NAME|STATE|SOURCE|>WATCHERS|>PRODUCED|>LOST|TARGET|EVENTS");
	json_for_each(status, sessions) {
		struct balance balance = balance_from_json(status);
		char lost[24] = "-";

		if (json_has(status, "lost"))
			snprintf(lost, sizeof(lost), "%" PRIu64, balance_lost(&balance));
		SHEET_ROW(&sheet, text_of(status, "name"), text_of(status, "state"),
			  text_of(status, "source"), text_of(status, "watchers"),
			  text_of(status, "produced"), lost, text_of(status, "target"),
			  describe_events(&events, status));
	}
	sheet_print(&sheet);
}

/* Adds @text as a row, unless it is empty, and empties it. */
static void add_row(struct sheet *sheet, const char *title, struct buf *text)
{
	if (text->len)
		SHEET_ROW(sheet, title, buf_string(text));
	text->len = 0;
}

static void add_member_row(struct sheet *sheet, const char *title, struct json_object *status,
			   const char *key)
{
	CLEANUP(buf_done) struct buf text = {};

	if (json_has(status, key))
		buf_add_members(&text, json_object_object_get(status, key));
	add_row(sheet, title, &text);
}

static void add_unsampled(struct buf *out, struct json_object *causes)
{
	if (!causes)
		return;
	json_object_object_foreach(causes, cause, ns) {
		if (json_object_get_uint64(ns))
			buf_printf(out, "%s%s %s", out->len ? ", " : "", cause,
				   round_duration(json_object_get_uint64(ns)).s);
	}
}

static void add_history(struct buf *out, struct json_object *history)
{
	if (history)
		buf_printf(out, "%s of %s, in %s%s",
			   round_duration(json_get_uint(history, "held_ns")).s,
			   format_duration(json_get_uint(history, "keep_ns")).s,
			   round_size(json_get_uint(history, "bytes")).s,
			   json_get_bool(history, "shortened") ? "; cut by the memory cap" : "");
}

static void print_details(struct json_object *status)
{
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_ANY_WIDTH };
	CLEANUP(buf_done) struct buf text = {};

	sheet_table(&sheet, ">|");
	add_member_row(&sheet, "Name:", status, "name");
	add_member_row(&sheet, "Kind:", status, "kind");
	add_member_row(&sheet, "Owner:", status, "owner");
	add_member_row(&sheet, "State:", status, "state");
	add_member_row(&sheet, "Reason:", status, "reason");
	add_member_row(&sheet, "Asked for:", status, "spec");
	add_member_row(&sheet, "Target:", status, "target");
	buf_printf(&text, "%s%s", text_of(status, "source"),
		   json_get_bool(status, "shared") ? ", shared with other sessions" : "");
	add_row(&sheet, "Source:", &text);
	json_for_each(event, json_get(status, "events", json_type_array)) {
		add_event(&text, event, true);
		add_row(&sheet, "Event:", &text);
	}
	buf_puts(&text, text_of(status, "gen"));
	if (json_get_uint(status, "gap_ns"))
		buf_printf(&text, ", after a gap of %s",
			   round_duration(json_get_uint(status, "gap_ns")).s);
	add_row(&sheet, "Generation:", &text);
	add_member_row(&sheet, "Watchers:", status, "watchers");
	add_member_row(&sheet, "Produced:", status, "produced");
	add_member_row(&sheet, "Filtered:", status, "filtered");
	add_member_row(&sheet, "Lost:", status, "lost");
	add_unsampled(&text, json_get(status, "unsampled_ns", json_type_object));
	add_row(&sheet, "Unsampled:", &text);
	add_history(&text, json_get(status, "history", json_type_object));
	add_row(&sheet, "History:", &text);
	json_for_each(notice, json_get(status, "notices", json_type_array)) {
		buf_add_members(&text, notice);
		add_row(&sheet, "Notice:", &text);
	}
	sheet_print(&sheet);
}

static int run_status(const struct args *args, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *params = json_object_new_object();
	CLEANUP(json_object_putp) struct json_object *result = NULL;
	struct json_object *sessions;
	int r;

	json_set_string(params, "name", args->operands[0]);
	r = rpc_call(args->input.socket, "session.status", params, &result, err);
	if (r < 0)
		return r;
	sessions = json_get(result, "sessions", json_type_array);
	if (args->json)
		print_json(result);
	else if (args->n_operands && json_length(sessions) == 1)
		print_details(json_object_array_get_idx(sessions, 0));
	else
		print_table(sessions);
	return 0;
}

const struct verb verb_status = {
	.name = "status",
	.usage = "[NAME] [--json]",
	.summary = "List the sessions, or show one in full",
	.takes = TAKES_JSON,
	.max_operands = 1,
	.run = run_status,
};

static void print_counters(struct json_object *counters)
{
	static const char *const keys[] = {
		"event", "id", "group", "cpu", "tid", "cgroup", "attr"
	};
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_ANY_WIDTH, .indent = 2 };
	CLEANUP(buf_done) struct buf text = {};

	if (!json_length(counters)) {
		puts("  No live counters.");
		return;
	}
	sheet_table(&sheet, "EVENT|>ID|>GROUP|>CPU|>TID|CGROUP|ATTRIBUTES");
	json_for_each(counter, counters) {
		sheet_row(&sheet, NULL);
		for (size_t k = 0; k < ARRAY_SIZE(keys); k++) {
			text.len = 0;
			buf_add_members(&text, json_object_object_get(counter, keys[k]));
			sheet_cell(&sheet, "%s", buf_string(&text));
		}
	}
	sheet_print(&sheet);
}

static int run_dump(const struct args *args, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *result = NULL;
	struct json_object *sessions;
	int r = rpc_call(args->input.socket, "daemon.dump", NULL, &result, err);

	if (r < 0)
		return r;
	if (args->json) {
		print_json(result);
		return 0;
	}
	sessions = json_get(result, "sessions", json_type_array);
	if (!json_length(sessions))
		puts("No sessions.");
	json_for_each(status, sessions) {
		if (status != json_object_array_get_idx(sessions, 0))
			putchar('\n');
		status_print_line(status);
		if (json_has(status, "owner"))
			print_line("  Owner: %s (uid %s)", text_of(status, "owner"),
				   text_of(status, "uid"));
		print_counters(json_get(status, "counters", json_type_array));
		if (json_length(json_get(status, "trackers", json_type_array)))
			print_counters(json_get(status, "trackers", json_type_array));
	}
	return 0;
}

const struct verb verb_dump = {
	.name = "dump",
	.usage = "[--json]",
	.summary = "Show every live counter that you may see, with its attributes",
	.takes = TAKES_JSON,
	.run = run_dump,
};
