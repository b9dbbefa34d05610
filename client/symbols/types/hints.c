/* SPDX-License-Identifier: MIT */
#include "symbols/types/hints.h"

#define DEPTH_MAX 256
#define LOOK_BACK_MAX 16
#define HINTS_MAX (2 * MIB)
#define WORK_MAX (64 * MIB) /* instructions that are looked at, over all ranges */
#define OFFSET_MAX (UINT64_C(1) << 32)

/* A register plus a constant. */
struct sum {
	int reg;
	int64_t offset;
};

struct hint_reader {
	struct hints *hints;
	struct layouts *layouts;
	const struct flow *flow;
	struct sum frame_base; /* reg is GPR_NONE if unknown */
	Dwarf_Off seen;
	uint64_t work;
	bool failed;
};

/* One variable at one place. */
struct sighting {
	const struct layout *layout;
	bool is_this;
	struct span range;
};

void hints_done(struct hints *hints)
{
	free(hints->at);
	free(hints->first);
}

struct typed_address pointer_target(const struct layout *pointer)
{
	static const struct layout none;

	pointer = pointer ?: &none;
	return (struct typed_address){ layout_target(pointer), .is_single = pointer->is_reference };
}

static void add_hint(struct hint_reader *reader, size_t instruction, struct hint hint)
{
	struct hints *hints = reader->hints;

	if (hints->n == HINTS_MAX) {
		reader->failed = true;
		return;
	}
	array_grow(&hints->at, hints->n);
	hint.next = hints->first[instruction];
	hints->first[instruction] = (uint32_t)hints->n;
	hints->at[hints->n++] = hint;
}

static bool may_use_frame(const struct instruction *at)
{
	return at->memory.size ? at->memory.base == GPR_SP || at->memory.base == GPR_BP
			       : at->source == GPR_SP;
}

/*
 * An empty range says what holds between two instructions. At a label that may be true only of the
 * path from above.
 */
static void add_moment(struct hint_reader *reader, uint64_t address, struct hint hint)
{
	const struct flow *flow = reader->flow;
	size_t i = flow_find(flow, address);

	if (i == flow->n || hint.kind != HINT_REGISTER)
		return;
	if (flow->starts_block[i] && flow_falls_into(flow, i)) {
		hint.kind = HINT_REGISTER_AFTER;
		i--;
	}
	add_hint(reader, i, hint);
}

/*
 * A variable often appears only after the first use of its value. What holds before instruction @i
 * has held since its register was written, and held of the register that it was copied from. A
 * branch ends that, since it may be the test that makes a cast right.
 */
static void add_earlier(struct hint_reader *reader, size_t i, struct hint hint)
{
	const struct flow *flow = reader->flow;
	bool is_news = false;

	for (int n = 0; n < LOOK_BACK_MAX && !flow->starts_block[i]; n++, i--, is_news = true) {
		const struct instruction *at = &flow->instructions[i - 1];

		if (at->operation == OP_BRANCH || at->operation == OP_CALL)
			break;
		if (!(at->written & BIT(hint.reg)))
			continue;
		if (at->operation != OP_MOVE || at->is_narrow || at->source < 0 ||
		    at->source == GPR_SP)
			break;
		hint.reg = (uint8_t)at->source;
	}
	if (is_news)
		add_hint(reader, i, hint);
}

/* Gives @hint to those instructions in @range at which it may be news. */
static void add_range(struct hint_reader *reader, struct span range, struct hint hint)
{
	const struct flow *flow = reader->flow;
	const struct instruction *at = flow->instructions;
	size_t first = flow_rank(flow, range.start);

	if (range.start == range.end)
		add_moment(reader, range.start, hint);
	if (hint.kind == HINT_REGISTER && first < flow->n && at[first].address == range.start)
		add_earlier(reader, first, hint);
	for (size_t i = first; i < flow->n && at[i].address < range.end && !reader->failed; i++) {
		if (hint.kind == HINT_FRAME ? may_use_frame(&at[i])
					    : i == first || flow->starts_block[i] ||
						      (at[i - 1].written & BIT(hint.reg)) ||
						      at[i - 1].operation == OP_CALL)
			add_hint(reader, i, hint);
		reader->failed |= ++reader->work > WORK_MAX;
	}
}

