/* SPDX-License-Identifier: MIT */
#pragma once

#include "base/json.h"

/* Appends one of doctor's checks to the array @checks. @remedy shows only if it is not @ok. */
PRINTF(6, 7)
void check_add(struct json_object *checks, const char *id, const char *title, bool ok,
	       const char *remedy, const char *detail, ...);
