// SPDX-License-Identifier: MIT
#include "ui/grid.h"
#include "dsctl/verb.h"
#include "record/fields.h"

static void print_options(const char *title, const struct verb *verb, bool spec)
{
	CLEANUP(grid_done) struct grid grid = { .indent = 2 };
	struct option_use uses[OPTION_USES_MAX];
	size_t n = verb_list_options(verb, uses);

	grid_columns(&grid, "|");
	for (size_t i = 0; i < n; i++) {
		const struct verb_option *option = &uses[i].option;
		char letter[] = { '-', option->letter, ',', 0 };

		if ((uses[i].table == OPTION_SPEC) != spec)
			continue;
		grid_cell(&grid, "%-3s --%s %s", option->letter ? letter : "", option->name,
			  option->argument ?: "");
		grid_cell(&grid, "%s", option->help);
	}
	printf("\n%s:\n", title);
	grid_print(&grid, stdout);
}

static void print_overview(void)
{
	CLEANUP(grid_done) struct grid grid = { .indent = 2 };

	puts("Usage: dsctl [--socket PATH] VERB [ARGUMENTS]\n\n"
	     "Samples programs through the dsd daemon. With no verb, shows the status.\n\nVerbs:");
	grid_columns(&grid, "|");
	for (const struct verb *const *verb = verbs; *verb; verb++) {
		grid_cell(&grid, "%s", (*verb)->name);
		grid_cell(&grid, "%s", (*verb)->summary);
	}
	grid_print(&grid, stdout);
	print_options("Options", NULL, false);
	puts("\nTry `dsctl record -- ./prog`, `dsctl help VERB` or `dsctl help fields`.");
}

void verb_print_help(const struct verb *verb)
{
	if (!verb) {
		print_overview();
		return;
	}
	printf("Usage: dsctl %s %s\n\n%s.\n", verb->name, verb->usage, verb->summary);
	if (verb->details)
		printf("\n%s", verb->details);
	if (verb->takes & TAKES_SPEC)
		print_options("SPEC", verb, true);
	print_options(verb->takes & TAKES_FIELDS ? "VIEW and other options" : "Options", verb,
		      false);
}

static int print_fields(void)
{
	CLEANUP(grid_done) struct grid grid = {};

	grid_columns(&grid, "FIELD|MEANING");
	for (size_t i = 0; i < FIELD_COUNT; i++) {
		grid_cell(&grid, "%s", sample_fields[i].name);
		grid_cell(&grid, "%s", sample_fields[i].help);
	}
	return grid_print(&grid, stdout);
}

static int run_help(const struct args *args, struct error *err)
{
	const struct verb *verb = NULL;

	if (args->n_operands && streq(args->operands[0], "fields"))
		return print_fields();
	if (args->n_operands && verb_find(args->operands[0], &verb, err) < 0)
		return -EUSAGE;
	verb_print_help(verb);
	return 0;
}

const struct verb verb_help = {
	.name = "help",
	.usage = "[VERB | fields]",
	.summary = "Explain a verb, or list the fields of a sample",
	.max_operands = 1,
	.run = run_help,
};
