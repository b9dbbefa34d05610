/* SPDX-License-Identifier: MIT */
#include "symbols/symtab.h"

#include <ctype.h>

#include "symbols/plt.h"

#define SYMBOLS_MAX (4 * MIB)
#define NAME_COMPARED_MAX 1024
#define ALIASES_MAX 16

void symbol_list_add(struct symbol_list *list, const struct symbol *symbol)
{
	if (symbol->span.start < symbol->span.end && list->n < SYMBOLS_MAX) {
		array_grow(&list->at, list->n);
		list->at[list->n] = *symbol;
		list->at[list->n].order = (uint32_t)list->n;
		list->n++;
	}
}

static void add_symbol(struct symtab *symtab, Elf *elf, const GElf_Sym *entry, const char *name)
{
	struct symbol symbol = {
		.span = { entry->st_value, entry->st_value + entry->st_size },
		.name = name,
		.binding = GELF_ST_BIND(entry->st_info),
		.sizeless = !entry->st_size,
		.indirect = GELF_ST_TYPE(entry->st_info) == STT_GNU_IFUNC,
	};
	int type = GELF_ST_TYPE(entry->st_info);
	GElf_Shdr section;

	if (entry->st_shndx == SHN_UNDEF || entry->st_shndx >= SHN_LORESERVE ||
	    !gelf_getshdr(elf_getscn(elf, entry->st_shndx), &section) ||
	    !(section.sh_flags & SHF_ALLOC) || entry->st_value < section.sh_addr)
		return;

	if (type == STT_OBJECT) {
		symbol_list_add(&symtab->globals, &symbol);
	} else if ((section.sh_flags & SHF_EXECINSTR) &&
		   (type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_NOTYPE)) {
		/* Among exports alone, the next symbol says nothing about where this one ends. */
		if (symbol.sizeless && symtab->complete)
			symbol.span.end = section.sh_addr + section.sh_size;
		symbol_list_add(&symtab->functions, &symbol);
	}
}

/* 1 if the file has a table of @type, else 0. */
static int add_table(struct symtab *symtab, const struct elf_file *file, uint32_t type)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_file_table(file, type, &header);
	Elf_Data *data = section_data(section);
	GElf_Sym entry;

	if (!section)
		return 0;
	if (!data || !elf_strptr(file->elf, header.sh_link, 0))
		return -ENOEXEC;

	symtab->complete |= type == SHT_SYMTAB;
	for (int i = 1; gelf_getsym(data, i, &entry); i++) {
		const char *name = elf_strptr(file->elf, header.sh_link, entry.st_name);

		if (name && *name)
			add_symbol(symtab, file->elf, &entry, name);
	}
	return 1;
}

void frame_list_read(struct frame_list *list, Elf *elf, Elf_Scn *scn, bool is_debug)
{
	const Elf_Data *data = section_data(scn);
	struct symbol_list *ranges = &list->ranges;
	struct cfi_entry entry;
	GElf_Shdr header;

	if (!data || !gelf_getshdr(scn, &header))
		return;
	list->section = (struct cfi_section){ data->d_buf, data->d_size, header.sh_addr,
					      gelf_getclass(elf) == ELFCLASS32 ? 4 : 8, is_debug };
	for (size_t at = 0, next = 0; at < data->d_size; at = next)
		if (cfi_entry_read(&entry, &list->section, &next))
			symbol_list_add(ranges,
					&(struct symbol){ { entry.start, entry.start + entry.size },
							  .entry = (uint32_t)at });
	spans_sort(ranges->at, ranges->n, sizeof(*ranges->at));
}

/* Among aliases this prefers what perf does, so that both tools show one name. */
static int alias_rank(const struct symbol *symbol)
{
	size_t len = strnlen(symbol->name, NAME_COMPARED_MAX), underscores = 0;
	int binding = symbol->binding == STB_WEAK ? 0 : symbol->binding == STB_GLOBAL ? 2 : 1;

	while (underscores < MIN(len, 15) && symbol->name[underscores] == '_')
		underscores++;
	return binding << 20 | (int)(15 - underscores) << 16 | (int)len;
}

static int symbol_compare(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	if (a->span.start != b->span.start)
		return a->span.start < b->span.start ? -1 : 1;
	if (a->sizeless != b->sizeless)
		return a->sizeless ? 1 : -1;
	if (a->span.end != b->span.end)
		return a->span.end > b->span.end ? -1 : 1;
	return alias_rank(a) - alias_rank(b) ?: (int)b->order - (int)a->order;
}

