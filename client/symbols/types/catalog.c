/* SPDX-License-Identifier: MIT */
#include "symbols/types/catalog.h"

#include <inttypes.h>

#define POINTER_DEPTH_MAX 8

void type_catalog_done(struct type_catalog *catalog)
{
	table_done(&catalog->by_layout);
	table_done_free(&catalog->by_name);
	table_done_free(&catalog->accesses);
}

static const char *keyword(Dwarf_Die *die)
{
	int language = die_language(die);

	if (language == DW_LANG_Rust || language == DW_LANG_Go)
		return "";
	switch (dwarf_tag(die)) {
	case DW_TAG_structure_type:
		return "struct ";
	case DW_TAG_class_type:
		return "class ";
	case DW_TAG_union_type:
		return "union ";
	case DW_TAG_enumeration_type:
		return "enum ";
	default:
		return "";
	}
}

static void add_name(const struct layout *layout, struct buf *out, int depth);

/* What has no layout is void, or a type that is only declared. */
static void add_pointer_name(const struct layout *pointer, struct buf *out, int depth)
{
	const struct layout *target = layout_target(pointer);
	Dwarf_Die die = pointer->die;

	if (target->kind != LAYOUT_OPAQUE && depth < POINTER_DEPTH_MAX) {
		add_name(target, out, depth + 1);
	} else if (die_follow(&die, DW_AT_type, &die) && dwarf_peel_type(&die, &die) == 0 &&
		   dwarf_diename(&die)) {
		buf_puts(out, keyword(&die));
		type_index_name(&pointer->owner->index, &die, out);
	} else {
		buf_puts(out, "void");
	}
	buf_puts(out, target->kind == LAYOUT_POINTER ? "*" : " *");
}

static void add_name(const struct layout *layout, struct buf *out, int depth)
{
	Dwarf_Die die = layout->die, alias = layout->alias;
	const struct text *first = layout->n_members ? layout->members->name : NULL;

	if (layout->element) {
		const struct layout *element = layout;

		while (element->element)
			element = element->element;
		add_name(element, out, depth);
		for (int rank = 0; layout != element && rank < LAYOUT_DEPTH_MAX; rank++) {
			buf_printf(out, "[%.0" PRIu64 "]", layout->size / layout->element->size);
			layout = layout->element;
		}
	} else if (layout->kind == LAYOUT_FUNCTION || layout->kind == LAYOUT_OPAQUE) {
		buf_puts(out, layout->kind == LAYOUT_FUNCTION ? "function" : "void");
	} else if (dwarf_diename(&die)) {
		buf_puts(out, keyword(&die));
		type_index_name(&layout->owner->index, &die, out);
	} else if (layout->kind == LAYOUT_POINTER) {
		add_pointer_name(layout, out, depth);
	} else if (alias.addr) {
		type_index_name(&layout->owner->index, &alias, out);
	} else {
		buf_printf(out, "%s{%s%s...}", keyword(&die), first ? first->str : "",
			   first ? ", " : "");
	}
}

void layout_name(const struct layout *layout, struct buf *out)
{
	add_name(layout, out, 0);
}

/* Whether @name is of a standard library, or a Rust tuple. */
static bool is_library(const char *name)
{
	static const char *const prefixes[] = { "std::",  "__gnu_cxx::", "alloc::",
						"core::", "hashbrown::", "(" };

	name = startswith(name, "struct ") ?: startswith(name, "class ") ?: name;
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (startswith(name, prefixes[i]))
			return true;
	return false;
}

static struct data_type *type_named(struct type_catalog *catalog, const struct text *name,
				    const struct layout *layout)
{
	uint64_t key = hash_pair((uintptr_t)name,
				 layout && layout->kind == LAYOUT_RECORD ? layout->id : 0);
	struct data_type *known = table_ensure(&catalog->by_name, key, sizeof(*known));

	if (!known->name || (layout && !known->layout))
		*known = (struct data_type){ name, layout ? layout->size : 0, layout,
					     is_library(name->str) };
	return known;
}

