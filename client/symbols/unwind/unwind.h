/* SPDX-License-Identifier: MIT */
/* The user part of a sample's stack. A caller is right, or the stack is cut before it. */
#pragma once

#include "symbols/symbols.h"

struct unwinder;

/* Borrows @symbols, which must see the stream's records. With @alone, it will name nothing. */
struct unwinder *unwinder_new(struct symbols *symbols, bool alone);
struct unwinder *unwinder_free(struct unwinder *unwinder);

/*
 * Completes `stack` from `user_regs` and `user_stack`, and removes those two. Sets `stack_cut` only
 * if it is true. The stack is valid until the next call. @process may be NULL.
 */
void unwinder_unwind(struct unwinder *unwinder, const struct process *process,
		     struct sample *sample);

/*
 * Cuts a stack that the kernel made by frame pointers after the first function that keeps none.
 * With @lenient, only what is known to be wrong is cut: not code whose file or mapping is unknown.
 */
void unwinder_check_chain(struct unwinder *unwinder, const struct process *process,
			  struct sample *sample, bool lenient);

/* Whether the last frame of the sample's stack is the outermost one. */
bool unwinder_is_whole(struct unwinder *unwinder, const struct process *process,
		       const struct sample *sample);
