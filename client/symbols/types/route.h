/* SPDX-License-Identifier: MIT */
/* From what is known of an address to the member that it lies in. */
#pragma once

#include "symbols/layout.h"

/*
 * An address that lies @offset bytes, plus an unknown multiple of @stride, after the start of an
 * object of @type.
 */
struct typed_address {
	const struct layout *type;
	int64_t offset;
	uint32_t stride; /* 0 if the offset is exact */
	bool is_single; /* the object is no element of an array, or its neighbours are not meant */
	bool in_array; /* the code has been seen to move by whole objects */
	bool is_conflict; /* all that paths with different types agree on: it is no name */
	uint8_t padding; /* 0, so that it can be hashed */
};

#define INDEX_UNKNOWN UINT64_MAX

/* One of the nested parts that hold an address. */
struct route_step {
	const struct layout *layout;
	uint64_t offset; /* of the address in that part */
	const struct member *member; /* the part as a member of the step before; or NULL */
	uint64_t index; /* else as its element */
};

/* The outermost part comes first. */
struct type_route {
	struct route_step steps[LAYOUT_DEPTH_MAX];
	size_t n;
	bool in_neighbour; /* it lies in another element than the one that the pointer was to */
	bool is_storage; /* it ends in bytes or in a union, which may hold something better known */
};

static inline const struct route_step *route_end(const struct type_route *route)
{
	return &route->steps[route->n - 1];
}

/* False if an access of @size bytes at @address would make no sense for its type. */
bool route_find(const struct typed_address *address, uint64_t size, struct type_route *ret);
bool route_has_record(const struct type_route *route);
/* The step of @route that stands for the same bytes as @step; or NULL. */
const struct route_step *route_match(const struct type_route *route, const struct route_step *step);

/*
 * Picks the one of @n opinions on an address that says most about an access of @size bytes. NULL if
 * none fits it, or if they contradict each other.
 */
const struct typed_address *route_choose(const struct typed_address *opinions, size_t n,
					 uint64_t size, struct type_route *ret);
