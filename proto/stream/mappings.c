/* SPDX-License-Identifier: MIT */
#include "stream/mappings.h"

#define HEAP_DISTANCE_MAX (1024 * MIB + 4 * KIB)
#define MMAP_AREA UINT64_C(0x700000000000)

static void mapping_hold(const void *item)
{
	((const struct mapping *)item)->what->refs++;
}

static void mapping_release(const void *item)
{
	struct mapped *what = ((const struct mapping *)item)->what;

	if (--what->refs)
		return;
	span_usage_add(what->usage, -(ssize_t)what->bytes);
	text_unref(what->path);
	free(what);
}

static void mapping_advance(void *item, uint64_t bytes)
{
	((struct mapping *)item)->offset += bytes;
}

const struct span_type mapping_type = { sizeof(struct mapping), mapping_hold, mapping_release,
					mapping_advance };

int mappings_apply(struct span_tree *mappings, struct text_pool *paths,
		   const struct map_record *map)
{
	const size_t before = paths->bytes;
	const struct text *path =
		map_is_unmapping(map) ? NULL : text_pool_get(paths, map->path, strlen(map->path));
	struct mapped *what;

	if (!path) {
		span_tree_cut(mappings, map->start, map->end);
		return map_is_unmapping(map) ? 0 : -ENOMEM;
	}

	what = malloc(sizeof(*what));
	*what = (struct mapped){
		.refs = 1,
		.prot = map->prot,
		.has_offsets = map->path[0] != '[' || streq(map->path, "[vdso]"),
		.bytes = (uint32_t)(sizeof(*what) + paths->bytes - before),
		.usage = mappings->usage,
		.path = text_ref(path),
		.id = map->id,
	};
	span_usage_add(what->usage, what->bytes);
	span_tree_put(mappings, &(struct mapping){ map->start, map->end, map->offset, what, path });
	return 0;
}

struct map_record mapping_to_record(uint32_t pid, const struct mapping *mapping)
{
	return (struct map_record){
		.pid = pid,
		.prot = mapping->what->prot,
		.start = mapping->start,
		.end = mapping->end,
		.offset = mapping->offset,
		.path = mapping->path->str,
		.id = mapping->what->id,
	};
}

bool mappings_diff_step(const struct span_tree *base, const struct span_tree *mappings,
			uint64_t *address, struct map_record *ret)
{
	const uint64_t at = span_tree_shared_until(base, mappings, *address);
	const struct mapping *old = span_tree_next(base, sizeof(*old), at);
	const struct mapping *next = span_tree_next(mappings, sizeof(*next), at);
	const uint64_t gap_end = next ? next->start : UINT64_MAX;

	ret->path = NULL;
	if (!old && !next)
		return false;
	if (at > *address) {
		*address = at;
	} else if (old && MAX(old->start, at) < gap_end) {
		const struct mapping *last = span_tree_before(base, gap_end);

		*address = MIN(last->end, gap_end);
		*ret = (struct map_record){ .start = MAX(old->start, at),
					    .end = *address,
					    .path = PATH_UNMAPPED };
	} else if (next) {
		*address = next->end;
		if (!old || memcmp(old, next, sizeof(*next)) != 0)
			*ret = mapping_to_record(0, next);
	}
	return true;
}

/* A record without a time is from /proc, which names the heap itself. */
static bool is_first_brk(const struct program_load *load, const struct map_record *map)
{
	return map->time && !map->from && streq(map->path, PATH_ANONYMOUS) &&
	       (map->prot & ~MAP_PROT_KNOWN) == (MAP_READ | MAP_WRITE) && map->end < MMAP_AREA &&
	       map->end > load->end && map->start <= load->end + HEAP_DISTANCE_MAX;
}

uint64_t program_load_follow(struct program_load *load, const struct map_record *map)
{
	if (load->stage == LOAD_NONE || map_is_unmapping(map))
		return 0;
	if (streq(map->path, "[heap]")) {
		load->stage = LOAD_NONE;
	} else if (load->stage == LOAD_PROGRAM) {
		/* exec maps the program and its .bss, then the interpreter, and last the vDSO. */
		if (streq(map->path, "[vdso]"))
			load->stage = LOAD_AWAITS_HEAP;
		else if ((!load->end && map->path[0] == '/') || map->start <= load->end + 2 * MIB)
			load->end = MAX(load->end, map->end);
	} else if (is_first_brk(load, map)) {
		load->stage = LOAD_NONE;
		/* Without randomization it has merged with the .bss. */
		return MAX(map->start, load->end);
	}
	return 0;
}
