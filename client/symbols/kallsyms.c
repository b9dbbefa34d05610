/* SPDX-License-Identifier: MIT */
/* Modules and BPF programs come and go, so today's table says nothing about their past. */
#include "symbols/kallsyms.h"

#include <fcntl.h>

#include "base/file.h"
#include "decode/proc_text.h"
#include "symbols/symtab.h"

#define PERF_KERNEL_NAME "[kernel.kallsyms]"

struct kallsyms {
	struct store *store;
	struct file_id id;
	struct span text;
	char anchor[32]; /* the symbol whose address perf noted, */
	uint64_t anchor_address; /* and that address */
	bool tried, anchored; /* the latter if it is still there */
	FILE *table; /* while there is more to read */
	char buffer[8 * KIB]; /* for that; stdio would read 1 KiB at a time */
	struct symbol_list symbols;
	struct table codes; /* by address */
};

struct kallsyms *kallsyms_new(struct store *store, const struct map_record *map)
{
	const char *anchor = startswith(map->path, PERF_KERNEL_NAME);
	struct kallsyms *kallsyms;

	if (!anchor && !streq(map->path, "[kernel]"))
		return NULL;
	kallsyms = malloc(sizeof(*kallsyms));
	*kallsyms = (struct kallsyms){
		.store = store,
		.id = map->id,
		.text = { map->start, map->end },
		.anchor_address = map->offset ?: map->start,
	};
	snprintf(kallsyms->anchor, sizeof(kallsyms->anchor), "%s",
		 anchor && *anchor ? anchor : "_text");
	return kallsyms;
}

struct kallsyms *kallsyms_free(struct kallsyms *kallsyms)
{
	if (!kallsyms)
		return NULL;
	fclosep(&kallsyms->table);
	table_done(&kallsyms->codes);
	free(kallsyms->symbols.at);
	free(kallsyms);
	return NULL;
}

static bool is_running_kernel(const struct file_id *id)
{
	CLEANUP(buf_done) struct buf notes = { 0 };
	struct file_id running = { 0 };

	if (file_read(AT_FDCWD, "/sys/kernel/notes", MIB, &notes) == 0)
		build_id_from_notes(notes.data, notes.len, 4, &running);
	return build_id_equal(id, &running);
}

/* Takes a line "ADDRESS TYPE NAME"; they come by address. */
static void take_line(struct kallsyms *kallsyms, char *text)
{
	struct symbol_list *list = &kallsyms->symbols;
	struct symbol *last = list->n ? &list->at[list->n - 1] : NULL;
	struct kallsyms_line line;
	uint64_t address;
	char *name;

	if (!kallsyms_parse_line(text, &line) || line.module ||
	    (last && line.address < last->span.start))
		return;
	address = line.address;
	if (streq(line.name, kallsyms->anchor))
		kallsyms->anchored = address && address == kallsyms->anchor_address;
	if (last && !last->span.end && address > last->span.start)
		last->span.end = address;
	if (!line.is_code)
		return;

	name = store_alloc(kallsyms->store, line.len + 1);
	/* Of aliases, perf shows the last. */
	if (last && address == last->span.start)
		list->n--;
	else
		array_grow(&list->at, list->n);
	list->at[list->n++] = (struct symbol){ .span.start = address,
					       .name = memcpy(name, line.name, line.len + 1) };
}

/* The kernel is slow to write the table, so this reads only to the anchor and past @address. */
static void read_past(struct kallsyms *kallsyms, uint64_t address)
{
	const struct symbol_list *list = &kallsyms->symbols;
	char line[KALLSYMS_LINE_MAX];

	while (kallsyms->table &&
	       !(kallsyms->anchored && list->n && list->at[list->n - 1].span.start > address)) {
		if (fgets_unlocked(line, sizeof(line), kallsyms->table))
			take_line(kallsyms, line);
		else
			fclose(STEAL(kallsyms->table));
	}
}

static void kallsyms_load(struct kallsyms *kallsyms)
{
	struct store *store = kallsyms->store;

	kallsyms->tried = true;
	if (!is_running_kernel(&kallsyms->id)) {
		store_problem(store, "[kernel]",
			      kallsyms->id.build_id_len ? "changed" : "unchecked",
			      "the input does not have the running kernel's build id; read it on "
			      "the machine that made it");
		return;
	}
	kallsyms->table = fopen("/proc/kallsyms", "re");
	if (kallsyms->table)
		setvbuf(kallsyms->table, kallsyms->buffer, _IOFBF, sizeof(kallsyms->buffer));
	read_past(kallsyms, 0);
	if (!kallsyms->anchored) {
		kallsyms->symbols.n = 0;
		store_problem(store, "[kernel]", "unreadable",
			      "/proc/kallsyms hides its addresses, or they have moved with a "
			      "reboot; try as root");
	}
}

const struct code *kallsyms_code(struct kallsyms *kallsyms, uint64_t address)
{
	struct code *code = table_get(&kallsyms->codes, address);
	struct symbol *symbol;

	if (code || !span_holds(&kallsyms->text, address))
		return code;
	if (!kallsyms->tried)
		kallsyms_load(kallsyms);
	read_past(kallsyms, address);

	symbol = spans_find(kallsyms->symbols.at, kallsyms->symbols.n, sizeof(*symbol), address);
	if (!symbol)
		return NULL;
	if (!symbol->shown)
		symbol->shown =
			store_symbol(kallsyms->store, "[kernel]", symbol->name, symbol->span);
	code = store_put(kallsyms->store, &kallsyms->codes, address, sizeof(*code));
	*code = (struct code){ .function = symbol->shown, .address = address };
	return code;
}
