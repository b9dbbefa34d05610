/* SPDX-License-Identifier: MIT */
#include "symbols/types/value.h"

/* Larger offsets and strides are given up, so that no arithmetic here can overflow. */
#define OFFSET_MAX (INT64_C(1) << 40)
#define STRIDE_MAX (INT64_C(1) << 22)

static uint64_t distance(int64_t a, int64_t b)
{
	return a < b ? (uint64_t)b - (uint64_t)a : (uint64_t)a - (uint64_t)b;
}

static bool is_too_far(int64_t offset)
{
	return distance(offset, 0) > OFFSET_MAX;
}

/* The stride that covers multiples of both: their greatest common divisor. */
static uint32_t common_stride(uint64_t a, uint64_t b)
{
	while (b) {
		uint64_t rest = a % b;

		a = b;
		b = rest;
	}
	return a > STRIDE_MAX ? (uint32_t)MIN(a & -a, STRIDE_MAX) : (uint32_t)a;
}

static bool is_unknown(const struct value *value)
{
	return value->base == BASE_NONE && value->stride == 1 && !value->offset;
}

static void set_number(struct value *value, enum value_base base, int64_t offset, uint32_t stride)
{
	value->base = is_too_far(offset) ? BASE_NONE : base;
	value->offset = is_too_far(offset) ? 0 : offset;
	value->stride = is_too_far(offset) ? 1 : stride;
	value->symbol = 0;
	value->factor = 0;
}

/* Makes @value, which has a symbol, another multiple of it. */
static void set_multiple(struct value *value, int64_t offset, int64_t factor)
{
	uint64_t stride = value->stride / distance(value->factor, 0) * distance(factor, 0);
	uint32_t symbol = value->symbol;

	set_number(value, BASE_NONE, offset, common_stride(stride, 0));
	if (value->stride == stride && value->offset == offset) {
		value->symbol = symbol;
		value->factor = (int32_t)factor;
	}
}

static bool steps_by_objects(const struct typed_address *address, uint64_t step)
{
	const struct layout *type = address->type;

	return !address->is_single && !type->is_open && type->size && step % type->size == 0;
}

static void add_stride(struct typed_address *address, uint64_t stride)
{
	if (stride && steps_by_objects(address, stride))
		address->in_array = true;
	else
		address->stride = common_stride(address->stride, stride);
}

/* Whether the object that @inner speaks of is a part of the one that @outer does. */
static bool is_part_of(const struct typed_address *inner, struct typed_address outer)
{
	struct type_route route;

	if (inner->type->size > outer.type->size || inner->stride || inner->in_array ||
	    (inner->type->is_open && !outer.type->is_open))
		return false;
	outer.offset -= inner->offset;
	return route_find(&outer, 1, &route) && !route.in_neighbour &&
	       route_match(&route, &(struct route_step){ inner->type });
}

void value_learn(struct value *value, struct typed_address opinion)
{
	const struct layout *type = opinion.type;
	size_t kept = 0;

	if (type->kind == LAYOUT_OPAQUE || (type->kind == LAYOUT_RECORD && !type->n_members) ||
	    is_too_far(opinion.offset))
		return;

	if (value->base == BASE_NONE || value->base == BASE_TABLE)
		set_number(value, BASE_NONE, 0, 1);

	for (size_t i = 0; i < value->n_types; i++) {
		struct typed_address *known = &value->types[i];

		if (known->type->id == type->id) {
			/* A variable that has moved by whole objects walks an array. */
			uint64_t moved = distance(known->offset, opinion.offset);

			opinion.is_single &= known->is_single;
			opinion.in_array |=
				known->in_array || (moved && steps_by_objects(&opinion, moved));
			*known = opinion;
			return;
		}
		if (is_part_of(&opinion, *known))
			return;
	}

	for (size_t i = 0; i < value->n_types; i++)
		if (!is_part_of(&value->types[i], opinion))
			value->types[kept++] = value->types[i];
	if (kept == VALUE_TYPES_MAX)
		memmove(value->types, value->types + 1, --kept * sizeof(*value->types));
	value->types[kept] = opinion;
	value->n_types = (uint16_t)(kept + 1);
}

static void move_types(struct value *value, int64_t offset, uint32_t stride)
{
	size_t kept = 0;

	for (size_t i = 0; i < value->n_types; i++) {
		struct typed_address address = value->types[i];

		address.offset += offset;
		add_stride(&address, stride);
		if (!is_too_far(address.offset))
			value->types[kept++] = address;
	}
	value->n_types = (uint16_t)kept;
}

/*
 * gcc folds a member's offset into the index, as in (i + 2) * 16, so that has to be kept. What is
 * subtracted from an index is the program's own doing, and would point at the wrong member.
 */
void value_add_constant(struct value *value, int64_t constant)
{
	if (!constant)
		return;
	if (is_too_far(constant) || value->base == BASE_TABLE) {
		*value = VALUE_UNKNOWN;
		return;
	}
	move_types(value, constant, 0);
	if (is_unknown(value) && (constant < 0 || value->n_types))
		set_number(value, BASE_NONE, 0, 1);
	else if (value->symbol)
		set_multiple(value, value->offset + constant, value->factor);
	else
		set_number(value, value->base, value->offset + constant, value->stride);
}

/* Adds @sign times @other, if both are multiples of one number. */
static bool add_related(struct value *value, const struct value *other, int sign)
{
	int64_t factor = (int64_t)value->factor + (int64_t)sign * other->factor;

	if (!value->symbol || value->symbol != other->symbol || !factor)
		return false;
	set_multiple(value, value->offset + sign * other->offset, factor);
	return true;
}

