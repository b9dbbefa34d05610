/* SPDX-License-Identifier: MIT */
/* What one instruction does to a state. */
#pragma once

#include "symbols/binary.h"
#include "symbols/types/hints.h"
#include "symbols/types/state.h"

/* All that is known of one function. */
struct stepper {
	struct binary *binary;
	struct flow flow;
	struct hints hints;
	struct value_pool pool;
	int64_t lowest_taken; /* the lowest offset in the frame whose address has been taken */
};

/* Takes in what DWARF says of the registers before instruction @i, or after it. */
void step_learn(struct stepper *stepper, struct walk_state *state, size_t i, enum hint_kind kind);
/* Where instruction @i's memory operand is. */
struct value step_address(struct stepper *stepper, const struct walk_state *state, size_t i);
/* The value of its source operand. */
struct value step_source(struct stepper *stepper, const struct walk_state *state, size_t i);
/* Carries it out. Returns whether the next instruction may follow. */
bool step_run(struct stepper *stepper, struct walk_state *state, size_t i);
