// SPDX-License-Identifier: MIT
/*
 * The hot parts are put into groups that may share lines, and each group begins a line. Cold parts
 * fill the gaps. Two hot parts are kept apart if they share a line falsely, and also if they lie
 * apart now and bringing them together might begin that.
 */
#include "analysis/types/order.h"

#include "symbols/types/catalog.h"

#define GROUP_COLD (-1)
#define GROUP_PLACED (-2)

struct placer {
	const struct struct_parts *parts;
	struct struct_order *order;
	int groups[PARTS_MAX];
	uint64_t end, alignment;
};

static uint64_t align_up(uint64_t offset, uint64_t alignment)
{
	return (offset + alignment - 1) & -alignment;
}

/* A lock is touched by the C library, whose samples do not name the struct around it. */
static bool is_lock(const struct layout *layout)
{
	CLEANUP(buf_done) struct buf name = { 0 };

	layout_name(layout, &name);
	return layout->kind == LAYOUT_RECORD &&
	       (strcasestr(buf_string(&name), "mutex") || strcasestr(buf_string(&name), "rwlock") ||
		strcasestr(buf_string(&name), "pthread_cond") ||
		strcasestr(buf_string(&name), "condition_variable"));
}

static bool is_packed(const struct layout *layout)
{
	for (size_t i = 0; i < layout->n_members; i++)
		if (!layout->members[i].is_bit_field &&
		    layout->members[i].span.start % layout->members[i].alignment)
			return true;
	return layout->size % layout->alignment;
}

void struct_parts_init(struct struct_parts *parts, const struct layout *layout)
{
	const bool packed = is_packed(layout);
	struct struct_part *last = NULL;

	*parts = (struct struct_parts){ layout, calloc(layout->n_members + 1, sizeof(*parts->at)) };

	for (const struct member *member = layout->members;
	     member < layout->members + layout->n_members; member++) {
		if (!last || (member->span.start >= last->offset + last->size &&
			      !(member->is_bit_field && member[-1].is_bit_field))) {
			last = &parts->at[parts->n++];
			*last = (struct struct_part){ member->span.start, .alignment = 1,
						      .first = member };
		}
		last->n_members++;
		last->size = MAX(last->size, member->span.end - last->offset);
		last->alignment = packed ? 1 : MAX(last->alignment, member->alignment);
		last->is_fixed |=
			member->is_base || (member->name && startswith(member->name->str, "_vptr"));
		last->is_contended |= parts->n <= PARTS_MAX && is_lock(member->layout);
	}
}

void struct_parts_done(struct struct_parts *parts)
{
	free(parts->at);
}

struct struct_part *struct_part_at(const struct struct_parts *parts, uint64_t offset)
{
	const size_t rank = spans_rank(parts->at, parts->n, sizeof(*parts->at), offset);
	struct struct_part *part = rank ? &parts->at[rank - 1] : NULL;

	return part && (offset - part->offset < part->size || part->first->layout->is_open) ? part
											    : NULL;
}

void struct_parts_heat(struct struct_parts *parts, uint64_t offset, uint64_t size)
{
	struct struct_part *part = struct_part_at(parts, offset);
	struct span span;

	if (!part || offset - part->offset >= part->size)
		return;
	span = (struct span){ offset - part->offset,
			      MIN(offset - part->offset + size, part->size) };
	if (part->is_hot)
		span = (struct span){ MIN(span.start, part->hot.start),
				      MAX(span.end, part->hot.end) };
	part->is_hot = true;
	part->hot = span;
}

static bool are_rivals(const struct struct_parts *parts, const struct struct_part *a,
		       const struct struct_part *b)
{
	const size_t index = (size_t)(b - parts->at);

	return a->rivals[index / 64] & BIT(index % 64);
}

