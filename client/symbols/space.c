/* SPDX-License-Identifier: MIT */
/*
 * The kernel's records leave three things to be inferred.
 *
 * - A map record shows the mapping after it was merged with its neighbours, and nothing reports
 *   munmap(). So what a record adds to the known regions is one allocation. A known region that
 *   it cuts although their protection is equal must be gone, or the two would have merged.
 * - Since Linux 6.6 the first brk() is reported as anonymous memory, and only later ones as the
 *   heap. It is the first such mapping a little above the program.
 * - Nothing marks a thread's stack. A stack pointer settles the matter. Failing that, a stack is
 *   what lies above a guard, and is the thread's that is born next, or else that first touches it.
 */
#include "symbols/space.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/file.h"

#define PROT_BITS (MAP_READ | MAP_WRITE | MAP_EXEC | MAP_IS_SHARED)
#define PROT_DATA (MAP_READ | MAP_WRITE)
#define GUARD_BYTES_MAX (64 * KIB)
#define STACK_BYTES_MIN (16 * KIB)
#define STACK_GAP (128 * MIB) /* the least that the kernel keeps free below the first stack */
#define HEAP_DISTANCE_MAX (1024 * MIB + PAGE_BYTES)
#define MMAP_AREA UINT64_C(0x700000000000)

/* In space->stacks, a thread that /proc could not place. */
static struct object unplaced;

bool path_is_anonymous(const char *path)
{
	return startswith(path, "[anon") || startswith(path, "/dev/zero") ||
	       startswith(path, "/anon_hugepage") || startswith(path, "[stack:");
}

static bool space_reserve(struct space *space, size_t n)
{
	struct region *regions;

	if (n <= space->capacity)
		return true;
	regions = reallocarray(space->regions, n + n / 2, sizeof(*regions));
	if (!regions)
		return false;
	space->regions = regions;
	space->capacity = n + n / 2;
	return true;
}

struct space *space_new(struct store *store, const struct process *process,
			const struct space *parent)
{
	struct space *space = malloc(sizeof(*space));

	if (!space)
		return NULL;
	*space = (struct space){ .store = store, .pid = process->pid, .serial = process->serial };
	if (!parent)
		return space;

	space->load = parent->load;
	space->program_end = parent->program_end;
	space->heap_span = parent->heap_span;
	space->stack_span = parent->stack_span;
	if (parent->n_regions && process->n_mappings && space_reserve(space, parent->n_regions)) {
		memcpy(space->regions, parent->regions, parent->n_regions * sizeof(struct region));
		space->n_regions = parent->n_regions;
	}
	return space;
}

struct space *space_free(struct space *space)
{
	if (!space)
		return NULL;
	jit_free(space->jit);
	table_done(&space->areas);
	table_done(&space->stacks);
	table_done(&space->vacant);
	free(space->regions);
	free(space);
	return NULL;
}

static size_t space_rank(const struct space *space, uint64_t address)
{
	return spans_rank(space->regions, space->n_regions, sizeof(struct region), address);
}

const struct region *space_region(const struct space *space, uint64_t address)
{
	size_t rank = space_rank(space, address);

	return rank && address < space->regions[rank - 1].span.end ? &space->regions[rank - 1]
								   : NULL;
}

static uint64_t origin_key(struct span origin)
{
	return origin.start ^ (origin.end - origin.start) * UINT64_C(0x9e3779b97f4a7c15);
}

static struct object *object_new(struct space *space, enum object_kind kind,
				 const struct text *name, struct span span)
{
	struct object *object = name ? store_alloc(space->store, sizeof(*object)) : NULL;

	if (object)
		*object = (struct object){
			.kind = kind,
			.name = name,
			.start = span.start,
			.size = span.end - span.start,
			.pid = space->pid,
		};
	return object;
}

static struct object *area_get(struct space *space, struct span origin)
{
	struct object *area = table_get(&space->areas, origin_key(origin));

