// SPDX-License-Identifier: MIT
/*
 * A sample costs one lookup of its path, and the path's sums reach its functions when an answer is
 * wanted. Past a budget, a new path is counted at once and not kept.
 */
#include "analysis/paths.h"

#define PATHS_BYTES_MAX (8 * MIB)
#define PATHS_SHOWN 5

struct path {
	struct path *next; /* with the same leaf */
	struct path *older; /* in this order ties do not depend on addresses */
	struct tally all, pending; /* the second are the sums that `inclusive` lacks */
	/* From here on, the key. */
	const struct known_event *event;
	const struct tally *leaf;
	uint32_t depth, cut;
	const struct function *functions[];
};

static size_t path_key_size(const struct path *path)
{
	return (size_t)((const char *)(path->functions + path->depth) - (const char *)&path->event);
}

void paths_done(struct paths *paths)
{
	table_done_free(&paths->by_hash);
	table_done(&paths->ends);
	tallies_done(&paths->inclusive);
	buf_done(&paths->current);
}

/* A recursive function counts once, with its outermost caller. */
static void path_settle(struct paths *paths, struct path *path)
{
	struct tallies *tallies = &paths->inclusive;
	struct tally *event, *row = NULL;

	if (!path->pending.samples)
		return;
	event = tally_get(tallies, &tallies->root, FACET_EVENT, (uintptr_t)path->event, 0);
	tally_add_sums(event, &path->pending);
	paths->serial++;
	for (size_t i = path->depth; i--;) {
		row = tally_get(tallies, event, FACET_INCLUSIVE, (uintptr_t)path->functions[i], 0);
		if (row->inclusive.last_path == paths->serial)
			continue;
		row->inclusive.last_path = paths->serial;
		row->inclusive.depth = MAX(row->inclusive.depth, path->depth - i - 1);
		tally_add_sums(row, &path->pending);
		if (i + 1 < path->depth)
			tally_add_sums(tally_get(tallies, row, FACET_CALLER,
						 (uintptr_t)path->functions[i + 1], 0),
				       &path->pending);
	}
	if (row)
		row->inclusive.own = path->leaf;
	path->pending = (struct tally){ 0 };
}

/* Returns a copy of @path, or @path itself if there is no room. */
static struct path *paths_keep(struct paths *paths, struct path *path, uint64_t key)
{
	const size_t size = offsetof(struct path, event) + path_key_size(path);
	struct path *kept;

	path->all = path->pending = (struct tally){ 0 };
	if (paths->bytes >= PATHS_BYTES_MAX)
		return path;
	kept = memcpy(malloc(size), path, size);
	table_put(&paths->by_hash, key, kept);
	kept->next = table_get(&paths->ends, (uintptr_t)path->leaf);
	table_put(&paths->ends, (uintptr_t)path->leaf, kept);
	kept->older = paths->newest;
	paths->newest = kept;
	paths->bytes += size;
	return kept;
}

void paths_add(struct paths *paths, const struct hit *hit, const struct tally *leaf,
	       const struct code *const *frames, size_t depth)
{
	struct path *path, *current = (void *)buf_reserve(
				   &paths->current, sizeof(*current) + depth * sizeof(void *));
	uint64_t key;

	current->event = hit->event;
	current->leaf = leaf;
	current->depth = (uint32_t)depth;
	current->cut = (hit->sample->has & HAS(STACK_CUT)) && hit->sample->stack_cut;
	for (size_t i = 0; i < depth; i++)
		current->functions[i] = i ? frames[i]->function : tally_key(leaf);

	key = hash_bytes(&current->event, path_key_size(current));
	while ((path = table_get(&paths->by_hash, key)) &&
	       (path->depth != depth ||
		memcmp(&path->event, &current->event, path_key_size(current)) != 0))
		key++;
	path = path ?: paths_keep(paths, current, key);
	tally_add(&path->all, hit);
	if (hit->inclusive)
		tally_add(&path->pending, hit);
	if (path == current) {
		paths->unlisted++;
		path_settle(paths, path);
	}
}

