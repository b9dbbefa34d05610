// SPDX-License-Identifier: MIT
#include "export/build_ids.h"

void build_ids_done(struct build_ids *ids)
{
	table_done_free(&ids->by_path);
	text_pool_done(&ids->paths);
}

void build_ids_add(struct build_ids *ids, const struct map_record *map)
{
	const struct text *path;
	struct build_id *known;

	if (!map->id.build_id_len)
		return;
	path = text_pool_get(&ids->paths, map->path, strlen(map->path));

	known = table_get(&ids->by_path, (uintptr_t)path);
	if (known) {
		if (known->id.build_id_len != map->id.build_id_len ||
		    memcmp(known->id.build_id, map->id.build_id, map->id.build_id_len) != 0)
			known->id.build_id_len = 0;
		return;
	}

	known = malloc(sizeof(*known));
	table_put(&ids->by_path, (uintptr_t)path, known);
	*known = (struct build_id){ path, map->pid == KERNEL_PID, map->id };
}

const struct file_id *build_ids_find(struct build_ids *ids, const char *path)
{
	const struct build_id *known =
		table_get(&ids->by_path, (uintptr_t)text_pool_get(&ids->paths, path, strlen(path)));

	return known && known->id.build_id_len ? &known->id : NULL;
}
