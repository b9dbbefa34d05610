/* SPDX-License-Identifier: MIT */
/* The build id of each mapped file, for formats that have room for only one per path. */
#pragma once

#include "record/record.h"

struct build_id {
	const struct text *path;
	bool kernel;
	struct file_id id; /* without a build id if the path had several */
};

/* Zeroed is empty. */
struct build_ids {
	struct table by_path; /* of struct build_id */
	struct text_pool paths;
};

void build_ids_done(struct build_ids *ids);
void build_ids_add(struct build_ids *ids, const struct map_record *map);
/* NULL if @path had none, or several. */
const struct file_id *build_ids_find(struct build_ids *ids, const char *path);