	if (area && area->start == origin.start)
		return area;
	area = object_new(space, OBJECT_ANONYMOUS,
			  store_printf(space->store, "[anon:0x%" PRIx64 "]", origin.start), origin);
	return area && table_put(&space->areas, origin_key(origin), area) == 0 ? area : NULL;
}

/* Whoever uses this memory next gets an object of their own. */
static void area_retire(struct space *space, uint64_t key)
{
	table_remove(&space->areas, key);
	table_remove(&space->vacant, key);
}

static bool is_taken(const struct space *space, struct span origin)
{
	const struct object *area = table_get(&space->areas, origin_key(origin));

	return area && area->kind == OBJECT_STACK && !table_get(&space->vacant, origin_key(origin));
}

static void give_stack(struct space *space, struct span origin, uint32_t tid)
{
	const struct text *name = store_printf(space->store, "[stack:%u]", tid);
	struct object *area = table_get(&space->areas, origin_key(origin));

	if (area && area->kind == OBJECT_STACK && area->tid != tid) {
		if (table_get(&space->stacks, area->tid) == area)
			table_remove(&space->stacks, area->tid);
		area_retire(space, origin_key(origin));
	}
	area = area_get(space, origin);
	if (!area || !name || table_put(&space->stacks, tid, area) < 0)
		return;
	area->kind = OBJECT_STACK;
	area->name = name;
	area->tid = tid;
}

static bool has_guard(const struct space *space, const struct region *region)
{
	const struct region *guard = region > space->regions ? region - 1 : NULL;

	return guard && guard->span.end == region->span.start && !guard->prot &&
	       guard->span.end - guard->span.start <= GUARD_BYTES_MAX &&
	       (region->prot & ~MAP_EXEC) == PROT_DATA && region->span.end == region->origin.end &&
	       region->span.end - region->span.start >= STACK_BYTES_MIN;
}

struct pieces {
	struct region *at;
	size_t n;
};

static void pieces_add(struct pieces *pieces, uint64_t start, uint64_t end, struct span origin,
		       uint32_t prot)
{
	struct region *last = pieces->n ? &pieces->at[pieces->n - 1] : NULL;

	if (start >= end)
		return;
	if (last && last->span.end == start && last->prot == prot &&
	    last->origin.start == origin.start && last->origin.end == origin.end)
		last->span.end = end;
	else
		pieces->at[pieces->n++] = (struct region){ { start, end }, origin, prot };
}

/* Whether @old lives on in the anonymous mapping @span. */
static bool survives(struct space *space, const struct region *old, struct span span, uint32_t prot)
{
	bool sticks_out = old->span.start < span.start || old->span.end > span.end;

	/* A dead thread's stack merges with nothing new: it was unmapped. */
	if (table_get(&space->vacant, origin_key(old->origin)) && (prot != old->prot || sticks_out))
		return false;
	return !sticks_out || prot != old->prot;
}

/* Fills @span with the regions from @first to @last that survive, and new ones in between. */
static void pieces_fill(struct pieces *pieces, struct space *space, size_t first, size_t last,
			struct span span, uint32_t prot)
{
	uint64_t at = span.start;

	for (size_t i = first; i < last; i++) {
		const struct region *old = &space->regions[i];
		uint64_t start = MAX(old->span.start, span.start);

		if (!survives(space, old, span, prot))
			continue;
		pieces_add(pieces, at, start, (struct span){ at, start }, prot);
		at = MIN(old->span.end, span.end);
		pieces_add(pieces, start, at, old->origin, prot);
	}
	pieces_add(pieces, at, span.end, (struct span){ at, span.end }, prot);
}

