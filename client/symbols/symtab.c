/* SPDX-License-Identifier: MIT */
#include "symbols/symtab.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#define SYMBOLS_MAX (4 * MIB)
#define NAME_COMPARED_MAX 1024

static void list_add(struct symbol_list *list, const struct symbol *symbol)
{
	if (symbol->span.start < symbol->span.end && list->n < SYMBOLS_MAX &&
	    array_grow(&list->at, list->n) == 0) {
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
		list_add(&symtab->globals, &symbol);
	} else if ((section.sh_flags & SHF_EXECINSTR) &&
		   (type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_NOTYPE)) {
		/* Among exports alone, the next symbol says nothing about where this one ends. */
		if (symbol.sizeless && symtab->complete)
			symbol.span.end = section.sh_addr + section.sh_size;
		list_add(&symtab->functions, &symbol);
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

	symtab->complete = type == SHT_SYMTAB;
	for (int i = 1; gelf_getsym(data, i, &entry); i++) {
		const char *name = elf_strptr(file->elf, header.sh_link, entry.st_name);

		if (name && *name)
			add_symbol(symtab, file->elf, &entry, name);
	}
	return 1;
}

/* Maps the address of each slot of the global offset table to the name that fills it. */
static void read_slots(const struct elf_file *file, const char *relocations, struct table *slots)
{
	GElf_Shdr header, names;
	Elf_Data *data = section_data(elf_file_section(file, relocations, &header));
	Elf_Data *symbols = section_data(elf_file_table(file, SHT_DYNSYM, &names));
	GElf_Rela entry;
	GElf_Sym symbol;

	for (int i = 0; data && symbols && gelf_getrela(data, i, &entry); i++) {
		uint64_t type = GELF_R_TYPE(entry.r_info);
		char *name;

		if ((type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) ||
		    !gelf_getsym(symbols, (int)GELF_R_SYM(entry.r_info), &symbol))
			continue;
		name = elf_strptr(file->elf, names.sh_link, symbol.st_name);
		if (name && *name && table_put(slots, entry.r_offset, name) < 0)
			return;
	}
}

/* A stub is named after the slot that it jumps through, since their order is the linker's choice.
 */
static void add_stubs(struct symtab *symtab, const struct elf_file *file, const char *section,
		      const struct table *slots)
{
	static const uint8_t endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa }, jump[] = { 0xff, 0x25 };
	const uint8_t bnd_prefix = 0xf2;
	GElf_Shdr header;
	Elf_Data *data = section_data(elf_file_section(file, section, &header));
	size_t size = data && header.sh_entsize == 8 ? 8 : 16;

	for (size_t at = 0; data && at + size <= data->d_size; at += size) {
		const uint8_t *stub = (const uint8_t *)data->d_buf + at;
		size_t i = memcmp(stub, endbr64, sizeof(endbr64)) ? 0 : sizeof(endbr64);
		uint64_t start = header.sh_addr + at;
		struct symbol symbol = { .span = { start, start + size }, .plt = true };
		int32_t distance;

		i += stub[i] == bnd_prefix;
		if (i + 6 > size || memcmp(stub + i, jump, sizeof(jump)) != 0)
			continue;
		memcpy(&distance, stub + i + 2, sizeof(distance));
		symbol.name = table_get(slots, start + i + 6 + (uint64_t)(int64_t)distance);
		if (symbol.name)
			list_add(&symtab->functions, &symbol);
	}
}

static void add_plt(struct symtab *symtab, const struct elf_file *file)
{
	CLEANUP(table_done) struct table slots = { 0 };
	GElf_Ehdr header;

	if (!gelf_getehdr(file->elf, &header) || header.e_machine != EM_X86_64)
		return;
	read_slots(file, ".rela.plt", &slots);
	read_slots(file, ".rela.dyn", &slots);
	add_stubs(symtab, file, ".plt", &slots);
	add_stubs(symtab, file, ".plt.sec", &slots);
	add_stubs(symtab, file, ".plt.got", &slots);
}

/* 0 for an encoding without a fixed size. */
static size_t encoded_size(uint8_t encoding, size_t pointer_size)
{
	switch (encoding & 0x0f) {
	case DW_EH_PE_absptr:
		return pointer_size;
	case DW_EH_PE_udata4:
	case DW_EH_PE_sdata4:
		return 4;
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return 8;
	default:
		return 0;
	}
}

