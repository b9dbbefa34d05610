// SPDX-License-Identifier: MIT
/* Adds a build id to each mapping of code in a live stream, while the file can still be opened. */
#include "input/stage.h"

#define CACHE_NS (100 * NS_PER_MS)

struct identified {
	struct file_id id;
	char path[];
};

struct build_ids_stage {
	struct input_stage stage;
	struct table cache; /* of struct identified */
	uint64_t cache_until;
};

/*
 * A new watcher of a large machine is told of thousands of running processes at once, which map
 * the same few files. A file that is mapped anew, and so has a time, may have just been rebuilt.
 */
static void identify_map(struct build_ids_stage *ids, struct map_record *map)
{
	struct symbols *symbols = ids->stage.pipeline->symbols;
	const size_t len = strlen(map->path);
	const uint64_t key = hash_bytes(map->path, len) ^ map->id.inode;
	struct identified *known;

	if (map->time || !map->id.inode || map->id.build_id_len || !(map->prot & MAP_EXEC)) {
		symbols_identify(symbols, map);
		return;
	}
	if (now_ns() >= ids->cache_until) {
		table_done_free(&ids->cache);
		ids->cache_until = now_ns() + CACHE_NS;
	}
	known = table_get(&ids->cache, key);
	if (known && known->id.inode == map->id.inode && known->id.major == map->id.major &&
	    known->id.minor == map->id.minor && streq(known->path, map->path)) {
		map->id = known->id;
	} else if (symbols_identify(symbols, map) && !known) {
		known = malloc(sizeof(*known) + len + 1);
		known->id = map->id;
		memcpy(known->path, map->path, len + 1);
		table_put(&ids->cache, key, known);
	}
}

static int build_ids_open(struct input_stage *stage, struct error *err)
{
	return !stage->pipeline->options.file;
}

static int build_ids_take(struct input_stage *stage, const struct process *process,
			  struct record *record, struct error *err)
{
	/* The header tells whether the stream is of this machine, or a replay. */
	if (record->type == RECORD_HEADER)
		symbols_observe(stage->pipeline->symbols, stage->pipeline->tasks, record);
	if (record->type == RECORD_MAP)
		identify_map(container_of(stage, struct build_ids_stage, stage), &record->map);
	return stage_pass(stage, process, record, err);
}

static void build_ids_close(struct input_stage *stage)
{
	table_done_free(&container_of(stage, struct build_ids_stage, stage)->cache);
}

const struct input_stage stage_build_ids = {
	.size = sizeof(struct build_ids_stage),
	.skips_samples = true,
	.open = build_ids_open,
	.take = build_ids_take,
	.done = build_ids_close,
};
