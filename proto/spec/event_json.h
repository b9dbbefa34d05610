/* SPDX-License-Identifier: MIT */
/* What streams say of an event, for a plan and for a perf.data alike. */
#pragma once

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>

#include "base/json.h"

/* A new element for the `events` of a config record. An event's name need not tell what it is. */
static inline struct json_object *event_json_new(const char *name,
						 const struct perf_event_attr *attr)
{
	static const char *const accesses[] = {
		[HW_BREAKPOINT_R] = "r",
		[HW_BREAKPOINT_W] = "w",
		[HW_BREAKPOINT_RW] = "rw",
		[HW_BREAKPOINT_X] = "x",
	};
	struct json_object *json = json_object_new_object();

	json_set_string(json, "name", name);
	if (attr->sample_period)
		json_set_uint(json, attr->freq ? "frequency" : "period", attr->sample_period);
	if (attr->precise_ip)
		json_set_uint(json, "precise", attr->precise_ip);
	if (attr->type == PERF_TYPE_BREAKPOINT && attr->bp_type <= HW_BREAKPOINT_X)
		json_set_string(json, "breakpoint", accesses[attr->bp_type]);
	return json;
}