static const struct data_type *type_of(struct type_catalog *catalog, const struct layout *layout)
{
	struct data_type *known = table_get(&catalog->by_layout, (uintptr_t)layout);
	CLEANUP(buf_done) struct buf name = { 0 };

	if (known)
		return known;
	layout_name(layout, &name);
	known = type_named(catalog, store_text(catalog->store, buf_string(&name)), layout);
	table_put(&catalog->by_layout, (uintptr_t)layout, known);
	return known;
}

/* The outermost struct of the program's own; else of a library's; else the scalar. */
static const struct route_step *first_step(struct type_catalog *catalog,
					   const struct type_route *route)
{
	const struct route_step *outermost = NULL;

	for (const struct route_step *step = route->steps; step <= route_end(route); step++) {
		const struct data_type *type;

		/* A base class or an anonymous struct is no object of its own. */
		if (step->layout->kind != LAYOUT_RECORD ||
		    (outermost && step->member && !step->member->name))
			continue;
		type = type_of(catalog, step->layout);
		if (!type->is_library && (!outermost || step < route_end(route)))
			return step;
		outermost = outermost ?: step;
	}
	return outermost ?: route_end(route);
}

static bool shows_index(const struct route_step *step)
{
	const struct layout *array = step[-1].layout;

	return step->index < INDEXES_SHOWN_MAX && !array->is_open &&
	       array->size / step->layout->size <= INDEXES_SHOWN_MAX;
}

static const struct text *member_path(struct store *store, const struct route_step *step,
				      const struct route_step *end)
{
	CLEANUP(buf_done) struct buf path = { 0 };

	while (step++ < end) {
		if (!step->member && shows_index(step))
			buf_printf(&path, "[%" PRIu64 "]", step->index);
		else if (!step->member)
			buf_puts(&path, "[]");
		else if (step->member->name)
			buf_printf(&path, "%s%s", path.len ? "." : "", step->member->name->str);
	}
	return path.len ? store_text(store, buf_string(&path)) : NULL;
}

const struct typed_access *type_catalog_access(struct type_catalog *catalog,
					       const struct type_route *route)
{
	const struct route_step *first = first_step(catalog, route), *end = route_end(route);
	const struct data_type *type = type_of(catalog, first->layout);
	struct typed_access access = { type, .size = end->layout->size };
	struct typed_access *known;
	uint64_t key = 0;

	for (const struct route_step *step = first + 1; step <= end; step++) {
		const struct member *member = step->member;
		bool is_hidden = !member && !shows_index(step);

		if (member && member->is_bit_field)
			access.size = member->span.end - member->span.start;
		access.offset += member	     ? member->span.start
				 : is_hidden ? 0
					     : step->index * step->layout->size;
		access.has_unknown_index |= is_hidden;
		key = key * 2 + is_hidden;
	}
	/* The DWARF contradicts itself: the member does not lie inside its struct. */
	if (first->layout->n_members && !first->layout->is_open &&
	    access.offset + access.size > first->layout->size)
		return NULL;

	key = hash_pair((uintptr_t)type, access.offset << 24 ^ key << 6 ^ (uint64_t)(end - first));
	known = table_ensure(&catalog->accesses, key, sizeof(*known));
	if (!known->type) {
		*known = access;
		known->member = member_path(catalog->store, first, end);
	}
	return known;
}

const struct typed_access *type_catalog_given(struct type_catalog *catalog, const char *type,
					      const char *member)
{
	const struct data_type *known = type_named(catalog, store_text(catalog->store, type), NULL);
	const struct text *path = member ? store_text(catalog->store, member) : NULL;
	const uint64_t key = hash_pair((uintptr_t)known, (uintptr_t)path);
	struct typed_access *access = table_ensure(&catalog->accesses, key, sizeof(*access));

	*access = (struct typed_access){ known, path };
	return access;
}
