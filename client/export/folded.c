// SPDX-License-Identifier: MIT
/* Folded stacks: "thread;outer;inner COUNT", sorted. Stacks that read the same are one line. */
#include <inttypes.h>

#include "export/export.h"
#include "export/stack_names.h"

/* The format has no way to quote its separator. */
static const struct text *folded_spell(struct stack_names *names, const struct text *name)
{
	CLEANUP(buf_done) struct buf spelled = { 0 };

	buf_add_printable(&spelled, name && *name->str ? name->str : "[unknown]");
	for (size_t i = 0; i < spelled.len; i++)
		if (spelled.data[i] == ';')
			spelled.data[i] = ':';
	return text_pool_get(&names->stacks->texts, spelled.data, spelled.len);
}

/* As strcmp() would order the whole lines. */
static int folded_compare(const struct text *a, bool a_is_last, const struct text *b,
			  bool b_is_last)
{
	size_t i = 0;

	while (a->str[i] && a->str[i] == b->str[i])
		i++;
	return ((unsigned char)a->str[i]
			?: a_is_last ? 0
				     : ';') -
	       ((unsigned char)b->str[i]
			?: b_is_last ? 0
				     : ';');
}

static void add_line(struct buf *out, const struct stack_names *names, const struct stack *stack,
		     double weight)
{
	for (struct name_cursor cursor = name_cursor_begin(stack); !name_cursor_ended(&cursor);) {
		const struct text *name = name_cursor_next(&cursor, names);

		buf_add(out, name->str, name->len);
		buf_add(out, name_cursor_ended(&cursor) ? " " : ";", 1);
	}
	buf_printf(out, "%" PRIu64 "\n", weight_to_uint(weight));
}

static int folded_write(struct export *export, struct error *err)
{
	struct stacks *stacks = &export->stacks;
	CLEANUP(stack_names_done)
	struct stack_names names = { stacks, stacks->n_events > 1, folded_spell, folded_compare };
	double weight = 0;
	int r = 0;

	if (stacks->n && !stacks->totals[export->weight])
		return error_set(err, -ENODATA, REASON_FAILED,
				 "no sample has a latency; leave out --weight to count events");

	stack_names_sort(&names);
	for (size_t i = 0; i < stacks->n && r >= 0; i++) {
		const struct stack *stack = names.sorted[i];

		weight += stack->weights[export->weight];
		if (!weight ||
		    (i + 1 < stacks->n && !stack_names_compare(&names, stack, names.sorted[i + 1])))
			continue;
		add_line(&export->out, &names, stack, weight);
		weight = 0;
		r = export_drain(export, err);
	}
	return r;
}

const struct export_format export_folded = {
	.name = "folded",
	.write = folded_write,
};