/* How the entries that refer to @cie encode their addresses. */
static uint8_t cie_encoding(const Dwarf_CIE *cie, size_t pointer_size)
{
	size_t at = 0;

	if (cie->augmentation[0] != 'z')
		return cie->augmentation[0] ? DW_EH_PE_omit : DW_EH_PE_absptr;

	for (const char *letter = cie->augmentation + 1; *letter; letter++) {
		if (at >= cie->augmentation_data_size)
			return DW_EH_PE_omit;
		if (*letter == 'R')
			return cie->augmentation_data[at];
		if (*letter == 'P')
			at += 1 + encoded_size(cie->augmentation_data[at], pointer_size);
		else if (*letter == 'L')
			at++;
	}
	return DW_EH_PE_absptr;
}

static void add_frame(struct symtab *symtab, const Dwarf_FDE *fde, uint64_t fde_address,
		      uint8_t encoding, size_t pointer_size)
{
	size_t size = encoded_size(encoding, pointer_size);
	uint64_t start = 0, length = 0;

	if (!size || fde->end - fde->start < (ptrdiff_t)(2 * size))
		return;
	memcpy(&start, fde->start, size);
	memcpy(&length, fde->start + size, size);
	if ((encoding & 0x0f) == DW_EH_PE_sdata4)
		start = (uint64_t)(int64_t)(int32_t)start;

	if ((encoding & 0xf0) == DW_EH_PE_pcrel)
		start += fde_address;
	else if (encoding & 0xf0)
		return;
	list_add(&symtab->frames, &(struct symbol){ .span = { start, start + length } });
}

/* Stripping leaves .eh_frame, which has one entry for each function. */
static void add_frames(struct symtab *symtab, const struct elf_file *file)
{
	const unsigned char *ident = (const unsigned char *)elf_getident(file->elf, NULL);
	size_t pointer_size = gelf_getclass(file->elf) == ELFCLASS32 ? 4 : 8;
	GElf_Shdr header;
	Elf_Data *data = section_data(elf_file_section(file, ".eh_frame", &header));
	Dwarf_CFI_Entry entry, cie;
	Dwarf_Off next, unused;

	for (Dwarf_Off at = 0; data && dwarf_next_cfi(ident, data, true, at, &next, &entry) == 0;
	     at = next) {
		if (dwarf_cfi_cie_p(&entry) || entry.fde.CIE_pointer >= data->d_size ||
		    dwarf_next_cfi(ident, data, true, entry.fde.CIE_pointer, &unused, &cie) != 0 ||
		    !dwarf_cfi_cie_p(&cie))
			continue;
		add_frame(symtab, &entry.fde,
			  header.sh_addr + (uint64_t)(entry.fde.start - (uint8_t *)data->d_buf),
			  cie_encoding(&cie.cie, pointer_size), pointer_size);
	}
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

/* Drops the labels inside functions, and ends each of the others at the next symbol.
 */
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

static void list_sort(struct symbol_list *list)
{
	if (list->n)
		qsort(list->at, list->n, sizeof(*list->at), symbol_compare);
}

int symtab_load(struct symtab *symtab, const struct elf_file *binary, const struct elf_file *debug)
{
	int r = add_table(symtab, debug, SHT_SYMTAB);

	if (r <= 0)
		r = add_table(symtab, binary, SHT_SYMTAB);
	if (r == 0)
		r = add_table(symtab, binary, SHT_DYNSYM);
	add_plt(symtab, binary);
	add_frames(symtab, binary);

	list_sort(&symtab->functions);
	list_sort(&symtab->globals);
	settle_functions(&symtab->functions);
	spans_sort(symtab->frames.at, symtab->frames.n, sizeof(struct symbol));
	return MIN(r, 0);
}

void symtab_done(struct symtab *symtab)
{
	free(symtab->functions.at);
	free(symtab->globals.at);
	free(symtab->frames.at);
}

static struct symbol *list_find(const struct symbol_list *list, uint64_t address)
{
	return spans_find(list->at, list->n, sizeof(*list->at), address);
}

struct symbol *symtab_function(const struct symtab *symtab, uint64_t address)
{
	struct symbol *symbol = list_find(&symtab->functions, address), *frame;

	if (symbol && !symbol->sizeless)
		return symbol;

	/* A function that begins after a label is not that label's. */
	frame = list_find(&symtab->frames, address);
	return frame && (!symbol || frame->span.start > symbol->span.start) ? frame : symbol;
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
