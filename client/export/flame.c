// SPDX-License-Identifier: MIT
/*
 * The whole tree would be far larger than the stacks. But in sorted stacks, those of a node follow
 * each other, so only the nodes of the current stack are open, and a thin one is dropped at its
 * end.
 */
#include "export/flame.h"

#include "export/export.h"
#include "export/stack_names.h"

/* A node stays if it has this share of its event's estimate or latency. That bounds the page. */
#define THINNEST 20000

struct node {
	const struct text *name;
	const struct stack *first; /* the earliest that passes through it */
	size_t depth;
	size_t id, parent; /* from 1; an event has the parent 0 */
	double weights[WEIGHT_COUNT];
};

struct flame {
	struct stack_names names;
	struct table totals; /* each event's weights, by its name */
	struct node *open; /* outermost first */
	struct node *kept;
	size_t n_open, n_kept, n_nodes;
	struct table node_places, name_places; /* in the JSON, plus 1 */
};

static void flame_done(struct flame *flame)
{
	stack_names_done(&flame->names);
	table_done_free(&flame->totals);
	free(flame->open);
	free(flame->kept);
	table_done(&flame->node_places);
	table_done(&flame->name_places);
}

static void add_weights(double *to, const double *weights)
{
	for (enum weight i = 0; i < WEIGHT_COUNT; i++)
		to[i] += weights[i];
}

static double *flame_totals(struct flame *flame, const struct text *event)
{
	return table_ensure(&flame->totals, (uintptr_t)event, WEIGHT_COUNT * sizeof(double));
}

/* Ends the open nodes from @depth on. */
static void flame_close(struct flame *flame, size_t depth)
{
	while (flame->n_open > depth) {
		struct node *node = &flame->open[--flame->n_open];
		const double *totals = flame_totals(flame, flame->open[0].name);

		if (node->depth) {
			add_weights(node[-1].weights, node->weights);
			node[-1].first = MIN(node[-1].first, node->first);
		}
		if (node->weights[WEIGHT_PERIOD] * THINNEST > totals[WEIGHT_PERIOD] ||
		    node->weights[WEIGHT_LATENCY] * THINNEST > totals[WEIGHT_LATENCY]) {
			array_grow(&flame->kept, flame->n_kept);
			flame->kept[flame->n_kept++] = *node;
		}
	}
}

static void flame_add(struct flame *flame, const struct stack *stack)
{
	struct name_cursor cursor = name_cursor_begin(stack);
	size_t depth = 0;
	struct node *leaf;

	do {
		const struct text *name = name_cursor_next(&cursor, &flame->names);

		if (depth < flame->n_open && flame->open[depth].name != name)
			flame_close(flame, depth);
		if (depth == flame->n_open) {
			array_grow(&flame->open, depth);
			flame->open[flame->n_open++] =
				(struct node){ name, stack, depth, ++flame->n_nodes,
					       depth ? flame->open[depth - 1].id : 0 };
		}
		leaf = &flame->open[depth++];
	} while (!name_cursor_ended(&cursor));
	add_weights(leaf->weights, stack->weights);
	leaf->first = MIN(leaf->first, stack);
}

static int node_compare(const void *left, const void *right)
{
	const struct node *a = left, *b = right;

	if (a->first != b->first)
		return a->first < b->first ? -1 : 1;
	return (a->depth > b->depth) - (a->depth < b->depth);
}

/* Leaves the nodes that are wide enough in `kept`, in the order of their appearance. */
static void flame_build(struct flame *flame, struct stacks *stacks)
{
	stacks_for_each(stack, stacks)
		add_weights(flame_totals(flame, stack_labels(stacks, stack)->event),
			    stack->weights);
	stack_names_sort(&flame->names);
	for (size_t i = 0; i < stacks->n; i++)
		flame_add(flame, flame->names.sorted[i]);
	flame_close(flame, 0);
	if (flame->n_kept)
		qsort(flame->kept, flame->n_kept, sizeof(*flame->kept), node_compare);
}

static struct json_object *place_to_json(const struct table *places, uint64_t key)
{
	return json_object_new_int((int)(uintptr_t)table_get(places, key) - 1);
}

struct json_object *flame_to_json(struct stacks *stacks)
{
	struct json_object *json = json_object_new_object();
	struct json_object *names = json_set(json, "names", json_object_new_array());
	struct json_object *nodes = json_set(json, "nodes", json_object_new_array());
	struct json_object *samples = json_set(json, "samples", json_object_new_array());
	CLEANUP(flame_done) struct flame flame = { { stacks, true } };

	flame_build(&flame, stacks);
	for (size_t i = 0; i < flame.n_kept; i++) {
		const struct node *node = &flame.kept[i];
		struct json_object *entry = json_append(nodes, json_object_new_array_ext(4));

		table_put(&flame.node_places, node->id, (void *)(i + 1));
		if (!table_get(&flame.name_places, (uintptr_t)node->name)) {
			json_append(names, json_string(node->name ? node->name->str : "[unknown]"));
			table_put(&flame.name_places, (uintptr_t)node->name,
				  (void *)json_length(names));
		}
		json_append(entry, place_to_json(&flame.node_places, node->parent));
		json_append(entry, place_to_json(&flame.name_places, (uintptr_t)node->name));
		append_weight(entry, node->weights[WEIGHT_PERIOD]);
		append_weight(entry, node->weights[WEIGHT_LATENCY]);
		append_weight(samples, node->weights[WEIGHT_SAMPLES]);
	}
	json_set_uint(json, "hidden", flame.n_nodes - flame.n_kept);
	return json;
}
