/* SPDX-License-Identifier: MIT */
/*
 * What is known of the contents of a register or a stack slot. A value is a base plus an offset
 * plus an unknown multiple of a stride, and may point into objects of known types. It has several
 * types where the program has cast it, or where one object begins another.
 */
#pragma once

#include "symbols/types/route.h"

#define VALUE_TYPES_MAX 4

enum value_base {
	BASE_NONE, /* a number, or a pointer to who knows where */
	BASE_FRAME, /* the stack pointer before the call to this function */
	BASE_FILE, /* where the file is loaded */
	BASE_THREAD, /* the thread pointer */
	BASE_TABLE, /* an entry of the jump table at `offset` */
};

struct value {
	int64_t offset;
	uint32_t stride; /* 0 for a constant */
	uint16_t base;
	uint16_t n_types;
	/*
	 * Unless 0, the unknown multiple is @factor times the number that has this name. That is
	 * how 16 * i - i is known to be a multiple of 15.
	 */
	uint32_t symbol;
	int32_t factor;
	struct typed_address types[VALUE_TYPES_MAX];
};

#define VALUE_UNKNOWN ((struct value){ .stride = 1 })

static inline bool value_is_constant(const struct value *value)
{
	return value->base == BASE_NONE && !value->stride;
}

static inline bool value_is_in_frame(const struct value *value)
{
	return value->base == BASE_FRAME && !value->stride;
}

/* How many bytes of @value mean something. */
static inline size_t value_bytes(const struct value *value)
{
	return offsetof(struct value, types) + value->n_types * sizeof(*value->types);
}

static inline bool value_is_pointer(const struct value *value)
{
	return value->n_types || value->base != BASE_NONE;
}

/* Adds an opinion, unless a type that @value has says the same already. */
void value_learn(struct value *value, struct typed_address opinion);

void value_add(struct value *value, const struct value *other);
void value_add_constant(struct value *value, int64_t constant);
void value_subtract(struct value *value, const struct value *other);
void value_multiply(struct value *value, int64_t factor);
/* What is left in 32 bits, which hold no pointer. */
void value_narrow(struct value *value);
/* Keeps what is also true of @other, which arrives on another path. */
void value_join(struct value *value, const struct value *other);
