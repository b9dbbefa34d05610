/* SPDX-License-Identifier: MIT */
/*
 * A map record shows the mapping after it was merged with its neighbours. So what a record adds to
 * the known regions is one allocation. Not every input tells of munmap(), but a known region that a
 * record cuts although their protection is equal must be gone, or the two would have merged.
 *
 * As mappings merge, each record may cover all the allocations before it. So a range that a record
 * has filled with many regions is noted as a run. Until something else changes there, a record with
 * the same protection leaves the inside of a run as it is, and need not go through it.
 */
#include "symbols/space.h"

#include <inttypes.h>

#define PROT_BITS (MAP_READ | MAP_WRITE | MAP_EXEC | MAP_IS_SHARED)
#define PROT_DATA (MAP_READ | MAP_WRITE)
#define STACK_GAP (128 * MIB) /* the least that the kernel keeps free below the first stack */
#define ARENA_BYTES (64 * MIB)
#define RUN_REGIONS_MIN 8
#define FREED_REGIONS_MAX 80 /* an 8 MiB stack covers 64 of the least that malloc() maps */

struct region_run {
	struct span span;
	uint8_t prot;
};

static const struct span_type region_type = { sizeof(struct region) };
static const struct span_type run_type = { sizeof(struct region_run) };

struct anonymous_object {
	struct object object;
	struct span first; /* its origin before mremap() moved it */
};

bool path_is_anonymous(const char *path)
{
	return startswith(path, "[anon") || startswith(path, "/dev/zero") ||
	       startswith(path, "/anon_hugepage") || startswith(path, "[stack:");
}

struct space *space_new(struct store *store, const struct process *process,
			const struct space *parent)
{
	struct space *space = malloc(sizeof(*space));

	*space = (struct space){ .store = store,
				 .pid = process->pid,
				 .serial = process->serial,
				 .regions.type = &region_type,
				 .runs.type = &run_type };
	if (parent)
		space->known = parent->known;
	if (parent && process->mappings.count) {
		span_tree_copy(&space->regions, &parent->regions);
		span_tree_copy(&space->runs, &parent->runs);
	}
	return space;
}

struct space *space_free(struct space *space)
{
	if (!space)
		return NULL;
	jit_unref(space->jit);
	table_done(&space->areas);
	table_done_free(&space->threads);
	span_tree_clear(&space->regions);
	span_tree_clear(&space->runs);
	free(space);
	return NULL;
}

const struct region *space_region(const struct space *space, uint64_t address)
{
	return span_tree_find(&space->regions, sizeof(struct region), address);
}

struct region *space_edit(struct space *space, uint64_t address)
{
	struct region *region = span_tree_edit(&space->regions, address);

	span_tree_cut(&space->runs, region->span.start, region->span.end);
	return region;
}

static uint64_t origin_key(struct span origin)
{
	return origin.start ^ (origin.end - origin.start) * UINT64_C(0x9e3779b97f4a7c15);
}

struct object *space_new_object(struct space *space, enum object_kind kind, const char *name,
				struct span span)
{
	struct anonymous_object *area = store_alloc(space->store, sizeof(*area));

	area->first = span;
	area->object = (struct object){
		.kind = kind,
		.name = store_text(space->store, name),
		.start = span.start,
		.size = span.end - span.start,
		.pid = space->pid,
	};
	return &area->object;
}

/* An allocation is named after where it is now, and has the largest size that it has had. */
static struct object *area_place(struct space *space, struct object *area, struct span origin)
{
	if (!area)
		return NULL;
	table_put(&space->areas, origin_key(origin), area);
	area->name = store_printf(space->store, "[anon:0x%" PRIx64 "]", origin.start);
	area->start = origin.start;
	area->size = MAX(area->size, origin.end - origin.start);
	return area;
}

struct object *space_area(struct space *space, struct span origin)
{
	struct object *area = table_get(&space->areas, origin_key(origin));

	if (area && area->start == origin.start)
		return area;
	if (!area ||
	    !span_equal(container_of(area, struct anonymous_object, object)->first, origin))
		area = space_new_object(space, OBJECT_ANONYMOUS, PATH_ANONYMOUS, origin);
	return area_place(space, area, origin);
}

void space_retire(struct space *space, struct span origin)
{
	table_remove(&space->areas, origin_key(origin));
}

/* Takes the object of the allocation that begins at @start out of the table; or gives NULL. */
static struct object *area_take(struct space *space, uint64_t start)
{
	const struct region *region = space_region(space, start);
	struct object *area = region && region->origin.start == start
				      ? table_remove(&space->areas, origin_key(region->origin))
				      : NULL;

	return area && area->kind == OBJECT_ANONYMOUS ? area : NULL;
}

/* Whether @old lives on in the anonymous mapping @span. */
static bool survives(const struct region *old, struct span span, uint8_t prot)
{
	bool sticks_out = old->span.start < span.start || old->span.end > span.end;

	return !old->contradicted && (!sticks_out || prot != old->prot);
}

