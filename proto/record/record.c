/* SPDX-License-Identifier: MIT */
#include "record/record.h"

#include "base/json.h"

const char *const record_type_names[RECORD_TYPE_COUNT] = {
	"header", "config", "sample", "branch", "task", "map", "lost", "state", "end", "raw",
};

const char *const mode_names[MODE_COUNT] = {
	NULL, "kernel", "user", "hypervisor", "guest-kernel", "guest-user",
};

const char *const task_change_names[TASK_CHANGE_COUNT] = {
	"present", "fork", "exec", "rename", "exit",
};

const char *const stage_names[STAGE_COUNT] = { "hardware", "kernel", "client" };

const char *const tsx_flag_names[8] = {
	"elision", "transaction", "sync",	    "async",
	"retry",   "conflict",	  "capacity_write", "capacity_read",
};

struct json_object *record_json_new(enum record_type type)
{
	struct json_object *json = json_object_new_object();

	json_set_string(json, "type", record_type_names[type]);
	return json;
}

struct json_object *record_state_new(const char *state, bool active, uint64_t time,
				     const char *reason)
{
	const uint64_t failures = json_failures();
	struct json_object *json = record_json_new(RECORD_STATE);

	if (time)
		json_set_uint(json, "time", time);
	json_set_string(json, "state", state);
	json_set_bool(json, "active", active);
	json_set_string(json, "reason", reason);
	if (json_failures() != failures)
		json_object_put(STEAL(json));
	return json;
}

void sink_put_json(struct sink *sink, enum record_type type, struct json_object *json)
{
	struct record record = { .type = type, .json = json };

	if (json)
		sink->put(sink, &record);
	json_object_put(json);
}
