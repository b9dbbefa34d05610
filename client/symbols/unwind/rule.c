/* SPDX-License-Identifier: MIT */
/*
 * Each rule is evaluated once, with the registers left as unknowns. The instruction's address is
 * known by then, which settles the expression of a PLT.
 */
#include "symbols/unwind/rule.h"

#include <dwarf.h>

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

static bool execute(struct evaluation *state, struct cfi_bytes *code)
{
	const uint8_t op = (uint8_t)cfi_read_fixed(code, 1, false);
	uint64_t number;

	switch (op) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return push(state, BASE_CONSTANT, (uint64_t)op - DW_OP_lit0);
	case DW_OP_const1u ... DW_OP_const8s: /* each size unsigned, and then signed */
		return push(state, BASE_CONSTANT,
			    cfi_read_fixed(code, 1u << (op - DW_OP_const1u) / 2, op & 1));
	case DW_OP_constu:
	case DW_OP_consts:
		return push(state, BASE_CONSTANT, cfi_read_leb(code, op == DW_OP_consts));
	case DW_OP_breg0 ... DW_OP_breg31:
	case DW_OP_bregx:
		number = op == DW_OP_bregx ? cfi_read_leb(code, false) : (uint64_t)op - DW_OP_breg0;
		return push_register(state, number, cfi_read_leb(code, true));
	case DW_OP_plus_uconst:
		return push(state, BASE_CONSTANT, cfi_read_leb(code, false)) &&
		       operate(state, DW_OP_plus);
	case DW_OP_plus:
	case DW_OP_and:
	case DW_OP_ge:
	case DW_OP_shl:
		return operate(state, op);
	case DW_OP_deref:
		return load(state);
	default:
		return false;
	}
}

static bool execute_rule(struct evaluation *state, const struct cfi_rule *rule)
{
	struct cfi_bytes code = { rule->expression };

	if (rule->how == CFI_REGISTER)
		return push_register(state, rule->reg, rule->offset);
	if (rule->how != CFI_EXPRESSION)
		return rule->how == CFI_CFA && push(state, BASE_CFA, rule->offset);
	push(state, BASE_CFA, 0);
	for (code.end = code.at + rule->expression_size; code.at < code.end;)
		if (!execute(state, &code))
			return false;
	return !code.failed;
}

/* An undefined register counts as unchanged. For ip, both mean that there is no caller. */
static struct frame_place evaluate(struct evaluation *state, const struct cfi_rule *rule)
{
	const struct frame_place unknown = { .base = BASE_UNKNOWN };
	const struct cfi_term *top;

	if (rule->how == CFI_SAME || rule->how == CFI_UNDEFINED)
		return (struct frame_place){ .base = BASE_UNCHANGED };
	state->n = 0;
	if (!execute_rule(state, rule) || (rule->loads && !load(state)))
		return unknown;

	top = &state->terms[state->n - 1];
	if (top->base == BASE_CONSTANT || (int64_t)top->offset != (int32_t)top->offset ||
	    (int64_t)top->addend != (int16_t)top->addend)
		return unknown;
	return (struct frame_place){ (int32_t)top->offset, (int16_t)top->addend, top->base,
				     top->loads };
}

static bool keeps_frame(const struct frame_rule *rule)
{
	const struct frame_place *bp = &rule->saved[BASE_BP];

	if (bp->base == BASE_CFA && rule->cfa.base == BASE_BP && !rule->cfa.loads)
		return bp->loads && rule->cfa.offset == 2 * rule->word &&
		       bp->offset == -rule->cfa.offset;
	return bp->base == BASE_BP && bp->loads && !bp->offset;
}

bool frame_rule_read(struct frame_rule *rule, const struct frame_list *frames, uint64_t address)
{
	struct evaluation state = { arch_dwarf_regs(rule->word), address };
	struct cfi_entry entry;
	struct cfi_row row;
	bool is_whole;

	if (!frame_list_find(frames, address, &entry))
		return false;
	is_whole = cfi_row_find(&row, &frames->section, &entry, address);
	rule->cfa = evaluate(&state, &row.cfa);
	rule->ip = evaluate(&state, &row.ip);
	rule->saved[BASE_BX] = evaluate(&state, &row.bx);
	rule->saved[BASE_BP] = evaluate(&state, &row.bp);

	if (!is_whole || rule->cfa.base > BASE_SP || rule->ip.base == BASE_UNKNOWN)
		rule->kind = FRAME_UNUSABLE;
	else if (rule->ip.base == BASE_UNCHANGED)
		rule->kind = FRAME_OUTERMOST;
	else
		rule->kind = entry.is_signal ? FRAME_SIGNAL : FRAME_CALL;
	rule->keeps_frame = rule->kind == FRAME_CALL && keeps_frame(rule);
	return true;
}
