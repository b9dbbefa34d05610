/* SPDX-License-Identifier: MIT */
#include "symbols/types/step.h"

/* Where a frame is taken to lie once it has been aligned: far from the slots above it. */
#define ALIGNED_FRAME (-(INT64_C(1) << 32))

/* A frame pointer points to its predecessor, just below the return address. */
static bool is_frame_pointer(int reg, const struct value *value)
{
	return reg == GPR_BP && value_is_in_frame(value) && value->offset == -16;
}

static void set_register(struct stepper *stepper, struct walk_state *state, int reg,
			 struct value value)
{
	if (reg == GPR_SP)
		value.n_types = 0;
	else if (value.base == BASE_FRAME && !is_frame_pointer(reg, &value))
		stepper->lowest_taken = MIN(stepper->lowest_taken, value.offset);
	state->registers[reg] = value_pool_get(&stepper->pool, &value);
}

void step_learn(struct stepper *stepper, struct walk_state *state, size_t i, enum hint_kind kind)
{
	hints_for_each(hint, &stepper->hints, i) {
		struct value value;

		/* A compiler may use the zero of a null pointer as a number. */
		if (hint->kind != kind || value_is_constant(state->registers[hint->reg]))
			continue;
		value = *state->registers[hint->reg];
		if (is_frame_pointer(hint->reg, &value))
			continue;
		value_learn(&value, hint->address);
		state->registers[hint->reg] = value_pool_get(&stepper->pool, &value);
	}
}

static struct value file_address(struct stepper *stepper, uint64_t address)
{
	struct value value = { .offset = (int64_t)address, .base = BASE_FILE };
	struct symbol *symbol =
		symtab_global(&stepper->binary->symtab, address, &(struct span){ 0 });
	const struct global *global = symbol ? binary_global(stepper->binary, symbol) : NULL;

	if (address >> 40)
		return VALUE_UNKNOWN;
	if (global && global->layout)
		value_learn(&value, (struct typed_address){ global->layout,
							    (int64_t)(address - symbol->span.start),
							    .is_single = true });
	return value;
}

/* A constant of the code, which in a program that is loaded at a fixed place may be an address. */
static struct value constant_value(struct stepper *stepper, int64_t constant)
{
	struct value value = { 0 };

	if (stepper->binary->contents.is_fixed &&
	    binary_segment(stepper->binary, (uint64_t)constant))
		return file_address(stepper, (uint64_t)constant);
	value_add_constant(&value, constant);
	return value;
}

static void learn_frame(const struct stepper *stepper, const struct walk_state *state, size_t i,
			struct value *address)
{
	hints_for_each(hint, &stepper->hints, i) {
		const struct value *base =
			hint->reg < GPR_COUNT ? state->registers[hint->reg] : NULL;
		struct typed_address object = hint->address;

		if (hint->kind != HINT_FRAME || (base && !value_is_in_frame(base)))
			continue;
		object.offset += address->offset - (base ? base->offset : 0);
		object.stride = address->stride;
		if ((uint64_t)object.offset < object.type->size)
			value_learn(address, object);
	}
}

/* A variable's offset may come before the thread pointer is added, or after. */
static void learn_thread_local(struct stepper *stepper, struct value *address)
{
	struct binary *binary = stepper->binary;
	const uint64_t size = binary->contents.thread_block_size;
	const uint64_t offset = size + (uint64_t)address->offset;
	const struct thread_variable *variable =
		offset < size ? type_index_thread_variable(&binary->layouts.index, offset) : NULL;
	Dwarf_Die die;

	if (!variable || address->n_types)
		return;
	die = variable->die;
	value_learn(address, (struct typed_address){ layout_of(&binary->layouts, &die),
						     (int64_t)(offset - variable->span.start),
						     address->stride, .is_single = true });
}

struct value step_address(struct stepper *stepper, const struct walk_state *state, size_t i)
{
	const struct memory_operand *memory = &stepper->flow.instructions[i].memory;
	struct value address = { 0 }, part;

	if (memory->is_unknown)
		return VALUE_UNKNOWN;
	if (memory->is_absolute)
		return file_address(stepper, (uint64_t)memory->displacement);