/* During @range, @sum is @address. */
static void add_address(struct hint_reader *reader, struct span range, struct sum sum,
			struct typed_address address)
{
	struct hint hint = { address, .reg = (uint8_t)sum.reg };

	if (address.type->kind == LAYOUT_OPAQUE)
		return;
	hint.address.offset -= sum.offset;
	if (sum.reg != GPR_SP && sum.reg != HINT_CALLER_SP)
		add_range(reader, range, hint);

	hint.kind = HINT_FRAME;
	hint.address.is_single = true;
	if (sum.reg == GPR_SP || sum.reg == HINT_CALLER_SP ||
	    (sum.reg == GPR_BP && reader->frame_base.reg == GPR_BP))
		add_range(reader, range, hint);
}

static int general_register(uint64_t dwarf_number)
{
	static const int8_t numbers[GPR_COUNT] = { 0, 2, 1,  3,	 6,  7,	 5,  4,
						   8, 9, 10, 11, 12, 13, 14, 15 };

	return dwarf_number < GPR_COUNT ? numbers[dwarf_number] : GPR_NONE;
}

/* Reads an operation that pushes a register plus a constant. */
static bool read_sum(const struct hint_reader *reader, const Dwarf_Op *op, struct sum *ret)
{
	if (op->number + OFFSET_MAX > 2 * OFFSET_MAX)
		return false;
	if (op->atom == DW_OP_fbreg)
		*ret = reader->frame_base;
	else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
		*ret = (struct sum){ general_register(op->atom - DW_OP_breg0) };
	else
		return false;
	ret->offset += (int64_t)op->number;
	return ret->reg != GPR_NONE;
}

static bool read_register(const Dwarf_Op *op, struct sum *ret)
{
	*ret = (struct sum){ op->atom >= DW_OP_reg0 ? general_register(op->atom - DW_OP_reg0)
						    : GPR_NONE };
	return ret->reg != GPR_NONE;
}

/* The @n operations say where the variable's bytes from @offset on are; with @is_piece, some. */
static void add_piece(struct hint_reader *reader, const struct sighting *sighting,
		      const Dwarf_Op *ops, size_t n, uint64_t offset, bool is_piece)
{
	const struct layout *layout = sighting->layout,
			    *pointer = layout_pointer_at(layout, offset);
	struct typed_address address;
	struct sum sum;

	if (n == 1 && read_sum(reader, ops, &sum)) {
		/* A piece that is in memory need not have the others beside it. */
		if (!is_piece || pointer)
			add_address(reader, sighting->range, sum,
				    (struct typed_address){ is_piece ? pointer : layout,
							    .is_single = true });
	} else if (pointer &&
		   ((n == 1 && read_register(ops, &sum)) ||
		    (n == 2 && ops[1].atom == DW_OP_stack_value && read_sum(reader, ops, &sum)))) {
		address = pointer_target(pointer);
		address.is_single |= sighting->is_this;
		add_address(reader, sighting->range, sum, address);
	}
}

static void add_location(struct hint_reader *reader, const struct sighting *sighting,
			 const Dwarf_Op *ops, size_t n)
{
	uint64_t offset = 0;
	size_t first = 0;

	for (size_t i = 0; i < n && offset < OFFSET_MAX; i++) {
		if (ops[i].atom == DW_OP_bit_piece)
			return;
		if (ops[i].atom != DW_OP_piece)
			continue;
		if (ops[i].number >= sizeof(uint64_t))
			add_piece(reader, sighting, ops + first, i - first, offset, true);
		offset += MIN(ops[i].number, OFFSET_MAX);
		first = i + 1;
	}
	if (!first)
		add_piece(reader, sighting, ops, n, 0, false);
}

