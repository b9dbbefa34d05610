/* SPDX-License-Identifier: MIT */
/* Where a type's members and elements lie: DWARF, digested so that a lookup per sample is cheap. */
#pragma once

#include <elfutils/libdw.h>

#include "symbols/store.h"

struct member {
	struct span span;
	const struct text *name; /* NULL for a base class or an anonymous struct or union */
	const struct layout *layout;
};

/* A scalar has neither elements nor members. */
struct layout {
	uint64_t size; /* 0 if unknown */
	const struct layout *element;
	const struct member *members; /* sorted by offset */
	size_t n_members;
};

/* The layout of @die's type; never NULL. @known is the file's own cache. */
const struct layout *layout_of(struct store *store, struct table *known, Dwarf_Die *die);

#define LAYOUT_PATH_ROOM KIB

/*
 * Writes the path to the innermost part that alone holds *@offset, such as "[3].hits", and returns
 * its end. *@offset then counts within that part. The path needs no escapes in JSON.
 */
char *layout_path(const struct layout *layout, uint64_t *offset, char *to);
/* The reverse: where the part at @path lies. @name is the variable's, for messages. */
int layout_find(const struct layout *layout, const char *name, const char *path, struct span *ret,
		struct error *err);
