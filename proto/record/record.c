/* SPDX-License-Identifier: MIT */
#include "record/record.h"

#include "base/json.h"

const char *const record_type_names[RECORD_TYPE_COUNT] = {
	"header", "config", "sample", "branch", "task",	 "map",
	"lost",	  "state",  "end",    "raw",	"frame",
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

static const char *const condition_names[CONDITION_COUNT] = {
	"",	     "notice",	    "paused",	"throttled", "error",	   "multiplexed",
	"unsampled", "cpu-offline", "detached", "yielded",   "clock-step", "waiting",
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
	struct json_object *json = record_json_new(RECORD_STATE);

	if (time)
		json_set_uint(json, "time", time);
	json_set_string(json, "state", state);
	json_set_bool(json, "active", active);
	json_set_string(json, "reason", reason);
	return json;
}

struct json_object *state_to_json(const struct state_record *state)
{
	struct json_object *json = record_state_new(condition_names[state->condition],
						    state->active, state->time, state->reason);

	if (state->has_cpu)
		json_set_uint(json, "cpu", state->cpu);
	if (state->pid)
		json_set_uint(json, "pid", state->pid);
	if (state->tid)
		json_set_uint(json, "tid", state->tid);
	if (state->condition == CONDITION_CLOCK_STEP)
		json_set_long(json, "realtime_offset_ns", state->realtime_offset);
	if (!state->active)
		json_set_uint(json, "duration_ns", state->duration);
	return json;
}

void json_add_notice(struct json_object *json, const char *format, ...)
{
	struct json_object *notices = json_get(json, "notices", json_type_array);
	CLEANUP(freep) char *text = NULL;
	va_list args;

	va_start(args, format);
	text = strdup_vprintf(format, args);
	va_end(args);
	json_append(notices ?: json_set(json, "notices", json_object_new_array()),
		    text ? json_string(text) : NULL);
}

static struct state_record state_from_json(struct json_object *json)
{
	struct state_record state = {
		.active = json_get_bool(json, "active"),
		.has_cpu = json_has(json, "cpu"),
		.cpu = (uint32_t)json_get_uint(json, "cpu"),
		.pid = (uint32_t)json_get_uint(json, "pid"),
		.tid = (uint32_t)json_get_uint(json, "tid"),
		.time = json_get_uint(json, "time"),
		.duration = json_get_uint(json, "duration_ns"),
		.reason = json_get_string(json, "reason"),
	};

	for (enum condition condition = 0; condition < CONDITION_COUNT; condition++)
		if (streq(condition_names[condition], json_get_string(json, "state") ?: ""))
			state.condition = condition;
	if (state.condition == CONDITION_CLOCK_STEP &&
	    !json_get_long(json, "realtime_offset_ns", &state.realtime_offset))
		state.condition = CONDITION_UNKNOWN;
	return state;
}

void record_set_json(struct record *record, enum record_type type, struct json_object *json)
{
	record->type = type;
	record->json = json;
	if (type == RECORD_STATE)
		record->state = state_from_json(json);
	if (type == RECORD_CONFIG)
		record->config = (struct config_record){
			.gen = json_get_uint(json, "gen"),
			.time = json_get_uint(json, "time"),
			.gap = json_get_uint(json, "gap_ns"),
			.has_gap = json_has(json, "gap_ns"),
			.source = json_get_string(json, "source"),
			.events = json_get(json, "events", json_type_array),
			.notices = json_get(json, "notices", json_type_array),
		};
}

void sink_put_json(struct sink *sink, enum record_type type, struct json_object *json)
{
	struct record record;

	record_set_json(&record, type, json);
	if (json)
		sink->put(sink, &record);
	json_object_put(json);
}
