/* SPDX-License-Identifier: MIT */
/*
 * The file gives no sizes, so a function reaches to the next symbol of its module. The last one of
 * a module gets no name, since code that is loaded later could lie behind it.
 */
#include "delivery/kallsyms.h"

#include "filter/view.h"

#define KALLSYMS "/proc/kallsyms"
#define FUNCTION_MAX (128 * KIB)
#define NO_NAME UINT32_MAX

struct symbol {
	uint64_t address;
	uint32_t name; /* offset in names, or NO_NAME for data */
	uint32_t module; /* a hash; 0 for the kernel itself */
};

struct kallsyms {
	struct daemon *daemon;
	unsigned int refs;
	struct symbol *symbols;
	size_t n_symbols;
	struct buf names;
	struct text *unknown;
	struct table texts; /* by offset in names; made on first use */
};

void kallsyms_unref(struct kallsyms *kallsyms)
{
	if (!kallsyms || --kallsyms->refs)
		return;
	kallsyms->daemon->kallsyms = NULL;
	table_for_each(slot, &kallsyms->texts)
		text_unref(slot->value);
	table_done(&kallsyms->texts);
	buf_done(&kallsyms->names);
	text_unref(kallsyms->unknown);
	free(kallsyms->symbols);
	free(kallsyms);
}

/* ADDRESS TYPE NAME, and for a module a tab and its name. */
static int kallsyms_add(struct kallsyms *kallsyms, const char *line)
{
	struct symbol symbol = { .name = NO_NAME };
	const char *name;
	size_t len;
	char *end;

	symbol.address = strtoull(line, &end, 16);
	if (symbol.address < KERNEL_START || strnlen(end, 4) < 4)
		return 0;
	name = end + 3;
	len = strcspn(name, "\t\n");
	if (name[len] == '\t')
		symbol.module = (uint32_t)hash_bytes(name + len, strlen(name + len)) | 1;
	if (strchr("tTwW", end[1]) && !startswith(name, "__pfx_")) {
		symbol.name = (uint32_t)kallsyms->names.len;
		buf_add(&kallsyms->names, name, len);
		buf_add(&kallsyms->names, "", 1);
	} else if (kallsyms->n_symbols && !symbol.module &&
		   (strchr("tT", end[1]) ||
		    kallsyms->symbols[kallsyms->n_symbols - 1].name == NO_NAME)) {
		return 0; /* it bounds no function */
	}

	if (kallsyms->names.failed || array_grow(&kallsyms->symbols, kallsyms->n_symbols) < 0)
		return -ENOMEM;
	kallsyms->symbols[kallsyms->n_symbols++] = symbol;
	return 0;
}

static int symbol_compare(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	return (a->name + 1 > b->name + 1) - (a->name + 1 < b->name + 1);
}

/* The kernel's own symbols come in order; only those of modules need sorting. */
static void kallsyms_sort(struct kallsyms *kallsyms)
{
	struct symbol *symbols = kallsyms->symbols;
	size_t n = kallsyms->n_symbols, sorted = 0;

	while (sorted < n && !symbols[sorted].module)
		sorted++;
	for (size_t i = sorted; i < n; i++)
		while (sorted && symbols[sorted - 1].address > symbols[i].address)
			sorted--;
	if (sorted < n)
		qsort(symbols + sorted, n - sorted, sizeof(*symbols), symbol_compare);
}

int kallsyms_get(struct kallsyms **ret, struct daemon *daemon, struct error *err)
{
	CLEANUP(kallsyms_unrefp) struct kallsyms *kallsyms = NULL;
	CLEANUP(fclosep) FILE *file = NULL;
	char line[1024];

	if (daemon->kallsyms) {
		daemon->kallsyms->refs++;
		*ret = daemon->kallsyms;
		return 0;
	}

	kallsyms = calloc(1, sizeof(*kallsyms));
	if (!kallsyms)
		return error_oom(err);
	*kallsyms = (struct kallsyms){ daemon, 1 };
	kallsyms->unknown = text_new("[unknown]", strlen("[unknown]"));
	if (!kallsyms->unknown)
		return error_oom(err);
	file = fopen(KALLSYMS, "re");
	if (!file)
		return error_set(err, -errno, REASON_FAILED, "cannot read " KALLSYMS ": %s",
				 strerror(errno));

	for (size_t n = 0; fgets(line, sizeof(line), file); n++) {
		if (kallsyms_add(kallsyms, line) < 0)
			return error_oom(err);
		if (n % 1024 == 0)
			poller_yield(&daemon->poller);
	}
	kallsyms_sort(kallsyms);
	*ret = daemon->kallsyms = STEAL(kallsyms);
	return 0;
}

const struct text *kallsyms_find(struct kallsyms *kallsyms, uint64_t address)
{
	size_t low = 0, high = kallsyms->n_symbols;
	const struct symbol *symbol;
	const char *name;
	struct text *text;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (kallsyms->symbols[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low || low == kallsyms->n_symbols)
		return NULL;
	symbol = &kallsyms->symbols[low - 1];
	if (symbol->name == NO_NAME || symbol[1].module != symbol->module ||
	    symbol[1].address - symbol->address > FUNCTION_MAX)
		return NULL;

	text = table_get(&kallsyms->texts, symbol->name);
	if (text)
		return text;
	name = kallsyms->names.data + symbol->name;
	text = text_new(name, strlen(name));
	return text && table_put(&kallsyms->texts, symbol->name, text) < 0 ? text_unref(text)
									   : text;
}

const struct text *kallsyms_unknown(const struct kallsyms *kallsyms)
{
	return kallsyms->unknown;
}

bool kallsyms_are_readable(void)
{
	CLEANUP(fclosep) FILE *file = fopen(KALLSYMS, "re");
	char line[1024];

	memory_failures += !file && errno == ENOMEM;
	/* Per-CPU offsets come first on some kernels; the first function settles it. */
	while (file && fgets(line, sizeof(line), file))
		if (strstr(line, " T ") || strstr(line, " t "))
			return strtoull(line, NULL, 16) >= KERNEL_START;
	return false;
}
