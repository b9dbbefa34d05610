/* SPDX-License-Identifier: MIT */
/* The layout of a struct with its heat, and a better order, as members of its row in the report. */
#pragma once

#include "analysis/sharing.h"
#include "analysis/tally.h"

/* @row is a tally of FACET_TYPE, whose parts are by access and then by thread. */
void struct_picture_to_json(struct answer *answer, const struct tally *row,
			    const struct rivalries *rivalries, struct json_object *json);
