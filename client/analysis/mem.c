// SPDX-License-Identifier: MIT
/* Samples by the level of the memory hierarchy that served them. */
#include "analysis/source.h"

struct mem {
	struct tallies levels;
	struct tallies objects; /* the state of analysis_data, for as long as there is no level */
};

static void mem_done(void *state)
{
	struct mem *mem = state;

	tallies_done(&mem->levels);
	analysis_data.done(&mem->objects);
}

static void mem_take(void *state, const struct hit *hit)
{
	struct mem *mem = state;

	if (source_is_known(hit))
		tally_level(&mem->levels, tally_event(&mem->levels, hit), hit);
	else if (!mem->levels.root.samples)
		analysis_data.take(&mem->objects, hit);
}

static void answer_without_levels(struct mem *mem, struct answer *answer)
{
	buf_printf(&answer->summary,
		   "These samples have no memory levels or latencies: that takes %s. ",
		   answer->from_perf
			   ? "perf mem record"
			   : "-e mem-loads on an Intel CPU with PEBS, or -e ibs_op on AMD "
			     "(`dsctl doctor` says what works here)");
	if (!mem->objects.root.samples) {
		buf_puts(&answer->summary, "`dsctl report code` reads them.");
		return;
	}
	buf_puts(&answer->summary, "By object instead: ");
	analysis_data.answer(&mem->objects, answer);
	answer->names_code = true;
}

static void mem_answer(void *state, struct answer *answer)
{
	struct mem *mem = state;
	struct json_object *first = tallies_answer(
		&mem->levels, answer,
		&(struct event_rows){ "levels", FACET_LEVEL, FACET_EVENT, level_to_json });

	if (!first) {
		answer_without_levels(mem, answer);
		return;
	}
	answer_used(answer, mem->levels.root.samples, "data source");
	buf_printf(&answer->summary, "%s has ", json_get_string(first, "level") ?: "");
	buf_add_share(&answer->summary, first);
	buf_puts(&answer->summary, ". `dsctl report data` tells which data.");
}

const struct analysis analysis_mem = {
	.size = sizeof(struct mem),
	.names_types = true,
	.take = mem_take,
	.answer = mem_answer,
	.done = mem_done,
};
