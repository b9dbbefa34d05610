/* SPDX-License-Identifier: MIT */
#include "symbols/layout.h"

#include <ctype.h>
#include <dwarf.h>
#include <inttypes.h>

#include "record/digits.h"

#define MEMBER_NAME_MAX 256
#define DEPTH_MAX 32
#define RANK_MAX 16
#define MEMBERS_MAX (64 * KIB)
#define SEARCH_STEPS_MAX MIB

struct builder {
	struct store *store;
	struct table *known;
	int depth;
};

static const struct layout opaque;

static const struct layout *build(struct builder *builder, Dwarf_Die *die);

static bool die_number(Dwarf_Die *die, unsigned int name, Dwarf_Word *ret)
{
	Dwarf_Attribute attribute;

	return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), ret) == 0;
}

static const struct layout *keep(struct builder *builder, struct layout layout)
{
	struct layout *kept = store_alloc(builder->store, sizeof(*kept));

	if (!kept)
		return &opaque;
	*kept = layout;
	return kept;
}

/* 0 if unknown, as for a flexible array. */
static uint64_t subrange_count(Dwarf_Die *subrange)
{
	Dwarf_Word count, lower = 0, upper;

	if (die_number(subrange, DW_AT_count, &count))
		return count;
	die_number(subrange, DW_AT_lower_bound, &lower);
	return die_number(subrange, DW_AT_upper_bound, &upper) ? upper - lower + 1 : 0;
}

/* Whether arrays count from 0 and are stored row by row. */
static bool has_c_arrays(Dwarf_Die *die)
{
	Dwarf_Sword lower;
	Dwarf_Die unit;

	return !dwarf_diecu(die, &unit, NULL, NULL) ||
	       dwarf_default_lower_bound(dwarf_srclang(&unit), &lower) != 0 || lower == 0;
}

static const struct layout *build_array(struct builder *builder, Dwarf_Die *type)
{
	const struct layout *layout = build(builder, type);
	uint64_t counts[RANK_MAX], size;
	size_t rank = 0;
	Dwarf_Die die;

	if (!has_c_arrays(type) || dwarf_child(type, &die) != 0)
		return &opaque;
	do {
		if (rank == RANK_MAX || dwarf_tag(&die) != DW_TAG_subrange_type)
			return &opaque;
		counts[rank++] = subrange_count(&die);
	} while (dwarf_siblingof(&die, &die) == 0);

	while (rank--) {
		if (!layout->size || __builtin_mul_overflow(layout->size, counts[rank], &size))
			return &opaque;
		layout = keep(builder, (struct layout){ .size = size, .element = layout });
	}
	return layout;
}

static bool member_offset(Dwarf_Die *die, Dwarf_Word *ret)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *ops;
	size_t n;

	*ret = 0;
	if (!dwarf_attr(die, DW_AT_data_member_location, &attribute) ||
	    dwarf_formudata(&attribute, ret) == 0)
		return true;
	if (dwarf_getlocation(&attribute, &ops, &n) != 0 || n != 1 ||
	    ops->atom != DW_OP_plus_uconst)
		return false; /* a virtual base */
	*ret = ops->number;
	return true;
}

/* Narrows a member to the bytes that its bits touch. */
static void place_bit_field(Dwarf_Die *die, Dwarf_Word bits, struct member *member)
{
	Dwarf_Word first = member->span.start * 8, from_top, unit = member->layout->size;

	if (!die_number(die, DW_AT_data_bit_offset, &first) &&
	    die_number(die, DW_AT_bit_offset, &from_top)) {
		die_number(die, DW_AT_byte_size, &unit);
		first += unit * 8 - from_top - bits;
	}
	member->span = (struct span){ first / 8, (first + bits + 7) / 8 };
}

static bool is_identifier(const struct text *name)
{
	return name && name->len <= MEMBER_NAME_MAX && name->json_len == name->len + 2 &&
	       !memcmp(name->json + 1, name->str, name->len);
}

