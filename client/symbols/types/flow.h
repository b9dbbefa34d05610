/* SPDX-License-Identifier: MIT */
/* One function's instructions, and the places at which paths through them meet. */
#pragma once

#include "symbols/die.h"
#include "symbols/types/contents.h"
#include "symbols/types/instruction.h"

/* What a switch or a computed goto jumps through. */
struct jump_table {
	uint64_t address;
	uint32_t *targets; /* instructions */
	size_t n_targets;
};

/* Zeroed is empty. An instruction is known by its position. */
struct flow {
	struct instruction *instructions; /* sorted by address */
	size_t n;
	size_t entry;
	bool *starts_block;
	struct jump_table *tables; /* sorted by address */
	size_t n_tables;
};

/* Decodes all parts of @function. Fails if it is too large or its code is not to be had. */
int flow_read(struct flow *flow, struct contents *contents, Dwarf_Die *function);
void flow_done(struct flow *flow);

/* How many instructions begin before @address. */
size_t flow_rank(const struct flow *flow, uint64_t address);

/* The instruction that begins at @address, or flow->n. */
static inline size_t flow_find(const struct flow *flow, uint64_t address)
{
	size_t i = flow_rank(flow, address);

	return i < flow->n && flow->instructions[i].address == address ? i : flow->n;
}

/* Where instruction @i jumps to directly, or flow->n. */
static inline size_t flow_target(const struct flow *flow, size_t i)
{
	const struct instruction *at = &flow->instructions[i];

	return (at->operation == OP_JUMP || at->operation == OP_BRANCH) && at->source == IN_CONSTANT
		       ? flow_find(flow, (uint64_t)at->constant)
		       : flow->n;
}

/* Whether execution can come to instruction @i from the one before it. */
static inline bool flow_falls_into(const struct flow *flow, size_t i)
{
	const struct instruction *at = flow->instructions;

	return i && i < flow->n && instruction_goes_on(&at[i - 1]) &&
	       at[i - 1].address + at[i - 1].length == at[i].address;
}
