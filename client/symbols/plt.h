/* SPDX-License-Identifier: MIT */
#pragma once

#include "symbols/symtab.h"

/* Fills symtab->stubs, unsorted. The functions must be sorted already. */
void plt_add_stubs(struct symtab *symtab, const struct elf_file *file);