	if (memory->index != GPR_NONE) {
		address = *state->registers[memory->index];
		value_multiply(&address, memory->scale + (memory->base == memory->index));
	}
	if (memory->base != GPR_NONE && memory->base != memory->index)
		value_add(&address, state->registers[memory->base]);

	part = value_is_pointer(&address) ? (struct value){ .offset = memory->displacement }
					  : constant_value(stepper, memory->displacement);
	value_add(&address, &part);
	if (memory->is_thread_local)
		value_add(&address, &(struct value){ .base = BASE_THREAD });
	if (address.base == BASE_THREAD)
		learn_thread_local(stepper, &address);
	if (address.base == BASE_FRAME)
		learn_frame(stepper, state, i, &address);
	return address;
}

/* Whether @member is an end of a vector, so that there are elements beside its target. */
static bool bounds_array(const struct member *member)
{
	const char *name = member && member->name ? member->name->str : "";

	return streq(name, "_M_start") || streq(name, "_M_finish") || streq(name, "data_ptr");
}

/* Gives @value the type of the pointer at the end of a route. */
static void learn_pointer(struct value *value, const struct route_step *holder)
{
	struct typed_address target =
		pointer_target(layout_pointer_at(holder->layout, holder->offset));

	target.in_array = bounds_array(holder->member);
	if (!value_is_constant(value))
		value_learn(value, target);
}

/* Reads a slot of the global offset table. */
static bool load_linked(struct stepper *stepper, uint64_t slot, struct value *ret)
{
	struct contents *contents = &stepper->binary->contents;
	uint64_t target;
	int64_t offset;

	if (!span_holds(&contents->got, slot))
		return false;
	target = contents_pointer(contents, slot);
	offset = contents_thread_offset(contents, slot);
	if (target || offset)
		*ret = target ? file_address(stepper, target) : constant_value(stepper, offset);
	return target || offset;
}

static struct value load(struct stepper *stepper, const struct walk_state *state, size_t i)
{
	const struct instruction *at = &stepper->flow.instructions[i];
	struct value address = step_address(stepper, state, i), value = VALUE_UNKNOWN;
	struct type_route route;

	if (address.base == BASE_FILE && address.stride)
		for (size_t t = 0; t < stepper->flow.n_tables; t++)
			if (stepper->flow.tables[t].address == (uint64_t)address.offset)
				return (struct value){ address.offset, .base = BASE_TABLE };
	if (at->memory.size != sizeof(uint64_t))
		return value;

	if (at->memory.is_absolute && load_linked(stepper, (uint64_t)address.offset, &value))
		return value;

	/* The thread pointer points to a copy of itself. */
	if (address.base == BASE_THREAD && !address.offset && !address.stride)
		return address;
	if (value_is_in_frame(&address))
		value = state_load(state, address.offset);
	if (route_choose(address.types, address.n_types, at->memory.size, &route))
		learn_pointer(&value, route_end(&route));
	return value;
}

static struct value operand(struct stepper *stepper, const struct walk_state *state, size_t i,
			    int where)
{
	const struct instruction *at = &stepper->flow.instructions[i];
	struct value value = VALUE_UNKNOWN;

	if (where == IN_MEMORY)
		return load(stepper, state, i);
	if (where == IN_CONSTANT && at->operation == OP_MOVE)
		return constant_value(stepper, at->constant);
	if (where == IN_CONSTANT) {
		value.stride = 0;
		value_add_constant(&value, at->constant);
	}
	if (where >= 0)
		value = *state->registers[where];
	if (where == GPR_SP && value.base == BASE_FRAME)
		learn_frame(stepper, state, i, &value);
	return value;
}

struct value step_source(struct stepper *stepper, const struct walk_state *state, size_t i)
{
	return operand(stepper, state, i, stepper->flow.instructions[i].source);
}

/* @value is NULL if nothing is known of it. */
static void store(struct stepper *stepper, struct walk_state *state, const struct value *address,
		  uint64_t size, const struct value *value)
{
	if (value_is_in_frame(address))
		state_store(state, address->offset, size,
			    value && size == sizeof(uint64_t)
				    ? value_pool_get(&stepper->pool, value)
				    : NULL);
	else if (address->base == BASE_FRAME)
		state_forget_constants(state, address->offset);
}

