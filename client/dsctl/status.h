/* SPDX-License-Identifier: MIT */
/* A session's status, for people. */
#pragma once

#include "base/json.h"

/* One line: the name, the state, the events and the target. */
void status_print_line(struct json_object *status);