static void space_splice(struct space *space, struct span span, bool anonymous, uint32_t prot)
{
	size_t first = space_rank(space, span.start), last = space_rank(space, span.end - 1);
	CLEANUP(freep) struct region *room = NULL;
	struct pieces pieces = { 0 };
	const struct region *edge;

	if (first && space->regions[first - 1].span.end > span.start)
		first--;
	if (first == last && !anonymous)
		return;

	pieces.at = room = calloc(2 * (last - first) + 3, sizeof(*room));
	if (!room || space->n_regions > PROCESS_MAPPINGS_MAX ||
	    !space_reserve(space, space->n_regions + (last - first) + 3)) {
		space->n_regions = 0;
		return;
	}

	edge = &space->regions[first];
	if (first < last)
		pieces_add(&pieces, edge->span.start, span.start, edge->origin, edge->prot);
	if (anonymous)
		pieces_fill(&pieces, space, first, last, span, prot);
	if (first < last) {
		edge = &space->regions[last - 1];
		pieces_add(&pieces, span.end, edge->span.end, edge->origin, edge->prot);
	}

	memmove(space->regions + first + pieces.n, space->regions + last,
		(space->n_regions - last) * sizeof(*room));
	memcpy(space->regions + first, room, pieces.n * sizeof(*room));
	space->n_regions += pieces.n - (last - first);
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
	struct object *area = region ? table_get(&space->areas, origin_key(region->origin)) : NULL;
	const struct text *name = store_text(space->store, "[heap]");

	/* What was taken for an anonymous mapping was the heap's beginning. */
	if (!space->heap && area && name && area->kind == OBJECT_ANONYMOUS) {
		area_retire(space, origin_key(region->origin));
		area->kind = OBJECT_HEAP;
		area->name = name;
		space->heap = area;
	}
	/* A guess gives way to the kernel's word. */
	if (span.start > space->heap_span.end || span.end < space->heap_span.start)
		space->heap_span = span;
	grow(&space->heap_span, space->heap, span);
}

/* exec maps the program and its .bss, then the interpreter, and last the vDSO. */
static void follow_load(struct space *space, const struct map_record *map)
{
	if (streq(map->path, "[vdso]"))
		space->load = LOAD_DONE;
	else if (!space->program_end && map->path[0] == '/')
		space->program_end = map->end;
	else if (map->start <= space->program_end + 2 * MIB)
		space->program_end = MAX(space->program_end, map->end);
}

static bool is_first_brk(const struct space *space, const struct map_record *map)
{
	return space->load == LOAD_DONE && !space->heap_span.end &&
	       streq(map->path, PATH_ANONYMOUS) && (map->prot & PROT_BITS) == PROT_DATA &&
	       map->end < MMAP_AREA && map->end > space->program_end &&
	       map->start <= space->program_end + HEAP_DISTANCE_MAX;
}

void space_observe_map(struct space *space, const struct map_record *map)
{
	struct span span = { map->start, map->end };
	bool anonymous = path_is_anonymous(map->path);
	const struct region *region = space_region(space, span.start);
	bool was_reserved = region && !region->prot;

	if (span.start >= span.end)
		return;
	if (space->load == LOAD_PROGRAM)
		follow_load(space, map);

	if (streq(map->path, "[stack]")) {
		if (span.end != space->stack_span.end)
			space->stack_span = span;
		grow(&space->stack_span, space->stack, span);
	} else if (streq(map->path, "[heap]")) {
		observe_heap(space, span);
	} else if (is_first_brk(space, map)) {
		/* Without randomization it has merged with the .bss. */
		span.start = MAX(span.start, space->program_end);
		observe_heap(space, span);
		anonymous = false;
	}

	space_splice(space, span, anonymous, map->prot & PROT_BITS);
	region = space_region(space, span.start);
	if (was_reserved && region && has_guard(space, region) &&
	    region[-1].origin.start == region->origin.start && !is_taken(space, region->origin)) {
		area_retire(space, origin_key(region->origin));
		space->fresh_stack = region->origin;
		space->n_fresh_stacks++;
	}
}

