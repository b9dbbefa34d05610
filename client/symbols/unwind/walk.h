/* SPDX-License-Identifier: MIT */
/* One walk up a copy of a stack. It reads nothing outside the copy, and each step moves up. */
#pragma once

#include "record/record.h"
#include "symbols/unwind/rule.h"

/* Gives the rule of the instruction that holds @address; never NULL. */
struct rule_source {
	const struct frame_rule *(*find)(struct rule_source *source, uint64_t address);
};

enum walk_end {
	WALK_STUCK, /* a rule is missing, or led outside the code */
	WALK_TOO_DEEP, /* the stack goes on past the copy */
	WALK_WHOLE,
};

struct stack_walk {
	struct rule_source *rules;
	struct sample_bytes stack;
	uint64_t stack_start; /* the address of its first byte */
	uint64_t regs[BASE_CFA + 1];
	uint64_t *frames; /* with room for walk_room() */
	size_t n;
};

static inline size_t walk_room(struct sample_bytes stack)
{
	return stack.n / sizeof(uint32_t) + 2;
}

/*
 * Fills the frames, beginning with @ip. All are in executable memory, and each but the first is
 * one past a byte of its instruction, as a return address is.
 */
enum walk_end stack_walk(struct stack_walk *walk, uint64_t ip);
