// SPDX-License-Identifier: MIT
/* Samples by function and by line, with their callers. */
#include "analysis/paths.h"

#define ROUTE_BITS 12

/* The tallies that samples of one event, thread, instruction and caller go to. */
struct route {
	const struct known_event *event;
	const struct known_thread *thread;
	const struct code *code, *caller;
	uint64_t samples; /* these sums are not yet in the tallies */
	double weight, wait, weight_variance, wait_variance;
	struct tally *rows[2]; /* the function and the line */
	struct tally *others[5]; /* the event's, then the rows' threads and callers; or NULL */
};

struct code_state {
	struct tallies tallies;
	struct route routes[BIT(ROUTE_BITS)]; /* a cache */
	struct paths paths;
	bool has_stacks;
};

static void code_done(void *state)
{
	tallies_done(&((struct code_state *)state)->tallies);
	paths_done(&((struct code_state *)state)->paths);
}

/* Looks up the tallies of @route, which has its keys, and counts @hit in them. */
static void route_find(struct route *route, struct tallies *tallies, const struct hit *hit)
{
	struct tally **other = route->others;

	*other++ = tally_event(tallies, hit);
	route->rows[0] = tally_count(tallies, route->others[0], FACET_FUNCTION,
				     (uintptr_t)route->code->function, 0, hit);
	route->rows[1] = tally_site(tallies, route->rows[0], FACET_SITE, route->code, hit);
	for (size_t i = 0; i < ARRAY_SIZE(route->rows); i++) {
		*other++ = tally_thread(tallies, route->rows[i], hit);
		if (route->caller)
			*other++ = tally_site(tallies, route->rows[i], FACET_CALLER, route->caller,
					      hit);
	}
}

/* Moves the route's sums into its tallies. */
static void route_settle(struct route *route, struct tallies *tallies)
{
	struct tally sums;

	if (!route->samples)
		return;
	sums = (struct tally){ .samples = route->samples,
			       .weight = route->weight,
			       .wait = route->wait,
			       .weight_variance = route->weight_variance,
			       .wait_variance = route->wait_variance };
	tallies->root.samples += route->samples;
	for (size_t i = 0; i < ARRAY_SIZE(route->rows); i++)
		tally_add_sums(route->rows[i], &sums);
	for (size_t i = 0; i < ARRAY_SIZE(route->others); i++)
		if (route->others[i])
			tally_add_sums(route->others[i], &sums);
	route->samples = 0;
	route->weight = route->wait = route->weight_variance = route->wait_variance = 0;
}

static void code_take(void *state, const struct hit *hit)
{
	struct code_state *own = state;
	const struct code *code, *caller = NULL, *const *frames = NULL;
	size_t depth = 0;
	struct route *route;
	uint64_t hash;

	if (hit->is_branch)
		return;
	code = hit_code(hit);
	if (unlikely(!code->function->name) && (hit->sample->has & HAS(OFFSET)))
		code = symbols_by_offset(hit->symbols, code, hit->sample->offset);
	if (hit->sample->has & (HAS(STACK) | HAS(KERNEL_STACK))) {
		own->has_stacks = true;
		frames = symbols_sample_stack(hit->symbols, hit->process, hit->sample, &depth);
		caller = depth > 1 ? frames[1] : NULL;
	}

	hash = (uintptr_t)code + 3 * (uintptr_t)caller + 5 * (uintptr_t)hit->thread +
	       7 * (uintptr_t)hit->event;
	route = &own->routes[hash * UINT64_C(0x9e3779b97f4a7c15) >> (64 - ROUTE_BITS)];
	if (likely(route->code == code && route->caller == caller && route->thread == hit->thread &&
		   route->event == hit->event)) {
		route->samples++;
		route->weight += (double)hit->weight;
		route->wait += hit->wait;
		route->weight_variance += (double)hit->weight * (double)hit->weight;
		route->wait_variance += hit->wait * hit->wait;
	} else {
		route_settle(route, &own->tallies);
		*route = (struct route){ hit->event, hit->thread, code, caller };
		route_find(route, &own->tallies, hit);
	}
	for (size_t i = 0; hit_is_timed(hit) && i < ARRAY_SIZE(route->rows); i++)
		tally_time(route->rows[i], hit);
	if (frames)
		paths_add(&own->paths, hit, route->rows[0], frames, depth);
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

static void add_paths(const struct code_state *own, struct answer *answer)
{
	struct json_object *rows = json_get(answer->json, "functions", json_type_array);

	for (size_t i = 0; i < json_length(rows); i++) {
		struct json_object *row = json_object_array_get_idx(rows, i);

		paths_list(&own->paths, answer, json_object_get_userdata(row), row);
	}
	if (own->paths.unlisted && rows)
		limit_add(answer->limits, "partial",
			  "There are too many different stacks to keep, so %" PRIu64
			  " samples are missing from the hottest paths.",
			  own->paths.unlisted);
}

static void code_answer(void *state, struct answer *answer)
{
	static const struct event_rows functions = { "functions", FACET_FUNCTION, FACET_EVENT,
						     describe_row };
	static const struct event_rows lines = { "lines", FACET_SITE, FACET_FUNCTION,
						 describe_row };
	struct code_state *own = state;
	struct json_object *first;

	for (size_t i = 0; i < ARRAY_SIZE(own->routes); i++)
		route_settle(&own->routes[i], &own->tallies);
	if (answer->query->inclusive && own->has_stacks) {
		first = paths_answer_inclusive(&own->paths, answer);
	} else {
		first = tallies_answer(&own->tallies, answer,
				       answer->query->by_line ? &lines : &functions);
		add_paths(own, answer);
	}
	answer_used(answer, own->tallies.root.samples, "sampled instruction");
	if (!first) {
		buf_puts(&answer->summary,
			 "These records are branches; `dsctl report branches` reads them.");
		return;
	}
	buf_add_code(&answer->summary, first);
	buf_puts(&answer->summary, " has ");
	buf_add_share(&answer->summary, first);
	buf_puts(&answer->summary,
		 json_has(first, "self_share") ? ", with all that it calls." : ".");
	if (startswith(json_get_string(first, "event") ?: "", "page-faults"))
		buf_puts(&answer->summary, " For where the time goes, sample with -e cpu-clock.");
	if (!own->has_stacks)
		limit_add(answer->limits, "method", "The samples have no callers; %s adds them.",
			  answer->from_perf ? "perf record -g" : "-g");
}

const struct analysis analysis_code = {
	.size = sizeof(struct code_state),
	.names_code = true,
	.take = code_take,
	.answer = code_answer,
	.done = code_done,
};
