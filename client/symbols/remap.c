/* SPDX-License-Identifier: MIT */
/*
 * perf events report neither munmap() nor mremap(). The daemon adds both where it has the
 * tracepoints, but a perf.data and a 32-bit process never have them. A moved buffer then lies in no
 * known mapping, or in one that was unmapped long ago. Samples contradict such a mapping if they
 *
 * - write to a file that is mapped without the right to, or
 * - run into it, page after page with one instruction, from memory that no mapping holds.
 *
 * What was moved is unknown. But a stream of the daemon has every mmap(), so if the process never
 * mapped a file that could be accessed in that way, it can only be anonymous memory.
 */
#include "symbols/remap.h"

#include <linux/perf_event.h>

#define DISTANCE_MAX (64 * KIB * MIB) /* from a moved buffer's start to the next mapping */

/* Programs, libraries and the C library's own caches are never moved. */
static bool maps_data(const struct space *space, const struct map_record *map)
{
	if (map->id.build_id_len ||
	    hash_bytes(map->path, strlen(map->path)) == space->known.program)
		return false;
	if (path_is_anonymous(map->path))
		return map->prot & MAP_IS_SHARED;
	return map->path[0] == '/' && !strstr(map->path, ".so") &&
	       !startswith(map->path, "/usr/lib/") && !startswith(map->path, "/usr/share/locale/");
}

void remap_observe_map(struct space *space, const struct map_record *map)
{
	if (map_is_unmapping(map) || map->from) {
		/* One without a time is no call, but a difference that the daemon has found. */
		space->known.sees_remaps |= map->time != 0;
	} else if (!space->known.program && map->path[0] == '/') {
		space->known.program = hash_bytes(map->path, strlen(map->path));
	} else if (maps_data(space, map)) {
		space->known.maps_data = true;
		space->known.maps_writable_data |=
			(map->prot & MAP_WRITE) || !(map->prot & MAP_PROT_KNOWN);
	}
}

/*
 * The kernel places mappings downwards from the libraries, and the highest may grow towards the
 * stack. Anywhere else, an access is a wild one or makes the stack grow.
 */
bool remap_may_fill(const struct space *space, const struct process *process, uint64_t address)
{
	const struct mapping *above = process_next(process, address);
	const struct mapping *below = above ? process_before(process, above->start) : NULL;

	if (space->known.sees_remaps || !space->known.stack.end || !below ||
	    span_holds(&space->known.heap, above->start))
		return false;
	if (span_holds(&space->known.stack, above->start))
		return address - below->end < MIN(above->start - address, DISTANCE_MAX);
	return above->start - address <= DISTANCE_MAX;
}

static bool sample_writes(struct symbols *symbols, const struct process *process,
			  const struct sample *sample)
{
	const uint64_t op = sample->has & HAS(MEM) ? sample->mem >> PERF_MEM_OP_SHIFT : 0;

	return (op & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE)) == PERF_MEM_OP_STORE ||
	       (symbols_access(symbols, process, sample) & ACCESS_WRITES);
}

static bool continues_walk(const struct page_walk *walk, const struct sample *sample)
{
	const uint64_t page = sample->addr / PAGE_BYTES;

	return (sample->has & HAS(IP)) && (sample->has & HAS(TID)) && sample->ip == walk->ip &&
	       sample->tid == walk->tid && page - walk->page + 1 <= 2;
}

const struct object *remap_object(struct symbols *symbols, const struct process *process,
				  const struct sample *sample)
{
	struct space *space = symbols_space(symbols, process);
	struct page_walk *walk = &symbols->walk;
	const uint64_t page = sample->addr / PAGE_BYTES;

	if ((sample->has & HAS(IP)) && (sample->has & HAS(TID)))
		*walk = (struct page_walk){ sample->ip, sample->tid, page,
					    continues_walk(walk, sample) &&
						    (walk->has_moved || page != walk->page) };

	if (!symbols->has_every_mmap || space->known.maps_writable_data ||
	    (space->known.maps_data && !sample_writes(symbols, process, sample)))
		return &symbols->remapped_object;
	if (!space->remapped)
		space->remapped = space_new_object(space, OBJECT_ANONYMOUS, "[anon:remapped]",
						   (struct span){ 0 });
	space->remapped->why = symbols->remapped_object.why;
	return space->remapped;
}

bool remap_contradicts(struct symbols *symbols, const struct process *process,
		       const struct sample *sample)
{
	const struct mapping *mapping = process_find(process, sample->addr);
	struct space *space = symbols_space(symbols, process);

	if (!mapping || space->known.sees_remaps)
		return false;
	if (!(symbols->walk.has_moved && continues_walk(&symbols->walk, sample)) &&
	    !(mapping_is_read_only(mapping) && mapping_is_file(mapping) &&
	      sample_writes(symbols, process, sample)))
		return false;

	if (!space_region(space, sample->addr))
		space_carve(space, (struct span){ mapping->start, mapping->end }, 0);
	space_edit(space, sample->addr)->contradicted = true;
	return true;
}
