/* SPDX-License-Identifier: MIT */
/*
 * The file gives no sizes, so a function reaches to the next symbol of its module. The last one of
 * a module gets no name, since code that is loaded later could lie behind it.
 *
 * When an address lies outside the kernel's own functions, /proc/modules is looked at. If that has
 * changed, the table is read again, and until then only the kernel's own functions have names.
 */
#include "delivery/kallsyms.h"

#include "arch/arch.h"
#include "core/loop.h"
#include "decode/proc_text.h"

#define KALLSYMS "/proc/kallsyms"
#define FUNCTION_MAX (128 * KIB)
#define NO_NAME UINT32_MAX
#define MODULES_INTERVAL (100 * NS_PER_MS)
#define STEP_LINES 256

struct kernel_symbol {
	uint64_t address;
	uint32_t name; /* offset in names, or NO_NAME for data */
	uint32_t module; /* a hash; 0 for the kernel itself */
};

struct kernel_table {
	struct kernel_symbol *symbols;
	size_t n_symbols;
	struct buf names;
	struct table texts; /* by offset in names; made on first use */
	uint64_t modules; /* a hash of /proc/modules from before it was read */
};

struct kernel_names {
	unsigned int refs;
	struct kernel_table table, next;
	FILE *file; /* while @next is being read */
	struct job job;
	int result; /* of the first read; STEP_WAIT until that is over */
	bool stale;
	uint64_t checked; /* when /proc/modules was last read */
	struct text *unknown;
};

static struct kernel_names *the_names;

static void kernel_table_done(struct kernel_table *table)
{
	table_for_each(slot, &table->texts)
		text_unref(slot->value);
	table_done(&table->texts);
	buf_done(&table->names);
	free(table->symbols);
	*table = (struct kernel_table){ 0 };
}

static int kernel_table_add(struct kernel_table *table, char *text)
{
	struct kernel_symbol symbol = { .name = NO_NAME };
	struct kallsyms_line line;

	if (!kallsyms_parse_line(text, &line) || line.address < KERNEL_START)
		return 0;
	symbol.address = line.address;
	if (line.module)
		symbol.module = (uint32_t)hash_bytes(line.module, strlen(line.module)) | 1;
	if (line.is_code && !startswith(line.name, "__pfx_")) {
		symbol.name = (uint32_t)table->names.len;
		buf_add(&table->names, line.name, line.len + 1);
	} else if (table->n_symbols && !symbol.module &&
		   (line.is_code || table->symbols[table->n_symbols - 1].name == NO_NAME)) {
		return 0; /* it bounds no function */
	}

	if (table->names.failed || array_grow(&table->symbols, table->n_symbols) < 0)
		return -ENOMEM;
	table->symbols[table->n_symbols++] = symbol;
	return 0;
}

static int symbol_compare(const void *left, const void *right)
{
	const struct kernel_symbol *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	return (a->name + 1 > b->name + 1) - (a->name + 1 < b->name + 1);
}

/* The kernel's own symbols come in order; only those of modules need sorting. */
static void kernel_table_sort(struct kernel_table *table)
{
	struct kernel_symbol *symbols = table->symbols;
	size_t n = table->n_symbols, sorted = 0;

	while (sorted < n && !symbols[sorted].module)
		sorted++;
	for (size_t i = sorted; i < n; i++)
		while (sorted && symbols[sorted - 1].address > symbols[i].address)
			sorted--;
	if (sorted < n)
		qsort(symbols + sorted, n - sorted, sizeof(*symbols), symbol_compare);
}

/* A line is NAME SIZE USERS USED-BY STATE ADDRESS. The users change all the time. */
static uint64_t hash_modules(void)
{
	CLEANUP(fclosep) FILE *file = fopen("/proc/modules", "re");
	char name[64], state[16], address[32];
	uint64_t hash = 0;

	while (file && fscanf(file, "%63s %*s %*s %*s %15s %31s%*[^\n]", name, state, address) == 3)
		hash += (hash_bytes(name, strlen(name)) + (uint64_t)state[1]) *
			(hash_bytes(address, strlen(address)) | 1);
	return hash;
}

