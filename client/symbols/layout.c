/* SPDX-License-Identifier: MIT */
#include "symbols/layout.h"

#define RANK_MAX 16
#define MEMBERS_MAX (64 * KIB)
#define OVERLAPPING_MAX (2 * KIB) /* in a record that has to be searched member by member */
#define UNION_STEPS_MAX 512
#define SIZE_MAX_BITS 40
#define NAME_HASHED_MAX (4 * KIB)

struct member_list {
	struct member *at;
	size_t n;
	bool is_partial;
};

static const struct layout opaque = { .alignment = 1 };

void layouts_done(struct layouts *layouts)
{
	type_index_done(&layouts->index);
	table_done(&layouts->known);
}

static uint64_t mix_name(uint64_t hash, Dwarf_Die *die)
{
	const char *name = (die->addr ? dwarf_diename(die) : NULL) ?: "";

	return hash_pair(hash, hash_bytes(name, strnlen(name, NAME_HASHED_MAX)));
}

static const struct layout *keep(struct layouts *layouts, struct layout layout)
{
	struct layout *kept = store_alloc(layouts->index.store, sizeof(*kept));

	if (layout.size >> SIZE_MAX_BITS)
		return &opaque;
	*kept = layout;
	kept->owner = layouts;
	kept->id = hash_pair(hash_pair(layout.id, layout.size), layout.kind);
	return kept;
}

/* Moves @die to its type, without typedefs and qualifiers. *@alias becomes the last typedef. */
static bool peel(Dwarf_Die *die, Dwarf_Die *alias)
{
	for (int depth = 0; depth < LAYOUT_DEPTH_MAX && die_follow(die, DW_AT_type, die); depth++) {
		int tag;

		if (dwarf_hasattr(die, DW_AT_signature) && !die_follow(die, DW_AT_signature, die))
			return false;
		tag = dwarf_tag(die);
		if (tag == DW_TAG_typedef)
			*alias = *die;
		else if (tag != DW_TAG_const_type && tag != DW_TAG_volatile_type &&
			 tag != DW_TAG_restrict_type && tag != DW_TAG_atomic_type)
			return true;
	}
	return false;
}

/* What the source asked for, if that is more than @natural. */
static uint32_t alignment_of(Dwarf_Die *die, uint32_t natural)
{
	Dwarf_Word asked;

	if (!die_number(die, DW_AT_alignment, &asked) || asked > MIB || (asked & (asked - 1)))
		return natural;
	return MAX((uint32_t)asked, natural);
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

	return dwarf_default_lower_bound(die_language(die), &lower) != 0 || lower == 0;
}

static struct layout array_of(const struct layout *element, uint64_t size)
{
	return (struct layout){ .kind = LAYOUT_ARRAY,
				.size = size,
				.id = element->id,
				.alignment = element->alignment,
				.is_open = !size,
				.element = element };
}

