/* SPDX-License-Identifier: MIT */
#pragma once

#include "base/json.h"

/* Appends one of the `checks` of daemon.info. One that is @ok has no remedy. */
static inline void add_check(struct json_object *checks, const char *id, const char *title, bool ok,
			     const char *detail, const char *remedy)
{
	struct json_object *check = json_append(checks, json_object_new_object());

	json_set_string(check, "id", id);
	json_set_string(check, "title", title);
	json_set_bool(check, "ok", ok);
	json_set_string(check, "detail", detail);
	json_set_string(check, "remedy", ok ? NULL : remedy);
}
