/* SPDX-License-Identifier: MIT */
/*
 * The kernel's records leave two things to be inferred.
 *
 * - A map record shows the mapping after it was merged with its neighbours. So what a record adds
 *   to the known regions is one allocation. Not every input tells of munmap(), but a known region
 *   that a record cuts although their protection is equal must be gone, or the two would have
 * merged.
 * - Since Linux 6.6 the first brk() is reported as anonymous memory, and only later ones as the
 *   heap. It is the first such mapping a little above the program.
 */
#include "symbols/space.h"

#include <inttypes.h>

#define PROT_BITS (MAP_READ | MAP_WRITE | MAP_EXEC | MAP_IS_SHARED)
#define PROT_DATA (MAP_READ | MAP_WRITE)
#define STACK_GAP (128 * MIB) /* the least that the kernel keeps free below the first stack */
#define HEAP_DISTANCE_MAX (1024 * MIB + PAGE_BYTES)
#define ARENA_BYTES (64 * MIB)
#define MMAP_AREA UINT64_C(0x700000000000)

struct anonymous_object {
	struct object object;
	struct span first; /* its origin before mremap() moved it */
};

enum splice {
	SPLICE_HOLE,
	SPLICE_MERGED, /* anonymous memory, of which the known regions may be part */
	SPLICE_ALONE, /* one allocation */
};

bool path_is_anonymous(const char *path)
{
	return startswith(path, "[anon") || startswith(path, "/dev/zero") ||
	       startswith(path, "/anon_hugepage") || startswith(path, "[stack:");
}

static void space_reserve(struct space *space, size_t n)
{
	if (n <= space->capacity)
		return;
	space->capacity = n + n / 2;
	space->regions = reallocarray(space->regions, space->capacity, sizeof(*space->regions));
}

