/* SPDX-License-Identifier: MIT */
/* Where a type's members and elements lie: DWARF, digested so that a lookup per sample is cheap. */
#pragma once

#include "symbols/type_index.h"

#define LAYOUT_DEPTH_MAX 32
#define MEMBER_NAME_MAX 256

struct member {
	struct span span;
	const struct text *name; /* NULL for a base class or an anonymous struct or union */
	const struct layout *layout;
	bool is_base, is_bit_field;
	uint32_t alignment;
};

enum layout_kind {
	LAYOUT_OPAQUE, /* void, or a type that DWARF only declares */
	LAYOUT_SCALAR,
	LAYOUT_POINTER,
	LAYOUT_FUNCTION,
	LAYOUT_ARRAY,
	LAYOUT_RECORD, /* the members of a union and the variants of a Rust enum overlap */
};

struct layout {
	enum layout_kind kind;
	uint64_t size; /* 0 if unknown */
	uint64_t id; /* equal for the copies of one type in different units and files */
	uint32_t alignment;
	bool is_open; /* an array that may be longer than declared, or a record that ends in one */
	bool is_reference; /* a pointer to one object, never to an element of an array */
	bool has_overlaps; /* a record in which members share bytes */
	bool is_partial; /* a record with members that are not listed, such as a virtual base */
	const struct layout *element;
	const struct member *members; /* sorted by offset */
	size_t n_members;
	struct layouts *owner;
	Dwarf_Die die;
	Dwarf_Die alias; /* the typedef that names a type without a name; else addr is NULL */
	const struct layout *target; /* see layout_target() */
};

/* The types of one file. Start with only the index set. */
struct layouts {
	struct type_index index;
	struct table known;
	int depth; /* of the type that is being built */
};

void layouts_done(struct layouts *layouts);

/* The layout of @die's type; never NULL. */
const struct layout *layout_of(struct layouts *layouts, Dwarf_Die *die);
/* What a pointer points to, or a function returns; never NULL. */
const struct layout *layout_target(const struct layout *layout);

/* Whether @offset, which counts from the start of @member's record, lies in @member. */
static inline bool member_holds(const struct member *member, uint64_t offset)
{
	return offset >= member->span.start &&
	       (offset < member->span.end || member->layout->is_open);
}

/* The first member that may hold @offset. Those that follow may too, until one begins after it. */
static inline const struct member *layout_first_at(const struct layout *layout, uint64_t offset)
{
	size_t rank = layout->has_overlaps ? 0
					   : spans_rank(layout->members, layout->n_members,
							sizeof(*layout->members), offset);

	return rank ? &layout->members[rank - 1] : layout->members;
}

/* Declares @member, for those of @layout that hold @offset. */
#define members_for_each_at(member, layout, offset)                         \
	for (const struct member *member = layout_first_at(layout, offset); \
	     member && member < (layout)->members + (layout)->n_members &&  \
	     member->span.start <= (offset);                                \
	     member++)                                                      \
		if (!member_holds(member, offset)) {                        \
		} else

/* NULL in padding, and where members share the byte: an address cannot tell those apart. */
const struct member *layout_member_at(const struct layout *layout, uint64_t offset);
/* The pointer that lies at @offset in @layout, or NULL. A union's pointers there must be alike. */
const struct layout *layout_pointer_at(const struct layout *layout, uint64_t offset);

#define LAYOUT_PATH_ROOM KIB

/*
 * Writes the path to the innermost part that alone holds *@offset, such as "[3].hits", and returns
 * its end. *@offset then counts within that part. The path needs no escapes in JSON.
 */
char *layout_path(const struct layout *layout, uint64_t *offset, char *to);

/*
 * The reverse: narrows *@span, which is where the variable @name lies, to its part at @path. The
 * path may go through pointers, as "->rx" does. They are read from the process @pid, unless that is
 * 0.
 */
int layout_find(const struct layout *layout, const char *name, const char *path, pid_t pid,
		struct span *span, struct error *err);
