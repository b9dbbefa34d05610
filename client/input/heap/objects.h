/* SPDX-License-Identifier: MIT */
/* The live objects of one process, by address. Zeroed is empty. */
#pragma once

#include "base/table.h"

struct call_stack;

struct allocation {
	uint64_t address, size;
	uint64_t born; /* on the log's clock */
	struct call_stack *stack;
};

struct heap_objects {
	struct table buckets;
	size_t n, n_empty; /* objects; buckets */
	unsigned int levels; /* a bit for each that has been used */
};

void heap_objects_done(struct heap_objects *objects);
/* Fills the empty @to. It shares the memory of @from until either changes, as a fork does. */
void heap_objects_fork(struct heap_objects *to, const struct heap_objects *from);

/* Replaces an object of a like size at the same address. */
void heap_objects_add(struct heap_objects *objects, const struct allocation *object);
/* Returns 1 and the object that began at @address, or 0 if there is none. */
int heap_objects_remove(struct heap_objects *objects, uint64_t address, struct allocation *ret);
/* The object that holds @address, or NULL. Valid until the next change. */
const struct allocation *heap_objects_find(const struct heap_objects *objects, uint64_t address);

void heap_objects_visit(const struct heap_objects *objects,
			void (*visit)(const struct allocation *object));
