// SPDX-License-Identifier: MIT
#include "ui/sheet.h"
#include "dsctl/verb.h"
#include "record/fields.h"

static void print_options(const char *title, const struct verb *verb, bool spec)
{
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_ANY_WIDTH, .indent = 2 };
	struct option_use uses[OPTION_USES_MAX];
	size_t n = verb_list_options(verb, uses);

	sheet_table(&sheet, "|");
	for (size_t i = 0; i < n; i++) {
		const struct verb_option *option = &uses[i].option;
		char letter[] = { '-', option->letter, ',', 0 };

		if ((uses[i].table == OPTION_SPEC) != spec)
			continue;
		sheet_row(&sheet, NULL);
		sheet_cell(&sheet, "%-3s --%s %s", option->letter ? letter : "", option->name,
			   option->argument ?: "");
		sheet_cell(&sheet, "%s", option->help);
	}
	printf("\n%s:\n", title);
	sheet_print(&sheet);
}

static void print_overview(void)
{
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_ANY_WIDTH, .indent = 2 };

	puts("Usage: dsctl [--socket PATH] VERB [ARGUMENTS]\n\n"
	     "Samples programs through the dsd daemon. With no verb, shows the status.\n\nVerbs:");
	sheet_table(&sheet, "|");
	for (const struct verb *const *verb = verbs; *verb; verb++)
		SHEET_ROW(&sheet, (*verb)->name, (*verb)->summary);
	sheet_print(&sheet);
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

static void print_fields(void)
{
	CLEANUP(sheet_done) struct sheet sheet = { SHEET_ANY_WIDTH };

	sheet_table(&sheet, "FIELD|MEANING");
	for (size_t i = 0; i < FIELD_COUNT; i++)
		SHEET_ROW(&sheet, sample_fields[i].name, sample_fields[i].help);
	sheet_print(&sheet);
}

static int run_help(const struct args *args, struct error *err)
{
	const struct verb *verb = NULL;

	if (args->n_operands && streq(args->operands[0], "fields")) {
		print_fields();
		return 0;
	}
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
