/* SPDX-License-Identifier: MIT */
/* What DWARF does not link: a type to its namespace, and a declaration to its definition. */
#pragma once

#include "symbols/debuginfo.h"
#include "symbols/die.h"

struct thread_variable {
	struct span span; /* its first byte, in the file's block of thread-local storage */
	Dwarf_Die die;
};

/* The indexes are built when first needed. Start with only the first three members set. */
struct type_index {
	struct store *store;
	struct debuginfo *info;
	Dwarf *shared; /* the file that dwz made, or NULL */
	struct table scopes; /* by the entry that lies in them, and by each unit that is indexed */
	struct table definitions; /* by a hash of the qualified name */
	struct thread_variable *thread_variables; /* sorted */
	size_t n_thread_variables;
	bool has_definitions, has_thread_variables;
};

void type_index_done(struct type_index *index);

/* Appends the name of @type with its namespaces and outer classes, as in "net::queue::slot". */
void type_index_name(struct type_index *index, Dwarf_Die *type, struct buf *out);
/* Replaces a declaration by its definition. False if the file has none, or several that differ. */
bool type_index_define(struct type_index *index, Dwarf_Die *type);
/* The last thread-local variable outside a function that begins at or before @offset; or NULL. */
const struct thread_variable *type_index_thread_variable(struct type_index *index, uint64_t offset);

static inline bool tag_is_record(int tag)
{
	return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}
