/* SPDX-License-Identifier: MIT */
/* Sums samples by call stack. A distinct stack takes about 50 bytes, and 1 to 3 for each frame. */
#pragma once

#include "analysis/analysis.h"

/* What a stack counts. */
enum weight {
	WEIGHT_SAMPLES,
	WEIGHT_PERIOD,
	WEIGHT_LATENCY, /* times the period */
	WEIGHT_COUNT,
};

/* What tells stacks apart besides their frames. Unknown members are NULL. */
struct stack_labels {
	const struct text *event, *comm;
	const char *level; /* this and what follows only with stacks.by_data */
	uint32_t remote, missed; /* of that level; so wide that there is no padding to hash */
	const struct text *cgroup;
	const struct object *object;
	const struct typed_access *access;
};

/* Each distinct set of labels and each distinct frame is kept once, and has a number. */
struct stack_part {
	const struct code *code; /* NULL for labels */
	struct stack_labels labels;
};

struct stack {
	double weights[WEIGHT_COUNT];
	uint32_t len;
	uint8_t parts[]; /* numbers in LEB128: the labels, then the frames from the outermost */
};

/* Zeroed is empty. */
struct stacks {
	bool by_data;
	struct buf all; /* struct stack, in order of appearance, as are the events */
	size_t n;
	struct stack_part *parts;
	size_t n_parts;
	const struct text **events; /* NULL stands for samples that name none */
	size_t n_events;
	double totals[WEIGHT_COUNT];

	size_t *slots,
		mask; /* a hash table of offsets in `all`, plus 1; `struct table` is larger */
	struct table code_parts, label_parts; /* their numbers plus 1 */
	struct table known_events;
	struct text_pool texts;
	struct identities identities; /* to know the periods and the data breakpoints */
	struct hit hit; /* of the latest sample, without a thread */
	struct buf frames, key;
};

void stacks_done(struct stacks *stacks);
/* Takes a sample or a branch. A branch counts for its source. */
void stacks_add(struct stacks *stacks, struct symbols *symbols, const struct process *process,
		const struct record *record);

/* Frees what only stacks_add() needs. */
void stacks_close(struct stacks *stacks);

static inline size_t stack_size(size_t len)
{
	const size_t align = _Alignof(struct stack);

	return (offsetof(struct stack, parts) + len + align - 1) / align * align;
}

/* The stack after @stack, or with NULL the first. NULL after the last. */
static inline const struct stack *stacks_next(const struct stacks *stacks,
					      const struct stack *stack)
{
	const size_t at =
		stack ? (size_t)((const char *)stack - stacks->all.data) + stack_size(stack->len)
		      : 0;

	return at < stacks->all.len ? (const void *)(stacks->all.data + at) : NULL;
}

/* Declares @stack. */
#define stacks_for_each(stack, stacks) \
	for (const struct stack *stack = NULL; (stack = stacks_next(stacks, stack));)

static inline size_t stack_next_part(const uint8_t **at)
{
	size_t number = 0;

	for (unsigned int shift = 0;; shift += 7) {
		number |= (size_t)(**at & 0x7f) << shift;
		if (*(*at)++ < 0x80)
			return number;
	}
}

static inline const struct stack_labels *stack_labels(const struct stacks *stacks,
						      const struct stack *stack)
{
	const uint8_t *at = stack->parts;

	return &stacks->parts[stack_next_part(&at)].labels;
}

/* Leaf first, and at least one. Valid until the next call. */
const struct code *const *stack_frames(struct stacks *stacks, const struct stack *stack,
				       size_t *ret_depth);

/* What to call @function: its label, but "[libz.so.1]" where only its file is known. */
const struct text *stacks_name(struct stacks *stacks, const struct function *function);

/* The functions at one instruction: 0 is the one that holds it, n_inlined the innermost. */
static inline const struct function *code_function(const struct code *code, size_t level)
{
	return level ? code->inlined[code->n_inlined - level].function : code->function;
}

/* Where in that function it is, or NULL. */
static inline const struct source_line *code_line(const struct code *code, size_t level)
{
	return level < code->n_inlined ? code->inlined[code->n_inlined - level - 1].called_at
				       : code->line;
}
