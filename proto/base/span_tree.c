/* SPDX-License-Identifier: MIT */
/*
 * No node is empty, all leaves are at one depth, and a node with more than one reference never
 * changes. Nodes are not merged: one that shrinks gives its memory back, and only a split, which
 * takes many insertions, makes the tree taller.
 */
#include "base/span_tree.h"

#define ELEMENTS_MAX 32
#define ELEMENTS_STEP 4 /* by which a node's capacity grows */

static struct span_node *dropped;
static void (*wake_freer)(void);

void span_usage_add(struct span_usage *usage, ssize_t bytes)
{
	if (!usage)
		return;
	usage->bytes += (size_t)bytes;
	if (usage->dropped && !usage->bytes)
		free(usage);
}

void span_usage_drop(struct span_usage *usage)
{
	usage->dropped = true;
	span_usage_add(usage, 0);
}

static uint64_t *node_at(const struct span_node *node, size_t i)
{
	return (uint64_t *)node->elements + i * (node->size / sizeof(uint64_t));
}

static struct span_branch *node_branch(const struct span_node *node, size_t i)
{
	return (void *)node_at(node, i);
}

/* The index of the first element that ends after @address, or node->n. */
static size_t node_search(const struct span_node *node, uint64_t address)
{
	const uint64_t *found = span_node_search(node, node->size, address);

	return (uint32_t)((found - node->elements) * sizeof(*found)) / node->size +
	       (found[1] <= address);
}

static size_t node_bytes(const struct span_node *node)
{
	return sizeof(*node) + (size_t)node->capacity * node->size;
}

static struct span_node *node_new(const struct span_tree *tree, uint8_t height, size_t room)
{
	const struct span_node head = {
		.refs = 1,
		.capacity = (uint8_t)((room + ELEMENTS_STEP - 1) / ELEMENTS_STEP * ELEMENTS_STEP),
		.size = height ? sizeof(struct span_branch) : tree->type->size,
		.height = height,
		.type = tree->type,
		.usage = tree->usage,
	};
	struct span_node *node = malloc(node_bytes(&head));

	*node = head;
	span_usage_add(node->usage, (ssize_t)node_bytes(node));
	return node;
}

/* Its elements have been released or moved. */
static void node_free(struct span_node *node)
{
	span_usage_add(node->usage, -(ssize_t)node_bytes(node));
	free(node);
}

static void node_unref(struct span_node *node);

static void node_release(const struct span_node *node, size_t i)
{
	if (node->height)
		node_unref(node_branch(node, i)->node);
	else if (node->type->release)
		node->type->release(node_at(node, i));
}

static void node_destroy(struct span_node *node)
{
	for (size_t i = 0; i < node->n; i++)
		node_release(node, i);
	node_free(node);
}

static void node_unref(struct span_node *node)
{
	if (!node || --node->refs)
		return;
	if (!node->height || !wake_freer) {
		node_destroy(node);
		return;
	}
	if (!dropped)
		wake_freer();
	node->next_dropped = dropped;
	dropped = node;
}

void span_trees_free_later(void (*wake)(void))
{
	wake_freer = wake;
}

bool span_trees_free_some(void)
{
	struct span_node *node = dropped;

	if (node) {
		dropped = node->next_dropped;
		node_destroy(node);
	}
	return dropped;
}

/* Makes *@slot a node that only @tree has, with room for @more elements. */
static struct span_node *node_own(const struct span_tree *tree, struct span_node **slot,
				  size_t more)
{
	struct span_node *old = *slot, *node;
	const size_t room = old->n + more;

	if (old->refs == 1 && room <= old->capacity && old->capacity <= 2 * room + ELEMENTS_STEP)
		return old;

	*slot = node = node_new(tree, old->height, room);
	node->n = old->n;
	memcpy(node->elements, old->elements, (size_t)old->n * old->size);
	if (!--old->refs) {
		node_free(old);
		return node;
	}
	for (size_t i = 0; i < node->n; i++) {
		if (node->height)
			node_branch(old, i)->node->refs++;
		else if (tree->type->hold)
			tree->type->hold(node_at(node, i));
	}
	return node;
}

static struct span_branch branch_to(struct span_node *node)
{
	struct span_branch branch = { node->elements[0], node_at(node, node->n - 1)[1], node,
				      node->height ? 0 : node->n };

	for (size_t i = 0; node->height && i < node->n; i++)
		branch.count += node_branch(node, i)->count;
	return branch;
}

/* Adds @element at index @i of an owned node. If it had to be split, returns its upper half. */
static struct span_node *node_add(const struct span_tree *tree, struct span_node **slot, size_t i,
				  const void *element)
{
	const size_t half = ELEMENTS_MAX / 2;
	struct span_node *node = *slot, *upper = NULL;

	if (node->n == ELEMENTS_MAX) {
		upper = node_new(tree, node->height, half + 1);
		upper->n = node->n = half;
		memcpy(upper->elements, node_at(node, half), half * node->size);
	}
	if (upper && i > half) {
		node = upper;
		i -= half;
	} else {
		node = node_own(tree, slot, 1);
	}
	memmove(node_at(node, i + 1), node_at(node, i), (node->n - i) * node->size);
	memcpy(node_at(node, i), element, node->size);
	node->n++;
	return upper;
}