static void space_add(struct space *space, struct span span, uint8_t prot)
{
	if (span.start < span.end)
		span_tree_put(&space->regions, &(struct region){ span, span, space->serial, prot });
}

/* Keeps the regions in @span that survive, and adds new ones in between. Returns how many it met.
 */
static size_t space_fill(struct space *space, struct span span, uint8_t prot)
{
	struct region last = { 0 };
	uint64_t at = span.start, filled = span.start;
	const struct region *old;
	size_t n = 0;

	for (; at < span.end && (old = span_tree_next(&space->regions, sizeof(*old), at)) &&
	       old->span.start < span.end;
	     n++) {
		struct region kept = *old;
		bool changes = old->prot != prot;

		at = MIN(old->span.end, span.end);
		if (!survives(old, span, prot))
			continue;
		kept.span = (struct span){ MAX(old->span.start, span.start), at };
		kept.prot = prot;
		if (filled < kept.span.start) {
			space_add(space, (struct span){ filled, kept.span.start }, prot);
			last = *space_region(space, filled);
		}
		if (last.span.end && span_equal(last.origin, kept.origin)) {
			kept = last;
			kept.span.end = at;
			changes = true;
		}
		if (changes)
			span_tree_put(&space->regions, &kept);
		last = kept;
		filled = at;
	}
	space_add(space, (struct span){ filled, span.end }, prot);
	return n;
}

/* Takes @span for anonymous memory, of which the known regions may be part. */
static void space_merge(struct space *space, struct span span, uint8_t prot)
{
	const struct region_run *run;
	uint64_t from = span.start;
	size_t n = 0;

	for (uint64_t at = from;
	     at < span.end && (run = span_tree_next(&space->runs, sizeof(*run), at)) &&
	     run->span.start < span.end;
	     at = run->span.end) {
		const struct region *first = space_region(space, MAX(run->span.start, span.start));
		const struct region *last = space_region(space, MIN(run->span.end, span.end) - 1);
		const struct span inside = { first->span.end, last->span.start };

		if (run->prot != prot || inside.start >= inside.end)
			continue;
		n += RUN_REGIONS_MIN + space_fill(space, (struct span){ from, inside.start }, prot);
		from = inside.end;
	}
	n += space_fill(space, (struct span){ from, span.end }, prot);

	span_tree_cut(&space->runs, span.start, span.end);
	if (n >= RUN_REGIONS_MIN)
		span_tree_put(&space->runs, &(struct region_run){ span, prot });
}

static void space_clear(struct space *space, struct span span)
{
	span_tree_cut(&space->runs, span.start, span.end);
	span_tree_cut(&space->regions, span.start, span.end);
}

struct region *space_carve(struct space *space, struct span span, uint8_t prot)
{
	space_clear(space, span);
	space_add(space, span, prot);
	return space_edit(space, span.start);
}

static void grow(struct span *known, struct object *object, struct span span)
{
	if (known->end)
		span = (struct span){ MIN(known->start, span.start), MAX(known->end, span.end) };
	*known = span;
	if (object) {
		object->start = span.start;
		object->size = span.end - span.start;
	}
}

static void observe_heap(struct space *space, struct span span)
{
	const struct region *region = space_region(space, span.start);
	const struct text *name = store_text(space->store, "[heap]");

	/* What was taken for an anonymous mapping was the heap's beginning. */
	if (!space->heap && region && (space->heap = area_take(space, region->origin.start))) {
		space->heap->kind = OBJECT_HEAP;
		space->heap->name = name;
	}
	/* If the kernel names another place than was inferred, the kernel is right. */
	if (span.start > space->known.heap.end || span.end < space->known.heap.start)
		space->known.heap = span;
	grow(&space->known.heap, space->heap, span);
}

/*
 * A freed allocation's object serves the next one that is made where it was first made, so a loop
 * that allocates, grows and frees a buffer has one object.
 */
static void observe_unmap(struct space *space, struct span span)
{
	const struct region *region = space_region(space, span.start);
	struct object *area = region && region->span.end <= span.end
				      ? table_get(&space->areas, origin_key(region->origin))
				      : NULL;
	const struct span first =
		area ? container_of(area, struct anonymous_object, object)->first : span;
	struct span rest;

	if (area && !span_equal(first, region->origin) && area_take(space, span.start) &&
	    !table_get(&space->areas, origin_key(first)))
		table_put(&space->areas, origin_key(first), area);

	/* What is trimmed off a new allocation to align it has never been part of it. */
	rest = region ? region->span : span;
	if (region && !area && span_equal(rest, region->origin) && span.end <= rest.end &&
	    (span.start == rest.start) != (span.end == rest.end))
		space_edit(space, span.start)->origin =
			span.start == rest.start ? (struct span){ span.end, rest.end }
						 : (struct span){ rest.start, span.start };
	space_clear(space, span);
}

/*
 * glibc makes an arena by reserving twice its size and unmapping all but an aligned half. Where
 * that is not recorded, whatever is mapped in the other half would be taken for part of the arena.
 */
