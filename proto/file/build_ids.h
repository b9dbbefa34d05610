/* SPDX-License-Identifier: MIT */
/* The build id of each mapped file, for formats that have room for only one per path. */
#pragma once

#include "record/record.h"

struct build_id {
	bool kernel;
	struct file_id id; /* without a build id if the path had several */
	char path[];
};

/* @ids is a table of struct build_id, for table_done_free(). @path has @len bytes. */
int build_ids_add(struct table *ids, const char *path, size_t len, const struct file_id *id,
		  bool kernel);
/* NULL if @path had none, or several. */
const struct file_id *build_ids_find(const struct table *ids, const char *path);
