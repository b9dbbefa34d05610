// SPDX-License-Identifier: MIT
/* Samples by function and by line, with their callers. */
#include "report/tally.h"

struct code_state {
	struct tallies tallies;
	bool has_stacks;
};

static void code_done(void *state)
{
	tallies_done(&((struct code_state *)state)->tallies);
}

static const struct code *hit_caller(const struct hit *hit)
{
	struct sample shallow = *hit->sample;
	const struct code *const *frames;
	size_t n;

	/* The kernel's names may stand for any number of the addresses. */
	if ((shallow.has & (HAS(STACK) | HAS(KERNEL_STACK))) == HAS(STACK))
		shallow.stack.n = MIN(shallow.stack.n, 2);
	frames = symbols_sample_stack(hit->symbols, hit->process, &shallow, &n);
	return n > 1 ? frames[1] : NULL;
}

static int code_take(void *state, const struct hit *hit)
{
	struct code_state *own = state;
	struct tallies *tallies = &own->tallies;
	const struct code *code, *caller = NULL;
	struct tally *rows[2];

	if (hit->is_branch)
		return 0;
	code = hit_code(hit);
	if (hit->sample->has & (HAS(STACK) | HAS(KERNEL_STACK))) {
		own->has_stacks = true;
		caller = hit_caller(hit);
	}

	rows[0] = tally_count(tallies, tally_event(tallies, hit), FACET_FUNCTION,
			      (uintptr_t)code->function, 0, hit);
	rows[1] = tally_site(tallies, rows[0], FACET_SITE, code, hit);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		tally_time(tallies, rows[i], hit);
		tally_thread(tallies, rows[i], hit);
		if (caller)
			tally_site(tallies, rows[i], FACET_CALLER, caller, hit);
	}
	return tallies_result(tallies);
}

static void describe_row(struct answer *answer, const struct tally *row, struct json_object *json)
{
	if (row->facet == FACET_SITE) {
		code_to_json(row->code, json);
	} else {
		function_to_json(tally_key(row), json);
		tally_list_sites(answer, row, FACET_SITE, json, "lines");
	}
	tally_list_sites(answer, row, FACET_CALLER, json, "callers");
	tally_list_threads(answer, row, json);
}

static void code_answer(void *state, struct answer *answer)
{
	static const struct event_rows functions = { "functions", FACET_FUNCTION, FACET_EVENT,
						     describe_row };
	static const struct event_rows lines = { "lines", FACET_SITE, FACET_FUNCTION,
						 describe_row };
	const struct code_state *own = state;
	struct json_object *first =
		tallies_answer(&own->tallies, answer, answer->query->by_line ? &lines : &functions);

	answer_used(answer, own->tallies.root.samples, "sampled instruction");
	if (!first) {
		buf_puts(&answer->summary,
			 "These records are branches; `dsctl report branches` reads them.");
		return;
	}
	buf_add_code(&answer->summary, first);
	buf_puts(&answer->summary, " has ");
	buf_add_share(&answer->summary, first);
	buf_puts(&answer->summary, ".");
	if (startswith(json_get_string(first, "event") ?: "", "page-faults"))
		buf_puts(&answer->summary, " For where the time goes, sample with -e cpu-clock.");
	if (!own->has_stacks)
		limit_add(answer->limits, "method", "The samples have no callers; -g adds them.");
}

const struct analysis analysis_code = {
	.size = sizeof(struct code_state),
	.names_code = true,
	.take = code_take,
	.answer = code_answer,
	.done = code_done,
};