static void trim_arena(struct space *space, uint64_t start)
{
	const struct region *region = space_region(space, start);
	const struct span reserved = region ? region->span : (struct span){ 0 };

	if (start % ARENA_BYTES || !region || region->prot || space->known.sees_remaps ||
	    !span_equal(reserved, region->origin) || start - reserved.start >= ARENA_BYTES ||
	    reserved.end - reserved.start != 2 * ARENA_BYTES)
		return;
	space_carve(space, (struct span){ start, start + ARENA_BYTES }, 0);
	if (start > reserved.start && space_region(space, reserved.start))
		space_edit(space, reserved.start)->contradicted = true;
	if (space_region(space, reserved.end - 1))
		space_edit(space, reserved.end - 1)->contradicted = true;
}

/*
 * Another thread may reserve @span in that other half before the arena is first used, and the two
 * may merge. glibc also tries a reservation of the arena's own size, and unmaps all of it if it is
 * not aligned.
 */
static void trim_arena_at(struct space *space, struct span span, uint64_t address)
{
	const struct region *region = space_region(space, address);
	uint64_t size, arena;

	if (!region || region->prot || !span_equal(region->span, region->origin) ||
	    survives(region, span, 0))
		return;
	size = region->span.end - region->span.start;
	arena = (region->span.start + ARENA_BYTES - 1) & -ARENA_BYTES;
	if (size == ARENA_BYTES && arena != region->span.start)
		space_edit(space, address)->contradicted = true;
	else if (size == 2 * ARENA_BYTES &&
		 (span.end <= arena || span.start >= arena + ARENA_BYTES || span.start == arena ||
		  span.end == arena + ARENA_BYTES))
		trim_arena(space, arena);
}

/*
 * mprotect() takes the access from a part of one allocation. A record that takes it from several,
 * or covers new memory too, is of an mmap() where they have been unmapped, as for a new stack.
 */
static void clear_freed(struct space *space, struct span span)
{
	struct span freed = { 0 }, origin = { 0 };
	const struct region *region;
	uint64_t at = span.start;
	bool is_new = false;

	for (int n = 0; n < FREED_REGIONS_MAX && at < span.end; n++, at = region->span.end) {
		region = span_tree_next(&space->regions, sizeof(*region), at);
		is_new |= !region || region->span.start > at;
		if (!region || region->span.start >= span.end)
			break;
		if (!region->prot)
			continue;
		is_new |= freed.end && !span_equal(origin, region->origin);
		origin = region->origin;
		freed = (struct span){ freed.end ? freed.start
						 : MAX(region->span.start, span.start),
				       MIN(region->span.end, span.end) };
	}
	if (is_new && freed.end)
		space_clear(space, freed);
}

void space_observe_map(struct space *space, const struct map_record *map)
{
	struct span span = { map->start, map->end };
	const uint8_t prot = map->prot & PROT_BITS;
	uint64_t first_brk;

	if (span.start >= span.end)
		return;
	if (map_is_unmapping(map)) {
		observe_unmap(space, span);
		return;
	}
	/* The daemon has named the first brk() already, but perf has not. */
	first_brk = program_load_follow(&space->known.load, map);

	if (streq(map->path, "[stack]")) {
		if (span.end != space->known.stack.end)
			space->known.stack = span;
		grow(&space->known.stack, space->stack, span);
	} else if (streq(map->path, "[heap]")) {
		observe_heap(space, span);
	} else if (map->from && path_is_anonymous(map->path)) {
		area_place(space, area_take(space, map->from), span);
		space_carve(space, span, prot);
		return;
	} else if (first_brk) {
		span.start = first_brk;
		observe_heap(space, span);
	} else if (path_is_anonymous(map->path)) {
		if (prot == PROT_DATA) {
			trim_arena(space, span.start);
		} else if (!prot && !space->known.sees_remaps) {
			trim_arena_at(space, span, span.start);
			trim_arena_at(space, span, span.end - 1);
			clear_freed(space, span);
		}
		space_merge(space, span, prot);
		return;
	}
	space_clear(space, span);
}

static const struct object *first_stack(struct space *space)
{
	if (!space->stack) {
		space->stack = space_new_object(space, OBJECT_STACK, "[stack]", space->known.stack);
		space->stack->tid = space->pid;
	}
	return space->stack;
}

const struct object *space_object(struct space *space, uint64_t address)
{
	const struct region *region = space_region(space, address);

	if (region)
		return space_area(space, region->origin);
	if (span_holds(&space->known.stack, address))
		return first_stack(space);
	if (!span_holds(&space->known.heap, address))
		return NULL;
	if (!space->heap)
		space->heap = space_new_object(space, OBJECT_HEAP, "[heap]", space->known.heap);
	return space->heap;
}

/* The fault that makes a stack grow is sampled before the record of the growth. */
const struct object *space_growing_stack(struct space *space, uint64_t address)
{
	uint64_t bottom = space->known.stack.start;

	return address < bottom && bottom - address <= STACK_GAP ? first_stack(space) : NULL;
}
