/* SPDX-License-Identifier: MIT */
/*
 * An ELF file that is safe to hand to libelf. It is read, never mapped, so that overwriting it
 * later can neither crash us nor change a name; and what may be read is bounded.
 */
#pragma once

#include <gelf.h>
#include <sys/stat.h>

#include "record/record.h"

/* Of a table of symbols, strings or relocations, and of any other section that we read. */
#define SECTION_BYTES_MAX (256 * MIB)
#define DWARF_BYTES_MAX (1024 * MIB)

struct elf_file {
	Elf *elf; /* NULL if there is no file */
	int fd;
	struct stat stat;
	struct file_id id;
	bool omits_exports; /* its symbol table only adds to the .dynsym of another file */
	void **inflated; /* the contents of sections that libelf does not own */
	size_t n_inflated;
};

/* Opens a regular file, without the side effects of opening anything else: that is -EMEDIUMTYPE. */
int open_regular(const char *path, int flags, struct stat *ret_stat);
/* strerror(), which also knows what the errors of this file mean. */
const char *elf_file_strerror(int code);

/* -ENOEXEC if it is no ELF file or a corrupt one, -EFBIG if it has too large a table. */
int elf_file_open(struct elf_file *ret, const char *path);
/* The same for a file in memory. Takes @fd, also on failure. */
int elf_file_adopt(struct elf_file *ret, int fd);
/* The same for the vDSO of this process. */
int elf_file_open_vdso(struct elf_file *ret);
/* Gives up the descriptor. What has been read stays. */
void elf_file_detach(struct elf_file *file);
void elf_file_close(struct elf_file *file);

/* "" for a section without contents. */
const char *elf_file_section_name(const struct elf_file *file, Elf_Scn *scn, GElf_Shdr *ret_header);
/* The first section with contents that has this name or type; or NULL. @ret_header may be NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *ret_header);
Elf_Scn *elf_file_table(const struct elf_file *file, uint32_t type, GElf_Shdr *ret_header);
/* The section @name, which begins with .debug, or else its compressed form .zdebug; or NULL. */
Elf_Scn *elf_file_dwarf(const struct elf_file *file, const char *name);
/* The contents of @section, which may be NULL; NULL if they are unreadable or too large. */
Elf_Data *section_data(Elf_Scn *section);
/* Whether the DWARF string tables end with a NUL. Call it once libdw has inflated them. */
bool elf_file_strings_end(const struct elf_file *file);
/* How much memory libdw would need for the file's sections. */
uint64_t elf_file_dwarf_size(const struct elf_file *file);
/* Keeps libdw from reading and inflating the sections that no lookup needs. */
void elf_file_hide_unused_dwarf(const struct elf_file *file, bool keep_locations);

struct build_id_text {
	char s[2 * BUILD_ID_MAX + 1];
};

struct build_id_text build_id_format(const struct file_id *id);
/* False if either has none. */
bool build_id_equal(const struct file_id *a, const struct file_id *b);
/* Takes the build id from a run of notes in this machine's byte order, if it is among them. */
void build_id_from_notes(const void *notes, size_t size, size_t align, struct file_id *id);