static void observe_birth(struct space *space, uint32_t tid)
{
	if (space->n_fresh_stacks == 1 && space->fresh_stack.end)
		give_stack(space, space->fresh_stack, tid);

	/* Without a new stack it got a dead thread's, and those can no longer keep their names. */
	if (!space->n_fresh_stacks) {
		table_for_each(slot, &space->vacant)
			table_remove(&space->areas, slot->key);
		table_done(&space->vacant);
		space->vacant = (struct table){ 0 };
	}
	space->n_fresh_stacks -= space->n_fresh_stacks > 0;
	space->fresh_stack = (struct span){ 0 };
}

void space_observe_task(struct space *space, const struct task_record *task)
{
	struct object *area;

	if (task->change == TASK_EXEC) {
		space->load = LOAD_PROGRAM;
	} else if (task->change == TASK_FORK && task->tid != task->pid) {
		observe_birth(space, task->tid);
	} else if (task->change == TASK_EXIT) {
		area = table_remove(&space->stacks, task->tid);
		if (area && area != &unplaced) {
			uint64_t key =
				origin_key((struct span){ area->start, area->start + area->size });

			if (table_put(&space->vacant, key, area) < 0)
				area_retire(space, key);
		}
	}
}

/* The stack pointer of a thread that is blocked now, or 0. The line ends with it and the ip. */
static uint64_t blocked_stack_pointer(uint32_t pid, uint32_t tid)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	char path[64], *blank;

	snprintf(path, sizeof(path), "/proc/%u/task/%u/syscall", pid, tid);
	if (file_read(AT_FDCWD, path, PAGE_BYTES, &text) < 0)
		return 0;
	blank = strrchr(buf_string(&text), ' ');
	blank = blank ? memrchr(text.data, ' ', (size_t)(blank - text.data)) : NULL;
	return blank ? strtoull(blank, NULL, 16) : 0;
}

static uint64_t sampled_stack_pointer(const struct sample *sample)
{
	if (!(sample->has & HAS(REGS)) || !(sample->regs.mask & BIT(REG_SP)))
		return 0;
	return sample->regs.at[__builtin_popcountll(sample->regs.mask & (BIT(REG_SP) - 1))];
}

bool space_observe_sample(struct space *space, const struct sample *sample)
{
	uint32_t tid = (uint32_t)sample->tid;
	const struct object *stack = table_get(&space->stacks, tid);
	uint64_t pointer = sampled_stack_pointer(sample);
	const struct region *region;

	if (!stack && !pointer && space->store->live) {
		pointer = blocked_stack_pointer(space->pid, tid);
		if (table_put(&space->stacks, tid, &unplaced) < 0)
			return false;
	}
	if (stack && stack != &unplaced && (!pointer || pointer - stack->start < stack->size))
		return false;

	/* Goroutines and their like run on stacks within a heap, which have no guard. */
	region = space_region(space, pointer ?: sample->has & HAS(ADDR) ? sample->addr : 0);
	if (!region || !has_guard(space, region) || (!pointer && is_taken(space, region->origin)))
		return false;
	give_stack(space, region->origin, tid);
	return true;
}

static const struct object *first_stack(struct space *space)
{
	if (!space->stack) {
		space->stack = object_new(space, OBJECT_STACK, store_text(space->store, "[stack]"),
					  space->stack_span);
		if (space->stack)
			space->stack->tid = space->pid;
	}
	return space->stack;
}

const struct object *space_object(struct space *space, uint64_t address)
{
	const struct region *region = space_region(space, address);

	if (region)
		return area_get(space, region->origin);
	if (span_holds(&space->stack_span, address))
		return first_stack(space);
	if (!span_holds(&space->heap_span, address))
		return NULL;
	if (!space->heap)
		space->heap = object_new(space, OBJECT_HEAP, store_text(space->store, "[heap]"),
					 space->heap_span);
	return space->heap;
}

/* The fault that makes a stack grow is sampled before the record of the growth. */
const struct object *space_growing_stack(struct space *space, uint64_t address)
{
	uint64_t bottom = space->stack_span.start;

	return address < bottom && bottom - address <= STACK_GAP ? first_stack(space) : NULL;
}
