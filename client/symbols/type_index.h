/* SPDX-License-Identifier: MIT */
/* What DWARF does not link: a type to its namespace, and a declaration to its definition. */
#pragma once

#include "symbols/debuginfo.h"
#include "symbols/die.h"

/* Both indexes are built when first needed. Start with only the first three members set. */
struct type_index {
	struct store *store;
	struct debuginfo *info;
	Dwarf *shared; /* the file that dwz made, or NULL */
	struct table scopes; /* by the entry that lies in them, and by each unit that is indexed */
	struct table definitions; /* by a hash of the qualified name */
	bool has_definitions;
};

void type_index_done(struct type_index *index);

/* Appends the name of @type with its namespaces and outer classes, as in "net::queue::slot". */
void type_index_name(struct type_index *index, Dwarf_Die *type, struct buf *out);
/* Replaces a declaration by its definition. False if the file has none, or several that differ. */
bool type_index_define(struct type_index *index, Dwarf_Die *type);

static inline bool tag_is_record(int tag)
{
	return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}
