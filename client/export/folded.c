// SPDX-License-Identifier: MIT
/* Folded stacks: "thread;outer;inner COUNT", sorted. Stacks that read the same are one line. */
#include <inttypes.h>

#include "export/stacks.h"

struct folded {
	struct stacks stacks;
	struct folded_line {
		char *frames;
		double weight;
	} * lines;
	size_t n_lines;
};

static void folded_done(void *state)
{
	struct folded *folded = state;

	for (size_t i = 0; i < folded->n_lines; i++)
		free(folded->lines[i].frames);
	free(folded->lines);
	stacks_done(&folded->stacks);
}

static int folded_take(void *state, struct export *export, const struct tasks *tasks,
		       const struct process *process, const struct record *record,
		       struct error *err)
{
	stacks_add(&((struct folded *)state)->stacks, export->symbols, process, record);
	return 0;
}

/* The format has no way to quote its separator. */
static void add_frame(struct buf *line, const struct text *name)
{
	size_t start;

	buf_puts(line, line->len ? ";" : "");
	start = line->len;
	buf_add_printable(line, name && *name->str ? name->str : "[unknown]");
	for (size_t i = start; i < line->len; i++)
		if (line->data[i] == ';')
			line->data[i] = ':';
}

static char *stack_fold(struct stacks *stacks, const struct stack *stack)
{
	CLEANUP(buf_done) struct buf line = { 0 };

	if (stacks->n_events > 1)
		add_frame(&line, stack->labels.event);
	add_frame(&line, stack->labels.comm);
	for (size_t i = stack->depth; i--;)
		for (size_t level = 0; level <= stack->frames[i]->n_inlined; level++)
			add_frame(&line,
				  stacks_name(stacks, code_function(stack->frames[i], level)));
	return strdup(buf_string(&line));
}

static int compare_lines(const void *a, const void *b)
{
	return strcmp(((const struct folded_line *)a)->frames,
		      ((const struct folded_line *)b)->frames);
}

static int folded_write(void *state, struct export *export, struct error *err)
{
	struct folded *folded = state;
	struct stacks *stacks = &folded->stacks;
	double weight = 0;
	int r = 0;

	if (stacks->n && !stacks->totals[export->weight])
		return error_set(err, -ENODATA, REASON_FAILED,
				 "no sample has a latency; leave out --weight to count events");

	folded->lines = calloc(stacks->n + 1, sizeof(*folded->lines));
	for (size_t i = 0; i < stacks->n; i++) {
		struct folded_line *line = &folded->lines[folded->n_lines++];

		line->weight = stacks->all[i]->weights[export->weight];
		line->frames = stack_fold(stacks, stacks->all[i]);
	}
	qsort(folded->lines, folded->n_lines, sizeof(*folded->lines), compare_lines);

	for (struct folded_line *line = folded->lines; line->frames && r >= 0; line++) {
		weight += line->weight;
		if (!weight || (line[1].frames && streq(line->frames, line[1].frames)))
			continue;
		buf_printf(&export->out, "%s %" PRIu64 "\n", line->frames, weight_to_uint(weight));
		weight = 0;
		r = export_drain(export, err);
	}
	return r;
}

const struct export_format export_folded = {
	.name = "folded",
	.size = sizeof(struct folded),
	.take = folded_take,
	.write = folded_write,
	.done = folded_done,
};
