// SPDX-License-Identifier: MIT
/* Tracks threads and mappings, and adds comm, dso and offset to the samples that lack them. */
#include "input/stage.h"

static int tasks_stage_take(struct input_stage *stage, const struct process *process,
			    struct record *record, struct error *err)
{
	if (likely(record_is_sample(record)))
		process = tasks_name(stage->pipeline->tasks, &record->sample);
	else
		tasks_apply(stage->pipeline->tasks, record);
	return stage_pass(stage, process, record, err);
}

const struct input_stage stage_tasks = { .take = tasks_stage_take };
