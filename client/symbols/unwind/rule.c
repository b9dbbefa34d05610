/* SPDX-License-Identifier: MIT */
/*
 * libdw gives every rule as a DWARF expression. Each is evaluated once, with the registers left as
 * unknowns. The instruction's address is known by then, which settles the expression of a PLT.
 */
#include "symbols/unwind/rule.h"

#include <dwarf.h>

#include "arch/arch.h"

#define TERMS_MAX 8
#define BASE_CONSTANT (BASE_UNKNOWN + 1)

struct cfi_term {
	uint8_t base;
	bool loads;
	uint64_t offset, addend;
};

struct evaluation {
	const struct dwarf_regs *regs;
	uint64_t address;
	struct cfi_term terms[TERMS_MAX];
	size_t n;
};

static bool push(struct evaluation *state, uint8_t base, uint64_t offset)
{
	if (state->n == TERMS_MAX)
		return false;
	state->terms[state->n++] = (struct cfi_term){ base, false, offset };
	return true;
}

static bool push_register(struct evaluation *state, uint64_t number, uint64_t offset)
{
	const struct dwarf_regs *regs = state->regs;

	if (number == regs->ip)
		return push(state, BASE_CONSTANT, state->address + offset);
	if (number != regs->bx && number != regs->bp && number != regs->sp)
		return false;
	return push(state,
		    number == regs->bx	 ? BASE_BX
		    : number == regs->bp ? BASE_BP
					 : BASE_SP,
		    offset);
}

/* The right operand must be a constant, and so must the left one except in a sum. */
static bool operate(struct evaluation *state, uint8_t atom)
{
	struct cfi_term *left;
	uint64_t right;

	if (state->n < 2 || state->terms[--state->n].base != BASE_CONSTANT)
		return false;
	left = &state->terms[state->n - 1];
	right = state->terms[state->n].offset;
	if (atom == DW_OP_plus) {
		*(left->loads ? &left->addend : &left->offset) += right;
		return true;
	}
	left->offset = atom == DW_OP_and  ? left->offset & right
		       : atom == DW_OP_ge ? left->offset >= right
					  : left->offset << (right & 63);
	return left->base == BASE_CONSTANT;
}

static bool load(struct evaluation *state)
{
	if (!state->n || state->terms[state->n - 1].loads)
		return false;
	state->terms[state->n - 1].loads = true;
	return state->terms[state->n - 1].base != BASE_CONSTANT;
}

static bool execute(struct evaluation *state, const Dwarf_Op *op)
{
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return push(state, BASE_CONSTANT, (uint64_t)op->atom - DW_OP_lit0);
	case DW_OP_const1u ... DW_OP_consts:
		return push(state, BASE_CONSTANT, op->number);
	case DW_OP_breg0 ... DW_OP_breg31:
		return push_register(state, (uint64_t)op->atom - DW_OP_breg0, op->number);
	case DW_OP_bregx:
		return push_register(state, op->number, op->number2);
	case DW_OP_regx:
		return push_register(state, op->number, 0);
	case DW_OP_call_frame_cfa:
		return push(state, BASE_CFA, 0);
	case DW_OP_plus_uconst:
		return push(state, BASE_CONSTANT, op->number) && operate(state, DW_OP_plus);
	case DW_OP_plus:
	case DW_OP_and:
	case DW_OP_ge:
	case DW_OP_shl:
		return operate(state, op->atom);
	case DW_OP_deref:
		return load(state);
	default:
		return op->atom == DW_OP_stack_value;
	}
}

/* With @locates, the expression gives the address of the value, unless its end says otherwise. */
static struct frame_place evaluate(struct evaluation *state, const Dwarf_Op *ops, size_t n,
				   bool locates)
{
	const struct frame_place unknown = { .base = BASE_UNKNOWN };
	const struct cfi_term *top;

	state->n = 0;
	for (size_t i = 0; i < n; i++)
		if (!execute(state, &ops[i]))
			return unknown;
	if (!state->n || (locates && ops[n - 1].atom != DW_OP_stack_value &&
			  ops[n - 1].atom != DW_OP_regx && !load(state)))
		return unknown;

	top = &state->terms[state->n - 1];
	if (top->base == BASE_CONSTANT || (int64_t)top->offset != (int32_t)top->offset ||
	    (int64_t)top->addend != (int16_t)top->addend)
		return unknown;
	return (struct frame_place){ (int32_t)top->offset, (int16_t)top->addend, top->base,
				     top->loads };
}

/* An undefined register counts as unchanged, since libdw 0.188 has bx undefined by default. */
static struct frame_place read_register(struct evaluation *state, Dwarf_Frame *frame, int number)
{
	Dwarf_Op room[3], *ops;
	size_t n;

	if (dwarf_frame_register(frame, number, room, &ops, &n) != 0)
		return (struct frame_place){ .base = BASE_UNKNOWN };
	return n ? evaluate(state, ops, n, true) : (struct frame_place){ .base = BASE_UNCHANGED };
}

static bool keeps_frame(const struct frame_rule *rule)
{
	const struct frame_place *bp = &rule->saved[BASE_BP];

	if (bp->base == BASE_CFA && rule->cfa.base == BASE_BP && !rule->cfa.loads)
		return bp->loads && rule->cfa.offset == 2 * rule->word &&
		       bp->offset == -rule->cfa.offset;
	return bp->base == BASE_BP && bp->loads && !bp->offset;
}

bool frame_rule_read(struct frame_rule *rule, Dwarf_CFI *cfi, uint64_t address)
{
	struct evaluation state = { arch_dwarf_regs(rule->word), address };
	Dwarf_Frame *frame;
	bool is_signal = false;
	Dwarf_Op *ops;
	int ip_number;
	size_t n;

	if (!cfi || dwarf_cfi_addrframe(cfi, address, &frame) != 0)
		return false;
	ip_number = dwarf_frame_info(frame, NULL, NULL, &is_signal);
	rule->cfa = evaluate(&state, NULL, 0, false);
	if (dwarf_frame_cfa(frame, &ops, &n) == 0)
		rule->cfa = evaluate(&state, ops, n, false);
	rule->ip = read_register(&state, frame, state.regs->ip);
	rule->saved[BASE_BX] = read_register(&state, frame, state.regs->bx);
	rule->saved[BASE_BP] = read_register(&state, frame, state.regs->bp);
	free(frame);

	if (ip_number != state.regs->ip || rule->cfa.base > BASE_SP ||
	    rule->ip.base == BASE_UNKNOWN)
		rule->kind = FRAME_UNUSABLE;
	else if (rule->ip.base == BASE_UNCHANGED)
		rule->kind = FRAME_OUTERMOST;
	else
		rule->kind = is_signal ? FRAME_SIGNAL : FRAME_CALL;
	rule->keeps_frame = rule->kind == FRAME_CALL && keeps_frame(rule);
	return true;
}
