/* SPDX-License-Identifier: MIT */
/* What one file's DWARF says about addresses. Its indexes are built when first needed. */
#pragma once

#include <elfutils/libdw.h>

#include "symbols/store.h"

struct debuginfo;

struct variable {
	const char *name; /* or NULL */
	const struct source_line *declared; /* or NULL */
	Dwarf_Die die;
};

/* Borrows its arguments. NULL when out of memory. */
struct debuginfo *debuginfo_new(struct store *store, Dwarf *dwarf, const struct text *dso);
struct debuginfo *debuginfo_free(struct debuginfo *info);

/* Sets the line and the inlined frames of code->address, where they are known. */
void debuginfo_describe(struct debuginfo *info, struct code *code);
/* Finds the static variable that begins at @address. */
bool debuginfo_variable(struct debuginfo *info, uint64_t address, struct variable *ret);
