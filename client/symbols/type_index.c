/* SPDX-License-Identifier: MIT */
#include "symbols/type_index.h"

#define DEPTH_MAX 64
#define ENTRIES_MAX (4 * MIB) /* of one index */
#define NAME_BYTES_MAX (4 * KIB)

/* A namespace or a class. NULL stands for none. */
struct name_scope {
	const char *name;
	const struct name_scope *outer;
	uint64_t hash; /* of the qualified name */
};

struct definition {
	Dwarf_Die die;
	Dwarf_Word size, line;
	bool ambiguous;
};

void type_index_done(struct type_index *index)
{
	table_done(&index->scopes);
	table_done(&index->definitions);
	free(index->thread_variables);
}

static uint64_t name_hash(const struct name_scope *outer, const char *name)
{
	return (outer ? outer->hash : 0) * 31 + hash_bytes(name, strnlen(name, NAME_BYTES_MAX));
}

static bool may_hold_types(Dwarf_Die *die, int tag)
{
	return (tag == DW_TAG_namespace || tag_is_record(tag)) && dwarf_haschildren(die) > 0;
}

static void add_scopes(struct type_index *index, Dwarf_Die *parent, const struct name_scope *scope,
		       int depth, Dwarf_Off *seen)
{
	for (Dwarf_Die die = { 0 }; depth < DEPTH_MAX && die_next_child(parent, &die, seen);) {
		int tag = dwarf_tag(&die);
		struct name_scope *inner;
		const char *name;

		if (scope && index->scopes.count < ENTRIES_MAX &&
		    (tag_is_record(tag) || tag == DW_TAG_enumeration_type || tag == DW_TAG_typedef))
			table_put(&index->scopes, (uintptr_t)die.addr, (void *)scope);
		if (!may_hold_types(&die, tag))
			continue;

		name = dwarf_diename(&die);
		inner = name ? store_alloc(index->store, sizeof(*inner)) : NULL;
		if (inner)
			*inner = (struct name_scope){ name, scope, name_hash(scope, name) };
		add_scopes(index, &die, inner ?: scope, depth + 1, seen);
	}
}

static const struct name_scope *scope_of(struct type_index *index, Dwarf_Die type)
{
	Dwarf_Die unit;

	if (die_is_c(&type))
		return NULL;
	/* A class that is defined outside its namespace points to its declaration inside. */
	if (dwarf_hasattr(&type, DW_AT_specification))
		die_follow(&type, DW_AT_specification, &type);
	if (!dwarf_diecu(&type, &unit, NULL, NULL) || unit.addr == type.addr)
		return NULL;
	if (!table_get(&index->scopes, (uintptr_t)unit.addr) &&
	    table_put(&index->scopes, (uintptr_t)unit.addr, index) == 0)
		add_scopes(index, &unit, NULL, 0, &(Dwarf_Off){ 0 });
	return table_get(&index->scopes, (uintptr_t)type.addr);
}

static void add_qualifiers(const struct name_scope *scope, struct buf *out)
{
	if (!scope)
		return;
	add_qualifiers(scope->outer, out);
	buf_printf(out, "%.*s::", (int)NAME_BYTES_MAX, scope->name);
}

void type_index_name(struct type_index *index, Dwarf_Die *type, struct buf *out)
{
	add_qualifiers(scope_of(index, *type), out);
	buf_printf(out, "%.*s", (int)NAME_BYTES_MAX, dwarf_diename(type) ?: "");
}

static void add_definition(struct type_index *index, Dwarf_Die *die, uint64_t hash)
{
	struct definition found = { .die = *die }, *known = table_get(&index->definitions, hash);

	if (!die_number(die, DW_AT_byte_size, &found.size))
		return;
	die_number(die, DW_AT_decl_line, &found.line);
	if (known)
		known->ambiguous |= known->size != found.size || known->line != found.line;
	else if (index->definitions.count < ENTRIES_MAX)
		memcpy(store_put(index->store, &index->definitions, hash, sizeof(found)), &found,
		       sizeof(found));
}