static bool read_member(struct builder *builder, Dwarf_Die *die, struct member *ret)
{
	int tag = dwarf_tag(die);
	const char *name = tag == DW_TAG_member ? dwarf_diename(die) : NULL;
	Dwarf_Word offset, bits;

	if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) ||
	    dwarf_hasattr(die, DW_AT_declaration) || !member_offset(die, &offset))
		return false;

	ret->name = name ? store_text(builder->store, name) : NULL;
	if (name && !is_identifier(ret->name))
		return false;
	ret->layout = build(builder, die);
	ret->span = (struct span){ offset, offset + ret->layout->size };
	if (die_number(die, DW_AT_bit_size, &bits))
		place_bit_field(die, bits, ret);
	/* An empty base class has a size of 1, but takes no room. */
	return ret->span.start < ret->span.end && (name || ret->layout->n_members);
}

static const struct layout *build_record(struct builder *builder, Dwarf_Die *type, uint64_t size)
{
	CLEANUP(freep) struct member *members = NULL;
	struct member *kept;
	Dwarf_Die die;
	size_t n = 0;

	for (int r = dwarf_child(type, &die); r == 0; r = dwarf_siblingof(&die, &die)) {
		struct member member;

		if (!read_member(builder, &die, &member))
			continue;
		if (n == MEMBERS_MAX || array_grow(&members, n) < 0)
			return &opaque;
		members[n++] = member;
	}

	kept = n ? store_alloc(builder->store, n * sizeof(*kept)) : NULL;
	if (!kept)
		return keep(builder, (struct layout){ .size = size });
	spans_sort(memcpy(kept, members, n * sizeof(*kept)), n, sizeof(*kept));
	return keep(builder, (struct layout){ .size = size, .members = kept, .n_members = n });
}

static const struct layout *build(struct builder *builder, Dwarf_Die *die)
{
	const struct layout *layout;
	Dwarf_Attribute attribute;
	Dwarf_Word size = 0;
	Dwarf_Die type;
	int tag;

	if (!dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), &type) ||
	    dwarf_peel_type(&type, &type) != 0)
		return &opaque;
	if (dwarf_attr(&type, DW_AT_signature, &attribute) && !dwarf_formref_die(&attribute, &type))
		return &opaque;

	/* A type is opaque while it is being built, so a forged one cannot contain itself. */
	layout = table_get(builder->known, (uintptr_t)type.addr);
	if (layout || builder->depth == DEPTH_MAX ||
	    table_put(builder->known, (uintptr_t)type.addr, (void *)&opaque) < 0)
		return layout ?: &opaque;

	tag = dwarf_tag(&type);
	if (tag != DW_TAG_array_type && dwarf_aggregate_size(&type, &size) != 0)
		size = 0;

	builder->depth++;
	if (tag == DW_TAG_array_type)
		layout = build_array(builder, &type);
	else if (tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
		 tag == DW_TAG_union_type)
		layout = build_record(builder, &type, size);
	else
		layout = keep(builder, (struct layout){ .size = size });
	builder->depth--;

	return table_put(builder->known, (uintptr_t)type.addr, (void *)layout) < 0 ? &opaque
										   : layout;
}

const struct layout *layout_of(struct store *store, struct table *known, Dwarf_Die *die)
{
	return build(&(struct builder){ store, known }, die);
}

/* NULL in padding, and where members share the byte: an address cannot tell those apart. */
static const struct member *member_at(const struct layout *layout, uint64_t offset)
{
	const struct member *found = NULL;

	for (size_t i = 0; i < layout->n_members && layout->members[i].span.start <= offset; i++) {
		if (offset >= layout->members[i].span.end)
			continue;
		if (found)
			return NULL;
		found = &layout->members[i];
	}
	return found;
}

