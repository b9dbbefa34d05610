/* SPDX-License-Identifier: MIT */
#include "symbols/types/walk.h"

#include "symbols/types/step.h"

/* On average an instruction is carried out about four times. */
#define WORK_PER_INSTRUCTION 256
#define THREAD_HEADER_BYTES 2048 /* glibc's are more */
#define ENTRY_SP (-(int64_t)sizeof(uint64_t))

/* Blocks are known by their first instruction, and the jump tables follow those. */
struct walker {
	struct stepper stepper;
	struct walk_state **states; /* at the start of each block that has been reached */
	bool *pending; /* whose state has changed since it was last walked */
	bool *walked; /* for each instruction */
	size_t n_blocks;
	int64_t body_sp; /* the highest stack pointer at a call */
	int64_t work_left;
	struct typed_instruction *found;
	size_t n_found;
};

static void walker_done(struct walker *walker)
{
	for (size_t i = 0; walker->states && i < walker->n_blocks; i++)
		free(walker->states[i]);
	free(walker->states);
	free(walker->pending);
	free(walker->walked);
	free(walker->found);
	flow_done(&walker->stepper.flow);
	hints_done(&walker->stepper.hints);
	value_pool_done(&walker->stepper.pool);
}

static void reach(struct walker *walker, size_t block, const struct walk_state *state)
{
	struct walk_state **known = &walker->states[block];

	walker->work_left--;
	if (*known) {
		walker->pending[block] |= state_join(*known, state, &walker->stepper.pool);
		return;
	}
	*known = malloc(sizeof(**known));
	**known = *state;
	walker->pending[block] = true;
}

static void reach_from_outside(struct walker *walker, size_t block, int64_t sp)
{
	struct value_pool *pool = &walker->stepper.pool;
	struct walk_state state = { 0 };

	for (int reg = 0; reg < GPR_COUNT; reg++)
		state.registers[reg] = value_pool_get(pool, &VALUE_UNKNOWN);
	state.registers[GPR_SP] = value_pool_get(pool, &(struct value){ sp, .base = BASE_FRAME });
	walker->stepper.flow.starts_block[block] = true;
	reach(walker, block, &state);
}

/* A jump through an unknown table may go through any, unless it is a call in a return's place. */
static void jump_indirectly(struct walker *walker, const struct walk_state *state, size_t i)
{
	const struct flow *flow = &walker->stepper.flow;
	struct value target = step_source(&walker->stepper, state, i);
	bool leaves = state->registers[GPR_SP]->offset == ENTRY_SP;

	for (size_t t = 0; t < flow->n_tables; t++)
		if (target.base == BASE_TABLE ? flow->tables[t].address == (uint64_t)target.offset
					      : !leaves)
			reach(walker, flow->n + t, state);
}

/* The type of what the ABI puts at @address, or NULL. */
static const char *abi_type(const struct contents *contents, const struct instruction *at,
			    const struct value *address)
{
	if (address->base == BASE_THREAD && !address->stride && address->offset >= 0 &&
	    address->offset < THREAD_HEADER_BYTES)
		return "struct pthread";
	if (!at->memory.is_absolute || !span_holds(&contents->got, (uint64_t)address->offset))
		return NULL;
	return at->operation == OP_CALL || at->operation == OP_JUMP ? "function *" : "void *";
}

static void note_access(struct walker *walker, const struct walk_state *state, size_t i)
{
	const struct instruction *at = &walker->stepper.flow.instructions[i];
	struct value address = step_address(&walker->stepper, state, i);
	struct typed_instruction found = {
		.span = { at->address, at->address + at->length },
		.size = at->memory.size,
		.is_repeated = at->memory.is_repeated,
		.also_pushes = at->operation == OP_CALL || at->operation == OP_PUSH,
	};
	const struct typed_address *chosen;
	struct type_route route;

	chosen = route_choose(address.types, address.n_types, at->memory.size, &route);
	/* A scalar on the stack is mostly a register that had to make room. */
	if (chosen && !chosen->is_conflict && (address.base != BASE_FRAME || route.n > 1))
		found.address = *chosen;
	else
		found.type_name = abi_type(&walker->stepper.binary->contents, at, &address);
	if (!found.address.type && !found.type_name)
		return;
	array_grow(&walker->found, walker->n_found);
	walker->found[walker->n_found++] = found;
}

