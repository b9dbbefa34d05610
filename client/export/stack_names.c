// SPDX-License-Identifier: MIT
#include "export/stack_names.h"

void stack_names_done(struct stack_names *names)
{
	free(names->sorted);
	free(names->texts);
	free(names->starts);
}

static void add_name(struct stack_names *names, size_t *n, const struct text *name)
{
	array_grow(&names->texts, *n);
	names->texts[(*n)++] = names->spell ? names->spell(names, name) : name;
}

static void name_parts(struct stack_names *names)
{
	struct stacks *stacks = names->stacks;
	size_t n = 0;

	names->starts = calloc(stacks->n_parts + 1, sizeof(*names->starts));
	for (size_t i = 0; i < stacks->n_parts; i++) {
		const struct stack_part *part = &stacks->parts[i];

		if (!part->code && names->with_event)
			add_name(names, &n, part->labels.event);
		if (!part->code)
			add_name(names, &n, part->labels.comm);
		for (size_t level = 0; part->code && level <= part->code->n_inlined; level++)
			add_name(names, &n, stacks_name(stacks, code_function(part->code, level)));
		names->starts[i + 1] = n;
	}
}

/* The length of the whole parts that both stacks begin with. */
static size_t shared_bytes(const struct stack *a, const struct stack *b)
{
	size_t n = 0;

	while (n < MIN(a->len, b->len) && a->parts[n] == b->parts[n])
		n++;
	while (n && a->parts[n - 1] >= 0x80)
		n--;
	return n;
}

int stack_names_compare(const struct stack_names *names, const struct stack *a,
			const struct stack *b)
{
	struct name_cursor left = name_cursor_begin(a), right = name_cursor_begin(b);
	const size_t shared = shared_bytes(a, b);

	left.at += shared;
	right.at += shared;
	while (!name_cursor_ended(&left) && !name_cursor_ended(&right)) {
		const struct text *x = name_cursor_next(&left, names);
		const struct text *y = name_cursor_next(&right, names);

		if (x != y && !names->compare)
			return (uintptr_t)x < (uintptr_t)y ? -1 : 1;
		if (x != y)
			return names->compare(x, name_cursor_ended(&left), y,
					      name_cursor_ended(&right));
	}
	return name_cursor_ended(&right) - name_cursor_ended(&left);
}

static int compare_stacks(const void *a, const void *b, void *names)
{
	return stack_names_compare(names, *(const struct stack *const *)a,
				   *(const struct stack *const *)b);
}

void stack_names_sort(struct stack_names *names)
{
	size_t n = 0;

	stacks_close(names->stacks);
	name_parts(names);
	names->sorted = calloc(names->stacks->n + 1, sizeof(*names->sorted));
	stacks_for_each(stack, names->stacks)
		names->sorted[n++] = stack;
	qsort_r(names->sorted, n, sizeof(*names->sorted), compare_stacks, names);
}
