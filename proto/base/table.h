/* SPDX-License-Identifier: MIT */
/* A hash table from 64-bit keys to pointers that are not NULL. Zeroed is empty. */
#pragma once

#include "base/util.h"

struct table_slot {
	uint64_t key;
	void *value;
};

struct table {
	struct table_slot *slots;
	size_t mask, count;
};

/* Frees the table, but not its values. */
void table_done(struct table *table);
/* Frees the table and calls free() on every value. */
void table_done_free(struct table *table);

static inline size_t table_home(const struct table *table, uint64_t key)
{
	key *= UINT64_C(0x9e3779b97f4a7c15);
	return (key ^ key >> 32) & table->mask;
}

static inline void *table_get(const struct table *table, uint64_t key)
{
	if (!table->count)
		return NULL;
	for (size_t i = table_home(table, key);; i = (i + 1) & table->mask)
		if (!table->slots[i].value || table->slots[i].key == key)
			return table->slots[i].value;
}

/* Adds or replaces; replacing cannot fail. */
int table_put(struct table *table, uint64_t key, void *value);
/* The value of @key. If there is none, that becomes @size zeroed bytes from calloc(). */
void *table_ensure(struct table *table, uint64_t key, size_t size);
/* Returns the value that was there, or NULL. */
void *table_remove(struct table *table, uint64_t key);
/* Removes every entry for which @drop returns true. It may see a kept entry twice. */
void table_prune(struct table *table, bool (*drop)(uint64_t key, void *value, void *context),
		 void *context);

/* Declares @slot. The body must not add or remove entries. */
#define table_for_each(slot, table)                                  \
	for (struct table_slot *slot = (table)->slots;               \
	     slot && slot <= (table)->slots + (table)->mask; slot++) \
		if (!slot->value) {                                  \
		} else

uint64_t hash_bytes(const void *data, size_t len);
uint64_t hash_pair(uint64_t a, uint64_t b);
