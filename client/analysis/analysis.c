// SPDX-License-Identifier: MIT
#include "analysis/analysis.h"

size_t answer_rows(struct answer *answer, size_t n, size_t parts)
{
	const size_t room = answer->query->rows ? MAX(answer->query->rows / parts, 1) : n;

	answer->omitted += n - MIN(n, room);
	return MIN(n, room);
}

struct json_object *answer_row(struct json_object *list, const void *identity)
{
	struct json_object *row = json_append(list, json_object_new_object());

	json_object_set_userdata(row, (void *)identity, NULL);
	return row;
}

void answer_used(struct answer *answer, uint64_t used, const char *what)
{
	if (used && used < answer->samples)
		limit_add(answer->limits, "partial",
			  "%" PRIu64 " of %" PRIu64 " samples have no %s, and are left out.",
			  answer->samples - used, answer->samples, what);
}

void answer_estimate(const struct answer *answer, struct json_object *json, const char *key,
		     double weight)
{
	if (!answer->unweighed)
		json_set_uint(json, key, weight_to_uint(weight));
}

const char *answer_no_addresses(const struct answer *answer)
{
	if (answer->from_perf)
		return "These samples have no data addresses, which take perf mem record or perf "
		       "record -d; `dsctl report code` reads these.";
	return "These samples have no data addresses. Sample with -e mem-loads or, on any machine, "
	       "with -e page-faults; `dsctl report code` reads these.";
}

uint64_t weight_to_uint(double weight)
{
	return weight < 0x1p63 ? (uint64_t)(weight + 0.5) : INT64_MAX;
}

void json_set_share(struct json_object *json, const char *key, double part, double whole)
{
	char text[32];

	if (whole <= 0)
		return;
	snprintf(text, sizeof(text), "%.6g", part / whole);
	json_set(json, key, json_object_new_double_s(part / whole, text));
}

double json_get_share(struct json_object *json, const char *key)
{
	return json_object_get_double(json_get(json, key, json_type_double));
}

double json_get_cost(struct json_object *row)
{
	return json_get_share(row, json_has(row, "latency_share") ? "latency_share" : "share");
}

struct json_object *json_first(struct json_object *json, const char *key)
{
	struct json_object *array = json_get(json, key, json_type_array);

	return json_length(array) ? json_object_array_get_idx(array, 0) : NULL;
}

const char *short_path(const char *path)
{
	if (!path)
		return "";
	return path[0] == '[' || !*basename(path) ? path : basename(path);
}

void buf_add_access(struct buf *out, struct json_object *access)
{
	const char *member = json_get_string(access, "member");

	buf_printf(out, "%s%s%s", json_get_string(access, "data_type") ?: "", member ? "." : "",
		   member ?: "");
}

bool object_is_named_by_type(struct json_object *row, struct json_object *access)
{
	const bool is_region =
		json_has(row, "site") || strchr("[/", *(json_get_string(row, "object") ?: "["));

	/* A line's offset has its global's member already, and so has the row of a small global. */
	return json_has(access, "member") &&
	       (is_region || (row != access && !json_has(row, "members")));
}

void buf_add_code(struct buf *out, struct json_object *code)
{
	const char *function = json_get_string(code, "function"), *line, *dso;

	if (!function)
		return;
	line = json_get_string(code, "line");
	dso = json_get_string(code, "dso");
	if (dso && streq(function, "[unknown]"))
		buf_puts(out, short_path(dso));
	else
		buf_puts(out, function);
	if (line)
		buf_printf(out, " (%s)", short_path(line));
}
