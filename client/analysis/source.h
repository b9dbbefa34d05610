/* SPDX-License-Identifier: MIT */
/* Where accesses were served, for the reports that split by it. */
#pragma once

#include "analysis/tally.h"

/* Whether @hit's data source says anything. */
bool source_is_known(const struct hit *hit);
/* Counts @hit under @parent by its level, and under that by its whole data source, which it
 * returns. */
struct tally *tally_level(struct tallies *tallies, struct tally *parent, const struct hit *hit);
/* Sets the level's name, and those counts of TLB misses, locks and so on that the CPU gave. */
void level_to_json(struct answer *answer, const struct tally *level, struct json_object *json);
