/* SPDX-License-Identifier: MIT */
/* The units that -gsplit-dwarf keeps in .dwo files, or packed together in a .dwp file. */
#pragma once

#include <elfutils/libdw.h>

#include "symbols/locate.h"

struct split;

/* @file holds the skeleton units, and must outlive the result. */
struct split *split_new(struct store *store, const struct wanted *wanted,
			const struct elf_file *file);
struct split *split_free(struct split *split);

/* The DIE under which @unit has its entries: its own, unless it is a skeleton of a split one. */
Dwarf_Die split_entries(struct split *split, Dwarf_Die *unit);