void value_add(struct value *value, const struct value *other)
{
	struct value number = *other;

	if (value_is_constant(other)) {
		value_add_constant(value, other->offset);
		return;
	}
	if (add_related(value, other, 1))
		return;
	if (value_is_constant(value)) {
		number = *value;
		*value = *other;
		value_add_constant(value, number.offset);
		return;
	}
	if (value->base == BASE_TABLE || other->base == BASE_TABLE) {
		*value = value->base == BASE_TABLE ? *value : number;
		return;
	}
	if (value_is_pointer(value) && value_is_pointer(other)) {
		*value = VALUE_UNKNOWN;
		return;
	}

	if (value_is_pointer(other)) {
		struct value pointer = number;

		number = *value;
		*value = pointer;
	}
	move_types(value, number.offset, number.stride);
	if (!value->n_types || value->base != BASE_NONE)
		set_number(value, value->base, value->offset + number.offset,
			   common_stride(value->stride, number.stride));
}

void value_subtract(struct value *value, const struct value *other)
{
	struct value negative = *other;

	if (add_related(value, other, -1))
		return;
	/* What may be a pointer leaves a distance, which is whole objects if both have one type. */
	if (value_is_pointer(other) || other->stride == 1) {
		const struct typed_address *a = value->types, *b = other->types;
		bool alike = value->n_types && other->n_types && a->type->id == b->type->id &&
			     a->offset == b->offset && !a->stride && !b->stride &&
			     !a->type->is_open;

		*value = (struct value){ .stride = alike ? MAX(common_stride(a->type->size, 0), 1)
							 : 1 };
		return;
	}
	negative.offset = -negative.offset;
	negative.factor = -negative.factor;
	value_add(value, &negative);
}

void value_multiply(struct value *value, int64_t factor)
{
	if (factor == 1)
		return;
	if (value_is_pointer(value))
		*value = VALUE_UNKNOWN;
	if (distance(factor, 0) > STRIDE_MAX)
		*value = VALUE_UNKNOWN;
	else if (value->symbol && factor)
		set_multiple(value, value->offset * factor, value->factor * factor);
	else
		set_number(value, BASE_NONE, value->offset * factor,
			   common_stride(value->stride * distance(factor, 0), 0));
}

/* Offsets are folded in after an index is widened, so one from before is the program's own. */
void value_narrow(struct value *value)
{
	if (value->base == BASE_TABLE)
		return;
	if (value_is_pointer(value) || value->stride == 1)
		*value = VALUE_UNKNOWN;
}

/* Makes @own cover @other too, which has the same type. */
static void join_alike(struct typed_address *own, const struct typed_address *other)
{
	uint64_t apart = distance(own->offset, other->offset);

	/* Who walks an array from its start has the better offset. */
	if (!own->stride && other->stride)
		own->offset = other->offset;
	own->is_single &= other->is_single;
	own->in_array |= other->in_array;
	own->is_conflict |= other->is_conflict;
	own->stride = common_stride(own->stride, other->stride);
	add_stride(own, apart);
}

/* Finds the outermost part that both point into alike, such as a base class. */
static bool join_unlike(struct typed_address *own, const struct typed_address *other)
{
	struct type_route a, b;

	if (!route_find(own, 1, &a) || !route_find(other, 1, &b) || a.in_neighbour ||
	    b.in_neighbour)
		return false;
	/* With an unknown index, only the offset in the innermost part is certain. */
	for (size_t i = own->stride || other->stride ? a.n - 1 : 0; i < a.n; i++) {
		const struct route_step *step = &a.steps[i];

		if (route_match(&b, step)) {
			*own = (struct typed_address){ step->layout, (int64_t)step->offset,
						       .is_single = step->member,
						       .is_conflict = step->layout->kind !=
								      LAYOUT_RECORD };
			return true;
		}
	}
	return false;
}

static void join_types(struct value *value, const struct value *other)
{
	const struct value own = *value;

	value->n_types = 0;
	for (size_t i = 0; i < own.n_types; i++) {
		struct typed_address joined = own.types[i];
		size_t k = 0;

		while (k < other->n_types && other->types[k].type->id != joined.type->id)
			k++;
		if (k < other->n_types) {
			join_alike(&joined, &other->types[k]);
			value->types[value->n_types++] = joined;
		}
	}
	for (size_t i = 0; !value->n_types && i < own.n_types; i++)
		for (size_t k = 0; k < other->n_types; k++) {
			struct typed_address joined = own.types[i];

			if (join_unlike(&joined, &other->types[k]))
				value_learn(value, joined);
		}
}

static bool is_null(const struct value *value)
{
	return value_is_constant(value) && !value->offset;
}

void value_join(struct value *value, const struct value *other)
{
	uint64_t apart = distance(value->offset, other->offset);
	bool takes_offset = !value->stride && other->stride;

	/* Nothing is accessed through a null pointer, so it contradicts no type. */
	if (is_null(value)) {
		value->n_types = other->n_types;
		memcpy(value->types, other->types, other->n_types * sizeof(*value->types));
	} else if (!is_null(other)) {
		join_types(value, other);
	}

	if (value->base != other->base || (value->base == BASE_TABLE && apart) ||
	    (value->n_types && value->base == BASE_NONE))
		set_number(value, BASE_NONE, 0, 1);
	else
		set_number(value, value->base, takes_offset ? other->offset : value->offset,
			   common_stride(common_stride(value->stride, other->stride), apart));
}
