// SPDX-License-Identifier: MIT
#include "file/build_ids.h"

#define BUILD_IDS_MAX (256 * KIB)

int build_ids_add(struct table *ids, const char *path, size_t len, const struct file_id *id,
		  bool kernel)
{
	const uint64_t key = hash_bytes(path, len);
	struct build_id *known = table_get(ids, key);

	if (known && (known->id.build_id_len != id->build_id_len ||
		      memcmp(known->id.build_id, id->build_id, id->build_id_len) != 0))
		known->id.build_id_len = 0;
	if (known || ids->count >= BUILD_IDS_MAX)
		return 0;

	known = table_ensure(ids, key, sizeof(*known) + len + 1);
	if (!known)
		return -ENOMEM;
	known->kernel = kernel;
	known->id = *id;
	memcpy(known->path, path, len);
	return 0;
}

const struct file_id *build_ids_find(const struct table *ids, const char *path)
{
	const struct build_id *known = table_get(ids, hash_bytes(path, strlen(path)));

	return known && known->id.build_id_len && streq(known->path, path) ? &known->id : NULL;
}