/* Drops the labels inside functions, and ends each of the others at the next symbol. */
static void settle_functions(struct symbol_list *list)
{
	uint64_t covered = 0;
	size_t kept = 0;

	for (size_t i = 0; i < list->n; i++) {
		const struct symbol *symbol = &list->at[i];
		struct symbol *last = kept ? &list->at[kept - 1] : NULL;

		if (symbol->sizeless && symbol->span.start < covered)
			continue;
		if (!symbol->sizeless)
			covered = MAX(covered, symbol->span.end);
		if (last && last->sizeless && last->span.start == symbol->span.start)
			kept--;
		else if (last && last->sizeless)
			last->span.end = MIN(last->span.end, symbol->span.start);
		list->at[kept++] = *symbol;
	}
	list->n = kept;
}

void symbol_list_sort(struct symbol_list *list)
{
	if (list->n)
		qsort(list->at, list->n, sizeof(*list->at), symbol_compare);
}

int symtab_load(struct symtab *symtab, const struct elf_file *binary, const struct elf_file *debug)
{
	int r = add_table(symtab, debug, SHT_SYMTAB);

	if (r <= 0)
		r = add_table(symtab, binary, SHT_SYMTAB);
	if (r == 0 || debug->omits_exports)
		r = add_table(symtab, binary, SHT_DYNSYM);
	/* Stripping leaves .eh_frame, which has one entry for each function. */
	frame_list_read(&symtab->frames, binary->elf, elf_file_section(binary, ".eh_frame", NULL),
			false);

	symbol_list_sort(&symtab->functions);
	symbol_list_sort(&symtab->globals);
	settle_functions(&symtab->functions);
	plt_add_stubs(symtab, binary);
	symbol_list_sort(&symtab->stubs);
	return MIN(r, 0);
}

void symtab_done(struct symtab *symtab)
{
	free(symtab->functions.at);
	free(symtab->globals.at);
	free(symtab->stubs.at);
	free(symtab->frames.ranges.at);
}

static struct symbol *list_find(const struct symbol_list *list, uint64_t address)
{
	return spans_find(list->at, list->n, sizeof(*list->at), address);
}

bool frame_list_find(const struct frame_list *list, uint64_t address, struct cfi_entry *ret)
{
	const struct symbol *range = list_find(&list->ranges, address);

	return range && cfi_entry_read(ret, &list->section, &(size_t){ range->entry });
}

struct symbol *symtab_function(const struct symtab *symtab, uint64_t address)
{
	struct symbol *symbol = list_find(&symtab->stubs, address), *frame;

	symbol = symbol ?: list_find(&symtab->functions, address);
	if (symbol && !symbol->sizeless)
		return symbol;

	/* A function that begins after a label is not that label's. */
	frame = list_find(&symtab->frames.ranges, address);
	return frame && (!symbol || frame->span.start > symbol->span.start) ? frame : symbol;
}

/* The variants of one constructor differ in one digit. C's aliases are meant to be the same. */
static bool is_other_function(const char *a, const char *b)
{
	size_t differences = 0;

	if (!a || !b || *a != '_' || !strchr("ZR", a[1]) || strncmp(a, b, 2) != 0)
		return false;
	for (; *a && *b; a++, b++)
		differences += *a == *b ? 0 : isdigit((unsigned char)*a) ? 1 : 2;
	return differences > 1;
}

bool symtab_is_merged(const struct symtab *symtab, const struct symbol *function)
{
	const struct symbol_list *list = &symtab->functions;
	size_t i = spans_rank(list->at, list->n, sizeof(*list->at), function->span.start);

	for (size_t n = 0; n < ALIASES_MAX && i-- && list->at[i].span.start == function->span.start;
	     n++)
		if (is_other_function(list->at[i].name, function->name))
			return true;
	return false;
}

struct symbol *symtab_global(const struct symtab *symtab, uint64_t address, struct span *ret_same)
{
	const struct symbol_list *list = &symtab->globals;
	size_t rank = spans_rank(list->at, list->n, sizeof(*list->at), address);
	struct symbol *symbol = list_find(list, address);

	*ret_same = (struct span){ address, address + 1 };
	if (symbol && symbol == &list->at[rank - 1]) {
		*ret_same = symbol->span;
		if (rank < list->n)
			ret_same->end = MIN(ret_same->end, list->at[rank].span.start);
	}
	return symbol;
}

const char *symtab_indirect_name(const struct symtab *symtab, uint64_t address)
{
	const struct symbol_list *list = &symtab->functions;
	size_t rank = spans_rank(list->at, list->n, sizeof(*list->at), address);

	while (rank-- && list->at[rank].span.start == address)
		if (list->at[rank].indirect)
			return list->at[rank].name;
	return NULL;
}

bool is_compilers_suffix(const char *s)
{
	return *s == '.' && (isdigit((unsigned char)s[1]) || startswith(s, ".constprop.") ||
			     startswith(s, ".isra.") || startswith(s, ".part.") ||
			     startswith(s, ".lto_priv.") || startswith(s, ".llvm."));
}
