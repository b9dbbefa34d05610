// SPDX-License-Identifier: MIT
/* Samples by function and by line, with their callers. */
#include "analysis/paths.h"

#define ROUTE_SLOT_BITS 15
#define ROUTES_MAX (BIT(ROUTE_SLOT_BITS) / 4)

struct route_key {
	const struct known_event *event;
	const struct known_thread *thread;
	const struct code *code, *caller;
	uint64_t offset; /* plus 1; 0 if the sample has none */
};

/* The tallies that samples of one event, thread, instruction and caller go to. */
struct route {
	struct route_key key;
	uint64_t samples; /* these sums are not yet in the tallies */
	double weight, wait, weight_variance, wait_variance;
	struct tally *rows[2]; /* the function and the line */
	struct tally *others[5]; /* the event's, then the rows' threads and callers; or NULL */
};

struct code_state {
	struct tallies tallies;
	struct route *routes; /* a cache, which is emptied when it is full */
	size_t n_routes;
	uint16_t slots[BIT(ROUTE_SLOT_BITS)]; /* a hash table of their indices plus 1 */
	struct paths paths;
	bool has_stacks;
};

static void code_done(void *state)
{
	tallies_done(&((struct code_state *)state)->tallies);
	paths_done(&((struct code_state *)state)->paths);
	free(((struct code_state *)state)->routes);
}

/* Looks up the tallies of @route, which has its keys, and counts @hit in them. */
static void route_find(struct route *route, struct tallies *tallies, const struct hit *hit)
{
	const struct code *code = route->key.code;
	struct tally **other = route->others;

	if (!code->function->name && route->key.offset)
		code = symbols_by_offset(hit->symbols, code, hit->sample->offset);
	*other++ = tally_event(tallies, hit);
	route->rows[0] = tally_count(tallies, route->others[0], FACET_FUNCTION,
				     (uintptr_t)code->function, 0, hit);
	route->rows[1] = tally_site(tallies, route->rows[0], FACET_SITE, code, hit);
	for (size_t i = 0; i < ARRAY_SIZE(route->rows); i++) {
		*other++ = tally_thread(tallies, route->rows[i], hit);
		if (route->key.caller)
			*other++ = tally_site(tallies, route->rows[i], FACET_CALLER,
					      route->key.caller, hit);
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

static void code_settle(struct code_state *own)
{
	for (size_t i = 0; i < own->n_routes; i++)
		route_settle(&own->routes[i], &own->tallies);
}

/*
 * The slot of the route with @key, or the empty one where it belongs. The ip stands for the code,
 * so that the CPU can fetch the route while it still looks that up.
 */
static ALWAYS_INLINE uint16_t *code_slot(struct code_state *own, const struct route_key *key,
					 const struct sample *sample)
{
	const uint64_t hash =
		(sample->has & HAS(IP) ? sample->ip : (uintptr_t)key->code + key->offset) +
		((uintptr_t)key->caller << 12) + ((uintptr_t)key->thread << 24) +
		1021 * (uintptr_t)key->event;

	for (size_t i = hash * UINT64_C(0x9e3779b97f4a7c15) >> (64 - ROUTE_SLOT_BITS);;
	     i = (i + 1) % ARRAY_SIZE(own->slots)) {
		const struct route_key *known;

		if (unlikely(!own->slots[i]))
			return &own->slots[i];
		known = &own->routes[own->slots[i] - 1].key;
		if (likely(known->code == key->code && known->offset == key->offset &&
			   known->thread == key->thread && known->event == key->event &&
			   known->caller == key->caller))
			return &own->slots[i];
	}
}

static NOINLINE struct route *code_add_route(struct code_state *own, struct route_key key,
					     const struct hit *hit)
{
	struct route *route;

	if (own->n_routes == ROUTES_MAX) {
		code_settle(own);
		own->n_routes = 0;
		memset(own->slots, 0, sizeof(own->slots));
	}
	own->routes = own->routes ?: malloc(ROUTES_MAX * sizeof(*own->routes));
	route = &own->routes[own->n_routes++];
	*route = (struct route){ key };
	*code_slot(own, &key, hit->sample) = (uint16_t)own->n_routes;
	route_find(route, &own->tallies, hit);
	return route;
}

/* Returns the row of its function. */
static ALWAYS_INLINE struct tally *code_count(struct code_state *own, const struct hit *hit,
					      const struct code *code, const struct code *caller)
{
	const struct sample *sample = hit->sample;
	const struct route_key key = { hit->event, hit->thread, code, caller,
				       sample->has & HAS(OFFSET) ? sample->offset + 1 : 0 };
	const size_t slot = *code_slot(own, &key, sample);
	struct route *route;

	if (likely(slot)) {
		route = &own->routes[slot - 1];
		route->samples++;
		route->weight += (double)hit->weight;
		route->wait += hit->wait;
		route->weight_variance += (double)hit->weight * (double)hit->weight;
		route->wait_variance += hit->wait * hit->wait;
	} else {
		route = code_add_route(own, key, hit);
	}
	if (hit_is_timed(hit))
		tally_time(route->rows[1], hit);
	return route->rows[0];
}

static NOINLINE void code_take_stack(struct code_state *own, const struct hit *hit)
{
	const struct code *code = hit_code(hit);
	size_t depth;
	const struct code *const *frames =
		symbols_sample_stack(hit->symbols, hit->process, hit->sample, &depth);

	own->has_stacks = true;
	paths_add(&own->paths, hit, code_count(own, hit, code, depth > 1 ? frames[1] : NULL),
		  frames, depth);
}

static void code_take(void *state, const struct hit *hit)
{
	if (hit->is_branch)
		return;
	if (hit->sample->has & (HAS(STACK) | HAS(KERNEL_STACK)))
		code_take_stack(state, hit);
	else
		code_count(state, hit, hit_code(hit), NULL);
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

	json_for_each(row, rows)
		paths_list(&own->paths, answer, json_object_get_userdata(row), row);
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
	CLEANUP(json_object_putp) struct json_object *conclusion = NULL;
	struct json_object *first;

	code_settle(own);
	tally_for_each(event, &own->tallies.root, FACET_EVENT)
		tally_for_each(function, event, FACET_FUNCTION)
			tally_time_by_parts(function, FACET_SITE);
	if (answer->query->inclusive && own->has_stacks) {
		first = paths_answer_inclusive(&own->paths, answer);
		if (first)
			first = conclusion = paths_conclusion(answer, first);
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
