// SPDX-License-Identifier: MIT
/* Samples by the level of the memory hierarchy that served them. */
#include "analysis/source.h"

#define SOURCE_BITS 10

struct mem {
	struct tallies levels;
	struct known_source {
		const struct known_event *event;
		uint64_t raw;
		struct tally *tally; /* its parent is the level's, and that one's the event's */
	} sources[BIT(SOURCE_BITS)]; /* a cache */
	struct tallies objects; /* the state of analysis_data, for as long as there is no level */
};

static void mem_done(void *state)
{
	struct mem *mem = state;

	tallies_done(&mem->levels);
	tallies_done(&mem->objects);
}

static struct known_source *mem_source(struct mem *mem, const struct hit *hit)
{
	const uint64_t key = hit->sample->mem ^ (uintptr_t)hit->event << 20;

	return &mem->sources[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SOURCE_BITS)];
}

static NOINLINE void mem_take_any(struct mem *mem, const struct hit *hit)
{
	if (source_is_known(hit))
		*mem_source(mem, hit) =
			(struct known_source){ hit->event, hit->sample->mem,
					       tally_level(&mem->levels,
							   tally_event(&mem->levels, hit), hit) };
	else if (!mem->levels.root.samples)
		analysis_data.take(&mem->objects, hit);
}

static void mem_take(void *state, const struct hit *hit)
{
	struct mem *mem = state;
	const struct known_source *known =
		hit->sample->has & HAS(MEM) ? mem_source(mem, hit) : NULL;
	struct tally *level;

	if (unlikely(!known || known->event != hit->event || known->raw != hit->sample->mem)) {
		mem_take_any(mem, hit);
		return;
	}
	level = tally_add(tally_add(known->tally, hit)->parent, hit);
	tally_add(level->parent, hit);
	mem->levels.root.samples++;
	if (hit_is_timed(hit))
		tally_time(level, hit);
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