void struct_parts_rival(struct struct_parts *parts, uint64_t offset, uint64_t other)
{
	struct struct_part *pair[2] = { struct_part_at(parts, offset),
					struct_part_at(parts, other) };

	parts->rivals_neighbour |= other >= parts->layout->size && !parts->layout->is_open;
	if (!pair[0] || !pair[1] || pair[0] == pair[1] || parts->n > PARTS_MAX)
		return;
	struct_parts_heat(parts, offset, 1);
	struct_parts_heat(parts, other, 1);
	for (int i = 0; i < 2; i++) {
		const size_t index = (size_t)(pair[!i] - parts->at);

		pair[i]->rivals[index / 64] |= BIT(index % 64);
	}
}

/* Adds the lines of @part's hot bytes at @offset. Parts come by offset, and *@next is the first new
 * line. */
static uint64_t count_hot_lines(const struct struct_part *part, uint64_t offset, uint64_t *next)
{
	const uint64_t first = MAX((offset + part->hot.start) / LINE_BYTES, *next);

	if (!part->is_hot)
		return 0;
	*next = MAX(lines_of(offset + part->hot.end), first);
	return *next - first;
}

uint64_t struct_hot_lines(const struct struct_parts *parts)
{
	uint64_t lines = 0, next = 0;

	for (size_t i = 0; i < parts->n; i++)
		lines += count_hot_lines(&parts->at[i], parts->at[i].offset, &next);
	return lines;
}

/* Whether less than half of the accesses to the two are spread over the threads alike. */
static bool have_other_threads(const struct struct_part *a, const struct struct_part *b)
{
	float all_a = 0, all_b = 0, alike = 0;

	for (size_t i = 0; i < THREAD_GROUPS; i++) {
		all_a += a->threads[i];
		all_b += b->threads[i];
	}
	if (all_a <= 0 || all_b <= 0)
		return false;
	for (size_t i = 0; i < THREAD_GROUPS; i++)
		alike += MIN(a->threads[i] / all_a, b->threads[i] / all_b);
	return alike < 0.5F;
}

static bool must_part(const struct struct_parts *parts, const struct struct_part *a,
		      const struct struct_part *b)
{
	if ((a->offset + a->hot.start) / LINE_BYTES == (b->offset + b->hot.start) / LINE_BYTES)
		return are_rivals(parts, a, b);
	return are_rivals(parts, a, b) || a->is_contended || b->is_contended ||
	       have_other_threads(a, b);
}

/* Gives each part the first group in which nothing has to be apart from it. Returns their number.
 */
static int choose_groups(struct placer *placer)
{
	const struct struct_parts *parts = placer->parts;
	int n_groups = 1;

	for (size_t i = 0; i < parts->n; i++) {
		const struct struct_part *part = &parts->at[i];
		bool barred[PARTS_MAX + 1] = { 0 };
		int group = 0;

		placer->groups[i] = GROUP_COLD;
		if (!part->is_hot && !part->is_contended)
			continue;
		for (size_t k = 0; k < i && !part->is_fixed; k++)
			if (placer->groups[k] >= 0 && must_part(parts, part, &parts->at[k]))
				barred[placer->groups[k]] = true;
		while (barred[group])
			group++;
		placer->groups[i] = group;
		n_groups = MAX(n_groups, group + 1);
	}
	return n_groups;
}

static void place(struct placer *placer, size_t i, uint64_t offset, bool starts_line)
{
	const struct struct_part *part = &placer->parts->at[i];

	placer->order->at[placer->order->n++] = (struct placed_part){ part, offset, starts_line };
	placer->groups[i] = GROUP_PLACED;
	placer->end = offset + part->size;
	placer->alignment = MAX(placer->alignment, starts_line ? LINE_BYTES : part->alignment);
}