static void kernel_names_read(struct job *job)
{
	struct kernel_names *names = container_of(job, struct kernel_names, job);
	char line[KALLSYMS_LINE_MAX];
	int r = 0;

	if (!names->file) {
		names->next.modules = hash_modules();
		names->file = fopen(KALLSYMS, "re");
		r = names->file ? 0 : -errno;
	}
	for (size_t n = 1; r == 0 && fgets_unlocked(line, sizeof(line), names->file); n++) {
		r = kernel_table_add(&names->next, line);
		if (r == 0 && n % STEP_LINES == 0 && !job_has_time()) {
			job_continue(job, STEP_MORE);
			return;
		}
	}

	if (r == 0) {
		kernel_table_sort(&names->next);
		SWAP(names->table, names->next);
		names->stale = false;
	}
	if (names->file)
		fclose(STEAL(names->file));
	kernel_table_done(&names->next);
	names->result = names->result ? r : 0;
}

struct kernel_names *kernel_names_get(void)
{
	if (!the_names) {
		the_names = calloc(1, sizeof(*the_names));
		the_names->unknown = text_new("[unknown]", strlen("[unknown]"));
		job_init(&the_names->job, kernel_names_read);
	}
	if (!the_names->refs++ || the_names->result < 0) {
		the_names->result = STEP_WAIT;
		job_start(&the_names->job);
	}
	return the_names;
}

void kernel_names_unref(struct kernel_names *names)
{
	if (!names || --names->refs)
		return;
	job_done(&names->job);
	fclosep(&names->file);
	kernel_table_done(&names->table);
	kernel_table_done(&names->next);
	text_unref(names->unknown);
	free(STEAL(the_names));
}

int kernel_names_wait(const struct kernel_names *names, struct error *err)
{
	if (names->result >= 0)
		return names->result;
	return error_set(err, names->result, REASON_FAILED, "cannot read " KALLSYMS ": %s",
			 strerror(-names->result));
}

static bool kernel_names_are_stale(struct kernel_names *names)
{
	const uint64_t now = now_ns();

	if (!names->file && now - names->checked >= MODULES_INTERVAL) {
		names->checked = now;
		names->stale |= hash_modules() != names->table.modules;
		if (names->stale)
			job_start(&names->job);
	}
	return names->stale;
}

static const struct kernel_symbol *kernel_table_find(const struct kernel_table *table,
						     uint64_t address)
{
	const size_t rank =
		spans_rank(table->symbols, table->n_symbols, sizeof(*table->symbols), address);
	const struct kernel_symbol *symbol;

	if (!rank || rank == table->n_symbols)
		return NULL;
	symbol = &table->symbols[rank - 1];
	if (symbol->name == NO_NAME || symbol[1].module != symbol->module ||
	    symbol[1].address - symbol->address > FUNCTION_MAX)
		return NULL;
	return symbol;
}

const struct text *kernel_names_find(struct kernel_names *names, uint64_t address)
{
	struct kernel_table *table = &names->table;
	const struct kernel_symbol *symbol = kernel_table_find(table, address);
	const char *name;
	struct text *text;

	if (((!symbol || symbol->module) && kernel_names_are_stale(names)) || !symbol)
		return NULL;

	text = table_get(&table->texts, symbol->name);
	if (text)
		return text;
	name = table->names.data + symbol->name;
	text = text_new(name, strlen(name));
	return table_put(&table->texts, symbol->name, text) < 0 ? text_unref(text) : text;
}

const struct text *kernel_names_unknown(const struct kernel_names *names)
{
	return names->unknown;
}

bool kallsyms_are_readable(void)
{
	CLEANUP(fclosep) FILE *file = fopen(KALLSYMS, "re");
	char text[KALLSYMS_LINE_MAX];
	struct kallsyms_line line;

	/* Per-CPU offsets come first on some kernels; the first function settles it. */
	while (file && fgets(text, sizeof(text), file))
		if (kallsyms_parse_line(text, &line) && line.is_code)
			return line.address >= KERNEL_START;
	return false;
}
