// SPDX-License-Identifier: MIT
/* Applies --where to a file, and to a live stream if it reads names, which the daemon lacks. */
#include "input/stage.h"

struct filter_stage {
	struct input_stage stage;
	uint64_t dropped;
};

static int filter_open(struct input_stage *stage, struct error *err)
{
	struct pipeline *pipeline = stage->pipeline;
	const uint64_t names =
		pipeline->where ? where_fields(pipeline->where) & FIELDS_SYMBOLIC : 0;

	if (!pipeline->where || (!pipeline->options.file && !names))
		return 0;
	pipeline->names |= names;
	pipeline->options.where = NULL;
	return 1;
}

static int filter_take(struct input_stage *stage, const struct process *process,
		       struct record *record, struct error *err)
{
	struct filter_stage *filter = container_of(stage, struct filter_stage, stage);
	const struct pipeline *pipeline = stage->pipeline;

	if (likely(record_is_sample(record))) {
		if (!where_match(pipeline->where, record)) {
			filter->dropped++;
			return 0;
		}
		/* A consumer would prefer the names in a sample to its own, fuller lookups. */
		record->sample.has &= ~pipeline->added | pipeline->options.names;
	} else if (record->type == RECORD_END) {
		struct balance balance = balance_from_json(record->json);
		const uint64_t dropped = MIN(filter->dropped, balance.delivered);

		balance.delivered -= dropped;
		balance.filtered += dropped;
		balance_to_json(&balance, record->json);
	}
	return stage_pass(stage, process, record, err);
}

const struct input_stage stage_filter = {
	.size = sizeof(struct filter_stage),
	.open = filter_open,
	.take = filter_take,
};
