/* SPDX-License-Identifier: MIT */
/* The type and the member that an access touches, in the words of the source. */
#pragma once

#include "base/text.h"

/* Of a longer array, all elements are one member: "buckets[]". */
#define INDEXES_SHOWN_MAX 64

struct layout;

/* Equal types are one pointer, also if they come from different files. */
struct data_type {
	const struct text *name; /* "struct order", "double", "struct entry *" */
	uint64_t size; /* 0 if unknown */
	const struct layout *layout; /* NULL if only a recording's words are left of it */
	bool is_library; /* of a standard library: it only holds the program's data */
};

/* Equal accesses are one pointer. */
struct typed_access {
	const struct data_type *type;
	const struct text *member; /* "links[2].next"; NULL for a scalar, and inside a union */
	uint64_t offset, size; /* of the member, with 0 for each index that is left out */
	bool has_unknown_index;
};
