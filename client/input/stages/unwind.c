// SPDX-License-Identifier: MIT
/* Turns stack dumps into callers, and cuts the frame-pointer chains that cannot be trusted. */
#include "input/stage.h"
#include "symbols/unwind/unwind.h"
#include "ui/diag.h"

struct unwind_stage {
	struct input_stage stage;
	struct unwinder *unwinder;
	bool checks_chains;
};

/* -g unwinds by DWARF where the stacks are the user's own to see. */
static void choose_call_graph(struct input_options *options)
{
	struct spec *spec = &options->spec;

	if (spec->stack && !(spec->given & BIT(SPEC_CALL_GRAPH)) && !spec_is_wide(spec)) {
		spec->stack_dump = SPEC_STACK_DUMP_DEFAULT;
		spec->given |= BIT(SPEC_CALL_GRAPH);
	}
}

static int unwind_open(struct input_stage *stage, struct error *err)
{
	struct unwind_stage *unwind = container_of(stage, struct unwind_stage, stage);
	struct pipeline *pipeline = stage->pipeline;
	struct input_options *options = &pipeline->options;
	uint64_t fields = 0;

	choose_call_graph(options);
	if (options->fields && fields_parse(options->fields, &fields, err) < 0)
		return -EUSAGE;
	/* A stack cannot be completed from some of a sample's fields. */
	pipeline->passes_through =
		stage->next_for_samples->take_lines && !options->file && !(fields & FIELDS_UNWOUND);
	unwind->unwinder = unwinder_new(pipeline->symbols, !options->symbols);
	return 1;
}

static void unwind_sample(struct unwind_stage *unwind, const struct process *process,
			  struct sample *sample)
{
	if (sample->has & fields_with(NEVER_KEPT)) {
		unwinder_unwind(unwind->unwinder, process, sample);
		return;
	}
	if (!unwind->checks_chains || !(sample->has & HAS(STACK)))
		return;
	/* The decoder says whether the stack is cut for all but frame-pointer chains. */
	if (!(sample->has & HAS(STACK_CUT)))
		unwinder_check_chain(unwind->unwinder, process, sample,
				     unwind->stage.pipeline->reader);
	else if (!sample->stack_cut ||
		 ((sample->has & HAS(LBR)) && unwinder_is_whole(unwind->unwinder, process, sample)))
		sample->has &= ~HAS(STACK_CUT);
}

static void unwind_control(struct unwind_stage *unwind, const struct record *record)
{
	struct pipeline *pipeline = unwind->stage.pipeline;

	/* The stacks of a recording have been through this stage. */
	if (record->type == RECORD_HEADER)
		unwind->checks_chains =
			pipeline->reader
				? !pipeline->reader->facts.recorded
				: !streq(json_get_string(record->json, "source") ?: "", "replay");
	if (!pipeline->options.symbols)
		symbols_observe_files(pipeline->symbols, record);
}

static NOINLINE int unwind_record(struct input_stage *stage, const struct process *process,
				  struct record *record, struct error *err)
{
	struct unwind_stage *unwind = container_of(stage, struct unwind_stage, stage);

	if (record_is_sample(record))
		unwind_sample(unwind, process, &record->sample);
	else
		unwind_control(unwind, record);
	return stage_pass(stage, process, record, err);
}

/* A sample without a stack passes with no register saved. */
static int unwind_take(struct input_stage *stage, const struct process *process,
		       struct record *record, struct error *err)
{
	if (likely(record_is_sample(record) && !(record->sample.has & FIELDS_UNWOUND)))
		return stage_pass(stage, process, record, err);
	return unwind_record(stage, process, record, err);
}

static void unwind_done(struct input_stage *stage)
{
	unwinder_free(container_of(stage, struct unwind_stage, stage)->unwinder);
}

const struct input_stage stage_unwind = {
	.size = sizeof(struct unwind_stage),
	.open = unwind_open,
	.take = unwind_take,
	.done = unwind_done,
};
