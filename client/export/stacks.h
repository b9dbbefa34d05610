/* SPDX-License-Identifier: MIT */
/* Sums samples by call stack. Memory follows the number of distinct stacks. */
#pragma once

#include "export/export.h"
#include "analysis/analysis.h"

/* What tells stacks apart besides their frames. Unknown members are NULL. */
struct stack_labels {
	const struct text *event, *comm;
	const char *level; /* these three only with stacks.by_data */
	const struct object *object;
	const struct typed_access *access;
};

struct stack {
	double weights[WEIGHT_COUNT];
	size_t depth;
	struct stack_labels labels;
	const struct code *frames[]; /* leaf first */
};

/* Zeroed is empty. */
struct stacks {
	bool by_data;
	struct stack **all; /* in order of appearance, as are the events */
	size_t n;
	const struct text **events; /* NULL stands for samples that name none */
	size_t n_events;
	double totals[WEIGHT_COUNT];

	struct table by_hash, known_events;
	struct table levels; /* their names, by data source word */
	struct text_pool texts;
	struct identities identities; /* to know the periods and the data breakpoints */
	struct hit hit; /* of the latest sample, without a thread */
	struct buf frames;
};

void stacks_done(struct stacks *stacks);
/* Ignores what is no sample or branch. A branch counts for its source. */
void stacks_add(struct stacks *stacks, struct symbols *symbols, const struct process *process,
		const struct record *record);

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
