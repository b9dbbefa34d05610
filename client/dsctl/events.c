// SPDX-License-Identifier: MIT
#include "ui/sheet.h"
#include "input/rpc.h"
#include "dsctl/verb.h"

static bool event_matches(struct json_object *event, const char *word)
{
	return strcasestr(json_get_string(event, "name") ?: "", word) ||
	       strcasestr(json_get_string(event, "kind") ?: "", word) ||
	       strcasestr(json_get_string(event, "description") ?: "", word);
}

static void print_available(struct json_object *events)
{
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_ANY_WIDTH };

	sheet_table(&sheet, "EVENT|KIND|DESCRIPTION");
	json_for_each(event, events)
		if (json_get_bool(event, "available"))
			SHEET_ROW(&sheet, json_get_string(event, "name") ?: "-",
				  json_get_string(event, "kind") ?: "-",
				  json_get_string(event, "description") ?: "");
	sheet_print(&sheet);
}

/* Why @event cannot be had; NULL if it can. */
static const char *refusal_of(struct json_object *event)
{
	return json_get_bool(event, "available") ? NULL : json_get_string(event, "reason") ?: "";
}

/* Many events share one reason, which is told once. */
static void print_unavailable(struct json_object *events)
{
	CLEANUP(buf_done) struct buf names = {};

	json_for_each(first, events) {
		const char *reason = refusal_of(first);

		if (!reason)
			continue;
		names.len = 0;
		json_for_each(event, events) {
			if (!refusal_of(event) || !streq(refusal_of(event), reason))
				continue;
			if (!names.len && event != first)
				break;
			buf_printf(&names, "%s%s", names.len ? ", " : "",
				   json_get_string(event, "name") ?: "-");
		}
		if (!names.len)
			continue;
		putchar('\n');
		print_wrapped("Not available: ", buf_string(&names));
		print_wrapped("  ", reason);
	}
}

static int run_events(const struct args *args, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *result = NULL;
	const char *word = args->operands[0];
	struct json_object *events;
	int r = rpc_call(args->input.socket, "daemon.events", NULL, &result, err);

	if (r < 0)
		return r;
	events = json_get(result, "events", json_type_array);
	for (size_t i = json_length(events); word && i--;)
		if (!event_matches(json_object_array_get_idx(events, i), word))
			json_object_array_del_idx(events, i, 1);
	if (args->json) {
		print_json(result);
		return 0;
	}
	if (word && !json_length(events))
		return error_set(err, -ENOENT, REASON_NOT_FOUND,
				 "no event matches '%s'; `dsctl events` lists them all", word);
	print_available(events);
	print_unavailable(events);
	return 0;
}

const struct verb verb_events = {
	.name = "events",
	.usage = "[WORD] [--json]",
	.summary = "List the events that can be sampled here, and why others cannot",
	.details = "WORD keeps the events that have it in their name, kind or description.\n",
	.takes = TAKES_JSON,
	.max_operands = 1,
	.run = run_events,
};
