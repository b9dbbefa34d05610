/* SPDX-License-Identifier: MIT */
/* One contended cache line as a row of the sharing report, and in a sentence. */
#pragma once

#include "analysis/analysis.h"
#include "analysis/contention.h"

/* @all_hitm is the weight of which HitM have their share. */
void cache_line_to_json(struct answer *answer, const struct cache_line *line,
			const struct judgement *judgement, double all_hitm,
			struct json_object *json);
/* Appends what is shared in a line with true or false sharing, and what to do about it. */
void cache_line_advise(struct buf *out, struct json_object *line);