/* The part of @group that needs least padding, and of those is aligned most; or -1. */
static int next_part(const struct placer *placer, int group, uint64_t at, uint64_t limit)
{
	uint64_t best_cost = UINT64_MAX;
	int best = -1;

	for (size_t i = 0; i < placer->parts->n; i++) {
		const struct struct_part *part = &placer->parts->at[i];
		const uint64_t offset = align_up(at, part->alignment);
		/* A large part of which little is hot would push the other hot ones away. */
		const uint64_t cold =
			part->is_hot ? MIN(part->size - part->hot.end, UINT16_MAX) : 0;
		const uint64_t cost = (cold >= LINE_BYTES / 4 ? cold << 48 : 0) +
				      ((offset - at) << 24) + (MIB - part->alignment);

		if (placer->groups[i] == group && !part->first->layout->is_open &&
		    offset + part->size <= limit && cost < best_cost) {
			best = (int)i;
			best_cost = cost;
		}
	}
	return best;
}

/* Places all parts of @group that end by @limit. */
static void place_group(struct placer *placer, int group, uint64_t limit)
{
	for (int i; (i = next_part(placer, group, placer->end, limit)) >= 0;)
		place(placer, (size_t)i, align_up(placer->end, placer->parts->at[i].alignment),
		      false);
}

static void place_all(struct placer *placer)
{
	const struct struct_parts *parts = placer->parts;
	const int n_groups = choose_groups(placer);

	for (size_t i = 0; i < parts->n; i++)
		if (parts->at[i].is_fixed)
			place(placer, i, parts->at[i].offset, false);
	for (int group = 0; group < n_groups; group++) {
		const uint64_t line = align_up(placer->end, LINE_BYTES);
		const int first = next_part(placer, group, line, UINT64_MAX);

		if (group && first >= 0) {
			place_group(placer, GROUP_COLD, line);
			place(placer, (size_t)first, align_up(line, parts->at[first].alignment),
			      true);
		}
		place_group(placer, group, UINT64_MAX);
	}
	place_group(placer, GROUP_COLD, UINT64_MAX);
	/* What may be longer than declared has to stay last. */
	for (size_t i = 0; i < parts->n; i++)
		if (placer->groups[i] != GROUP_PLACED)
			place(placer, i, align_up(placer->end, parts->at[i].alignment), false);
}

/* Notes two rivals that the order parts. */
static void find_parted(const struct struct_parts *parts, struct struct_order *order)
{
	for (const struct placed_part *a = order->at; a < order->at + order->n; a++)
		for (const struct placed_part *b = a + 1; b < order->at + order->n; b++)
			if (!order->parted[0] && are_rivals(parts, a->part, b->part) &&
			    lines_of(a->offset + a->part->hot.end) <=
				    (b->offset + b->part->hot.start) / LINE_BYTES) {
				order->parted[0] = a->part;
				order->parted[1] = b->part;
			}
}

bool struct_propose(const struct struct_parts *parts, struct struct_order *ret)
{
	const struct layout *layout = parts->layout;
	struct placer placer = { parts, ret,
				 .alignment = is_packed(layout) ? 1 : layout->alignment };
	const uint64_t hot_lines = struct_hot_lines(parts);
	uint64_t next = 0;

	if (!parts->n || parts->n > PARTS_MAX || layout->is_partial)
		return false;

	*ret = (struct struct_order){ .pads_object = parts->rivals_neighbour };
	place_all(&placer);
	/* The elements of an array of it each begin a line now, and have to go on doing so. */
	if (ret->pads_object || (hot_lines > 1 && layout->size % LINE_BYTES == 0 &&
				 align_up(placer.end, placer.alignment) % LINE_BYTES)) {
		ret->at[0].starts_line = true;
		placer.alignment = MAX(placer.alignment, LINE_BYTES);
	}
	ret->size = align_up(placer.end, placer.alignment);
	for (size_t i = 0; i < ret->n; i++)
		ret->hot_lines += count_hot_lines(ret->at[i].part, ret->at[i].offset, &next);
	find_parted(parts, ret);

	return ret->parted[0] || ret->pads_object || ret->hot_lines < hot_lines ||
	       (ret->hot_lines == hot_lines && lines_of(ret->size) < lines_of(layout->size));
}