struct space *space_new(struct store *store, const struct process *process,
			const struct space *parent)
{
	struct space *space = malloc(sizeof(*space));

	*space = (struct space){ .store = store, .pid = process->pid, .serial = process->serial };
	if (!parent)
		return space;

	space->known = parent->known;
	space->n_regions = process->n_mappings ? parent->n_regions : 0;
	space_reserve(space, space->n_regions);
	for (size_t i = 0; i < space->n_regions; i++) {
		space->regions[i] = parent->regions[i];
		space->regions[i].inherited = true;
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
	free(space->regions);
	free(space);
	return NULL;
}

static size_t space_rank(const struct space *space, uint64_t address)
{
	return spans_rank(space->regions, space->n_regions, sizeof(struct region), address);
}

struct region *space_region(const struct space *space, uint64_t address)
{
	size_t rank = space_rank(space, address);

	return rank && address < space->regions[rank - 1].span.end ? &space->regions[rank - 1]
								   : NULL;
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

struct pieces {
	struct region *at;
	size_t n;
};

/* Adds the part of @region from @start to @end. */
static void pieces_add(struct pieces *pieces, struct region region, uint64_t start, uint64_t end)
{
	region.span = (struct span){ start, end };
	if (start < end)
		pieces->at[pieces->n++] = region;
}

static void pieces_add_new(struct pieces *pieces, uint64_t start, uint64_t end, uint8_t prot)
{
	pieces_add(pieces, (struct region){ .origin = { start, end }, .prot = prot }, start, end);
}

/* Whether @old lives on in the anonymous mapping @span. */
static bool survives(const struct region *old, struct span span, uint8_t prot)
{
	bool sticks_out = old->span.start < span.start || old->span.end > span.end;

	return !old->contradicted && (!sticks_out || prot != old->prot);
}

/* Fills @span with those of the @n regions at @old that survive, and new ones in between. */
static void pieces_fill(struct pieces *pieces, const struct region *old, size_t n, struct span span,
			uint8_t prot)
{
	uint64_t at = span.start;

	for (size_t i = 0; i < n; i++) {
		struct region kept = old[i];
		uint64_t start = MAX(kept.span.start, span.start);

		if (!survives(&kept, span, prot))
			continue;
		pieces_add_new(pieces, at, start, prot);
		at = MIN(kept.span.end, span.end);
		kept.prot = prot;
		if (start > span.start && span_equal(pieces->at[pieces->n - 1].origin, kept.origin))
			pieces->at[pieces->n - 1].span.end = at;
		else
			pieces_add(pieces, kept, start, at);
	}
	pieces_add_new(pieces, at, span.end, prot);
}

static void space_splice(struct space *space, struct span span, enum splice how, uint8_t prot)
{
	size_t first = space_rank(space, span.start), last = space_rank(space, span.end - 1);
	CLEANUP(freep) struct region *room = NULL;
	struct pieces pieces = { 0 };
	struct region *all;

	if (first && space->regions[first - 1].span.end > span.start)
		first--;
	if (first == last && how == SPLICE_HOLE)
		return;

	if (space->n_regions > PROCESS_MAPPINGS_MAX) {
		space->n_regions = 0;
		return;
	}

	pieces.at = room = calloc(2 * (last - first) + 3, sizeof(*room));
	space_reserve(space, space->n_regions + (last - first) + 3);
	all = space->regions;
	if (first < last)
		pieces_add(&pieces, all[first], all[first].span.start, span.start);
	if (how != SPLICE_HOLE)
		pieces_fill(&pieces, all + first, how == SPLICE_MERGED ? last - first : 0, span,
			    prot);
	if (first < last)
		pieces_add(&pieces, all[last - 1], span.end, all[last - 1].span.end);

	memmove(all + first + pieces.n, all + last, (space->n_regions - last) * sizeof(*room));
	memcpy(all + first, room, pieces.n * sizeof(*room));
	space->n_regions += pieces.n - (last - first);
}

struct region *space_carve(struct space *space, struct span span, uint8_t prot)
{
	space_splice(space, span, SPLICE_ALONE, prot);
	return space_region(space, span.start);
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

/* exec maps the program and its .bss, then the interpreter, and last the vDSO. */
static void follow_load(struct space *space, const struct map_record *map)
{
	if (streq(map->path, "[vdso]"))
		space->known.load = LOAD_DONE;
	else if (!space->known.program_end && map->path[0] == '/')
		space->known.program_end = map->end;
	else if (map->start <= space->known.program_end + 2 * MIB)
		space->known.program_end = MAX(space->known.program_end, map->end);
}

static bool is_first_brk(const struct space *space, const struct map_record *map)
{
	return space->known.load == LOAD_DONE && !space->known.heap.end &&
	       streq(map->path, PATH_ANONYMOUS) && (map->prot & PROT_BITS) == PROT_DATA &&
	       map->end < MMAP_AREA && map->end > space->known.program_end &&
	       map->start <= space->known.program_end + HEAP_DISTANCE_MAX;
}

/*
 * A freed allocation's object serves the next one that is made where it was first made, so a loop
 * that allocates, grows and frees a buffer has one object.
 */
static void observe_unmap(struct space *space, struct span span)
{
	struct region *region = space_region(space, span.start);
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
		region->origin = span.start == rest.start ? (struct span){ span.end, rest.end }
							  : (struct span){ rest.start, span.start };
	space_splice(space, span, SPLICE_HOLE, 0);
}

/*
 * glibc makes an arena by reserving twice its size and unmapping all but an aligned half. Where
 * that is not recorded, whatever is mapped in the other half would be taken for part of the arena.
 */
static void trim_arena(struct space *space, uint64_t start)
{
	const struct region *region = space_region(space, start);
	const struct span reserved = region ? region->span : (struct span){ 0 };
	struct region *beside;

	if (start % ARENA_BYTES || !region || region->prot || space->known.sees_remaps ||
	    !span_equal(reserved, region->origin) || start - reserved.start >= ARENA_BYTES ||
	    reserved.end - reserved.start != 2 * ARENA_BYTES)
		return;
	space_carve(space, (struct span){ start, start + ARENA_BYTES }, 0);
	if (start > reserved.start && (beside = space_region(space, reserved.start)))
		beside->contradicted = true;
	if ((beside = space_region(space, reserved.end - 1)))
		beside->contradicted = true;
}

void space_observe_map(struct space *space, const struct map_record *map)
{
	struct span span = { map->start, map->end };
	enum splice how = path_is_anonymous(map->path) ? SPLICE_MERGED : SPLICE_HOLE;

	if (span.start >= span.end)
		return;
	if (map_is_unmapping(map)) {
		observe_unmap(space, span);
		return;
	}
	if (space->known.load == LOAD_PROGRAM)
		follow_load(space, map);

	if (streq(map->path, "[stack]")) {
		if (span.end != space->known.stack.end)
			space->known.stack = span;
		grow(&space->known.stack, space->stack, span);
	} else if (streq(map->path, "[heap]")) {
		observe_heap(space, span);
	} else if (map->from && how == SPLICE_MERGED) {
		area_place(space, area_take(space, map->from), span);
		how = SPLICE_ALONE;
	} else if (is_first_brk(space, map)) {
		/* Without randomization it has merged with the .bss. */
		span.start = MAX(span.start, space->known.program_end);
		observe_heap(space, span);
		how = SPLICE_HOLE;
	} else if (how == SPLICE_MERGED && (map->prot & PROT_BITS) == PROT_DATA) {
		trim_arena(space, span.start);
	}
	space_splice(space, span, how, map->prot & PROT_BITS);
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
