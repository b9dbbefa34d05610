// SPDX-License-Identifier: MIT
/* Applies --where to a file, and to a live stream if it reads names or stacks. */
#include "filter/view.h"
#include "input/stage.h"

struct filter_stage {
	struct input_stage stage;
	uint64_t dropped;
	uint64_t seen; /* the fields that any sample had */
	uint64_t told; /* the fields that the notice names */
};

static int filter_open(struct input_stage *stage, struct error *err)
{
	struct pipeline *pipeline = stage->pipeline;
	const uint64_t names =
		pipeline->where ? where_fields(pipeline->where) & FIELDS_SYMBOLIC : 0;

	if (!pipeline->where || (!pipeline->options.file && !names &&
				 !(where_fields(pipeline->where) & (HAS(STACK) | HAS(STACK_CUT)))))
		return 0;
	pipeline->names |= names;
	pipeline->options.where = NULL;
	return 1;
}

static int filter_tell_absent(struct filter_stage *filter, struct error *err)
{
	const uint64_t absent = where_absent_fields(filter->stage.pipeline->where, filter->seen);
	struct json_object *notice;
	int r = 0;

	while (!r && (notice = absent_fields_notice(&filter->told, absent, true)))
		r = stage_pass_notice(&filter->stage, notice, err);
	return r;
}

static int filter_end(struct filter_stage *filter, struct record *end, struct error *err)
{
	struct balance balance = balance_from_json(end->json);
	const uint64_t dropped = MIN(filter->dropped, balance.delivered);

	balance.delivered -= dropped;
	balance.filtered += dropped;
	balance_to_json(&balance, end->json);
	return filter_tell_absent(filter, err) ?: stage_pass(&filter->stage, NULL, end, err);
}

static bool is_live(const struct pipeline *pipeline)
{
	return !pipeline->reader && !input_reads_history(&pipeline->options);
}

static int filter_take(struct input_stage *stage, const struct process *process,
		       struct record *record, struct error *err)
{
	struct filter_stage *filter = container_of(stage, struct filter_stage, stage);
	const struct pipeline *pipeline = stage->pipeline;
	int r;

	if (record->type == RECORD_END)
		return filter_end(filter, record, err);
	if (record_is_sample(record)) {
		filter->seen |= record->sample.has;
		if (unlikely(filter->told & filter->seen) &&
		    (r = filter_tell_absent(filter, err)) < 0)
			return r;
		if (!where_match(pipeline->where, record))
			return ++filter->dropped == ABSENT_NOTICE_AFTER && is_live(pipeline)
				       ? filter_tell_absent(filter, err)
				       : 0;
		/* A consumer would prefer the names in a sample to its own, fuller lookups. */
		record->sample.has &= ~pipeline->added | pipeline->options.names;
	}
	return stage_pass(stage, process, record, err);
}

const struct input_stage stage_filter = {
	.size = sizeof(struct filter_stage),
	.open = filter_open,
	.take = filter_take,
};
