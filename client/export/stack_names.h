/* SPDX-License-Identifier: MIT */
/* Stacks as lists of names, outermost first: the event, the thread and the functions. */
#pragma once

#include "export/stacks.h"

/* Set the first four members, and zero the rest. */
struct stack_names {
	struct stacks *stacks;
	bool with_event;
	/* If set, gives what to list for @name (NULL if unknown), one pointer for equal names. */
	const struct text *(*spell)(struct stack_names *names, const struct text *name);
	/*
	 * Orders two stacks by the first names in which they differ, each maybe its stack's last.
	 * If it is NULL, stacks that begin alike are only kept together.
	 */
	int (*compare)(const struct text *a, bool a_is_last, const struct text *b, bool b_is_last);

	const struct stack **sorted;
	const struct text **texts; /* those of each of the stacks' parts */
	size_t *starts; /* in `texts`, by part; one more than there are parts */
};

/* A place in a stack's names. */
struct name_cursor {
	const uint8_t *at, *end;
	const struct text **text, **texts_end;
};

void stack_names_done(struct stack_names *names);
/* Fills `sorted`, where a stack precedes those that continue it. No stack can be added later. */
void stack_names_sort(struct stack_names *names);

static inline struct name_cursor name_cursor_begin(const struct stack *stack)
{
	return (struct name_cursor){ stack->parts, stack->parts + stack->len };
}

static inline bool name_cursor_ended(const struct name_cursor *cursor)
{
	return cursor->text == cursor->texts_end && cursor->at == cursor->end;
}

static inline const struct text *name_cursor_next(struct name_cursor *cursor,
						  const struct stack_names *names)
{
	if (cursor->text == cursor->texts_end) {
		const size_t part = stack_next_part(&cursor->at);

		cursor->text = names->texts + names->starts[part];
		cursor->texts_end = names->texts + names->starts[part + 1];
	}
	return *cursor->text++;
}

/* Zero if the two stacks have the same names. */
int stack_names_compare(const struct stack_names *names, const struct stack *a,
			const struct stack *b);
