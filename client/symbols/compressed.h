/* SPDX-License-Identifier: MIT */
/* The compressed parts of an ELF file that libelf cannot read by itself. */
#pragma once

#include "symbols/elf_file.h"

/* Inflates the DWARF sections in place. Check elf_file_dwarf_size() first. */
int elf_file_inflate_dwarf(struct elf_file *file);
/* Opens the symbol table in .gnu_debugdata, known as MiniDebugInfo. -ENOENT if there is none. */
int elf_file_open_minidebug(struct elf_file *ret, const struct elf_file *file);
