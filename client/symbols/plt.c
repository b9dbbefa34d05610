/* SPDX-License-Identifier: MIT */
/*
 * The stubs through which a file calls into others. Linkers order and shape them as they like, so
 * a stub is named after the slot of the global offset table that it jumps through.
 */
#include "symbols/plt.h"

#define STUB_ALIGN 8
#define JUMP_BYTES 6

struct plt {
	struct symtab *symtab;
	const struct elf_file *file;
	bool i386;
	uint64_t got; /* what %ebx holds in an i386 stub */
	struct table slots; /* the name that fills each, by its address */
};

static bool read_relocation(Elf_Data *data, int i, GElf_Rela *ret)
{
	GElf_Rel entry;

	if (data->d_type == ELF_T_RELA)
		return gelf_getrela(data, i, ret);
	if (!gelf_getrel(data, i, &entry))
		return false;
	*ret = (GElf_Rela){ entry.r_offset, entry.r_info };
	return true;
}

/* JUMP_SLOT and GLOB_DAT have the same numbers on i386. */
static void read_slots(struct plt *plt, const char *section)
{
	GElf_Shdr names;
	Elf_Data *data = section_data(elf_file_section(plt->file, section, NULL));
	Elf_Data *symbols = section_data(elf_file_table(plt->file, SHT_DYNSYM, &names));
	GElf_Rela entry;
	GElf_Sym symbol;

	for (int i = 0; data && read_relocation(data, i, &entry); i++) {
		const uint64_t type = GELF_R_TYPE(entry.r_info);
		const char *name = NULL;

		if (type == R_X86_64_IRELATIVE && !plt->i386)
			name = symtab_indirect_name(plt->symtab, (uint64_t)entry.r_addend);
		else if ((type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT) && symbols &&
			 gelf_getsym(symbols, (int)GELF_R_SYM(entry.r_info), &symbol))
			name = elf_strptr(plt->file->elf, names.sh_link, symbol.st_name);
		if (name && *name)
			table_put(&plt->slots, entry.r_offset, (void *)name);
	}
}

/* The length of what linkers put before the jump: endbr, mold's index of the stub, and bnd. */
static size_t prologue_length(const uint8_t *stub)
{
	size_t len = !memcmp(stub, "\xf3\x0f\x1e", 3) ? 4 : 0;

	if (!memcmp(stub + len, "\x41\xbb", 2)) /* mov $INDEX, %r11d */
		len += 6;
	else if (stub[len] == 0xb9) /* mov $INDEX, %ecx */
		len += 5;
	return len + (stub[len] == 0xf2);
}

/* The name in the slot that the indirect @jump reads; or NULL. @next is the address after it. */
static const char *jump_target(const struct plt *plt, const uint8_t *jump, uint64_t next)
{
	int32_t operand;

	memcpy(&operand, jump + 2, sizeof(operand));
	if (!memcmp(jump, "\xff\x25", 2))
		return table_get(&plt->slots,
				 plt->i386 ? (uint32_t)operand : next + (uint64_t)(int64_t)operand);
	if (!memcmp(jump, "\xff\xa3", 2) && plt->i386)
		return table_get(&plt->slots, (uint32_t)plt->got + (uint32_t)operand);
	return NULL;
}

static void read_section(const struct plt *plt, const char *section, struct symbol_list *stubs)
{
	GElf_Shdr header;
	Elf_Data *data = section_data(elf_file_section(plt->file, section, &header));

	for (size_t at = 0; data && at + STUB_ALIGN <= data->d_size; at += STUB_ALIGN) {
		const size_t size = MIN(data->d_size - at, 2 * STUB_ALIGN);
		const uint64_t start = header.sh_addr + at;
		struct symbol stub = { .span = { start, start + size }, .plt = true };
		uint8_t bytes[3 * STUB_ALIGN] = { 0 };
		size_t jump = prologue_length(memcpy(bytes, (uint8_t *)data->d_buf + at, size));

		stub.name = jump_target(plt, bytes + jump, start + jump + JUMP_BYTES);
		/* A stub has 16 bytes, or 8 if it is only the jump and a nop. */
		if (!jump && !memcmp(bytes + JUMP_BYTES, "\x66\x90", 2))
			stub.span.end = start + STUB_ALIGN;
		if (stub.name)
			symbol_list_add(stubs, &stub);
		if (stub.name && jump)
			at += STUB_ALIGN;
	}
}

static struct symbol_list read_stubs(struct plt *plt, const char *base)
{
	static const char *const sections[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };
	struct symbol_list stubs = { 0 };
	GElf_Shdr got;

	plt->got = elf_file_section(plt->file, base, &got) ? got.sh_addr : 0;
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		read_section(plt, sections[i], &stubs);
	return stubs;
}

void plt_add_stubs(struct symtab *symtab, const struct elf_file *file)
{
	static const char *const relocations[] = { ".rela.plt", ".rela.dyn", ".rel.plt",
						   ".rel.dyn" };
	struct plt plt = { symtab, file };
	struct symbol_list other = { 0 };
	GElf_Ehdr header;

	if (!gelf_getehdr(file->elf, &header) ||
	    (header.e_machine != EM_X86_64 && header.e_machine != EM_386))
		return;
	plt.i386 = header.e_machine == EM_386;
	for (size_t i = 0; i < ARRAY_SIZE(relocations); i++)
		read_slots(&plt, relocations[i]);

	/* On i386 linkers differ in what %ebx points at. Only the right base fits every stub. */
	symtab->stubs = read_stubs(&plt, ".got.plt");
	if (plt.i386)
		other = read_stubs(&plt, ".got");
	if (other.n > symtab->stubs.n)
		SWAP(other, symtab->stubs);
	free(other.at);
	table_done(&plt.slots);
}
