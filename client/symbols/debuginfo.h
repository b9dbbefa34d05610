/* SPDX-License-Identifier: MIT */
/* What one file's DWARF says about addresses. Its indexes are built when first needed. */
#pragma once

#include <elfutils/libdw.h>

#include "symbols/split.h"

struct debuginfo;

/* Borrows @dwarf and its @file, which belong to the binary @wanted. */
struct debuginfo *debuginfo_new(struct store *store, const struct wanted *wanted,
				const struct elf_file *file, Dwarf *dwarf);
struct debuginfo *debuginfo_free(struct debuginfo *info);

/* Sets the line and the inlined frames of code->address, where they are known. */
void debuginfo_describe(struct debuginfo *info, struct code *code);
/* The static variable that begins at @address, or NULL. Its declaration's line may be NULL. */
Dwarf_Die *debuginfo_variable(struct debuginfo *info, uint64_t address,
			      const struct source_line **ret_declared);
/* The function that holds @address, then the calls inlined there. Returns how many fit @room. */
size_t debuginfo_frames(struct debuginfo *info, uint64_t address, Dwarf_Die *ret, size_t room);
/* Steps through the units, from *@unit = NULL. Of a split unit, *@ret is the part with the entries.
 */
bool debuginfo_next_unit(struct debuginfo *info, Dwarf_CU **unit, Dwarf_Die *ret);
/* Where @unit's entries are in memory. Empty outside .debug_info, as for a split unit. */
struct span debuginfo_unit_bytes(const struct debuginfo *info, Dwarf_Die *unit);
