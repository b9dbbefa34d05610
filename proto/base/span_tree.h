/* SPDX-License-Identifier: MIT */
/*
 * An ordered set of disjoint address ranges: a B-tree whose copies share their nodes until one of
 * them changes. Copying takes constant time, and everything else logarithmic time.
 *
 * An item is a struct that begins with `uint64_t start, end`. A pointer to one is valid until its
 * tree changes.
 */
#pragma once

#include "base/util.h"

#define SPAN_ITEM_MAX 64 /* bytes */

struct span_type {
	uint8_t size;
	/* Optional: for the references that an item has. */
	void (*hold)(const void *item);
	void (*release)(const void *item);
	/* Optional: @item is about to lose its first @bytes. */
	void (*advance)(void *item, uint64_t bytes);
};

/* The memory that somebody's changes have allocated, whichever trees hold it now. */
struct span_usage {
	size_t bytes;
	bool dropped; /* it is freed when @bytes gets to 0 */
};

struct span_node {
	uint32_t refs;
	uint8_t n, capacity, size; /* of its elements */
	uint8_t height; /* 0 if they are items, and otherwise they are branches */
	union {
		const struct span_type *type;
		struct span_node *next_dropped;
	};
	struct span_usage *usage;
	uint64_t elements[];
};

struct span_branch {
	uint64_t start, end;
	struct span_node *node;
	size_t count; /* of the items below it */
};

/* Empty, if only @type and perhaps @usage are set. */
struct span_tree {
	struct span_node *root;
	size_t count;
	const struct span_type *type;
	struct span_usage *usage; /* borrowed, or NULL */
};

/* Takes NULL. */
void span_usage_add(struct span_usage *usage, ssize_t bytes);
void span_usage_drop(struct span_usage *usage);

void span_tree_clear(struct span_tree *tree);
/* Gives @tree the items of @from in place of its own. */
void span_tree_copy(struct span_tree *tree, const struct span_tree *from);
/* Leaves a hole from @start to @end. An item that reaches into it is shortened or split. */
void span_tree_cut(struct span_tree *tree, uint64_t start, uint64_t end);
/* Puts a copy of @item, which is not empty, in place of what it overlaps. Takes its references. */
void span_tree_put(struct span_tree *tree, const void *item);
/* The item that holds @address, which must exist. All but its range may be changed. */
void *span_tree_edit(struct span_tree *tree, uint64_t address);

/* The last item that starts below @address, or NULL. */
const void *span_tree_before(const struct span_tree *tree, uint64_t address);
/* How far from @address on the two trees share a node, and so are equal; or @address. */
uint64_t span_tree_shared_until(const struct span_tree *a, const struct span_tree *b,
				uint64_t address);

/*
 * Freeing a tree takes linear time. A program that cannot wait for that sets @wake, which is called
 * when there is something to free, and then calls span_trees_free_some() until that gives false.
 */
void span_trees_free_later(void (*wake)(void));
bool span_trees_free_some(void);

/* The first of the node's elements that ends after @address; or else its last. */
static ALWAYS_INLINE const uint64_t *span_node_search(const struct span_node *node, size_t size,
						      uint64_t address)
{
	const size_t words = size / sizeof(uint64_t);
	const uint64_t *low = node->elements;

	/* Without a branch on the address, which nothing could predict. */
	for (size_t n = node->n; n > 1; n -= n / 2) {
		const uint64_t *upper = low + n / 2 * words;

		low = upper[1 - (ptrdiff_t)words] <= address ? upper : low;
	}
	return low;
}

/* The item that holds @address, or else the first one above it; or NULL. @size is the type's. */
static ALWAYS_INLINE const void *span_tree_next(const struct span_tree *tree, size_t size,
						uint64_t address)
{
	const struct span_node *node = tree->root;
	const uint64_t *item;

	if (!node)
		return NULL;
	for (unsigned int height = node->height; height; height--) {
		const struct span_branch *branch =
			(const void *)span_node_search(node, sizeof(*branch), address);

		node = branch->node;
	}
	item = span_node_search(node, size, address);
	return item[1] > address ? item : NULL;
}

/* The item that holds @address, or NULL. */
static ALWAYS_INLINE const void *span_tree_find(const struct span_tree *tree, size_t size,
						uint64_t address)
{
	const uint64_t *item = span_tree_next(tree, size, address);

	return item && item[0] <= address ? item : NULL;
}
