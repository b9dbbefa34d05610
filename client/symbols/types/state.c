/* SPDX-License-Identifier: MIT */
#include "symbols/types/state.h"

#define VALUES_MAX MIB

static const struct value unknown = { .stride = 1 };

void value_pool_done(struct value_pool *pool)
{
	table_done(&pool->values);
	store_done(&pool->memory);
}

const struct value *value_pool_get(struct value_pool *pool, const struct value *value)
{
	size_t size = value_bytes(value);
	const struct value *kept;
	uint64_t key;

	if (!memcmp(value, &unknown, size))
		return &unknown;
	key = hash_bytes(value, size);
	kept = table_get(&pool->values, key);
	if (kept)
		return memcmp(kept, value, offsetof(struct value, types)) ? &unknown : kept;

	if (pool->values.count >= VALUES_MAX) {
		pool->failed = true;
		return &unknown;
	}
	return memcpy(store_put(&pool->memory, &pool->values, key, sizeof(*kept)), value, size);
}

struct value state_load(const struct walk_state *state, int64_t offset)
{
	for (size_t i = 0; i < state->n_slots; i++)
		if (state->slots[i].offset == offset)
			return *state->slots[i].value;
	return unknown;
}

void state_store(struct walk_state *state, int64_t offset, uint64_t size, const struct value *value)
{
	struct frame_slot *slots = state->slots;
	size_t first = 0, end, added;

	while (first < state->n_slots && slots[first].offset + (int64_t)sizeof(uint64_t) <= offset)
		first++;
	for (end = first; end < state->n_slots && slots[end].offset < offset + (int64_t)size;)
		end++;

	added = value && value != &unknown && (end > first || state->n_slots < SLOTS_MAX);
	memmove(slots + first + added, slots + end, (state->n_slots - end) * sizeof(*slots));
	state->n_slots += first + added - end;
	if (added)
		slots[first] = (struct frame_slot){ offset, value };
}

void state_forget_constants(struct walk_state *state, int64_t offset)
{
	size_t kept = 0;

	for (size_t i = 0; i < state->n_slots; i++)
		if (state->slots[i].offset < offset || !value_is_constant(state->slots[i].value))
			state->slots[kept++] = state->slots[i];
	state->n_slots = kept;
}

static bool join(const struct value **own, const struct value *other, struct value_pool *pool)
{
	const struct value *before = *own;
	struct value value;

	if (before == other || before == &unknown)
		return false;
	value = *before;
	value_join(&value, other);
	*own = value_pool_get(pool, &value);
	return *own != before;
}

bool state_join(struct walk_state *state, const struct walk_state *other, struct value_pool *pool)
{
	size_t kept = 0, k = 0;
	bool changed = false;

	for (int reg = 0; reg < GPR_COUNT; reg++)
		changed |= join(&state->registers[reg], other->registers[reg], pool);

	for (size_t i = 0; i < state->n_slots; i++) {
		struct frame_slot slot = state->slots[i];

		while (k < other->n_slots && other->slots[k].offset < slot.offset)
			k++;
		if (k == other->n_slots || other->slots[k].offset != slot.offset)
			continue;
		changed |= join(&slot.value, other->slots[k].value, pool);
		if (slot.value != &unknown)
			state->slots[kept++] = slot;
	}
	changed |= kept != state->n_slots;
	state->n_slots = kept;
	return changed;
}
