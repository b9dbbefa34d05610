/* SPDX-License-Identifier: MIT */
/* Gives routes their names, and keeps one of each type and access. */
#pragma once

#include "symbols/types/access.h"
#include "symbols/types/route.h"

/* Start with only .store set. */
struct type_catalog {
	struct store *store;
	struct table by_layout, by_name; /* struct data_type */
	struct table accesses;
};

void type_catalog_done(struct type_catalog *catalog);

const struct typed_access *type_catalog_access(struct type_catalog *catalog,
					       const struct type_route *route);
/* For names without a layout, such as those that a sample carries. @member may be NULL. */
const struct typed_access *type_catalog_given(struct type_catalog *catalog, const char *type,
					      const char *member);

/* Appends the name of @layout as its language writes it. */
void layout_name(const struct layout *layout, struct buf *out);