/* With @last_time the states are final, and what the instructions access is noted. */
static void walk_block(struct walker *walker, size_t i, bool last_time)
{
	struct stepper *stepper = &walker->stepper;
	const struct flow *flow = &stepper->flow;
	struct walk_state state = *walker->states[i];

	do {
		const struct instruction *at = &flow->instructions[i];
		const struct value *sp = state.registers[GPR_SP];
		size_t target = flow_target(flow, i);

		walker->walked[i] = true;
		walker->work_left--;
		step_learn(stepper, &state, i, HINT_REGISTER);
		if (last_time && instruction_accesses_memory(at))
			note_access(walker, &state, i);
		if (at->operation == OP_CALL && value_is_in_frame(sp))
			walker->body_sp = MAX(walker->body_sp, sp->offset);
		if (!last_time && at->operation == OP_JUMP && at->source != IN_CONSTANT)
			jump_indirectly(walker, &state, i);
		if (!step_run(stepper, &state, i) && at->operation != OP_JUMP)
			return;
		if (!last_time && target < flow->n)
			reach(walker, target, &state);
		if (!flow_falls_into(flow, i + 1))
			return;
		step_learn(stepper, &state, i, HINT_REGISTER_AFTER);
	} while (!flow->starts_block[++i]);

	if (!last_time)
		reach(walker, i, &state);
}

static void walk_table(struct walker *walker, size_t block)
{
	const struct flow *flow = &walker->stepper.flow;
	const struct jump_table *table = &flow->tables[block - flow->n];

	for (size_t i = 0; i < table->n_targets; i++)
		reach(walker, table->targets[i], walker->states[block]);
}

/* Walks until no state changes. States only lose knowledge, so that comes soon. */
static void settle(struct walker *walker)
{
	for (bool *next;
	     walker->work_left > 0 && (next = memchr(walker->pending, true, walker->n_blocks));)
		for (; next && walker->work_left > 0;
		     next = memchr(next, true,
				   (size_t)(walker->pending + walker->n_blocks - next))) {
			size_t block = (size_t)(next - walker->pending);

			*next++ = false;
			if (block < walker->stepper.flow.n)
				walk_block(walker, block, false);
			else
				walk_table(walker, block);
		}
}

/* Code that no jump leads to is padding, or is reached by an exception or an unknown table. */
static void walk_all(struct walker *walker)
{
	const struct flow *flow = &walker->stepper.flow;

	reach_from_outside(walker, flow->entry, ENTRY_SP);
	settle(walker);
	for (size_t i = 0; i < flow->n && walker->work_left > 0; i++) {
		if (walker->walked[i] || flow->instructions[i].operation == OP_NOP)
			continue;
		reach_from_outside(walker, i,
				   walker->body_sp == INT64_MIN ? ENTRY_SP : walker->body_sp);
		settle(walker);
	}
}

struct typed_function *walk_function(struct binary *binary, Dwarf_Die *function)
{
	CLEANUP(walker_done)
	struct walker walker = { .stepper.binary = binary, .body_sp = INT64_MIN };
	struct flow *flow = &walker.stepper.flow;
	struct typed_function *result;

	if (flow_read(flow, &binary->contents, function) < 0 ||
	    hints_read(&walker.stepper.hints, &binary->layouts, flow, function) < 0)
		return NULL;

	walker.n_blocks = flow->n + flow->n_tables;
	walker.work_left = (int64_t)flow->n * WORK_PER_INSTRUCTION;
	walker.states = calloc(walker.n_blocks, sizeof(struct walk_state *));
	walker.pending = calloc(walker.n_blocks, sizeof(*walker.pending));
	walker.walked = calloc(flow->n, sizeof(*walker.walked));

	walk_all(&walker);
	if (walker.work_left <= 0 || walker.stepper.pool.failed)
		return NULL;
	for (size_t i = 0; i < flow->n; i++)
		if (walker.states[i])
			walk_block(&walker, i, true);

	result = malloc(sizeof(*result) + walker.n_found * sizeof(*walker.found));
	result->n = walker.n_found;
	if (result->n)
		memcpy(result->instructions, walker.found, result->n * sizeof(*walker.found));
	return result;
}
