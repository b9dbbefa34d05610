// SPDX-License-Identifier: MIT
#include "export/flame.h"

#include "base/json.h"

/* A node stays if it has this share of its event's estimate or latency. That bounds the page. */
#define THINNEST 20000
#define NO_NODE UINT32_MAX

struct node {
	uint32_t parent, root;
	uint32_t place; /* in the JSON */
	uint32_t name;
	double weights[WEIGHT_COUNT];
};

/* The tables lead to an index plus 1. */
struct flame {
	struct node *nodes;
	const struct text **names;
	struct table children, name_ids;
};

static void flame_done(struct flame *flame)
{
	free(flame->nodes);
	free(flame->names);
	table_done(&flame->children);
	table_done(&flame->name_ids);
}

/* Adds @stack to the child of *@at that has @name, and moves there. */
static void flame_descend(struct flame *flame, uint32_t *at, const struct text *name,
			  const struct stack *stack)
{
	uintptr_t id = (uintptr_t)table_get(&flame->name_ids, (uintptr_t)name), child;
	uint64_t key;

	if (!id) {
		id = flame->name_ids.count + 1;
		array_grow(&flame->names, id - 1);
		table_put(&flame->name_ids, (uintptr_t)name, (void *)id);
		flame->names[id - 1] = name;
	}

	key = (uint64_t)*at << 32 | id;
	child = (uintptr_t)table_get(&flame->children, key);
	if (!child) {
		child = flame->children.count + 1;
		array_grow(&flame->nodes, child - 1);
		table_put(&flame->children, key, (void *)child);
		flame->nodes[child - 1] = (struct node){
			.parent = *at,
			.root = *at == NO_NODE ? (uint32_t)child - 1 : flame->nodes[*at].root,
			.name = (uint32_t)id - 1,
		};
	}

	*at = (uint32_t)child - 1;
	for (enum weight i = 0; i < WEIGHT_COUNT; i++)
		flame->nodes[*at].weights[i] += stack->weights[i];
}

static void flame_add(struct flame *flame, struct stacks *stacks, const struct stack *stack)
{
	uint32_t at = NO_NODE;

	flame_descend(flame, &at, stack->labels.event, stack);
	flame_descend(flame, &at, stack->labels.comm, stack);
	for (size_t i = stack->depth; i--;)
		for (size_t level = 0; level <= stack->frames[i]->n_inlined; level++)
			flame_descend(flame, &at,
				      stacks_name(stacks, code_function(stack->frames[i], level)),
				      stack);
}

static bool flame_shows(const struct flame *flame, const struct node *node)
{
	const struct node *root = &flame->nodes[node->root];

	if (node->parent != NO_NODE && flame->nodes[node->parent].place == NO_NODE)
		return false;
	return node->weights[WEIGHT_PERIOD] * THINNEST > root->weights[WEIGHT_PERIOD] ||
	       node->weights[WEIGHT_LATENCY] * THINNEST > root->weights[WEIGHT_LATENCY];
}

struct json_object *flame_to_json(struct stacks *stacks)
{
	struct json_object *json = json_object_new_object();
	struct json_object *names = json_set(json, "names", json_object_new_array());
	struct json_object *nodes = json_set(json, "nodes", json_object_new_array());
	struct json_object *samples = json_set(json, "samples", json_object_new_array());
	CLEANUP(flame_done) struct flame flame = { 0 };
	CLEANUP(freep) uint32_t *name_places = NULL; /* plus 1 */

	for (size_t i = 0; i < stacks->n; i++)
		flame_add(&flame, stacks, stacks->all[i]);
	name_places = calloc(flame.name_ids.count + 1, sizeof(*name_places));

	for (size_t i = 0; i < flame.children.count; i++) {
		struct node *node = &flame.nodes[i];
		const struct text *name = flame.names[node->name];
		struct json_object *entry;

		node->place = flame_shows(&flame, node) ? (uint32_t)json_length(nodes) : NO_NODE;
		if (node->place == NO_NODE)
			continue;
		if (!name_places[node->name]) {
			json_append(names, json_string(name ? name->str : "[unknown]"));
			name_places[node->name] = (uint32_t)json_length(names);
		}

		entry = json_append(nodes, json_object_new_array_ext(4));
		json_append(entry,
			    json_object_new_int(node->parent == NO_NODE
							? -1
							: (int)flame.nodes[node->parent].place));
		json_append(entry, json_object_new_int((int)name_places[node->name] - 1));
		append_weight(entry, node->weights[WEIGHT_PERIOD]);
		append_weight(entry, node->weights[WEIGHT_LATENCY]);
		append_weight(samples, node->weights[WEIGHT_SAMPLES]);
	}
	json_set_uint(json, "hidden", flame.children.count - json_length(nodes));
	return json;
}