/* A location that is no list holds wherever the variable's @scope is. */
static void add_variable(struct hint_reader *reader, Dwarf_Die *die, Dwarf_Die *scope)
{
	struct span *range;
	struct sighting sighting;
	Dwarf_Attribute location;
	Dwarf_Addr base;
	Dwarf_Op *ops;
	size_t n;

	if (!dwarf_attr(die, DW_AT_location, &location))
		return;
	sighting = (struct sighting){ layout_of(reader->layouts, die),
				      streq(dwarf_diename(die) ?: "", "this") };
	range = &sighting.range;
	if (sighting.layout->kind == LAYOUT_OPAQUE)
		return;

	for (ptrdiff_t at = 0;
	     !reader->failed && (at = dwarf_getlocations(&location, at, &base, &range->start,
							 &range->end, &ops, &n)) > 0;) {
		reader->failed |= ++reader->work > WORK_MAX;
		if (range->start || range->end != UINT64_MAX) {
			add_location(reader, &sighting, ops, n);
			continue;
		}
		for (ptrdiff_t part = 0;
		     !reader->failed &&
		     (part = dwarf_ranges(scope, part, &base, &range->start, &range->end)) > 0;) {
			reader->failed |= ++reader->work > WORK_MAX;
			add_location(reader, &sighting, ops, n);
		}
		return;
	}
}

/* DWARF 4 has the same under GNU's names. */
static void add_call(struct hint_reader *reader, Dwarf_Die *site, bool is_gnu)
{
	Dwarf_Attribute attribute;
	Dwarf_Addr returns_to;
	Dwarf_Die callee;
	size_t next;

	if (dwarf_formaddr(
		    dwarf_attr(site, is_gnu ? DW_AT_low_pc : DW_AT_call_return_pc, &attribute),
		    &returns_to) != 0 ||
	    !die_follow(site, is_gnu ? DW_AT_abstract_origin : DW_AT_call_origin, &callee))
		return;
	next = flow_rank(reader->flow, returns_to);
	if (!next || reader->flow->instructions[next - 1].operation != OP_CALL)
		return;
	if (dwarf_hasattr_integrate(&callee, DW_AT_noreturn))
		add_hint(reader, next - 1, (struct hint){ .kind = HINT_NO_RETURN });
	else
		add_hint(reader, next - 1,
			 (struct hint){ { layout_of(reader->layouts, &callee) },
					.kind = HINT_RESULT });
}

static void add_scope(struct hint_reader *reader, Dwarf_Die *scope, int depth)
{
	for (Dwarf_Die die = { 0 };
	     !reader->failed && die_next_child(scope, &die, &reader->seen);) {
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_variable || tag == DW_TAG_formal_parameter)
			add_variable(reader, &die, scope);
		else if (tag == DW_TAG_call_site || tag == DW_TAG_GNU_call_site)
			add_call(reader, &die, tag == DW_TAG_GNU_call_site);
		else if ((tag == DW_TAG_lexical_block || tag == DW_TAG_inlined_subroutine) &&
			 depth < DEPTH_MAX)
			add_scope(reader, &die, depth + 1);
	}
}

static struct sum read_frame_base(Dwarf_Die *function)
{
	struct sum base = { GPR_NONE };
	Dwarf_Attribute attribute;
	Dwarf_Op *ops;
	size_t n;

	if (!dwarf_attr(function, DW_AT_frame_base, &attribute) ||
	    dwarf_getlocation(&attribute, &ops, &n) != 0 || n != 1)
		return base;
	if (ops->atom == DW_OP_call_frame_cfa)
		return (struct sum){ HINT_CALLER_SP };
	read_register(ops, &base);
	return base;
}

int hints_read(struct hints *hints, struct layouts *layouts, const struct flow *flow,
	       Dwarf_Die *function)
{
	struct hint_reader reader = { hints, layouts, flow, read_frame_base(function) };

	hints->first = calloc(flow->n, sizeof(*hints->first));
	array_grow(&hints->at, 0);
	hints->n = 1;
	add_scope(&reader, function, 0);
	return reader.failed ? -E2BIG : 0;
}
