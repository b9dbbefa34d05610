/* SPDX-License-Identifier: MIT */
#include "symbols/types/route.h"

#define BIAS_ELEMENTS_MAX 2

static bool is_aggregate(const struct layout *layout)
{
	return layout->kind == LAYOUT_RECORD || layout->kind == LAYOUT_ARRAY;
}

/* The code for items[i - 1] has an offset before the array. Only an open one is beyond doubt. */
static const struct member *open_array_after(const struct layout *record, int64_t offset,
					     uint32_t stride)
{
	const struct member *last =
		record->n_members ? &record->members[record->n_members - 1] : NULL;
	const struct layout *element = last && last->layout->is_open ? last->layout->element : NULL;

	if (!element || !stride || stride % element->size || offset >= (int64_t)last->span.start ||
	    (uint64_t)((int64_t)last->span.start - offset) > BIAS_ELEMENTS_MAX * element->size)
		return NULL;
	return last;
}

/* The same offset may mean first[i + n] or, in the array that follows, second[i - 1]. */
static bool may_mean_next_array(const struct layout *record, const struct member *member,
				uint64_t offset)
{
	const struct layout *element = member->layout->element;
	const struct member *next = member + 1;

	return element && next < record->members + record->n_members && next->layout->element &&
	       offset >= member->span.start + element->size &&
	       next->span.start - offset <= BIAS_ELEMENTS_MAX * next->layout->element->size;
}

static bool has_member_at(const struct layout *record, uint64_t offset)
{
	members_for_each_at(member, record, offset)
		return true;
	return false;
}

/* Each of these two fills in the step after @at. *@stride becomes 0 once an index explains it. */
static bool enter_array(struct route_step *at, uint32_t *stride)
{
	const struct layout *array = at->layout, *element = array->element;

	at[1] = (struct route_step){ element, at->offset % element->size,
				     .index = at->offset / element->size };
	if (!*stride)
		return true;
	if (!array->is_open && *stride >= array->size)
		return false;
	at[1].index = INDEX_UNKNOWN;
	if (*stride % element->size == 0)
		*stride = 0;
	return true;
}

static bool enter_record(struct route_step *at, uint32_t stride)
{
	const struct member *member = layout_member_at(at->layout, at->offset);

	if (stride && (!member || !is_aggregate(member->layout))) {
		member = open_array_after(at->layout, (int64_t)at->offset, stride);
		if (!member)
			return false;
		at->offset += BIAS_ELEMENTS_MAX * member->layout->element->size;
	}
	if (!member || (stride && may_mean_next_array(at->layout, member, at->offset)))
		return false;
	at[1] = (struct route_step){ member->layout, at->offset - member->span.start, member };
	return true;
}

/* An access may cover several members, as a vector does, but then it begins where one does. */
static bool fits_scalar(const struct type_route *route, uint64_t size)
{
	const struct route_step *end = route_end(route);
	uint64_t own = end->layout->size;

	if (end->member && end->member->is_bit_field)
		return true;
	if (route->n > 1)
		return !end->offset || end->offset + size <= own;
	/* Compilers copy anything through a pointer to bytes, and reach beyond a single scalar. */
	return end->offset + size <= own || (!end->offset && own > 1 && size >= 16);
}

static bool descend(struct type_route *route, uint32_t stride, uint64_t size)
{
	for (; route->n < LAYOUT_DEPTH_MAX; route->n++) {
		struct route_step *at = &route->steps[route->n - 1];
		const struct layout *layout = at->layout;

		if (!is_aggregate(layout)) {
			route->is_storage = layout->size == 1 && !at->member;
			return !stride && fits_scalar(route, size);
		}
		if (layout->kind == LAYOUT_RECORD && !layout_member_at(layout, at->offset) &&
		    has_member_at(layout, at->offset)) {
			route->is_storage = true;
			return stride < layout->size || layout->is_open;
		}
		if (!(layout->element ? enter_array(at, &stride) : enter_record(at, stride)))
			return false;
	}
	return false;
}

bool route_find(const struct typed_address *address, uint64_t size, struct type_route *ret)
{
	const struct layout *type = address->type;
	int64_t offset = address->offset, whole = (int64_t)type->size;

	if (!whole && !type->is_open)
		return false;

	/*
	 * Past the end of a struct lies the next one only if the code is known to walk an array.
	 * Else it is likelier a derived class, or what follows a header.
	 */
	ret->in_neighbour = !type->is_open && (offset < 0 || offset >= whole);
	if (ret->in_neighbour) {
		if (address->is_single || (is_aggregate(type) && !address->in_array))
			return false;
		offset = (offset % whole + whole) % whole;
	}
	if (offset < 0 || (is_aggregate(type) && !type->is_open && !address->in_array &&
			   (uint64_t)offset + size > type->size))
		return false;

	ret->steps[0] = (struct route_step){ type, (uint64_t)offset };
	ret->n = 1;
	return descend(ret, address->stride, size);
}

const struct route_step *route_match(const struct type_route *route, const struct route_step *step)
{
	for (size_t i = 0; i < route->n; i++) {
		const struct route_step *own = &route->steps[i];

		/* An unknown index makes the offset differ by whole elements. */
		if (own->layout->id == step->layout->id &&
		    (own->offset == step->offset ||
		     (i + 1 < route->n && route_end(route)->index == INDEX_UNKNOWN &&
		      own->layout->is_open)))
			return own;
	}
	return NULL;
}

bool route_has_record(const struct type_route *route)
{
	for (size_t i = 0; i < route->n; i++)
		if (route->steps[i].layout->kind == LAYOUT_RECORD)
			return true;
	return false;
}

/* A struct says more than a scalar, and either says more than storage or than a neighbour. */
static int route_rank(const struct type_route *route)
{
	if (route_has_record(route))
		return route->is_storage ? 4 : 5;
	return route->is_storage ? 1 : route->in_neighbour ? 2 : 3;
}

/* Whether @inner is @outer or a part of it. Signed and unsigned bytes count as the same. */
static bool route_includes(const struct type_route *outer, const struct type_route *inner)
{
	if (route_match(outer, &inner->steps[0]) ||
	    (outer->steps[0].layout->size == 1 && inner->steps[0].layout->size == 1 &&
	     inner->n == 1))
		return true;
	/* Beside a part of a larger object lie its other members, and not more of its kind. */
	return inner->in_neighbour && inner->steps[0].layout->size < outer->steps[0].layout->size;
}

const struct typed_address *route_choose(const struct typed_address *opinions, size_t n,
					 uint64_t size, struct type_route *ret)
{
	const struct typed_address *best = NULL;
	struct type_route other;
	int best_rank = 0;

	for (size_t i = 0; i < n; i++) {
		struct type_route *route = best ? &other : ret;
		int rank = route_find(&opinions[i], size, route) ? route_rank(route) : 0;

		if (rank > best_rank || (rank && rank == best_rank && !route_includes(ret, route) &&
					 route_includes(route, ret))) {
			best = &opinions[i];
			best_rank = rank;
			if (route != ret)
				*ret = *route;
		}
	}
	for (size_t i = 0; best && i < n; i++)
		if (&opinions[i] != best && route_find(&opinions[i], size, &other) &&
		    route_rank(&other) == best_rank && !route_includes(ret, &other))
			return NULL;
	return best;
}