/* The location is a constant of 4 or 8 bytes, and the operation that adds the block's address. */
static void add_thread_variable(struct type_index *index, Dwarf_Die *die)
{
	Dwarf_Attribute location;
	Dwarf_Block block;
	uint64_t offset = 0;

	if (dwarf_formblock(dwarf_attr(die, DW_AT_location, &location), &block) != 0 ||
	    !((block.length == 6 && block.data[0] == DW_OP_const4u) ||
	      (block.length == 10 && block.data[0] == DW_OP_const8u)) ||
	    (block.data[block.length - 1] != DW_OP_form_tls_address &&
	     block.data[block.length - 1] != DW_OP_GNU_push_tls_address) ||
	    index->n_thread_variables == ENTRIES_MAX ||
	    array_grow(&index->thread_variables, index->n_thread_variables) < 0)
		return;
	memcpy(&offset, block.data + 1, block.length - 2);
	index->thread_variables[index->n_thread_variables++] =
		(struct thread_variable){ { offset, offset + 1 }, *die };
}

/* Whether @unit may hold such a location. To search its bytes is much quicker than to walk it. */
static bool may_have_thread_variable(const struct type_index *index, Dwarf_Die *unit)
{
	static const uint8_t operations[] = { DW_OP_form_tls_address, DW_OP_GNU_push_tls_address };
	const struct span bytes = debuginfo_unit_bytes(index->info, unit);
	const uint8_t *start = unit->addr, *end = start + (bytes.end - bytes.start);

	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		for (const uint8_t *at = start;
		     (at = memchr(at, operations[i], (size_t)(end - at))); at++)
			if (at - start >= 10 && ((at[-6] == 6 && at[-5] == DW_OP_const4u) ||
						 (at[-10] == 10 && at[-9] == DW_OP_const8u)))
				return true;
	return !bytes.end;
}

/* Indexes the definitions below @parent or, with @variables, the thread-local variables. */
static void add_entries(struct type_index *index, bool variables, Dwarf_Die *parent,
			const struct name_scope *scope, int depth, Dwarf_Off *seen)
{
	const bool is_flat = !depth && die_is_c(parent);

	for (Dwarf_Die die = { 0 }; depth < DEPTH_MAX && die_next_child(parent, &die, seen);) {
		struct name_scope inner = { 0 };
		int tag = dwarf_tag(&die);

		if (variables && tag == DW_TAG_variable)
			add_thread_variable(index, &die);
		if (!may_hold_types(&die, tag))
			continue;
		inner.name = dwarf_diename(&die);
		inner.outer =
			dwarf_hasattr(&die, DW_AT_specification) ? scope_of(index, die) : scope;
		if (inner.name)
			inner.hash = name_hash(inner.outer, inner.name);
		if (!variables && inner.name && tag != DW_TAG_namespace)
			add_definition(index, &die, inner.hash);
		if (!is_flat)
			add_entries(index, variables, &die, inner.name ? &inner : scope, depth + 1,
				    seen);
	}
}

static void index_units(struct type_index *index, bool variables)
{
	Dwarf *shared = index->shared;
	Dwarf_CU *unit = NULL;
	Dwarf_Die die;

	while (debuginfo_next_unit(index->info, &unit, &die))
		if (!variables || may_have_thread_variable(index, &die))
			add_entries(index, variables, &die, NULL, 0, &(Dwarf_Off){ 0 });
	for (unit = NULL; shared && !dwarf_get_units(shared, unit, &unit, NULL, NULL, &die, NULL);)
		if (die.addr)
			add_entries(index, variables, &die, NULL, 0, &(Dwarf_Off){ 0 });
}

const struct thread_variable *type_index_thread_variable(struct type_index *index, uint64_t offset)
{
	size_t rank;

	if (!index->has_thread_variables) {
		index_units(index, true);
		spans_sort(index->thread_variables, index->n_thread_variables,
			   sizeof(*index->thread_variables));
		index->has_thread_variables = true;
	}
	rank = spans_rank(index->thread_variables, index->n_thread_variables,
			  sizeof(*index->thread_variables), offset);
	return rank ? &index->thread_variables[rank - 1] : NULL;
}

bool type_index_define(struct type_index *index, Dwarf_Die *type)
{
	const char *name = dwarf_diename(type);
	const struct definition *definition;

	if (!name)
		return false;
	if (!index->has_definitions)
		index_units(index, false);
	index->has_definitions = true;
	definition = table_get(&index->definitions, name_hash(scope_of(index, *type), name));
	if (!definition || definition->ambiguous)
		return false;
	*type = definition->die;
	return true;
}
