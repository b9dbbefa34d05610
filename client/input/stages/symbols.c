// SPDX-License-Identifier: MIT
/* Keeps pipeline->symbols up to date, and adds the names that later stages need to each sample. */
#include "input/stage.h"

static int symbols_stage_open(struct input_stage *stage, struct error *err)
{
	struct pipeline *pipeline = stage->pipeline;

	pipeline->names |= pipeline->options.names;
	if (pipeline->names & (HAS(DATA_TYPE) | HAS(MEMBER)))
		symbols_want_types(pipeline->symbols);
	/* This also asks the daemon for the names of kernel functions. */
	pipeline->options.symbols |= pipeline->names != 0;
	return pipeline->options.symbols;
}

static int symbols_stage_take(struct input_stage *stage, const struct process *process,
			      struct record *record, struct error *err)
{
	struct pipeline *pipeline = stage->pipeline;

	symbols_observe(pipeline->symbols, pipeline->tasks, record);
	pipeline->added = 0;
	if (pipeline->names && record->type == RECORD_SAMPLE) {
		const uint64_t had = record->sample.has;

		symbols_fill(pipeline->symbols, process, &record->sample, pipeline->names);
		pipeline->added = record->sample.has & ~had;
	}
	return stage_pass(stage, process, record, err);
}

const struct input_stage stage_symbols = { .open = symbols_stage_open, .take = symbols_stage_take };