static void move_stack(struct stepper *stepper, struct walk_state *state, int64_t by)
{
	struct value sp = *state->registers[GPR_SP];

	value_add_constant(&sp, by);
	set_register(stepper, state, GPR_SP, sp);
}

/* What lacks DWARF here, since it is in another file. */
static bool is_known_not_to_return(const char *name)
{
	static const char *const names[] = {
		"abort",	   "exit",
		"_exit",	   "__stack_chk_fail",
		"__assert_fail",   "__cxa_throw",
		"__cxa_rethrow",   "_Unwind_Resume",
		"_ZSt9terminatev", "__cxa_throw_bad_array_new_length",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (streq(name, names[i]))
			return true;
	return startswith(name, "_ZSt") && strstr(name, "__throw_");
}

/* Sets *@result to what the function at @address returns. False if it does not. */
static bool find_callee(struct binary *binary, uint64_t address, const struct layout **result)
{
	const struct symbol *symbol = symtab_function(&binary->symtab, address);
	Dwarf_Die callee;

	if (symbol && symbol->name && is_known_not_to_return(symbol->name))
		return false;
	if (*result || !symbol || symbol->plt || symbol->span.start != address ||
	    symtab_is_merged(&binary->symtab, symbol) ||
	    !debuginfo_frames(binary->info, address, &callee, 1))
		return true;
	*result = layout_of(&binary->layouts, &callee);
	return !dwarf_hasattr_integrate(&callee, DW_AT_noreturn);
}

/*
 * Only the registers for results are forgotten. If the code uses another one afterwards, then the
 * compiler knew that the callee keeps it.
 */
static bool call(struct stepper *stepper, struct walk_state *state, size_t i)
{
	const struct instruction *at = &stepper->flow.instructions[i];
	struct value target = step_source(stepper, state, i), value = VALUE_UNKNOWN;
	const struct layout *result = NULL;

	hints_for_each(hint, &stepper->hints, i) {
		if (hint->kind == HINT_NO_RETURN)
			return false;
		if (hint->kind == HINT_RESULT)
			result = hint->address.type;
	}
	if (at->source == IN_CONSTANT)
		target = (struct value){ at->constant, .base = BASE_FILE };
	if (target.base == BASE_FILE && !target.stride &&
	    !find_callee(stepper->binary, (uint64_t)target.offset, &result))
		return false;
	if (!result && target.n_types == 1 && target.types->type->kind == LAYOUT_FUNCTION)
		result = layout_target(target.types->type);

	set_register(stepper, state, GPR_DX, value);
	if (result && result->size <= 2 * sizeof(uint64_t))
		learn_pointer(&value, &(struct route_step){ result });
	set_register(stepper, state, GPR_AX, value);
	/* The callee may change what has had its address taken, and point it at anything. */
	state_store(state, stepper->lowest_taken, INT64_MAX, NULL);
	return true;
}

/* What a mask leaves. One that only clears low bits aligns an address or strips its tags. */
static struct value masked(struct value value, const struct instruction *at)
{
	uint64_t mask = (uint64_t)at->constant, unit = mask & -mask;

	if (at->destination == GPR_SP)
		return (struct value){ ALIGNED_FRAME, .base = BASE_FRAME };
	if (value_is_pointer(&value) || !unit || unit > KIB)
		return VALUE_UNKNOWN;
	return (struct value){ .stride = (uint32_t)MAX(
				       unit, value.offset ? 1 : value.stride & -value.stride) };
}

/* The new value of the destination. */
static struct value compute(struct stepper *stepper, const struct walk_state *state, size_t i)
{
	const struct instruction *at = &stepper->flow.instructions[i];
	struct value source, value;

	if (at->operation == OP_LOAD_ADDRESS)
		return step_address(stepper, state, i);
	source = step_source(stepper, state, i);
	if (at->operation == OP_MOVE || at->operation == OP_EXCHANGE)
		return source;
	if (at->operation == OP_MULTIPLY) {
		value_multiply(&source, at->constant);
		return source;
	}

	value = operand(stepper, state, i, at->destination);
	if (at->operation == OP_ADD)
		value_add(&value, &source);
	else if (at->operation == OP_SUBTRACT)
		value_subtract(&value, &source);
	else if (at->operation == OP_MOVE_IF)
		value_join(&value, &source);
	else
		value = masked(value, at);
	return value;
}

static void assign(struct stepper *stepper, struct walk_state *state, size_t i, int where,
		   const struct value *address, struct value value)
{
	const struct instruction *at = &stepper->flow.instructions[i];
	struct type_route route;

	if (at->is_narrow && !(at->operation == OP_MOVE && at->source == IN_CONSTANT))
		value_narrow(&value);
	if (where >= 0)
		set_register(stepper, state, where, value);
	if (where != IN_MEMORY)
		return;
	store(stepper, state, address, at->memory.size, &value);

	/* What is stored in a pointer has that pointer's type, as the result of malloc() does. */
	if (at->operation == OP_MOVE && at->source >= 0 && at->memory.size == sizeof(uint64_t) &&
	    address->base != BASE_FRAME && !value_is_pointer(&value) &&
	    route_choose(address->types, address->n_types, at->memory.size, &route) &&
	    !route.is_storage) {
		learn_pointer(&value, route_end(&route));
		set_register(stepper, state, at->source, value);
	}
}

static void forget_written(struct stepper *stepper, struct walk_state *state,
			   const struct instruction *at, const struct value *address)
{
	for (int reg = 0; reg < GPR_COUNT; reg++)
		if (at->written & BIT(reg))
			set_register(stepper, state, reg, VALUE_UNKNOWN);
	if (at->memory.is_written)
		store(stepper, state, address,
		      at->memory.is_repeated ? UINT32_MAX : at->memory.size, NULL);
}

static void pop(struct stepper *stepper, struct walk_state *state, int reg)
{
	const struct value *sp = state->registers[GPR_SP];
	struct value value = value_is_in_frame(sp) ? state_load(state, sp->offset) : VALUE_UNKNOWN;

	move_stack(stepper, state, sizeof(uint64_t));
	if (reg >= 0)
		set_register(stepper, state, reg, value);
}

/* Names the unknown number in @reg, since instruction @i may make another from it. */
static void name_number(struct stepper *stepper, struct walk_state *state, size_t i, int reg)
{
	struct value value;

	if (reg < 0 || value_is_pointer(state->registers[reg]) || !state->registers[reg]->stride ||
	    state->registers[reg]->symbol)
		return;
	value = *state->registers[reg];
	value.symbol = (uint32_t)(i * GPR_COUNT) + (uint32_t)reg + 1;
	value.factor = 1;
	set_register(stepper, state, reg, value);
}

bool step_run(struct stepper *stepper, struct walk_state *state, size_t i)
{
	const struct instruction *at = &stepper->flow.instructions[i];
	struct value address =
		at->memory.is_written ? step_address(stepper, state, i) : VALUE_UNKNOWN;
	struct value value, former;

	switch (at->operation) {
	case OP_NOP:
	case OP_JUMP:
	case OP_STOP:
		break;
	case OP_CALL:
		return call(stepper, state, i);
	case OP_OTHER:
	case OP_BRANCH:
		forget_written(stepper, state, at, &address);
		break;
	case OP_PUSH:
		value = step_source(stepper, state, i);
		move_stack(stepper, state, -(int64_t)sizeof(uint64_t));
		store(stepper, state, state->registers[GPR_SP], sizeof(uint64_t), &value);
		break;
	case OP_LEAVE:
		set_register(stepper, state, GPR_SP, *state->registers[GPR_BP]);
		pop(stepper, state, GPR_BP);
		break;
	case OP_POP:
		pop(stepper, state, at->destination);
		break;
	default:
		if (at->destination >= 0 && !at->is_narrow)
			name_number(stepper, state, i,
				    at->operation == OP_LOAD_ADDRESS ? at->memory.index
								     : at->source);
		value = compute(stepper, state, i);
		former = at->operation == OP_EXCHANGE ? operand(stepper, state, i, at->destination)
						      : value;
		forget_written(stepper, state, at, &address);
		assign(stepper, state, i, at->destination, &address, value);
		if (at->operation == OP_EXCHANGE)
			assign(stepper, state, i, at->source, &address, former);
	}
	return instruction_goes_on(at);
}
