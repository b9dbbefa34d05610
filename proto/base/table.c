/* SPDX-License-Identifier: MIT */
/* Linear probing, at most half full; a removal shifts its successors back. */
#include "base/table.h"

void table_done(struct table *table)
{
	free(table->slots);
	*table = (struct table){ 0 };
}

void table_done_free(struct table *table)
{
	table_for_each(slot, table)
		free(slot->value);
	table_done(table);
}

static struct table_slot *table_find(const struct table *table, uint64_t key)
{
	size_t i = table_home(table, key);

	while (table->slots[i].value && table->slots[i].key != key)
		i = (i + 1) & table->mask;
	return &table->slots[i];
}

static int table_grow(struct table *table)
{
	struct table next = { .mask = (table->mask * 2 + 1) | 15, .count = table->count };

	next.slots = calloc(next.mask + 1, sizeof(*next.slots));
	if (!next.slots)
		return -ENOMEM;

	table_for_each(slot, table)
		*table_find(&next, slot->key) = *slot;
	free(table->slots);
	*table = next;
	return 0;
}

int table_put(struct table *table, uint64_t key, void *value)
{
	if (!table_get(table, key)) {
		if (table->count * 2 >= table->mask && table_grow(table) < 0)
			return -ENOMEM;
		table->count++;
	}
	*table_find(table, key) = (struct table_slot){ key, value };
	return 0;
}

void *table_ensure(struct table *table, uint64_t key, size_t size)
{
	void *value = table_get(table, key);

	if (!value && (value = calloc(1, size)) && table_put(table, key, value) < 0)
		free(STEAL(value));
	return value;
}

void *table_remove(struct table *table, uint64_t key)
{
	void *value = table_get(table, key);
	size_t hole, mask = table->mask;

	if (!value)
		return NULL;

	hole = (size_t)(table_find(table, key) - table->slots);
	for (size_t i = (hole + 1) & mask; table->slots[i].value; i = (i + 1) & mask) {
		size_t home = table_home(table, table->slots[i].key);

		if (((i - home) & mask) >= ((i - hole) & mask)) {
			table->slots[hole] = table->slots[i];
			hole = i;
		}
	}
	table->slots[hole].value = NULL;
	table->count--;
	return value;
}

void table_prune(struct table *table, bool (*drop)(uint64_t key, void *value, void *context),
		 void *context)
{
	for (size_t i = 0; table->count && i <= table->mask; i++) {
		struct table_slot *slot = &table->slots[i];

		while (slot->value && drop(slot->key, slot->value, context))
			table_remove(table, slot->key);
	}
}

uint64_t hash_bytes(const void *data, size_t len)
{
	const unsigned char *p = data;
	uint64_t hash = len, word;

	for (;; p += sizeof(word), len -= sizeof(word)) {
		word = 0;
		if (len >= sizeof(word))
			memcpy(&word, p, sizeof(word));
		else if (len)
			memcpy(&word, p, len);
		hash = (hash ^ word) * UINT64_C(0xff51afd7ed558ccd);
		hash ^= hash >> 29;
		if (len <= sizeof(word))
			return hash;
	}
}

uint64_t hash_pair(uint64_t a, uint64_t b)
{
	return hash_bytes((uint64_t[]){ a, b }, 2 * sizeof(uint64_t));
}