void paths_list(const struct paths *paths, struct answer *answer, const struct tally *leaf,
		struct json_object *json)
{
	CLEANUP(ranking_done) struct ranking ranking = { 0 };
	struct json_object *list;

	for (struct path *path = table_get(&paths->ends, (uintptr_t)leaf); path;
	     path = path->next) {
		path->all.serial = UINT64_MAX - ranking.n;
		array_grow(&ranking.at, ranking.n);
		ranking.at[ranking.n++] = (struct ranked){ &path->all };
	}
	if (!ranking.n)
		return;
	ranking_sort(&ranking, SORT_COST);
	list = json_set(json, "paths", json_object_new_array());
	for (size_t i = 0; i < MIN(ranking.n, PATHS_SHOWN); i++) {
		const struct path *path = container_of(ranking.at[i].tally, struct path, all);
		struct json_object *entry = json_append(list, json_object_new_object());
		struct json_object *stack = json_set(entry, "stack", json_object_new_array());

		for (size_t k = 0; k < path->depth; k++)
			json_append(stack, json_string(path->functions[k]->label->str));
		if (path->cut)
			json_set_bool(entry, "stack_cut", true);
		tally_to_json(answer, &path->all, leaf, entry);
	}
}

static void describe_caller(struct answer *answer, const struct tally *caller,
			    struct json_object *json)
{
	function_to_json(tally_key(caller), json);
}

static void describe_inclusive(struct answer *answer, const struct tally *row,
			       struct json_object *json)
{
	const struct tally *own = row->inclusive.own;

	function_to_json(tally_key(row), json);
	json_set_uint(json, "self_samples", own ? own->samples : 0);
	json_set_share(json, "self_share", own ? own->weight : 0, row->parent->weight);
	tally_list(answer, row, FACET_CALLER, describe_caller, json, "callers");
}

/* The top rows are where threads begin. This is the innermost that has over half as much. */
static const struct tally *innermost_costly(const struct tally *event)
{
	const struct tally *best = NULL;
	double most = 0;

	tally_for_each(row, event, FACET_INCLUSIVE)
		most = MAX(most, tally_cost(row, event));
	tally_for_each(row, event, FACET_INCLUSIVE) {
		const struct function *function = tally_key(row);
		const double cost = tally_cost(row, event);

		if (2 * cost <= most || (!function->name && !function->size))
			continue;
		if (!best || cost < tally_cost(best, event) ||
		    (cost == tally_cost(best, event) &&
		     row->inclusive.depth > best->inclusive.depth))
			best = row;
	}
	return best;
}

struct json_object *paths_conclusion(struct answer *answer, struct json_object *first)
{
	const struct tally *top = json_object_get_userdata(first);
	const struct tally *row = innermost_costly(top->parent) ?: top;
	struct json_object *json = json_object_new_object();

	json_copy(json, first, "event", json_type_string);
	tally_to_json(answer, row, row->parent, json);
	describe_inclusive(answer, row, json);
	return json;
}

struct json_object *paths_answer_inclusive(struct paths *paths, struct answer *answer)
{
	static const struct event_rows rows = { "functions", FACET_INCLUSIVE, FACET_EVENT,
						describe_inclusive };
	struct tallies *tallies = &paths->inclusive;

	for (struct path *path = paths->newest; path; path = path->older)
		path_settle(paths, path);
	tally_for_each(event, &tallies->root, FACET_EVENT)
		tally_for_each(row, event, FACET_INCLUSIVE)
			if (row->inclusive.own)
				unnamed_add_code(&answer->unnamed, tally_key(row),
						 row->inclusive.own->samples,
						 row->inclusive.own->weight);
	return tallies_answer(tallies, answer, &rows);
}