/* Returns as node_add() does. */
static struct span_node *node_insert(const struct span_tree *tree, struct span_node **slot,
				     const uint64_t *item)
{
	struct span_node *node = node_own(tree, slot, 0), *upper;
	size_t i = node_search(node, item[0]);
	struct span_branch *branch, added;

	if (!node->height)
		return node_add(tree, slot, i, item);

	i -= i == node->n;
	branch = node_branch(node, i);
	upper = node_insert(tree, &branch->node, item);
	if (!upper) {
		*branch = (struct span_branch){ MIN(branch->start, item[0]),
						MAX(branch->end, item[1]), branch->node,
						branch->count + 1 };
		return NULL;
	}
	*branch = branch_to(branch->node);
	added = branch_to(upper);
	return node_add(tree, slot, i + 1, &added);
}

/* Nothing may overlap @item. */
static void span_tree_insert(struct span_tree *tree, const void *item)
{
	struct span_node *upper, *root;

	tree->count++;
	if (!tree->root) {
		tree->root = node_new(tree, 0, 1);
		node_add(tree, &tree->root, 0, item);
		return;
	}
	upper = node_insert(tree, &tree->root, item);
	if (!upper)
		return;
	root = node_new(tree, upper->height + 1, 2);
	*node_branch(root, root->n++) = branch_to(tree->root);
	*node_branch(root, root->n++) = branch_to(upper);
	tree->root = root;
}

/* Removes every item that overlaps the range. *@slot becomes NULL if none is left. */
static void node_remove(const struct span_tree *tree, struct span_node **slot, uint64_t start,
			uint64_t end)
{
	struct span_node *node = node_own(tree, slot, 0);
	size_t i = node_search(node, start), kept = i;

	for (; i < node->n && node_at(node, i)[0] < end; i++) {
		struct span_node *child;

		if (!node->height || (node_at(node, i)[0] >= start && node_at(node, i)[1] <= end)) {
			node_release(node, i);
			continue;
		}
		child = node_branch(node, i)->node;
		node_remove(tree, &child, start, end);
		if (child)
			*node_branch(node, kept++) = branch_to(child);
	}
	memmove(node_at(node, kept), node_at(node, i), (node->n - i) * node->size);
	node->n -= i - kept;
	if (!node->n)
		node_free(STEAL(*slot));
}

static void span_tree_remove(struct span_tree *tree, uint64_t start, uint64_t end)
{
	node_remove(tree, &tree->root, start, end);
	while (tree->root && tree->root->height && tree->root->n == 1) {
		struct span_node *root = node_own(tree, &tree->root, 0);

		tree->root = node_branch(root, 0)->node;
		node_free(root);
	}
	tree->count = tree->root ? branch_to(tree->root).count : 0;
}

void span_tree_cut(struct span_tree *tree, uint64_t start, uint64_t end)
{
	const struct span_type *type = tree->type;
	const uint64_t *first = span_tree_next(tree, type->size, start), *last;
	uint64_t rests[2][SPAN_ITEM_MAX / sizeof(uint64_t)];
	size_t n = 0;

	if (!first || first[0] >= end || start >= end)
		return;
	last = first[1] >= end ? first : span_tree_before(tree, end);
	if (first[0] < start) {
		memcpy(rests[n], first, type->size);
		rests[n++][1] = start;
	}
	if (last[1] > end) {
		memcpy(rests[n], last, type->size);
		if (type->advance)
			type->advance(rests[n], end - last[0]);
		rests[n++][0] = end;
	}

	for (size_t i = 0; i < n && type->hold; i++)
		type->hold(rests[i]);
	span_tree_remove(tree, start, end);
	for (size_t i = 0; i < n; i++)
		span_tree_insert(tree, rests[i]);
}

void span_tree_put(struct span_tree *tree, const void *item)
{
	const uint64_t *range = item;

	span_tree_cut(tree, range[0], range[1]);
	span_tree_insert(tree, item);
}

void span_tree_clear(struct span_tree *tree)
{
	node_unref(STEAL(tree->root));
	tree->count = 0;
}

void span_tree_copy(struct span_tree *tree, const struct span_tree *from)
{
	if (from->root)
		from->root->refs++;
	node_unref(tree->root);
	tree->root = from->root;
	tree->count = from->count;
	tree->type = from->type;
}

void *span_tree_edit(struct span_tree *tree, uint64_t address)
{
	struct span_node *node = node_own(tree, &tree->root, 0);

	while (node->height)
		node = node_own(tree, &node_branch(node, node_search(node, address))->node, 0);
	return node_at(node, node_search(node, address));
}

const void *span_tree_before(const struct span_tree *tree, uint64_t address)
{
	for (const struct span_node *node = tree->root; node;) {
		size_t i = node_search(node, address);

		if ((i == node->n || node_at(node, i)[0] >= address) && !i--)
			break;
		if (!node->height)
			return node_at(node, i);
		node = node_branch(node, i)->node;
	}
	return NULL;
}

uint64_t span_tree_shared_until(const struct span_tree *a, const struct span_tree *b,
				uint64_t address)
{
	const struct span_node *one = a->root, *other = b->root;

	while (one && other && one != other) {
		size_t i;

		if (one->height < other->height)
			SWAP(one, other);
		i = one->height ? node_search(one, address) : one->n;
		one = i < one->n ? node_branch(one, i)->node : NULL;
	}
	return one && other ? MAX(address, node_at(one, one->n - 1)[1]) : address;
}