static const struct layout *build_array(struct layouts *layouts, Dwarf_Die *type)
{
	const struct layout *layout = layout_of(layouts, type);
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
		layout = keep(layouts, array_of(layout, size));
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

static uint64_t used_size(const struct layout *record)
{
	uint64_t end = 0;

	for (size_t i = 0; i < record->n_members; i++)
		end = MAX(end, record->members[i].span.end);
	return end;
}

static void read_member(struct layouts *layouts, Dwarf_Die *die, struct member_list *list)
{
	struct member member = { .is_base = dwarf_tag(die) == DW_TAG_inheritance };
	const char *name = member.is_base ? NULL : dwarf_diename(die);
	Dwarf_Word offset, bits;

	member.name = name ? store_text(layouts->index.store, name) : NULL;
	member.layout = layout_of(layouts, die);
	if (!member_offset(die, &offset) || offset >> SIZE_MAX_BITS ||
	    (name && !is_identifier(member.name)) || member.layout->kind == LAYOUT_OPAQUE) {
		list->is_partial = true;
		return;
	}

	member.alignment = alignment_of(die, member.layout->alignment);
	member.span = (struct span){ offset, offset + member.layout->size };
	/* A derived class may use the padding at the end of its base. */
	if (member.is_base && member.layout->n_members && !member.layout->is_partial)
		member.span.end = offset + used_size(member.layout);
	member.is_bit_field = die_number(die, DW_AT_bit_size, &bits);
	if (member.is_bit_field)
		place_bit_field(die, bits, &member);

	/* An empty class has a size of 1, but need not take any room. */
	if (member.layout->kind == LAYOUT_RECORD
		    ? !member.layout->n_members && !member.layout->is_partial
		    : !name)
		return;
	if (member.span.start >= member.span.end && !member.layout->is_open)
		return;
	array_grow(&list->at, list->n);
	list->at[list->n++] = member;
}

/* A Rust enum has a variant part, whose variants each have one member. */
static void read_members(struct layouts *layouts, Dwarf_Die *parent, struct member_list *list,
			 int nesting, Dwarf_Off *seen)
{
	for (Dwarf_Die die = { 0 }; list->n <= MEMBERS_MAX && die_next_child(parent, &die, seen);) {
		int tag = dwarf_tag(&die);

		if ((tag == DW_TAG_variant_part || tag == DW_TAG_variant) && nesting < 2)
			read_members(layouts, &die, list, nesting + 1, seen);
		else if ((tag == DW_TAG_member || tag == DW_TAG_inheritance) &&
			 !dwarf_hasattr(&die, DW_AT_declaration))
			read_member(layouts, &die, list);
	}
}

/* libstdc++ keeps the elements of its lists, trees and tables in bytes. This finds their type. */
static const struct layout *stored_element(struct layouts *layouts, Dwarf_Die *type)
{
	const char *name = dwarf_diename(type) ?: "";
	Dwarf_Off seen = 0;

	if (!startswith(name, "__aligned_membuf<") && !startswith(name, "__aligned_buffer<"))
		return NULL;
	for (Dwarf_Die die = { 0 }; die_next_child(type, &die, &seen);)
		if (dwarf_tag(&die) == DW_TAG_template_type_parameter)
			return layout_of(layouts, &die);
	return NULL;
}

/*
 * Only a record's last member can be longer than declared. Older C gives it one element. Elsewhere
 * an array without elements only marks a place.
 */
static void settle_open_members(struct layouts *layouts, struct member_list *list)
{
	size_t kept = 0;

	for (size_t i = 0; i < list->n; i++) {
		struct member member = list->at[i];
		struct layout copy = *member.layout;
		bool is_last = member.span.start == list->at[list->n - 1].span.start;

		copy.is_open = is_last && (copy.is_open || (member.span.start && copy.element &&
							    copy.size == copy.element->size));
		if (copy.is_open != member.layout->is_open) {
			struct layout *changed = store_alloc(layouts->index.store, sizeof(copy));

			member.layout = memcpy(changed, &copy, sizeof(copy));
		}
		if (member.span.start < member.span.end || member.layout->is_open)
			list->at[kept++] = member;
	}
	list->n = kept;
}

static const struct layout *build_record(struct layouts *layouts, struct layout layout)
{
	const struct layout *stored = stored_element(layouts, &layout.die);
	struct member_list list = { 0 };
	struct member *kept;
	uint64_t used = 0;

	if (stored && stored->size == layout.size)
		return stored;

	read_members(layouts, &layout.die, &list, 0, &(Dwarf_Off){ 0 });
	if (list.n > MEMBERS_MAX)
		list = (struct member_list){ list.at, .is_partial = true };
	spans_sort(list.at, list.n, sizeof(*list.at));
	settle_open_members(layouts, &list);
	kept = store_alloc(layouts->index.store, list.n * sizeof(*kept));

	layout.kind = LAYOUT_RECORD;
	layout.alignment = 1;
	layout.is_partial = list.is_partial;
	for (size_t i = 0; i < list.n; i++) {
		const struct member *member = &list.at[i];

		if (member->span.end > layout.size) {
			layout.is_partial = true;
			continue;
		}
		layout.has_overlaps |= member->span.start < used || layout.is_open;
		used = MAX(used, member->span.end);
		kept[layout.n_members++] = *member;
		layout.is_open |= member->layout->is_open;
		layout.alignment = MAX(layout.alignment, member->alignment);
		layout.id = hash_pair(layout.id, member->span.start);
		if (member->name)
			layout.id = hash_pair(layout.id,
					      hash_bytes(member->name->str, member->name->len));
	}
	free(list.at);
	if (layout.has_overlaps && layout.n_members > OVERLAPPING_MAX)
		return &opaque;
	layout.members = kept;
	layout.alignment = alignment_of(&layout.die, layout.alignment);
	return keep(layouts, layout);
}

/* The target is only named here, since building it would draw in all that can be reached from it.
 */
static const struct layout *build_pointer(struct layouts *layouts, struct layout layout, int tag)
{
	Dwarf_Die target = layout.die, alias = { 0 };

	layout.id = 0;
	for (int depth = 0; depth < RANK_MAX && peel(&target, &alias); depth++) {
		layout.id = mix_name(layout.id, dwarf_diename(&target) ? &target : &alias);
		if (dwarf_tag(&target) != DW_TAG_pointer_type)
			break;
	}
	layout.kind = LAYOUT_POINTER;
	layout.is_reference = tag != DW_TAG_pointer_type;
	return keep(layouts, layout);
}

static const struct layout *build_type(struct layouts *layouts, Dwarf_Die *type, Dwarf_Die *alias)
{
	struct layout layout = { .kind = LAYOUT_SCALAR, .die = *type };
	int tag = dwarf_tag(type);

	if (tag == DW_TAG_array_type)
		return build_array(layouts, type);
	if (tag == DW_TAG_subroutine_type)
		layout.kind = LAYOUT_FUNCTION;
	else if (dwarf_aggregate_size(type, &layout.size) != 0)
		return &opaque;

	if (!dwarf_diename(type))
		layout.alias = *alias;
	layout.id = mix_name(0, layout.alias.addr ? alias : type);
	layout.alignment = (uint32_t)MAX(MIN(layout.size & -layout.size, 16), 1);
	if (tag_is_record(tag))
		return build_record(layouts, layout);
	if (tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type ||
	    tag == DW_TAG_rvalue_reference_type)
		return build_pointer(layouts, layout, tag);
	return keep(layouts, layout);
}

const struct layout *layout_of(struct layouts *layouts, Dwarf_Die *die)
{
	Dwarf_Die type = *die, alias = { 0 };
	const struct layout *layout;

	if (!peel(&type, &alias))
		return &opaque;
	if (tag_is_record(dwarf_tag(&type)) && dwarf_hasattr(&type, DW_AT_declaration) &&
	    !type_index_define(&layouts->index, &type))
		return &opaque;

	/* A type is opaque while it is being built, so a forged one cannot contain itself. */
	layout = table_get(&layouts->known, (uintptr_t)type.addr);
	if (layout || layouts->depth == LAYOUT_DEPTH_MAX)
		return layout ?: &opaque;
	table_put(&layouts->known, (uintptr_t)type.addr, (void *)&opaque);

	layouts->depth++;
	layout = build_type(layouts, &type, &alias);
	layouts->depth--;
	table_put(&layouts->known, (uintptr_t)type.addr, (void *)layout);
	return layout;
}

const struct layout *layout_target(const struct layout *layout)
{
	Dwarf_Die die = layout->die;

	if (layout->kind != LAYOUT_POINTER && layout->kind != LAYOUT_FUNCTION)
		return &opaque;
	if (!layout->target)
		((struct layout *)layout)->target = layout_of(layout->owner, &die);
	return layout->target;
}

const struct member *layout_member_at(const struct layout *layout, uint64_t offset)
{
	const struct member *found = NULL;

	members_for_each_at(member, layout, offset) {
		if (found)
			return NULL;
		found = member;
	}
	return found;
}

struct pointer_search {
	const struct layout *found;
	int steps;
};

/* False if two differ. */
static bool find_pointers(const struct layout *layout, uint64_t offset,
			  struct pointer_search *search)
{
	if (++search->steps > UNION_STEPS_MAX)
		return false;
	if (layout->element)
		return find_pointers(layout->element, offset % layout->element->size, search);
	if (layout->kind == LAYOUT_POINTER && !offset) {
		search->found = search->found ?: layout;
		return search->found->id == layout->id;
	}
	members_for_each_at(member, layout, offset)
		if (!find_pointers(member->layout, offset - member->span.start, search))
			return false;
	return true;
}

const struct layout *layout_pointer_at(const struct layout *layout, uint64_t offset)
{
	struct pointer_search search = { 0 };

	return find_pointers(layout, offset, &search) ? search.found : NULL;
}
