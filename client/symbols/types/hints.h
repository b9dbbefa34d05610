/* SPDX-License-Identifier: MIT */
/* What DWARF says of a function's variables and calls, arranged by instruction. */
#pragma once

#include "symbols/types/flow.h"
#include "symbols/types/route.h"

enum hint_kind {
	HINT_REGISTER, /* before the instruction, the register holds this address */
	HINT_REGISTER_AFTER, /* the same after it, on the way to the next one */
	HINT_FRAME, /* an object lies on the stack, -offset bytes after the register's address */
	HINT_RESULT, /* the call returns this type */
	HINT_NO_RETURN,
};

/* In place of a register: the stack pointer before the call to the function. */
#define HINT_CALLER_SP GPR_COUNT

struct hint {
	struct typed_address address;
	uint32_t next;
	uint8_t kind, reg;
};

/* Zeroed is empty. Lists are linked by position, and position 0 ends them. */
struct hints {
	struct hint *at;
	size_t n;
	uint32_t *first; /* for each instruction */
};

int hints_read(struct hints *hints, struct layouts *layouts, const struct flow *flow,
	       Dwarf_Die *function);
void hints_done(struct hints *hints);

#define hints_for_each(hint, hints, instruction)                                  \
	for (const struct hint *hint = (hints)->at + (hints)->first[instruction]; \
	     hint != (hints)->at; hint = (hints)->at + hint->next)

/* The address that a pointer of type @pointer holds. Its type is opaque if @pointer is NULL. */
struct typed_address pointer_target(const struct layout *pointer);
