/* SPDX-License-Identifier: MIT */
/* Names without the parts that change from one build or run to the next. */
#pragma once

#include "base/json.h"

/* What the two runs call their program, if that differs. Zeroed is no difference. */
struct program_names {
	const char *before, *after; /* without folders */
};

/* Borrows from the two answers. */
struct program_names program_names_find(struct json_object *before, struct json_object *after);

/* Appends the lasting form of @json's member @key, which must be a string. */
void name_add(struct buf *out, struct json_object *json, const char *key,
	      const struct program_names *programs);
/* Appends an event's name without its period and its precision. */
void event_name_add(struct buf *out, const char *name);
