/* SPDX-License-Identifier: MIT */
/* The table that Go's runtime keeps for its tracebacks, and that stripping therefore leaves. */
#pragma once

#include "symbols/symtab.h"

struct go_table;

/* NULL unless @file has one of Go 1.18 or later. It lives as long as @store, and needs @file. */
struct go_table *go_table_new(struct store *store, const struct elf_file *file,
			      const struct text *dso);
/* Adds its functions to @list, unsorted. */
void go_add_functions(const struct go_table *go, struct symbol_list *list);
/* Sets the line and the inlined frames of code->address, where they are known. */
void go_describe(const struct go_table *go, struct code *code);
/* How far sp is below the return address at that instruction. */
bool go_frame_size(const struct go_table *go, uint64_t address, uint32_t *ret);
/* Whether the function at @address sets sp, so that its caller may be on another stack. */
bool go_switches_stacks(const struct go_table *go, uint64_t address);