char *layout_path(const struct layout *layout, uint64_t *offset, char *to)
{
	const char *limit = to + LAYOUT_PATH_ROOM - MEMBER_NAME_MAX - 2;
	uint64_t within = *offset;

	for (int depth = 0; depth < DEPTH_MAX && to < limit; depth++) {
		const struct member *member;

		if (layout->element) {
			layout = layout->element;
			*to++ = '[';
			to = put_uint(to, within / layout->size);
			*to++ = ']';
			*offset = within %= layout->size;
			continue;
		}

		member = member_at(layout, within);
		if (!member)
			break;
		layout = member->layout;
		within -= member->span.start;
		if (member->name) {
			*to++ = '.';
			to = mempcpy(to, member->name->str, member->name->len);
			*offset = within;
		}
	}
	return to;
}

struct member_search {
	struct suggestion suggestion;
	size_t steps;
};

/* Looks into bases and anonymous members too, and counts the span from the start of @layout. */
static bool member_named(const struct layout *layout, struct member_search *search, int depth,
			 struct member *ret)
{
	for (size_t i = 0; i < layout->n_members; i++) {
		*ret = layout->members[i];
		if (depth == DEPTH_MAX || search->steps++ > SEARCH_STEPS_MAX)
			return false;
		if (ret->name && streq(ret->name->str, search->suggestion.word))
			return true;
		if (ret->name)
			suggestion_offer(&search->suggestion, ret->name->str);
	}

	for (size_t i = 0; i < layout->n_members; i++) {
		const struct member *outer = &layout->members[i];

		if (!outer->name && member_named(outer->layout, search, depth + 1, ret)) {
			ret->span.start += outer->span.start;
			ret->span.end += outer->span.start;
			return true;
		}
	}
	return false;
}

/* Both steps read one part of *@path, and give that part of @layout. */
static int step_member(const struct layout *layout, const char *outer, const char **path,
		       struct member *ret, struct error *err)
{
	size_t len = strcspn(*path + 1, ".[");
	CLEANUP(freep) char *name = strndup(*path + 1, len);
	struct member_search search = { .suggestion.word = name };
	const char *near;

	if (!name)
		return error_oom(err);
	*path += 1 + len;
	if (member_named(layout, &search, 0, ret))
		return 0;

	near = search.suggestion.best;
	return error_set(err, -ENOENT, REASON_NOT_FOUND, "%s has no member '%s'%s%s%s", outer, name,
			 near ? "; did you mean '" : "", near ?: "", near ? "'?" : "");
}

static int step_element(const struct layout *layout, const char *outer, const char **path,
			struct member *ret, struct error *err)
{
	const struct layout *element = layout->element;
	uint64_t index;
	char *end;

	index = strtoull(*path + 1, &end, startswith(*path, "[0x") ? 16 : 10);
	if (**path != '[' || !isdigit((unsigned char)(*path)[1]) || *end != ']')
		return error_set(err, -EINVAL, REASON_INVALID,
				 "expected .MEMBER or [NUMBER] after %s, not '%s'", outer, *path);
	if (!element)
		return error_set(err, -EINVAL, REASON_INVALID, "%s is not an array", outer);
	if (index >= layout->size / element->size)
		return error_set(err, -ERANGE, REASON_INVALID, "%s has only %" PRIu64 " elements",
				 outer, layout->size / element->size);

	*path = end + 1;
	*ret = (struct member){ { index * element->size, (index + 1) * element->size },
				.layout = element };
	return 0;
}

int layout_find(const struct layout *layout, const char *name, const char *path, struct span *ret,
		struct error *err)
{
	struct span span = { 0, layout->size };

	for (const char *rest = path; *rest;) {
		struct member part;
		char outer[256];
		int r;

		snprintf(outer, sizeof(outer), "%s%.*s", name, (int)(rest - path), path);
		r = (*rest == '.' ? step_member : step_element)(layout, outer, &rest, &part, err);
		if (r < 0)
			return r;
		span = (struct span){ span.start + part.span.start, span.start + part.span.end };
		layout = part.layout;
	}
	*ret = span;
	return 0;
}
