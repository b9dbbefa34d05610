/* SPDX-License-Identifier: MIT */
#include "symbols/types/contents.h"

static bool is_wanted(const char *name, const GElf_Shdr *header)
{
	return header->sh_type == SHT_PROGBITS && (header->sh_flags & SHF_ALLOC) &&
	       ((header->sh_flags & SHF_EXECINSTR) || streq(name, ".rodata"));
}

void contents_read(struct contents *contents, const struct elf_file *file)
{
	GElf_Shdr header;
	GElf_Phdr segment;
	GElf_Ehdr head;
	size_t names;

	if (!gelf_getehdr(file->elf, &head) || head.e_machine != EM_X86_64 ||
	    gelf_getclass(file->elf) != ELFCLASS64 || elf_getshdrstrndx(file->elf, &names) != 0)
		return;

	for (Elf_Scn *scn = NULL; (scn = elf_nextscn(file->elf, scn));) {
		const Elf_Data *data;

		if (contents->n_sections == CONTENTS_SECTIONS_MAX || !gelf_getshdr(scn, &header) ||
		    !is_wanted(elf_strptr(file->elf, names, header.sh_name) ?: "", &header))
			continue;
		data = section_data(scn);
		if (data)
			contents->sections[contents->n_sections++] = (struct contents_section){
				{ header.sh_addr, header.sh_addr + data->d_size }, data->d_buf
			};
	}
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_TLS && segment.p_align && segment.p_align <= MIB)
			contents->thread_block_size =
				(MIN(segment.p_memsz, UINT32_MAX) + segment.p_align - 1) &
				-segment.p_align;
	if (elf_file_section(file, ".got", &header))
		contents->got = (struct span){ header.sh_addr, header.sh_addr + header.sh_size };
	contents->is_fixed = head.e_type == ET_EXEC;
	contents->relocations = section_data(elf_file_section(file, ".rela.dyn", &header));
	contents->dynamic_symbols = section_data(elf_file_table(file, SHT_DYNSYM, &header));
}

void contents_done(struct contents *contents)
{
	table_done(&contents->pointers);
	table_done(&contents->thread_offsets);
}

const uint8_t *contents_at(const struct contents *contents, uint64_t address, uint64_t size)
{
	for (size_t i = 0; i < contents->n_sections; i++) {
		const struct contents_section *section = &contents->sections[i];

		if (span_holds(&section->span, address) && size <= section->span.end - address)
			return section->bytes + (address - section->span.start);
	}
	return NULL;
}

static void index_relocations(struct contents *contents)
{
	Elf_Data *relocations = STEAL(contents->relocations); /* NULL after the first time */
	GElf_Rela entry;

	for (int i = 0; relocations && gelf_getrela(relocations, i, &entry); i++) {
		const uint64_t type = GELF_R_TYPE(entry.r_info);
		const int number = (int)GELF_R_SYM(entry.r_info);
		struct table *table = &contents->pointers;
		GElf_Sym symbol = { 0 };
		uintptr_t value;

		if ((type != R_X86_64_RELATIVE && type != R_X86_64_GLOB_DAT &&
		     type != R_X86_64_TPOFF64) ||
		    (number && (!gelf_getsym(contents->dynamic_symbols, number, &symbol) ||
				symbol.st_shndx == SHN_UNDEF)))
			continue;
		value = symbol.st_value + (uint64_t)entry.r_addend;
		/* A library's block lies elsewhere, but only the offsets in it matter. */
		if (type == R_X86_64_TPOFF64) {
			table = &contents->thread_offsets;
			value -= contents->thread_block_size;
		}
		if (value)
			table_put(table, entry.r_offset, (void *)value);
	}
}

int64_t contents_thread_offset(struct contents *contents, uint64_t address)
{
	index_relocations(contents);
	return (intptr_t)table_get(&contents->thread_offsets, address);
}

uint64_t contents_pointer(struct contents *contents, uint64_t address)
{
	const uint8_t *bytes = contents_at(contents, address, sizeof(uint64_t));
	uint64_t target;

	if (contents->is_fixed && bytes) {
		memcpy(&target, bytes, sizeof(target));
		return target;
	}
	index_relocations(contents);
	return (uintptr_t)table_get(&contents->pointers, address);
}
