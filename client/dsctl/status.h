/* SPDX-License-Identifier: MIT */
/* A session's status, for people. */
#pragma once

#include "base/json.h"

/* One line: the name, the state, the events and the target. */
void status_print_line(struct json_object *status);
/* The members of an object as `key=value` words, or the elements of an array with commas. */
void buf_add_members(struct buf *out, struct json_object *json);
