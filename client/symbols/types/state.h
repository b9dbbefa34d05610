/* SPDX-License-Identifier: MIT */
/* What is known of all registers and of the stack frame at one instruction. */
#pragma once

#include "symbols/types/instruction.h"
#include "symbols/types/value.h"

#define SLOTS_MAX 48

/* Equal values share one copy, so that a state is small and a join mostly compares pointers. */
struct value_pool {
	struct store memory;
	struct table values;
	bool failed;
};

void value_pool_done(struct value_pool *pool);
/* Never NULL: once full, it sets pool->failed, and gives a value of which nothing is known. */
const struct value *value_pool_get(struct value_pool *pool, const struct value *value);

/* Eight bytes of the frame. */
struct frame_slot {
	int64_t offset;
	const struct value *value;
};

struct walk_state {
	const struct value *registers[GPR_COUNT];
	size_t n_slots;
	struct frame_slot slots[SLOTS_MAX]; /* sorted; nothing is known of the rest of the frame */
};

struct value state_load(const struct walk_state *state, int64_t offset);
/* Forgets the slots that overlap @size bytes at @offset, then notes @value there unless NULL. */
void state_store(struct walk_state *state, int64_t offset, uint64_t size,
		 const struct value *value);
/* Forgets the constants from @offset up, which code that we do not see may have changed. */
void state_forget_constants(struct walk_state *state, int64_t offset);
/* Keeps what is also true of @other. Returns whether anything was lost. */
bool state_join(struct walk_state *state, const struct walk_state *other, struct value_pool *pool);
